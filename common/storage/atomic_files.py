"""File and directory operations that are durable across a power failure."""

import errno
import fcntl
import os
import sys
from collections.abc import Collection
from pathlib import Path

# From macOS's <sys/fcntl.h>. Its fsync leaves data in the drive's cache, in any order.
F_FULLFSYNC = 51  # fsync, then flush the drive's entire cache.
F_BARRIERFSYNC = 85  # fsync, then order these writes before all later ones.
IS_MACOS = sys.platform == "darwin"
WRITEBACK_BYTES = 4 << 20
MIN_SYNCFS_PATHS = 500  # syncfs also waits for other programs' data, so a few paths avoid it.


class EarlyWriteback:
    """Starts writing a growing file to the disk, so that its final sync has little left to do."""

    def __init__(self) -> None:
        self._offset = 0

    def record_length(self, descriptor: int, length: int) -> None:
        """Note that the file open as `descriptor` now has `length` bytes."""
        if sys.platform == "linux" and length - self._offset >= WRITEBACK_BYTES:
            # On dirty pages this only starts writeback. They stay in the page cache.
            os.posix_fadvise(
                descriptor, self._offset, length - self._offset, os.POSIX_FADV_DONTNEED
            )
            self._offset = length


def sync_descriptor(descriptor: int) -> None:
    """Flush the file open as `descriptor` to stable storage."""
    if not (IS_MACOS and _try_fcntl(descriptor, F_FULLFSYNC)):
        os.fsync(descriptor)


def sync_before_rename(descriptor: int) -> None:
    """Make the file's bytes reach the disk before any later rename does.

    The caller must then rename the file and sync its directory. On macOS that one cache flush
    makes both durable, for any number of files.
    """
    if not (IS_MACOS and _try_fcntl(descriptor, F_BARRIERFSYNC)):
        sync_descriptor(descriptor)


def _try_fcntl(descriptor: int, command: int) -> bool:
    """Run `command`, and return False if the file system does not support it."""
    try:
        fcntl.fcntl(descriptor, command)
    except OSError as error:
        if error.errno not in (errno.ENOTSUP, errno.EINVAL, errno.ENOTTY):
            raise
        return False
    return True


def sync_path(path: str | Path) -> None:
    """Sync the file at `path`, or the entries of the directory at `path`."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        sync_descriptor(descriptor)
    finally:
        os.close(descriptor)


def sync_paths(paths: Collection[str]) -> None:
    """Sync `paths`, which are on one file system. On Linux, many take a single flush."""
    if sys.platform != "linux" or len(paths) < MIN_SYNCFS_PATHS:
        for path in paths:
            sync_path(path)
        return
    import ctypes  # The os module has no syncfs, and few commands get here.

    path = next(iter(paths))
    descriptor = os.open(path, os.O_RDONLY)
    try:
        if ctypes.CDLL(None, use_errno=True).syncfs(descriptor):
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), path)
    finally:
        os.close(descriptor)


def make_directory(path: Path) -> None:
    """Durably create `path` and its missing parents, with mode 0700."""
    if not path.is_dir():
        make_directory(path.parent)
        path.mkdir(mode=0o700, exist_ok=True)
        sync_path(path.parent)


def write_file_atomically(path: Path, content: bytes) -> None:
    """Atomically and durably replace `path` with `content`, with mode 0600."""
    temp_path = path.with_name(f".{path.name}.new")
    with open(os.open(temp_path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
        file.write(content)
        file.flush()
        sync_before_rename(file.fileno())
    temp_path.replace(path)
    sync_path(path.parent)
