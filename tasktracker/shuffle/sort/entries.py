"""The entries of which a sorted run is made, and the kernel that writes them.

An entry is a header and then bytes: a prefix for sorting, the key, and the rest of a row. The
header has four fields of 16 bits. In an entry too long for them, the first is LONG_ENTRY and a
second word follows with the lengths.

    length, sort key length (prefix and key), prefix length, index of the first differing word

The last field compares the sort key with that of the entry before, in words of four bytes, so that
the merge need not read what neighbours share. It is DUPLICATE if the two are equal. A row that is
consumed as a stream of bytes may be cut into several entries. All but the first are then
duplicates that have no key, which keeps huge rows and hot keys out of the merge's memory.
"""

from ....formats.batch.column import PREFETCH_DISTANCE
from ....formats.kernels.arrays import ByteArray, Int32Array, Int64Array, MutableByteArray
from ....formats.kernels.dispatch import inline, kernel
from ....formats.kernels.intrinsics import (
    is_likely,
    load_word,
    prefetch_byte,
    prefetch_int32,
    store_word,
)
from ....formats.kernels.memory import copy_bytes, measure_common_prefix

WORD_BYTES = 4
DUPLICATE = 0xFFFF
MAX_WORD_INDEX = DUPLICATE - 2  # It stands for all the rest of a key that is longer still.
LONG_ENTRY = 0x7FFF
SHORT_HEADER_BYTES, LONG_HEADER_BYTES = 8, 16


@inline
def write_header(
    output: MutableByteArray,
    offset: int,
    length: int,
    key_length: int,
    prefix_length: int,
    word_index: int,
) -> int:
    """Write an entry's header at `offset`, and return the offset of its bytes."""
    if is_likely(length < LONG_ENTRY):
        store_word(
            output, offset, length << 48 | key_length << 32 | prefix_length << 16 | word_index
        )
        return offset + SHORT_HEADER_BYTES
    store_word(output, offset, LONG_ENTRY << 48 | prefix_length << 16 | word_index)
    store_word(output, offset + SHORT_HEADER_BYTES, length << 32 | key_length)
    return offset + LONG_HEADER_BYTES


@inline
def read_header(data: ByteArray, offset: int) -> tuple[int, int, int, int, int]:
    """Return the offset of the bytes of the entry at `offset`, and its header's four fields."""
    word = load_word(data, offset)
    if is_likely(word >> 48 < LONG_ENTRY):
        start = offset + SHORT_HEADER_BYTES
        return start, word >> 48, word >> 32 & 0xFFFF, word >> 16 & 0xFFFF, word & 0xFFFF
    lengths, start = load_word(data, offset + SHORT_HEADER_BYTES), offset + LONG_HEADER_BYTES
    return start, lengths >> 32, lengths & 0xFFFFFFFF, word >> 16 & 0xFFFFFFFF, word & 0xFFFF


@inline
def find_differing_word(shared: int, left_length: int, right_length: int) -> int:
    """Return the header's last field for two sort keys that have `shared` bytes in common."""
    is_equal = (shared == left_length) & (shared == right_length)
    return DUPLICATE if is_equal else min(shared // WORD_BYTES, MAX_WORD_INDEX)


@kernel
def write_entries(
    data: ByteArray,
    offsets: Int32Array,
    key_lengths: Int32Array,
    prefix_lengths: Int32Array,
    order: Int32Array,
    may_cut_rows: bool,
    progress: Int64Array,
    output: MutableByteArray,
    block_bytes: int,
) -> int:
    """Write the rows `order` to `output` as one block of entries, and return its size.

    `progress` is the position in `order` and the bytes of that row that are written. A block ends
    within `block_bytes`, unless its only entry needs more, for which `output` must have room.
    """
    position, written, size = progress[0], progress[1], 0
    previous = order[max(position - 1, 0)]
    while position < len(order):
        if position + 2 * PREFETCH_DISTANCE < len(order):
            upcoming = order[position + 2 * PREFETCH_DISTANCE]
            prefetch_int32(offsets, upcoming)
            prefetch_int32(key_lengths, upcoming)
            prefetch_int32(prefix_lengths, upcoming)
            upcoming = order[position + PREFETCH_DISTANCE]
            prefetch_byte(data, offsets[upcoming])
            prefetch_byte(data, offsets[upcoming] + 64)
            prefetch_byte(data, min(offsets[upcoming + 1] - 1, offsets[upcoming] + 128))
        row = order[position]
        start, length = offsets[row] + written, offsets[row + 1] - offsets[row] - written
        key_length, prefix_length, word_index = 0, 0, DUPLICATE
        if not written:
            key_length, prefix_length, word_index = key_lengths[row], prefix_lengths[row], 0
            if position:
                limit = min(key_length, key_lengths[previous])
                shared = measure_common_prefix(data, start, offsets[previous], limit)
                word_index = find_differing_word(shared, key_length, key_lengths[previous])

        entry_length, free_bytes = length, block_bytes - size - LONG_HEADER_BYTES
        if not is_likely(length <= free_bytes):
            is_cut = may_cut_rows and length > block_bytes // 8
            entry_length = max(free_bytes, key_length, 1) if is_cut else length
            entry_length = min(entry_length, length)
            if size and entry_length > free_bytes:
                break
        size = write_header(output, size, entry_length, key_length, prefix_length, word_index)
        size = copy_bytes(output, size, data, start, entry_length)
        if entry_length < length:
            written += entry_length
            break
        position, written, previous = position + 1, 0, row
    progress[0], progress[1] = position, written
    return size
