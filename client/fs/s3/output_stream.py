"""Uploads an object: with one request if it is small, and otherwise as a multipart upload."""

import base64
import contextlib
import errno
import hashlib
import io
import os
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, wait
from typing import IO, Any, NamedTuple

from ....common.conf import keys
from ....common.errors import HowdahError, make_file_error
from ..base import Bytes, FileWriter
from .client import PreconditionFailedError, Response, S3Client

# The metadata that identifies a write, so that a repeated request recognizes its own object.
WRITE_ID_METADATA = "howdah-write-id"
PARTS_PER_DOUBLING = 900  # Part sizes grow, so that S3's 10,000 parts hold its largest object.
MAX_PART_BYTES = 5 << 30
MAX_PARTS_IN_FLIGHT = 4  # For each writer.
MAX_MEMORY_PART_BYTES = 16 << 20
# The parts that all writers of a process keep in memory. Further ones go to temporary files.
_memory_parts = threading.Semaphore(8)


class PendingUpload(NamedTuple):
    """A multipart upload that has all of its parts. It is invisible until it is completed."""

    key: str
    upload_id: str
    write_id: str
    part_etags: Sequence[str]
    length: int


class _PartBuffer:
    """The data of one part, of at most `capacity` bytes."""

    def __init__(self, capacity: int) -> None:
        self.capacity, self.length = capacity, 0
        self._is_in_memory = capacity <= MAX_MEMORY_PART_BYTES and _memory_parts.acquire(False)
        self._file: IO[bytes] = io.BytesIO() if self._is_in_memory else tempfile.TemporaryFile()  # noqa: SIM115

    def write(self, data: memoryview) -> None:
        self._file.write(data)
        self.length += len(data)

    def build_body_parameters(self) -> dict[str, Any]:
        self._file.seek(0)
        md5 = hashlib.file_digest(self._file, lambda: hashlib.md5(usedforsecurity=False))  # type: ignore[call-overload]
        return {"Body": self._file, "ContentMD5": base64.b64encode(md5.digest()).decode()}

    def release(self) -> None:
        self._file.close()
        if self._is_in_memory:
            self._is_in_memory = False
            _memory_parts.release()

    __del__ = release


class S3OutputStream(FileWriter):
    """Writes the object `key`, and uploads its parts in the background.

    With `on_pending`, `close` passes the upload to that function instead of completing it.
    """

    def __init__(
        self,
        client: S3Client,
        key: str,
        *,
        overwrite: bool,
        on_pending: Callable[[PendingUpload], None] | None = None,
    ) -> None:
        self._client, self._key = client, key
        self._overwrite, self._on_pending = overwrite, on_pending
        self._write_id = os.urandom(12).hex()
        self._object_parameters = client.settings.build_write_parameters() | {
            "Key": key,
            "Metadata": {WRITE_ID_METADATA: self._write_id},
        }
        self._first_part_bytes = client.settings.get_int(keys.S3_PART_SIZE)
        self._buffer: _PartBuffer | None = None
        self._parts: list[Future[str]] = []
        self._upload_id = ""
        self._length = 0
        self._is_closed = self._has_failed = False

    def write(self, data: Bytes, /) -> int:
        if self._is_closed:
            raise ValueError("I/O operation on closed file.")
        view = remaining = memoryview(data).cast("B")
        try:
            while remaining:
                buffer = self._get_buffer()
                if not (free_bytes := buffer.capacity - buffer.length):
                    self._start_part()
                    continue
                buffer.write(remaining[:free_bytes])
                remaining = remaining[free_bytes:]
        except BaseException:
            self._has_failed = True
            raise
        self._length += len(view)
        return len(view)

    def close(self) -> None:
        if self._is_closed:
            return
        try:
            if self._has_failed:
                raise make_file_error(errno.EIO, f"/{self._key}", "An earlier write failed")
            if self._parts or self._on_pending:
                self._start_part()
                part_etags = [part.result() for part in self._parts]
                upload = PendingUpload(
                    self._key, self._upload_id, self._write_id, part_etags, self._length
                )
                if self._on_pending:
                    self._on_pending(upload)
                else:
                    complete_upload(self._client, upload, overwrite=self._overwrite)
            else:
                parameters = self._object_parameters | self._get_buffer().build_body_parameters()
                _publish(self._client, "put_object", parameters, self._write_id, self._overwrite)
            self._upload_id = ""
        finally:
            self.abort()

    def abort(self) -> None:
        if self._is_closed:
            return
        self._is_closed = True
        if self._buffer:
            self._buffer.release()
        wait([part for part in self._parts if not part.cancel()])
        if self._upload_id:
            with contextlib.suppress(OSError, HowdahError):  # The first error is the cause.
                abort_upload(self._client, self._key, self._upload_id)

    def _get_buffer(self) -> _PartBuffer:
        if not self._buffer:
            capacity = self._first_part_bytes << len(self._parts) // PARTS_PER_DOUBLING
            self._buffer = _PartBuffer(min(capacity, MAX_PART_BYTES))
        return self._buffer

    def _start_part(self) -> None:
        """Upload the buffer as the next part, after waiting if too many are in flight."""
        if not self._upload_id:
            response = self._client.call("create_multipart_upload", **self._object_parameters)
            self._upload_id = response["UploadId"]
        if len(self._parts) >= MAX_PARTS_IN_FLIGHT:
            self._parts[-MAX_PARTS_IN_FLIGHT].result()
        buffer, self._buffer = self._get_buffer(), None
        self._parts.append(self._client.submit(self._upload_part, len(self._parts) + 1, buffer))

    def _upload_part(self, number: int, buffer: _PartBuffer) -> str:
        try:
            response = self._client.call(
                "upload_part",
                Key=self._key,
                UploadId=self._upload_id,
                PartNumber=number,
                **buffer.build_body_parameters(),
            )
            return str(response["ETag"])
        except FileNotFoundError:
            raise make_aborted_error(self._client, self._key) from None
        finally:
            buffer.release()


def complete_upload(client: S3Client, upload: PendingUpload, *, overwrite: bool) -> None:
    """Make `upload` visible. This succeeds if an earlier call has already done so."""
    parts = [{"PartNumber": n, "ETag": etag} for n, etag in enumerate(upload.part_etags, 1)]
    parameters = {
        "Key": upload.key,
        "UploadId": upload.upload_id,
        "MultipartUpload": {"Parts": parts},
    }
    _publish(client, "complete_multipart_upload", parameters, upload.write_id, overwrite)


def abort_upload(client: S3Client, key: str, upload_id: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        client.call("abort_multipart_upload", Key=key, UploadId=upload_id)


def list_open_uploads(client: S3Client, prefix: str) -> list[Response]:
    """Return the incomplete uploads whose keys start with `prefix`."""
    if uploads := list(_iterate_uploads(client, prefix)):
        return uploads
    # MinIO takes a prefix for a whole key, but it can list all of a bucket's uploads.
    with contextlib.suppress(PermissionError):
        return [u for u in _iterate_uploads(client, "") if u["Key"].startswith(prefix)]
    return []


def _iterate_uploads(client: S3Client, prefix: str) -> Iterator[Response]:
    markers: dict[str, str] = {}
    while True:
        page = client.call("list_multipart_uploads", Prefix=prefix, **markers)
        yield from page.get("Uploads", ())
        if not page.get("IsTruncated"):
            return
        markers = {"KeyMarker": page["NextKeyMarker"], "UploadIdMarker": page["NextUploadIdMarker"]}


def is_published(client: S3Client, key: str, write_id: str) -> bool:
    """Return whether the object `key` exists, and is the result of the write `write_id`."""
    metadata = (client.find_object(key) or {}).get("Metadata", {})
    return (WRITE_ID_METADATA, write_id) in ((name.lower(), id) for name, id in metadata.items())


def make_aborted_error(client: S3Client, key: str) -> OSError:
    return OSError(
        errno.ECANCELED,
        f"The multipart upload of {client.uri}/{key} was aborted, by another program or by a "
        "lifecycle rule of the bucket. Write it again",
    )


def _publish(
    client: S3Client, operation: str, parameters: dict[str, Any], write_id: str, overwrite: bool
) -> None:
    """Send the `operation` that makes an object visible. A retry may find its own object."""
    key = parameters["Key"]
    if not overwrite and client.settings.get_bool(keys.S3_CONDITIONAL_CREATE):
        parameters = parameters | {"IfNoneMatch": "*"}
    try:
        client.call(operation, **parameters)
    except PreconditionFailedError:
        if not is_published(client, key, write_id):
            raise make_file_error(errno.EEXIST, f"/{key}") from None
    except FileNotFoundError:
        if not is_published(client, key, write_id):
            raise make_aborted_error(client, key) from None
