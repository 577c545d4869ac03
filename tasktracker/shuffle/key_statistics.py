"""Counts a partition's keys as they pass, and remembers the largest, so that skew can be shown."""

import heapq
from collections import Counter

import numpy as np

from ...formats.batch.column import Spans
from ...formats.batch.fields import select_range
from ...formats.batch.record_batch import RecordBatch
from ...formats.java import writables
from ...protos.generated.task_pb2 import HeavyKey
from .merger import MergedBatch
from .sort.options import Partitioner, SortOptions
from .sort.partitioners import select_between_offsets

MAX_HEAVY_KEYS = 5
MAX_DISPLAYED_KEY_BYTES = 200
SAMPLES_PER_BATCH = 128
MAX_SAMPLED_VALUES = 1024
MIN_SAMPLE_COUNT = 4  # A value that was sampled less often may have a single row.
# Multiples of the golden ratio, modulo 1, are evenly spread and follow no period of the data.
SAMPLE_POSITIONS = np.sort(np.arange(SAMPLES_PER_BATCH) * (5**0.5 - 1) / 2 % 1)


class KeyStatistics:
    """A key's size is that of all its rows. Keys are kept as `(size, displayed text)`.

    If the partitioner in `options` reads only a part of the key, the heavy keys are the values of
    that part: in a secondary sort every whole key is small, however skewed the partitions are.
    """

    def __init__(self, options: SortOptions | None = None) -> None:
        is_partial = options and (
            options.partition_ranges or options.partitioner is Partitioner.BINARY
        )
        self._field_sampler = _PartitionFieldSampler(options) if options and is_partial else None
        self._total_bytes = 0
        self._largest: list[tuple[int, bytes]] = []
        self._current = (0, b"")  # It may continue in the next batch.

    def add_batch(self, batch: MergedBatch) -> int:
        """Account for `batch`, and return how many keys begin in it."""
        self._total_bytes += len(batch.records.rows.content)
        if self._field_sampler:
            self._field_sampler.add_records(batch.records)
            return int(np.count_nonzero(batch.is_new_key))
        records, first_rows = batch.records, np.flatnonzero(batch.is_new_key)
        offsets = records.rows.offsets
        bounds = np.append(offsets.take(first_rows), offsets[-1])
        self._current = (self._current[0] + int(bounds[0] - offsets[0]), self._current[1])
        if not len(first_rows):
            return 0
        sizes = bounds[1:] - bounds[:-1]
        threshold = self._largest[-1][0] if len(self._largest) == MAX_HEAVY_KEYS else 0
        large = np.flatnonzero(sizes[:-1] > threshold)
        selected = np.append(large[np.argsort(sizes[large])[-MAX_HEAVY_KEYS:]], len(sizes) - 1)
        keys = records.keys.take_rows(first_rows[selected])
        texts = _list_texts(writables.convert_to_text(keys, records.layout.key_type))
        *finished, current = zip(sizes[selected].tolist(), texts, strict=True)
        self._largest = heapq.nlargest(MAX_HEAVY_KEYS, [*self._largest, self._current, *finished])
        self._current = current
        return len(first_rows)

    def list_heavy_keys(self) -> list[HeavyKey]:
        if self._field_sampler:
            largest = self._field_sampler.list_largest()
        else:
            largest = heapq.nlargest(MAX_HEAVY_KEYS, [*self._largest, self._current])
        return [
            HeavyKey(key=key, size_bytes=size, fraction=size / self._total_bytes)
            for size, key in largest
            if size
        ]


class _PartitionFieldSampler:
    """Estimates the bytes of each value of the partitioning fields, from a sample of the bytes.

    The rows of one value need not be adjacent, because the sort may start with another field.
    """

    def __init__(self, options: SortOptions) -> None:
        self._options = options
        self._sizes: Counter[bytes] = Counter()
        self._max_sample_bytes = 0  # What one sampled row stands for.

    def add_records(self, records: RecordBatch) -> None:
        offsets = records.rows.offsets
        if len(records) <= SAMPLES_PER_BATCH:
            rows, sizes = np.arange(len(records)), np.diff(offsets).tolist()
        else:
            size = int(offsets[-1] - offsets[0])
            positions = (offsets[0] + SAMPLE_POSITIONS * size).astype(offsets.dtype)
            rows = offsets.searchsorted(positions, side="right") - 1
            sizes = [size // SAMPLES_PER_BATCH] * SAMPLES_PER_BATCH
            self._max_sample_bytes = max(self._max_sample_bytes, sizes[0])
        values = self._select_fields(records.keys.take_rows(rows), records.layout.key_type)
        for value, size in zip(values, sizes, strict=True):
            self._sizes[value] += size
        if len(self._sizes) > MAX_SAMPLED_VALUES:
            self._sizes = Counter(dict(self._sizes.most_common(MAX_SAMPLED_VALUES // 2)))

    def list_largest(self) -> list[tuple[int, bytes]]:
        largest = self._sizes.most_common(MAX_HEAVY_KEYS)
        min_size = MIN_SAMPLE_COUNT * self._max_sample_bytes
        return [(size, value) for value, size in largest if size >= min_size]

    def _select_fields(self, keys: Spans, key_type: str) -> list[bytes]:
        """Return the part of each of `keys` that the partitioner hashes."""
        options = self._options
        if options.partitioner is Partitioner.BINARY:
            return _list_texts(select_between_offsets(keys, *options.binary_offsets))
        texts, separator = writables.convert_to_text(keys, key_type), options.field_separator
        fields = [
            _list_texts(select_range(texts, separator, *key_range.bounds))
            for key_range in options.partition_ranges
        ]
        return [separator.join(row)[:MAX_DISPLAYED_KEY_BYTES] for row in zip(*fields, strict=True)]


def _list_texts(spans: Spans) -> list[bytes]:
    """Return the displayed prefix of each of `spans`."""
    data = spans.data.data
    return [
        bytes(data[start : start + min(length, MAX_DISPLAYED_KEY_BYTES)])
        for start, length in zip(spans.starts.tolist(), spans.lengths.tolist(), strict=True)
    ]
