"""A job's `Shuffle` message as the sort's options, and the memory that a task may use for it."""

from typing import NamedTuple, Self

from ...protos.generated import job_pb2
from .sort.options import KeyRange, Partitioner, SortOptions

# A larger buffer would not be faster: it misses the processor's caches more often.
MAX_BUFFER_BYTES = 32 << 20
ROW_COST_BYTES = 16  # Each row counts this much extra, for the arrays that sort it.


class ShuffleConfig(NamedTuple):
    sort: SortOptions
    spill_bytes: int  # What a map collects before it sorts.
    block_bytes: int  # The unit in which runs are checked and read.
    batch_bytes: int  # What a merge hands on at a time.
    merge_bytes: int  # The limit for one block of each run in a merge.

    @classmethod
    def from_message(cls, shuffle: job_pb2.Shuffle) -> Self:
        options = SortOptions(
            Partitioner(job_pb2.Shuffle.Partitioner.Name(shuffle.partitioner)),
            list(map(_convert_key_range, shuffle.partition_ranges)),
            (shuffle.binary_left_offset, shuffle.binary_right_offset),
            list(map(_convert_key_range, shuffle.sort_ranges)),
            shuffle.key_field_separator,
            shuffle.sort_values,
        )
        size = min(shuffle.buffer_bytes or MAX_BUFFER_BYTES, MAX_BUFFER_BYTES)
        return cls(options, size, size // 256, size // 32, 3 * size)


def _convert_key_range(message: job_pb2.KeyRange) -> KeyRange:
    return KeyRange(*(getattr(message, field) for field in KeyRange._fields))
