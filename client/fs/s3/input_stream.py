"""Reads one version of an object, with conditional range requests and read-ahead."""

import errno
import io
import os
from collections import deque
from concurrent.futures import Future
from typing import TYPE_CHECKING, NamedTuple

from ....common.errors import FileChangedError
from ..base import ReadAheadReader
from .client import PreconditionFailedError, Response, S3Client
from .listing import quote_etag

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

MIN_REQUEST_BYTES = 64 << 10
MAX_REQUEST_BYTES = 8 << 20
MAX_READ_AHEAD_BYTES = 32 << 20
READ_AHEAD_FACTOR = 4  # Bytes requested ahead for each byte read since the last seek.


class Segment(NamedTuple):
    """A requested byte range of the object."""

    start: int
    end: int
    data: Future[bytes]


class S3InputStream(ReadAheadReader):
    """The `length` bytes of the object `key` with `etag`. Any other version is an error.

    Read-ahead grows with the bytes read in sequence, so a random read requests little extra data,
    and a sequential one keeps several requests in flight. In an expected range it is at its
    maximum from the first read.
    """

    def __init__(self, client: S3Client, key: str, length: int, etag: str) -> None:
        self._client, self._key, self._length, self._etag = client, key, length, etag
        self.name = f"/{key}"
        self._position = 0
        self._sequential_bytes = 0
        self._expected_offsets = range(0)
        self._read_ahead_end = length
        self._segments: deque[Segment] = deque()  # Contiguous.
        self._pid = os.getpid()

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = io.SEEK_SET, /) -> int:
        position = offset + (0, self._position, self._length)[whence]
        if position < 0:
            raise OSError(errno.EINVAL, "Cannot seek to a negative offset", self.name)
        if position != self._position:
            self._position, self._sequential_bytes = position, 0
        return position

    def expect_range(self, start: int, end: int) -> None:
        self._expected_offsets = range(start, end)
        # The last record usually ends a little later.
        self._read_ahead_end = min(self._length, end + MIN_REQUEST_BYTES)

    def readall(self) -> bytes:
        return self.read(max(0, self._length - self._position)) or b""

    def readinto(self, buffer: "WriteableBuffer", /) -> int:
        """Fill `buffer`, unless the object ends first."""
        if self.closed:
            raise ValueError("I/O operation on closed file.")
        view = memoryview(buffer).cast("B")[: max(0, self._length - self._position)]
        filled = 0
        while filled < len(view):
            segment = self._request_segments(len(view) - filled)
            try:
                data = memoryview(segment.data.result())[self._position - segment.start :]
            except BaseException:
                self._discard_segments()
                self._position -= filled
                raise
            count = min(len(data), len(view) - filled)
            view[filled : filled + count] = data[:count]
            filled += count
            self._position += count
        self._sequential_bytes += filled
        return filled

    def close(self) -> None:
        self._discard_segments()
        super().close()

    def _request_segments(self, byte_count: int) -> Segment:
        """Request the next `byte_count` bytes and the read-ahead. Return the first segment."""
        position, segments = self._position, self._segments
        if self._pid != os.getpid():  # The threads that serve the requests were not forked.
            self._pid = os.getpid()
            segments.clear()
        while segments and segments[0].end <= position:
            segments.popleft().data.cancel()
        if segments and segments[0].start > position:
            self._discard_segments()
        read_ahead = min(READ_AHEAD_FACTOR * self._sequential_bytes, MAX_READ_AHEAD_BYTES)
        if position in self._expected_offsets:
            read_ahead = MAX_READ_AHEAD_BYTES
        needed_end = position + min(byte_count, MAX_READ_AHEAD_BYTES)
        target_end = max(needed_end, min(position + read_ahead, self._read_ahead_end))
        request_bytes = min(max(byte_count, read_ahead, MIN_REQUEST_BYTES), MAX_REQUEST_BYTES)
        while (start := segments[-1].end if segments else position) < target_end:
            limit = self._length
            if start < self._read_ahead_end:
                limit = max(self._read_ahead_end, needed_end)
            # A short remainder is not worth a request of its own.
            end = start + request_bytes if limit - start > request_bytes * 9 // 8 else limit
            segments.append(Segment(start, end, self._client.submit(self._fetch, start, end)))
        return segments[0]

    def _discard_segments(self) -> None:
        while self._segments:
            self._segments.pop().data.cancel()

    def _fetch(self, start: int, end: int) -> bytes:
        def read_body(response: Response) -> bytes:
            body = response["Body"]
            try:
                # A store may ignore If-Match.
                if quote_etag(response.get("ETag", self._etag)) != self._etag:
                    raise make_changed_error(self._client.uri + self.name)
                if response["ContentLength"] != end - start:
                    reason = f"The store did not return the requested bytes {start} to {end}"
                    raise OSError(errno.EIO, reason, self.name)
                data: bytes = body.read()
                return data
            finally:
                body.close()

        try:
            return self._client.call_and_read(
                "get_object",
                read_body,
                Key=self._key,
                Range=f"bytes={start}-{end - 1}",
                IfMatch=self._etag,
            )
        except (PreconditionFailedError, FileNotFoundError):
            raise make_changed_error(self._client.uri + self.name) from None


def make_changed_error(uri: str) -> FileChangedError:
    return FileChangedError(
        f"{uri} has changed or was deleted since the job or command started: its ETag no longer "
        "matches. Run it again once the object is no longer being written."
    )
