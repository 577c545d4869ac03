"""What both masters program against, whether or not they run with etcd."""

import asyncio
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from grpc.aio import Server

from ...daemon import DaemonContext
from ..database import CommitLog, Connection, Database, Migration

Servicer = TypeVar("Servicer")
ChangeListener = Callable[[list[bytes]], None]  # Takes changesets of SQLite's session extension.


class DatabaseSpec(NamedTuple):
    """A master's database. `is_empty` says whether it holds nothing that a user has stored."""

    path: Path
    schema: str
    migrations: Sequence[Migration]
    is_empty: Callable[[Connection], bool]
    reserve_space: bool = False

    @property
    def newest_format(self) -> int:
        return len(self.migrations) + 1

    def open_database(self, commit_log: CommitLog | None = None) -> Database:
        return Database(
            self.path,
            self.schema,
            self.migrations,
            reserve_space=self.reserve_space,
            commit_log=commit_log,
        )


class Term:
    """A master's database and server, from their opening until the master stops or is deposed.

    This class is the master without etcd, which is active from the start. A master calls
    `add_service`, `wait_until_active`, `start_serving` and `wait_until_ended`, in that order.
    """

    is_replicated = False
    database: Database
    epoch = 0  # Valid once it is active. It stays 0 if failover has never been on.

    def __init__(self, daemon: DaemonContext, server: Server) -> None:
        self._daemon, self._server = daemon, server
        self._ended = asyncio.Event()

    @property
    def is_deposed(self) -> bool:
        """Whether the database rejects writes from now on, with UnreachableError."""
        return False

    @property
    def has_ended(self) -> bool:
        """Whether `wait_until_ended` has returned or is about to."""
        return self.is_deposed or self._ended.is_set() or self._daemon.stopping.is_set()

    def check_active(self) -> None:
        """Raise UnreachableError if another master may have been elected. It is thread-safe."""

    async def open_database(self) -> None:
        """Set `database`, if that takes more than opening the file."""

    def add_service(
        self,
        add_to_server: Callable[[Servicer, Any], None],
        servicer: Servicer,
        *,
        on_standby: bool = False,
    ) -> None:
        """Serve `servicer` after `start_serving`, or with `on_standby` in any role."""
        add_to_server(servicer, self._server)

    async def wait_until_active(self, on_applied: ChangeListener = lambda _: None) -> None:
        """Return once the database accepts writes. Until then, `on_applied` gets its changes."""

    async def start_serving(self) -> None:
        await self._server.start()
        self._daemon.ready()

    async def stop_serving(self) -> None:
        """Cancel the calls in progress, for a master that does not end its streams itself."""
        await self._server.stop(None)

    async def wait_until_ended(self) -> None:
        """Wait for a stop, the loss of leadership, or a call to `end`."""
        await self._ended.wait()

    def end(self) -> None:
        self._ended.set()
