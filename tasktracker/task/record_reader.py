"""A range of an input file, as records or as a mapper's stdin."""

import io
import os
from collections.abc import Callable, Iterator
from itertools import groupby
from typing import TypeVar

import numpy as np

from ...client.fs.hdfs.input_stream import HdfsInputStream
from ...formats import binary_records, file_types
from ...formats.batch.column import Column
from ...formats.batch.record_batch import RecordBatch
from ...formats.errors import FormatError
from ...formats.io.compressed_split_reader import DecoderCache
from ...formats.java import writables
from ...formats.kernels.arrays import Buffer, IntArray
from ...formats.sequence_file import reader
from ...formats.streaming import protocols
from ...formats.text import xml
from ...formats.text.csv_dialect import select_csv_dialect
from ...formats.text.csv_records import RecordChunk, join_quoted_lines
from ...formats.text.header import Line, MapperHeader
from ...formats.text.key_value import parse_lines
from ...formats.text.line_reader import FileState, LineReader, TextChunk, build_line_batch
from ...protos.generated.job_pb2 import Input, StreamFormat
from ...protos.generated.task_pb2 import FileRange
from ..streaming.input_filters import FileRegion, InputChunk, get_chunk_bytes
from . import table_input
from .input_sources import InputSources, Source

_PLAIN_LINE_FORMATS = (Input.TEXT, Input.N_LINE, Input.COMBINED_TEXT)

Item = TypeVar("Item")
Rows = TypeVar("Rows", Column, RecordBatch)


class RecordReader:
    """Reads `file_range` of `file` once, with either `read_batches` or `read_encoded`.

    Each item is valid only until the next is requested. The readers of one mapper's ranges share
    `mapper_header`. A repeated header is an item of its own, and is not in `records_read`.
    """

    def __init__(
        self,
        file: io.RawIOBase,
        file_range: FileRange,
        config: Input,
        decoder_cache: DecoderCache,
        mapper_header: MapperHeader | None = None,
    ) -> None:
        self._file, self._range, self._decoder_cache = file, file_range, decoder_cache
        self._config = config
        self._mapper_header = mapper_header or MapperHeader()
        self._sources = InputSources(file, file_range, config, decoder_cache)
        self.records_read = 0
        self.source: Source | None = None  # Of the latest item.
        self.source_index = -1

    @property
    def bytes_read(self) -> int:
        return self._sources.bytes_read

    @property
    def fraction(self) -> float:
        if self._range.record_limit:
            return self.records_read / self._range.record_limit
        fraction = min(1.0, self.bytes_read / self._range.length) if self._range.length else 1.0
        # A decoder takes all of a small file at once, so its output measures the progress.
        source = self.source
        if source and not source.member and (size := self._sources.declared_content_bytes):
            return min(fraction, source.reader.bytes_read / size)
        return fraction

    @property
    def _is_at_limit(self) -> bool:
        return 0 < self._range.record_limit <= self.records_read

    @property
    def is_decoded(self) -> bool:
        """Whether the file is compressed or an archive, so that its content may be far larger."""
        return self._sources.is_decoded

    def read_batches(self) -> Iterator[RecordBatch]:
        if self._config.format == Input.WHOLE_FILE:
            self.records_read += 1
            source, name = self._sources.open_stored_range(), os.fsencode(self._range.file.uri)
            yield binary_records.read_whole_file(source, name, self._range.length)
        elif self._config.format in table_input.TABLE_FORMATS:
            yield from map(table_input.build_records, self._read_table_lines())
        else:
            yield from self._read_sources(
                self._parse_source, self._config.format != Input.KEY_VALUE
            )

    def read_encoded(self, stream: StreamFormat) -> Iterator[InputChunk]:
        """Yield the records as the stdin of a mapper that reads the format `stream`."""
        if self._config.format == Input.WHOLE_FILE:
            self.records_read += 1
            protocol = StreamFormat.Protocol.Name(stream.protocol)
            source, name = self._sources.open_stored_range(), os.fsencode(self._range.file.uri)
            yield from binary_records.encode_whole_file(source, name, self._range.length, protocol)
        elif (
            self._omits_keys(stream)
            and self._config.format in _PLAIN_LINE_FORMATS
            and not self._range.record_limit
        ):
            yield from self._read_sources(self._read_plain_lines, needs_offsets=False)
        else:
            yield from (rows.content.data for rows in self._encode_rows(stream))

    def read_rows(self, stream: StreamFormat) -> Iterator[tuple[Buffer, IntArray]]:
        """Yield the bytes that `read_encoded` would, each chunk with the offsets of its records."""
        if self._config.format == Input.WHOLE_FILE:
            for index, chunk in enumerate(self.read_encoded(stream)):
                yield get_chunk_bytes(chunk), np.zeros(0 if index else 1, np.int64)
        else:
            for rows in self._encode_rows(stream):
                yield rows.content.data, rows.starts - rows.offsets[0]

    def read_whole_records(self, stream: StreamFormat) -> Iterator[tuple[RecordChunk, bool]]:
        """Yield `read_rows` with each CSV record's lines joined, and whether it is a header."""
        previous_count = 0

        def identify_section(_: object) -> tuple[int, bool]:
            nonlocal previous_count
            is_header, previous_count = self.records_read == previous_count, self.records_read
            return self.source_index, is_header

        for (_, is_header), rows in groupby(self.read_rows(stream), identify_section):
            name = (self.source and self.source.member) or self._range.file.uri
            dialect = select_csv_dialect(self._config, name)
            if dialect and self.has_lines and stream.protocol == StreamFormat.TEXT:
                # The separator follows a line's key.
                chunks = join_quoted_lines(rows, dialect.possible_delimiters + stream.separator)
            else:
                chunks = (RecordChunk.from_lines(*row) for row in rows)
            yield from ((chunk, is_header) for chunk in chunks)

    def _omits_keys(self, stream: StreamFormat) -> bool:
        return self._config.ignore_key and stream.protocol == StreamFormat.TEXT

    def _encode_rows(self, stream: StreamFormat) -> Iterator[Column]:
        """Return the stdin of a mapper that reads `stream`, with one row for each record."""
        protocol = StreamFormat.Protocol.Name(stream.protocol)
        if protocol == "TEXT" and self._config.format in table_input.COLUMNAR_FORMATS:
            return self._read_table_lines()
        batches = self.read_batches()
        if not self._omits_keys(stream):
            return (protocols.encode_rows(batch, protocol, stream.separator) for batch in batches)
        if self._config.format in _PLAIN_LINE_FORMATS:  # The same sources as in `read_encoded`.
            batches = self._read_sources(self._parse_source, needs_offsets=False)
        return map(protocols.encode_value_rows, batches)

    @property
    def has_lines(self) -> bool:
        """Whether `source` is read as text that a delimiter divides into records."""
        line_formats = (*_PLAIN_LINE_FORMATS, Input.KEY_VALUE)
        return self.source is not None and self._select_format(self.source) in line_formats

    def verify_remainder(self) -> None:
        """Raise FormatError if the file is corrupt, after a mapper has stopped reading early."""
        if not self._range.record_limit:  # A sample never reads to the end.
            self._sources.verify_remainder()

    def _read_table_lines(self) -> Iterator[Column]:
        source = self._sources.open_stored_range()
        return self._count_rows(table_input.read_lines(source, self._range, self._config))

    def _count_rows(self, batches: Iterator[Rows]) -> Iterator[Rows]:
        """Yield `batches` up to the range's `record_limit`, and add them to `records_read`."""
        limit = self._range.record_limit
        for rows in batches:
            if limit and self.records_read + len(rows) > limit:
                rows = rows.slice_rows(0, limit - self.records_read)
            self.records_read += len(rows)
            yield rows
            if self._is_at_limit:
                return

    def _read_sources(
        self, read_source: Callable[[Source], Iterator[Item]], needs_offsets: bool
    ) -> Iterator[Item]:
        """Yield the items of each source. `needs_offsets` says that lines are keyed by offset."""
        is_split_compressed = bool(self._range.content_length)
        is_csv = is_split_compressed and bool(
            select_csv_dialect(self._config, self._range.file.uri)
        )
        has_offsets = needs_offsets and self._config.format in (*_PLAIN_LINE_FORMATS, Input.AUTO)
        for source in self._sources.iterate_sources(is_seek_needed=is_csv or has_offsets):
            self.source, self.source_index = source, self.source_index + 1
            try:
                yield from read_source(source)
            except FormatError as error:
                if not source.member:
                    raise
                raise FormatError(f"In the member {source.member!r}: {error}") from None
            if self._is_at_limit:
                return

    def _parse_source(self, source: Source) -> Iterator[RecordBatch]:
        config = self._config
        match self._select_format(source):
            case Input.SEQUENCE_FILE:
                batches = reader.read_records(source.reader)
            case Input.SEQUENCE_FILE_AS_TEXT:
                batches = map(writables.convert_batch_to_text, reader.read_records(source.reader))
            case Input.SEQUENCE_FILE_AS_BINARY:
                batches = reader.read_records(source.reader, as_binary=True)
            case Input.FIXED_LENGTH:
                batches = binary_records.read_fixed_length_records(
                    source.reader, config.record_bytes
                )
            case Input.XML:
                batches = xml.read_records(source.reader, config.xml_begin, config.xml_end)
            case Input.KEY_VALUE:
                lines, header = self._open_lines(source)
                if header:
                    yield self._parse_key_values(_join_lines(header))
                batches = (self._parse_key_values(chunk.data) for chunk in lines.read_text())
            case _:
                lines, header = self._open_lines(source)
                if header:
                    texts = Column.from_strings(line.text for line in header).spans
                    yield build_line_batch(np.array([line.offset for line in header]), texts)
                batches = lines.read_records()
        yield from self._count_rows(batches)

    def _select_format(self, source: Source) -> Input.Format.ValueType:
        if self._config.format != Input.AUTO:
            return self._config.format
        is_sequence = file_types.SEQUENCE_FILE in (source.file_type, self._sources.file_type)
        return Input.SEQUENCE_FILE if is_sequence else Input.TEXT

    def _parse_key_values(self, text: memoryview) -> RecordBatch:
        return parse_lines(text, self._config.key_value_separator or b"\t", 1, True)[0]

    def _read_plain_lines(self, source: Source) -> Iterator[InputChunk]:
        lines, header = self._open_lines(source)
        if header:
            yield _join_lines(header)
        is_stored = source.reader.file is self._file and not self.is_decoded
        for chunk in lines.read_text():
            self.records_read += chunk.line_count
            yield (self._locate_chunk(chunk) if is_stored else None) or chunk.data

    def _locate_chunk(self, chunk: TextChunk) -> FileRegion | None:
        """Return `chunk` as a region of a local replica, which need not be copied, if it is one."""
        if not isinstance(self._file, HdfsInputStream) or chunk.offset is None:
            return None
        location = self._file.locate_bytes(chunk.offset, len(chunk.data))
        return FileRegion(chunk.data, *location) if location else None

    def _open_lines(self, source: Source) -> tuple[LineReader, list[Line]]:
        """Return the reader of `source`, and the header lines that the mapper still needs."""
        config, name = self._config, source.member or self._range.file.uri
        dialect = select_csv_dialect(config, name)
        file_state = FileState()
        if not source.reader.is_whole_file:
            cache_key = "lines", self._sources.file_key
            file_state = self._decoder_cache.setdefault(cache_key, file_state)
        lines = LineReader(
            source.reader,
            delimiter=b""
            if config.format in (Input.KEY_VALUE, Input.N_LINE)
            else config.record_delimiter,
            header_lines=config.skip_header_lines,
            repeated_header_lines=config.repeat_header_lines,
            csv=dialect,
            file_state=file_state,
            skip_lines_of_bytes=config.skip_lines_of_bytes
            if config.HasField("skip_lines_of_bytes")
            else None,
            is_exact_range=config.format == Input.N_LINE,
        )
        header = lines.read_repeated_header()
        return lines, header if header and self._mapper_header.accept_lines(header, name) else []


def _join_lines(lines: list[Line]) -> memoryview:
    return memoryview(b"".join(line.text + b"\n" for line in lines))
