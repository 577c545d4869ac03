"""A master's lease in etcd, renewed on a thread so that a busy event loop does not lose it."""

import logging
import threading
from collections.abc import Callable
from contextlib import suppress

from ....protos.generated.failover_pb2 import MasterState
from .decision import get_peer_position, is_ahead
from .etcd import EtcdClient, EtcdError, read_clock
from .log_store import LogStore, Snapshot

log = logging.getLogger(__name__)

RENEWAL_INTERVAL_SECONDS = 0.25
RETRY_DELAY_SECONDS = 0.05
# The part of a lease that its holder relies on. The rest allows for clocks of different speeds.
TRUSTED_FRACTION = 0.9


class LeaseKeeper:
    """Renews a lease of `lease_seconds`, and publishes `get_state()` under it, until `ended`.

    It calls `end_term` with the reason if the leader key is lost or etcd has lost data.
    """

    def __init__(
        self,
        etcd: EtcdClient,
        store: LogStore,
        lease_seconds: int,
        get_state: Callable[[], MasterState],
        end_term: Callable[[str], None],
        ended: threading.Event,
    ) -> None:
        self._etcd, self._store, self._lease_seconds = etcd, store, lease_seconds
        self._get_state, self._end_term, self._ended = get_state, end_term, ended
        self._published: MasterState | None = None
        self._valid_until = 0.0
        self._has_led = False
        self.lease_id = 0
        self.snapshot: Snapshot | None = None
        self.last_error = "no member has answered yet"
        # Held for a renewal, so that a campaign never uses a lease that is being replaced.
        self._lock = threading.Lock()

    @property
    def is_valid(self) -> bool:
        """Whether the lease certainly still exists, with the leader key if this master has it."""
        return read_clock() < self._valid_until and not self._ended.is_set()

    def run_renewals(self) -> None:
        """Renew the lease until the term ends, and then release it."""
        while not self._ended.is_set():
            try:
                with self._lock:
                    self._renew_lease()
                self._publish_state()
            except EtcdError as error:
                self.last_error = str(error)
                self._ended.wait(RETRY_DELAY_SECONDS)
            else:
                self._ended.wait(RENEWAL_INTERVAL_SECONDS)
        self._release_lease()

    def campaign(self) -> Snapshot | None:
        """Try to take the leader key. If this master has it, return the state after that."""
        with self._lock:
            if not self.lease_id:
                return None
            self._store.request_leadership(self.lease_id)
            snapshot = self._store.read_snapshot()
            self._has_led = self.is_leader(snapshot)
            return snapshot if self._has_led else None

    def is_leader(self, snapshot: Snapshot) -> bool:
        return snapshot.leader is not None and snapshot.leader.value == self._store.leader_token

    def _release_lease(self) -> None:
        """Delete this master's keys at once, so that the other one need not wait."""
        for _ in range(2):
            with suppress(EtcdError):  # The lease then expires.
                if self.lease_id:
                    self._etcd.revoke_lease(self.lease_id)
                return

    def _renew_lease(self) -> None:
        if not self.lease_id:
            self.lease_id, self._published = self._etcd.grant_lease(self._lease_seconds), None
        start = read_clock()
        seconds = self._etcd.renew_lease(self.lease_id)
        # A member that has lost its quorum may still confirm a renewal, but not a read.
        previous, snapshot = self.snapshot, self._store.read_snapshot()
        self.snapshot = snapshot
        if previous and snapshot.revision < previous.revision:
            self._end_term("etcd was wiped or restored.")
        elif self._has_led and not (seconds and self.is_leader(snapshot)):
            self._end_term("This master has lost its lease in etcd.")
        elif self._has_led and self._is_superseded(snapshot):
            self._end_term("The other master has changes that the log in etcd lacks.")
        elif seconds:
            self._valid_until = start + TRUSTED_FRACTION * seconds
        else:
            self.lease_id = 0

    def _is_superseded(self, snapshot: Snapshot) -> bool:
        peer, state = get_peer_position(snapshot.log), self._get_state()
        # A master that is about to seed the log may be ahead of it too.
        local = state.position if state.HasField("position") else None
        return is_ahead(peer, snapshot.log.head) and is_ahead(peer, local)

    def _publish_state(self) -> None:
        state = self._get_state()
        if self.lease_id and state != self._published:
            self._store.publish_state(state, self.lease_id)
            self._published = state
