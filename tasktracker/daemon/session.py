"""The TaskTracker's session with the active JobTracker.

One thread for each JobTracker waits in a long poll until that one is active, and then replaces the
current session. So nothing depends on noticing that the former JobTracker has failed.
"""

import logging
import threading
from functools import partial
from queue import SimpleQueue
from typing import Any

import grpc

from ...common.cluster.epoch_file import EpochFile, StaleEpochError
from ...common.daemon import DaemonContext
from ...common.errors import HowdahError
from ...common.rpc import channel as rpc
from ...common.rpc.retry import run_with_reconnect
from ...protos.generated.worker_pb2 import ActiveEpochRequest, JobTrackerMessage
from ...protos.generated.worker_pb2_grpc import JobTrackerElectionStub, TaskTrackerProtocolStub
from .tasktracker import SendQueue, TaskTracker

log = logging.getLogger(__name__)

EPOCH_FILE_NAME = "jobtracker-epoch"


class SessionKeeper:
    """Keeps `tracker` connected to the JobTracker with the highest epoch, until `daemon` stops."""

    def __init__(self, daemon: DaemonContext, tracker: TaskTracker) -> None:
        self._daemon, self._tracker = daemon, tracker
        self._epochs = EpochFile(daemon.directory / EPOCH_FILE_NAME)
        self._channels = {
            address: rpc.open_channel(daemon.cluster, address)
            for address in daemon.cluster.jobtrackers
        }
        self._lock = threading.Lock()  # No command is applied while the session is replaced.
        self._call: Any = None  # The current session.

    def start(self) -> None:
        for address, channel in self._channels.items():
            run_session = partial(self._run_session, channel)
            arguments = run_session, f"the JobTracker at {address}", self._daemon.stopping
            threading.Thread(target=run_with_reconnect, args=arguments, daemon=True).start()

    def close(self) -> None:
        for channel in self._channels.values():
            channel.close()

    def _run_session(self, channel: grpc.Channel) -> None:
        """Wait until the JobTracker on `channel` is active, and apply its commands."""
        epoch = 0
        if not self._daemon.cluster.is_local:
            stub = JobTrackerElectionStub(channel)
            epoch = stub.WaitUntilActive(ActiveEpochRequest(), wait_for_ready=True).epoch
        send_queue: SendQueue = SimpleQueue()
        try:
            for message in self._replace_session(channel, epoch, send_queue):
                self._apply_command(message, epoch)
        finally:
            send_queue.put(None)

    def _replace_session(self, channel: grpc.Channel, epoch: int, send_queue: SendQueue) -> Any:
        """Record `epoch`, cancel the current session, and return the call of a new one."""
        with self._lock:
            try:
                self._epochs.accept_epoch(epoch)
            except StaleEpochError as error:
                raise HowdahError(
                    f"{error} If the JobTrackers' data was erased, delete that file and restart "
                    "this TaskTracker."
                ) from None
            if self._call is not None:
                self._call.cancel()
            self._tracker.start_session(send_queue, epoch)
            self._call = TaskTrackerProtocolStub(channel).OpenSession(
                iter(send_queue.get, None), wait_for_ready=True
            )
            return self._call

    def _apply_command(self, message: JobTrackerMessage, epoch: int) -> None:
        """Apply `message`, unless the JobTracker with `epoch` has been deposed since it sent it."""
        with self._lock:
            self._epochs.accept_epoch(epoch)
            try:
                self._tracker.handle_command(message)
            except Exception:  # The command may be half applied, so no session can continue.
                if not self._daemon.stopping.is_set():
                    log.exception("Stopping, because a JobTracker command could not be applied")
                    self._daemon.stopping.set()
                raise HowdahError("A JobTracker command could not be applied.") from None
