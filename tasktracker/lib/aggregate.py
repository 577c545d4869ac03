"""`-reducer aggregate`: keys are `Kind:id`, and each id gets its kind's summary of the values."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import pairwise
from typing import NamedTuple, Protocol

import numpy as np
import pyarrow.compute as pc

from ...formats.batch.arrow import unwrap_numbers, wrap_column
from ...formats.batch.column import Column, Spans
from ...formats.batch.fields import select_range
from ...formats.batch.record_batch import TAB_SEPARATED, RecordBatch
from ...formats.errors import FormatError
from ...formats.java.numbers import parse_doubles, parse_integers
from ...formats.java.to_string import format_numbers
from ...formats.java.writables import convert_batch_to_text
from ...formats.kernels.arrays import IntArray
from . import distinct_values

# Given values and the row at which each group starts, returns one result per group.
Summarize = Callable[[Column, IntArray], Column]

_SLICE_BYTES = 2 << 20
_ONE_GROUP = np.zeros(1, np.intp)


class _Accumulator(Protocol):
    """Summarizes one key's values, which arrive in batches."""

    def add(self, values: Column) -> None: ...

    def get_result(self) -> Column: ...


class _Aggregator(NamedTuple):
    """The implementation of one aggregate kind, such as LongValueSum."""

    summarize: Summarize
    create_accumulator: Callable[[], _Accumulator]
    is_combinable: bool = False  # Partial aggregation, in any grouping, changes no result.


class _GroupSeries(NamedTuple):
    """Adjacent groups of one kind."""

    aggregator: _Aggregator
    keys: Column  # One per group.
    values: Column
    bounds: IntArray  # Group i is values[bounds[i] : bounds[i + 1]].

    def get_values(self, first: int, stop: int) -> Column:
        return self.values.slice_rows(self.bounds[first], self.bounds[stop])

    def summarize_groups(self, first: int, stop: int) -> Column:
        with _name_kind_in_errors(self.keys[0]):
            starts = self.bounds[first:stop] - self.bounds[first]
            return self.aggregator.summarize(self.get_values(first, stop), starts)


class _OpenGroup:
    """The last key seen, whose values may continue in the next batch."""

    def __init__(self, aggregator: _Aggregator, key: bytes) -> None:
        self.key = key
        self._accumulator = aggregator.create_accumulator()

    def add(self, values: Column) -> None:
        with _name_kind_in_errors(self.key):
            self._accumulator.add(values)

    def close(self) -> RecordBatch:
        with _name_kind_in_errors(self.key):
            return _build_results(Column.from_strings([self.key]), self._accumulator.get_result())


def reduce_batches(batches: Iterator[RecordBatch]) -> Iterator[RecordBatch]:
    """Yield one record for each key of the sorted `batches`."""
    group: _OpenGroup | None = None
    for series in _iterate_series(batches):
        first, last = 0, len(series.keys) - 1
        if group and group.key == series.keys[0]:
            group.add(series.get_values(0, 1))
            first = 1
        if first > last:
            continue
        if group:
            yield group.close()
        if first < last:
            yield _build_results(
                series.keys.slice_rows(first, last), series.summarize_groups(first, last)
            )
        group = _OpenGroup(series.aggregator, series.keys[last])
        group.add(series.get_values(last, last + 1))
    if group:
        yield group.close()


def combine_batches(batches: Iterator[RecordBatch]) -> Iterator[RecordBatch]:
    """Partially aggregate the sorted `batches`, without changing the reducer's results."""
    for series in _iterate_series(batches):
        group_count = len(series.keys)
        if series.aggregator.is_combinable:
            yield RecordBatch.from_pairs(
                series.keys, series.summarize_groups(0, group_count), TAB_SEPARATED
            )
        else:
            keys = series.keys.take_rows(np.repeat(np.arange(group_count), np.diff(series.bounds)))
            yield RecordBatch.from_pairs(keys, series.get_values(0, group_count), TAB_SEPARATED)


def _slice_batches(batches: Iterator[RecordBatch]) -> Iterator[RecordBatch]:
    """Slice `batches` to `_SLICE_BYTES`: a combiner gets a whole spill, which would be copied."""
    for batch in batches:
        offsets = batch.rows.offsets
        boundaries = np.searchsorted(offsets, np.arange(offsets[0], offsets[-1], _SLICE_BYTES))
        for start, stop in pairwise(sorted({0, *boundaries.tolist(), len(batch)})):
            yield batch.slice_rows(start, stop)


def _iterate_series(batches: Iterator[RecordBatch]) -> Iterator[_GroupSeries]:
    for batch in map(convert_batch_to_text, _slice_batches(batches)):
        values, bounds = batch.values.to_column(), _find_group_bounds(batch.keys)
        keys = batch.keys.take_rows(bounds[:-1]).to_column()
        prefixes = Column.copy_ranges(keys.data, keys.starts, _select_ids(keys).starts)
        for first, stop in pairwise(_find_group_bounds(prefixes.spans).tolist()):
            if prefixes[first] not in _AGGREGATORS:
                names = ", ".join(prefix[:-1].decode() for prefix in _AGGREGATORS)
                raise FormatError(
                    f"The key {keys[first][:100].decode(errors='replace')!r} is not of the form "
                    f"Kind:id that -reducer aggregate needs. The kinds are: {names}."
                )
            yield _GroupSeries(
                _AGGREGATORS[prefixes[first]],
                keys.slice_rows(first, stop),
                values,
                bounds[first : stop + 1],
            )


def _find_group_bounds(rows: Spans) -> IntArray:
    """Return where each series of equal `rows` starts, and the row count."""
    return np.append(np.flatnonzero(rows.find_changes()), len(rows.starts))


def _select_ids(keys: Column) -> Spans:
    return select_range(keys.spans, b":", 1)


def _build_results(keys: Column, results: Column) -> RecordBatch:
    return RecordBatch.from_pairs(_select_ids(keys), results, TAB_SEPARATED)


@contextmanager
def _name_kind_in_errors(key: bytes) -> Iterator[None]:
    try:
        yield
    except FormatError as error:
        kind = key.partition(b":")[0].decode()
        raise FormatError(f"{kind}: {error}. Check the values that the mapper prints.") from None


class _FoldAccumulator:
    """Accumulates a kind whose partial result can replace the values so far."""

    def __init__(self, summarize: Summarize) -> None:
        self._summarize = summarize
        self._partial_result = Column.from_strings([])

    def add(self, values: Column) -> None:
        combined = Column.concatenate([self._partial_result, values])
        self._partial_result = self._summarize(combined, _ONE_GROUP)

    def get_result(self) -> Column:
        return self._partial_result


def _sum_longs(values: Column, starts: IntArray) -> Column:
    return format_numbers(distinct_values.sum_exactly(parse_integers(values), starts))


def _select_extreme_longs(extremum: np.ufunc, values: Column, starts: IntArray) -> Column:
    return format_numbers(extremum.reduceat(parse_integers(values), starts))


def _sum_doubles(values: Column, starts: IntArray) -> Column:
    # Unlike reduceat, bincount adds one by one, so batches do not change the rounding.
    groups = distinct_values.compute_group_indexes(starts, len(values))
    return format_numbers(np.bincount(groups, parse_doubles(values)))


# Java compares UTF-16, where characters past U+FFFF come before those from U+E000.
_UTF_16_ORDER = bytes.maketrans(b"\xf0\xf1\xf2\xf3\xf4\xee\xef", bytes(range(0xEE, 0xF5)))


def _select_extreme_strings(extremum: np.ufunc, values: Column, starts: IntArray) -> Column:
    distinct, codes = distinct_values.encode_dictionary(values)
    sortable = np.frombuffer(distinct.data.tobytes().translate(_UTF_16_ORDER), np.uint8)
    order = unwrap_numbers(
        pc.sort_indices(wrap_column(Column(sortable, distinct.offsets))), np.int64
    )
    ranks = np.empty_like(order)
    ranks[order] = np.arange(len(order))
    return distinct.take_rows(order[extremum.reduceat(ranks[codes], starts)])


def _define_fold(summarize: Summarize, is_combinable: bool = True) -> _Aggregator:
    return _Aggregator(summarize, partial(_FoldAccumulator, summarize), is_combinable)


def _define_statistic(statistic: distinct_values.Statistic) -> _Aggregator:
    return _Aggregator(
        statistic.summarize_groups, partial(distinct_values.StatisticAccumulator, statistic)
    )


_AGGREGATORS = {
    b"LongValueSum:": _define_fold(_sum_longs),
    b"LongValueMax:": _define_fold(partial(_select_extreme_longs, np.maximum)),
    b"LongValueMin:": _define_fold(partial(_select_extreme_longs, np.minimum)),
    b"DoubleValueSum:": _define_fold(_sum_doubles, is_combinable=False),
    b"StringValueMax:": _define_fold(partial(_select_extreme_strings, np.maximum)),
    b"StringValueMin:": _define_fold(partial(_select_extreme_strings, np.minimum)),
    b"UniqValueCount:": _define_statistic(distinct_values.UNIQUE_COUNT),
    b"ValueHistogram:": _define_statistic(distinct_values.HISTOGRAM),
}
