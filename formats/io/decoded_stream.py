"""Access by offset to the content of a compressed file, which can only be decoded forwards."""

import errno
import io
import sys
from bisect import bisect_right
from collections.abc import Callable, Iterator
from typing import Any

from ..codecs import decompress
from .split_reader import read_at

# A split's reader decodes a little past the offset at which the next split's reader starts.
_RETAINED_BYTES = 1 << 20


class DecodedStream:
    """The chunks from `open_chunks`, of which the first is at `first_offset`.

    Only the chunks near the last requested offset are retained. A request for an earlier offset
    calls `open_chunks` again.
    """

    def __init__(self, open_chunks: Callable[[], Iterator[bytes]], first_offset: int = 0) -> None:
        self._open_chunks, self._first_offset = open_chunks, first_offset
        self._restart_decoder()

    def get_chunk(self, offset: int) -> memoryview:
        """Return at least one byte from `offset` on, or none at the end of the content."""
        if offset < self._offsets[0]:
            self._restart_decoder()
        while offset >= self._offsets[-1]:
            try:
                chunk = next(self._decoder, None)
            except BaseException:
                self._restart_decoder()  # A generator that has raised would seem to have ended.
                raise
            if chunk is None:
                return memoryview(b"")
            expired_count = bisect_right(self._offsets, self._offsets[-1] - _RETAINED_BYTES) - 1
            if expired_count > 0:
                del self._chunks[:expired_count], self._offsets[:expired_count]
            self._chunks.append(chunk)
            self._offsets.append(self._offsets[-1] + len(chunk))
        index = bisect_right(self._offsets, offset) - 1
        return memoryview(self._chunks[index])[offset - self._offsets[index] :]

    def measure_length(self) -> int:
        """Decode the rest of the content, which verifies its checksum, and return its length."""
        self.get_chunk(sys.maxsize)
        return self._offsets[-1]

    def read_into(self, offset: int, view: memoryview) -> int:
        """Copy at least one byte from `offset` to `view`, or none at the end. Return the count."""
        chunk = self.get_chunk(offset)[: len(view)]
        view[: len(chunk)] = chunk
        return len(chunk)

    def read_at(self, offset: int, size: int) -> bytes:
        """Return `size` bytes from `offset`, or fewer only at the end of the content."""
        data = bytearray()
        while len(data) < size and (chunk := self.get_chunk(offset + len(data))):
            data += chunk[: size - len(data)]
        return bytes(data)

    def _restart_decoder(self) -> None:
        self._decoder = filter(None, self._open_chunks())
        self._chunks: list[bytes] = []
        self._offsets = [self._first_offset]  # Of each chunk, and of the last one's end.


class SeekableReader(io.RawIOBase):
    """The base of a read-only file that keeps its own `position`."""

    position = 0

    def measure_length(self) -> int:
        raise NotImplementedError

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self.position

    def seek(self, offset: int, whence: int = io.SEEK_SET, /) -> int:
        offset += self.measure_length() if whence == io.SEEK_END else whence * self.position
        if offset < 0:
            raise OSError(errno.EINVAL, f"Cannot seek to offset {offset}")
        self.position = offset
        return offset


class DecodedFile(SeekableReader):
    """The chunks from `open_chunks` as a file. A long seek backwards decodes them again."""

    def __init__(self, open_chunks: Callable[[], Iterator[bytes]]) -> None:
        self._stream = DecodedStream(open_chunks)
        self._length: int | None = None

    def measure_length(self) -> int:
        """Return the content's length. The first call decodes the rest, and so verifies it."""
        if self._length is None:
            self._length = self._stream.measure_length()
        return self._length

    def readinto(self, buffer: Any, /) -> int:
        view, size = memoryview(buffer), 0
        while size < len(view) and (count := self._stream.read_into(self.position, view[size:])):
            size, self.position = size + count, self.position + count
        return size


class FileDecoder:
    """Decodes `file` from its start. `file` may be replaced by another handle to the same file."""

    def __init__(self, file: io.RawIOBase, file_length: int, codec: str) -> None:
        self.file, self._file_length, self._codec = file, file_length, codec
        self.position = 0  # In the compressed file.

    def decode_chunks(self) -> Iterator[bytes]:
        self.position = 0
        return decompress(self._codec, self._read_compressed)

    def _read_compressed(self, size: int) -> bytes:
        data = read_at(self.file, self.position, min(size, self._file_length - self.position))
        self.position += len(data)
        return data
