"""A run on disk: the sorted entries of one partition, in checksummed blocks.

A block is a header (checksum, size, record count) and then entries, which
`sort/entries.py` describes. A map's runs follow each other in one file. Runs are never synced: a
corrupt one is found on reading, and its map runs again.
"""

import errno
import os
import struct
from typing import NamedTuple

import numpy as np
from xxhash import xxh3_64_intdigest as compute_checksum

from ...common.total_order import MAX_KEY_BYTES
from ...formats.batch.record_batch import RecordLayout
from ...formats.kernels.arrays import Int32Array
from ...protos.generated.shuffle_pb2 import Fences, RunFormat
from ...protos.generated.task_pb2 import PartitionBounds
from .sort.entries import LONG_HEADER_BYTES, write_entries
from .sort.sort_keys import KeyedRows

BLOCK_HEADER = struct.Struct("<QII")
CHECKSUM_BYTES = 8  # The header's first field, which covers all the rest of the block.
# Written while still in the processor's cache. A larger write would also make Linux take huge
# pages for its page cache, which are slow to come by in a virtual machine.
WRITE_BYTES = 256 << 10
_RESOURCE_ERRORS = (errno.EMFILE, errno.ENFILE, errno.ENOMEM)  # They say nothing about the run.


class RunSegment(NamedTuple):
    """Where a run is, and what its reader must know beforehand."""

    path: str
    start: int
    end: int
    layout: RecordLayout
    max_block_bytes: int  # With the header. No block of the run is larger.
    map_task: int | None = None  # None for a run that the reducer merged itself.
    bounds: PartitionBounds | None = None  # If its first and last blocks have other keys too.

    @property
    def buffer_bytes(self) -> int:
        """The memory that reading this run takes."""
        return min(self.max_block_bytes, self.end - self.start)


def get_record_layout(run_format: RunFormat) -> RecordLayout:
    return RecordLayout(*(getattr(run_format, field) for field in RecordLayout._fields))


class CorruptRunError(Exception):
    def __init__(self, segment: RunSegment, reason: str) -> None:
        super().__init__(f"{segment.path} {reason}")
        self.map_task = segment.map_task


class RunWriter:
    """Appends blocks of about `block_bytes` to the file `descriptor`, and any `fences` for them."""

    def __init__(self, descriptor: int, block_bytes: int, fences: Fences | None = None) -> None:
        self.fences = fences
        self._descriptor = descriptor
        self._block_bytes = block_bytes
        self.size = 0
        self.max_block_bytes = 0

    def write_runs(
        self,
        keyed: KeyedRows,
        order: Int32Array,
        partition_ends: list[int],
        record_counts: Int32Array | None,
        may_cut_rows: bool,
    ) -> list[int]:
        """Write the rows `order` as one run for each partition. Return the runs' end offsets.

        `partition_ends` are positions in `order`. `record_counts` is given if a row may hold
        several records.
        """
        rows, key_lengths, prefix_lengths = keyed
        arrays = rows.data, rows.offsets, key_lengths, prefix_lengths
        longest_entry = int((key_lengths if may_cut_rows else rows.lengths).max())
        block_room = max(self._block_bytes, longest_entry) + 2 * LONG_HEADER_BYTES
        write_bytes = min(WRITE_BYTES, len(rows.content))
        staging = np.empty(write_bytes + BLOCK_HEADER.size + block_room, np.uint8)
        staged, progress, run_ends, start = 0, np.zeros(2, np.int64), [], 0
        for stop in partition_ends:
            run_order, position, progress[0] = order[start:stop], 0, 0
            while position < stop - start:
                output = staging[staged + BLOCK_HEADER.size :]
                size = BLOCK_HEADER.size + write_entries(
                    *arrays, run_order, may_cut_rows, progress, output, self._block_bytes
                )
                first, position = position, int(progress[0])
                if self.fences is not None:
                    _add_fence(self.fences, keyed, int(run_order[first]), self.size + staged)
                record_count = position - first
                if record_counts is not None:
                    record_count = int(record_counts.take(run_order[first:position]).sum())
                self._seal_block(staging.data[staged : staged + size], record_count)
                staged += size
                if staged >= write_bytes:
                    self._write_all(staging.data[:staged])
                    staged = 0
            run_ends.append(self.size + staged)
            start = stop
        self._write_all(staging.data[:staged])
        return run_ends

    def write_block(self, entries: memoryview, record_count: int) -> None:
        """Write `entries`, which are in order, as one block."""
        block = memoryview(bytearray(BLOCK_HEADER.size) + entries)
        self._seal_block(block, record_count)
        self._write_all(block)

    def _seal_block(self, block: memoryview, record_count: int) -> None:
        BLOCK_HEADER.pack_into(block, 0, 0, len(block), record_count)
        checksum = compute_checksum(block[CHECKSUM_BYTES:])
        BLOCK_HEADER.pack_into(block, 0, checksum, len(block), record_count)
        self.max_block_bytes = max(self.max_block_bytes, len(block))

    def _write_all(self, data: memoryview) -> None:
        while data:  # After a partial write, the next one raises the cause.
            written = os.write(self._descriptor, data)
            data, self.size = data[written:], self.size + written


def _add_fence(fences: Fences, keyed: KeyedRows, row: int, offset: int) -> None:
    """Record that the block at `offset` starts with `row` of `keyed`, or a later part of it."""
    start, length = int(keyed.rows.offsets[row]), min(int(keyed.key_lengths[row]), MAX_KEY_BYTES)
    fences.keys.append(keyed.rows.data[start : start + length].tobytes())
    fences.offsets.append(offset)


def read_block(
    segment: RunSegment, offset: int, buffer: memoryview, usual_bytes: int
) -> tuple[int, int]:
    """Read the block at `offset` into `buffer` and check it. Return its size and record count.

    A block of up to `usual_bytes` takes one read. The file is opened for each block, so a merge
    can have more runs than a process may have open files.
    """
    buffer = buffer[: segment.end - offset]
    try:
        descriptor = os.open(segment.path, os.O_RDONLY)
        try:
            filled = os.preadv(descriptor, [buffer[:usual_bytes]], offset)
            checksum, size, record_count = BLOCK_HEADER.unpack_from(buffer[:filled])
            if size > filled:
                filled += os.preadv(descriptor, [buffer[filled:size]], offset + filled)
        finally:
            os.close(descriptor)
    except struct.error:
        raise CorruptRunError(segment, "is truncated") from None
    except OSError as error:
        if error.errno in _RESOURCE_ERRORS:
            raise
        raise CorruptRunError(segment, f"cannot be read: {error.strerror}") from None
    if size > filled or compute_checksum(buffer[CHECKSUM_BYTES:size]) != checksum:
        raise CorruptRunError(segment, f"fails its checksum at offset {offset}")
    return size, record_count
