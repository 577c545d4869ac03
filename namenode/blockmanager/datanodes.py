"""The block manager's record of one DataNode."""

from dataclasses import dataclass, field
from enum import IntEnum

from ...protos.generated.files_pb2 import Replica
from ...protos.generated.namenode_pb2 import DataNodeReport, DiskUsage


class DataNodeState(IntEnum):
    """Liveness. A disconnected node is stale until the dead-node timeout expires."""

    LIVE = DataNodeReport.LIVE
    STALE = DataNodeReport.STALE  # It may be restarting, so its replicas still count.
    DEAD = DataNodeReport.DEAD


@dataclass
class DataNodeDescriptor:
    """The state of one DataNode. Only the block manager's state machine modifies it."""

    location: Replica
    rack: str = ""
    decommissioning: bool = False
    state: DataNodeState = DataNodeState.DEAD
    last_contact_ms: int = 0
    usage: DiskUsage = field(default_factory=DiskUsage)
    stale_since_tick: int = 0  # The tick at which it disconnected.
    is_registering: bool = False
    failed_fetches: int = 0  # Consecutive failures.
    unknown_blocks: set[bytes] = field(default_factory=set)
    unknown_corrupt_blocks: set[bytes] = field(default_factory=set)  # Only on a standby.

    @property
    def name(self) -> str:
        return self.location.node

    @property
    def is_live(self) -> bool:
        return self.state is DataNodeState.LIVE

    @property
    def accepts_blocks(self) -> bool:
        return self.is_live and not self.decommissioning

    @property
    def is_in_service(self) -> bool:
        """Whether the node accepts blocks, or is expected to once it reconnects."""
        return self.state is not DataNodeState.DEAD and not self.decommissioning
