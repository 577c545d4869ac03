"""The DataNode's stream to one NameNode: it sends block reports and receives commands.

One thread sends the full block report and executes the deletes, for every successive stream. That
provides the two guarantees that the NameNode relies on: a delete completes before any later command
starts, and before the next full block report. With failover there is a session for each
NameNode. Both get every report, and `StorageInfo.authorize_command` rejects a deposed one.
"""

import logging
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from queue import SimpleQueue

import grpc

from ..common.blocks.block_file import PACKET_BYTES, is_corruption_error
from ..common.blocks.datanode_client import DataNodeClient, RemoteBlock
from ..common.cluster.epoch_file import StaleEpochError
from ..common.conf import keys
from ..common.daemon import DaemonContext
from ..common.errors import HowdahError, format_error
from ..common.rpc import channel as rpc
from ..common.rpc.retry import run_with_reconnect
from ..protos.generated.datanode_pb2 import Packet
from ..protos.generated.datanode_protocol_pb2 import (
    BlockCommand,
    BlockCommandResult,
    BlockReport,
    DataNodeCommand,
    DataNodeMessage,
    DataNodeRegistration,
)
from ..protos.generated.datanode_protocol_pb2_grpc import DataNodeProtocolStub
from ..protos.generated.files_pb2 import Block, Replica
from .block_store import BlockStore
from .checkpoint_service import CheckpointService
from .storage_info import StorageInfo, holds_blocks

log = logging.getLogger(__name__)

ID_BYTES = 16
COMMAND_THREADS = 4
FINAL_CHECKPOINT_TIMEOUT_SECONDS = 10

SendQueue = SimpleQueue[DataNodeMessage | None]  # None ends the stream.


def verify_replica(command: BlockCommand, store: BlockStore) -> BlockCommandResult:
    """Verify the local replica of `command.block`, and return the outcome."""
    try:
        store.verify_block(command.block.id)
        outcome = BlockCommandResult.VALID
    except FileNotFoundError:
        outcome = BlockCommandResult.ABSENT
    except OSError as error:
        outcome = (
            BlockCommandResult.CORRUPT if is_corruption_error(error) else BlockCommandResult.FAILED
        )
    return BlockCommandResult(command_id=command.id, outcome=outcome)


def fetch_replica(
    command: BlockCommand, store: BlockStore, datanode_client: DataNodeClient
) -> BlockCommandResult:
    """Copy `command.block` into `store` from the first of its replicas that can be read."""
    block = command.block
    result = BlockCommandResult(command_id=command.id, outcome=BlockCommandResult.FAILED)
    for source in block.replicas:
        try:
            with store.track_incoming([block]):
                store.receive_blocks([block], _read_packets(block, source, datanode_client, result))
                store.finalize_blocks([block], store.start_sync([block]))
        except (OSError, HowdahError) as error:
            log.warning(
                "Cannot replicate block %s from %s: %s",
                block.id.hex(),
                source.node,
                format_error(error),
            )
        else:
            result.outcome = BlockCommandResult.VALID
            break
    return result


def _read_packets(
    block: Block, source: Replica, datanode_client: DataNodeClient, result: BlockCommandResult
) -> Iterator[Packet]:
    """Yield verified packets of `block` from `source`. Record a corrupt source in `result`.

    Reading is separate from writing, so that a local disk error is not attributed to `source`.
    """
    remote_block = RemoteBlock(datanode_client, source, block)
    try:
        for offset in range(0, block.length, PACKET_BYTES):
            data, checksums = remote_block.read(offset, PACKET_BYTES)
            yield Packet(data=data, checksums=checksums)
    except OSError as error:
        if is_corruption_error(error):
            result.corrupt_sources.append(source.node)
        raise


@dataclass
class _Stream:
    """The state of one call to `OpenSession`."""

    send_queue: SendQueue = field(default_factory=SimpleQueue)
    cluster_id: str = ""
    epoch: int = 0  # That of the last accepted command.
    is_registered: bool = False
    has_rejected_command: bool = False


class NameNodeSession:
    """Keeps this node registered with the NameNode at `address`, reconnecting after a failure.

    `on_registration` is called whenever a registration is accepted or rejected.
    """

    def __init__(
        self,
        daemon: DaemonContext,
        address: str,
        location: Replica,
        storage_info: StorageInfo,
        store: BlockStore,
        checkpoints: CheckpointService,
        datanode_client: DataNodeClient,
        on_registration: Callable[[], None],
    ) -> None:
        self._daemon = daemon
        self._peer = f"the NameNode at {address}"
        self._location = location
        self._storage_info = storage_info
        self._store = store
        self._checkpoints = checkpoints
        self._datanode_client = datanode_client
        self._on_registration = on_registration
        self._channel = rpc.open_channel(daemon.cluster, address)
        self._stream = _Stream()

    def run(self) -> None:
        run_with_reconnect(
            self._run_session, self._peer, self._daemon.stopping, self._on_registration
        )

    def stop(self) -> None:
        """Let the active NameNode store a final checkpoint on this node, then disconnect."""
        if self._stream.is_registered and self._stream.epoch == self._storage_info.highest_epoch:
            with suppress(grpc.RpcError):  # The NameNode may have stopped first.
                stub = DataNodeProtocolStub(self._channel)
                stub.PrepareToStop(self._location, timeout=FINAL_CHECKPOINT_TIMEOUT_SECONDS)
        self._channel.close()

    def report_usage(self) -> None:
        if self._stream.is_registered:
            self._send_message(self._stream, DataNodeMessage())

    def _run_session(self) -> None:
        """Register on a new stream, and handle its commands until it ends."""
        self._stream = stream = _Stream()
        self._send_registration(stream)
        commands = DataNodeProtocolStub(self._channel).OpenSession(
            iter(stream.send_queue.get, None), wait_for_ready=True
        )
        executor = ThreadPoolExecutor(COMMAND_THREADS)
        try:
            for command in commands:
                self._handle_command(command, executor)
        finally:
            stream.is_registered = False
            self._store.remove_report_listener(self._send_report)
            commands.cancel()
            stream.send_queue.put(None)
            executor.shutdown(wait=False, cancel_futures=True)

    def _is_empty(self) -> bool:
        return not (self._checkpoints.read_serial() or holds_blocks(self._daemon.directory))

    def _handle_command(self, command: DataNodeCommand, executor: ThreadPoolExecutor) -> None:
        """Execute `command`, unless its NameNode has been deposed."""
        stream = self._stream
        if command.HasField("accepted_cluster_id"):
            stream.cluster_id = command.accepted_cluster_id
            self._storage_info.join_cluster(stream.cluster_id, is_empty=self._is_empty())
            self._store.add_report_listener(self._send_report)
            return
        is_registration_reply = command.HasField("registered")
        if command.epoch or not is_registration_reply:  # A standby has no epoch.
            try:
                with self._storage_info.authorize_command(stream.cluster_id, command.epoch):
                    stream.epoch = command.epoch
                    self._execute_command(command, executor)
            except StaleEpochError as error:
                self._reject_command(command, error)
        if is_registration_reply:
            log.info("Registered with %s, of cluster %s", self._peer, stream.cluster_id)
            stream.is_registered = True
            self._on_registration()

    def _execute_command(self, command: DataNodeCommand, executor: ThreadPoolExecutor) -> None:
        """Execute `command`. Fetches and verifications are slow, and run on `executor`."""
        stream = self._stream

        def submit_command(execute: Callable[[], BlockCommandResult]) -> None:
            executor.submit(lambda: self._send_message(stream, DataNodeMessage(result=execute())))

        match command.WhichOneof("kind"):
            case "activated":
                self._send_registration(stream)
            case "delete":
                ids = command.delete
                self._store.delete_blocks(
                    [ids[i : i + ID_BYTES] for i in range(0, len(ids), ID_BYTES)]
                )
            case "fetch":
                submit_command(
                    lambda: fetch_replica(command.fetch, self._store, self._datanode_client)
                )
            case "verify":
                submit_command(lambda: verify_replica(command.verify, self._store))

    def _reject_command(self, command: DataNodeCommand, error: StaleEpochError) -> None:
        """Fail `command`. The stream stays open, as an old backup needs this node to recover."""
        stream = self._stream
        if not stream.has_rejected_command:
            stream.has_rejected_command = True
            log.warning("Ignoring the commands of %s. %s", self._peer, error)
            self._send_registration(stream)
        if command_id := command.fetch.id or command.verify.id:
            result = BlockCommandResult(command_id=command_id, outcome=BlockCommandResult.FAILED)
            self._send_message(stream, DataNodeMessage(result=result))

    def _send_registration(self, stream: _Stream) -> None:
        registration = DataNodeRegistration(
            location=self._location,
            rack=self._daemon.properties.get(keys.RACK, ""),
            cluster_id=self._storage_info.cluster_id,
            checkpoint_serial=self._checkpoints.read_serial(),
            is_empty=self._is_empty(),
            highest_epoch=self._storage_info.highest_epoch,
        )
        self._send_message(stream, DataNodeMessage(registration=registration))

    def _send_report(self, report: BlockReport) -> None:
        self._send_message(self._stream, DataNodeMessage(report=report))

    def _send_message(self, stream: _Stream, message: DataNodeMessage) -> None:
        """Queue `message` on `stream`, with the current disk usage added."""
        message.usage.CopyFrom(self._store.get_usage())
        stream.send_queue.put(message)
