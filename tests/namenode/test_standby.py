"""The block manager of a standby, which gets block reports and log entries in either order."""

from itertools import permutations
from random import Random

import pytest

from howdah.namenode.blockmanager import messages
from howdah.namenode.blockmanager.block_manager import BlockManager
from howdah.namenode.blockmanager.blocks_map import ReplicaSet
from howdah.protos.generated.files_pb2 import Replica
from howdah.protos.generated.namenode_pb2 import DiskUsage

BLOCK = bytes(16)
STORED = messages.IncrementalBlockReport("a", stored=[BLOCK])
CORRUPT = messages.IncrementalBlockReport("b", corrupt=[BLOCK])
LOST = messages.IncrementalBlockReport("a", lost=[BLOCK])
RECORD_STORED = messages.BlockRecordsChanged([(BLOCK, 2)], [])
RECORD_REMOVED = messages.BlockRecordsChanged([], [BLOCK])


def run_standby(*events):
    """Return a standby with the live nodes a and b, which has handled `events` with no command."""
    manager = BlockManager(
        [], [], dead_node_timeout_seconds=1, safe_mode=False, random=Random(0), is_standby=True
    )
    for name in "ab":
        manager.handle_event(messages.DataNodeConnected(Replica(node=name), "", DiskUsage()))
        manager.handle_event(messages.FullBlockReport(name, [], []))
    assert [command for event in events for command in manager.handle_event(event)] == []
    return manager


@pytest.mark.parametrize("events", list(permutations([STORED, CORRUPT, RECORD_STORED])))
def test_order_of_reports_and_record_does_not_matter(events):
    assert run_standby(*events).blocks_map.get(BLOCK) == ReplicaSet(2, ("a",), ("b",))


@pytest.mark.parametrize(
    ("events", "expected"),
    [
        ([RECORD_REMOVED], [messages.FindTombstones("a", [BLOCK])]),
        ([RECORD_REMOVED, LOST], []),
        ([LOST, RECORD_REMOVED], []),
    ],
)
def test_new_active_resumes_only_unfinished_deletions(events, expected):
    manager = run_standby(RECORD_STORED, STORED, *events)
    assert manager.handle_event(messages.BecameActive()) == expected


def test_dead_node_timeout_starts_at_takeover():
    manager = run_standby(messages.DataNodeDisconnected("a"), messages.Tick(), messages.Tick())
    assert manager.handle_event(messages.BecameActive()) == []
    assert manager.handle_event(messages.Tick()) == [messages.RecordDeadNode("a")]
