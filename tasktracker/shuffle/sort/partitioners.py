"""Which reducer gets each key: Hadoop's hashes, bit for bit, or ranges of sort keys."""

from typing import NamedTuple

import numpy as np

from ....formats.batch.column import Column, Spans
from ....formats.batch.fields import select_range
from ....formats.batch.record_batch import RecordBatch
from ....formats.errors import FormatError
from ....formats.java import writables
from ....formats.kernels.arrays import ByteArray, Int32Array
from ....formats.kernels.dispatch import inline, kernel
from ....formats.kernels.intrinsics import DOT_PRODUCT_BYTES, compute_dot_product
from ....formats.kernels.memory import load_prefix
from .options import Partitioner, SortOptions

HASH_MASK = 0x7FFFFFFF  # Hadoop drops the sign bit, on which no lower bit depends.
# 31**16 down to 31**0, then zeros, so that the last n powers weigh the first n bytes of a vector.
_WEIGHTS = np.array(
    [pow(31, exponent, HASH_MASK + 1) for exponent in range(DOT_PRODUCT_BYTES, -1, -1)]
    + [0] * DOT_PRODUCT_BYTES,
    np.int32,
)


class SplitPoints(NamedTuple):
    """Strictly ascending partition keys, encoded from keys of `key_type`."""

    keys: Column
    key_type: str

    def find_partition_ends(self, sort_keys: Spans, key_type: str, order: Int32Array) -> list[int]:
        """Return the position in `order`, which sorts `sort_keys`, where each partition ends."""
        if key_type != self.key_type:
            raise FormatError(
                f"The partition file has keys of {self.key_type}, but the map's output has keys of "
                f"{key_type}. Write the file with that type, or omit it to let the job choose its "
                "own split points."
            )
        ends = np.full(len(self.keys) + 1, len(order), np.int32)
        _search_split_points(*sort_keys, order, self.keys.data, self.keys.offsets, ends)
        return list(map(int, ends))


def assign_partitions(batch: RecordBatch, options: SortOptions, partition_count: int) -> Int32Array:
    """Return the partition of each row of `batch`, by the hash of its key."""
    if partition_count == 1:
        return np.zeros(len(batch), np.int32)
    keys, key_type = batch.keys, batch.layout.key_type
    if options.partitioner is Partitioner.KEY_FIELDS:
        hashes = _hash_key_fields(writables.convert_to_text(keys, key_type), options)
    elif options.partitioner is Partitioner.BINARY:
        hashes = _hash_bytes(select_between_offsets(keys, *options.binary_offsets))
    elif (codes := writables.compute_hash_codes(keys, key_type)) is not None:
        hashes = codes & np.int32(HASH_MASK)
    else:
        hashes = _hash_bytes(keys)
    # NumPy divides by a constant with vector instructions, but takes remainders one by one.
    hashes -= hashes // partition_count * partition_count
    return hashes


def _hash_bytes(keys: Spans) -> Int32Array:
    hashes = np.ones(len(keys.starts), np.int32)
    _fold_bytes(*keys, _WEIGHTS, hashes)
    return hashes


def select_between_offsets(keys: Spans, left_offset: int, right_offset: int) -> Spans:
    lengths = np.maximum(keys.lengths, 1)
    starts = left_offset % lengths
    ends = np.clip(right_offset % lengths + 1, starts, keys.lengths)
    return Spans.from_bounds(keys.data, keys.starts + starts, keys.starts + ends)


def _hash_key_fields(keys: Spans, options: SortOptions) -> Int32Array:
    """Hash as KeyFieldBasedPartitioner does, which decodes each key to a Java string first."""
    hashes = np.zeros(len(keys.starts), np.int32)
    extent = keys.data[keys.starts[0] : keys.starts[-1] + keys.lengths[-1]]  # Keys are in order.
    if extent.max(initial=0) >= 0x80:
        keys = _replace_invalid_utf8(keys)
    if not options.partition_ranges:
        _fold_utf16(*keys, hashes)
    for key_range in options.partition_ranges:
        spans = select_range(keys, options.field_separator, *key_range.bounds)
        _fold_bytes(*spans, _WEIGHTS, hashes)
    return hashes


def _replace_invalid_utf8(keys: Spans) -> Spans:
    try:
        str(Column.join(keys, b"\n").content.data, "utf-8")
    except UnicodeDecodeError:
        strings = keys.to_column().to_list()
        return Column.from_strings(key.decode(errors="replace").encode() for key in strings).spans
    return keys


@inline
def is_key_below(
    data: ByteArray, start: int, length: int, bounds: ByteArray, bound_start: int, bound_length: int
) -> bool:
    """Return whether the range of `data` sorts before the range of `bounds`."""
    index, limit = 0, min(length, bound_length)
    while index < limit and data[start + index] == bounds[bound_start + index]:
        index += 1
    if index < limit:
        return bool(data[start + index] < bounds[bound_start + index])
    return length < bound_length


@kernel
def _search_split_points(
    data: ByteArray,
    starts: Int32Array,
    lengths: Int32Array,
    order: Int32Array,
    points: ByteArray,
    point_offsets: Int32Array,
    ends: Int32Array,
) -> None:
    """Set `ends[i]` to the number of keys that are below the split point i."""
    low = 0
    for index in range(len(point_offsets) - 1):
        point_start, high = point_offsets[index], len(order)
        point_length = point_offsets[index + 1] - point_start
        while low < high:
            middle = low + high >> 1
            row = order[middle]
            if is_key_below(data, starts[row], lengths[row], points, point_start, point_length):
                low = middle + 1
            else:
                high = middle
        ends[index] = low


@kernel
def _fold_bytes(
    data: ByteArray,
    starts: Int32Array,
    lengths: Int32Array,
    weights: Int32Array,
    hashes: Int32Array,
) -> None:
    """Apply `hash = 31 * hash + byte` for each signed byte of each row, a vector at a time."""
    for row in range(len(starts)):
        code, offset, end = hashes[row], starts[row], starts[row] + lengths[row]
        while offset < end and offset + DOT_PRODUCT_BYTES <= len(data):
            count = min(end - offset, DOT_PRODUCT_BYTES)
            index = DOT_PRODUCT_BYTES - count
            total = compute_dot_product(data, offset, weights, index + 1)
            code = code * weights[index] + total & HASH_MASK
            offset += count
        for position in range(offset, end):
            code = 31 * code + (data[position] + 128 & 255) - 128 & HASH_MASK
        hashes[row] = code


@kernel
def _fold_utf16(
    data: ByteArray, starts: Int32Array, lengths: Int32Array, hashes: Int32Array
) -> None:
    """Compute Java's `String.hashCode` of each row, which is valid UTF-8."""
    for row in range(len(starts)):
        code, offset, end = 0, starts[row], starts[row] + lengths[row]
        while offset < end:
            point = load_prefix(data, offset, 1) >> 48
            extra_bytes = (point >= 0xC0) + (point >= 0xE0) + (point >= 0xF0)
            if extra_bytes:
                point &= 0x3F >> extra_bytes
                for index in range(1, extra_bytes + 1):
                    point = point << 6 | load_prefix(data, offset + index, 1) >> 48 & 0x3F
            if point > 0xFFFF:  # A surrogate pair.
                code, point = 31 * code + 0xD7C0 + (point >> 10), 0xDC00 | point & 0x3FF
            code = 31 * code + point & HASH_MASK
            offset += 1 + extra_bytes
        hashes[row] = code
