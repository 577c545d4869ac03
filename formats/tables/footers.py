"""Parquet and ORC footers, read without Arrow: row group and stripe offsets, and metadata."""

import io
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import cramjam
from google.protobuf.empty_pb2 import Empty
from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet

from ..errors import FormatError
from ..io.split_reader import read_at

MAX_FOOTER_BYTES = 64 << 20

# Type codes of Thrift's compact protocol, and field numbers of parquet.thrift.
_TRUE, _FALSE, _BYTE, _I16, _I32, _I64, _DOUBLE, _BINARY, _LIST, _SET, _, _STRUCT = range(1, 13)
_FILE_ROW_GROUPS, _ROW_GROUP_COLUMNS, _CHUNK_METADATA = 4, 1, 3
_FILE_KEY_VALUES, _KEY, _VALUE = 5, 1, 2
_DATA_PAGE_OFFSET, _DICTIONARY_PAGE_OFFSET = 9, 11

# Field numbers of orc_proto.proto.
_POSTSCRIPT_FOOTER_LENGTH, _POSTSCRIPT_COMPRESSION, _POSTSCRIPT_BLOCK_SIZE = 1, 2, 3
_FOOTER_STRIPES, _STRIPE_OFFSET = 3, 1
# By CompressionKind. Each function takes a chunk and the maximum size of its content.
_ORC_DECODERS: dict[int, Callable[[bytes, int], Any]] = {
    1: lambda chunk, size: zlib.decompressobj(-zlib.MAX_WBITS).decompress(chunk, size),
    2: lambda chunk, _: cramjam.snappy.decompress_raw(chunk),
    4: lambda chunk, size: _decompress_lz4_block(chunk, size),
    5: lambda chunk, _: cramjam.zstd.decompress(chunk),
}


def get_row_group_offset(data_page_offset: int, dictionary_page_offset: int | None) -> int:
    """Return where a row group starts, given the page offsets of its first column."""
    return min(data_page_offset, dictionary_page_offset or data_page_offset)


def list_row_group_offsets(file: io.RawIOBase, length: int) -> list[int]:
    """Return the offset of each row group of the Parquet `file`, which has `length` bytes."""
    with _open_parquet_footer(file, length) as parser:
        row_groups = parser.parse_struct(_FILE_ROW_GROUPS)[_FILE_ROW_GROUPS]
        chunks = (group[_ROW_GROUP_COLUMNS][0][_CHUNK_METADATA] for group in row_groups)
        return [
            get_row_group_offset(int(chunk[_DATA_PAGE_OFFSET]), chunk.get(_DICTIONARY_PAGE_OFFSET))
            for chunk in chunks
        ]


def read_key_value_metadata(file: io.RawIOBase, length: int) -> dict[bytes, bytes]:
    """Return the key-value metadata of the Parquet `file`, which has `length` bytes."""
    with _open_parquet_footer(file, length) as parser:
        pairs = parser.parse_struct(_FILE_KEY_VALUES).get(_FILE_KEY_VALUES, ())
        return {pair[_KEY]: pair.get(_VALUE, b"") for pair in pairs}


@contextmanager
def _open_parquet_footer(file: io.RawIOBase, length: int) -> Iterator["_ThriftParser"]:
    """Provide a parser of the footer, and raise FormatError if its structure is not as expected."""
    trailer = _read_before(file, length, 8)
    if trailer[4:] != b"PAR1":
        raise FormatError("The file does not end with a Parquet footer.")
    footer = _read_before(file, length - 8, int.from_bytes(trailer[:4], "little"))
    try:
        yield _ThriftParser(footer)
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise FormatError(f"The Parquet footer is corrupt ({error!r}).") from None


def list_stripe_offsets(file: io.RawIOBase, length: int) -> list[int]:
    """Return the offset of each stripe of the ORC `file`, which has `length` bytes."""
    postscript_bytes = _read_before(file, length, 1)[0]
    try:
        postscript = dict(_parse_protobuf(_read_before(file, length - 1, postscript_bytes)))
        footer_end = length - 1 - postscript_bytes
        footer = _read_before(file, footer_end, postscript[_POSTSCRIPT_FOOTER_LENGTH])
        if compression := postscript.get(_POSTSCRIPT_COMPRESSION):
            block_bytes = min(postscript[_POSTSCRIPT_BLOCK_SIZE], MAX_FOOTER_BYTES)
            footer = _decompress_orc_stream(footer, _ORC_DECODERS[compression], block_bytes)
        stripes = (data for number, data in _parse_protobuf(footer) if number == _FOOTER_STRIPES)
        return [int(dict(_parse_protobuf(stripe))[_STRIPE_OFFSET]) for stripe in stripes]
    except (DecodeError, KeyError, TypeError, ValueError, zlib.error, cramjam.DecompressionError):
        raise FormatError("The ORC footer is corrupt, or has an unsupported codec.") from None


def _read_before(file: io.RawIOBase, end: int, size: int) -> bytes:
    if size > min(end, MAX_FOOTER_BYTES):
        raise FormatError(f"The footer's length, {size:,} bytes, is invalid.")
    return read_at(file, end - size, size)


def _parse_protobuf(data: bytes) -> list[tuple[int, Any]]:
    fields: Any = UnknownFieldSet(Empty.FromString(data))
    return [(field.field_number, field.data) for field in fields]


def _decompress_orc_stream(
    data: bytes, decode: Callable[[bytes, int], Any], block_bytes: int
) -> bytes:
    """Decode chunks that each start with three bytes: twice the length, plus 1 if not encoded."""
    content, offset = bytearray(), 0
    while offset < len(data) and len(content) <= MAX_FOOTER_BYTES:
        size, is_original = divmod(int.from_bytes(data[offset : offset + 3], "little"), 2)
        chunk = data[offset + 3 : offset + 3 + size]
        content += chunk if is_original else bytes(decode(chunk, block_bytes))
        offset += 3 + size
    return bytes(content)


def _decompress_lz4_block(chunk: bytes, max_bytes: int) -> bytearray:
    content = bytearray(max_bytes)
    return content[: cramjam.lz4.decompress_block_into(chunk, content, output_len=max_bytes)]


class _ThriftParser:
    """Parses Thrift's compact protocol, keeping structs, lists, bytes and non-negative integers."""

    def __init__(self, data: bytes) -> None:
        self._data, self._offset = data, 0

    def parse_struct(self, last_field: int | None = None) -> dict[int, Any]:
        """Return the fields by number, stopping early after `last_field`."""
        fields, number = {}, 0
        while number != last_field and (header := self._parse_byte()):
            number = number + (header >> 4) if header >> 4 else self._parse_varint() >> 1
            if header & 15 not in (_TRUE, _FALSE):  # The header of a boolean is all of it.
                fields[number] = self._parse_value(header & 15)
        return fields

    def _parse_value(self, kind: int) -> Any:
        if kind in (_I16, _I32, _I64):
            return self._parse_varint() >> 1
        if kind == _STRUCT:
            return self.parse_struct()
        if kind in (_LIST, _SET):
            header = self._parse_byte()
            count = header >> 4 if header >> 4 < 15 else self._parse_varint()
            return [self._parse_value(header & 15) for _ in range(count)]
        if kind in (_TRUE, _FALSE, _BYTE):
            return self._parse_byte()
        size = self._parse_varint() if kind == _BINARY else {_DOUBLE: 8}[kind]
        self._offset += size
        if self._offset > len(self._data):
            raise IndexError("a value ends after the footer")
        return self._data[self._offset - size : self._offset]

    def _parse_byte(self) -> int:
        self._offset += 1
        return self._data[self._offset - 1]

    def _parse_varint(self) -> int:
        value = 0
        for shift in range(0, 64, 7):
            byte = self._parse_byte()
            value |= (byte & 0x7F) << shift
            if byte < 0x80:
                break
        return value
