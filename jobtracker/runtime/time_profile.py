"""Where a job's elapsed time went: the measurements from which `diagnosis.py` concludes.

Each scheduler tick attributes the time since the previous one to a single activity: waiting, the
tail of one task, or the work of a phase. A job that ends before its first tick costs nothing.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from ...common.counter_names import FRAMEWORK_GROUP, REDUCE_SHUFFLE_BYTES
from ...protos.generated.task_pb2 import AttemptResult, HeavyKey, Progress, ResourceUsage
from ..scheduler.job import JobStateMachine
from ..scheduler.requests import DEFAULT_REQUEST, format_request
from ..scheduler.tasks import Phase

OTHER_JOBS = "slots that other jobs were using"


class TaskKey(NamedTuple):
    """A task of the job."""

    is_map: bool
    number: int


@dataclass
class TaskTail:
    """The time for which one task was the oldest running, with at least half of the slots idle."""

    seconds: float = 0.0
    idle_slot_seconds: float = 0.0
    active_ms: int = 0  # Of its successful attempt, if it has one.
    shuffle_bytes: int = 0
    heavy_key: HeavyKey = field(default_factory=HeavyKey)


@dataclass
class PhaseTotals:
    """The time of a phase that was not spent waiting, and sums over its successful attempts."""

    seconds: float = 0.0
    attempt_count: int = 0
    active_ms: int = 0
    shuffle_bytes: int = 0


@dataclass
class ProgramTime:
    """Sums over attempts: their active time, the part of it in the programs, and their CPU time."""

    active_ms: int = 0
    program_ms: int = 0
    cpu_ms: int = 0

    def add_usage(self, usage: ResourceUsage) -> None:
        self.active_ms += usage.active_ms
        # A program also runs while the runner is busy, which only its CPU time shows.
        self.program_ms += min(usage.active_ms, max(usage.program_wait_ms, usage.program_cpu_ms))
        self.cpu_ms += usage.program_cpu_ms


class TimeProfile:
    """One job's measurements since its submission, or since the JobTracker started."""

    def __init__(self, now: float) -> None:
        self.total_seconds = 0.0
        self.wait_seconds: dict[str, float] = defaultdict(float)  # By what it waited for.
        self.tails: dict[TaskKey, TaskTail] = {}
        self.phases = {True: PhaseTotals(), False: PhaseTotals()}  # By `is_map`, like the next.
        self.program_times = {True: ProgramTime(), False: ProgramTime()}
        self._sampled_at = now

    def record_tick(self, job: JobStateMachine, blocked_reason: str, now: float) -> None:
        """Attribute the time up to `now`. `blocked_reason` is set if `job` can run nothing."""
        seconds, self._sampled_at = now - self._sampled_at, now
        self.total_seconds += seconds
        phase, is_map = job.current_phase, job.current_phase is job.maps
        if reason := blocked_reason or find_wait_reason(job):
            self.wait_seconds[reason] += seconds
            return
        self.phases[is_map].seconds += seconds
        task_count = len({attempt.task for attempt in phase.running_attempts.values()})
        busy_slots = task_count * phase.slot_cost
        if task_count and not phase.pending_count and 2 * busy_slots <= job.pool.slots:
            oldest = next(iter(phase.running_attempts.values()))
            tail = self.tails.setdefault(TaskKey(is_map, oldest.task.number), TaskTail())
            tail.seconds += seconds
            tail.idle_slot_seconds += seconds * (job.pool.slots - busy_slots)

    def record_report(self, task: TaskKey, report: AttemptResult | Progress) -> None:
        """Keep the size and the heaviest key from a `report` of `task`, if it has a tail."""
        if tail := self.tails.get(task):
            tail.shuffle_bytes = max(tail.shuffle_bytes, _get_shuffle_bytes(report))
            if report.heavy_keys:
                tail.heavy_key.CopyFrom(report.heavy_keys[0])

    def record_result(self, task: TaskKey, result: AttemptResult, *, is_success: bool) -> None:
        """Add the `result` of an ended attempt of `task`."""
        self.program_times[task.is_map].add_usage(result.usage)
        if not is_success:
            return
        totals = self.phases[task.is_map]
        totals.attempt_count += 1
        totals.active_ms += result.usage.active_ms
        totals.shuffle_bytes += 0 if task.is_map else _get_shuffle_bytes(result)
        if tail := self.tails.get(task):
            tail.active_ms = result.usage.active_ms
            self.record_report(task, result)


def find_wait_reason(job: JobStateMachine) -> str:
    """Return what keeps `job` to at most half of the slots that it could use, or ""."""
    phase, pool = job.current_phase, job.pool
    usable_slots = min(pool.slots, phase.incomplete_count * phase.request.vcores)
    used_slots = len(phase.running_attempts) * phase.request.vcores
    if not phase.pending_count or 2 * used_slots > usable_slots:
        return ""
    is_map = phase is job.maps
    if job.is_at_running_limit(phase):
        name = f"mapreduce.job.running.{'map' if is_map else 'reduce'}.limit"
        return f"the limit {name}={phase.running_limit}"
    if phase.request is not DEFAULT_REQUEST and pool.idle:
        return describe_resource_wait(job, phase)
    return OTHER_JOBS


def describe_resource_wait(job: JobStateMachine, phase: Phase) -> str:
    """Return the text after "waiting for", for a `phase` of `job` whose request does not fit."""
    settings = format_request(phase.request, is_map=phase is job.maps)
    if job.pool.can_meet(phase.request):
        return f"free resources for {settings}"
    return f"a worker that can meet {settings}"


def _get_shuffle_bytes(report: AttemptResult | Progress) -> int:
    name = (FRAMEWORK_GROUP, REDUCE_SHUFFLE_BYTES)
    return next((c.value for c in report.counters if (c.group, c.name) == name), 0)
