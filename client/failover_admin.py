"""The client of the masters' `Failover` service: who is active, and planned failovers."""

from collections.abc import Iterable
from typing import Literal, NamedTuple, Self

import grpc

from ..common.cluster.discovery import MASTER_ROLES, Cluster, MasterRole
from ..common.errors import HowdahError, UnreachableError, UsageError
from ..common.rpc import channel as rpc
from ..common.rpc.failover_channel import PROBE_TIMEOUT_SECONDS, read_probe, start_probe
from ..common.rpc.retry import Backoff
from ..protos.generated.failover_pb2 import MasterState, MasterStateRequest
from ..protos.generated.failover_pb2_grpc import FailoverStub
from .master_client import diagnose_unreachable

POLL_INTERVAL_SECONDS = 0.02
# The active master learns of its standby's state through etcd, a little after the standby does.
YIELD_TIMEOUT_SECONDS = 3
TAKEOVER_TIMEOUT_SECONDS = 60

ServiceState = Literal["active", "standby", "initializing", "unreachable"]
SERVICE_STATES: dict[int, ServiceState] = {
    MasterState.ACTIVE: "active",
    MasterState.STANDBY: "standby",
}


class MasterStatus(NamedTuple):
    """The state of one master, as it reports it."""

    role: MasterRole
    service_id: str
    address: str
    state: ServiceState
    epoch: int = 0  # Set only while it is active.
    lag_entries: int | None = None  # The commits that it has yet to apply, if it answered.
    problem: str = ""  # Why it can neither serve nor take over.

    @property
    def is_healthy(self) -> bool:
        return self.state in ("active", "standby") and not self.problem

    @property
    def is_serving(self) -> bool:
        return self.state == "active" and not self.problem

    def format_state(self) -> str:
        """Return the state in words, with the lag of a master that follows the log."""
        if self.state == "active" or self.lag_entries is None:
            return self.state
        unit = "entry" if self.lag_entries == 1 else "entries"
        return f"{self.state}, {self.lag_entries} {unit} behind"


class FailoverAdmin:
    """Reports on the masters of `cluster`, which must have failover. It is thread-safe."""

    def __init__(self, cluster: Cluster) -> None:
        if not cluster.has_failover:
            raise HowdahError(
                f"HA is not enabled for {cluster.uri}. `howdah init` with --etcd turns it on."
            )
        self._cluster = cluster
        self._channels = {
            address: rpc.open_client_channel(cluster, address)
            for address in (*cluster.namenodes, *cluster.jobtrackers)
        }

    def list_masters(
        self,
        roles: Iterable[MasterRole] = MASTER_ROLES,
        timeout_seconds: float = PROBE_TIMEOUT_SECONDS,
    ) -> list[MasterStatus]:
        """Return the status of each master of `roles`. They are probed concurrently."""
        probes = [
            (role, service_id, address, start_probe(self._channels[address], timeout_seconds))
            for role in roles
            for service_id, address in self._cluster.get_masters(role).items()
        ]
        return [
            _build_status(role, service_id, address, read_probe(probe))
            for role, service_id, address, probe in probes
        ]

    def get_master(self, role: MasterRole, service_id: str) -> MasterStatus:
        """Return the status of the master `service_id` of `role`."""
        address = self._get_address(role, service_id)
        state = read_probe(start_probe(self._channels[address]))
        return _build_status(role, service_id, address, state)

    def diagnose_master(self, status: MasterStatus) -> str:
        """Return why the master with `status` is not healthy, or "" if it is."""
        if status.state == "unreachable":
            return diagnose_unreachable(self._cluster, status.address)
        if status.state == "initializing" and not status.problem:
            return "it is still starting, or copying the database from etcd."
        return status.problem

    def check_health(self, role: MasterRole, service_id: str) -> MasterStatus:
        """Return the status of `service_id`, or raise unless it serves or could take over."""
        status = self.get_master(role, service_id)
        if not status.is_healthy:
            raise HowdahError(
                f"The {role} {service_id} at {status.address} is not healthy: "
                f"{self.diagnose_master(status)}"
            )
        return status

    def fail_over(self, role: MasterRole, source_id: str, target_id: str) -> None:
        """Make `target_id` the active master of `role` instead of `source_id`, and wait for that.

        Nothing changes if `target_id` is already active, or is not ready to take over.
        """
        source_address = self._get_address(role, source_id)
        if source_id == target_id:
            raise UsageError(f"Cannot fail over from {source_id} to itself. Name the other master.")
        if self.check_health(role, target_id).is_serving:
            return
        self._request_yield(source_address, f"the {role} {source_id}")
        backoff = Backoff(POLL_INTERVAL_SECONDS, timeout_seconds=TAKEOVER_TIMEOUT_SECONDS)
        while not (status := self.get_master(role, target_id)).is_serving:
            if not backoff.wait():
                cause = self.diagnose_master(status) or "see its log."
                raise HowdahError(
                    f"The {role} {target_id} is {status.state}, not active, after "
                    f"{TAKEOVER_TIMEOUT_SECONDS} s: {cause}"
                )

    def close(self) -> None:
        for channel in self._channels.values():
            channel.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _get_address(self, role: MasterRole, service_id: str) -> str:
        addresses = self._cluster.get_masters(role)
        if service_id not in addresses:
            raise UsageError(f"No {role} has the id {service_id!r}. Use {' or '.join(addresses)}.")
        return addresses[service_id]

    def _request_yield(self, address: str, peer: str) -> None:
        """Ask the master `peer` at `address` to give up its lease."""
        stub = FailoverStub(self._channels[address])
        backoff = Backoff(POLL_INTERVAL_SECONDS, timeout_seconds=YIELD_TIMEOUT_SECONDS)
        while True:
            try:
                stub.YieldLeadership(MasterStateRequest(), timeout=PROBE_TIMEOUT_SECONDS)
            except grpc.RpcError as rpc_error:
                error = rpc.translate_rpc_error(rpc_error, peer)
                if isinstance(error, UnreachableError):
                    return  # It has yielded without a reply, or is down and its lease will expire.
                if not backoff.wait():
                    raise error from None
            else:
                return


def _build_status(
    role: MasterRole, service_id: str, address: str, state: MasterState | None
) -> MasterStatus:
    if state is None:
        return MasterStatus(role, service_id, address, "unreachable")
    name = SERVICE_STATES.get(state.role, "initializing")
    problem = state.problem
    if not state.id and not problem:
        problem = "it runs without etcd. Restart it with this configuration."
    return MasterStatus(role, service_id, address, name, state.epoch, state.lag_entries, problem)
