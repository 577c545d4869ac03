"""The outputs of finished maps: ATTEMPT.runs and ATTEMPT.index in the job's directory.

The index is written last and has a checksum. An output without a valid index counts as lost.
"""

from array import array
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from xxhash import xxh3_64_digest as checksum

from ...common.ids import AttemptId
from ...protos.generated.shuffle_pb2 import MapIndex
from ...protos.generated.task_pb2 import AttemptResult, PartitionBounds
from .fences import FenceIndex
from .layout import DirectoryLayout

VERSION = 2  # Of the index and the runs. Outputs of another version are made again.
CHECKSUM_BYTES = 8
MAX_CACHE_BYTES = 16 << 20
CACHE_ENTRY_BYTES = 600  # The memory of a cached index, without its offsets.


class StoredOutput(NamedTuple):
    """The runs of one map attempt, in the file `path`."""

    path: str
    partition_count: int
    run_offsets: Sequence[int]  # 0, and then `MapIndex.run_ends`.
    format: bytes  # A serialized `RunFormat`.
    fences: FenceIndex | None = None  # Only of unpartitioned runs.

    def locate_runs(
        self, partition: int, bounds: PartitionBounds | None = None
    ) -> list[tuple[int, int]]:
        """Return the start and end offsets of the nonempty runs of `partition`.

        Of unpartitioned runs, return the blocks that the key range `bounds` overlaps.
        """
        offsets = self.run_offsets
        if bounds is not None:
            assert self.fences
            return self.fences.locate_blocks(offsets, bounds)
        return [
            (offsets[index], offsets[index + 1])
            for index in range(partition, len(offsets) - 1, self.partition_count)
            if offsets[index] < offsets[index + 1]
        ]


class MapOutputStore:
    """Stores and finds map outputs. The daemon and each runner have their own instance.

    An attempt's output never changes, so its index is cached for the next reducer. If the runs
    are lost afterwards, reading them fails.
    """

    def __init__(self, layout: DirectoryLayout) -> None:
        self._layout = layout
        self._cache: dict[str, StoredOutput] = {}  # By attempt id.
        self._cache_bytes = 0

    def add_output(self, runs: Path, index: MapIndex) -> None:
        """Move the file `runs` out of the scratch directory, and write its `index`."""
        index.version = VERSION
        content = index.SerializeToString()
        target = self._get_runs_path(index.result.attempt_id)
        target.parent.mkdir(parents=True, exist_ok=True)
        runs.rename(target)
        target.with_suffix(".index").write_bytes(checksum(content) + content)

    def _get_runs_path(self, attempt_id: str) -> Path:
        attempt = AttemptId.parse(attempt_id)
        return self._layout.get_job_directory(attempt.job_id) / f"{attempt}.runs"

    def find_output(self, attempt_id: str) -> StoredOutput | None:
        """Return the output of the map `attempt_id`, or None if it is lost."""
        return self._cache.get(attempt_id) or self._load_output(attempt_id)

    def _load_output(self, attempt_id: str) -> StoredOutput | None:
        path = self._get_runs_path(attempt_id)
        index = _read_index(path.with_suffix(".index"))
        if index is None:
            return None
        offsets = array("Q", [0, *index.run_ends])
        fences = FenceIndex.from_message(index.fences) if index.HasField("fences") else None
        output = StoredOutput(
            str(path), index.partitions, offsets, index.format.SerializeToString(), fences
        )
        entry_bytes = CACHE_ENTRY_BYTES + offsets.itemsize * len(offsets)
        entry_bytes += fences.measure_memory() if fences else 0
        if self._cache_bytes + entry_bytes > MAX_CACHE_BYTES:
            self._cache, self._cache_bytes = {}, 0
        self._cache[attempt_id] = output
        self._cache_bytes += entry_bytes
        return output

    def list_results(self) -> dict[str, list[AttemptResult]]:
        """Return the result of each stored map output, by job id."""
        return {
            directory.name: [
                index.result for index in map(_read_index, directory.glob("*.index")) if index
            ]
            for directory in self._layout.jobs_directory.glob("job_*")
        }


def _read_index(path: Path) -> MapIndex | None:
    try:
        stored = path.read_bytes()
    except OSError:
        return None
    content = stored[CHECKSUM_BYTES:]
    if checksum(content) != stored[:CHECKSUM_BYTES]:
        return None
    index = MapIndex.FromString(content)
    return index if index.version == VERSION else None
