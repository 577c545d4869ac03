"""Merges a partition's sorted runs, holding one block of each."""

import os
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from ...formats.batch.column import Column
from ...formats.batch.record_batch import RecordBatch
from ...formats.kernels.arrays import BoolArray
from .config import ShuffleConfig
from .run_file import BLOCK_HEADER, RunSegment, RunWriter, read_block
from .sort.entries import LONG_HEADER_BYTES
from .sort.loser_tree import FINISHED, MAX_RUNS, OUTPUT_FULL, build_tree, merge_entries
from .total_order.clipping import read_clipped_block

MIN_ROW_BYTES = 16  # A batch of shorter rows ends before it has `batch_bytes`.


class MergedBatch(NamedTuple):
    """Rows in order. For a command, a row may be several records of one key, or part of one."""

    records: RecordBatch
    is_new_key: BoolArray
    record_count: int  # Of the blocks that were read for it, so only the total is exact.
    fraction: float  # Of the runs that has been merged.


def merge_runs(
    segments: Sequence[RunSegment], config: ShuffleConfig, scratch_prefix: str
) -> Iterator[MergedBatch]:
    """Yield all rows of `segments` in order. Equal keys come in the order of their segments.

    Runs too many to merge at once are first merged, neighbours together, into files whose paths
    start with `scratch_prefix`.
    """
    if not segments:
        return
    for layout in {segment.layout for segment in segments}:
        segments[0].layout.require_same(layout)
    level = 0
    while len(groups := _group_segments(segments, config.merge_bytes)) > 1:
        segments = [
            _merge_to_file(group, config, f"{scratch_prefix}-{level}-{number}")
            for number, group in enumerate(groups)
        ]
        level += 1
    batches = _RunMerger(segments, config).iterate_batches(config.batch_bytes, keep_headers=False)
    yield from _flag_key_changes(batches) if config.sort.sort_values else batches


def _group_segments(segments: Sequence[RunSegment], limit_bytes: int) -> list[list[RunSegment]]:
    groups: list[list[RunSegment]] = [[]]
    size = 0
    for segment in segments:
        size += segment.buffer_bytes
        if len(groups[-1]) == MAX_RUNS or (len(groups[-1]) > 1 and size > limit_bytes):
            groups.append([])
            size = segment.buffer_bytes
        groups[-1].append(segment)
    return groups


def _merge_to_file(segments: list[RunSegment], config: ShuffleConfig, path: str) -> RunSegment:
    if len(segments) == 1:
        return segments[0]
    with open(path, "wb", buffering=0) as file:
        writer = RunWriter(file.fileno(), config.block_bytes)
        merger = _RunMerger(segments, config)
        for batch in merger.iterate_batches(config.block_bytes, keep_headers=True):
            writer.write_block(batch.records.rows.content.data, batch.record_count)
    for segment in segments:
        if segment.map_task is None:
            os.unlink(segment.path)
    return RunSegment(path, 0, writer.size, segments[0].layout, writer.max_block_bytes)


def _flag_key_changes(batches: Iterator[MergedBatch]) -> Iterator[MergedBatch]:
    """Correct `is_new_key` where the sort key includes the value."""
    last_key = None
    for batch in batches:
        is_new_key = batch.records.keys.find_changes()
        edge_keys = batch.records.keys.take_rows(np.array([0, -1])).to_column()
        is_new_key[0], last_key = edge_keys[0] != last_key, edge_keys[1]
        yield batch._replace(is_new_key=is_new_key)


class _RunMerger:
    """Reads blocks into each run's part of one arena as the merge kernel asks for them."""

    def __init__(self, segments: Sequence[RunSegment], config: ShuffleConfig) -> None:
        self._segments = segments
        self._usual_block_bytes = config.block_bytes + BLOCK_HEADER.size
        self._bounds = list(accumulate((segment.buffer_bytes for segment in segments), initial=0))
        self._arena = np.empty(self._bounds[-1], np.uint8)
        self._cursors, self._ends, self._nodes = np.zeros((3, len(segments)), np.int64)
        self._file_offsets = [segment.start for segment in segments]
        self._total_bytes = sum(segment.end - segment.start for segment in segments)
        self._bytes_read = self._record_count = 0

    def iterate_batches(self, batch_bytes: int, keep_headers: bool) -> Iterator[MergedBatch]:
        tree = self._arena, self._cursors, self._ends, self._nodes
        for run in range(len(self._segments)):
            self._load_block(run)
        build_tree(*tree)
        size = batch_bytes = min(batch_bytes, self._total_bytes)
        status = OUTPUT_FULL
        while status != FINISHED:
            max_rows = batch_bytes // MIN_ROW_BYTES + 1
            data, offsets = np.empty(size, np.uint8), np.empty(max_rows + 1, np.int32)
            key_lengths, is_new_key = np.empty(max_rows, np.int32), np.empty(max_rows, bool)
            offsets[0] = row_count = 0
            while True:
                status, row_count = merge_entries(
                    *tree, status, keep_headers, data, offsets, key_lengths, is_new_key, row_count
                )
                if status < 0:
                    break
                self._load_block(status)
            if not row_count:  # The next entry is longer than a batch.
                size = LONG_HEADER_BYTES + int((self._ends - self._cursors).max())
                continue
            rows = Column(data, offsets[: row_count + 1])
            records = RecordBatch(rows, key_lengths[:row_count], self._segments[0].layout)
            unmerged_bytes = int((self._ends - self._cursors).clip(0).sum())
            fraction = (self._bytes_read - unmerged_bytes) / self._total_bytes
            yield MergedBatch(records, is_new_key[:row_count], self._record_count, fraction)
            size, self._record_count = batch_bytes, 0

    def _load_block(self, run: int) -> None:
        """Replace the block of `run` with its next one. At the run's end it stays empty."""
        segment, offset, start = self._segments[run], self._file_offsets[run], self._bounds[run]
        if offset < segment.end:
            buffer = self._arena.data[start : self._bounds[run + 1]]
            if segment.bounds is None:
                size, record_count = read_block(segment, offset, buffer, self._usual_block_bytes)
                first, end = BLOCK_HEADER.size, size
            else:
                block = read_clipped_block(segment, offset, buffer, self._usual_block_bytes)
                size, first, end, record_count = block
            self._cursors[run], self._ends[run] = start + first, start + end
            self._file_offsets[run] += size
            self._bytes_read += size
            self._record_count += record_count
