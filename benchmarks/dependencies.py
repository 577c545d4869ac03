"""Measures what a large shipped file and a Python environment add to a job.

It needs a package index, for NumPy.
"""

import random
import statistics

from harness import MB, BenchmarkCluster, ResourceMonitor

MODEL_BYTES = 500 * MB
TARGET_SECONDS = 1
PLAIN_MAPPER = "import sys\nprint(sys.stdin.read().strip())\n"
MODEL_MAPPER = """\
import sys, numpy
print(sys.stdin.read().strip(), numpy.memmap("model")[-1], numpy.__file__.startswith(sys.prefix))
"""


def _write_model(path, size_bytes, seed):
    """Write `size_bytes` of random data, rounded up to 1 MB, and return the last byte."""
    generator = random.Random(seed)
    with open(path, "wb") as file:
        for _ in range(0, size_bytes, MB):
            file.write(chunk := generator.randbytes(MB))
    return chunk[-1]


def _run_job(cluster, options, expected):
    """Run a job with `options`, verify its output, and return its elapsed and CPU seconds."""
    directory = cluster.directory
    command = f"mapred streaming -input file://{directory}/in -output /out -numReduceTasks 0"
    with ResourceMonitor(cluster) as monitor:
        seconds = cluster.time_command(f"cd {directory} && {command} {options}")
    output = cluster.run_command("hdfs dfs -cat '/out/part-*' && hdfs dfs -rm -r /out >&2")
    if output.decode().strip() != expected:
        raise SystemExit(f"The job with {options} wrote {output!r}, and not {expected!r}.")
    return seconds, monitor.cpu_seconds.total() - monitor.cpu_seconds["idle"]


def measure_dependencies(options):
    """Yield the times of a one-line job with a model and NumPy, and of one with neither."""
    size_bytes = int(MODEL_BYTES * options.scale)
    with BenchmarkCluster() as cluster:
        directory = cluster.directory
        files = {"in": "x\n", "r.txt": "numpy\n", "plain.py": PLAIN_MAPPER, "m.py": MODEL_MAPPER}
        for name, text in files.items():
            (directory / name).write_text(text)
        last_byte = _write_model(directory / "model", size_bytes, options.seed)
        plain = ("-mapper plain.py", "x")
        loaded = ("-mapper m.py -files model -requirements r.txt", f"x {last_byte} True")
        _run_job(cluster, *plain)
        first_seconds, _ = _run_job(cluster, *loaded)
        samples = [
            (*_run_job(cluster, *plain), *_run_job(cluster, *loaded)) for _ in range(options.runs)
        ]
    plain_seconds, plain_cpu, seconds, cpu = map(statistics.median, zip(*samples, strict=True))
    job = f"job with a {size_bytes // MB} MB file and NumPy"
    for description, value, unit, target in (
        (f"The first {job}", first_seconds, "s", None),
        (f"A later {job}", seconds, "s", None),
        (f"A later {job}, minus one with neither", seconds - plain_seconds, "s", TARGET_SECONDS),
        (f"A later {job}, minus one with neither", cpu - plain_cpu, "CPU s", None),
    ):
        yield {"description": description, "value": value, "unit": unit, "target": target}
