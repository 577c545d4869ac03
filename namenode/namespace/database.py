"""The namespace's SQLite file: its schema, migrations, and operations on the whole file."""

import asyncio
import logging
from contextlib import closing
from importlib import resources
from pathlib import Path
from typing import Any

import apsw

from ...common.storage import database
from ...common.storage.database import Connection
from ...common.storage.replication.position import read_position, supersede_position
from ...common.storage.replication.term import DatabaseSpec
from . import block_lifecycle, cluster_state, epochs

log = logging.getLogger(__name__)

# Other packages pass a transaction to this package's functions, and execute no SQL on it.
Transaction = Connection
DatabaseError = apsw.Error

DATABASE_NAME = "namespace.db"
MIGRATIONS: tuple[database.Migration, ...] = (
    "CREATE TABLE skipped_serials (first INTEGER NOT NULL, last INTEGER PRIMARY KEY)",
    """ALTER TABLE cluster ADD COLUMN namenode_epoch INTEGER NOT NULL DEFAULT 0;
    ALTER TABLE cluster ADD COLUMN jobtracker_epoch INTEGER NOT NULL DEFAULT 0""",
)


def read_schema() -> str:
    return resources.files(__package__).joinpath("schema.sql").read_text()


def build_database_spec(directory: Path) -> DatabaseSpec:
    """Describe the namespace in `directory`."""
    path = directory / DATABASE_NAME
    return DatabaseSpec(path, read_schema(), MIGRATIONS, is_empty, reserve_space=True)


def is_empty(db: Transaction) -> bool:
    return not db.execute("SELECT EXISTS (SELECT 1 FROM entries WHERE parent > 0)").get


def get_data_version(db: Transaction) -> int:
    """Return a number that changes whenever another connection commits."""
    return int(db.execute("PRAGMA data_version").fetchone()[0])


def prepare_restored_namespace(
    path: Path, replaced_path: Path, last_serial: int, highest_epoch: int
) -> int:
    """Migrate the checkpoint at `path`, and let it replace the namespace at `replaced_path`.

    It supersedes the checkpoints up to `last_serial`, the epochs up to `highest_epoch`, and the
    log in etcd. Return the lowest epoch of a term that serves it.
    """
    database.migrate_database(path, MIGRATIONS)
    with closing(database.connect_reader(replaced_path)) as replaced:
        replaced_position = read_position(replaced)
    with closing(database.open_connection(path)) as db:
        mark_outdated(db)
        cluster_state.supersede_serials(db, last_serial)
        epochs.supersede_epoch(db, highest_epoch)
        return supersede_position(db, replaced_position) if replaced_position else 0


def mark_outdated(db: Transaction) -> None:
    """Keep a namespace that may lack later changes from deleting any block."""
    block_lifecycle.forget_uncommitted_blocks(db)
    cluster_state.set_safe_mode(db, True)


def log_write_failure(write: asyncio.Future[Any]) -> None:
    """Log the error of a `write` that is not awaited, and whose failure is tolerable."""
    if not write.cancelled() and (error := write.exception()):
        log.warning("%s", error)
