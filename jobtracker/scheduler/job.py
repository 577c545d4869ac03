"""The state machine of one job: which attempts succeed, which tasks rerun, and when the job ends.

A task is in one `TaskState`, which changes only through `TASK_TRANSITIONS`. An attempt starts as
RUNNING and ends as SUCCEEDED, FAILED or KILLED. `retry_policy` decides whether a failed task runs
again. The invariants are:

- A task is RUNNING exactly when it has a running attempt.
- A task has at most one SUCCEEDED attempt. One that is replaced becomes KILLED.
- A job never commits output derived from two different outputs of one map. A mapper may be
  nondeterministic, so each successful map has a fingerprint, and the job's fingerprint is their
  XOR. A reducer's is the XOR over the outputs that it read. A reducer remains successful only
  while the two are equal. Sampled split points are one more term of both.
"""

from collections.abc import Iterable, Sequence
from enum import IntEnum, auto

from ...common.fingerprints import hash_map_output
from ...common.ids import AttemptId
from ...common.total_order import has_sampled_split_points
from ...protos.generated import job_pb2
from ...protos.generated.jobtracker_pb2 import AttemptReport, JobStatus
from ...protos.generated.task_pb2 import AttemptResult, MapOutput, Progress
from . import messages as m
from . import retry_policy
from .output_schema import RERUN_NOTE, RERUN_WARNING, OutputSchema
from .requests import Request
from .retry_policy import RetryDecision
from .split_points import RangePartitioner
from .tasks import (
    FAILED,
    KILLED,
    OVERHEAD_BYTES,
    RUNNING,
    SUCCEEDED,
    Attempt,
    Phase,
    Task,
    TaskState,
)
from .workers import REGISTRATION_SECONDS, Blacklist, Worker, WorkerPool


class TaskEvent(IntEnum):
    """A cause of a task's transition."""

    ATTEMPT_STARTED = auto()
    ATTEMPT_SUCCEEDED = auto()
    LAST_ATTEMPT_ENDED = auto()  # No attempt is running any more, and none succeeded.
    FAILURE_TOLERATED = auto()
    OUTPUT_LOST = auto()  # A map's output can no longer be fetched.
    INPUT_CHANGED = auto()  # A map that a reducer had read ran again, with different output.
    SCHEMA_CHANGED = auto()  # Other tasks widened the inferred schema of the job's output.


# Every legal transition. Any other pair of state and event is a bug, and raises KeyError.
TASK_TRANSITIONS: dict[tuple[TaskState, TaskEvent], TaskState] = {
    (TaskState.PENDING, TaskEvent.ATTEMPT_STARTED): TaskState.RUNNING,
    # The success is replayed from the journal, or reported by a worker that has reconnected.
    (TaskState.PENDING, TaskEvent.ATTEMPT_SUCCEEDED): TaskState.SUCCEEDED,
    (TaskState.PENDING, TaskEvent.FAILURE_TOLERATED): TaskState.ABANDONED,
    (TaskState.RUNNING, TaskEvent.ATTEMPT_STARTED): TaskState.RUNNING,  # A speculative attempt.
    (TaskState.RUNNING, TaskEvent.ATTEMPT_SUCCEEDED): TaskState.SUCCEEDED,
    (TaskState.RUNNING, TaskEvent.LAST_ATTEMPT_ENDED): TaskState.PENDING,  # A retry.
    (TaskState.RUNNING, TaskEvent.FAILURE_TOLERATED): TaskState.ABANDONED,
    (TaskState.SUCCEEDED, TaskEvent.OUTPUT_LOST): TaskState.PENDING,
    (TaskState.SUCCEEDED, TaskEvent.INPUT_CHANGED): TaskState.PENDING,
    (TaskState.SUCCEEDED, TaskEvent.SCHEMA_CHANGED): TaskState.PENDING,
}

PRIORITY_WEIGHTS = {
    job_pb2.VERY_LOW: 0.25,
    job_pb2.LOW: 0.5,
    job_pb2.NORMAL: 1.0,
    job_pb2.HIGH: 2.0,
    job_pb2.VERY_HIGH: 4.0,
}
USAGE_HALF_LIFE_SECONDS = 60
# A launch does not wait for the journal, so attempt numbers skip ahead by this at each restart.
ATTEMPTS_PER_RESTART = 1000
OUTPUT_LOST_NOTE = "Its output was lost"


class JobStateMachine:
    """Owns a job's tasks and attempts. Other modules only read them."""

    def __init__(
        self, added: m.JobAdded, pool: WorkerPool, commands: list[m.Command], now: float
    ) -> None:
        """Create the tasks of `added`. Every method appends its commands to `commands`."""
        self.id = added.job_id
        self.pool, self._commands = pool, commands
        maps = (
            Task(n, True, size + OVERHEAD_BYTES, hosts, cache_worker)
            for n, size, hosts, cache_worker in added.maps
        )
        reduces = (Task(number, False) for number in range(added.spec.reduces))
        self.maps = Phase(maps, added.spec.map_retries, added.spec.map_resources)
        self.reduces = Phase(reduces, added.spec.reduce_retries, added.spec.reduce_resources)
        self.weight = PRIORITY_WEIGHTS[added.spec.priority]
        self.recent_slot_seconds = 0.0
        self.added_at = self.paused_until = self._maps_finished_at = now
        self.is_finished = False
        self.output_schema = OutputSchema()
        self.is_admitted = bool(added.recovered)  # Until then nothing is launched: admission.py.
        self.workers_with_files: set[str] = set()
        self.blacklist = Blacklist()  # Its failure sources are attempts.
        self._first_attempt_number = added.restart_count * ATTEMPTS_PER_RESTART
        self._awaited_workers: set[str] = set()  # After a restart, until they have registered.
        self._fingerprint = 0
        self._served_outputs: dict[str, dict[int, MapOutput]] = {}  # By worker, then task.
        self._map_events: list[MapOutput] = []  # All that were announced, for a new subscriber.
        self._subscribers: dict[str, None] = {}  # The workers that receive map events.
        self._unverified_reduces: list[Task] = []  # Their fingerprints may be out of date.
        self._verified_fingerprint = 0
        self._partitioner: RangePartitioner | None = None
        if has_sampled_split_points(added.spec):
            self._partitioner = RangePartitioner(added.spec.reduces)
            if added.split_points is not None:
                self._fingerprint ^= self._partitioner.set_split_points(added.split_points)

    # Queries.

    @property
    def running_attempts(self) -> list[Attempt]:
        return [*self.maps.running_attempts.values(), *self.reduces.running_attempts.values()]

    @property
    def current_phase(self) -> Phase:
        return self.maps if self.maps.incomplete_count else self.reduces

    @property
    def needs_split_points(self) -> bool:
        """Whether the reducers cannot start, because their key ranges are not yet known."""
        return self._partitioner is not None and self._partitioner.split_points is None

    @property
    def slot_share(self) -> float:
        """The slots that the running attempts are worth, relative to the job's priority."""
        maps, reduces = self.maps, self.reduces
        return (
            len(maps.running_attempts) * maps.slot_cost
            + len(reduces.running_attempts) * reduces.slot_cost
        ) / self.weight

    @property
    def recent_usage(self) -> int:
        return int(self.recent_slot_seconds / self.weight)

    def count_allowed_launches(self, phase: Phase) -> int:
        """Return how many more attempts the running limit of `phase` allows. It must have one."""
        prefix = f"attempt{self.id.removeprefix('job')}_{'m' if phase is self.maps else 'r'}_"
        stopping_count = sum(id.startswith(prefix) for id in self.pool.stopping_attempt_ids)
        return max(0, phase.running_limit - len(phase.running_attempts) - stopping_count)

    def is_at_running_limit(self, phase: Phase) -> bool:
        return phase.running_limit > 0 and not self.count_allowed_launches(phase)

    def get_request(self, task: Task) -> Request:
        return self._get_phase(task).request

    def get_active_seconds(self, attempt: Attempt, now: float) -> float:
        """Return the age of `attempt`, excluding the time that a reducer waited for maps."""
        return now - max(attempt.started_at, 0.0 if attempt.task.is_map else self._maps_finished_at)

    def _get_phase(self, task: Task) -> Phase:
        return self.maps if task.is_map else self.reduces

    def _find_task(self, attempt_id: AttemptId) -> Task | None:
        return (self.maps if attempt_id.is_map else self.reduces).tasks.get(attempt_id.task)

    def _feeds_reducers(self, task: Task) -> bool:
        return task.is_map and bool(self.reduces.tasks)

    # Fair sharing, and the workers that store the job's files.

    def set_priority(self, priority: job_pb2.Priority.ValueType) -> None:
        self.weight = PRIORITY_WEIGHTS[priority]

    def record_usage(self, elapsed_seconds: float) -> None:
        """Decay the job's recent slot usage, and add that of the last `elapsed_seconds`."""
        self.recent_slot_seconds *= 0.5 ** (elapsed_seconds / USAGE_HALF_LIFE_SECONDS)
        for phase in (self.maps, self.reduces):
            phase.slot_cost = self.pool.compute_slot_cost(phase.request)
        self.recent_slot_seconds += elapsed_seconds * self.slot_share * self.weight

    def add_worker(self, worker: str) -> None:
        """Record that `worker` has files of this job, which it must purge when the job closes."""
        self.workers_with_files.add(worker)

    # Starting and ending attempts.

    def _apply_transition(self, task: Task, event: TaskEvent) -> None:
        self._get_phase(task).set_task_state(task, TASK_TRANSITIONS[task.state, event])

    def launch_attempt(
        self, task: Task, worker: Worker, now: float, *, speculative: bool = False
    ) -> None:
        """Start a new attempt of `task` in a free slot of `worker`."""
        if task.launch_count == ATTEMPTS_PER_RESTART:
            reason = f"{task} was started {task.launch_count} times. See why on the job's page."
            self.finish_job(m.FinishJob(self.id, JobStatus.FAILED, failure=reason), now)
            return
        number = self._first_attempt_number + task.launch_count
        task.launch_count += 1
        attempt_id = str(AttemptId(self.id, task.is_map, task.number, number))
        attempt = self._add_running_attempt(attempt_id, task, worker, now)
        attempt.is_speculative = speculative
        attempt.is_early = not task.is_map and self.maps.incomplete_count > 0
        map_count = len(self.maps.tasks) - self.maps.abandoned_count
        bounds = None
        if self._partitioner and not task.is_map:
            bounds = self._partitioner.get_bounds(task.number)
        self._commands.append(m.StartAttempt(attempt.take_snapshot(), map_count, bounds=bounds))

    def _add_running_attempt(
        self, attempt_id: str, task: Task, worker: Worker, now: float
    ) -> Attempt:
        """Register an attempt of the incomplete `task` as running on `worker`."""
        attempt = Attempt(attempt_id, self.id, task, worker.name, now)
        attempt.is_data_local = worker.host in task.hosts
        attempt.ordinal = 1 + max((other.ordinal for other in task.attempts), default=0)
        task.attempts.append(attempt)
        phase = self._get_phase(task)
        phase.running_attempts[attempt_id] = attempt
        phase.reserved_hosts.clear()
        self._apply_transition(task, TaskEvent.ATTEMPT_STARTED)
        self.pool.acquire_slot(worker, attempt_id, attempt, phase.request)
        self.workers_with_files.add(worker.name)
        if not task.is_map and worker.name not in self._subscribers:
            self._subscribers[worker.name] = None
            self._commands.append(
                m.AnnounceMapOutputs(self.id, (worker.name,), tuple(self._map_events))
            )
        return attempt

    def _end_attempt(
        self,
        attempt: Attempt,
        state: AttemptReport.State.ValueType,
        now: float,
        note: str = "",
        result: AttemptResult | None = None,
    ) -> None:
        """Move `attempt` to `state`, and requeue its task if no other attempt is running."""
        task = attempt.task
        if attempt.state == RUNNING:
            del self._get_phase(task).running_attempts[attempt.id]
            attempt.finished_at = now
        attempt.state, attempt.note = state, note
        self._commands.append(m.RecordAttemptEnd(attempt.take_snapshot(), result))
        if task.state is TaskState.RUNNING and not task.running_attempts:
            self._apply_transition(task, TaskEvent.LAST_ATTEMPT_ENDED)

    def kill_attempt(self, attempt: Attempt, note: str, now: float) -> None:
        """Kill the running `attempt`. Its slot stays busy until its worker reports a result."""
        self._end_attempt(attempt, KILLED, now, note)
        self._stop_attempt(attempt)

    def _stop_attempt(self, attempt: Attempt) -> None:
        attempt.output_invalid = True
        self.pool.mark_stopping(attempt.id)
        self._commands.append(m.KillAttempt(attempt.worker, attempt.id))

    def handle_kill_request(self, request: m.AttemptKilled, now: float) -> None:
        """Kill or fail the attempt in `request` if it is running. Its worker is not at fault."""
        attempt = next((a for a in self.running_attempts if a.id == request.attempt_id), None)
        if attempt and request.result is None:
            self.kill_attempt(attempt, request.note, now)
        elif attempt and request.result is not None:
            self._end_attempt(attempt, FAILED, now, request.note, request.result)
            self._stop_attempt(attempt)
            self._count_task_failure(attempt, request.result, now)
            self.check_completion(now)

    def handle_progress(self, attempt: Attempt, progress: Progress) -> None:
        attempt.fraction, attempt.is_waiting = progress.fraction, progress.waiting

    def handle_result(self, attempt: Attempt, result: AttemptResult, now: float) -> None:
        """Apply the `result` of the running `attempt`, and finish the job if that completes it."""
        attempt.output_invalid = result.outcome != AttemptResult.SUCCEEDED
        match result.outcome:
            case AttemptResult.SUCCEEDED:
                self._handle_success(attempt, result, now)
            case AttemptResult.FAILED:
                self._handle_task_failure(attempt, result, now)
            case AttemptResult.WORKER_FAULT:
                self._handle_worker_fault(attempt, result, now)
            case AttemptResult.FRAMEWORK_ERROR:
                self._handle_framework_error(attempt, result, now)
            case AttemptResult.FETCH_FAILED:
                self._handle_fetch_failure(attempt, result, now)
            case _:
                self._end_attempt(attempt, KILLED, now, "Its worker stopped it", result)
        self.check_completion(now)

    # Success.

    def _handle_success(self, attempt: Attempt, result: AttemptResult, now: float) -> None:
        task = attempt.task
        # Only a success elsewhere shows that a worker caused a failure or a delay.
        for worker in task.failed_workers:
            self.pool.blacklist.add_failure(worker, self.id, now)
        if attempt.is_speculative:
            for other in task.running_attempts:
                self.pool.blacklist.add_failure(other.worker, self.id, now)
                self.blacklist.add_failure(other.worker, other.id, now)
        self.pool.record_success(attempt.worker)
        self.blacklist.clear_failures(attempt.worker)
        if not attempt.is_reclaimed:
            self._get_phase(task).record_duration(task, self.get_active_seconds(attempt, now))
        self._complete_task(attempt, result, now)

    def _complete_task(self, attempt: Attempt, result: AttemptResult, now: float) -> None:
        """Make `attempt` the successful attempt of its incomplete task, and kill the others."""
        task = attempt.task
        self._apply_transition(task, TaskEvent.ATTEMPT_SUCCEEDED)
        if task.successful_attempt is not attempt:
            self._clear_successful_attempt(task, OUTPUT_LOST_NOTE, now)
            attempt.fingerprint = compute_fingerprint(task, result)
            self._set_successful_attempt(attempt)
            self.output_schema.add_attempt(attempt.id, result.manifest.schema)
            self._end_attempt(attempt, SUCCEEDED, now, result=result)
        for other in task.running_attempts:
            self.kill_attempt(other, f"{attempt.id} finished first", now)
        if self._partitioner and task.is_map:
            self._partitioner.add_sample(task.number, result.key_sample)
        if self._feeds_reducers(task):
            self._publish_map_output(attempt, result.digest, now)

    def _set_successful_attempt(self, attempt: Attempt) -> None:
        task = attempt.task
        task.successful_attempt = attempt
        self._get_phase(task).successful_count += 1
        if task.is_map:
            self._fingerprint ^= attempt.fingerprint
        else:
            self._unverified_reduces.append(task)

    def _clear_successful_attempt(self, task: Task, note: str, now: float) -> None:
        """Record the successful attempt of `task`, if it has one, as killed because of `note`."""
        if attempt := task.successful_attempt:
            task.successful_attempt = None
            self._get_phase(task).successful_count -= 1
            if task.is_map:
                self._fingerprint ^= attempt.fingerprint
            self._end_attempt(attempt, KILLED, now, note)

    # Map outputs.

    def _publish_map_output(self, attempt: Attempt, digest: bytes, now: float) -> None:
        """Announce to the reducers' workers where the output of the map `attempt` is served."""
        number, address = attempt.task.number, self.pool.live[attempt.worker].address
        output = MapOutput(task=number, attempt_id=attempt.id, address=address, digest=digest)
        self._served_outputs.setdefault(attempt.worker, {})[number] = output
        self._announce_map_events((output,))
        if not self.maps.incomplete_count:
            self._maps_finished_at = now
            for reducer in self.reduces.running_attempts.values():
                reducer.is_early = False

    def _announce_map_events(self, outputs: tuple[MapOutput, ...]) -> None:
        self._map_events += outputs
        if outputs and self._subscribers:
            self._commands.append(m.AnnounceMapOutputs(self.id, tuple(self._subscribers), outputs))

    def _invalidate_map_outputs(self, worker: str, task_numbers: Iterable[int]) -> None:
        """Requeue the maps in `task_numbers`, and announce that `worker` no longer serves them."""
        lost = [self._served_outputs[worker].pop(number) for number in task_numbers]
        for output in lost:
            self._apply_transition(self.maps.tasks[output.task], TaskEvent.OUTPUT_LOST)
        self._announce_map_events(
            tuple(MapOutput(task=output.task, attempt_id=output.attempt_id) for output in lost)
        )

    def handle_worker_lost(self, worker: str) -> None:
        """Requeue every map whose output `worker` was serving."""
        self._subscribers.pop(worker, None)
        self._invalidate_map_outputs(worker, list(self._served_outputs.get(worker, ())))

    # Failures. Ending the attempt has requeued its task, so a retry needs no further step.

    def handle_attempt_lost(self, attempt: Attempt, now: float) -> None:
        """End the running `attempt`, whose worker was lost. The worker may still reclaim it."""
        self._end_attempt(attempt, KILLED, now, "Its worker was lost")
        cause = "the worker was lost. The task may need more memory than it has."
        self._count_infrastructure_failure(attempt, cause, now)

    def _handle_task_failure(self, attempt: Attempt, result: AttemptResult, now: float) -> None:
        """Handle a failure that the job's own program or input caused."""
        task = attempt.task
        if self._get_phase(task).policy.skips_records and not task.failure_count:
            # The retry skips a bad record. Its success would say nothing about this worker.
            self._end_attempt(attempt, FAILED, now, result=result)
        else:
            self._fail_attempt(attempt, result, now)
        self._count_task_failure(attempt, result, now)

    def _count_task_failure(self, attempt: Attempt, result: AttemptResult, now: float) -> None:
        """Count the failed `attempt`. At the attempt limit, abandon its task or fail the job."""
        task = attempt.task
        task.failure_count += 1
        decision = retry_policy.decide_after_task_failure(task, self._get_phase(task), result)
        if decision is RetryDecision.ABANDON_TASK:
            self._abandon_task(task, now)
        elif decision is RetryDecision.FAIL_JOB:
            self._fail_job(attempt, _describe_failure(attempt, task.failure_count, result), now)

    def _handle_framework_error(self, attempt: Attempt, result: AttemptResult, now: float) -> None:
        """Handle an unexpected exception in the task runner."""
        task = attempt.task
        task.framework_error_count += 1
        untried_workers = self.pool.live.keys() - {attempt.worker, *task.failed_workers}
        decision = retry_policy.decide_after_framework_error(
            task, self._get_phase(task), result, has_untried_worker=bool(untried_workers)
        )
        if decision is RetryDecision.RETRY:
            self._handle_worker_fault(attempt, result, now)
            return
        self._fail_attempt(attempt, result, now)
        self._fail_job(attempt, _describe_failure(attempt, task.framework_error_count, result), now)

    def _handle_worker_fault(self, attempt: Attempt, result: AttemptResult, now: float) -> None:
        self._fail_attempt(attempt, result, now)
        attempt.task.backoff_until = now + retry_policy.compute_backoff_seconds(attempt.task)
        self._count_infrastructure_failure(attempt, result.failure.message, now)

    def _handle_fetch_failure(self, reducer: Attempt, result: AttemptResult, now: float) -> None:
        """Rerun `reducer`, and each map in `result.unusable` that has not been requeued yet."""
        cause = result.failure.message or "a map's output could not be fetched."
        map_attempts = [
            task.successful_attempt
            for output in result.unusable
            if (task := self.maps.tasks.get(output.task))
            and task.state is TaskState.SUCCEEDED
            and task.successful_attempt
            and task.successful_attempt.id == output.attempt_id
        ]
        if map_attempts:  # The fault may be at either end, so both tasks prefer another worker.
            self._record_failed_worker(reducer, now)
        self._end_attempt(reducer, KILLED, now, "It could not fetch a map's output", result)
        for map_attempt in dict.fromkeys(map_attempts):
            map_attempt.output_invalid = True
            self._record_failed_worker(map_attempt, now)
            self._invalidate_map_outputs(map_attempt.worker, [map_attempt.task.number])
            self._count_infrastructure_failure(map_attempt, cause, now)
        if map_attempts:
            self._count_infrastructure_failure(reducer, cause, now)

    def _fail_attempt(self, attempt: Attempt, result: AttemptResult, now: float) -> None:
        self.pool.record_failure(attempt.worker)
        self._record_failed_worker(attempt, now)
        self._end_attempt(attempt, FAILED, now, result=result)

    def _record_failed_worker(self, attempt: Attempt, now: float) -> None:
        attempt.task.failed_workers += (attempt.worker,)
        self.blacklist.add_failure(attempt.worker, attempt.id, now)

    def _count_infrastructure_failure(self, attempt: Attempt, cause: str, now: float) -> None:
        """Count a failure that the job did not cause. At the limit, fail the job with `cause`."""
        task = attempt.task
        task.infrastructure_failure_count += 1
        if retry_policy.decide_after_infrastructure_failure(task) is RetryDecision.FAIL_JOB:
            limit = retry_policy.MAX_INFRASTRUCTURE_FAILURES
            summary = f"{task} could not be completed in {limit} tries"
            self._fail_job(attempt, f"{summary}, last on {attempt.worker}: {cause}", now)

    def _abandon_task(self, task: Task, now: float) -> None:
        """Continue the job without `task`, whose failure it tolerates."""
        self._clear_successful_attempt(task, OUTPUT_LOST_NOTE, now)
        self._apply_transition(task, TaskEvent.FAILURE_TOLERATED)
        # Running reducers would wait forever for an abandoned map's output.
        reducers = list(self.reduces.running_attempts.values()) if task.is_map else []
        for attempt in task.running_attempts + reducers:
            self.kill_attempt(attempt, f"{task} was abandoned", now)
        warning = f"The output lacks {task}, whose failure the job tolerates."
        self._commands.append(m.LogWarning(self.id, warning))

    # The end of the job.

    def check_completion(self, now: float) -> None:
        """Requeue the reducers that read outdated map outputs. Succeed if no task remains."""
        if failure := self.output_schema.failure:
            self.finish_job(m.FinishJob(self.id, JobStatus.FAILED, failure=failure), now)
        if self.is_finished or not self.maps.is_resolved:
            return
        if self._partitioner and self.needs_split_points and not self.maps.incomplete_count:
            split_points = self._partitioner.choose_split_points()
            self._fingerprint ^= self._partitioner.set_split_points(split_points)
            self._commands.append(m.RecordSplitPoints(self.id, split_points))
        if self.needs_split_points:
            return  # A restart has lost them. They may come out as a reclaimed reducer had them.
        if self._verified_fingerprint != self._fingerprint:
            self._verified_fingerprint = self._fingerprint
            self._unverified_reduces = list(self.reduces.tasks.values())
        while self._unverified_reduces:
            task = self._unverified_reduces.pop()
            if (attempt := task.successful_attempt) and attempt.fingerprint != self._fingerprint:
                attempt.output_invalid = True
                note = "A map that it had read ran again, with different output"
                self._clear_successful_attempt(task, note, now)
                self._apply_transition(task, TaskEvent.INPUT_CHANGED)
        if self.reduces.is_resolved:
            tasks = [*self.maps.tasks.values(), *self.reduces.tasks.values()]
            if self._requeue_outdated_tasks(tasks, now):
                return
            ids = tuple(task.successful_attempt.id for task in tasks if task.successful_attempt)
            self.finish_job(m.FinishJob(self.id, JobStatus.SUCCEEDED, ids), now)

    def _requeue_outdated_tasks(self, tasks: list[Task], now: float) -> bool:
        """Rerun the `tasks` that wrote another schema than the job's. Return whether any did."""
        outdated_tasks = self.output_schema.select_reruns(tasks)
        for task in outdated_tasks:
            assert task.successful_attempt
            task.successful_attempt.output_invalid = True
            self._clear_successful_attempt(task, RERUN_NOTE, now)
            self._apply_transition(task, TaskEvent.SCHEMA_CHANGED)
        if outdated_tasks:
            self._commands.append(m.LogWarning(self.id, RERUN_WARNING))
        elif self.output_schema.failure:
            self.check_completion(now)
        return bool(outdated_tasks or self.output_schema.failure)

    def _fail_job(self, attempt: Attempt, reason: str, now: float) -> None:
        self.finish_job(m.FinishJob(self.id, JobStatus.FAILED, (), reason, attempt.id), now)

    def finish_job(self, command: m.FinishJob, now: float) -> None:
        """Kill the running attempts and emit `command`, unless the job has already finished."""
        if not self.is_finished:
            self.is_finished = True
            for attempt in self.running_attempts:
                self.kill_attempt(attempt, "The job has ended", now)
            self._commands.append(command)

    # Recovery, from the journal and from the registrations of workers.

    def restore_attempts(self, recovered: Sequence[m.RecoveredAttempt], now: float) -> None:
        """Add the journal's attempts. Failure counts restart at 0, so abandoned tasks run again."""
        self.paused_until = now + REGISTRATION_SECONDS  # Until its workers have reconnected.
        self._awaited_workers = self.pool.list_recently_lost(now) | {
            saved.worker for saved in recovered if saved.state in (RUNNING, SUCCEEDED)
        }
        for saved in recovered:
            task, state = self._find_task(saved.id), saved.state
            assert task
            attempt = Attempt(str(saved.id), self.id, task, saved.worker, now - saved.age_seconds)
            attempt.finished_at = attempt.started_at + saved.duration_seconds
            attempt.ordinal, attempt.fingerprint = saved.ordinal, saved.fingerprint
            # An attempt that was running counts as lost, so that its worker can reclaim it.
            attempt.state = KILLED if state == RUNNING else state
            attempt.output_invalid = state not in (RUNNING, SUCCEEDED)
            task.attempts.append(attempt)
            if state == SUCCEEDED:
                self._clear_successful_attempt(task, OUTPUT_LOST_NOTE, now)
                self._set_successful_attempt(attempt)
                if saved.schema:
                    self.output_schema.add_attempt(attempt.id, saved.schema)
                # A map that feeds reducers stays pending until a worker reports its output.
                if task.is_incomplete and not self._feeds_reducers(task):
                    self._apply_transition(task, TaskEvent.ATTEMPT_SUCCEEDED)

    def handle_worker_registered(self, worker: str, now: float) -> None:
        """End the pause after a restart, if `worker` is the last that could have any attempt."""
        if worker in self._awaited_workers:
            self._awaited_workers.remove(worker)
            if not self._awaited_workers:
                self.paused_until = min(self.paused_until, now)

    def reclaim_attempt(self, attempt_id: AttemptId, worker: Worker, now: float) -> Attempt | None:
        """Accept `attempt_id` as running on the registering `worker`, or return None.

        It is accepted if it predates a restart, or if it was lost and has not been replaced.
        """
        task = self._find_task(attempt_id)
        if self.is_finished or not task or not task.is_incomplete:
            return None
        if lost := task.find_attempt(str(attempt_id)):
            if lost.output_invalid or lost.state != KILLED or task.state is not TaskState.PENDING:
                return None
            task.attempts.remove(lost)
        attempt = self._add_running_attempt(str(attempt_id), task, worker, now)
        attempt.is_reclaimed = True
        if lost:
            attempt.started_at, attempt.ordinal = lost.started_at, lost.ordinal
        self._commands.append(m.RecordReclaimedAttempt(attempt.take_snapshot()))
        return attempt

    def reclaim_result(self, result: AttemptResult, worker: Worker, now: float) -> None:
        """Apply a `result` of the registering `worker`, if it is new or is a needed map output."""
        attempt_id = AttemptId.parse(result.attempt_id)
        if attempt := self.reclaim_attempt(attempt_id, worker, now):
            self.pool.release_slot(worker, attempt.id)
            self.handle_result(attempt, result, now)
            return
        task = self._find_task(attempt_id)
        if self.is_finished or not task or not task.is_incomplete or not self._feeds_reducers(task):
            return
        attempt = task.find_attempt(str(attempt_id))
        if attempt and not attempt.output_invalid and result.outcome == AttemptResult.SUCCEEDED:
            self._complete_task(attempt, result, now)
            self.check_completion(now)


def compute_fingerprint(task: Task, result: AttemptResult) -> int:
    """Return the hash of a map's output, or the XOR of the hashes of those that a reducer read."""
    if task.is_map:
        return hash_map_output(task.number, result.digest)
    return int.from_bytes(result.input_fingerprint)


def _describe_failure(attempt: Attempt, failure_count: int, result: AttemptResult) -> str:
    times = "" if failure_count == 1 else f" {failure_count} times, last"
    return f"{attempt.task} failed{times} on {attempt.worker}: {result.failure.message}"
