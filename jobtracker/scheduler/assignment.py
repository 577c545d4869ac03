"""Assignment of pending tasks to free slots, by fair share, resources and data locality.

Slots go first to tasks that can run now, then to speculative attempts, and last to early reducers,
which can only fetch. Those are preempted as soon as another task needs their slot or resources.
"""

from functools import partial

from . import preemption, reservations
from .job import JobStateMachine
from .requests import DEFAULT_REQUEST
from .tasks import Phase, Task
from .workers import Worker, WorkerPool

TaskQueue = tuple[JobStateMachine, Phase]


def assign_tasks(
    pool: WorkerPool, jobs: list[JobStateMachine], now: float, *, start_early_reducers: bool
) -> None:
    """Launch pending tasks of `jobs` in the free slots of `pool`, data-local tasks first."""
    for job in jobs:
        if job.maps.cache_waits:
            _update_cache_waits(job, now)
    queues = _filter_launchable([(job, job.current_phase) for job in jobs])
    for only_local in (True, False):
        if pool.idle and queues:
            queues = _assign_slots(pool, queues, now, only_local)
    if queues:
        if reducing_jobs := [job for job in jobs if job.reduces.running_attempts]:
            _preempt_reducers(pool, reducing_jobs, queues, now)
    elif start_early_reducers and pool.idle and not any(map(_has_pending_tasks, jobs)):
        # A reducer is told how many outputs to wait for, which failures may yet reduce.
        strict_jobs = [job for job in jobs if not job.maps.policy.tolerated_failures_percent]
        queues = [(job, job.reduces) for job in strict_jobs if not job.needs_split_points]
        if queues := _filter_launchable(queues):
            _assign_slots(pool, queues, now, only_local=False)


def _assign_slots(
    pool: WorkerPool, queues: list[TaskQueue], now: float, only_local: bool
) -> list[TaskQueue]:
    """Assign slots round-robin over the workers. Return the `queues` that can still launch."""
    workers = _list_candidates(pool, queues)
    for worker in workers:  # The list grows while a worker has slots and finds work.
        if len(queues) > 1:
            queues.sort(key=_get_fair_share_key)
        holders: list[JobStateMachine] = []  # Those with a reservation on this worker.
        # Locality must not let a job exceed its fair share.
        for job, phase in queues[:1] if only_local else queues:
            if phase.request is not DEFAULT_REQUEST and not worker.can_fit(phase.request):
                if len(queues) > 1 and _try_reserve(job, phase, worker, now):
                    holders.append(job)
            elif holders and _is_reserved(holders, job, phase, worker, now):
                continue
            elif task := _select_task(job, phase, worker, now, only_local):
                job.launch_attempt(task, worker, now)
                if worker.name in (
                    pool.idle if len(queues) > 1 else pool.get_fitting_workers(phase.request)
                ):
                    workers.append(worker)
                queues = _filter_launchable(queues)
                break
        if not queues:
            break
    return queues


def _select_task(
    job: JobStateMachine, phase: Phase, worker: Worker, now: float, only_local: bool
) -> Task | None:
    """Return the task of `phase` to launch on `worker`. Those that it has cached come first."""
    accepts_task = partial(is_eligible, job, worker, now)
    if task := phase.find_cached_task(worker.name, accepts_task):
        phase.restart_cache_wait(worker.name, now)
        return task
    return phase.find_pending_task(worker.host, only_local, accepts_task)


def _update_cache_waits(job: JobStateMachine, now: float) -> None:
    """Release the cached maps of `job` whose worker is lost, too small, or busy for too long."""
    maps, live = job.maps, job.pool.live
    if job.is_at_running_limit(maps):
        for name in maps.cache_waits:  # The limit delays them, and would on any other worker.
            maps.restart_cache_wait(name, now)
    maps.release_cached_tasks(lambda name: name in live and live[name].can_meet(maps.request), now)


def _list_candidates(pool: WorkerPool, queues: list[TaskQueue]) -> list[Worker]:
    """Return the workers on which a task of one of `queues` fits."""
    candidates: dict[str, Worker] = {}
    for _, phase in queues:
        if phase.request is DEFAULT_REQUEST:
            return list(pool.idle.values())
        candidates |= pool.get_fitting_workers(phase.request)
    return list(candidates.values())


def _filter_launchable(queues: list[TaskQueue]) -> list[TaskQueue]:
    return [
        (job, phase)
        for job, phase in queues
        if phase.pending_count
        and not job.is_finished
        and not (phase.running_limit and job.is_at_running_limit(phase))
    ]


def _has_pending_tasks(job: JobStateMachine) -> bool:
    return job.current_phase.pending_count > 0 and not job.is_finished


def _get_fair_share_key(queue: TaskQueue) -> tuple[float, int, float, float]:
    """Order by least share, then least recent usage, highest priority and earliest submission."""
    job, _ = queue
    return job.slot_share, job.recent_usage, -job.weight, job.added_at


def _try_reserve(job: JobStateMachine, phase: Phase, worker: Worker, now: float) -> bool:
    """Reserve the host of `worker`, where `phase` does not fit. Return whether it is reserved."""
    return (
        phase is job.current_phase  # An early reducer takes only what is free.
        and any(_has_eligible_task(job, phase, now, other) for other in worker.machine.workers)
        and reservations.reserve_host(phase, worker, len(job.pool.live), now)
    )


def _is_reserved(
    holders: list[JobStateMachine], job: JobStateMachine, phase: Phase, worker: Worker, now: float
) -> bool:
    """Return whether one of `holders` has reserved what `phase` of `job` needs on `worker`."""
    return any(
        reservations.is_binding(holder, job, now)
        and reservations.would_delay(phase.request, holder.current_phase.request, worker)
        for holder in holders
    )


def _has_eligible_task(job: JobStateMachine, phase: Phase, now: float, worker: Worker) -> bool:
    return worker.can_meet(phase.request) and bool(
        phase.find_pending_task(worker.host, False, partial(is_eligible, job, worker, now))
    )


def is_eligible(job: JobStateMachine, worker: Worker, now: float, task: Task) -> bool:
    """Return whether `task` may run on `worker`: none that could run it has a lower failure score.

    The comparison is relative, so a task still runs when every worker is blacklisted.
    """
    if now < task.backoff_until and worker.name in task.failed_workers:
        return False
    score = _compute_failure_score(job, worker, task, now)
    return not score or all(
        _compute_failure_score(job, other, task, now) >= score
        for other in job.pool.live.values()
        if other.can_meet(job.get_request(task))
    )


def _compute_failure_score(job: JobStateMachine, worker: Worker, task: Task, now: float) -> int:
    is_blacklisted = job.blacklist.is_blacklisted(
        worker.name, now
    ) or job.pool.blacklist.is_blacklisted(worker.name, now)
    return task.failed_workers.count(worker.name) + 2 * is_blacklisted


def _preempt_reducers(
    pool: WorkerPool, jobs: list[JobStateMachine], queues: list[TaskQueue], now: float
) -> None:
    """Kill the blocked reducers of `jobs` that keep the tasks of `queues` from running."""
    slot_count = -len(pool.stopping_attempt_ids)
    for job, phase in queues:
        if phase.request is not DEFAULT_REQUEST:
            is_candidate = partial(_has_eligible_task, job, phase, now)
            preemption.preempt_for_request(pool, jobs, phase, is_candidate, now)
        elif phase.running_limit:
            slot_count += min(phase.pending_count, job.count_allowed_launches(phase))
        else:
            slot_count += phase.pending_count
    preemption.preempt_for_slots(jobs, slot_count, now)
