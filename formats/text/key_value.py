"""Lines of `key, separator, value` as records."""

import numpy as np

from ..batch.column import Column
from ..batch.record_batch import RecordBatch, RecordLayout
from ..kernels.arrays import Buffer, ByteArray, Int32Array, MutableByteArray, view_bytes
from ..kernels.dispatch import kernel
from ..kernels.memory import copy_bytes, find_byte, find_pattern
from .newlines import CR, LF, count_lines


def parse_lines(
    buffer: Buffer, separator: bytes, key_fields: int, is_final: bool
) -> tuple[RecordBatch, int]:
    """Return the whole lines at the front of `buffer`, and how many bytes they took.

    A line ends at LF or CRLF, or with the buffer if that `is_final`. Its key is what precedes
    separator number `key_fields`, or else all of it. The records may alias the buffer.
    """
    data, pattern = view_bytes(buffer), view_bytes(separator)
    if is_final and len(data) and data[-1] != LF:
        data = np.append(data, np.uint8(LF))
    line_count = count_lines(data)[0]
    offsets, key_lengths = np.zeros(line_count + 1, np.int32), np.empty(line_count, np.int32)
    key_fields = key_fields if separator else 0
    irregular_count = _scan_lines(data, pattern, key_fields, offsets, key_lengths)
    consumed = min(int(offsets[-1]), len(buffer))
    if irregular_count:
        rewritten = np.empty(int(offsets[-1]) + irregular_count * len(separator), np.uint8)
        _rewrite_lines(data, pattern, offsets, key_lengths, rewritten)
        data = rewritten
    return RecordBatch(Column(data, offsets), key_lengths, RecordLayout(separator, b"\n")), consumed


@kernel
def _scan_lines(
    data: ByteArray,
    separator: ByteArray,
    key_fields: int,
    offsets: Int32Array,
    key_lengths: Int32Array,
) -> int:
    """Fill `offsets` and `key_lengths`. Return how many lines have a CR or lack the separator."""
    start = irregular_count = 0
    for row in range(len(key_lengths)):
        line_end = find_byte(data, start, len(data), LF)
        text_end = line_end - (line_end > start and data[line_end - 1] == CR)
        key_end, search_start = text_end, start
        for _ in range(key_fields):
            key_end = find_pattern(data, search_start, text_end, separator)
            if key_end == text_end:
                break
            search_start = key_end + len(separator)
        irregular_count += text_end < line_end or key_end + len(separator) > text_end
        key_lengths[row] = key_end - start
        offsets[row + 1] = start = line_end + 1
    return irregular_count


@kernel
def _rewrite_lines(
    data: ByteArray,
    separator: ByteArray,
    offsets: Int32Array,
    key_lengths: Int32Array,
    output: MutableByteArray,
) -> None:
    """Copy each line to `output` with a separator and without a CR, and update `offsets`."""
    start = size = 0
    for row in range(len(key_lengths)):
        line_end = offsets[row + 1] - 1
        length = line_end - (line_end > start and data[line_end - 1] == CR) - start
        size = copy_bytes(output, size, data, start, length)
        if key_lengths[row] == length:
            size = copy_bytes(output, size, separator, 0, len(separator))
        output[size] = LF
        offsets[row + 1] = size = size + 1
        start = line_end + 1
