"""The map side: records collect in a bounded buffer, and leave it as one run per partition."""

from collections.abc import Callable
from math import ceil

import numpy as np

from ...formats.batch.column import Column
from ...formats.batch.record_batch import RecordBatch, RecordLayout
from ...formats.kernels.arrays import Int32Array, MutableByteArray
from ...protos.generated.shuffle_pb2 import Fences
from .config import ROW_COST_BYTES, ShuffleConfig
from .run_file import RunWriter
from .sort.grouping import group_equal_keys
from .sort.options import Partitioner
from .sort.partitioners import SplitPoints, assign_partitions
from .sort.sort_keys import add_sort_keys
from .sort.sorter import sort_rows

SLACK_BYTES = 2 << 20  # The batch that fills the buffer usually fits as well.
# Sorting slices that fit the processor's cache saves more than merging the extra runs costs.
SLICE_BYTES = 5 << 20
MIN_RUN_BYTES = 256 << 10


class SortBuffer:
    """Copies small batches together, and calls `on_full` with a large one whenever it is full.

    A batch that exceeds the whole buffer is passed on without a copy, so it is valid only until
    `add_batch` returns.
    """

    _data: MutableByteArray
    _size: int
    _row_count: int

    def __init__(self, capacity_bytes: int, on_full: Callable[[RecordBatch], None]) -> None:
        self._capacity_bytes = capacity_bytes
        self._on_full = on_full
        self._layout: RecordLayout | None = None
        self._clear_rows()

    def add_batch(self, batch: RecordBatch) -> None:
        if not len(batch):
            return
        self._layout = self._layout or batch.layout
        self._layout.require_same(batch.layout)
        rows, content = batch.rows, batch.rows.content
        if self._size + len(content) > len(self._data):
            if self._row_count:  # Growing would leave holes in the heap, which stay resident.
                self._on_full(self.take_batch())
            if len(content) > self._capacity_bytes + SLACK_BYTES:
                self._on_full(batch)
                return
            self._data = np.empty(self._capacity_bytes + SLACK_BYTES, np.uint8)
        end = self._size + len(content)
        self._data[self._size : end] = content
        self._offsets.append(rows.ends + (self._size - rows.offsets[0]))
        self._key_lengths.append(batch.key_lengths)
        self._size, self._row_count = end, self._row_count + len(rows)
        if self._size + ROW_COST_BYTES * self._row_count >= self._capacity_bytes:
            self._on_full(self.take_batch())

    def take_batch(self) -> RecordBatch:
        """Empty the buffer, and return what it held."""
        rows = Column(self._data[: self._size], np.concatenate(self._offsets))
        key_lengths = np.concatenate(self._key_lengths)
        self._clear_rows()
        return RecordBatch(rows, key_lengths, self._layout or RecordLayout())

    def _clear_rows(self) -> None:
        self._data = np.empty(0, np.uint8)
        self._offsets: list[Int32Array] = [np.zeros(1, np.int32)]
        self._key_lengths: list[Int32Array] = [np.zeros(0, np.int32)]
        self._size = self._row_count = 0


class SpillWriter:
    """Sorts batches, and appends each to the file `descriptor` as one run for each partition.

    A total order is cut at `split_points`. Without them a batch is one run, which has fences.
    """

    def __init__(
        self,
        descriptor: int,
        config: ShuffleConfig,
        partition_count: int,
        split_points: SplitPoints | None = None,
    ) -> None:
        self._options, self._partition_count = config.sort, partition_count
        self._split_points = split_points
        has_fences = config.sort.partitioner is Partitioner.TOTAL_ORDER and split_points is None
        self.runs = RunWriter(descriptor, config.block_bytes, Fences() if has_fences else None)
        self.run_ends: list[int] = []
        self.layout = RecordLayout()

    def write_spill(self, batch: RecordBatch, is_byte_stream: bool, max_slices: int = 1) -> None:
        """Sort and write `batch`, in up to `max_slices` consecutive slices if that is faster.

        With `is_byte_stream` the reducer needs no record boundaries, so rows are regrouped.
        """
        self.layout = batch.layout
        is_byte_stream &= not self._options.sort_values
        if is_byte_stream and (grouped := group_equal_keys(batch)):
            self._write_slice(grouped.batch, is_byte_stream, grouped.record_counts)
            return
        size = len(batch.rows.content) + ROW_COST_BYTES * len(batch)
        slice_bytes = max(SLICE_BYTES, MIN_RUN_BYTES * self._partition_count)
        slice_rows = ceil(len(batch) / max(1, min(max_slices, size // slice_bytes)))
        for start in range(0, len(batch), slice_rows):
            self._write_slice(batch.slice_rows(start, start + slice_rows), is_byte_stream, None)

    def _write_slice(
        self, batch: RecordBatch, is_byte_stream: bool, record_counts: Int32Array | None
    ) -> None:
        is_total_order = self._options.partitioner is Partitioner.TOTAL_ORDER
        hashed_count = 1 if is_total_order else self._partition_count
        partitions = assign_partitions(batch, self._options, hashed_count)
        keyed = add_sort_keys(batch, self._options)
        order = sort_rows(keyed.sort_keys, partitions)
        if self._split_points:
            key_type = batch.layout.key_type
            ends = self._split_points.find_partition_ends(keyed.sort_keys, key_type, order)
        else:
            ends = np.bincount(partitions, minlength=hashed_count).cumsum().tolist()
        self.run_ends += self.runs.write_runs(keyed, order, ends, record_counts, is_byte_stream)


def sort_for_combiner(
    batch: RecordBatch, is_byte_stream: bool, config: ShuffleConfig
) -> RecordBatch:
    """Return the rows of `batch` in order, whatever their partitions."""
    if is_byte_stream and not config.sort.sort_values and (grouped := group_equal_keys(batch)):
        batch = grouped.batch
    sort_keys = add_sort_keys(batch, config.sort).sort_keys
    return batch.take_rows(sort_rows(sort_keys, np.zeros(len(batch), np.int32)))
