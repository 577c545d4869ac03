"""Hadoop's two whole-file checksums: MD5-of-MD5s and the composite CRC."""

import hashlib
import io
import re
import struct
import zlib
from collections.abc import Callable
from typing import NamedTuple, Self

from fastcrc import crc32

from ....common.blocks.block_file import PACKET_BYTES

HADOOP_CHUNK_BYTES = 512
HEADER_BYTES = 12  # Before the MD5: the chunk size, and the number of chunks in a block.
MD5_BYTES = 16

CrcFunction = Callable[..., int]  # Takes the data and, optionally, the CRC to continue from.
CRC_FUNCTIONS: dict[str, CrcFunction] = {"CRC32": zlib.crc32, "CRC32C": crc32.iscsi}


class Checksum(NamedTuple):
    """A file's checksum, with Hadoop's name for its algorithm."""

    algorithm: str
    value: bytes


def compute_composite_crc(reader: io.RawIOBase) -> Checksum:
    """Return the CRC32C of the content, which does not depend on how it is stored."""
    hasher = CompositeCrc(crc32.iscsi)
    while data := reader.read(PACKET_BYTES):
        hasher.update(data)
    return Checksum("COMPOSITE-CRC32C", hasher.digest())


def compute_md5_of_md5s(reader: io.RawIOBase, length: int, block_size: int) -> Checksum:
    """Return the MD5 of each block's MD5 of the CRC32C of each 512 bytes."""
    hasher = Md5OfMd5s(crc32.iscsi, HADOOP_CHUNK_BYTES, block_size)
    while data := reader.read(PACKET_BYTES):
        hasher.update(data)
    chunk_bytes, kind = (HADOOP_CHUNK_BYTES, "CRC32C") if length else (0, "CRC32")
    crcs_per_block = -(-block_size // HADOOP_CHUNK_BYTES) if length > block_size else 0
    return Checksum(
        f"MD5-of-{crcs_per_block}MD5-of-{chunk_bytes}{kind}",
        struct.pack(">IQ", chunk_bytes, crcs_per_block) + hasher.digest(),
    )


class CompositeCrc:
    """The CRC of a file's entire content, computed incrementally."""

    def __init__(self, compute_crc: CrcFunction) -> None:
        self._compute_crc = compute_crc
        self._crc = 0

    def update(self, data: bytes) -> None:
        self._crc = self._compute_crc(data, self._crc)

    def digest(self) -> bytes:
        return self._crc.to_bytes(4)


class Md5OfMd5s:
    """The MD5 of each block's MD5 of its chunks' CRCs, for data that arrives in any sizes."""

    def __init__(self, compute_crc: CrcFunction, chunk_bytes: int, block_size: int) -> None:
        self._compute_crc = compute_crc
        self._chunk_bytes = chunk_bytes
        self._block_size = block_size
        self._block_digests = bytearray()
        self._block_md5 = hashlib.md5(usedforsecurity=False)
        self._block_length = 0  # Of the data that is in `_block_md5`.
        self._pending = b""

    def update(self, data: bytes) -> None:
        view = memoryview(self._pending + data)
        while len(view) >= (remaining := self._block_size - self._block_length):
            self._add_chunks(view[:remaining])
            self._finish_block()
            view = view[remaining:]
        aligned_length = len(view) - len(view) % self._chunk_bytes
        self._add_chunks(view[:aligned_length])
        self._pending = bytes(view[aligned_length:])

    def digest(self) -> bytes:
        """Return the checksum. No data may follow."""
        self._add_chunks(memoryview(self._pending))
        self._pending = b""
        if self._block_length:
            self._finish_block()
        # Hadoop hashes its entire buffer, including padding. It starts at 32 bytes and doubles.
        buffer_size = max(32, 1 << (len(self._block_digests) - 1).bit_length())
        padded = self._block_digests.ljust(buffer_size, b"\0")
        return hashlib.md5(padded, usedforsecurity=False).digest()

    def _add_chunks(self, view: memoryview) -> None:
        size, compute_crc = self._chunk_bytes, self._compute_crc
        crcs = [compute_crc(view[start : start + size]) for start in range(0, len(view), size)]
        self._block_md5.update(struct.pack(f">{len(crcs)}I", *crcs))
        self._block_length += len(view)

    def _finish_block(self) -> None:
        self._block_digests += self._block_md5.digest()
        self._block_md5 = hashlib.md5(usedforsecurity=False)
        self._block_length = 0


class ChecksumVerifier(NamedTuple):
    """Feed `hasher` a file's content, and then compare its digest with `expected`."""

    algorithm: str
    hasher: CompositeCrc | Md5OfMd5s
    expected: bytes

    @classmethod
    def from_checksum(cls, algorithm: str, value: bytes, block_size: int) -> Self | None:
        """Return a verifier for a checksum from Hadoop, or None if `algorithm` is unknown."""
        if match := re.fullmatch("COMPOSITE-(CRC32C?)", algorithm):
            return cls(algorithm, CompositeCrc(CRC_FUNCTIONS[match[1]]), value[:4])
        match = re.fullmatch("MD5-of-[0-9]+MD5-of-([1-9][0-9]*)(CRC32C?)", algorithm)
        if match and block_size > 0:
            hasher = Md5OfMd5s(CRC_FUNCTIONS[match[2]], int(match[1]), block_size)
            return cls(algorithm, hasher, value[HEADER_BYTES : HEADER_BYTES + MD5_BYTES])
        return None
