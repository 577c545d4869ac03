"""Removal of a directory tree of any depth, whatever its permissions.

`shutil.rmtree` recurses and holds one file descriptor per level, so it fails at a depth of about
1,000. This traversal is iterative, holds two descriptors at most, and never builds a long path.
"""

import os
import stat
from contextlib import suppress

DIRECTORY_FLAGS = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


def remove_tree(path: str | os.PathLike[str], *, force: bool = True) -> None:
    """Remove `path` recursively, without following symbolic links.

    With `force`, add missing permissions to directories, and skip what cannot be removed.
    Without it, raise the first error.
    """
    with _ignore_errors(force):
        if stat.S_ISDIR(os.lstat(path).st_mode):
            _remove_contents(os.fspath(path), force)
            os.rmdir(path)
        else:
            os.unlink(path)


def _ignore_errors(force: bool) -> suppress:
    return suppress(OSError if force else FileNotFoundError)


def _remove_contents(path: str, force: bool) -> None:
    descriptor = _open_directory(path, None, force)
    try:
        # For each directory from `path` down: its name, its status and its pending subdirectories.
        stack = [(path, os.fstat(descriptor), _unlink_files(descriptor, force))]
        while True:
            name, _, subdirectories = stack[-1]
            if subdirectories:
                child_name = subdirectories.pop()
                child = None
                with _ignore_errors(force):
                    child = _open_directory(child_name, descriptor, force)
                if child is not None:
                    os.close(descriptor)
                    descriptor = child
                    stack.append((child_name, os.fstat(child), _unlink_files(child, force)))
                continue
            stack.pop()
            if not stack:
                return
            parent = os.open("..", DIRECTORY_FLAGS, dir_fd=descriptor)
            os.close(descriptor)
            descriptor = parent
            if not os.path.samestat(os.fstat(descriptor), stack[-1][1]):
                return  # The directory was moved meanwhile, so `..` may be outside `path`.
            with _ignore_errors(force):
                os.rmdir(name, dir_fd=descriptor)
    finally:
        os.close(descriptor)


def _open_directory(name: str, parent: int | None, force: bool) -> int:
    mode = os.lstat(name, dir_fd=parent).st_mode
    if force and stat.S_ISDIR(mode) and mode & stat.S_IRWXU != stat.S_IRWXU:
        os.chmod(name, stat.S_IRWXU, dir_fd=parent)
    return os.open(name, DIRECTORY_FLAGS, dir_fd=parent)


def _unlink_files(descriptor: int, force: bool) -> list[str]:
    """Unlink every entry that is not a directory, and return the names of the directories."""
    subdirectories = []
    for entry in list(os.scandir(descriptor)):
        with _ignore_errors(force):
            if entry.is_dir(follow_symlinks=False):
                subdirectories.append(entry.name)
            else:
                os.unlink(entry.name, dir_fd=descriptor)
    return subdirectories
