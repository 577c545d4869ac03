"""The typedbytes protocol: each item is a type code and big-endian data.

A token is a scalar, or the header of a vector, list or map, or a list's end. Its size follows from
its first five bytes.
"""

import numpy as np

from ..batch.column import Column, Spans
from ..batch.record_batch import TYPED_BYTES, RecordBatch, RecordLayout
from ..errors import MAX_RECORD_BYTES, FormatError
from ..java.data_io import encode_numbers
from ..kernels.arrays import Buffer, ByteArray, Int32Array, view_bytes
from ..kernels.dispatch import inline, kernel
from ..kernels.memory import load_prefix, load_unsigned

LAYOUT = RecordLayout(key_type=TYPED_BYTES, value_type=TYPED_BYTES)

BYTES, BYTE, BOOL, INT, LONG, FLOAT, DOUBLE, STRING, VECTOR, LIST, MAP = range(11)
WRITABLE = 50  # The first of the codes that applications may use. All are laid out like BYTES.
_LAST_APPLICATION_CODE = 200
LIST_END = 255
NUMBERS = {BYTE: ">i1", BOOL: ">i1", INT: ">i4", LONG: ">i8", FLOAT: ">f4", DOUBLE: ">f8"}

# For each code, a token's size without the payload of a string. It is 0 for an invalid code.
HEADER_SIZES = np.zeros(256, np.int32)
HEADER_SIZES[[BYTES, STRING, VECTOR, MAP, *range(WRITABLE, _LAST_APPLICATION_CODE + 1)]] = 5
HEADER_SIZES[[LIST, LIST_END]] = 1
HEADER_SIZES[list(NUMBERS)] = [1 + np.dtype(number).itemsize for number in NUMBERS.values()]

HINT = "Write only typed bytes to stdout, and send messages to stderr."

_INCOMPLETE, _INVALID_CODE, _TOO_LONG, _INVALID_NESTING = range(4)  # Why a scan stopped.


def parse_records(buffer: Buffer) -> tuple[RecordBatch, int]:
    """Return the whole records at the front of `buffer`, and the bytes that they took."""
    data = view_bytes(buffer)
    offsets = _split_items(data, by_token=False)
    offsets = offsets if len(offsets) % 2 else offsets[:-1]  # The last key may lack its value.
    rows = Column(data, offsets[::2])
    return RecordBatch(rows, offsets[1::2] - rows.starts, LAYOUT), int(offsets[-1])


def split_tokens(items: Column) -> Column:
    """Return the whole tokens of `items`, one to a row."""
    return Column(items.content, _split_items(items.content, by_token=True))


def add_item_headers(code: int, payloads: Spans) -> list[Spans | Column | bytes]:
    """Return the parts that `Column.join` makes into scalars of type `code`."""
    if not has_length(code):
        return [bytes([code]), payloads]
    headers = encode_numbers(payloads.lengths + np.int64(code << 32), ">i8")
    return [Spans.from_bounds(headers.data, headers.ends - 5, headers.ends), payloads]


@inline
def has_length(code: int) -> bool:
    """Return whether an item of type `code` is a length and then that many bytes."""
    return code in (BYTES, STRING) or WRITABLE <= code <= _LAST_APPLICATION_CODE


def _split_items(data: ByteArray, by_token: bool) -> Int32Array:
    offsets = np.empty(len(data) // (1 if by_token else 2) + 1, np.int32)  # Mostly never touched.
    count, position, status = _scan_items(data, HEADER_SIZES, by_token, offsets)
    header = data[position : position + 5].tobytes()
    if status == _INVALID_CODE:
        raise FormatError(f"Expected typed bytes, but {header!r} starts with no type code. {HINT}")
    if status == _TOO_LONG:
        raise FormatError(
            f"Expected typed bytes, but {header!r} starts no item of at most "
            f"{MAX_RECORD_BYTES >> 20} MiB. {HINT}"
        )
    if status == _INVALID_NESTING:
        raise FormatError(f"The typed bytes hold a stray list end or a bad count. {HINT}")
    return offsets[: count + 1]


@kernel
def _scan_items(
    data: ByteArray, header_sizes: Int32Array, by_token: bool, offsets: Int32Array
) -> tuple[int, int, int]:
    """Record where each outermost item ends. Return their count, the stop position and its cause.

    A list counts as one item, at its end, so two numbers track any nesting.
    """
    position = count = open_lists = offsets[0] = 0
    missing_items = 1  # Until the outermost item is whole.
    while position < len(data):
        code = load_unsigned(data, position, 1)
        size, child_count = header_sizes[code], 0
        if not size:
            return count, position, _INVALID_CODE
        # A length that is cut off counts as if zeros followed.
        length = load_prefix(data, position, len(data) - position) >> 16 & 0xFFFFFFFF
        if has_length(code):
            if length > MAX_RECORD_BYTES:
                return count, position, _TOO_LONG
            size += length
        elif code in (VECTOR, MAP):
            child_count = length * (1 + (code == MAP))
        if position + size > len(data):
            break
        open_lists += (code == LIST) - (code == LIST_END)
        if open_lists < 0 or child_count > MAX_RECORD_BYTES:
            return count, position, _INVALID_NESTING
        position += size
        if not open_lists:
            missing_items += child_count - 1
        if by_token or not missing_items:
            count += 1
            offsets[count], missing_items = position, 1
    return count, position, _INCOMPLETE
