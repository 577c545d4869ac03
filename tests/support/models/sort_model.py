"""Hadoop's partitioning and ordering in plain Python, one record at a time."""

import re
from decimal import Decimal
from functools import cmp_to_key

NUMBER = re.compile(rb"[ \t]*([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d{1,9})?)")


def split_line(line, separator=b"\t", key_fields=1):
    fields = line.split(separator)
    return separator.join(fields[:key_fields]), separator.join(fields[key_fields:])


def fold_hash(start, units):
    for unit in units:
        start = (31 * start + unit) % 2**32
    return start


def view_as_signed(data):
    return memoryview(data).cast("b")


def extract_key_range(key, key_range, separator):
    """Return the bytes that a -k option names, or None if the key does not reach them."""
    fields = key.split(separator)

    def get_field_offset(field):
        return sum(len(earlier) + len(separator) for earlier in fields[: field - 1])

    start = get_field_offset(key_range.start_field) + key_range.start_byte - 1
    if key_range.start_field > len(fields) or start >= len(key):
        return None
    if not 0 < key_range.end_field <= len(fields):
        return key[start:]
    length = key_range.end_byte or len(fields[key_range.end_field - 1])
    return key[start : get_field_offset(key_range.end_field) + length]


def compute_partition(key, shuffle, partitions):
    if shuffle.partitioner == shuffle.HASH:
        code = fold_hash(1, view_as_signed(key))
    elif shuffle.partitioner == shuffle.BINARY:
        size = len(key) or 1
        left, right = shuffle.binary_left_offset % size, shuffle.binary_right_offset % size
        code = fold_hash(1, view_as_signed(key[left : right + 1]))
    elif shuffle.partition_ranges:
        text, code = key.decode(errors="replace").encode(), 0
        for key_range in shuffle.partition_ranges:
            code = fold_hash(
                code,
                view_as_signed(
                    extract_key_range(text, key_range, shuffle.key_field_separator) or b""
                ),
            )
    else:
        code = fold_hash(0, memoryview(key.decode(errors="replace").encode("utf-16")[2:]).cast("H"))
    return (code & 0x7FFFFFFF) % partitions


def sort_pairs(pairs, shuffle):
    def build_sort_key(key, value):
        for key_range in shuffle.sort_ranges:
            text = extract_key_range(key, key_range, shuffle.key_field_separator)
            if text is None:
                yield (0,), key_range.reverse
            elif key_range.numeric:
                number = NUMBER.match(text)
                yield (1, Decimal(number[1].decode() if number else 0)), key_range.reverse
            else:
                yield (1, text), key_range.reverse
        yield key, False
        if shuffle.sort_values:
            yield value, False

    def compare_records(left, right):
        for (left_key, reverse), (right_key, _) in zip(left[0], right[0], strict=True):
            if left_key != right_key:
                return -1 if (left_key < right_key) != reverse else 1
        return 0

    ranked = sorted(
        ((list(build_sort_key(*pair)), pair) for pair in pairs), key=cmp_to_key(compare_records)
    )
    return [pair for _, pair in ranked]
