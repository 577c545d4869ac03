"""Speculative execution: a second attempt of a task that is much slower than finished ones."""

from .assignment import is_eligible
from .job import JobStateMachine
from .preemption import preempt_for_request
from .tasks import Attempt
from .workers import Worker, WorkerPool

MIN_AGE_SECONDS = 5.0
MIN_SPEEDUP = 1.5  # The straggler's remaining time / the expected time of a new attempt.
MIN_SPECULATIVE_CAP = 8
SPECULATIVE_SLOT_FRACTION = 0.1


def start_speculative_attempts(pool: WorkerPool, jobs: list[JobStateMachine], now: float) -> bool:
    """Speculate on the stragglers of `jobs`. Return whether one awaits a preempted slot."""
    awaits_slot = False
    for job in jobs:
        for straggler in _find_stragglers(job, now):
            if job.is_finished or straggler.id not in job.current_phase.running_attempts:
                break
            if job.is_at_running_limit(job.current_phase):
                break
            awaits_slot |= _speculate_on(pool, jobs, job, straggler, now)
    return awaits_slot


def _find_stragglers(job: JobStateMachine, now: float) -> list[Attempt]:
    """Return the attempts of `job` to speculate on, up to the cap on speculative attempts."""
    phase = job.current_phase
    if phase.pending_count or not phase.policy.speculative:
        return []
    running = list(phase.running_attempts.values())
    cap = max(MIN_SPECULATIVE_CAP, int(job.pool.slots * SPECULATIVE_SLOT_FRACTION))
    available_count = max(0, cap - sum(attempt.is_speculative for attempt in running))
    return [attempt for attempt in running if _is_straggler(job, attempt, now)][:available_count]


def _is_straggler(job: JobStateMachine, attempt: Attempt, now: float) -> bool:
    """Return whether a new attempt is expected to finish well before `attempt`."""
    expected = job.current_phase.estimate_seconds(attempt.task)
    age = job.get_active_seconds(attempt, now)
    if expected is None or age < MIN_AGE_SECONDS or len(attempt.task.running_attempts) > 1:
        return False
    fraction = attempt.fraction
    # Progress counts input, all of which a slow command may have buffered, so age counts too.
    remaining_seconds = max(age * (1 - fraction) / fraction if 0 < fraction < 1 else age, age / 2)
    return remaining_seconds > MIN_SPEEDUP * expected


def _speculate_on(
    pool: WorkerPool,
    jobs: list[JobStateMachine],
    job: JobStateMachine,
    straggler: Attempt,
    now: float,
) -> bool:
    """Launch a second attempt of `straggler`'s task. Return True if a reducer was preempted."""
    phase = job.current_phase
    reserved_hosts = set[str]().union(
        *(other.current_phase.reserved_hosts for other in jobs if other.current_phase.pending_count)
    )

    def is_candidate(worker: Worker) -> bool:
        return (
            worker.name != straggler.worker
            and worker.host not in reserved_hosts
            and is_eligible(job, worker, now, straggler.task)
        )

    if worker := next(filter(is_candidate, pool.get_fitting_workers(phase.request).values()), None):
        job.launch_attempt(straggler.task, worker, now, speculative=True)
        return False
    return preempt_for_request(pool, jobs, phase, is_candidate, now)
