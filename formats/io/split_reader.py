"""Which bytes of a file belong to a split, and reading them.

A split's range is moved forward, at both ends, to the next boundary: an offset at which a record
surely starts, judged only by the bytes from there on. Neighbours find the same boundary without
knowing of each other, so every record is read once, wherever the ranges fall.
"""

import io
import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Protocol

from ..codecs import decompress
from ..errors import FormatError
from .read_buffer import ChunkReader, ReadBuffer

_FIRST_PROBE_BYTES = 16 << 10
_MAX_PROBE_BYTES = 4 << 20


class BoundaryFinder(Protocol):
    context_bytes: int  # The maximum needed to recognize a boundary.

    def find_boundary(self, data: bytes) -> int | None:
        """Return the first offset in `data` at which a record surely starts."""


def read_at(file: io.RawIOBase, position: int, size: int) -> bytes:
    """Return `size` bytes of `file` from `position`, or fewer only at its end."""
    if file.tell() != position:
        file.seek(position)
    data = b""
    while len(data) < size and (more := file.read(size - len(data))):
        data += more
    return data


def approach_boundary(
    read_range: Callable[[int, int], bytes], length: int, position: int, finder: BoundaryFinder
) -> Iterator[int]:
    """Yield ever later offsets up to the next boundary, which comes last. It may be far."""
    size = _FIRST_PROBE_BYTES + finder.context_bytes
    while position < length:
        data = read_range(position, size)
        if (boundary := finder.find_boundary(data)) is not None:
            yield position + boundary
            return
        if len(data) < size:
            break
        position += size - finder.context_bytes
        size += size if size < _MAX_PROBE_BYTES else 0
        yield position
    yield length


class SplitReader:
    """The range from `start` to `end` of a file. A compressed file belongs to its first range."""

    is_seekable = True  # Reading an earlier offset of the content is cheap.

    def __init__(
        self, file: io.RawIOBase, file_length: int, start: int, end: int, codec: str | None = None
    ) -> None:
        self.file = file
        self._file_length = file_length
        self._codec = codec
        self.start = start
        self._end = end
        self.bytes_read = 0
        self._position = 0
        self._limit = 0  # The range owns at least the bytes before this one.
        self._later_limits: Iterator[int] = iter(())

    @property
    def is_whole_file(self) -> bool:
        return not self.start and self._end >= self._file_length

    def open_whole_file(self) -> ReadBuffer:
        """Read the file from its start, without changing this reader's position or count."""
        length = self._file_length
        return SplitReader(self.file, length, 0, length, self._codec).open_exact_range()

    def open_records(self, finder: BoundaryFinder | None, min_offset: int = 0) -> ReadBuffer:
        """Read the range's records from `min_offset` on. With no `finder`, the first has all."""
        if finder is None or self._codec:
            return self._open_range(min_offset, 0 if self.start else self._file_length)
        first = 0
        if self.start:
            for first in self._approach_boundary(self.start, finder):
                if first > self._end + 2 * finder.context_bytes:
                    return self._open_range(0, 0)  # The range lies inside one record.
        self._later_limits = self._approach_boundary(self._end, finder)
        return self._open_range(max(first, min_offset), self._end)

    def open_exact_range(self, min_offset: int = 0) -> ReadBuffer:
        """Read a range that is known to start and end with a record, from `min_offset` on."""
        if self._codec:
            return self.open_records(None, min_offset)
        return self._open_range(max(self.start, min_offset), self._end)

    def open_aligned_range(self, record_bytes: int) -> ReadBuffer:
        """Read the records that start in the range, in a file of `record_bytes` for each."""
        first, limit = (offset + -offset % record_bytes for offset in (self.start, self._end))
        return self._open_range(first, min(limit, self._file_length))

    def open_content(self) -> tuple[int, int]:
        """Prepare `read_content_into`, for a parser that finds its own boundaries.

        Return the range as offsets in the content. The last range ends at `sys.maxsize`.
        """
        return self.start, self._end if self._end < self._file_length else sys.maxsize

    def read_content_into(self, offset: int, view: memoryview) -> int:
        """Read at least one byte from `offset` into `view`, or none at the end of the content."""
        if offset >= self._file_length:
            return 0
        if self.file.tell() != offset:
            self.file.seek(offset)
        if not (count := self.file.readinto(view[: self._file_length - offset])):
            raise FormatError(
                f"The file ended at byte {offset} of {self._file_length}, so it shrank "
                "while it was being read. Run the job again."
            )
        return count

    def read_content(self, offset: int, size: int) -> bytes:
        """Return `size` bytes of the content from `offset`, or fewer only at its end."""
        return read_at(self.file, offset, size)

    def record_progress(self, offset: int, count: int) -> None:
        """Record that `count` bytes of records, up to `offset`, were read. 0 ends the range."""
        self.bytes_read += count

    def verify_remainder(self) -> None:
        """Verify any checksum that this range is responsible for, without reading its records."""

    def _open_range(self, first: int, limit: int) -> ReadBuffer:
        self._limit = limit
        if not self._codec:
            self._position = first
            return ReadBuffer(self._read_into, first, max(0, limit - first))
        chunks = decompress(self._codec, self._read_compressed)
        return ReadBuffer(ChunkReader(_skip_bytes(chunks, first)).read_into, first)

    def _approach_boundary(self, position: int, finder: BoundaryFinder) -> Iterator[int]:
        return approach_boundary(partial(read_at, self.file), self._file_length, position, finder)

    def _read_into(self, view: memoryview) -> int:
        while self._position >= self._limit:
            if (limit := next(self._later_limits, None)) is None:
                return 0
            self._limit = limit
        count = self.read_content_into(self._position, view[: self._limit - self._position])
        self._position += count
        self.bytes_read += count
        return count

    def _read_compressed(self, size: int) -> bytes:
        data = read_at(self.file, self._position, min(size, self._limit - self._position))
        self._position += len(data)
        self.bytes_read += len(data)
        return data


class StreamReader(SplitReader):
    """All of a seekable `file` whose length is not known, such as a decoded one."""

    def __init__(self, file: io.RawIOBase) -> None:
        super().__init__(file, sys.maxsize, 0, sys.maxsize)

    def open_whole_file(self) -> ReadBuffer:
        return StreamReader(self.file).open_exact_range()

    def open_records(self, finder: BoundaryFinder | None, min_offset: int = 0) -> ReadBuffer:
        return self.open_exact_range(min_offset)

    def read_content_into(self, offset: int, view: memoryview) -> int:
        self.file.seek(offset)
        return self.file.readinto(view) or 0


def _skip_bytes(chunks: Iterator[bytes], count: int) -> Iterator[bytes]:
    for chunk in chunks:
        yield chunk[count:]
        count = max(0, count - len(chunk))
