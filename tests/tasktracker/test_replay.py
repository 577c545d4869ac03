"""`howdah replay` and `Job.replay`, and the retention of what they need."""

import os
import pty
import re
import select
import subprocess
import sys

import pytest

from howdah.common.errors import HowdahError
from howdah.jobtracker.journal import replay_store
from howdah.protos.generated.journal_pb2 import StoredReplays
from howdah.tasktracker.local_storage import retained_inputs
from howdah.tasktracker.local_storage.layout import DirectoryLayout
from support.fixtures.failing_jobs import MAPPERS, build_lines, runner  # noqa: F401
from support.fixtures.jobs import JOB_ID, write_files

# ruff: noqa: F811
REPORTING_MAPPER = """
echo "$N $API_TOKEN $my_setting $(cat lookup) $(wc -c < large) ${mapreduce_map_input_file##*/}"
echo side > "${mapreduce_task_output_dir#file://}/side"
cat
exit 7
"""


def test_replay_has_same_input_files_and_variables(runner, cluster, tmp_path):
    runner.write_input(b"1\n2\n")
    (tmp_path / "lookup").write_text("shipped")
    (tmp_path / "large").write_bytes(bytes(5 << 20))
    job, _ = runner.run_failing_job(
        ["sh", "-c", REPORTING_MAPPER],
        files=[tmp_path / "lookup", tmp_path / "large"],
        env={"N": "5", "API_TOKEN": "replay-test-secret"},
        properties={"my.setting": "on", "mapreduce.map.maxattempts": 1},
    )
    runner.connection.files.remove(f"{runner.root}/in", recursive=True)
    (tmp_path / "lookup").write_text("edited")

    process = cluster.run("howdah", "replay", job.id, env={"API_TOKEN": "mine"}, check=False)
    assert process.returncode == 7, process.stderr
    assert process.stdout.split() == b"5 mine on shipped 5242880 a 1 2".split()
    assert not runner.connection.files.exists(f"{runner.root}/out")

    process = job.replay(command=["cat"], under=["nice"], capture_output=True)
    assert (process.returncode, process.stdout) == (0, b"1\n2\n")
    assert b"the values of API_TOKEN were erased" in process.stderr
    stored = (cluster.home / "jobtracker" / "replays" / job.id).read_bytes()
    assert b"replay-test-secret" not in stored


def test_shipped_files_with_secrets_are_erased_and_read_from_the_caller(runner, cluster, tmp_path):
    runner.write_input(b"1\n")
    write_files(
        tmp_path, {"settings": "password=replay-secret\n", "d/s": "--token replay-secret\n"}
    )
    job, _ = runner.run_failing_job(
        "sh -c 'cat settings d/s; exit 1'",
        files=[tmp_path / "settings", tmp_path / "d"],
        properties={"mapreduce.map.maxattempts": 1},
    )
    assert b"replay-secret" not in (cluster.home / "jobtracker" / "replays" / job.id).read_bytes()
    process = job.replay(capture_output=True)
    assert process.stdout == b"password=replay-secret\n--token replay-secret\n", process.stderr
    (tmp_path / "settings").unlink()
    assert b"The shipped file settings was erased" in job.replay(capture_output=True).stderr


def test_reducer_is_replayed_from_retained_input_until_that_is_evicted(runner, cluster):
    runner.write_input(b"c\t3\nbad\t2\na\t1\n")
    job, failure = runner.run_failing_job("cat", reducer=MAPPERS["awk"], reducers=1)
    assert [*job.read_failed_input()] == [b"a\t1\n", b"bad\t2\n", b"c\t3\n"]
    first_attempt_id = failure.attempt.attempt_id.rpartition("_")[0] + "_0"
    process = cluster.run("howdah", "replay", first_attempt_id, check=False)
    assert (process.returncode, process.stdout) == (3, b"a\t1\n")
    (path,) = cluster.home.glob(f"**/replay/task{job.id.removeprefix('job')}_r_*")
    path.unlink()
    with pytest.raises(HowdahError, match=r"reducer's input is not available.*has deleted it"):
        list(job.read_failed_input())


@pytest.mark.slow
def test_reducer_input_is_fetched_from_its_worker(three_worker_cluster, remote_path):
    cluster, paths = three_worker_cluster, ("-input", remote_path, "-output", f"{remote_path}-out")
    cluster.run_dfs("-put", "-", remote_path, input=build_lines(50, 7))
    commands = ("-mapper", "cat", "-reducer", "awk '/bad/ { exit 1 }'", "-numReduceTasks", 3)
    log = cluster.run_streaming("-D", "mapreduce.job.maps=3", *paths, *commands, check=False).stderr
    assert b"Bad key: bad7\n" in log
    job_id = re.search(JOB_ID, log)[1].decode()
    assert cluster.run("howdah", "replay", job_id, "--input").stdout.endswith(b"\nbad7\t\n")


def test_map_without_retained_input_is_replayed_from_its_split(runner):
    runner.write_input(lines := build_lines(100, 90))
    properties = {"mapreduce.map.skip.maxrecords": 1, "mapreduce.job.maps": 2}
    job = runner.submit_job(MAPPERS["awk"], properties=properties)
    job.wait()
    stdin = b"".join(job.read_failed_input())
    assert lines.endswith(stdin)
    assert b"\nbad90\n" in stdin
    assert len(stdin) < len(lines)


def test_replay_without_failure_is_rejected(runner, cluster):
    runner.write_input(b"1\n")
    (job := runner.submit_job("cat")).wait()
    for name, expected in ((job.id, b"nothing to replay"), ("attempt_x", b"not an attempt id")):
        process = cluster.run("howdah", "replay", name, check=False)
        assert process.returncode == 1
        assert expected in process.stderr


def run_on_terminal(cluster, argv, commands):
    """Run `argv` on a new terminal, type each of `commands` at a prompt, and return the screen."""
    parent_end, child_end = pty.openpty()
    login = "import os, sys; os.login_tty(0); os.execvp(sys.argv[1], sys.argv[1:])"
    process = cluster.spawn(sys.executable, "-c", login, *argv, stdin=child_end)
    screen = b""
    try:
        for index, command in enumerate(commands):
            while screen.count(b"(Pdb) ") <= index:
                assert select.select([parent_end], [], [], 60)[0], screen
                screen += os.read(parent_end, 4096)
            os.write(parent_end, command + b"\n")
        process.wait(60)
    except (AssertionError, subprocess.TimeoutExpired):
        process.kill()
        raise
    finally:
        os.close(parent_end)
        os.close(child_end)
    return screen


@pytest.mark.slow
def test_pdb_prompts_on_terminal_while_program_reads_task_input(runner, cluster, tmp_path):
    runner.write_input(build_lines(5, 3))
    (tmp_path / "m.py").write_text("import sys\nfor line in sys.stdin:\n    print(int(line))\n")
    job, _ = runner.run_failing_job("python3 m.py", files=[tmp_path / "m.py"])
    replay = ["howdah", "replay", job.id]
    assert b"'BAD3\\n'" in run_on_terminal(cluster, [*replay, "--pdb"], [b"p line.upper()", b"q"])
    # The program is restarted after the post-mortem, and must then read its input again.
    commands = [b"c", b"c", b"b 3", b"c", b"p line * 2", b"p __import__('os')._exit(0)"]
    screen = run_on_terminal(cluster, [*replay, "--", "python3", "-m", "pdb", "m.py"], commands)
    assert b"'1\\n1\\n'" in screen


def test_retained_inputs_are_evicted_oldest_first(tmp_path):
    store = retained_inputs.RetainedInputStore(DirectoryLayout(tmp_path))
    attempt_ids = [f"attempt_1_0001_m_{task:06}_3" for task in range(4)]
    for index, attempt_id in enumerate(attempt_ids):
        (tmp_path / "spool").write_bytes(bytes(10))
        store.add_input(attempt_id, tmp_path / "spool", max_total_bytes=25)
        mtime = store.get_path(attempt_id).stat().st_mtime - 100 + index
        os.utime(store.get_path(attempt_id), (mtime, mtime))
    os.utime(store.get_path(attempt_ids[2]), (0, 0))
    assert [store.get_path(name).exists() for name in attempt_ids] == [False, False, True, True]
    store.evict_inputs(25)
    assert [store.get_path(name).exists() for name in attempt_ids] == [False, False, False, True]


def test_replays_are_deleted_beyond_job_count_and_age(tmp_path, monkeypatch):
    monkeypatch.setattr(replay_store, "MAX_JOBS", 2)
    store = replay_store.ReplayStore(tmp_path)
    for number in range(3):
        store.save_job(f"job_{number}", StoredReplays())
        mtime = (path := tmp_path / "replays" / f"job_{number}").stat().st_mtime - 100 + number
        os.utime(path, (mtime, mtime))
    assert sorted(os.listdir(tmp_path / "replays")) == ["job_1", "job_2"]
    os.utime(tmp_path / "replays" / "job_1", (0, 0))
    store.delete_expired_jobs()
    assert os.listdir(tmp_path / "replays") == ["job_2"]


@pytest.mark.parametrize("script", ["-c", "file"])
def test_replay_exits_with_status_of_failed_pipeline_stage(runner, tmp_path, script):
    runner.write_input(b"1\nbad\n")
    (tmp_path / "run.sh").write_text(MAPPERS["pipeline"][2])
    job, _ = runner.run_failing_job(
        MAPPERS["pipeline"] if script == "-c" else "sh run.sh",
        files=[tmp_path / "run.sh"],
        properties={"mapreduce.map.maxattempts": 1},
    )
    process = job.replay(capture_output=True)
    assert (process.returncode, process.stdout) == (2, b"1\n"), process.stderr
    assert b"\nno\n" in process.stderr
    assert b"The pipeline stage that failed is: awk" in process.stderr
    assert job.replay(command=["sh", "-c", "grep absent | cat"]).returncode == 0
