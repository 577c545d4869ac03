"""Gathers the records of each key into one row, so that a repeated key is sorted and merged once.

The row starts with the key, and holds the key's records end to end in their input order. It suits
a consumer that takes the rows as a stream of bytes, as a command's stdin does.
"""

from typing import NamedTuple

import numpy as np

from ....formats.batch.column import Column
from ....formats.batch.record_batch import RecordBatch
from ....formats.kernels.arrays import ByteArray, Int32Array, Int64Array, MutableByteArray
from ....formats.kernels.dispatch import inline, kernel
from ....formats.kernels.intrinsics import mix_words, prefetch_int64
from ....formats.kernels.memory import (
    WORD_PREFIX_BYTES,
    copy_bytes,
    load_prefix,
    measure_common_prefix,
)

MIN_ROWS_PER_GROUP = 4  # With fewer, on average, sorting every row is faster.
MAX_GROUPS = 1 << 18
_SLOT_FIELDS = 4  # Two words of the key; its length and group; the offset of its first occurrence.
_INLINE_KEY_BYTES = 2 * WORD_PREFIX_BYTES
_MAX_COLLISIONS_PER_ROW = 4
_HASH_BATCH_ROWS = 64  # Hashed together, so that their cache misses overlap.
_SEED, _MULTIPLIER = 0x2D358DCCAA6C78A5, 0x4B33A62ED433D4A3


class GroupedRows(NamedTuple):
    batch: RecordBatch
    record_counts: Int32Array  # Of each row.


def group_equal_keys(batch: RecordBatch) -> GroupedRows | None:
    """Return one row for each distinct key of `batch`, or None if keys rarely repeat."""
    max_groups = min(len(batch) // MIN_ROWS_PER_GROUP, MAX_GROUPS)
    table = np.zeros(_SLOT_FIELDS << (2 * max_groups - 1).bit_length(), np.int64)
    groups, first_rows = np.empty(len(batch), np.int32), np.empty(max_groups, np.int32)
    totals = np.zeros(max_groups, np.int64)
    rows = batch.rows
    group_count = _assign_groups(
        rows.data, rows.offsets, batch.key_lengths, table, groups, first_rows, totals
    )
    if not group_count:
        return None
    record_counts, sizes = np.divmod(totals[:group_count], 1 << 32)
    data = np.empty(len(rows.content), np.uint8)
    grouped = Column.from_lengths(data, sizes)
    _scatter_rows(rows.data, rows.offsets, groups, data, grouped.starts.copy())
    key_lengths = batch.key_lengths.take(first_rows[:group_count])
    return GroupedRows(
        RecordBatch(grouped, key_lengths, batch.layout), record_counts.astype(np.int32)
    )


@inline
def _load_key_words(data: ByteArray, start: int, length: int) -> tuple[int, int]:
    first_length = min(length, WORD_PREFIX_BYTES)
    second_word = load_prefix(data, start + first_length, length - first_length)
    return load_prefix(data, start, length), second_word


@inline
def _hash_key(data: ByteArray, start: int, length: int) -> int:
    first_word, second_word = _load_key_words(data, start, length)
    code = mix_words(first_word ^ _SEED ^ length, second_word ^ _MULTIPLIER)
    done = _INLINE_KEY_BYTES
    while done < length:
        code = mix_words(code ^ load_prefix(data, start + done, length - done), _MULTIPLIER)
        done += WORD_PREFIX_BYTES
    return code


@kernel
def _assign_groups(
    data: ByteArray,
    offsets: Int32Array,
    key_lengths: Int32Array,
    table: Int64Array,
    groups: Int32Array,
    first_rows: Int32Array,
    totals: Int64Array,
) -> int:
    """Number the distinct keys with a hash `table`. Return their count, or 0 to give up.

    `totals` receives each group's record count times 2**32 plus its size in bytes.
    """
    slot_mask, group_count, collision_count = len(table) - _SLOT_FIELDS, 0, 0
    sample_rows = len(groups) // 16
    for row in range(len(groups)):
        if row % _HASH_BATCH_ROWS == 0:  # Until a row has its group, `groups` holds its first slot.
            for upcoming in range(row, min(row + _HASH_BATCH_ROWS, len(groups))):
                slot = _hash_key(data, offsets[upcoming], key_lengths[upcoming]) & slot_mask
                groups[upcoming] = slot
                prefetch_int64(table, slot)
        slot, start, length = groups[row], offsets[row], key_lengths[row]
        first_word, second_word = _load_key_words(data, start, length)
        while table[slot + 2] and not (
            table[slot] == first_word
            and table[slot + 1] == second_word
            and table[slot + 2] >> 32 == length
            and (
                length <= _INLINE_KEY_BYTES
                or measure_common_prefix(data, start, table[slot + 3], length) == length
            )
        ):
            slot = slot + _SLOT_FIELDS & slot_mask
            collision_count += 1
            if collision_count > _MAX_COLLISIONS_PER_ROW * len(groups):
                return 0
        if not table[slot + 2]:
            is_mostly_distinct = row > sample_rows and 20 * group_count > 17 * row
            if group_count == len(first_rows) or is_mostly_distinct:
                return 0
            first_rows[group_count] = row
            group_count += 1
            table[slot], table[slot + 1] = first_word, second_word
            table[slot + 2], table[slot + 3] = length << 32 | group_count, start
        groups[row] = group = (table[slot + 2] & 0xFFFFFFFF) - 1
        totals[group] += (1 << 32) + offsets[row + 1] - start
    return group_count


@kernel
def _scatter_rows(
    data: ByteArray,
    offsets: Int32Array,
    groups: Int32Array,
    output: MutableByteArray,
    cursors: Int32Array,
) -> None:
    for row in range(len(groups)):
        group, length = groups[row], offsets[row + 1] - offsets[row]
        cursors[group] = copy_bytes(output, cursors[group], data, offsets[row], length)
