"""Runs the built-in replacements for Hadoop's Java classes, in the runner's process.

`aggregate` loads Arrow, so it is imported only by a job that uses it.
"""

from collections.abc import Iterator

from ...formats.batch.record_batch import RecordBatch
from ...protos.generated.job_pb2 import TaskProgram
from . import field_selection


def run_mapper(
    program: TaskProgram, batches: Iterator[RecordBatch], ignore_key: bool = True
) -> Iterator[RecordBatch]:
    if program.HasField("field_selection"):
        selection = program.field_selection
        return (field_selection.map_batch(batch, selection, ignore_key) for batch in batches)
    return batches


def run_combiner(program: TaskProgram, batches: Iterator[RecordBatch]) -> Iterator[RecordBatch]:
    if program.builtin == TaskProgram.AGGREGATE:
        from .aggregate import combine_batches

        return combine_batches(batches)
    return run_reducer(program, batches)


def run_reducer(program: TaskProgram, batches: Iterator[RecordBatch]) -> Iterator[RecordBatch]:
    """Reduce `batches`, which are sorted. A key may span several of them."""
    if program.HasField("field_selection"):
        selection = program.field_selection
        return (field_selection.reduce_batch(batch, selection) for batch in batches)
    if program.builtin == TaskProgram.AGGREGATE:
        from .aggregate import reduce_batches

        return reduce_batches(batches)
    return batches
