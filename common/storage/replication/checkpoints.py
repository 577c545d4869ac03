"""Copies of the database in etcd, from which a master with an empty directory starts."""

import gzip
import shutil
import time
from contextlib import closing
from functools import partial
from pathlib import Path

from ....protos.generated.failover_pb2 import LogCheckpoint, LogPosition
from .. import database
from .log_store import CHUNK_BYTES, LogStore
from .position import read_position, write_position


def upload_checkpoint(
    store: LogStore, path: Path, new_position: LogPosition | None = None
) -> LogCheckpoint:
    """Store the committed state of the database at `path`, labelled `new_position` if given."""
    copy_path, archive_path = _prepare_temp_paths(path)
    try:
        with closing(database.connect_reader(path)) as source:
            source.execute("BEGIN")
            position = new_position or read_position(source)
            assert position
            database.copy_database(source, copy_path)
        with closing(database.open_connection(copy_path)) as copy:
            write_position(copy, position)
        with copy_path.open("rb") as plain, gzip.open(archive_path, "wb", 1) as compressed:
            shutil.copyfileobj(plain, compressed, CHUNK_BYTES)
        with archive_path.open("rb") as archive:
            blob = store.write_blob(position, iter(partial(archive.read, CHUNK_BYTES), b""))
    finally:
        _prepare_temp_paths(path)
    return LogCheckpoint(position=position, database=blob, first_index=position.index + 1)


def download_checkpoint(store: LogStore, checkpoint: LogCheckpoint, path: Path) -> None:
    """Install `checkpoint` as the database at `path`, which must be closed.

    The database that it replaces is kept beside it, until the next one is replaced.
    """
    copy_path, archive_path = _prepare_temp_paths(path)
    try:
        with archive_path.open("wb") as archive:
            archive.writelines(store.read_blob(checkpoint.database))
        with gzip.open(archive_path) as compressed, copy_path.open("wb") as plain:
            shutil.copyfileobj(compressed, plain, CHUNK_BYTES)
        if path.exists():
            backup_path = path.with_name(f"replaced-{time.time_ns() // 10**6}-{path.name}")
            for old_backup in path.parent.glob(f"replaced-*-{path.name}"):
                old_backup.unlink()
            backup_path.hardlink_to(path)
        database.install_database(copy_path, path)
    finally:
        _prepare_temp_paths(path)


def _prepare_temp_paths(path: Path) -> tuple[Path, Path]:
    """Remove the temporary files beside `path`, and return the names for a copy and an archive."""
    copy_path = path.with_name(f".{path.name}.checkpoint")
    for temp_path in path.parent.glob(f"{copy_path.name}*"):
        temp_path.unlink()
    return copy_path, copy_path.with_name(f"{copy_path.name}.gz")
