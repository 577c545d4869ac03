"""A job's partitioner and comparator, as plain values."""

from enum import Enum
from typing import NamedTuple


class Partitioner(Enum):
    HASH = "HASH"
    KEY_FIELDS = "KEY_FIELDS"
    BINARY = "BINARY"
    TOTAL_ORDER = "TOTAL_ORDER"


class KeyRange(NamedTuple):
    """One -k option, as `KeyRange` in job.proto describes it. Fields and bytes count from 1."""

    start_field: int
    start_byte: int
    end_field: int
    end_byte: int
    numeric: bool
    reverse: bool

    @property
    def bounds(self) -> tuple[int, int, int, int]:
        """The same range counted from 0, as `formats.batch.fields.select_range` takes it."""
        return self.start_field - 1, max(self.start_byte, 1) - 1, self.end_field - 1, self.end_byte


class SortOptions(NamedTuple):
    """The fields of `Shuffle` in job.proto that decide a record's partition and position."""

    partitioner: Partitioner
    partition_ranges: list[KeyRange]
    binary_offsets: tuple[int, int]
    sort_ranges: list[KeyRange]
    field_separator: bytes
    sort_values: bool
