"""Real etcd members, started by the scripts and with the certificates of `howdah init`."""

import os
import signal
import socket
import subprocess
from contextlib import ExitStack, closing, suppress

import pytest

from howdah.common.storage.replication.config import load_config
from howdah.common.storage.replication.etcd import EtcdClient, EtcdError
from support.clusters.etcd import find_etcd
from support.clusters.failover import FailoverCluster
from support.clusters.local import wait_until
from support.clusters.remote import RemoteCluster, find_free_ports

pytestmark = pytest.mark.slow


def find_member_ports(count):
    """Return free ports, each of which is followed by a free port for the member's peers."""
    ports = []
    while len(ports) < count:
        (port,) = find_free_ports(1)
        with suppress(OSError, OverflowError), socket.create_server(("127.0.0.1", port + 1)):
            ports += [port] if all(abs(port - other) > 1 for other in ports) else []
    return ports


def read_key(config):
    with closing(EtcdClient(config)) as client:
        return client.read_range(b"key")


def test_masters_use_etcd_with_generated_certificates(tmp_path, monkeypatch):
    cluster = FailoverCluster(tmp_path)
    hosts = ("127.0.0.1", "localhost", "127.0.0.1")
    ports = find_member_ports(3)
    urls = ",".join(f"https://{host}:{port}" for host, port in zip(hosts, ports, strict=True))
    cluster.configure_masters(["nn1", "nn2"], ["jt1"], "--etcd", urls)
    env = os.environ | {"PATH": f"{os.path.dirname(find_etcd())}:{os.environ['PATH']}"}
    with ExitStack() as stack:
        for number in (1, 2, 3):
            script = cluster.configuration / f"etcd/member-{number}.sh"
            argv = ["sh", script, tmp_path / f"member-{number}"]
            stack.callback(stack.enter_context(subprocess.Popen(argv, env=env)).kill)
        stack.push(cluster)
        cluster.start_daemons("nn1", "nn2", "datanode-1")
        cluster.wait_for_standby("namenode")
        cluster.run_dfs("-mkdir", "/kept")
        cluster.stop_daemon(cluster.wait_for_active("namenode"), signal.SIGTERM)
        cluster.run_dfs("-test", "-d", "/kept")

        monkeypatch.setenv("HADOOP_CONF_DIR", str(cluster.configuration))
        config = load_config(cluster.load_properties(), "namenode", "test")

        def is_member_serving(endpoint):
            with suppress(EtcdError):
                return read_key(config._replace(endpoints=[endpoint])).header.revision
            return False

        wait_until(lambda: all(map(is_member_serving, config.endpoints)))
        other = RemoteCluster(tmp_path / "other")
        other.write_configuration("--namenode", "127.0.0.1", "--etcd", urls)
        other_key, other_certificate = (
            (other.configuration / "etcd" / name).read_bytes()
            for name in ("client-key.pem", "client.pem")
        )
        for key, certificate in ((other_key, other_certificate), (None, None)):
            with pytest.raises(EtcdError):
                read_key(config._replace(tls=config.tls._replace(key=key, certificate=certificate)))
