"""Queries on the journal, for jobs in progress and finished jobs alike."""

import errno
from collections.abc import Iterator

from ...common.errors import make_file_error
from ...common.ids import AttemptId
from ...common.storage.database import Connection
from ...protos.generated.jobtracker_pb2 import (
    AttemptReport,
    JobEvent,
    JobReport,
    JobStatus,
    ListAttemptsRequest,
)
from ...protos.generated.task_pb2 import AttemptResult
from .journal import (
    MAX_HISTORY_DAYS,
    MAX_HISTORY_JOBS,
    SPAN_COLUMNS,
    AttemptRecord,
    AttemptRow,
    Span,
)

# Callers get running attempts from the scheduler, whose view of them is current.
HAS_ENDED = f"state != {AttemptReport.RUNNING}"
WITH_RESULTS = "attempts LEFT JOIN results USING (job_id, is_map, task, number)"
IN_ORDER = "ORDER BY is_map DESC, task, number"


def make_not_found_error(name: str) -> OSError:
    """Return the error for the unknown job or attempt id `name`."""
    limits = f"{MAX_HISTORY_JOBS:,} jobs, for {MAX_HISTORY_DAYS} days"
    reason = f"Not in the history, which keeps at most {limits}"
    return make_file_error(errno.ENOENT, name, reason)


def get_status(db: Connection, job_id: str) -> JobStatus:
    row = db.execute("SELECT status FROM jobs WHERE id = ?", (job_id,)).fetchone()
    if row is None:
        raise make_not_found_error(job_id)
    return JobStatus.FromString(row[0])


def get_report(db: Connection, job_id: str) -> JobReport:
    """Return the stored report of `job_id`, with its status and events."""
    status = get_status(db, job_id)
    (stored,) = db.execute("SELECT report FROM reports WHERE job_id = ?", (job_id,)).fetchone()
    report = JobReport.FromString(stored)
    report.status.CopyFrom(status)
    report.events.extend(list_events(db, job_id))
    return report


def list_events(db: Connection, job_id: str) -> list[JobEvent]:
    rows = db.execute("SELECT event FROM events WHERE job_id = ? ORDER BY id", (job_id,))
    return [JobEvent.FromString(event) for (event,) in rows]


def list_statuses(db: Connection, user: str) -> list[JobStatus]:
    """Return the status of each job of `user`, or of all users if it is "", newest first."""
    query = "SELECT status FROM jobs WHERE ? IN ('', user) ORDER BY serial DESC"
    return [JobStatus.FromString(status) for (status,) in db.execute(query, (user,))]


def iter_spans(db: Connection, job_id: str) -> Iterator[Span]:
    """Return the SPAN_COLUMNS of each ended attempt of `job_id`."""
    query = f"SELECT {', '.join(SPAN_COLUMNS)} FROM attempts WHERE job_id = ? AND {HAS_ENDED}"
    return db.execute(query, (job_id,))


def get_last_activity_ms(db: Connection, job_id: str) -> int:
    """Return the latest time at which an attempt of `job_id` was recorded, or 0."""
    query = "SELECT max(finished_ms) FROM attempts WHERE job_id = ?"
    return int(db.execute(query, (job_id,)).fetchone()[0] or 0)


def iter_attempts(db: Connection, job_id: str) -> Iterator[AttemptRecord]:
    return _select_attempts(db, "WHERE job_id = ?", (job_id,))


def iter_reduce_attempts(db: Connection, job_id: str) -> Iterator[AttemptRecord]:
    return _select_attempts(db, f"WHERE job_id = ? AND is_map = 0 AND {HAS_ENDED}", (job_id,))


def find_attempt(db: Connection, attempt_id: AttemptId) -> AttemptRecord | None:
    clause = "WHERE job_id = ? AND is_map = ? AND task = ? AND number = ?"
    return next(_select_attempts(db, clause, attempt_id), None)


def list_attempts_after(db: Connection, last: AttemptId, limit: int) -> list[AttemptRecord]:
    """Return the attempts of the same job and phase that follow `last`."""
    clause = f"WHERE job_id = ? AND is_map = ? AND (task, number) > (?, ?) AND {HAS_ENDED}"
    return list(_select_attempts(db, f"{clause} {IN_ORDER} LIMIT ?", (*last, limit)))


def get_attempt_page(
    db: Connection, request: ListAttemptsRequest, offset: int, limit: int
) -> tuple[list[AttemptRecord], int]:
    """Return `limit` ended attempts that match `request`, from `offset`, and the total count."""
    clause = f"FROM attempts WHERE job_id = ? AND {HAS_ENDED}"
    values: list[object] = [request.job_id]
    if request.phase != ListAttemptsRequest.BOTH:
        clause += " AND is_map = ?"
        values.append(request.phase == ListAttemptsRequest.MAPS)
    if request.HasField("state"):
        clause += " AND state = ?"
        values.append(request.state)
    (total,) = db.execute(f"SELECT count() {clause}", values).fetchone()
    keys = f"SELECT job_id, is_map, task, number {clause} {IN_ORDER} LIMIT ? OFFSET ?"
    page = f"WHERE (job_id, is_map, task, number) IN ({keys}) {IN_ORDER}"
    return list(_select_attempts(db, page, (*values, limit, offset))), total


def _select_attempts(
    db: Connection, clause: str, values: tuple[object, ...]
) -> Iterator[AttemptRecord]:
    """Yield each attempt that the SQL `clause` selects with `values`, and its result."""
    for *row, result in db.execute(
        f"SELECT attempts.*, result FROM {WITH_RESULTS} {clause}", values
    ):
        yield AttemptRow._make(row), None if result is None else AttemptResult.FromString(result)
