"""Clients, commands and the gateway of a real cluster whose masters fail."""

import json
import random
import signal
import sys
from contextlib import contextmanager

import grpc
import pytest
import requests

from howdah.client import master_client
from howdah.client.admin import AdminClient
from howdah.client.fs.hdfs import lease_renewer
from howdah.common.errors import UnreachableError
from howdah.common.rpc.status import StatusError
from support.clusters.failover import LAUNCHERS, MASTER_NAMES, FailoverCluster
from support.clusters.local import wait_until
from support.clusters.remote import find_free_ports
from support.fixtures.gated_job import GatedJob

pytestmark = pytest.mark.slow

FORKING_PROGRAM = """
import os, signal, sys
from howdah.client.connection import Connection

files = Connection().files
files.mkdir("/forked")
if pid := os.fork():
    sys.exit(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
assert files.exists("/forked")
os.kill(int(sys.argv[1]), signal.SIGSTOP)
files.mkdir("/forked/child")
os._exit(0)
"""


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    properties = {"howdah.web.ports": find_free_ports(1)[0], "howdah.failover.lease.seconds": 4}
    with FailoverCluster(tmp_path_factory.mktemp("failover"), properties=properties) as cluster:
        cluster.url = f"http://127.0.0.1:{properties['howdah.web.ports']}"
        cluster.start_daemon("web", "howdah", "web")
        cluster.start_all()
        yield cluster


@contextmanager
def suspend_daemons(cluster, *names):
    for name in names:
        cluster.suspend_daemon(name)
    try:
        yield
    finally:
        for name in names:
            cluster.resume_daemon(name)


def find_pair(cluster, role):
    """Return the names of the active master of `role` and of its standby."""
    standby = cluster.wait_for_standby(role)
    return next(name for name in MASTER_NAMES[role] if name != standby), standby


def read_output(cluster, *argv):
    return cluster.run(*argv).stdout.decode().strip()


def read_status(cluster):
    daemons = json.loads(cluster.run("howdah", "status", "--json", check=False).stdout)["daemons"]
    return {daemon["name"]: daemon for daemon in daemons}


def fetch_url(cluster, path):
    """Return the gateway's response at `path`, for the token and for a signed-in browser."""
    session = requests.Session()
    key = read_output(cluster, "howdah", "ui").rpartition("=")[2]
    session.get(f"{cluster.url}/?key={key}", allow_redirects=False)
    return session.get(cluster.url + path, auth=("", read_output(cluster, "howdah", "token")))


@pytest.mark.parametrize("role", MASTER_NAMES)
def test_haadmin_reports_and_changes_active_master(cluster, role):
    active, standby = find_pair(cluster, role)
    haadmin = LAUNCHERS[role], "haadmin"
    assert cluster.run(*haadmin, "-getAllServiceState").stdout.decode().splitlines() == [
        cluster.addresses[name].ljust(51) + ("active    " if name == active else "standby   ")
        for name in MASTER_NAMES[role]
    ]
    assert read_output(cluster, *haadmin, "-checkHealth", standby) == ""
    for _ in range(2):  # The second changes nothing.
        output = read_output(cluster, *haadmin, "-failover", active, standby)
        assert output == f"Failover from {active} to {standby} successful"
        assert read_output(cluster, *haadmin, "-getServiceState", standby) == "active"
    assert cluster.wait_for_standby(role) == active


def test_reports_show_active_master_and_lag(cluster):
    active, standby = find_pair(cluster, "namenode")
    cluster.wait_for_standby("jobtracker")
    wait_until(lambda: read_status(cluster)[standby]["lag_entries"] == 0)
    assert read_status(cluster)[active]["state"] == "active"
    assert "standby, 0 entries behind" in read_output(cluster, "howdah", "status")
    doctor = cluster.run("howdah", "doctor", check=False).stdout.decode()
    assert f"ok       NameNode {active} at {cluster.addresses[active]} is active" in doctor
    metrics = fetch_url(cluster, "/metrics").text
    labels = {
        name: f'{{address="{cluster.addresses[name]}",id="{name}"}}' for name in cluster.roles
    }
    assert f"howdah_namenode_ha_active{labels[active]} 1.0" in metrics
    assert f"howdah_namenode_ha_active{labels[standby]} 0.0" in metrics
    assert f"howdah_namenode_ha_lag_entries{labels[standby]} " in metrics
    assert f"NameNode {standby}: standby" in fetch_url(cluster, "/dfshealth.html").text
    assert ": active" in fetch_url(cluster, "/jobtracker.jsp").text


def test_stopped_standby_is_reported_and_prevents_failover(cluster):
    active, standby = find_pair(cluster, "namenode")
    cluster.stop_daemon(standby, signal.SIGTERM)
    try:
        for args in (
            ["-failover", active, standby],
            ["-checkHealth", standby],
            ["-getServiceState", standby],
        ):
            process = cluster.run("hdfs", "haadmin", *args, check=False)
            assert (process.returncode, b"refused" in process.stderr) == (255, True)
        assert read_status(cluster)[standby]["state"] == "unreachable"
        doctor = cluster.run("howdah", "doctor", check=False).stdout.decode()
        assert f"PROBLEM  NameNode {standby}" in doctor
        assert "No standby" in fetch_url(cluster, "/masters.html").text
        cluster.run("howdah", "health")
    finally:
        cluster.start_daemons(standby)


def test_streams_and_gateway_continue_after_namenode_is_suspended(cluster, monkeypatch):
    monkeypatch.setattr(lease_renewer, "RENEW_SECONDS", 1)
    data = random.Random(1).randbytes(3 << 20)
    active, _ = find_pair(cluster, "namenode")
    cluster.run_dfs("-D", "dfs.blocksize=1m", "-put", "-", "/source", input=data)
    fetch_url(cluster, "/webhdfs/v1/source?op=GETFILESTATUS").raise_for_status()
    with cluster.connect() as connection:
        files = connection.files
        with files.open("/source") as reader, files.create("/copy") as writer:
            writer.write(reader.read(1 << 20))
            cluster.suspend_daemon(active)
            writer.write(reader.read())
    try:
        assert cluster.run_dfs("-cat", "hdfs://howdah/copy").stdout == data
        assert fetch_url(cluster, "/webhdfs/v1/copy?op=OPEN").content == data
    finally:
        cluster.resume_daemon(active)


def test_fsck_lists_each_path_once_across_failover(cluster):
    active, standby = find_pair(cluster, "namenode")
    names = [f"/tree/{number}{suffix}" for number in range(2000) for suffix in ("", "/é", "-b")]
    with cluster.connect() as connection:
        assert not connection.files.mkdir_each(["/tree", *names])
        admin = AdminClient(connection)
        check_files = admin._admin.CheckFiles

        def fail_over_after_first_page(request):
            admin._admin.CheckFiles = check_files
            yield next(check_files(request))
            cluster.run("hdfs", "haadmin", "-failover", active, standby)
            raise StatusError(grpc.StatusCode.UNAVAILABLE, "The rest was not sent.", ())

        admin._admin.CheckFiles = fail_over_after_first_page
        paths = [entry.path for entry in admin.check_files("/tree")]
    assert sorted(paths) == sorted(["/tree", *names])


def test_forked_child_follows_active_namenode(cluster):
    active, _ = find_pair(cluster, "namenode")
    try:
        cluster.run(sys.executable, "-P", "-c", FORKING_PROGRAM, cluster.processes[active].pid)
    finally:
        cluster.resume_daemon(active)
    cluster.run_dfs("-test", "-d", "/forked/child")


def test_waiting_command_sees_job_succeed_after_both_masters_are_suspended(cluster, tmp_path):
    gate = tmp_path / "gate"
    with GatedJob(cluster, tmp_path, gate) as job:
        wait_until(gate.exists)
        with suspend_daemons(cluster, *(find_pair(cluster, role)[0] for role in MASTER_NAMES)):
            (gate / "open").touch()
            job.check_output()


def test_change_without_quorum_fails_naming_etcd(cluster, monkeypatch):
    cluster.wait_for_standby("namenode")
    with cluster.connect() as connection:
        connection.files.mkdir("/before")
        cluster.etcd.suspend_member(0)
        try:
            with monkeypatch.context() as patch:
                patch.setattr(master_client, "RETRY_TIMEOUT_SECONDS", 1)
                with pytest.raises(UnreachableError, match="etcd"):
                    connection.files.mkdir("/during")
            status = cluster.run("howdah", "status", check=False)
            assert (status.returncode, b"etcd" in status.stdout) == (1, True)
            assert "lease in etcd" in fetch_url(cluster, "/masters.html").text
        finally:
            cluster.etcd.resume_member(0)
        connection.files.mkdir("/before/after")


def test_jobtracker_elected_without_namenode_is_reported_as_not_serving(cluster):
    active, standby = find_pair(cluster, "jobtracker")
    cluster.wait_for_standby("namenode")
    with suspend_daemons(cluster, *MASTER_NAMES["namenode"]):
        cluster.stop_daemon(active, signal.SIGTERM)
        try:
            wait_until(lambda: "still taking over" in cluster.get_master_state(standby).problem)
            doctor = cluster.run("howdah", "doctor", check=False).stdout.decode()
        finally:
            cluster.start_daemons(active)
    assert f"PROBLEM  JobTracker {standby}" in doctor
    assert "No JobTracker is serving" in doctor
    cluster.wait_for_standby("jobtracker")
