"""Runs a user's mapper, combiner or reducer, and classifies its exit."""

import errno
import os
import shlex
from collections.abc import Callable, Generator, Iterator
from pathlib import Path

from ...formats.batch.record_batch import RecordBatch
from ...formats.errors import MAX_RECORD_BYTES, FormatError
from ...formats.io.read_buffer import ReadBuffer, RecordTooLongError
from ...formats.kernels.arrays import Buffer
from ...formats.streaming import protocols
from ...protos.generated.job_pb2 import Command, StreamFormat, TaskConfig
from ...protos.generated.task_pb2 import CommandCrash
from ..errors import TaskFailure
from ..progress import InputProgress
from ..reporter import Reporter, StderrReader
from . import diagnostics, executable
from .environment import Environment
from .pipelines import PipelineMonitor, Stage
from .pipes import InputChunk, PipedProcess, TaskTimeoutError

INITIAL_BUFFER_BYTES = 32 << 10
# Hadoop never notices this much being left unread, so jobs that ignore a small input exist.
TOLERATED_UNREAD_BYTES = 128 << 10


class UserCommand:
    """One streaming `command`: its input encoding, its process and its output parsing.

    Its program is resolved once, so every `run` must be in a directory with the same content.
    """

    def __init__(
        self,
        command: Command,
        config: TaskConfig,
        reporter: Reporter,
        progress: InputProgress | None = None,
    ) -> None:
        """`progress` follows the command's stdin, if that is the task's input."""
        self._progress = progress or InputProgress()
        self._command, self._config, self._reporter = command, config, reporter
        self._argv = [os.fsdecode(argument) for argument in command.argv]
        self._resolved_argv: list[str] = []

    def encode_input(self, batches: Iterator[RecordBatch]) -> Iterator[Buffer]:
        stream = self._command.input
        protocol = StreamFormat.Protocol.Name(stream.protocol)
        return (
            protocols.encode_records(records, protocol, stream.separator) for records in batches
        )

    def parse_output(self, output: Buffer, final: bool) -> tuple[RecordBatch, int]:
        """Return the records in `output` and the bytes consumed. `final` means end of file."""
        stream = self._command.output
        protocol = StreamFormat.Protocol.Name(stream.protocol)
        try:
            return protocols.parse_records(
                output, protocol, stream.separator, stream.key_fields, final
            )
        except FormatError as error:
            raise self._make_failure(str(error)) from None

    def run(
        self,
        chunks: Iterator[InputChunk],
        directory: Path,
        environment: Environment,
        on_output: Callable[[Buffer], None] = lambda _: None,
    ) -> Generator[RecordBatch, None, None]:
        """Run in `directory` with `chunks` as stdin, and yield the records from stdout.

        Each batch is valid until the next is requested. A failed command raises TaskFailure.
        """
        stderr = StderrReader(self._reporter, self._config.reporter_prefix)
        monitor = PipelineMonitor(directory, self._reporter, stderr, self._config.reporter_prefix)
        process = self._start_process(chunks, directory, environment, stderr, monitor)
        try:
            yield from self._run_process(process, stderr, monitor, on_output)
        except TaskFailure as failure:
            if failure.command:  # Otherwise reading the input failed.
                failure.crash = failure.crash or CommandCrash()
                failure.crash.consumed_bytes = process.consumed_bytes
            raise

    def _run_process(
        self,
        process: PipedProcess,
        stderr: StderrReader,
        monitor: PipelineMonitor,
        on_output: Callable[[Buffer], None],
    ) -> Generator[RecordBatch, None, None]:
        """Yield the records from the stdout of `process`, and check how it ends."""
        try:
            with process, self._progress.watch_command(process.count_consumed_bytes):
                remainder = yield from self._read_output(process, on_output)
                status = process.wait()
                unread = (
                    process.count_unread_bytes(TOLERATED_UNREAD_BYTES)
                    if self._is_tolerated(status)
                    else 0
                )
        except TaskTimeoutError:
            raise self._make_failure(
                f"Timed out after {self._config.timeout_ms / 1000:g} secs without any input or "
                "output. Raise mapreduce.task.timeout, or print reporter:status:TEXT to stderr.",
                signature=diagnostics.TIMEOUT_SIGNATURE,
            ) from None
        self._reporter.check_memory_limit(shlex.join(self._argv))
        if failed_stage := monitor.find_failed_stage():
            self._handle_failed_stage(failed_stage)
        self._classify_exit(status, unread, stderr.tail, monitor.has_pipelines)
        if remainder:  # Only now: a crash explains a truncated record better than the record does.
            yield self.parse_output(remainder, final=True)[0]

    def _start_process(
        self,
        chunks: Iterator[InputChunk],
        directory: Path,
        environment: Environment,
        stderr: StderrReader,
        monitor: PipelineMonitor,
    ) -> PipedProcess:
        timeout = self._config.timeout_ms / 1000
        try:
            self._resolved_argv = self._resolved_argv or executable.resolve_task_command(
                self._argv, directory, environment
            )
            argv = monitor.instrument_command(list(self._resolved_argv), environment)
            return PipedProcess(
                argv,
                monitor.start_directory,
                environment,
                chunks,
                stderr.feed,
                timeout,
                monitor,
                self._reporter.meter,
            )
        except TaskFailure as failure:
            raise self._make_failure(str(failure), failure.non_retryable) from None
        except OSError as error:
            hints = {
                errno.E2BIG: "A property is too long. Set stream.jobconf.truncate.limit=20000.",
                errno.EACCES: "Make it executable with chmod +x.",
                errno.ENOEXEC: "Build it for the worker's system, or give it a #! line.",
                errno.ENOENT: "Install the loader or libraries that it was built for.",
            }
            if error.errno not in hints:
                raise
            raise self._make_failure(
                f'Cannot run program "{self._argv[0]}": {error.strerror}. {hints[error.errno]}'
            ) from None

    def _read_output(
        self, process: PipedProcess, on_output: Callable[[Buffer], None]
    ) -> Generator[RecordBatch, None, Buffer]:
        """Yield the records of each full buffer of stdout, and return the bytes after them."""

        def read_into(view: memoryview) -> int:
            count = process.read_into(view)
            on_output(view[:count])
            return count

        buffer = ReadBuffer(read_into, expected_bytes=INITIAL_BUFFER_BYTES)
        try:
            for data in buffer:
                if buffer.is_at_end:
                    return data
                batch, consumed = self.parse_output(data, final=False)
                buffer.consume_bytes(consumed)
                if consumed:
                    yield batch
        except RecordTooLongError:  # The input's own is a TaskFailure by the time it gets here.
            raise self._make_failure(
                f"The command printed a record of over {MAX_RECORD_BYTES >> 20} MiB, which is the "
                "limit. End each record with a newline, and break up large values.",
                non_retryable=True,
            ) from None
        return b""

    def _is_tolerated(self, status: int) -> bool:
        return status == 0 or self._config.tolerate_exit_status

    def _handle_failed_stage(self, stage: Stage) -> None:
        if not self._config.tolerate_exit_status:
            raise self._make_failure(
                diagnostics.explain_stage_exit(stage.status, stage.text, stage.stderr.reader.tail),
                signature=diagnostics.compute_signature(stage.status, stage.stderr.reader.tail),
            )
        self._reporter.add_warning(
            f"A pipeline stage exited with status {stage.status}, which is accepted because "
            "stream.non.zero.exit.is.failure is false."
        )

    def _classify_exit(
        self, status: int, unread_bytes: int, stderr: bytes, has_pipelines: bool
    ) -> None:
        """Raise TaskFailure, or add a warning, for a nonzero `status` or for `unread_bytes`."""
        if not self._is_tolerated(status):
            raise self._make_failure(
                diagnostics.explain_exit(status, self._argv, stderr),
                signature=diagnostics.compute_signature(status, stderr),
            )
        if status < 0 or (status and stderr):
            self._reporter.add_warning(
                f"{self._argv[0]} ended with status {status}, which is accepted because "
                "stream.non.zero.exit.is.failure is false."
            )
        if not unread_bytes:
            return
        # Hadoop fails this too. The status of a child process that crashed may have been dropped.
        if unread_bytes > TOLERATED_UNREAD_BYTES and stderr.strip() and not has_pipelines:
            raise self._make_failure(
                "The command stopped reading its input and wrote to stderr, so some part of it "
                "probably crashed. If it stops early on purpose, end it with `; cat >/dev/null`. "
                + diagnostics.get_stderr_hint(stderr)
            )
        self._reporter.add_warning(f"{self._argv[0]} exited without reading all of its input.")

    def _make_failure(
        self, message: str, non_retryable: bool = False, signature: bytes = b""
    ) -> TaskFailure:
        failure = TaskFailure(
            message.rstrip(), command=shlex.join(self._argv), non_retryable=non_retryable
        )
        failure.crash = CommandCrash(signature=signature)
        return failure
