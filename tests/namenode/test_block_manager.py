"""The block manager's state machine, placement policy and balancer, without I/O."""

from random import Random

import pytest

from howdah.namenode.blockmanager import placement
from howdah.namenode.blockmanager.balancer import Balancer
from howdah.namenode.blockmanager.block_manager import CONFIRMATION_TIMEOUT_SECONDS, BlockManager
from howdah.namenode.blockmanager.blocks_map import ReplicaSet
from howdah.namenode.blockmanager.datanodes import DataNodeDescriptor, DataNodeState
from howdah.namenode.blockmanager.messages import (
    BadBlockReported,
    BlockCommitted,
    BlocksAllocated,
    BlocksTombstoned,
    CommandCompleted,
    DataNodeConnected,
    DataNodeDisconnected,
    DecommissioningChanged,
    DeleteReplicas,
    FetchReplica,
    FindTombstones,
    FullBlockReport,
    IncrementalBlockReport,
    Outcome,
    RecordDeadNode,
    ReplicationChanged,
    SafeModeChanged,
    Tick,
    TombstonesFound,
    UnknownBlocksTombstoned,
    VerifyReplica,
)
from howdah.protos.generated.files_pb2 import Replica
from howdah.protos.generated.namenode_pb2 import DiskUsage

TIMEOUT_SECONDS = 3
BLOCK, TOMBSTONED, UNKNOWN = (name.ljust(16) for name in (b"x", b"tombstoned", b"unknown"))
B_CONNECTED = DataNodeConnected(Replica(node="b", host="b"), "", DiskUsage())
VALID, CORRUPT = Outcome.VALID, Outcome.CORRUPT


def make_node(name, host=None, rack="", state=DataNodeState.LIVE, capacity=1000):
    usage = DiskUsage(capacity=capacity, available=capacity)
    return DataNodeDescriptor(Replica(node=name, host=host or name), rack, state=state, usage=usage)


def create_block_manager(replication, names):
    """Return a just-started block manager. `replication` maps each block to its factor."""
    # Earlier nodes have more free space, so they retain an over-replicated block.
    nodes = [
        make_node(n, state=DataNodeState.STALE, capacity=1000 - index)
        for index, n in enumerate(names)
    ]
    return BlockManager(
        nodes,
        replication.items(),
        dead_node_timeout_seconds=TIMEOUT_SECONDS,
        safe_mode=False,
        random=Random(0),
    )


def apply_events(block_manager, events):
    return [command for event in events for command in block_manager.handle_event(event)]


def make_ticks(count):
    return [Tick()] * count


# Nodes a and b hold BLOCK, whose replication factor is 2. Node c is empty.
EVENT_CASES = {
    "restart within timeout replicates nothing": (
        [
            DataNodeDisconnected("b"),
            *make_ticks(TIMEOUT_SECONDS - 1),
            FullBlockReport("b", [BLOCK], []),
            *make_ticks(TIMEOUT_SECONDS),
        ],
        [],
    ),
    "dead node triggers replication": (
        [DataNodeDisconnected("b"), *make_ticks(TIMEOUT_SECONDS)],
        [RecordDeadNode("b"), FetchReplica("c", 1, BLOCK, ["a"])],
    ),
    "crash loop does not reset timeout": (
        [
            DataNodeDisconnected("b"),
            *[B_CONNECTED, DataNodeDisconnected("b"), Tick()] * TIMEOUT_SECONDS,
        ],
        [RecordDeadNode("b"), FetchReplica("c", 1, BLOCK, ["a"])],
    ),
    "slow full report extends timeout": (
        [DataNodeDisconnected("b"), B_CONNECTED, *make_ticks(2 * TIMEOUT_SECONDS)],
        [],
    ),
    "invalidation waits for all verifications": (
        [IncrementalBlockReport("c", stored=[BLOCK]), CommandCompleted(1, VALID)],
        [VerifyReplica("a", 1, BLOCK), VerifyReplica("b", 2, BLOCK)],
    ),
    "excess replica is deleted once": (
        [ReplicationChanged([BLOCK], 1), CommandCompleted(1, VALID), CommandCompleted(1, VALID)],
        [VerifyReplica("a", 1, BLOCK), DeleteReplicas("b", [BLOCK])],
    ),
    "corrupt retained replica is deleted instead": (
        [
            ReplicationChanged([BLOCK], 1),
            CommandCompleted(1, CORRUPT),
            *make_ticks(5),
            CommandCompleted(2, VALID),
        ],
        [VerifyReplica("a", 1, BLOCK), VerifyReplica("b", 2, BLOCK), DeleteReplicas("a", [BLOCK])],
    ),
    "replication change cancels invalidation": (
        [
            ReplicationChanged([BLOCK], 1),
            ReplicationChanged([BLOCK], 2),
            CommandCompleted(1, VALID),
            *make_ticks(9),
        ],
        [VerifyReplica("a", 1, BLOCK)],
    ),
    "last corrupt replicas are kept": (
        [
            SafeModeChanged(True),
            *(IncrementalBlockReport(n, corrupt=[BLOCK]) for n in "ab"),
            SafeModeChanged(False),
            Tick(),
        ],
        [],
    ),
    "false corruption report is cleared": (
        [BadBlockReported(BLOCK, "b"), CommandCompleted(1, VALID), *make_ticks(9)],
        [VerifyReplica("b", 1, BLOCK)],
    ),
    "failed verification is retried": (
        [
            SafeModeChanged(True),
            Tick(),
            BadBlockReported(BLOCK, "b"),
            CommandCompleted(1, Outcome.FAILED),
            *make_ticks(9),
        ],
        [VerifyReplica("b", 1, BLOCK), VerifyReplica("b", 2, BLOCK)],
    ),
    "decommissioning copies and verifies before deletion": (
        [
            DecommissioningChanged("b", True),
            Tick(),
            *(CommandCompleted(command_id, VALID) for command_id in (1, 2, 3)),
        ],
        [
            FetchReplica("c", 1, BLOCK, ["a", "b"]),
            VerifyReplica("a", 2, BLOCK),
            VerifyReplica("c", 3, BLOCK),
            DeleteReplicas("b", [BLOCK]),
        ],
    ),
    "safe mode stops repairs": (
        [SafeModeChanged(True), IncrementalBlockReport("b", lost=[BLOCK]), *make_ticks(9)],
        [],
    ),
    "unknown block is deleted only with tombstone": (
        [
            IncrementalBlockReport("c", stored=[TOMBSTONED, UNKNOWN]),
            TombstonesFound("c", [TOMBSTONED]),
        ],
        [FindTombstones("c", [TOMBSTONED, UNKNOWN]), DeleteReplicas("c", [TOMBSTONED])],
    ),
    "unknown block is looked up again on request": (
        [IncrementalBlockReport("c", stored=[UNKNOWN]), UnknownBlocksTombstoned()],
        [FindTombstones("c", [UNKNOWN])] * 2,
    ),
    "stale node gets no deletion": (
        [DataNodeDisconnected("b"), BlocksTombstoned([BLOCK])],
        [DeleteReplicas("a", [BLOCK])],
    ),
}


@pytest.mark.parametrize(("events", "expected"), EVENT_CASES.values(), ids=EVENT_CASES)
def test_events_produce_commands(events, expected):
    block_manager = create_block_manager({BLOCK: 2}, "abc")
    full_reports = [
        FullBlockReport("a", [BLOCK], []),
        FullBlockReport("b", [BLOCK], []),
        FullBlockReport("c", [], []),
    ]
    assert apply_events(block_manager, [*full_reports, Tick()]) == []
    assert not block_manager.needs_ticks
    commands = apply_events(block_manager, events)
    assert [
        c._replace(sources=sorted(c.sources)) if type(c) is FetchReplica else c for c in commands
    ] == (expected)


def test_repair_waits_for_known_nodes():
    block_manager = create_block_manager({BLOCK: 2}, "abc")
    assert (
        apply_events(
            block_manager, [FullBlockReport("a", [BLOCK], []), FullBlockReport("c", [], []), Tick()]
        )
        == []
    )
    assert block_manager.is_starting
    assert apply_events(block_manager, make_ticks(TIMEOUT_SECONDS)) == [
        RecordDeadNode("b"),
        FetchReplica("c", 1, BLOCK, ["a"]),
    ]
    assert not block_manager.is_starting


def test_blocks_with_fewest_replicas_go_first():
    blocks = [b"%016d" % index for index in range(100)]
    block_manager = create_block_manager(dict.fromkeys(blocks, 3), "abc")
    full_reports = [FullBlockReport("a", blocks, []), FullBlockReport("b", blocks[5:], [])]
    fetches = apply_events(block_manager, [*full_reports, FullBlockReport("c", [], []), Tick()])
    assert 5 < len(fetches) < 100
    assert sorted(fetch.block for fetch in fetches[:5]) == blocks[:5]


def test_unconfirmed_replica_expires():
    block_manager = create_block_manager({}, "ab")
    apply_events(
        block_manager,
        [FullBlockReport("a", [], []), FullBlockReport("b", [], []), BlocksAllocated([BLOCK])],
    )
    assert (
        apply_events(
            block_manager,
            [BlockCommitted(BLOCK, 2, "ab"), IncrementalBlockReport("a", stored=[BLOCK])],
        )
        == []
    )
    assert block_manager.blocks_map.get(BLOCK).valid == ("a", "b")
    assert apply_events(block_manager, make_ticks(CONFIRMATION_TIMEOUT_SECONDS)) == [
        FetchReplica("b", 1, BLOCK, ["a"])
    ]


@pytest.mark.parametrize("seed", range(20))
def test_placement_prefers_writer_and_spreads_replicas(seed):
    nodes = [
        make_node(f"{rack}{host}{n}", rack + host, rack)
        for rack in "rs"
        for host in "hi"
        for n in "12"
    ]
    pipeline = placement.choose_targets(nodes, 3, Random(seed), writer_host="si")
    assert pipeline[0].location.host == "si"
    assert placement.count_failure_domains(pipeline) == (3, 2)


def run_balancer(nodes, holders, blocks=90):
    """Return the nodes of each block after one pass."""
    balancer, replicas = Balancer(nodes, 0.1), ReplicaSet(len(holders), tuple(holders))
    for _ in range(blocks):
        balancer.count_block(replicas, 1)
    moves = [balancer.plan_move(BLOCK, replicas, 1) for _ in range(blocks)]
    return [{*holders, move.target} - {move.source} if move else {*holders} for move in moves]


def test_balancer_distributes_by_capacity():
    placements = run_balancer([make_node("a"), make_node("b", capacity=2000)], "a")
    assert 27 <= placements.count({"a"}) <= 33


def test_balancer_keeps_host_diversity():
    placements = run_balancer([make_node("a"), make_node("b"), make_node("c", host="a")], "ab")
    assert {"b", "c"} in placements
    assert {"a", "c"} not in placements


def test_balancer_does_not_move_single_block():
    assert run_balancer([make_node("a"), make_node("b")], "a", blocks=1) == [{"a"}]
