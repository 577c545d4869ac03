"""Groups routed records by path in bounded memory, with the shuffle's sort and merge."""

from collections.abc import Generator, Iterable, Iterator
from itertools import pairwise
from pathlib import Path

import numpy as np

from ...formats.batch.record_batch import RecordBatch
from ...protos.generated.job_pb2 import Shuffle
from ..shuffle.config import ShuffleConfig
from ..shuffle.merger import merge_runs
from ..shuffle.run_file import CorruptRunError, RunSegment
from ..shuffle.spill import SortBuffer, SpillWriter, sort_for_combiner

BUFFER_BYTES = 8 << 20  # A reducer's merge runs at the same time, and needs its own memory.


def group_by_key(
    batches: Iterable[RecordBatch], scratch_directory: Path, buffer_bytes: int = BUFFER_BYTES
) -> Generator[tuple[bytes, RecordBatch], None, None]:
    """Yield each key of `batches` with its records, in input order, in one or more slices."""
    config = ShuffleConfig.from_message(Shuffle(buffer_bytes=buffer_bytes))
    for batch in _sort_batches(batches, scratch_directory, config):
        starts = np.flatnonzero(batch.keys.find_changes())
        keys = batch.keys.take_rows(starts).to_column()
        for index, (start, stop) in enumerate(pairwise([*starts.tolist(), len(batch)])):
            yield keys[index], batch.slice_rows(start, stop)


def _sort_batches(
    batches: Iterable[RecordBatch], scratch_directory: Path, config: ShuffleConfig
) -> Iterator[RecordBatch]:
    """Yield the records of `batches` in key order. The sort is stable."""
    path = scratch_directory / "routed"
    with open(path, "wb", buffering=0) as file:
        writer = SpillWriter(file.fileno(), config, partition_count=1)
        buffer = SortBuffer(config.spill_bytes, lambda full: writer.write_spill(full, False))
        for batch in batches:
            buffer.add_batch(batch)
        last = buffer.take_batch()
        if len(last) and writer.run_ends:
            writer.write_spill(last, False)
    if len(last) and not writer.run_ends:
        yield sort_for_combiner(last, False, config)
    del last
    segments = [  # With a `map_task`, a merge in several passes does not delete their shared file.
        RunSegment(str(path), start, end, writer.layout, writer.runs.max_block_bytes, map_task=0)
        for start, end in pairwise([0, *writer.run_ends])
    ]
    try:
        yield from (merged.records for merged in merge_runs(segments, config, f"{path}-merged"))
    except CorruptRunError as error:
        raise OSError(str(error)) from None
    path.unlink()
