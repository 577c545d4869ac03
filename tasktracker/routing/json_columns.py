"""Hive-style partitions: members of a JSON line become `NAME=VALUE` directories.

The members leave the line, because readers restore them from the path and reject a column that is
in both. The kernels follow only strings and brackets. The output format parses the rest.
"""

from functools import lru_cache

import numpy as np

from ...common.conf import keys
from ...common.routed_paths import format_path
from ...formats.batch.column import Column, Spans
from ...formats.kernels.arrays import (
    BoolArray,
    ByteArray,
    Int32Array,
    MutableByteArray,
    view_bytes,
)
from ...formats.kernels.dispatch import inline, kernel
from ...formats.kernels.memory import copy_bytes, starts_with
from ...formats.tables.partitions import NULL_PARTITION
from ...formats.tables.schema import ColumnType, parse_schema
from ...protos.generated.job_pb2 import Output
from ..errors import TaskFailure

HIVE_ESCAPED_BYTES = bytes(range(0x20)) + b"\"#%'*/:=?\\\x7f{[]^"
QUOTE, BACKSLASH, COMMA, COLON, PERCENT, SPACE = b'"\\,:% '
OPEN_BRACE, CLOSE_BRACE, OPEN_BRACKET, CLOSE_BRACKET = b"{}[]"
ZERO, NINE, MINUS, PLUS, DOT = b"09-+."
LOWER_A, LOWER_B, LOWER_E, LOWER_F, LOWER_N, LOWER_R, LOWER_T, LOWER_U = b"abefnrtu"
# The literals as big-endian integers, since a kernel has no bytes constants.
TRUE_WORD, FALSE_WORD, NULL_WORD = map(int.from_bytes, (b"true", b"false", b"null"))

FOUND, BLANK, MALFORMED, MISSING, DUPLICATE, NOT_SCALAR, NULL_VALUE, RESERVED = range(8)
PROBLEMS = {
    MALFORMED: "is not one JSON object",
    MISSING: "has no such member",
    DUPLICATE: "has that member twice",
    NOT_SCALAR: "has a value for it that is not a valid JSON string, number or boolean",
    NULL_VALUE: (
        "has null for it, and pandas cannot read a Parquet dataset with a null partition. Print "
        f'a value such as "unknown", or set {keys.OUTPUT_PARTITION_ALLOW_NULL}=true to write '
        f"{NULL_PARTITION}, which DuckDB and Hive read as null"
    ),
    RESERVED: f"has the string {NULL_PARTITION} for it, which readers would turn into null",
}
# A row's entries in `bounds`: the member's value, and the member with one of its commas.
VALUE_START, VALUE_END, CUT_START, CUT_END, BOUND_COUNT = range(5)

_IS_ESCAPED = np.array([byte in HIVE_ESCAPED_BYTES for byte in range(256)])
_NULL_NAME = view_bytes(NULL_PARTITION.encode())


def extract_partitions(lines: Column, output: Output) -> tuple[Column, Column]:
    """Return the directory of each line that is not blank, and the line without its partitions."""
    directories: list[Column | bytes] = []
    for name in output.routing.columns:
        bounds = np.zeros(BOUND_COUNT * len(lines), np.int32)
        statuses = np.zeros(len(lines), np.int32)
        scratch = np.empty(lines.lengths.max(initial=0), np.uint8)
        name_bytes = view_bytes(name.encode())
        _find_members(lines.data, lines.offsets, name_bytes, scratch, bounds, statuses)
        if len(invalid_rows := np.flatnonzero(statuses > BLANK)):
            row = int(invalid_rows[0])
            raise _make_line_error(name, lines[row], int(statuses[row]))
        rows = np.flatnonzero(statuses == FOUND)  # Only the first column meets blank lines.
        value_starts, value_ends, cut_starts, cut_ends = bounds.reshape(-1, BOUND_COUNT)[rows].T
        values = Spans.from_bounds(lines.data, value_starts, value_ends)
        escaped, statuses = _escape_values(values)
        allowed_status = NULL_VALUE if output.routing.allows_null else FOUND
        if len(invalid_rows := np.flatnonzero((statuses != FOUND) & (statuses != allowed_status))):
            row = int(invalid_rows[0])
            raise _make_line_error(name, lines[int(rows[row])], int(statuses[row]))
        if len(rows) and (column_type := _parse_column_types(output.schema).get(name)):
            from ...formats.tables.writing.partition_values import normalize_values  # Loads Arrow.

            normalized = normalize_values(name, values.to_column(), column_type)
            escaped, _ = _escape_values(normalized.spans)
        directories += f"{'/' * bool(directories)}{name}=".encode(), escaped
        lines = Column.join(
            Spans.from_bounds(lines.data, lines.starts[rows], cut_starts),
            Spans.from_bounds(lines.data, cut_ends, lines.ends[rows]),
        )
    return Column.join(*directories), lines


@lru_cache(maxsize=1)
def _parse_column_types(schema: str) -> dict[str, ColumnType]:
    return dict(parse_schema(schema).fields) if schema else {}


def _escape_values(values: Spans) -> tuple[Column, Int32Array]:
    """Return each of the JSON `values` as Hive writes it in a path, and its status."""
    row_count = len(values.starts)
    capacity = 3 * int(values.lengths.sum()) + len(_NULL_NAME) * row_count
    escaped = Column(np.empty(capacity, np.uint8), np.zeros(row_count + 1, np.int32))
    scratch = np.empty(values.lengths.max(initial=0), np.uint8)
    statuses = np.zeros(row_count, np.int32)
    _format_values(
        *values, _IS_ESCAPED, _NULL_NAME, scratch, escaped.data, escaped.offsets, statuses
    )
    return escaped, statuses


def _make_line_error(column: str, line: bytes, status: int) -> TaskFailure:
    return TaskFailure(
        f"Cannot partition by the column {column!r} ({keys.OUTPUT_PARTITION_COLUMNS}): "
        f"the line {format_path(line)} {PROBLEMS[status]}.",
        non_retryable=True,
    )


@inline
def _skip_spaces(data: ByteArray, position: int, end: int) -> int:
    while position < end and data[position] <= SPACE:
        position += 1
    return position


@inline
def _skip_string(data: ByteArray, position: int, end: int) -> int:
    """Return the offset after the string that opens at `position`. It is past `end` if unclosed."""
    position += 1
    while position < end and data[position] != QUOTE:
        position += 2 if data[position] == BACKSLASH else 1
    return position + 1


@inline
def _skip_value(data: ByteArray, position: int, end: int) -> int:
    """Return the offset of the comma or bracket that follows the value at `position`."""
    depth = 0
    while position < end:
        byte = data[position]
        if byte == QUOTE:
            position = _skip_string(data, position, end)
            continue
        is_closing = byte in (CLOSE_BRACE, CLOSE_BRACKET)
        if depth == 0 and (is_closing or byte == COMMA):
            break
        if is_closing:
            depth -= 1
        elif byte in (OPEN_BRACE, OPEN_BRACKET):
            depth += 1
        position += 1
    return position


@inline
def _parse_code_unit(data: ByteArray, position: int, end: int) -> int:
    r"""Return the value of the `\uXXXX` escape at `position`, or -1 if there is none."""
    if position + 6 > end or data[position] != BACKSLASH or data[position + 1] != LOWER_U:
        return -1
    value = 0
    for index in range(position + 2, position + 6):
        if ZERO <= data[index] <= NINE:
            value = value * 16 + data[index] - ZERO
        elif LOWER_A <= data[index] | 0x20 <= LOWER_F:
            value = value * 16 + (data[index] | 0x20) - LOWER_A + 10
        else:
            return -1
    return value


@inline
def _encode_utf8(code_point: int, output: MutableByteArray, size: int) -> int:
    """Write `code_point` at `size` in `output`, and return the new size."""
    if code_point < 0x80:
        output[size] = code_point
        return size + 1
    tail_count = 1 if code_point < 0x800 else 2 if code_point < 0x10000 else 3
    output[size] = (0xFF80 >> tail_count) & 0xFF | code_point >> 6 * tail_count
    for index in range(1, tail_count + 1):
        output[size + index] = 0x80 | (code_point >> 6 * (tail_count - index)) & 0x3F
    return size + tail_count + 1


@inline
def _decode_escape(letter: int) -> int:
    """Return the byte that a backslash and `letter` stand for, or -1."""
    if letter in (QUOTE, BACKSLASH, 0x2F):
        return letter + 0
    if letter == LOWER_B:
        return 0x08
    if letter == LOWER_T:
        return 0x09
    if letter == LOWER_N:
        return 0x0A
    if letter == LOWER_F:
        return 0x0C
    return 0x0D if letter == LOWER_R else -1


@inline
def _decode_string(data: ByteArray, position: int, end: int, output: MutableByteArray) -> int:
    """Decode a string's content, without its quotes. Return its size in `output`, or -1."""
    size = 0
    while position < end:
        if data[position] != BACKSLASH:
            if data[position] == QUOTE:
                return -1
            output[size] = data[position]
            size += 1
            position += 1
            continue
        code_point = _parse_code_unit(data, position, end)
        if code_point < 0:
            code_point = _decode_escape(data[position + 1]) if position + 1 < end else -1
            position += 2
        else:
            position += 6
            low = _parse_code_unit(data, position, end)
            if code_point >> 10 == 0xD800 >> 10 and low >> 10 == 0xDC00 >> 10:
                code_point = 0x10000 + ((code_point & 0x3FF) << 10) + (low & 0x3FF)
                position += 6
        if code_point < 0:
            return -1
        size = _encode_utf8(code_point, output, size)
    return size


@inline
def _find_member(
    data: ByteArray,
    start: int,
    end: int,
    name: ByteArray,
    scratch: MutableByteArray,
    bounds: Int32Array,
    base: int,
) -> int:
    """Store the bounds of the member `name` of one line at `base`, and return the line's status."""
    position = _skip_spaces(data, start, end)
    if position == end:
        return BLANK
    if data[position] != OPEN_BRACE:
        return MALFORMED
    status, has_member = MISSING, False
    while data[position] == (COMMA if has_member else OPEN_BRACE):
        name_start = _skip_spaces(data, position + 1, end)
        if name_start < end and data[name_start] == CLOSE_BRACE and not has_member:
            position = name_start
            break
        name_end = _skip_string(data, name_start, end)
        colon = _skip_spaces(data, name_end, end)
        if colon >= end or data[name_start] != QUOTE or data[colon] != COLON:
            return MALFORMED
        value_start = _skip_spaces(data, colon + 1, end)
        delimiter = _skip_value(data, value_start, end)
        if delimiter >= end or delimiter == value_start:
            return MALFORMED
        size = _decode_string(data, name_start + 1, name_end - 1, scratch)
        if size == len(name) and starts_with(scratch, 0, name):
            if status == FOUND:
                return DUPLICATE
            status = FOUND
            value_end = delimiter
            while data[value_end - 1] <= SPACE:
                value_end -= 1
            bounds[base + VALUE_START], bounds[base + VALUE_END] = value_start, value_end
            if has_member:
                bounds[base + CUT_START], bounds[base + CUT_END] = position, delimiter
            else:
                is_only_member = data[delimiter] != COMMA
                cut_end = delimiter if is_only_member else _skip_spaces(data, delimiter + 1, end)
                if not is_only_member and (cut_end == end or data[cut_end] != QUOTE):
                    return MALFORMED
                bounds[base + CUT_START], bounds[base + CUT_END] = name_start, cut_end
        position, has_member = delimiter, True
    if data[position] != CLOSE_BRACE or _skip_spaces(data, position + 1, end) < end:
        return MALFORMED
    return status


@kernel
def _find_members(
    data: ByteArray,
    offsets: Int32Array,
    name: ByteArray,
    scratch: MutableByteArray,
    bounds: Int32Array,
    statuses: Int32Array,
) -> None:
    for row in range(len(statuses)):
        start, end = offsets[row] + 0, offsets[row + 1] + 0
        statuses[row] = _find_member(data, start, end, name, scratch, bounds, BOUND_COUNT * row)


@inline
def _skip_digits(data: ByteArray, position: int, end: int) -> int:
    """Return the offset after the digits at `position`, or `end + 1` if there are none."""
    start = position
    while position < end and ZERO <= data[position] <= NINE:
        position += 1
    return position if position > start else end + 1


@inline
def _is_number(data: ByteArray, start: int, end: int) -> bool:
    position = _skip_digits(data, start + 1 if data[start] == MINUS else start, end)
    if position < end and data[position] == DOT:
        position = _skip_digits(data, position + 1, end)
    if position + 1 < end and data[position] | 0x20 == LOWER_E:
        has_sign = data[position + 1] in (MINUS, PLUS)
        position = _skip_digits(data, position + 2 if has_sign else position + 1, end)
    return position == end


@inline
def _format_hex_digit(value: int) -> int:
    return ZERO + value if value < 10 else 0x41 + value - 10


@kernel
def _format_values(
    data: ByteArray,
    starts: Int32Array,
    lengths: Int32Array,
    is_escaped: BoolArray,
    null_name: ByteArray,
    scratch: MutableByteArray,
    output: MutableByteArray,
    offsets: Int32Array,
    statuses: Int32Array,
) -> None:
    size = 0
    for row in range(len(starts)):
        start, length = starts[row] + 0, lengths[row] + 0
        if data[start] == QUOTE:
            decoded_size = _decode_string(data, start + 1, start + length - 1, scratch)
            if decoded_size < 0 or data[start + length - 1] != QUOTE:
                statuses[row] = NOT_SCALAR
            elif decoded_size == len(null_name) and starts_with(scratch, 0, null_name):
                statuses[row] = RESERVED
            for index in range(decoded_size):
                byte = scratch[index]
                if is_escaped[byte]:
                    output[size] = PERCENT
                    output[size + 1] = _format_hex_digit(byte >> 4)
                    output[size + 2] = _format_hex_digit(byte & 15)
                    size += 3
                else:
                    output[size] = byte
                    size += 1
        else:
            word = 0
            for index in range(start, start + min(length, 6)):
                word = word * 256 + data[index]
            if word in (TRUE_WORD, FALSE_WORD) or _is_number(data, start, start + length):
                size = copy_bytes(output, size, data, start, length)
            elif word == NULL_WORD:
                size = copy_bytes(output, size, null_name, 0, len(null_name))
                statuses[row] = NULL_VALUE
            else:
                statuses[row] = NOT_SCALAR
        offsets[row + 1] = size
