"""The state machine that tracks DataNodes and replicas: events in, commands out.

It performs no I/O and reads no clock. `driver.py` connects it to real DataNodes, and the storage
simulator to simulated ones.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import partial
from random import Random
from typing import assert_never

from . import messages
from .blocks_map import BlocksMap, ReplicaSet
from .datanodes import DataNodeDescriptor, DataNodeState
from .messages import Command, DeleteReplicas, Event, Outcome, RecordDeadNode
from .replication import ReplicationMonitor

# The dead-node timeout while a node sends its full block report.
REGISTRATION_TIMEOUT_SECONDS = 120
CONFIRMATION_TIMEOUT_SECONDS = 10


class BlockManager:
    """Maintains the DataNode descriptors and the blocks map.

    A node is live from its full block report until it disconnects, then stale until a timeout, and
    then dead. The replicas of a dead node leave the map, which triggers re-replication.

    Invariants:

    - The last valid replica of a block is deleted only if the block has a tombstone.
    - A block with no record is never deleted, because the namespace may be an old backup.
    - No repair starts in safe mode, or before each known node has reported or been declared dead.
    - A standby issues no command, and only the active NameNode declares a node dead.

    On a standby, reports and the log arrive in either order. A replica whose block has no record
    is therefore kept among its node's unknown blocks, until the record or a `lost` report arrives.
    """

    def __init__(
        self,
        nodes: Iterable[DataNodeDescriptor],
        blocks: Iterable[tuple[bytes, int]],
        *,
        dead_node_timeout_seconds: int,
        safe_mode: bool,
        random: Random,
        is_standby: bool = False,
    ) -> None:
        """Load the stored `nodes`, and `blocks` as pairs of id and replication factor."""
        self.nodes = {node.name: node for node in nodes}
        self.blocks_map = BlocksMap()
        self.blocks_map.add(blocks)
        self.safe_mode = safe_mode
        self.is_standby = is_standby
        self._dead_node_timeout_seconds = dead_node_timeout_seconds
        self._commands: list[Command] = []
        self._awaited_nodes = {
            name for name, node in self.nodes.items() if node.state is DataNodeState.STALE
        }
        # Replicas reported only by their writer, with the tick at which each expires.
        self._unconfirmed: dict[tuple[bytes, str], int] = {}
        self.replication_monitor = ReplicationMonitor(
            self.nodes, self.blocks_map, random, self._commands
        )
        self._schedule_rescan()

    @property
    def is_starting(self) -> bool:
        """Whether a node that was alive before the start has neither reported nor timed out."""
        return bool(self._awaited_nodes)

    @property
    def needs_ticks(self) -> bool:
        """Whether a timeout is pending. The driver may omit ticks otherwise."""
        if self.is_standby:
            return False
        has_stale_node = any(node.state is DataNodeState.STALE for node in self.nodes.values())
        return has_stale_node or bool(self._unconfirmed) or self.replication_monitor.needs_ticks

    def handle_event(self, event: Event) -> list[Command]:
        """Apply `event`, and return the commands for the driver to execute in order."""
        self._apply_event(event)
        self.replication_monitor.start_repairs()
        commands = self._commands.copy()
        self._commands.clear()
        return commands

    def _apply_event(self, event: Event) -> None:
        match event:
            case messages.Tick():
                if not self.is_standby:
                    self._handle_tick()
            case messages.DataNodeConnected(location, rack, usage):
                descriptor = self.nodes.setdefault(location.node, DataNodeDescriptor(location))
                descriptor.location, descriptor.rack, descriptor.usage = location, rack, usage
                descriptor.is_registering = True
            case messages.UsageReported(node, usage):
                self.nodes[node].usage = usage
            case messages.FullBlockReport():
                self._handle_full_report(event)
            case messages.IncrementalBlockReport():
                self._handle_incremental_report(event)
            case messages.CommandCompleted():
                self._handle_command_result(event)
            case messages.DataNodeDisconnected(node, time_ms):
                self._handle_disconnect(self.nodes[node], time_ms)
            case messages.BlocksAllocated(blocks):
                self.blocks_map.add((block, 0) for block in blocks)
            case messages.BlockCommitted():
                self._handle_block_committed(event)
            case messages.ReplicationChanged(blocks, replication):
                self.blocks_map.update(
                    blocks, lambda replicas: replicas._replace(replication=replication)
                )
                self.replication_monitor.enqueue_blocks(blocks)
            case messages.BlocksTombstoned(blocks):
                self._delete_tombstoned_blocks(blocks)
            case messages.TombstonesFound(node, blocks):
                self.nodes[node].unknown_blocks.difference_update(blocks)
                self._commands.append(DeleteReplicas(node, blocks))
            case messages.UnknownBlocksTombstoned():
                self._recheck_unknown_blocks()
            case messages.BadBlockReported(block, node):
                self._handle_bad_block(block, node)
            case messages.DecommissioningChanged(node, decommissioning):
                self.nodes[node].decommissioning = decommissioning
                self._schedule_rescan()
            case messages.DataNodeRemoved(node):
                self._mark_dead(self.nodes.pop(node))
            case messages.SafeModeChanged(enabled):
                self.safe_mode = enabled
                self._schedule_rescan()
            case messages.MoveRequested():
                self.replication_monitor.start_move(event)
            case messages.BlockRecordsChanged(stored, removed):
                self._store_block_records(stored)
                self._remove_block_records(removed)
            case messages.DataNodeRecordChanged(record):
                self._store_datanode_record(record)
            case messages.BecameActive(time_ms):
                self._become_active(time_ms)
            case _:
                assert_never(event)

    def _handle_tick(self) -> None:
        """Expire stale nodes, unconfirmed replicas and pending commands."""
        current_tick = self.replication_monitor.current_tick + 1
        for node in self.nodes.values():
            timeout = (
                REGISTRATION_TIMEOUT_SECONDS
                if node.is_registering
                else self._dead_node_timeout_seconds
            )
            if (
                node.state is DataNodeState.STALE
                and current_tick - node.stale_since_tick >= timeout
            ):
                self._mark_dead(node)
                self._commands.append(RecordDeadNode(node.name))
        expired = [key for key, deadline in self._unconfirmed.items() if deadline <= current_tick]
        for block, name in expired:
            del self._unconfirmed[block, name]
            if name in self.nodes and self.nodes[name].is_live:
                self._handle_incremental_report(messages.IncrementalBlockReport(name, lost=[block]))
        self.replication_monitor.advance_clock()

    def _handle_full_report(self, report: messages.FullBlockReport) -> None:
        """Replace the node's replicas with those in `report`, and mark it live."""
        node = self.nodes[report.node]
        node.state, node.is_registering = DataNodeState.LIVE, False
        self._record_contact(node, report.time_ms)
        node.unknown_blocks.clear()
        node.unknown_corrupt_blocks.clear()
        self.blocks_map.remove_node(node.name)
        self._unconfirmed = {
            key: deadline for key, deadline in self._unconfirmed.items() if key[1] != node.name
        }
        self._add_replicas(node, report.stored, report.corrupt)
        self._awaited_nodes.discard(node.name)
        self._schedule_rescan()

    def _handle_disconnect(self, node: DataNodeDescriptor, time_ms: int) -> None:
        """Mark a live `node` stale, and fail its pending commands."""
        node.is_registering = False
        if node.is_live:
            node.state = DataNodeState.STALE
            node.stale_since_tick = self.replication_monitor.current_tick
            self._record_contact(node, time_ms)
        pending_commands = self.replication_monitor.pending_commands
        self.replication_monitor.fail_commands(
            command_id
            for command_id, command in pending_commands.items()
            if command.node == node.name
        )

    def _record_contact(self, node: DataNodeDescriptor, time_ms: int) -> None:
        # Tombstones expire by this time, and contact with a standby delivers no deletion.
        if not self.is_standby:
            node.last_contact_ms = time_ms

    def _mark_dead(self, node: DataNodeDescriptor) -> None:
        node.state = DataNodeState.DEAD
        self.blocks_map.remove_node(node.name)
        self._awaited_nodes.discard(node.name)
        self._schedule_rescan()

    def _schedule_rescan(self) -> None:
        is_paused = self.is_starting or self.safe_mode or self.is_standby
        self.replication_monitor.schedule_full_scan(is_paused)

    def _handle_incremental_report(self, report: messages.IncrementalBlockReport) -> None:
        """Apply `report` to the blocks map, and queue the repairs that it requires."""
        node = self.nodes[report.node]
        self._add_replicas(node, report.stored, report.corrupt)
        absent_blocks = self.blocks_map.update(
            report.lost, partial(ReplicaSet.without_node, node=node.name)
        )
        node.unknown_blocks.difference_update(report.lost)
        node.unknown_corrupt_blocks.difference_update(report.lost)
        blocks = [*report.stored, *report.corrupt, *report.lost]
        for block in blocks:
            self._unconfirmed.pop((block, node.name), None)
        if len(absent_blocks) < len(blocks):  # Otherwise it only confirms deletions.
            self.replication_monitor.enqueue_blocks(blocks)

    def _add_replicas(
        self, node: DataNodeDescriptor, stored: Iterable[bytes], corrupt: Iterable[bytes]
    ) -> None:
        """Record replicas on `node`, and request a tombstone lookup for unknown blocks."""
        unknown_blocks = self.blocks_map.update(
            stored, partial(ReplicaSet.with_valid, node=node.name)
        )
        unknown_corrupt_blocks = self.blocks_map.update(
            corrupt, partial(ReplicaSet.with_corrupt, node=node.name)
        )
        if self.is_standby:
            node.unknown_corrupt_blocks.difference_update(unknown_blocks)
            node.unknown_corrupt_blocks.update(unknown_corrupt_blocks)
        unknown_blocks += unknown_corrupt_blocks
        node.unknown_blocks.update(unknown_blocks)
        if unknown_blocks and not self.is_standby:
            self._commands.append(messages.FindTombstones(node.name, unknown_blocks))

    def _recheck_unknown_blocks(self) -> None:
        for node in self.nodes.values():
            if node.is_live and node.unknown_blocks:
                self._commands.append(messages.FindTombstones(node.name, list(node.unknown_blocks)))

    def _handle_command_result(self, result: messages.CommandCompleted) -> None:
        """Update the blocks map from `result`, and advance the block's repair."""
        if not (command := self.replication_monitor.pending_commands.get(result.command_id)):
            return  # It timed out, or this is a duplicate.
        block, node = command.block, command.node
        replicas = self.blocks_map.get(block)
        # A verified replica that has since left the map is being deleted: do not add it again.
        if command.is_fetch or (replicas and replicas.has_node(node)):
            if result.outcome is Outcome.VALID:
                self._add_replicas(self.nodes[node], [block], [])
            elif result.outcome is Outcome.CORRUPT:
                self._add_replicas(self.nodes[node], [], [block])
            elif result.outcome is Outcome.ABSENT:
                self.blocks_map.update([block], partial(ReplicaSet.without_node, node=node))
        for source in result.corrupt_sources:
            self._handle_bad_block(block, source)
        self.replication_monitor.complete_command(result.command_id, result.outcome)

    def _handle_block_committed(self, event: messages.BlockCommitted) -> None:
        """Record the writer's replicas, so that the file is readable before nodes report."""
        block = event.block
        if not (known := self.blocks_map.get(block)):
            return
        replicas = known._replace(replication=event.replication)
        for name in event.nodes:
            node = self.nodes.get(name)
            if node and node.state is not DataNodeState.DEAD and not replicas.has_node(name):
                replicas = replicas.with_valid(name)
                self._unconfirmed[block, name] = (
                    self.replication_monitor.current_tick + CONFIRMATION_TIMEOUT_SECONDS
                )
        self.blocks_map.update([block], lambda _: replicas)
        self.replication_monitor.enqueue_blocks([block])

    def _handle_bad_block(self, block: bytes, node: str) -> None:
        """Mark the replica of `block` on `node` corrupt, and have the node verify it."""
        replicas = self.blocks_map.get(block)
        # The verification either clears the replica, or makes the node record the corruption.
        if replicas and node in replicas.valid and self.nodes[node].is_live:
            self.blocks_map.update([block], partial(ReplicaSet.with_corrupt, node=node))
            self.replication_monitor.verify_replica(block, node)

    def _delete_tombstoned_blocks(self, blocks: Iterable[bytes]) -> None:
        """Delete `blocks` from live nodes. Others delete them after their next full report."""
        to_delete = defaultdict(list)
        for block in blocks:
            if replicas := self.blocks_map.pop(block):
                for name in replicas.valid + replicas.corrupt:
                    to_delete[name].append(block)
        self._commands.extend(
            DeleteReplicas(name, node_blocks)
            for name, node_blocks in to_delete.items()
            if self.nodes[name].is_live
        )

    def _store_block_records(self, records: Sequence[tuple[bytes, int]]) -> None:
        """Add or update `records`, with the replicas that were reported before them."""
        blocks_by_replication = defaultdict(list)
        for block, replication in records:
            blocks_by_replication[replication].append(block)
        for replication, blocks in blocks_by_replication.items():
            set_replication = partial(ReplicaSet._replace, replication=replication)
            new_blocks = set(self.blocks_map.update(blocks, set_replication))
            self.blocks_map.add((block, replication) for block in new_blocks)
            for node in self.nodes.values():
                reported = node.unknown_blocks & new_blocks
                if reported and node.state is not DataNodeState.DEAD:
                    corrupt = reported & node.unknown_corrupt_blocks
                    node.unknown_blocks -= reported
                    node.unknown_corrupt_blocks -= corrupt
                    self._add_replicas(node, reported - corrupt, corrupt)

    def _remove_block_records(self, blocks: Iterable[bytes]) -> None:
        """Keep the replicas of `blocks` as unknown: the active NameNode may not delete them."""
        for block in blocks:
            if replicas := self.blocks_map.pop(block):
                for name in replicas.valid + replicas.corrupt:
                    self.nodes[name].unknown_blocks.add(block)

    def _store_datanode_record(self, record: DataNodeDescriptor) -> None:
        """Adopt the active NameNode's `record`, except where this one's session knows better."""
        node = self.nodes.setdefault(record.name, DataNodeDescriptor(record.location, record.rack))
        node.decommissioning, node.last_contact_ms = record.decommissioning, record.last_contact_ms
        if node.state is DataNodeState.STALE and record.state is DataNodeState.DEAD:
            self._mark_dead(node)
        elif node.state is DataNodeState.DEAD and record.state is not DataNodeState.DEAD:
            node.state = DataNodeState.STALE
            node.unknown_blocks.clear()
            self._awaited_nodes.add(node.name)

    def _become_active(self, time_ms: int) -> None:
        """Start the timeouts and repairs, and finish the previous NameNode's deletions."""
        self.is_standby = False
        for node in self.nodes.values():
            node.unknown_corrupt_blocks.clear()
            if node.is_live:
                self._record_contact(node, time_ms)
        self._recheck_unknown_blocks()
        self._schedule_rescan()
