"""Copies an object inside a bucket, without downloading it."""

import contextlib
import os
from typing import Any

from ....common.errors import HowdahError
from .client import S3Client, map_in_threads
from .output_stream import WRITE_ID_METADATA, PendingUpload, abort_upload, complete_upload

COPY_PART_BYTES = 1 << 30  # One request copies at most 5 GiB.
COPIED_HEADERS = (
    *("CacheControl", "ContentDisposition", "ContentEncoding", "ContentLanguage", "ContentType"),
    *("Metadata", "StorageClass", "ServerSideEncryption", "SSEKMSKeyId"),
)


def copy_object(client: S3Client, source_key: str, target_key: str, length: int, etag: str) -> None:
    """Copy the `length` bytes and the metadata of `source_key`, if it still has `etag`."""
    source = {"CopySource": {"Bucket": client.bucket, "Key": source_key}, "CopySourceIfMatch": etag}
    head = client.call("head_object", Key=source_key)
    headers: dict[str, Any] = {name: head[name] for name in COPIED_HEADERS if name in head}
    if "ServerSideEncryption" in (configured := client.settings.build_write_parameters()):
        headers.pop("SSEKMSKeyId", None)
    headers |= configured
    if length <= COPY_PART_BYTES:
        client.call("copy_object", Key=target_key, MetadataDirective="REPLACE", **source, **headers)
        return
    write_id = os.urandom(12).hex()
    metadata = {name.lower(): value for name, value in headers.get("Metadata", {}).items()}
    headers["Metadata"] = metadata | {WRITE_ID_METADATA: write_id}
    upload_id = client.call("create_multipart_upload", Key=target_key, **headers)["UploadId"]

    def copy_part(start: int) -> str:
        response = client.call(
            "upload_part_copy",
            Key=target_key,
            UploadId=upload_id,
            PartNumber=start // COPY_PART_BYTES + 1,
            CopySourceRange=f"bytes={start}-{min(start + COPY_PART_BYTES, length) - 1}",
            **source,
        )
        return str(response["CopyPartResult"]["ETag"])

    try:
        part_etags = map_in_threads(copy_part, range(0, length, COPY_PART_BYTES))
        upload = PendingUpload(target_key, upload_id, write_id, part_etags, length)
        complete_upload(client, upload, overwrite=True)
    except BaseException:
        with contextlib.suppress(OSError, HowdahError):
            abort_upload(client, target_key, upload_id)
        raise
