"""The mapper of a distcp job. It copies the chunk on its stdin, and prints the result."""

import os
import sys
import threading
import time
from collections.abc import Sequence

from ....common.conf.properties import Properties
from ....common.errors import HowdahError, UsageError, format_error
from ....common.ids import AttemptId
from ...connection import Connection
from ...fs.base import FileStatus, FileSystem
from ...fs.tree_copy import CopyOptions, PendingFile, TreeCopier
from .distcp_chunks import (
    COUNTER_GROUP,
    PROGRESS_COUNTER,
    SETTINGS_VARIABLE,
    TASK_COMMAND,
    Chunk,
    ChunkResult,
    TaskSettings,
)
from .distcp_operands import resolve_operand

REPORT_INTERVAL_SECONDS = 1


def main(_args: list[str]) -> int:
    if SETTINGS_VARIABLE not in os.environ:
        raise UsageError(f"{TASK_COMMAND} is internal. Run hadoop distcp.")
    settings = TaskSettings.decode(os.environ[SETTINGS_VARIABLE])
    os.umask(settings.umask)
    if settings.webhdfs_options:
        from fsspec.config import conf

        conf["webhdfs"] = settings.webhdfs_options
    with Connection(_build_properties(settings), auto_start=False) as connection:
        monitor = _CopyMonitor(connection.files, settings.staging_directory)
        threading.Thread(target=monitor.report_periodically, daemon=True).start()
        for line in sys.stdin:
            chunk = Chunk.decode(line.rpartition("\t")[2])  # The key is the line's offset.
            print(_copy_chunk(connection, settings, chunk, monitor).encode())
        monitor.report_progress()
    return 0


def _build_properties(settings: TaskSettings) -> Properties:
    """Return this worker's site properties, with the client's defaults for new files."""
    values = {**Properties.from_site_files(), **settings.properties}
    return Properties({name: value for name, value in values.items() if value is not None})


def _copy_chunk(
    connection: Connection, settings: TaskSettings, chunk: Chunk, monitor: "_CopyMonitor"
) -> ChunkResult:
    """Copy `chunk`. All of its files fail at once if this worker cannot reach a file system."""
    transfers = [file.transfer for file in chunk.files]
    try:
        source_fs = resolve_operand(connection, settings.source_url, settings.flags)[0]
        target_fs = resolve_operand(connection, settings.target_url, settings.flags)[0]
        source_fs.find(transfers[0].source.path)
        target_fs.find(transfers[0].target)
    except (HowdahError, OSError) as error:
        print(f"distcp: This worker cannot copy: {format_error(error)}", file=sys.stderr)
        return ChunkResult(chunk.number, [transfer.target for transfer in transfers], {})
    existing = _select_unchanged_targets(target_fs, chunk.files)
    copier = TreeCopier(target_fs, CopyOptions(**settings.options), existing=existing)
    monitor.check_client()
    copier.sync_files(source_fs, transfers, monitor.record_bytes)
    for failure in copier.errors:
        print(f"distcp: {format_error(failure)}", file=sys.stderr)
    return ChunkResult(chunk.number, copier.failed_targets, copier.counters)


def _select_unchanged_targets(
    target_fs: FileSystem, files: Sequence[PendingFile]
) -> dict[str, FileStatus]:
    """Return the existing targets of `files`, except those that an earlier attempt replaced.

    Those are copied again, so that they do not count as skipped.
    """
    existing = {transfer.target: status for transfer, status in files if status}
    if not AttemptId.parse(os.environ["mapreduce_task_attempt_id"]).number:
        return existing
    return {
        path: status
        for path, status in existing.items()
        if (current := target_fs.find(path))
        and current._replace(atime_ms=status.atime_ms) == status
    }


class _CopyMonitor:
    """Reports the map's progress, and stops its copy once `staging_directory` is gone.

    An attempt on a suspended or partitioned worker can outlive the command, and must not then
    replace a file that someone has changed since.
    """

    def __init__(self, files: FileSystem, staging_directory: str) -> None:
        self._files, self._staging_directory = files, staging_directory
        self._lock = threading.Lock()
        self._unreported_bytes = 0
        self._checked_at = 0.0  # Wall time, which also advances while the host is suspended.

    def record_bytes(self, byte_count: int) -> None:
        """Count `byte_count` written bytes. An exception here aborts the files being written."""
        with self._lock:
            self._unreported_bytes += byte_count
        if abs(time.time() - self._checked_at) > REPORT_INTERVAL_SECONDS:
            self.check_client()

    def check_client(self) -> None:
        now = time.time()
        if not self._files.exists(self._staging_directory):
            raise HowdahError("The distcp command that submitted this job has ended.")
        self._checked_at = now

    def report_periodically(self) -> None:
        """Report even without new bytes, so that comparing a large file is not a task timeout."""
        while True:
            time.sleep(REPORT_INTERVAL_SECONDS)
            self.report_progress()

    def report_progress(self) -> None:
        with self._lock:
            line = f"reporter:counter:{COUNTER_GROUP},{PROGRESS_COUNTER},{self._unreported_bytes}\n"
            self._unreported_bytes = 0
            os.write(sys.stderr.fileno(), line.encode())
