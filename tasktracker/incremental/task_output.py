"""Concatenates the runs of an attempt's splits into the attempt's map output."""

import io
import os
from contextlib import suppress
from pathlib import Path

from xxhash import xxh3_128

from ...protos.generated.shuffle_pb2 import MapIndex
from ...protos.generated.task_pb2 import KeySample
from ..local_storage.map_output_cache import CacheEntry, read_chunks, write_fully
from ..shuffle.run_file import get_record_layout
from ..shuffle.total_order.sampler import MAX_JOB_QUANTILES, MIN_QUANTILES


class TaskOutput:
    """Builds the file of runs `path`, its `index`, and the attempt's `digest` and `key_sample`.

    The attempt `has_one_split` or several, and its job has `job_split_count`.
    """

    def __init__(self, path: Path, has_one_split: bool, job_split_count: int) -> None:
        self.path, self._has_one_split = path, has_one_split
        self.index, self.digest, self.key_sample = MapIndex(), xxh3_128(), KeySample()
        self._max_quantiles = max(MAX_JOB_QUANTILES // max(job_split_count, 1), MIN_QUANTILES)
        self._size_bytes = 0
        self._file: io.FileIO | None = None

    def add_split(self, entry: CacheEntry) -> None:
        """Append the runs in `entry`, which belongs to the attempt's next split."""
        metadata = entry.metadata
        self._add_index(metadata.index)
        self.digest.update(metadata.result.digest)
        self._add_sample(metadata.result.key_sample)
        if not (self._has_one_split and self._link_entry(entry)):
            self._file = self._file or io.FileIO(self.path, "x")
            for chunk in read_chunks(entry.file, 0, metadata.output_bytes):
                write_fully(self._file, chunk)
        self._size_bytes += metadata.output_bytes

    def close(self) -> None:
        if self._file:
            self._file.close()

    def _link_entry(self, entry: CacheEntry) -> bool:
        """Make `path` a hard link to `entry`. Return False if that has been evicted or replaced."""
        with suppress(OSError):
            os.link(entry.path, self.path)
            if os.path.samestat(self.path.stat(), os.fstat(entry.file.fileno())):
                return True
        self.path.unlink(missing_ok=True)
        return False

    def _add_index(self, added: MapIndex) -> None:
        index, offset = self.index, self._size_bytes
        index.partitions = added.partitions
        max_block_bytes = max(index.format.max_block_bytes, added.format.max_block_bytes)
        if not index.run_ends:
            index.format.CopyFrom(added.format)
        elif added.run_ends:
            get_record_layout(index.format).require_same(get_record_layout(added.format))
        index.format.max_block_bytes = max_block_bytes
        index.run_ends.extend([offset + end for end in added.run_ends])
        if added.HasField("fences"):
            index.fences.SetInParent()
            index.fences.keys.extend(added.fences.keys)
            index.fences.offsets.extend([offset + start for start in added.fences.offsets])

    def _add_sample(self, sample: KeySample) -> None:
        """Add the sorted `sample`, thinned to one split's share of the job's quantiles."""
        step = max(1, -(-len(sample.keys) // self._max_quantiles))
        for start in range(0, len(sample.keys), step):
            weights = sample.weights[start : start + step]
            self.key_sample.keys.append(sample.keys[start + len(weights) // 2])
            self.key_sample.weights.append(sum(weights))
