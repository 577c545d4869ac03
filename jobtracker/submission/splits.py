"""Computation of input splits, and their grouping into map tasks.

Split boundaries determine the part files and what one mapper process reads, so they depend only on
the job's inputs and settings, never on the cluster's slots. The same holds for task boundaries in a
job with a combiner, since they determine what it reads.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice, pairwise
from math import ceil
from typing import NamedTuple

from ...protos.generated.job_pb2 import Input, JobSpec

MIB = 1 << 20
DEFAULT_MAPS = 2  # Hadoop's.
SPLIT_SLOP = 1.1  # Hadoop lets a file's last split be this much larger than the others.
MIN_SPLITTABLE_BYTES = 16 * MIB
HEADER_SUFFIXES = (".csv", ".tsv")
TARGET_TASK_COUNT = 64  # The largest slot count that the default sizes are designed to fill.
SMALL_SPLIT_BYTES = 16 * MIB  # Below this, a task's fixed cost of about 10 ms starts to matter.
# Splits shrink towards the end of the input, so that slots finish together. For each pair, a split
# is at most the remaining bytes / divisor, but that bound is never below the minimum bytes. The
# first pair balances dozens of slots, and the second a few.
TAPERS = ((32, 16 * MIB), (4, 4 * MIB))
FINEST_DIVISOR = 256  # Nor is that bound below the total bytes / this.
# A compressed file's split is at most the total bytes / the first divisor, and the remaining bytes
# / the second. Splits are few, since each slot that takes one must decode the content before it.
COMPRESSED_DIVISORS = (8, 3)
BZIP2_DIVISORS = (32, 8)  # Its splits start decoding at their own first block.
MIN_CONTENT_BYTES = 4 * MIB  # Of a compressed file's split, after decompression.
COMPRESSED_SPLIT_FORMATS = (Input.TEXT, Input.KEY_VALUE, Input.COMBINED_TEXT, Input.XML, Input.AUTO)
COMBINED_BYTES = (16 * MIB, 128 * MIB)
COMBINED_RANGES = 10_000
SPLITS_PER_TASK = 64
TASKS_PER_SLOT = 8
SHARED_TASK_BYTES = 16 * MIB

LINE_END = re.compile(rb"\r\n?|\n")


class InputFile(NamedTuple):
    """The properties of a file that determine its splits."""

    length: int
    block_size: int
    unsplittable: bool
    codec: str | None = None
    content_length: int = 0  # The estimated decompressed length, if there is a `codec`.


class Range(NamedTuple):
    """A byte range of one input file. A split is a list of ranges."""

    file: int  # An index into the input files.
    start: int
    length: int


def has_explicit_size(config: Input) -> bool:
    """Return whether the job sets a map count or a split size."""
    return (
        config.HasField("maps")
        or config.HasField("min_split_bytes")
        or config.HasField("max_split_bytes")
    )


def is_whole_for_header(uri: str, config: Input) -> bool:
    """Return whether `uri` may have a header, and no setting in `config` asks for splits."""
    return uri.lower().endswith(HEADER_SUFFIXES) and not (
        has_explicit_size(config)
        or config.HasField("skip_header_lines")
        or config.HasField("repeat_header_lines")
    )


def can_split_compressed(spec: JobSpec) -> bool:
    """Return whether the job `spec` allows `howdah.input.split.compressed` to take effect.

    Only the last split verifies a file's checksum. If its failure were tolerated, the job would
    commit the corrupt records of the other splits.
    """
    return (
        spec.input.format in COMPRESSED_SPLIT_FORMATS
        and not spec.map_retries.tolerated_failures_percent
    )


def compute_splits(input_files: Sequence[InputFile], config: Input) -> Iterator[list[Range]]:
    """Yield the splits of `input_files` in order. Their ranges cover each file exactly once."""
    ranges = (
        _split_like_hadoop(input_files, config)
        if has_explicit_size(config)
        else _split_tapered(input_files)
    )
    if config.format != Input.COMBINED_TEXT:
        return ([file_range] for file_range in ranges)
    min_bytes, max_bytes = COMBINED_BYTES
    bytes_per_task = sum(input_file.length for input_file in input_files) // TARGET_TASK_COUNT
    return _combine_ranges(
        ranges, config.max_split_bytes or min(max(bytes_per_task, min_bytes), max_bytes)
    )


def _compute_hadoop_split_sizes(input_files: Sequence[InputFile], config: Input) -> list[int]:
    """Return the split size that Hadoop's FileInputFormat would use for each file."""
    goal_bytes = sum(input_file.length for input_file in input_files) // (
        config.maps or DEFAULT_MAPS
    )
    goal_bytes = min(goal_bytes, config.max_split_bytes or goal_bytes)
    return [
        max(config.min_split_bytes, 1, min(goal_bytes, input_file.block_size))
        for input_file in input_files
    ]


def _split_like_hadoop(input_files: Sequence[InputFile], config: Input) -> Iterator[Range]:
    for file, size in enumerate(_compute_hadoop_split_sizes(input_files, config)):
        yield from split_file(file, input_files[file], size)


def split_file(file: int, input_file: InputFile, size: int) -> Iterator[Range]:
    """Yield ranges of `size` bytes for the file with index `file`, then its remainder."""
    start = 0
    while not input_file.unsplittable and (input_file.length - start) / size > SPLIT_SLOP:
        yield Range(file, start, size)
        start += size
    yield Range(file, start, input_file.length - start)


def _split_tapered(input_files: Sequence[InputFile]) -> Iterator[Range]:
    """Subdivide Hadoop's default splits, in the files of 16 MiB or more that Hadoop splits."""
    sizes = _compute_hadoop_split_sizes(input_files, Input())
    indexes_to_split = {
        file
        for file, (length, _, unsplittable, codec, content_length) in enumerate(input_files)
        if not unsplittable
        and (content_length if codec else length) >= MIN_SPLITTABLE_BYTES
        and (codec or length / sizes[file] > SPLIT_SLOP)
    }
    total_bytes = sum(input_file.length for input_file in input_files)
    remaining_bytes = sum(input_files[file].length for file in indexes_to_split)
    for file, input_file in enumerate(input_files):
        if file not in indexes_to_split:
            yield Range(file, 0, input_file.length)
            continue
        if input_file.codec:
            yield from _split_compressed_file(file, input_file, total_bytes, remaining_bytes)
            remaining_bytes -= input_file.length
            continue
        for _, start, length in split_file(file, input_file, sizes[file]):
            end = start + length
            while start < end:
                maximum_bytes = SPLIT_SLOP * _compute_target_bytes(total_bytes, remaining_bytes)
                size = (end - start) // ceil((end - start) / maximum_bytes)
                yield Range(file, start, size)
                start, remaining_bytes = start + size, remaining_bytes - size


def _split_compressed_file(
    file: int, input_file: InputFile, total_bytes: int, remaining_bytes: int
) -> Iterator[Range]:
    """Yield ranges of non-increasing size, when `remaining_bytes` are still to be split.

    The largest splits run first, so these run in order, and a runner's decoder only moves forwards.
    """
    total_divisor, remaining_divisor = (
        BZIP2_DIVISORS if input_file.codec == "bz2" else COMPRESSED_DIVISORS
    )
    minimum_bytes = max(
        total_bytes // TARGET_TASK_COUNT,
        ceil(MIN_CONTENT_BYTES * input_file.length / input_file.content_length),
    )
    sizes = []
    unassigned_bytes = input_file.length
    while unassigned_bytes:
        target_bytes = min(total_bytes // total_divisor, remaining_bytes // remaining_divisor)
        maximum_bytes = SPLIT_SLOP * max(minimum_bytes, target_bytes)
        sizes.append(unassigned_bytes // ceil(unassigned_bytes / maximum_bytes))
        unassigned_bytes -= sizes[-1]
        remaining_bytes -= sizes[-1]
    start = 0
    for size in sorted(sizes, reverse=True):
        yield Range(file, start, size)
        start += size


def _compute_target_bytes(total_bytes: int, remaining_bytes: int) -> int:
    """Return the size of the next split, when `remaining_bytes` are still to be split."""
    return min(
        max(SMALL_SPLIT_BYTES, total_bytes // TARGET_TASK_COUNT),
        *(
            max(remaining_bytes // divisor, minimum_bytes, total_bytes // FINEST_DIVISOR)
            for divisor, minimum_bytes in TAPERS
        ),
    )


def _combine_ranges(ranges: Iterable[Range], target_bytes: int) -> Iterator[list[Range]]:
    """Group consecutive `ranges` into splits of at least `target_bytes`, or COMBINED_RANGES."""
    split: list[Range] = []
    size = 0
    for file_range in ranges:
        split.append(file_range)
        size += file_range.length
        if size >= target_bytes or len(split) == COMBINED_RANGES:
            yield split
            split, size = [], 0
    if split:
        yield split


def split_by_lines(
    file: int, length: int, chunks: Iterable[bytes], line_count: int, header_lines: int = 0
) -> Iterator[Range]:
    """Yield a range for every `line_count` lines. The first also holds `header_lines`."""
    ends = islice(_iter_line_ends(chunks), header_lines + line_count - 1, None, line_count)
    for start, end in pairwise(chain([0], ends, [length])):
        if start < end:
            yield Range(file, start, end - start)


def _iter_line_ends(chunks: Iterable[bytes]) -> Iterator[int]:
    """Yield the offset after each LF, CR or CRLF in `chunks`, which are a file's bytes in order."""

    def iter_ends_by_chunk() -> Iterator[Iterable[int]]:
        offset, pending_cr = 0, b""
        for chunk in chunks:
            text = pending_cr + chunk
            pending_cr = (
                b"\r" if text.endswith(b"\r") else b""
            )  # The next chunk may start with its LF.
            usable_length = len(text) - len(pending_cr)
            yield map(offset.__add__, map(re.Match.end, LINE_END.finditer(text, 0, usable_length)))
            offset += usable_length

    return chain.from_iterable(iter_ends_by_chunk())


def can_share_tasks(spec: JobSpec) -> bool:
    """Return whether a map task of the job `spec` may have several splits."""
    # One line may represent hours of work, and a tolerated failure must drop only one split.
    return spec.input.format != Input.N_LINE and not spec.map_retries.tolerated_failures_percent


def group_into_tasks(split_bytes: Sequence[int], slot_count: int = 0) -> list[int]:
    """Return the index of each task's first split. Adjacent splits share a task's fixed costs.

    `slot_count` is 0 if the grouping could affect the job's output. Otherwise a cluster with few
    slots gets fewer and larger tasks, which shrink towards the end so that slots finish together.
    """
    remaining_bytes = sum(split_bytes)
    task_count = TASKS_PER_SLOT * slot_count or TARGET_TASK_COUNT
    if remaining_bytes >= task_count * MIB:
        task_count = min(task_count, TARGET_TASK_COUNT)
    max_split_count = min(SPLITS_PER_TASK, len(split_bytes) // task_count)
    max_task_bytes = min(TARGET_TASK_COUNT * SHARED_TASK_BYTES, remaining_bytes) // task_count
    taper_divisor = task_count // 3 if task_count < TARGET_TASK_COUNT else 1
    first_splits: list[int] = []
    task_bytes = 0
    for number, size in enumerate(split_bytes):
        task_bytes += size
        if (
            not first_splits
            or number - first_splits[-1] >= max_split_count
            or task_bytes > max(max_task_bytes, MIB)
        ):
            first_splits.append(number)
            task_bytes = size
            max_task_bytes = min(max_task_bytes, remaining_bytes // taper_divisor)
        remaining_bytes -= size
    return first_splits
