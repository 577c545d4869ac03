"""Records on a command's stdin and stdout. A protocol is named as in `Stream.Protocol`."""

from dataclasses import replace

from ..batch.column import Column, Spans
from ..batch.record_batch import NULL, TEXT, RecordBatch, RecordLayout
from ..errors import FormatError
from ..java import writables
from ..kernels.arrays import Buffer
from ..text.key_value import parse_lines
from . import raw_bytes, typed_bytes

_KEY_ONLY = RecordLayout(terminator=b"\n", value_type=NULL)
_BINARY_PARSERS = {"RAW_BYTES": raw_bytes.parse_records, "TYPED_BYTES": typed_bytes.parse_records}


def parse_records(
    buffer: Buffer, protocol: str, separator: bytes, key_fields: int, is_final: bool
) -> tuple[RecordBatch, int]:
    """Return the whole records at the front, which may alias `buffer`, and the bytes consumed."""
    if protocol == "TEXT":
        return parse_lines(buffer, separator, key_fields, is_final)
    if protocol == "KEY_ONLY_TEXT":
        lines, consumed = parse_lines(buffer, b"", 0, is_final)
        return replace(lines, layout=_KEY_ONLY), consumed
    batch, consumed = _BINARY_PARSERS[protocol](buffer)
    if is_final and consumed < len(buffer):
        raise FormatError(
            f"The {protocol.replace('_', '').lower()} output ends inside a record, "
            f"{len(buffer) - consumed} bytes after the last whole one. Write a whole value after "
            "each key, and nothing else."
        )
    return batch, consumed


def frame_as_stream(batch: RecordBatch, protocol: str, separator: bytes) -> RecordBatch | None:
    """Return `batch` with rows that are the very bytes of `protocol`, if it can have such rows."""
    if protocol == "TEXT" and batch.layout.key_type == batch.layout.value_type == TEXT:
        return batch.reframe_rows(separator, b"\n")
    return batch if protocol == "TYPED_BYTES" and batch.layout == typed_bytes.LAYOUT else None


def encode_records(batch: RecordBatch, protocol: str, separator: bytes) -> Buffer:
    """Return what a command that speaks `protocol` reads for `batch`."""
    return encode_rows(batch, protocol, separator).content.data


def encode_rows(batch: RecordBatch, protocol: str, separator: bytes) -> Column:
    """Return the bytes of `encode_records`, with one row for each record."""
    if (framed := frame_as_stream(batch, protocol, separator)) is not None:
        return framed.rows
    keys, values = (batch.keys, batch.layout.key_type), (batch.values, batch.layout.value_type)
    if protocol == "TEXT":
        rows = Column.join(_encode_text(*keys), separator, _encode_text(*values), b"\n")
    elif protocol == "KEY_ONLY_TEXT":
        rows = Column.join(_encode_text(*keys), b"\n")
    elif protocol == "RAW_BYTES":
        rows = raw_bytes.encode_records(_encode_raw(*keys), _encode_raw(*values))
    else:
        convert = writables.convert_to_typed_bytes
        rows = Column.join(*convert(*keys), *convert(*values))
    return rows


def encode_value_rows(batch: RecordBatch) -> Column:
    """Return the text protocol's rows of `batch` for a mapper that ignores keys."""
    return Column.join(_encode_text(batch.values, batch.layout.value_type), b"\n")


def _encode_text(spans: Spans, java_class: str) -> Spans:
    """A command gets bytes as they are, though a text part shows them in hexadecimal."""
    is_bytes = java_class in writables.BYTE_STRINGS
    return spans if is_bytes else writables.convert_to_text(spans, java_class)


def _encode_raw(spans: Spans, java_class: str) -> Spans:
    is_bytes = java_class in writables.BYTE_STRINGS
    return spans if is_bytes else writables.serialize_writables(spans, java_class)
