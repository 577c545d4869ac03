"""A task's records, written to its part file."""

from collections.abc import Callable
from typing import Any, Protocol, Self

import numpy as np

from ...client.fs.base import FileWriter
from ...common.manifests import format_part_name
from ...formats.batch.column import Column
from ...formats.batch.record_batch import NULL, RecordBatch, RecordLayout
from ...formats.codecs import CODECS
from ...formats.java.writables import convert_batch_to_text, convert_to_text
from ...formats.kernels.arrays import ByteArray
from ...formats.sequence_file.writer import SequenceFileWriter
from ...protos.generated.job_pb2 import Output
from .parquet_output import ParquetOutput

Write = Callable[[Any], None]


class RecordEncoder(Protocol):
    """Converts records to the bytes of one file."""

    def write_batch(self, records: RecordBatch) -> None: ...

    def finish_file(self) -> None: ...


class PartWriter:
    """Writes part `number`, which becomes visible when the `with` block ends without an error.

    `empty_layout` has the types that a SequenceFile declares if there are no records.
    """

    def __init__(
        self,
        create_file: Callable[[str], FileWriter],
        number: int,
        config: Output,
        empty_layout: RecordLayout,
        parquet: ParquetOutput,
    ) -> None:
        self._parquet = parquet
        self._create_file = create_file
        self._number = number
        self._config = config
        self._empty_layout = empty_layout
        self._file: FileWriter | None = None
        self._encoder: RecordEncoder | None = None
        self.file_name = ""  # Empty if no file was created.
        self.records_written = 0
        self.bytes_written = 0

    def write(self, records: RecordBatch) -> None:
        if len(records) and self._config.format != Output.NULL:
            (self._encoder or self._open_file(records.layout)).write_batch(records)
        self.records_written += len(records)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        try:
            if error_type is None:
                self._close_file()
        finally:
            if self._file:
                self._file.abort()

    def _open_file(self, layout: RecordLayout) -> RecordEncoder:
        codec = self._config.codec or None
        self.file_name = format_part_name(self._number, self._config)
        self._file = self._create_file(self.file_name)
        if self._config.format == Output.SEQUENCE_FILE:
            self._encoder = SequenceFileWriter(
                self._write, layout, codec, self._config.compress_blocks
            )
        elif self._config.format == Output.PARQUET:
            self._encoder = self._parquet.open_file(self._write)
        else:
            self._encoder = _TextWriter(self._write, self._config.separator, codec)
        return self._encoder

    def _write(self, data: Any) -> None:
        assert self._file
        if len(data):
            self._file.write(data)
            self.bytes_written += len(data)

    def _close_file(self) -> None:
        if not (self._encoder or self._config.lazy or self._config.format == Output.NULL):
            self._open_file(self._empty_layout)
        if self._encoder and self._file:
            self._encoder.finish_file()
            self._file.close()
            self._file = None


class _TextWriter:
    """Hadoop's TextOutputFormat: one line for each record, compressed with `codec` if set."""

    def __init__(self, write: Write, separator: bytes, codec: str | None) -> None:
        self._write = write
        self._separator = separator
        self._compressor = CODECS[codec].compressor() if codec else None

    def write_batch(self, records: RecordBatch) -> None:
        text = _format_lines(records, self._separator).data
        self._write(self._compressor.compress(text) if self._compressor else text)

    def finish_file(self) -> None:
        if self._compressor:
            self._write(self._compressor.flush())


def _format_lines(records: RecordBatch, separator: bytes) -> ByteArray:
    """Return `records` as lines. If `separator` is empty, a tab precedes a nonempty value."""
    layout = records.layout
    if layout.key_type == layout.value_type == NULL:
        return records.rows.data[:0]
    if layout.value_type == NULL:
        return Column.join(convert_to_text(records.keys, layout.key_type), b"\n").content
    if layout.key_type == NULL:
        return Column.join(convert_to_text(records.values, layout.value_type), b"\n").content
    records = convert_batch_to_text(records).reframe_rows(separator or b"\t", b"\n")
    if separator:
        return records.rows.content
    has_empty_value = records.rows.lengths == records.key_lengths + len(b"\t\n")
    return np.delete(
        records.rows.content, records.rows.ends[has_empty_value] - 2 - records.rows.offsets[0]
    )
