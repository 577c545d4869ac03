"""The sending sides of the TaskTrackers' streams."""

import asyncio
from dataclasses import dataclass, field

from ...protos.generated.job_pb2 import PythonInterpreter
from ...protos.generated.worker_pb2 import CacheReport, JobDetails, JobTrackerMessage


@dataclass(eq=False)
class TaskTrackerConnection:
    """One stream. Its queue stays short, as attempts go only to free slots. None ends it."""

    send_queue: asyncio.Queue[JobTrackerMessage | None] = field(default_factory=asyncio.Queue)
    known_job_ids: set[str] = field(default_factory=set)
    python: PythonInterpreter = field(default_factory=PythonInterpreter)
    cached_keys: set[bytes] = field(default_factory=set)  # Of the worker's map output cache.

    def apply_cache_report(self, report: CacheReport) -> None:
        if report.is_full:
            self.cached_keys = set()  # A planning thread may be reading the previous set.
        self.cached_keys.update(report.keys)


class ConnectionTable:
    """The current connection of each worker. A message to a worker without one is dropped."""

    def __init__(self) -> None:
        self._connections: dict[str, TaskTrackerConnection] = {}

    def __len__(self) -> int:
        return len(self._connections)

    def open(self, worker: str) -> TaskTrackerConnection:
        """Return a new connection for `worker`, and end the stream of its previous one."""
        if previous := self._connections.get(worker):
            previous.send_queue.put_nowait(None)
        connection = self._connections[worker] = TaskTrackerConnection()
        return connection

    def list_interpreters(self) -> dict[str, PythonInterpreter]:
        return {worker: connection.python for worker, connection in self._connections.items()}

    def list_cached_keys(self) -> dict[str, set[bytes]]:
        return {worker: connection.cached_keys for worker, connection in self._connections.items()}

    def is_current(self, worker: str, connection: TaskTrackerConnection) -> bool:
        return self._connections.get(worker) is connection

    def close(self, worker: str, connection: TaskTrackerConnection) -> bool:
        """End the stream of `connection`, and return whether it was current for `worker`."""
        connection.send_queue.put_nowait(None)
        if not self.is_current(worker, connection):
            return False
        del self._connections[worker]
        return True

    def send(self, worker: str, message: JobTrackerMessage) -> None:
        if connection := self._connections.get(worker):
            connection.send_queue.put_nowait(message)

    def send_job_message(self, worker: str, job: JobDetails, message: JobTrackerMessage) -> None:
        """Send `message` to `worker`, preceded by `job` if this connection has not carried it."""
        connection = self._connections.get(worker)
        if connection and job.job_id not in connection.known_job_ids:
            connection.known_job_ids.add(job.job_id)
            self.send(worker, JobTrackerMessage(job=job))
        self.send(worker, message)

    def purge_job(self, worker: str, job_id: str) -> None:
        """Make `worker` delete the files of `job_id`."""
        if connection := self._connections.get(worker):
            connection.known_job_ids.discard(job_id)
            self.send(worker, JobTrackerMessage(purge_job_id=job_id))
