"""`mapred job` and `howdah logs`, against real daemons."""

import json
import re

import pytest

from support.clusters.local import wait_until
from support.fixtures.jobs import (
    JOB_ID,
    BlockedJob,
    build_local_path_options,
    read_output,
    write_files,
)


@pytest.fixture
def job_command(cluster):
    return lambda *args: cluster.run("mapred", "job", *args).stdout.decode()


def test_running_job_list_set_priority_and_kill(cluster, job_command, tmp_path):
    with BlockedJob(cluster, tmp_path, "-D", "mapred.job.name=two\nlines") as job:
        assert job_command("-set-priority", job.id, "HIGH") == "Changed job priority.\n"
        row = rf"{job.id}\t +two lines\t +RUNNING\t +\d+\t.*\t +HIGH\n"
        assert re.search(row, job_command("-list"))
        assert job_command("-kill", job.id) == f"Killed job {job.id}\n"
        assert job.command.wait(60) == 1
    assert b"failed with state KILLED" in job.log
    assert job.id not in job_command("-list")
    assert job.id in job_command("-list", "all")


def test_background_job_reports_counters_and_logs(cluster, job_command, tmp_path):
    mapper = "cat; echo reporter:counter:Mine,seen,7 >&2; echo a remark >&2"
    write_files(tmp_path, {"in": "a\nb\n", "m.sh": mapper})
    user = {"HADOOP_USER_NAME": "watcher"}
    args = (*build_local_path_options(tmp_path), "-mapper", "sh m.sh", "-background")
    log = cluster.run_streaming(*args, cwd=tmp_path, env=user).stderr
    job = re.search(rb"tokens for job: (\S+)", log)[1].decode()
    assert not re.search(JOB_ID, log)

    wait_until(lambda: "Job state: SUCCEEDED" in job_command("-status", job))
    assert read_output(tmp_path) == "a\t\nb\t\n"
    assert job_command("-counter", job, "Mine", "seen") == "7\n"
    framework = "org.apache.hadoop.mapreduce.TaskCounter"
    assert job_command("-counter", job, framework, "MAP_INPUT_RECORDS") == "2\n"

    logs = cluster.run("howdah", "logs", env=user).stdout.decode()
    attempt = re.fullmatch(r"==> (attempt_\S+) on \S+: SUCCEEDED <==\na remark\n", logs)[1]
    assert job_command("-logs", job) == job_command("-logs", job, attempt) == logs
    late_kill = cluster.run("hadoop", "job", "-kill", job, check=False)
    assert (late_kill.returncode, b"already succeeded" in late_kill.stderr) == (255, True)


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ([], "Usage: mapred job"),
        (["-stats", "job_1_0001"], "Did you mean -status?"),
        (["-counter", "job_1_0001"], "JOB GROUP NAME"),
        (["-logs", "job_1_0001", "m_0"], "like attempt_1_0001_m_000000_0"),
        (["-status", "mine"], "not a job id"),
        (["-kill", "job_1_0001"], "Could not find job job_1_0001"),
        (["-set-priority", "job_1_0001", "urgent"], "VERY_HIGH"),
    ],
)
def test_usage_error_prints_hint(cluster, args, message):
    result = cluster.run("mapred", "job", *args, check=False)
    assert result.returncode == 255
    assert message in (result.stdout + result.stderr).decode()


def test_killed_attempt_is_retried_and_failed_attempt_counts(cluster, job_command, tmp_path):
    with BlockedJob(cluster, tmp_path, "-D", "mapreduce.map.maxattempts=1") as job:

        def list_running_maps():
            return job_command("-list-attempt-ids", job.id, "MAP", "running").split()

        (first,) = list_running_maps()
        for _ in range(2):  # The call is idempotent.
            assert job_command("-kill-task", first) == f"Killed task {first}\n"
        rejected = cluster.run("mapred", "job", "-fail-task", first, check=False)
        assert (rejected.returncode, b"not running" in rejected.stderr) == (255, True)
        (second,) = wait_until(list_running_maps)
        assert second in json.loads(job_command("-status", job.id, "-json"))["running_attempt_ids"]
        assert job_command("-fail-task", second) == f"Killed task {second} by failing it\n"
        assert job.command.wait(60) == 1
    assert job.log.count(b"Status : FAILED") == 1
    status = json.loads(job_command("-status", "-json", job.id))
    assert (status["state"], status["failed_attempt_id"]) == ("FAILED", second)
    assert (status["maps"]["killed_attempts"], status["maps"]["failed_attempts"]) == (1, 1)
    assert cluster.run("mapred", "job", "-wait", job.id, check=False).returncode == 1


def test_job_succeeds_after_failed_attempt(cluster, job_command, tmp_path):
    with BlockedJob(cluster, tmp_path) as job:
        job_command("-fail-task", f"attempt{job.id.removeprefix('job')}_m_000000_0")
    result = cluster.run("mapred", "job", "-wait", job.id, "-quiet")
    assert result.stdout + result.stderr == b""
    assert read_output(tmp_path) == "a\t\n"
