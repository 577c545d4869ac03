"""Resolves the shell's operands to paths, and chooses the targets of copies and moves."""

import errno
import os
from collections.abc import Iterator
from typing import NamedTuple

from ....common import globs, paths
from ....common.errors import HowdahError, make_file_error
from ...connection import Connection
from ...fs.base import FileStatus, FileSystem
from ...fs.glob import glob


class PathData(NamedTuple):
    """A resolved path and its status. `display_path` has the form of the user's operand."""

    fs: FileSystem
    path: str
    display_path: str
    status_or_none: FileStatus | None  # None if there is no such path.

    @property
    def status(self) -> FileStatus:
        if self.status_or_none is None:
            raise self.make_error(errno.ENOENT)
        return self.status_or_none

    @property
    def exists(self) -> bool:
        return self.status_or_none is not None

    @property
    def is_dir(self) -> bool:
        return self.status_or_none is not None and self.status_or_none.is_dir

    def make_error(self, code: int, reason: str | None = None) -> OSError:
        return make_file_error(code, self.path, reason)

    def require_file(self) -> FileStatus:
        if self.status.is_dir:
            raise self.make_error(errno.EISDIR)
        return self.status

    def require_parent(self) -> None:
        """Raise ENOENT unless this path can be created. With a trailing slash it cannot."""
        names_directory = paths.get_basename(self.display_path) in ("", ".", "..")
        if names_directory or not (
            self.fs.is_object_store or self.fs.find(paths.get_parent(self.path))
        ):
            uri = self.fs.qualify_path(self.path)
            raise self.make_error(errno.ENOENT, f"No such file or directory: `{uri}'")

    def get_child(self, name: str, status_or_none: FileStatus | None = None) -> "PathData":
        display_path = name if self.display_path == "." else paths.join(self.display_path, name)
        return PathData(self.fs, paths.join(self.path, name), display_path, status_or_none)

    def get_descendant(self, path: str, status_or_none: FileStatus | None = None) -> "PathData":
        """Return the `PathData` of the absolute `path`, which is this path or is below it."""
        relative_path = path.removeprefix(self.path).lstrip("/")
        if not relative_path:
            return self
        return self.get_child(relative_path, status_or_none)._replace(path=path)

    def list_children(self) -> Iterator["PathData"]:
        for status in self.fs.listdir(self.path):
            # The key of an object may have more than its name after the directory's path.
            relative_path = status.path.removeprefix(paths.join(self.path, ""))
            yield self.get_child(relative_path, status)._replace(path=status.path)

    def refresh_status(self) -> "PathData":
        return self._replace(status_or_none=self.fs.find(self.path))


def expand_pattern(connection: Connection, text: str) -> list[PathData]:
    """Return the matches of the pattern `text`, or its literal path even if that is missing."""
    fs, pattern = connection.resolve(text)
    scheme, authority, operand_path = paths.split_uri(text)
    working_directory = "" if operand_path.startswith("/") else connection.resolve(".")[1]
    if working_directory:  # The home or current directory may contain glob characters.
        pattern = paths.make_absolute(operand_path, globs.escape_glob(working_directory))

    def format_display_path(path: str) -> str:
        if scheme:
            return f"{scheme}://{authority}{path}"
        return os.path.relpath(path, working_directory) if working_directory else path

    if matches := glob(fs, pattern):
        return [
            PathData(fs, status.path, format_display_path(status.path), status)
            for status in matches
        ]
    if (path := globs.get_literal_name(pattern)) is None:
        raise make_file_error(errno.ENOENT, text)
    return [PathData(fs, path, globs.get_literal_name(text) or text, None)]


def expand_single_path(connection: Connection, text: str) -> PathData:
    """Return the only match of `text`, or raise if it has several."""
    first, *others = expand_pattern(connection, text)
    if first.fs.is_object_store and not first.exists and text.endswith("/"):
        # Any prefix is a directory, into which files can be copied.
        return first._replace(status_or_none=first.fs.stat("/")._replace(path=first.path))
    if others:
        raise make_file_error(errno.EINVAL, text, "Too many matches")
    return first


def resolve_literal(connection: Connection, text: str) -> PathData:
    """Return the path that `text` names, with no glob expansion, even if it is missing."""
    return PathData(*connection.resolve(text), text, None).refresh_status()


def resolve_local_path(connection: Connection, text: str) -> PathData:
    """Resolve `text` without glob expansion, as a local path unless it is a URI."""
    if paths.split_uri(text).scheme or not text:
        return resolve_literal(connection, text)
    # Resolve symbolic links first, so that `link/..` has its usual local meaning.
    directory, name = os.path.split(text.rstrip("/") or "/")
    path = paths.make_absolute(name, os.path.realpath(directory))
    return PathData(connection.local_files, path, text, None).refresh_status()


def expand_local_source(connection: Connection, text: str) -> list[PathData]:
    """Resolve `text` as a literal local path, else percent-decoded, else as a pattern."""
    if (item := resolve_local_path(connection, text)).exists:
        return [item]
    from urllib.parse import unquote

    if (decoded := resolve_local_path(connection, unquote(text).replace("\0", "%00"))).exists:
        return [decoded]
    if globs.is_pattern(text) and (matches := glob(item.fs, item.path)):
        return [PathData(item.fs, status.path, status.path, status) for status in matches]
    return [item]


def check_destination(destination: PathData, source_count: int, *, overwrite: bool) -> None:
    """Raise unless `source_count` sources can be copied or moved to `destination`."""
    if source_count > 1:
        if not destination.status.is_dir:
            raise destination.make_error(errno.ENOTDIR)
    elif not destination.exists:
        destination.require_parent()
    elif not destination.is_dir and not overwrite:
        raise destination.make_error(errno.EEXIST)


def get_target(source: PathData, destination: PathData) -> PathData:
    """Return the target of `source`. The status of one inside `destination` is not fetched."""
    name = source.status.name
    target = destination.get_child(name) if destination.is_dir and name else destination
    if source.is_dir and source.fs is target.fs:
        if target.path == source.path:
            uri = target.fs.uri + target.path
            raise HowdahError(f"`{source.display_path}' to `{uri}': are identical")
        if paths.is_within(target.path, source.path):
            raise HowdahError(
                f"`{source.display_path}' to `{target.display_path}': is a subdirectory of itself"
            )
    return target
