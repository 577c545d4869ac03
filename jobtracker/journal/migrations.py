"""Upgrades of jobs.db from earlier formats. schema.sql creates the newest format."""

from pathlib import Path

from ...common.storage.database import Connection
from ...protos.generated.jobtracker_pb2 import JobEvent, JobReport, JobStatus
from ...protos.generated.journal_pb2 import JobFinalState, StoredPlan
from ...protos.generated.task_pb2 import AttemptResult
from .environment_store import EnvironmentStore
from .redaction import JobRedactor

ADD_RESTART_STATE = """
ALTER TABLE attempts ADD COLUMN ordinal INTEGER NOT NULL DEFAULT 1;
UPDATE attempts SET ordinal = (
    SELECT count() FROM attempts AS earlier
    WHERE (earlier.job_id, earlier.is_map, earlier.task)
        = (attempts.job_id, attempts.is_map, attempts.task)
        AND earlier.number <= attempts.number
) WHERE number > 0;
CREATE TABLE holds (job_id TEXT PRIMARY KEY) WITHOUT ROWID;
INSERT INTO holds SELECT id FROM jobs;
CREATE TABLE tasktrackers (
    name TEXT PRIMARY KEY,
    host TEXT NOT NULL,
    slots INTEGER NOT NULL,
    lost_ms INTEGER
) WITHOUT ROWID
"""


def redact_history(db: Connection) -> None:
    """Redact every job, and move each open job's original spec to its private file."""
    (path,) = db.execute("SELECT file FROM pragma_database_list WHERE name = 'main'").fetchone()
    environments = EnvironmentStore(Path(path).parent)
    for job_id, stored_status in db.execute("SELECT id, status FROM jobs").fetchall():
        (stored,) = db.execute("SELECT report FROM reports WHERE job_id = ?", (job_id,)).fetchone()
        report = JobReport.FromString(stored)
        redactor = JobRedactor(report.spec, environments.load_job(job_id).environment)
        report.spec.CopyFrom(redactor.redact_spec(report.spec))
        redactor.redact_counters(report.counters)
        query = "UPDATE reports SET report = ? WHERE job_id = ?"
        db.execute(query, (report.SerializeToString(), job_id))

        status = JobStatus.FromString(stored_status)
        status.name, status.failure = report.spec.name, redactor.redact_text(status.failure)
        db.execute("UPDATE jobs SET status = ? WHERE id = ?", (status.SerializeToString(), job_id))

        _redact_open_job(db, job_id, redactor, environments)
        _redact_events(db, job_id, redactor)
        _redact_attempts(db, job_id, redactor)


def _redact_open_job(
    db: Connection, job_id: str, redactor: JobRedactor, environments: EnvironmentStore
) -> None:
    """Redact the plan and final state of `job_id`, if it is in progress."""
    row = db.execute("SELECT plan, verdict FROM open_jobs WHERE job_id = ?", (job_id,)).fetchone()
    if row is None:
        return
    plan = StoredPlan.FromString(row[0])
    # This is synced before the transaction commits, and a repeated migration writes it again.
    environments.save_job(job_id, plan.spec, environments.load_job(job_id).environment)
    plan.spec.CopyFrom(redactor.redact_spec(plan.spec))
    query = "UPDATE open_jobs SET plan = ? WHERE job_id = ?"
    db.execute(query, (plan.SerializeToString(), job_id))
    if row[1]:
        final_state = JobFinalState.FromString(row[1])
        final_state.status.name = plan.spec.name
        final_state.status.failure = redactor.redact_text(final_state.status.failure)
        redactor.redact_counters(final_state.counters)
        query = "UPDATE open_jobs SET verdict = ? WHERE job_id = ?"
        db.execute(query, (final_state.SerializeToString(), job_id))


def _redact_events(db: Connection, job_id: str, redactor: JobRedactor) -> None:
    rows = db.execute("SELECT rowid, event FROM events WHERE job_id = ?", (job_id,)).fetchall()
    for row_id, stored in rows:
        event = JobEvent.FromString(stored)
        if event.HasField("failed_attempt"):
            redactor.redact_report(event.failed_attempt)
        elif event.warning:
            event.warning = redactor.redact_text(event.warning)
        query = "UPDATE events SET event = ? WHERE rowid = ?"
        db.execute(query, (event.SerializeToString(), row_id))


def _redact_attempts(db: Connection, job_id: str, redactor: JobRedactor) -> None:
    db.create_scalar_function("redact_text", redactor.redact_text, 1)
    query = "UPDATE attempts SET note = redact_text(note) WHERE job_id = ? AND note != ''"
    db.execute(query, (job_id,))

    def redact_result(stored: bytes) -> bytes:
        result = AttemptResult.FromString(stored)
        redactor.redact_report(result)
        return result.SerializeToString()

    db.create_scalar_function("redact_result", redact_result, 1)
    db.execute("UPDATE results SET result = redact_result(result) WHERE job_id = ?", (job_id,))
