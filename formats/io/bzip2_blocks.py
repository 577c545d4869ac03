"""Decoding a bzip2 file from any block.

A stream is a 4-byte header, blocks and an end marker. Each block starts with a 48-bit marker and
its CRC, at any bit offset, and is independent of the others. The end marker is followed by the
combined CRC of the stream's blocks. A marker's bits can also occur inside a block, so a marker is
trusted only if the block that it starts decodes with a correct CRC.
"""

import bz2
import io
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache, partial
from itertools import islice, product, tee
from typing import NamedTuple

import numpy as np

from ..codecs import make_decoding_error
from .decoded_stream import FileDecoder
from .split_reader import read_at

_BLOCK_MAGIC = 0x314159265359
_END_MAGIC = 0x177245385090
_MAGIC_BITS, _CRC_BITS = 48, 32
_CRC_MASK = (1 << _CRC_BITS) - 1
_MARKER_BITS = _MAGIC_BITS + _CRC_BITS
_MARKER_SPAN_BYTES = _MARKER_BITS // 8 + 1
_HEADER = re.compile(rb"BZh[1-9]")
_HEADER_BYTES = 4
_WINDOW_BYTES = 256 << 10
_CHUNK_BYTES = 256 << 10
_MAX_BLOCK_BITS = 20_000_000  # 900,000 symbols of 20 bits, and the tables.
_MAX_MARKERS_PER_BLOCK = 32
_MIN_FAST_DECODER_BYTES = 16 << 10  # Opening indexed_bzip2 takes as long as bz2 needs for this.
_CACHED_WINDOW_COUNT = 16

# A marker contains a pair of bytes at an even offset, 0 to 15 bits after its start. For each value
# of that pair: the magic numbers, and the number of bits by which their marker precedes the pair.
_PAIR_POSITIONS: dict[int, list[tuple[int, int]]] = {}
for _magic, _bit_count in product((_BLOCK_MAGIC, _END_MAGIC), range(16)):
    _pair = _magic >> _MAGIC_BITS - 16 - _bit_count & 0xFFFF
    _PAIR_POSITIONS.setdefault(_pair, []).append((_magic, _bit_count))
_IS_MARKER_PAIR = np.zeros(1 << 16, np.bool_)
_IS_MARKER_PAIR[list(_PAIR_POSITIONS)] = True


class _CachedFile:
    """Reads `file` in windows, so that returning to a block after its scan needs no seek."""

    def __init__(self, file: io.RawIOBase, length: int) -> None:
        self.length = length
        self._read_window = lru_cache(_CACHED_WINDOW_COUNT)(
            lambda start: read_at(file, start, min(_WINDOW_BYTES, length - start))
        )

    def read_range(self, start: int, end: int) -> bytes:
        """Return the bytes from `start` to `end`, or to the end of the file."""
        window_starts = range(start - start % _WINDOW_BYTES, min(end, self.length), _WINDOW_BYTES)
        return b"".join(
            self._read_window(offset)[max(0, start - offset) : end - offset]
            for offset in window_starts
        )


class _Marker(NamedTuple):
    """An occurrence of a magic number, with the CRC after it."""

    bit_offset: int
    is_block: bool
    crc: int
    follows_header: bool


def decode_blocks(
    file: io.RawIOBase, file_length: int, start: int
) -> Iterator[tuple[int, list[bytes]]]:
    """Yield the file offset and the content of each block whose marker is at or after `start`.

    A corrupt block raises FormatError, unless `start` is not 0 and no valid block precedes it. The
    reader of the previous range reports that one. `verify_streams` checks all but the blocks.
    """
    cached_file = _CachedFile(file, file_length)
    markers = _find_markers(cached_file, start)
    is_synchronized = start == 0
    block_end = 0
    while marker := next(markers, None):
        if not marker.is_block or marker.bit_offset < block_end:
            continue
        markers, later_markers = tee(markers)
        for end_marker in islice(later_markers, _MAX_MARKERS_PER_BLOCK):
            if chunks := _decode_block(cached_file, marker, end_marker.bit_offset):
                is_synchronized, block_end = True, end_marker.bit_offset
                yield marker.bit_offset // 8, chunks
                break
        else:
            if is_synchronized:
                cause = f"is truncated or corrupt in the block at byte {marker.bit_offset // 8}"
                raise make_decoding_error("bz2", cause)


def decode_file(file: io.RawIOBase, file_length: int) -> Iterator[bytes]:
    """Yield the content of `file`, several times as fast as the sequential decoder does."""
    verify_streams(file, file_length)
    for _, chunks in decode_blocks(file, file_length, 0):
        yield from chunks


def verify_streams(file: io.RawIOBase, file_length: int) -> None:
    """Raise FormatError if a stream's header, end marker or combined CRC is invalid."""
    if not _has_consistent_markers(file, file_length):
        # A false marker or zero padding has the same effect, so the sequential decoder decides.
        for _ in FileDecoder(file, file_length, "bz2").decode_chunks():
            pass


def _has_consistent_markers(file: io.RawIOBase, file_length: int) -> bool:
    """Return whether the markers describe complete streams that cover `file` exactly."""
    stream_start: int | None = 0  # None inside a stream.
    combined_crc = 0
    for marker in _find_markers(_CachedFile(file, file_length), 0):
        if stream_start is not None:
            if not marker.follows_header or marker.bit_offset != 8 * (stream_start + _HEADER_BYTES):
                return False
            stream_start, combined_crc = None, 0
        if marker.is_block:
            combined_crc = ((combined_crc << 1 | combined_crc >> 31) & _CRC_MASK) ^ marker.crc
        elif marker.crc == combined_crc:
            stream_start = (marker.bit_offset + _MARKER_BITS + 7) // 8
        else:
            return False
    return stream_start == file_length


def _find_markers(file: _CachedFile, start: int) -> Iterator[_Marker]:
    """Yield, in order, the markers whose first bit is in the byte `start` or a later one."""
    for window_start in range(start, file.length, _WINDOW_BYTES):
        window_end = window_start + _WINDOW_BYTES
        data_start = max(0, window_start - _HEADER_BYTES)
        data = file.read_range(data_start, window_end + _MARKER_SPAN_BYTES)
        pairs = np.frombuffer(data, ">u2", len(data) // 2)
        markers = []
        for pair_index in np.flatnonzero(_IS_MARKER_PAIR.take(pairs)).tolist():
            for magic, bit_count in _PAIR_POSITIONS[int(pairs[pair_index])]:
                bit_index = 16 * pair_index - bit_count
                index = bit_index // 8
                is_complete = bit_index + _MARKER_BITS <= 8 * len(data)
                if not (is_complete and window_start <= data_start + index < window_end):
                    continue
                bits = _extract_bits(data, bit_index, _MARKER_BITS)
                if bits >> _CRC_BITS == magic:
                    header = _HEADER.fullmatch(data, max(0, index - _HEADER_BYTES), index)
                    bit_offset, is_block = 8 * data_start + bit_index, magic == _BLOCK_MAGIC
                    markers.append(_Marker(bit_offset, is_block, bits & _CRC_MASK, bool(header)))
        yield from sorted(markers)


def _extract_bits(data: bytes, bit_index: int, bit_count: int) -> int:
    """Return `bit_count` bits of `data` from `bit_index`, the most significant first."""
    end = bit_index + bit_count
    return int.from_bytes(data[bit_index // 8 : (end + 7) // 8]) >> -end % 8 & (1 << bit_count) - 1


def _decode_block(file: _CachedFile, marker: _Marker, end_bit_offset: int) -> list[bytes] | None:
    """Return the content from `marker` to `end_bit_offset`, or None if that is no valid block."""
    bit_count = end_bit_offset - marker.bit_offset
    if bit_count > _MAX_BLOCK_BITS:
        return None
    start, shift = divmod(marker.bit_offset, 8)
    bits = _extract_bits(file.read_range(start, (end_bit_offset + 7) // 8), shift, bit_count)
    # The combined CRC of a stream with one block is that block's CRC.
    bits = (bits << _MAGIC_BITS | _END_MAGIC) << _CRC_BITS | marker.crc
    bit_count += _MARKER_BITS
    stream = b"BZh9" + (bits << -bit_count % 8).to_bytes((bit_count + 7) // 8)
    if len(stream) >= _MIN_FAST_DECODER_BYTES:
        import indexed_bzip2  # Only runners that read bzip2 pay for loading it.

        # It is about five times as fast as bz2, which decides on any block that it rejects.
        with (
            suppress(RuntimeError, ValueError),
            indexed_bzip2.open(io.BytesIO(stream), parallelization=1) as reader,
        ):
            return list(iter(partial(reader.read, _CHUNK_BYTES), b""))
    decompressor = bz2.BZ2Decompressor()
    try:
        chunks = [decompressor.decompress(stream, _CHUNK_BYTES)]
        while chunks[-1] and not decompressor.eof:
            chunks.append(decompressor.decompress(b"", _CHUNK_BYTES))
    except OSError:
        return None
    return chunks if decompressor.eof and not decompressor.unused_data else None
