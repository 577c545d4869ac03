"""The lines of a split of a text file."""

import codecs
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ..batch.column import Column, Spans
from ..batch.record_batch import LONG, RecordBatch, RecordLayout
from ..io.read_buffer import ReadBuffer
from ..io.split_reader import SplitReader
from ..java.data_io import encode_numbers
from ..kernels.arrays import IntArray, view_bytes
from . import csv_dialect
from .csv_dialect import CsvDialect
from .csv_splits import CsvSplit, KnownBoundaries
from .delimiters import NewlineDelimiter, PatternDelimiter
from .encodings import SAMPLE_BYTES, reject_wide_text
from .header import Line, parse_header
from .newlines import LF, count_lines, normalize_line_endings


class TextChunk(NamedTuple):
    data: memoryview
    line_count: int
    offset: int | None  # Where the decoded file has these very bytes, if it does.


class _FileStart(NamedTuple):
    """What the start of a file determines for each of its splits."""

    repeated_lines: list[Line]
    header_end: int = 0
    csv_delimiters: bytes = b""
    bom_bytes: int = 0


@dataclass
class FileState:
    """What the readers of one file's splits can share, if they have the same settings."""

    start: _FileStart | None = None
    csv_boundaries: KnownBoundaries = field(default_factory=dict)


class LineReader:
    """Read it once, as text or as records. Each item is valid until the next is asked for.

    The first `header_lines` and the next `repeated_header_lines` belong to no split. With `csv`,
    the split starts and ends at a CSV record.
    """

    def __init__(
        self,
        split: SplitReader,
        *,
        delimiter: bytes = b"",
        header_lines: int = 0,
        repeated_header_lines: int = 0,
        csv: CsvDialect | None = None,
        file_state: FileState | None = None,
        skip_lines_of_bytes: int | None = None,
        is_exact_range: bool = False,
    ) -> None:
        self._split = split
        self._pattern = delimiter
        self._delimiter = PatternDelimiter(delimiter) if delimiter else NewlineDelimiter()
        self._header_lines, self._repeated_header_lines = header_lines, repeated_header_lines
        self._csv = csv
        self._file_state = file_state or FileState()
        self._skip_lines_of_bytes = skip_lines_of_bytes
        self._is_exact_range = is_exact_range
        self._bom_bytes = 0

    def read_repeated_header(self) -> list[Line]:
        """Return the lines that precede the records of every split."""
        return self._get_file_start().repeated_lines

    def read_text(self) -> Iterator[TextChunk]:
        """Yield whole lines, each ended by LF alone."""
        if self._pattern or self._skip_lines_of_bytes is not None:
            for offsets, lines in self._read_lines():
                yield TextChunk(Column.join(lines, b"\n").content.data, len(offsets), None)
            return
        buffer = self._open_buffer()
        for data in self._skip_bom(buffer):
            size = _measure_whole_lines(buffer, len(data))
            buffer.consume_bytes(min(size, len(data)))
            if size:
                text = view_bytes(buffer.data)[:size]
                line_count, has_cr = count_lines(text)
                if has_cr:
                    text = text[: normalize_line_endings(text)]
                    line_count, _ = count_lines(text)
                is_unchanged = size <= len(data) and not has_cr
                yield TextChunk(text.data, line_count, buffer.offset if is_unchanged else None)

    def read_records(self) -> Iterator[RecordBatch]:
        """Yield the lines as values, with their offsets in the file as keys."""
        for offsets, lines in self._read_lines():
            if self._bom_bytes and offsets[0] == self._bom_bytes:
                offsets[0] = 0
            yield build_line_batch(offsets, lines)

    def _open_buffer(self) -> ReadBuffer:
        _, first, csv_delimiters, self._bom_bytes = self._get_file_start()
        if csv_delimiters and not self._split.is_whole_file:
            return CsvSplit(
                self._split,
                self._delimiter,
                len(self._pattern) or 1,
                csv_delimiters,
                max(first, self._bom_bytes),
                self._file_state.csv_boundaries,
            ).open_records(first, self._is_exact_range)
        if self._is_exact_range:
            return self._split.open_exact_range(first)
        return self._split.open_records(self._delimiter, first)

    def _get_file_start(self) -> _FileStart:
        if self._file_state.start is None:
            self._file_state.start = self._parse_file_start()._replace(bom_bytes=self._bom_bytes)
        return self._file_state.start

    def _parse_file_start(self) -> _FileStart:
        counts = self._header_lines, self._repeated_header_lines
        if not any(counts) and (self._split.is_whole_file or not self._csv):
            return _FileStart([])
        delimiters = (
            self._csv.list_delimiters(self._read_sample(), sum(counts)) if self._csv else b""
        )
        if not any(counts):
            return _FileStart([], 0, delimiters)
        if not (delimiters or self._repeated_header_lines):
            return _FileStart([], self._find_header_end())
        return _FileStart(
            *parse_header(self._iterate_first_lines(), *counts, delimiters[:1]), delimiters
        )

    def _read_sample(self) -> bytes:
        """Return the start of the file, after any byte-order mark."""
        buffer = self._split.open_whole_file()
        for data in self._skip_bom(buffer):
            if len(data) >= csv_dialect.SAMPLE_BYTES or buffer.is_at_end:
                return data[: csv_dialect.SAMPLE_BYTES].tobytes()
        return b""

    def _iterate_first_lines(self) -> Iterator[Line]:
        """Yield the file's lines one by one, which is fast enough only for a header."""
        buffer = self._split.open_whole_file()
        for data in self._skip_bom(buffer):
            start = 0
            for text_end, end in zip(*self._find_lines(data, buffer.is_at_end), strict=True):
                text = data[start:text_end].tobytes()
                yield Line(text, buffer.offset + start, buffer.offset + int(end))
                start = int(end)
            buffer.consume_bytes(start)

    def _find_header_end(self) -> int:
        """Return the offset after the header, which may reach into any split."""
        remaining, end = self._header_lines, 0
        buffer = self._split.open_whole_file()
        for data in self._skip_bom(buffer):
            next_starts = self._find_lines(data, buffer.is_at_end)[1][:remaining]
            if len(next_starts):
                buffer.consume_bytes(int(next_starts[-1]))
                remaining, end = remaining - len(next_starts), buffer.offset + int(next_starts[-1])
            if not remaining:
                break
        return end

    def _skip_bom(self, buffer: ReadBuffer) -> Iterator[memoryview]:
        """Iterate over `buffer`, checking the file's encoding first and dropping a UTF-8 BOM."""
        is_checked = buffer.offset != 0
        for data in buffer:
            if not is_checked and (len(data) >= SAMPLE_BYTES or buffer.is_at_end):
                is_checked = True
                if b"\0" not in self._pattern:
                    reject_wide_text(data[:SAMPLE_BYTES].tobytes())
                if buffer.data.startswith(codecs.BOM_UTF8, 0, len(data)):
                    self._bom_bytes = len(codecs.BOM_UTF8)
                    buffer.consume_bytes(self._bom_bytes)
                    continue
            if is_checked:
                yield data

    def _find_lines(self, data: memoryview, is_final: bool) -> tuple[IntArray, IntArray]:
        text_ends, next_starts = self._delimiter.find_lines(view_bytes(data), is_final)
        if is_final and not (len(next_starts) and next_starts[-1] == len(data)):
            return np.append(text_ends, len(data)), np.append(next_starts, len(data))
        return text_ends, next_starts

    def _read_lines(self) -> Iterator[tuple[IntArray, Spans]]:
        """Yield batches of lines, without their endings, and each one's offset in the file."""
        buffer, skip_bytes = self._open_buffer(), self._skip_lines_of_bytes
        is_skipping = False  # The front of the buffer is the rest of a line that is too long.
        for data in self._skip_bom(buffer):
            ends, next_starts = self._find_lines(data, buffer.is_at_end)
            if not len(ends):
                if skip_bytes is not None and (is_skipping or len(data) >= skip_bytes):
                    is_skipping = True
                    buffer.consume_bytes(max(0, len(data) - self._delimiter.context_bytes))
                continue
            buffer.consume_bytes(int(next_starts[-1]))
            starts = np.concatenate(([0], next_starts[:-1]), dtype=np.int64)
            if skip_bytes is not None:
                is_kept = next_starts - starts < skip_bytes
                is_kept[0] &= not is_skipping
                starts, ends, is_skipping = starts[is_kept], ends[is_kept], False
            if len(starts):
                yield starts + buffer.offset, Spans.from_bounds(view_bytes(data), starts, ends)


def build_line_batch(offsets: IntArray, lines: Spans) -> RecordBatch:
    """Return `lines` as values, with their `offsets` in the file as keys."""
    return RecordBatch.from_pairs(
        encode_numbers(offsets, ">i8"), lines, RecordLayout(key_type=LONG)
    )


def _measure_whole_lines(buffer: ReadBuffer, size: int) -> int:
    """Return the size of the lines that end within `size`. The file's last one is given an LF."""
    data = buffer.data
    if buffer.is_at_end:
        data[size] = LF
        return size + (data[size - 1] != LF)
    after_lf = data.rfind(b"\n", 0, size) + 1
    return max(after_lf, data.rfind(b"\r", after_lf, size - 1) + 1)
