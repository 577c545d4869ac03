"""Planning: validate a submitted JobSpec, pin the files that it reads, and compute its splits.

All of this blocks on the NameNode, so it runs in a thread.
"""

import errno
import os
import shlex
import sys
from collections import Counter
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from functools import partial
from itertools import islice
from typing import TypeVar

from ...client.connection import Connection
from ...client.fs.base import FileStatus, FileSystem
from ...common import globs, paths
from ...common.conf import keys
from ...common.conf.keys import MAX_REDUCES
from ...common.errors import UsageError
from ...common.routed_paths import check_trailing_legs
from ...common.rpc.channel import CHUNK_BYTES
from ...formats.errors import FormatError
from ...protos.generated.files_pb2 import PinnedFile
from ...protos.generated.job_pb2 import Input, JobSpec, Priority
from ...protos.generated.journal_pb2 import StoredPlan
from ..commit.registry import get_committer_class
from . import splits
from .content_length import estimate_content_length
from .incremental.reuse import CacheContext, plan_reuse
from .incremental.stable_splits import compute_stable_splits
from .input_listing import JobRejectedError, list_input
from .input_probe import ARCHIVE, get_encoding, probe_input_files
from .overwrite_guard import OverwriteGuard, check_existing_output
from .table_splits import TABLE_FORMATS, plan_table_input

MAX_INPUT_FILES = 1_000_000
MAX_SPLITS = 1_000_000
MAX_FILES_WITHOUT_RECORDS = 1000  # That a sample can pass over, besides files of no bytes.

Item = TypeVar("Item")
LocatedFile = tuple[FileSystem, FileStatus]


def plan_job(
    connection: Connection,
    job_id: str,
    submitted: JobSpec,
    slot_count: int = 0,
    cache_context: CacheContext | None = None,
) -> StoredPlan:
    """Return the plan for `submitted`. The NameNode may hold `job_id` even if this raises.

    `slot_count`, if known, affects how small splits share tasks, and never the job's output.
    An incremental job also needs `cache_context`.
    """
    plan = StoredPlan(spec=submitted)
    spec = plan.spec
    _check_spec(spec)
    if spec.input.sample_records:  # A sample reads only part of a split.
        spec.ClearField("incremental")
    plan.staging_directory = _check_output(connection, job_id, spec)
    inputs = _collect_with_limit(
        MAX_INPUT_FILES, _iter_input_files(connection, spec), "input files. Run it on part of them"
    )
    cache_files = [file.stored for file in spec.files if file.HasField("stored")]
    located = inputs + [_find_cache_file(connection, file.uri) for file in cache_files]
    if spec.output.mode:
        OverwriteGuard(connection, spec).check_inputs((fs, file.path) for fs, file in located)
    pinned = _pin_files(connection, job_id, located)
    plan.files.extend(pinned[: len(inputs)])
    for file, pinned_file in zip(cache_files, pinned[len(inputs) :], strict=True):
        file.CopyFrom(pinned_file)
    if leg_count := spec.output.routing.trailing_legs:
        check_trailing_legs((file.uri for file in plan.files), leg_count)
    _plan_maps(plan, [fs for fs, _ in inputs], slot_count)
    spec.properties[keys.JOB_MAPS] = b"%d" % len(plan.splits)
    if cache_context and spec.HasField("incremental"):
        plan_reuse(plan, cache_context, slot_count)
    return plan


def _check_spec(spec: JobSpec) -> None:
    """Raise UsageError if a value in `spec` is out of range."""
    if spec.reduces > MAX_REDUCES:
        raise UsageError(f"A job may have {MAX_REDUCES:,} reducers, not {spec.reduces:,}.")
    if spec.priority not in Priority.values():
        raise UsageError(f"There is no priority {spec.priority}. Use one of {Priority.keys()}.")
    if spec.input.format == Input.N_LINE and not spec.input.lines_per_map:
        raise UsageError("The number of lines for each map must be at least 1.")
    if spec.input.format == Input.FIXED_LENGTH and not spec.input.record_bytes:
        raise UsageError("The length of a fixed-length record must be at least 1.")


def _resolve_shared_path(connection: Connection, spec: JobSpec, uri: str) -> tuple[FileSystem, str]:
    """Return the file system and path of `uri`. Reject a path that workers may not share."""
    fs, path = connection.resolve(uri)
    declared = spec.properties.get(keys.LOCAL_FILES_SHARED, b"").strip().lower() == b"true"
    shared = (
        connection.cluster.is_local
        or declared
        or connection.properties.get_bool(keys.LOCAL_FILES_SHARED)
    )
    if not (fs.is_shared or shared):
        raise JobRejectedError(
            f"{uri} is on one machine, and this cluster may have several. Use a path on the "
            "cluster (hdfs dfs -put copies files there), or add "
            f"-D {keys.LOCAL_FILES_SHARED}=true if the JobTracker and every worker "
            "see the same files under that path."
        )
    return fs, path


def _check_output(connection: Connection, job_id: str, spec: JobSpec) -> str:
    """Verify that the output of `spec` can be created, and return the plan's staging directory."""
    fs, path = _resolve_shared_path(connection, spec, spec.output.uri)
    fs.check_path(path)
    if spec.output.mode:
        OverwriteGuard(connection, spec).check_homes()
        # A symbolic link stays, and the directory that it names now is the one that is replaced.
        if (target := fs.resolve_links(path)) != path:
            path, spec.output.uri = target, fs.get_stored_uri(target)
        if fs.exists(path):
            directory = check_existing_output(fs, path, spec.output)
            return get_committer_class(fs.scheme).choose_staging_directory(directory, job_id)
    if fs.exists(path):
        hint = _build_existing_output_hint(path if fs is connection.files else fs.uri + path, spec)
        raise JobRejectedError(
            f"Output directory {fs.uri}{path} already exists\n{hint}", errno.EEXIST
        )
    ancestor_path = paths.get_parent(path)
    while (ancestor := fs.find(ancestor_path)) is None:
        ancestor_path = paths.get_parent(ancestor_path)
    if not ancestor.is_dir:
        raise JobRejectedError(
            f"Parent path is not a directory: {fs.uri}{ancestor_path}. Choose another output."
        )
    # Without this check the job would fail only at its commit.
    fs.check_writable(ancestor_path)
    return get_committer_class(fs.scheme).choose_staging_directory(ancestor_path, job_id)


def _build_existing_output_hint(output: str, spec: JobSpec) -> str:
    """Return the fix for an `output` that exists.

    Users run the suggested command unread, so it is never suggested for a root or a home directory,
    and comes with a warning if it would remove the job's input.
    """
    if paths.split_uri(output).path in (
        "/",
        paths.get_user_home(spec.user),
        os.path.expanduser("~"),
    ):
        return f"Name a new directory, such as {paths.join(output, 'output')}"
    output_prefix = globs.escape_glob(spec.output.uri) + "/"
    contains_input = any(f"{pattern}/".startswith(output_prefix) for pattern in spec.input.patterns)
    caution = "It holds this job's input! " if contains_input else ""
    command = f"hdfs dfs -rm -r {shlex.quote(globs.escape_glob(output))}"
    return f"{caution}Choose another, or remove it with: {command}"


def _iter_input_files(connection: Connection, spec: JobSpec) -> Iterator[LocatedFile]:
    """Yield each file that the input patterns of `spec` select, with its file system."""
    for uri in spec.input.patterns:
        fs, pattern = _resolve_shared_path(connection, spec, uri)
        for status in list_input(fs, pattern, spec.input.subdirectory_policy):
            # A pipe or a device has no length, so it would be read as an empty file.
            if not fs.is_regular_file(status):
                raise JobRejectedError(
                    f"Not a file: {fs.uri}{status.path}\n"
                    "A job cannot read a pipe, a device or a broken link. Save the data in a file."
                )
            yield fs, status


def _find_cache_file(connection: Connection, uri: str) -> LocatedFile:
    """Return the distributed cache file at `uri`, with its file system."""
    fs, path = connection.resolve(uri)
    status = fs.find(path)
    if status is None:
        raise UsageError(f"File {fs.uri}{path} does not exist, so it cannot go with the job.")
    if status.is_dir:
        raise UsageError(
            f"{fs.uri}{path} is a directory. Archive it, and pass that with -archives."
        )
    return fs, status


def _pin_files(
    connection: Connection, job_id: str, files: Sequence[LocatedFile]
) -> list[PinnedFile]:
    """Pin `files` for `job_id`, with one call per file system, and return them in order."""
    # The NameNode is called even if it has no input file, since that call also holds the job.
    statuses_by_fs: dict[FileSystem, list[FileStatus]] = {connection.files: []}
    for fs, status in files:
        statuses_by_fs.setdefault(fs, []).append(status)
    pinned = {fs: iter(fs.pin_files(job_id, statuses)) for fs, statuses in statuses_by_fs.items()}
    return [next(pinned[fs]) for fs, _ in files]


def _plan_maps(plan: StoredPlan, filesystems: Sequence[FileSystem], slot_count: int) -> None:
    """Add the splits and map tasks to `plan`. `filesystems` has one entry per input file."""
    is_sample = bool(plan.spec.input.sample_records)
    split_ranges = (_split_for_sample if is_sample else _split_input_files)(plan, filesystems)
    for index in set(plan.content_lengths).difference(_find_split_files(split_ranges)):
        del plan.content_lengths[index]
    for ranges in split_ranges:
        plan.splits.add(ranges=[StoredPlan.Range(**file_range._asdict()) for file_range in ranges])
    if is_sample:  # One task counts the records of all splits.
        plan.first_splits.extend([0] if split_ranges else [])
    elif not splits.can_share_tasks(plan.spec):
        plan.first_splits.extend(range(len(split_ranges)))
    else:
        sizes = [sum(file_range.length for file_range in ranges) for ranges in split_ranges]
        slot_count = 0 if plan.spec.HasField("combiner") else slot_count
        plan.first_splits.extend(splits.group_into_tasks(sizes, slot_count))


def _split_for_sample(
    plan: StoredPlan, filesystems: Sequence[FileSystem]
) -> list[list[splits.Range]]:
    """Return the first splits of the input, of which the task reads as many as the sample needs."""
    config = plan.spec.input
    files = [splits.InputFile(file.length, file.block_size, True) for file in plan.files]
    candidates: Iterable[list[splits.Range]] = (
        [splits.Range(index, 0, file.length)] for index, file in enumerate(files)
    )
    file_count = min(len(files), config.sample_records + MAX_FILES_WITHOUT_RECORDS)
    probe_input_files(plan, filesystems, range(file_count if config.format == Input.N_LINE else 0))
    if config.format == Input.N_LINE:
        files = [
            file._replace(unsplittable=index >= file_count or bool(get_encoding(plan, index)))
            for index, file in enumerate(files)
        ]
        candidates = _compute_line_splits(plan, filesystems, files)
    elif config.format == Input.COMBINED_TEXT and not plan.spec.output.routing.trailing_legs:
        candidates = splits.compute_splits(files, config)
    elif config.format in TABLE_FORMATS:
        candidates = plan_table_input(plan, filesystems, list(candidates))
    if config.format != Input.WHOLE_FILE:  # There, an empty file is a record.
        candidates = (ranges for ranges in candidates if any(item.length for item in ranges))
    return list(
        islice(candidates, min(config.sample_records + MAX_FILES_WITHOUT_RECORDS, MAX_SPLITS))
    )


def _split_input_files(
    plan: StoredPlan, filesystems: Sequence[FileSystem]
) -> list[list[splits.Range]]:
    """Return the ranges of each split, once the files that they would divide are identified."""
    config = plan.spec.input
    if config.format == Input.N_LINE:  # It reads every file anyway.
        probe_input_files(plan, filesystems, range(len(plan.files)))
        return _compute_splits(plan, filesystems)
    if config.format in TABLE_FORMATS:
        return plan_table_input(plan, filesystems, _compute_splits(plan, filesystems))
    splits_compressed = config.split_compressed and splits.can_split_compressed(plan.spec)
    split_ranges = _compute_splits(plan, filesystems)
    candidates = set(_find_split_files(split_ranges))
    if splits_compressed:
        candidates.update(_find_split_files(_compute_splits_as_if_compressed(plan)))
    probe_input_files(plan, filesystems, candidates)
    if splits_compressed:
        _estimate_content_lengths(plan, filesystems, candidates)
    elif candidates.isdisjoint(plan.encodings):
        return split_ranges
    return _compute_splits(plan, filesystems)


def _compute_splits_as_if_compressed(plan: StoredPlan) -> list[list[splits.Range]]:
    """Return the finest splits that the files could get, whatever their codecs and contents."""
    input_files = [
        splits.InputFile(file.length, file.block_size, not file.length, "bz2", sys.maxsize)
        for file in plan.files
    ]
    return list(islice(_split_by_size(plan, input_files), MAX_SPLITS + 1))


def _split_by_size(
    plan: StoredPlan, input_files: Sequence[splits.InputFile]
) -> Iterator[list[splits.Range]]:
    if plan.spec.HasField("incremental"):
        uris = [file.uri for file in plan.files]
        return compute_stable_splits(input_files, uris, plan.spec.input)
    return splits.compute_splits(input_files, plan.spec.input)


def _estimate_content_lengths(
    plan: StoredPlan, filesystems: Sequence[FileSystem], indexes: Iterable[int]
) -> None:
    """Set `plan.content_lengths` for each of the files `indexes` that has a splittable codec."""
    for index in indexes:
        if (codec := get_encoding(plan, index)) in ("", ARCHIVE):
            continue
        file = plan.files[index]
        # A corrupt file is not split, and its map task reports the error.
        with filesystems[index].open_pinned(file) as reader, suppress(FormatError):
            plan.content_lengths[index] = estimate_content_length(reader, file.length, codec)


def _find_split_files(split_ranges: Iterable[Sequence[splits.Range]]) -> list[int]:
    """Return the indexes of the files that have several ranges."""
    range_counts = Counter(file_range.file for ranges in split_ranges for file_range in ranges)
    return [index for index, range_count in range_counts.items() if range_count > 1]


def _compute_splits(
    plan: StoredPlan, filesystems: Sequence[FileSystem]
) -> list[list[splits.Range]]:
    """Return the ranges of each split, by size or, for NLineInputFormat, by line count."""
    if plan.spec.output.routing.trailing_legs:  # Each input file has one output file.
        return [[splits.Range(index, 0, file.length)] for index, file in enumerate(plan.files)]
    config = plan.spec.input
    by_lines = config.format == Input.N_LINE  # Its line count is a split size.
    input_files = [
        splits.InputFile(
            file.length,
            file.block_size,
            content_length=(content_length := plan.content_lengths.get(index, 0)),
            codec=(codec := get_encoding(plan, index) or None),
            unsplittable=bool(codec and not content_length)
            or config.format == Input.WHOLE_FILE
            or (not by_lines and splits.is_whole_for_header(file.uri, config)),
        )
        for index, file in enumerate(plan.files)
    ]
    split_ranges = (
        _compute_line_splits(plan, filesystems, input_files)
        if by_lines
        else _split_by_size(plan, input_files)
    )
    return _collect_with_limit(MAX_SPLITS, split_ranges, "splits. Ask for larger ones")


def _compute_line_splits(
    plan: StoredPlan, filesystems: Sequence[FileSystem], input_files: Sequence[splits.InputFile]
) -> Iterator[list[splits.Range]]:
    """Yield the splits of NLineInputFormat, which requires reading each splittable file."""
    lines_per_map, header_line_count = (
        plan.spec.input.lines_per_map,
        plan.spec.input.skip_header_lines + plan.spec.input.repeat_header_lines,
    )
    for index, (fs, file) in enumerate(zip(filesystems, plan.files, strict=True)):
        if input_files[index].unsplittable:
            yield [splits.Range(index, 0, file.length)]
            continue
        with closing(_read_chunks(fs, file)) as chunks:
            yield from (
                [file_range]
                for file_range in splits.split_by_lines(
                    index, file.length, chunks, lines_per_map, header_line_count
                )
            )


def _read_chunks(fs: FileSystem, file: PinnedFile) -> Generator[bytes, None, None]:
    with fs.open_pinned(file) as reader:
        yield from iter(partial(reader.read, CHUNK_BYTES), b"")


def _collect_with_limit(limit: int, items: Iterable[Item], message_suffix: str) -> list[Item]:
    """Return `items` as a list, or raise JobRejectedError as soon as there are over `limit`."""
    collected = list(islice(items, limit + 1))
    if len(collected) > limit:
        raise JobRejectedError(f"The job has more than {limit:,} {message_suffix}.")
    return collected
