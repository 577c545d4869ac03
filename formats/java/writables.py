"""What Java's Writable classes do with their bytes: show, compare, hash and serialize them.

Showing anything but Text loads Arrow, so those imports are inside the function that needs them.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..batch.column import Column, Spans
from ..batch.record_batch import BYTES, LONG, NULL, TAB_SEPARATED, TEXT, TYPED_BYTES, RecordBatch
from ..errors import FormatError
from ..kernels.arrays import ByteArray, Int32Array
from ..kernels.dispatch import kernel
from ..kernels.memory import load_unsigned
from ..streaming import typed_bytes
from .data_io import (
    decode_numbers,
    decode_vints,
    encode_numbers,
    encode_vints,
    measure_vint,
    read_vint,
)


class _NumberType(NamedTuple):
    dtype: str
    type_code: int | None  # In typed bytes.
    is_variable_length: bool = False


_PACKAGE = "org.apache.hadoop.io."
BOOLEAN = _PACKAGE + "BooleanWritable"
_NUMBER_TYPES = {
    BOOLEAN: _NumberType(">i1", typed_bytes.BOOL),
    _PACKAGE + "ByteWritable": _NumberType(">i1", typed_bytes.BYTE),
    _PACKAGE + "ShortWritable": _NumberType(">i2", None),
    _PACKAGE + "IntWritable": _NumberType(">i4", typed_bytes.INT),
    LONG: _NumberType(">i8", typed_bytes.LONG),
    _PACKAGE + "VIntWritable": _NumberType(">i4", typed_bytes.INT, is_variable_length=True),
    _PACKAGE + "VLongWritable": _NumberType(">i8", typed_bytes.LONG, is_variable_length=True),
    _PACKAGE + "FloatWritable": _NumberType(">f4", typed_bytes.FLOAT),
    _PACKAGE + "DoubleWritable": _NumberType(">f8", typed_bytes.DOUBLE),
}
BYTE_STRINGS = (BYTES, TYPED_BYTES)
TYPES = (TEXT, *BYTE_STRINGS, NULL, *_NUMBER_TYPES)

# How a serialized Writable's size is known. Any other value is its fixed size.
_VINT_LENGTH, _INT_LENGTH, _VINT_VALUE = -1, -2, -3


def convert_batch_to_text(batch: RecordBatch) -> RecordBatch:
    """Return the records of `batch` as `toString` shows them."""
    layout = batch.layout
    if layout.key_type == layout.value_type == TEXT:
        return batch
    keys = convert_to_text(batch.keys, layout.key_type)
    values = convert_to_text(batch.values, layout.value_type)
    return RecordBatch.from_pairs(keys, values, TAB_SEPARATED)


def convert_to_text(spans: Spans, java_class: str) -> Spans:
    """Return each Writable of `spans` as `toString` shows it."""
    if java_class == TEXT:
        return spans
    if java_class == NULL:
        return Column.join(spans, b"(null)").spans
    from ..streaming import typed_text
    from . import to_string

    if java_class == BYTES:
        return to_string.format_spaced_hexadecimal(spans.to_column()).spans
    if java_class == TYPED_BYTES:
        return typed_text.format_items(spans).spans
    numbers = _decode_writables(spans, java_class)
    if java_class == BOOLEAN:
        return to_string.format_booleans(numbers).spans
    return to_string.format_numbers(numbers).spans


def convert_to_typed_bytes(spans: Spans, java_class: str) -> list[Spans | Column | bytes]:
    """Return the parts that `Column.join` makes into one typed bytes item for each Writable."""
    if java_class == TYPED_BYTES:
        return [spans]
    if java_class in (TEXT, BYTES):
        code = typed_bytes.STRING if java_class == TEXT else typed_bytes.BYTES
        return typed_bytes.add_item_headers(code, spans)
    if (number_type := _NUMBER_TYPES.get(java_class)) and number_type.type_code:
        numbers = encode_numbers(_decode_writables(spans, java_class), number_type.dtype)
        return typed_bytes.add_item_headers(number_type.type_code, numbers.spans)
    named = Column.join(len(java_class).to_bytes(4) + java_class.encode(), spans)
    return typed_bytes.add_item_headers(typed_bytes.WRITABLE, named.spans)


def encode_sortable(keys: Spans, java_class: str) -> Column | None:
    """Return byte strings that sort as Java compares `keys`, or None if their own bytes do."""
    if java_class not in _NUMBER_TYPES:
        return None
    numbers = _decode_writables(keys, java_class)
    bits = numbers.view(f"i{numbers.itemsize}")
    sign_bit = np.iinfo(bits.dtype).min
    flips = np.where(bits < 0, -1, sign_bit) if numbers.dtype.kind == "f" else sign_bit
    return encode_numbers(bits ^ flips, f">i{numbers.itemsize}")


def compute_hash_codes(keys: Spans, java_class: str) -> Int32Array | None:
    """Return each key's `hashCode`, or None where that is the hash of its bytes."""
    if java_class == NULL:
        return np.zeros(len(keys.starts), np.int32)
    if java_class not in _NUMBER_TYPES:
        return None
    numbers = _decode_writables(keys, java_class)
    codes = numbers == 0 if java_class == BOOLEAN else numbers.view(f"i{numbers.itemsize}")
    return codes.astype(np.int32)


def serialize_writables(spans: Spans, java_class: str) -> Spans:
    """Return what `write` gives: the same bytes, after their length if the type has one."""
    if java_class == TEXT:
        return Column.join(encode_vints(spans.lengths), spans).spans
    if java_class in BYTE_STRINGS:
        return Column.join(encode_numbers(spans.lengths, ">i4"), spans).spans
    return spans


def deserialize_writables(spans: Spans, java_class: str) -> Spans:
    """Check the size of each serialized Writable of `spans`, and return it without its length."""
    if java_class in _NUMBER_TYPES:
        dtype, _, is_variable_length = _NUMBER_TYPES[java_class]
        framing = _VINT_VALUE if is_variable_length else np.dtype(dtype).itemsize
    else:
        framing = {TEXT: _VINT_LENGTH, NULL: 0}.get(java_class, _INT_LENGTH)
    contents = Spans(spans.data, spans.starts.copy(), spans.lengths.copy())
    if not _strip_lengths(*contents, framing):
        raise FormatError(
            f"A record is not a valid {java_class}, so the file is corrupt. Copy it again."
        )
    return contents


def _decode_writables(spans: Spans, java_class: str) -> NDArray[Any]:
    number_type = _NUMBER_TYPES[java_class]
    if number_type.is_variable_length:
        return decode_vints(spans).astype(number_type.dtype[1:])
    return decode_numbers(spans.data, spans.starts, number_type.dtype)


@kernel
def _strip_lengths(data: ByteArray, starts: Int32Array, lengths: Int32Array, framing: int) -> bool:
    """Move each row past its length field. Return whether every row has the size that it claims."""
    for row in range(len(starts)):
        start, header_size, size = starts[row], 0, framing
        if framing < 0:
            if not lengths[row]:
                return False
            header_size = 4 if framing == _INT_LENGTH else measure_vint(data[start])
            if header_size > lengths[row]:
                return False
            if framing == _VINT_VALUE:
                header_size, size = 0, header_size
            elif framing == _VINT_LENGTH:
                size = read_vint(data, start)
            else:
                size = load_unsigned(data, start, 4)
        if size != lengths[row] - header_size:
            return False
        starts[row], lengths[row] = start + header_size, size
    return True
