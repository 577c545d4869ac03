"""A real DataNode whose NameNode has a lower epoch than the node has seen."""

import pytest

from howdah.common.cluster.epoch_file import EpochFile, StaleEpochError
from howdah.common.errors import HowdahError
from howdah.datanode.checkpoint_service import CheckpointService
from howdah.datanode.storage_info import StorageInfo
from howdah.protos.generated.datanode_protocol_pb2 import CheckpointChunk
from support.clusters.administered import AdministeredCluster
from support.clusters.local import wait_until
from support.clusters.storage import write_file


def make_chunk(epoch, serial, *, last=True):
    return CheckpointChunk(cluster_id="cluster", epoch=epoch, serial=serial, last=last)


def test_highest_epoch_is_durable(tmp_path):
    EpochFile(tmp_path / "epoch").accept_epoch(0)
    assert not list(tmp_path.iterdir())
    EpochFile(tmp_path / "epoch").accept_epoch(5)
    with pytest.raises(StaleEpochError):
        EpochFile(tmp_path / "epoch").accept_epoch(4)


def test_epoch_belongs_to_one_cluster(tmp_path):
    info = StorageInfo(tmp_path)
    with info.authorize_command("first", 5):
        pass
    with pytest.raises(HowdahError, match="holds blocks"), info.authorize_command("second", 6):
        pass
    assert info.highest_epoch == 5
    info.join_cluster("second", is_empty=True)
    assert StorageInfo(tmp_path).highest_epoch == 0


def test_deposed_namenode_neither_delays_nor_replaces_checkpoint(tmp_path):
    service = CheckpointService(tmp_path, StorageInfo(tmp_path))

    def yield_interrupted_upload():
        yield make_chunk(1, 10, last=False)
        service.StoreCheckpoint(iter([make_chunk(2, 20)]), None)
        yield make_chunk(1, 10)

    with pytest.raises(OSError, match="newer upload"):
        service.StoreCheckpoint(yield_interrupted_upload(), None)
    with pytest.raises(StaleEpochError):
        service.StoreCheckpoint(iter([make_chunk(1, 30)]), None)
    assert service.read_serial() == 20


def test_lower_epoch_deletes_nothing_until_safe_mode_is_forced_off(tmp_path, monkeypatch, capfd):
    monkeypatch.setenv("HOWDAH_HOME", str(tmp_path / "home"))
    with AdministeredCluster(tmp_path / "home") as storage:
        storage.start_with(1)
        write_file(storage.files, "/file", b"content")
        storage.kill("datanode-1")
        storage.files.remove("/file")
        storage.admin.wait_until(lambda report: not report.blocks)
        EpochFile(storage.home / "datanode-1/epoch").accept_epoch(5)
        storage.start("datanode-1")
        storage.wait_for_state("datanode-1", "LIVE")
        wait_until(lambda: "Ignoring the commands" in capfd.readouterr().err)
        assert storage.count_replicas() == 1
        with pytest.raises(HowdahError, match="epoch 5"):
            storage.admin.set_safe_mode(False)
        storage.run_hdfs("dfsadmin", "-safemode", "forceExit")
        wait_until(lambda: storage.count_replicas() == 0)
