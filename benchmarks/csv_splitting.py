"""What it costs to end a CSV file's splits at records, and to repeat its header.

The baseline is the same job with as many splits, which end at any line and have no header.
"""

import random
import statistics

from harness import MB, BenchmarkCluster, ResourceMonitor

INPUT_BYTES = 1000 * MB
TARGET_RATIO = 1.15
# A file with no quotes is the worst case, since a reader must look furthest back to be sure.
ROW_FORMATS = {
    "no quotes": "{0},user{1},{2:.2f},a short note about order {0}\n",
    "empty strings": '{0},"",user{1},"",{2:.2f},a short note about order {0}\n',
    "every field quoted": '"{0}","user{1}","{2:.2f}","a short note about order {0}"\n',
    "quoted line breaks": '{0},user{1},{2:.2f},"a note\nabout ""order"" {0}, twice"\n',
}
MAPPER = "awk -F, '{ sum += \\$3 } END { print NR }'"
BASELINE = "-D howdah.input.csv.quoted=false -D howdah.input.skip.header.lines=0"
RECORD_SPLITS = "-D howdah.input.repeat.header.lines=1"


def _write_input(path, row_format, size, seed):
    """Write about `size` bytes of rows, and return their line count."""
    rng = random.Random(seed)
    rows = (row_format.format(n, rng.randrange(9999), rng.random() * 99) for n in range(20_000))
    block = "".join(rows).encode()
    block_count = max(1, size // len(block))
    with path.open("wb") as file:
        file.write(b"id,user,amount,note\n")
        file.writelines([block] * block_count)
    return block.count(b"\n") * block_count


def _time_job(cluster, options, line_count):
    """Return the elapsed and the CPU seconds of the job, and verify its line count."""
    command = f'mapred streaming {options} -input /in.csv -output /out -mapper "{MAPPER}"'
    with ResourceMonitor(cluster) as monitor:
        seconds = cluster.time_command(command)
    counts = list(map(int, cluster.run_command("hdfs dfs -cat /out/part-00000").split()))
    header_count = len(counts) if options == RECORD_SPLITS else 1
    if sum(counts) != line_count + header_count:
        raise SystemExit(f"Expected {line_count + header_count} lines, but got {sum(counts)}")
    cluster.run_command("hdfs dfs -rm -r /out")
    return seconds, monitor.cpu_seconds.total() - monitor.cpu_seconds["idle"]


def measure_csv_splitting(options):
    with BenchmarkCluster() as cluster:
        for title, row_format in ROW_FORMATS.items():
            path = cluster.directory / "in.csv"
            size = int(INPUT_BYTES * options.scale)
            line_count = _write_input(path, row_format, size, options.seed)
            cluster.run_command(f"hdfs dfs -put -f {path} /in.csv && rm {path}")
            _time_job(cluster, RECORD_SPLITS, line_count)  # It loads the kernels.
            samples = [
                [_time_job(cluster, job, line_count) for job in (BASELINE, RECORD_SPLITS)]
                for _ in range(options.runs)
            ]
            for index, quantity in enumerate(("time", "CPU time")):
                yield {
                    "description": f"CSV, {title}: {quantity}, over splits at any line",
                    "value": statistics.median(job[index] / base[index] for base, job in samples),
                    "unit": "times",
                    "target": TARGET_RATIO,
                }
