"""Write access to the namespace by path."""

import errno
from collections.abc import Iterable
from typing import Any

from ...common import paths
from ...common.conf.keys import MAX_REPLICATION
from ...common.conf.properties import validate_user_name
from ...common.errors import UsageError, make_file_error
from ...common.storage.database import Connection
from ...protos.generated import namenode_pb2 as pb
from ..blockmanager.messages import BlockCommitted, Event, ReplicationChanged
from ..config import NameNodeConfig
from . import block_lifecycle, inodes
from .inodes import IMPLICIT_ID, ROOT, STAGING, INode
from .permissions import EXECUTE, READ, WRITE, resolve_user
from .resolver import PathResolver, build_path, is_stored

ATTRIBUTE_RANGES = {
    "mode": range(0o7777 + 1),
    "replication": range(1, MAX_REPLICATION + 1),
    "block_size": range(1, 1 << 62),
}


class NamespaceEditor(PathResolver):
    """Applies the edits of one `user` in one transaction. New blocks belong to `lease`.

    Each field of the `Edit.kind` oneof is handled by the method of the same name. If a method
    raises, the caller rolls back. After the commit, the caller passes `events` to the block
    manager.
    """

    def __init__(self, db: Connection, config: NameNodeConfig, user: str, lease: str) -> None:
        super().__init__(db, resolve_user(user, config))
        self.config = config
        self.lease = lease
        self.now_ms = inodes.get_time_ms()
        self.events: list[Event] = []  # For the block manager, after the commit.

    def apply_edit(self, edit: pb.Edit) -> None:
        if not (kind := edit.WhichOneof("kind")):
            raise UsageError("This NameNode does not support that edit type. Upgrade it.")
        getattr(self, kind)(edit.path, getattr(edit, kind))

    def make_directory(self, path: str, edit: pb.MakeDirectory) -> INode:
        """Create the directory `path`, and return it. With `edit.parents` it may exist already."""
        inodes_in_path, missing = self.resolve_prefix(path)
        if is_stored(inodes_in_path, missing):
            if not (edit.parents and inodes_in_path[-1].is_dir):
                raise make_file_error(errno.EEXIST, path)
            return inodes_in_path[-1]
        if missing:
            parent = self._prepare_parent(path, inodes_in_path, missing, edit.parents)
            directory = self._add_directory(parent, missing[-1])
        else:
            directory = self._store_implicit_directories(inodes_in_path)
        return self._apply_attributes(directory, path, edit.attributes)

    def create_file(self, path: str, edit: pb.CreateFile) -> None:
        """Create or overwrite the file `path`, with the uploaded `edit.blocks` as its content."""
        inodes_in_path, missing = self.resolve_prefix(path)
        if not missing:
            if not edit.overwrite:
                raise make_file_error(errno.EEXIST, path)
            self.resolve_file(path, WRITE)
            missing = [inodes_in_path[-1].name]
            block_lifecycle.remove_inode(self.db, inodes_in_path.pop())
        parent = self._prepare_parent(path, inodes_in_path, missing, edit.parents)
        file = INode(
            id=IMPLICIT_ID,
            parent=parent.id,
            name=missing[-1],
            is_dir=False,
            length=sum(block.length for block in edit.blocks),
            replication=self.config.replication,
            block_size=self.config.block_size,
            mode=0o644,
            owner=self.user.name,
            owner_group=parent.owner_group,
            mtime_ms=self.now_ms,
            atime_ms=self.now_ms,
        )
        if edit.HasField("attributes"):
            file = file._replace(**self._validate_attributes(file, path, edit.attributes))
        if parent.mtime_ms != self.now_ms:  # A batch updates each directory once.
            self.update_mtime(parent.id)
        self._append_blocks(inodes.insert_inode(self.db, file), path, 0, edit.blocks)

    def replace_tail(self, path: str, edit: pb.ReplaceTail) -> None:
        """Truncate `path` to `edit.keep_length`, a block boundary, and append `edit.blocks`."""
        file = self.resolve_file(path, WRITE)
        query = "SELECT id FROM blocks WHERE file = ? ORDER BY offset DESC LIMIT 1"
        (last_block,) = self.db.execute(query, (file.id,)).fetchone() or (b"",)
        if last_block != edit.last_block_id:
            reason = "Another writer modified the file, so nothing was written. Try again"
            raise make_file_error(errno.EBUSY, path, reason)
        query = "SELECT 1 FROM blocks WHERE file = ? AND offset = ?"
        keep_length = edit.keep_length
        if (
            keep_length != file.length
            and not self.db.execute(query, (file.id, keep_length)).fetchone()
        ):
            raise make_file_error(errno.EINVAL, path, f"No block ends at byte {keep_length}")
        block_lifecycle.detach_blocks(self.db, file, keep_length)
        length = self._append_blocks(file, path, keep_length, edit.blocks)
        inodes.update_inode(self.db, file.id, length=length, mtime_ms=self.now_ms)

    def concat(self, path: str, edit: pb.Concat) -> None:
        """Move the blocks of `edit.sources` to the end of `path`, and remove the sources."""
        target = self.resolve_file(path, WRITE)
        length = target.length
        for source_path in edit.sources:
            source = self.resolve_file(source_path, READ)
            if source.id == target.id:
                raise make_file_error(
                    errno.EINVAL, path, "A file cannot be concatenated with itself"
                )
            query = "UPDATE blocks SET file = ?, offset = offset + ? WHERE file = ?"
            self.db.execute(query, (target.id, length, source.id))
            length += source.length
            self.remove(source_path, pb.Remove())
        inodes.update_inode(self.db, target.id, length=length, mtime_ms=self.now_ms)
        self._record_replication(target)

    def remove(self, path: str, edit: pb.Remove) -> None:
        """Remove `path`. A non-empty directory requires `edit.recursive`."""
        inodes_in_path = self.resolve_path(path)
        inode = inodes_in_path[-1]
        if inode.id == IMPLICIT_ID:
            return
        self._prepare_unlink(inodes_in_path, path)
        if inode.is_dir:
            if not edit.recursive and inodes.list_children(self.db, inode.id, limit=1):
                raise make_file_error(errno.ENOTEMPTY, path)
            self.check_subtree_access(READ | WRITE | EXECUTE, inode, path)
        block_lifecycle.remove_inode(self.db, inode)

    def rename(self, path: str, edit: pb.Rename) -> None:
        """Move `path` to `edit.target`, whose parent must exist."""
        self._store_implicit_directories(self.resolve_path(path))
        source = self.resolve_path(path)
        if edit.target == path:
            return
        self._prepare_unlink(source, path)
        if paths.is_within(edit.target, path):
            raise make_file_error(errno.EINVAL, edit.target, "is a subdirectory of itself")
        inodes_in_path, missing = self.resolve_prefix(edit.target)
        if not missing:
            if not edit.overwrite:
                raise make_file_error(errno.EEXIST, edit.target)
            if inodes_in_path[-1].is_dir != source[-1].is_dir:
                raise make_file_error(
                    errno.EISDIR if inodes_in_path[-1].is_dir else errno.ENOTDIR, edit.target
                )
            self.remove(edit.target, pb.Remove())
            missing = [inodes_in_path.pop().name]
        parent = self._prepare_parent(edit.target, inodes_in_path, missing, parents=False)
        inodes.update_inode(self.db, source[-1].id, parent=parent.id, name=missing[-1])
        self.update_mtime(parent.id)

    def set_attributes(self, path: str, attributes: pb.INodeAttributes) -> None:
        """Set the fields that are present in `attributes` on `path`."""
        inode = self._store_implicit_directories(self.resolve_path(path))
        if attributes.HasField("mode") or attributes.owner or attributes.group:
            self.user.check_owner(inode, path)
        elif inode.owner != self.user.name:
            self.user.check_access(WRITE, inode, path)
        changed = self._apply_attributes(inode, path, attributes)
        if changed.replication != inode.replication:
            self._record_replication(changed)

    def update_mtime(self, directory_id: int) -> None:
        inodes.update_inode(self.db, directory_id, mtime_ms=self.now_ms)

    def _prepare_parent(
        self, path: str, inodes_in_path: list[INode], missing: list[str], parents: bool
    ) -> INode:
        """Check that `path` may be created, create its missing ancestors, and return its parent."""
        if inodes_in_path[-1].id == STAGING:
            raise make_file_error(errno.ENOENT, path, "No running job owns this staging directory")
        if len(missing) > 1 and not parents:
            raise make_file_error(errno.ENOENT, path)
        self.user.check_access(WRITE, inodes_in_path[-1], build_path(inodes_in_path))
        parent = self._store_implicit_directories(inodes_in_path)
        for name in missing[:-1]:
            parent = self._add_directory(parent, name)
        return parent

    def _prepare_unlink(self, inodes_in_path: list[INode], path: str) -> None:
        """Check that `path` may leave its parent, and update the parent's mtime."""
        if inodes_in_path[-1].id in (ROOT, STAGING) or inodes_in_path[-1].parent == STAGING:
            raise make_file_error(errno.EPERM, path, "This directory cannot be removed or renamed")
        self.user.check_access(WRITE, inodes_in_path[-2], build_path(inodes_in_path[:-1]))
        self.user.check_sticky_bit(inodes_in_path[-2], inodes_in_path[-1], path)
        self.update_mtime(inodes_in_path[-2].id)

    def _store_implicit_directories(self, inodes_in_path: list[INode]) -> INode:
        """Insert the implicit directories in `inodes_in_path`, and return its last inode."""
        if inodes_in_path[-1].id != IMPLICIT_ID:  # An implicit directory has no stored child.
            return inodes_in_path[-1]
        last = inodes_in_path[0]
        for inode in inodes_in_path[1:]:
            if inode.id == IMPLICIT_ID:
                inode = self._add_inode(inode._replace(parent=last.id, mtime_ms=self.now_ms))
            last = inode
        return last

    def _add_directory(self, parent: INode, name: str) -> INode:
        """Store a directory with the default attributes in `parent`."""
        owner, group = self.user.name, parent.owner_group
        directory = inodes.build_directory(parent.id, name, 0o755, owner, group, self.now_ms)
        return self._add_inode(directory)

    def _add_inode(self, inode: INode) -> INode:
        self.update_mtime(inode.parent)
        return inodes.insert_inode(self.db, inode)

    def _apply_attributes(self, inode: INode, path: str, attributes: pb.INodeAttributes) -> INode:
        """Store `attributes` on the existing `inode`, and return the updated inode."""
        columns = self._validate_attributes(inode, path, attributes)
        columns.pop("block_size", None)
        if columns:
            inodes.update_inode(self.db, inode.id, **columns)
        return inode._replace(**columns)

    def _validate_attributes(
        self, inode: INode, path: str, attributes: pb.INodeAttributes
    ) -> dict[str, Any]:
        """Validate `attributes`, and return their values by column name."""
        columns = {field.name: value for field, value in attributes.ListFields()}
        if inode.is_dir:
            columns.pop("replication", None)
        for name, valid_range in ATTRIBUTE_RANGES.items():
            if name in columns and columns[name] not in valid_range:
                reason = f"The {name} must be from {valid_range[0]} to {valid_range[-1]}"
                raise make_file_error(errno.EINVAL, path, reason)
        try:
            validate_user_name(attributes.owner)
            validate_user_name(attributes.group)
        except UsageError as error:  # As an OSError, it fails only this path of a bulk command.
            raise make_file_error(errno.EINVAL, path, str(error)) from None
        if columns.get("owner", inode.owner) != inode.owner:
            self.user.check_may_set_owner(attributes.owner, path)
        if "group" in columns:
            columns["owner_group"] = columns.pop("group")
        return columns

    def _append_blocks(
        self, file: INode, path: str, offset: int, blocks: Iterable[pb.WrittenBlock]
    ) -> int:
        """Add the uploaded `blocks` to `file` at `offset`, and return its new length."""
        for block in blocks:
            if not (block.length and block.nodes):
                reason = f"Block {block.id.hex()} has a length of 0, or no replica"
                raise make_file_error(errno.EINVAL, path, reason)
            block_lifecycle.claim_block(self.db, self.lease, block.id, path)
            row = (file.id, offset, block.id, block.length)
            self.db.execute("INSERT INTO blocks VALUES (?, ?, ?, ?)", row)
            self.events.append(BlockCommitted(block.id, file.replication, tuple(block.nodes)))
            offset += block.length
        return offset

    def _record_replication(self, file: INode) -> None:
        """Record an event that gives all blocks of `file` its replication factor."""
        blocks = [block for block, _ in inodes.list_blocks(self.db, file.id)]
        self.events.append(ReplicationChanged(blocks, file.replication))
