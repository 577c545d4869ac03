"""The client of the NameNode's administration service."""

import os
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from ..common.errors import HowdahError
from ..common.rpc.retry import Backoff
from ..protos.generated import admin_pb2
from ..protos.generated import namenode_pb2 as pb
from ..protos.generated.admin_pb2_grpc import StorageAdminStub
from ..protos.generated.namenode_pb2_grpc import NameNodeStub
from .connection import Connection

RPC_TIMEOUT_SECONDS = 60
CHECKPOINT_TIMEOUT_SECONDS = 3600
MAX_POLL_INTERVAL_SECONDS = 1.0

Message = TypeVar("Message")


class AdminClient:
    """Reports on the storage and administers it, as the user of `connection`.

    It shares the connection's channel to the NameNode, and so needs no closing.
    """

    def __init__(self, connection: Connection) -> None:
        self._user = connection.user
        self._master = connection.files.master
        self._namenode = NameNodeStub(self._master.channel)
        self._admin = StorageAdminStub(self._master.channel)

    def get_storage_report(self, blocks_at_risk: int = 0) -> pb.StorageReport:
        """Return capacity, nodes and counts, with up to `blocks_at_risk` of the blocks at risk."""
        request = pb.DescribeRequest(user=self._user, blocks_at_risk=blocks_at_risk)
        return self._call_unary(self._namenode.Describe, request)

    def check_files(
        self, path: str, *, require_all_nodes: bool = False
    ) -> Iterator[admin_pb2.FsckEntry]:
        """Yield each file and directory under `path`, with the state of each block."""
        request = admin_pb2.FsckRequest(
            user=self._user, path=path, require_all_nodes=require_all_nodes
        )
        # Entries are ordered by their path's components, so those that are repeated after a
        # restart or a failover are the ones that do not follow the last.
        last_components: list[str] | None = None
        for page in self._master.stream_rpc(lambda: self._admin.CheckFiles(request)):
            for entry in page.entries:
                components = entry.path.split("/")
                if last_components is None or components > last_components:
                    last_components = components
                    yield entry

    def delete_damaged_file(self, path: str) -> bool:
        """Delete `path` if the NameNode confirms a lost block, and return whether it did."""
        request = admin_pb2.DeleteDamagedFileRequest(
            user=self._user, path=path, request_id=os.urandom(16)
        )
        return self._call_unary(self._admin.DeleteDamagedFile, request).deleted

    def set_safe_mode(self, enabled: bool, *, force: bool = False) -> None:
        """Enter or leave safe mode. `force` leaves it even if a DataNode has a newer checkpoint."""
        self._call_unary(self._admin.SetSafeMode, admin_pb2.SafeMode(enabled=enabled, force=force))

    def set_node_admin_state(
        self, node: str, action: "admin_pb2.NodeAdminRequest.Action.ValueType"
    ) -> None:
        self._call_unary(
            self._admin.SetNodeService, admin_pb2.NodeAdminRequest(node=node, action=action)
        )

    def rebalance_blocks(self, threshold: float) -> Iterator[admin_pb2.RebalanceProgress]:
        """Run one balancer iteration with `threshold`, a fraction, and yield its progress."""
        request = admin_pb2.RebalanceRequest(threshold=threshold)
        return self._master.stream_rpc(lambda: self._admin.Rebalance(request))

    def save_checkpoint(self) -> admin_pb2.CheckpointReport:
        return self._call_unary(self._admin.SaveCheckpoint, pb.Empty(), CHECKPOINT_TIMEOUT_SECONDS)

    def restore_checkpoint(self) -> admin_pb2.CheckpointReport:
        """Restore the newest checkpoint, and return once the NameNode serves it."""
        started_ms = self.get_storage_report().started_ms
        checkpoint = self._call_unary(
            self._admin.RestoreCheckpoint, pb.Empty(), CHECKPOINT_TIMEOUT_SECONDS
        )
        self.wait_until(
            lambda report: (
                report.started_ms != started_ms
                and report.term_epoch >= checkpoint.min_term_epoch
                and not report.starting
            )
        )
        return checkpoint

    def delete_unknown_blocks(self) -> int:
        return self._call_unary(self._admin.DeleteUnknownBlocks, pb.Empty()).blocks

    def wait_until(self, condition: Callable[[pb.StorageReport], bool]) -> None:
        """Poll the storage report until it satisfies `condition`."""
        backoff = Backoff(0.04, MAX_POLL_INTERVAL_SECONDS)
        while not condition(self.get_storage_report()):
            backoff.wait()

    def wait_for_replication(self, path: str) -> None:
        """Wait until each block under `path` has its target replicas, or one on every node."""
        self.wait_until(lambda report: self._is_replicated(path, report))

    def _is_replicated(self, path: str, report: pb.StorageReport) -> bool:
        in_service_nodes = {
            node.location.node
            for node in report.nodes
            if node.state != pb.DataNodeReport.DEAD and not node.decommissioning
        }
        all_live = all(node.state != pb.DataNodeReport.STALE for node in report.nodes)
        for file in self.check_files(path):
            for fsck_block in file.blocks:
                replica_nodes = {replica.node for replica in fsck_block.block.replicas}
                if not replica_nodes and all_live:
                    raise HowdahError(
                        f"{file.path} has a block with no valid replica. Run hdfs fsck."
                    )
                if len(replica_nodes & in_service_nodes) != min(
                    file.entry.replication, len(in_service_nodes)
                ):
                    return False
        return True

    def _call_unary(
        self,
        method: Callable[..., Message],
        request: Any,
        timeout_seconds: float = RPC_TIMEOUT_SECONDS,
    ) -> Message:
        return self._master.call_rpc(lambda: method(request, timeout=timeout_seconds))
