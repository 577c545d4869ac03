"""Kernels for the line endings of text: LF, CRLF and a lone CR."""

from ..kernels.arrays import ByteArray, Int32Array, MutableByteArray
from ..kernels.dispatch import kernel
from ..kernels.intrinsics import VECTOR_BYTES, count_set_bits, match_vector, move_bytes
from ..kernels.memory import find_byte

LF, CR = 10, 13


@kernel
def count_lines(data: ByteArray) -> tuple[int, bool]:
    """Return the number of LFs in `data`, and whether it has a CR."""
    count = cr_mask = 0
    vector_end = len(data) - len(data) % VECTOR_BYTES
    for offset in range(0, vector_end, VECTOR_BYTES):
        count += count_set_bits(match_vector(data, offset, LF))
        cr_mask |= match_vector(data, offset, CR)
    for offset in range(vector_end, len(data)):
        count += data[offset] == LF
        cr_mask |= data[offset] == CR
    return count, cr_mask != 0


@kernel
def normalize_line_endings(data: MutableByteArray) -> int:
    """Turn each CRLF and each lone CR of `data` into LF, in place. Return the new size."""
    start = size = 0
    while start < len(data):
        end = find_byte(data, start, len(data), CR)
        move_bytes(data, size, data, start, end - start)
        size += end - start
        start = end + 1
        if end < len(data) and (start == len(data) or data[start] != LF):
            data[size] = LF
            size += 1
    return size


@kernel
def locate_line_endings(data: ByteArray, text_ends: Int32Array, next_starts: Int32Array) -> int:
    """Record where each line's text ends and the next line starts. Return the line count."""
    start = count = 0
    next_lf = next_cr = -1
    while True:
        if next_lf < start:
            next_lf = find_byte(data, start, len(data), LF)
        if next_cr < start:
            next_cr = find_byte(data, start, len(data), CR)
        end = min(next_lf, next_cr)
        if end == len(data):
            return count
        start = end + 1 + (next_lf == end + 1 and next_lf < len(data))
        text_ends[count], next_starts[count] = end, start
        count += 1
