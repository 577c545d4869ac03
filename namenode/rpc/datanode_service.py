"""The sessions that DataNodes hold open: block reports in, commands out."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import suppress
from itertools import chain

from ...common.errors import HowdahError
from ...protos.generated.datanode_protocol_pb2 import (
    BlockReport,
    DataNodeCommand,
    DataNodeMessage,
    DataNodeRegistration,
)
from ...protos.generated.datanode_protocol_pb2_grpc import DataNodeProtocolServicer
from ...protos.generated.files_pb2 import Replica
from ...protos.generated.namenode_pb2 import DiskUsage, Empty
from ..blockmanager import messages
from ..blockmanager.blocks_map import BLOCK_ID_BYTES
from ..blockmanager.driver import DataNodeManager
from ..checkpoint import Checkpointer
from ..namespace.inodes import get_time_ms
from ..namesystem import Namesystem
from ..registrations import RESTORE_HINT, RegistrationTable

log = logging.getLogger(__name__)

MAX_UNACKNOWLEDGED_BYTES = 64 << 10
ACKNOWLEDGEMENT_TIMEOUT_SECONDS = 10
ACTIVATION_TIMEOUT_SECONDS = 0.5  # A DataNode may have failed together with the other NameNode.


class SendQueue:
    """The commands for one DataNode, in order, with flow control.

    If a suspended node's socket were filled, gRPC's keepalive pings would queue behind the data
    and never time out. Sending therefore slows down until a message arrives from the node.
    """

    def __init__(self) -> None:
        self._commands: asyncio.Queue[DataNodeCommand | None] = asyncio.Queue()
        self._acknowledged = asyncio.Event()
        self._is_closed = False

    def put(self, command: DataNodeCommand) -> None:
        self._commands.put_nowait(command)

    def record_received_message(self) -> None:
        self._acknowledged.set()

    def close(self) -> None:
        self._is_closed = True
        self._commands.put_nowait(None)
        self._acknowledged.set()

    async def __aiter__(self) -> AsyncIterator[DataNodeCommand]:
        unacknowledged_bytes = 0
        while (command := await self._commands.get()) and not self._is_closed:
            if self._acknowledged.is_set():
                self._acknowledged.clear()
                unacknowledged_bytes = 0
            unacknowledged_bytes += command.ByteSize()
            yield command
            if unacknowledged_bytes > MAX_UNACKNOWLEDGED_BYTES:
                with suppress(TimeoutError):
                    await asyncio.wait_for(
                        self._acknowledged.wait(), ACKNOWLEDGEMENT_TIMEOUT_SECONDS
                    )


class DataNodeService(DataNodeProtocolServicer):
    """Translates each DataNode's stream into block manager events.

    A session begins with a registration and a full block report, and continues with incremental
    reports and command results. A node's new session replaces its previous one. The standby serves
    sessions too.
    """

    def __init__(
        self,
        namesystem: Namesystem,
        datanodes: DataNodeManager,
        registrations: RegistrationTable,
        checkpointer: Checkpointer,
    ) -> None:
        self._namesystem = namesystem
        self._datanodes = datanodes
        self._registrations = registrations
        self._checkpointer = checkpointer
        self._unacknowledged_nodes: set[str] = set()  # They have not answered `activated` yet.

    async def take_over(self, epoch: int) -> None:
        """Announce `epoch`, and wait for the replies, which follow every earlier block report."""
        for name in self._registrations.list_member_nodes():
            await self._namesystem.enter_safe_mode_if_outdated(name)
        self._unacknowledged_nodes = set(self._datanodes.become_active(epoch))
        self._registrations.become_active()
        await self._datanodes.wait_until(
            lambda: not any(map(self._datanodes.get_session, self._unacknowledged_nodes)),
            ACTIVATION_TIMEOUT_SECONDS,
        )
        self._checkpointer.request_checkpoint()

    async def OpenSession(
        self, stream: AsyncIterator[DataNodeMessage], context: object
    ) -> AsyncIterator[DataNodeCommand]:
        first_message = await anext(stream)
        registration = first_message.registration
        name = registration.location.node
        self._validate_registration(registration)
        if not self._datanodes.is_standby:  # A standby may be behind the log.
            await self._namesystem.enter_safe_mode_if_outdated(name)
        send_queue = SendQueue()
        send_queue.put(DataNodeCommand(accepted_cluster_id=self._registrations.cluster_id))
        self._datanodes.open_session(
            messages.DataNodeConnected(
                registration.location, registration.rack, first_message.usage
            ),
            send_queue,
        )
        self._unacknowledged_nodes.discard(name)
        receiver = asyncio.create_task(self._receive_messages(name, send_queue, stream))
        receiver.add_done_callback(lambda _: send_queue.close())
        try:
            async for command in send_queue:
                yield command
            if receiver.done():
                receiver.result()
        finally:
            receiver.cancel()
            if self._datanodes.get_session(name) is send_queue:
                self._datanodes.close_session(name)

    async def PrepareToStop(self, request: Replica, context: object) -> Empty:
        if not self._datanodes.is_standby:
            await asyncio.shield(self._checkpointer.save_before_node_stops(request.node))
        return Empty()

    def _validate_registration(self, registration: DataNodeRegistration) -> None:
        """Record `registration`. Raise if its name is in use, or it is of another cluster."""
        location = registration.location
        if self._datanodes.get_session(location.node):
            other = self._datanodes.nodes[location.node].location
            if (other.host, other.directory) != (location.host, location.directory):
                raise HowdahError(
                    f"A DataNode called {location.node} is already connected, from "
                    f"{other.host}:{other.directory}. Give this one another name."
                )
        is_retry = self._registrations.get_registration(location.node) == registration
        if not self._registrations.record_registration(registration):
            reason = (
                f"{location.node} holds blocks of cluster {registration.cluster_id}, but the "
                f"NameNode serves cluster {self._registrations.cluster_id}. No block was deleted. "
                f"{RESTORE_HINT}"
            )
            if not is_retry:
                log.error("%s", reason)
            raise HowdahError(reason)

    async def _receive_messages(
        self, name: str, send_queue: SendQueue, stream: AsyncIterator[DataNodeMessage]
    ) -> None:
        """Dispatch the `stream` of node `name` for as long as `send_queue` is its session."""
        datanodes = self._datanodes
        full_report: list[BlockReport] = []
        async for message in stream:
            if datanodes.get_session(name) is not send_queue:
                return
            send_queue.record_received_message()
            if message.HasField("registration"):
                self._validate_registration(message.registration)
                await self._namesystem.enter_safe_mode_if_outdated(name)
                if datanodes.get_session(name) is not send_queue:
                    return
                self._unacknowledged_nodes.discard(name)
            if message.HasField("usage"):
                usage = DiskUsage()
                usage.CopyFrom(message.usage)  # A reference would keep the whole report in memory.
                datanodes.dispatch_events(messages.UsageReported(name, usage))
            if message.HasField("result"):
                result = message.result
                outcome = messages.Outcome(result.outcome)
                datanodes.dispatch_events(
                    messages.CommandCompleted(result.command_id, outcome, result.corrupt_sources)
                )
            elif message.HasField("report") and datanodes.nodes[name].is_live:
                fields = (message.report.stored, message.report.corrupt, message.report.lost)
                block_lists = map(_split_block_ids, fields)
                datanodes.dispatch_events(messages.IncrementalBlockReport(name, *block_lists))
            elif message.HasField("report"):
                full_report.append(message.report)
                if message.report.ends_full_report:
                    self._register_datanode(name, full_report)
                    full_report.clear()
                    datanodes.send_command(name, DataNodeCommand(registered=Empty()))

    def _register_datanode(self, name: str, full_report: list[BlockReport]) -> None:
        """Put the node `name` in service, with the replicas in the chunks of `full_report`."""
        stored = chain.from_iterable(_split_block_ids(chunk.stored) for chunk in full_report)
        corrupt = [block for chunk in full_report for block in _split_block_ids(chunk.corrupt)]
        self._datanodes.register_datanode(
            messages.FullBlockReport(name, stored, corrupt, get_time_ms())
        )
        node = self._datanodes.nodes[name]
        log.info("%s is in service, at %s", name, node.location.address)
        if (unknown_count := len(node.unknown_blocks)) and not self._datanodes.is_standby:
            log.warning("%s has %d unknown blocks, which are not deleted", name, unknown_count)
        self._checkpointer.request_checkpoint()


def _split_block_ids(data: bytes) -> list[bytes]:
    return [data[start : start + BLOCK_ID_BYTES] for start in range(0, len(data), BLOCK_ID_BYTES)]
