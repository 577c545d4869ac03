"""Reads an HDFS file, verifying checksums and failing over between replicas."""

import errno
import io
import os
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import accumulate
from typing import TYPE_CHECKING

import grpc

from ....common import paths
from ....common.blocks.block_file import (
    BLOCKS_DIRECTORY,
    CHUNK_BYTES,
    PACKET_BYTES,
    BlockFile,
    is_corruption_error,
    make_corruption_error,
)
from ....common.blocks.datanode_client import RemoteBlock
from ....common.errors import HowdahError, UnreachableError, format_error, make_file_error
from ....common.rpc.retry import Backoff
from ....protos.generated.files_pb2 import Block, PinnedFile, Replica
from ....protos.generated.namenode_pb2 import BadBlockReport, BlockIds
from .lease_renewer import Lease
from .namenode_client import NameNodeClient

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

RETRY_TIMEOUT_SECONDS = 30
RETRY_DELAY_SECONDS = 0.25
REPORT_TIMEOUT_SECONDS = 5


class _LocalReplicaReader:
    """Reads a replica's file directly: a short-circuit read."""

    def __init__(self, file: BlockFile, block: Block) -> None:
        self._file = file
        self._has_expected_length = file.length == block.length
        self._verified_start = self._verified_end = 0  # The latest series of consecutive reads.

    def read_into(self, buffer: memoryview, offset: int) -> None:
        if not self._has_expected_length:
            raise make_corruption_error("it has the wrong length")
        self._file.read_into(buffer, offset)
        if not self._verified_start <= offset <= self._verified_end:
            self._verified_start = offset
        self._verified_end = offset + len(buffer)

    def find_descriptor(self, offset: int, length: int) -> int | None:
        """Return the replica's descriptor, if those bytes have just been verified in it."""
        is_verified = self._verified_start <= offset <= self._verified_end - length
        return self._file.file.fileno() if is_verified else None

    def close(self) -> None:
        self._file.close()


class _RemoteReplicaReader:
    """Reads a replica through its DataNode."""

    def __init__(self, remote: RemoteBlock) -> None:
        self._remote = remote
        self._surplus = memoryview(b"")  # Received beyond the end of the previous read.
        self._surplus_offset = 0

    def read_into(self, buffer: memoryview, offset: int) -> None:
        while buffer:
            if not self._surplus or offset != self._surplus_offset:
                self._surplus = memoryview(self._remote.read(offset, len(buffer))[0])
            count = min(len(buffer), len(self._surplus))
            buffer[:count] = self._surplus[:count]
            buffer, self._surplus = buffer[count:], self._surplus[count:]
            self._surplus_offset = offset = offset + count

    def close(self) -> None:
        pass


class BlockReader:
    """Reads `block` from one replica, and fails over to another after an error."""

    def __init__(self, client: NameNodeClient, block: Block, path: str) -> None:
        self._client = client
        self._block = block
        self._path = path
        self._replica_reader: _LocalReplicaReader | _RemoteReplicaReader | None = None
        self._node = ""
        self._errors: dict[str, Exception] = {}

    def read_into(self, buffer: memoryview, offset: int) -> None:
        """Fill `buffer` with verified chunks, from the chunk-aligned `offset`."""
        if self._replica_reader and self._try_read(buffer, offset, None):
            return
        if not any(self._try_read(buffer, offset, replica) for replica in self._iterate_replicas()):
            raise self._make_read_error()

    def find_descriptor(self, offset: int, length: int) -> int | None:
        """Return the descriptor of a local replica in which those bytes have just been verified."""
        if isinstance(self._replica_reader, _LocalReplicaReader):
            return self._replica_reader.find_descriptor(offset, length)
        return None

    def close(self) -> None:
        if self._replica_reader:
            self._replica_reader.close()
            self._replica_reader = None

    def _try_read(self, buffer: memoryview, offset: int, replica: Replica | None) -> bool:
        """Read from `replica`, or the open one if it is None. Return whether that succeeded."""
        try:
            if replica:
                self._node = replica.node
                self._replica_reader = self._open_replica(replica)
            assert self._replica_reader
            self._replica_reader.read_into(buffer, offset)
        except (OSError, HowdahError) as error:
            self.close()
            self._record_failure(error)
            return False
        return True

    def _open_replica(self, replica: Replica) -> _LocalReplicaReader | _RemoteReplicaReader:
        if self._client.is_local_replica(replica):
            # If the directory is another user's or in a container, read through its DataNode.
            with suppress(OSError):
                directory = f"{replica.directory}/{BLOCKS_DIRECTORY}"
                return _LocalReplicaReader(BlockFile.open(directory, self._block.id), self._block)
        return _RemoteReplicaReader(RemoteBlock(self._client.datanode_client, replica, self._block))

    def _record_failure(self, error: Exception) -> None:
        """Record `error` for the current node, and report a corrupt replica to the NameNode."""
        self._errors[self._node] = error
        if isinstance(error, UnreachableError):
            self._client.mark_suspect(self._node)
        elif is_corruption_error(error):
            # Not through `call_rpc`: other replicas are readable while the NameNode is down.
            with suppress(grpc.RpcError):
                report = BadBlockReport(block_id=self._block.id, node=self._node)
                self._client.stub.ReportBadBlock(report, REPORT_TIMEOUT_SECONDS)

    def _iterate_replicas(self) -> Iterator[Replica]:
        """Yield the replicas known at open time, and then poll the NameNode for others."""
        yield from self._sort_by_preference(
            replica for replica in self._block.replicas if replica.node not in self._errors
        )
        backoff = Backoff(RETRY_DELAY_SECONDS, timeout_seconds=RETRY_TIMEOUT_SECONDS)
        while True:
            locations = self._client.call_rpc(
                self._client.stub.GetBlockLocations, BlockIds(ids=[self._block.id])
            )
            candidates = [
                replica
                for replica in locations.blocks[0].replicas
                if self._is_retryable(replica.node)
            ]
            yield from self._sort_by_preference(candidates)
            if not locations.has_stale_replica and not any(
                self._is_retryable(replica.node) for replica in candidates
            ):
                return
            if not backoff.wait():
                return

    def _is_retryable(self, node: str) -> bool:
        return node not in self._errors or isinstance(self._errors[node], UnreachableError)

    def _sort_by_preference(self, replicas: Iterable[Replica]) -> list[Replica]:
        """Sort `replicas`: local first, suspect nodes last, and otherwise by hash."""
        if len(replicas := list(replicas)) < 2:
            return replicas
        suspects = self._client.list_suspects()

        def get_sort_key(replica: Replica) -> tuple[bool, bool, int]:
            tie_breaker = hash((self._block.id, replica.node))
            return not self._client.is_local_replica(replica), replica.node in suspects, tie_breaker

        return sorted(replicas, key=get_sort_key)

    def _make_read_error(self) -> OSError:
        errors, self._errors = self._errors, {}  # A later read tries every replica again.
        causes = [f"{node}: {_format_cause(error)}" for node, error in sorted(errors.items())]
        start = "Checksum error: no" if any(map(is_corruption_error, errors.values())) else "No"
        hint = "Start any DataNode that is down, or upload the file again"
        if any(isinstance(error, UnreachableError) for error in errors.values()):
            hint = "Check that the DataNodes are up and reachable, or set howdah.datanode.relay"
        return make_file_error(
            errno.EIO,
            self._path,
            f"{start} valid replica of block {self._block.id.hex()} can be read "
            f"({'; '.join(causes) or 'no running DataNode has it'}). {hint}. "
            "`hdfs fsck /` lists the files that are corrupt",
        )


def _format_cause(error: Exception) -> str:
    return "its replica is missing" if isinstance(error, FileNotFoundError) else format_error(error)


class HdfsInputStream(io.RawIOBase):
    """A seekable reader of the blocks of `file`. `close` releases `lease`.

    Checksums cover whole chunks. Those are read directly into the caller's buffer, and a partly
    requested chunk goes through an internal buffer.
    """

    def __init__(
        self, client: NameNodeClient, file: PinnedFile, lease: Lease | None = None
    ) -> None:
        self.name = paths.split_uri(file.uri).path
        self.size = file.length
        self.block_size = file.block_size
        self._client = client
        self._blocks = file.blocks
        self._lease = lease
        lengths = (block.length for block in file.blocks)
        self._block_offsets = list(accumulate(lengths, initial=file.first_block_offset))
        self._position = 0
        self.max_read_end = 0  # No byte at or after this offset has been returned.
        self._block: BlockReader | None = None
        self._block_start = self._block_end = 0
        self._chunk = memoryview(b"")
        self._chunk_start = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = os.SEEK_SET, /) -> int:
        position = offset + (0, self._position, self.size)[whence]
        if position < 0:
            raise make_file_error(errno.EINVAL, self.name, "Cannot seek to before the start")
        self._position = position
        return position

    def readinto(self, buffer: "WriteableBuffer", /) -> int:
        """Fill all of `buffer`, unless the file ends first."""
        if self.closed:
            raise ValueError("I/O operation on closed file")
        view = memoryview(buffer).cast("B")[: max(0, self.size - self._position)]
        byte_count = 0
        while byte_count < len(view):
            byte_count += self._read_segment(view[byte_count:], self._position + byte_count)
        self._position += byte_count
        self.max_read_end = max(self.max_read_end, self._position)
        return byte_count

    def read(self, size: int | None = -1, /) -> bytes:
        remaining = max(0, self.size - self._position)
        buffer = bytearray(remaining if size is None or size < 0 else min(size, remaining))
        self.readinto(buffer)
        return bytes(buffer)

    def readall(self) -> bytes:
        return self.read()

    def locate_bytes(self, position: int, length: int) -> tuple[int, int] | None:
        """Return the local descriptor and offset of `length` bytes just read from `position`.

        They can then be spliced into a pipe. The descriptor is valid until the next read.
        """
        offset = position - self._block_start
        descriptor = self._block.find_descriptor(offset, length) if self._block else None
        return None if descriptor is None else (descriptor, offset)

    def close(self) -> None:
        if self._block:
            self._block.close()
        if self._lease:
            self._lease.release()
        super().close()

    def __del__(self) -> None:
        """Make no RPC from the garbage collector. The lease expires instead."""
        if self._block:
            self._block.close()

    def _read_segment(self, view: memoryview, position: int) -> int:
        """Read a prefix of `view` from `position`, within one block, and return its length."""
        if not 0 <= position - self._chunk_start < len(self._chunk):
            block = self._get_block_reader(position)
            offset, remaining = position - self._block_start, self._block_end - position
            count = remaining if len(view) >= remaining else len(view) - len(view) % CHUNK_BYTES
            if count and not offset % CHUNK_BYTES:
                count = min(count, PACKET_BYTES)  # Verified while it is in the CPU cache.
                block.read_into(view[:count], offset)
                return count
            start = position - offset % CHUNK_BYTES
            chunk = memoryview(bytearray(min(CHUNK_BYTES, self._block_end - start)))
            block.read_into(chunk, start - self._block_start)
            self._chunk, self._chunk_start = chunk, start
        part = self._chunk[position - self._chunk_start :][: len(view)]
        view[: len(part)] = part
        return len(part)

    def _get_block_reader(self, position: int) -> BlockReader:
        if self._block and self._block_start <= position < self._block_end:
            return self._block
        index = bisect_right(self._block_offsets, position) - 1
        if not 0 <= index < len(self._blocks):
            raise make_file_error(
                errno.EINVAL, self.name, f"No block location for offset {position}"
            )
        if self._block:
            self._block.close()
        self._block = BlockReader(self._client, self._blocks[index], self.name)
        self._block_start, self._block_end = self._block_offsets[index : index + 2]
        return self._block
