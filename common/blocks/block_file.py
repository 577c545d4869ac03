"""A block on disk: the raw data in one file, and its checksums in another.

    <32 hex digits>       the data
    <32 hex digits>.crc   a header, then one big-endian CRC32C for each chunk of the data

DataNodes use these files, and so do readers and writers on a DataNode's machine.
"""

import errno
import io
import os
import struct
from collections.abc import Iterator
from contextlib import suppress
from typing import Self

from fastcrc import crc32

from ...protos.generated.datanode_pb2 import Packet
from ..rpc import channel as rpc
from ..storage.atomic_files import EarlyWriteback

CHUNK_BYTES = 64 << 10  # The data covered by one checksum.
PACKET_BYTES = rpc.CHUNK_BYTES
CHECKSUM_BYTES = 4
CHECKSUM_SUFFIX = ".crc"
HEADER = struct.Struct(">8s16sQ")  # Format, block id, length.
FORMAT = b"howdah\x00\x01"  # Ends with the version.

# Within a DataNode's directory.
BLOCKS_DIRECTORY = "blocks"
INCOMING_DIRECTORY = "incoming"

CHECKSUM_MISMATCH = "checksum error"
BLOCK_TRUNCATED = "it is shorter than the length in its checksum file"

Bytes = bytes | bytearray | memoryview


def make_corruption_error(reason: str) -> OSError:
    return OSError(errno.EBADMSG, reason)


def is_corruption_error(error: Exception) -> bool:
    """Return whether `error`, raised while reading a replica, means that it is corrupt."""
    return isinstance(error, OSError) and error.errno in (errno.EBADMSG, errno.EIO)


def compute_checksums(data: Bytes, chunk_bytes: int = CHUNK_BYTES) -> bytes:
    """Return one big-endian CRC32C for each `chunk_bytes` of `data`."""
    view = memoryview(data)
    checksums = [crc32.iscsi(view[i : i + chunk_bytes]) for i in range(0, len(view), chunk_bytes)]
    return struct.pack(f">{len(checksums)}I", *checksums)


def verify_checksums(data: Bytes, checksums: Bytes) -> None:
    if compute_checksums(data) != checksums:
        raise make_corruption_error(CHECKSUM_MISMATCH)


def get_checksum_offset(data_offset: int) -> int:
    """Return the size in bytes of the checksums of the first `data_offset` bytes."""
    return -(-data_offset // CHUNK_BYTES) * CHECKSUM_BYTES


def get_block_path(directory: str, block_id: bytes) -> str:
    return f"{directory}/{block_id.hex()}"


def has_checksums_for(path: str, length: int) -> bool:
    """Return whether the checksum file of `path` has the right size for `length` bytes of data."""
    try:
        return os.path.getsize(path + CHECKSUM_SUFFIX) == HEADER.size + get_checksum_offset(length)
    except FileNotFoundError:
        return False


def remove_block(directory: str, block_id: bytes) -> None:
    for suffix in ("", CHECKSUM_SUFFIX):
        with suppress(FileNotFoundError):
            os.unlink(get_block_path(directory, block_id) + suffix)


class BlockFile:
    """An open block. It stays readable if its files are renamed or deleted."""

    def __init__(self, file: io.FileIO, length: int = 0, checksums: bytes = b"") -> None:
        self.file = file
        self.length = length
        self._checksums = bytearray(checksums)
        self._writeback: EarlyWriteback | None = None  # Only a replica will be synced.

    @classmethod
    def open(cls, directory: str, block_id: bytes) -> Self:
        path = get_block_path(directory, block_id)
        file = io.FileIO(path)
        try:
            return cls(file, *_load_checksums(path, block_id))
        except OSError:
            file.close()
            raise

    @classmethod
    def create(cls, directory: str, block_id: bytes) -> Self:
        block = cls(io.FileIO(get_block_path(directory, block_id), "w+"))
        block._writeback = EarlyWriteback()
        return block

    def read_into(self, buffer: memoryview, offset: int) -> None:
        """Fill `buffer` with whole chunks starting at `offset`, and verify their checksums."""
        if os.preadv(self.file.fileno(), [buffer], offset) < len(buffer):
            raise make_corruption_error(BLOCK_TRUNCATED)
        verify_checksums(buffer, self._get_checksums(offset, len(buffer)))

    def read_packet(self, offset: int, length: int) -> Packet:
        """Return up to `length` bytes at `offset`, with checksums for the receiver to verify."""
        length = max(0, min(length, PACKET_BYTES, self.length - offset))
        data = os.pread(self.file.fileno(), length, offset)
        if len(data) < length:
            raise make_corruption_error(BLOCK_TRUNCATED)
        return Packet(data=data, checksums=self._get_checksums(offset, length))

    def read_packets(self) -> Iterator[Packet]:
        return (
            self.read_packet(offset, PACKET_BYTES) for offset in range(0, self.length, PACKET_BYTES)
        )

    def append(self, data: Bytes) -> None:
        """Append `data`, of any length. After an error, the length and checksums are unchanged."""
        view = memoryview(data)
        self._write_at_end(view)
        if rest_of_chunk := -self.length % CHUNK_BYTES:
            partial_checksum = int.from_bytes(self._checksums[-CHECKSUM_BYTES:])
            extended_checksum = crc32.iscsi(view[:rest_of_chunk], partial_checksum)
            self._checksums[-CHECKSUM_BYTES:] = extended_checksum.to_bytes(CHECKSUM_BYTES)
        self._checksums += compute_checksums(view[rest_of_chunk:])
        self.length += len(view)
        if self._writeback:
            self._writeback.record_length(self.file.fileno(), self.length)

    def append_packet(self, packet: Packet) -> None:
        """Append the data of `packet`, and raise if it does not match the packet's checksums."""
        data, offset = packet.data, self.length
        self.append(data)
        if self._get_checksums(offset, len(data)) != packet.checksums:
            raise make_corruption_error(CHECKSUM_MISMATCH)

    def save_checksums(self, directory: str, block_id: bytes) -> None:
        with open(get_block_path(directory, block_id) + CHECKSUM_SUFFIX, "wb") as file:
            file.write(HEADER.pack(FORMAT, block_id, self.length) + self._checksums)

    def close(self) -> None:
        self.file.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _write_at_end(self, data: memoryview) -> None:
        written = 0
        while written < len(data):
            written += os.pwrite(self.file.fileno(), data[written:], self.length + written)

    def _get_checksums(self, offset: int, length: int) -> bytes:
        return bytes(
            self._checksums[get_checksum_offset(offset) : get_checksum_offset(offset + length)]
        )


def _load_checksums(path: str, block_id: bytes) -> tuple[int, bytes]:
    """Return the length and checksums of the block at `path`, after validating the header."""
    try:
        with io.FileIO(path + CHECKSUM_SUFFIX) as file:
            content = file.readall()
    except FileNotFoundError:
        os.stat(path)  # If the data file is missing too, the block was just deleted.
        raise make_corruption_error("its checksum file is missing") from None
    format_id, stored_block_id, length = HEADER.unpack_from(content.ljust(HEADER.size))
    checksums = content[HEADER.size :]
    if (format_id, stored_block_id, len(checksums)) != (
        FORMAT,
        block_id,
        get_checksum_offset(length),
    ):
        raise make_corruption_error("its checksum file is corrupt")
    return length, checksums
