"""A configured cluster, over TLS on the loopback interface."""

import shutil
import socket
import sys

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from howdah.common.cluster.discovery import Cluster
from howdah.common.rpc import channel as rpc
from support.clusters.local import wait_until
from support.clusters.remote import RemoteCluster, find_free_ports

LOOPBACK = "127.0.0.1"


@pytest.fixture(scope="module")
def hosts(tmp_path_factory):
    with RemoteCluster(tmp_path_factory.mktemp("hosts")) as hosts:
        hosts.addresses = [f"{LOOPBACK}:{port}" for port in find_free_ports(4)]
        namenode, jobtracker, datanode, tasktracker = hosts.addresses
        hosts.write_configuration("--namenode", namenode, "--jobtracker", jobtracker)
        hosts.start_daemon("datanode", "hdfs", "datanode", "--listen", datanode)
        hosts.start_daemon("tasktracker", "mapred", "tasktracker", "--listen", tasktracker)
        hosts.start_daemon("namenode", "hdfs", "namenode", "--listen", namenode)
        hosts.start_daemon("jobtracker", "mapred", "jobtracker", "--listen", jobtracker)
        wait_until(lambda: hosts.has_workers(1))
        yield hosts
    assert [process.returncode for process in hosts.processes.values()] == [0] * 4
    assert not hosts.home.exists()  # No command fell back on a local cluster.


def get_ls_error(hosts, configuration):
    result = hosts.run_dfs("-ls", "/", env={"HADOOP_CONF_DIR": str(configuration)}, check=False)
    assert result.returncode == 1
    assert b"Traceback" not in result.stderr
    return result.stderr.decode()


def test_hadoop_conf_dir_selects_remote_cluster(hosts):
    hosts.run_dfs("-put", "-", "in", input=b"b\na\nb\n")
    hosts.run("hs", "cat", "uniq", "in", "out")
    assert hosts.run_dfs("-cat", "out/part-00000").stdout.split() == [b"a", b"b"]
    assert f"hdfs://{hosts.addresses[0]}" in hosts.run("howdah", "doctor").stdout.decode()
    assert hosts.run("howdah", "start", check=False).returncode == 1


def test_each_daemon_has_the_standard_health_service(hosts):
    cluster = Cluster((), (), "", hosts.configuration / "credentials.pem")
    for address in hosts.addresses:
        with rpc.open_channel(cluster, address) as channel:
            reply = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest())
        assert reply.status == reply.SERVING
        with (
            grpc.insecure_channel(address, rpc.CHANNEL_OPTIONS) as channel,
            pytest.raises(grpc.RpcError),
        ):
            rpc.check_health(channel)
    hosts.run("howdah", "health", *hosts.addresses)


def test_client_with_foreign_credentials_reports_cause(hosts, tmp_path):
    hosts.run("howdah", "init", tmp_path, "--namenode", hosts.addresses[0])
    assert "belongs to another cluster" in get_ls_error(hosts, tmp_path)


def test_worker_with_foreign_credentials_logs_cause(hosts, tmp_path):
    with RemoteCluster(tmp_path) as other:
        other.write_configuration("--namenode", hosts.addresses[0])
        other.start_daemon(
            "foreign", "hdfs", "datanode", "--listen", f"{LOOPBACK}:{find_free_ports(1)[0]}"
        )
        wait_until(lambda: "belongs to another cluster" in other.read_log("foreign"))
        assert hosts.has_workers(1)


def test_client_with_invalid_credentials_reports_cause(hosts, tmp_path):
    shutil.copy(hosts.configuration / "core-site.xml", tmp_path)
    assert "Cannot read the credentials" in get_ls_error(hosts, tmp_path)
    pem = (hosts.configuration / "credentials.pem").read_bytes()
    (tmp_path / "credentials.pem").write_bytes(pem[:-100])
    assert "does not hold a private key" in get_ls_error(hosts, tmp_path)
    (tmp_path / "credentials.pem").write_bytes(pem[:100] + pem[150:])
    assert "is damaged" in get_ls_error(hosts, tmp_path)


def test_credentials_accept_bom_and_crlf(hosts, tmp_path):
    shutil.copy(hosts.configuration / "core-site.xml", tmp_path)
    pem = (hosts.configuration / "credentials.pem").read_bytes()
    (tmp_path / "credentials.pem").write_bytes(b"\xef\xbb\xbf" + pem.replace(b"\n", b"\r\n"))
    copy = {"HADOOP_CONF_DIR": str(tmp_path)}
    hosts.run_dfs("-ls", "/", env=copy)
    assert hosts.run("howdah", "token", env=copy).stdout == hosts.run("howdah", "token").stdout


def test_unreachable_cluster_is_reported(hosts, tmp_path):
    assert "not a readable directory" in get_ls_error(hosts, tmp_path / "misspelt")
    with socket.socket() as closed:
        closed.bind((LOOPBACK, 0))
        hosts.run("howdah", "init", tmp_path, "--namenode", f"{LOOPBACK}:{closed.getsockname()[1]}")
        assert "Cannot reach the NameNode" in get_ls_error(hosts, tmp_path)


@pytest.mark.parametrize(("protocol", "hint"), [(0, b"caller's machine"), (99, b"the daemons")])
@pytest.mark.parametrize("command", [["hdfs", "dfs", "-ls", "/"], ["mapred", "job", "-list"]])
def test_protocol_mismatch_is_rejected_with_hint(hosts, command, protocol, hint):
    script = (
        "from howdah.common.rpc import channel as rpc; from howdah.client.cli import launchers;"
        "options = rpc.CHANNEL_OPTIONS; agent = 'grpc.primary_user_agent';"
        f"options[options.index((agent, rpc.USER_AGENT))] = (agent, 'howdah/{protocol}');"
        f"launchers.run_{command[0]}()"
    )
    result = hosts.run(sys.executable, "-c", script, *command[1:], check=False)
    assert result.returncode != 0
    assert f"speaks protocol {protocol}".encode() in result.stderr
    assert hint in result.stderr


def test_locked_directory_or_used_port_is_reported(hosts, tmp_path):
    locked_directory = hosts.directory / "datanode/daemons/datanode"
    result = hosts.run("hdfs", "datanode", "--dir", locked_directory, check=False)
    assert f"Another daemon is running in {locked_directory}".encode() in result.stderr
    result = hosts.run(
        "hdfs", "datanode", "--dir", tmp_path, "--listen", hosts.addresses[2], check=False
    )
    assert result.returncode == 1
    assert f"Cannot listen on {hosts.addresses[2]}".encode() in result.stderr


def test_init_never_replaces_credentials(hosts, tmp_path):
    directory = tmp_path / "cluster"
    hosts.run("howdah", "init", directory, "--namenode", "a")
    credentials = directory / "credentials.pem"
    first = credentials.read_bytes()
    assert credentials.stat().st_mode & 0o777 == 0o600
    assert (
        b"--force" in hosts.run("howdah", "init", directory, "--namenode", "b", check=False).stderr
    )
    hosts.run("howdah", "init", directory, "--namenode", "b", "--force")
    other = ["--credentials", hosts.configuration / "credentials.pem"]
    assert hosts.run("howdah", "init", directory, "--force", *other, check=False).returncode == 1
    assert credentials.read_bytes() == first
    assert b"hdfs://b:8020" in (directory / "core-site.xml").read_bytes()
