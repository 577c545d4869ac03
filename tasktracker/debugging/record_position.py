"""Finds a record's line number in its file, which a split's reader has no need to know."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy
from itertools import chain, islice
from typing import NamedTuple

from ...formats.errors import FormatError
from ...formats.text.header import MapperHeader
from ...protos.generated.job_pb2 import Input
from ...protos.generated.task_pb2 import FileRange, RecordExcerpt
from ..errors import TaskFailure
from ..task.context import AttemptContext
from ..task.input_sources import InputSources
from ..task.record_reader import RecordReader


class _RangePosition(NamedTuple):
    """Where a record is in its range. Each member of an archive is a source of its own."""

    source_index: int
    member: str
    has_lines: bool
    record_index: int  # In its source, or among the lines of the repeated header.
    is_header: bool


@contextmanager
def open_reader(
    attempt: AttemptContext,
    file_range: FileRange,
    header: MapperHeader,
    config: Input | None = None,
) -> Iterator[RecordReader]:
    """Provide a reader of `file_range`, with the job's input settings unless `config` is given."""
    try:
        with attempt.input.open_file(file_range.file) as file:
            yield RecordReader(file, file_range, config or attempt.spec.input, {}, header)
    except FormatError as error:
        raise TaskFailure(f"{file_range.file.uri}: {error}", non_retryable=True) from None


def locate_record(
    attempt: AttemptContext,
    file_range: FileRange,
    header: MapperHeader,
    index: int,
    timeout_seconds: float,
) -> RecordExcerpt:
    """Return the file and number of the record `index` of `file_range`, read after `header`.

    The number is left as 0 if counting takes longer than `timeout_seconds`.
    """
    config = attempt.spec.input
    position = _find_position(attempt, file_range, copy(header), index)
    # A split of a compressed file may not know its offset in the decompressed file.
    if position.has_lines and not file_range.content_length:
        offset = _find_line_offset(attempt, file_range, copy(header), index)
        unit, counts = "line", _count_line_endings(attempt, file_range, position, offset)
    else:
        unit = "line" if position.has_lines and not config.record_delimiter else "record"
        counts = iter([position.record_index, config.skip_header_lines * position.has_lines])
        if not position.is_header:
            header_count = config.repeat_header_lines * position.has_lines
            counts = chain(counts, [header_count], _count_earlier_records(attempt, file_range))
    excerpt = RecordExcerpt(
        uri=file_range.file.uri, member=position.member.encode(errors="replace").decode(), unit=unit
    )
    number, deadline = 1, time.monotonic() + timeout_seconds
    for count in counts:
        number += count
        if time.monotonic() > deadline:
            return excerpt
    excerpt.number = number
    return excerpt


def _find_position(
    attempt: AttemptContext, file_range: FileRange, header: MapperHeader, index: int
) -> _RangePosition:
    with open_reader(attempt, file_range, header) as reader:
        source, source_start, previous_count = None, 0, 0
        for _, starts in reader.read_rows(attempt.spec.mapper.command.input):
            if reader.source is not source:
                source, source_start = reader.source, previous_count
            if index < len(starts):
                is_header = reader.records_read == previous_count
                return _RangePosition(
                    reader.source_index,
                    source.member if source else "",
                    reader.has_lines,
                    index + (0 if is_header else previous_count - source_start),
                    is_header,
                )
            index, previous_count = index - len(starts), reader.records_read
    raise IndexError(f"{file_range.file.uri} has fewer records than when it was spooled")


def _find_line_offset(
    attempt: AttemptContext, file_range: FileRange, header: MapperHeader, index: int
) -> int:
    """Return the offset, in its decompressed source, of the record `index` of `file_range`."""
    config = Input()
    config.CopyFrom(attempt.spec.input)
    if config.format == Input.KEY_VALUE:  # The same lines, with their offsets as keys.
        config.format, config.record_delimiter = Input.TEXT, b""
    with open_reader(attempt, file_range, header, config) as reader:
        for batch in reader.read_batches():
            if index < len(batch):
                return int.from_bytes(batch.slice_rows(index, index + 1).keys.to_column()[0])
            index -= len(batch)
    raise IndexError(f"{file_range.file.uri} has fewer records than when it was spooled")


def _count_line_endings(
    attempt: AttemptContext, file_range: FileRange, position: _RangePosition, end: int
) -> Iterator[int]:
    """Yield the line ending count of each chunk of the source of `position`, up to byte `end`."""
    whole_file, follows_cr = FileRange(file=file_range.file, length=file_range.file.length), False
    with attempt.input.open_file(file_range.file) as file:
        sources = InputSources(file, whole_file, attempt.spec.input, {}).iterate_sources(True)
        buffer = next(islice(sources, position.source_index, None)).reader.open_whole_file()
        for data in buffer:
            if not (text := data[: max(0, end - buffer.offset)].tobytes()):
                return
            buffer.consume_bytes(len(data))
            lone_cr_count = text.count(b"\r") - text.count(b"\r\n") if b"\r" in text else 0
            yield text.count(b"\n") + lone_cr_count - (follows_cr and text.startswith(b"\n"))
            follows_cr = text.endswith(b"\r")


def _count_earlier_records(attempt: AttemptContext, file_range: FileRange) -> Iterator[int]:
    """Yield the record count of each batch of the file before `file_range`, without its header."""
    if file_range.start:
        earlier, previous_count = FileRange(), 0
        earlier.CopyFrom(file_range)
        earlier.start, earlier.length, earlier.record_limit = 0, file_range.start, 0
        with open_reader(attempt, earlier, MapperHeader()) as reader:
            for _ in reader.read_rows(attempt.spec.mapper.command.input):
                yield reader.records_read - previous_count
                previous_count = reader.records_read
