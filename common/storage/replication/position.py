"""A database's position in the log, which is stored in it and changes in the same transaction.

The table exists only once failover has been turned on, and is not part of the format version.
"""

import os

from ....protos.generated.failover_pb2 import LogPosition
from ..database import Connection
from .decision import compute_epoch, record_change

TABLE = "log_position"
RESTORE_SERIAL_GAP = 1 << 32  # Exceeds what the other master can append before it is superseded.


def read_position(db: Connection) -> LogPosition | None:
    if not db.table_exists("main", TABLE):
        return None
    position = LogPosition.FromString(db.execute(f"SELECT position FROM {TABLE}").get)
    position.format_version = db.pragma("user_version")
    return position


def write_position(db: Connection, position: LogPosition) -> None:
    with db:
        db.execute(f"CREATE TABLE IF NOT EXISTS {TABLE} (id INTEGER PRIMARY KEY, position BLOB)")
        db.execute(f"REPLACE INTO {TABLE} VALUES (1, ?)", (position.SerializeToString(),))


def create_id() -> bytes:
    return os.urandom(8)


def detach_database(db: Connection) -> int:
    """Prepare `db` for use without etcd, and return its master's epoch.

    Its changes will be in no log, so it moves to a generation of its own. That is ahead of what
    etcd and the other master still hold, should failover be turned on again.
    """
    if (position := read_position(db)) is None:
        return 0
    if position.entry_id:
        position.generation += 1
        position.epoch, position.entry_id = compute_epoch(position.generation), b""
    record_change(position, create_id())
    write_position(db, position)
    return position.epoch


def supersede_position(db: Connection, replaced: LogPosition) -> int:
    """Put the restored `db` ahead of the log at `replaced`, and return its lowest epoch."""
    generation = 1 + max(replaced.generation, (read_position(db) or replaced).generation)
    epoch = compute_epoch(generation)
    serial = replaced.serial + RESTORE_SERIAL_GAP
    position = LogPosition(
        origin=replaced.origin, generation=generation, epoch=epoch, serial=serial
    )
    record_change(position, create_id())
    write_position(db, position)
    return epoch
