import asyncio
import sqlite3
from contextlib import closing

import pytest

from howdah.common.errors import HowdahError
from howdah.jobtracker.journal import history, journal
from howdah.jobtracker.journal.journal import (
    AttemptRow,
    Journal,
    SavedJob,
    build_database_spec,
    get_wall_time_ms,
)
from howdah.jobtracker.rpc import timeline
from howdah.jobtracker.runtime.counters import CounterAggregator
from howdah.jobtracker.runtime.job_log import MAX_EVENTS_PER_KIND, JobLog, get_events_after
from howdah.protos.generated.jobtracker_pb2 import (
    AttemptReport,
    JobEvent,
    JobReport,
    JobStatus,
    SubmitResponse,
)
from howdah.protos.generated.journal_pb2 import StoredPlan
from howdah.protos.generated.task_pb2 import AttemptResult, Counter

DAY_MS = 86_400_000
SUCCEEDED, FAILED, KILLED = AttemptReport.SUCCEEDED, AttemptReport.FAILED, AttemptReport.KILLED


def build_row(job_id="job_1_0001", task=0, state=SUCCEEDED):
    return AttemptRow(job_id, True, task, 0, "w", state, False, False, 0, 5, 1.0, "", b"")


async def list_retained_jobs(directory, jobs):
    """`jobs` has each one's age in days (None while it is open) and size."""
    saved = Journal(build_database_spec(directory).open_database())
    for number, (days, size) in enumerate(jobs):
        status = JobStatus(job_id=f"job_1_{number}", name=str(number))
        job = SavedJob(status, StoredPlan(), 0, None)
        await saved.add_job(b"%d" % number, SubmitResponse(), job, JobReport())
        saved.add_attempts([(build_row(status.job_id), AttemptResult(stderr=b"log"))])
        if days is not None:
            status.finished_ms = get_wall_time_ms() - days * DAY_MS
            await saved.close_job(status, JobReport(), size)
    with saved.database.read_transaction() as db:
        retained = sorted(int(status.name) for status in history.list_statuses(db, ""))
        for table in ("attempts", "results", "reports"):
            assert db.execute(f"SELECT count() FROM {table}").fetchone() == (len(retained),)
    await saved.database.close()
    return retained


@pytest.mark.parametrize(
    ("jobs", "retained"),
    [
        ([(None, 0), (4, 0), (3, 0), (2, 0), (1, 0)], [0, 2, 3, 4]),
        ([(31, 0), (29, 0)], [1]),
        ([(3, 1), (2, 1 << 29), (1, 1 << 29)], [1, 2]),
        ([(2, 1), (1, 1 << 31)], [1]),
    ],
    ids=["count", "age", "size", "the last job stays"],
)
def test_history_is_pruned_by_count_age_and_size(tmp_path, monkeypatch, jobs, retained):
    monkeypatch.setattr(journal, "MAX_HISTORY_JOBS", 3)
    assert asyncio.run(list_retained_jobs(tmp_path, jobs)) == retained


def test_newer_journal_is_rejected_unmodified(tmp_path):
    asyncio.run(list_retained_jobs(tmp_path, []))
    with closing(sqlite3.connect(tmp_path / "jobs.db")) as db:
        db.execute(f"PRAGMA user_version = {len(journal.MIGRATIONS) + 2}")
    before = (tmp_path / "jobs.db").read_bytes()
    with pytest.raises(HowdahError, match="Upgrade Howdah"):
        Journal(build_database_spec(tmp_path).open_database())
    assert (tmp_path / "jobs.db").read_bytes() == before


def test_job_ids_increase_within_one_second(tmp_path):
    async def allocate_stamps():
        saved = Journal(build_database_spec(tmp_path).open_database())
        stamps = [await saved.allocate_stamp() for _ in range(3)]
        await saved.database.close()
        return stamps

    stamps = asyncio.run(allocate_stamps()) + asyncio.run(allocate_stamps())
    assert stamps == sorted(set(stamps))


def test_stamps_of_separate_journals_differ_and_fit_a_java_long(tmp_path, monkeypatch):
    async def create_stamp(directory):
        directory.mkdir()
        saved = Journal(build_database_spec(directory).open_database())
        stamp = await saved.allocate_stamp()
        await saved.database.close()
        return stamp

    monkeypatch.setattr(journal.time, "time", lambda: 4_000_000_000.0)
    stamps = {asyncio.run(create_stamp(tmp_path / name)) for name in "abc"}
    assert len(stamps) == 3
    assert max(stamps) < 2**63


def test_counters_include_only_successful_attempts():
    aggregator = CounterAggregator()
    result = AttemptResult(counters=[Counter(group="G", name="n", value=5)])
    for task, state in [(0, SUCCEEDED), (1, SUCCEEDED), (2, FAILED)]:
        aggregator.record_attempt(build_row(task=task, state=state), result)
    aggregator.record_attempt(build_row(task=1, state=KILLED), None)  # Its output was lost.
    totals = {counter.name: counter.value for counter in aggregator.get_counters()}
    assert totals["n"] == 5
    assert [
        totals[f"{state_name} map tasks"] for state_name in ("Launched", "Failed", "Killed")
    ] == [3, 1, 1]


def test_log_is_bounded_but_keeps_the_fatal_failure():
    log = JobLog()
    for number in range(1000):
        log.add(JobEvent(failed_attempt=AttemptReport(attempt_id=str(number))))
        log.add(JobEvent(warning="the same"))
    assert log.add(JobEvent(failed_attempt=AttemptReport(attempt_id="last")), ignore_limit=True)
    assert len(log.events) == MAX_EVENTS_PER_KIND + 2
    assert get_events_after(log.events, log.events[-2].id) == log.events[-1:]


@pytest.mark.parametrize(("attempts", "workers"), [(2000, 3), (50_000, 2), (50_000, 1000)])
def test_timeline_is_bounded_and_shows_single_failure(attempts, workers):
    states = [FAILED if task == 777 else SUCCEEDED for task in range(attempts)]
    spans = [(f"w{n % workers}", True, s, False, n, n + 1, n, 0, 1) for n, s in enumerate(states)]
    chart = timeline.build_timeline("job_1_0001", spans)
    bars = [bar for line in chart.rows for bar in line.bars]
    assert 1500 < len(bars) <= 2000
    assert [b.attempt_id for b in bars if b.state == FAILED] == ["attempt_1_0001_m_000777_0"]
    assert len(chart.rows) + chart.omitted_worker_count == workers
    assert sum(bar.attempts for bar in bars) == attempts * len(chart.rows) // workers
