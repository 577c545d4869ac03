"""Block reads, and the write pipeline.

A node receives a whole write, then forwards it to the rest of the pipeline from its own disk while
that disk syncs. It can therefore skip a node that fails at any point, without involving the writer.
Writers keep several blocks in flight, so that every link stays busy. A node on the same host as
its predecessor reads that node's files, which costs far less CPU than gRPC.
"""

import errno
import itertools
import logging
import os
from collections.abc import Iterator, Sequence

import grpc

from ..common.blocks.block_file import BlockFile
from ..common.blocks.datanode_client import (
    RELAY_KEY,
    DataNodeClient,
    fits_one_message,
    make_write_failure,
)
from ..common.errors import HowdahError, UnreachableError, format_error, make_file_error
from ..protos.generated.datanode_pb2 import (
    AdoptRequest,
    CopyRequest,
    Packet,
    ReadRequest,
    WriteFailure,
    WriteRequest,
    WriteResponse,
)
from ..protos.generated.datanode_pb2_grpc import DataNodeServicer
from ..protos.generated.files_pb2 import Block, Replica
from .block_store import BlockStore

log = logging.getLogger(__name__)


class DataService(DataNodeServicer):
    """Implements the DataNode service in datanode.proto."""

    def __init__(
        self, location: Replica, store: BlockStore, datanode_client: DataNodeClient
    ) -> None:
        self._location = location
        self._store = store
        self._datanode_client = datanode_client

    def ReadBlock(self, request: ReadRequest, context: grpc.ServicerContext) -> Packet:
        if address := self._get_relay_target(context):
            return self._datanode_client.wait_for_reply(
                address, self._datanode_client.start_read(address, request)
            )
        with self._store.open_block(request.block_id) as block:
            return block.read_packet(request.offset, request.length)

    def WriteBlocks(
        self, requests: Iterator[WriteRequest], context: grpc.ServicerContext
    ) -> WriteResponse:
        first_request = next(requests, WriteRequest())
        all_requests = _read_until_disconnect(itertools.chain([first_request], requests))
        packets = (packet for request in all_requests for packet in request.packets)
        if self._get_relay_target(context):
            return WriteResponse(
                failures=self._datanode_client.write_blocks(
                    first_request.pipeline, first_request.blocks, packets
                )
            )
        self._check_pipeline_head(first_request.pipeline)
        with self._store.track_incoming(first_request.blocks):
            self._store.receive_blocks(first_request.blocks, packets)
            return self._finalize_and_forward(first_request.blocks, first_request.pipeline[1:])

    def WriteSmallBlocks(
        self, request: WriteRequest, context: grpc.ServicerContext
    ) -> WriteResponse:
        return self.WriteBlocks(iter([request]), context)

    def CopyBlocks(self, request: CopyRequest, context: grpc.ServicerContext) -> WriteResponse:
        self._check_pipeline_head(request.pipeline)
        with self._store.track_incoming(request.blocks):
            self._store.copy_blocks(request.blocks, request.source_directory)
            return self._finalize_and_forward(request.blocks, request.pipeline[1:])

    def AdoptBlock(self, request: AdoptRequest, context: grpc.ServicerContext) -> WriteResponse:
        if self._get_relay_target(context):
            return WriteResponse(
                failures=self._datanode_client.adopt_block(request.pipeline, request.block)
            )
        self._check_pipeline_head(request.pipeline)
        block = request.block
        with self._store.track_incoming([block]):
            with BlockFile.open(self._store.incoming, block.id) as file:
                if not block.length == file.length == os.fstat(file.file.fileno()).st_size:
                    reason = f"The block file does not have the expected {block.length} bytes"
                    raise make_file_error(errno.EINVAL, block.id.hex(), reason)
            self._store.check_free_space(0)
            return self._finalize_and_forward([block], request.pipeline[1:])

    def _get_relay_target(self, context: grpc.ServicerContext) -> str:
        """Return the address to relay the call to, or "" if the call is for this node."""
        address = str(dict(context.invocation_metadata()).get(RELAY_KEY, ""))
        return "" if address == self._location.address else address

    def _check_pipeline_head(self, pipeline: Sequence[Replica]) -> None:
        """Raise UnreachableError unless this node is the first in `pipeline`."""
        # Restarted containers can swap addresses. The replica would be recorded for the wrong node.
        if not pipeline or pipeline[0].node != self._location.node:
            raise UnreachableError(
                f"{self._location.address} now belongs to the DataNode {self._location.node}"
            )

    def _finalize_and_forward(
        self, blocks: Sequence[Block], pipeline: Sequence[Replica]
    ) -> WriteResponse:
        """Sync `blocks` while forwarding them to `pipeline`, and return the nodes that failed."""
        syncs = self._store.start_sync(blocks)
        failures = self._forward_blocks(blocks, pipeline)
        try:
            self._store.finalize_blocks(blocks, syncs)
        except OSError as error:
            log.error("Cannot store %d blocks: %s", len(blocks), format_error(error))
            failures.append(make_write_failure(self._location.node, error))
        return WriteResponse(failures=failures)

    def _forward_blocks(
        self, blocks: Sequence[Block], pipeline: Sequence[Replica]
    ) -> list[WriteFailure]:
        """Send `blocks` to the first working node of `pipeline`, and return all failures."""
        failures: list[WriteFailure] = []
        for index, replica in enumerate(pipeline):
            try:
                return [*failures, *self._send_blocks(blocks, pipeline[index:])]
            except (OSError, HowdahError) as error:
                log.warning(
                    "Removing %s from the write pipeline: %s", replica.node, format_error(error)
                )
                failures.append(make_write_failure(replica.node, error))
        return failures

    def _send_blocks(
        self, blocks: Sequence[Block], pipeline: Sequence[Replica]
    ) -> Sequence[WriteFailure]:
        """Pass `blocks` to the first node of `pipeline`, and return the nodes that failed."""
        if pipeline[0].host == self._location.host and not fits_one_message(blocks):
            try:
                return self._datanode_client.copy_blocks(pipeline, blocks, self._store.incoming)
            except UnreachableError:
                raise
            except OSError as error:
                # It may run as another user or in another container. A disk fault will recur.
                log.debug("%s cannot copy blocks: %s", pipeline[0].node, format_error(error))
        return self._datanode_client.write_blocks(pipeline, blocks, self._read_packets(blocks))

    def _read_packets(self, blocks: Sequence[Block]) -> Iterator[Packet]:
        for block in blocks:
            with BlockFile.open(self._store.incoming, block.id) as file:
                yield from file.read_packets()


def _read_until_disconnect(requests: Iterator[WriteRequest]) -> Iterator[WriteRequest]:
    """Yield `requests` until the sender disconnects. The block lengths reveal any truncation."""
    try:
        yield from requests
    except grpc.RpcError:
        return
