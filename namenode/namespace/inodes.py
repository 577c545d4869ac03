"""Queries on inodes by id. `resolver.py` adds paths and permission checks.

There are three trees: ROOT is what users see, STAGING has one directory for each running job, and
REMOVED holds the unlinked entries that the garbage collector has yet to delete.
"""

import time
from collections.abc import Iterator
from typing import NamedTuple

from ...common.storage.database import Connection
from ...protos.generated import namenode_pb2 as pb

ROOT, STAGING, REMOVED = 1, 2, 3
IMPLICIT_ID = -1  # The id of an implicit directory, which has no row.
STAGING_NAME = ".staging"
SUPERGROUP = "supergroup"

# Selects the ids of the directory :root and of all directories below it.
SUBDIRECTORIES_QUERY = """WITH RECURSIVE subdirectories(id) AS (
    VALUES (:root) UNION ALL
    SELECT entries.id FROM subdirectories JOIN entries INDEXED BY folders
    ON parent = subdirectories.id AND is_dir)"""


class INode(NamedTuple):
    """A file or directory: one row of the `entries` table, in column order."""

    id: int
    parent: int
    name: str
    is_dir: bool
    length: int
    replication: int
    block_size: int
    mode: int
    owner: str
    owner_group: str
    mtime_ms: int
    atime_ms: int

    def to_proto(self) -> pb.INodeStatus:
        return pb.INodeStatus(
            name=self.name,
            is_dir=bool(self.is_dir),
            length=self.length,
            replication=self.replication,
            block_size=self.block_size,
            mode=self.mode,
            owner=self.owner,
            group=self.owner_group,
            mtime_ms=self.mtime_ms,
            atime_ms=self.atime_ms,
        )


def get_time_ms() -> int:
    return time.time_ns() // 1_000_000


def build_directory(
    parent: int, name: str, mode: int, owner: str, group: str, mtime_ms: int
) -> INode:
    """Return a directory inode that is not stored yet."""
    return INode(IMPLICIT_ID, parent, name, True, 0, 0, 0, mode, owner, group, mtime_ms, 0)


def create_roots(db: Connection, owner: str, mode: int) -> None:
    """Insert the three roots if they are missing. `mode` applies to the user-visible root."""
    for inode_id, name in ((ROOT, ""), (STAGING, STAGING_NAME), (REMOVED, ".removed")):
        root_mode = mode if inode_id == ROOT else 0o755
        root = build_directory(0, name, root_mode, owner, SUPERGROUP, get_time_ms())._replace(
            id=inode_id
        )
        db.execute("INSERT OR IGNORE INTO entries VALUES (?,?,?,?,?,?,?,?,?,?,?,?)", root)


def get_inode(db: Connection, inode_id: int) -> INode:
    return INode._make(db.execute("SELECT * FROM entries WHERE id = ?", (inode_id,)).fetchone())


def find_child(db: Connection, parent: int, name: str) -> INode | None:
    query = "SELECT * FROM entries WHERE parent = ? AND name = ?"
    row = db.execute(query, (parent, name)).fetchone()
    return INode._make(row) if row else None


def list_children(db: Connection, parent: int, after: str = "", limit: int = -1) -> list[INode]:
    """Return up to `limit` children of `parent` whose names sort after `after`."""
    query = "SELECT * FROM entries WHERE parent = ? AND name > ? ORDER BY name LIMIT ?"
    return list(map(INode._make, db.execute(query, (parent, after, limit))))


def count_children(db: Connection, parent: int, after: str) -> int:
    query = "SELECT count(*) FROM entries WHERE parent = ? AND name > ?"
    return int(db.execute(query, (parent, after)).fetchone()[0])


def insert_inode(db: Connection, inode: INode) -> INode:
    """Store `inode`, and return it with its new id."""
    db.execute("INSERT INTO entries VALUES (NULL,?,?,?,?,?,?,?,?,?,?,?)", inode[1:])
    return INode(db.last_insert_rowid(), *inode[1:])


def update_inode(db: Connection, inode_id: int, **columns: int | str) -> None:
    assignments = ", ".join(f"{name} = :{name}" for name in columns)
    db.execute(f"UPDATE entries SET {assignments} WHERE id = :id", {**columns, "id": inode_id})


def get_path(db: Connection, inode_id: int) -> str | None:
    """Return the path of `inode_id`, or None if it is in a removed directory."""
    names = []
    while inode_id not in (0, ROOT):
        if inode_id == REMOVED:
            return None
        inode = get_inode(db, inode_id)
        names.append(inode.name)
        inode_id = inode.parent
    return "/" + "/".join(reversed(names))


def list_blocks(db: Connection, file_id: int) -> Iterator[tuple[bytes, int]]:
    """Yield the id and length of each block of `file_id`, in file order."""
    query = "SELECT id, length FROM blocks WHERE file = ? ORDER BY offset"
    return db.execute(query, (file_id,))


def find_block_file(db: Connection, block: bytes) -> tuple[str, int] | None:
    """Return the path of the file that contains `block`, and the block's length."""
    row = db.execute("SELECT file, length FROM blocks WHERE id = ?", (block,)).fetchone()
    path = get_path(db, row[0]) if row else None
    return (path, row[1]) if path else None


def list_all_blocks(
    db: Connection, after: tuple[int, int], limit: int
) -> list[tuple[int, int, bytes, int]]:
    """Return up to `limit` rows of (file id, offset, block id, length) past the key `after`."""
    query = "SELECT * FROM blocks WHERE (file, offset) > (?, ?) ORDER BY 1, 2 LIMIT ?"
    return db.execute(query, (*after, limit)).fetchall()


def summarize_subtree(db: Connection, root: INode) -> pb.ContentSummary:
    """Count the files, directories and bytes in `root`, including itself."""
    if not root.is_dir:
        replicated_length = root.length * root.replication
        return pb.ContentSummary(files=1, length=root.length, replicated_length=replicated_length)
    count, directories, length, replicated_length = db.execute(
        f"""{SUBDIRECTORIES_QUERY}
        SELECT count(*), sum(is_dir), sum(length), sum(length * replication)
        FROM subdirectories JOIN entries ON parent = subdirectories.id""",
        {"root": root.id},
    ).fetchone()
    if not count:
        return pb.ContentSummary(directories=1)
    return pb.ContentSummary(
        directories=directories + 1,
        files=count - directories,
        length=length,
        replicated_length=replicated_length,
    )
