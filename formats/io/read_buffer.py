"""The one loop that carries a stream's bytes to a parser."""

from collections.abc import Callable, Iterator

from ..errors import MAX_RECORD_BYTES, FormatError

ReadInto = Callable[[memoryview], int]

CHUNK_BYTES = 512 << 10  # Stays in the processor's cache between the read and the write.
_ALIGNMENT_BYTES = 64 << 10  # HDFS verifies chunks of this size, and copies a partial one twice.
_MAX_STEP_BYTES = 2 << 20  # Bounds the short records in a batch after a long one.
_MAX_BUFFER_BYTES = MAX_RECORD_BYTES + len(b"\r\n")


class RecordTooLongError(FormatError):
    """The parser consumed nothing of a buffer that has room for the longest record allowed."""


class ReadBuffer:
    """Yields the bytes that have not been consumed yet, with more behind them each time.

    The parser calls `consume_bytes` for the whole records at the front. They stay valid until it
    asks for more, since one buffer is reused. It grows only for a record that does not fit.
    """

    def __init__(
        self, read_into: ReadInto, offset: int = 0, expected_bytes: int = CHUNK_BYTES
    ) -> None:
        self._read_into = read_into
        self.offset = offset  # Of the buffer's first byte in the stream.
        self.is_at_end = False  # Nothing follows the buffer, which then has a byte to spare.
        self.data = bytearray(min(expected_bytes + 1, CHUNK_BYTES))
        self._size = 0
        self._consumed = 0

    def consume_bytes(self, count: int) -> None:
        self._consumed = count

    def __iter__(self) -> Iterator[memoryview]:
        self._fill_to(len(self.data))
        while self._size:
            yield memoryview(self.data)[: self._size]
            if self._consumed:
                self._drop_consumed()
            else:
                self._check_can_grow()
            size = self._size + min(self._size, _MAX_STEP_BYTES)
            size = max(size, CHUNK_BYTES)
            if size >= 4 * _ALIGNMENT_BYTES:
                size -= (self.offset + size) % _ALIGNMENT_BYTES
            self._fill_to(min(size, _MAX_BUFFER_BYTES))

    def _drop_consumed(self) -> None:
        view = memoryview(self.data)
        view[: self._size - self._consumed] = view[self._consumed : self._size]
        self.offset += self._consumed
        self._size, self._consumed = self._size - self._consumed, 0

    def _check_can_grow(self) -> None:
        if self.is_at_end:
            raise FormatError(
                f"The data ends inside the record at byte {self.offset}. It was cut off: "
                "write or copy it again."
            )
        if self._size == _MAX_BUFFER_BYTES:
            raise RecordTooLongError(
                f"The line or record at byte {self.offset} is longer than the limit of "
                f"{MAX_RECORD_BYTES >> 20} MiB. Check the input format and the record delimiter, "
                "or skip long lines with mapreduce.input.linerecordreader.line.maxlength."
            )

    def _fill_to(self, size: int) -> None:
        if size > len(self.data) and not self.is_at_end:
            # A bytearray cannot be resized while a parser's view of it exists.
            old = memoryview(self.data)[: self._size]
            self.data = bytearray(min(max(size, 2 * len(self.data)), _MAX_BUFFER_BYTES))
            memoryview(self.data)[: self._size] = old
        view = memoryview(self.data)
        while not self.is_at_end and self._size < size:
            count = self._read_into(view[self._size : size])
            self._size += count
            self.is_at_end = not count


class ChunkReader:
    """Gives a series of byte strings a `read_into`."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks = filter(None, chunks)
        self._remainder = memoryview(b"")

    def read_into(self, view: memoryview) -> int:
        chunk = self._remainder or memoryview(next(self._chunks, b""))
        size = min(len(view), len(chunk))
        view[:size], self._remainder = chunk[:size], chunk[size:]
        return size
