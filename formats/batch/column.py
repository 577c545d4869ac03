"""Many byte strings in one buffer, so that no interpreted statement runs per string."""

from collections.abc import Iterable
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np

from ..kernels.arrays import (
    BoolArray,
    ByteArray,
    Int32Array,
    IntArray,
    MutableByteArray,
    to_int32,
    view_bytes,
)
from ..kernels.dispatch import kernel
from ..kernels.intrinsics import prefetch_byte
from ..kernels.memory import copy_bytes, measure_common_prefix

PREFETCH_DISTANCE = 16  # How many rows ahead a kernel requests what it will read at random.


class Spans(NamedTuple):
    """One byte range of `data` for each row, in any order. Nothing has been copied."""

    data: ByteArray
    starts: Int32Array
    lengths: Int32Array

    @classmethod
    def from_bounds(cls, data: ByteArray, starts: IntArray, ends: IntArray) -> Self:
        return cls(data, to_int32(starts), to_int32(ends - starts))

    def take_rows(self, indices: IntArray) -> Self:
        return type(self)(self.data, self.starts.take(indices), self.lengths.take(indices))

    def to_column(self) -> "Column":
        """Copy the ranges into one buffer, end to end."""
        return Column.join(self)

    def find_changes(self) -> BoolArray:
        """Flag each row that differs from the one before it, and the first."""
        is_changed = np.ones(len(self.starts), bool)
        _flag_changes(*self, is_changed)
        return is_changed


class Column:
    """String i is `data[offsets[i] : offsets[i + 1]]`. A column holds under 2 GiB."""

    __slots__ = ("data", "offsets")

    def __init__(self, data: ByteArray, offsets: IntArray) -> None:
        self.data = data
        self.offsets = to_int32(offsets)

    @classmethod
    def from_lengths(cls, data: ByteArray, lengths: IntArray) -> Self:
        offsets = np.zeros(len(lengths) + 1, np.int32)
        np.cumsum(lengths, dtype=np.int32, out=offsets[1:])
        return cls(data, offsets)

    @classmethod
    def from_strings(cls, strings: Iterable[bytes]) -> Self:
        strings = list(strings)
        lengths = np.fromiter(map(len, strings), np.int32, len(strings))
        return cls.from_lengths(view_bytes(b"".join(strings)), lengths)

    @classmethod
    def copy_ranges(cls, data: ByteArray, starts: IntArray, ends: IntArray) -> Self:
        """Return a column of copies of `data[starts[i] : ends[i]]`."""
        return cls.join(Spans.from_bounds(data, starts, ends))

    @classmethod
    def join(cls, *parts: "Column | Spans | bytes") -> Self:
        """Concatenate `parts` row by row. `bytes` are repeated, and at least one part has rows."""
        sources = [part.spans if isinstance(part, Column) else part for part in parts]
        lengths = [part.lengths for part in sources if isinstance(part, Spans)]
        constant_bytes = sum(len(part) for part in sources if isinstance(part, bytes))
        offsets = np.zeros(len(lengths[0]) + 1, np.int32)
        size = _accumulate_lengths(sum(lengths[1:], lengths[0]), constant_bytes, offsets)
        if size >= 2**31:
            raise MemoryError(f"A column of {size} bytes is over the limit of 2 GiB")
        data, cursors = np.empty(size, np.uint8), offsets[:-1].copy()
        for part in sources:
            if isinstance(part, Spans):
                _append_spans(*part, data, cursors)
            elif part:
                _append_constant(view_bytes(part), data, cursors)
        return cls(data, offsets)

    @classmethod
    def concatenate(cls, columns: list["Column"]) -> Self:
        """Return the strings of all `columns`, one column after another."""
        data = np.concatenate([column.content for column in columns])
        return cls.from_lengths(data, np.concatenate([column.lengths for column in columns]))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, index: int) -> bytes:
        return self.data[self.offsets[index] : self.offsets[index + 1]].tobytes()

    @property
    def starts(self) -> Int32Array:
        return self.offsets[:-1]

    @property
    def ends(self) -> Int32Array:
        return self.offsets[1:]

    @property
    def lengths(self) -> Int32Array:
        return self.ends - self.starts

    @property
    def spans(self) -> Spans:
        return Spans(self.data, self.starts, self.lengths)

    @property
    def content(self) -> ByteArray:
        """All the strings, end to end."""
        return self.data[self.offsets[0] : self.offsets[-1]]

    def slice_rows(self, start: int, stop: int) -> Self:
        return type(self)(self.data, self.offsets[start : stop + 1])

    def take_rows(self, indices: IntArray) -> Self:
        return self.copy_ranges(self.data, self.starts.take(indices), self.ends.take(indices))

    def to_list(self) -> list[bytes]:
        content, offsets = self.content.tobytes(), (self.offsets - self.offsets[0]).tolist()
        return [content[start:end] for start, end in pairwise(offsets)]


@kernel
def _accumulate_lengths(lengths: Int32Array, extra_length: int, offsets: Int32Array) -> int:
    size = 0
    for row in range(len(lengths)):
        size += lengths[row] + extra_length
        offsets[row + 1] = size & 0x7FFFFFFF
    return size


@kernel
def _append_spans(
    data: ByteArray,
    starts: Int32Array,
    lengths: Int32Array,
    output: MutableByteArray,
    cursors: Int32Array,
) -> None:
    """Copy each row's range to `output` at the row's cursor, and advance the cursor."""
    for row in range(len(cursors)):
        prefetch_byte(data, starts[min(row + PREFETCH_DISTANCE, len(cursors) - 1)])
        cursors[row] = copy_bytes(output, cursors[row], data, starts[row], lengths[row])


@kernel
def _append_constant(constant: ByteArray, output: MutableByteArray, cursors: Int32Array) -> None:
    for row in range(len(cursors)):
        cursors[row] = copy_bytes(output, cursors[row], constant, 0, len(constant))


@kernel
def _flag_changes(
    data: ByteArray, starts: Int32Array, lengths: Int32Array, is_changed: BoolArray
) -> None:
    for row in range(1, len(starts)):
        length = lengths[row]
        is_changed[row] = (
            length != lengths[row - 1]
            or measure_common_prefix(data, starts[row - 1], starts[row], length) < length
        )
