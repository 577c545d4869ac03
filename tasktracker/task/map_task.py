"""One map attempt: passes each split through the mapper, then to the sort or to a part file."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import TypeVar

from xxhash import xxh3_128

from ...client.fs.base import ReadAheadReader
from ...client.fs.hdfs.input_stream import HdfsInputStream
from ...common.counter_names import INPUT_GROUP
from ...formats.batch.record_batch import RecordBatch
from ...formats.errors import FormatError
from ...formats.file_types import identify_suffix
from ...formats.text.header import MapperHeader
from ...protos.generated.job_pb2 import Input
from ...protos.generated.task_pb2 import AttemptResult, FileRange, Split
from ..errors import TaskFailure
from ..lib import dispatch
from ..local_storage.map_output_store import MapOutputStore
from ..shuffle.map_output_buffer import MapOutputBuffer
from ..shuffle.total_order.sampler import create_sampler
from ..streaming.pipes import FileRegion, InputChunk
from .context import AttemptContext
from .record_reader import RecordReader

MAX_PREFETCHED_FILE_BYTES = 32 << 10

Item = TypeVar("Item")
ItemReader = Callable[[RecordReader], Iterable[Item]]
ProgramOutput = AbstractContextManager[Iterator[RecordBatch]]


def run_map(attempt: AttemptContext, store: MapOutputStore, map_count: int) -> AttemptResult:
    """Run `attempt` and return its result. If the job has reducers, the output goes to `store`."""
    mapper, reporter = MapRunner(attempt), attempt.reporter
    if not attempt.spec.reduces:
        layout = attempt.infer_output_layout("mapper")
        for split in attempt.input.splits:
            with mapper.map_split(split) as output:
                is_last = split is attempt.input.splits[-1]
                record_count = attempt.output.write_part(split.number, output, layout, is_last)
                reporter.increment_task_counter("Map output records", record_count)
        attempt.verify_inputs()
        return reporter.complete_result(AttemptResult(manifest=attempt.output.build_manifest()))
    runs_path = attempt.scratch_directory / "runs"
    sampler = create_sampler(attempt.spec, attempt.split_count)
    with (
        open(runs_path, "wb", buffering=0) as file,
        MapOutputBuffer(
            attempt.spec,
            reporter,
            partial(run_combiner, attempt),
            file.fileno(),
            map_count,
            mapper.total_bytes,
        ) as buffer,
    ):
        for split in attempt.input.splits:
            with mapper.map_split(split) as output:
                for batch in sampler.sample_split(split.number, output) if sampler else output:
                    buffer.add_batch(batch)
        index = buffer.finish_runs()
    attempt.verify_inputs()
    result = reporter.complete_result(
        AttemptResult(manifest=attempt.output.build_manifest(), digest=mapper.digest.digest())
    )
    if sampler:
        result.key_sample.CopyFrom(sampler.sample)
    index.result.CopyFrom(result)
    index.result.stderr = b""
    store.add_output(runs_path, index)
    return result


def run_combiner(attempt: AttemptContext, batches: Iterator[RecordBatch]) -> ProgramOutput:
    if not attempt.spec.combiner.HasField("command"):
        return nullcontext(dispatch.run_combiner(attempt.spec.combiner, batches))
    return _run_combiner_command(attempt, list(batches))


@contextmanager
def _run_combiner_command(
    attempt: AttemptContext, batches: list[RecordBatch]
) -> Iterator[Iterator[RecordBatch]]:
    chunks = attempt.commands.get_command("combiner").encode_input(iter(batches))
    try:
        with attempt.commands.run_command("combiner", chunks, attempt.id.task) as output:
            yield output
    except TaskFailure as failure:
        failure.reread_input = lambda _: iter(batches)
        raise


class MapRunner:
    """Feeds the splits of `attempt` to its mapper, and reports the progress and input counters."""

    def __init__(self, attempt: AttemptContext, *, prefetch: bool = True) -> None:
        self._spec, self._input = attempt.spec, attempt.input
        self._commands, self._reporter = attempt.commands, attempt.reporter
        self.total_bytes = sum(file_range.length for file_range in self._input.iterate_ranges())
        self._completed_bytes = 0
        self._decoder_cache, self._filter_stdin = attempt.decoder_cache, attempt.filter_stdin
        self.digest = xxh3_128()  # Of the command's stdout. A built-in mapper is deterministic.
        self._has_mapper_exited = False
        # By URI and start, for each range on HDFS: the offset up to which its file was read.
        self.read_ends: dict[tuple[str, int], int] = {}
        self._prefetched = self._prefetch_small_files() if prefetch else {}

    def skip_split(self, split: Split) -> None:
        """Report `split` as completed, without reading it."""
        self._completed_bytes += sum(file_range.length for file_range in split.ranges)
        self._report_progress(self._completed_bytes)

    def map_split(self, split: Split) -> ProgramOutput:
        """Return a context that provides the mapper's output for `split`."""
        program = self._spec.mapper
        self._input.start_range(split.ranges[0])
        if program.HasField("command"):
            return self._run_mapper_command(split)
        batches = self._read_split(split, RecordReader.read_batches)
        return nullcontext(dispatch.run_mapper(program, batches, self._spec.input.ignore_key))

    @contextmanager
    def _run_mapper_command(self, split: Split) -> Iterator[Iterator[RecordBatch]]:
        stdin = self._open_stdin(split)
        chunks = self._filter_stdin("mapper", split.number, stdin)
        on_output = self.digest.update if self._spec.reduces else lambda _: None
        with self._commands.run_command("mapper", chunks, split.number, on_output) as output:
            yield output
        # If the mapper stopped reading early, a checksum of what it read may still be ahead.
        self._has_mapper_exited = True
        for _ in stdin:
            pass
        self._has_mapper_exited = False

    def _open_stdin(self, split: Split) -> Iterator[InputChunk]:
        """Yield the chunks of the mapper's stdin for `split`."""
        if (chunks := self._prefetched.pop(split.number, None)) is None:
            yield from self._read_split(split, self._read_stdin)
            return
        self._completed_bytes += split.ranges[0].length
        self._report_progress(self._completed_bytes)
        yield b"".join(chunks)

    def _prefetch_small_files(self) -> dict[int, list[bytes]]:
        """Return the mapper's stdin for each small file, by split number.

        One loop reads them faster than reads between processes do, which evict the CPU's caches.
        """
        if not self._spec.mapper.HasField("command") or self._spec.input.format != Input.TEXT:
            return {}

        def read_plain_file(reader: RecordReader) -> Iterable[InputChunk]:
            return () if reader.is_decoded else self._read_stdin(reader)

        prefetched = {
            split.number: [
                bytes(chunk.data if isinstance(chunk, FileRegion) else chunk)
                for chunk, _ in self._read_range(split.ranges[0], read_plain_file, MapperHeader())
            ]
            for split in self._input.splits
            if len(split.ranges) == 1
            and split.ranges[0].length == split.ranges[0].file.length <= MAX_PREFETCHED_FILE_BYTES
            and not identify_suffix(split.ranges[0].file.uri)
        }
        return {number: chunks for number, chunks in prefetched.items() if chunks}

    def _read_stdin(self, reader: RecordReader) -> Iterator[InputChunk]:
        return reader.read_encoded(self._spec.mapper.command.input)

    def _read_split(self, split: Split, read_items: ItemReader[Item]) -> Iterator[Item]:
        """Yield what `read_items` returns for the reader of each range in `split`."""
        header = MapperHeader()
        for file_range in split.ranges:
            if self._has_mapper_exited and not file_range.content_length:
                continue
            for item, fraction in self._read_range(file_range, read_items, header):
                self._report_progress(self._completed_bytes + fraction * file_range.length)
                yield item
            self._completed_bytes += file_range.length

    def _read_range(
        self, file_range: FileRange, read_items: ItemReader[Item], header: MapperHeader
    ) -> Iterator[tuple[Item, float]]:
        """Yield each result of `read_items`, with the fraction of `file_range` read so far."""
        self._input.start_range(file_range)
        uri = file_range.file.uri
        try:
            with self._input.open_file(file_range.file) as file:
                is_columnar = self._spec.input.format in (Input.PARQUET, Input.ORC)
                if isinstance(file, ReadAheadReader) and not is_columnar:
                    file.expect_range(file_range.start, file_range.start + file_range.length)
                reader = RecordReader(
                    file, file_range, self._spec.input, self._decoder_cache, header
                )
                try:
                    items = iter(read_items(reader))
                    while not self._has_mapper_exited and (item := next(items, None)) is not None:
                        yield item, reader.fraction
                    if self._has_mapper_exited:
                        reader.verify_remainder()
                finally:
                    self._report_statistics(reader, uri)
                    if isinstance(file, HdfsInputStream):
                        self.read_ends[uri, file_range.start] = file.max_read_end
        except FormatError as error:
            raise TaskFailure(f"{uri}: {error}", non_retryable=True) from None

    def _report_progress(self, position: float) -> None:
        self._reporter.set_progress(position / max(self.total_bytes, 1))

    def _report_statistics(self, reader: RecordReader, uri: str) -> None:
        self._reporter.increment_task_counter("Map input records", reader.records_read)
        self._reporter.increment_counter(INPUT_GROUP, "Bytes Read", reader.bytes_read)
        self._reporter.count_file_bytes(uri, "read", reader.bytes_read)
