"""The workers (TaskTrackers), their slots and resources, and the blacklist."""

from collections.abc import Set
from dataclasses import dataclass, field, replace
from operator import le

from ...protos.generated.worker_pb2 import TaskTrackerRegistration
from .requests import DEFAULT_REQUEST, Request
from .tasks import Attempt

BLACKLIST_THRESHOLD = 3
MIN_BLACKLIST_SECONDS = 30
MAX_BLACKLIST_SECONDS = 600
LOST_WORKER_RETENTION_SECONDS = 24 * 3600
# Workers that start together, or reconnect after a restart, register within this time.
REGISTRATION_SECONDS = 2.0
RECONNECTION_SECONDS = 60


class Blacklist:
    """The failures of each worker since its last success. Each failure source counts once."""

    def __init__(self) -> None:
        self._failure_sources: dict[str, set[str]] = {}
        self._blacklisted_until: dict[str, float] = {}

    def add_failure(self, worker: str, source: str, now: float) -> None:
        """Count `source` against `worker`. Past the threshold, each doubles the blacklist time."""
        if self.is_blacklisted(worker, now):
            return
        sources = self._failure_sources.setdefault(worker, set())
        sources.add(source)
        if (repeat_count := len(sources) - BLACKLIST_THRESHOLD) >= 0:
            seconds = min(MIN_BLACKLIST_SECONDS * 2**repeat_count, MAX_BLACKLIST_SECONDS)
            self._blacklisted_until[worker] = now + seconds

    def clear_failures(self, worker: str) -> None:
        if self._failure_sources.pop(worker, None):
            self._blacklisted_until.pop(worker, None)

    def is_blacklisted(self, worker: str, now: float) -> bool:
        return worker in self._blacklisted_until and now < self._blacklisted_until[worker]


@dataclass(slots=True, eq=False)
class Host:
    """The live workers of one machine, which share its memory."""

    workers: list["Worker"] = field(default_factory=list)
    reserved_memory_mb: int = 0


@dataclass(slots=True, eq=False)
class Worker:
    """The scheduler's view of one TaskTracker."""

    name: str
    host: str = ""
    address: str = ""
    slots: int = 0
    alive: bool = False
    state_changed_at: float = 0.0
    # By attempt id. None stands for a stale attempt that a registering worker was running.
    busy_slots: dict[str, Attempt | None] = field(default_factory=dict)
    syncing_attempt_ids: set[str] = field(default_factory=set)  # A subset of `busy_slots`.
    success_count: int = 0
    failure_count: int = 0
    capacity: Request = DEFAULT_REQUEST
    machine: Host = field(default_factory=Host)
    # By attempt id, for those of `busy_slots` whose request is not the default.
    allocations: dict[str, Request] = field(default_factory=dict)
    extra_vcores: int = 0  # Of `allocations`, beyond the one that comes with each slot.
    reserved_gpus: int = 0
    usable_slots: int = 0  # `slots`, or fewer if `extra_vcores` leaves them without a vcore.

    @property
    def used_slot_count(self) -> int:
        """The attempts, without up to one per slot that only waits for its output to sync."""
        if not self.syncing_attempt_ids:
            return len(self.busy_slots)
        return len(self.busy_slots) - min(len(self.syncing_attempt_ids), self.slots)

    @property
    def free_resources(self) -> Request:
        return Request(
            max(0, self.capacity.memory_mb - self.machine.reserved_memory_mb),
            self.capacity.vcores - self.extra_vcores - self.used_slot_count,
            max(0, self.capacity.gpus - self.reserved_gpus),
        )

    def can_meet(self, request: Request) -> bool:
        """Return whether `request` would fit if nothing else were running."""
        return request is DEFAULT_REQUEST or all(map(le, request, self.capacity))

    def can_fit(self, request: Request) -> bool:
        """Return whether an attempt with `request` can be launched now."""
        memory_mb, vcores, gpus = request
        capacity, used_slot_count = self.capacity, self.used_slot_count
        return (
            used_slot_count < self.slots
            and used_slot_count + self.extra_vcores + vcores <= capacity.vcores
            and (not memory_mb or self.machine.reserved_memory_mb + memory_mb <= capacity.memory_mb)
            and (not gpus or self.reserved_gpus + gpus <= capacity.gpus)
        )

    def would_fit(self, request: Request, released_ids: Set[str]) -> bool:
        """Return whether `request` would fit after the attempts in `released_ids` had ended."""
        remaining = replace(
            self,
            machine=Host(),
            busy_slots={id: a for id, a in self.busy_slots.items() if id not in released_ids},
            syncing_attempt_ids=self.syncing_attempt_ids - released_ids,
        )
        for worker in self.machine.workers:
            for attempt_id, allocation in worker.allocations.items():
                if attempt_id not in released_ids:
                    remaining.machine.reserved_memory_mb += allocation.memory_mb
                elif worker is self:
                    remaining.extra_vcores -= allocation.vcores - 1
                    remaining.reserved_gpus -= allocation.gpus
        return remaining.can_fit(request)

    def add_reserved(self, request: Request, sign: int) -> None:
        """Add `request` to the reserved totals if `sign` is 1, or subtract it if `sign` is -1."""
        memory_mb, vcores, gpus = request
        self.machine.reserved_memory_mb += sign * memory_mb
        self.reserved_gpus += sign * gpus
        if vcores > 1:
            self.extra_vcores += sign * (vcores - 1)
            self.usable_slots = min(self.slots, self.capacity.vcores - self.extra_vcores)


class WorkerPool:
    """All workers by name. `idle` is a subset of `live`, which is a subset of `known`."""

    def __init__(self) -> None:
        self.known: dict[str, Worker] = {}
        self.live: dict[str, Worker] = {}
        self.idle: dict[str, Worker] = {}  # With a free slot; the longest unused first.
        self.stopping_attempt_ids: set[str] = set()  # Killed, but still in their slots.
        self.blacklist = Blacklist()  # Its failure sources are jobs.
        self.slots = 0
        self.hosts: dict[str, Host] = {}
        self._memory_mb = 0  # The sum over the live workers.
        self._last_registered_at = 0.0
        # For each request in use, the subset of `idle` on which it fits.
        self._fitting: dict[Request, dict[str, Worker]] = {}

    def is_settled(self, now: float) -> bool:
        """Return whether there are live workers, and no more are expected to register shortly."""
        return bool(self.live) and now - self._last_registered_at >= REGISTRATION_SECONDS

    def can_meet(self, request: Request) -> bool:
        return any(worker.can_meet(request) for worker in self.live.values())

    def get_fitting_workers(self, request: Request) -> dict[str, Worker]:
        """Return the workers on which `request` fits now, by name. The result is read-only."""
        if request is DEFAULT_REQUEST:
            return self.idle
        if request not in self._fitting:
            self._fitting[request] = {n: w for n, w in self.idle.items() if w.can_fit(request)}
        return self._fitting[request]

    def clear_request_indexes(self) -> None:
        """Stop indexing the workers by request. An index in use is rebuilt on demand."""
        self._fitting.clear()

    def compute_slot_cost(self, request: Request) -> float:
        """Return the dominant share of the cluster's vcores or memory in `request`, in slots."""
        return max(request.vcores, request.memory_mb * self.slots / (self._memory_mb or 1))

    def restore_worker(self, name: str, host: str, slot_count: int, lost_at: float) -> None:
        """Add a worker from before a restart. It is listed as lost until it registers."""
        self.known[name] = Worker(name, host, slots=slot_count, state_changed_at=lost_at)

    def list_recently_lost(self, now: float) -> set[str]:
        """Return the workers that are probably reconnecting, such as those live at a restart."""
        return {
            name
            for name, worker in self.known.items()
            if not worker.alive and now - worker.state_changed_at < RECONNECTION_SECONDS
        }

    def register_worker(self, registration: TaskTrackerRegistration, now: float) -> Worker:
        """Mark the worker in `registration` as live, with all its slots free."""
        worker = self.known.setdefault(registration.name, Worker(registration.name))
        worker.host, worker.address, worker.slots = (
            registration.host,
            registration.address,
            registration.slots,
        )
        worker.alive, worker.state_changed_at = True, now
        self.live[worker.name] = self.idle[worker.name] = worker
        self.slots += worker.slots
        vcores = max(registration.vcores, worker.slots)
        worker.capacity = Request(registration.memory_mb, vcores, registration.gpus)
        worker.usable_slots = worker.slots
        worker.machine = self.hosts.setdefault(worker.host, Host())
        worker.machine.workers.append(worker)
        self._memory_mb += worker.capacity.memory_mb
        self._last_registered_at = now
        self.clear_request_indexes()
        return worker

    def remove_worker(self, worker: Worker, now: float) -> None:
        """Mark `worker` as lost, and drop the workers that were lost before the retention time."""
        worker.alive, worker.state_changed_at = False, now
        self.stopping_attempt_ids.difference_update(worker.busy_slots)
        worker.busy_slots, worker.syncing_attempt_ids = {}, set()
        del self.live[worker.name]
        self.idle.pop(worker.name, None)
        self.slots -= worker.slots
        while worker.allocations:
            worker.add_reserved(worker.allocations.popitem()[1], -1)
        worker.machine.workers.remove(worker)
        if not worker.machine.workers:
            del self.hosts[worker.host]
        self._memory_mb -= worker.capacity.memory_mb
        self.clear_request_indexes()
        self.known = {
            name: other
            for name, other in self.known.items()
            if other.alive or now - other.state_changed_at < LOST_WORKER_RETENTION_SECONDS
        }

    def record_success(self, name: str) -> None:
        self.live[name].success_count += 1
        self.blacklist.clear_failures(name)

    def record_failure(self, name: str) -> None:
        self.live[name].failure_count += 1

    def mark_stopping(self, attempt_id: str) -> None:
        self.stopping_attempt_ids.add(attempt_id)

    def acquire_slot(
        self, worker: Worker, attempt_id: str, attempt: Attempt | None, request: Request
    ) -> None:
        """Assign a slot of `worker` and `request` to `attempt_id`. `worker` goes last in `idle`."""
        worker.busy_slots[attempt_id] = attempt
        if request is not DEFAULT_REQUEST:
            worker.allocations[attempt_id] = request
            worker.add_reserved(request, 1)
        self.idle.pop(worker.name, None)
        for fitting in self._fitting.values():
            fitting.pop(worker.name, None)
        self._update_indexes(worker)

    def mark_syncing(self, worker: Worker, attempt_id: str) -> None:
        """Let another attempt use the slot of `attempt_id`, which is still running on `worker`."""
        worker.syncing_attempt_ids.add(attempt_id)
        self._update_indexes(worker)

    def release_slot(self, worker: Worker, attempt_id: str) -> Attempt | None:
        """Free the slot and resources of `attempt_id`, and return its attempt if that is known."""
        attempt = worker.busy_slots.pop(attempt_id, None)
        if attempt_id in worker.allocations:
            worker.add_reserved(worker.allocations.pop(attempt_id), -1)
        self.stopping_attempt_ids.discard(attempt_id)
        worker.syncing_attempt_ids.discard(attempt_id)
        self._update_indexes(worker)
        return attempt

    def _update_indexes(self, worker: Worker) -> None:
        """Add `worker` to `idle` if it has a free slot, and index its host's workers by request."""
        if worker.used_slot_count < worker.usable_slots:
            self.idle[worker.name] = worker
        for request, fitting in self._fitting.items():
            for other in worker.machine.workers:
                if other.can_fit(request):
                    fitting[other.name] = other
                else:
                    fitting.pop(other.name, None)
