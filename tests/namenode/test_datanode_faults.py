"""DataNode failures, suspension, corruption, decommissioning and addition."""

import signal
import subprocess
from collections import Counter
from contextlib import suppress

import pytest

from howdah.client.fs.base import Attributes
from howdah.common.cluster import lock_file
from howdah.common.errors import HowdahError
from howdah.protos.generated import namenode_pb2 as pb
from support.clusters.local import wait_until
from support.clusters.storage import MIB, flip_byte, random_bytes, read_file, write_file

CONTENT = random_bytes(6 * MIB)
ONE_REPLICA, TWO_REPLICAS = Attributes(replication=1), Attributes(replication=2)


def get_replica_counts(storage, path):
    return {len(nodes) for nodes in storage.get_replica_nodes(path)}


def test_dead_node_blocks_are_replicated_then_invalidated(storage):
    files = storage.start_with(3).files
    write_file(files, "/f", CONTENT, attributes=TWO_REPLICAS)
    write_file(files, "/removed", b"removed during the outage")
    failed_node, (removed,) = storage.get_replica_nodes("/f")[0][0], files.blocks("/removed").blocks
    storage.kill(failed_node)
    files.remove("/removed")
    wait_until(
        lambda: all(len({*nodes} - {failed_node}) == 2 for nodes in storage.get_replica_nodes("/f"))
    )
    assert "Dead datanodes (1):" in storage.run_hdfs("dfsadmin", "-report").stdout
    storage.start(failed_node)
    wait_until(
        lambda: get_replica_counts(storage, "/f") == {2} and not storage.find_replica_files(removed)
    )
    assert read_file(files, "/f") == CONTENT


@pytest.mark.slow
def test_suspended_node_blocks_are_replicated_with_defaults(storage):
    write_file(storage.start_with(3, settings=()).files, "/f", CONTENT, attributes=TWO_REPLICAS)
    failed_node = storage.get_replica_nodes("/f")[0][0]
    storage.processes[failed_node].send_signal(signal.SIGSTOP)
    wait_until(
        lambda: all(len({*nodes} - {failed_node}) == 2 for nodes in storage.get_replica_nodes("/f"))
    )
    storage.processes[failed_node].send_signal(signal.SIGCONT)
    wait_until(lambda: get_replica_counts(storage, "/f") == {2})


@pytest.mark.slow
def test_suspended_node_is_detected_under_command_load(storage):
    files = storage.start_with(1).files
    request = pb.AllocateRequest(lease_id="lease", count=10_000)
    ids = [block for _ in range(4) for block in files.stub.AllocateBlocks(request).block_ids]
    blocks = [{"id": block, "length": 1, "nodes": ["datanode-1"]} for block in ids]
    storage.processes["datanode-1"].send_signal(signal.SIGSTOP)
    edits = [{"path": "/f", "create_file": {"blocks": blocks}}, {"path": "/f", "remove": {}}]
    files.stub.ApplyEdits(pb.EditRequest(user=files.user, lease_id="lease", edits=edits))
    with pytest.raises(HowdahError, match="No DataNode stored the checkpoint"):
        storage.admin.save_checkpoint()
    storage.wait_for_state("datanode-1", "DEAD")


def test_corrupt_replica_is_replaced_unless_last(storage):
    files = storage.start_with(2).files
    write_file(files, "/one", b"precious", attributes=ONE_REPLICA)
    write_file(files, "/two", b"replaceable")
    (last,), (replicated,) = files.blocks("/one").blocks, files.blocks("/two").blocks
    flip_byte(storage.find_replica_files(last)[0], 0)
    with pytest.raises(OSError, match="/one"):
        read_file(files, "/one")
    corrupt_path = storage.find_replica_files(replicated)[0]
    valid_content = corrupt_path.read_bytes()
    flip_byte(corrupt_path, 0)
    bad_block = {"block_id": replicated.id, "node": corrupt_path.parent.parent.name}
    files.stub.ReportBadBlock(pb.BadBlockReport(**bad_block))
    wait_until(lambda: read_if_exists(corrupt_path) == valid_content)

    process = storage.run_hdfs("fsck", "/", check=False)
    assert process.returncode == 1
    assert "/one: CORRUPT 1 blocks of total size 8 B.\n" in process.stdout
    assert "\t/one\n" in storage.run_hdfs("fsck", "-list-corruptfileblocks", check=False).stdout
    assert storage.admin.get_storage_report(blocks_at_risk=5).at_risk[0].path == "/one"
    with pytest.raises(HowdahError, match="no valid replica"):
        storage.admin.wait_for_replication("/one")
    assert storage.find_replica_files(last)
    storage.run_hdfs("fsck", "/", "-delete", check=False)
    assert [status.name for status in files.listdir("/")] == ["two"]


def read_if_exists(path):
    with suppress(FileNotFoundError):
        return path.read_bytes()


def test_balancer_and_decommission_move_blocks(storage):
    files = storage.start_with(1).files
    write_file(files, "/f", CONTENT, attributes=ONE_REPLICA)
    assert (
        "Add one first" in storage.run_hdfs("dfsadmin", "-drain", "datanode-1", check=False).stderr
    )
    storage.start("datanode-2")
    assert "Moved 3 blocks" in storage.run_hdfs("balancer").stdout
    expected_counts = {("datanode-1",): 3, ("datanode-2",): 3}
    wait_until(lambda: Counter(map(tuple, storage.get_replica_nodes("/f"))) == expected_counts)

    assert "is drained" in storage.run_hdfs("dfsadmin", "-drain", "datanode-1").stdout
    write_file(files, "/g", CONTENT)
    assert storage.get_replica_nodes("/g") == [["datanode-2"]] * 6
    storage.kill("datanode-1")
    storage.wait_for_state("datanode-1", "DEAD")
    assert "may be on datanode-1" in storage.run_hdfs("fsck", "-delete", check=False).stderr
    storage.run_hdfs("dfsadmin", "-forget", "datanode-1")
    assert read_file(files, "/f") == CONTENT
    report = storage.admin.get_storage_report()
    assert (len(report.nodes), report.under_replicated_blocks, report.missing_blocks) == (1, 0, 0)


@pytest.mark.slow
def test_replication_is_retried_after_full_disk(storage):
    write_file(storage.start_with(1).files, "/f", CONTENT)
    storage.admin.set_safe_mode(True)
    with storage.spawn("datanode-2", stderr=subprocess.PIPE).stderr as log:
        wait_until(
            lambda: (info := lock_file.read_daemon_info(storage.home / "datanode-2")) and info.ready
        )
        (full := storage.get_fault_directory("datanode-2") / "full").touch()
        storage.admin.set_safe_mode(False)
        assert any(b"No space left" in line for line in log)
        assert get_replica_counts(storage, "/f") == {1}
        full.unlink()
        wait_until(lambda: get_replica_counts(storage, "/f") == {2})
