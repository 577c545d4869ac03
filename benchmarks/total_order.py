"""Compares jobs that sample for a total order with the same jobs under the hash partitioner."""

import statistics
from dataclasses import replace

import jobs
from harness import MB, BenchmarkCluster
from workloads import AWK_REDUCER, AWK_WORD_COUNT, HEADLINE, SORT

TARGET_RATIO = 1.15
REDUCER_COUNT = 8
NUMERIC_SORT = HEADLINE["secondary-sort"]
WORKLOADS = {
    "Sort": SORT.resize_input(500 * MB),
    "Sort by key fields": replace(
        NUMERIC_SORT, reducer="cat", options=NUMERIC_SORT.options.partition(" -partitioner")[0]
    ),
    "Word count": AWK_WORD_COUNT,
    "Word count with a combiner": replace(AWK_WORD_COUNT, options=f"-combiner '{AWK_REDUCER}'"),
}


def _time_partitioners(cluster, workload, run_count):
    """Return the median (elapsed, CPU) seconds with each partitioner, and verify the output."""
    samples, digests = {"HashPartitioner": [], "TotalOrderPartitioner": []}, set()
    read_parts = "hdfs dfs -cat '/bench/out/0/part-*'"
    for run in range(run_count + 1):  # The first is a warm-up.
        for partitioner, timings in samples.items():
            options = f"{workload.options} -partitioner {partitioner}"
            seconds, monitor = jobs.time_job(cluster, replace(workload, options=options))
            if run:
                timings.append((seconds, monitor.cpu_seconds.total() - monitor.cpu_seconds["idle"]))
            else:
                digests.add(tuple(jobs.compute_digest(cluster, read_parts)))
    cluster.run_command(f"{read_parts} | {workload.build_sort_command('-c')}")
    if len(digests) > 1:
        raise SystemExit(f"The two partitioners gave different lines: {digests}")
    return [
        [statistics.median(values) for values in zip(*timings, strict=True)]
        for timings in samples.values()
    ]


def measure_sampling(options):
    """Yield the time of each total-order job over that of its hash-partitioned equivalent."""
    with BenchmarkCluster() as cluster:
        for description, workload in WORKLOADS.items():
            workload = replace(workload, reducer_count=REDUCER_COUNT)
            spec = workload.resize_input(workload.input.size * options.scale).input
            dataset = jobs.Dataset(cluster, spec, options.seed, cluster.directory / "dataset")
            dataset.upload_input(cluster)
            hashed, sampled = _time_partitioners(cluster, workload, options.runs)
            for index, measure in enumerate(("elapsed", "CPU")):
                yield {
                    "description": f"{description} in total order, over hashing ({measure} time)",
                    "value": sampled[index] / hashed[index],
                    "unit": "times",
                    "target": TARGET_RATIO,
                }
