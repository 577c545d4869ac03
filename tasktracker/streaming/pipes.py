"""Moves bytes into and out of a running process, from one thread."""

import array
import fcntl
import os
import select
import signal
import subprocess
import sys
import termios
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from ..system.usage_meter import UsageMeter
from .input_filters import FileRegion as FileRegion
from .input_filters import InputChunk as InputChunk
from .input_filters import PacedInput
from .pipelines import PipelineMonitor

DEFAULT_PIPE_BYTES = 64 << 10
LARGE_PIPE_BYTES = 1 << 20
MAX_THROTTLE_SECONDS = 0.002
MAX_EXIT_POLL_SECONDS = 0.05


class TaskTimeoutError(Exception):
    """The process neither read nor wrote within the task timeout."""


class PipedProcess:
    """A process in its own group, which is killed at the end of the `with` block."""

    def __init__(
        self,
        argv: list[str],
        directory: Path,
        environment: dict[bytes, bytes],
        chunks: Iterator[InputChunk],
        on_stderr: Callable[[bytes], None],
        timeout_seconds: float,
        monitor: PipelineMonitor,
        meter: UsageMeter,
    ) -> None:
        self._meter = meter
        # Holding the read end of its stdin lets us see how much it left unread.
        self._child_stdin, self._stdin = os.pipe()
        self._stdout, child_stdout = os.pipe()
        self._stderr, child_stderr = os.pipe()
        self._poller = select.poll()
        self._status_pipes = set(monitor.status_handlers)
        self._handlers = {**monitor.stderr_handlers, self._stderr: on_stderr}
        self._handlers |= monitor.status_handlers
        self._open_pipes = {
            self._stdin: select.POLLOUT,
            self._stdout: select.POLLIN,
            **dict.fromkeys(self._handlers, select.POLLIN),
        }
        inherited = list(monitor.write_descriptors)
        if inherited:  # A stage compares its stderr with this duplicate, to detect a redirection.
            inherited.append(fcntl.fcntl(child_stderr, fcntl.F_DUPFD_CLOEXEC, max(inherited)))
            environment = environment | {b"HOWDAH_STDERR_FD": b"%d" % inherited[-1]}
        for descriptor, events in self._open_pipes.items():
            os.set_blocking(descriptor, False)
            self._poller.register(descriptor, events)
        self._chunks, self._pending = chunks, memoryview(b"")
        self._region: FileRegion | None = None  # It ends with `_pending`.
        self._timeout_seconds = timeout_seconds
        self._pipe_bytes = DEFAULT_PIPE_BYTES
        self._transferred_bytes = 0
        self._written_bytes = 0
        self._paced_bytes = 0  # Until this many are written, stdin is writable only when empty.
        self.consumed_bytes = 0  # Of its stdin. Set at the end of the `with` block.
        if sys.platform == "linux" and isinstance(chunks, PacedInput):
            fcntl.fcntl(self._stdin, fcntl.F_SETPIPE_SZ, 1)  # The pipe then has a single buffer.
            self._paced_bytes = chunks.end
        self._last_transfer_time = time.monotonic()
        try:
            self._process = subprocess.Popen(
                argv,
                stdin=self._child_stdin,
                stdout=child_stdout,
                stderr=child_stderr,
                cwd=directory,
                env=environment,
                process_group=0,
                pass_fds=inherited,
            )
        except BaseException:
            self._close_all()
            raise
        finally:
            for descriptor in (child_stdout, child_stderr, *inherited):
                os.close(descriptor)

    def __enter__(self) -> "PipedProcess":
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
        try:
            self.consumed_bytes = self.count_consumed_bytes()
            # Bounded, as a process that left the group may still be writing.
            for descriptor, handler in self._handlers.items():
                for _attempt in range(4):
                    if descriptor in self._open_pipes:
                        self._read_to_handler(descriptor)
                handler(b"")
        finally:
            self._close_all()

    def read_into(self, buffer: memoryview) -> int:
        """Feed the process until its stdout fills `buffer` or is closed; return the count."""
        filled = 0
        while filled < len(buffer) and self._stdout in self._open_pipes:
            ready = self._poll_pipes()
            if not ready:
                raise TaskTimeoutError
            received = self._read_stdout(buffer[filled:]) if self._stdout in ready else 0
            filled += received
            byte_count = max(received, self._service_pipes(ready))
            if filled < len(buffer):
                self._throttle_polling(byte_count)
        return filled

    def wait(self) -> int:
        """Return its exit status. It may go on reading after it has closed its stdout."""
        delay, active_at = 0.00005, time.monotonic()
        while (status := self._meter.poll_process(self._process)) is None:
            if self._open_pipes and (ready := self._poll_pipes(delay)):
                self._service_pipes(ready)
                active_at = time.monotonic()
                continue
            if not self._open_pipes:
                self._meter.wait_for_program(self._wait_for_exit, delay)
            delay = min(2 * delay, MAX_EXIT_POLL_SECONDS)
            if 0 < self._timeout_seconds < time.monotonic() - active_at:
                raise TaskTimeoutError
        return status

    def count_consumed_bytes(self) -> int:
        """Return how much of its stdin the process has read. Any thread may call this."""
        return self._written_bytes - self._count_bytes_in_pipe()

    def count_unread_bytes(self, limit: int) -> int:
        """After the exit, count the unread input. Counting stops once it exceeds `limit`."""
        count = self._count_bytes_in_pipe() + len(self._pending)
        while count <= limit and self._take_next_chunk():
            count += len(self._pending)
        return count

    def _count_bytes_in_pipe(self) -> int:
        in_pipe = array.array("i", [0])
        fcntl.ioctl(self._child_stdin, termios.FIONREAD, in_pipe)
        return in_pipe[0]

    def _wait_for_exit(self, seconds: float) -> None:
        """Sleep for `seconds`, or where the kernel has pidfds, only until the process exits."""
        if sys.platform == "linux":
            with suppress(AttributeError, OSError):  # Python or the kernel may lack pidfd_open.
                descriptor = os.pidfd_open(self._process.pid)
                try:
                    poller = select.poll()
                    poller.register(descriptor, select.POLLIN)
                    poller.poll(1000 * seconds)
                    return
                finally:
                    os.close(descriptor)
        time.sleep(seconds)

    def _poll_pipes(self, seconds: float | None = None) -> list[int]:
        """Return the ready descriptors, or none after `seconds` (default: the task timeout)."""
        seconds = seconds or self._timeout_seconds
        deadline = time.monotonic() + seconds
        while True:
            timeout_ms = min(1000 * seconds, 2**31 - 1) if seconds else -1
            events = self._meter.wait_for_program(self._poller.poll, timeout_ms)
            ready = [descriptor for descriptor, _ in events]
            # The reports of pipeline stages are not activity, so they do not reset the timeout.
            for descriptor in self._status_pipes.intersection(ready):
                self._read_to_handler(descriptor)
                ready.remove(descriptor)
            if ready or not events or (seconds and (seconds := deadline - time.monotonic()) <= 0):
                return ready

    def _service_pipes(self, ready: list[int]) -> int:
        """Read stderr and write stdin if they are in `ready`. Return the larger byte count."""
        stderr_bytes = sum(self._read_to_handler(pipe) for pipe in ready if pipe in self._handlers)
        return max(stderr_bytes, self._write_stdin() if self._stdin in ready else 0)

    def _write_stdin(self) -> int:
        written = 0
        if self._pending:
            with suppress(BlockingIOError):
                written = self._splice_pending() or os.write(self._stdin, self._pending)
                self._pending = self._pending[written:]
                self._written_bytes += written
        if not self._pending:  # Make the next chunk while the process works on the pipe's.
            if not self._take_next_chunk():
                self._close_pipe(self._stdin)
            return self._pipe_bytes
        return written

    def _take_next_chunk(self) -> bool:
        """Make the next chunk of input the pending one. Return False if there is none."""
        chunk = next(self._chunks, None)
        self._region = chunk if isinstance(chunk, FileRegion) else None
        self._pending = chunk.data if isinstance(chunk, FileRegion) else memoryview(chunk or b"")
        return chunk is not None

    def _splice_pending(self) -> int:
        """Lend the pipe the page cache's own pages of the pending input. Return the byte count."""
        if sys.platform == "linux" and (region := self._region):
            count = len(self._pending)
            offset = region.offset + len(region.data) - count
            with suppress(OSError):  # The caller then writes, which meets any real error itself.
                return os.splice(region.descriptor, self._stdin, count, offset)
        return 0

    def _read_stdout(self, buffer: memoryview) -> int:
        count = os.readv(self._stdout, [buffer])
        if not count:
            self._close_pipe(self._stdout)
        return count

    def _read_to_handler(self, descriptor: int) -> int:
        try:
            data = os.read(descriptor, LARGE_PIPE_BYTES)
        except BlockingIOError:
            return 0
        if data:
            self._handlers[descriptor](data)
        else:
            self._close_pipe(descriptor)
        return len(data)

    def _throttle_polling(self, byte_count: int) -> None:
        """Sleep after a small transfer of `byte_count`, so that a busy pipe fills further.

        A script moves 4 or 8 kB at a time. Waking for each would cost as much as its own work.
        """
        self._transferred_bytes += byte_count
        if (
            self._transferred_bytes < 8 * DEFAULT_PIPE_BYTES
            or self._written_bytes < self._paced_bytes
        ):
            return
        if self._pipe_bytes == DEFAULT_PIPE_BYTES:
            self._enlarge_pipes()
        now = time.monotonic()
        target_bytes = self._pipe_bytes // 4
        if 0 < byte_count < target_bytes // 2:
            self._meter.wait_for_program(
                time.sleep,
                min(
                    (now - self._last_transfer_time) * (target_bytes - byte_count) / byte_count,
                    MAX_THROTTLE_SECONDS,
                ),
            )
        self._last_transfer_time = now

    def _enlarge_pipes(self) -> None:
        if sys.platform == "linux":
            with suppress(PermissionError):  # Each user has a quota.
                for descriptor in self._open_pipes.keys() & {
                    self._stdin,
                    self._stdout,
                    self._stderr,
                }:
                    fcntl.fcntl(descriptor, fcntl.F_SETPIPE_SZ, LARGE_PIPE_BYTES)
                self._pipe_bytes = LARGE_PIPE_BYTES

    def _close_pipe(self, descriptor: int) -> None:
        del self._open_pipes[descriptor]
        self._poller.unregister(descriptor)
        os.close(descriptor)

    def _close_all(self) -> None:
        for descriptor in (*self._open_pipes, self._child_stdin):
            os.close(descriptor)
