"""The RPC service for administrators. Any holder of the cluster's credentials may call it."""

import asyncio
from collections.abc import AsyncIterator

from ...common.errors import HowdahError, UsageError
from ...common.storage.database import Database
from ...protos.generated import admin_pb2
from ...protos.generated import namenode_pb2 as pb
from ...protos.generated.admin_pb2_grpc import StorageAdminServicer
from ..blockmanager import messages
from ..blockmanager.balancer import Balancer
from ..blockmanager.blocks_map import ReplicaSet
from ..blockmanager.datanodes import DataNodeDescriptor
from ..blockmanager.driver import DataNodeManager
from ..checkpoint import Checkpointer
from ..config import NameNodeConfig
from ..namespace import block_lifecycle, cluster_state, inodes, retry_cache
from ..namespace.database import Transaction
from ..namespace.editor import NamespaceEditor
from ..namesystem import Namesystem
from ..registrations import RegistrationTable
from . import fsck

MAX_CONCURRENT_MOVES = 8
SCAN_PAGE_SIZE = 2000


class AdminService(StorageAdminServicer):
    """fsck, safe mode, decommissioning, balancing and checkpoints."""

    def __init__(
        self,
        namesystem: Namesystem,
        database: Database,
        config: NameNodeConfig,
        datanodes: DataNodeManager,
        registrations: RegistrationTable,
        checkpointer: Checkpointer,
    ) -> None:
        self._namesystem = namesystem
        self._database = database
        self._config = config
        self._datanodes = datanodes
        self._registrations = registrations
        self._checkpointer = checkpointer

    async def CheckFiles(
        self, request: admin_pb2.FsckRequest, context: object
    ) -> AsyncIterator[admin_pb2.FsckResponse]:
        await self._datanodes.wait_for_block_reports()
        if request.require_all_nodes:
            fsck.check_all_nodes_live(self._datanodes)
        for page in fsck.check_subtree(self._namesystem, self._database, self._datanodes, request):
            yield page

    async def DeleteDamagedFile(
        self, request: admin_pb2.DeleteDamagedFileRequest, context: object
    ) -> admin_pb2.DeleteDamagedFileReply:
        path = request.path
        self._registrations.check_not_wiped()
        await self._datanodes.wait_for_block_reports()

        def delete_if_corrupt(db: Transaction) -> bool:
            self._namesystem.check_writable(f"delete {path}", path)
            editor = NamespaceEditor(db, self._config, request.user, "")
            try:
                file = editor.resolve_inode(path)
            except (FileNotFoundError, NotADirectoryError):
                return not retry_cache.record_request(db, request.request_id)
            blocks = [block for block, _ in inodes.list_blocks(db, file.id)]
            if not fsck.has_lost_block(self._datanodes, blocks):
                return False
            editor.remove(path, pb.Remove())
            retry_cache.record_request(db, request.request_id)
            return True

        deleted = await self._namesystem.commit_change(delete_if_corrupt, frees_space=True)
        return admin_pb2.DeleteDamagedFileReply(deleted=deleted)

    async def SetSafeMode(self, request: admin_pb2.SafeMode, context: object) -> pb.Empty:
        if request.force:
            await self._datanodes.wait_for_block_reports()
        await self._namesystem.set_safe_mode(request.enabled, force=request.force)
        return pb.Empty()

    async def SetNodeService(
        self, request: admin_pb2.NodeAdminRequest, context: object
    ) -> pb.Empty:
        if not (node := self._datanodes.nodes.get(request.node)):
            raise UsageError(f"No DataNode is called {request.node}. See hdfs dfsadmin -report.")
        if request.action == admin_pb2.NodeAdminRequest.REMOVE:
            await self._remove_datanode(node)
            return pb.Empty()
        decommissioning = request.action == admin_pb2.NodeAdminRequest.DECOMMISSION
        other_nodes = (other for other in self._datanodes.nodes.values() if other is not node)
        if decommissioning and not any(other.accepts_blocks for other in other_nodes):
            raise HowdahError(f"No other DataNode could take {node.name}'s blocks. Add one first.")
        await self._namesystem.commit_change(
            lambda db: cluster_state.set_decommissioning(db, node.name, decommissioning),
            lambda _: self._datanodes.dispatch_events(
                messages.DecommissioningChanged(node.name, decommissioning)
            ),
        )
        return pb.Empty()

    async def Rebalance(
        self, request: admin_pb2.RebalanceRequest, context: object
    ) -> AsyncIterator[admin_pb2.RebalanceProgress]:
        self._namesystem.check_writable("move blocks")
        await self._datanodes.wait_for_block_reports()
        progress = admin_pb2.RebalanceProgress()
        pending_moves: dict[asyncio.Future[bool], int] = {}

        async def wait_for_next_move() -> admin_pb2.RebalanceProgress:
            finished, _ = await asyncio.wait(pending_moves, return_when=asyncio.FIRST_COMPLETED)
            for move in finished:
                progress.moved_blocks += move.result()
                progress.moved_bytes += move.result() * pending_moves.pop(move)
                progress.failed_blocks += not move.result()
            return progress

        async for move, length in self._plan_moves(request.threshold):
            pending_moves[self._datanodes.start_move(move)] = length
            if len(pending_moves) >= MAX_CONCURRENT_MOVES:
                yield await wait_for_next_move()
        while pending_moves:
            yield await wait_for_next_move()

    async def SaveCheckpoint(
        self, request: pb.Empty, context: object
    ) -> admin_pb2.CheckpointReport:
        await self._datanodes.wait_for_block_reports()
        return await asyncio.shield(self._checkpointer.save_checkpoint())

    async def RestoreCheckpoint(
        self, request: pb.Empty, context: object
    ) -> admin_pb2.CheckpointReport:
        return await asyncio.shield(self._checkpointer.restore_checkpoint())

    async def DeleteUnknownBlocks(self, request: pb.Empty, context: object) -> admin_pb2.BlockCount:
        self._namesystem.check_writable("delete unknown blocks")
        blocks = list(
            set().union(*(node.unknown_blocks for node in self._datanodes.nodes.values()))
        )

        await self._namesystem.commit_change(
            lambda db: block_lifecycle.add_tombstones(db, blocks),
            lambda _: self._datanodes.dispatch_events(messages.UnknownBlocksTombstoned()),
            frees_space=True,
        )
        return admin_pb2.BlockCount(blocks=len(blocks))

    async def _remove_datanode(self, node: DataNodeDescriptor) -> None:
        """Remove `node`, which must be disconnected, from the cluster."""
        if self._datanodes.get_session(node.name):
            raise HowdahError(f"{node.name} is still running. Drain it and stop it first.")
        self._datanodes.dispatch_events(messages.DataNodeRemoved(node.name))
        self._registrations.remove_registration(node.name)
        await self._namesystem.commit_change(
            lambda db: cluster_state.delete_datanode(db, node.name)
        )

    async def _plan_moves(
        self, threshold: float
    ) -> AsyncIterator[tuple[messages.MoveRequested, int]]:
        """Yield moves with their block lengths, until the nodes are within `threshold`."""
        balancer = Balancer(self._datanodes.nodes.values(), threshold)
        async for _, replicas, length in self._scan_blocks():
            balancer.count_block(replicas, length)
        async for block, replicas, length in self._scan_blocks():
            if balancer.is_balanced():
                return
            if not self._datanodes.is_moving(block) and (
                move := balancer.plan_move(block, replicas, length)
            ):
                yield move, length

    async def _scan_blocks(self) -> AsyncIterator[tuple[bytes, ReplicaSet, int]]:
        """Yield each file block's id, replicas and length, in one transaction per page."""
        after = (0, 0)
        while True:
            with self._database.read_transaction() as db:
                page = inodes.list_all_blocks(db, after, SCAN_PAGE_SIZE)
            if not page:
                return
            for _, _, block, length in page:
                if replicas := self._datanodes.block_manager.blocks_map.get(block):
                    yield block, replicas, length
            after = page[-1][:2]
            await asyncio.sleep(0)
