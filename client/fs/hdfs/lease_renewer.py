"""Leases, which prevent the deletion of blocks that are being read or written."""

import os
import threading
import weakref
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from typing import Self

import grpc

from ....common.errors import HowdahError
from ....common.rpc import forks
from ....common.rpc.retry import call_with_retry
from ....protos.generated.namenode_pb2 import LeaseIds
from ....protos.generated.namenode_pb2_grpc import NameNodeStub

RENEW_SECONDS = 15
RELEASE_TIMEOUT_SECONDS = 2


class Lease:
    """A lease that is renewed until it is released, forgotten or garbage-collected."""

    def __init__(self, renewer: "LeaseRenewer") -> None:
        self.id = os.urandom(16).hex()
        self._renewer = renewer

    def release(self) -> None:
        self._renewer.release_leases([self])

    def stop_renewal(self) -> None:
        """Stop renewing this lease, which the NameNode has already ended."""
        self._renewer.remove_lease(self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.release()


class LeaseRenewer:
    """Renews one client's leases from a timer thread.

    A failed renewal is not reported: an expired lease raises when its blocks are next used.
    """

    def __init__(self, stub: NameNodeStub) -> None:
        self._stub = stub
        self._reset_state()
        forks.register_after_fork(self, LeaseRenewer._reset_state)

    def _reset_state(self) -> None:
        """Start with no lease. A forked child neither renews nor releases its parent's."""
        self._active_leases: weakref.WeakSet[Lease] = weakref.WeakSet()
        self._lock = threading.Lock()
        self._timer: threading.Timer | None = None

    def create_lease(self) -> Lease:
        lease = Lease(self)
        with self._lock:
            self._active_leases.add(lease)
            if not self._timer:
                self._schedule_renewal()
        return lease

    def remove_lease(self, lease: Lease) -> bool:
        """Stop renewing `lease`, and return whether it was active."""
        with self._lock:
            was_active = lease in self._active_leases
            self._active_leases.discard(lease)
        return was_active

    def release_leases(self, leases: Iterable[Lease]) -> None:
        """End `leases` on the NameNode. If the call fails, they expire."""
        if ids := [lease.id for lease in leases if self.remove_lease(lease)]:
            with suppress(grpc.RpcError):
                self._stub.ReleaseLeases(LeaseIds(ids=ids), RELEASE_TIMEOUT_SECONDS)

    def close(self) -> None:
        with self._lock:
            leases = list(self._active_leases)
            if self._timer:
                self._timer.cancel()
        self.release_leases(leases)

    def _schedule_renewal(self) -> None:
        self._timer = threading.Timer(RENEW_SECONDS, self._renew_leases)
        self._timer.daemon = True
        self._timer.start()

    def _renew_leases(self) -> None:
        with self._lock:
            self._timer = None
            if not (ids := [lease.id for lease in self._active_leases]):
                return
            self._schedule_renewal()
        renew = partial(
            self._stub.RenewLeases, LeaseIds(ids=ids), RENEW_SECONDS, wait_for_ready=True
        )
        with suppress(HowdahError, OSError, ValueError):  # A closed channel raises ValueError.
            call_with_retry(renew, "the NameNode", RENEW_SECONDS)  # A failover fails the call.
