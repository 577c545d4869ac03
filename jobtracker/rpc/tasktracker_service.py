"""The TaskTracker service of protos/worker.proto: one bidirectional stream per worker."""

import asyncio
import logging
from collections.abc import AsyncIterator
from typing import Any

from ...common.errors import UnreachableError, UsageError
from ...common.ids import AttemptId
from ...common.storage.replication.term import Term
from ...protos.generated.task_pb2 import AttemptResult, Progress
from ...protos.generated.worker_pb2 import (
    ActiveEpoch,
    ActiveEpochRequest,
    JobTrackerMessage,
    TaskTrackerMessage,
)
from ...protos.generated.worker_pb2_grpc import (
    JobTrackerElectionServicer,
    TaskTrackerProtocolServicer,
)
from ..commit.fence import DeposedError, TermFence
from ..journal.journal import Journal
from ..runtime.connections import ConnectionTable, TaskTrackerConnection
from ..runtime.driver import SchedulerDriver
from ..runtime.job_table import JobTable
from ..scheduler.messages import AttemptFinished, AttemptProgressed, WorkerLost, WorkerRegistered

log = logging.getLogger(__name__)


class ElectionService(JobTrackerElectionServicer):
    """Tells TaskTrackers the epoch of `term`, once `is_serving` is set."""

    def __init__(self, term: Term) -> None:
        self._term = term
        self.is_serving = asyncio.Event()

    async def WaitUntilActive(self, request: ActiveEpochRequest, context: Any) -> ActiveEpoch:
        await self.is_serving.wait()
        await _wait_for_lease(TermFence(self._term))
        return ActiveEpoch(epoch=self._term.epoch)


async def _wait_for_lease(fence: TermFence) -> None:
    """Wait out an outage of etcd. Raise UnreachableError if the term of `fence` ends."""
    try:
        await fence.wait_until_active()
    except DeposedError as error:
        raise UnreachableError(str(error)) from None


class TaskTrackerService(TaskTrackerProtocolServicer):
    """Turns workers' messages into scheduler events. A worker is live while its stream is open."""

    def __init__(
        self,
        jobs: JobTable,
        driver: SchedulerDriver,
        connections: ConnectionTable,
        journal: Journal,
        term: Term,
    ) -> None:
        self._term, self._fence = term, TermFence(term)
        self._jobs, self._driver = jobs, driver
        self._connections, self._journal = connections, journal

    async def OpenSession(
        self, request_iterator: AsyncIterator[TaskTrackerMessage], context: Any
    ) -> AsyncIterator[JobTrackerMessage]:
        messages = aiter(request_iterator)
        registration = (await anext(messages, TaskTrackerMessage())).registration
        name, host, slot_count = registration.name, registration.host, registration.slots
        if not name or not slot_count:
            raise UsageError(
                "A TaskTracker must first register with a name and at least 1 slot, "
                f"not with the name {name!r} and {slot_count} slots."
            )
        if self._term.is_replicated and registration.jobtracker_epoch != self._term.epoch:
            raise UnreachableError(
                f"This JobTracker has epoch {self._term.epoch}, but {name} expects epoch "
                f"{registration.jobtracker_epoch}."
            )
        connection = self._connections.open(name)
        connection.python.CopyFrom(registration.python)
        log.info("%s on %s joined, with %d slots", name, host, slot_count)
        for result in registration.results:
            self._redact_report(result)
        self._driver.dispatch_event(WorkerRegistered(registration))
        self._journal.save_tasktracker(name, host, slot_count, alive=True)
        receiver = asyncio.create_task(self._receive_messages(name, connection, messages))
        try:
            while message := await connection.send_queue.get():
                await _wait_for_lease(self._fence)
                yield message
        finally:
            receiver.cancel()
            self._close_connection(name, connection)

    async def _receive_messages(
        self,
        name: str,
        connection: TaskTrackerConnection,
        messages: AsyncIterator[TaskTrackerMessage],
    ) -> None:
        """Dispatch the `messages` of the worker `name`, until `connection` ends or is replaced."""
        try:
            async for message in messages:
                if not self._connections.is_current(name, connection):
                    break
                if message.HasField("result"):
                    self._redact_report(message.result)
                    self._driver.dispatch_event(AttemptFinished(name, message.result))
                elif message.HasField("progress"):
                    self._handle_progress(name, message.progress)
                elif message.HasField("cache_report"):
                    connection.apply_cache_report(message.cache_report)
        finally:
            self._close_connection(name, connection)

    def _handle_progress(self, name: str, progress: Progress) -> None:
        self._redact_report(progress)
        if job := self._jobs.get(AttemptId.parse(progress.attempt_id).job_id):
            job.record_progress(progress)
        self._driver.dispatch_event(AttemptProgressed(name, progress))

    def _redact_report(self, report: AttemptResult | Progress) -> None:
        """Remove its job's secrets from a worker's `report`, before anything else reads it."""
        if job := self._jobs.get(AttemptId.parse(report.attempt_id).job_id):
            job.redactor.redact_report(report)

    def _close_connection(self, name: str, connection: TaskTrackerConnection) -> None:
        """Close `connection`, and report the worker `name` as lost unless it has reconnected."""
        # At shutdown the worker's attempts stay running, to be reclaimed after the restart.
        if not self._connections.close(name, connection) or self._driver.is_stopping:
            return
        if not self._fence.is_active:
            # The fault may be on this side. The next term recovers the jobs with no task rerun.
            self._term.end()
        else:
            log.warning("%s was lost", name)
            worker = self._driver.scheduler.pool.known[name]
            self._journal.save_tasktracker(name, worker.host, worker.slots, alive=False)
            self._driver.dispatch_event(WorkerLost(name))
