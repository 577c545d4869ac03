"""One term of a master: it joins as a standby, may become active, and ends."""

import asyncio
import logging
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Self

import apsw

from ....protos.generated.failover_pb2 import LogPosition, MasterState
from ...errors import HowdahError, UnreachableError, format_error
from ..database import Connection, Database
from .checkpoints import upload_checkpoint
from .config import ReplicationConfig
from .decision import Action, choose_action, compute_epoch, get_peer_position
from .etcd import EtcdClient, EtcdError, read_clock
from .follower import Follower
from .lease import LeaseKeeper
from .log_store import CHUNK_BYTES, LogStore, Snapshot, TermEndedError
from .position import create_id, write_position
from .term import ChangeListener, DatabaseSpec

log = logging.getLogger(__name__)

POLL_INTERVAL_SECONDS = 0.1
# Lets the other master publish its position first, or take over from this one's last term.
CAMPAIGN_DELAY_SECONDS = 1.0
CHECKPOINT_CHECK_SECONDS = 0.5
CHECKPOINT_RETRY_SECONDS = 30


class Replica:
    """Replicates the database of `spec`. Use it as an async context, and then in this order:

        database = await replica.open_database()    # It can now be read.
        await replica.wait_until_active(listener)   # It can now be written.
        await replica.wait_until_ended()

    The first two raise TermEndedError if the term ends. The master must then discard all that it
    has derived from the database, and start again with a new Replica.
    """

    def __init__(self, config: ReplicationConfig, spec: DatabaseSpec) -> None:
        self._config, self._spec = config, spec
        self._ended = threading.Event()
        self.etcd = EtcdClient(config)
        self.store = LogStore(self.etcd, config.key_prefix, config.master_id, self._ended)
        self._follower = Follower(spec, self.store)
        self._lease = LeaseKeeper(
            self.etcd,
            self.store,
            config.lease_seconds,
            self._get_own_state,
            self.end_term,
            self._ended,
        )
        self._database: Database | None = None
        self._threads: list[threading.Thread] = []
        self._step_lock = threading.Lock()  # Held while a thread uses the follower.
        self._role: MasterState.Role.ValueType = MasterState.INITIALIZING
        self._problem = self._end_reason = ""
        self._campaign_time: float | None = None
        self._leader_revision = 0
        self._head: LogPosition | None = None  # Set once the follower has finished.
        self.epoch = 0  # Set while this master is active.

    async def __aenter__(self) -> Self:
        self._loop, self._ended_event = asyncio.get_running_loop(), asyncio.Event()
        self._start_thread(self._lease.run_renewals)
        return self

    async def __aexit__(self, *_: object) -> None:
        self.end_term("This master is stopping.")
        if self._database:
            await self._database.close()
        await asyncio.to_thread(self._release_resources)

    @property
    def has_ended(self) -> bool:
        return self._ended.is_set()

    async def open_database(self) -> Database:
        """Return the database, once it has caught up with the log and has the newest format."""
        await self._follow_until(lambda: self._role != MasterState.INITIALIZING, lambda _: None)
        self._database = self._spec.open_database(commit_log=self)
        return self._database

    async def wait_until_active(self, on_applied: ChangeListener = lambda _: None) -> None:
        """Follow the log until this master is elected. `on_applied` gets committed changesets."""
        await self._follow_until(lambda: self._head is not None, on_applied)
        self._role = MasterState.ACTIVE
        self._start_thread(self._run_checkpoints)
        log.info("This master is active, with epoch %d", self.epoch)

    async def wait_until_ended(self) -> None:
        await self._ended_event.wait()

    def end_term(self, reason: str) -> None:
        """Stop serving at once, because of `reason`. Any thread may call this."""
        if not self._ended.is_set():
            log.warning("%s", reason)
            self._end_reason = reason
            self._ended.set()
            self._loop.call_soon_threadsafe(self._ended_event.set)

    def check_active(self) -> None:
        """Raise UnreachableError unless no other master can have committed a write."""
        if self._role != MasterState.ACTIVE or not self._lease.is_valid:
            raise UnreachableError(self._describe_problem() or "This master is the standby.")

    def get_state(self) -> MasterState:
        """Return this master's state, and what is known of the other's."""
        state, snapshot = self._get_own_state(), self._lease.snapshot
        state.problem = self._describe_problem()
        if snapshot and snapshot.log.peer:
            state.peer.CopyFrom(snapshot.log.peer)
        if snapshot and (head := snapshot.log.head):
            for member in (state, state.peer) if state.HasField("peer") else (state,):
                if member.role != MasterState.ACTIVE:
                    is_same_log = member.position.generation == head.generation
                    member.lag_entries = max(0, head.index - is_same_log * member.position.index)
        return state

    def commit_transaction(self, writer: Connection, changeset: bytes) -> None:
        """Append `changeset` to the log, and commit `writer`. `Database` calls this on a thread."""
        if self._head is None or self._ended.is_set():
            raise UnreachableError(self._describe_problem() or "This master is the standby.")
        if not changeset:
            writer.execute("COMMIT")
            return
        try:
            is_empty = self._head.is_empty and self._spec.is_empty(writer)
            head = self.store.append_entry(self._head, changeset, is_empty, self.epoch)
            write_position(writer, head)
            writer.execute("COMMIT")
        except (UnreachableError, apsw.Error) as error:
            # The entry may be in the log, so the database may now be behind it.
            self.end_term(f"A commit failed: {error}")
            raise TermEndedError(self._end_reason) from None
        self._head = head

    def _get_own_state(self) -> MasterState:
        return MasterState(
            id=self._config.master_id,
            role=MasterState.INITIALIZING if self._ended.is_set() else self._role,
            epoch=self.epoch,
            position=self._head or self._follower.position,
            problem=self._problem,
        )

    def _describe_problem(self) -> str:
        if self._ended.is_set():
            return self._end_reason
        if not self._lease.is_valid:
            return (
                f"This master cannot renew its lease in etcd ({self._lease.last_error}). Check "
                "that most members of etcd are running and reachable."
            )
        return self._problem or self.store.write_error

    async def _follow_until(self, is_done: Callable[[], bool], on_applied: ChangeListener) -> None:
        while not is_done():
            if self._ended.is_set():
                raise TermEndedError(self._end_reason)
            try:
                changesets = await asyncio.to_thread(self._run_step)
            except TermEndedError as error:
                self.end_term(str(error))
                raise
            except (apsw.FullError, apsw.IOError, OSError) as error:
                self._handle_step_error(error)
                await asyncio.sleep(POLL_INTERVAL_SECONDS)
                continue
            if changesets:
                on_applied(changesets)
            elif not (is_done() or self._leader_revision):
                await asyncio.sleep(POLL_INTERVAL_SECONDS)

    def _handle_step_error(self, error: Exception) -> None:
        if not isinstance(error, EtcdError):  # The lease reports an outage of etcd.
            self._set_problem(f"Cannot write to {self._spec.path}: {format_error(error)}")
            if self._leader_revision:  # The other master may be able to serve.
                self.end_term(self._problem)

    def _run_step(self) -> list[bytes]:
        """Take one step towards becoming active, and return the changesets that it applied."""
        with self._step_lock:
            snapshot = self.store.read_snapshot()
            self._campaign_time = self._campaign_time or read_clock() + CAMPAIGN_DELAY_SECONDS
            local, head = self._follower.position, snapshot.log.head
            action, problem = choose_action(
                local, snapshot.log, self._spec.newest_format, self._config.force_seed
            )
            self._set_problem(problem)
            is_current = action is Action.FOLLOW and local == head
            changesets = []
            if self._database and action is not Action.FOLLOW:
                raise TermEndedError("The log in etcd no longer continues this master's database.")
            if action is Action.WAIT:
                if self._lease.is_leader(snapshot):
                    raise TermEndedError(problem)
            elif action is Action.DOWNLOAD:
                log.info("Copying the database from its checkpoint in etcd")
                self._follower.install_checkpoint(snapshot.checkpoint)
            elif action is Action.FOLLOW and not is_current:
                changesets = self._follower.apply_entries()
            elif self._leader_revision and self._lease.is_leader(snapshot):
                self._take_over(snapshot, is_current)
            else:
                self._campaign(snapshot)
            if action is Action.FOLLOW and head and self._has_caught_up(head):
                self._role = MasterState.STANDBY
            return changesets

    def _has_caught_up(self, head: LogPosition) -> bool:
        """Return whether the database has reached `head`, in a format that this release reads."""
        local = self._follower.position
        is_newest_format = head.format_version == self._spec.newest_format
        return is_newest_format and local is not None and local.index >= head.index

    def _campaign(self, snapshot: Snapshot) -> None:
        is_free = snapshot.leader is None or self._lease.is_leader(snapshot)
        is_due = self._campaign_time is not None and read_clock() >= self._campaign_time
        if is_free and is_due and (elected := self._lease.campaign()) and elected.leader:
            self._leader_revision = elected.leader.create_revision

    def _take_over(self, snapshot: Snapshot, is_current: bool) -> None:
        """Become the log's writer. `snapshot` was read while this master had the leader key."""
        head = snapshot.log.head
        if not (is_current and head and head.format_version == self._spec.newest_format):
            head = self._seed_log(snapshot)
        self._follower.close()
        self.epoch = compute_epoch(head.generation, self._leader_revision)
        self._head, self._role = head, MasterState.STANDBY

    def _seed_log(self, snapshot: Snapshot) -> LogPosition:
        """Start a new generation of the log from the database, and return its head."""
        self._follower.upgrade_database()
        local = self._follower.position
        assert local
        known = (local, snapshot.log.head, get_peer_position(snapshot.log))
        generation = 1 + max(position.generation for position in known if position)
        head = LogPosition(
            origin=local.origin,
            generation=generation,
            entry_id=create_id(),
            epoch=compute_epoch(generation, self._leader_revision),
            format_version=self._spec.newest_format,
            is_empty=local.is_empty,
            serial=local.serial,
            ancestry=local.ancestry,
        )
        log.info("Starting generation %d of the log in etcd from this database", generation)
        checkpoint = upload_checkpoint(self.store, self._spec.path, head)
        self.store.start_generation(snapshot.log.head, checkpoint)
        self._follower.set_position(head)
        return head

    def _run_checkpoints(self) -> None:
        """Save a checkpoint whenever the log since the last one is larger than that one."""
        while not self._ended.wait(CHECKPOINT_CHECK_SECONDS):
            snapshot, head = self._lease.snapshot, self._head
            if not (
                snapshot and head and snapshot.checkpoint.position.generation == head.generation
            ):
                continue
            previous = snapshot.checkpoint
            limit = max(
                self._config.checkpoint_bytes, (previous.database.chunk_count - 1) * CHUNK_BYTES
            )
            if head.log_bytes - previous.position.log_bytes < limit:
                continue
            try:
                checkpoint = upload_checkpoint(self.store, self._spec.path)
                # A standby that is a little behind, or is copying the previous one, can continue.
                checkpoint.first_index = previous.position.index + 1
                self.store.publish_checkpoint(checkpoint)
            except (OSError, HowdahError, apsw.Error) as error:
                log.warning("Cannot save a checkpoint in etcd: %s", format_error(error))
                self._ended.wait(CHECKPOINT_RETRY_SECONDS)

    def _set_problem(self, problem: str) -> None:
        if problem and problem != self._problem:
            log.warning("%s", problem)
        self._problem = problem

    def _start_thread(self, target: Callable[[], None]) -> None:
        def run_until_ended() -> None:
            try:
                target()
            finally:
                self.end_term(f"The thread for {target.__name__} failed.")

        self._threads.append(threading.Thread(target=run_until_ended, daemon=True))
        self._threads[-1].start()

    def _release_resources(self) -> None:
        for thread in self._threads:
            thread.join()
        with self._step_lock, suppress(apsw.Error):
            self._follower.close()
        self.etcd.close()
