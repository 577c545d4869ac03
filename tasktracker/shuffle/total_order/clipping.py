"""Reads the entries of an unpartitioned run that are within a partition's bounds.

Neighbouring partitions read the block that their split point falls in, and each ignores the
other's entries. A block stores only its total record count, which they divide so that their shares
add up to it exactly.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from ....formats.kernels.arrays import ByteArray, MutableByteArray, view_bytes
from ....formats.kernels.dispatch import kernel
from ....formats.kernels.memory import find_byte
from ..run_file import BLOCK_HEADER, RunSegment, read_block
from ..sort.entries import DUPLICATE, read_header, write_header
from ..sort.partitioners import is_key_below

_NEWLINE = ord("\n")


class ClippedBlock(NamedTuple):
    bytes_read: int  # From the file.
    start: int  # This and `end` are the offsets of the entries in the buffer.
    end: int
    record_count: int


def read_clipped_block(
    segment: RunSegment, offset: int, buffer: memoryview, usual_bytes: int
) -> ClippedBlock:
    """Like `read_block`, but locate the entries that are within `segment.bounds`.

    The result has no entry only if the rest of `segment` has none.
    """
    block = _read_and_clip(segment, offset, buffer, usual_bytes, is_first=offset == segment.start)
    if block.start == block.end and offset + block.bytes_read < segment.end:
        following = _read_and_clip(
            segment, offset + block.bytes_read, buffer, usual_bytes, is_first=True
        )
        return following._replace(bytes_read=block.bytes_read + following.bytes_read)
    return block


def has_entries(segments: Iterable[RunSegment]) -> bool:
    """Return whether any of `segments` has an entry within its bounds."""
    for segment in segments:
        buffer = memoryview(bytearray(segment.buffer_bytes))
        block = read_clipped_block(segment, segment.start, buffer, len(buffer))
        if block.start < block.end:
            return True
    return False


def _read_and_clip(
    segment: RunSegment, offset: int, buffer: memoryview, usual_bytes: int, is_first: bool
) -> ClippedBlock:
    """Read and clip one block. `is_first` says that no earlier block had an entry to keep."""
    assert segment.bounds is not None
    size, record_count = read_block(segment, offset, buffer, usual_bytes)
    block, start, end = np.frombuffer(buffer, np.uint8, size), BLOCK_HEADER.size, size

    def count_records_from(position: int) -> int:
        """Exact, unless a row is cut between blocks or holds several binary records."""
        if position == BLOCK_HEADER.size:
            return record_count
        has_lines = segment.layout.terminator == b"\n"
        return min(_count_records(block, position, has_lines), record_count)

    if is_first:
        start = _find_entry(block, start, view_bytes(segment.bounds.lower))
    if offset + size == segment.end and segment.bounds.HasField("upper"):
        end = _find_entry(block, start, view_bytes(segment.bounds.upper))
    clipped = ClippedBlock(size, start, end, count_records_from(start) - count_records_from(end))
    if is_first and start < end:
        _reset_word_index(block, start)
    return clipped


@kernel
def _find_entry(block: ByteArray, offset: int, bound: ByteArray) -> int:
    """Return the offset of the first entry from `offset` that starts a key not below `bound`.

    A duplicate at `offset` continues the block's fence, which the caller knows to be below `bound`.
    """
    while offset < len(block):
        start, length, key_length, _, word_index = read_header(block, offset)
        if word_index != DUPLICATE and not is_key_below(
            block, start, key_length, bound, 0, len(bound)
        ):
            break
        offset = start + length
    return offset


@kernel
def _count_records(block: ByteArray, offset: int, has_lines: bool) -> int:
    """Count the entries from `offset`, or with `has_lines` the line ends in their rows."""
    count = 0
    while offset < len(block):
        start, length, _, prefix_length, _ = read_header(block, offset)
        position, offset = start + prefix_length, start + length
        if not has_lines:
            count += 1
        while has_lines and position < offset:
            position = find_byte(block, position, offset, _NEWLINE) + 1
            count += position <= offset
    return count


@kernel
def _reset_word_index(block: MutableByteArray, offset: int) -> None:
    """Make the entry at `offset` the first of a run, which shares nothing with a predecessor."""
    _, length, key_length, prefix_length, _ = read_header(block, offset)
    write_header(block, offset, length, key_length, prefix_length, 0)
