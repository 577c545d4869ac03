"""The rawbytes protocol: keys and values in turn, each after four bytes of length."""

import numpy as np

from ..batch.column import Column, Spans
from ..batch.record_batch import BYTES, RecordBatch, RecordLayout
from ..errors import MAX_RECORD_BYTES, FormatError
from ..java.data_io import encode_numbers
from ..kernels.arrays import Buffer, ByteArray, Int32Array, view_bytes
from ..kernels.dispatch import kernel
from ..kernels.memory import load_unsigned

LAYOUT = RecordLayout(key_type=BYTES, value_type=BYTES)
_LENGTH_BYTES = 4


def parse_records(buffer: Buffer) -> tuple[RecordBatch, int]:
    """Return the whole records at the front of `buffer`, and the bytes that they took."""
    data = view_bytes(buffer)
    offsets = np.empty(len(data) // _LENGTH_BYTES + 1, np.int32)
    count = _scan_fields(data, offsets)
    next_length = data[offsets[count] :][:_LENGTH_BYTES].tobytes()
    if int.from_bytes(next_length.ljust(_LENGTH_BYTES, b"\0")) > MAX_RECORD_BYTES:
        raise FormatError(
            f"Expected rawbytes, but found {next_length!r} where a length of at most "
            f"{MAX_RECORD_BYTES >> 20} MiB belongs. Write four big-endian bytes of length before "
            "each key and value, and send messages to stderr."
        )
    offsets = offsets[: count - count % 2 + 1]
    keys = Spans.from_bounds(data, offsets[:-1:2] + _LENGTH_BYTES, offsets[1::2])
    values = Spans.from_bounds(data, offsets[1::2] + _LENGTH_BYTES, offsets[2::2])
    return RecordBatch.from_pairs(keys, values, LAYOUT), int(offsets[-1])


def encode_records(keys: Spans, values: Spans) -> Column:
    key_lengths, value_lengths = (encode_numbers(part.lengths, ">i4") for part in (keys, values))
    return Column.join(key_lengths, keys, value_lengths, values)


@kernel
def _scan_fields(data: ByteArray, offsets: Int32Array) -> int:
    """Record where each whole field ends, and return their count."""
    position = count = offsets[0] = 0
    while position + _LENGTH_BYTES <= len(data):
        position += _LENGTH_BYTES + load_unsigned(data, position, _LENGTH_BYTES)
        if position > len(data):
            break
        count += 1
        offsets[count] = position
    return count
