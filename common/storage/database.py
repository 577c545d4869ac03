"""A versioned SQLite file with one writer and group commit, for a daemon's event loop.

Statements run on the loop, so they may read the daemon's state. Only the commit waits in a
thread, and the writes that arrive meanwhile share the next one.

The format version is `PRAGMA user_version`: 1, plus the number of migrations. To change a format,
edit the schema, which creates new files, and append a migration that converts the previous format.
"""

import asyncio
import errno
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol, TypeVar

import apsw

from ..errors import HowdahError, UnreachableError
from . import atomic_files
from .disk_reserve import DiskReserve, extend_file, is_disk_full


class Rows(Protocol):
    """The part of a cursor that the daemons use."""

    get: Any  # The only value of the only row.

    def __iter__(self) -> Iterator[Any]: ...
    def __next__(self) -> Any: ...
    def fetchone(self) -> Any: ...
    def fetchall(self) -> list[Any]: ...


class Connection(apsw.Connection):
    """A connection whose values are typed as Any, since only the schema knows their types."""

    execute: Callable[..., Rows]  # type: ignore[assignment]
    create_scalar_function: Callable[..., None]


Result = TypeVar("Result")
Work = Callable[[Connection], Result]
# An SQL script or a function. It runs inside a transaction, and is not permitted to end it.
Migration = str | Work[object]

DISK_ERRORS: dict[type, int] = {apsw.FullError: errno.ENOSPC, apsw.IOError: errno.EIO}
BUSY_TIMEOUT_MS = 5000
FIRST_RELEASE_BYTES = 32 << 10
WAL_RESERVE_DIVISOR = 8  # The WAL is preallocated with this fraction of the reserve's size.


class CommitLog(Protocol):
    """A replicated log that must store each transaction before it commits: see `replication`."""

    def commit_transaction(self, writer: Connection, changeset: bytes) -> None:
        """Store `changeset` and commit `writer`, or raise UnreachableError. It may block."""


@dataclass
class _Write:
    """A queued call to `Database.write`, and its outcome."""

    work: Work[Any]
    sync: bool
    frees_space: bool
    committed: Callable[[Any], object] | None
    future: asyncio.Future[Any]
    result: Any = None
    error: Exception | None = None


class Database:
    """A writer and a reader connection to one file. Use it only from the event loop's thread.

    Each write has its own savepoint, so that its failure does not affect the rest of its group.
    Readers see only committed writes.
    """

    def __init__(
        self,
        path: Path,
        schema: str,
        migrations: Sequence[Migration] = (),
        *,
        reserve_space: bool = False,
        commit_log: CommitLog | None = None,
    ) -> None:
        """Open and migrate `path`, or create it from `schema`, the newest format's SQL script.

        `reserve_space` holds back disk space for opening the file, and for `frees_space` writes.
        """
        self.path, self._commit_log = path, commit_log
        self._reserve = DiskReserve(path.with_suffix(".reserve")) if reserve_space else None
        if self._reserve and is_disk_full(path.parent):
            self._reserve.release_space()
        if not path.exists():
            create_database(path, schema, len(migrations) + 1)
        migrate_database(path, migrations)
        self._writer = open_connection(path)
        self._writer.pragma("journal_mode", "WAL")
        self._writer.pragma("journal_size_limit", 16 << 20)
        if self._reserve:
            # SQLite ignores what follows the last valid frame, and reuses the file's space.
            extend_file(Path(f"{path}-wal"), self._reserve.target_bytes // WAL_RESERVE_DIVISOR)
        self._reader = connect_reader(path)
        self._is_writer_synced: bool | None = None
        self._queued_writes: list[_Write] = []
        self._commit_task: asyncio.Task[None] | None = None

    def write(
        self,
        work: Work[Result],
        *,
        sync: bool = True,
        frees_space: bool = False,
        committed: Callable[[Result], object] | None = None,
    ) -> asyncio.Future[Result]:
        """Queue `work`, which takes effect atomically, or not at all if it raises.

        Writes happen in the order of these calls, even if nobody waits for them any more, and so
        do their `committed` callbacks. Without `sync`, a write survives the death of the process,
        but a power failure only once a later write has been synced. With `frees_space`, `work`
        runs again, in the reserved space, if the disk is full.
        """
        future = asyncio.get_running_loop().create_future()
        self._queued_writes.append(_Write(work, sync, frees_space, committed, future))
        if self._commit_task is None or self._commit_task.done():
            self._commit_task = asyncio.create_task(self._commit_queued_writes())
        return future

    @contextmanager
    def read_transaction(self) -> Iterator[Connection]:
        """Yield a connection with a consistent view of committed data. Do not await inside."""
        self._reader.execute("BEGIN")
        try:
            yield self._reader
        finally:
            _roll_back(self._reader)

    async def read_in_thread(self, work: Work[Result]) -> Result:
        """Run `work`, a long read-only query, on its own connection without blocking the loop."""

        def read() -> Result:
            with closing(connect_reader(self.path)) as connection:
                connection.execute("BEGIN")
                return work(connection)

        return await asyncio.to_thread(read)

    async def close(self) -> None:
        if self._commit_task:
            await self._commit_task
        self._reader.close()
        self._writer.close()

    async def _commit_queued_writes(self) -> None:
        """Commit the queued writes in groups, until the queue is empty."""
        while self._queued_writes:
            group, self._queued_writes = self._queued_writes, []
            if self._reserve:
                self._reserve.allocate_space()
            await self._try_commit(group)
            retries = []
            for write in group:
                if self._reserve and write.frees_space and _get_disk_errno(write.error):
                    retries.append(write)
                else:
                    self._complete_write(write)
            if self._reserve and retries:
                await self._commit_in_reserve(self._reserve, retries)

    async def _commit_in_reserve(self, reserve: DiskReserve, group: list[_Write]) -> None:
        """Retry `group` in the WAL's own space, then in growing slices of `reserve`.

        Another process may take any space that is released, so as little as possible is, and the
        WAL is never truncated.
        """
        release_bytes = FIRST_RELEASE_BYTES
        while True:
            with suppress(apsw.Error):  # It fails if the database file cannot grow.
                await asyncio.to_thread(self._restart_wal)
            for write in group:
                write.error = None
            await self._try_commit(group)
            is_full = all(_get_disk_errno(write.error) for write in group)
            if not is_full or not reserve.release_space(release_bytes):
                break
            release_bytes *= 2
        reserve.allocate_space()
        for write in group:
            self._complete_write(write)

    def _restart_wal(self) -> None:
        self._writer.pragma("wal_checkpoint", "RESTART")

    async def _try_commit(self, group: list[_Write]) -> None:
        """Commit `group`, or else set the error of each of its writes."""
        try:
            await self._commit_group(group)
        except (apsw.Error, UnreachableError) as error:
            _roll_back(self._writer)
            for write in group:
                write.error = error

    async def _commit_group(self, group: list[_Write]) -> None:
        """Run `group` in one transaction, which is synced if any of its writes requires that."""
        is_synced = not self._commit_log and any(write.sync for write in group)
        if is_synced != self._is_writer_synced:  # SQLite compiles a PRAGMA at each execution.
            self._writer.execute(f"PRAGMA synchronous = {'FULL' if is_synced else 'NORMAL'}")
            self._is_writer_synced = is_synced
        self._writer.execute("BEGIN IMMEDIATE")
        if self._commit_log is None:
            self._run_writes(group)
            await asyncio.to_thread(_commit_transaction, self._writer)
            return
        with closing(apsw.Session(self._writer, "main")) as session:
            session.config(apsw.SQLITE_SESSION_OBJCONFIG_ROWID, 1)  # For tables without a key.
            session.attach()
            self._run_writes(group)
            changeset = session.changeset()
        await asyncio.to_thread(self._commit_log.commit_transaction, self._writer, changeset)

    def _run_writes(self, group: list[_Write]) -> None:
        for write in group:
            self._writer.execute("SAVEPOINT write")
            try:
                write.result = write.work(self._writer)
            except Exception as error:
                if not self._writer.in_transaction:  # A full disk undoes the whole group.
                    raise
                write.error = error
                self._writer.execute("ROLLBACK TO write")
            self._writer.execute("RELEASE write")

    def _complete_write(self, write: _Write) -> None:
        """Run the `committed` callback of `write`, and resolve its future."""
        if write.committed and not write.error:
            try:
                write.committed(write.result)
            except Exception as error:
                write.error = error
        if write.future.cancelled():
            return
        if write.error:
            write.future.set_exception(_translate_disk_error(self.path, write.error))
        else:
            write.future.set_result(write.result)


def _commit_transaction(connection: Connection) -> None:
    connection.execute("COMMIT")


def _roll_back(connection: Connection) -> None:
    if connection.in_transaction:  # Some errors end the transaction themselves.
        connection.execute("ROLLBACK")


def _get_disk_errno(error: Exception | None) -> int | None:
    return DISK_ERRORS.get(type(error))


def _translate_disk_error(path: Path, error: Exception) -> Exception:
    """Return an OSError if `error` is SQLite's report of a full or failed disk, else `error`."""
    if code := _get_disk_errno(error):
        hint = "Free some space on that disk, or repair it, and try again."
        return OSError(code, f"Cannot write to {path}: {error}. {hint}")
    return error


def open_connection(path: Path, *, create: bool = False) -> Connection:
    """Open `path`, which must exist unless `create` is set."""
    flags = apsw.SQLITE_OPEN_READWRITE | (apsw.SQLITE_OPEN_CREATE if create else 0)
    connection = Connection(path.absolute().as_uri(), flags | apsw.SQLITE_OPEN_URI)
    connection.set_busy_timeout(BUSY_TIMEOUT_MS)
    connection.execute("PRAGMA fullfsync = ON")
    connection.execute("PRAGMA temp_store = MEMORY")  # A container may have no writable /tmp.
    return connection


def connect_reader(path: Path) -> Connection:
    """Open a connection that rejects writes."""
    connection = open_connection(path)
    connection.execute("PRAGMA query_only = ON")
    return connection


def copy_database(source: Connection, target_path: Path) -> None:
    """Copy the state that `source` sees to `target_path`, without a sync."""
    with closing(open_connection(target_path, create=True)) as target:
        target.execute("PRAGMA synchronous = OFF")
        with target.backup("main", source, "main") as backup:
            backup.step()


def migrate_database(path: Path, migrations: Sequence[Migration]) -> None:
    """Upgrade `path` to the newest format. `migrations[0]` converts format 1 to format 2.

    Each migration commits together with its version number, so after a crash or a failure the
    file is in one complete format, and the next call continues from it.
    """
    version = read_supported_version(path, len(migrations) + 1)
    for new_version, migration in enumerate(migrations[version - 1 :], version + 1):
        try:
            _apply_migration(path, migration, new_version)
        except (apsw.Error, OSError) as error:
            raise HowdahError(
                f"Cannot migrate {path} to format {new_version}: {error}. The file is intact, in "
                f"format {new_version - 1}. Correct the cause and start again."
            ) from None


def _apply_migration(path: Path, migration: Migration, new_version: int) -> None:
    """Run `migration` on `path` and set `new_version`, in one transaction."""

    def deny_transaction_control(action: int, *_: object) -> int:
        return apsw.SQLITE_DENY if action == apsw.SQLITE_TRANSACTION else apsw.SQLITE_OK

    # Closing the connection rolls back an open transaction.
    with closing(open_connection(path)) as connection:
        connection.execute("PRAGMA synchronous = FULL")
        connection.pragma("secure_delete", 1)  # A migration may remove secrets.
        connection.execute("VACUUM")  # Rows deleted earlier are still in the free pages.
        connection.execute("BEGIN IMMEDIATE")
        connection.authorizer = deny_transaction_control
        if isinstance(migration, str):
            connection.execute(migration).fetchall()
        else:
            migration(connection)
        connection.authorizer = None
        connection.execute(f"PRAGMA user_version = {new_version}")
        connection.execute("COMMIT")


def read_supported_version(path: Path, newest_version: int) -> int:
    """Return the format version of `path`. Raise unless it is from 1 to `newest_version`."""
    try:
        with closing(connect_reader(path)) as connection:
            version: int = connection.execute("PRAGMA user_version").fetchone()[0]
    except (apsw.CorruptError, apsw.NotADBError) as error:
        raise HowdahError(
            f"Cannot read {path}: {error}. If it is corrupt, rename its directory and restart."
        ) from None
    except apsw.Error as error:
        raise HowdahError(
            f"Cannot open {path}: {error}. Check that its disk has free space and is writable."
        ) from None
    if version > newest_version:
        raise HowdahError(
            f"{path} has format {version}, from a newer release, and this version of Howdah reads "
            f"formats up to {newest_version}. Nothing was changed. Upgrade Howdah."
        )
    if version < 1:
        raise HowdahError(
            f"{path} is empty or not a Howdah database. Rename its directory and restart."
        )
    return version


def install_database(temp_path: Path, path: Path) -> None:
    """Durably rename the database `temp_path` to `path`, which must be closed or absent."""
    for suffix in ("-wal", "-shm"):  # Another database's log would be replayed into this one.
        Path(f"{path}{suffix}").unlink(missing_ok=True)
    atomic_files.sync_path(temp_path)
    temp_path.replace(path)
    atomic_files.sync_path(path.parent)


def create_database(path: Path, schema: str, version: int) -> None:
    """Atomically create `path` from `schema`, with the format `version`."""
    temp_path = path.with_name(f".{path.name}.new")
    temp_path.unlink(missing_ok=True)
    try:
        with closing(open_connection(temp_path, create=True)) as connection:
            connection.execute(
                "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF;"
                f"{schema}; PRAGMA user_version = {version}; PRAGMA journal_mode = WAL"
            ).fetchall()
    except apsw.Error as error:
        raise _translate_disk_error(path, error) from None
    install_database(temp_path, path)
