"""Runs a command on part of its spooled stdin, with no effect on the job's output or counters."""

import math
import os
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import chain

from ...common.storage.trees import remove_tree
from ...protos.generated.task_pb2 import LaunchAttempt
from ..errors import TaskFailure
from ..reporter import Reporter
from ..streaming.diagnostics import TIMEOUT_SIGNATURE
from ..streaming.input_filters import InputChunk, PacedInput, drop_byte_ranges
from ..system import process_tree
from ..system.usage_meter import UsageMeter
from ..task.context import AttemptContext, JobContext
from .command_input import CommandInput, MapperInput
from .search import Crash, Probe, SearchTimeoutError
from .spool import Spool


def create_silent_attempt(
    job: JobContext, launch: LaunchAttempt, meter: UsageMeter
) -> AttemptContext:
    """Return a context like that of `launch`, whose reports and side files the job never sees.

    Its commands count towards `meter`, and so are under the real attempt's memory limit.
    """
    copy = LaunchAttempt()
    copy.CopyFrom(launch)
    copy.staging_uri += "_0"  # A sibling that is named like an attempt's, and is never committed.
    return AttemptContext(job, copy, Reporter(launch.attempt_id, lambda _: None, meter))


def build_crash(signature: bytes, spool: Spool, offset: int, end: int) -> Crash:
    """Return the crash of a command that had read `spool` to `offset`, of a stdin up to `end`."""
    stop = spool.count_records_before(offset)
    return Crash(signature, stop, offset >= end, is_timeout=signature == TIMEOUT_SIGNATURE)


@contextmanager
def _kill_commands_at(kill_time: float) -> Iterator[None]:
    """Kill the block's processes at the monotonic `kill_time`, and raise SearchTimeoutError."""
    if math.isinf(kill_time):
        yield
        return
    timer = threading.Timer(
        kill_time - time.monotonic(), process_tree.kill_descendants, [os.getpid()]
    )
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
        timer.join()
        if time.monotonic() >= kill_time:  # The kill must not count as a crash.
            raise SearchTimeoutError


class ProbeRunner:
    """Probes the command that reads `source`, in the attempt `launch`, for `timeout_seconds`.

    A probe that is running by then is killed after another `grace_seconds`.
    Probes use the attempt's own directories, so none of its commands may be running.
    """

    def __init__(
        self,
        job: JobContext,
        launch: LaunchAttempt,
        source: CommandInput,
        timeout_seconds: float = math.inf,
        grace_seconds: float = 0,
    ) -> None:
        self._job, self._launch, self._source, self._spool = job, launch, source, source.spool
        self._deadline = time.monotonic() + timeout_seconds
        self._kill_time = self._deadline + grace_seconds
        self.skipped_indexes: list[int] = []
        self.skipped_offsets: list[int] = []  # The start and end of each of those records.

    def skip_record(self, index: int) -> None:
        """Leave the record `index`, which follows every skipped one, out of later probes."""
        self.skipped_indexes.append(index)
        self.skipped_offsets += map(self._spool.get_offset, (index, index + 1))

    def run_probe(self, probe: Probe) -> Crash | None:
        """Run `probe`, which includes every skipped record's position, and return its crash."""
        if time.monotonic() > self._deadline:
            raise SearchTimeoutError
        spool, offsets = self._spool, self.skipped_offsets
        end = spool.get_offset(probe.stop)
        chunks = drop_byte_ranges(spool.read_range(0, end), offsets)
        skipped_bytes = sum(offsets[1::2]) - sum(offsets[::2])
        if probe.extra is not None:
            extra_range = map(spool.get_offset, (probe.extra, probe.extra + 1))
            chunks = chain(chunks, spool.read_range(*extra_range))
        if probe.paced_at is not None:
            chunks = PacedInput(chunks, spool.get_offset(probe.paced_at) - skipped_bytes)
        try:
            self._run_command(chunks)
        except TaskFailure as failure:
            if not failure.crash:
                raise
            offset = failure.crash.consumed_bytes
            for start, stop in zip(offsets[::2], offsets[1::2], strict=True):
                offset += (stop - start) * (start < offset)
            return build_crash(failure.crash.signature, spool, offset, end)
        return None

    def _run_command(self, chunks: Iterator[InputChunk]) -> None:
        source, attempt = (
            self._source,
            create_silent_attempt(self._job, self._launch, self._source.meter),
        )
        if isinstance(source, MapperInput):
            attempt.input.start_range(source.split.ranges[0])
        self._remove_command_directories(attempt)
        attempt.create_directories()
        try:
            with (
                _kill_commands_at(self._kill_time),
                attempt.commands.run_command(source.role, chunks, source.task_number) as output,
            ):
                deque(output, maxlen=0)
        finally:
            process_tree.reap_orphans()
            self._remove_command_directories(attempt)
            fs, path = self._job.connection.resolve(attempt.staging_uri)
            with suppress(FileNotFoundError):
                fs.remove(path, recursive=True)

    def _remove_command_directories(self, attempt: AttemptContext) -> None:
        for name in (self._source.role, "tmp"):
            remove_tree(attempt.task_directory / name)
