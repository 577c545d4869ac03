"""The daemon's handles on its runner processes, one per busy slot.

Importing NumPy and loading the compiled kernels takes most of a second and most of a runner's
memory. So one process, the fork server, does that once and forks a runner whenever one is needed.
A new runner then costs a few milliseconds, and idle ones need not be kept.
"""

import os
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from pathlib import Path
from typing import NamedTuple

from ...common.cluster.discovery import Cluster
from ...common.conf.properties import Properties
from ...protos.generated.worker_pb2 import JobDetails, JobTrackerMessage, TaskTrackerMessage
from ..system.process_tree import kill_descendants

HEARTBEAT_SECONDS = 1
# A loaded machine delays heartbeats, so a shorter task timeout is raised to this for a runner.
MIN_HEARTBEAT_TIMEOUT_SECONDS = 5

# The fork server loads the compiled kernels before it forks a runner for a large task.
SMALL_TASK_REQUEST, LARGE_TASK_REQUEST = b"s", b"l"

FORK_SERVER_ENVIRONMENT = {
    "OPENBLAS_NUM_THREADS": "1",
    "JE_ARROW_MALLOC_CONF": "background_thread:false",
    # One heap, which keeps what is freed: new pages cost more than the sort that fills them.
    "ARROW_DEFAULT_MEMORY_POOL": "system",
    "MALLOC_ARENA_MAX": "1",
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": str(256 << 20),
    "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1",  # Huge pages: a sort reads all over its buffer.
}


class RunnerSetup(NamedTuple):
    """The first message to a runner: the configuration of its TaskTracker."""

    cluster: Cluster
    properties: Properties
    directory: Path
    address: str  # Of this worker, whose runs are read straight from the disk.
    environment: dict[bytes, bytes]  # The daemon's, without the fork server's additions.


class ForkServer:
    """The handle on the fork server process, which is restarted on demand if it has exited."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None

    def start(self) -> None:
        """Start the process unless it is running. This does not wait for its imports."""
        if self._process and self._process.poll() is None:
            return
        self._requests, child_end = socket.socketpair()
        with child_end:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "howdah.tasktracker.runner.fork_server"],
                stdin=child_end.fileno(),
                env=os.environ | FORK_SERVER_ENVIRONMENT,
            )

    def fork_runner(self, is_large_task: bool) -> tuple[Connection, Connection]:
        """Return a reader and a writer for a new runner. If the fork fails, the reader is at EOF.

        They are pipes, because macOS may discard the data of a socket that its sender closes while
        SCM_RIGHTS is passing it.
        """
        request = LARGE_TASK_REQUEST if is_large_task else SMALL_TASK_REQUEST
        reader, child_writer = Pipe(duplex=False)
        child_reader, writer = Pipe(duplex=False)
        with child_reader, child_writer, suppress(OSError):
            self.start()
            assert self._process
            self._process.send_signal(signal.SIGCONT)  # No timeout covers a suspended fork server.
            socket.send_fds(
                self._requests, [request], [child_reader.fileno(), child_writer.fileno()]
            )
        return reader, writer

    def stop(self) -> None:
        if self._process:
            self._process.kill()
            self._process.wait()


class Runner:
    """The handle on one runner, whose `pipes` carry the JobTracker protocol's own messages.

    A listener thread calls `on_message` for each message, and finally `on_exit` once.
    """

    def __init__(
        self,
        pipes: tuple[Connection, Connection],
        setup: RunnerSetup,
        on_message: Callable[["Runner", TaskTrackerMessage], None],
        on_exit: Callable[["Runner"], None],
    ) -> None:
        self.pid = 0  # Until it reports.
        self._job_id = ""  # The job whose details it received last.
        self.is_killed = False
        self.has_timed_out = False
        self._timeout_seconds = self._silent_seconds = 0.0
        self._reader, self._writer = pipes
        self._sender = ThreadPoolExecutor(
            1
        )  # A runner that does not read must not block the daemon.
        self._sender.submit(self._writer.send, setup)
        self._listener = threading.Thread(target=self._receive_messages, args=(on_message, on_exit))
        self._listener.start()

    def send(self, message: JobTrackerMessage) -> None:
        self.send_serialized(message.SerializeToString())

    def send_serialized(self, message: bytes) -> None:
        self._sender.submit(self._writer.send_bytes, message)

    def send_job(self, details: JobDetails) -> None:
        """Send `details`, unless the runner's previous attempt was of the same job."""
        if self._job_id != details.job_id:
            self._job_id = details.job_id
            self.send(JobTrackerMessage(job=details))

    def set_timeout(self, seconds: float) -> None:
        """Kill the runner if it sends no heartbeat for `seconds`, as when suspended. 0: never."""
        self._silent_seconds = 0
        self._timeout_seconds = seconds and max(seconds, MIN_HEARTBEAT_TIMEOUT_SECONDS)

    def kill(self) -> None:
        """Kill the runner and its descendants. `on_exit` is called afterwards."""
        self.is_killed = True
        if self.pid:
            with suppress(ProcessLookupError):
                os.kill(self.pid, signal.SIGSTOP)  # Its orphans remain its descendants.
                kill_descendants(self.pid)
                os.kill(self.pid, signal.SIGKILL)

    def join(self) -> None:
        self._listener.join()

    def _receive_messages(
        self,
        on_message: Callable[["Runner", TaskTrackerMessage], None],
        on_exit: Callable[["Runner"], None],
    ) -> None:
        with suppress(EOFError, OSError):
            self.pid = self._reader.recv()
            if self.is_killed:
                self.kill()
            while True:
                if data := self._receive_message():
                    on_message(self, TaskTrackerMessage.FromString(data))
        if self.pid:
            kill_descendants(self.pid)
        on_exit(self)
        self._sender.shutdown()
        self._reader.close()
        self._writer.close()

    def _receive_message(self) -> bytes:
        # Polls are counted, not clock time, which also passes while the daemon is suspended.
        while not self._reader.poll(HEARTBEAT_SECONDS):
            self._silent_seconds += HEARTBEAT_SECONDS
            if 0 < self._timeout_seconds < self._silent_seconds and not self.is_killed:
                self.has_timed_out = True
                self.kill()
        self._silent_seconds = 0
        return self._reader.recv_bytes()
