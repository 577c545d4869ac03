"""Measures how time and memory grow with the input, and the cost of a new or an idle cluster.

Each check takes the command-line options, starts its own cluster, and yields measurements.
"""

import statistics
import subprocess
import sys
import time
from dataclasses import replace

import bad_records
import dependencies
import incremental
import inputs
import jobs
import s3
import total_order
from csv_splitting import measure_csv_splitting
from harness import IMPORT_GRPC, MB, BenchmarkCluster, ResourceMonitor, include_descendants
from workloads import PYTHON_WORD_COUNT, SORT, TINY, URL_SUM, InputSpec

IDLE_SECONDS = 60
PROCESS_LIMIT_MB = 400


def _build_measurement(description, value, unit, target=None):
    return {"description": description, "value": value, "unit": unit, "target": target}


def _build_peak_measurement(description, peak_bytes):
    return _build_measurement(
        f"{description}: largest process", peak_bytes / MB, "MB", PROCESS_LIMIT_MB
    )


def _upload_input(cluster, workload, options):
    spec = workload.resize_input(workload.input.size * options.scale).input
    dataset = jobs.Dataset(cluster, spec, options.seed, cluster.directory / "dataset")
    dataset.upload_input(cluster)
    return dataset


def _time_sort(cluster, spec, options, run_count=1):
    """Sort the input `spec` and verify the output. Return the median seconds and peak bytes."""
    workload = replace(SORT, input=spec)
    source = _upload_input(cluster, workload, options).input_directory
    digest = jobs.compute_digest(cluster, f"cat {source}/* && rm {source}/*")
    runs = [jobs.time_job(cluster, workload) for _ in range(run_count)]
    jobs.verify_job_output(cluster, workload, "/bench/out", digest)
    peak_bytes = max(monitor.peak_bytes for _, monitor in runs)
    return statistics.median(seconds for seconds, _ in runs), peak_bytes


def _build_tiny_job(cluster, options):
    """Write the tiny job's input to a local file, and return the job's command."""
    path = cluster.directory / "tiny"
    inputs.write_input(TINY.input.generate, options.seed, TINY.input.size, path)
    return TINY.build_job_command(f"file://{path}", "/tiny")


def _compare_with_import(description, samples, target):
    """Summarize `samples`, which are the seconds of (IMPORT_GRPC, the measured command)."""
    baseline_seconds, seconds = map(statistics.median, zip(*samples, strict=True))
    yield _build_measurement(description, seconds, "s")
    yield _build_measurement(
        f"{description}, over `import grpc`", seconds / baseline_seconds, "times", target
    )


def measure_first_job(options):
    """Time a tiny job with no cluster and an empty XDG_CACHE_HOME, including cluster start."""
    samples = []
    for _ in range(options.runs):
        with BenchmarkCluster(is_fresh_install=True) as cluster:
            commands = IMPORT_GRPC, _build_tiny_job(cluster, options)
            samples.append([cluster.time_command(command) for command in commands])
    yield from _compare_with_import("The first small job on a fresh install", samples, 20)


def measure_first_command(options):
    samples = []
    with BenchmarkCluster() as cluster:
        for _ in range(options.runs):
            cluster.run_command("howdah stop")
            samples.append([*map(cluster.time_command, (IMPORT_GRPC, "hdfs dfs -ls /"))])
    yield from _compare_with_import("The first command on a stopped cluster", samples, 10)


def measure_idle_cluster(options):
    """Measure memory IDLE_SECONDS after a sort, and CPU use in the second half of that time."""
    with BenchmarkCluster() as cluster:
        _time_sort(cluster, replace(SORT.input, size=100 * MB), options)
        time.sleep(IDLE_SECONDS / 2)
        with ResourceMonitor(cluster) as monitor:
            time.sleep(IDLE_SECONDS / 2)
        processes = include_descendants(cluster.list_daemon_processes())
        resident_bytes = sum(process.memory_info().rss for process in processes)
    cpu_seconds = sum(
        monitor.cpu_seconds[category] for category in ("daemons", "runners", "runner system calls")
    )
    description = "A cluster idle for a minute"
    yield _build_measurement(f"{description}: all processes", resident_bytes / MB, "MB", 300)
    yield _build_measurement(
        f"{description}: CPU", 100 * cpu_seconds / (IDLE_SECONDS / 2), "% of a core"
    )


def measure_largest_process(options):
    """Run `url-sum` with an empty XDG_CACHE_HOME, so that any compilation is included."""
    with BenchmarkCluster(is_fresh_install=True) as cluster:
        _upload_input(cluster, URL_SUM, options)
        _, monitor = jobs.time_job(cluster, URL_SUM)
    yield _build_peak_measurement("`url-sum` on a fresh install", monitor.peak_bytes)


def measure_tiny_behind_large(options):
    large = PYTHON_WORD_COUNT.resize_input(4 * PYTHON_WORD_COUNT.input.size)
    with BenchmarkCluster() as cluster:
        _upload_input(cluster, large, options)
        tiny_command = _build_tiny_job(cluster, options)
        start = time.perf_counter()
        with cluster.start_command(
            large.build_job_command("/bench/in", "/bench/out"),
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
        ) as large_job:
            for line in large_job.stderr:  # Wait until the large job has made progress.
                if b" map " in line and b" map 0%" not in line:
                    break
            tiny_seconds = cluster.time_command(tiny_command)
            large_job.communicate()
        large_seconds = time.perf_counter() - start
    if large_job.returncode:
        sys.exit(f"The large job exited with status {large_job.returncode}.")
    yield _build_measurement(f"A tiny job behind one of {large_seconds:.0f} s", tiny_seconds, "s")


def measure_huge_key(options):
    with BenchmarkCluster() as cluster:
        spec = InputSpec(inputs.generate_one_key, 1500 * MB)
        seconds, peak_bytes = _time_sort(cluster, spec, options)
    description = f"{1.5 * options.scale:g} GB of values under one key"
    yield _build_measurement(description, seconds, "s")
    yield _build_peak_measurement(description, peak_bytes)


def measure_tenfold_sort(options):
    with BenchmarkCluster() as cluster:
        base_seconds, _ = _time_sort(cluster, SORT.input, options, options.runs)
        seconds, peak_bytes = _time_sort(
            cluster, SORT.resize_input(10 * SORT.input.size).input, options
        )
    description = f"A {10 * options.scale:g} GB sort"
    yield _build_measurement(description, seconds, "s")
    yield _build_measurement(
        f"{description}, over a {options.scale:g} GB sort", seconds / base_seconds, "times", 11
    )
    yield _build_peak_measurement(description, peak_bytes)


CHECKS = {
    "first-job": measure_first_job,
    "first-command": measure_first_command,
    "idle": measure_idle_cluster,
    "largest-process": measure_largest_process,
    "tiny-behind-large": measure_tiny_behind_large,
    "dependencies": dependencies.measure_dependencies,
    **s3.CHECKS,
    "bad-records": bad_records.measure_bad_records,
    "huge-key": measure_huge_key,
    "10-times": measure_tenfold_sort,
    "incremental": incremental.measure_reruns,
    "total-order": total_order.measure_sampling,
    "csv-splitting": measure_csv_splitting,
}
