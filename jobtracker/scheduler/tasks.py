"""Tasks, attempts and phases: the data that the state machine in `job.py` owns."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from enum import IntEnum, auto

from ...protos.generated.job_pb2 import RetryPolicy, TaskResources
from ...protos.generated.jobtracker_pb2 import AttemptReport
from .messages import AttemptSnapshot
from .requests import build_request

RUNNING = AttemptReport.RUNNING
SUCCEEDED = AttemptReport.SUCCEEDED
FAILED = AttemptReport.FAILED
KILLED = AttemptReport.KILLED

OVERHEAD_BYTES = 1 << 18  # Starting a task takes about as long as reading this much.
# A cached map waits this long for a slot of its worker, and then any worker may compute it.
CACHE_WAIT_SECONDS = 5.0


class TaskState(IntEnum):
    """The state of a task. `job.TASK_TRANSITIONS` lists the legal changes."""

    PENDING = auto()
    RUNNING = auto()
    SUCCEEDED = auto()
    ABANDONED = auto()  # It failed, and the job tolerates that.


@dataclass(slots=True, eq=False)
class Task:
    """One map or reduce task. `weight` is its estimated cost, in bytes of input."""

    number: int
    is_map: bool
    weight: int = OVERHEAD_BYTES
    hosts: tuple[str, ...] = ()  # Where its input is.
    cache_worker: str = ""  # Where an earlier job has left its output.
    state: TaskState = TaskState.PENDING
    is_incomplete: bool = True  # Pending or running.
    attempts: list["Attempt"] = field(default_factory=list)
    launch_count: int = 0  # Since the JobTracker started.
    # A map whose output is lost keeps its successful attempt until it has another, because
    # all the remaining reducers may have read that output already.
    successful_attempt: "Attempt | None" = None
    failure_count: int = 0  # Caused by the job.
    infrastructure_failure_count: int = 0  # Caused by the cluster.
    framework_error_count: int = 0  # Attempts whose outcome was FRAMEWORK_ERROR.
    failed_workers: tuple[str, ...] = ()  # One entry per failure.
    backoff_until: float = 0.0  # It does not return to a failed worker before then.

    def __str__(self) -> str:
        return f"{'map' if self.is_map else 'reduce'} task {self.number}"

    @property
    def running_attempts(self) -> list["Attempt"]:
        return [attempt for attempt in self.attempts if attempt.state == RUNNING]

    def find_attempt(self, attempt_id: str) -> "Attempt | None":
        return next((attempt for attempt in self.attempts if attempt.id == attempt_id), None)


@dataclass(slots=True, eq=False)
class Attempt:
    """One execution of a task on a worker. Times are on the scheduler's clock."""

    id: str
    job_id: str
    task: Task
    worker: str
    started_at: float
    ordinal: int = 1  # Among its task's attempts. Unlike the id's number, it has no gaps.
    is_speculative: bool = False
    is_data_local: bool = False
    is_reclaimed: bool = False  # It was disconnected, so its duration is not representative.
    state: AttemptReport.State.ValueType = RUNNING
    finished_at: float = 0.0
    note: str = ""
    fraction: float = 0.0
    is_early: bool = False  # A reducer that has never had all of its input available.
    is_waiting: bool = False  # A reducer that reports that it is blocked on map output.
    output_invalid: bool = False  # Its output must not be used, even if its worker reports it.
    # The hash of a map's output, or for a reducer of the outputs that it read.
    fingerprint: int = 0

    def take_snapshot(self) -> AttemptSnapshot:
        return AttemptSnapshot(
            self.id,
            self.job_id,
            self.task.is_map,
            self.task.number,
            self.worker,
            self.state,
            self.started_at,
            self.finished_at,
            self.ordinal,
            self.is_speculative,
            self.is_data_local,
            self.fraction,
            self.note,
            self.fingerprint,
        )


INCOMPLETE_STATES = (TaskState.PENDING, TaskState.RUNNING)


class Phase:
    """A job's maps, or its reduces: the queues of pending tasks, and counts by state."""

    def __init__(
        self, tasks: Iterable[Task], policy: RetryPolicy, resources: TaskResources
    ) -> None:
        self.policy = policy
        self.request, self.running_limit = build_request(resources), resources.running_limit
        self.slot_cost: float = self.request.vcores  # Of one attempt, for fair sharing.
        self.reserved_hosts: set[str] = set()  # See reservations.py.
        self.reserved_at = 0.0
        self.preempted_attempt_ids: set[str] = set()  # The last that were killed for `request`.
        self.tasks = {task.number: task for task in tasks}
        self.running_attempts: dict[str, Attempt] = {}  # By id, oldest first.
        self.pending_count = 0
        self.incomplete_count = len(self.tasks)  # Pending or running.
        self.successful_count = 0  # Tasks that have a successful attempt.
        self.abandoned_count = 0
        self.weight = sum(task.weight for task in self.tasks.values())
        self._incomplete_weight = self.weight
        self._timed_seconds = 0.0
        self._timed_weight = 0
        self._timed_tasks = 0

        # A task leaves the queues lazily: an entry is valid only while it is in this set.
        self._queued_tasks: set[Task] = set()
        self._global_queue: deque[Task] = deque()
        self._host_queues: defaultdict[str, deque[Task]] = defaultdict(deque)
        self._retry_queue: dict[Task, None] = {}  # Pending tasks with failed workers.
        self._cache_queues: dict[str, deque[Task]] = {}  # By `Task.cache_worker`.
        # For each worker whose cached tasks no other may take: since when they have been waiting.
        self.cache_waits: dict[str, float | None] = {}
        for task in sorted(self.tasks.values(), key=lambda task: (task.weight, -task.number)):
            if task.cache_worker:
                self.pending_count += 1
                self._queued_tasks.add(task)
                self._cache_queues.setdefault(task.cache_worker, deque()).appendleft(task)
                self.cache_waits[task.cache_worker] = None
            else:
                self._enqueue_task(task)

    @property
    def is_resolved(self) -> bool:
        """Whether every task has a successful attempt or is abandoned."""
        return self.successful_count + self.abandoned_count == len(self.tasks)

    def set_task_state(self, task: Task, state: TaskState) -> None:
        """Move `task` to `state`, and update the queues and the counts."""
        if task.state is TaskState.PENDING:
            self.pending_count -= 1
            self._queued_tasks.discard(task)
            self._retry_queue.pop(task, None)
        was_incomplete = task.is_incomplete
        task.state, task.is_incomplete = state, state in INCOMPLETE_STATES
        if change := task.is_incomplete - was_incomplete:
            self.incomplete_count += change
            self._incomplete_weight += change * task.weight
        if state is TaskState.PENDING:
            self._enqueue_task(task)
        elif state is TaskState.ABANDONED:
            self.abandoned_count += 1

    def _enqueue_task(self, task: Task) -> None:
        """Put `task` at the front, so that reruns are assigned first, and then the largest."""
        self.pending_count += 1
        if task.failed_workers:
            self._retry_queue[task] = None
            return
        self._queued_tasks.add(task)
        self._global_queue.appendleft(task)
        for host in task.hosts:
            self._host_queues[host].appendleft(task)

    def find_pending_task(
        self, host: str, only_local: bool, is_eligible: Callable[[Task], bool]
    ) -> Task | None:
        """Return a task that `is_eligible` accepts: a retry, then one local to `host`, then any.

        With `only_local`, the last choice is skipped.
        """
        for retry in self._retry_queue:
            if is_eligible(retry):
                return retry
        task = self._peek_queue(self._host_queues.get(host))
        if task is None and not only_local:
            task = self._peek_queue(self._global_queue)
        # No queued task has a failed worker, so all are equally eligible.
        return task if task and is_eligible(task) else None

    def find_cached_task(self, worker: str, is_eligible: Callable[[Task], bool]) -> Task | None:
        """Return a task that `is_eligible` accepts, and whose output is cached on `worker`."""
        task = self._peek_queue(self._cache_queues.get(worker))
        return task if task and is_eligible(task) else None

    def restart_cache_wait(self, worker: str, now: float) -> None:
        if worker in self.cache_waits:
            self.cache_waits[worker] = now

    def release_cached_tasks(self, is_usable: Callable[[str], bool], now: float) -> None:
        """Let any worker take the cached tasks of a worker that is busy, or fails `is_usable`."""
        for worker, since in list(self.cache_waits.items()):
            if since is None:
                since = self.cache_waits[worker] = now
            queue = self._cache_queues[worker]
            if self._peek_queue(queue) and is_usable(worker) and now < since + CACHE_WAIT_SECONDS:
                continue
            del self.cache_waits[worker]
            # Last in each queue, as their worker may still get to them.
            self._global_queue.extend(queue)
            for task in queue:
                for host in task.hosts:
                    self._host_queues[host].append(task)

    def _peek_queue(self, queue: deque[Task] | None) -> Task | None:
        """Return the first valid entry of `queue`, and drop the stale entries before it."""
        while queue:
            if queue[0] in self._queued_tasks:
                return queue[0]
            queue.popleft()
        return None

    def record_duration(self, task: Task, seconds: float) -> None:
        self._timed_seconds += seconds
        self._timed_weight += task.weight
        self._timed_tasks += 1

    def estimate_seconds(self, task: Task) -> float | None:
        """Return the mean duration of finished tasks, scaled up if `task` has more input."""
        if not self._timed_tasks:
            return None
        return self._timed_seconds * max(1 / self._timed_tasks, task.weight / self._timed_weight)

    @property
    def fraction(self) -> float:
        """The completed fraction of the phase, weighted by input size."""
        max_fractions: dict[Task, float] = {}
        for attempt in self.running_attempts.values():
            max_fractions[attempt.task] = max(
                attempt.fraction, max_fractions.get(attempt.task, 0.0)
            )
        running_weight = sum(
            task.weight * min(fraction, 0.99) for task, fraction in max_fractions.items()
        )
        return (
            (self.weight - self._incomplete_weight + running_weight) / self.weight
            if self.weight
            else 0.0
        )
