"""Daemons on separate hosts, made of network namespaces that reach only each other."""

import os
import shutil
import subprocess
import sys
import uuid

import pytest

from support.clusters.local import wait_until
from support.clusters.remote import RemoteCluster
from support.fixtures.gated_job import GatedJob
from support.fixtures.install import run_command

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]
WORKERS = ("worker1", "worker2", "worker3")
HOSTS = {name: f"10.77.0.{n}" for n, name in enumerate(("client", "nn", "jt", *WORKERS), 1)}

# Prints the connection modes that succeed. The certificate is public: every server presents it.
CONNECT_SCRIPT = """
import sys, howdah, grpc
from howdah.common.cluster import credentials
from howdah.common.rpc import channel as rpc
cluster_pem, foreign_pem = (open(path, "rb").read() for path in sys.argv[1:3])
name = [("grpc.default_authority", credentials.COMMON_NAME), ("grpc.enable_http_proxy", 0)]
for address in sys.argv[3:]:
    channels = {"plaintext": grpc.insecure_channel(address, name)}
    for mode, pem in {"anonymous": None, "foreign": foreign_pem, "member": cluster_pem}.items():
        tls = grpc.ssl_channel_credentials(cluster_pem, pem, pem)
        channels[mode] = grpc.secure_channel(address, tls, name)
    for mode, channel in channels.items():
        try:
            rpc.check_health(channel)
            print(address, mode)
        except grpc.RpcError:
            pass
"""


class Network:
    def __init__(self):
        self.tag = f"howdah-{uuid.uuid4().hex[:6]}"

    def create_hosts(self):
        self.add_namespace("switch")
        self.run_ip("switch", "link add name bridge0 up type bridge")
        for host, address in HOSTS.items():
            self.add_namespace(host)
            veth_options = f"type veth peer eth0 netns {self.tag}-{host}"
            self.run_ip("switch", f"link add name {host} up master bridge0 {veth_options}")
            self.run_ip(host, f"address add {address}/24 dev eth0")
            self.run_ip(host, "link set eth0 up")
            self.run_ip(host, "link set lo up")

    def add_namespace(self, host):
        run_command("ip", "netns", "add", f"{self.tag}-{host}")

    def run_ip(self, host, command):
        run_command("ip", "-netns", f"{self.tag}-{host}", *command.split())

    def build_host_prefix(self, host):
        """Return the argv prefix that runs a command on `host`, with that host name."""
        rename = ["unshare", "--uts", "sh", "-c", f'hostname {host} && exec "$@"', "sh"]
        return ["ip", "netns", "exec", f"{self.tag}-{host}", *rename]

    def delete_namespaces(self):
        for host in ("switch", *HOSTS):
            subprocess.run(["ip", "netns", "delete", f"{self.tag}-{host}"], capture_output=True)


@pytest.fixture(scope="module")
def network():
    if os.geteuid() or not shutil.which("ip") or subprocess.call(["unshare", "--net", "true"]):
        pytest.skip("Network namespaces take Linux, root and iproute2")
    network = Network()
    try:
        network.create_hosts()
        yield network
    finally:
        network.delete_namespaces()


@pytest.fixture(scope="module")
def hosts(network, tmp_path_factory):
    with RemoteCluster(
        tmp_path_factory.mktemp("hosts"), network.build_host_prefix("client")
    ) as hosts:
        hosts.write_configuration("--namenode", HOSTS["nn"], "--jobtracker", HOSTS["jt"])
        for worker in WORKERS:  # Before their masters.
            rack = f"-Dhowdah.rack={'far' if worker == 'worker3' else 'near'}"
            hosts.start_daemon(worker, *network.build_host_prefix(worker), "howdah", "worker", rack)
        hosts.start_daemon("namenode", *network.build_host_prefix("nn"), "hdfs", "namenode")
        hosts.start_daemon("jobtracker", *network.build_host_prefix("jt"), "mapred", "jobtracker")
        hosts.start_daemon("web", *network.build_host_prefix("jt"), "howdah", "web")
        wait_until(lambda: hosts.has_workers(3))
        yield hosts


def test_job_survives_network_partition(network, hosts, tmp_path):
    gate = tmp_path / "gate"
    with GatedJob(hosts, tmp_path, gate) as job:
        wait_until(lambda: all((gate / worker).exists() for worker in WORKERS))
        network.run_ip("switch", "link set worker2 down")
        try:
            (gate / "open").touch()
            job.check_output()
        finally:
            network.run_ip("switch", "link set worker2 up")
    wait_until(lambda: hosts.has_workers(3))
    job.check_output()  # What the worker finished while it was cut off has changed nothing.


def test_every_port_rejects_client_without_credentials(network, hosts, tmp_path):
    open_ports = []
    for host, address in HOSTS.items():
        for line in run_command(
            *network.build_host_prefix(host), "ss", "--no-header", "--tcp", "--listening", "-n"
        ).splitlines():
            bound, _, port = line.split()[3].rpartition(":")
            if bound != "127.0.0.1":  # The gateway.
                open_ports.append(f"{address}:{port}")
    assert len(open_ports) == 2 + 2 * len(WORKERS)

    hosts.run("howdah", "init", tmp_path / "other")
    files = [
        directory / "credentials.pem" for directory in (hosts.configuration, tmp_path / "other")
    ]
    accepted = hosts.run(sys.executable, "-c", CONNECT_SCRIPT, *files, *open_ports).stdout.decode()
    assert accepted.splitlines() == [f"{address} member" for address in open_ports]


def test_two_replicas_are_placed_on_two_racks(hosts):
    hosts.run_dfs(
        "-Ddfs.replication=2", "-Ddfs.blocksize=1m", "-put", "-", "/racks", input=bytes(8 << 20)
    )
    report = hosts.run("hdfs", "fsck", "/racks", "-files", "-blocks", "-locations").stdout.decode()
    assert report.count("datanode-worker3-") == 8
