"""Takes a mapper's records, and sorts, combines and spills them while the mapper continues."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager
from typing import Self

import numpy as np

from ...formats.batch.record_batch import BYTES, TEXT, TYPED_BYTES, RecordBatch
from ...formats.kernels.arrays import IntArray
from ...formats.streaming.protocols import frame_as_stream
from ...protos.generated.job_pb2 import JobSpec, StreamFormat, TaskProgram
from ...protos.generated.shuffle_pb2 import MapIndex, RunFormat
from ..reporter import Reporter
from ..system.heap import trim_heap
from ..system.process_tree import kill_descendants
from .config import ShuffleConfig
from .spill import SortBuffer, SpillWriter, sort_for_combiner
from .total_order.partition_file import load_split_points

VINT_STEPS = (128, 1 << 8, 1 << 16, 1 << 24)  # From each, a Text's length takes another byte.
MAX_SLICED_RUNS = 512  # For one reducer, which can merge half as many again in one pass.

# Takes sorted batches, and returns a context that provides the combined ones.
Combiner = Callable[[Iterator[RecordBatch]], AbstractContextManager[Iterator[RecordBatch]]]


class MapOutputBuffer:
    """Writes a map's runs to the file `descriptor`. One full buffer spills while the next fills.

    The map is one of `map_count`, and reads `input_bytes`.
    """

    def __init__(
        self,
        spec: JobSpec,
        reporter: Reporter,
        run_combiner: Combiner,
        descriptor: int,
        map_count: int,
        input_bytes: int,
    ) -> None:
        self._spec, self._reporter, self._run_combiner = spec, reporter, run_combiner
        self._config = ShuffleConfig.from_message(spec.shuffle)
        self._buffer = SortBuffer(self._config.spill_bytes, self._spill_in_background)
        split_points = None
        if spec.shuffle.HasField("partition_file"):
            file = spec.shuffle.partition_file
            split_points = load_split_points(file, self._config.sort, spec.reduces)
        self._writer = SpillWriter(descriptor, self._config, spec.reduces, split_points)
        self._executor = ThreadPoolExecutor(1)
        self._pending_spill: Future[None] | None = None
        self._run_quota = MAX_SLICED_RUNS // max(map_count, 1)
        self._expected_spills = 1 + input_bytes // self._config.spill_bytes

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind and self._pending_spill:
            kill_descendants(os.getpid())  # Do not wait for a combiner.
        self._executor.shutdown()

    def add_batch(self, batch: RecordBatch) -> None:
        self._reporter.increment_task_counter("Map output records", len(batch))
        self._reporter.increment_task_counter("Map output bytes", _measure_serialized_size(batch))
        self._buffer.add_batch(batch)
        if len(batch.rows.content) > self._config.spill_bytes:  # It may not have been copied.
            self._wait_for_spill()

    def finish_runs(self) -> MapIndex:
        """Spill the last records, and return where the runs are."""
        self._wait_for_spill()
        if last := self._buffer.take_batch():
            self._spill_batch(last)
        writer = self._writer
        self._reporter.increment_task_counter("Map output materialized bytes", writer.runs.size)
        self._reporter.count_file_bytes("file:", "written", writer.runs.size)
        return MapIndex(
            partitions=self._spec.reduces,
            run_ends=writer.run_ends,
            fences=writer.runs.fences,
            format=RunFormat(
                **writer.layout._asdict(), max_block_bytes=writer.runs.max_block_bytes
            ),
        )

    def _spill_in_background(self, batch: RecordBatch) -> None:
        self._wait_for_spill()
        self._pending_spill = self._executor.submit(self._spill_batch, batch)

    def _wait_for_spill(self) -> None:
        if self._pending_spill:
            self._pending_spill.result()

    def _spill_batch(self, batch: RecordBatch) -> None:
        trim_heap()
        if not self._spec.HasField("combiner"):
            self._write_runs(batch)
            return
        combined = SortBuffer(self._config.spill_bytes, self._write_runs)
        self._combine_batch(batch, combined)
        if last := combined.take_batch():
            self._write_runs(last)

    def _combine_batch(self, batch: RecordBatch, combined: SortBuffer) -> None:
        self._reporter.increment_task_counter("Combine input records", len(batch))
        framed = _frame_for_program(batch, self._spec.combiner)
        with self._run_combiner(iter([sort_for_combiner(*framed, self._config)])) as output:
            for combined_batch in output:
                self._reporter.increment_task_counter("Combine output records", len(combined_batch))
                combined.add_batch(combined_batch)

    def _write_runs(self, batch: RecordBatch) -> None:
        self._reporter.increment_task_counter("Spilled Records", len(batch))
        unused_runs = self._run_quota - len(self._writer.run_ends) // self._spec.reduces
        max_slices = min(unused_runs, self._run_quota // self._expected_spills)
        self._writer.write_spill(*_frame_for_program(batch, self._spec.reducer), max_slices)


def _frame_for_program(batch: RecordBatch, program: TaskProgram) -> tuple[RecordBatch, bool]:
    """Return `batch`, and whether its rows are now the very bytes that `program` will read."""
    if program.HasField("command"):
        stream = program.command.input
        protocol = StreamFormat.Protocol.Name(stream.protocol)
        if (framed := frame_as_stream(batch, protocol, stream.separator)) is not None:
            return framed, True
    return batch, False


def _measure_serialized_size(batch: RecordBatch) -> int:
    """Return the records' size as Hadoop counts it: each key and value behind its length."""
    layout, lengths = batch.layout, batch.rows.lengths
    framing = len(layout.separator) + len(layout.terminator)
    size = len(batch.rows.content) - framing * len(batch)
    for java_class in (layout.key_type, layout.value_type):
        size += len(batch) * {TEXT: 1, BYTES: 4, TYPED_BYTES: 4}.get(java_class, 0)
    if lengths.max(initial=0) >= VINT_STEPS[0]:
        size += _count_extra_length_bytes(batch.key_lengths, layout.key_type)
        size += _count_extra_length_bytes(lengths - batch.key_lengths - framing, layout.value_type)
    return size


def _count_extra_length_bytes(lengths: IntArray, java_class: str) -> int:
    if java_class != TEXT:
        return 0
    return sum(int(np.count_nonzero(lengths >= step)) for step in VINT_STEPS)
