"""One reduce attempt: fetches and merges the map outputs, runs the reducer and writes its part."""

from collections import deque
from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial

from ...common.fingerprints import hash_map_outputs
from ...common.total_order import SPLIT_POINTS_TASK
from ...formats.batch.record_batch import RecordBatch
from ...protos.generated.task_pb2 import AttemptResult
from ..errors import FetchFailure, TaskFailure
from ..lib import dispatch
from ..shuffle.config import ShuffleConfig
from ..shuffle.fetcher import Fetcher, MapEventQueue, ShuffleClient
from ..shuffle.key_statistics import KeyStatistics
from ..shuffle.merger import merge_runs
from ..shuffle.run_file import CorruptRunError, RunSegment
from ..shuffle.total_order.clipping import has_entries
from ..system.heap import trim_heap
from .context import AttemptContext

Batches = Generator[tuple[RecordBatch, float], None, None]  # Each with the fraction merged so far.


def run_reduce(
    attempt: AttemptContext, client: ShuffleClient, map_count: int, map_events: MapEventQueue
) -> AttemptResult:
    """Run `attempt` on the outputs of `map_count` maps, which `map_events` announces."""
    bounds = attempt.partition_bounds
    fetcher = Fetcher(
        client, attempt.id.task, map_events, attempt.reporter, attempt.scratch_directory, bounds
    )
    fetched = fetcher.fetch_outputs(map_count)
    segments = [segment for item in fetched for segment in item.segments]
    attempt.reporter.increment_task_counter("Shuffled Maps ", len(fetched))
    attempt.reporter.increment_task_counter("Merged Map outputs", len(fetched))
    try:
        if bounds is not None and not has_entries(segments):
            segments = []
        with closing(_start_merge(attempt, segments)) as batches:
            attempt.reporter.increment_task_counter(
                "Reduce output records", _run_reducer(attempt, batches, has_input=bool(segments))
            )
    except TaskFailure as failure:
        failure.reread_input = partial(_start_merge, segments=segments)
        raise
    except CorruptRunError as error:
        outputs = [item.output for item in fetched if item.output.task == error.map_task]
        if not outputs:
            raise OSError(str(error)) from None
        raise FetchFailure(f"A map output is corrupt: {error}.", outputs) from None
    attempt.verify_inputs()
    digests = [(output.task, output.digest) for output, _ in fetched]
    if bounds is not None:
        digests.append((SPLIT_POINTS_TASK, bounds.split_points_digest))
    fingerprint = hash_map_outputs(digests)
    return attempt.reporter.complete_result(
        AttemptResult(input_fingerprint=fingerprint, manifest=attempt.output.build_manifest())
    )


def _run_reducer(attempt: AttemptContext, batches: Iterator[RecordBatch], has_input: bool) -> int:
    """Reduce `batches` into the attempt's part, and return the output record count."""
    write_part = partial(
        attempt.output.write_part,
        attempt.id.task,
        empty_layout=attempt.infer_output_layout("reducer"),
    )
    if not attempt.spec.reducer.HasField("command"):
        return write_part(dispatch.run_reducer(attempt.spec.reducer, batches))
    encoded = attempt.commands.get_command("reducer").encode_input(batches)
    chunks = attempt.filter_stdin("reducer", attempt.id.task, encoded)
    with attempt.commands.run_command("reducer", chunks, attempt.id.task) as output:
        if not has_input and attempt.spec.reduces > 1:
            deque(output, maxlen=0)  # As in Hadoop, the part stays empty whatever is printed.
        return write_part(output)


def _start_merge(
    attempt: AttemptContext, segments: list[RunSegment]
) -> Generator[RecordBatch, None, None]:
    """Count the bytes of `segments`, and return their records in key order."""
    total_bytes = sum(segment.end - segment.start for segment in segments)
    attempt.reporter.increment_task_counter("Reduce shuffle bytes", total_bytes)
    attempt.reporter.count_file_bytes("file:", "read", total_bytes)
    config = ShuffleConfig.from_message(attempt.spec.shuffle)
    batches = _merge_segments(attempt, segments, config)
    # A single batch has nothing to overlap with, and a second batch of a huge row is too large.
    has_huge_row = any(segment.buffer_bytes > config.spill_bytes for segment in segments)
    is_prefetched = total_bytes > config.batch_bytes and not has_huge_row
    return _report_progress(attempt, _prefetch_batches(batches) if is_prefetched else batches)


def _report_progress(
    attempt: AttemptContext, batches: Batches
) -> Generator[RecordBatch, None, None]:
    """Yield the records of `batches`. A prefetched batch is not progress until it is taken."""
    with closing(batches):
        for records, fraction in batches:
            attempt.reporter.set_progress((1 + 2 * fraction) / 3)
            yield records


def _merge_segments(
    attempt: AttemptContext, segments: list[RunSegment], config: ShuffleConfig
) -> Batches:
    """Yield the records of `segments` in key order, and report the counters."""
    statistics = KeyStatistics(config.sort)
    for batch in merge_runs(segments, config, str(attempt.scratch_directory / "merged")):
        attempt.reporter.increment_task_counter("Reduce input groups", statistics.add_batch(batch))
        attempt.reporter.increment_task_counter("Reduce input records", batch.record_count)
        attempt.reporter.set_heavy_keys(statistics.list_heavy_keys())
        if len(batch.records.rows.data) > config.batch_bytes:
            trim_heap()
        yield batch.records, batch.fraction


def _prefetch_batches(batches: Batches) -> Batches:
    """Prepare each batch on another thread, while the reducer reads the one before."""
    with closing(batches), ThreadPoolExecutor(1) as executor:
        future = executor.submit(next, batches, None)
        while (batch := future.result()) is not None:
            future = executor.submit(next, batches, None)
            yield batch
