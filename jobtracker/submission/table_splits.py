"""Planning for Parquet and ORC input: partition columns, and splits at row groups or stripes."""

from bisect import bisect_left
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, groupby, pairwise

from ...client.fs.base import FileSystem
from ...formats.errors import FormatError
from ...formats.tables.partitions import infer_partition_columns
from ...protos.generated.job_pb2 import Input
from ...protos.generated.journal_pb2 import StoredPlan
from .splits import Range

TABLE_FORMATS = (Input.PARQUET, Input.ORC)
MAX_THREADS = 16


def plan_table_input(
    plan: StoredPlan, filesystems: Sequence[FileSystem], split_ranges: list[list[Range]]
) -> list[list[Range]]:
    """Set the partition columns of `plan`, and return `split_ranges` aligned to row groups.

    Only the footers of files that have several ranges are read.
    """
    config = plan.spec.input
    del config.partition_columns[:]
    for name, is_integer in infer_partition_columns(file.uri for file in plan.files).items():
        config.partition_columns.add(name=name, is_integer=is_integer)

    def align_file(ranges: list[Range]) -> list[Range]:
        from ...formats.tables.footers import list_row_group_offsets, list_stripe_offsets

        list_offsets = list_stripe_offsets if config.format == Input.ORC else list_row_group_offsets
        pinned = plan.files[ranges[0].file]
        with filesystems[ranges[0].file].open_pinned(pinned) as file:
            try:
                return align_ranges(ranges, list_offsets(file, pinned.length))
            except FormatError:  # The file stays whole, and its map task reports any corruption.
                return align_ranges(ranges, [])

    all_ranges = chain.from_iterable(split_ranges)
    by_file = [list(ranges) for _, ranges in groupby(all_ranges, lambda item: item.file)]
    with ThreadPoolExecutor(MAX_THREADS) as pool:
        aligned = pool.map(align_file, [ranges for ranges in by_file if len(ranges) > 1])
        return [
            [file_range]
            for ranges in by_file
            for file_range in (next(aligned) if len(ranges) > 1 else ranges)
        ]


def align_ranges(ranges: Sequence[Range], offsets: Sequence[int]) -> list[Range]:
    """Move each cut between one file's `ranges` to the nearest of its row groups' `offsets`."""
    length = ranges[-1].start + ranges[-1].length
    boundaries = [0, *sorted({offset for offset in offsets if 0 < offset < length})[1:], length]
    cuts = {0, length}
    for file_range in ranges[1:]:
        index = bisect_left(boundaries, file_range.start)
        before, after = boundaries[index - 1 : index + 1]
        cuts.add(before if file_range.start - before < after - file_range.start else after)
    return [Range(ranges[0].file, start, end - start) for start, end in pairwise(sorted(cuts))]
