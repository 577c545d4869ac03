"""Times naming, replaying and skipping one bad record, beside the same job on clean input."""

import re
import statistics
import sys
import time

from harness import BenchmarkCluster

SMALL_RECORD_COUNT, LARGE_RECORD_COUNT = 1000, 10_000_000
MAPPERS = {
    "Python": (
        "m.py",
        "import sys\nfor line in sys.stdin:\n    sys.stdout.write(f'{int(line)}\\n')\n",
    ),
    "awk": ("m.awk", "/bad/ { exit 1 } { print }\n"),
}


def _upload_inputs(cluster, record_count, bad_number):
    """Create /clean and /dirty, which differ only in the line `bad_number`."""
    cluster.run_command(
        f"seq {record_count} | hdfs dfs -put -f - /clean && "
        f"seq {record_count} | sed '{bad_number}s/^/bad/' | hdfs dfs -put -f - /dirty"
    )


def _time_command(cluster, command):
    """Return the elapsed seconds of `command`, which may fail, and its stdout and stderr."""
    start = time.perf_counter()
    output = cluster.run_command(f"cd {cluster.directory}; {command} 2>&1 || true").decode()
    return time.perf_counter() - start, output


def _verify_output(output, pattern):
    if not re.search(pattern, output):
        sys.exit(f"{output[-3000:]}\nThis output does not match {pattern!r}.")


def _time_operations(cluster, script, record_count, bad_number):
    """Return the seconds of a clean job, a failing job, its replay, and a job that skips."""
    job = f"-files {script} -mapper {script} -numReduceTasks 0 -output /out"
    skip = "-D mapreduce.map.skip.maxrecords=1"
    operations = (
        (f"mapred streaming {job} -input /clean", rf"Map output records={record_count}\b"),
        (f"mapred streaming {job} -input /dirty", rf"Bad record: line {bad_number} of"),
        ("{ howdah replay >/dev/null; echo status $?; }", r"running the mapper(?s:.*)status 1"),
        (f"mapred streaming {skip} {job} -input /dirty", rf"output records={record_count - 1}\b"),
    )
    samples = []
    for command, pattern in operations:
        cluster.run_command("hdfs dfs -rm -r -f /out")
        seconds, output = _time_command(cluster, command)
        _verify_output(output, pattern)
        samples.append(seconds)
    return samples


def measure_bad_records(options):
    """Yield the median time of each operation, for each mapper and input size."""
    labels = ("a clean job", "failing and naming it", "replaying the failure", "skipping it")
    with BenchmarkCluster() as cluster:
        for record_count in (SMALL_RECORD_COUNT, int(LARGE_RECORD_COUNT * options.scale)):
            bad_number = record_count * 7 // 9
            _upload_inputs(cluster, record_count, bad_number)
            for language, (script, source) in MAPPERS.items():
                (cluster.directory / script).write_text(source)
                samples = [
                    _time_operations(cluster, script, record_count, bad_number)
                    for _ in range(options.runs)
                ]
                for label, seconds in zip(labels, zip(*samples, strict=True), strict=True):
                    yield {
                        "description": f"One bad record in {record_count:,}, {language}: {label}",
                        "value": statistics.median(seconds),
                        "unit": "s",
                        "target": None,
                    }
