"""Times a job in alternation with both pipelines, and verifies that all three results are equal."""

import os
import shutil
import statistics
import subprocess
import sys
import zlib

import inputs
from harness import ResourceMonitor
from workloads import CORE_COUNT

# A pipeline that is slower than the other by this factor cannot set the ratio, so it runs once.
REPEAT_THRESHOLD = 1.3


class Dataset:
    """The local files of one InputSpec. Consecutive workloads with that input share them."""

    def __init__(self, cluster, spec, seed, directory):
        self.spec, self.seed, self.directory = spec, seed, directory
        self.input_directory = directory / "in"
        self._shards = []
        shutil.rmtree(directory, ignore_errors=True)
        self.input_directory.mkdir(parents=True)
        path = self.input_directory / "00000"
        inputs.write_input(spec.generate, seed, spec.size, path)
        if spec.is_gzip:
            cluster.run_command(f"gzip {path}")
        elif spec.file_count > 1:
            path = path.rename(directory / "unsplit")
            self.input_directory.rmdir()
            cluster.run_command(
                inputs.build_split_command(path, spec.file_count, self.input_directory)
            )
        self._unsplit_path = path

    def get_shards(self, cluster):
        """Return one file for each core. They are split untimed, which favours the pipeline."""
        if not self._shards and not self.spec.is_gzip:
            directory = self.directory / "shards"
            cluster.run_command(
                inputs.build_split_command(self._unsplit_path, CORE_COUNT, directory)
            )
            self._shards = sorted(directory.iterdir())
        return self._shards

    def upload_input(self, cluster, conversion_options=""):
        """Replace /bench with /bench/in, converted by a job if there are `conversion_options`."""
        cluster.run_command("hdfs dfs -rm -r -f -skipTrash /bench && hdfs dfs -mkdir /bench")
        if conversion_options:
            cluster.run_command(
                f"mapred streaming -input file://{self.input_directory} -output /bench/in"
                f" -mapper cat -reducer NONE {conversion_options}"
            )
        else:
            cluster.run_command(f"hdfs dfs -put {self.input_directory} /bench/in")


def compute_digest(cluster, command):
    """Return the line count and the sum of line checksums of `command`'s output, in any order."""
    line_count = checksum = 0
    with cluster.start_command(command, stdout=subprocess.PIPE, bufsize=1 << 20) as process:
        while lines := process.stdout.readlines(1 << 20):
            line_count += len(lines)
            checksum += sum(map(zlib.crc32, lines))
    if process.returncode:
        sys.exit(f"Exit status {process.returncode} from: {command}")
    return [line_count, checksum]


def verify_job_output(cluster, workload, output_directory, expected_digest):
    """Compare the job's lines with `expected_digest`, and check the order of a sort's output."""
    digest = compute_digest(cluster, f"hdfs dfs -text '{output_directory}/*/part-*'")
    if digest != expected_digest:
        sys.exit(f"The job's output has the digest {digest}, but {expected_digest} is expected.")
    # The digest ignores order. Any reducer but `cat` gives other lines for unsorted input.
    if workload.reducer == "cat" and workload.reducer_count:
        for partition in {0, workload.reducer_count - 1}:
            cluster.run_command(
                f"hdfs dfs -text '{output_directory}/0/part-{partition:05}*'"
                f" | {workload.build_sort_command('-c')}"
            )


def time_job(cluster, workload):
    """Run `workload` from /bench/in to /bench/out. Return its seconds and its ResourceMonitor."""
    cluster.run_command("hdfs dfs -rm -r -f -skipTrash /bench/out")
    os.sync()  # The previous command's dirty pages must not be written during this one.
    with ResourceMonitor(cluster) as monitor:
        seconds = cluster.time_command(workload.build_job_command("/bench/in", "/bench/out"))
    return seconds, monitor


class PipelineTimer:
    """Collects the timings and the output digest of one workload's two pipelines."""

    def __init__(self, cluster, workload, dataset):
        self._cluster, self._output_directory = cluster, dataset.directory / "out"
        self._reader = "gzip -dc" if workload.has_gzip_output else "cat"
        source, output = dataset.input_directory, self._output_directory
        self._commands = {
            "serial": workload.build_serial_pipeline(source, output),
            "parallel": workload.build_parallel_pipeline(
                source, dataset.get_shards(cluster), output
            ),
        }
        self._timings, self._digests = {name: [] for name in self._commands}, {}

    def run_round(self):
        """Time each pipeline once more, unless it is already known to be the slower."""
        best_seconds = {name: min(timings, default=0) for name, timings in self._timings.items()}
        for name, command in self._commands.items():
            if best_seconds[name] > REPEAT_THRESHOLD * min(best_seconds.values()):
                continue
            self._output_directory.mkdir()
            os.sync()
            self._timings[name].append(self._cluster.time_command(command))
            if name not in self._digests:
                read_output = f"{self._reader} {self._output_directory}/*"
                self._digests[name] = compute_digest(self._cluster, read_output)
            shutil.rmtree(self._output_directory)  # Which also discards its dirty pages.

    def summarize_timings(self):
        if self._digests["serial"] != self._digests["parallel"]:
            sys.exit(f"The pipelines' outputs have different digests: {self._digests}")
        medians = {
            f"{name}_seconds": statistics.median(timings) for name, timings in self._timings.items()
        }
        return medians | {"digest": self._digests["serial"]}


def build_pipeline_key(workload, seed):
    """Return a string that is equal for workloads whose pipelines and inputs are identical."""
    spec, command = workload.input, workload.build_serial_pipeline("IN", "OUT")
    return (
        f"{spec.generate.__name__} seed={seed} size={spec.size} files={spec.file_count} {command}"
    )


def measure_workload(cluster, workload, dataset, run_count, pipeline_cache):
    """Return the result of `run_count` runs of `workload` on `dataset`.

    `pipeline_cache` holds pipeline summaries by key. A pipeline found there is not run again.
    """
    dataset.upload_input(cluster, workload.conversion_options)
    key = build_pipeline_key(workload, dataset.seed)
    timer = None if key in pipeline_cache else PipelineTimer(cluster, workload, dataset)
    runs = []
    for _ in range(run_count):
        runs.append(time_job(cluster, workload))
        if timer:
            timer.run_round()
    if timer:
        pipeline_cache[key] = timer.summarize_timings()
    pipelines = pipeline_cache[key]
    verify_job_output(cluster, workload, "/bench/out", pipelines["digest"])
    seconds, monitor = sorted(runs, key=lambda run: run[0])[run_count // 2]
    return {
        "description": workload.description,
        "input_bytes": workload.input.size,
        "seconds": seconds,
        "ratio": seconds / min(pipelines["serial_seconds"], pipelines["parallel_seconds"]),
        "target_ratio": workload.target_ratio,
        "cpu_seconds": monitor.cpu_seconds,
        "peak_bytes": max(monitor.peak_bytes for _, monitor in runs),
        "pipeline_key": key,
        "pipelines": pipelines,
    }
