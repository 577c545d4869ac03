"""A stable sort of byte strings, built on NumPy's vectorized sort of 64-bit integers.

Each row is packed into one integer: its partition, as many leading bits of its key as fit, and its
index. Sorting those orders most rows. A group of rows that tie is packed again from the first byte
at which its keys differ, so a common prefix is read once, and most keys are not read to their end.
"""

import numpy as np

from ....formats.batch.column import PREFETCH_DISTANCE, Spans
from ....formats.kernels.arrays import ByteArray, Int32Array, Int64Array
from ....formats.kernels.dispatch import inline, kernel
from ....formats.kernels.intrinsics import VECTOR_BYTES, prefetch_byte, prefetch_int32
from ....formats.kernels.memory import load_prefix, measure_common_prefix

MAX_INSERTION_SORT_ROWS = 40  # A larger group is worth a call to NumPy.
_GROUP_FIELDS = 3  # The start and stop of a group's positions, and the depth that its keys share.
_KEY_BITS = 57  # Seven bytes, after a bit that is clear if the key has ended.
_ALL_EQUAL = -1


def sort_rows(keys: Spans, partitions: Int32Array) -> Int32Array:
    """Return the row indexes in order of partition, then key, then index."""
    row_count = len(partitions)
    index_bits = row_count.bit_length()
    partition_bits = int(partitions.max(initial=0)).bit_length()
    packed = np.arange(row_count)
    depth = _pack_rows(*keys, partitions, partition_bits, index_bits, packed)
    groups = np.array([0, row_count, depth])
    capacity = _GROUP_FIELDS * (row_count // (MAX_INSERTION_SORT_ROWS + 1))
    while len(groups):
        for start, stop, _ in groups.reshape(-1, _GROUP_FIELDS).tolist():
            packed[start:stop].sort()
        next_groups = np.empty(capacity, np.int64)
        groups = next_groups[: _refine_ties(*keys, index_bits, packed, groups, next_groups)]
    packed &= (1 << index_bits) - 1
    return packed.astype(np.int32)


@inline
def _extract_key_bits(data: ByteArray, start: int, length: int, bit_count: int) -> int:
    bits = load_prefix(data, start, length) + (min(length, 1) << _KEY_BITS - 1)
    return bits >> max(_KEY_BITS - bit_count, 0)


@inline
def _find_first_difference(
    data: ByteArray,
    starts: Int32Array,
    lengths: Int32Array,
    packed: Int64Array,
    index_mask: int,
    start: int,
    stop: int,
    depth: int,
) -> int:
    """Return the first depth at which the keys of `packed[start:stop]` differ, or `_ALL_EQUAL`.

    The window doubles, so that no key is read far past the answer.
    """
    first = packed[start] & index_mask
    window = VECTOR_BYTES
    while True:
        shared = min(window, lengths[first] - depth)
        has_longer_key = False
        for position in range(start + 1, stop):
            if position + PREFETCH_DISTANCE < stop:
                upcoming = packed[position + PREFETCH_DISTANCE] & index_mask
                prefetch_byte(data, starts[upcoming] + depth)
                prefetch_int32(lengths, upcoming)
            row = packed[position] & index_mask
            has_longer_key |= lengths[row] != lengths[first]
            shared = min(shared, lengths[row] - depth)
            shared = measure_common_prefix(data, starts[first] + depth, starts[row] + depth, shared)
            if shared == 0 and depth < lengths[first]:
                return depth
        depth += shared
        if depth == lengths[first] and not has_longer_key:
            return _ALL_EQUAL
        if shared < window:
            return depth
        window *= 2


@kernel
def _pack_rows(
    data: ByteArray,
    starts: Int32Array,
    lengths: Int32Array,
    partitions: Int32Array,
    partition_bits: int,
    index_bits: int,
    packed: Int64Array,
) -> int:
    """Add partition and key bits to the row indexes in `packed`. Return the keys' common depth."""
    if not len(packed):
        return 0
    depth = _find_first_difference(data, starts, lengths, packed, -1, 0, len(packed), 0)
    if depth == _ALL_EQUAL:
        depth = lengths[0]
    key_bits = 63 - partition_bits - index_bits
    for row in range(len(packed)):
        bits = _extract_key_bits(data, starts[row] + depth, lengths[row] - depth, key_bits)
        packed[row] = (partitions[row] << key_bits | bits) << index_bits | row
    return depth


@kernel
def _refine_ties(
    data: ByteArray,
    starts: Int32Array,
    lengths: Int32Array,
    index_bits: int,
    packed: Int64Array,
    groups: Int64Array,
    next_groups: Int64Array,
) -> int:
    """Repack the rows that tie in the sorted `groups`, and finish the small groups among them.

    List the large ones, still to be sorted, in `next_groups`. Return how much of it is used.
    """
    index_mask, size = (1 << index_bits) - 1, 0
    for group in range(0, len(groups), _GROUP_FIELDS):
        start, group_stop, group_depth = groups[group], groups[group + 1], groups[group + 2]
        lookahead = start + 1
        while start < group_stop:
            stop = start + 1
            while stop < group_stop and packed[stop] ^ packed[start] <= index_mask:
                stop += 1
            if stop - start > 1:
                lookahead = max(lookahead, stop + 1)
                while lookahead < min(stop + 2 * PREFETCH_DISTANCE, group_stop):
                    if packed[lookahead] ^ packed[lookahead - 1] <= index_mask:
                        for position in (lookahead - 1, lookahead):
                            row = packed[position] & index_mask
                            prefetch_byte(data, starts[row] + group_depth)
                            prefetch_int32(lengths, row)
                    lookahead += 1
                depth = _find_first_difference(
                    data, starts, lengths, packed, index_mask, start, stop, group_depth
                )
                if depth != _ALL_EQUAL:
                    for position in range(start, stop):
                        row = packed[position] & index_mask
                        bits = _extract_key_bits(
                            data, starts[row] + depth, lengths[row] - depth, 63 - index_bits
                        )
                        packed[position] = bits << index_bits | row
                    if stop - start <= MAX_INSERTION_SORT_ROWS:
                        _insert_rows(data, starts, lengths, packed, index_mask, start, stop, depth)
                    else:
                        next_groups[size], next_groups[size + 1] = start, stop
                        next_groups[size + 2] = depth
                        size += _GROUP_FIELDS
            start = stop
    return size


@inline
def _insert_rows(
    data: ByteArray,
    starts: Int32Array,
    lengths: Int32Array,
    packed: Int64Array,
    index_mask: int,
    start: int,
    stop: int,
    depth: int,
) -> None:
    """Sort `packed[start:stop]` by insertion, reading the keys only where their bits tie."""
    for unsorted in range(start + 1, stop):
        value, position = packed[unsorted], unsorted
        while position > start and packed[position - 1] > value:
            packed[position] = packed[position - 1]
            position -= 1
        while position > start and packed[position - 1] ^ value <= index_mask:
            row, other = value & index_mask, packed[position - 1] & index_mask
            left, right = starts[row] + depth, starts[other] + depth
            limit = min(lengths[row], lengths[other]) - depth
            shared = measure_common_prefix(data, left, right, limit)
            if shared < limit:
                if data[left + shared] > data[right + shared]:
                    break
            elif lengths[row] >= lengths[other]:
                break
            packed[position] = packed[position - 1]
            position -= 1
        packed[position] = value
