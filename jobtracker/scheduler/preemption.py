"""Preemption of reducers that wait for maps, so that they never block a task that can run."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import islice

from .job import JobStateMachine
from .tasks import Attempt, Phase
from .workers import Worker, WorkerPool

Reducer = tuple[JobStateMachine, Attempt]


def iter_blocked_reducers(jobs: list[JobStateMachine]) -> Iterator[Reducer]:
    """Yield the reducers that wait for maps, youngest first: it has the least work to lose."""
    for job in reversed(jobs):
        if job.maps.incomplete_count and job.reduces.running_attempts:
            for reducer in reversed(list(job.reduces.running_attempts.values())):
                if reducer.is_early or reducer.is_waiting:
                    yield job, reducer


def preempt_for_slots(jobs: list[JobStateMachine], slot_count: int, now: float) -> None:
    """Kill up to `slot_count` blocked reducers."""
    for job, reducer in islice(iter_blocked_reducers(jobs), max(0, slot_count)):
        job.kill_attempt(reducer, "It was waiting for maps, and another task needed its slot", now)


def preempt_for_request(
    pool: WorkerPool,
    jobs: list[JobStateMachine],
    phase: Phase,
    is_candidate: Callable[[Worker], bool],
    now: float,
) -> bool:
    """Kill the fewest blocked reducers that let one task of `phase` fit on a candidate worker.

    Return whether any is being killed for `phase`. None is killed in vain: while running tasks
    hold what the request needs, the reducers continue to fetch.
    """
    if phase.preempted_attempt_ids & pool.stopping_attempt_ids:
        return True
    reducers_by_host: defaultdict[str, list[Reducer]] = defaultdict(list)
    for job, reducer in iter_blocked_reducers(jobs):
        reducers_by_host[pool.live[reducer.worker].host].append((job, reducer))
    for host, reducers in reducers_by_host.items():
        for worker in filter(is_candidate, pool.hosts[host].workers):
            if victims := _select_victims(pool, worker, phase, reducers):
                phase.preempted_attempt_ids = {reducer.id for _, reducer in victims}
                for job, reducer in victims:
                    note = "It was waiting for maps, and another task needed its resources"
                    job.kill_attempt(reducer, note, now)
                return True
    return False


def _select_victims(
    pool: WorkerPool, worker: Worker, phase: Phase, reducers: list[Reducer]
) -> list[Reducer]:
    """Return a minimal subset of `reducers` without which a task of `phase` fits on `worker`."""
    released_ids = pool.stopping_attempt_ids | {reducer.id for _, reducer in reducers}
    if not worker.would_fit(phase.request, released_ids):
        return []
    for _, reducer in reversed(reducers):
        if worker.would_fit(phase.request, released_ids - {reducer.id}):
            released_ids.remove(reducer.id)
    return [(job, reducer) for job, reducer in reducers if reducer.id in released_ids]
