"""Namespace transactions and safe mode."""

import asyncio
import errno
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from ..common.errors import UnreachableError, make_file_error
from ..common.storage.database import Database
from .blockmanager import messages
from .blockmanager.driver import DataNodeManager
from .config import NameNodeConfig
from .namespace import cluster_state, epochs
from .namespace.database import Transaction, get_data_version, mark_outdated
from .namespace.permissions import resolve_user
from .namespace.resolver import PathResolver
from .registrations import RegistrationTable

log = logging.getLogger(__name__)

Result = TypeVar("Result")


class Namesystem:
    """The entry point for reads by path, and for every change that a checkpoint must include.

    A change marks the checkpoints outdated in its own transaction. Pins, allocations and garbage
    collection need no checkpoint, and write to the database directly.
    """

    def __init__(
        self,
        database: Database,
        config: NameNodeConfig,
        datanodes: DataNodeManager,
        registrations: RegistrationTable,
    ) -> None:
        self._database = database
        self._config = config
        self._datanodes = datanodes
        self._registrations = registrations
        self._cached_resolver: tuple[object, PathResolver] | None = None
        self._change_listeners: list[Callable[[], None]] = []
        self._is_stopping = False

    @contextmanager
    def open_resolver(self, user: str) -> Iterator[PathResolver]:
        """Yield a resolver for `user` in a read transaction. Do not await inside the block."""
        self._registrations.check_not_wiped()
        with self._database.read_transaction() as db:
            # A resolver caches directories, which stay valid until the next commit.
            key = (db, get_data_version(db), user)
            if not self._cached_resolver or self._cached_resolver[0] != key:
                self._cached_resolver = key, PathResolver(db, resolve_user(user, self._config))
            yield self._cached_resolver[1]

    def add_change_listener(self, listener: Callable[[], None]) -> None:
        """Call `listener` after each committed change."""
        self._change_listeners.append(listener)

    def commit_change(
        self,
        work: Callable[[Transaction], Result],
        committed: Callable[[Result], object] = lambda _: None,
        *,
        sync: bool = True,
        frees_space: bool = False,
    ) -> asyncio.Future[Result]:
        """Queue `work` as a namespace change. The parameters are those of `Database.write`."""
        if self._is_stopping:
            raise UnreachableError("It is stopping.")

        def apply_change(db: Transaction) -> Result:
            cluster_state.mark_checkpoints_outdated(db)
            return work(db)

        def on_commit(result: Result) -> None:
            committed(result)
            for listener in self._change_listeners:
                listener()

        return self._database.write(
            apply_change, sync=sync, frees_space=frees_space, committed=on_commit
        )

    def reject_further_changes(self) -> None:
        """Prepare for the final checkpoint, which must include every acknowledged change."""
        self._is_stopping = True

    def check_writable(self, action: str, path: str = "") -> None:
        """Raise Hadoop's error for `action` on `path` if the NameNode is in safe mode."""
        if self._datanodes.block_manager.safe_mode:
            raise make_file_error(errno.EROFS, path, f"Cannot {action}. Name node is in safe mode.")

    async def set_safe_mode(self, enabled: bool, *, force: bool = False) -> None:
        """Enter or leave safe mode. An old backup needs `force`, which discards later states."""
        registrations = self._registrations

        def store_safe_mode(db: Transaction) -> int:
            if force and not enabled:
                if newer := registrations.find_newer_checkpoints(db):
                    cluster_state.supersede_serials(db, newer[0].checkpoint_serial)
                epochs.supersede_epoch(
                    db, registrations.get_highest_epoch(registrations.cluster_id)
                )
                epochs.reset_jobtracker_epoch(db)
            elif not enabled:
                registrations.check_not_old_backup(db)
            cluster_state.set_safe_mode(db, enabled)
            return epochs.read_namenode_epoch(db)

        def on_commit(epoch: int) -> None:
            log.warning("Safe mode is %s", "ON" if enabled else "OFF")
            self._datanodes.change_epoch(epoch)
            self._datanodes.dispatch_events(messages.SafeModeChanged(enabled))

        # This must work on a full disk, because safe mode blocks deletions.
        await self.commit_change(store_safe_mode, on_commit, frees_space=True)

    async def enter_safe_mode_if_outdated(self, node: str) -> None:
        """Enter safe mode if the registration of `node` proves this an old backup.

        A deposed NameNode gets here too. Its commit fails, which ends its term.
        """
        with self._database.read_transaction() as db:
            if not (evidence := self._registrations.describe_outdated_state(db, node)):
                return
        log.error("Entering safe mode, because this namespace is an old backup: %s", evidence)
        await self.commit_change(
            mark_outdated,
            lambda _: self._datanodes.dispatch_events(messages.SafeModeChanged(True)),
            frees_space=True,
        )
