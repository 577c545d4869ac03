"""Numbers as Java's `DataOutput` and Hadoop's `WritableUtils` write them, a column at a time."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..batch.column import Column, Spans
from ..kernels.arrays import ByteArray, Int32Array, Int64Array, IntArray, MutableByteArray, to_int32
from ..kernels.dispatch import inline, kernel
from ..kernels.memory import load_unsigned

MAX_LENGTH_VINT_BYTES = 5


def decode_numbers(data: ByteArray, starts: IntArray, dtype: str) -> NDArray[Any]:
    """Return the big-endian number of type `dtype` at each of `starts`."""
    kind = np.dtype(dtype)
    content = Column.copy_ranges(data, starts, starts + kind.itemsize).data
    return content.view(kind).astype(kind.newbyteorder("="))


def encode_numbers(numbers: NDArray[Any], dtype: str) -> Column:
    """Return each of `numbers` as the bytes of `dtype`."""
    packed = np.ascontiguousarray(numbers, dtype)
    return Column(packed.view(np.uint8), np.arange(len(packed) + 1) * packed.itemsize)


def decode_vints(spans: Spans) -> Int64Array:
    """Return the variable-length integer that each of `spans` holds."""
    numbers = np.empty(len(spans.starts), np.int64)
    _decode_vints(spans.data, spans.starts, numbers)
    return numbers


def encode_vints(lengths: IntArray) -> Column:
    """Return each of `lengths`, from 0 to 2**31 - 1, as a variable-length integer."""
    data = np.empty(MAX_LENGTH_VINT_BYTES * len(lengths), np.uint8)
    offsets = np.zeros(len(lengths) + 1, np.int32)
    _encode_vints(to_int32(lengths), data, offsets)
    return Column(data, offsets)


@inline
def measure_vint(first_byte: int) -> int:
    """Return a variable-length integer's size: one byte, or a sign and size byte and digits."""
    return 8 - (first_byte & 7) + 1 if 0x80 <= first_byte < 0x90 else 1


@inline
def read_vint(data: ByteArray, start: int) -> int:
    """Return the variable-length integer at `start`, all of which must be within `data`."""
    first_byte = load_unsigned(data, start, 1)
    size = measure_vint(first_byte)
    if size == 1:
        return first_byte - (first_byte >= 0x80) * 256
    number = load_unsigned(data, start + 1, 1)
    if size == 9 and number >= 0x80:
        number -= 256
    for index in range(2, size):
        number = number << 8 | load_unsigned(data, start + index, 1)
    return ~number if first_byte < 0x88 else number


@kernel
def _decode_vints(data: ByteArray, starts: Int32Array, numbers: Int64Array) -> None:
    for row in range(len(starts)):
        numbers[row] = read_vint(data, starts[row])


@kernel
def _encode_vints(lengths: Int32Array, output: MutableByteArray, offsets: Int32Array) -> None:
    size = 0
    for row in range(len(lengths)):
        length = lengths[row]
        digit_count = 1 + (length >= 1 << 8) + (length >= 1 << 16) + (length >= 1 << 24)
        if length >= 0x80:
            output[size] = 0x90 - digit_count
            size += 1
        for index in range(digit_count):
            output[size + index] = length >> 8 * (digit_count - 1 - index) & 0xFF
        offsets[row + 1] = size = size + digit_count
