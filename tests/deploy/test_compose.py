"""The image and the Compose files, used as docs/cluster.md says."""

import json
import os
import uuid
from functools import partial
from pathlib import Path

import pytest

from support.clusters.docker import BASE_IMAGE, find_engine, make_context
from support.clusters.local import wait_until
from support.clusters.remote import RemoteCluster, find_free_ports
from support.fixtures.gated_job import GatedJob

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]
PUBLISHED_PORTS = ("NAMENODE", "JOBTRACKER", "RELAY", "JOBS", "STORAGE")
PUBLISHED_PORTS += ("NAMENODE_2", "JOBTRACKER_2")
# For each role, the command that has `haadmin`, and the services in the order that it lists them.
MASTER_SERVICES = {"hdfs": ("namenode", "namenode-2"), "mapred": ("jobtracker", "jobtracker-2")}
ASSERT_DEPENDENCIES_WORK = """
import subprocess, apsw, botocore.session, uv
apsw.Session(apsw.Connection(":memory:"), "main")
assert botocore.session.get_session().get_service_model("s3").operation_model("PutObject")
subprocess.run([uv.find_uv_bin(), "--version"], check=True)
"""
ASSERT_KERNELS_CACHED = """
from howdah.tasktracker.runner.kernel_loader import KERNELS
entries = [kernel.find_cache_entry() for kernel in KERNELS]
assert entries and all(entry and entry.is_relative_to("/opt/howdah") for entry in entries), entries
"""


@pytest.fixture
def engine(source, wheel, tmp_path):
    """An engine with our image, whose `compose` means our file."""
    with find_engine() as engine:
        context = make_context(source, wheel, tmp_path / "context")
        name = f"howdah-test-{uuid.uuid4().hex[:8]}"
        ports = zip(PUBLISHED_PORTS, find_free_ports(len(PUBLISHED_PORTS)), strict=True)
        engine.environment |= {f"HOWDAH_{service}_PORT": str(port) for service, port in ports}
        engine.environment |= {"COMPOSE_PROJECT_NAME": name, "HOWDAH_IMAGE": name}
        engine.environment |= {"COMPOSE_FILE": str(context / "deploy/compose.yaml")}
        engine.environment |= {"BASE": engine.base, "PWD": str(tmp_path / "work")}
        try:
            yield engine
        finally:
            print(engine.run_compose("logs", "--tail", 40))
            engine.run_compose("down", "--volumes", "--rmi", "all")


def test_compose_cluster_survives_loss_of_workers_and_of_masters(engine, tmp_path):
    """One test, so that the image is built once, and failover is turned on with stored data."""
    engine.run_compose("up", "--wait")
    host = RemoteCluster(tmp_path, engine.host_prefix)
    engine.run_compose("cp", "namenode:/etc/howdah/host", host.configuration)
    wait_until(lambda: host.has_workers(3))
    check_ports_are_loopback_only(engine)

    killed_worker, *others = engine.run_compose("ps", "--quiet", "worker").split()
    with GatedJob(host, tmp_path, "/tmp/gate") as job:
        wait_until(
            lambda: engine.run_docker("exec", killed_worker, "find", "/tmp", "-path", "/tmp/gate/*")
        )
        engine.run_docker("kill", killed_worker)
        for container in others:
            engine.run_docker("exec", container, "install", "-D", "/dev/null", "/tmp/gate/open")
        job.check_output()
    check_worker_uses_precompiled_kernels(engine, others[0])
    engine.run_docker("exec", others[0], "python", "-c", ASSERT_DEPENDENCIES_WORK)

    engine.run_compose("up", "--wait", "--scale", "worker=4")
    wait_until(lambda: host.has_workers(4))
    host.run_dfs("-D", "dfs.replication=4", "-put", "-", "/everywhere", input=b"four copies\n")
    engine.run_compose("down")
    engine.run_compose("up", "--wait", "--scale", "worker=4")
    job.check_output()
    assert host.run_dfs("-cat", "/words").stdout == job.text
    wait_until(
        lambda: (
            b"Live_repl=4" in host.run("hdfs", "fsck", "/everywhere", "-files", "-blocks").stdout
        )
    )
    check_client_container(engine, tmp_path / "work")

    host = turn_on_failover(engine, tmp_path / "failover")
    job.cluster = host
    job.check_output()
    check_job_survives_loss_of_active_masters(engine, host)
    check_failover_is_not_turned_off_by_accident(engine)


def turn_on_failover(engine, directory):
    """Restart the cluster with compose.failover.yaml, and return the host's client."""
    directory.mkdir()
    engine.run_compose("down")
    base_file = Path(engine.environment["COMPOSE_FILE"])
    engine.environment["COMPOSE_FILE"] += f":{base_file.with_name('compose.failover.yaml')}"
    if engine.base == BASE_IMAGE:  # The private engine reaches no registry.
        engine.environment["HOWDAH_ETCD_IMAGE"] = "howdah-test-etcd"
        engine.import_etcd_image("howdah-test-etcd")
    engine.run_compose("up", "--wait", "--scale", "worker=4")
    host = RemoteCluster(directory, engine.host_prefix)
    engine.run_compose("cp", "namenode:/etc/howdah/host", host.configuration)
    wait_until(lambda: host.has_workers(4))
    return host


def wait_for_active_services(host):
    """Return the service of each active master, once each has a standby."""

    def find_active_service(command):
        report = host.run(command, "haadmin", "-getAllServiceState", check=False).stdout.decode()
        states = [line.split()[1] for line in report.splitlines()]
        has_pair = sorted(states) == ["active", "standby"]
        return has_pair and MASTER_SERVICES[command][states.index("active")]

    return [wait_until(partial(find_active_service, command)) for command in MASTER_SERVICES]


def check_job_survives_loss_of_active_masters(engine, host):
    workers = engine.run_compose("ps", "--quiet", "worker").split()
    host.run_dfs("-rm", "-r", "-skipTrash", "/words", "/counts")
    with GatedJob(host, host.directory, "/tmp/gate") as job:
        wait_until(lambda: engine.run_docker("exec", workers[0], "find", "/tmp", "-name", "gate"))
        # The second round loses the former standbys, so only the replacements have the data.
        for _ in range(2):
            services = wait_for_active_services(host)
            engine.run_compose("kill", *services)
            engine.run_compose("rm", "--force", *services)
            project = engine.environment["COMPOSE_PROJECT_NAME"]
            engine.run_docker("volume", "rm", *(f"{project}_{service}" for service in services))
            host.run_dfs("-appendToFile", "-", "/losses", input=b"x")
            engine.run_compose("up", "--detach", "--no-deps", *services)
        assert job.process.poll() is None
        for container in workers:
            engine.run_docker("exec", container, "install", "-D", "/dev/null", "/tmp/gate/open")
        job.check_output()
    assert host.run_dfs("-cat", "/losses").stdout == b"xx"
    assert host.run_dfs("-cat", "/words").stdout == job.text
    check_ports_are_loopback_only(engine)


def check_failover_is_not_turned_off_by_accident(engine):
    base_file = engine.environment["COMPOSE_FILE"].partition(":")[0]
    with pytest.raises(AssertionError, match="This cluster has failover"):
        engine.run_compose("--file", base_file, "run", "--rm", "-T", "init")


def check_ports_are_loopback_only(engine):
    for container in json.loads(
        engine.run_docker("inspect", *engine.run_compose("ps", "-q").split())
    ):
        bindings = container["HostConfig"]["PortBindings"] or {}
        assert {binding["HostIp"] for port in bindings.values() for binding in port} <= {
            "127.0.0.1"
        }
        is_etcd = container["Config"]["Labels"]["com.docker.compose.service"].startswith("etcd")
        assert container["Config"]["User"] == ("0:1000" if is_etcd else "1000:1000")
        assert container["HostConfig"]["CapDrop"] == ["ALL"]


def check_worker_uses_precompiled_kernels(engine, container):
    """The image has every kernel, and `container`, which has run tasks, compiled none itself."""
    engine.run_docker("exec", container, "python", "-c", ASSERT_KERNELS_CACHED)
    search = ["find", "/home", "/tmp", "/data", "-ignore_readdir_race", "-name", "*kernels*"]
    assert engine.run_docker("exec", container, *search) == ""


def check_client_container(engine, work):
    work.mkdir()
    (work / "in.txt").write_text("b\na\nb\n")
    (work / "mapper.py").write_text("#!/usr/bin/env python\nprint(open(0).read(), end='')\n")
    work.chmod(0o777)
    script = "hdfs dfs -put in.txt && hs mapper.py uniq in.txt out && hdfs dfs -get out/part-00000"
    user = os.getuid() or 1234  # Any id but the image's own.
    engine.run_compose("run", "--rm", "-T", "--user", user, "client", "sh", "-c", script)
    assert (work / "part-00000").read_text().split() == ["a", "b"]
