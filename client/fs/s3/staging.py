"""A task's half of the magic committer's protocol. jobtracker/commit/s3.py has the other half.

An attempt's staging directory is OUTPUT/_temporary-JOB_ID/ATTEMPT_ID, but the runner writes no
object there. It uploads each file to its final key under OUTPUT, leaves the multipart upload
incomplete, and reports it in the attempt's manifest. A side file that a command puts in the staging
directory is a real object, which the runner turns into such an upload when the command has ended.
"""

import os
import re

from ....protos.generated.files_pb2 import Manifest
from ..base import FileWriter
from ..copy import copy_stream
from .client import S3Client
from .input_stream import S3InputStream
from .listing import get_prefix, is_marker, quote_etag
from .output_stream import PendingUpload, S3OutputStream

STAGING_NAME_PREFIX = "_temporary-"
STAGING_PATH_PATTERN = re.compile(rf"(.*/){STAGING_NAME_PREFIX}job_[0-9_]+/attempt_[0-9mr_]+")


class StagingArea:
    """The pending uploads of the attempt whose staging directory is `path`."""

    def __init__(self, client: S3Client, path: str) -> None:
        match = STAGING_PATH_PATTERN.fullmatch(path)
        assert match, path
        self.path = path
        self._client, self._output_prefix = client, get_prefix(match[1])
        self._uploads: dict[str, PendingUpload] = {}  # By relative path.

    def create_file(self, relative_path: str) -> FileWriter:
        """Return a writer whose `close` leaves a pending upload to the file's final key."""
        return S3OutputStream(
            self._client,
            self._output_prefix + relative_path,
            overwrite=True,
            on_pending=lambda upload: self._uploads.update({relative_path: upload}),
        )

    def list_file_lengths(self) -> list[tuple[bytes, int]]:
        """Return the relative path and length of every file, without uploading the side files."""
        prefix = get_prefix(self.path)
        lengths = {
            entry["Key"].removeprefix(prefix): entry["Size"]
            for entry in self._client.list_objects(prefix)
            if not is_marker(entry)
        }
        lengths |= {path: upload.length for path, upload in self._uploads.items()}
        return [(path.encode(), length) for path, length in lengths.items()]

    def collect_file_lengths(self) -> list[tuple[bytes, int]]:
        """Upload the side files, and return the relative path and length of every file."""
        prefix = get_prefix(self.path)
        for entry in self._client.list_objects(prefix):
            relative_path = entry["Key"].removeprefix(prefix)
            if not (is_marker(entry) or relative_path in self._uploads):
                etag = quote_etag(entry["ETag"])
                with (
                    S3InputStream(self._client, entry["Key"], entry["Size"], etag) as reader,
                    self.create_file(relative_path) as writer,
                ):
                    copy_stream(reader, writer.write)
        return [(path.encode(), upload.length) for path, upload in self._uploads.items()]

    def add_uploads(self, manifest: Manifest) -> None:
        """Set the pending upload of each file in `manifest`."""
        for file in manifest.files:
            upload = self._uploads[os.fsdecode(file.path)]
            file.upload.id, file.upload.write_id = upload.upload_id, upload.write_id
            file.upload.part_etags.extend(upload.part_etags)
