"""The split points of a total-order job that has no partition file.

They are chosen once, from the key samples of all maps. Any ascending split points give every key
exactly one partition, so a map that reruns with different output does not invalidate them. They
are part of the job's fingerprint, so the job never commits parts that were cut at two different
sets of split points, even if a restart loses the journal's record of the first.
"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import accumulate

from ...common.fingerprints import hash_map_output
from ...common.total_order import SPLIT_POINTS_TASK, hash_split_points
from ...protos.generated.task_pb2 import KeySample, PartitionBounds


class RangePartitioner:
    """Collects the maps' key samples, and then holds the bounds of `partition_count` partitions."""

    def __init__(self, partition_count: int) -> None:
        self.split_points: tuple[bytes, ...] | None = None
        self._partition_count = partition_count
        self._samples: dict[int, bytes] = {}  # By map task. Serialized, to save memory.
        self._digest = b""

    def add_sample(self, task: int, sample: KeySample) -> None:
        """Keep `sample` in place of any earlier one of the map `task`, if it is still needed."""
        if self.split_points is None:
            self._samples[task] = sample.SerializeToString()

    def choose_split_points(self) -> tuple[bytes, ...]:
        """Return balanced split points for the samples."""
        samples = map(KeySample.FromString, self._samples.values())
        return choose_split_points(samples, self._partition_count)

    def set_split_points(self, split_points: tuple[bytes, ...]) -> int:
        """Fix the job's `split_points`, and return their term of its fingerprint."""
        self.split_points, self._digest = split_points, hash_split_points(split_points)
        self._samples.clear()
        return hash_map_output(SPLIT_POINTS_TASK, self._digest)

    def get_bounds(self, partition: int) -> PartitionBounds:
        """Return the key range of `partition`. It is empty if there are too few split points."""
        assert self.split_points is not None
        bounds = PartitionBounds(split_points_digest=self._digest)
        if partition > len(self.split_points):
            bounds.upper = b""
            return bounds
        if partition:
            bounds.lower = self.split_points[partition - 1]
        if partition < len(self.split_points):
            bounds.upper = self.split_points[partition]
        return bounds


def choose_split_points(samples: Iterable[KeySample], partition_count: int) -> tuple[bytes, ...]:
    """Return up to `partition_count` - 1 strictly ascending keys that divide `samples` evenly.

    The result depends neither on the order of `samples` nor on how their keys are grouped. Each
    partition gets at least one sampled key, so there are fewer split points only for lack of keys.
    """
    weights: Counter[bytes] = Counter()
    for sample in samples:
        for key, weight in zip(sample.keys, sample.weights, strict=True):
            weights[key] += weight
    keys = sorted(weights)
    if len(keys) <= partition_count:
        return tuple(keys[1:])
    limit = _compute_weight_limit(list(weights.values()), partition_count)
    totals = list(accumulate((min(weights[key], limit) for key in keys), initial=0))
    split_points, start = [], 0
    for remaining_count in range(partition_count, 1, -1):
        target = totals[start] + (totals[-1] - totals[start]) / remaining_count
        end = bisect_left(totals, target, start + 1)
        if totals[end] - target > target - totals[end - 1]:
            end -= 1
        start = min(max(end, start + 1), len(keys) - remaining_count + 1)
        split_points.append(keys[start])
    return tuple(split_points)


def _compute_weight_limit(weights: Sequence[int], partition_count: int) -> int:
    """Return the weight of a partition once each key heavier than that has a partition of its own.

    A key cannot be divided. Counting its whole weight would leave other partitions empty.
    """
    remaining_weight = sum(weights)
    for weight in sorted(weights, reverse=True):
        if weight * partition_count <= remaining_weight:
            break
        remaining_weight, partition_count = remaining_weight - weight, partition_count - 1
    return -(-remaining_weight // partition_count)
