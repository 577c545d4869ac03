"""The NameNode's side of `hdfs fsck`: the namespace walk, and the checks before `-delete`."""

from collections.abc import Iterator
from itertools import islice

from ...common import paths
from ...common.errors import HowdahError, UnreachableError
from ...common.storage.database import Database
from ...protos.generated import admin_pb2
from ..blockmanager.driver import DataNodeManager
from ..namespace import inodes
from ..namespace.database import Transaction
from ..namespace.inodes import INode
from ..namespace.permissions import EXECUTE, READ
from ..namesystem import Namesystem
from .reports import ReplicationHealth

PAGE_SIZE = 1000


def check_all_nodes_live(datanodes: DataNodeManager) -> None:
    """Raise if a node is disconnected, because it may have the missing blocks."""
    if disconnected := sorted(name for name, node in datanodes.nodes.items() if not node.is_live):
        names = ", ".join(disconnected)
        raise HowdahError(
            f"Deletion was stopped, because the missing blocks may be on {names}. "
            "Start each, or if it is permanently lost, run: hdfs dfsadmin -forget NAME"
        )


def has_lost_block(datanodes: DataNodeManager, blocks: list[bytes]) -> bool:
    """Return whether one of `blocks` has no valid replica. Raise if that is not known now."""
    # A block whose replication is still 0 belongs to a write that has not committed yet.
    lost_blocks = {
        block
        for block in blocks
        if (replicas := datanodes.block_manager.blocks_map.get(block))
        and replicas.replication
        and not replicas.valid
    }
    if lost_blocks:
        check_all_nodes_live(datanodes)
        if lost_blocks & datanodes.block_manager.replication_monitor.get_undecided_blocks():
            raise UnreachableError("It is verifying a replica that was reported as corrupt.")
    return bool(lost_blocks)


def check_subtree(
    namesystem: Namesystem,
    database: Database,
    datanodes: DataNodeManager,
    request: admin_pb2.FsckRequest,
) -> Iterator[admin_pb2.FsckResponse]:
    """Yield the status of `request.path` and everything below it, in pages.

    Each page is read in its own transaction, so that other calls are served between pages.
    """
    with namesystem.open_resolver(request.user) as resolver:
        root = resolver.resolve_inode(request.path)
        resolver.check_subtree_access(READ | EXECUTE, root, request.path)
        walk = _walk_subtree(resolver.db, request.path, root)
    while True:
        with database.read_transaction() as db:
            health, page = ReplicationHealth(datanodes), admin_pb2.FsckResponse()
            for path, inode in islice(walk, PAGE_SIZE):
                blocks = [
                    health.describe_block(*block) for block in inodes.list_blocks(db, inode.id)
                ]
                page.entries.add(path=path, entry=inode.to_proto(), blocks=blocks)
        if not page.entries:
            return
        yield page


def _walk_subtree(db: Transaction, path: str, root: INode) -> Iterator[tuple[str, INode]]:
    """Yield the path and inode of `root`, which is at `path`, and its descendants depth-first."""

    def iterate_children(path: str, directory: INode) -> Iterator[tuple[str, INode]]:
        after = ""
        while page := inodes.list_children(db, directory.id, after, PAGE_SIZE):
            yield from ((paths.join(path, inode.name), inode) for inode in page)
            after = page[-1].name

    return paths.walk_depth_first(
        [(path, root)], lambda item: iterate_children(*item) if item[1].is_dir else None
    )
