"""Finds the blocks of an unpartitioned run that may hold a range of keys.

A block's fence is the sort key of the row that it starts with, truncated to MAX_KEY_BYTES.
"""

from array import array
from bisect import bisect_left
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple, Self

from ...protos.generated.shuffle_pb2 import Fences
from ...protos.generated.task_pb2 import PartitionBounds

KEY_OVERHEAD_BYTES = 50  # The memory of a fence, without its bytes.


class FenceIndex(NamedTuple):
    """The fence and the file offset of each block of one map output."""

    keys: list[bytes]
    offsets: Sequence[int]

    @classmethod
    def from_message(cls, fences: Fences) -> Self:
        return cls(list(fences.keys), array("Q", fences.offsets))

    def measure_memory(self) -> int:
        return sum(map(len, self.keys)) + KEY_OVERHEAD_BYTES * len(self.keys)

    def locate_blocks(
        self, run_offsets: Sequence[int], bounds: PartitionBounds
    ) -> list[tuple[int, int]]:
        """Return the byte range that `bounds` overlaps in each run between `run_offsets`.

        Only the first block of a range can have keys below `bounds`, and only the last above.
        """
        ranges = []
        for run_start, run_end in pairwise(run_offsets):
            first, stop = bisect_left(self.offsets, run_start), bisect_left(self.offsets, run_end)
            start = max(bisect_left(self.keys, bounds.lower, first, stop) - 1, first)
            end = stop
            if bounds.HasField("upper"):
                end = bisect_left(self.keys, bounds.upper, first, stop)
            if start < end:
                ranges.append((self.offsets[start], self.offsets[end] if end < stop else run_end))
        return ranges
