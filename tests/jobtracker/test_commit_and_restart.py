"""Real daemons: what a commit verifies, and what a JobTracker restart preserves."""

import os
import signal
import sqlite3
from contextlib import closing

import pytest

from howdah.protos.generated.jobtracker_pb2 import AttemptReport, JobStatus
from howdah.protos.generated.task_pb2 import AttemptResult
from support.clusters.local import wait_until
from support.fixtures.controlled_job import (
    find_processes,
    get_overview,
    is_running,
    kill_daemons,
    list_live_workers,
    send_signal,
)

# The first map writes a side file and ends. The second waits until the test has changed that.
MAPPER = """\
read role
if test "$role" = first; then
  hdfs dfs -mkdir -p "$mapreduce_task_output_dir/sub"
  echo data | hdfs dfs -put - "$mapreduce_task_output_dir/sub/side"
else
  while ! test -e "$GO_FILE"; do sleep 0.05; done
fi
echo "$role"
"""


@pytest.mark.parametrize(
    ("is_local", "reducer_count", "name", "truncate", "expected"),
    [
        (False, 0, "part-00000", True, "has 0 bytes instead of 7"),
        (False, 1, "sub/side", False, "is missing"),
        (True, 0, "part-00000", False, "is missing"),
        (True, 1, "sub/side", True, "has 0 bytes instead of 5"),
    ],
)
def test_commit_fails_if_a_staged_file_changed(
    cluster, connect, tmp_path, is_local, reducer_count, name, truncate, expected
):
    connection = connect(cluster)
    (tmp_path / "in").mkdir()
    (tmp_path / "in/a").write_text("first\n")
    (tmp_path / "in/b").write_text("last\n")
    (tmp_path / "mapper.sh").write_text(MAPPER)
    output_uri = f"file://{tmp_path}/out" if is_local else f"/tmp/{tmp_path.name}-out"
    cluster.run_streaming(
        *("-background", "-input", f"file://{tmp_path}/in", "-output", output_uri),
        *("-mapper", f"sh {tmp_path}/mapper.sh", "-numReduceTasks", reducer_count),
        *("-cmdenv", f"GO_FILE={tmp_path}/go"),
    )
    job = connection.jobs.get(connection.jobs.list(limit=1)[0].job_id)
    try:
        wait_until(lambda: job.status().maps.finished_tasks)
        staging_uri = f"file://{tmp_path}/.howdah-{job.id}" if is_local else f"/.staging/{job.id}"
        attempt_id = f"attempt{job.id.removeprefix('job')}_m_000000_0"
        files, path = connection.resolve(f"{staging_uri}/{attempt_id}/{name}")
        if truncate:
            files.truncate(path, 0)
        else:
            files.remove(path)
    finally:
        (tmp_path / "go").touch()
    wait_until(lambda: job.status().finished_ms)
    assert job.status().state == JobStatus.FAILED
    assert f"{name}, written by {attempt_id}, {expected}" in job.status().failure
    files, path = connection.resolve(output_uri)
    assert files.find(path) is None


@pytest.mark.slow
def test_restart_preserves_interrupted_attempts_and_lost_tasktrackers(create_controlled_job):
    job = create_controlled_job(workers=2, slots=1, maps=1, reduces=1)
    kill_daemons(job.cluster, "tasktracker-2")
    wait_until(lambda: list_live_workers(job.connection) == ["tasktracker-1"])
    job.block_attempts("m0")
    job.start()
    job.wait_for_start("m0")
    job.handle.set_priority("HIGH")  # Its reply waits for a sync of the journal.
    processes = find_processes(job.cluster, "jobtracker", "tasktracker-1", "tasktracker-2")
    os.kill(job.command.pid, signal.SIGKILL)
    send_signal(processes, signal.SIGSTOP)
    send_signal(processes, signal.SIGKILL)
    wait_until(lambda: not any(is_running(process.pid) for process in processes))
    job.unblock_tasks()
    job.cluster.run("howdah", "start", "--workers", 1)
    wait_until(lambda: job.handle.status().state == JobStatus.SUCCEEDED)

    interrupted, retry = job.list_attempts(phase="MAPS")
    assert (interrupted.ordinal, interrupted.state) == (1, AttemptReport.KILLED)
    assert "JobTracker stopped" in interrupted.note
    assert (retry.ordinal, retry.state) == (2, AttemptReport.SUCCEEDED)
    workers = {worker.name: worker.alive for worker in get_overview(job.connection).workers}
    assert workers == {"tasktracker-1": True, "tasktracker-2": False}


def downgrade_journal_to_format_1(path):
    with closing(sqlite3.connect(path)) as db, db:
        for row_id, serialized in db.execute("SELECT rowid, result FROM results").fetchall():
            result = AttemptResult.FromString(serialized)
            result.ClearField("manifest")
            values = (result.SerializeToString(), row_id)
            db.execute("UPDATE results SET result = ? WHERE rowid = ?", values)
        db.executescript(
            "DELETE FROM attempts WHERE state = 0; ALTER TABLE attempts DROP COLUMN ordinal;"
            "DROP TABLE holds; DROP TABLE tasktrackers; PRAGMA user_version = 1"
        )


@pytest.mark.slow
@pytest.mark.parametrize("remove_part", [False, True])
def test_job_from_a_format_1_journal_commits_only_with_all_parts(
    create_controlled_job, remove_part
):
    job = create_controlled_job(maps=1, reduces=2)
    job.block_attempts("r1")
    job.start()
    job.wait_for_finished_tasks(reduces=1)
    job.handle.set_priority("HIGH")  # Its reply waits for a sync of the journal.
    os.kill(job.command.pid, signal.SIGKILL)
    (attempt,) = job.list_attempts(phase="REDUCES", state=AttemptReport.SUCCEEDED)
    if remove_part:
        job.connection.files.remove(f"/.staging/{job.id}/{attempt.attempt_id}/part-00000")
    kill_daemons(job.cluster, "jobtracker")
    downgrade_journal_to_format_1(job.cluster.home / "jobtracker/jobs.db")
    job.cluster.run("howdah", "start")
    job.unblock_tasks()
    wait_until(lambda: job.handle.status().finished_ms)
    if remove_part:
        assert "part-00000, written by" in job.handle.status().failure
        assert job.connection.files.find(job.output) is None
    else:
        assert sorted(key for key, _ in job.handle.records()) == job.get_keys(0)
