"""Typed bytes as text."""

import struct
from typing import Any

import numpy as np

from ..batch.column import Column, Spans
from ..errors import FormatError
from ..java import to_string
from ..java.data_io import decode_numbers
from .typed_bytes import (
    BOOL,
    BYTE,
    HEADER_SIZES,
    HINT,
    LIST_END,
    MAP,
    NUMBERS,
    STRING,
    VECTOR,
    has_length,
    split_tokens,
)

MAX_NESTING = 100


def format_items(items: Spans) -> Column:
    """Return Java's rendering: `2.5`, `true`, `[1, x]`, `{a=1}`, and bytes in hexadecimal."""
    if items.lengths.min(initial=1) == 0:
        raise _make_malformed_error()
    codes = items.data.take(items.starts)
    return to_string.format_by_kind(
        codes, lambda code, rows: _format_one_type(code, items.take_rows(rows))
    )


def _format_one_type(code: int, items: Spans) -> Column:
    if items.lengths.min() < HEADER_SIZES[code] or not HEADER_SIZES[code]:
        raise _make_malformed_error()
    if code in NUMBERS:
        numbers = decode_numbers(items.data, items.starts + 1, NUMBERS[code])
        return (to_string.format_booleans if code == BOOL else to_string.format_numbers)(numbers)
    if has_length(code):
        payloads = Spans(items.data, items.starts + 5, items.lengths - 5).to_column()
        return payloads if code == STRING else to_string.format_hexadecimal(payloads)
    return _format_containers(items.to_column())


def _format_containers(items: Column) -> Column:
    """Format the scalars inside `items` together, and then add the brackets one by one."""
    tokens = split_tokens(items)
    codes = tokens.data.take(tokens.starts)
    is_scalar = ((codes < VECTOR) | (codes > MAP)) & (codes != LIST_END)
    scalars = format_items(tokens.spans.take_rows(np.flatnonzero(is_scalar)))
    formatter = _ContainerFormatter(tokens, scalars)
    return Column.from_strings([formatter.format_item(0) for _ in range(len(items))])


class _ContainerFormatter:
    """Consumes `tokens` in order, taking the text of each scalar from `scalars`."""

    def __init__(self, tokens: Column, scalars: Column) -> None:
        self._tokens = iter(tokens.to_list())
        self._scalars = iter(scalars.to_list())

    def format_item(self, depth: int, token: bytes = b"") -> bytes:
        token = token or self._read_token()
        code = token[0]
        if code == LIST_END:
            raise _make_malformed_error()
        if not VECTOR <= code <= MAP:
            return next(self._scalars)
        if depth == MAX_NESTING:
            raise FormatError(
                f"A typed bytes item is nested more than {MAX_NESTING} deep, which is the limit "
                "for showing it as text. Flatten it, or write a SequenceFile."
            )
        if code == MAP:
            return self._format_map(int.from_bytes(token[1:]), depth + 1)
        if code == VECTOR:
            members = [self.format_item(depth + 1) for _ in range(int.from_bytes(token[1:]))]
        else:
            members = []
            while (token := self._read_token())[0] != LIST_END:
                members.append(self.format_item(depth + 1, token))
        return b"[%b]" % b", ".join(members)

    def _read_token(self) -> bytes:
        if (token := next(self._tokens, None)) is None:
            raise _make_malformed_error()
        return token

    def _format_map(self, entry_count: int, depth: int) -> bytes:
        entries = {}
        for _ in range(entry_count):
            token = self._read_token()
            key = self.format_item(depth, token)
            entries[_build_sort_key(token, key)] = b"%b=%b" % (key, self.format_item(depth))
        return b"{%b}" % b", ".join(entries[key] for key in sorted(entries))


def _build_sort_key(token: bytes, text: bytes) -> tuple[Any, ...]:
    """Return the position of a map's key, which Java sorts by its value."""
    code = token[0]
    if code in NUMBERS:
        return code, struct.unpack(">" + "bbiqfd"[code - BYTE], token[1:])
    return code, text.decode(errors="replace").encode("utf-16-be"), text


def _make_malformed_error() -> FormatError:
    return FormatError(f"A typed bytes item is incomplete or malformed. {HINT}")
