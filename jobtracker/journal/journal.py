"""The JobTracker's writes to jobs.db, from which a job is recovered and its history is read.

Only a submission and a final state wait for a sync. Work whose record a crash loses is redone. The
column `verdict` holds a job's final state, and `backup` marks a speculative attempt.
"""

import asyncio
import errno
import logging
import secrets
import time
from collections.abc import Callable, Iterable, Iterator
from importlib import resources
from pathlib import Path
from typing import NamedTuple, Self

from ...common.ids import AttemptId
from ...common.storage.database import Connection, Database, Migration, Work
from ...common.storage.replication.term import DatabaseSpec
from ...protos.generated.jobtracker_pb2 import (
    AttemptReport,
    JobEvent,
    JobReport,
    JobStatus,
    SubmitResponse,
)
from ...protos.generated.journal_pb2 import JobFinalState, StoredPlan
from ...protos.generated.task_pb2 import AttemptResult, Progress
from ..scheduler.messages import AttemptSnapshot, RecoveredAttempt
from ..scheduler.tasks import RUNNING, SUCCEEDED
from .migrations import ADD_RESTART_STATE, redact_history
from .replay_store import ReplayStore

log = logging.getLogger(__name__)

INTERRUPTED_NOTE = "The JobTracker stopped while it was running"


def get_wall_time_ms(monotonic: float | None = None) -> int:
    """Return the Unix time in ms of the `monotonic` timestamp, or of the present."""
    age_seconds = 0.0 if monotonic is None else time.monotonic() - monotonic
    return int((time.time() - age_seconds) * 1000)


class AttemptRow(NamedTuple):
    """A row of the `attempts` table. The field names are its column names."""

    job_id: str
    is_map: bool
    task: int
    number: int
    worker: str
    state: AttemptReport.State.ValueType
    backup: bool
    local: bool
    started_ms: int
    finished_ms: int  # Now, if it is running.
    fraction: float
    note: str
    fingerprint: bytes
    ordinal: int = 1

    @classmethod
    def from_snapshot(cls, attempt: AttemptSnapshot) -> Self:
        return cls(
            *AttemptId.parse(attempt.id),
            attempt.worker,
            attempt.state,
            attempt.is_speculative,
            attempt.is_data_local,
            get_wall_time_ms(attempt.started_at),
            get_wall_time_ms(None if attempt.state == RUNNING else attempt.finished_at),
            1.0 if attempt.state == SUCCEEDED else attempt.fraction,
            attempt.note,
            attempt.fingerprint.to_bytes(16),
            attempt.ordinal,
        )

    @property
    def id(self) -> AttemptId:
        return AttemptId(self.job_id, bool(self.is_map), self.task, self.number)

    def to_recovered_attempt(self) -> RecoveredAttempt:
        fingerprint = int.from_bytes(self.fingerprint)
        return RecoveredAttempt(
            self.id,
            self.worker,
            RUNNING if self.note == INTERRUPTED_NOTE else self.state,
            fingerprint,
            self.ordinal,
            age_seconds=max(0, get_wall_time_ms() - self.started_ms) / 1000,
            duration_seconds=(self.finished_ms - self.started_ms) / 1000,
        )

    def to_report(self, result: AttemptResult | None, *, brief: bool = False) -> AttemptReport:
        """Return the row and its `result` as a report. `brief` omits stderr and counters."""
        result = result or AttemptResult()
        return AttemptReport(
            attempt_id=str(self.id),
            ordinal=self.ordinal,
            state=self.state,
            worker=self.worker,
            started_ms=self.started_ms,
            finished_ms=0 if self.state == RUNNING else self.finished_ms,
            fraction=self.fraction,
            backup=self.backup,
            status=result.status,
            note=self.note,
            failure=result.failure if result.HasField("failure") else None,
            stderr_bytes=len(result.stderr),
            usage=result.usage if result.HasField("usage") else None,
            stderr=b"" if brief else result.stderr,
            counters=() if brief else result.counters,
        )


AttemptRecord = tuple[AttemptRow, AttemptResult | None]
# The columns that a timeline needs. It reads every row, so these are plain tuples.
Span = tuple[str, bool, AttemptReport.State.ValueType, bool, int, int, int, int, int]
SPAN_COLUMNS = (
    "worker",
    "is_map",
    "state",
    "backup",
    "started_ms",
    "finished_ms",
    "task",
    "number",
    "ordinal",
)


def build_partial_result(progress: Progress) -> AttemptResult:
    """Return a result with the counters, status and stderr of `progress`."""
    return AttemptResult(
        counters=progress.counters,
        stderr=progress.stderr_tail,
        status=progress.status,
        heavy_keys=progress.heavy_keys,
        usage=progress.usage,
    )


MIGRATIONS: tuple[Migration, ...] = (ADD_RESTART_STATE, redact_history)
# A stamp is the Unix time in seconds, then 9 random digits. That fits the signed 64-bit integer
# into which Hadoop's clients parse it.
STAMP_RANDOM_RANGE = 10**9
MAX_HISTORY_JOBS = 1000
MAX_HISTORY_DAYS = 30
MAX_HISTORY_BYTES = 1 << 30


class SavedJob(NamedTuple):
    """The journal's record of a job that has not moved to the history."""

    status: JobStatus
    plan: StoredPlan
    restart_count: int
    final_state: JobFinalState | None


def build_database_spec(directory: Path) -> DatabaseSpec:
    """Return the description of jobs.db in `directory`."""
    schema = resources.files(__package__).joinpath("schema.sql").read_text()
    return DatabaseSpec(directory / "jobs.db", schema, MIGRATIONS, _is_empty)


def _is_empty(db: Connection) -> bool:
    return db.execute("SELECT 1 FROM jobs LIMIT 1").fetchone() is None


class Journal:
    """Writes to `database`, the open jobs.db, in the order of the calls."""

    def __init__(
        self, database: Database, on_file_saved: Callable[[Path], None] = lambda _: None
    ) -> None:
        self.database = database
        self.replays = ReplayStore(database.path.parent, on_file_saved)

    async def allocate_stamp(self) -> int:
        """Return the first part of new job ids. It increases even if the clock goes back.

        Its random digits distinguish the ids of clusters that share a file system.
        """

        def run_transaction(db: Connection) -> int:
            previous_stamp: int = db.execute("SELECT value FROM stamp").fetchone()[0]
            seconds = max(int(time.time()), previous_stamp // STAMP_RANDOM_RANGE + 1)
            stamp = seconds * STAMP_RANDOM_RANGE + secrets.randbelow(STAMP_RANDOM_RANGE)
            db.execute("UPDATE stamp SET value = ?", (stamp,))
            return stamp

        return await self.database.write(run_transaction)

    async def add_hold(self, job_id: str) -> None:
        """Record that this JobTracker owns the NameNode's hold on `job_id`, before it is taken."""
        query = "INSERT INTO holds VALUES (?)"
        await self.database.write(lambda db: db.execute(query, (job_id,)).fetchall(), sync=False)

    def list_holds(self) -> set[str]:
        with self.database.read_transaction() as db:
            return {job_id for (job_id,) in db.execute("SELECT job_id FROM holds")}

    def remove_holds(self, job_ids: Iterable[str]) -> None:
        def run_transaction(db: Connection) -> None:
            db.executemany("DELETE FROM holds WHERE job_id = ?", zip(job_ids))

        self._write_in_background(run_transaction)

    def save_tasktracker(self, name: str, host: str, slot_count: int, *, alive: bool) -> None:
        row = (name, host, slot_count, None if alive else get_wall_time_ms())

        def run_transaction(db: Connection) -> None:
            db.execute("REPLACE INTO tasktrackers VALUES (?, ?, ?, ?)", row)

        self._write_in_background(run_transaction)

    def load_tasktrackers(self, retention_ms: int) -> list[tuple[str, str, int, int]]:
        """Mark all as lost, and return the name, host, slot count and time of loss of each."""
        now_ms = get_wall_time_ms()

        def run_transaction(db: Connection) -> None:
            db.execute("DELETE FROM tasktrackers WHERE lost_ms < ?", (now_ms - retention_ms,))
            db.execute("UPDATE tasktrackers SET lost_ms = ? WHERE lost_ms IS NULL", (now_ms,))

        self._write_in_background(run_transaction)  # A full disk must not prevent a start.
        with self.database.read_transaction() as db:
            query = "SELECT name, host, slots, coalesce(lost_ms, ?) AS since_ms FROM tasktrackers"
            values = (now_ms, now_ms - retention_ms)
            return db.execute(f"{query} WHERE since_ms >= ?", values).fetchall()

    async def increment_restart_counts(self) -> None:
        query = "UPDATE open_jobs SET restarts = restarts + 1"
        await self.database.write(lambda db: db.execute(query).fetchall())

    def load_open_jobs(self) -> Iterator[SavedJob]:
        with self.database.read_transaction() as db:
            rows = db.execute(
                "SELECT status, plan, restarts, verdict"
                " FROM open_jobs JOIN jobs ON id = job_id ORDER BY serial"
            ).fetchall()
        for status, plan, restart_count, final_state in rows:
            yield SavedJob(
                JobStatus.FromString(status),
                StoredPlan.FromString(plan),
                restart_count,
                JobFinalState.FromString(final_state) if final_state else None,
            )

    def find_submission(self, request_id: bytes) -> SubmitResponse | None:
        with self.database.read_transaction() as db:
            query = "SELECT submission FROM jobs WHERE request_id = ?"
            row = db.execute(query, (request_id,)).fetchone()
        return SubmitResponse.FromString(row[0]) if row else None

    def add_job(
        self, request_id: bytes, submission: SubmitResponse, job: SavedJob, report: JobReport
    ) -> asyncio.Future[None]:
        """Insert `job` and its `report`. A repeat of `request_id` is answered with `submission`."""
        job_id, status = job.status.job_id, job.status.SerializeToString()

        def run_transaction(db: Connection) -> None:
            db.execute(
                "INSERT INTO jobs (id, request_id, user, submission, status) VALUES (?,?,?,?,?)",
                (job_id, request_id, job.status.user, submission.SerializeToString(), status),
            )
            db.execute(
                "INSERT INTO open_jobs (job_id, plan) VALUES (?, ?)",
                (job_id, job.plan.SerializeToString()),
            )
            db.execute("INSERT INTO reports VALUES (?, ?)", (job_id, report.SerializeToString()))

        return self.database.write(run_transaction)

    def set_status(self, status: JobStatus) -> asyncio.Future[None]:
        def run_transaction(db: Connection) -> None:
            query = "UPDATE jobs SET status = ? WHERE id = ? AND finished_ms IS NULL"
            db.execute(query, (status.SerializeToString(), status.job_id))

        return self.database.write(run_transaction)

    def add_event(self, job_id: str, event: JobEvent) -> None:
        def run_transaction(db: Connection) -> None:
            if _has_job(db, job_id):
                row = (job_id, event.id, event.SerializeToString())
                db.execute("INSERT OR REPLACE INTO events VALUES (?, ?, ?)", row)

        self._write_in_background(run_transaction)

    def add_attempts(self, records: list[AttemptRecord]) -> None:
        """Write `records` in one transaction, so that no task has two successful attempts."""

        def run_transaction(db: Connection) -> None:
            for row, result in records:
                if not _has_job(db, row.job_id):
                    continue
                db.execute(f"REPLACE INTO attempts VALUES ({','.join('?' * len(row))})", row)
                if result:
                    values = (*row.id, result.SerializeToString())
                    db.execute("REPLACE INTO results VALUES (?, ?, ?, ?, ?)", values)

        self._write_in_background(run_transaction)

    def save_split_points(self, job_id: str, split_points: Iterable[bytes]) -> None:
        """Add `split_points` to the plan of `job_id`, before any record of its reducers."""

        def run_transaction(db: Connection) -> None:
            query = "SELECT plan FROM open_jobs WHERE job_id = ?"
            if row := db.execute(query, (job_id,)).fetchone():
                plan = StoredPlan.FromString(row[0])
                plan.split_points.CopyFrom(StoredPlan.SplitPoints(keys=split_points))
                query = "UPDATE open_jobs SET plan = ? WHERE job_id = ?"
                db.execute(query, (plan.SerializeToString(), job_id))

        self._write_in_background(run_transaction)

    def save_final_state(
        self, final_state: JobFinalState, *, sync: bool = True
    ) -> asyncio.Future[None]:
        """Store `final_state`. Once it is synced, a restart can only finalize the job."""

        def run_transaction(db: Connection) -> None:
            query = "UPDATE open_jobs SET verdict = ? WHERE job_id = ?"
            db.execute(query, (final_state.SerializeToString(), final_state.status.job_id))
            if not db.changes():
                raise OSError(errno.EIO, "The job could not be written to the journal")

        return self.database.write(run_transaction, sync=sync)

    def close_job(
        self, status: JobStatus, report: JobReport, size_bytes: int
    ) -> asyncio.Future[None]:
        """Move a job to the history, where it takes `size_bytes`, and delete expired jobs."""

        def run_transaction(db: Connection) -> None:
            db.execute("DELETE FROM open_jobs WHERE job_id = ?", (status.job_id,))
            db.execute(
                "UPDATE jobs SET status = ?, finished_ms = ?, size_bytes = ? WHERE id = ?",
                (status.SerializeToString(), status.finished_ms, size_bytes, status.job_id),
            )
            query = "UPDATE reports SET report = ? WHERE job_id = ?"
            db.execute(query, (report.SerializeToString(), status.job_id))
            _delete_expired_jobs(db)

        return self.database.write(run_transaction)

    def prune_history(self) -> None:
        self._write_in_background(_delete_expired_jobs)
        self.replays.delete_expired_jobs()

    def _write_in_background(self, run_transaction: Work[None]) -> None:
        self.database.write(run_transaction, sync=False).add_done_callback(_log_failure)


def _log_failure(write: asyncio.Future[None]) -> None:
    if not write.cancelled() and (error := write.exception()):
        log.warning("A journal entry was lost: %s", error)


def _has_job(db: Connection, job_id: str) -> bool:
    return db.execute("SELECT 1 FROM jobs WHERE id = ?", (job_id,)).fetchone() is not None


def _delete_expired_jobs(db: Connection) -> None:
    """Delete the oldest jobs beyond the limits. The newest is exempt from the size limit."""
    expired = db.execute(
        """SELECT id FROM (
               SELECT id, finished_ms, count() OVER newer AS jobs,
                      sum(size_bytes) OVER newer AS bytes
               FROM jobs WHERE finished_ms IS NOT NULL
               WINDOW newer AS (ORDER BY finished_ms DESC, serial DESC))
           WHERE jobs > ? OR finished_ms < ? OR (bytes > ? AND jobs > 1)""",
        (MAX_HISTORY_JOBS, get_wall_time_ms() - MAX_HISTORY_DAYS * 86_400_000, MAX_HISTORY_BYTES),
    ).fetchall()
    for table in ("results", "attempts", "events", "reports"):
        db.executemany(f"DELETE FROM {table} WHERE job_id = ?", expired)
    db.executemany("DELETE FROM jobs WHERE id = ?", expired)
