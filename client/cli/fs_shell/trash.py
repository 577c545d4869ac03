"""Hadoop's trash: ~/.Trash/Current, which becomes a dated checkpoint and later expires.

No daemon empties it. A command that adds to it also deletes the expired checkpoints.
"""

import contextlib
import errno
import re
import time

from ....common import paths
from ....common.conf import keys
from ....common.conf.properties import Properties
from ....common.errors import UsageError, make_file_error
from ...fs.base import Attributes, FileStatus, FileSystem

CHECKPOINT_NAME_FORMAT = "%y%m%d%H%M%S"
PRIVATE_ATTRIBUTES = Attributes(mode=0o700)


def get_retention_seconds(properties: Properties) -> float:
    """Return how long deleted files are kept. Zero turns the trash off."""
    text = properties.get_trimmed(keys.TRASH_INTERVAL)
    if not re.fullmatch(r"[0-9]*\.?[0-9]+", text):
        raise UsageError(f"fs.trash.interval must be a number of minutes, not {text!r}.")
    return float(text) * 60


class Trash:
    """The trash in the directory `home`, which keeps files for at least `retention_seconds`."""

    def __init__(self, fs: FileSystem, home: str, retention_seconds: float) -> None:
        self._fs = fs
        self._root = paths.join(home, ".Trash")
        self._current = paths.join(self._root, "Current")
        self._retention_seconds = retention_seconds

    def contains_path(self, path: str) -> bool:
        return paths.is_within(path, self._root)

    def move_to_trash(self, path: str) -> str:
        """Move `path` into the trash, and return its new path."""
        if paths.is_within(self._root, path):
            raise make_file_error(errno.EINVAL, path, "It contains the trash")
        current = self._fs.find(self._current)
        if current and self._has_expired(current):
            self.expunge()
        self._fs.mkdir(self._root, parents=True, attributes=PRIVATE_ATTRIBUTES)
        directory = self._current
        for name in paths.split_components(paths.get_parent(path)):
            directory = paths.join(directory, name)
            if (status := self._fs.find(directory)) and not status.is_dir:
                directory = self._choose_unused_path(directory)
        self._fs.mkdir(directory, parents=True)
        trash_path = self._choose_unused_path(paths.join(directory, paths.get_basename(path)))
        self._fs.rename(path, trash_path)
        return trash_path

    def expunge(self) -> None:
        """Delete the checkpoints that have expired, and turn Current into a new one."""
        for checkpoint in filter(self._has_expired, self._list_checkpoints()):
            self._remove_if_exists(checkpoint.path)
        now = time.time()
        checkpoint_path = paths.join(self._root, time.strftime(CHECKPOINT_NAME_FORMAT))
        with contextlib.suppress(FileNotFoundError):
            # Expiry uses the mtime, which unlike the name is independent of the time zone.
            self._fs.set_attributes(self._current, Attributes(mtime_ms=int(now * 1000)))
            self._fs.rename(self._current, self._choose_unused_path(checkpoint_path))

    def delete_all(self) -> None:
        for path in [self._current, *(checkpoint.path for checkpoint in self._list_checkpoints())]:
            self._remove_if_exists(path)

    def _list_checkpoints(self) -> list[FileStatus]:
        entries = self._fs.listdir(self._root) if self._fs.find(self._root) else ()
        return [entry for entry in entries if re.fullmatch(r"[0-9]{12}[-0-9]*", entry.name)]

    def _has_expired(self, directory: FileStatus) -> bool:
        # An object store's listing has no times for directories.
        mtime_ms = directory.mtime_ms or self._fs.stat(directory.path).mtime_ms
        return mtime_ms / 1000 + self._retention_seconds <= time.time()

    def _remove_if_exists(self, path: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            self._fs.remove(path, recursive=True)

    def _choose_unused_path(self, path: str) -> str:
        candidate = path
        while self._fs.find(candidate):
            candidate = f"{path}{time.time_ns() // 10**6}"
        return candidate
