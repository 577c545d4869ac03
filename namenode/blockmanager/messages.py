"""The block manager's events and commands. A `node` is a name, and a `block` is an id."""

from collections.abc import Iterable, Sequence
from enum import IntEnum
from typing import NamedTuple

from ...protos.generated.datanode_protocol_pb2 import BlockCommandResult
from ...protos.generated.files_pb2 import Replica
from ...protos.generated.namenode_pb2 import DiskUsage
from .datanodes import DataNodeDescriptor


class Outcome(IntEnum):
    """A DataNode's result for a `FetchReplica` or `VerifyReplica` command."""

    FAILED = BlockCommandResult.FAILED
    VALID = BlockCommandResult.VALID
    CORRUPT = BlockCommandResult.CORRUPT
    ABSENT = BlockCommandResult.ABSENT


# ---- Events ----


class Tick(NamedTuple):
    """One second has elapsed. Ticks are counted, so a suspend or clock change expires nothing."""


class DataNodeConnected(NamedTuple):
    """A DataNode has opened a session, and will send a full block report."""

    location: Replica
    rack: str
    usage: DiskUsage


class UsageReported(NamedTuple):
    """`node` has reported its disk usage."""

    node: str
    usage: DiskUsage


class FullBlockReport(NamedTuple):
    """All replicas on `node`. This replaces the previous record, and makes the node live."""

    node: str
    stored: Iterable[bytes]
    corrupt: Sequence[bytes]
    time_ms: int = 0


class IncrementalBlockReport(NamedTuple):
    """The replicas on `node` that have changed since its previous report."""

    node: str
    stored: Sequence[bytes] = ()
    corrupt: Sequence[bytes] = ()
    lost: Sequence[bytes] = ()


class CommandCompleted(NamedTuple):
    """A DataNode has executed the command with `command_id`."""

    command_id: int
    outcome: Outcome
    corrupt_sources: Sequence[str] = ()


class DataNodeDisconnected(NamedTuple):
    """The session of `node` ended at `time_ms`."""

    node: str
    time_ms: int = 0


class BlocksAllocated(NamedTuple):
    """`blocks` were allocated for an upload."""

    blocks: Sequence[bytes]


class BlockCommitted(NamedTuple):
    """`block` was added to a file, and its writer reports that `nodes` synced it."""

    block: bytes
    replication: int
    nodes: Sequence[str]


class ReplicationChanged(NamedTuple):
    """The replication factor of `blocks` has changed."""

    blocks: Sequence[bytes]
    replication: int


class BlocksTombstoned(NamedTuple):
    """The tombstones of `blocks` are synced."""

    blocks: Sequence[bytes]


class TombstonesFound(NamedTuple):
    """The reply to `FindTombstones`: `blocks` are those that have a tombstone."""

    node: str
    blocks: Sequence[bytes]


class UnknownBlocksTombstoned(NamedTuple):
    """An administrator has had tombstones written for the nodes' unknown blocks."""


class BadBlockReported(NamedTuple):
    """A reader found the replica of `block` on `node` corrupt."""

    block: bytes
    node: str


class DecommissioningChanged(NamedTuple):
    """An administrator has started or cancelled the decommissioning of `node`."""

    node: str
    decommissioning: bool


class DataNodeRemoved(NamedTuple):
    """An administrator has removed the disconnected `node` from the cluster."""

    node: str


class SafeModeChanged(NamedTuple):
    """The NameNode has entered or left safe mode."""

    enabled: bool


class MoveRequested(NamedTuple):
    """The balancer requests a move of `block`. One `FinishMove` follows."""

    block: bytes
    source: str
    target: str


class BlockRecordsChanged(NamedTuple):
    """A standby has applied log entries. `stored` has pairs of block and replication factor."""

    stored: Sequence[tuple[bytes, int]]
    removed: Sequence[bytes]


class DataNodeRecordChanged(NamedTuple):
    """A standby has applied a change to the stored `record` of a DataNode."""

    record: DataNodeDescriptor


class BecameActive(NamedTuple):
    """The standby has applied the whole log, and may issue commands from `time_ms` on."""

    time_ms: int = 0


Event = (
    Tick
    | DataNodeConnected
    | FullBlockReport
    | IncrementalBlockReport
    | CommandCompleted
    | DataNodeDisconnected
    | BlocksAllocated
    | BlockCommitted
    | ReplicationChanged
    | BlocksTombstoned
    | TombstonesFound
    | UnknownBlocksTombstoned
    | UsageReported
    | BadBlockReported
    | DecommissioningChanged
    | DataNodeRemoved
    | SafeModeChanged
    | MoveRequested
    | BlockRecordsChanged
    | DataNodeRecordChanged
    | BecameActive
)

# ---- Commands ----


class FetchReplica(NamedTuple):
    """Have `node` copy `block` from one of `sources`."""

    node: str
    command_id: int
    block: bytes
    sources: Sequence[str]


class VerifyReplica(NamedTuple):
    """Have `node` verify the checksums of its replica of `block`."""

    node: str
    command_id: int
    block: bytes


class DeleteReplicas(NamedTuple):
    """Have `node` delete its replicas of `blocks`."""

    node: str
    blocks: Sequence[bytes]


class FindTombstones(NamedTuple):
    """Look up `blocks`, which `node` reported but the blocks map does not contain.

    The driver replies with `TombstonesFound` before it delivers any other event.
    """

    node: str
    blocks: Sequence[bytes]


class RecordDeadNode(NamedTuple):
    """Persist that `node` is dead, so that a restarted NameNode does not wait for it."""

    node: str


class FinishMove(NamedTuple):
    """Report the result of a `MoveRequested` to the balancer."""

    block: bytes
    moved: bool


Command = (
    FetchReplica | VerifyReplica | DeleteReplicas | FindTombstones | RecordDeadNode | FinishMove
)
