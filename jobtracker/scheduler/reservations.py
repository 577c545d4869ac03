"""Reservations, which keep small requests from starving a large one.

Resources are released one small attempt at a time, so a large request might never find enough
free. When it does not fit on a worker that it has the first claim to, its phase reserves that
worker's host. Jobs that come later in the fair-share order then leave it the resources that it
needs, and may still use the others. A phase's reservations end at its next launch.

Reserved resources are idle, so a phase starts with few hosts. It gets more as it waits, because a
reserved host may be running a very long task.
"""

from .job import JobStateMachine
from .requests import Request
from .tasks import Phase
from .workers import Worker

INITIAL_WORKER_FRACTION = 0.1
QUOTA_INTERVAL_SECONDS = 10  # After each, a waiting phase may reserve as many hosts again.
# From this age, a reservation also binds the jobs that have had less recent usage.
MAX_DEFERRAL_SECONDS = 30


def reserve_host(phase: Phase, worker: Worker, worker_count: int, now: float) -> bool:
    """Reserve the host of `worker` for `phase` if its quota allows. Return whether it is."""
    if not phase.reserved_hosts:
        phase.reserved_at = now
    interval_count = 1 + int((now - phase.reserved_at) / QUOTA_INTERVAL_SECONDS)
    initial_quota = min(phase.pending_count, 1 + int(worker_count * INITIAL_WORKER_FRACTION))
    if len(phase.reserved_hosts) < initial_quota * interval_count:
        phase.reserved_hosts.add(worker.host)
    return worker.host in phase.reserved_hosts


def is_binding(holder: JobStateMachine, other: JobStateMachine, now: float) -> bool:
    """Return whether the job `other` must respect the reservations of `holder`.

    Comparing usage makes two jobs that cannot run together alternate in equal shares.
    """
    return (
        holder.recent_usage <= other.recent_usage
        or now - holder.current_phase.reserved_at >= MAX_DEFERRAL_SECONDS
    )


def would_delay(request: Request, reserved: Request, worker: Worker) -> bool:
    """Return whether launching `request` on `worker` would take resources that `reserved` needs."""
    free = worker.free_resources
    # An attempt that releases the missing memory or GPU releases a vcore with it.
    released_vcores = reserved.memory_mb > free.memory_mb or reserved.gpus > free.gpus
    needed = reserved._replace(vcores=reserved.vcores - released_vcores)
    if not worker.can_meet(reserved):  # It is for another worker, which shares only the memory.
        needed = Request(reserved.memory_mb, vcores=0)
    return any(
        amount and free_amount - amount < needed_amount
        for amount, free_amount, needed_amount in zip(request, free, needed, strict=True)
    )
