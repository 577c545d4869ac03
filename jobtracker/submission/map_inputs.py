"""The inputs of a plan's map tasks, in the forms that the scheduler and the workers need."""

from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterator
from itertools import accumulate, pairwise

from ...formats.text.csv_dialect import select_csv_dialect
from ...protos.generated import task_pb2
from ...protos.generated.files_pb2 import PinnedFile
from ...protos.generated.job_pb2 import Input
from ...protos.generated.journal_pb2 import StoredPlan
from ..scheduler.messages import MapPlan
from .input_probe import SEQUENCE_FORMATS
from .table_splits import TABLE_FORMATS

# A range's last record extends past its end, but no record is longer than this.
MAX_RECORD_BYTES = 2 << 30
PREFERRED_HOST_COUNT = 3
FORMATS_WITH_HEADER = (*SEQUENCE_FORMATS, Input.AUTO, Input.AVRO_AS_TEXT)


class MapInputs:
    """A read-only view of `plan`. A map task's number is the index of its first split."""

    def __init__(self, plan: StoredPlan) -> None:
        self._plan = plan
        self.split_count = len(plan.splits)
        self._end_splits = dict(pairwise([*plan.first_splits, len(plan.splits)]))
        self._block_offsets: dict[int, list[int]] = {}
        config = plan.spec.input
        self._reads_before_start = bool(
            config.format in FORMATS_WITH_HEADER
            or config.skip_header_lines
            or config.repeat_header_lines
            or config.record_delimiter
        )

    def iterate_file_uris(self) -> Iterator[str]:
        """Yield the URI of each input file and stored cache file."""
        yield from (file.uri for file in self._plan.files)
        yield from (file.stored.uri for file in self._plan.spec.files if file.HasField("stored"))

    def list_map_plans(self) -> list[MapPlan]:
        return [self._build_map_plan(task) for task in self._end_splits]

    def get_splits(self, task: int, *, from_start: bool = False) -> list[task_pb2.Split]:
        """Return the splits of the map `task`. `from_start` includes all earlier blocks."""
        return [
            task_pb2.Split(
                number=n,
                cache_key=self._plan.splits[n].cache_key,
                ranges=[self._build_file_range(r, from_start) for r in self._plan.splits[n].ranges],
            )
            for n in range(task, self._end_splits[task])
        ]

    def _build_map_plan(self, task: int) -> MapPlan:
        """Return the input size of `task`, and the hosts that store most of that input."""
        ranges = [
            file_range
            for split in self._plan.splits[task : self._end_splits[task]]
            for file_range in split.ranges
        ]
        bytes_by_host: Counter[str] = Counter()
        for file_range in ranges:
            offsets, end = (
                self._get_block_offsets(file_range.file),
                file_range.start + file_range.length,
            )
            for index in self._find_block_indexes(file_range.file, file_range.start, end):
                overlap = min(offsets[index + 1], end) - max(offsets[index], file_range.start)
                replicas = self._plan.files[file_range.file].blocks[index].replicas
                for host in sorted({replica.host for replica in replicas}):
                    bytes_by_host[host] += overlap
        hosts = tuple(host for host, _ in bytes_by_host.most_common(PREFERRED_HOST_COUNT))
        size_bytes = sum(file_range.length for file_range in ranges)
        return MapPlan(task, size_bytes, hosts, self._plan.splits[task].cache_worker)

    def _build_file_range(
        self, file_range: StoredPlan.Range, from_start: bool
    ) -> task_pb2.FileRange:
        """Return `file_range` with only the blocks of its file that a reader may need."""
        file = self._plan.files[file_range.file]
        start = 0 if from_start else max(0, file_range.start - 1)
        if start and (
            self._reads_before_start or select_csv_dialect(self._plan.spec.input, file.uri)
        ):
            start = 0
        end = file_range.start + file_range.length + MAX_RECORD_BYTES
        content_length = self._plan.content_lengths.get(file_range.file, 0)
        if content_length or self._plan.spec.input.format in TABLE_FORMATS:
            start, end = 0, file.length
        block_indexes = self._find_block_indexes(file_range.file, start, end)
        partial_file = PinnedFile(
            uri=file.uri,
            length=file.length,
            block_size=file.block_size,
            mtime_ms=file.mtime_ms,
            ctime_ns=file.ctime_ns,
            inode=file.inode,
            etag=file.etag,
            first_block_offset=self._get_block_offsets(file_range.file)[block_indexes.start],
            blocks=file.blocks[block_indexes.start : block_indexes.stop],
        )
        return task_pb2.FileRange(
            file=partial_file,
            start=file_range.start,
            length=file_range.length,
            content_length=content_length,
        )

    def _find_block_indexes(self, file: int, start: int, end: int) -> range:
        """Return the indexes of the blocks of `file` that overlap the bytes `start` to `end`."""
        offsets = self._get_block_offsets(file)
        return range(
            bisect_right(offsets, start) - 1, min(bisect_left(offsets, end), len(offsets) - 1)
        )

    def _get_block_offsets(self, file: int) -> list[int]:
        """Return the offset of each block, and of the last one's end."""
        if file not in self._block_offsets:
            lengths = (block.length for block in self._plan.files[file].blocks)
            self._block_offsets[file] = list(accumulate(lengths, initial=0))
        return self._block_offsets[file]
