"""The `FileSystem` of one bucket."""

import contextlib
import errno
import io
import os
import re
import time
from collections.abc import Collection, Iterable, Iterator

from ....common import paths
from ....common.conf import keys
from ....common.errors import HowdahError, UsageError, make_file_error
from ....protos.generated.files_pb2 import Manifest, PinnedFile
from ..base import (
    DEFAULT_ATTRIBUTES,
    Attributes,
    ContentSummary,
    FileStatus,
    FileSystem,
    FileWriter,
)
from .client import PreconditionFailedError, S3Client, map_in_threads
from .input_stream import S3InputStream, make_changed_error
from .listing import LEGACY_MARKER_SUFFIX, BucketTree, get_prefix, is_marker
from .output_stream import S3OutputStream, abort_upload, list_open_uploads
from .server_copy import copy_object
from .staging import STAGING_PATH_PATTERN, StagingArea

MAX_KEY_BYTES = 1024
CURRENT_TIME_TOLERANCE_MS = 60_000


class S3FileSystem(FileSystem):
    """The objects in the bucket of `client`, for `user`. A bucket is never created or deleted.

    Writing an object is atomic. Renaming and recursive removal are not: they take one step for each
    object, and a rename deletes its sources only after it has copied all of them.
    """

    scheme = "s3a"
    supports_attributes = False
    is_object_store = True

    def __init__(self, client: S3Client, user: str) -> None:
        self.client, self.uri, self._user = client, client.uri, user
        self._tree = BucketTree(client, user)
        self._staging: StagingArea | None = None  # In a runner: the current attempt's.

    @property
    def home(self) -> str:
        return paths.get_user_home(self._user)

    def normalize_path(self, path: str) -> str:
        """Keep `//` if such a key exists, and a final slash if a file has the directory's name."""
        normalized = paths.normalize_path(path)
        if "//" in (stripped := path.rstrip("/")):
            with contextlib.suppress(OSError):  # MinIO rejects a request for such a key.
                if self._tree.find_status(stripped):
                    normalized = stripped
        if path.endswith("/") and normalized != "/":
            with contextlib.suppress(PermissionError):
                file = self._tree.find_file(normalized)
                if file and file.length and self._tree.find_directory(normalized):
                    return f"{normalized}/"
        return normalized

    def check_path(self, path: str) -> None:
        if re.search("[\ud800-\udfff]", path):
            raise UsageError(f"{path!r} is not valid UTF-8, as the key of an object must be.")
        if len(path.encode()) > MAX_KEY_BYTES + 1:
            reason = f"A key may have at most {MAX_KEY_BYTES} bytes"
            raise make_file_error(errno.ENAMETOOLONG, path, reason)

    def stat(self, path: str) -> FileStatus:
        self.check_path(path)
        if STAGING_PATH_PATTERN.fullmatch(path):  # A command may put side files there.
            return self._tree.make_directory_status(path)
        if not (status := self._tree.find_status(path)):
            raise make_file_error(errno.ENOENT, path)
        return status

    def listdir(self, path: str) -> Iterator[FileStatus]:
        self.check_path(path)
        if (entries := self._tree.list_directory(path)) is None and not self.stat(path).is_dir:
            raise make_file_error(errno.ENOTDIR, path)
        yield from entries or ()

    def count_entries(self, path: str) -> int:
        return sum(1 for _ in self.listdir(path))

    def summarize(self, path: str) -> ContentSummary:
        if not (root := self.stat(path)).is_dir:
            return ContentSummary(0, 1, root.length, root.length)
        prefix = get_prefix(path)
        directories, empty_files = {""}, set()
        file_count = length = 0
        for entry in self.client.list_objects(prefix):
            name = directory = entry["Key"].removeprefix(prefix)
            while (directory := directory.rpartition("/")[0].rstrip("/")) not in directories:
                directories.add(directory)
            if is_marker(entry):
                continue
            file_count, length = file_count + 1, length + entry["Size"]
            if not entry["Size"]:
                empty_files.add(name)
        file_count -= len(empty_files & directories)
        return ContentSummary(len(directories), file_count, length, length)

    def mkdir(
        self, path: str, *, parents: bool = False, attributes: Attributes = DEFAULT_ATTRIBUTES
    ) -> None:
        """Write a directory marker. Missing ancestors exist implicitly, even without `parents`."""
        if self._staging and paths.is_within(path, self._staging.path):
            return
        self.check_path(path)
        if self._tree.find_directory(path):
            if not parents:
                raise make_file_error(errno.EEXIST, path)
            return
        if self._tree.find_file(path):
            raise make_file_error(errno.EEXIST, path)
        self._check_ancestors(path)
        self._write_marker(path)

    def remove(self, path: str, *, recursive: bool = False) -> None:
        for error in self.remove_each([path], recursive=recursive).values():
            raise error

    def remove_each(self, paths: Iterable[str], *, recursive: bool = False) -> dict[str, OSError]:
        """Delete the files among `paths` in batches, and then the directories in order."""
        path_list = list(paths)
        statuses = dict(zip(path_list, map_in_threads(self.find, path_list), strict=True))
        errors = {
            path: make_file_error(errno.ENOENT, path) for path in statuses if not statuses[path]
        }
        files = [path for path, status in statuses.items() if status and not status.is_dir]
        try:
            self.client.delete_objects(path[1:] for path in files)
        except PermissionError as error:
            errors |= {path: error for path in files if self._tree.find_file(path)}
        for path, status in statuses.items():
            try:
                if status and status.is_dir:
                    self._remove_directory(path, recursive)
            except OSError as error:
                errors[path] = error
        self._restore_parents(statuses.keys() - errors.keys())
        return errors

    def rename(self, source: str, target: str, *, overwrite: bool = False) -> None:
        status, existing = self.stat(source), self.find(target)
        if existing and not overwrite:
            raise make_file_error(errno.EEXIST, target)
        if source == target:
            return
        if status.is_dir and paths.is_within(target, source):
            raise make_file_error(errno.EINVAL, source, "Cannot be moved into itself")
        if existing and existing.is_dir != status.is_dir:
            raise make_file_error(errno.EISDIR if existing.is_dir else errno.ENOTDIR, target)
        if existing and existing.is_dir and self.count_entries(target):
            raise make_file_error(errno.ENOTEMPTY, target)
        self._check_ancestors(target)
        if status.is_dir:
            self._rename_directory(source, target)
        else:
            self._copy_object(source[1:], target[1:], status.length, status.etag)
            self.client.delete_objects([source[1:]])
        self._restore_parents({source})

    def filter_attributes(self, attributes: Attributes) -> Attributes:
        return DEFAULT_ATTRIBUTES

    def set_attributes(self, path: str, attributes: Attributes) -> None:
        """Set the modification time to the current time. An object has no other attribute."""
        self._check_times(attributes)
        if attributes._replace(mtime_ms=None, atime_ms=None) != DEFAULT_ATTRIBUTES:
            raise self._make_unsupported_error("set permissions, owners or replication")
        if attributes.mtime_ms is None:
            return
        if (status := self.stat(path)).is_dir:
            self._write_marker(path)
        else:
            self._copy_object(path[1:], path[1:], status.length, status.etag)

    def truncate(self, path: str, length: int) -> None:
        raise self._make_unsupported_error("truncate an object. Replace it with -put -f")

    def append(self, path: str) -> FileWriter:
        raise self._make_unsupported_error("append to an object. Replace it with -put -f")

    def checksum(self, path: str, composite: bool = False) -> tuple[str, bytes]:
        if not self.client.settings.get_bool(keys.S3_ETAG_CHECKSUM):
            return super().checksum(path)
        return "etag", self.stat(path).etag.strip('"').encode()

    def open(self, path: str) -> io.RawIOBase:
        if (status := self.stat(path)).is_dir:
            raise make_file_error(errno.EISDIR, path)
        return S3InputStream(self.client, path[1:], status.length, status.etag)

    def pin_files(self, job_id: str, statuses: Iterable[FileStatus]) -> list[PinnedFile]:
        """Record each object's ETag, on which every read is conditional."""
        return [
            PinnedFile(
                uri=self.uri + status.path,
                length=status.length,
                block_size=status.block_size,
                mtime_ms=status.mtime_ms,
                etag=status.etag,
            )
            for status in statuses
        ]

    def open_pinned(self, file: PinnedFile) -> io.RawIOBase:
        key = paths.split_uri(file.uri).path[1:]
        return S3InputStream(self.client, key, file.length, file.etag)

    def verify_pinned(self, file: PinnedFile) -> None:
        current = self._tree.find_file(paths.split_uri(file.uri).path)
        if not current or current.etag != file.etag:
            raise make_changed_error(file.uri)

    def create(
        self,
        path: str,
        *,
        overwrite: bool = False,
        parents: bool = False,
        attributes: Attributes = DEFAULT_ATTRIBUTES,
    ) -> FileWriter:
        """Return a writer for the object `path`. Its ancestors exist implicitly."""
        if self._staging and paths.is_within(path, self._staging.path):
            return self._staging.create_file(path.removeprefix(f"{self._staging.path}/"))
        self.check_path(path)
        self._check_times(attributes)
        if path.endswith("/"):
            raise make_file_error(errno.EISDIR, path)
        if not overwrite and self.find(path):
            raise make_file_error(errno.EEXIST, path)
        return S3OutputStream(self.client, path[1:], overwrite=overwrite)

    def prepare_staging_directory(self, path: str) -> None:
        if not (self._staging and paths.is_within(path, self._staging.path)):
            self._staging = StagingArea(self.client, path)

    def scan_file_lengths(self, directory: str) -> Iterator[tuple[bytes, int]]:
        if self._staging and directory == self._staging.path:
            return iter(self._staging.collect_file_lengths())
        return super().scan_file_lengths(directory)

    def peek_file_lengths(self, directory: str) -> Iterator[tuple[bytes, int]]:
        assert self._staging
        return iter(self._staging.list_file_lengths())

    def complete_manifest(self, manifest: Manifest) -> None:
        assert self._staging
        self._staging.add_uploads(manifest)

    def discard_unfinished_writes(self, file_paths: Collection[str], tag: str) -> None:
        """Abort the open uploads of `file_paths`. A listing does not show whose they are."""
        object_keys = {path[1:] for path in file_paths}
        prefix = os.path.commonprefix(list(object_keys))  # noqa: RUF071
        for upload in list_open_uploads(self.client, prefix):
            if upload["Key"] in object_keys:
                abort_upload(self.client, upload["Key"], upload["UploadId"])

    def close(self) -> None:
        self.client.close()

    def _check_times(self, attributes: Attributes) -> None:
        for time_ms in (attributes.mtime_ms, attributes.atime_ms):
            if (
                time_ms is not None
                and abs(time.time() * 1000 - time_ms) > CURRENT_TIME_TOLERANCE_MS
            ):
                raise self._make_unsupported_error("set a time other than the current one")

    def _check_ancestors(self, path: str) -> None:
        """Raise NotADirectoryError if the nearest existing ancestor of `path` is a file."""
        path = path.rstrip("/")
        with contextlib.suppress(PermissionError):  # A policy may cover only the prefix.
            while not self._tree.find_directory(path := paths.get_parent(path)):
                if self._tree.find_file(path):
                    raise make_file_error(errno.ENOTDIR, path)

    def _write_marker(self, directory: str) -> None:
        if directory != "/":
            S3OutputStream(self.client, get_prefix(directory), overwrite=True).close()

    def _list_outer_markers(self, directory: str) -> list[str]:
        """Return the keys of the markers of `directory` that do not have its prefix."""
        candidates = (directory, directory.rstrip("/") + LEGACY_MARKER_SUFFIX)
        with contextlib.suppress(PermissionError):
            files = map(self._tree.find_file, candidates)
            return [file.path[1:] for file in files if file and not file.length]
        return []

    def _remove_directory(self, path: str, recursive: bool) -> None:
        if path == "/":
            raise make_file_error(errno.EPERM, path, "The root cannot be deleted")
        if not recursive and self._tree.list_directory(path):
            raise make_file_error(errno.ENOTEMPTY, path)
        self.client.delete_objects(self._list_outer_markers(path))
        for page in self.client.list_pages(get_prefix(path)):
            entries = page.get("Contents", ())
            self.client.delete_objects(e["Key"] for e in entries if recursive or is_marker(e))

    def _restore_parents(self, removed_paths: set[str]) -> None:
        """Write a marker for each parent of `removed_paths` that would otherwise disappear."""
        removed = {paths.normalize_path(path) for path in removed_paths}
        for parent in {paths.get_parent(path) for path in removed}:
            ancestor = parent
            while ancestor != "/" and ancestor not in removed:
                ancestor = paths.get_parent(ancestor)
            with contextlib.suppress(PermissionError):
                if ancestor == "/" and not self._tree.find_directory(parent):
                    self._write_marker(parent)

    def _rename_directory(self, source: str, target: str) -> None:
        source_prefix, target_prefix = get_prefix(source), get_prefix(target)
        entries = list(self.client.list_objects(source_prefix))
        copied_keys = []

        def copy_entry(index: int) -> None:
            entry = entries[index]
            target_key = target_prefix + entry["Key"].removeprefix(source_prefix)
            if entry["Key"].endswith("/") and not entry["Size"]:
                self._write_marker(f"/{target_key}")
            else:
                self._copy_object(entry["Key"], target_key, entry["Size"], entry["ETag"])
            copied_keys.append(target_key)

        try:
            map_in_threads(copy_entry, range(len(entries)))
        except BaseException:
            with contextlib.suppress(OSError, HowdahError):
                self.client.delete_objects(copied_keys)
            raise
        self.client.delete_objects(
            [*self._list_outer_markers(source), *(e["Key"] for e in entries)]
        )

    def _copy_object(self, source_key: str, target_key: str, length: int, etag: str) -> None:
        self.check_path(f"/{target_key}")
        try:
            copy_object(self.client, source_key, target_key, length, etag)
        except (PreconditionFailedError, FileNotFoundError):
            raise make_changed_error(f"{self.uri}/{source_key}") from None
