"""Searching, comparing and copying byte ranges inside kernels.

These use vector instructions, yet never access a byte outside their arrays, so no buffer needs
padding. A range runs from `start` up to but not including `end`.
"""

from .arrays import ByteArray, MutableByteArray
from .dispatch import inline
from .intrinsics import (
    VECTOR_BYTES,
    copy_4_bytes,
    copy_16_bytes,
    copy_32_bytes,
    count_equal_bytes,
    count_trailing_zeros,
    is_likely,
    load_word,
    match_vector,
    move_bytes,
)

WORD_PREFIX_BYTES = 7  # The most that fit a non-negative 64-bit integer.
_MAX_INLINE_COPY_BYTES = 256


@inline
def find_byte(data: ByteArray, start: int, end: int, byte: int) -> int:
    """Return the first offset of `byte` in the range, or `end`."""
    while is_likely(start + VECTOR_BYTES <= len(data)):
        mask = match_vector(data, start, byte)
        if is_likely(mask != 0):
            return min(start + count_trailing_zeros(mask), end)
        start += VECTOR_BYTES
        if start >= end:
            return end
    while start < end and data[start] != byte:
        start += 1
    return min(start, end)


@inline
def find_pattern(data: ByteArray, start: int, end: int, pattern: ByteArray) -> int:
    """Return the first offset at which all of the non-empty `pattern` is in the range, or `end`."""
    while True:
        start = find_byte(data, start, end, pattern[0])
        if is_likely(len(pattern) == 1):
            return start
        if start + len(pattern) > end:
            return end
        if starts_with(data, start, pattern):
            return start
        start += 1


@inline
def starts_with(data: ByteArray, start: int, pattern: ByteArray) -> bool:
    """Return whether `pattern`, for which `data` has room, is at `start`."""
    index = 0
    while index < len(pattern) and data[start + index] == pattern[index]:
        index += 1
    return index == len(pattern)


@inline
def measure_common_prefix(data: ByteArray, left: int, right: int, limit: int) -> int:
    """Return for how many bytes, up to `limit`, `data` is the same from `left` as from `right`."""
    length, vector_limit = 0, len(data) - max(left, right) - VECTOR_BYTES
    while is_likely(length <= vector_limit):
        count = count_equal_bytes(data, left + length, right + length)
        length += count
        if count < VECTOR_BYTES or length >= limit:
            return min(length, limit)
    while length < limit and data[left + length] == data[right + length]:
        length += 1
    return length


@inline
def load_prefix(data: ByteArray, start: int, length: int) -> int:
    """Return the first seven of `length` bytes as a big-endian integer, padded with zeros."""
    length = min(length, WORD_PREFIX_BYTES)
    if is_likely(start + 8 <= len(data)):
        word = load_word(data, start) >> 8
    else:
        word = 0
        for index in range(length):
            word |= data[start + index] * (1 << 48 - 8 * index)
    return word & (1 << 56) - (1 << 56 - 8 * length)


@inline
def load_unsigned(data: ByteArray, start: int, size: int) -> int:
    """Return the big-endian integer of `size` bytes, at most seven, at `start`."""
    return load_prefix(data, start, size) >> 56 - 8 * size


@inline
def copy_bytes(
    target: MutableByteArray, offset: int, source: ByteArray, start: int, size: int
) -> int:
    """Copy `size` bytes between ranges that do not overlap, and return `offset + size`.

    Short copies are made of fixed-size ones that overlap each other, so that sizes which vary a
    little take the same branch.
    """
    if not is_likely(size <= _MAX_INLINE_COPY_BYTES):
        move_bytes(target, offset, source, start, size)
    elif size >= 32:
        done = 0
        while done < size - 32:
            copy_32_bytes(target, offset + done, source, start + done)
            done += 32
        copy_32_bytes(target, offset + size - 32, source, start + size - 32)
    elif size >= 16:
        copy_16_bytes(target, offset, source, start)
        copy_16_bytes(target, offset + size - 16, source, start + size - 16)
    elif size >= 4:
        step, last = size >> 3 << 2, size - 4
        copy_4_bytes(target, offset, source, start)
        copy_4_bytes(target, offset + step, source, start + step)
        copy_4_bytes(target, offset + last - step, source, start + last - step)
        copy_4_bytes(target, offset + last, source, start + last)
    elif size:
        target[offset] = source[start]
        target[offset + (size >> 1)] = source[start + (size >> 1)]
        target[offset + size - 1] = source[start + size - 1]
    return offset + size
