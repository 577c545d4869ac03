"""Presents a bucket's keys as a tree of files and directories.

A key need not be a valid path. These rules keep every object with data reachable:

- `d/`, an empty `d_$folder$`, and an empty `d` beside keys that start with `d/` are directory
  markers, and are not listed as files.
- If `d` has data and is also a prefix, the file's path is `/d` and the directory's is `/d/`.
- A component that is empty, `.` or `..` is no directory of its own. `d//f` is listed in `/d` with
  the name `f`, and keeps `/d//f` as its path.
"""

import errno

from ....common import paths
from ....common.conf import keys
from ....common.errors import make_file_error
from ..base import FileStatus
from .client import Response, S3Client

LEGACY_MARKER_SUFFIX = "_$folder$"


def get_prefix(path: str) -> str:
    """Return the prefix of the keys in the directory `path`."""
    return paths.join(path, "")[1:]


def is_marker(entry: Response) -> bool:
    """Return whether the listed object `entry` is a directory marker, judging by itself alone."""
    key: str = entry["Key"]
    return key.endswith("/") or (key.endswith(LEGACY_MARKER_SUFFIX) and not entry["Size"])


class BucketTree:
    """Looks up and lists paths with `client`. Every entry belongs to `user`, as in Hadoop."""

    def __init__(self, client: S3Client, user: str) -> None:
        self._client, self._user = client, user

    def find_status(self, path: str) -> FileStatus | None:
        """Return the status of the file or directory `path`, or None if there is neither."""
        file = None
        try:
            file = self.find_file(path)
        except PermissionError:
            # A HEAD response has no error message, and a policy may cover only the prefix.
            if directory := self.find_directory(path):
                return directory
            raise
        if file and file.length:
            return file
        try:
            return self.find_directory(path) or file
        except PermissionError:
            if file:
                return file
            raise

    def find_file(self, path: str) -> FileStatus | None:
        if path.endswith("/") or not (response := self._client.find_object(path[1:])):
            return None
        return self._make_file_status(path, response["ContentLength"], response)

    def find_directory(self, path: str) -> FileStatus | None:
        """Return the directory `path`, with its marker's time if it has one, or None."""
        prefix = get_prefix(path)
        if first := next(self._client.list_objects(prefix, MaxKeys=1), None):
            mtime_ms = _get_mtime_ms(first) if first["Key"] == prefix else 0
            return self.make_directory_status(path, mtime_ms)
        return self.make_directory_status(path) if path == "/" else None

    def list_directory(self, path: str) -> list[FileStatus] | None:
        """Return the entries of `path` by name, or None if no key has its prefix."""
        entries: list[FileStatus] = []
        exists = path == "/"
        prefixes = [get_prefix(path)]
        while prefixes:
            files, directory_paths = [], set()
            for page in self._client.list_pages(prefixes.pop(), Delimiter="/"):
                exists = exists or bool(page.get("Contents") or page.get("CommonPrefixes"))
                files += [
                    self._make_file_status(f"/{entry['Key']}", entry["Size"], entry)
                    for entry in page.get("Contents", ())
                    if not is_marker(entry)
                ]
                for entry in page.get("CommonPrefixes", ()):
                    child_path = f"/{entry['Prefix'][:-1]}"
                    if paths.get_basename(child_path) in ("", ".", ".."):
                        prefixes.append(entry["Prefix"])
                    else:
                        directory_paths.add(child_path)
            files = [file for file in files if file.length or file.path not in directory_paths]
            file_paths = {file.path for file in files}
            entries += files
            entries += [
                self.make_directory_status(f"{child}/" if child in file_paths else child)
                for child in directory_paths
            ]
        for entry in entries:
            if entry.name in (".", ".."):
                reason = "A key that ends with a dot component cannot be a file. Rename the object"
                raise make_file_error(errno.EINVAL, self._client.uri + entry.path, reason)
        return sorted(entries, key=lambda entry: (entry.name, entry.path)) if exists else None

    def make_directory_status(self, path: str, mtime_ms: int = 0) -> FileStatus:
        return FileStatus(path, True, 0, 0, 0, 0o777, self._user, self._user, mtime_ms, 0)

    def _make_file_status(self, path: str, length: int, response: Response) -> FileStatus:
        return FileStatus(
            path=path,
            is_dir=False,
            length=length,
            replication=1,
            block_size=self._client.settings.get_int(keys.S3_BLOCK_SIZE),
            mode=0o666,
            owner=self._user,
            group=self._user,
            mtime_ms=_get_mtime_ms(response),
            atime_ms=0,
            etag=quote_etag(response["ETag"]),
        )


def quote_etag(etag: str) -> str:
    """Return `etag` in quotes, which some stores omit in a listing."""
    return etag if etag.endswith('"') else f'"{etag}"'


def _get_mtime_ms(response: Response) -> int:
    """Return the time in whole seconds, because only a listing has fractions."""
    return int(response["LastModified"].timestamp()) * 1000
