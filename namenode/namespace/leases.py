"""Lease expiry. The blocks that a lease pins are stored by `block_lifecycle.py`."""

import asyncio
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field

from ...common.asyncio_utils import Debouncer
from ...common.storage.database import Connection, Database
from . import block_lifecycle
from .database import log_write_failure


@dataclass
class _LeaseState:
    """The part of a lease that is kept in memory only."""

    idle_seconds: int = 0  # Counted in ticks, so that a system suspend expires no lease.
    upload_nodes: set[str] = field(default_factory=set)


class LeaseManager:
    """Releases each client lease that is idle for `timeout_seconds`, then calls `on_release`.

    After a restart or a failover, each stored lease gets a full timeout. Pipelines are not stored,
    so an upload that was open then is assumed to write to all of `node_names`.
    """

    def __init__(
        self,
        database: Database,
        timeout_seconds: int,
        node_names: Collection[str],
        on_release: Callable[[], None],
    ) -> None:
        self._database = database
        self._timeout_seconds = timeout_seconds
        self._on_release = on_release
        self._leases: dict[str, _LeaseState] = {}
        self._clock = Debouncer()
        with database.read_transaction() as db:
            uploads = set(block_lifecycle.list_upload_leases(db))
            for lease in block_lifecycle.list_expirable_leases(db):
                self.acquire_lease(lease, node_names if lease in uploads else ())

    def acquire_lease(self, lease: str, upload_nodes: Iterable[str] = ()) -> None:
        """Start or renew `lease`, and record that it may write to `upload_nodes`."""
        state = self._leases.setdefault(lease, _LeaseState())
        state.idle_seconds = 0
        state.upload_nodes.update(upload_nodes)
        self._clock.trigger()

    def renew_lease(self, lease: str) -> bool:
        """Renew `lease`, and return False if it has expired."""
        if is_held := lease in self._leases:
            self.acquire_lease(lease)
        return is_held

    def get_upload_nodes(self) -> set[str]:
        """Return the nodes that an open upload may still be writing to."""
        return {node for lease in self._leases.values() for node in lease.upload_nodes}

    def forget_lease(self, lease: str) -> None:
        """Stop tracking `lease`, whose pins the caller has removed."""
        self._leases.pop(lease, None)

    def release_leases(
        self,
        leases: Iterable[str],
        check_caller: Callable[[Connection], None] = lambda _: None,
        *,
        sync: bool = False,
    ) -> asyncio.Future[None]:
        """Remove the pins of `leases`, unless `check_caller` raises in the same transaction.

        The pins need no `sync`: the garbage collector syncs before any block is deleted.
        """
        lease_ids = list(leases)

        def remove_pins(db: Connection) -> None:
            check_caller(db)
            for lease in lease_ids:
                block_lifecycle.release_lease(db, lease)

        def on_commit(_: None) -> None:
            for lease in lease_ids:
                self.forget_lease(lease)
            self._on_release()

        return self._database.write(remove_pins, sync=sync, frees_space=True, committed=on_commit)

    async def run_expiry(self) -> None:
        await self._clock.tick_while(lambda: bool(self._leases), self._expire_idle_leases)

    def _expire_idle_leases(self) -> None:
        for lease in self._leases.values():
            lease.idle_seconds += 1
        expired = [
            name
            for name, state in self._leases.items()
            if state.idle_seconds >= self._timeout_seconds
        ]
        if expired:
            self.release_leases(expired).add_done_callback(log_write_failure)
