"""Kernels that validate JSON lines, and convert them to a flat sequence of tokens.

A token is one value or one field name, in document order. Token 0 is a null that stands for every
missing field. Strings are unescaped in place, which never lengthens them. Beyond RFC 8259, the
numbers NaN, Infinity and -Infinity are accepted, and so are raw control characters in strings.
"""

from typing import NamedTuple

import numpy as np

from ...errors import FormatError
from ...kernels.arrays import Buffer, ByteArray, Int32Array, MutableByteArray
from ...kernels.dispatch import inline, kernel
from ...kernels.intrinsics import (
    VECTOR_BYTES,
    count_trailing_zeros,
    load_word,
    match_vector,
    move_bytes,
)
from ...kernels.memory import load_prefix, measure_common_prefix
from ..schema import MAX_NESTING_DEPTH

NULL, FALSE, TRUE, INTEGER, FRACTION, NON_FINITE, STRING, ARRAY, OBJECT = range(9)
EXCERPT_BYTES = 100
TOO_MANY_FIELDS, DUPLICATE_FIELD = -1, -2

_INVALID, _TOO_DEEP = -1, -2
_TAB, _LF, _CR, _SPACE, _QUOTE, _BACKSLASH, _COMMA, _COLON = b'\t\n\r "\\,:'
_OPEN_BRACE, _OPEN_BRACKET, _MINUS, _PLUS, _POINT, _ZERO, _NINE = b"{[-+.09"
_LOWER_A, _LOWER_E, _LOWER_F, _LOWER_U = b"aefu"
_LOWER_CASE_BIT = 0x20
_NULL_WORD, _TRUE_WORD, _FALSE_WORD = (int.from_bytes(w) for w in (b"null", b"true", b"false"))
_NAN_WORD, _INFINITY_WORD, _BOM_WORD = (
    int.from_bytes(word) for word in (b"NaN", b"Infinity", b"\xef\xbb\xbf")
)
# The byte that a backslash and each other byte stand for, or 0 if that is not a short escape.
_ESCAPES = np.zeros(256, np.uint8)
_ESCAPES[list(b'"\\/bfnrt')] = list(b'"\\/\b\f\n\r\t')


class Tokens(NamedTuple):
    """Token i has `kinds[i]` and starts at `data[starts[i]]`, or after the quote for a string."""

    source: Buffer  # The original text, for error messages. It has the offsets of `data`.
    data: ByteArray
    kinds: MutableByteArray
    starts: Int32Array
    # A scalar's length in bytes. For an array or an object, the number of tokens inside it.
    sizes: Int32Array


def tokenize_lines(text: Buffer, max_rows: int) -> tuple[Tokens, Int32Array, int]:
    """Return the tokens of up to `max_rows` lines, each row's token, and the bytes consumed.

    `text` ends with a line feed. Blank lines are skipped.
    """
    data = np.empty(len(text) + VECTOR_BYTES, np.uint8)
    data[: len(text)], data[len(text) :] = np.frombuffer(text, np.uint8), _LF
    capacity = len(text) // 2 + MAX_NESTING_DEPTH + 2
    kinds = np.empty(capacity, np.uint8)
    starts, sizes = np.empty(capacity, np.int32), np.empty(capacity, np.int32)
    kinds[0] = starts[0] = sizes[0] = 0
    rows, stack = np.empty(max_rows, np.int32), np.empty(MAX_NESTING_DEPTH, np.int32)
    row_count, offset = _scan_lines(data, _ESCAPES, kinds, starts, sizes, rows, stack)
    if row_count < 0:
        raise _build_syntax_error(bytes(text), offset, row_count)
    return Tokens(text, data, kinds, starts, sizes), rows[:row_count], offset


def _build_syntax_error(text: bytes, offset: int, status: int) -> FormatError:
    start = text.rfind(b"\n", 0, offset) + 1
    line = text[start : text.find(b"\n", offset)].rstrip(b"\t")
    excerpt = line[max(0, offset - start - EXCERPT_BYTES) : offset - start + EXCERPT_BYTES]
    problem = (
        f"is nested more than {MAX_NESTING_DEPTH} levels deep"
        if status == _TOO_DEEP
        else "is not a JSON object"
    )
    return FormatError(
        f"The output line {excerpt.decode(errors='replace')!r} {problem}, at byte "
        f"{offset - start + 1}. ParquetOutputFormat needs one JSON object on each line, and no "
        "key before it."
    )


@inline
def _skip_spaces(data: ByteArray, offset: int) -> int:
    while data[offset] <= _SPACE and (
        data[offset] == _SPACE or data[offset] == _TAB or data[offset] == _CR
    ):
        offset += 1
    return offset


@inline
def _skip_digits(data: ByteArray, offset: int) -> int:
    while _ZERO <= data[offset] <= _NINE:
        offset += 1
    return offset


@inline
def _parse_code_unit(data: ByteArray, offset: int) -> int:
    """Return the value of the \\uXXXX escape at `offset`, or -1 if there is none."""
    if data[offset] != _BACKSLASH or data[offset + 1] != _LOWER_U:
        return -1
    value = 0
    for index in range(offset + 2, offset + 6):
        letter = data[index] | _LOWER_CASE_BIT
        if _ZERO <= data[index] <= _NINE:
            value = 16 * value + data[index] - _ZERO
        elif _LOWER_A <= letter <= _LOWER_F:
            value = 16 * value + letter - _LOWER_A + 10
        else:
            return -1
    return value


@inline
def _encode_utf8(data: MutableByteArray, offset: int, code_point: int) -> int:
    """Write `code_point` at `offset`, and return its end. A lone surrogate is rejected later."""
    if code_point < 0x80:
        data[offset] = code_point
        return offset + 1
    size = 2 if code_point < 0x800 else 3 if code_point < 0x10000 else 4
    for index in range(size - 1, 0, -1):
        data[offset + index] = 0x80 | code_point & 0x3F
        code_point >>= 6
    data[offset] = (0xF00 >> size) & 0xFF | code_point
    return offset + size


@inline
def _scan_string(data: MutableByteArray, escapes: ByteArray, offset: int) -> tuple[int, int]:
    """Unescape the content at `offset`. Return its new end or -1, and the offset after it."""
    end = offset
    while True:
        mask = match_vector(data, offset, _QUOTE) | match_vector(data, offset, _BACKSLASH)
        mask |= match_vector(data, offset, _LF)
        size = count_trailing_zeros(mask) if mask else VECTOR_BYTES
        if end != offset:
            move_bytes(data, end, data, offset, size)
        offset, end = offset + size, end + size
        if not mask:
            continue
        if data[offset] == _QUOTE:
            return end, offset + 1
        if data[offset] == _LF:
            return -1, offset
        if escapes[data[offset + 1]]:
            data[end] = escapes[data[offset + 1]]
            offset, end = offset + 2, end + 1
            continue
        code_point = _parse_code_unit(data, offset)
        if code_point < 0:
            return -1, offset
        offset += 6
        if 0xD800 <= code_point < 0xDC00:
            low = _parse_code_unit(data, offset)
            if 0xDC00 <= low < 0xE000:
                code_point = 0x10000 + (code_point - 0xD800 << 10) + low - 0xDC00
                offset += 6
        end = _encode_utf8(data, end, code_point)


@inline
def _scan_literal(data: ByteArray, start: int) -> tuple[int, int]:
    """Return the kind of the number or keyword at `start`, or -1, and its end."""
    first_digit = start + 1 if data[start] == _MINUS else start
    offset = _skip_digits(data, first_digit)
    if offset == first_digit:
        word = load_word(data, start)
        if word >> 32 == _NULL_WORD:
            return NULL, start + 4
        if word >> 32 == _TRUE_WORD:
            return TRUE, start + 4
        if word >> 24 == _FALSE_WORD:
            return FALSE, start + 5
        if word >> 40 == _NAN_WORD:
            return NON_FINITE, start + 3
        if load_word(data, first_digit) == _INFINITY_WORD:
            return NON_FINITE, first_digit + 8
        return -1, start
    if data[first_digit] == _ZERO and offset > first_digit + 1:
        return -1, start
    kind = INTEGER
    if data[offset] == _POINT:
        kind, first_digit = FRACTION, offset + 1
        offset = _skip_digits(data, first_digit)
    if offset > first_digit and data[offset] | _LOWER_CASE_BIT == _LOWER_E:
        kind, first_digit = FRACTION, offset + 1
        if data[first_digit] == _MINUS or data[first_digit] == _PLUS:
            first_digit += 1
        offset = _skip_digits(data, first_digit)
    return (kind if offset > first_digit else -1), offset


@kernel
def _scan_lines(
    data: MutableByteArray,
    escapes: ByteArray,
    kinds: MutableByteArray,
    starts: Int32Array,
    sizes: Int32Array,
    rows: Int32Array,
    stack: Int32Array,
) -> tuple[int, int]:
    """Return the row count and the bytes consumed, or a negative status and the error's offset."""
    text_end, offset, row_count, token = len(data) - VECTOR_BYTES, 0, 0, 1
    while offset < text_end and row_count < len(rows):
        if load_word(data, offset) >> 40 & 0xFFFFFF == _BOM_WORD:
            offset += 3
        offset = _skip_spaces(data, offset)
        if data[offset] == _LF:
            offset += 1
            continue
        if data[offset] != _OPEN_BRACE:
            return _INVALID, offset
        rows[row_count] = token
        row_count += 1
        depth, is_name = 0, False
        while True:  # Each iteration reads one token, and the punctuation after it.
            byte = data[offset]
            if byte == _QUOTE:
                kinds[token], starts[token] = STRING, offset + 1
                end, offset = _scan_string(data, escapes, offset + 1)
                if end < 0:
                    return _INVALID, offset
                sizes[token] = end - starts[token]
            elif is_name:
                return _INVALID, offset
            elif byte in (_OPEN_BRACE, _OPEN_BRACKET):
                if depth == len(stack):
                    return _TOO_DEEP, offset
                kinds[token] = OBJECT if byte == _OPEN_BRACE else ARRAY
                starts[token], sizes[token] = offset, 0
                offset = _skip_spaces(data, offset + 1)
                if data[offset] != byte + 2:  # In ASCII, that is the closing bracket.
                    stack[depth] = token
                    depth, token, is_name = depth + 1, token + 1, byte == _OPEN_BRACE
                    continue
                offset += 1
            else:
                kind, end = _scan_literal(data, offset)
                if kind < 0:
                    return _INVALID, end
                kinds[token], starts[token], sizes[token] = kind, offset, end - offset
                offset = end
            token += 1
            offset = _skip_spaces(data, offset)
            if is_name:
                if data[offset] != _COLON:
                    return _INVALID, offset
                is_name = False
            else:
                while depth and data[offset] != _COMMA:
                    depth -= 1
                    parent = stack[depth]
                    if data[offset] != data[starts[parent]] + 2:
                        return _INVALID, offset
                    sizes[parent] = token - parent - 1
                    offset = _skip_spaces(data, offset + 1)
                if not depth:
                    break
                is_name = kinds[stack[depth - 1]] == OBJECT
            offset = _skip_spaces(data, offset + 1)
        if data[offset] != _LF:
            return _INVALID, offset
        offset += 1
    return row_count, offset


@inline
def _skip_value(kinds: ByteArray, sizes: Int32Array, token: int) -> int:
    return token + 1 + (sizes[token] if kinds[token] >= ARRAY else 0)


@kernel
def list_children(
    kinds: ByteArray,
    sizes: Int32Array,
    parents: Int32Array,
    children: Int32Array,
    offsets: Int32Array,
) -> int:
    """List the tokens directly inside `parents`, which are containers or nulls, and count them."""
    count = 0
    for row in range(len(parents)):
        token, end = parents[row] + 1, _skip_value(kinds, sizes, parents[row])
        while token < end:
            children[count] = token
            count += 1
            token = _skip_value(kinds, sizes, token)
        offsets[row + 1] = count
    return count


@inline
def _is_same_text(
    data: ByteArray, starts: Int32Array, sizes: Int32Array, left: int, right: int
) -> bool:
    size: int = sizes[left]
    if size != sizes[right]:
        return False
    return measure_common_prefix(data, starts[left], starts[right], size) == size


@inline
def _hash_text(data: ByteArray, start: int, size: int) -> int:
    value = size
    for offset in range(start, start + size, 3):
        word = load_prefix(data, offset, min(3, start + size - offset)) >> 32
        value = ((value ^ word) * 0x5BD1E995 >> 15) & 0x7FFFFFFF
    return value


@kernel
def group_fields(
    data: ByteArray,
    kinds: ByteArray,
    starts: Int32Array,
    sizes: Int32Array,
    objects: Int32Array,
    names: Int32Array,
    positions: Int32Array,
    hash_table: Int32Array,
    values: Int32Array,
) -> tuple[int, int]:
    """Number the distinct field names of `objects`, and return their count or an error status.

    Field f gets its name's token in `names[f]`, its highest index in an object in `positions[f]`,
    and its value's token for object r in `values[f * len(objects) + r]`. The outputs and
    `hash_table`, whose length is a power of two, start as zeros. The second result is the name
    token at which an error occurred.
    """
    field_count = 0
    for row in range(len(objects)):
        token, end = objects[row] + 1, _skip_value(kinds, sizes, objects[row])
        field, position = 0, 0
        while token < end:
            if field >= field_count or not _is_same_text(data, starts, sizes, names[field], token):
                slot = _hash_text(data, starts[token], sizes[token]) & len(hash_table) - 1
                while hash_table[slot] and not _is_same_text(
                    data, starts, sizes, names[hash_table[slot] - 1], token
                ):
                    slot = slot + 1 & len(hash_table) - 1
                if not hash_table[slot]:
                    if field_count == len(names):
                        return TOO_MANY_FIELDS, token
                    names[field_count] = token
                    field_count += 1
                    hash_table[slot] = field_count
                field = hash_table[slot] - 1
            if values[field * len(objects) + row]:
                return DUPLICATE_FIELD, token
            values[field * len(objects) + row] = token + 1
            positions[field] = max(positions[field], position)
            token = _skip_value(kinds, sizes, token + 1)
            field, position = field + 1, position + 1
    return field_count, 0
