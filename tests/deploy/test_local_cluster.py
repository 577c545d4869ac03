"""The cluster that starts itself."""

import json
import os
import signal
import subprocess
from contextlib import ExitStack

import psutil
import pytest

from howdah.common.cluster import lock_file
from support.clusters.local import LocalCluster, wait_until
from support.fixtures.gated_job import GatedJob

ONE_WORKER = ["namenode", "datanode-1", "jobtracker", "tasktracker-1", "web"]


def get_pids(cluster):
    return {daemon["name"]: daemon["pid"] for daemon in cluster.list_daemons()}


def kill_daemons(cluster, *names):
    running = get_pids(cluster)
    for name in names:
        os.kill(running[name], signal.SIGKILL)
    wait_until(lambda: not {running[name] for name in names} & set(get_pids(cluster).values()))


def test_first_commands_start_one_detached_cluster(tmp_path):
    (tmp_path / "grpc.py").write_text("raise SystemExit('imported from the directory')")
    # Too long for a socket's name, and not a plain URI.
    with LocalCluster(tmp_path / ("é %41?" + "long" * 20)) as cluster:
        cluster.env["PRIVATE"] = "value"
        cluster.env["XDG_CACHE_HOME"] = "cache"
        options = {"cwd": tmp_path, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        commands = [cluster.spawn("hdfs", "dfs", "-mkdir", f"/{n}", **options) for n in range(4)]
        assert [command.communicate(timeout=100)[0] for command in commands] == [b""] * 4

        assert list(get_pids(cluster)) == ONE_WORKER
        assert cluster.home.stat().st_mode & 0o777 == 0o700
        for daemon in cluster.list_daemons():
            assert set(daemon) == {"role", "name", "pid", "dir", "address"}
            process = psutil.Process(daemon["pid"])
            assert os.getsid(process.pid) == process.pid
            assert process.cwd() == "/"
            assert "PRIVATE" not in process.environ()
            assert process.environ()["XDG_CACHE_HOME"] == str(tmp_path / "cache")
        assert b"Found 4 items" in cluster.run_dfs("-ls", "hdfs://localhost:9000/").stdout
    assert cluster.list_daemons() == []


def test_command_restarts_missing_role_but_not_single_worker(private_cluster):
    private_cluster.run("howdah", "start", "--workers", 2, "--slots", 1)
    private_cluster.run_dfs("-put", "-", "/kept", input=b"kept")
    all_names = set(get_pids(private_cluster))

    kill_daemons(private_cluster, "datanode-2", "tasktracker-2", "jobtracker")
    private_cluster.run_dfs("-ls", "/")
    assert set(get_pids(private_cluster)) == all_names - {"datanode-2", "tasktracker-2"}
    private_cluster.run("howdah", "start")
    assert set(get_pids(private_cluster)) == all_names

    kill_daemons(private_cluster, *all_names)  # Simulates a power failure.
    assert private_cluster.run_dfs("-cat", "/kept").stdout == b"kept"
    assert set(get_pids(private_cluster)) == all_names
    wait_until(lambda: b"2 slots" in private_cluster.run("howdah", "doctor", check=False).stdout)


@pytest.mark.slow
def test_fewer_workers_drops_only_datanodes_without_blocks(private_cluster):
    private_cluster.run("howdah", "start", "--workers", 3, "--slots", 1)
    private_cluster.run("howdah", "start", "--workers", 2)
    assert len(private_cluster.list_daemons("datanode")) == 2
    private_cluster.run_dfs("-put", "-", "/kept", input=b"kept")
    private_cluster.run("howdah", "start", "--workers", 1)
    assert set(get_pids(private_cluster)) == {*ONE_WORKER, "datanode-2"}


def test_waiting_client_restarts_master_unless_stopped(private_cluster, tmp_path):
    gate = tmp_path / "gate"
    with GatedJob(private_cluster, tmp_path, gate) as job:
        wait_until(gate.exists)
        kill_daemons(private_cluster, "jobtracker")
        wait_until(lambda: private_cluster.list_daemons("jobtracker"))
        private_cluster.run("howdah", "stop")
        assert job.process.wait(60) != 0
    assert "The local cluster was stopped" in (tmp_path / "job.log").read_text()
    assert private_cluster.list_daemons() == []


def test_task_does_not_start_cluster(private_cluster):
    task = {"mapreduce_task_attempt_id": "attempt_1_0001_m_000000_0"}
    assert private_cluster.run_dfs("-ls", "/", env=task, check=False).returncode == 1
    assert private_cluster.run("howdah", "start", env=task, check=False).returncode == 1
    assert private_cluster.list_daemons() == []


def test_daemon_start_failure_is_reported(private_cluster, tmp_path):
    (tmp_path / "core-site.xml").write_text(
        "<configuration><property><name>dfs.datanode.du.reserved</name><value>lots</value>"
        "</property></configuration>"
    )
    result = private_cluster.run_dfs(
        "-ls", "/", env={"HADOOP_CONF_DIR": str(tmp_path)}, check=False
    )
    assert result.returncode == 1
    assert b"datanode-1 did not start: dfs.datanode.du.reserved must be" in result.stderr
    assert b"Traceback" not in result.stderr


def test_second_daemon_in_directory_is_rejected(cluster):
    result = cluster.run("hdfs", "namenode", check=False)
    assert result.returncode == 1
    assert b"namenode is already running" in result.stderr
    cluster.run_dfs("-ls", "/")


@pytest.mark.slow
def test_daemons_exit_when_data_is_removed(private_cluster):
    private_cluster.run("howdah", "start")
    processes = [psutil.Process(pid) for pid in get_pids(private_cluster).values()]
    private_cluster.home.rename(private_cluster.home.with_name("gone"))

    def has_exited(process):
        try:
            return process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    wait_until(lambda: all(map(has_exited, processes)))


@pytest.mark.slow
def test_newer_client_restarts_only_idle_cluster(private_cluster, tmp_path):
    def list_directory(path, env):
        """Bypass the `hdfs` script, which would unset PYTHONPATH."""
        private_cluster.run("howdah-main", "hdfs", "dfs", "-ls", path, env=env)

    def build_release_environment(version):
        """Return an environment in which every Python process is that release."""
        (directory := tmp_path / version).mkdir()
        (directory / "sitecustomize.py").write_text(
            f"import howdah; howdah.__version__ = {version!r}"
        )
        return {"PYTHONPATH": str(directory)}

    older, newer = build_release_environment("0.0.1"), build_release_environment("999.0.0")
    private_cluster.run("howdah", "start")
    before = get_pids(private_cluster)
    list_directory("/", older)
    assert get_pids(private_cluster) == before

    gate = tmp_path / "gate"
    with GatedJob(private_cluster, tmp_path, gate) as job:
        wait_until(gate.exists)
        list_directory("/", newer)
        assert get_pids(private_cluster) == before
        (gate / "open").touch()
        job.check_output()
    list_directory("/counts", newer)
    assert not set(get_pids(private_cluster).values()) & set(before.values())


@pytest.mark.parametrize(
    ("stored", "message"), [(json.dumps({"version": 99}), b"newer Howdah"), ("{", b"is damaged")]
)
def test_invalid_cluster_json_is_rejected_and_kept(private_cluster, stored, message):
    private_cluster.home.mkdir()
    (config_path := private_cluster.home / "cluster.json").write_text(stored)
    assert message in private_cluster.run("howdah", "start", "--workers", 2, check=False).stderr
    assert config_path.read_text() == stored


def test_format_and_start_scripts_keep_data(cluster, remote_path):
    cluster.run_dfs("-put", "-", remote_path, input=b"kept")
    before = get_pids(cluster)
    assert b"Nothing was formatted" in cluster.run("hdfs", "namenode", "-format", "-force").stderr
    assert b"howdah start" in cluster.run("start-dfs.sh").stderr
    assert get_pids(cluster) == before
    assert cluster.run_dfs("-cat", remote_path).stdout == b"kept"


def test_waiting_job_restarts_the_only_tasktracker(private_cluster, tmp_path):
    gate = tmp_path / "gate"
    with GatedJob(private_cluster, tmp_path, gate) as job:
        wait_until(gate.exists)
        kill_daemons(private_cluster, "tasktracker-1")
        (gate / "open").touch()
        job.check_output()


def test_cluster_on_another_host_is_reported(tmp_path):
    """A shared home shows the other host's locks, but its sockets accept no connection."""
    cluster = LocalCluster(tmp_path)
    with ExitStack() as locks:
        for role in lock_file.ROLES:
            (tmp_path / role).mkdir()
            lock = lock_file.acquire_lock(tmp_path / role)
            locks.callback(os.close, lock)
            record = lock_file.DaemonInfo(role, role, os.getpid(), "other-host", ready=True)
            lock_file.write_daemon_info(lock, record)
        for command in ("hdfs dfs -ls /", "mapred job -list", "howdah ui", "howdah health"):
            result = cluster.run(*command.split(), check=False)
            assert result.returncode != 0
            assert b"is running on other-host" in result.stderr
            assert b"set HOWDAH_HOME" in result.stderr
