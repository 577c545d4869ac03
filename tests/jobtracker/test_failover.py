"""Jobs on real daemons while JobTrackers fail over, etcd is down, and every daemon restarts."""

import signal
import subprocess
from contextlib import closing, contextmanager
from itertools import count

import grpc
import pytest

from howdah.common.storage.replication.config import load_config
from howdah.common.storage.replication.etcd import EtcdClient, get_prefix_end
from howdah.common.storage.trees import remove_tree
from howdah.protos.generated.namenode_pb2 import LeaseIds
from support.clusters.failover import MASTER_NAMES, FailoverCluster
from support.clusters.local import wait_until

pytestmark = pytest.mark.slow

SECRET = "correct-horse-battery-staple"
MAP_COUNT = 4
# Maps 0 and 1 finish at once, and the others wait for the gate.
PROGRAM = """#!/bin/sh
test -n "$API_TOKEN" || exit 1
touch "$GATE/$mapreduce_task_attempt_id"
case $mapreduce_task_attempt_id in
    *_m_00000[01]_*) ;;
    *) until [ -e "$GATE/open" ]; do sleep 0.05; done
esac
cat
touch "$GATE/done-$mapreduce_task_attempt_id"
"""
job_numbers = count()


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    properties = {"howdah.failover.lease.seconds": 3, "howdah.tasktracker.slots": 1}
    with FailoverCluster(tmp_path_factory.mktemp("pair"), 2, properties=properties) as cluster:
        cluster.start_daemons("nn1")
        cluster.wait_for_active("namenode")
        cluster.start_daemons(*cluster.roles.keys() - {"nn1"})
        wait_until(lambda: cluster.has_workers(2))
        with cluster.connect() as connection:
            connection.files.mkdir("/in")
            for number in range(MAP_COUNT):
                with connection.files.create(f"/in/{number}") as writer:
                    writer.write(b"%d\tvalue\n" % number)
        yield cluster


def list_map_attempts(gate):
    return sorted(path.name for path in gate.glob("attempt_*_m_*"))


@contextmanager
def run_gated_job(cluster, gate, *options, output=None):
    """Run the block with two maps finished and two running, and then verify the job's output."""
    output = output or f"/out-{next(job_numbers)}"
    (gate / "program").write_text(PROGRAM)
    (gate / "program").chmod(0o755)
    cluster.wait_for_standby("jobtracker")
    with open(gate / "log", "wb") as log:
        job = cluster.spawn(
            *("mapred", "streaming", "-D", f"mapreduce.job.maps={MAP_COUNT}", *options),
            *("-D", "mapreduce.map.speculative=false"),
            *("-D", "mapreduce.job.reduce.slowstart.completedmaps=1"),
            *("-input", "/in", "-output", output, "-numReduceTasks", 2),
            *("-mapper", "program", "-reducer", "program", "-file", gate / "program"),
            *("-cmdenv", f"GATE={gate}", "-cmdenv", f"API_TOKEN={SECRET}"),
            stderr=log,
        )
    try:
        wait_until(lambda: job.poll() is not None or len(list_map_attempts(gate)) == MAP_COUNT)
        wait_until(lambda: job.poll() is not None or b"Running job" in (gate / "log").read_bytes())
        assert job.poll() is None
        yield
        (gate / "open").touch()
        assert job.wait(120) == 0
    finally:
        (gate / "open").touch()
        job.kill()
        job.wait()
        print((gate / "log").read_text())
    lines = cluster.run("hdfs", "dfs", "-cat", f"{output}/part-*").stdout.splitlines()
    assert sorted(lines) == [b"%d\tvalue" % number for number in range(MAP_COUNT)]


def wait_for_takeover(cluster, former):
    """Return the other JobTracker, once both workers have recorded its epoch."""
    (successor,) = set(MASTER_NAMES["jobtracker"]) - {former}
    files = [cluster.get_data_directory(f"tasktracker-{n}") / "jobtracker-epoch" for n in (1, 2)]

    def has_taken_over():
        state = cluster.get_master_state(successor)
        return state and all(int(path.read_text()) == state.epoch for path in files)

    wait_until(has_taken_over)
    return successor


def read_etcd(cluster):
    """Return the JobTrackers' keys in etcd, without their prefix, and their values."""
    config = load_config(cluster.load_properties(), "jobtracker", "")
    with closing(EtcdClient(config)) as etcd:
        pairs = etcd.read_range(config.key_prefix, get_prefix_end(config.key_prefix)).kvs
    return {pair.key.removeprefix(config.key_prefix).decode(): pair.value for pair in pairs}


def list_secret_locations(cluster):
    directories = (cluster.get_data_directory(name) for name in MASTER_NAMES["jobtracker"])
    paths = [path for directory in directories for path in directory.glob("environments/job_*")]
    return [*paths, *(key for key in read_etcd(cluster) if "/environments/" in key)]


def test_job_survives_loss_of_both_jobtrackers_directories(pair, tmp_path):
    (tmp_path / "large").write_bytes(b"x" * 600_000)
    with run_gated_job(pair, tmp_path, "-files", tmp_path / "large"):
        wait_until(lambda: len(list_secret_locations(pair)) >= 4)
        assert subprocess.run(["grep", "-rqaF", SECRET, pair.etcd.directory]).returncode == 1
        for _ in range(2):
            active = pair.wait_for_active("jobtracker")
            pair.stop_daemon(active)
            remove_tree(pair.get_data_directory(active))
            wait_for_takeover(pair, active)
            pair.start_daemons(active)
            pair.wait_for_standby("jobtracker")
    assert len(list_map_attempts(tmp_path)) == MAP_COUNT
    wait_until(lambda: not list_secret_locations(pair))


def test_suspended_jobtracker_becomes_standby(pair, tmp_path):
    option = "-Dhowdah.local.files.shared=true"
    with run_gated_job(pair, tmp_path, option, output=f"file://{tmp_path}/parent/out"):
        active = pair.wait_for_active("jobtracker")
        pair.suspend_daemon(active)
        try:
            wait_for_takeover(pair, active)
            (tmp_path / "open").touch()
            wait_until((tmp_path / "parent/out/_SUCCESS").exists)
        finally:
            pair.resume_daemon(active)
        pair.wait_for_standby("jobtracker")
    assert len(list_map_attempts(tmp_path)) == MAP_COUNT
    assert pair.processes[active].poll() is None
    assert not list(tmp_path.glob(".howdah-*"))
    assert "Traceback" not in pair.read_log(active)


def test_namenode_rejects_deposed_jobtracker(pair):
    pair.wait_for_standby("jobtracker")
    active = pair.wait_for_active("jobtracker")
    epoch = pair.get_master_state(active).epoch
    pair.stop_daemon(active, signal.SIGTERM)
    wait_for_takeover(pair, active)
    pair.start_daemons(active)
    request = LeaseIds(ids=["job_1_0001"], jobtracker_epoch=epoch)
    with pair.connect() as connection, pytest.raises(grpc.RpcError) as caught:
        connection.files.stub.ReleaseLeases(request, timeout=60)
    assert f"epoch {epoch} was rejected" in caught.value.details()


def test_job_waits_for_etcd(pair, tmp_path):
    with run_gated_job(pair, tmp_path):
        active = pair.wait_for_active("jobtracker")
        pair.etcd.kill_members()
        try:
            wait_until(lambda: "etcd" in pair.get_master_state(active).problem)
            (tmp_path / "open").touch()
            wait_until(lambda: len(list(tmp_path.glob("done-*"))) == MAP_COUNT)
            assert not list(tmp_path.glob("attempt_*_r_*"))
        finally:
            pair.etcd.start_members()
    assert len(list_map_attempts(tmp_path)) == MAP_COUNT


def test_replay_reaches_standby(pair):
    options = "-D", "mapreduce.map.maxattempts=1", "-input", "/in/0", "-output", "/failed"
    result = pair.run_streaming(*options, "-mapper", "sh -c 'cat; exit 7'", check=False)
    assert result.returncode == 1
    directories = [pair.get_data_directory(name) / "replays" for name in ("jt1", "jt2")]
    wait_until(lambda: all(list(directory.glob("job_*")) for directory in directories))
    first, second = (next(directory.glob("job_*")).read_bytes() for directory in directories)
    assert first == second != b""


def test_tasktracker_rejects_lower_epoch_after_restart(pair):
    path = pair.get_data_directory("tasktracker-2") / "jobtracker-epoch"
    pair.stop_daemon("tasktracker-2")
    epoch = int(path.read_text())
    path.write_text(str(2 * epoch))
    pair.start_daemons("tasktracker-2")
    try:
        wait_until(lambda: f"epoch {2 * epoch} has replaced it" in pair.read_log("tasktracker-2"))
        assert not pair.has_workers(2)
    finally:
        pair.stop_daemon("tasktracker-2")
        path.write_text(str(epoch))
        pair.start_daemons("tasktracker-2")
    wait_until(lambda: pair.has_workers(2))


def test_every_daemon_restarts_under_running_job(pair, tmp_path):
    """Follow the procedure in docs/failover.md."""

    def restart_daemon(name):
        pair.stop_daemon(name, signal.SIGTERM)
        assert pair.processes[name].returncode == 0
        pair.start_daemons(name)

    with run_gated_job(pair, tmp_path):
        for role, names in MASTER_NAMES.items():
            for name in sorted(names, key=pair.wait_for_active(role).__eq__):
                restart_daemon(name)
                pair.wait_for_standby(role)
        assert len(list_map_attempts(tmp_path)) == MAP_COUNT
        for name in (name for name, role in pair.roles.items() if role not in MASTER_NAMES):
            restart_daemon(name)
            wait_until(lambda: pair.has_workers(2))
    assert all(process.poll() is None for process in pair.processes.values())
