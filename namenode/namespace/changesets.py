"""Translates the changesets that a standby has applied into block manager events.

A changeset only identifies the rows that changed. Their values are read from the database, so the
order of the changes, and the reuse of an inode id, do not matter.
"""

from collections.abc import Iterable
from typing import Any

import apsw

from ...common.storage.database import Connection
from ..blockmanager import messages
from . import block_lifecycle, cluster_state, inodes

BLOCK_ID_COLUMNS = {"blocks": 2, "loose_blocks": 0}
REPLICATION_COLUMN = inodes.INode._fields.index("replication")


def translate_changesets(db: Connection, changesets: Iterable[bytes]) -> list[messages.Event]:
    """Return the events for `changesets`, of which `db` must have the last and no later one."""
    blocks: set[bytes] = set()
    node_names: set[str] = set()
    has_cluster_changed = False
    for changeset in changesets:
        change: Any
        for change in apsw.Changeset.iter(changeset):
            table = change.name
            if (column := BLOCK_ID_COLUMNS.get(table)) is not None:
                for row in (change.old, change.new):
                    if row and row[column] is not apsw.no_change:
                        blocks.add(row[column])
            elif table == "entries":
                if change.op == "UPDATE" and change.new[REPLICATION_COLUMN] is not apsw.no_change:
                    blocks.update(block for block, _ in inodes.list_blocks(db, change.old[0]))
            elif table == "nodes":
                node_names.add((change.old or change.new)[0])
            elif table == "cluster":
                has_cluster_changed = True
    events = _read_datanode_events(db, node_names) if node_names else []
    if blocks:
        stored = block_lifecycle.find_live_blocks(db, blocks)
        removed = blocks.difference(block for block, _ in stored)
        events.append(messages.BlockRecordsChanged(stored, list(removed)))
    if has_cluster_changed:
        events.append(messages.SafeModeChanged(cluster_state.read_state(db).safe_mode))
    return events


def _read_datanode_events(db: Connection, names: set[str]) -> list[messages.Event]:
    records = {record.name: record for record in cluster_state.load_datanodes(db)}
    return [
        messages.DataNodeRecordChanged(records[name])
        if name in records
        else messages.DataNodeRemoved(name)
        for name in names
    ]
