"""Kernels that write one JSON value for each row.

Each fills `output`, for which the caller has computed an upper bound, and sets `ends[row + 1]`.
"""

import string

import numpy as np

from ...kernels.arrays import (
    BoolArray,
    ByteArray,
    Int32Array,
    Int64Array,
    MutableByteArray,
    view_bytes,
)
from ...kernels.dispatch import inline, kernel
from ...kernels.intrinsics import store_word
from ...kernels.memory import copy_bytes

PADDING_BYTES = 8  # After the last value, for `store_word`.
MAX_TEMPORAL_BYTES = 48
HAS_DATE, HAS_TIME, HAS_ZONE = 1, 2, 4
BASE64_DIGITS = view_bytes(f"{string.ascii_uppercase}{string.ascii_lowercase}0123456789+/".encode())
_QUOTE, _BACKSLASH, _COMMA, _COLON, _MINUS, _PLUS, _POINT, _EQUALS = b'"\\,:-+.='
_ZERO, _NINE, _LOWER_A, _LOWER_I, _LOWER_N, _LOWER_U, _UPPER_T, _UPPER_Z = b"09ainuTZ"
_NULL_WORD, _NAN_WORD, _INFINITY_WORD, _CONTROL_PREFIX_WORD = (
    int.from_bytes(word.ljust(8)) for word in (b"null", b"NaN", b"Infinity", b"\\u00")
)
# The letter that follows a backslash to escape each byte, or 0 if the byte needs no escape.
ESCAPE_LETTERS = np.zeros(256, np.uint8)
ESCAPE_LETTERS[:32] = _LOWER_U
ESCAPE_LETTERS[list(b'"\\\b\f\n\r\t')] = list(b'"\\bfnrt')


@kernel
def count_escapes(data: ByteArray) -> int:
    """Return the number of bytes in `data` that a JSON string must escape."""
    count = 0
    for offset in range(len(data)):
        byte = data[offset]
        count += (byte < 32) | (byte == _QUOTE) | (byte == _BACKSLASH)
    return count


@kernel
def quote_strings(
    data: ByteArray,
    offsets: Int32Array,
    letters: ByteArray,
    output: MutableByteArray,
    ends: Int32Array,
) -> None:
    """Escape each string with `letters`, which is ESCAPE_LETTERS, or empty if none needs it."""
    cursor = 0
    for row in range(len(offsets) - 1):
        start, end = offsets[row], offsets[row + 1]
        output[cursor] = _QUOTE
        cursor += 1
        if len(letters):
            for offset in range(start, end):
                byte = data[offset]
                if letters[byte] == 0:
                    output[cursor] = byte
                    cursor += 1
                elif letters[byte] == _LOWER_U:
                    store_word(output, cursor, _CONTROL_PREFIX_WORD)
                    digit = byte & 15
                    output[cursor + 4] = _ZERO + (byte >> 4)
                    output[cursor + 5] = _ZERO + digit if digit < 10 else _LOWER_A + digit - 10
                    cursor += 6
                else:
                    output[cursor], output[cursor + 1] = _BACKSLASH, letters[byte]
                    cursor += 2
        else:
            cursor = copy_bytes(output, cursor, data, start, end - start)
        output[cursor] = _QUOTE
        cursor += 1
        ends[row + 1] = cursor


@kernel
def encode_base64(
    data: ByteArray,
    offsets: Int32Array,
    digits: ByteArray,
    output: MutableByteArray,
    ends: Int32Array,
) -> None:
    cursor = 0
    for row in range(len(offsets) - 1):
        end = offsets[row + 1]
        output[cursor] = _QUOTE
        for offset in range(offsets[row], end, 3):
            size, group = min(3, end - offset), 0
            for index in range(size):
                group += data[offset + index] * (1 << 16 - 8 * index)
            for index in range(4):
                digit = digits[group >> 18 - 6 * index & 63]
                output[cursor + 1 + index] = digit if index <= size else _EQUALS
            cursor += 4
        output[cursor + 1] = _QUOTE
        cursor += 2
        ends[row + 1] = cursor


@kernel
def complete_doubles(
    data: ByteArray, offsets: Int32Array, output: MutableByteArray, ends: Int32Array
) -> None:
    """Convert Arrow's `1`, `nan` and `inf` to `1.0`, `NaN` and `Infinity`."""
    cursor = 0
    for row in range(len(offsets) - 1):
        start, end = offsets[row], offsets[row + 1]
        offset = start + 1 if start < end and data[start] == _MINUS else start
        while offset < end and _ZERO <= data[offset] <= _NINE:
            offset += 1
        if offset < end and data[offset] == _LOWER_N:
            store_word(output, cursor, _NAN_WORD)
            cursor += 3
        elif offset < end and data[offset] == _LOWER_I:
            cursor = copy_bytes(output, cursor, data, start, offset - start)
            store_word(output, cursor, _INFINITY_WORD)
            cursor += 8
        else:
            cursor = copy_bytes(output, cursor, data, start, end - start)
            if offset == end:
                output[cursor], output[cursor + 1] = _POINT, _ZERO
                cursor += 2
        ends[row + 1] = cursor


@kernel
def insert_points(
    data: ByteArray, offsets: Int32Array, scale: int, output: MutableByteArray, ends: Int32Array
) -> None:
    """Divide each integer by ten to the power of `scale`, which is positive."""
    cursor = 0
    for row in range(len(offsets) - 1):
        start, end = offsets[row], offsets[row + 1]
        first_digit = start + 1 if start < end and data[start] == _MINUS else start
        point = max(first_digit, end - scale)
        cursor = copy_bytes(output, cursor, data, start, point - start)
        if point == first_digit:
            output[cursor] = _ZERO
            cursor += 1
        output[cursor] = _POINT
        cursor += 1
        for _ in range(scale - (end - point)):
            output[cursor] = _ZERO
            cursor += 1
        cursor = copy_bytes(output, cursor, data, point, end - point)
        ends[row + 1] = cursor


@inline
def _write_digits(output: MutableByteArray, cursor: int, value: int, width: int) -> int:
    for index in range(width):
        output[cursor + width - 1 - index] = _ZERO + value % 10
        value //= 10
    return cursor + width


@inline
def _write_pair(output: MutableByteArray, cursor: int, separator: int, value: int) -> int:
    output[cursor] = separator
    return _write_digits(output, cursor + 1, value, 2)


@inline
def _write_date(output: MutableByteArray, cursor: int, epoch_day: int) -> int:
    """Write the proleptic Gregorian date. The arithmetic counts years from March of the year 0."""
    day = epoch_day + 719_468
    era, day = day // 146_097, day % 146_097
    year = (day - day // 1460 + day // 36_524 - day // 146_096) // 365
    day -= 365 * year + year // 4 - year // 100
    month = (5 * day + 2) // 153
    day -= (153 * month + 2) // 5
    year += 400 * era + month // 10
    if 0 <= year <= 9999:
        cursor = _write_digits(output, cursor, year, 4)
    else:
        output[cursor] = _MINUS if year < 0 else _PLUS
        width, limit = 4, 10_000
        while abs(year) >= limit:
            width, limit = width + 1, 10 * limit
        cursor = _write_digits(output, cursor + 1, abs(year), width)
    cursor = _write_pair(output, cursor, _MINUS, (month + 2) % 12 + 1)
    return _write_pair(output, cursor, _MINUS, day + 1)


@kernel
def format_temporals(
    seconds: Int64Array,
    nanoseconds: Int64Array,
    parts: int,
    output: MutableByteArray,
    ends: Int32Array,
) -> None:
    """Write the `parts` of each time since the epoch in ISO 8601, with 0, 3, 6 or 9 decimals."""
    cursor = 0
    for row in range(len(seconds)):
        output[cursor] = _QUOTE
        if parts & HAS_DATE:
            cursor = _write_date(output, cursor + 1, seconds[row] // 86_400) - 1
        if parts & HAS_TIME:
            second, fraction = seconds[row] % 86_400, nanoseconds[row]
            if parts & HAS_DATE:
                cursor += 1
                output[cursor] = _UPPER_T
            hour = (second if parts & HAS_DATE else seconds[row]) // 3600  # A time may be 24:00.
            cursor = _write_digits(output, cursor + 1, hour, 2)
            cursor = _write_pair(output, cursor, _COLON, second // 60 % 60)
            cursor = _write_pair(output, cursor, _COLON, second % 60) - 1
            if fraction:
                output[cursor + 1] = _POINT
                cursor = _write_digits(output, cursor + 2, fraction, 9) - 1
                cursor -= 0 if fraction % 1000 else 3 if fraction % 1_000_000 else 6
        if parts & HAS_ZONE:
            cursor += 1
            output[cursor] = _UPPER_Z
        output[cursor + 1] = _QUOTE
        cursor += 2
        ends[row + 1] = cursor


@kernel
def join_elements(
    data: ByteArray,
    offsets: Int32Array,
    list_offsets: Int32Array,
    brackets: ByteArray,
    output: MutableByteArray,
    ends: Int32Array,
) -> None:
    """Write the elements of each list between the two `brackets`, separated by commas."""
    cursor = 0
    for row in range(len(list_offsets) - 1):
        output[cursor] = brackets[0]
        for element in range(list_offsets[row], list_offsets[row + 1]):
            start = offsets[element]
            cursor = copy_bytes(output, cursor + 1, data, start, offsets[element + 1] - start)
            output[cursor] = _COMMA
        if list_offsets[row] == list_offsets[row + 1]:
            cursor += 1
        output[cursor] = brackets[1]
        cursor += 1
        ends[row + 1] = cursor


@kernel
def insert_nulls(
    data: ByteArray,
    offsets: Int32Array,
    is_valid: BoolArray,
    output: MutableByteArray,
    ends: Int32Array,
) -> None:
    cursor = 0
    for row in range(len(is_valid)):
        if is_valid[row]:
            cursor = copy_bytes(output, cursor, data, offsets[row], offsets[row + 1] - offsets[row])
        else:
            store_word(output, cursor, _NULL_WORD)
            cursor += 4
        ends[row + 1] = cursor
