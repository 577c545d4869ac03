"""Disk space held back in a file, so that a deletion can still be recorded on a full disk."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

MAX_RESERVE_BYTES = 8 << 20  # Twice the size at which SQLite checkpoints its WAL.
CAPACITY_DIVISOR = 16  # A small disk reserves this fraction of its capacity instead.
CHUNK_BYTES = 1 << 20


class DiskReserve:
    """A filler file at `path`, which is truncated when its space is needed."""

    def __init__(self, path: Path) -> None:
        self._path = path
        capacity = shutil.disk_usage(path.parent).total
        self.target_bytes = min(MAX_RESERVE_BYTES, capacity // CAPACITY_DIVISOR)
        self._is_complete = False

    def allocate_space(self) -> None:
        """Grow the file to its target size, or as far as the free space allows."""
        self._is_complete = self._is_complete or extend_file(self._path, self.target_bytes)

    def release_space(self, byte_count: int = MAX_RESERVE_BYTES) -> bool:
        """Shrink the file by up to `byte_count`. Return False if it was empty already."""
        self._is_complete = False
        with suppress(OSError):
            size = self._path.stat().st_size
            os.truncate(self._path, max(0, size - byte_count))
            return size > 0
        return False


def extend_file(path: Path, size: int) -> bool:
    """Append filler to `path` until it has `size` bytes, and return whether there was space."""
    with suppress(OSError), path.open("ab", buffering=0) as file:
        chunk = b""
        while (missing_bytes := size - file.tell()) > 0:
            chunk = chunk or os.urandom(CHUNK_BYTES)  # A file system may compress zeros.
            file.write(chunk[:missing_bytes])
        return True
    return False


def is_disk_full(directory: Path) -> bool:
    """Return whether the file system of `directory` has less than 1 MiB free."""
    return shutil.disk_usage(directory).free < CHUNK_BYTES
