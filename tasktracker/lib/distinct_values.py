"""The aggregates that count each distinct value: UniqValueCount and ValueHistogram."""

import pickle
import tempfile
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from typing import IO, Any, NamedTuple

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from ...formats.batch.arrow import unwrap_column, unwrap_numbers, wrap_column
from ...formats.batch.column import Column
from ...formats.batch.fields import find_last_field
from ...formats.errors import FormatError
from ...formats.java.numbers import parse_integers
from ...formats.java.to_string import format_numbers
from ...formats.kernels.arrays import IntArray

MEMORY_BYTES = 8 << 20  # For one key. Further distinct values are spilled to a file.
_BUCKET_COUNT = 256
_SLICE_ITEMS = 1 << 18


class Items(NamedTuple):
    """Values, and the number of occurrences of each."""

    names: Column
    counts: IntArray

    @property
    def size_bytes(self) -> int:
        return len(self.names.content) + 32 * len(self.names)


class Counts(NamedTuple):
    """Row i says that `repeats[i]` distinct items of a group were each seen `counts[i]` times."""

    groups: IntArray
    counts: IntArray
    repeats: IntArray


class Statistic(NamedTuple):
    parse_items: Callable[[Column], Items]
    format_results: Callable[[Counts], Column]

    def summarize_groups(self, values: Column, starts: IntArray) -> Column:
        names, counts = self.parse_items(values)
        distinct, codes = encode_dictionary(names)
        pairs, totals = _sum_by_label(
            compute_group_indexes(starts, len(values)) * len(distinct) + codes, counts
        )
        return self.format_results(Counts(pairs // len(distinct), totals, np.ones_like(totals)))


class StatisticAccumulator:
    """A statistic of one key, however many distinct values it has."""

    def __init__(self, statistic: Statistic) -> None:
        self._statistic = statistic
        self._buffered: list[Items] = []
        self._buffered_bytes = 0
        self._spill: IO[bytes] | None = None
        self._spilled: list[list[int]] = [[] for _ in range(_BUCKET_COUNT)]  # Offsets in that file.

    def add(self, values: Column) -> None:
        self._buffered.append(_merge_items([self._statistic.parse_items(values)]))
        self._buffered_bytes += self._buffered[-1].size_bytes
        if self._buffered_bytes > MEMORY_BYTES:
            merged = self._take_buffered()
            if merged.size_bytes > MEMORY_BYTES // 2:
                self._spill_items(merged)
            else:
                self._buffered, self._buffered_bytes = [merged], merged.size_bytes

    def get_result(self) -> Column:
        repeats: Counter[int] = Counter()
        for items in self._iterate_disjoint_items():
            counts, frequencies = np.unique(items.counts, return_counts=True)
            repeats.update(dict(zip(counts.tolist(), frequencies.tolist(), strict=True)))
        counts, frequencies = np.array(list(repeats.items())).T
        return self._statistic.format_results(Counts(np.zeros_like(counts), counts, frequencies))

    def _take_buffered(self) -> Items:
        buffered, self._buffered, self._buffered_bytes = self._buffered, [], 0
        return buffered[0] if len(buffered) == 1 else _merge_items(buffered)

    def _spill_items(self, items: Items) -> None:
        """Write `items` by hash bucket, so that buckets can be merged one at a time."""
        self._spill = self._spill or tempfile.TemporaryFile()  # noqa: SIM115
        buckets = np.fromiter(map(zlib.crc32, items.names.to_list()), np.uint32) % _BUCKET_COUNT
        order = np.argsort(buckets)
        bounds = np.searchsorted(buckets[order], np.arange(1, _BUCKET_COUNT))
        for offsets, rows in zip(self._spilled, np.split(order, bounds), strict=True):
            if len(rows):
                offsets.append(self._spill.tell())
                pickle.dump(Items(items.names.take_rows(rows), items.counts[rows]), self._spill)

    def _iterate_disjoint_items(self) -> Iterator[Items]:
        if not self._spill:
            yield self._take_buffered()
            return
        if self._buffered:
            self._spill_items(self._take_buffered())
        with self._spill as spill:
            for offsets in filter(None, self._spilled):
                yield _merge_items([_load_items(spill, offset) for offset in offsets])


def _load_items(spill: IO[bytes], offset: int) -> Items:
    spill.seek(offset)
    items: Items = pickle.load(spill)  # Trusted: this process wrote the unnamed file.
    return items


def encode_dictionary(strings: Column) -> tuple[Column, IntArray]:
    """Return the distinct strings, and each string's index among them."""
    encoded = pc.dictionary_encode(wrap_column(strings))
    return unwrap_column(encoded.dictionary), unwrap_numbers(encoded.indices, np.int32)


def compute_group_indexes(starts: IntArray, row_count: int) -> IntArray:
    return np.repeat(np.arange(len(starts)), np.diff(starts, append=row_count))


def sum_exactly(numbers: NDArray[Any], starts: IntArray) -> NDArray[Any]:
    """Sum `numbers` from each of `starts`, as Python integers where 64 bits might overflow."""
    largest = max(int(numbers.max()), -int(numbers.min()))
    if largest * int(np.diff(starts, append=len(numbers)).max()) >= 1 << 63:
        numbers = numbers.astype(object)
    sums: NDArray[Any] = np.add.reduceat(numbers, starts)
    return sums


def _find_group_starts(sorted_numbers: IntArray) -> IntArray:
    return np.flatnonzero(np.diff(sorted_numbers, prepend=-1))


def _sum_by_label(labels: IntArray, counts: IntArray) -> tuple[IntArray, IntArray]:
    """Return the distinct labels in order, and the sum of each one's counts."""
    order = np.argsort(labels)
    starts = _find_group_starts(labels[order])
    try:
        return labels[order[starts]], sum_exactly(counts[order], starts).astype(np.int64)
    except OverflowError:
        raise FormatError("an item's count does not fit in 64 bits") from None


def _merge_items(parts: list[Items]) -> Items:
    names = Column.concatenate([part.names for part in parts])
    distinct, codes = encode_dictionary(names)
    return Items(distinct, _sum_by_label(codes, np.concatenate([part.counts for part in parts]))[1])


def _parse_plain_items(values: Column) -> Items:
    return Items(values, np.ones(len(values), np.int64))


def _parse_counted_items(values: Column) -> Items:
    """A value is an item, or an item, a tab and a count."""
    last_fields = find_last_field(values.spans, b"\t")
    has_count = last_fields.starts > values.starts
    if not has_count.any():
        return _parse_plain_items(values)
    numbers = parse_integers(last_fields.take_rows(np.flatnonzero(has_count)).to_column())
    counts = np.ones(len(values), numbers.dtype)
    counts[has_count] = numbers
    ends = np.where(has_count, last_fields.starts - 1, values.ends)
    return Items(Column.copy_ranges(values.data, values.starts, ends), counts)


def _format_unique_counts(table: Counts) -> Column:
    return format_numbers(np.add.reduceat(table.repeats, _find_group_starts(table.groups)))


def _format_histograms(table: Counts) -> Column:
    """Format the item count, and the counts' minimum, median, maximum, mean and deviation."""
    order = np.lexsort((table.counts, table.groups))
    groups, counts, repeats = (column[order] for column in table)
    starts, item_ends = _find_group_starts(groups), np.cumsum(repeats)
    sizes = np.add.reduceat(repeats, starts)
    firsts = np.cumsum(sizes) - sizes
    ranks = (firsts, firsts + sizes // 2, firsts + sizes - 1)
    ranked = [counts[np.searchsorted(item_ends, rank, "right")] for rank in ranks]
    means = np.add.reduceat(counts * repeats.astype(np.float64), starts) / sizes
    squares = np.zeros(len(sizes))
    for first in range(0, item_ends[-1], _SLICE_ITEMS):  # Item by item, to round as Java does.
        items = np.arange(first, min(first + _SLICE_ITEMS, item_ends[-1]))
        rows = np.searchsorted(item_ends, items, "right")
        np.add.at(squares, groups[rows], (counts[rows] - means[groups[rows]]) ** 2)
    columns = [*map(format_numbers, (sizes, *ranked))]
    columns += map(format_numbers, (means, np.sqrt(squares / sizes)))
    return Column.join(*[part for column in columns for part in (b"\t", column)][1:])


UNIQUE_COUNT = Statistic(_parse_plain_items, _format_unique_counts)
HISTOGRAM = Statistic(_parse_counted_items, _format_histograms)
