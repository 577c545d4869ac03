"""Calls to the NameNode and the JobTracker, which are retried during a restart or a failover."""

import socket
from collections.abc import Callable, Iterator
from typing import TypeVar

import grpc

from ..common.cluster import home, lock_file
from ..common.cluster.credentials import COMMON_NAME
from ..common.cluster.discovery import Cluster, MasterRole, is_inside_task, split_address
from ..common.errors import UnreachableError, format_error
from ..common.rpc import channel as rpc
from ..common.rpc.retry import MAX_RPC_DELAY_SECONDS, call_with_retry
from . import local_cluster

RETRY_TIMEOUT_SECONDS = 120
# A cluster that has never answered is probably misconfigured, so that is reported quickly.
FIRST_CONTACT_TIMEOUT_SECONDS = 2
DIAGNOSIS_TIMEOUT_SECONDS = 2
MAX_FAILOVER_DELAY_SECONDS = 0.1  # Between retries. The channel itself waits for an election.

Reply = TypeVar("Reply")


class MasterClient:
    """The channel to the active master of one role, with the retry policy for its calls.

    While the master is unreachable, a call is retried for up to RETRY_TIMEOUT_SECONDS, so every
    call must be idempotent. On the local cluster, a user's client also restarts missing daemons,
    unless `howdah stop` stopped them.
    """

    def __init__(self, cluster: Cluster, role: MasterRole, *, auto_start: bool) -> None:
        """`auto_start` lets a call start the local cluster. Daemons and tasks never do."""
        self.addresses = tuple(cluster.get_masters(role).values())
        self.peer = f"the {role} at {' or '.join(self.addresses)}"
        if cluster.has_failover:
            from ..common.rpc.failover_channel import open_failover_channel

            self.channel = open_failover_channel(cluster, self.addresses)
            self._max_delay_seconds = MAX_FAILOVER_DELAY_SECONDS
        else:
            self.channel = rpc.open_client_channel(cluster, self.addresses[0])
            self._max_delay_seconds = MAX_RPC_DELAY_SECONDS
        self._cluster = cluster
        self._role = role
        self._required_roles = (
            local_cluster.STORAGE_ROLES if role == "NameNode" else lock_file.ROLES
        )
        self._auto_start = auto_start and not is_inside_task()
        self._has_connected = False

    def call_rpc(self, call: Callable[[], Reply]) -> Reply:
        """Run the idempotent RPC `call` with retries, and raise errors as its handler did."""
        if self._auto_start and not self._has_connected:
            self._prepare_first_call()
            self._has_connected = True
        return call_with_retry(
            call, self.peer, RETRY_TIMEOUT_SECONDS, self._on_outage, self._max_delay_seconds
        )

    def stream_rpc(self, start: Callable[[], Iterator[Reply]]) -> Iterator[Reply]:
        """Yield the replies of the streaming RPC `start`, and start it again after an outage.

        A stream that is started again may repeat replies, which the caller must recognize.
        """

        def open_stream() -> tuple[Reply | None, Iterator[Reply]]:
            replies = start()
            return next(replies, None), replies  # Errors surface at the first read.

        while True:
            first_reply, remaining_replies = self.call_rpc(open_stream)
            if first_reply is None:
                return
            yield first_reply
            try:
                yield from remaining_replies
                return
            except grpc.RpcError as rpc_error:
                error = rpc.translate_rpc_error(rpc_error, self.peer)
            if not isinstance(error, UnreachableError):
                raise error

    def check_serving(self) -> None:
        """Raise UnreachableError unless a master answers. During an election, a standby does."""
        method = rpc.ANY_MASTER_HEALTH_METHOD if self._cluster.has_failover else rpc.HEALTH_METHOD
        check_serving(self._cluster, self.channel, self.addresses, f"the {self._role}", method)

    def restart_dead_daemons(self) -> None:
        """Restart what a job on the local cluster needs, if this client may start daemons."""
        if self._auto_start and self._cluster.is_local:
            local_cluster.restart_dead_daemons()

    def _prepare_first_call(self) -> None:
        """Start the local cluster, or check that a remote master is serving."""
        if self._cluster.is_local:
            local_cluster.ensure_running(self._required_roles)
        else:
            self.check_serving()

    def _on_outage(self) -> None:
        """Before a retry, restart the local cluster's daemons, or raise if it was stopped."""
        if not self._cluster.is_local:
            return
        if home.was_stopped():
            raise UnreachableError(
                "The local cluster was stopped. `howdah start` starts it again, and resumes "
                "its unfinished jobs."
            )
        if self._auto_start:
            local_cluster.check_same_host()
            local_cluster.ensure_running(self._required_roles, unless_stopped=True)


def check_serving(
    cluster: Cluster,
    channel: grpc.Channel,
    addresses: tuple[str, ...],
    daemon: str,
    method: str = rpc.HEALTH_METHOD,
) -> None:
    """Raise UnreachableError, with the causes, unless `daemon` answers at one of `addresses`."""
    try:
        call_with_retry(
            lambda: rpc.check_health(channel, method), daemon, FIRST_CONTACT_TIMEOUT_SECONDS
        )
    except UnreachableError as error:
        if cluster.is_local:
            local_cluster.check_same_host()
        raise UnreachableError(
            "\n".join(
                f"Cannot reach {daemon} at {address}: {diagnose_unreachable(cluster, address)}"
                for address in addresses
            )
        ) from error


def diagnose_unreachable(cluster: Cluster, address: str) -> str:
    """Return why the daemon at `address` does not answer, and how to fix that.

    gRPC reports most causes with the same status, so this makes a TLS connection of its own.
    """
    import ssl  # Imported here to keep it out of the start-up of every command.

    if cluster.credentials is None:
        return "it is not running, or is suspended. `howdah stop; howdah start` restarts it."
    host, port = split_address(address, 0)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.set_alpn_protocols(["h2"])
    try:
        context.load_cert_chain(cluster.credentials)
        context.load_verify_locations(cluster.credentials)
    except ssl.SSLError:
        return f"{cluster.credentials} is damaged. Copy it again from a machine of the cluster."
    try:
        connection = socket.create_connection((host.strip("[]"), port), DIAGNOSIS_TIMEOUT_SECONDS)
    except OSError as error:
        return f"{format_error(error)}. Check that it runs, and the address in HADOOP_CONF_DIR."
    try:
        with connection, context.wrap_socket(connection, server_hostname=COMMON_NAME):
            return "it accepts the credentials but answers no call. See its log."
    except ssl.SSLCertVerificationError:
        return (
            f"it belongs to another cluster than the credentials in {cluster.credentials}. "
            "Use a copy of the file that its own machines have."
        )
    except TimeoutError:
        return "it accepts the connection but sends nothing. It may be suspended; check its host."
    except OSError:
        return "the server there is not Howdah. Check the address: Hadoop may use that port."
