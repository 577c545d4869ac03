"""Compares an incremental rerun with the work that it cannot avoid.

That work is measured with two jobs without -incremental. The reduce phase is the time of a job on
the whole input, except for its map phase. The new maps are the map phase of a job on the new file.
"""

import json
import random
import statistics
import sys

from harness import MB, BenchmarkCluster, ResourceMonitor

TARGET_RATIO = 1.2
# Input bytes, file count and worker count.
SCENARIOS = {
    "10 files": (200 * MB, 10, 1),
    "1,000 small files": (20 * MB, 1000, 1),
    "10 files on 3 workers": (200 * MB, 10, 3),
    "1,000 small files on 3 workers": (20 * MB, 1000, 3),
}
# Runs one job, and prints its times and its counters.
JOB_PROGRAM = """
import howdah, json, sys, time
with howdah.connect() as cluster:
    start = maps_end = time.perf_counter()
    job = cluster.jobs.submit(output="/out", overwrite=True, **json.loads(sys.argv[1]))
    submit_seconds, is_mapping = time.perf_counter() - start, True
    for update in job.follow():
        maps = update.status.maps
        if is_mapping and maps.tasks and maps.finished_tasks == maps.tasks:
            maps_end, is_mapping = time.perf_counter(), False
    job.wait()
    end = time.perf_counter()
    print(json.dumps([end - start, submit_seconds + end - maps_end, job.counters()]))
"""
WORDS = [f"word{number}" for number in range(50_000)]
WORD_COUNT = {"mapper": "python3 words_mapper.py", "reducer": "python3 sum_reducer.py"}


def _write_text(path, size_bytes, generator):
    with open(path, "w") as file:
        while file.tell() < size_bytes:
            file.write(" ".join(generator.choices(WORDS, k=10)) + "\n")


def _run_job(cluster, **options):
    """Return a job's seconds, its seconds outside the map phase, its counters and CPU seconds."""
    command = f"{sys.executable} {cluster.directory}/job.py '{json.dumps(WORD_COUNT | options)}'"
    with ResourceMonitor(cluster) as monitor:
        seconds, reduce_seconds, counters = json.loads(cluster.run_command(command))
    cpu_seconds = sum(
        v for name, v in monitor.cpu_seconds.items() if name not in ("idle", "client")
    )
    return seconds, reduce_seconds, counters, cpu_seconds


def _measure_rerun(cluster, name, file_bytes, generator):
    """Add the file `name`, and return the rerun's time over the unavoidable time."""
    _write_text(path := cluster.directory / name, file_bytes, generator)
    cluster.run_command(f"hdfs dfs -put {path} /in")
    checksum_command = "hdfs dfs -cat '/out/part-*' | cksum"
    seconds, _, counters, cpu_seconds = _run_job(cluster, input="/in", incremental=True)
    checksum = cluster.run_command(checksum_command)
    full_seconds, reduce_seconds, _, full_cpu_seconds = _run_job(cluster, input="/in")
    if cluster.run_command(checksum_command) != checksum:
        raise SystemExit("The rerun and the full job wrote different output.")
    new_seconds, new_reduce_seconds, *_ = _run_job(cluster, input=f"/in/{name}")
    ratio = seconds / (reduce_seconds + new_seconds - new_reduce_seconds)
    reused_count = counters["Job Counters "]["Reused map splits"]
    return ratio, seconds / full_seconds, cpu_seconds / full_cpu_seconds, reused_count


def measure_reruns(options):
    """Yield the cost of a rerun with one new file, for each of SCENARIOS."""
    generator = random.Random(options.seed)
    for description, (size_bytes, file_count, worker_count) in SCENARIOS.items():
        file_bytes = size_bytes * options.scale / file_count
        with BenchmarkCluster(worker_count) as cluster:
            (cluster.directory / "job.py").write_text(JOB_PROGRAM)
            (directory := cluster.directory / "in").mkdir()
            for number in range(file_count):
                _write_text(directory / f"{number:04}", file_bytes, generator)
            cluster.run_command(f"hdfs dfs -put {directory} /in")
            _run_job(cluster, input="/in", incremental=True)
            samples = [
                _measure_rerun(cluster, f"new-{run}", file_bytes, generator)
                for run in range(options.runs)
            ]
        ratio, time_ratio, cpu_ratio, reused_count = map(
            statistics.median, zip(*samples, strict=True)
        )
        for label, value, unit, target in (
            ("over the reduce phase plus the new maps", ratio, "times", TARGET_RATIO),
            ("over a full job (elapsed time)", time_ratio, "times", None),
            ("over a full job (CPU time)", cpu_ratio, "times", None),
            ("reused", reused_count, "splits", None),
        ):
            row = {"value": value, "unit": unit, "target": target}
            yield {"description": f"A rerun of {description}, {label}", **row}
