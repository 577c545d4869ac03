"""Runs the file copies of `hadoop distcp` as a map-only job.

The command itself still lists, creates directories, sets their attributes and deletes. The maps
only compare and copy files, with the same code, straight to their targets. Each copy replaces its
target atomically, so a retried map may repeat it. Speculation is off, as in Hadoop, because a
second attempt would compete for the same bandwidth.

Whatever the maps do not complete, the command copies itself. Errors therefore have the same text
and order as without a job, and a store that only the client can reach still works.
"""

import contextlib
import os
import sys
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from math import ceil
from urllib.parse import urlsplit

from ....common import paths
from ....common.cluster.discovery import LOCAL_HOST_NAMES, is_inside_task
from ....common.conf import keys
from ....common.errors import HowdahError, format_error
from ....common.globs import escape_glob
from ....protos.generated.jobtracker_pb2 import JobStatus, OverviewRequest
from ...connection import Connection
from ...fs.base import TEMP_TAG_VARIABLE, Attributes, FileSystem
from ...fs.copy import FileTransfer, ProgressCallback
from ...fs.tree_copy import CopyOptions, DelegatedResult, PendingFile
from ...jobs.job import RPC_TIMEOUT_SECONDS, Job
from .distcp_chunks import (
    COUNTER_GROUP,
    PROGRESS_COUNTER,
    SETTINGS_VARIABLE,
    TASK_COMMAND,
    Chunk,
    ChunkResult,
    TaskSettings,
    divide_files,
)

MAPS_PER_SLOT = 2  # Without -m. A second wave evens out differences between workers.
MAX_MAPS = 10_000
PER_PROCESS_PATHS = ("/dev/std", "/dev/fd/", "/proc/")
# The properties that determine what a new file looks like.
FILE_PROPERTIES = (keys.REPLICATION, keys.BLOCK_SIZE, keys.UMASK)
# These override the site's defaults for jobs.
JOB_PROPERTIES: dict[str, str | int | bool] = {
    keys.LINES_PER_MAP: 1,
    keys.MAP_SPECULATIVE: False,
    keys.NONZERO_EXIT_IS_FAILURE: True,
    keys.REPORTER_PREFIX: "reporter:",
    keys.JOBCONF_TRUNCATE_LIMIT: -1,
    keys.OUTPUT_SEPARATOR: "\t",
    "stream.map.input.field.separator": "\t",
    "stream.map.output.field.separator": "\t",
}


class DistCpJobRunner:
    """Copies files to `target_fs` with a job. `copy_files` is a `TreeCopier`'s delegate.

    `operands` has an operand that names each file system, and `map_count` is the value of -m.
    """

    def __init__(
        self,
        connection: Connection,
        target_fs: FileSystem,
        operands: Mapping[FileSystem, str],
        options: CopyOptions,
        flags: Collection[str],
        map_count: int | None,
    ) -> None:
        self._connection, self._target_fs, self._operands = connection, target_fs, operands
        self._options, self._flags, self._map_count = options, flags, map_count

    def copy_files(
        self, source_fs: FileSystem, files: Sequence[PendingFile], progress: ProgressCallback
    ) -> DelegatedResult:
        """Run a job for `files` if workers can do it. Raise JobFailed if it fails or is killed."""
        source_url, target_url = map(self._get_worker_url, (source_fs, self._target_fs))
        files = [file for file in files if self._is_portable(source_fs, file.transfer)]
        # Inside a task, the job might wait for that task's own slot.
        if not (files and source_url and target_url) or is_inside_task():
            return DelegatedResult(set(), Counter())
        tag = os.urandom(8).hex()
        with contextlib.ExitStack() as stack:
            try:
                slot_count = self._count_slots()
                chunks = divide_files(
                    files, min(self._map_count or MAPS_PER_SLOT * slot_count, MAX_MAPS)
                )
                directory = stack.enter_context(self._stage_chunks(chunks, tag))
                running_count = min(len(chunks), slot_count)
                settings = self._build_settings(source_url, target_url, directory, running_count)
                job = self._submit_job(source_fs, settings, tag)
            except (HowdahError, OSError) as error:
                _print_notice(f"Copying without a job: {format_error(error)}")
                return DelegatedResult(set(), Counter())
            _print_notice(f"Running job: {job.id}")
            self._wait_for_job(job, files, tag, progress)
            return _combine_results(chunks, [ChunkResult.decode(line) for line in job.lines()])

    def _get_worker_url(self, fs: FileSystem) -> str | None:
        """Return a URL with which workers open the same `fs`, or None if there is none."""
        is_local_cluster = self._connection.cluster.is_local
        if fs.scheme.lower() == "webhdfs":
            url = self._operands[fs]
            host = urlsplit(url).hostname
            is_loopback = host in LOCAL_HOST_NAMES or f"[{host}]" in LOCAL_HOST_NAMES
            return url if is_local_cluster or not is_loopback else None
        if fs is self._connection.local_files:
            is_shared = self._connection.properties.get_bool(keys.LOCAL_FILES_SHARED)
            return "file:///" if is_local_cluster or is_shared else None
        if fs.is_object_store or fs is self._connection.files:
            return fs.get_stored_uri("/")
        return None  # Another fsspec file system may need the client's packages or state.

    def _is_portable(self, source_fs: FileSystem, transfer: FileTransfer) -> bool:
        """Return whether another process, or a second attempt, would copy the same data."""
        ends = ((source_fs, transfer.source.path), (self._target_fs, transfer.target))
        return source_fs.is_regular_file(transfer.source) and not any(
            not fs.is_shared and path.startswith(PER_PROCESS_PATHS) for fs, path in ends
        )

    def _count_slots(self) -> int:
        jobs = self._connection.jobs
        overview = jobs.master.call_rpc(
            lambda: jobs.stub.GetOverview(OverviewRequest(), timeout=RPC_TIMEOUT_SECONDS)
        )
        if slot_count := sum(worker.slots for worker in overview.workers if worker.alive):
            return slot_count
        if self._connection.cluster.is_local:
            return os.cpu_count() or 1  # Its worker is starting.
        raise HowdahError("The cluster has no TaskTracker.")

    @contextlib.contextmanager
    def _stage_chunks(self, chunks: Sequence[Chunk], tag: str) -> Iterator[str]:
        """Provide a private directory on the cluster, whose file `chunks` is the job's input."""
        files = self._connection.files
        directory = paths.join(files.home, f".distcp-{tag}")
        files.mkdir(directory, parents=True, attributes=Attributes(mode=0o700))
        try:
            with files.create(f"{directory}/chunks") as writer:
                for chunk in chunks:
                    writer.write(f"{chunk.encode()}\n".encode())
            yield directory
        finally:
            with contextlib.suppress(HowdahError, OSError):
                files.remove(directory, recursive=True)

    def _build_settings(
        self, source_url: str, target_url: str, directory: str, running_count: int
    ) -> TaskSettings:
        """Return the settings of maps of which `running_count` can run at a time."""
        # Together they copy at least as many files at a time as the command would.
        options = self._options._replace(
            thread_count=ceil(self._options.thread_count / running_count)
        )
        webhdfs_options = {}
        if any(url.lower().startswith("webhdfs") for url in (source_url, target_url)):
            from fsspec.config import conf

            webhdfs_options = conf.get("webhdfs", {})
        os.umask(umask := os.umask(0o077))
        return TaskSettings(
            source_url,
            target_url,
            sorted(set(self._flags) - {"-direct"}),  # A killed map would leave a partial file.
            options._asdict(),
            {name: self._connection.properties.get(name) for name in FILE_PROPERTIES},
            webhdfs_options,
            umask,
            directory,
        )

    def _submit_job(self, source_fs: FileSystem, settings: TaskSettings, tag: str) -> Job:
        connection, properties = self._connection, dict(JOB_PROPERTIES)
        for fs in {source_fs, self._target_fs}:
            if fs.is_object_store:
                from ...fs.s3.settings import export_job_properties

                bucket, is_local = paths.split_uri(fs.uri).authority, connection.cluster.is_local
                properties |= export_job_properties(
                    connection.properties, bucket, is_local_cluster=is_local
                )
        return connection.jobs.submit(
            name=connection.properties.get(keys.JOB_NAME) or "distcp",
            input=f"hdfs://{escape_glob(settings.staging_directory)}/chunks",
            output=f"hdfs://{settings.staging_directory}/results",
            input_format="NLineInputFormat",
            output_format="TextOutputFormat",
            io="text",
            mapper=["howdah", TASK_COMMAND],
            reducers=0,
            env={SETTINGS_VARIABLE: settings.encode(), TEMP_TAG_VARIABLE: tag},
            properties=properties,
        )

    def _wait_for_job(
        self, job: Job, files: Sequence[PendingFile], tag: str, progress: ProgressCallback
    ) -> None:
        """Wait until `job` ends, or kill it on an interrupt. Clean up after stopped attempts."""
        status, reported_bytes = JobStatus(), 0
        try:
            for update in job.follow():
                status = update.status
                total_bytes = job.counters().get(COUNTER_GROUP, {}).get(PROGRESS_COUNTER, 0)
                progress(max(total_bytes - reported_bytes, 0))
                reported_bytes = max(total_bytes, reported_bytes)
        except KeyboardInterrupt:
            status = job.kill()
            raise
        finally:
            if status.maps.failed_attempts or status.maps.killed_attempts:
                with contextlib.suppress(HowdahError, OSError):
                    targets = [file.transfer.target for file in files]
                    self._target_fs.discard_unfinished_writes(targets, tag)


def _combine_results(chunks: Sequence[Chunk], results: Sequence[ChunkResult]) -> DelegatedResult:
    """Return what `results` completed. A chunk without a result counts as not copied."""
    combined = DelegatedResult(set(), Counter())
    for number, failed_targets, counters in results:
        targets = {file.transfer.target for file in chunks[number].files}
        combined.completed_targets.update(targets.difference(failed_targets))
        combined.counters.update(counters)
    return combined


def _print_notice(text: str) -> None:
    """Print `text` only on a terminal, so that scripts see the same output without a job."""
    if sys.stderr.isatty():
        print(f"distcp: {text}", file=sys.stderr)
