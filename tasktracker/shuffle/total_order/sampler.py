"""Summarizes the keys that a mapper prints for one split, as weighted quantiles.

Each record has a pseudo-random priority, and the records of lowest priority are the sample. It is
therefore a function of the mapper's output alone. Batch and spill boundaries, which depend on
timing, and the grouping of splits into tasks, which depends on the cluster, do not affect it.

A record's priority is its index times the golden ratio, modulo 1, which spreads the sample evenly
over sorted and periodic input. A combiner leaves about one record of each key, so with a combiner
the priority is the key's hash, and the weights count distinct keys.
"""

from collections import Counter
from collections.abc import Iterable, Iterator

import numpy as np

from ....common.total_order import MAX_KEY_BYTES, has_sampled_split_points
from ....formats.batch.column import Column
from ....formats.batch.record_batch import RecordBatch, RecordLayout
from ....formats.kernels.arrays import ByteArray, Int32Array, Int64Array
from ....formats.kernels.dispatch import kernel
from ....formats.kernels.intrinsics import mix_words
from ....formats.kernels.memory import WORD_PREFIX_BYTES, load_prefix
from ....protos.generated.job_pb2 import JobSpec
from ....protos.generated.task_pb2 import KeySample
from ..config import ShuffleConfig
from ..sort.options import SortOptions
from ..sort.sort_keys import encode_partition_keys
from ..sort.sorter import sort_rows

QUANTILES_PER_PARTITION = 64
MIN_QUANTILES, MAX_QUANTILES = 8, 1 << 14  # For one split.
MAX_JOB_QUANTILES = 1 << 17  # The JobTracker holds and sorts those of all splits.
# The errors of several splits' samples cancel, so each of them can be smaller.
MIN_RECORDS_PER_QUANTILE, MAX_RECORDS_PER_QUANTILE = 8, 32
MAX_SAMPLED_RECORDS = 1 << 15
MAX_CANDIDATE_BYTES = 4 << 20

_PRIORITY_RANGE = 1 << 62
_PRIORITY_MASK = _PRIORITY_RANGE - 1
_GOLDEN_RATIO = 0x278DDE6E5FD29F05  # Its fractional part, times _PRIORITY_RANGE.
_SEED, _MULTIPLIER = 0x1D8E4E27C47D124F, 0x589965CC75374CC3


class KeySampler:
    """Samples the splits of one map, of `split_count` in the job, into `sample`."""

    def __init__(
        self, options: SortOptions, partition_count: int, split_count: int, has_combiner: bool
    ) -> None:
        self.sample = KeySample()
        self._options, self._has_combiner = options, has_combiner
        self._quantile_count = min(
            max(MAX_JOB_QUANTILES // max(split_count, 1), MIN_QUANTILES),
            QUANTILES_PER_PARTITION * partition_count,
            MAX_QUANTILES,
        )
        factor = max(MAX_RECORDS_PER_QUANTILE // max(split_count, 1), MIN_RECORDS_PER_QUANTILE)
        self._capacity = min(factor * self._quantile_count, MAX_SAMPLED_RECORDS)

    def sample_split(self, number: int, batches: Iterable[RecordBatch]) -> Iterator[RecordBatch]:
        """Yield `batches`, the mapper's output for the split `number`, and sample their keys."""
        seed = mix_words(number ^ _SEED, _MULTIPLIER) & _PRIORITY_MASK
        reservoir = _Reservoir(self._options, self._capacity, seed, self._has_combiner)
        for batch in batches:
            reservoir.add_batch(batch)
            yield batch
        if reservoir.record_count:
            self._add_quantiles(*reservoir.take_keys(), phase=seed / _PRIORITY_RANGE)

    def _add_quantiles(self, keys: Column, total_weight: int, phase: float) -> None:
        """Add evenly spaced `keys` that share `total_weight`, starting `phase` into a step."""
        count = min(self._quantile_count, len(keys))
        ranks = (np.arange(count) * len(keys) + min(int(phase * len(keys)), len(keys) - 1)) // count
        order = sort_rows(keys.spans, np.zeros(len(keys), np.int32))
        weights: Counter[bytes] = Counter()
        for index, key in enumerate(keys.take_rows(order[ranks]).to_list()):
            weights[key] += (total_weight + index) // count
        self.sample.keys.extend(weights)
        self.sample.weights.extend(weights.values())


def create_sampler(spec: JobSpec, split_count: int) -> KeySampler | None:
    """Return a sampler for a map of the job `spec`, or None if the job needs no sample."""
    if not has_sampled_split_points(spec):
        return None
    options = ShuffleConfig.from_message(spec.shuffle).sort
    return KeySampler(options, spec.reduces, split_count, spec.HasField("combiner"))


class _Reservoir:
    """Keeps the partition keys of the `capacity` records of lowest priority."""

    def __init__(self, options: SortOptions, capacity: int, seed: int, is_distinct: bool) -> None:
        self.record_count = 0
        self._options, self._capacity, self._seed = options, capacity, seed
        self._threshold = _PRIORITY_RANGE  # No record with this priority or more is kept.
        self._recent = np.zeros(4 << capacity.bit_length(), np.int64) if is_distinct else None
        self._keys, self._priorities = Column.from_strings(()), np.empty(0, np.int64)
        self._layout: RecordLayout | None = None
        self._clear_candidates()

    def add_batch(self, batch: RecordBatch) -> None:
        rows, priorities = np.empty(len(batch), np.int32), np.empty(len(batch), np.int64)
        if self._recent is None:
            first = self._seed + self.record_count * _GOLDEN_RATIO & _PRIORITY_MASK
            count = _select_by_index(first, self._threshold, rows, priorities)
        else:
            count = _select_by_key(
                *batch.keys, self._seed, self._threshold, self._recent, rows, priorities
            )
        self.record_count += len(batch)
        if not count:
            return
        self._layout = self._layout or batch.layout
        self._layout.require_same(batch.layout)
        self._candidates.append(batch.keys.take_rows(rows[:count]).to_column())
        self._candidate_priorities.append(priorities[:count].copy())
        self._candidate_count += count
        self._candidate_bytes += len(self._candidates[-1].data)
        if self._candidate_count > self._capacity or self._candidate_bytes > MAX_CANDIDATE_BYTES:
            self._merge_candidates()

    def take_keys(self) -> tuple[Column, int]:
        """Return the sample, and the number of records or distinct keys that it stands for."""
        if self._candidates:
            self._merge_candidates()
        if self._recent is None:
            return self._keys, self.record_count
        return self._keys, len(self._keys) * _PRIORITY_RANGE // self._threshold

    def _clear_candidates(self) -> None:
        self._candidates: list[Column] = []  # Keys under the threshold, not yet encoded.
        self._candidate_priorities: list[Int64Array] = []
        self._candidate_count = self._candidate_bytes = 0

    def _merge_candidates(self) -> None:
        """Keep the lowest distinct priorities, and encode the candidates that are among them."""
        priorities = np.concatenate([self._priorities, *self._candidate_priorities])
        order = priorities.argsort()
        order = order[np.diff(priorities[order], prepend=-1) != 0]
        if len(order) > self._capacity:
            self._threshold = int(priorities[order[self._capacity]])
        order, kept_count = order[: self._capacity], len(self._keys)
        old, new = order[order < kept_count], order[order >= kept_count]
        columns = [self._keys.take_rows(old)]
        if len(new):
            keys = Column.concatenate(self._candidates).spans.take_rows(new - kept_count)
            assert self._layout
            keys = encode_partition_keys(keys, self._layout.key_type, self._options)
            columns.append(keys._replace(lengths=keys.lengths.clip(max=MAX_KEY_BYTES)).to_column())
        self._keys = Column.concatenate(columns)
        self._priorities = priorities[np.concatenate([old, new])]
        self._clear_candidates()


@kernel
def _select_by_index(
    priority: int, threshold: int, rows: Int32Array, priorities: Int64Array
) -> int:
    """List the rows whose priority is under `threshold`, and return their count.

    `priority` is that of the first row.
    """
    count = 0
    for row in range(len(rows)):
        if priority < threshold:
            rows[count], priorities[count] = row, priority
            count += 1
        priority = priority + _GOLDEN_RATIO & _PRIORITY_MASK
    return count


@kernel
def _select_by_key(
    data: ByteArray,
    starts: Int32Array,
    lengths: Int32Array,
    seed: int,
    threshold: int,
    recent: Int64Array,
    rows: Int32Array,
    priorities: Int64Array,
) -> int:
    """List the rows whose key's hash is under `threshold`, and return their count.

    `recent` is a direct-mapped cache of listed hashes, which filters out most repeats.
    """
    count = 0
    for row in range(len(starts)):
        code, done = seed ^ lengths[row], 0
        while done < lengths[row]:
            word = load_prefix(data, starts[row] + done, lengths[row] - done)
            code = mix_words(code ^ word, _MULTIPLIER)
            done += WORD_PREFIX_BYTES
        priority = mix_words(code, _SEED) & _PRIORITY_MASK | 1  # 0 is a vacant slot.
        slot = priority >> 1 & len(recent) - 1
        if priority < threshold and recent[slot] != priority:
            recent[slot] = priority
            rows[count], priorities[count] = row, priority
            count += 1
    return count
