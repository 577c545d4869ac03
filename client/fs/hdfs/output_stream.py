"""Writes an HDFS file: spools each block, and sends it through a write pipeline."""

import errno
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial

from ....common.blocks.block_file import (
    INCOMING_DIRECTORY,
    PACKET_BYTES,
    BlockFile,
    compute_checksums,
    remove_block,
)
from ....common.blocks.datanode_client import make_write_failure
from ....common.errors import HowdahError, decode_errno, make_file_error
from ....common.rpc.retry import Backoff
from ....protos.generated.datanode_pb2 import Packet, WriteFailure
from ....protos.generated.files_pb2 import Block
from ....protos.generated.namenode_pb2 import AllocateRequest, Allocation, WrittenBlock
from ..base import Bytes, FileWriter
from .namenode_client import NameNodeClient

RETRY_TIMEOUT_SECONDS = 30
RETRY_DELAY_SECONDS = 0.25

MAX_BLOCKS_IN_FLIGHT = 3  # One for each hop of a typical write pipeline.
DIRECT_WRITE_BYTES = 64 << 10  # Smaller writes are buffered.

PacketSource = Callable[[], Iterator[Packet]]  # Each call restarts at the first packet.
SendFunction = Callable[[], Sequence[WriteFailure]]


class BlockUploader:
    """Writes blocks under one lease. They are unreferenced until an edit adds them to a file."""

    def __init__(self, client: NameNodeClient, replication: int) -> None:
        self.lease = client.leases.create_lease()
        self.client = client
        self.is_abandoned = False
        self._replication = replication

    def allocate_blocks(self, count: int, length: int) -> Allocation:
        request = AllocateRequest(
            lease_id=self.lease.id,
            count=count,
            replication=self._replication,
            bytes=length,
            host=self.client.host,
            exclude=self.client.list_suspects(),
        )
        return self.client.call_rpc(self.client.stub.AllocateBlocks, request)

    def write_small_blocks(self, contents: Sequence[bytes]) -> list[WrittenBlock]:
        """Write each of `contents` as one block, all in one call."""

        def iterate_packets() -> Iterator[Packet]:
            return (Packet(data=data, checksums=compute_checksums(data)) for data in contents)

        return (
            self.write_blocks([len(data) for data in contents], iterate_packets) if contents else []
        )

    def write_blocks(
        self, lengths: Sequence[int], iterate_packets: PacketSource
    ) -> list[WrittenBlock]:
        """Write blocks of `lengths` until enough nodes have them. Each retry uses new ids."""
        failed_nodes: set[str] = set()
        backoff = Backoff(RETRY_DELAY_SECONDS, timeout_seconds=RETRY_TIMEOUT_SECONDS)
        while not self.is_abandoned:
            allocation = self.allocate_blocks(len(lengths), sum(lengths))
            ids = allocation.block_ids
            blocks = [Block(id=id, length=length) for id, length in zip(ids, lengths, strict=True)]
            send = partial(
                self.client.datanode_client.write_blocks,
                allocation.pipeline,
                blocks,
                iterate_packets(),
            )
            written, failures = self.try_pipeline(allocation, blocks, send)
            if written:
                return written
            # If every node failed before, the NameNode has no others. A node may be restarting,
            # but a repeated disk error is not retried.
            is_repeat = all(failure.node in failed_nodes for failure in failures)
            if is_repeat and (all(failure.errno for failure in failures) or not backoff.wait()):
                raise _make_replication_error(failures)
            failed_nodes.update(failure.node for failure in failures)
        raise OSError(errno.ECANCELED, "The write was abandoned")

    def try_pipeline(
        self, allocation: Allocation, blocks: Sequence[Block], send: SendFunction
    ) -> tuple[list[WrittenBlock], Sequence[WriteFailure]]:
        """Call `send`. Return `blocks` (none if they have too few replicas) and the failures."""
        try:
            failures = send()
            failed = {failure.node for failure in failures}
            nodes = [replica.node for replica in allocation.pipeline if replica.node not in failed]
        except (OSError, HowdahError) as error:
            failures, nodes = [make_write_failure(allocation.pipeline[0].node, error)], []
        for failure in failures:
            # ENOENT means only that the node has removed a slow writer's file.
            if decode_errno(failure.errno) != errno.ENOENT:
                self.client.mark_suspect(failure.node)
        if len(nodes) < allocation.min_replicas:
            return [], failures
        return [
            WrittenBlock(id=block.id, length=block.length, nodes=nodes) for block in blocks
        ], failures

    def abandon_blocks(self) -> None:
        self.is_abandoned = True
        self.lease.release()


def _make_replication_error(failures: Sequence[WriteFailure]) -> OSError:
    code = next((decode_errno(failure.errno) for failure in failures if failure.errno), 0)
    hint = {
        0: "Check that the DataNodes are up and reachable, or set howdah.datanode.relay",
        errno.ENOSPC: "Free space there, for example with `hdfs dfs -rm`, and try again",
    }.get(code, "Check that disk, and try again")
    causes = "; ".join(f"{failure.node}: {failure.reason}" for failure in failures)
    return OSError(code or errno.EIO, f"Too few DataNodes could store it ({causes}). {hint}")


class BlockSpool:
    """One block, buffered in a file so that it can be resent without being kept in memory.

    On a DataNode's host the file is created in that node's incoming directory, and becomes its
    replica. Elsewhere it is a temporary file.
    """

    def __init__(self, uploader: BlockUploader, expected_length: int) -> None:
        self._uploader = uploader
        self._allocation = uploader.allocate_blocks(1, expected_length)
        self._id = self._allocation.block_ids[0]
        self._incoming_directory = ""  # Set while the file is in a DataNode's directory.
        self._file = self._create_in_datanode() or _create_temp_block_file()

    @property
    def length(self) -> int:
        return self._file.length

    def append(self, data: Bytes) -> None:
        try:
            self._file.append(data)
        except OSError:
            if not self._incoming_directory:
                raise
            self._move_to_temp_file()  # That disk is full or failing, but others may not be.
            self._file.append(data)

    def replicate_block(self) -> WrittenBlock:
        """Return the block once enough DataNodes have synced it, and discard the spool."""
        try:
            written = self._try_adopt() or self._uploader.write_blocks(
                [self.length], self._file.read_packets
            )
            return written[0]
        finally:
            self.discard()

    def discard(self) -> None:
        self._file.close()
        if self._incoming_directory:
            remove_block(self._incoming_directory, self._id)
            self._incoming_directory = ""

    def _create_in_datanode(self) -> BlockFile | None:
        """Create the file in the first DataNode's incoming directory, or return None."""
        first_replica = self._allocation.pipeline[0]
        directory = f"{first_replica.directory}/{INCOMING_DIRECTORY}"
        with suppress(OSError):
            # A DataNode that runs as another user might be unable to read our file.
            if (
                self._uploader.client.is_local_replica(first_replica)
                and os.stat(directory).st_uid == os.geteuid()
            ):
                file = BlockFile.create(directory, self._id)
                self._incoming_directory = directory
                return file
        return None

    def _try_adopt(self) -> list[WrittenBlock]:
        """Ask the DataNode to adopt the file, if it has it. After a failure it stays readable."""
        if not self._incoming_directory:
            return []
        try:
            self._file.save_checksums(self._incoming_directory, self._id)
        except OSError:
            return []
        block = Block(id=self._id, length=self.length)
        adopt = partial(
            self._uploader.client.datanode_client.adopt_block, self._allocation.pipeline, block
        )
        return self._uploader.try_pipeline(self._allocation, [block], adopt)[0]

    def _move_to_temp_file(self) -> None:
        temp_file = _create_temp_block_file()
        try:
            for packet in self._file.read_packets():
                temp_file.append_packet(packet)
        finally:
            self.discard()
            self._file = temp_file


def _create_temp_block_file() -> BlockFile:
    import tempfile  # Slow to import, and most writers run on a DataNode's host.

    return BlockFile(tempfile.TemporaryFile(buffering=0))


class HdfsOutputStream(FileWriter):
    """Writes `path`, and on `close` passes its blocks to `commit`.

    Full blocks are synced and replicated in the background while the next is written. A last block
    of less than one packet is sent from memory, without a spool.
    """

    def __init__(
        self,
        uploader: BlockUploader,
        path: str,
        block_size: int,
        commit: Callable[[Sequence[WrittenBlock]], None],
    ) -> None:
        self._uploader = uploader
        self._path = path
        self._block_size = block_size
        self._commit = commit
        self._buffer = bytearray()
        self._spool: BlockSpool | None = None
        self._executor = ThreadPoolExecutor(MAX_BLOCKS_IN_FLIGHT)
        self._block_futures: list[Future[WrittenBlock]] = []
        self._closed = False
        self._failed = False
        self._pid = os.getpid()

    def write(self, data: Bytes, /) -> int:
        if self._closed:
            raise ValueError("I/O operation on closed file")
        view = memoryview(data).cast("B")
        is_direct = self._spool is not None and len(view) >= DIRECT_WRITE_BYTES
        if is_direct or len(self._buffer) + len(view) >= PACKET_BYTES:
            with self._abort_on_error():
                self._spool_buffer()
                self._spool_bytes(view)
        else:
            self._buffer += view
        return len(view)

    def close(self) -> None:
        if self._failed:
            raise make_file_error(errno.EIO, self._path, "Not stored, because a write to it failed")
        if self._closed:
            return
        with self._abort_on_error():
            last_blocks = self._write_last_block()
            self._commit([future.result() for future in self._block_futures] + last_blocks)
        self._closed = True
        self._uploader.lease.stop_renewal()
        self._executor.shutdown(wait=False)

    def abort(self) -> None:
        self._closed = True
        if self._pid != os.getpid():
            return  # The spool and the lease are the parent process's.
        self._uploader.abandon_blocks()
        if self._spool:
            self._spool.discard()
        self._executor.shutdown(wait=False)

    @contextmanager
    def _abort_on_error(self) -> Iterator[None]:
        """Abort on any exception, so that a file with missing data is never committed."""
        try:
            if self._pid != os.getpid():
                reason = f"Only process {self._pid} can write this file. Open it after the fork"
                raise make_file_error(errno.EBADF, self._path, reason)
            yield
        except BaseException as error:
            self._failed = True
            self.abort()
            if isinstance(error, OSError) and error.errno and not error.filename:
                raise make_file_error(error.errno, self._path, error.strerror) from None
            raise

    def _spool_buffer(self) -> None:
        buffered, self._buffer = self._buffer, bytearray()
        self._spool_bytes(memoryview(buffered))

    def _spool_bytes(self, view: memoryview) -> None:
        """Append `view` to the spool, and start replicating each block that it fills."""
        while view:
            self._spool = spool = self._spool or BlockSpool(self._uploader, self._block_size)
            part = view[: min(PACKET_BYTES, self._block_size - spool.length)]
            spool.append(part)
            view = view[len(part) :]
            if spool.length == self._block_size:
                if len(self._block_futures) >= MAX_BLOCKS_IN_FLIGHT:
                    self._block_futures[-MAX_BLOCKS_IN_FLIGHT].result()
                self._block_futures.append(self._executor.submit(spool.replicate_block))
                self._spool = None

    def _write_last_block(self) -> list[WrittenBlock]:
        if self._spool:
            self._spool_buffer()
        if self._spool:
            spool, self._spool = self._spool, None
            return [spool.replicate_block()]
        return self._uploader.write_small_blocks([bytes(self._buffer)] if self._buffer else [])
