"""The stored state of the cluster: its id, safe mode, checkpoint serials and DataNodes.

A checkpoint that this namespace did not produce proves the namespace to be an old backup. A serial
is recorded before its checkpoint is sent, so any higher serial is from a later state. An old backup
may take checkpoints of its own before the DataNode with that serial connects, so the range that is
skipped by the first checkpoint after each start is recorded too.
"""

from typing import NamedTuple

from ...common.storage.database import Connection
from ...protos.generated.files_pb2 import Replica
from ..blockmanager.datanodes import DataNodeDescriptor, DataNodeState
from .inodes import get_time_ms


class ClusterState(NamedTuple):
    """The single row of the `cluster` table."""

    cluster_id: str
    safe_mode: bool
    checkpoint_serial: int
    changed_serial: int  # A checkpoint with a lower serial is outdated.
    file_count: int
    directory_count: int


def read_state(db: Connection) -> ClusterState:
    query = "SELECT id, safe_mode, snapshot_serial, changed_serial, files, directories FROM cluster"
    cluster_id, safe_mode, *numbers = db.execute(query).fetchone()
    return ClusterState(cluster_id, bool(safe_mode), *numbers)


def set_safe_mode(db: Connection, enabled: bool) -> None:
    db.execute("UPDATE cluster SET safe_mode = ?", (enabled,))


def mark_checkpoints_outdated(db: Connection) -> None:
    db.execute(
        """UPDATE cluster SET changed_serial = snapshot_serial + 1
        WHERE changed_serial != snapshot_serial + 1"""
    )


def allocate_serial(db: Connection, *, is_first_since_start: bool) -> int:
    """Record and return the next checkpoint's serial: the time in ms, forced to increase."""
    previous_serial = read_state(db).checkpoint_serial
    serial = max(get_time_ms(), previous_serial + 1)
    if is_first_since_start:
        db.execute("INSERT INTO skipped_serials VALUES (?, ?)", (previous_serial + 1, serial - 1))
    db.execute("UPDATE cluster SET snapshot_serial = ?", (serial,))
    return serial


def is_unknown_serial(db: Connection, serial: int) -> bool:
    """Return whether this namespace cannot have produced the checkpoint with `serial`."""
    query = """SELECT :serial > snapshot_serial OR EXISTS
        (SELECT 1 FROM skipped_serials WHERE :serial BETWEEN first AND last) FROM cluster"""
    return bool(db.execute(query, {"serial": serial}).fetchone()[0])


def supersede_serials(db: Connection, last_serial: int) -> None:
    """Allow this namespace to overwrite every checkpoint up to `last_serial`."""
    db.execute("UPDATE skipped_serials SET first = max(first, ?)", (last_serial + 1,))
    db.execute("DELETE FROM skipped_serials WHERE first > last")
    db.execute("UPDATE cluster SET snapshot_serial = max(snapshot_serial, ?)", (last_serial,))


def load_datanodes(db: Connection) -> list[DataNodeDescriptor]:
    """Return the stored DataNodes. Each is dead, or else stale until it registers again."""
    rows = db.execute("SELECT * FROM nodes")
    return [
        DataNodeDescriptor(
            Replica(node=name, address=address, host=host, directory=directory),
            rack,
            bool(decommissioning),
            DataNodeState.DEAD if is_dead else DataNodeState.STALE,
            last_contact_ms,
        )
        for name, address, host, directory, rack, decommissioning, is_dead, last_contact_ms in rows
    ]


def save_datanode(db: Connection, node: DataNodeDescriptor) -> None:
    """Store the fields of `node` that a restarted NameNode needs."""
    location = node.location
    topology = (location.address, location.host, location.directory, node.rack)
    is_dead = node.state is DataNodeState.DEAD
    row = (node.name, *topology, node.decommissioning, is_dead, node.last_contact_ms)
    # `set_decommissioning` may have committed since `node` was copied, so `draining` is kept.
    db.execute(
        """INSERT INTO nodes VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8) ON CONFLICT DO UPDATE
        SET (address, host, directory, rack, dead, last_contact_ms) = (?2, ?3, ?4, ?5, ?7, ?8)""",
        row,
    )


def set_decommissioning(db: Connection, name: str, decommissioning: bool) -> None:
    db.execute("UPDATE nodes SET draining = ? WHERE name = ?", (decommissioning, name))


def delete_datanode(db: Connection, name: str) -> None:
    db.execute("DELETE FROM nodes WHERE name = ?", (name,))
