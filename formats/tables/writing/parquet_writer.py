"""The Parquet files of one task attempt, written from JSON lines.

A file's schema is fixed by its first row group. If inference later widens the schema, the attempt
only summarizes its remaining rows, and reports that its files are outdated. The JobTracker then
reruns it with the whole job's schema, as it does a task whose schema differs from the others'.
"""

import io
import json
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ...batch.column import Column, Spans
from ...batch.record_batch import NULL, TAB_SEPARATED, RecordBatch
from ...errors import FormatError
from ...java.writables import BYTE_STRINGS, convert_to_text
from ...kernels.arrays import Buffer
from ..inference import ColumnSummary, compute_fingerprint, infer_row_type
from ..schema import COLUMN_TYPES_KEY, ColumnType, list_column_types, parse_schema
from .converter import build_arrow_type, convert_values
from .json_values import JsonValues
from .summarizer import summarize_values
from .tokenizer import tokenize_lines

BUFFER_BYTES = 32 << 20  # Of JSON text, over all open files. It bounds a row group.
MAX_TABLE_BYTES = 64 << 20  # Of Arrow arrays, which exceed the text if most columns are missing.
OUTDATED_FINGERPRINT = b"outdated"
_BATCH_BYTES = 2 << 20
_BATCH_BYTES_PER_COLUMN = 16 << 10  # Amortizes the cost of each call for a wide table.
_MAX_BATCH_BYTES = 16 << 20
_MAX_BATCH_ROWS = 1 << 15
_MAX_BATCH_CELLS = 4 << 20

Write = Callable[[Any], None]


class ParquetDataset:
    """The schema and the memory budget that any number of open files share.

    `schema` is the value of howdah.output.schema. If it is empty, the schema is inferred, starting
    from `summary`, the encoded summary of the rows that the job's other tasks have written.
    `path_columns` are stored in the names of directories, and not in the files.
    """

    def __init__(
        self, schema: str, compression: str, summary: bytes = b"", path_columns: Sequence[str] = ()
    ) -> None:
        self.compression = compression
        self.summary = None if schema else ColumnSummary.decode_json(summary)
        self.row_type = infer_row_type(self.summary) if self.summary else parse_schema(schema)
        self.row_type = self.row_type.drop_fields(path_columns)
        self._path_columns = {name.lower(): name for name in path_columns}
        self.is_outdated = False
        self._is_schema_used = False
        self._buffered_bytes: dict[ParquetFileWriter, int] = {}
        self._total_buffered_bytes = 0

    def open_file(self, write: Write) -> "ParquetFileWriter":
        """Return the writer of a new file, whose bytes go to `write`."""
        return ParquetFileWriter(self, write)

    def get_fingerprint(self) -> bytes:
        """Return the fingerprint of the schema of all files, or b"" if there is no file."""
        if self.is_outdated:
            return OUTDATED_FINGERPRINT
        return compute_fingerprint(self.row_type) if self._is_schema_used else b""

    def update_buffered_bytes(self, file: "ParquetFileWriter", size: int) -> None:
        """Record that `file` buffers `size` bytes. Over the budget, flush the largest buffer."""
        self._total_buffered_bytes += size - self._buffered_bytes.pop(file, 0)
        if size:
            self._buffered_bytes[file] = size
            while self._total_buffered_bytes >= BUFFER_BYTES:
                max(self._buffered_bytes, key=self._buffered_bytes.__getitem__).flush_buffer()

    def add_rows(self, rows: JsonValues) -> None:
        """Widen an inferred schema so that it holds `rows`."""
        if self.summary:
            self.summary.merge_summary(summarize_values(rows))
            row_type = infer_row_type(self.summary)
            self.is_outdated |= self._is_schema_used and row_type != self.row_type
            self.row_type = row_type

    def mark_schema_used(self) -> None:
        for name, _ in self.row_type.fields if self._path_columns else ():
            if path_column := self._path_columns.get(name.lower()):
                raise FormatError(
                    f"The column {name!r} differs only in case from the partition column "
                    f"{path_column!r}, whose values DuckDB would read in its place. Rename one."
                )
        self._is_schema_used = True
        self.is_outdated |= not self.row_type.fields  # A Parquet file needs a column.


class ParquetFileWriter:
    """One file of `dataset`. A writer that is dropped before `finish_file` needs no cleanup."""

    def __init__(self, dataset: ParquetDataset, write: Write) -> None:
        self._dataset, self._write = dataset, write
        self._chunks: list[bytes] = []
        self._buffered_bytes = 0
        self._sink = _MemorySink()
        self._writer: Any = None

    def write_batch(self, records: RecordBatch) -> None:
        """Add `records`, each of which is a JSON object that may be split into key and value."""
        self.write_lines(_join_records(records))

    def write_lines(self, text: Buffer) -> None:
        """Add the JSON objects in `text`, each of whose lines ends with a line feed."""
        self._chunks.append(bytes(text))
        self._buffered_bytes += len(text)
        self._dataset.update_buffered_bytes(self, self._buffered_bytes)

    def flush_buffer(self) -> None:
        """Write the buffered lines as a row group, or as several if their arrays are large."""
        dataset, chunks = self._dataset, self._chunks
        self._chunks, self._buffered_bytes = [], 0
        dataset.update_buffered_bytes(self, 0)
        batches: list[tuple[ColumnType, JsonSource, Any]] = []
        table_bytes = 0
        for rows, source in self._parse_batches(chunks):
            dataset.add_rows(rows)
            if not dataset.is_outdated:
                batches.append((dataset.row_type, source, convert_values(rows, dataset.row_type)))
                table_bytes += batches[-1][2].get_total_buffer_size()
            if table_bytes >= MAX_TABLE_BYTES:
                self._write_row_group(batches)
                batches, table_bytes = [], 0
        if batches:
            self._write_row_group(batches)

    def finish_file(self) -> None:
        self.flush_buffer()
        if self._open_writer():
            column_types = json.dumps(list_column_types(self._dataset.row_type))
            self._writer.add_key_value_metadata({COLUMN_TYPES_KEY: column_types})
            self._writer.close()
            self._sink.drain_chunks(self._write)

    def _parse_batches(self, chunks: list[bytes]) -> Iterator[tuple[JsonValues, "JsonSource"]]:
        """Remove `chunks` from the front, and yield their rows in batches of bounded size."""
        chunks.reverse()
        while chunks:
            column_count = max(1, self._dataset.row_type.count_columns())
            size = min(max(_BATCH_BYTES, column_count * _BATCH_BYTES_PER_COLUMN), _MAX_BATCH_BYTES)
            parts = []
            while chunks and size > 0:
                parts.append(chunks.pop())
                size -= len(parts[-1])
            text = b"".join(parts)
            max_rows = min(_MAX_BATCH_ROWS, _MAX_BATCH_CELLS // column_count + 1)
            tokens, rows, consumed = tokenize_lines(text, max_rows)
            if consumed < len(text):
                chunks.append(text[consumed:])
            if len(rows):
                yield JsonValues(tokens, rows, ""), (text[:consumed], len(rows))

    def _open_writer(self) -> bool:
        """Start the file if necessary, and return False if it can no longer be committed."""
        dataset = self._dataset
        dataset.mark_schema_used()
        if not (self._writer or dataset.is_outdated):
            self._writer = pq.ParquetWriter(
                self._sink,
                pa.schema(list(build_arrow_type(dataset.row_type))),
                compression=dataset.compression,
                dictionary_pagesize_limit=256 << 10,
                store_decimal_as_integer=True,
                write_page_checksum=True,
            )
        return not dataset.is_outdated

    def _write_row_group(self, batches: list[tuple[ColumnType, "JsonSource", Any]]) -> None:
        """Write `batches`, converting again those whose type inference has since widened."""
        if not self._open_writer():
            return
        row_type, record_batches = self._dataset.row_type, []
        for batch_type, source, array in batches:
            if batch_type != row_type:
                tokens, rows, _ = tokenize_lines(*source)
                array = convert_values(JsonValues(tokens, rows, ""), row_type)
            record_batches.append(pa.RecordBatch.from_struct_array(array))
        self._writer.write_table(pa.Table.from_batches(record_batches))
        self._sink.drain_chunks(self._write)


JsonSource = tuple[bytes, int]  # The text of a batch, and its row count.


class _MemorySink(io.RawIOBase):
    """Collects Arrow's output, so that Arrow never calls a file that may fail or be aborted."""

    def __init__(self) -> None:
        self._chunks: list[bytes] = []

    def writable(self) -> bool:
        return True

    def close(self) -> None:
        """Stay open: the garbage collector may finalize this before the writer that uses it."""

    def write(self, data: Any) -> int:
        self._chunks.append(bytes(data))
        return len(data)

    def drain_chunks(self, write: Write) -> None:
        data, self._chunks = b"".join(self._chunks), []
        write(data)


def _join_records(records: RecordBatch) -> Buffer:
    """Return `records` as the lines that a program printed, or with a tab after a whole line."""
    layout = records.layout
    if layout == TAB_SEPARATED:
        return records.rows.content.data
    keys, values = (
        spans if java_class in BYTE_STRINGS else convert_to_text(spans, java_class)
        for spans, java_class in (
            (records.keys, layout.key_type),
            (records.values, layout.value_type),
        )
    )
    if NULL in (layout.key_type, layout.value_type):
        return Column.join(keys if layout.value_type == NULL else values, b"\n").content.data
    separator = np.frombuffer(layout.separator or b"\t", np.uint8)
    lengths = ((values.lengths > 0) * len(separator)).astype(np.int32)
    separators = Spans(separator, np.zeros_like(lengths), lengths)
    return Column.join(keys, separators, values, b"\n").content.data
