"""The client service of protos/jobtracker.proto, which documents each call."""

import asyncio
import time
from collections.abc import AsyncIterator
from itertools import chain
from operator import attrgetter
from typing import Any

from ... import __version__
from ...common.errors import HowdahError, UsageError
from ...common.ids import AttemptId
from ...protos.generated import jobtracker_pb2 as pb
from ...protos.generated.job_pb2 import Priority
from ...protos.generated.jobtracker_pb2_grpc import JobTrackerServicer
from ...protos.generated.task_pb2 import AttemptResult, Failure
from ..commit.finalizer import wait_with_timeout
from ..journal import history, replay_store
from ..journal.journal import SPAN_COLUMNS, AttemptRecord, Journal, get_wall_time_ms
from ..runtime.connections import ConnectionTable
from ..runtime.driver import SchedulerDriver
from ..runtime.job_log import get_events_after
from ..runtime.job_table import JobTable
from ..scheduler.messages import AttemptKilled, JobKilled, PriorityChanged
from ..scheduler.workers import WorkerPool
from ..submission.hold_sweeper import HoldSweeper
from ..submission.submitter import JobSubmitter
from . import timeline

MIN_UPDATE_INTERVAL_SECONDS = 0.2  # Between a watcher's updates. The last one does not wait.
MAX_UPDATE_INTERVAL_SECONDS = 5
PAGE_SIZE = 1000
LOG_PAGE_SIZE = 200
KILLED_NOTE, FAILED_NOTE = "It was killed on request", "It was failed on request"


class JobTrackerService(JobTrackerServicer):
    """Answers from memory for a job in progress, and otherwise from the history."""

    def __init__(
        self,
        jobs: JobTable,
        driver: SchedulerDriver,
        journal: Journal,
        submitter: JobSubmitter,
        hold_sweeper: HoldSweeper,
        connections: ConnectionTable,
    ) -> None:
        self._jobs, self._driver, self._journal = jobs, driver, journal
        self._submitter, self._hold_sweeper = submitter, hold_sweeper
        self._connections = connections
        self._database = journal.database
        self._started_ms = get_wall_time_ms()

    async def SubmitJob(self, request: pb.SubmitRequest, context: Any) -> pb.SubmitResponse:
        return await self._submitter.submit(request)

    async def WatchJob(self, request: pb.WatchRequest, context: Any) -> AsyncIterator[pb.JobUpdate]:
        last_event_id = request.after_event
        if not (job := self._jobs.get(request.job_id)):
            report = self._get_report(request.job_id)
            events = get_events_after(report.events, last_event_id)
            yield pb.JobUpdate(status=report.status, events=events, counters=report.counters)
            return
        while not job.ended.is_set():
            changed, events = job.changed, get_events_after(job.log.events, last_event_id)
            last_event_id = events[-1].id if events else last_event_id
            yield pb.JobUpdate(status=job.get_status(), events=events)
            await wait_with_timeout(MIN_UPDATE_INTERVAL_SECONDS, job.ended.wait())
            await wait_with_timeout(MAX_UPDATE_INTERVAL_SECONDS, changed.wait())
        events = get_events_after(job.log.events, last_event_id)
        yield pb.JobUpdate(status=job.get_status(), events=events, counters=job.get_counters())

    async def KillJob(self, request: pb.JobRequest, context: Any) -> pb.JobStatus:
        if job := self._jobs.get(request.job_id):
            await job.wait_until_scheduled()
            self._driver.dispatch_event(JobKilled(job.id, "The job was killed on request."))
            await job.ended.wait()
        elif await self._hold_sweeper.release_foreign_hold(request.job_id):
            return pb.JobStatus(job_id=request.job_id, state=pb.JobStatus.KILLED)
        return self._get_status(request.job_id)

    async def KillAttempt(self, request: pb.KillAttemptRequest, context: Any) -> pb.AttemptReport:
        query = pb.AttemptRequest(attempt_id=request.attempt_id)
        report = await self.GetAttempt(query, context)
        note = FAILED_NOTE if request.counts_as_failure else KILLED_NOTE
        if report.state != pb.AttemptReport.RUNNING:
            if report.note == note:  # A repeated request.
                return report
            state = pb.AttemptReport.State.Name(report.state)
            raise HowdahError(f"{report.attempt_id} is not running: its state is {state}.")
        result = None
        if request.counts_as_failure:
            result = AttemptResult(
                stderr=report.stderr, status=report.status, failure=Failure(message=f"{note}.")
            )
        job_id = AttemptId.parse(report.attempt_id).job_id
        self._driver.dispatch_event(AttemptKilled(job_id, report.attempt_id, note, result))
        if job := self._jobs.get(job_id):
            await self._journal.set_status(job.get_status())  # Follows the attempt's record.
        return await self.GetAttempt(query, context)

    async def SetPriority(self, request: pb.PriorityRequest, context: Any) -> pb.JobStatus:
        if request.priority not in Priority.values():
            raise UsageError(
                f"There is no priority {request.priority}. Use one of {Priority.keys()}."
            )
        if job := self._jobs.get(request.job_id):
            await job.wait_until_scheduled()
        if not job or job.final_state:
            self._get_status(request.job_id)
            raise HowdahError(f"{request.job_id} has ended, so its priority cannot change.")
        job.set_priority(request.priority)
        self._driver.dispatch_event(PriorityChanged(job.id, request.priority))
        await self._journal.set_status(job.get_status())
        return job.get_status()

    async def GetJob(self, request: pb.JobRequest, context: Any) -> pb.JobReport:
        return self._get_report(request.job_id)

    async def ListJobs(self, request: pb.ListJobsRequest, context: Any) -> pb.JobList:
        with self._database.read_transaction() as db:
            saved = history.list_statuses(db, request.user)
        jobs = self._jobs
        statuses = [jobs[s.job_id].get_status() if s.job_id in jobs else s for s in saved]
        if request.running_only:
            statuses = [status for status in statuses if status.state <= pb.JobStatus.RUNNING]
        return pb.JobList(
            jobs=statuses[request.offset :][: request.limit or None], total=len(statuses)
        )

    async def ListAttempts(self, request: pb.ListAttemptsRequest, context: Any) -> pb.AttemptList:
        limit = min(request.limit or PAGE_SIZE, PAGE_SIZE)
        running = [
            record
            for record in self._list_running_attempts(request.job_id)
            if _matches_request(request, record)
        ]
        page = running[request.offset :][:limit]
        offset, limit = max(0, request.offset - len(running)), limit - len(page)
        ended, total = await self._database.read_in_thread(
            lambda db: history.get_attempt_page(db, request, offset, limit)
        )
        reports = [row.to_report(result, brief=True) for row, result in page + ended]
        return pb.AttemptList(attempts=reports, total=len(running) + total)

    async def GetAttempt(self, request: pb.AttemptRequest, context: Any) -> pb.AttemptReport:
        try:
            attempt_id = AttemptId.parse(request.attempt_id)
        except ValueError:
            raise history.make_not_found_error(request.attempt_id) from None
        running = (
            record
            for record in self._list_running_attempts(attempt_id.job_id)
            if record[0].id == attempt_id
        )
        with self._database.read_transaction() as db:
            record = next(running, None) or history.find_attempt(db, attempt_id)
        if not record:
            raise history.make_not_found_error(request.attempt_id)
        return record[0].to_report(record[1])

    async def GetReplay(self, request: pb.AttemptRequest, context: Any) -> pb.Replay:
        attempt = await self.GetAttempt(request, context)
        if not attempt.failure.crash.role:
            raise HowdahError(f"No command of {attempt.attempt_id} failed, so it has no replay.")
        attempt_id = AttemptId.parse(attempt.attempt_id)
        if job := self._jobs.get(attempt_id.job_id):
            replays = await asyncio.to_thread(job.build_replays)
        else:
            replays = await asyncio.to_thread(self._journal.replays.load_job, attempt_id.job_id)
        for replay in replays.tasks:
            if AttemptId.parse(replay.launch.attempt_id).task_id == attempt_id.task_id:
                replay.spec.CopyFrom(replays.spec)
                replay.launch.attempt_id = attempt.attempt_id
                return replay
        raise HowdahError(
            f"{attempt.attempt_id} cannot be replayed. Only the last {replay_store.MAX_JOBS} "
            f"jobs with failures are kept, for {replay_store.MAX_AGE_DAYS} days. Run the job again."
        )

    async def ReadLogs(
        self, request: pb.JobRequest, context: Any
    ) -> AsyncIterator[pb.AttemptReport]:
        running = self._list_running_attempts(request.job_id)
        for is_map in (True, False):
            last = AttemptId(request.job_id, is_map, -1, -1)
            while page := await self._list_attempts_after(last):
                last = page[-1][0].id
                for report in _build_log_reports(page):
                    yield report
            for report in _build_log_reports(
                [record for record in running if record[0].is_map == is_map]
            ):
                yield report

    async def _list_attempts_after(self, last: AttemptId) -> list[AttemptRecord]:
        return await self._database.read_in_thread(
            lambda db: history.list_attempts_after(db, last, LOG_PAGE_SIZE)
        )

    async def GetTimeline(self, request: pb.JobRequest, context: Any) -> pb.Timeline:
        job_id = request.job_id
        running = [attrgetter(*SPAN_COLUMNS)(row) for row, _ in self._list_running_attempts(job_id)]
        return await self._database.read_in_thread(
            lambda db: timeline.build_timeline(
                job_id, chain(history.iter_spans(db, job_id), running)
            )
        )

    async def GetPartitions(self, request: pb.JobRequest, context: Any) -> pb.PartitionList:
        running = [
            record for record in self._list_running_attempts(request.job_id) if not record[0].is_map
        ]
        return await self._database.read_in_thread(
            lambda db: timeline.build_partition_list(
                chain(history.iter_reduce_attempts(db, request.job_id), running)
            )
        )

    async def GetOverview(self, request: pb.OverviewRequest, context: Any) -> pb.JobTrackerOverview:
        scheduler = self._driver.scheduler
        jobs = [job for job in scheduler.jobs.values() if not job.is_finished]
        return pb.JobTrackerOverview(
            version=__version__,
            started_ms=self._started_ms,
            jobs_in_progress=self._submitter.job_count,
            pending_tasks=sum(job.maps.pending_count + job.reduces.pending_count for job in jobs),
            workers=[
                _describe_worker(scheduler.pool, name) for name in sorted(scheduler.pool.known)
            ],
            totals=self._driver.totals,
        )

    async def ListInterpreters(
        self, request: pb.OverviewRequest, context: Any
    ) -> pb.InterpreterList:
        return pb.InterpreterList(by_worker=self._connections.list_interpreters())

    def _get_status(self, job_id: str) -> pb.JobStatus:
        if job := self._jobs.get(job_id):
            return job.get_status()
        with self._database.read_transaction() as db:
            return history.get_status(db, job_id)

    def _get_report(self, job_id: str) -> pb.JobReport:
        if job := self._jobs.get(job_id):
            report = job.build_report()
            report.status.CopyFrom(job.get_status())
            report.events.extend(job.log.events)
            return report
        with self._database.read_transaction() as db:
            return history.get_report(db, job_id)

    def _list_running_attempts(self, job_id: str) -> list[AttemptRecord]:
        """Return the running attempts of `job_id`. Raise FileNotFoundError for an unknown job."""
        if job := self._jobs.get(job_id):
            return job.list_running_attempts()
        self._get_status(job_id)  # Raises if there is no such job.
        return []


def _matches_request(request: pb.ListAttemptsRequest, record: AttemptRecord) -> bool:
    """Return whether the running attempt in `record` passes the filters of `request`."""
    phase = request.MAPS if record[0].is_map else request.REDUCES
    return request.phase in (request.BOTH, phase) and request.state == pb.AttemptReport.RUNNING


def _build_log_reports(attempts: list[AttemptRecord]) -> list[pb.AttemptReport]:
    """Return a report for each of `attempts` that failed or wrote to stderr."""
    return [
        row.to_report(result)
        for row, result in attempts
        if result and (result.stderr or row.state == pb.AttemptReport.FAILED)
    ]


def _describe_worker(pool: WorkerPool, name: str) -> pb.JobTrackerOverview.Worker:
    worker = pool.known[name]
    return pb.JobTrackerOverview.Worker(
        name=worker.name,
        host=worker.host,
        alive=worker.alive,
        blacklisted=pool.blacklist.is_blacklisted(name, time.monotonic()),
        slots=worker.slots,
        busy_slots=worker.used_slot_count,
        since_ms=get_wall_time_ms(worker.state_changed_at),
        succeeded_attempts=worker.success_count,
        failed_attempts=worker.failure_count,
        memory_mb=worker.capacity.memory_mb,
        reserved_memory_mb=worker.machine.reserved_memory_mb,
        gpus=worker.capacity.gpus,
        reserved_gpus=worker.reserved_gpus,
    )
