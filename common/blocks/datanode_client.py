"""The client side of the DataNode service, used by file system clients and by other DataNodes."""

import time
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import TypeVar

import grpc

from ...protos.generated.datanode_pb2 import (
    AdoptRequest,
    CopyRequest,
    Packet,
    ReadRequest,
    WriteFailure,
    WriteRequest,
)
from ...protos.generated.datanode_pb2_grpc import DataNodeStub
from ...protos.generated.files_pb2 import Block, Replica
from ..cluster.discovery import Cluster
from ..errors import HowdahError, UnreachableError, encode_errno, format_error
from ..rpc import channel as rpc
from ..rpc import forks
from .block_file import BLOCK_TRUNCATED, PACKET_BYTES, make_corruption_error, verify_checksums

RELAY_KEY = "howdah-relay-to"
READ_AHEAD_PACKETS = 2

# A dead or suspended node is detected in seconds. These timeouts are for a hung disk.
BASE_TIMEOUT_SECONDS = 60
MIN_BYTES_PER_SECOND = 50_000
FIRST_PROBE_SECONDS = 1
PROBE_INTERVAL_SECONDS = 2
# Readers share the link, so each concurrent one extends the others' timeout by this much.
SECONDS_PER_READER = (READ_AHEAD_PACKETS + 1) * PACKET_BYTES / MIN_BYTES_PER_SECOND

Reply = TypeVar("Reply")


class DataNodeClient:
    """Calls any DataNode of a cluster, with one cached channel for each address."""

    def __init__(self, cluster: Cluster, relay: str = "") -> None:
        """With `relay`, every call goes through the DataNode at that address."""
        self._cluster = cluster
        self._relay = relay
        self._stubs: dict[str, DataNodeStub] = {}
        self._awaited_calls: set[object] = set()
        # Once it has freed a buffer this large, glibc reuses smaller ones. Otherwise it returns
        # each packet's memory to the kernel, and the page faults cost more than the transfer.
        bytes(8 * PACKET_BYTES)

    def start_read(self, address: str, request: ReadRequest) -> "grpc.Future[Packet]":
        return self._get_stub(address).ReadBlock.future(
            request, None, self._build_relay_metadata(address)
        )

    def write_blocks(
        self, pipeline: Sequence[Replica], blocks: Sequence[Block], packets: Iterable[Packet]
    ) -> Sequence[WriteFailure]:
        """Send `packets`, the data of `blocks`, to `pipeline`, and return the nodes that failed."""
        address, timeout = pipeline[0].address, _compute_timeout(pipeline, blocks)
        stub, metadata = self._get_stub(address), self._build_relay_metadata(address)
        request = WriteRequest(pipeline=pipeline, blocks=blocks)
        if fits_one_message(blocks):
            request.packets.extend(packets)
            call = stub.WriteSmallBlocks.future(request, timeout, metadata)
        else:
            call = stub.WriteBlocks.future(_batch_packets(request, packets), timeout, metadata)
        return self.wait_for_reply(address, call, has_deadline=True).failures

    def copy_blocks(
        self, pipeline: Sequence[Replica], blocks: Sequence[Block], source_directory: str
    ) -> Sequence[WriteFailure]:
        """Like `write_blocks`, for `blocks` that the first node reads from `source_directory`."""
        address, timeout = pipeline[0].address, _compute_timeout(pipeline, blocks)
        request = CopyRequest(pipeline=pipeline, blocks=blocks, source_directory=source_directory)
        call = self._get_stub(address).CopyBlocks.future(request, timeout)
        return self.wait_for_reply(address, call, has_deadline=True).failures

    def adopt_block(self, pipeline: Sequence[Replica], block: Block) -> Sequence[WriteFailure]:
        """Like `write_blocks`, for a `block` already in the first node's incoming directory."""
        address, timeout = pipeline[0].address, _compute_timeout(pipeline, [block])
        request = AdoptRequest(pipeline=pipeline, block=block)
        call = self._get_stub(address).AdoptBlock.future(
            request, timeout, self._build_relay_metadata(address)
        )
        return self.wait_for_reply(address, call, has_deadline=True).failures

    def wait_for_reply(
        self, address: str, call: "grpc.Future[Reply]", *, has_deadline: bool = False
    ) -> Reply:
        """Return the result of `call` to `address`, or raise the error that the node raised.

        Unless the call `has_deadline`, its timeout grows with the number of concurrent calls,
        because they share the link.
        """
        target = self._relay or address
        start, timeout, wait_seconds = time.monotonic(), 0.0, FIRST_PROBE_SECONDS
        self._awaited_calls.add(call)
        try:
            while True:
                with suppress(grpc.FutureTimeoutError):
                    return call.result(wait_seconds)
                wait_seconds = PROBE_INTERVAL_SECONDS
                reader_count = len(self._awaited_calls)
                timeout = max(timeout, BASE_TIMEOUT_SECONDS + reader_count * SECONDS_PER_READER)
                if not has_deadline and time.monotonic() - start > timeout:
                    raise UnreachableError(f"A read from {target} timed out after {timeout:.0f} s")
                self._probe_node(target)
        except grpc.RpcError as error:
            if error.code() in rpc.TRANSIENT_STATUS_CODES:
                # The channel would reconnect indefinitely, and its backoff would delay recovery.
                self._stubs.pop(target, None)
            raise rpc.translate_rpc_error(error, f"the DataNode at {target}") from None
        finally:
            self._awaited_calls.discard(call)
            call.cancel()

    def close(self) -> None:
        """Drop the channels, which close after their last call. Closing a blocked one hangs."""
        self._stubs.clear()

    def _probe_node(self, target: str) -> None:
        """Raise if the node at `target` does not respond on a new connection.

        gRPC's pings queue behind block data, so they cannot distinguish a suspended node from a
        slow link.
        """
        with rpc.open_client_channel(self._cluster, target) as channel:
            rpc.check_health(channel)

    def _get_stub(self, address: str) -> DataNodeStub:
        target = self._relay or address
        return self._stubs.get(target) or self._stubs.setdefault(
            target, DataNodeStub(rpc.open_client_channel(self._cluster, target, bulk=True))
        )

    def _build_relay_metadata(self, address: str) -> tuple[tuple[str, str], ...]:
        return ((RELAY_KEY, address),) if self._relay else ()


class RemoteBlock:
    """Reads one replica over the network, with read-ahead for sequential reads."""

    def __init__(self, datanode_client: DataNodeClient, replica: Replica, block: Block) -> None:
        self._datanode_client = datanode_client
        self._address = replica.address
        self._block = block
        self._expected_offset = 0
        self._pending_reads: deque[tuple[ReadRequest, grpc.Future[Packet]]] = deque()
        forks.register_after_fork(self, RemoteBlock._abandon_read_ahead)

    def read(self, offset: int, length: int) -> tuple[bytes, bytes]:
        """Return verified chunks at `offset`, and their checksums. `length` is only a hint."""
        is_sequential = offset == self._expected_offset
        if not (is_sequential and self._pending_reads):
            self._pending_reads.clear()
            self._request_packet(offset, length)
        if is_sequential and (offset or length >= PACKET_BYTES):
            self._fill_read_ahead()
        request, call = self._pending_reads.popleft()
        packet = self._datanode_client.wait_for_reply(self._address, call)
        data = packet.data  # Each access makes a copy.
        if len(data) != request.length:
            raise make_corruption_error(BLOCK_TRUNCATED)
        verify_checksums(data, packet.checksums)
        self._expected_offset = offset + len(data)
        return data, packet.checksums

    def _abandon_read_ahead(self) -> None:
        """In a forked child, the parent's calls never complete."""
        forks.prevent_finalization(self._pending_reads)
        self._pending_reads = deque()

    def _fill_read_ahead(self) -> None:
        while len(self._pending_reads) <= READ_AHEAD_PACKETS:
            last = self._pending_reads[-1][0]
            if last.offset + last.length == self._block.length:
                return
            self._request_packet(last.offset + last.length, PACKET_BYTES)

    def _request_packet(self, offset: int, length: int) -> None:
        length = min(length, PACKET_BYTES, self._block.length - offset)
        request = ReadRequest(block_id=self._block.id, offset=offset, length=length)
        self._pending_reads.append(
            (request, self._datanode_client.start_read(self._address, request))
        )


def fits_one_message(blocks: Sequence[Block]) -> bool:
    return sum(block.length for block in blocks) <= PACKET_BYTES


def make_write_failure(node: str, error: OSError | HowdahError) -> WriteFailure:
    wire_code = encode_errno(getattr(error, "errno", 0) or 0)
    return WriteFailure(node=node, reason=format_error(error), errno=wire_code)


def _compute_timeout(pipeline: Sequence[Replica], blocks: Sequence[Block]) -> float:
    """Return the timeout in seconds for writing `blocks` to `pipeline`.

    It shrinks along the pipeline, so that the call to a hung node times out before the calls
    upstream of it, and the failure is attributed to the right node.
    """
    length = sum(block.length for block in blocks)
    return len(pipeline) * (BASE_TIMEOUT_SECONDS + length / MIN_BYTES_PER_SECOND)


def _batch_packets(request: WriteRequest, packets: Iterable[Packet]) -> Iterator[WriteRequest]:
    """Yield requests of about PACKET_BYTES of `packets` each, starting with `request`."""
    size = 0
    for packet in packets:
        if size >= PACKET_BYTES:
            yield request
            request, size = WriteRequest(), 0
        request.packets.append(packet)
        size += len(packet.data)
    yield request
