"""Reads Hadoop's partition file: a SequenceFile whose keys are the split points."""

import io
from itertools import pairwise
from typing import cast

from ....formats.batch.column import Column
from ....formats.errors import FormatError
from ....formats.io.split_reader import SplitReader
from ....formats.sequence_file.reader import read_records
from ....protos.generated.job_pb2 import PartitionFile
from ...errors import TaskFailure
from ..sort.options import SortOptions
from ..sort.partitioners import SplitPoints
from ..sort.sort_keys import encode_partition_keys


def load_split_points(
    file: PartitionFile, options: SortOptions, partition_count: int
) -> SplitPoints:
    """Return the `partition_count` - 1 keys of `file`, encoded for the comparator in `options`."""
    try:
        return _parse_split_points(file.content, options, partition_count)
    except FormatError as error:
        raise TaskFailure(f"Partition file {file.uri}: {error}", non_retryable=True) from None


def _parse_split_points(content: bytes, options: SortOptions, partition_count: int) -> SplitPoints:
    stored_keys: list[bytes] = []
    keys: list[bytes] = []
    key_type = ""
    file = cast(io.RawIOBase, io.BytesIO(content))
    for batch in read_records(SplitReader(file, len(content), 0, len(content))):
        key_type = batch.layout.key_type
        stored_keys += batch.keys.to_column().to_list()
        keys += encode_partition_keys(batch.keys, key_type, options).to_column().to_list()
        if len(keys) >= partition_count:
            break
    if len(keys) != partition_count - 1:
        found = "more" if len(keys) >= partition_count else len(keys)
        raise FormatError(
            f"Wrong number of partitions in keyset: {partition_count} reducers need "
            f"{partition_count - 1} keys, but the file has {found}. Set -numReduceTasks to one "
            "more than its key count."
        )
    if options.sort_ranges and _find_disorder(stored_keys) is None:
        keys.sort()  # The file was written by a job without the comparator.
    if (index := _find_disorder(keys)) is not None:
        raise FormatError(
            f"Split points are out of order: key {index + 1} does not sort after key {index}. "
            "The keys must be distinct and ascending under the job's comparator."
        )
    return SplitPoints(Column.from_strings(keys), key_type)


def _find_disorder(keys: list[bytes]) -> int | None:
    """Return the index of the first of `keys` that is not greater than its predecessor."""
    pairs = enumerate(pairwise(keys), 1)
    return next((index for index, (previous, key) in pairs if key <= previous), None)
