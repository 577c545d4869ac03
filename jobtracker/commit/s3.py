"""The output committer for s3a://. client/fs/s3/staging.py has the tasks' half of its protocol."""

import errno
import json
from collections.abc import Iterable
from contextlib import suppress
from itertools import chain, compress
from typing import Self, cast

from ...client.connection import Connection
from ...client.fs.s3.client import Response, map_in_threads
from ...client.fs.s3.filesystem import S3FileSystem
from ...client.fs.s3.listing import get_prefix
from ...client.fs.s3.output_stream import (
    PendingUpload,
    abort_upload,
    complete_upload,
    is_published,
    list_open_uploads,
)
from ...client.fs.s3.staging import STAGING_NAME_PREFIX
from ...common import paths
from ...common.conf import keys
from ...common.errors import HowdahError, make_file_error
from ...common.manifests import (
    SUCCESS_MARKER,
    TYPE_CONFLICT_REASON,
    IncompleteOutputError,
    list_replaced_directories,
)
from ...common.redaction import PLACEHOLDER
from ...protos.generated.job_pb2 import Output
from ...protos.generated.journal_pb2 import StoredPlan
from .committer import Manifests, OutputCommitter
from .fence import NO_FENCE, TermFence


class S3OutputCommitter(OutputCommitter):
    """Completes the multipart uploads that the successful attempts left pending.

    1. Verify that each upload is still pending, or was completed by an interrupted commit.
    2. If the job overwrites, delete the old success marker, and the old objects that are a file
       where the job wrote a directory, or the reverse.
    3. Complete the uploads. Each object appears atomically.
    4. If the job overwrites, delete the old objects that no new one has replaced.
    5. Write the success marker.

    Every step follows from the journaled manifests and the bucket's listing, so a restart repeats
    all of them. `cleanup_job` aborts the uploads of every other attempt.

    With failover, every request first passes the fence, so a deposed JobTracker can only have
    requests in flight that follow from what it saw while it was active. Completing an upload or
    writing the marker repeats its successor's work. A deletion is conditional on the ETag that it
    saw, and the marker of an overwrite names its job, so that its ETag differs from the old one's.
    """

    needs_credentials = True

    def __init__(
        self, fs: S3FileSystem, job_id: str, path: str, output: Output, fence: TermFence = NO_FENCE
    ) -> None:
        self._fs, self._client = fs, fs.client
        self._client.before_request = fence.block_until_active
        self._has_failover = fence.epoch > 0
        names_job = self._has_failover and output.mode != Output.CREATE
        self._marker_content = json.dumps({"jobId": job_id}).encode() if names_job else b""
        self._prefix = get_prefix(path)
        self._staging_prefix = f"{self._prefix}{STAGING_NAME_PREFIX}{job_id}/"
        self._marker_key = self._prefix + SUCCESS_MARKER
        self._output = Output()
        self._output.CopyFrom(output)

    @classmethod
    def choose_staging_directory(cls, existing_directory: str, job_id: str) -> str:
        return ""

    @classmethod
    def from_plan(
        cls, connection: Connection, job_id: str, path: str, plan: StoredPlan, fence: TermFence
    ) -> Self:
        root_uri = plan.spec.output.uri.removesuffix(path)
        fs = cast(S3FileSystem, connection.resolve(root_uri)[0])
        return cls(fs, job_id, path, plan.spec.output, fence)

    def get_staging_uri(self, attempt_id: str) -> str:
        return f"{self._fs.uri}/{self._staging_prefix}{attempt_id}"

    def setup_job(self) -> None:
        """Start and abort an upload, so that a job which cannot write fails before its maps."""
        key = self._staging_prefix + SUCCESS_MARKER
        parameters = self._client.settings.build_write_parameters()
        upload_id = self._client.call("create_multipart_upload", Key=key, **parameters)["UploadId"]
        with suppress(PermissionError):  # `cleanup_job` reports that.
            abort_upload(self._client, key, upload_id)

    def commit_job(self, manifests: Manifests, *, is_retry: bool) -> None:
        if self._has_erased_credentials():
            raise HowdahError("The JobTracker no longer has the job's credentials. Run it again.")
        uploads = self._collect_uploads(manifests)
        new_keys = {upload.key for upload in uploads}
        overwrite = self._output.mode != Output.CREATE
        pending_flags = map_in_threads(self._is_pending, uploads)
        pending = list(compress(uploads, pending_flags))
        self._delete_staged_objects()
        if overwrite:
            conflicts = self._list_conflicting_objects(manifests, new_keys)
            self._delete_old_marker()
            self._delete_listed(conflicts)
        else:
            self._check_keys_unused(pending)
        map_in_threads(
            lambda upload: complete_upload(self._client, upload, overwrite=overwrite), pending
        )
        if overwrite:
            self._delete_old_objects(manifests, new_keys | {self._marker_key})
        if self._output.success_marker:
            with self._fs.create(f"/{self._marker_key}", overwrite=True) as marker:
                marker.write(self._marker_content)
        elif not uploads:
            self._fs.mkdir(f"/{self._prefix}", parents=True)

    def undo_commit(self, manifests: Manifests) -> None:
        # After an overwrite, a new object may be the only one with its key.
        if self._output.mode == Output.CREATE and not self._has_erased_credentials():
            self._delete_published(self._collect_uploads(manifests))

    def would_replace_input(self, uris: Iterable[str], manifests: Manifests) -> bool:
        prefix = f"{self._fs.uri}/{self._prefix}"
        directories = list_replaced_directories(manifests.values(), self._output)
        new_paths = {file.path for manifest in manifests.values() for file in manifest.files}
        relative_paths = (uri.removeprefix(prefix) for uri in uris if uri.startswith(prefix))
        return any(
            self._output.mode == Output.OVERWRITE
            or path.encode() in new_paths
            or _get_directory(path) in directories
            for path in relative_paths
        )

    def cleanup_job(self) -> None:
        if self._has_erased_credentials():  # They are erased after this has run.
            return
        try:
            self._delete_staged_objects()
            map_in_threads(
                lambda upload: abort_upload(self._client, upload["Key"], upload["UploadId"]),
                list_open_uploads(self._client, self._prefix),
            )
        except HowdahError as error:
            raise OSError(errno.EIO, str(error)) from None

    def _has_erased_credentials(self) -> bool:
        """Return whether the job was recovered from its redacted spec."""
        return self._client.settings.get(keys.S3_CREDENTIALS_PROVIDER) == PLACEHOLDER

    def _collect_uploads(self, manifests: Manifests) -> list[PendingUpload]:
        """Return the upload for each key. The commit writes the success marker itself."""
        files = {file.path: file for manifest in manifests.values() for file in manifest.files}
        if self._output.success_marker:
            files.pop(SUCCESS_MARKER.encode(), None)
        return [
            PendingUpload(
                self._prefix + path.decode(),
                file.upload.id,
                file.upload.write_id,
                file.upload.part_etags,
                file.length,
            )
            for path, file in files.items()
        ]

    def _is_pending(self, upload: PendingUpload) -> bool:
        """Return False if `upload` has been completed. Raise if it cannot be completed."""
        try:
            self._client.call("list_parts", Key=upload.key, UploadId=upload.upload_id, MaxParts=1)
        except PermissionError:
            pass  # Completing an upload does not need the permission to list its parts.
        except FileNotFoundError:
            if is_published(self._client, upload.key, upload.write_id):
                return False
            raise IncompleteOutputError(
                f"The pending upload of {self._fs.uri}/{upload.key} is missing. Another program "
                "or a lifecycle rule of the bucket has aborted it. Run the job again."
            ) from None
        return True

    def _check_keys_unused(self, uploads: list[PendingUpload]) -> None:
        """Raise FileExistsError if another writer has created the key of one of `uploads`."""
        write_ids = {upload.key: upload.write_id for upload in uploads}
        for entry in self._client.list_objects(self._prefix):
            key = entry["Key"]
            if key in write_ids and not is_published(self._client, key, write_ids[key]):
                raise make_file_error(errno.EEXIST, f"{self._fs.uri}/{key}")

    def _list_conflicting_objects(self, manifests: Manifests, new_keys: set[str]) -> list[Response]:
        """Return the old objects above or below one of `new_keys`, which the job replaces.

        Some stores hide the keys below an object, so they must be deleted before it is written.
        Raise FileExistsError for one that -overwritePartitions does not replace.
        """
        replaces_all = self._output.mode == Output.OVERWRITE
        replaced_directories = list_replaced_directories(manifests.values(), self._output)
        new_prefixes = {
            key[: index + 1]
            for key in new_keys
            for index, character in enumerate(key)
            if character == "/"
        }
        conflicts: list[Response] = []

        def check_replaced(key: str, is_replaced: bool) -> None:
            if not (replaces_all or is_replaced):
                raise make_file_error(errno.EEXIST, f"{self._fs.uri}/{key}", TYPE_CONFLICT_REASON)

        def scan_directory(prefix: str) -> list[str]:
            """Add the conflicts in `prefix`, and return its subdirectories that both trees have."""
            is_replaced = prefix.removeprefix(self._prefix)[:-1].encode() in replaced_directories
            child_prefixes: list[str] = []
            for page in self._client.list_pages(prefix, Delimiter="/"):
                for entry in page.get("Contents", ()):
                    if f"{entry['Key']}/" in new_prefixes:
                        check_replaced(entry["Key"], is_replaced or not entry["Size"])  # A marker.
                        conflicts.append(entry)
                child_prefixes += (child["Prefix"] for child in page.get("CommonPrefixes", ()))
            for child_prefix in child_prefixes:
                if child_prefix[:-1] in new_keys:
                    check_replaced(child_prefix, is_replaced=False)
                    conflicts.extend(self._client.list_objects(child_prefix))
            return [child for child in child_prefixes if child in new_prefixes]

        prefixes = [self._prefix]
        while prefixes:
            prefixes = list(chain.from_iterable(map_in_threads(scan_directory, prefixes)))
        return [entry for entry in conflicts if entry["Key"] not in new_keys]

    def _delete_published(self, uploads: list[PendingUpload]) -> None:
        """Delete the objects that `uploads` have become, and no other writer's."""
        flags = map_in_threads(lambda u: is_published(self._client, u.key, u.write_id), uploads)
        self._client.delete_objects(upload.key for upload in compress(uploads, flags))

    def _delete_old_marker(self) -> None:
        """Delete the success marker, unless an interrupted commit of this job has written it."""
        if not self._has_failover:
            self._client.delete_objects([self._marker_key])
        elif marker := self._client.find_object(self._marker_key):
            if marker["ContentLength"] == len(self._marker_content) > 0:
                content = self._client.call_and_read(
                    "get_object", lambda response: response["Body"].read(), Key=self._marker_key
                )
                if content == self._marker_content:
                    return
            self._delete_listed([marker | {"Key": self._marker_key}])

    def _delete_listed(self, entries: Iterable[Response]) -> None:
        """Delete the objects of `entries`. With failover, keep those that have been replaced."""
        etags = {entry["Key"]: entry["ETag"] for entry in entries}
        settings = self._client.settings
        is_conditional = self._has_failover and settings.get_bool(keys.S3_CONDITIONAL_CREATE)
        self._client.delete_objects(etags, etags if is_conditional else None)

    def _delete_staged_objects(self) -> None:
        entries = self._client.list_objects(self._staging_prefix)
        self._client.delete_objects(entry["Key"] for entry in entries)

    def _delete_old_objects(self, manifests: Manifests, new_keys: set[str]) -> None:
        """Delete the objects that the output's mode replaces, except `new_keys`."""

        def delete_in_prefix(prefix: str, **parameters: str) -> None:
            for page in self._client.list_pages(prefix, **parameters):
                entries = page.get("Contents", ())
                self._delete_listed(entry for entry in entries if entry["Key"] not in new_keys)
                for child in page.get("CommonPrefixes", ()):
                    if child["Prefix"] == f"{prefix}/":  # `d//f` is a file of `d`.
                        delete_in_prefix(child["Prefix"], **parameters)

        if self._output.mode == Output.OVERWRITE:
            delete_in_prefix(self._prefix)
            return
        map_in_threads(
            lambda name: delete_in_prefix(
                self._prefix + (name.decode() + "/" if name else ""), Delimiter="/"
            ),
            list_replaced_directories(manifests.values(), self._output),
        )


def _get_directory(relative_path: str) -> bytes:
    return "/".join(paths.split_components(relative_path)[:-1]).encode()
