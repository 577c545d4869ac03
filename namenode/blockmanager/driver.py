"""The block manager's I/O shell: it delivers events, and executes the resulting commands."""

import asyncio
import logging
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from random import Random
from typing import Protocol, assert_never

from ...common.asyncio_utils import Debouncer
from ...common.errors import UnreachableError
from ...common.storage.database import Database
from ...protos.generated.datanode_protocol_pb2 import BlockCommand, DataNodeCommand
from ...protos.generated.files_pb2 import Block, Replica
from ...protos.generated.namenode_pb2 import Empty
from ..config import NameNodeConfig
from ..namespace import block_lifecycle, changesets, cluster_state
from ..namespace.database import log_write_failure
from ..namespace.inodes import get_time_ms
from . import messages
from .block_manager import BlockManager
from .datanodes import DataNodeDescriptor

log = logging.getLogger(__name__)

DELETES_PER_COMMAND = 2000
RPC_WAIT_SECONDS = 5  # The longest that one call waits for DataNodes. The client then retries.


class CommandSink(Protocol):
    """The sending half of a DataNode's session."""

    def put(self, command: DataNodeCommand) -> None: ...

    def close(self) -> None: ...


class DataNodeManager:
    """Connects the `BlockManager` to the DataNodes' sessions, the database and the clock.

    Other modules read `block_manager` and `nodes`, and change them only through events. It is a
    standby's until `become_active`.
    """

    def __init__(self, database: Database, config: NameNodeConfig) -> None:
        self._database = database
        with database.read_transaction() as db:
            self.block_manager = BlockManager(
                cluster_state.load_datanodes(db),
                block_lifecycle.list_live_blocks(db),
                dead_node_timeout_seconds=config.dead_node_timeout_seconds,
                safe_mode=cluster_state.read_state(db).safe_mode,
                random=Random(),
                is_standby=True,
            )
        self.nodes: Mapping[str, DataNodeDescriptor] = self.block_manager.nodes
        self.epoch = 0  # Sent with each command.
        self._sessions: dict[str, CommandSink] = {}
        self._moves: dict[bytes, asyncio.Future[bool]] = {}
        self._changed = asyncio.Event()
        self._clock = Debouncer()
        self._clock.trigger()

    @property
    def is_standby(self) -> bool:
        return self.block_manager.is_standby

    def apply_changesets(self, applied: list[bytes]) -> None:
        """Update a standby's block manager from the changesets that were just `applied`."""
        with self._database.read_transaction() as db:
            events = changesets.translate_changesets(db, applied)
        for event in events:
            if isinstance(event, messages.DataNodeRemoved):
                if event.node in self._sessions:  # It registers again, as a new node.
                    self.close_session(event.node)
                if event.node not in self.nodes:
                    continue
            self.dispatch_events(event)

    def become_active(self, epoch: int) -> list[str]:
        """Start issuing commands with `epoch`. Return the nodes that were sent `activated`."""
        with self._database.read_transaction() as db:
            records = {record.name: record for record in cluster_state.load_datanodes(db)}
        departed_nodes = self.nodes.keys() - records.keys() - self._sessions.keys()
        self.dispatch_events(
            *map(messages.DataNodeRecordChanged, records.values()),
            *map(messages.DataNodeRemoved, departed_nodes),
        )
        self.epoch = epoch
        for name in self._sessions:
            self.send_command(name, DataNodeCommand(activated=Empty()))
        self.dispatch_events(messages.BecameActive(get_time_ms()))
        for node in self.nodes.values():
            if node.is_live:
                self._persist_datanode(node.name)
        return list(self._sessions)

    def change_epoch(self, epoch: int) -> None:
        """Use `epoch` from now on. Nodes register again, as they may have rejected deletions."""
        if epoch != self.epoch:
            self.epoch = epoch
            self.end_all_streams()

    def send_command(self, name: str, command: DataNodeCommand) -> None:
        command.epoch = self.epoch
        self._sessions[name].put(command)

    async def run_clock(self) -> None:
        """Deliver a tick each second while the block manager has a pending timeout."""
        await self._clock.tick_while(
            lambda: self.block_manager.needs_ticks, lambda: self.dispatch_events(messages.Tick())
        )

    def dispatch_events(self, *events: messages.Event) -> None:
        """Apply `events` in order, and execute their commands."""
        for event in events:
            for command in self.block_manager.handle_event(event):
                self._execute_command(command)
        self._clock.trigger()
        self._changed.set()

    async def wait_until(self, condition: Callable[[], bool], timeout: float | None) -> bool:
        """Wait up to `timeout` seconds for an event to make `condition` true, and return it."""
        if condition():  # The usual case, which needs no timer.
            return True
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                while not condition():
                    self._changed.clear()
                    await self._changed.wait()
        return condition()

    async def wait_for_block_reports(self, timeout: float | None = RPC_WAIT_SECONDS) -> None:
        """Wait until the blocks map is complete. Raise a retryable error after `timeout`."""
        manager = self.block_manager
        if manager.is_starting and not await self.wait_until(
            lambda: not manager.is_starting, timeout
        ):
            raise UnreachableError("It has just started, and waits for its DataNodes to report.")

    def get_session(self, name: str) -> CommandSink | None:
        return self._sessions.get(name)

    def open_session(self, event: messages.DataNodeConnected, session: CommandSink) -> None:
        """Send the commands for the node in `event` to `session` from now on."""
        name = event.location.node
        if name in self._sessions:  # The node detected the broken connection first.
            self.close_session(name)
        self._sessions[name] = session
        self.dispatch_events(event)

    def register_datanode(self, report: messages.FullBlockReport) -> None:
        """Apply `report`, and persist its node as a live member of the cluster."""
        self.dispatch_events(report)
        if not self.is_standby:
            self._persist_datanode(report.node)

    def close_session(self, name: str) -> None:
        log.info("%s has disconnected", name)
        self._sessions.pop(name).close()
        self.dispatch_events(messages.DataNodeDisconnected(name, get_time_ms()))

    def end_all_streams(self) -> None:
        for session in self._sessions.values():
            session.close()

    def start_move(self, move: messages.MoveRequested) -> asyncio.Future[bool]:
        """Start `move`, whose block must not be moving. The result is whether it succeeded."""
        self._moves[move.block] = future = asyncio.get_running_loop().create_future()
        self.dispatch_events(move)
        return future

    def is_moving(self, block: bytes) -> bool:
        return block in self._moves

    def get_live_locations(self, names: Iterable[str]) -> list[Replica]:
        return [self.nodes[name].location for name in names if self.nodes[name].is_live]

    def locate_block(self, block: bytes, length: int = 0) -> Block:
        """Return `block` with its live valid replicas, or its corrupt ones if it has no other."""
        replicas = self.block_manager.blocks_map.get(block)
        locations = replicas and (
            self.get_live_locations(replicas.valid) or self.get_live_locations(replicas.corrupt)
        )
        return Block(id=block, length=length, replicas=locations or ())

    def get_oldest_contact_ms(self) -> int:
        """Return the earliest of the nodes' last contact times. For a live node that is now."""
        times = (node.last_contact_ms for node in self.nodes.values() if not node.is_live)
        return min(times, default=get_time_ms())

    def _execute_command(self, command: messages.Command) -> None:
        match command:
            case messages.FetchReplica(node, command_id, block, sources):
                fetch = self._build_block_command(command_id, block, sources)
                self.send_command(node, DataNodeCommand(fetch=fetch))
            case messages.VerifyReplica(node, command_id, block):
                verify = self._build_block_command(command_id, block, ())
                self.send_command(node, DataNodeCommand(verify=verify))
            case messages.DeleteReplicas(node, blocks):
                for start in range(0, len(blocks), DELETES_PER_COMMAND):
                    batch = b"".join(blocks[start : start + DELETES_PER_COMMAND])
                    self.send_command(node, DataNodeCommand(delete=batch))
            case messages.FindTombstones(node, blocks):
                with self._database.read_transaction() as db:
                    tombstoned = [b for b in blocks if block_lifecycle.has_tombstone(db, b)]
                if tombstoned:
                    self.dispatch_events(messages.TombstonesFound(node, tombstoned))
            case messages.RecordDeadNode(node):
                log.warning("%s is dead. Its blocks will be re-replicated from other nodes.", node)
                self._persist_datanode(node)
            case messages.FinishMove(block, moved):
                self._moves.pop(block).set_result(moved)
            case _:
                assert_never(command)

    def _build_block_command(
        self, command_id: int, block: bytes, sources: Iterable[str]
    ) -> BlockCommand:
        with self._database.read_transaction() as db:
            length = block_lifecycle.get_block_length(db, block)
        # A block that was just tombstoned has no length, and must not be fetched as empty.
        replicas = self.get_live_locations(sources) if length else []
        return BlockCommand(id=command_id, block=Block(id=block, length=length, replicas=replicas))

    def _persist_datanode(self, name: str) -> None:
        node = replace(self.nodes[name])  # The write runs later, and must see the current state.
        write = self._database.write(lambda db: cluster_state.save_datanode(db, node))
        write.add_done_callback(log_write_failure)
