"""Re-replicates under-replicated blocks, and invalidates excess replicas.

Blocks with the fewest valid replicas go first. A block has at most one repair at a time:

- Replication: a node is commanded to fetch the block.
- Invalidation: the nodes that will retain the block are commanded to verify it. The excess, corrupt
  and decommissioned replicas are deleted only after all of them report it valid.

The blocks map may be out of date, so an invalidation never relies on it for the retained replicas.
Their verifications are sent after every earlier deletion, and a DataNode executes a deletion before
any later command. A retained replica therefore has no deletion in flight.
"""

from collections import defaultdict, deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from random import Random
from typing import NamedTuple

from . import placement
from .blocks_map import BlocksMap, ReplicaSet
from .datanodes import DataNodeDescriptor
from .messages import (
    Command,
    DeleteReplicas,
    FetchReplica,
    FinishMove,
    MoveRequested,
    Outcome,
    VerifyReplica,
)

REPAIRS_PER_NODE = 4
MAX_REPAIRS = 256
COMMAND_TIMEOUT_SECONDS = 600  # A command with no result by then has failed.
RETRY_DELAY_SECONDS = 5
# After this many consecutive failures a node, whose disk may be full, is skipped until the next
# scan.
MAX_FAILED_FETCHES = 8


class PendingCommand(NamedTuple):
    """A fetch or verification that has no result yet. It fails at the tick `deadline`."""

    node: str
    block: bytes
    is_fetch: bool
    deadline: int


@dataclass
class Repair:
    """The replication or invalidation in progress for one block. Only the latter has `excess`."""

    command_ids: set[int] = field(default_factory=set)  # Those without a result yet.
    replication: int = 0
    retained: list[str] = field(default_factory=list)
    excess: list[str] = field(default_factory=list)
    move_source: str | None = None  # Set if the balancer requested this repair.


class ReplicationMonitor:
    """The part of the `BlockManager` state machine that schedules repairs.

    It shares that machine's `nodes` and `blocks_map`, and appends its output to `commands`.
    """

    def __init__(
        self,
        nodes: dict[str, DataNodeDescriptor],
        blocks_map: BlocksMap,
        random: Random,
        commands: list[Command],
    ) -> None:
        self._nodes = nodes
        self._blocks_map = blocks_map
        self._random = random
        self._commands = commands
        self._command_ids = count(1)
        # Keyed by valid replica count.
        self._queues: defaultdict[int, deque[bytes]] = defaultdict(deque)
        self._unverified: list[PendingCommand] = []  # Failed verifications of reported replicas.
        self._in_service_count = 0
        self._member_count = 0  # Also counts dead nodes, which may return.
        self._next_scan_tick: int | None = None
        self.current_tick = 0
        self._is_paused = True
        self.pending_commands: dict[int, PendingCommand] = {}
        self.repairs: dict[bytes, Repair] = {}

    @property
    def needs_ticks(self) -> bool:
        return bool(self.pending_commands) or self._next_scan_tick is not None

    def schedule_full_scan(self, is_paused: bool) -> None:
        """Rescan all blocks at the next tick, so that many node changes share one scan."""
        self._is_paused = is_paused
        self._in_service_count = sum(node.is_in_service for node in self._nodes.values())
        self._member_count = sum(not node.decommissioning for node in self._nodes.values())
        self._next_scan_tick = self.current_tick

    def enqueue_blocks(self, blocks: Iterable[bytes]) -> None:
        """Queue those of `blocks` that need a repair."""
        needs_repair: dict[ReplicaSet, bool] = {}  # The blocks of a report share a few sets.
        for block in () if self._is_paused else blocks:
            if replicas := self._blocks_map.get(block):
                if replicas not in needs_repair:
                    needs_repair[replicas] = self._needs_repair(replicas)
                if needs_repair[replicas]:
                    self._queues[len(replicas.valid)].append(block)

    def advance_clock(self) -> None:
        """Count one tick, fail the commands that timed out, and run a scan that is due."""
        self.current_tick += 1
        self.fail_commands(
            command_id
            for command_id, command in self.pending_commands.items()
            if command.deadline <= self.current_tick
        )
        if self._next_scan_tick is not None and self._next_scan_tick <= self.current_tick:
            self._scan_all_blocks()

    def start_repairs(self) -> None:
        """Start queued repairs in priority order, up to the concurrency limit."""
        if not self._queues:
            return
        max_repairs = min(REPAIRS_PER_NODE * self._in_service_count, MAX_REPAIRS)
        while self._queues and len(self.repairs) < max_repairs and not self._is_paused:
            priority = min(self._queues)
            block = self._queues[priority].popleft()
            if not self._queues[priority]:
                del self._queues[priority]
            if block not in self.repairs:
                self._start_repair(block)

    def start_move(self, request: MoveRequested) -> None:
        """Copy a replica to the target and then invalidate the source, or reject `request`."""
        replicas = self._blocks_map.get(request.block)
        target = self._nodes.get(request.target)
        if (
            self._is_paused
            or request.block in self.repairs
            or not (target and target.accepts_blocks)
            or not (replicas and request.source in self._filter_live(replicas.valid))
            or replicas.has_node(request.target)
        ):
            self._commands.append(FinishMove(request.block, moved=False))
        else:
            self._start_replication(
                request.block, replicas, request.target, Repair(move_source=request.source)
            )

    def verify_replica(self, block: bytes, node: str) -> int:
        """Command `node` to verify `block`, and return the command id."""
        command_id = self._register_command(node, block, is_fetch=False)
        self._commands.append(VerifyReplica(node, command_id, block))
        return command_id

    def get_undecided_blocks(self) -> set[bytes]:
        """Return the blocks with a pending command, or a verification that will be retried."""
        return {command.block for command in (*self.pending_commands.values(), *self._unverified)}

    def fail_commands(self, command_ids: Iterable[int]) -> None:
        for command_id in list(command_ids):
            self.complete_command(command_id, Outcome.FAILED)

    def complete_command(self, command_id: int, outcome: Outcome) -> None:
        """Process the `outcome` of `command_id`, which the blocks map already reflects."""
        command = self.pending_commands.pop(command_id)
        if command.is_fetch:
            node = self._nodes[command.node]
            node.failed_fetches = 0 if outcome is Outcome.VALID else node.failed_fetches + 1
        repair = self.repairs.get(command.block)
        if not repair or command_id not in repair.command_ids:
            if outcome is Outcome.FAILED:
                self._unverified.append(command)
                self._schedule_retry()
            self.enqueue_blocks([command.block])
        elif outcome is not Outcome.VALID:
            self._finish_repair(command.block, succeeded=False)
        else:
            repair.command_ids.remove(command_id)
            if not repair.command_ids:
                self._advance_repair(command.block, repair)

    def _scan_all_blocks(self) -> None:
        """Retry the failed verifications, and rebuild the queues from the blocks map."""
        self._next_scan_tick = None
        self._queues.clear()
        for node in self._nodes.values():
            node.failed_fetches = min(node.failed_fetches, 1)
        while self._unverified:
            command = self._unverified.pop()
            if (
                replicas := self._blocks_map.get(command.block)
            ) and command.node in self._filter_live(replicas.corrupt):
                self.verify_replica(command.block, command.node)
        if not self._is_paused:
            blocks = self._blocks_map.select_blocks(self._needs_repair)
            # A random start keeps blocks that always fail from starving the others.
            start = self._random.randrange(len(blocks) + 1)
            for block in blocks[start:] + blocks[:start]:
                if replicas := self._blocks_map.get(block):
                    self._queues[len(replicas.valid)].append(block)

    def _needs_repair(self, replicas: ReplicaSet) -> bool:
        """Return whether the block has a live source, and too few or too many replicas."""
        if not (replicas.replication and self._filter_live(replicas.valid)):
            return False
        is_over_replicated = len(self._get_serving_nodes(replicas)) > replicas.replication
        return (
            is_over_replicated
            or bool(self._get_obsolete_replicas(replicas))
            or self._is_under_replicated(replicas)
        )

    def _get_obsolete_replicas(self, replicas: ReplicaSet) -> list[str]:
        """Return the live nodes with a corrupt replica, or a replaced decommissioning one."""
        names = list(replicas.corrupt)
        if len(self._get_serving_nodes(replicas)) >= max(
            1, min(replicas.replication, self._member_count)
        ):
            names += [name for name in replicas.valid if self._nodes[name].decommissioning]
        return self._filter_live(names)

    def _is_under_replicated(self, replicas: ReplicaSet) -> bool:
        in_service_count = sum(self._nodes[name].is_in_service for name in replicas.valid)
        return in_service_count < min(replicas.replication, self._in_service_count)

    def _start_repair(self, block: bytes) -> None:
        """Start an invalidation of `block` if one is needed, and otherwise a replication."""
        replicas = self._blocks_map.get(block)
        if not (replicas and self._needs_repair(replicas)) or self._start_invalidation(
            block, replicas, None
        ):
            return
        candidates = [
            node
            for name, node in self._nodes.items()
            if node.accepts_blocks
            and node.failed_fetches < MAX_FAILED_FETCHES
            and not replicas.has_node(name)
        ]
        holders = [self._nodes[name] for name in replicas.valid if self._nodes[name].is_in_service]
        for target in placement.choose_targets(candidates, 1, self._random, holders=holders):
            self._start_replication(block, replicas, target.name, Repair())

    def _start_replication(
        self, block: bytes, replicas: ReplicaSet, target: str, repair: Repair
    ) -> None:
        """Command `target` to fetch `block` from the live nodes with a valid replica."""
        sources = self._filter_live(replicas.valid)
        self._random.shuffle(sources)
        command_id = self._register_command(target, block, is_fetch=True)
        repair.command_ids.add(command_id)
        self.repairs[block] = repair
        self._commands.append(FetchReplica(target, command_id, block, sources))

    def _start_invalidation(
        self, block: bytes, replicas: ReplicaSet, move_source: str | None
    ) -> bool:
        """Verify the replicas of `block` to retain. Return False if none is to be deleted."""
        serving_nodes = retained_nodes = self._get_serving_nodes(replicas)
        if len(serving_nodes) > replicas.replication:
            retained_nodes = placement.choose_retained_nodes(
                serving_nodes, replicas.replication, move_source
            )
        retained = [node.name for node in retained_nodes] or self._filter_live(replicas.valid)[:1]
        excess = [node.name for node in serving_nodes if node.name not in retained]
        excess += self._get_obsolete_replicas(replicas)
        if not (retained and excess):
            return False
        command_ids = {self.verify_replica(block, name) for name in retained}
        self.repairs[block] = Repair(
            command_ids, replicas.replication, retained, excess, move_source
        )
        return True

    def _advance_repair(self, block: bytes, repair: Repair) -> None:
        """Take the next step of `repair`, all of whose commands have succeeded."""
        replicas = self._blocks_map.get(block)
        if not replicas or self._is_paused:
            self._finish_repair(block, succeeded=False)
        elif repair.excess:
            self._finish_repair(
                block, succeeded=self._delete_excess_replicas(block, replicas, repair)
            )
        elif not (
            repair.move_source and self._start_invalidation(block, replicas, repair.move_source)
        ):
            self._finish_repair(block, succeeded=True)

    def _delete_excess_replicas(self, block: bytes, replicas: ReplicaSet, repair: Repair) -> bool:
        """Delete `repair.excess`. Return False if the plan is no longer valid."""
        if replicas.replication != repair.replication or not set(repair.retained) <= {
            *self._filter_live(replicas.valid)
        }:
            return False
        for name in self._filter_live(name for name in repair.excess if replicas.has_node(name)):
            self._blocks_map.update([block], partial(ReplicaSet.without_node, node=name))
            self._commands.append(DeleteReplicas(name, [block]))
        return True

    def _finish_repair(self, block: bytes, succeeded: bool) -> None:
        """End the repair of `block`, and requeue the block or schedule a retry."""
        if self.repairs.pop(block).move_source:
            self._commands.append(FinishMove(block, succeeded))
        if succeeded:
            self.enqueue_blocks([block])
        else:
            self._schedule_retry()

    def _schedule_retry(self) -> None:
        if self._next_scan_tick is None:
            self._next_scan_tick = self.current_tick + RETRY_DELAY_SECONDS

    def _register_command(self, node: str, block: bytes, is_fetch: bool) -> int:
        command_id = next(self._command_ids)
        self.pending_commands[command_id] = PendingCommand(
            node, block, is_fetch, self.current_tick + COMMAND_TIMEOUT_SECONDS
        )
        return command_id

    def _filter_live(self, names: Iterable[str]) -> list[str]:
        return [name for name in names if self._nodes[name].is_live]

    def _get_serving_nodes(self, replicas: ReplicaSet) -> list[DataNodeDescriptor]:
        return [self._nodes[name] for name in replicas.valid if self._nodes[name].accepts_blocks]
