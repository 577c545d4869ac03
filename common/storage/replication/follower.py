"""Applies the log to the database of a master that is not active. Every method blocks."""

import apsw

from ....protos.generated.failover_pb2 import LogCheckpoint, LogPosition
from ...errors import HowdahError
from .. import database
from ..database import Connection
from .checkpoints import download_checkpoint
from .log_store import LogStore
from .position import create_id, read_position, write_position
from .term import DatabaseSpec


class Follower:
    """Owns a connection to the database of `spec`, if that exists, in whatever format it has."""

    def __init__(self, spec: DatabaseSpec, store: LogStore) -> None:
        self._spec, self._store = spec, store
        self._connection: Connection | None = None
        self.position: LogPosition | None = None
        if spec.path.exists():
            self._open_database()

    def apply_entries(self) -> list[bytes]:
        """Apply the next few entries in one transaction, and return their changesets."""
        assert self._connection
        assert self.position
        position, changesets = self.position, []
        entries = self._store.read_entries(position)
        with self._connection:
            for entry, changeset in entries:
                if entry.position.index != position.index + 1:
                    break  # They were deleted meanwhile, which the next snapshot shows.
                if entry.previous_entry_id != position.entry_id:
                    raise self._make_divergence_error(entry.position)
                try:
                    apsw.Changeset.apply(changeset, self._connection)
                except apsw.AbortError:  # A row differs from what the active master had.
                    raise self._make_divergence_error(entry.position) from None
                position = entry.position
                changesets.append(changeset)
            write_position(self._connection, position)
        self.position = position
        return changesets

    def install_checkpoint(self, checkpoint: LogCheckpoint) -> None:
        self.close()
        try:
            download_checkpoint(self._store, checkpoint, self._spec.path)
        finally:
            if self._spec.path.exists():
                self._open_database()

    def upgrade_database(self) -> None:
        """Create the database if there is none, or migrate it to the newest format."""
        path, schema, migrations, *_ = self._spec
        self.close()
        if not path.exists():
            database.create_database(path, schema, self._spec.newest_format)
        database.migrate_database(path, migrations)
        self._open_database()

    def set_position(self, position: LogPosition) -> None:
        assert self._connection
        write_position(self._connection, position)
        self.position = position

    def close(self) -> None:
        if self._connection:
            self._connection.close()
            self._connection = None

    def _open_database(self) -> None:
        version = database.read_supported_version(self._spec.path, self._spec.newest_format)
        self._connection = connection = database.open_connection(self._spec.path)
        connection.pragma("journal_mode", "WAL")
        # A changeset includes the effects of triggers.
        connection.config(apsw.SQLITE_DBCONFIG_ENABLE_TRIGGER, 0)
        stored = read_position(connection)
        position = stored or LogPosition(origin=create_id(), format_version=version)
        if not position.entry_id:  # It has been used without etcd.
            position.is_empty = self._spec.is_empty(connection)
        self.set_position(position)
        connection.pragma("synchronous", "NORMAL")  # What a power failure loses is in the log.

    def _make_divergence_error(self, position: LogPosition) -> HowdahError:
        return HowdahError(
            f"Entry {position.index} of the log in etcd does not follow from {self._spec.path}, "
            "which was not changed. Rename its directory and restart, to copy the log's state."
        )
