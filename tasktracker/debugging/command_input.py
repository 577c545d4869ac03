"""Reads a failed command's input again, into a spool, and describes its records to the user."""

import sys
from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Iterator
from copy import copy

import numpy as np

from ...formats.batch.record_batch import RecordBatch
from ...formats.java.writables import convert_to_text
from ...formats.kernels.arrays import Buffer, IntArray
from ...formats.streaming import protocols
from ...formats.text.header import MapperHeader
from ...protos.generated.job_pb2 import StreamFormat
from ...protos.generated.task_pb2 import RecordExcerpt, Split
from ..task.context import AttemptContext
from .record_position import locate_record, open_reader
from .spool import Spool

MAX_EXCERPT_BYTES = 1000
MAX_COUNTING_SECONDS = 60  # Numbering a record reads all of its file before it.


class CommandInput(ABC):
    """The stdin of the command in `role`, for the task or split `task_number` of `attempt`."""

    def __init__(self, attempt: AttemptContext, role: str, task_number: int) -> None:
        self.role, self.task_number = role, task_number
        self.spool = Spool(attempt.scratch_directory / "stdin")
        self._attempt, self.meter = attempt, attempt.reporter.meter
        self._stream: StreamFormat = getattr(attempt.spec, role).command.input

    @abstractmethod
    def describe_record(self, index: int) -> RecordExcerpt:
        """Return the spool's record `index`, as a failure shows it."""


class MapperInput(CommandInput):
    """The records of `split`. Spooling stops once it has passed `max_bytes`."""

    def __init__(self, attempt: AttemptContext, split: Split, max_bytes: int = sys.maxsize) -> None:
        super().__init__(attempt, "mapper", split.number)
        self.split = split
        self._first_indexes: list[int] = []  # Of each range of `split`.
        self._headers: list[MapperHeader] = []  # What the mapper had received before each range.
        self._has_joined_lines = False
        for data, starts in self._read_records():
            if self.spool.byte_count > max_bytes:
                self.spool.is_complete = False
                break
            self.spool.append_records(data, starts)

    def _read_records(self) -> Iterator[tuple[Buffer, IntArray]]:
        header = MapperHeader()
        for file_range in self.split.ranges:
            self._first_indexes.append(self.spool.record_count)
            self._headers.append(copy(header))
            with open_reader(self._attempt, file_range, header) as reader:
                for chunk, _ in reader.read_whole_records(self._stream):
                    self._has_joined_lines |= len(chunk.first_lines) < len(chunk.line_starts)
                    yield chunk.data, chunk.line_starts[chunk.first_lines]

    def _find_first_line(self, range_index: int, index: int) -> int:
        """Return the index, in the range `range_index`, of the first line of its record `index`."""
        if not self._has_joined_lines:
            return index
        file_range, header = self.split.ranges[range_index], copy(self._headers[range_index])
        line_count = 0
        with open_reader(self._attempt, file_range, header) as reader:
            for chunk, _ in reader.read_whole_records(self._stream):
                if index < len(chunk.first_lines):
                    return line_count + int(chunk.first_lines[index])
                index -= len(chunk.first_lines)
                line_count += len(chunk.line_starts)
        raise IndexError(f"{file_range.file.uri} has fewer records than when it was spooled")

    def describe_record(
        self, index: int, timeout_seconds: float = MAX_COUNTING_SECONDS
    ) -> RecordExcerpt:
        """Return the record `index`, with its number if counting takes under `timeout_seconds`."""
        record = self.spool.read_record(index)
        if self._stream.protocol in (StreamFormat.TEXT, StreamFormat.KEY_ONLY_TEXT):
            record = record.removesuffix(b"\n")
        range_index = bisect_right(self._first_indexes, index) - 1
        file_range, header = self.split.ranges[range_index], self._headers[range_index]
        excerpt = _build_excerpt(record)
        excerpt.MergeFrom(
            locate_record(
                self._attempt,
                file_range,
                header,
                self._find_first_line(range_index, index - self._first_indexes[range_index]),
                timeout_seconds,
            )
        )
        return excerpt


class GroupedInput(CommandInput):
    """The sorted `batches` of a reducer or a combiner. Each key's group is one spooled record."""

    def __init__(
        self, attempt: AttemptContext, role: str, batches: Iterator[RecordBatch], max_bytes: int
    ) -> None:
        super().__init__(attempt, role, attempt.id.task)
        self._keys = Spool(attempt.scratch_directory / "keys")
        protocol, last_key = StreamFormat.Protocol.Name(self._stream.protocol), None
        for batch in filter(len, batches):
            if self.spool.byte_count > max_bytes:
                self.spool.is_complete = False
                break
            keys = convert_to_text(batch.keys, batch.layout.key_type)
            is_first = keys.find_changes()
            first_key, next_last_key = keys.take_rows(np.array([0, -1])).to_column().to_list()
            is_first[0], last_key = first_key != last_key, next_last_key
            rows = protocols.encode_rows(batch, protocol, self._stream.separator)
            self.spool.append_records(rows.content.data, rows.starts[is_first] - rows.offsets[0])
            group_keys = keys.take_rows(np.flatnonzero(is_first)).to_column()
            self._keys.append_records(group_keys.content.data, group_keys.starts)

    def describe_record(self, index: int) -> RecordExcerpt:
        return _build_excerpt(self._keys.read_record(index))


def _build_excerpt(content: bytes) -> RecordExcerpt:
    is_truncated = len(content) > MAX_EXCERPT_BYTES
    return RecordExcerpt(
        content=content[:MAX_EXCERPT_BYTES], length=len(content), is_truncated=is_truncated
    )
