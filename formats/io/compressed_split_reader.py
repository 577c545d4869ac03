"""Reading one of several ranges of a compressed file.

A range of the file is mapped to a range of its content, whose ends then move to record boundaries
as in an uncompressed file. There are two mappings, and all readers of a file must use the same one:

- By proportion, for any codec. The plan has an estimate of the content's length, so the mapping is
  arithmetic and does not depend on how a decoder buffers. A wrong estimate only unbalances the
  splits, since the last range extends to the end of the content and verifies the final checksum.
  The reader decodes and discards the content before its range.
- By block, for bzip2. A range owns the blocks that start in it. Nothing is discarded, but offsets
  in the content are unknown.
"""

import io
import sys
from collections.abc import Hashable, Iterator
from typing import Any

from . import bzip2_blocks
from .decoded_stream import DecodedStream, FileDecoder
from .read_buffer import ReadBuffer
from .split_reader import BoundaryFinder, SplitReader, approach_boundary

_UNBOUNDED = sys.maxsize

# What a runner keeps between the ranges of a job. Under a file's key, that is the decoder of its
# last completed range, from which a later range continues.
DecoderCache = dict[Hashable, Any]


class _CompressedSplitReader(SplitReader):
    """The part of reading a range that is independent of the mapping."""

    is_seekable = False
    _stream: DecodedStream
    _content_end = _UNBOUNDED  # Set before `_stream` returns a byte at or after it.

    def open_records(self, finder: BoundaryFinder | None, min_offset: int = 0) -> ReadBuffer:
        if finder is None:
            return super().open_records(None, min_offset)
        first = self._open_stream(min_offset)
        self._later_limits = self._approach_end(finder)
        if self.start:
            offsets = approach_boundary(self._stream.read_at, _UNBOUNDED, first, finder)
            for first in offsets:
                if first > self._content_end + 2 * finder.context_bytes:
                    self._finish_range()  # The range lies inside one record.
                    return ReadBuffer(lambda _: 0, expected_bytes=0)
        self._position = max(first, min_offset)
        return ReadBuffer(self._read_into, self._position)

    def _open_stream(self, min_offset: int) -> int:
        """Set `_stream`, and return the range's start in it. `min_offset` is a content offset."""
        raise NotImplementedError

    def _update_progress(self) -> None:
        """Set `bytes_read` to the share of the range that has been read."""

    def _finish_range(self) -> None:
        self.bytes_read = self._end - self.start

    def _approach_end(self, finder: BoundaryFinder) -> Iterator[int]:
        yield from approach_boundary(self._stream.read_at, _UNBOUNDED, self._content_end, finder)

    def _read_into(self, view: memoryview) -> int:
        chunk = self._stream.get_chunk(self._position)
        while chunk and self._position >= max(self._limit, self._content_end):
            if (limit := next(self._later_limits, None)) is None:
                chunk = chunk[:0]
            else:
                self._limit = limit
        if not chunk:
            self._finish_range()
            return 0
        count = min(len(view), len(chunk), max(self._limit, self._content_end) - self._position)
        view[:count] = chunk[:count]
        self._position += count
        self._update_progress()
        return count


class ProportionalSplitReader(_CompressedSplitReader):
    """Maps its range by `content_length`. `cache_key` identifies the file in `decoder_cache`."""

    def __init__(
        self,
        file: io.RawIOBase,
        file_length: int,
        start: int,
        end: int,
        codec: str,
        content_length: int,
        decoder_cache: DecoderCache,
        cache_key: Hashable,
    ) -> None:
        super().__init__(file, file_length, start, end, codec)
        self._decoder = FileDecoder(file, file_length, codec)
        self._decoder_cache, self._cache_key = decoder_cache, cache_key
        self._content_length = content_length
        self._is_open = False
        self._content_start = start * content_length // file_length
        if end < file_length:
            self._content_end = end * content_length // file_length

    def open_content(self) -> tuple[int, int]:
        return self._open_stream(0), self._content_end

    def read_content_into(self, offset: int, view: memoryview) -> int:
        return self._stream.read_into(offset, view)

    def read_content(self, offset: int, size: int) -> bytes:
        return self._stream.read_at(offset, size)

    def record_progress(self, offset: int, count: int) -> None:
        self._position = offset
        if count:
            self._update_progress()
        else:
            self._finish_range()

    def verify_remainder(self) -> None:
        """The last range verifies the file's checksum for the records of all ranges."""
        if self._end == self._file_length:
            if not self._is_open:
                self._open_stream(0)
            self._stream.measure_length()

    def _open_stream(self, min_offset: int) -> int:
        self._is_open = True
        # The entry is removed while in use, so a decoder that raises is never used again.
        if cached := self._decoder_cache.pop(self._cache_key, None):
            self._decoder, self._stream = cached
            self._decoder.file = self.file
        else:
            self._stream = DecodedStream(self._decoder.decode_chunks)
        for key, entry in list(self._decoder_cache.items()):
            if isinstance(entry, tuple):  # Another file's zstd decoder may have a large window.
                del self._decoder_cache[key]
        return self._content_start

    def _update_progress(self) -> None:
        position = self._position * self._file_length // self._content_length
        self.bytes_read = max(0, min(position, self._end) - self.start)

    def _finish_range(self) -> None:
        super()._finish_range()
        if self._end < self._file_length:
            self._decoder_cache[self._cache_key] = self._decoder, self._stream


class Bzip2SplitReader(_CompressedSplitReader):
    """Maps its range by block. Its buffer's offsets are exact only in the first range."""

    def __init__(self, file: io.RawIOBase, file_length: int, start: int, end: int) -> None:
        super().__init__(file, file_length, start, end, "bz2")

    def _open_stream(self, min_offset: int) -> int:
        if not self.start:
            bzip2_blocks.verify_streams(self.file, self._file_length)
        first_offset = self._measure_preceding_content(min_offset)
        self._stream = DecodedStream(lambda: self._decode_chunks(first_offset), first_offset)
        return first_offset

    def _measure_preceding_content(self, limit: int) -> int:
        """Return the content length before the range. Counting stops once it reaches `limit`."""
        length = 0
        if self.start and limit:
            for block_start, chunks in bzip2_blocks.decode_blocks(self.file, self._file_length, 0):
                if block_start >= self.start or (length := length + sum(map(len, chunks))) >= limit:
                    break
        return length

    def _decode_chunks(self, offset: int) -> Iterator[bytes]:
        """Yield the content from the range's first block, which is at `offset`, to the end."""
        blocks = bzip2_blocks.decode_blocks(self.file, self._file_length, self.start)
        for block_start, chunks in blocks:
            if block_start >= self._end:
                self._content_end = min(self._content_end, offset)
            self.bytes_read = min(block_start, self._end) - self.start
            offset += sum(map(len, chunks))
            yield from chunks
