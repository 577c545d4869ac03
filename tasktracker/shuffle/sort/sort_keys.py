"""Comparators, encoded as byte strings that sort in the requested order.

Each criterion becomes a self-delimiting code, so that concatenated codes compare criterion by
criterion, and a descending one is just inverted. The codes go in front of the row. A row's sort
key is that prefix and then its own key, which breaks the remaining ties.

    a range that the key lacks   00
    text                         01, its bytes with 00 as 01 01 and 01 as 01 02, then 00
    zero, or no number           80
    a positive number            its exponent from 81 to FE, its significant digits, then 00
    a negative number            the inverse of its magnitude's code
"""

from typing import NamedTuple

import numpy as np

from ....formats.batch.column import Column, Spans
from ....formats.batch.fields import find_range
from ....formats.batch.record_batch import RecordBatch
from ....formats.java import writables
from ....formats.kernels.arrays import (
    ByteArray,
    Int32Array,
    Int64Array,
    MutableByteArray,
    view_bytes,
)
from ....formats.kernels.dispatch import inline, kernel
from ....formats.kernels.intrinsics import VECTOR_BYTES, match_vector
from ....formats.kernels.memory import copy_bytes
from .options import KeyRange, SortOptions

_ZERO_CODE = 0x80
_MIN_EXPONENT_CODE, _MAX_EXPONENT_CODE = 0x81, 0xFE  # These two are followed by the exponent.
_EXPONENT_BIAS = 0xC0
_LONG_EXPONENT_BYTES = 5
_MAX_EXPONENT_DIGITS = 9
_MAX_CODE_OVERHEAD_BYTES = _LONG_EXPONENT_BYTES + 3
_CRITERION_FIELDS = 6  # The four bounds of a range, and whether it is numeric and reverse.
_WHOLE_TEXT = KeyRange(1, 1, 0, 0, numeric=False, reverse=False)
_TAB, _SPACE, _PLUS, _MINUS, _POINT, _DIGIT_0, _DIGIT_9, _UPPER_E, _LOWER_E = b"\t +-.09Ee"


class KeyedRows(NamedTuple):
    """Rows that start with their sort keys. The first `prefix_lengths` bytes are not the row's."""

    rows: Column
    key_lengths: Int32Array  # With the prefix.
    prefix_lengths: Int32Array

    @property
    def sort_keys(self) -> Spans:
        return Spans(self.rows.data, self.rows.starts, self.key_lengths)


def add_sort_keys(batch: RecordBatch, options: SortOptions) -> KeyedRows:
    """Return the rows of `batch` with the comparator's codes. Plain byte order copies nothing."""
    keys, key_type, rows = batch.keys, batch.layout.key_type, batch.rows
    if options.sort_values:  # Codes are prepended, so the last criterion comes first.
        rows = _prepend_codes(batch.values, [_WHOLE_TEXT], b"", rows)
        rows = _prepend_codes(keys, [_WHOLE_TEXT], b"", rows)
    if numbers := writables.encode_sortable(keys, key_type):
        rows = Column.join(numbers, rows)
    if options.sort_ranges:
        if key_type not in writables.BYTE_STRINGS:
            keys = writables.convert_to_text(keys, key_type)
        rows = _prepend_codes(keys, options.sort_ranges, options.field_separator, rows)
    if rows is batch.rows:
        return KeyedRows(rows, batch.key_lengths, np.zeros(len(batch), np.int32))
    prefix_lengths = rows.lengths - batch.rows.lengths
    return KeyedRows(rows, prefix_lengths + batch.key_lengths, prefix_lengths)


def encode_partition_keys(keys: Spans, key_type: str, options: SortOptions) -> Spans:
    """Return the prefix of the sort key that the comparator compares, for each of `keys`."""
    empty_rows = Column.from_lengths(np.empty(0, np.uint8), np.zeros_like(keys.lengths))
    if options.sort_ranges:
        if key_type not in writables.BYTE_STRINGS:
            keys = writables.convert_to_text(keys, key_type)
        return _prepend_codes(keys, options.sort_ranges, options.field_separator, empty_rows).spans
    if numbers := writables.encode_sortable(keys, key_type):
        return numbers.spans
    if options.sort_values:
        return _prepend_codes(keys, [_WHOLE_TEXT], b"", empty_rows).spans
    return keys


def _prepend_codes(keys: Spans, ranges: list[KeyRange], separator: bytes, rows: Column) -> Column:
    """Return `rows`, each behind the codes of the `ranges` of its key."""
    criteria = np.array([(*each.bounds, each.numeric, each.reverse) for each in ranges]).ravel()
    max_code_bytes = 2 * int(keys.lengths.sum()) + _MAX_CODE_OVERHEAD_BYTES * len(rows)
    # Only the pages that are used become resident.
    output = np.empty(len(rows.content) + len(ranges) * max_code_bytes, np.uint8)
    offsets = np.zeros(len(rows) + 1, np.int32)
    size = _encode_rows(
        *keys, view_bytes(separator), criteria, rows.data, rows.offsets, output, offsets
    )
    if size >= 2**31:
        raise MemoryError(f"Sort keys of {size} bytes are over the limit of 2 GiB")
    return Column(output[:size], offsets)


@kernel
def _encode_rows(
    data: ByteArray,
    starts: Int32Array,
    lengths: Int32Array,
    separator: ByteArray,
    criteria: Int64Array,
    rows: ByteArray,
    row_offsets: Int32Array,
    output: MutableByteArray,
    offsets: Int32Array,
) -> int:
    size = 0
    for row in range(len(starts)):
        key_end = starts[row] + lengths[row]
        for at in range(0, len(criteria), _CRITERION_FIELDS):
            start, length = find_range(
                data,
                starts[row],
                key_end,
                separator,
                criteria[at],
                criteria[at + 1],
                criteria[at + 2],
                criteria[at + 3],
            )
            is_numeric, mask = criteria[at + 4], 0xFF * criteria[at + 5]
            if start == key_end:
                output[size] = mask
                size += 1
            elif is_numeric:
                size = _encode_number(data, start, start + length, mask, output, size)
            else:
                size = _encode_text(data, start, start + length, mask, output, size)
        row_length = row_offsets[row + 1] - row_offsets[row]
        size = copy_bytes(output, size, rows, row_offsets[row], row_length)
        offsets[row + 1] = size & 0x7FFFFFFF
    return size


@inline
def _encode_text(
    data: ByteArray, offset: int, end: int, mask: int, output: MutableByteArray, size: int
) -> int:
    """Write the code of the range at `output[size]`, inverted by `mask`. Return its end."""
    output[size] = 1 ^ mask
    size += 1
    while offset < end and not mask and offset + VECTOR_BYTES <= len(data):
        count = min(end - offset, VECTOR_BYTES)
        if (match_vector(data, offset, 0) | match_vector(data, offset, 1)) & (1 << count) - 1:
            break
        size = copy_bytes(output, size, data, offset, count)
        offset += count
    while offset < end:
        needs_escape = data[offset] <= 1
        output[size] = 1 ^ mask
        output[size + needs_escape] = data[offset] + (1 if needs_escape else 0) ^ mask
        size += 1 + needs_escape
        offset += 1
    output[size] = mask
    return size + 1


@inline
def _encode_number(
    data: ByteArray, offset: int, end: int, reverse_mask: int, output: MutableByteArray, at: int
) -> int:
    """Write the exact code of the decimal number that the range starts with. Return its end."""
    while offset < end and (data[offset] == _SPACE or data[offset] == _TAB):
        offset += 1
    sign = data[offset] if offset < end else 0
    mask = 0xFF * (sign == _MINUS) ^ reverse_mask
    offset += (sign == _MINUS) | (sign == _PLUS)

    # The value is 0.DIGITS times ten to the `exponent`, without leading and trailing zeros.
    offset = first_digit = _skip_zeros(data, offset, end)
    offset, size = _copy_digits(data, offset, end, mask, output, at + 1)
    exponent = offset - first_digit
    if offset < end and data[offset] == _POINT:
        first_digit = offset + 1 if exponent else _skip_zeros(data, offset + 1, end)
        exponent -= first_digit - offset - 1
        offset, size = _copy_digits(data, first_digit, end, mask, output, size)
    if size == at + 1:
        output[at] = _ZERO_CODE ^ reverse_mask
        return at + 1
    while output[size - 1] == _DIGIT_0 ^ mask:
        size -= 1

    exponent += _parse_exponent(data, offset, end)
    code = min(max(exponent + _EXPONENT_BIAS, _MIN_EXPONENT_CODE), _MAX_EXPONENT_CODE)
    output[at] = code ^ mask
    if code in (_MIN_EXPONENT_CODE, _MAX_EXPONENT_CODE):
        for index in range(size - 1, at, -1):
            output[index + _LONG_EXPONENT_BYTES] = output[index]
        for index in range(_LONG_EXPONENT_BYTES):
            output[at + _LONG_EXPONENT_BYTES - index] = exponent + 2**39 >> 8 * index & 0xFF ^ mask
        size += _LONG_EXPONENT_BYTES
    output[size] = mask
    return size + 1


@inline
def _skip_zeros(data: ByteArray, offset: int, end: int) -> int:
    while offset < end and data[offset] == _DIGIT_0:
        offset += 1
    return offset


@inline
def _copy_digits(
    data: ByteArray, offset: int, end: int, mask: int, output: MutableByteArray, size: int
) -> tuple[int, int]:
    """Append the digits at `offset`, inverted by `mask`. Return the next offset and the size."""
    while offset < end and _DIGIT_0 <= data[offset] <= _DIGIT_9:
        output[size] = data[offset] ^ mask
        offset, size = offset + 1, size + 1
    return offset, size


@inline
def _parse_exponent(data: ByteArray, offset: int, end: int) -> int:
    """Return the value of an exponent such as `e-3` at `offset`, or 0 if there is none."""
    if offset + 1 >= end or (data[offset] != _LOWER_E and data[offset] != _UPPER_E):
        return 0
    sign = -1 if data[offset + 1] == _MINUS else 1
    offset += 1 + (sign < 0 or data[offset + 1] == _PLUS)
    exponent, end = 0, min(end, offset + _MAX_EXPONENT_DIGITS)
    while offset < end and _DIGIT_0 <= data[offset] <= _DIGIT_9:
        exponent = 10 * exponent + data[offset] - _DIGIT_0
        offset += 1
    return sign * exponent
