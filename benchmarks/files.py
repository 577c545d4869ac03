"""Times file commands in alternation with their local equivalents."""

import statistics
from typing import NamedTuple

import inputs
from harness import IMPORT_GRPC, MB


class FileCommand(NamedTuple):
    """A command, the `baseline` that it is compared with, and the check of its result."""

    command: str
    baseline: str
    target_ratio: float
    verification: str = "true"


COMMANDS = {
    "ls": FileCommand("hdfs dfs -ls /", IMPORT_GRPC, 1.5),
    "put": FileCommand(
        "hdfs dfs -put large /files/out",
        "cp large copy && sync",
        3,
        "hdfs dfs -cat /files/out | cmp - large",
    ),
    "get": FileCommand(
        "hdfs dfs -get /files/large out", "cp large copy && sync", 2, "cmp out large"
    ),
    "cat": FileCommand("hdfs dfs -cat /files/large >/dev/null", "cat large >/dev/null", 6),
    "put-small": FileCommand(
        "hdfs dfs -put small /files/out",
        "cp -r small copy && sync",
        15,
        "hdfs dfs -cat '/files/out/*' | cmp - <(cat small/*)",
    ),
}


def measure_command(cluster, file_command, options):
    """Return the result of `file_command`, with the seed, scale and runs of `options`."""
    directory = cluster.directory / "files"
    prefix = f"cd {directory} && "
    if not directory.exists():
        directory.mkdir()
        large_size = int(1000 * MB * options.scale)
        inputs.write_input(inputs.generate_records, options.seed, large_size, directory / "large")
        inputs.write_input(inputs.generate_prose, options.seed, 2 * MB, directory / "prose")
        cluster.run_command(prefix + inputs.build_split_command("prose", 1000, "small"))
        cluster.run_command(prefix + "hdfs dfs -mkdir /files && hdfs dfs -put large /files")
    timings, baseline_timings = [], []
    for _ in range(options.runs):
        cluster.run_command(prefix + "rm -rf out copy && hdfs dfs -rm -r -f /files/out && sync")
        timings.append(cluster.time_command(prefix + file_command.command))
        cluster.run_command(prefix + file_command.verification + " && sync")
        baseline_timings.append(cluster.time_command(prefix + file_command.baseline))
    seconds, baseline_seconds = statistics.median(timings), statistics.median(baseline_timings)
    return {
        "seconds": seconds,
        "baseline": file_command.baseline,
        "baseline_seconds": baseline_seconds,
        "ratio": seconds / baseline_seconds,
        "target_ratio": file_command.target_ratio,
    }
