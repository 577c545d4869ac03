"""The state that all request handlers share."""

import time
from collections.abc import Callable, Iterable
from typing import TypeVar

from aiohttp import web

from ..client.connection import Connection
from ..client.failover_admin import FailoverAdmin, MasterStatus
from ..client.master_client import MasterClient
from ..common.cluster.discovery import MASTER_ROLES, MasterRole
from ..common.daemon import DaemonContext
from ..common.rpc.retry import call_with_retry
from ..protos.generated.admin_pb2_grpc import StorageAdminStub
from ..protos.generated.jobtracker_pb2 import JobTrackerOverview, OverviewRequest
from ..protos.generated.jobtracker_pb2_grpc import JobTrackerStub
from ..protos.generated.namenode_pb2 import DescribeRequest, StorageReport
from ..protos.generated.namenode_pb2_grpc import NameNodeStub
from .config import WebConfig
from .tokens import TokenManager

# Commands wait for a master to restart, but a page or a scrape must report the outage promptly.
RETRY_TIMEOUT_SECONDS = 1
FAILOVER_RETRY_TIMEOUT_SECONDS = 10  # Outlasts an election.
RPC_TIMEOUT_SECONDS = 30
PROBE_TIMEOUT_SECONDS = 1.5

Reply = TypeVar("Reply")


class Gateway:
    """The configuration, the token manager and the clients of both masters.

    All handlers use one instance, concurrently from worker threads. It never starts a daemon.
    """

    def __init__(self, daemon: DaemonContext, config: WebConfig) -> None:
        self.config = config
        self.cluster = daemon.cluster
        self.tokens = TokenManager(self.cluster.token)
        self.connection = Connection(daemon.properties, cluster=self.cluster, auto_start=False)
        self.files = self.connection.files
        self._jobtracker = MasterClient(self.cluster, "JobTracker", auto_start=False)
        self._namenode = MasterClient(self.cluster, "NameNode", auto_start=False)
        self.jobtracker = JobTrackerStub(self._jobtracker.channel)
        self.namenode = NameNodeStub(self._namenode.channel)
        self.storage_admin = StorageAdminStub(self._namenode.channel)
        self._failover_admin = FailoverAdmin(self.cluster) if self.cluster.has_failover else None

    def list_masters(self, roles: Iterable[MasterRole] = MASTER_ROLES) -> list[MasterStatus]:
        """Return the status of each master of `roles`, or nothing without failover."""
        admin = self._failover_admin
        return admin.list_masters(roles, PROBE_TIMEOUT_SECONDS) if admin else []

    def call_jobtracker(self, method: Callable[..., Reply], request: object) -> Reply:
        return _call_master(self._jobtracker, method, request, RPC_TIMEOUT_SECONDS)

    def call_namenode(self, method: Callable[..., Reply], request: object) -> Reply:
        return _call_master(self._namenode, method, request, RPC_TIMEOUT_SECONDS)

    def get_jobtracker_overview(
        self, timeout_seconds: float = RPC_TIMEOUT_SECONDS
    ) -> JobTrackerOverview:
        return _call_master(
            self._jobtracker, self.jobtracker.GetOverview, OverviewRequest(), timeout_seconds
        )

    def get_storage_report(
        self, timeout_seconds: float = RPC_TIMEOUT_SECONDS, blocks_at_risk: int = 0
    ) -> StorageReport:
        request = DescribeRequest(user=self.connection.user, blocks_at_risk=blocks_at_risk)
        return _call_master(self._namenode, self.namenode.Describe, request, timeout_seconds)


def _call_master(
    master: MasterClient, method: Callable[..., Reply], request: object, timeout_seconds: float
) -> Reply:
    """Call `method` with `request`, retrying briefly if `master` is unreachable."""
    deadline = time.monotonic() + timeout_seconds
    outlasts_election = (
        len(master.addresses) > 1 and timeout_seconds > FAILOVER_RETRY_TIMEOUT_SECONDS
    )
    return call_with_retry(
        lambda: method(request, timeout=deadline - time.monotonic()),
        master.peer,
        FAILOVER_RETRY_TIMEOUT_SECONDS if outlasts_election else RETRY_TIMEOUT_SECONDS,
    )


GATEWAY = web.AppKey("gateway", Gateway)
