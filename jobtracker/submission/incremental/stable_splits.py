"""Splits that do not move when other files are added, or when their own file is appended to."""

import zlib
from collections.abc import Iterator, Sequence

from ....protos.generated.job_pb2 import Input
from ..splits import COMBINED_BYTES, COMBINED_RANGES, InputFile, Range, split_file

MEAN_COMBINED_RANGES = 256  # Of a combined split of tiny files.


def compute_stable_splits(
    input_files: Sequence[InputFile], uris: Sequence[str], config: Input
) -> Iterator[list[Range]]:
    """Yield the splits of `input_files`, cut at their block sizes within the limits in `config`."""
    ranges = (
        file_range
        for index, file in enumerate(input_files)
        for file_range in split_file(index, file, _compute_split_bytes(file, config))
    )
    if config.format == Input.COMBINED_TEXT:
        return _combine_ranges(ranges, uris, config.max_split_bytes or COMBINED_BYTES[0])
    return ([file_range] for file_range in ranges)


def _compute_split_bytes(file: InputFile, config: Input) -> int:
    size_bytes = min(file.block_size, config.max_split_bytes or file.block_size)
    return max(config.min_split_bytes, size_bytes, 1)


def _combine_ranges(
    ranges: Iterator[Range], uris: Sequence[str], target_bytes: int
) -> Iterator[list[Range]]:
    """Group consecutive `ranges` into splits of up to about `target_bytes`.

    A split also ends after a range that the hash of its file's name selects. As in content-defined
    chunking, a new file then changes only the splits up to the next such range.
    """
    split: list[Range] = []
    size_bytes = 0
    for file_range in ranges:
        split.append(file_range)
        size_bytes += file_range.length
        name_hash = zlib.crc32(uris[file_range.file].rpartition("/")[2].encode()) / 2**32
        is_boundary = name_hash < max(
            1 / MEAN_COMBINED_RANGES, file_range.length / target_bytes / 4
        )
        if is_boundary or size_bytes >= target_bytes or len(split) == COMBINED_RANGES:
            yield split
            split, size_bytes = [], 0
    if split:
        yield split
