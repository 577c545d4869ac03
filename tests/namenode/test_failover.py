"""Two real NameNodes, two DataNodes and etcd."""

import os
import shutil
import signal
from contextlib import contextmanager

import grpc
import pytest

from howdah.client.admin import AdminClient
from howdah.common.errors import HowdahError
from howdah.protos.generated import namenode_pb2 as pb
from support.clusters.failover import FailoverCluster
from support.clusters.local import wait_until
from support.clusters.storage import MIB, random_bytes, read_file, write_file

pytestmark = pytest.mark.slow

NAMENODES, DATANODES = ("nn1", "nn2"), ("datanode-1", "datanode-2")
CONTENT = random_bytes(2 * MIB + 1)


@contextmanager
def start_cluster(directory):
    """Yield a running cluster, with the clients `files` and `admin`."""
    with FailoverCluster(directory, 2, properties={"dfs.blocksize": "1m"}) as cluster:
        cluster.start_daemons(*NAMENODES, *DATANODES)
        cluster.wait_for_standby("namenode")
        with cluster.connect() as connection:
            cluster.files, cluster.admin = connection.files, AdminClient(connection)
            cluster.admin.wait_until(lambda report: len(report.nodes) == len(DATANODES))
            yield cluster


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with start_cluster(tmp_path_factory.mktemp("failover")) as cluster:
        yield cluster


def fail_over(cluster, signal_number):
    """Stop the active NameNode, wait for the other to take over, and start the first again."""
    standby = cluster.wait_for_standby("namenode")
    (active,) = set(NAMENODES) - {standby}
    cluster.stop_daemon(active, signal_number)
    assert cluster.wait_for_active("namenode") == standby
    cluster.start_daemons(active)


def call_namenode(cluster, method, request):
    files = cluster.files
    return files.master.call_rpc(lambda: getattr(files.stub, method)(request))


def count_replicas(cluster, blocks):
    directories = [cluster.get_data_directory(name) / "blocks" for name in DATANODES]
    return sum((path / block.id.hex()).exists() for path in directories for block in blocks)


def read_epochs(cluster):
    return {int((cluster.get_data_directory(name) / "epoch").read_text()) for name in DATANODES}


def test_upload_reader_and_retry_cache_survive_kill(cluster):
    files = cluster.files
    write_file(files, "/removed", CONTENT)
    blocks = files.blocks("/removed").blocks
    edit = pb.Edit(path="/once", make_directory={})
    request = pb.EditRequest(user=files.user, request_id=os.urandom(16), edits=[edit])
    call_namenode(cluster, "ApplyEdits", request)
    old_epoch = max(read_epochs(cluster))
    with files.open("/removed") as reader, files.create("/uploaded") as writer:
        writer.write(CONTENT)
        files.remove("/removed")
        fail_over(cluster, signal.SIGKILL)
        call_namenode(cluster, "ApplyEdits", request)  # A second application would raise EEXIST.
        writer.write(CONTENT)
        assert reader.read() == CONTENT
    assert read_file(files, "/uploaded") == 2 * CONTENT
    wait_until(lambda: count_replicas(cluster, blocks) == 0)
    wait_until(lambda: min(read_epochs(cluster)) > old_epoch)


def test_safe_mode_decommissioning_and_jobtracker_epoch_survive_failover(cluster):
    call_namenode(
        cluster, "LocateFiles", pb.LocateRequest(job_id="job", user="a", jobtracker_epoch=7)
    )
    call_namenode(cluster, "ReleaseLeases", pb.LeaseIds(jobtracker_epoch=8))
    node = cluster.admin.get_storage_report().nodes[0].location.node
    cluster.run("hdfs", "dfsadmin", "-drain", node)
    cluster.admin.set_safe_mode(True)
    fail_over(cluster, signal.SIGTERM)
    report = cluster.admin.get_storage_report()
    assert (report.safe_mode, report.nodes[0].decommissioning) == (True, True)
    cluster.admin.set_safe_mode(False)
    cluster.run("hdfs", "dfsadmin", "-undrain", node)
    commit = {"job_id": "job", "user": cluster.files.user, "output_path": "/out"}
    for method, request in (
        ("CommitJob", pb.CommitJobRequest(**commit, jobtracker_epoch=7)),
        ("ReleaseLeases", pb.LeaseIds(ids=["job"], jobtracker_epoch=7)),
        ("ReleaseLeases", pb.LeaseIds(ids=["job"])),
    ):
        with pytest.raises(grpc.RpcError) as caught:
            getattr(cluster.files.stub, method)(request)
        assert "one with epoch 8 has replaced it" in caught.value.details()
    call_namenode(cluster, "CommitJob", pb.CommitJobRequest(**commit, jobtracker_epoch=8))


def test_wiped_cluster_is_never_empty_and_is_restored(tmp_path):
    with start_cluster(tmp_path) as cluster:
        files = cluster.files
        write_file(files, "/file", CONTENT)
        cluster.admin.save_checkpoint()
        for name in (*NAMENODES, *DATANODES):
            cluster.stop_daemon(name)
        for name in NAMENODES:
            shutil.rmtree(cluster.get_data_directory(name))
        cluster.etcd.wipe_data()
        cluster.start_daemons(*NAMENODES)
        cluster.wait_for_standby("namenode")
        cluster.admin.get_storage_report()
        with pytest.raises(grpc.RpcError) as caught:
            files.stub.GetListing(pb.ListRequest(user=files.user, path="/"))
        assert "waits for a DataNode" in caught.value.details()

        cluster.start_daemons(*DATANODES)
        cluster.admin.wait_until(lambda report: len(report.rejected_nodes) == len(DATANODES))
        with pytest.raises(HowdahError, match="dfsadmin -restore"):
            read_file(files, "/file")
        cluster.admin.restore_checkpoint()
        assert read_file(files, "/file") == CONTENT
        cluster.admin.set_safe_mode(False)
        fail_over(cluster, signal.SIGTERM)
        blocks = files.blocks("/file").blocks
        files.remove("/file")
        wait_until(lambda: count_replicas(cluster, blocks) == 0)
