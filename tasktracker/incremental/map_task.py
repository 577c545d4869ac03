"""One map attempt of an incremental job: each split is read from the cache or added to it."""

import io
import posixpath
import time
import zlib
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

from xxhash import xxh3_128

from ...common import counter_names as names
from ...common.errors import HowdahError
from ...common.rpc.channel import CHUNK_BYTES
from ...formats.batch.record_batch import RecordBatch
from ...formats.errors import FormatError
from ...protos.generated.shuffle_pb2 import CachedSplit
from ...protos.generated.task_pb2 import AttemptResult, Split
from ..debugging.skipping import RecordSkipper
from ..errors import TaskFailure
from ..local_storage.map_output_cache import (
    CacheEntry,
    MapOutputCache,
    read_chunks,
    seal_entry,
    write_fully,
)
from ..local_storage.map_output_store import MapOutputStore
from ..reporter import Recording
from ..shuffle.map_output_buffer import MAX_SLICED_RUNS, MapOutputBuffer
from ..shuffle.total_order.sampler import create_sampler
from ..task.context import AttemptContext, JobContext
from ..task.map_task import MapRunner, run_combiner
from . import dependencies, record_log
from .task_output import TaskOutput

# Entries are published in batches, as each batch verifies every shipped file. A killed attempt
# loses at most this much completed work.
PUBLISH_INTERVAL_SECONDS = 0.5
# An entry must not depend on the job's split count, so it is sampled as one of this many splits.
SAMPLED_SPLIT_COUNT = 16


def run_incremental_map(
    job: JobContext,
    attempt: AttemptContext,
    skipper: RecordSkipper,
    cache: MapOutputCache,
    store: MapOutputStore,
) -> AttemptResult:
    """Run `attempt` with `cache`, and return its result. Output for reducers goes to `store`."""
    with closing(_IncrementalMap(job, attempt, skipper, cache)) as task:
        for split in attempt.input.splits:
            task.process_split(split)
    attempt.verify_inputs()
    result = AttemptResult(manifest=attempt.output.build_manifest(), cached_bytes=task.cached_bytes)
    attempt.reporter.complete_result(result)
    if attempt.spec.reduces:
        output = task.output
        result.digest = output.digest.digest()
        if output.index.HasField("fences"):
            result.key_sample.CopyFrom(output.key_sample)
        output.index.result.CopyFrom(result)
        output.index.result.stderr = b""
        store.add_output(output.path, output.index)
    return result


class _IncrementalMap:
    """Processes the splits of `attempt` in order. A failure to cache one is not an error."""

    def __init__(
        self,
        job: JobContext,
        attempt: AttemptContext,
        skipper: RecordSkipper,
        cache: MapOutputCache,
    ) -> None:
        self._job, self._attempt, self._skipper, self._cache = job, attempt, skipper, cache
        self._spec, self._reporter = attempt.spec, attempt.reporter
        self._mapper = MapRunner(attempt, prefetch=False)
        self._dependencies = dependencies.get_worker_dependencies(job)
        self._worker_digest = self._dependencies.compute_digest()
        self._script_monitor = dependencies.ScriptMonitor(
            self._spec.incremental.reducer_script, self._dependencies.source
        )
        attempt.on_localized = self._script_monitor.watch_directory
        self.output = TaskOutput(
            attempt.scratch_directory / "runs", len(attempt.input.splits) == 1, attempt.split_count
        )
        self.cached_bytes = 0
        self._side_files: dict[bytes, int] = {}  # The lengths of those that earlier splits wrote.
        self._unpublished: list[tuple[Split, Path]] = []
        self._published_at = time.monotonic()
        self._is_cacheable = True  # Of the split that is being mapped.

    def process_split(self, split: Split) -> None:
        self._attempt.input.start_range(split.ranges[0])
        is_reused = False
        if entry := self._cache.open_entry(split.cache_key):
            with entry.file:
                if is_reused := self._is_current(split, entry.metadata):
                    self._reuse_split(split, entry)
        if not is_reused:
            self._map_split(split)
        self._reporter.increment_counter(names.JOB_GROUP, names.REUSED_SPLITS, int(is_reused))

    def close(self) -> None:
        """Publish the completed splits, even if a later one has failed."""
        self._publish_entries()
        self._script_monitor.close()
        self.output.close()

    # A hit.

    def _is_current(self, split: Split, metadata: CachedSplit) -> bool:
        """Return whether mapping `split` now would give the entry that `metadata` describes."""
        spec = self._spec
        skip_limit = spec.bad_records.max_skipped_per_split if spec.map_retries.skips_records else 0
        return (
            metadata.worker_digest == self._worker_digest
            and metadata.reducer_script_version in (b"", spec.incremental.reducer_script_version)
            and metadata.skipped_record_count <= skip_limit
            and (not metadata.side_files or metadata.split_number == split.number)
            and not any(file.path in self._side_files for file in metadata.side_files)
            and dependencies.matches_read_extents(split, metadata)
        )

    def _reuse_split(self, split: Split, entry: CacheEntry) -> None:
        metadata, reporter = entry.metadata, self._reporter
        offset = metadata.output_bytes
        if metadata.skipped_record_count:
            with open(self._skipper.get_local_path(split.number), "wb") as records:
                records.writelines(read_chunks(entry.file, offset, metadata.skipped_bytes))
            self._skipper.publish_records(split.number)
            self._side_files = self._attempt.output.list_side_files()
            offset += metadata.skipped_bytes
        for side_file in metadata.side_files:
            with self._attempt.output.create_side_file(side_file.path) as writer:
                for chunk in read_chunks(entry.file, offset, side_file.length):
                    writer.write(chunk)
            self._side_files[side_file.path] = side_file.length
            offset += side_file.length
        for counter in metadata.result.counters:
            reporter.increment_counter(
                counter.group, counter.name, names.get_counter_value(counter)
            )
        for warning in metadata.result.warnings:
            reporter.add_warning(warning)
        if self._spec.reduces:
            self._add_runs(split, entry)
        else:
            self._write_part(split, record_log.read_batches(entry.file, metadata.output_bytes))
        self._mapper.skip_split(split)

    # A miss.

    def _map_split(self, split: Split) -> None:
        attempt, recording = self._attempt, self._reporter.start_recording()
        self._is_cacheable = dependencies.has_reliable_version(split)
        self._skipper.skip_bad_records([split])
        if split.number in attempt.skipped_offsets:  # The skipped records may be a side file.
            self._side_files = attempt.output.list_side_files()
        metadata = CachedSplit(worker_digest=self._worker_digest, split_number=split.number)
        path = attempt.scratch_directory / f"split-{split.number}"
        with io.FileIO(path, "w+") as file:
            if self._spec.reduces:
                self._sort_split(split, file, metadata)
            else:
                with self._mapper.map_split(split) as batches:
                    self._write_part(split, self._log_batches(batches, file))
            metadata.output_bytes = file.tell()
            if self._spec.reduces:
                self._add_runs(split, CacheEntry(str(path), file, metadata))
            self._describe_split(split, recording, metadata)
            try:
                self._append_files(split, file, metadata)
                seal_entry(split.cache_key, file, metadata)
            except (OSError, HowdahError):
                self._is_cacheable = False
        if self._is_cacheable:
            self._unpublished.append((split, path))
        else:
            path.unlink()
        if time.monotonic() >= self._published_at + PUBLISH_INTERVAL_SECONDS:
            self._publish_entries()

    def _sort_split(self, split: Split, file: io.FileIO, metadata: CachedSplit) -> None:
        """Write the runs of `split` to `file`, and describe them in `metadata`."""
        spec, first = self._spec, split.ranges[0]
        self._mapper.digest = xxh3_128()
        sampler = create_sampler(spec, SAMPLED_SPLIT_COUNT)
        # Unlike the split's number, this does not change when another file is added.
        seed = zlib.crc32(f"{posixpath.basename(first.file.uri)}:{first.start}".encode())
        input_bytes = sum(file_range.length for file_range in split.ranges)
        combine = partial(run_combiner, self._attempt)
        # With that map count no spill is sliced, so later jobs have the fewest runs to merge.
        with MapOutputBuffer(
            spec, self._reporter, combine, file.fileno(), MAX_SLICED_RUNS, input_bytes
        ) as buffer:
            with self._mapper.map_split(split) as batches:
                for batch in sampler.sample_split(seed, batches) if sampler else batches:
                    buffer.add_batch(batch)
            metadata.index.CopyFrom(buffer.finish_runs())
        metadata.result.digest = self._mapper.digest.digest()
        if sampler:
            metadata.result.key_sample.CopyFrom(sampler.sample)

    def _log_batches(
        self, batches: Iterable[RecordBatch], file: io.FileIO
    ) -> Iterator[RecordBatch]:
        """Yield `batches`, and write them to `file` for as long as they fit in the cache."""
        for batch in batches:
            if self._is_cacheable:
                try:
                    record_log.write_batch(file, batch)
                    self._is_cacheable = file.tell() <= self._cache.limit_bytes
                except OSError:
                    self._is_cacheable = False
                if not self._is_cacheable:
                    file.truncate(file.seek(0))
            yield batch

    def _describe_split(self, split: Split, recording: Recording, metadata: CachedSplit) -> None:
        """Add the counters, the warnings and the observed dependencies of `split` to `metadata`."""
        for (group, name), value in recording.counters.items():
            if self._spec.reduces or not _is_part_counter(group, name):
                metadata.result.counters.append(names.build_counter(group, name, value))
        metadata.result.warnings.extend(recording.warnings)
        metadata.skipped_record_count = (
            len(self._attempt.skipped_offsets.get(split.number, ())) // 2
        )
        metadata.read_extents.extend(dependencies.build_read_extents(split, self._mapper.read_ends))
        if self._script_monitor.was_read():
            metadata.reducer_script_version = self._spec.incremental.reducer_script_version

    def _append_files(self, split: Split, file: io.FileIO, metadata: CachedSplit) -> None:
        """Append the skipped records and the side files of `split` to `file`."""
        output = self._attempt.output
        if metadata.skipped_record_count:
            with io.FileIO(self._skipper.get_local_path(split.number)) as records:
                metadata.skipped_bytes = _copy_file(records, file)
        if not (self._spec.mapper.HasField("command") or self._spec.combiner.HasField("command")):
            return
        earlier, self._side_files = self._side_files, output.list_side_files()
        if not earlier.items() <= self._side_files.items():  # It changed another split's file.
            self._is_cacheable = False
        for path in sorted(self._side_files.keys() - earlier.keys()) if self._is_cacheable else ():
            with output.open_side_file(path) as source:
                metadata.side_files.add(path=path, length=_copy_file(source, file))

    def _publish_entries(self) -> None:
        """Move the completed splits to the cache, unless something that they read has changed."""
        completed, self._unpublished = self._unpublished, []
        self._published_at = time.monotonic()
        if (
            not completed
            or self._job.localizer.has_modified_files()
            or self._dependencies.compute_digest() != self._worker_digest
        ):
            return
        for split, path in completed:
            with suppress(OSError, HowdahError):
                for file_range in split.ranges:
                    self._job.verify_pinned(file_range.file)
                self.cached_bytes += self._cache.add_entry(split.cache_key, path)

    # The attempt's output.

    def _add_runs(self, split: Split, entry: CacheEntry) -> None:
        try:
            self.output.add_split(entry)
        except FormatError as error:
            raise TaskFailure(f"{split.ranges[0].file.uri}: {error}", non_retryable=True) from None

    def _write_part(self, split: Split, batches: Iterable[RecordBatch]) -> None:
        attempt = self._attempt
        layout, is_last = attempt.infer_output_layout("mapper"), split is attempt.input.splits[-1]
        record_count = attempt.output.write_part(split.number, batches, layout, is_last)
        self._reporter.increment_task_counter(names.MAP_OUTPUT_RECORDS, record_count)


def _is_part_counter(group: str, name: str) -> bool:
    """Return whether writing a part increments the counter, as it does again on a hit."""
    return (
        group == names.OUTPUT_GROUP
        or (group, name) == (names.FRAMEWORK_GROUP, names.MAP_OUTPUT_RECORDS)
        or (group == names.FILE_SYSTEM_GROUP and name.endswith("written"))
    )


def _copy_file(source: io.RawIOBase, target: io.FileIO) -> int:
    """Append the content of `source` to `target`, and return its length."""
    start = target.tell()
    while chunk := source.read(CHUNK_BYTES):
        write_fully(target, chunk)
    return target.tell() - start
