"""Writing a SequenceFile as Java does."""

import os
from collections.abc import Callable
from typing import Any

import numpy as np

from ..batch.column import Column, Spans
from ..batch.record_batch import RecordBatch, RecordLayout
from ..codecs import compress
from ..java.data_io import encode_numbers, encode_vints
from ..java.writables import serialize_writables
from .header import SYNC_BYTES, SequenceFileHeader, encode_vint

SYNC_INTERVAL_BYTES = 100 << 10
BLOCK_BYTES = 1_000_000


class SequenceFileWriter:
    """Passes the file's bytes to `write`. `finish_file` writes the last block."""

    def __init__(
        self,
        write: Callable[[Any], object],
        layout: RecordLayout,
        codec: str | None = None,
        compress_blocks: bool = False,
    ) -> None:
        self._write = write
        is_block_compressed = bool(codec and compress_blocks)
        self._header = SequenceFileHeader(
            layout.key_type, layout.value_type, codec, is_block_compressed, os.urandom(SYNC_BYTES)
        )
        self._bytes_since_marker = 0
        self._block = [bytearray() for _ in range(4)]  # Key sizes, keys, value sizes, values.
        self._block_record_count = 0
        write(self._header.encode())

    def write_batch(self, batch: RecordBatch) -> None:
        """Write `batch` in slices, each up to the record after which a sync marker is due."""
        keys = serialize_writables(batch.keys, self._header.key_type)
        values = serialize_writables(batch.values, self._header.value_type)
        totals = np.concatenate(([0], np.cumsum(keys.lengths + values.lengths + 8)))
        if self._header.is_block_compressed:
            interval = BLOCK_BYTES
            columns = [
                column
                for spans in (keys, values)
                for column in (encode_vints(spans.lengths), spans.to_column())
            ]
        else:
            interval, columns = SYNC_INTERVAL_BYTES, [self._frame_records(keys, values)]
        start = 0
        while start < len(batch):
            if self._bytes_since_marker >= interval:
                self._write_marker()
            due = totals[start] + interval - self._bytes_since_marker
            stop = min(int(np.searchsorted(totals, due)), len(batch))
            self._append_slices([column.slice_rows(start, stop) for column in columns])
            self._bytes_since_marker += int(totals[stop] - totals[start])
            start = stop

    def finish_file(self) -> None:
        if self._block_record_count:
            self._write_marker()

    def _frame_records(self, keys: Spans, values: Spans) -> Column:
        if codec := self._header.codec:
            strings = values.to_column().to_list()
            values = Column.from_strings(compress(codec, value) for value in strings).spans
        sizes = (keys.lengths + values.lengths).astype(np.int64) << 32 | keys.lengths
        return Column.join(encode_numbers(sizes, ">i8"), keys, values)

    def _append_slices(self, columns: list[Column]) -> None:
        if not self._header.is_block_compressed:
            self._write(columns[0].content.data)
            return
        for part, column in zip(self._block, columns, strict=True):
            part.extend(column.content.data)
        self._block_record_count += len(columns[0])

    def _write_marker(self) -> None:
        """Write a sync marker, and the block that it precedes, if any."""
        self._write(self._header.sync_marker)
        self._bytes_since_marker = 0
        if self._header.codec and self._block_record_count:
            self._write(encode_vint(self._block_record_count))
            for part in self._block:
                compressed = compress(self._header.codec, part)
                self._write(encode_vint(len(compressed)) + compressed)
                part.clear()
            self._block_record_count = 0
