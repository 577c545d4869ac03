"""The limits that docs/jobs.md states, patched to small values."""

import asyncio

import pytest

from howdah.client.connection import Connection
from howdah.client.jobs.spec.builder import plan_job
from howdah.common.conf.properties import Properties
from howdah.jobtracker.journal.journal import Journal, SavedJob, build_database_spec
from howdah.jobtracker.runtime import counters, job_in_progress
from howdah.jobtracker.runtime.job_table import JobTable
from howdah.jobtracker.scheduler.tasks import FAILED, SUCCEEDED, Attempt, Task
from howdah.jobtracker.submission import planner, submitter
from howdah.jobtracker.submission.input_listing import JobRejectedError
from howdah.protos.generated.job_pb2 import Output
from howdah.protos.generated.jobtracker_pb2 import JobStatus
from howdah.protos.generated.journal_pb2 import StoredPlan
from howdah.protos.generated.task_pb2 import AttemptResult, Counter

JOB = "job_1_0001"


@pytest.mark.parametrize(
    ("limit", "noun"), [("MAX_INPUT_FILES", "input"), ("MAX_SPLITS", "splits")]
)
def test_input_file_and_split_limits_reject_job(
    cluster, connect, tmp_path, monkeypatch, limit, noun
):
    connection = connect(cluster)
    options = {"input": f"file://{tmp_path}", "output": f"file://{tmp_path}/out"}
    spec = plan_job(connection, options).spec
    monkeypatch.setattr(planner, limit, 2)
    (tmp_path / "a").touch()
    (tmp_path / "b").touch()
    try:
        assert len(planner.plan_job(connection, JOB, spec).splits) == 2
        (tmp_path / "c").touch()
        with pytest.raises(JobRejectedError, match=f"more than 2 {noun}"):
            planner.plan_job(connection, JOB, spec)
    finally:
        connection.files.release_job(JOB)


def test_open_job_limit_rejects_job():
    job_submitter = submitter.JobSubmitter(
        JobTable(), driver=None, journal=None, environments=None, filesystem=None
    )
    for number in range(1000):
        job_submitter._reserve_output(f"job_1_{number}", Output(uri=f"/out{number}"))
    with pytest.raises(JobRejectedError, match="1,000 jobs are open"):
        job_submitter._reserve_output(JOB, Output(uri="/out"))


def record_attempts(directory, outcomes):
    """Return a job whose maps ended with `outcomes`, and the results that it would journal."""

    async def run():
        plan = StoredPlan(staging_directory=str(directory), spec={"output": {"uri": "file:///out"}})
        saved, journal = (
            SavedJob(JobStatus(job_id=JOB), plan, 0, None),
            Journal(build_database_spec(directory).open_database()),
        )
        job = job_in_progress.JobInProgress(
            saved, {}, Connection(Properties(), auto_start=False), journal
        )
        stored = []
        for n, (state, result) in enumerate(outcomes):
            attempt = Attempt(f"attempt_1_0001_m_{n:06}_0", JOB, Task(n, True), "w", 0, state=state)
            stored.append(job.record_attempt_end(attempt.take_snapshot(), result)[1])
        await journal.database.close()
        return job, stored

    return asyncio.run(run())


def test_stderr_is_truncated_past_job_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(job_in_progress, "MAX_FULL_STDERR_BYTES", 15_000)
    result = AttemptResult(stderr=bytes(range(100)) * 100)
    _, stored = record_attempts(tmp_path, [(SUCCEEDED, result)] * 3 + [(FAILED, result)])
    tails = [job_in_progress.TRUNCATION_NOTICE + result.stderr[-size:] for size in (256, 8192)]
    assert [attempt_result.stderr for attempt_result in stored] == [
        result.stderr,
        result.stderr,
        *tails,
    ]


def test_counters_are_dropped_past_job_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(counters, "MAX_COUNTERS", 10)
    result = AttemptResult(counters=[Counter(group="G", name=str(n), value=1) for n in range(20)])
    job, _ = record_attempts(tmp_path, [(SUCCEEDED, result)] * 2)
    assert len(job.get_counters()) == 10
    assert {counter.value for counter in job.get_counters() if counter.group == "G"} == {2}
    assert ["counters are kept" in event.warning for event in job.log.events] == [True]
