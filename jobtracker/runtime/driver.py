"""The scheduler's driver: it feeds in events, and executes the resulting commands."""

import asyncio
import time
from collections import Counter
from typing import assert_never

from ...common.storage.replication.term import Term
from ...protos.generated.jobtracker_pb2 import AttemptReport, JobEvent, JobStatus
from ...protos.generated.worker_pb2 import JobTrackerMessage, MapOutputs
from ..commit.finalizer import JobFinalizer
from ..journal.journal import AttemptRecord, Journal
from ..scheduler import messages as m
from ..scheduler.scheduler import Scheduler
from .connections import ConnectionTable
from .job_in_progress import JobInProgress
from .job_table import JobTable

# The gateway derives the names of Prometheus metrics from these.
TOTALS = (
    *(f"jobs_{state}" for state in ("submitted", "succeeded", "failed", "killed")),
    *(f"attempts_{state}" for state in ("launched", "succeeded", "failed", "killed")),
    "workers_lost",
)


class SchedulerDriver:
    """The only caller of `Scheduler.handle_event`. Other modules only read `scheduler`.

    An event and all its commands are processed without yielding to the event loop, and their
    attempt records are journaled in one transaction. An exception there may leave inconsistent
    state, so it becomes `fatal_error` and ends the term. The next one resumes the jobs.
    """

    def __init__(
        self,
        jobs: JobTable,
        connections: ConnectionTable,
        journal: Journal,
        finalizer: JobFinalizer,
        task_group: asyncio.TaskGroup,
        term: Term,
    ) -> None:
        """Jobs are finalized in `task_group`, until `term` ends."""
        self.scheduler = Scheduler()
        self.totals = Counter(dict.fromkeys(TOTALS, 0))
        self.fatal_error: Exception | None = None
        self._jobs, self._connections = jobs, connections
        self._journal, self._finalizer = journal, finalizer
        self._task_group, self._term = task_group, term

    @property
    def is_stopping(self) -> bool:
        return self._term.has_ended

    def list_cached_keys(self) -> dict[str, set[bytes]]:
        """Return the keys in the map output cache of each live worker."""
        return self._connections.list_cached_keys()

    def count_submission(self) -> None:
        self.totals["jobs_submitted"] += 1

    def dispatch_event(self, event: m.Event) -> None:
        """Apply `event` to the scheduler, and execute its commands."""
        if self.fatal_error:
            return
        try:
            commands = self.scheduler.handle_event(event, time.monotonic())
            if isinstance(event, m.JobAdded):
                self._jobs[event.job_id].attach_state_machine(self.scheduler.jobs[event.job_id])
            elif isinstance(event, m.WorkerLost):
                self.totals["workers_lost"] += 1
            records = [record for command in commands if (record := self._execute_command(command))]
            if records:
                self._journal.add_attempts(records)
        except Exception as error:
            self.fatal_error = error
            self._term.end()

    def abort_job(self, job: JobInProgress, reason: str) -> None:
        """End `job` as KILLED because of `reason`, whether or not the scheduler has it."""
        if job.state_machine:
            self.dispatch_event(m.JobKilled(job.id, reason))
        else:
            self._execute_command(m.FinishJob(job.id, JobStatus.KILLED, failure=reason))

    def _execute_command(self, command: m.Command) -> AttemptRecord | None:
        """Execute `command`, and return the attempt record to journal for it, if any."""
        match command:
            case m.StartAttempt(attempt, map_count):
                self.totals["attempts_launched"] += 1
                details = self._jobs[attempt.job_id].details
                launch = self._jobs[attempt.job_id].build_launch(attempt, map_count)
                if command.bounds is not None:
                    launch.bounds.CopyFrom(command.bounds)
                message = JobTrackerMessage(launch=launch)
                self._connections.send_job_message(attempt.worker, details, message)
                return self._jobs[attempt.job_id].record_attempt_start(attempt)
            case m.RecordReclaimedAttempt(attempt):
                return self._jobs[attempt.job_id].record_attempt_start(attempt)
            case m.RecordAttemptEnd(attempt, result, is_late_result):
                if not is_late_result:
                    self.totals[f"attempts_{AttemptReport.State.Name(attempt.state).lower()}"] += 1
                if job := self._jobs.get(attempt.job_id):
                    return job.record_attempt_end(attempt, result)
            case m.AnnounceMapOutputs(job_id, workers, outputs):
                message = JobTrackerMessage(map_outputs=MapOutputs(job_id=job_id, outputs=outputs))
                for worker in workers:
                    self._connections.send_job_message(worker, self._jobs[job_id].details, message)
            case m.KillAttempt(worker, attempt_id):
                self._connections.send(worker, JobTrackerMessage(kill_attempt_id=attempt_id))
            case m.PurgeJob(worker, job_id):
                self._connections.purge_job(worker, job_id)
            case m.RecordSplitPoints(job_id, split_points):
                self._journal.save_split_points(job_id, split_points)
            case m.LogWarning(job_id, text):
                self._jobs[job_id].log_event(JobEvent(warning=text))
            case m.FinishJob(job_id):
                self._jobs[job_id].set_final_state(command)
                self.start_finalization(self._jobs[job_id], resumed=False)
            case _:
                assert_never(command)
        return None

    def start_finalization(self, job: JobInProgress, *, resumed: bool) -> None:
        """Finalize `job` in the background. `resumed` means that its final state is journaled."""
        if not self.is_stopping:  # Otherwise the next start recovers the job.
            self._task_group.create_task(self._finalize_job(job, resumed))

    def release_hold_in_background(self, job_id: str) -> None:
        """Release the NameNode's hold on `job_id`, whose submission failed."""
        if not self.is_stopping:  # Otherwise the sweep at the next start releases it.
            self._task_group.create_task(self._finalizer.release_hold(job_id))

    async def _finalize_job(self, job: JobInProgress, resumed: bool) -> None:
        if not resumed:
            await self._finalizer.save_replays(job)
            await self._finalizer.record_final_state(job)
        self.dispatch_event(m.JobClosed(job.id))
        await self._finalizer.wait_for_readers(job, self._jobs)
        await self._finalizer.finalize_job(job, resumed=resumed)
        self.totals[f"jobs_{JobStatus.State.Name(job.get_status().state).lower()}"] += 1
        await self._finalizer.move_to_history(job)
        self._jobs.remove(job.id)
        await self._finalizer.release_hold(job.id)
