"""Times Howdah beside its fastest local equivalents, verifies the results, and prints Markdown."""

import argparse
import json
import re
import sys
import tempfile
from itertools import groupby
from pathlib import Path

import files
import growth
import jobs
import report
import tables
import workloads
from harness import MB, BenchmarkCluster

SUITES = {
    "jobs": workloads.HEADLINE,
    "files": files.COMMANDS,
    "wide": workloads.WIDE,
    "wide-sort": workloads.SORT_SHAPES,
    "wide-wordcount": workloads.WORD_COUNT_SHAPES,
    "growth": growth.CHECKS,
    "tables": tables.CHECKS,
}


def parse_size(text):
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?([kmg])b?", text.lower())
    if not match:
        raise argparse.ArgumentTypeError(f"expected a size such as 10MB or 1GB, but got {text!r}")
    return int(float(match[1]) * 1000 ** ("kmg".index(match[2]) + 1))


def select_workloads(names, options):
    """Return (labels, workload) for the jobs in `names`, ordered so that they share inputs."""
    selected = []
    for name in names:
        if workload := workloads.HEADLINE.get(name):
            size = workload.input.size * (options.scale if workload.is_resizable else 1)
            selected.append(({"suite": "jobs", "name": name}, workload.resize_input(size)))
        elif workload := workloads.WIDE.get(name):
            for size in options.size:
                resized = workload.resize_input(size) if workload.is_resizable else workload
                selected.append(({"suite": "wide", "name": name, "size": size}, resized))
    specs = [workload.input for _, workload in selected]
    return sorted(selected, key=lambda item: (item[1].worker_count, specs.index(item[1].input)))


def measure_jobs(names, options):
    """Yield the result of each job in `names`."""
    reused = {
        result["pipeline_key"]: result["pipelines"]
        for result in report.read_results(options.reuse_pipelines)
        if "pipelines" in result
    }
    pipeline_cache, dataset = dict(reused), None
    groups = groupby(select_workloads(names, options), lambda item: item[1].worker_count)
    with tempfile.TemporaryDirectory() as directory:
        for worker_count, group in groups:
            with BenchmarkCluster(worker_count) as cluster:
                for labels, workload in group:
                    if dataset is None or dataset.spec != workload.input:
                        dataset_directory = Path(directory, "dataset")
                        dataset = jobs.Dataset(
                            cluster, workload.input, options.seed, dataset_directory
                        )
                    result = jobs.measure_workload(
                        cluster, workload, dataset, options.runs, pipeline_cache
                    )
                    is_reused = result["pipeline_key"] in reused
                    yield labels | result | {"has_reused_pipelines": is_reused}


def measure_all(names, options):
    """Yield the results of `names`: jobs first, then file commands, then growth checks."""
    yield from measure_jobs(names, options)
    if file_names := [name for name in names if name in files.COMMANDS]:
        with BenchmarkCluster() as cluster:
            for name in file_names:
                result = files.measure_command(cluster, files.COMMANDS[name], options)
                yield {"suite": "files", "name": name} | result
    for name in names:
        if name in growth.CHECKS:
            for result in growth.CHECKS[name](options):
                yield {"suite": "growth", "name": name} | result
        if name in tables.CHECKS:
            for result in tables.CHECKS[name](options):
                yield {"suite": "tables", "name": name} | result


def format_progress(result):
    if "ratio" not in result:
        return f"{result['description']}: {result['value']:.2f} {result['unit']}"
    size = report.format_size(result["input_bytes"]) if "input_bytes" in result else ""
    return f"{result['name']:17} {size:>7} {result['seconds']:7.2f} s  ratio {result['ratio']:.2f}"


def main():
    known_names = list(dict.fromkeys(name for suite in SUITES.values() for name in suite))
    parser = argparse.ArgumentParser(
        description=__doc__, epilog=f"workloads: {', '.join(known_names)}"
    )
    parser.add_argument(
        "names", nargs="*", default=["jobs", "files"], help=f"workloads, or {', '.join(SUITES)}"
    )
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--runs", type=int, default=3, help="the median is reported")
    parser.add_argument(
        "--scale", type=float, default=1.0, help="multiplies input sizes, except the wide shapes'"
    )
    parser.add_argument(
        "--size",
        type=lambda text: [parse_size(size) for size in text.split(",")],
        default=[100 * MB],
        help="input sizes of the wide shapes, such as 10MB,100MB,1GB (default: 100MB)",
    )
    parser.add_argument("--json", type=Path, metavar="PATH", help="also write the results here")
    parser.add_argument(
        "--reuse-pipelines",
        type=Path,
        action="append",
        default=[],
        metavar="PATH",
        help="take pipeline timings and digests from this machine's earlier --json file",
    )
    options = parser.parse_args()
    names = list(dict.fromkeys(name for arg in options.names for name in SUITES.get(arg, [arg])))
    if unknown_names := set(names) - set(known_names):
        parser.error(f"unknown workloads: {', '.join(sorted(unknown_names))}")
    settings = {"seed": options.seed, "runs": options.runs, "core_count": workloads.CORE_COUNT}
    results = []
    for result in measure_all(names, options):
        print(format_progress(result), file=sys.stderr, flush=True)
        results.append(result)
        results.sort(key=lambda result: names.index(result["name"]))
        if options.json:  # Written after each result, so that an interrupted run is not lost.
            options.json.write_text(json.dumps(settings | {"results": results}, indent=1) + "\n")
    print(report.format_report(results))


if __name__ == "__main__":
    main()
