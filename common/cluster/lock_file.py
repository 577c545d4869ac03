"""The lock file that identifies the daemon running in a directory.

A daemon holds the lock for its lifetime, and writes a `DaemonInfo` to the file. The kernel
releases the lock when the process exits, so a crash or a reboot leaves no stale lock.
"""

import fcntl
import json
import os
import re
from pathlib import Path
from typing import NamedTuple

from ... import __version__
from . import home

ROLES = ("namenode", "datanode", "jobtracker", "tasktracker", "web")
LOCK_NAME = "daemon.lock"
RECORD_BYTES = 2048  # Rewritten in place, so that a daemon can restart on a full disk.


class DaemonInfo(NamedTuple):
    """A running daemon. The field names are the JSON keys of the lock file."""

    role: str
    name: str
    pid: int = 0  # Zero between taking the lock and the first record.
    host: str = ""
    version: str = ""
    address: str = ""
    ready: bool = False

    @property
    def is_outdated(self) -> bool:
        """Whether it runs an older Howdah than this process does."""
        return bool(self.version) and _parse_version(self.version) < _parse_version(__version__)


def acquire_lock(directory: Path) -> int | None:
    """Return a descriptor that holds the lock of `directory`, or None if a daemon holds it."""
    lock = os.open(directory / LOCK_NAME, os.O_RDWR | os.O_CREAT, 0o600)
    while not _try_lock(lock, fcntl.LOCK_EX):
        if not _try_lock(lock, fcntl.LOCK_SH):  # Otherwise only a reader held the lock.
            os.close(lock)
            return None
    os.pwrite(lock, b" " * RECORD_BYTES, 0)
    return lock


def write_daemon_info(lock: int, info: DaemonInfo) -> None:
    os.pwrite(lock, json.dumps(info._asdict()).encode().ljust(RECORD_BYTES), 0)


def read_daemon_info(directory: Path) -> DaemonInfo | None:
    """Return the daemon running in `directory`, or None."""
    try:
        with open(directory / LOCK_NAME, "rb") as file:
            if _try_lock(file.fileno(), fcntl.LOCK_SH):
                return None
            record = json.loads(file.read())
    except (FileNotFoundError, NotADirectoryError):
        return None
    except ValueError:
        return DaemonInfo(get_role(directory.name), directory.name)
    return DaemonInfo(**{key: record[key] for key in DaemonInfo._fields if key in record})


def list_local_daemons() -> list[DaemonInfo]:
    """Return the running daemons of the local cluster."""
    directory = home.get_home_directory()
    names = (
        [name for name in os.listdir(directory) if get_role(name) in ROLES]
        if directory.exists()
        else []
    )
    names.sort(key=lambda name: (ROLES.index(get_role(name)), len(name), name))
    return [daemon for name in names if (daemon := read_daemon_info(directory / name))]


def get_role(local_name: str) -> str:
    return local_name.partition("-")[0]


def _parse_version(version: str) -> list[int]:
    return [int(number) for number in re.findall("[0-9]+", version)[:3]]


def _try_lock(descriptor: int, kind: int) -> bool:
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
