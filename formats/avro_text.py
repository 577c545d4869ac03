"""Avro container files as AvroAsTextInputFormat presents them: Java's `GenericData.toString`.

A range owns the blocks that follow the sync markers which start in it.
"""

import io
import math
import re
from collections.abc import Callable, Iterator
from decimal import Decimal
from functools import partial
from itertools import chain
from typing import Any

import fastavro
import numpy as np

from .avro_json import get_branch_name, get_stored_schema, iterate_data, report_invalid_data
from .batch.column import Column
from .errors import FormatError
from .io.read_buffer import CHUNK_BYTES, ChunkReader
from .io.split_reader import approach_boundary, read_at

Formatter = Callable[[Any], str]

_MAGIC = b"Obj\x01"
_SYNC_BYTES = 16
_METADATA_SCHEMA = {"type": "map", "values": "bytes"}
_ESCAPED_CHARACTER = re.compile('["\\\\\0-\x1f\x7f-\x9f\u2000-\u20ff]')
_SHORT_ESCAPES = dict(zip('"\\\b\f\n\r\t', '"\\bfnrt', strict=True))


class AvroTextReader:
    """Reads `file`, which has `length` bytes."""

    def __init__(self, file: io.RawIOBase, length: int) -> None:
        self._file, self._length = file, length
        self.bytes_read = 0

    def read_lines(self, start: int, end: int) -> Iterator[Column]:
        """Yield the text of each datum, with a line feed, in the bytes from `start` up to `end`."""
        if not self._length:
            return
        with report_invalid_data():
            header = self._read_header()
            sync_marker = header[-_SYNC_BYTES:]
            first, last = (self._find_block(offset, header) for offset in (start, end))
            if first < last and read_at(self._file, last - _SYNC_BYTES, _SYNC_BYTES) != sync_marker:
                raise FormatError("The Avro file ends inside a block. Copy it again.")
            chunks = chain([header], self._read_chunks(first, last))
            blocks: Any = fastavro.block_reader(_open_chunks(chunks))
            format_line = _build_line_formatter(get_stored_schema(blocks))
            lines, size = [], 0
            for line in map(format_line, iterate_data(blocks)):
                lines.append(line)
                if (size := size + len(line)) >= CHUNK_BYTES:
                    yield Column.from_strings(lines)
                    lines, size = [], 0
            if lines:
                yield Column.from_strings(lines)

    def _read_header(self) -> bytes:
        if read_at(self._file, 0, len(_MAGIC)) != _MAGIC:
            raise FormatError("The file is not an Avro container file. Check the input format.")
        metadata = _open_chunks(iter(partial(self._file.read, io.DEFAULT_BUFFER_SIZE), b""))
        fastavro.schemaless_reader(metadata, _METADATA_SCHEMA, None)
        size = len(_MAGIC) + metadata.tell() + _SYNC_BYTES
        if size > self._length:
            raise FormatError("The Avro file ends inside its header. Copy it again.")
        return read_at(self._file, 0, size)

    def _find_block(self, offset: int, header: bytes) -> int:
        """Return the end of the first sync marker at or after `offset`, or else of the file."""
        offset = max(offset, len(header) - _SYNC_BYTES)
        finder = _SyncFinder(header[-_SYNC_BYTES:])
        *_, boundary = approach_boundary(partial(read_at, self._file), self._length, offset, finder)
        return boundary

    def _read_chunks(self, start: int, end: int) -> Iterator[bytes]:
        for offset in range(start, end, CHUNK_BYTES):
            chunk = read_at(self._file, offset, min(CHUNK_BYTES, end - offset))
            self.bytes_read += len(chunk)
            yield chunk


class _SyncFinder:
    context_bytes = _SYNC_BYTES

    def __init__(self, marker: bytes) -> None:
        self._marker = marker

    def find_boundary(self, data: bytes) -> int | None:
        offset = data.find(self._marker)
        return offset + _SYNC_BYTES if offset >= 0 else None


class _ChunkFile(io.RawIOBase):
    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._reader, self._position = ChunkReader(chunks), 0

    def readable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def readinto(self, buffer: Any, /) -> int:
        size = self._reader.read_into(memoryview(buffer))
        self._position += size
        return size


def _open_chunks(chunks: Iterator[bytes]) -> io.BufferedReader:
    return io.BufferedReader(_ChunkFile(chunks))


def _build_line_formatter(schema: Any) -> Callable[[Any], bytes]:
    if schema == "bytes":  # Hadoop passes such a datum unchanged.
        return lambda datum: datum + b"\n"
    format_datum = _build_formatter(schema, dict(_PRIMITIVE_FORMATTERS))
    return lambda datum: f"{format_datum(datum)}\n".encode()


def _build_formatter(schema: Any, formatters: dict[str, Formatter]) -> Formatter:
    """Return the formatter for `schema`, and add those of its named types to `formatters`."""
    match schema:
        case [*branches]:
            by_name = {get_branch_name(b): _build_formatter(b, formatters) for b in branches}
            return partial(_format_union, by_name)
        case {"fields": fields, "name": name}:
            members: list[tuple[str, str, Formatter]] = []
            formatters[name] = partial(_format_record, members)  # A field may refer to it.
            for field in fields:
                label = f"{_format_string(field['name'])}: "
                members.append((label, field["name"], _build_formatter(field["type"], formatters)))
            return formatters[name]
        case {"items": items}:
            format_item = _build_formatter(items, formatters)
            return lambda array: f"[{', '.join(map(format_item, array))}]"
        case {"values": values}:
            return partial(_format_map, _build_formatter(values, formatters))
        case {"type": "enum" | "fixed" as kind, "name": name}:
            formatters[name] = _format_string if kind == "enum" else _format_fixed
            return formatters[name]
    return formatters[schema]


def _format_union(formatters: dict[str, Formatter], branch: dict[str, Any] | None) -> str:
    if branch is None:
        return "null"
    [(name, value)] = branch.items()
    return formatters[name](value)


def _format_record(members: list[tuple[str, str, Formatter]], record: dict[str, Any]) -> str:
    texts = [label + format_value(record[name]) for label, name, format_value in members]
    return f"{{{', '.join(texts)}}}"


def _format_map(format_value: Formatter, entries: dict[str, Any]) -> str:
    texts = [f"{_format_string(key)}: {format_value(value)}" for key, value in entries.items()]
    return f"{{{', '.join(texts)}}}"


def _format_fixed(data: bytes) -> str:
    return str(memoryview(data).cast("b").tolist())


def _format_string(text: str) -> str:
    return f'"{_ESCAPED_CHARACTER.sub(_escape_character, text)}"'


def _escape_character(match: re.Match[str]) -> str:
    return "\\" + _SHORT_ESCAPES.get(match[0], f"u{ord(match[0]):04X}")


def _format_double(number: float) -> str:
    """Return Java's text for `number`, in quotes if JSON has no such number."""
    if 1e-3 <= abs(number) < 1e7 or not number:
        return repr(number)
    if not math.isfinite(number):
        return f'"{Decimal(number)}"'
    mantissa, _, exponent = np.format_float_scientific(number, trim="0").partition("e")
    return f"{mantissa}E{int(exponent)}"


_PRIMITIVE_FORMATTERS: dict[str, Formatter] = {
    "null": lambda _: "null",
    "boolean": lambda value: "true" if value else "false",
    "int": str,
    "long": str,
    "float": lambda value: _format_double(float(str(np.float32(value)))),
    "double": _format_double,
    "string": _format_string,
    "bytes": lambda data: _format_string(data.decode("latin-1")),
}
