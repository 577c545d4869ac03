"""Any file as text, for `hdfs dfs -text`. Each format's libraries load only for that format."""

import io
from collections.abc import Iterator
from functools import partial

from . import file_types
from .contents import Content, iterate_contents
from .io.read_buffer import CHUNK_BYTES
from .io.split_reader import StreamReader


def decode_to_text(file: io.RawIOBase, name: str) -> Iterator[bytes | memoryview]:
    """Decode `file` by its signature, or else by the suffix of `name`, or yield it unchanged.

    The members of an archive follow each other, and each starts on a new line.
    """
    is_line_open = False
    for content in iterate_contents(Content(file, file_types.identify_file(file, name)), name):
        separator = b"\n" * is_line_open
        for chunk in filter(len, _decode_content(content)):
            if separator:
                yield separator
            separator, is_line_open = b"", chunk[-1] != ord("\n")
            yield chunk


def _decode_content(content: Content) -> Iterator[bytes | memoryview]:
    file = content.file
    file.seek(0)
    if content.file_type == file_types.SEQUENCE_FILE:
        return _decode_sequence_file(file)
    if content.file_type == file_types.AVRO:
        from .avro_json import read_json_lines

        return read_json_lines(file)
    if content.file_type in (file_types.PARQUET, file_types.ORC):
        return _decode_table(content)
    return iter(partial(file.read, CHUNK_BYTES), b"")


def _decode_table(content: Content) -> Iterator[memoryview]:
    from .tables.reading.table_reader import OrcReader, ParquetReader

    reader_class = ParquetReader if content.file_type == file_types.PARQUET else OrcReader
    length = content.file.seek(0, io.SEEK_END)
    for lines in reader_class(content.file, length).read_lines(0, length):
        yield lines.content.data


def _decode_sequence_file(file: io.RawIOBase) -> Iterator[memoryview]:
    from .java import writables
    from .sequence_file import reader

    for records in reader.read_records(StreamReader(file)):
        yield writables.convert_batch_to_text(records).reframe_rows(b"\t", b"\n").rows.content.data
