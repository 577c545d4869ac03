"""The scheduler's entry point, which dispatches each event to the jobs that it affects."""

from typing import assert_never

from ...common.ids import AttemptId
from ...protos.generated.jobtracker_pb2 import JobStatus
from ...protos.generated.task_pb2 import AttemptResult, Progress
from ...protos.generated.worker_pb2 import TaskTrackerRegistration
from . import messages as m
from .admission import explain_unmet_request
from .assignment import assign_tasks
from .job import JobStateMachine
from .requests import Request, build_request
from .speculation import start_speculative_attempts
from .tasks import FAILED, RUNNING
from .workers import Worker, WorkerPool


class Scheduler:
    """The jobs and the worker pool. The same events and times always give the same commands."""

    def __init__(self) -> None:
        self.pool = WorkerPool()
        self.jobs: dict[str, JobStateMachine] = {}
        self._commands: list[m.Command] = []
        self._last_tick: float | None = None
        self._speculation_awaits_slot = False

    def handle_event(self, event: m.Event, now: float) -> list[m.Command]:
        """Apply `event` at the monotonic time `now`, assign free slots, and return the commands."""
        self._apply_event(event, now)
        jobs = self._list_active_jobs(now)
        assign_tasks(self.pool, jobs, now, start_early_reducers=not self._speculation_awaits_slot)
        commands = self._commands.copy()
        self._commands.clear()
        return commands

    def _apply_event(self, event: m.Event, now: float) -> None:
        match event:
            case m.AttemptFinished(worker, result):
                self._handle_attempt_finished(worker, result, now)
            case m.AttemptProgressed(worker, progress):
                self._handle_attempt_progressed(worker, progress)
            case m.Tick():
                self._handle_tick(now)
            case m.WorkerRegistered(registration):
                self._handle_worker_lost(registration.name, now)
                self._handle_worker_registered(registration, now)
            case m.WorkerRecovered(name, host, slot_count, lost_at):
                self.pool.restore_worker(name, host, slot_count, lost_at)
            case m.WorkerLost(worker):
                self._handle_worker_lost(worker, now)
            case m.JobAdded():
                self._handle_job_added(event, now)
            case m.JobKilled(job_id, reason):
                if job := self.jobs.get(job_id):
                    job.finish_job(m.FinishJob(job_id, JobStatus.KILLED, failure=reason), now)
            case m.AttemptKilled(job_id):
                if job := self.jobs.get(job_id):
                    job.handle_kill_request(event, now)
            case m.PriorityChanged(job_id, priority):
                if job := self.jobs.get(job_id):
                    job.set_priority(priority)
            case m.JobClosed(job_id):
                if job := self.jobs.pop(job_id, None):
                    self.pool.clear_request_indexes()
                    workers = sorted(job.workers_with_files & self.pool.live.keys())
                    self._commands += (m.PurgeJob(worker, job_id) for worker in workers)
            case _:
                assert_never(event)

    def _list_active_jobs(self, now: float) -> list[JobStateMachine]:
        return [
            job
            for job in self.jobs.values()
            if job.is_admitted and not job.is_finished and now >= job.paused_until
        ]

    def _handle_job_added(self, added: m.JobAdded, now: float) -> None:
        job = self.jobs[added.job_id] = JobStateMachine(added, self.pool, self._commands, now)
        if added.restart_count:
            job.restore_attempts(added.recovered, now)
        job.check_completion(now)
        self._check_admission(job, now)

    def _check_admission(self, job: JobStateMachine, now: float) -> None:
        """Admit `job` if its requests can be met. If not, fail it once the pool is settled."""
        if job.is_admitted or job.is_finished:
            return
        reason = explain_unmet_request(self.pool, (job.maps.request, job.reduces.request))
        job.is_admitted = not reason
        if reason and self.pool.is_settled(now):
            job.finish_job(m.FinishJob(job.id, JobStatus.FAILED, failure=reason), now)

    def _handle_attempt_finished(self, name: str, result: AttemptResult, now: float) -> None:
        worker = self.pool.live.get(name)
        if not worker or not (attempt := self.pool.release_slot(worker, result.attempt_id)):
            return  # A repeated report, or one from before the worker was lost.
        if attempt.state == RUNNING:
            self.jobs[attempt.job_id].handle_result(attempt, result, now)
        elif attempt.state != FAILED:  # It was killed, but its stderr is still recorded.
            self._commands.append(
                m.RecordAttemptEnd(attempt.take_snapshot(), result, is_late_result=True)
            )

    def _handle_attempt_progressed(self, name: str, progress: Progress) -> None:
        worker = self.pool.live.get(name)
        attempt = worker.busy_slots.get(progress.attempt_id) if worker else None
        if worker and attempt and (job := self.jobs.get(attempt.job_id)):
            job.handle_progress(attempt, progress)
            if progress.syncing:
                self.pool.mark_syncing(worker, attempt.id)

    def _handle_tick(self, now: float) -> None:
        elapsed = 0.0 if self._last_tick is None else min(now - self._last_tick, 1.0)
        self._last_tick = now
        for job in self.jobs.values():
            job.record_usage(elapsed)
            self._check_admission(job, now)
        self._speculation_awaits_slot = start_speculative_attempts(
            self.pool, self._list_active_jobs(now), now
        )

    def _handle_worker_lost(self, name: str, now: float) -> None:
        """Requeue the map outputs and the running attempts of the worker `name`, if it is live."""
        if not (worker := self.pool.live.get(name)):
            return
        for job in self.jobs.values():
            if not job.is_finished:
                job.handle_worker_lost(name)
        for attempt in list(worker.busy_slots.values()):
            if attempt and attempt.state == RUNNING:
                self.jobs[attempt.job_id].handle_attempt_lost(attempt, now)
        self.pool.remove_worker(worker, now)

    def _handle_worker_registered(self, registration: TaskTrackerRegistration, now: float) -> None:
        """Add the worker, and reconcile the jobs, results and attempts in its `registration`."""
        worker = self.pool.register_worker(registration, now)
        for job_id in registration.job_ids:
            if job := self.jobs.get(job_id):
                job.add_worker(worker.name)
            else:
                self._commands.append(m.PurgeJob(worker.name, job_id))
        for result in registration.results:
            if job := self.jobs.get(AttemptId.parse(result.attempt_id).job_id):
                job.reclaim_result(result, worker, now)
        for attempt_id in registration.running_attempt_ids:
            request = build_request(registration.running_resources[attempt_id])
            self._reclaim_or_kill(AttemptId.parse(attempt_id), request, worker, now)
        for job in self.jobs.values():
            job.handle_worker_registered(worker.name, now)
            self._check_admission(job, now)

    def _reclaim_or_kill(
        self, attempt_id: AttemptId, request: Request, worker: Worker, now: float
    ) -> None:
        """Keep `attempt_id` running on `worker` if its job needs it, and otherwise kill it."""
        job = self.jobs.get(attempt_id.job_id)
        if not job or not job.reclaim_attempt(attempt_id, worker, now):
            self.pool.acquire_slot(worker, str(attempt_id), None, request)
            self.pool.mark_stopping(str(attempt_id))
            self._commands.append(m.KillAttempt(worker.name, str(attempt_id)))
