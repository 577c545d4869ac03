"""A command's working directory, which has the job's cache files and nothing else.

Creating and removing one costs as much as a short command does. So an attempt with many splits
uses the same directory again, if the previous process left it unmodified and no process that could
still modify it is running.
"""

import os
import stat
import time
from collections.abc import Callable
from pathlib import Path

from ...common.storage.trees import remove_tree
from ..system import process_tree

# Timestamps are coarse. With an earlier mtime, even a write right after the copy changes it.
BACKDATE_SECONDS = 10

Metadata = tuple[int, ...]


class WorkingDirectory:
    """The directory `path`, which `localize_files` populates."""

    def __init__(self, path: Path, localize_files: Callable[[Path], None]) -> None:
        self.path, self._localize_files = path, localize_files
        self._initial_metadata: dict[str, Metadata] | None = None

    def create_directory(self) -> None:
        self.path.mkdir()
        self._localize_files(self.path)
        with os.scandir(self.path) as iterator:
            entries = list(iterator)
        # Links are shared with the worker's cache, and subdirectories would need a traversal.
        if all(_is_private_file(entry.stat(follow_symlinks=False)) for entry in entries):
            mtime = time.time() - BACKDATE_SECONDS
            for entry in entries:
                os.utime(entry, (mtime, mtime))
            self._initial_metadata = self._read_metadata()

    def is_reusable(self) -> bool:
        """Return whether the directory is as `create_directory` left it, and will remain so."""
        if self._initial_metadata is None or process_tree.may_have_descendants():
            return False
        try:
            return self._read_metadata() == self._initial_metadata
        except OSError:
            return False

    def remove_directory(self) -> None:
        remove_tree(self.path)

    def _read_metadata(self) -> dict[str, Metadata]:
        path = str(self.path)
        return {
            name: _select_metadata(os.lstat(f"{path}/{name}".removesuffix("/")))
            for name in ("", *os.listdir(path))
        }


def _is_private_file(status: os.stat_result) -> bool:
    return stat.S_ISREG(status.st_mode) and status.st_nlink == 1


def _select_metadata(status: os.stat_result) -> Metadata:
    # The first seven fields are the mode, inode, device, link count, owner, group and size.
    return (*status[:7], status.st_mtime_ns, status.st_ctime_ns)
