"""The documented procedures that turn failover on and off and replace masters, on real daemons."""

import shutil
import signal

import pytest

from support.clusters.failover import FailoverCluster
from support.clusters.local import wait_until

pytestmark = pytest.mark.slow


def test_namespace_and_uris_survive_reconfiguration(tmp_path):
    with FailoverCluster(tmp_path, worker_count=0) as cluster:

        def check_paths(*uris):
            for uri in uris:
                wait_until(lambda: cluster.run_dfs("-ls", "/", check=False).returncode == 0)
                cluster.run_dfs("-test", "-d", uri)

        former_uri = f"hdfs://{cluster.addresses['nn1']}/before"
        cluster.configure_masters(["nn1"], ["jt1"])
        cluster.start_daemons("nn1")
        check_paths("/")
        cluster.run_dfs("-mkdir", former_uri)
        cluster.stop_daemon("nn1", signal.SIGTERM)

        cluster.configure_masters(["nn1", "nn2"], ["jt1"], "--etcd", cluster.etcd.endpoints)
        cluster.start_daemons("nn1")
        cluster.wait_for_active("namenode")
        cluster.run_dfs("-mkdir", "hdfs://howdah/during")

        cluster.stop_daemon("nn1", signal.SIGTERM)  # Only etcd then has the namespace.
        shutil.rmtree(cluster.get_data_directory("nn1"))
        cluster.start_daemons("nn1", "nn2")
        cluster.wait_for_standby("namenode")
        cluster.run("hdfs", "haadmin", "-failover", "nn1", "nn2")
        for name in ("nn1", "nn2"):
            cluster.stop_daemon(name, signal.SIGTERM)
        cluster.etcd.kill_members()

        cluster.configure_masters(["nn2"], ["jt1"])
        cluster.start_daemons("nn2")
        check_paths(former_uri, "hdfs://howdah/during")


def test_master_of_pair_exits_without_etcd(tmp_path):
    cluster = FailoverCluster(tmp_path, worker_count=0)
    cluster.configure_masters(["nn1", "nn2"], ["jt1"], "--etcd", cluster.etcd.endpoints)
    options = "--listen", cluster.addresses["nn1"], "-D", "howdah.etcd.endpoints="
    process = cluster.run("hdfs", "namenode", *options, check=False)
    assert (process.returncode, b"need etcd" in process.stderr) == (1, True)
