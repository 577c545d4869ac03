"""Where the fields of each row begin and end. Separators match from the left and do not overlap."""

import numpy as np

from ..kernels.arrays import ByteArray, Int32Array, view_bytes
from ..kernels.dispatch import inline, kernel
from ..kernels.memory import find_pattern
from .column import Spans


@inline
def skip_fields(data: ByteArray, start: int, end: int, separator: ByteArray, count: int) -> int:
    """Return the offset after `count` separators from `start`, or `end` if there are fewer."""
    while count > 0 and start < end:
        start = find_pattern(data, start, end, separator) + len(separator)
        count -= 1
    return min(start, end)


@inline
def find_range(
    data: ByteArray,
    row_start: int,
    row_end: int,
    separator: ByteArray,
    start_field: int,
    start_byte: int,
    end_field: int,
    end_byte: int,
) -> tuple[int, int]:
    """Return the start and length of the part of one row that `select_range` describes."""
    field_start = skip_fields(data, row_start, row_end, separator, start_field)
    start, end = min(field_start + start_byte, row_end), row_end
    if end_field >= 0:
        if end_field != start_field:
            field_start = skip_fields(data, row_start, row_end, separator, end_field)
        if end_byte:
            end = min(field_start + end_byte, row_end)
        else:
            end = find_pattern(data, field_start, row_end, separator)
    return start, max(end - start, 0)


def select_range(
    rows: Spans,
    separator: bytes,
    start_field: int,
    start_byte: int = 0,
    end_field: int = -1,
    end_byte: int = 0,
) -> Spans:
    """Return the part of each row that a `sort -k` option would name. Everything counts from 0.

    It starts `start_byte` bytes into `start_field`. It ends `end_byte` bytes into `end_field`, or
    with that field if `end_byte` is 0, or with the row if `end_field` is -1. Byte counts may run
    into later fields, and a field that a row lacks is an empty one at its end.
    """
    selected = Spans(rows.data, np.empty_like(rows.starts), np.empty_like(rows.starts))
    bounds = start_field, start_byte, end_field, end_byte
    _locate_range(*rows, view_bytes(separator), *bounds, selected.starts, selected.lengths)
    return selected


def select_field(rows: Spans, separator: bytes, field: int) -> Spans:
    """Return field number `field`, from 0, of each row."""
    return select_range(rows, separator, field, 0, field)


def find_last_field(rows: Spans, separator: bytes, skip_empty: bool = False) -> Spans:
    """Return each row's last field, or its last non-empty one, if any, with `skip_empty`."""
    last = Spans(rows.data, rows.starts.copy(), np.zeros_like(rows.lengths))
    _locate_last_field(*rows, view_bytes(separator), skip_empty, last.starts, last.lengths)
    return last


@kernel
def _locate_range(
    data: ByteArray,
    starts: Int32Array,
    lengths: Int32Array,
    separator: ByteArray,
    start_field: int,
    start_byte: int,
    end_field: int,
    end_byte: int,
    range_starts: Int32Array,
    range_lengths: Int32Array,
) -> None:
    for row in range(len(starts)):
        row_start, row_end = starts[row], starts[row] + lengths[row]
        range_starts[row], range_lengths[row] = find_range(
            data, row_start, row_end, separator, start_field, start_byte, end_field, end_byte
        )


@kernel
def _locate_last_field(
    data: ByteArray,
    starts: Int32Array,
    lengths: Int32Array,
    separator: ByteArray,
    skip_empty: bool,
    field_starts: Int32Array,
    field_lengths: Int32Array,
) -> None:
    for row in range(len(starts)):
        start, row_end = starts[row], starts[row] + lengths[row]
        while start <= row_end:
            end = find_pattern(data, start, row_end, separator)
            if end > start or not skip_empty:
                field_starts[row], field_lengths[row] = start, end - start
            start = end + len(separator)
