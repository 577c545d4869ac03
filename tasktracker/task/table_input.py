"""A range of a Parquet, ORC or Avro file, as lines or as records whose keys are those lines."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from ...formats.batch.column import Column, Spans
from ...formats.batch.record_batch import TAB_SEPARATED, RecordBatch
from ...formats.errors import MAX_RECORD_BYTES, FormatError
from ...formats.file_types import identify_file
from ...formats.io.split_reader import SplitReader
from ...formats.tables.partitions import format_partition
from ...protos.generated.job_pb2 import Input
from ...protos.generated.task_pb2 import FileRange

if TYPE_CHECKING:
    from ...formats.avro_text import AvroTextReader
    from ...formats.tables.reading.table_reader import TableReader

COLUMNAR_FORMATS = (Input.PARQUET, Input.ORC)
TABLE_FORMATS = (*COLUMNAR_FORMATS, Input.AVRO_AS_TEXT)


def read_lines(source: SplitReader, file_range: FileRange, config: Input) -> Iterator[Column]:
    """Yield the rows in `file_range`, each with a line feed, and count their bytes in `source`."""
    uri = file_range.file.uri
    is_optional = config.format == Input.AVRO_AS_TEXT and not uri.endswith(".avro")
    if is_optional and identify_file(source.file, uri) is None:
        return  # Text, such as a schema beside the data. Hadoop skips every file with such a name.
    reader = _create_reader(source, file_range, config)
    for lines in reader.read_lines(file_range.start, file_range.start + file_range.length):
        source.bytes_read = reader.bytes_read
        yield lines


def build_records(lines: Column) -> RecordBatch:
    """Return a record for each of `lines`, with an empty value."""
    keys = Spans(lines.data, lines.starts, lines.lengths - 1)
    if keys.lengths.max() > MAX_RECORD_BYTES:
        raise FormatError(
            f"A row has {keys.lengths.max():,} bytes of JSON, over the limit of "
            f"{MAX_RECORD_BYTES >> 20} MiB for a record. Select fewer columns."
        )
    return RecordBatch(Column.join(keys, b"\t\n"), keys.lengths, TAB_SEPARATED)


def _create_reader(
    source: SplitReader, file_range: FileRange, config: Input
) -> "AvroTextReader | TableReader":
    """Return the reader for `config.format`. Its library is imported only here."""
    pinned = file_range.file
    if config.format == Input.AVRO_AS_TEXT:
        from ...formats.avro_text import AvroTextReader

        return AvroTextReader(source.file, pinned.length)
    from ...formats.tables.reading.table_reader import OrcReader, ParquetReader

    columns = {column.name: column.is_integer for column in config.partition_columns}
    reader_class = ParquetReader if config.format == Input.PARQUET else OrcReader
    constants = format_partition(pinned.uri, columns)
    return reader_class(source.file, pinned.length, config.columns, constants)
