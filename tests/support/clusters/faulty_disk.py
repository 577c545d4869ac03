"""Runs a daemon with injected disk faults: python faulty_disk.py FAULT_DIRECTORY ARGUMENTS...

Files in FAULT_DIRECTORY enable faults, with immediate effect:

    fail-sync   syncs fail with EIO, for "files" or for "directories", whichever this file contains
    full        writes of block data fail with ENOSPC
    record/     each sync is slow, and records there what it has made durable

`drop_unsynced` then uses those records to simulate a power failure.
"""

import errno
import json
import os
import stat
import sys
import time
from pathlib import Path

SLOW_SYNC_SECONDS = 0.02  # A reply that does not wait for the sync arrives before it ends.


def install_faults(fault_directory):
    """Patch the sync and write calls to fail according to the files in `fault_directory`."""
    real_sync, real_write = atomic_files.sync_descriptor, os.pwrite

    def sync_with_faults(descriptor):
        kind = "directories" if stat.S_ISDIR(os.fstat(descriptor).st_mode) else "files"
        fault_path = fault_directory / "fail-sync"
        if fault_path.exists() and kind in fault_path.read_text():
            raise OSError(errno.EIO, os.strerror(errno.EIO))
        if (fault_directory / "record").exists():
            _record_sync(descriptor, kind, fault_directory / "record")
        real_sync(descriptor)

    def write_with_faults(descriptor, data, offset):
        if (fault_directory / "full").exists():
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return real_write(descriptor, data, offset)

    atomic_files.sync_descriptor, os.pwrite = sync_with_faults, write_with_faults


def _record_sync(descriptor, kind, record_directory):
    """Record the content of `descriptor` as of the start of the sync, once the sync has ended."""
    status = os.fstat(descriptor)
    if kind == "directories":
        with os.scandir(descriptor) as entries:
            content = json.dumps({entry.name: entry.inode() for entry in entries}).encode()
    else:
        os.dup(descriptor)  # Left open, so that no later file gets this inode number.
        with open(f"/dev/fd/{descriptor}", "rb") as file:
            content = file.read()
    time.sleep(SLOW_SYNC_SECONDS)
    temp_path = record_directory / os.urandom(8).hex()
    temp_path.write_bytes(content)
    temp_path.replace(record_directory / str(status.st_ino))


def drop_unsynced(directory, record_directory, keep_names):
    """Revert each file in `directory` to the content recorded in `record_directory`.

    A disk may or may not keep a directory entry that was never synced; `keep_names` chooses.
    """

    def read_synced_content(path):
        record_path = record_directory / str(path.stat().st_ino)
        return record_path.read_bytes() if record_path.exists() else b""

    names = json.loads(read_synced_content(directory) or "{}")
    for path in directory.iterdir():
        if keep_names or names.get(path.name) == path.stat().st_ino:
            path.write_bytes(read_synced_content(path))
        else:
            path.unlink()


if __name__ == "__main__":
    from howdah.common.storage import atomic_files
    from howdah.deploy import daemon

    install_faults(Path(sys.argv[1]))
    sys.exit(daemon.main(sys.argv[2:]))
