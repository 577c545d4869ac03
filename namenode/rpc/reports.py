"""The storage report: capacity, DataNode states and replication health."""

import heapq
from collections import Counter

from ... import __version__
from ...common.storage.database import Database
from ...protos.generated import namenode_pb2 as pb
from ...protos.generated.files_pb2 import Block
from ..blockmanager.blocks_map import ReplicaSet
from ..blockmanager.datanodes import DataNodeDescriptor
from ..blockmanager.driver import DataNodeManager
from ..config import NameNodeConfig
from ..namespace import block_lifecycle, cluster_state, inodes, job_commit
from ..namespace.database import Transaction
from ..namespace.inodes import get_time_ms
from ..namespace.leases import LeaseManager
from ..namespace.permissions import resolve_user
from ..registrations import RegistrationTable

MAX_BLOCKS_AT_RISK = 1000


class ReplicationHealth:
    """Evaluates replica sets against the node states at the time of its construction."""

    def __init__(self, datanodes: DataNodeManager) -> None:
        self._datanodes = datanodes
        nodes = datanodes.nodes.values()
        self._live_nodes = {node.name for node in nodes if node.is_live}
        # A dead node counts until it is removed: the cluster is degraded, not smaller.
        self._cluster_size = max(1, sum(not node.decommissioning for node in nodes))

    def count_live_replicas(self, replicas: ReplicaSet) -> int:
        return len(self._live_nodes.intersection(replicas.valid))

    def get_target_replicas(self, replicas: ReplicaSet) -> int:
        """Return the replication factor, limited to the number of nodes."""
        return min(replicas.replication, self._cluster_size)

    def is_at_risk(self, replicas: ReplicaSet) -> bool:
        return self.count_live_replicas(replicas) < self.get_target_replicas(replicas)

    def describe_block(self, block: bytes, length: int) -> pb.FsckBlock:
        replicas = self._datanodes.block_manager.blocks_map.get(block) or ReplicaSet(0)
        return pb.FsckBlock(
            block=Block(
                id=block, length=length, replicas=self._datanodes.get_live_locations(replicas.valid)
            ),
            corrupt_replicas=len(replicas.corrupt),
            target_replicas=self.get_target_replicas(replicas),
        )


class StorageReporter:
    """Builds the report behind `dfsadmin -report`, the web UI and the metrics."""

    def __init__(
        self,
        database: Database,
        config: NameNodeConfig,
        datanodes: DataNodeManager,
        registrations: RegistrationTable,
        leases: LeaseManager,
        term_epoch: int,
    ) -> None:
        self._database = database
        self._config = config
        self._datanodes = datanodes
        self._registrations = registrations
        self._leases = leases
        self._term_epoch = term_epoch
        self._started_ms = get_time_ms()

    def build_report(self, request: pb.DescribeRequest) -> pb.StorageReport:
        """Return the current report, which names up to `request.blocks_at_risk` blocks."""
        block_manager = self._datanodes.block_manager
        with self._database.read_transaction() as db:
            state = cluster_state.read_state(db)
            open_uploads, leased_job_count = (
                len(block_lifecycle.list_upload_leases(db)),
                len(job_commit.list_leased_jobs(db)),
            )
            newer = self._registrations.find_newer_checkpoints(db)
        report = pb.StorageReport(
            cluster_id=state.cluster_id,
            version=__version__,
            safe_mode=block_manager.safe_mode,
            starting=block_manager.is_starting,
            caller_is_superuser=resolve_user(request.user, self._config).is_superuser,
            pending_replications=sum(
                command.is_fetch
                for command in block_manager.replication_monitor.pending_commands.values()
            ),
            open_uploads=open_uploads,
            leased_jobs=leased_job_count,
            checkpoint_ms=self._registrations.get_newest_checkpoint_serial(),
            started_ms=self._started_ms,
            term_epoch=self._term_epoch,
            default_replication=self._config.replication,
            rejected_nodes=self._registrations.list_foreign_nodes(),
            wiped=self._registrations.is_wiped,
            newer_checkpoint_nodes=[registration.location.node for registration in newer],
            files=state.file_count,
            directories=state.directory_count,
            usage=pb.DiskUsage(),
        )
        _count_blocks(self._datanodes, self._leases.get_upload_nodes(), report)
        if limit := min(request.blocks_at_risk, MAX_BLOCKS_AT_RISK):
            with self._database.read_transaction() as db:
                report.at_risk.extend(_list_blocks_at_risk(db, self._datanodes, limit))
        return report


def _count_blocks(
    datanodes: DataNodeManager, upload_nodes: set[str], report: pb.StorageReport
) -> None:
    """Add the block counts and the nodes to `report`.

    A node in `upload_nodes` may still receive blocks, so it is not decommissioned yet.
    """
    health = ReplicationHealth(datanodes)
    block_counts: Counter[str] = Counter()
    for replicas, count in datanodes.block_manager.blocks_map.count_by_replica_set():
        block_counts.update(dict.fromkeys(replicas.valid, count))
        if replicas.replication:
            live_count = health.count_live_replicas(replicas)
            report.blocks += count
            report.missing_blocks += count * (not live_count)
            report.under_replicated_blocks += count * (
                0 < live_count < health.get_target_replicas(replicas)
            )
            report.blocks_with_corrupt_replicas += count * bool(replicas.corrupt)
    for name, node in sorted(datanodes.nodes.items()):
        is_decommissioned = (
            node.decommissioning
            and node.is_live
            and not block_counts[name]
            and name not in upload_nodes
        )
        report.nodes.append(_describe_node(node, block_counts[name], is_decommissioned))
        if node.is_live:
            report.usage.capacity += node.usage.capacity
            report.usage.used += node.usage.used
            report.usage.available += node.usage.available


def _describe_node(
    node: DataNodeDescriptor, blocks: int, is_decommissioned: bool
) -> pb.DataNodeReport:
    return pb.DataNodeReport(
        location=node.location,
        rack=node.rack,
        state=pb.DataNodeReport.State.ValueType(node.state),
        decommissioning=node.decommissioning,
        decommissioned=is_decommissioned,
        usage=node.usage,
        blocks=blocks,
        unknown_blocks=len(node.unknown_blocks),
        last_contact_ms=get_time_ms() if node.is_live else node.last_contact_ms,
    )


def _list_blocks_at_risk(
    db: Transaction, datanodes: DataNodeManager, limit: int
) -> list[pb.BlockAtRisk]:
    """Return up to `limit` under-replicated blocks with their paths, fewest replicas first."""
    health, blocks_map = ReplicationHealth(datanodes), datanodes.block_manager.blocks_map
    blocks = heapq.nsmallest(
        limit,
        blocks_map.select_blocks(health.is_at_risk),
        key=lambda block: health.count_live_replicas(blocks_map.get(block) or ReplicaSet(0)),
    )
    at_risk = []
    for block in blocks:
        if path_and_length := inodes.find_block_file(db, block):
            path, length = path_and_length
            at_risk.append(pb.BlockAtRisk(path=path, block=health.describe_block(block, length)))
    return at_risk
