"""The block lifecycle. This is the only module that decides to delete a block.

    allocate                 commit            remove                 collect
    --------> unreferenced --------> in a file ------> unreferenced ---------> tombstone
                   `--------------------------------------------------------------'
                                       the upload was abandoned

An unreferenced block (the `loose_blocks` table) belongs to no file, and exists only while a lease
pins it: that of its writer, a reader or a job. It cannot be pinned again, because pins are acquired
through a file's path.

DataNodes are told to delete all replicas of a block only if it has a synced tombstone. The absence
of a record proves nothing: the NameNode may have lost its directory, or been restored from an older
checkpoint. A tombstone is therefore kept until every DataNode has been in contact long after its
creation, and a block with no record is never deleted.
"""

import errno
import json
import os
from collections.abc import Iterable, Iterator
from typing import Any

from ...common.errors import make_file_error
from ...common.storage.database import Connection
from ..blockmanager.blocks_map import BLOCK_ID_BYTES
from . import inodes
from .inodes import REMOVED, STAGING, INode

ID_TIME_BYTES = 6
GC_BATCH_ROWS = 2000  # Rows per transaction, so that other writes are not starved.

UNPINNED_BLOCKS_QUERY = (
    "SELECT id FROM loose_blocks WHERE NOT EXISTS (SELECT 1 FROM pins WHERE block = id)"
)


def allocate_blocks(db: Connection, lease: str, count: int) -> list[bytes]:
    """Create `count` unreferenced blocks that `lease` pins, and return their ids.

    An id is the time, followed by random bytes. Blocks that are written together, and are usually
    deleted together, then share the pages of each index instead of changing one page each.
    """
    prefix = inodes.get_time_ms().to_bytes(ID_TIME_BYTES)
    blocks = sorted(prefix + os.urandom(BLOCK_ID_BYTES - ID_TIME_BYTES) for _ in range(count))
    db.executemany("INSERT INTO loose_blocks VALUES (?, 0, 0)", zip(blocks))
    pin_blocks(db, lease, blocks)
    return blocks


def pin_blocks(db: Connection, lease: str, blocks: Iterable[bytes]) -> None:
    db.executemany("INSERT OR IGNORE INTO pins VALUES (?, ?)", ((lease, b) for b in blocks))


def release_lease(db: Connection, lease: str) -> None:
    """Remove the pins of `lease`, and its staging directory if it is a job's."""
    db.execute("DELETE FROM pins WHERE lease = ?", (lease,))
    if staging := inodes.find_child(db, STAGING, lease):
        remove_inode(db, staging)


def list_expirable_leases(db: Connection) -> list[str]:
    """Return the leases of clients. A job's lease never expires."""
    # One search for each lease, because jobs may have millions of pins.
    query = """WITH RECURSIVE leases(id) AS (SELECT min(lease) FROM pins UNION ALL
        SELECT (SELECT min(lease) FROM pins WHERE lease > id) FROM leases WHERE id NOT NULL)
        SELECT id FROM leases WHERE id NOT NULL EXCEPT SELECT name FROM entries WHERE parent = ?"""
    return [lease for (lease,) in db.execute(query, (STAGING,))]


def list_upload_leases(db: Connection) -> list[str]:
    """Return the leases that have an allocated, uncommitted block."""
    query = """SELECT DISTINCT lease FROM loose_blocks CROSS JOIN pins ON block = id
        WHERE replication = 0"""
    return [lease for (lease,) in db.execute(query)]


def claim_block(db: Connection, lease: str, block: bytes, path: str) -> None:
    """Take `block`, uploaded under `lease`, out of the unreferenced set for the file `path`."""
    db.execute("DELETE FROM pins WHERE lease = ? AND block = ?", (lease, block))
    was_pinned = db.changes()
    db.execute("DELETE FROM loose_blocks WHERE id = ? AND replication = 0", (block,))
    if not (was_pinned and db.changes()):
        reason = (
            "The upload's lease expired, because its writer was suspended or disconnected for "
            "longer than howdah.namenode.lease.seconds. Retry the upload"
        )
        raise make_file_error(errno.ESTALE, path, reason)


def detach_blocks(db: Connection, file: INode, offset: int = 0) -> None:
    """Make the blocks of `file` from `offset` onward unreferenced."""
    tail = "FROM blocks WHERE file = :file AND offset >= :offset"
    values = {"file": file.id, "offset": offset, "replication": file.replication}
    db.execute(f"INSERT INTO loose_blocks SELECT id, length, :replication {tail}", values)
    db.execute(f"DELETE {tail}", values)


def remove_inode(db: Connection, inode: INode) -> None:
    """Unlink `inode`. A directory takes constant time: `collect_garbage` empties it later."""
    if inode.is_dir and inodes.list_children(db, inode.id, limit=1):
        defer_removal(db, inode)
    else:
        detach_blocks(db, inode)
        db.execute("DELETE FROM entries WHERE id = ?", (inode.id,))


def defer_removal(db: Connection, inode: INode) -> None:
    """Unlink `inode`, and leave its deletion to `collect_garbage`.

    Use this for many files in one transaction: inside a savepoint, SQLite takes longer for each
    multi-row statement the more pages the transaction has changed.
    """
    inodes.update_inode(db, inode.id, parent=REMOVED, name=str(inode.id))


def has_garbage(db: Connection) -> bool:
    """Return whether there is a removed directory, or an unreferenced block with no pin."""
    removed_directories = inodes.list_children(db, REMOVED, limit=1)
    return bool(removed_directories or db.execute(f"{UNPINNED_BLOCKS_QUERY} LIMIT 1").fetchone())


def collect_garbage(db: Connection, row_limit: int = GC_BATCH_ROWS) -> list[bytes]:
    """Process up to `row_limit` inodes and blocks, and return the newly tombstoned blocks."""
    remaining_rows = row_limit
    while remaining_rows > 0 and (removed := inodes.list_children(db, REMOVED, limit=1)):
        remaining_rows -= _delete_children(db, removed[0].id, remaining_rows) or _delete_children(
            db, REMOVED, remaining_rows
        )
    rows = db.execute(f"{UNPINNED_BLOCKS_QUERY} LIMIT {row_limit}").fetchall()
    db.executemany("DELETE FROM loose_blocks WHERE id = ?", rows)
    blocks = [block for (block,) in rows]
    add_tombstones(db, blocks)
    return blocks


def _delete_children(db: Connection, parent: int, row_limit: int) -> int:
    """Process up to `row_limit` children of the removed inode `parent`, and return their number.

    A non-empty directory moves to REMOVED. The other inodes are deleted together.
    """
    query = """SELECT id, is_dir AND EXISTS (SELECT 1 FROM entries WHERE parent = child.id)
        FROM entries AS child WHERE parent = ? ORDER BY name LIMIT ?"""
    children = db.execute(query, (parent, row_limit)).fetchall()
    directories = [(REMOVED, inode_id) for inode_id, has_children in children if has_children]
    if parent != REMOVED:
        db.executemany("UPDATE entries SET parent = ?1, name = ?2 WHERE id = ?2", directories)
    ids = json.dumps([inode_id for inode_id, has_children in children if not has_children])
    db.execute(
        """INSERT INTO loose_blocks SELECT blocks.id, blocks.length, replication
            FROM json_each(:ids) CROSS JOIN entries ON entries.id = value
            CROSS JOIN blocks ON file = value;
        DELETE FROM blocks WHERE file IN (SELECT value FROM json_each(:ids));
        DELETE FROM entries WHERE id IN (SELECT value FROM json_each(:ids))""",
        {"ids": ids},
    )
    return len(children) - (len(directories) if parent == REMOVED else 0)


def add_tombstones(db: Connection, blocks: Iterable[bytes]) -> None:
    query = f"INSERT OR IGNORE INTO tombstones VALUES (?, {inodes.get_time_ms()})"
    db.executemany(query, zip(blocks))


def has_tombstone(db: Connection, block: bytes) -> bool:
    return bool(db.execute("SELECT 1 FROM tombstones WHERE id = ?", (block,)).fetchone())


def expire_tombstones(db: Connection, before_ms: int, row_limit: int = GC_BATCH_ROWS) -> None:
    """Delete up to twice `row_limit` tombstones that were created before `before_ms`."""
    expired = f"SELECT id FROM tombstones WHERE buried_ms < ? LIMIT {2 * row_limit}"
    db.execute(f"DELETE FROM tombstones WHERE id IN ({expired})", (before_ms,))


def get_block_length(db: Connection, block: bytes) -> int:
    """Return the length of `block`, or 0 if it is uncommitted or has a tombstone."""
    query = """SELECT length FROM blocks WHERE id = :id
        UNION ALL SELECT length FROM loose_blocks WHERE id = :id"""
    row = db.execute(query, {"id": block}).fetchone()
    return int(row[0]) if row else 0


def list_live_blocks(db: Connection) -> Iterator[tuple[bytes, int]]:
    """Yield the id and replication factor of each block that has no tombstone."""
    return db.execute(
        """SELECT blocks.id, replication FROM blocks JOIN entries ON entries.id = file
        UNION ALL SELECT id, replication FROM loose_blocks"""
    )


def find_live_blocks(db: Connection, blocks: Iterable[bytes]) -> list[tuple[bytes, int]]:
    """Return the rows of `list_live_blocks` for those of `blocks` that have one."""
    query = """SELECT blocks.id, replication FROM blocks JOIN entries ON entries.id = file
        WHERE blocks.id = ?1 UNION ALL SELECT id, replication FROM loose_blocks WHERE id = ?1"""
    rows: list[Any] = db.executemany(query, zip(sorted(blocks))).fetchall()
    return rows


def forget_uncommitted_blocks(db: Connection) -> None:
    """Drop uploads and staged files from an outdated namespace, without tombstones.

    They may have been committed since, so their blocks must become unknown blocks, not garbage.
    """
    staged = f"{inodes.SUBDIRECTORIES_QUERY} SELECT entries.id FROM subdirectories JOIN entries"
    staged += " ON parent = subdirectories.id"
    db.execute(f"DELETE FROM blocks WHERE file IN ({staged})", {"root": STAGING})
    db.execute(f"DELETE FROM entries WHERE id IN ({staged})", {"root": STAGING})
    db.execute("DELETE FROM loose_blocks WHERE replication = 0")
    db.execute("DELETE FROM pins")
