"""A blocking, thread-safe etcd client that moves to the next member when one fails."""

import time
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

import grpc

from ....protos.generated import etcd_pb2 as pb
from ....protos.generated.etcd_pb2_grpc import KVStub, LeaseStub
from ...errors import UnreachableError
from ...rpc import channel as rpc
from .config import ReplicationConfig

Reply = TypeVar("Reply")

PROBE_TIMEOUT_SECONDS = 0.5  # For small reads and renewals, which involve no disk.
TRANSFER_TIMEOUT_SECONDS = 2.0
# Without this, a member that has lost its quorum lets calls wait instead of rejecting them.
REQUIRE_LEADER = (("hasleader", "true"),)


class EtcdError(UnreachableError):
    """A call to etcd failed. It may or may not have taken effect."""


class _Member(NamedTuple):
    target: str
    channel: grpc.Channel
    kv: KVStub
    leases: LeaseStub


class EtcdClient:
    """Each method makes one call, and raises EtcdError if that fails. Reads are linearizable."""

    def __init__(self, config: ReplicationConfig) -> None:
        self._members = []
        for target, uses_tls in config.endpoints:
            # etcd closes a connection that pings more often than every 5 s, so only calls time out.
            options = [option for option in rpc.CHANNEL_OPTIONS if "keepalive" not in option[0]]
            if uses_tls and config.tls:
                tls = grpc.ssl_channel_credentials(*config.tls)
                channel = grpc.secure_channel(f"dns:///{target}", tls, options)
            else:
                channel = grpc.insecure_channel(f"dns:///{target}", options)
            self._members.append(_Member(target, channel, KVStub(channel), LeaseStub(channel)))
        self._index = 0

    def read_range(
        self, start: bytes, end: bytes = b"", limit: int = 0, *, is_small: bool = False
    ) -> pb.RangeResponse:
        """Return up to `limit` keys from `start` to before `end`, or without `end` only `start`."""
        request = pb.RangeRequest(key=start, range_end=end, limit=limit)
        timeout = PROBE_TIMEOUT_SECONDS if is_small else TRANSFER_TIMEOUT_SECONDS
        return self._call(lambda member: member.kv.Range(request, timeout, REQUIRE_LEADER))

    def run_transaction(
        self,
        conditions: Sequence[pb.Compare],
        success: Sequence[pb.RequestOp],
        failure: Sequence[pb.RequestOp] = (),
    ) -> pb.TxnResponse:
        request = pb.TxnRequest(compare=conditions, success=success, failure=failure)
        return self._call(
            lambda member: member.kv.Txn(request, TRANSFER_TIMEOUT_SECONDS, REQUIRE_LEADER)
        )

    def compact_history(self, revision: int) -> None:
        """Let etcd reuse the space of the values that were replaced or deleted by `revision`."""
        request = pb.CompactionRequest(revision=revision)
        self._call(lambda member: member.kv.Compact(request, TRANSFER_TIMEOUT_SECONDS))

    def grant_lease(self, seconds: int) -> int:
        request = pb.LeaseGrantRequest(ttl=seconds)
        return self._call(
            lambda member: member.leases.LeaseGrant(
                request, TRANSFER_TIMEOUT_SECONDS, REQUIRE_LEADER
            )
        ).id

    def renew_lease(self, lease_id: int) -> int:
        """Return the seconds for which `lease_id` now lasts, which is 0 if it had expired."""

        def renew(member: _Member) -> int:
            requests = iter([pb.LeaseRequest(id=lease_id)])
            replies = member.leases.LeaseKeepAlive(requests, PROBE_TIMEOUT_SECONDS, REQUIRE_LEADER)
            if (reply := next(replies, None)) is None:
                raise EtcdError(f"etcd at {member.target} did not answer a lease renewal.")
            replies.cancel()
            return max(reply.ttl, 0)

        return self._call(renew)

    def revoke_lease(self, lease_id: int) -> None:
        request = pb.LeaseRequest(id=lease_id)
        self._call(lambda member: member.leases.LeaseRevoke(request, PROBE_TIMEOUT_SECONDS))

    def close(self) -> None:
        for member in self._members:
            member.channel.close()

    def _call(self, call: Callable[[_Member], Reply]) -> Reply:
        index = self._index
        member = self._members[index]
        try:
            return call(member)
        except grpc.RpcError as error:
            if self._index == index:  # Another thread may have moved on already.
                self._index = (index + 1) % len(self._members)
            raise EtcdError(f"etcd at {member.target} failed a call: {error.details()}") from None


def read_clock() -> float:
    """Return monotonic seconds, including those for which the machine was suspended."""
    return time.clock_gettime(getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC))


def get_prefix_end(prefix: bytes) -> bytes:
    """Return the first key after all that start with `prefix`."""
    return prefix[:-1] + bytes([prefix[-1] + 1])


def make_put(key: bytes, value: bytes, lease_id: int = 0) -> pb.RequestOp:
    return pb.RequestOp(request_put=pb.PutRequest(key=key, value=value, lease=lease_id))


def make_get(key: bytes) -> pb.RequestOp:
    return pb.RequestOp(request_range=pb.RangeRequest(key=key))


def make_delete(start: bytes, end: bytes = b"") -> pb.RequestOp:
    return pb.RequestOp(request_delete_range=pb.DeleteRangeRequest(key=start, range_end=end))


def require_value(key: bytes, value: bytes | None) -> pb.Compare:
    """Return the condition that `key` has `value`, or for None that it does not exist."""
    if value is None:
        return pb.Compare(target=pb.Compare.CREATE, key=key, create_revision=0)
    return pb.Compare(target=pb.Compare.VALUE, key=key, value=value)
