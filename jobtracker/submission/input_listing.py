"""Listing of the files that a job's input patterns select."""

import errno
from collections.abc import Iterator

from ...client.fs.base import FileStatus, FileSystem
from ...client.fs.glob import glob
from ...common import globs, paths
from ...common.conf import keys
from ...common.errors import HowdahError
from ...protos.generated.job_pb2 import Input


class JobRejectedError(HowdahError):
    """The job cannot start as submitted. The message begins with Hadoop's text for the case."""

    def __init__(self, message: str, code: int = 0) -> None:
        """`code` is the errno of the OSError that the client raises, or 0 for a HowdahError."""
        super().__init__(message)
        self.code = code


def list_input(
    fs: FileSystem, pattern: str, subdirectory_policy: Input.SubdirectoryPolicy.ValueType
) -> Iterator[FileStatus]:
    """Yield the files that match `pattern`, and those in the directories that match it."""
    for match in match_pattern(fs, pattern):
        if match.is_dir:
            yield from _list_directory(fs, match.path, subdirectory_policy)
        else:
            yield match


def match_pattern(fs: FileSystem, pattern: str) -> list[FileStatus]:
    """Return the matches of `pattern`. With none, try it as a name, such as `report[1].txt`."""
    try:
        if globs.is_pattern(pattern) and (matches := _glob_visible(fs, pattern)):
            return matches
    except globs.GlobSyntaxError:
        if not fs.find(fs.normalize_path(pattern)):
            raise
    if status := fs.find(fs.normalize_path(pattern)):
        return [status]
    if globs.is_pattern(pattern):
        raise JobRejectedError(f"Input Pattern {fs.uri}{pattern} matches 0 files", errno.ENOENT)
    raise JobRejectedError(f"Input path does not exist: {fs.uri}{pattern}", errno.ENOENT)


def _glob_visible(fs: FileSystem, pattern: str) -> list[FileStatus]:
    """Return the matches of `pattern`, except hidden names that it does not give literally."""
    matches = glob(fs, pattern)
    literal_names = {
        globs.get_literal_name(paths.get_basename(text)) for text in globs.expand_braces(pattern)
    }
    return [match for match in matches if match.name in literal_names or _is_visible(match)]


def _list_directory(
    fs: FileSystem, directory: str, subdirectory_policy: Input.SubdirectoryPolicy.ValueType
) -> Iterator[FileStatus]:
    """Yield the visible files in `directory`, and apply `subdirectory_policy` to the rest."""

    def list_visible(path: str) -> Iterator[FileStatus]:
        return filter(_is_visible, fs.listdir(path))

    def list_children(status: FileStatus) -> Iterator[FileStatus] | None:
        return (
            list_visible(status.path)
            if status.is_dir and subdirectory_policy == Input.READ
            else None
        )

    for child in paths.walk_depth_first(list_visible(directory), list_children):
        if not child.is_dir:
            yield child
        elif subdirectory_policy == Input.REJECT:
            raise JobRejectedError(
                f"Not a file: {fs.uri}{child.path}\n"
                f"To read the subdirectories of an input directory, "
                f"add -D {keys.INPUT_RECURSIVE}=true\n"
                f"To skip them, add -D {keys.INPUT_IGNORE_SUBDIRECTORIES}=true",
                errno.EISDIR,
            )


def _is_visible(status: FileStatus) -> bool:
    return not paths.is_hidden_name(status.name)
