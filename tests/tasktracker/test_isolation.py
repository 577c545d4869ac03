"""A job's result must not depend on outages, changed inputs, or what other tasks do to a worker."""

import os
import re
import signal
import sys
import zipfile

import psutil
import pytest

from howdah.common.storage.trees import remove_tree
from howdah.tasktracker.local_storage.layout import DirectoryLayout
from howdah.tasktracker.local_storage.localizer import MAX_COPIED_BYTES
from support.clusters.local import LocalCluster, wait_until
from support.fixtures.controlled_job import is_running
from support.fixtures.jobs import BlockedJob, build_local_path_options, read_output, write_files

TOLERATE_ALL = ("-D", "mapreduce.map.maxattempts=1", "-D", "mapreduce.map.failures.maxpercent=100")
INPUT_CHANGES = {
    "same size and mtime": "printf X | dd of=in conv=notrunc 2>/dev/null; touch -r reference in",
    "replaced": "cp -p in new; mv new in",
    "truncated": ": > in",
    "appended": "echo more >> in",
    "removed": "rm in",
}


def run_job(cluster, directory, *options):
    return cluster.run_streaming(
        *options, *build_local_path_options(directory), cwd=directory, check=False
    )


@pytest.mark.parametrize("change", INPUT_CHANGES.values(), ids=INPUT_CHANGES)
def test_input_changed_during_map_fails_job(cluster, tmp_path, change):
    script = f"cd {tmp_path}; touch -r in reference; {change}; cat"
    write_files(tmp_path, {"in": "line\n" * 400_000, "m.sh": script})
    completed = run_job(cluster, tmp_path, *TOLERATE_ALL, "-mapper", "sh m.sh")
    assert completed.returncode == 1
    assert re.search(rb"in(: No such file| has changed since)", completed.stderr), (
        completed.stderr.decode()
    )
    assert not (tmp_path / "out").exists()


def test_invalid_archive_is_not_a_tolerated_failure(cluster, tmp_path):
    write_files(tmp_path, {"in": "a\n", "a.zip": "not an archive"})
    completed = run_job(cluster, tmp_path, *TOLERATE_ALL, "-archives", "a.zip", "-mapper", "cat")
    assert completed.returncode == 1
    assert b"a.zip cannot be extracted" in completed.stderr


@pytest.mark.slow
@pytest.mark.parametrize("resource", ["input", "archive"])
def test_unreadable_block_does_not_drop_map(private_cluster, tmp_path, resource):
    write_files(tmp_path, {"in": "a\n"})
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("data", "")
    private_cluster.run_dfs("-put", "in", "a.zip", "/", cwd=tmp_path)
    options = ("-input", "/in")
    if resource == "archive":
        options = ("-archives", "hdfs:///a.zip", "-input", f"file://{tmp_path}/in")
    (datanode,) = private_cluster.list_daemons("datanode")
    os.kill(datanode["pid"], signal.SIGKILL)
    wait_until(lambda: not is_running(datanode["pid"]))
    blocks = private_cluster.home / datanode["name"] / "blocks"
    blocks.rename(tmp_path / "blocks")  # The DataNode restarts without its replicas.
    private_cluster.run("howdah", "start")
    with open(tmp_path / "log", "wb") as log:
        job = private_cluster.spawn(
            *("mapred", "streaming", *TOLERATE_ALL, *options),
            *("-output", f"file://{tmp_path}/out", "-mapper", "cat"),
            stderr=log,
        )
    wait_until(lambda: "valid replica of block" in (tmp_path / "log").read_text(), 120)
    (datanode,) = private_cluster.list_daemons("datanode")
    os.kill(datanode["pid"], signal.SIGKILL)
    wait_until(lambda: not is_running(datanode["pid"]))
    remove_tree(blocks)
    (tmp_path / "blocks").rename(blocks)
    private_cluster.run("howdah", "start")
    assert job.wait(120) == 0, (tmp_path / "log").read_text()
    assert read_output(tmp_path) == "a\t\n"


def test_suspended_runner_times_out(cluster, tmp_path):
    options = ("-D", "mapreduce.task.timeout=3000", *TOLERATE_ALL)
    script = f"echo $PPID > {tmp_path}/pid; kill -STOP $PPID; cat"
    write_files(tmp_path, {"in": "a\n", "m.sh": script})
    completed = run_job(cluster, tmp_path, *options, "-mapper", "sh m.sh")
    assert completed.returncode == 1
    assert b"Timed out: the process that ran the task was suspended" in completed.stderr
    wait_until(lambda: not is_running(int((tmp_path / "pid").read_text())))


def test_suspended_fork_server_is_resumed(private_cluster, tmp_path):
    private_cluster.run("howdah", "start")
    (tracker,) = private_cluster.list_daemons("tasktracker")
    (fork_server,) = wait_until(psutil.Process(tracker["pid"]).children)
    fork_server.suspend()
    with BlockedJob(private_cluster, tmp_path):
        pass
    assert read_output(tmp_path) == "a\t\n"


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has subreapers")
def test_killed_runner_leaves_no_child_in_another_session(cluster, tmp_path):
    script = f"""
        cd {tmp_path}
        test -e pid && exec cat
        setsid sh -c 'echo $$ > pid; exec sleep 600' >/dev/null 2>&1 &
        until test -s pid; do sleep 0.02; done
        kill -KILL $PPID
    """
    write_files(tmp_path, {"in": "a\n", "m.sh": script})
    assert run_job(cluster, tmp_path, "-mapper", "sh m.sh").returncode == 0
    wait_until(lambda: not is_running(int((tmp_path / "pid").read_text())))


@pytest.mark.parametrize("path", ["small", "large", "archive/data"])
def test_task_does_not_see_another_tasks_write_to_shipped_file(cluster, tmp_path, path):
    name = path.partition("/")[0]
    script = f"""
        cat >/dev/null; head -c 5 {path}; echo
        chmod u+w {path}; printf dirty | dd of={path} conv=notrunc 2>/dev/null
    """
    padding = "x" * (MAX_COPIED_BYTES if name == "large" else 2 << 20)
    inputs = {f"in/{index}": "a\n" for index in range(4)}
    write_files(tmp_path, {**inputs, "m.sh": script, path: "clean" + padding})
    completed = run_job(cluster, tmp_path, *TOLERATE_ALL, "-files", name, "-mapper", "sh m.sh")
    assert completed.returncode == 0, completed.stderr.decode()
    assert read_output(tmp_path) == "clean\t\n" * 4
    assert (b"A task modified the shipped file" in completed.stderr) == (name != "small")


@pytest.mark.slow
def test_cache_is_keyed_by_content_and_verified_after_restart(private_cluster, tmp_path):
    content = "clean" + "x" * (2 << 20)
    write_files(tmp_path, {"in": "a\n", "first": content, "second": content})
    private_cluster.run_dfs("-put", "first", "/third", cwd=tmp_path)

    def run_with_file(uri):
        remove_tree(tmp_path / "out")
        mapper = "sh -c 'cat >/dev/null; head -c 5 data'"
        run_job(private_cluster, tmp_path, "-files", f"{uri}#data", "-mapper", mapper)
        assert read_output(tmp_path) == "clean\t\n"

    def list_copies():
        copies = private_cluster.home.glob("tasktracker-1/cache/*/*/content")
        return {path: path.stat().st_mtime_ns for path in copies}

    run_with_file("first")
    ((copy, mtime_ns),) = list_copies().items()
    private_cluster.run("howdah", "stop")
    for uri in ("second", "hdfs:///third"):
        run_with_file(uri)
        assert list_copies() == {copy: mtime_ns}

    private_cluster.run("howdah", "stop")
    copy.chmod(0o755)
    copy.write_bytes(bytes(len(content)))  # As after a power failure: metadata without the data.
    copy.chmod(0o555)
    os.utime(copy, ns=(mtime_ns, mtime_ns))
    run_with_file("first")


def test_task_paths_have_no_space_when_home_has_one(tmp_path):
    script = """
        import os, sys
        sys.stdin.read()
        for path in (".", os.environ["PWD"], os.environ["TMPDIR"], "m.py", "lib/data"):
            print(os.path.realpath(path, strict=True))
    """
    write_files(tmp_path, {"in": "a\n", "m.py": script, "lib/data": ""})
    with LocalCluster(tmp_path / "Application Support" / "howdah") as cluster:
        completed = run_job(cluster, tmp_path, "-files", "lib", "-mapper", "python3 m.py")
    task_root = DirectoryLayout(cluster.home / "tasktracker-1").task_root
    names, mode = os.listdir(task_root), task_root.stat().st_mode
    remove_tree(task_root)
    assert completed.returncode == 0, completed.stderr.decode()
    assert [path.startswith(str(task_root)) for path in read_output(tmp_path).split()] == [True] * 5
    assert (names, mode & 0o777) == (["cache"], 0o700)
