"""Checkpoints at a stop, old backups, a lost directory, and `fsck -delete`."""

import shutil
import signal
import sqlite3
import tarfile
from contextlib import closing
from pathlib import Path

import grpc
import pytest

from howdah.common.errors import HowdahError
from howdah.common.storage.database import migrate_database
from howdah.namenode.namespace.database import MIGRATIONS, read_schema
from howdah.protos.generated import admin_pb2
from howdah.protos.generated import namenode_pb2 as pb
from howdah.protos.generated.admin_pb2_grpc import StorageAdminStub
from support.clusters.local import wait_until
from support.clusters.storage import read_file, write_file

# After the first automatic checkpoint, only explicit ones are taken.
SETTINGS = ("howdah.namenode.grace.seconds=2", "howdah.namenode.snapshot.seconds=3600")


def start_with_checkpoint(storage):
    write_file(storage.start_with(1, SETTINGS).files, "/old", b"old")
    wait_until(lambda: storage.admin.get_storage_report().checkpoint_ms)
    return storage.files


def stop_cleanly(storage, *names):
    for name in names:
        storage.processes[name].terminate()
    for name in names:
        assert storage.processes[name].wait() == 0


def replace_namenode_directory(storage, backup=None):
    storage.kill("namenode")
    shutil.rmtree(storage.home / "namenode")
    if backup:
        shutil.copytree(backup, storage.home / "namenode")
    storage.start("namenode", settings=SETTINGS)


@pytest.fixture
def old_backup(storage, tmp_path):
    """A copy of the NameNode's directory with /old. The checkpoint on datanode-1 also has /new."""
    files = start_with_checkpoint(storage)
    storage.kill("namenode")
    shutil.copytree(storage.home / "namenode", tmp_path / "backup")
    storage.start("namenode", settings=SETTINGS)
    write_file(files, "/new", b"new")
    storage.admin.save_checkpoint()
    return tmp_path / "backup"


@pytest.mark.parametrize(
    "stages",
    [[["namenode"], ["datanode-1"]], [["datanode-1"], ["namenode"]], [["datanode-1", "namenode"]]],
    ids=["namenode first", "datanode first", "together"],
)
def test_clean_stop_takes_checkpoint_in_any_order(storage, stages):
    files = start_with_checkpoint(storage)
    write_file(files, "/new", b"new")
    storage.admin.set_safe_mode(True)
    for names in stages:
        stop_cleanly(storage, *names)
    replace_namenode_directory(storage)
    storage.start("datanode-1")
    storage.admin.restore_checkpoint()
    assert read_file(files, "/new") == b"new"


def test_old_backup_does_not_overwrite_newer_checkpoint(storage, old_backup):
    replace_namenode_directory(storage, old_backup)
    wait_until(lambda: storage.admin.get_storage_report().safe_mode)
    for args in (["-safemode", "leave"], ["-saveNamespace"]):
        process = storage.run_hdfs("dfsadmin", *args, check=False)
        assert process.returncode == 1
        assert "dfsadmin -restore" in process.stderr
    stop_cleanly(storage, "namenode")
    storage.start("namenode", settings=SETTINGS)
    wait_until(lambda: storage.admin.get_storage_report().newer_checkpoint_nodes)
    storage.admin.restore_checkpoint()
    storage.admin.set_safe_mode(False)
    assert read_file(storage.files, "/new") == b"new"


def test_force_exit_keeps_old_backup(storage, old_backup):
    replace_namenode_directory(storage, old_backup)
    assert storage.run_hdfs("dfsadmin", "-safemode", "forceExit").stdout == "Safe mode is OFF\n"
    storage.kill("namenode")
    storage.start("namenode", settings=SETTINGS)
    write_file(storage.files, "/other", b"other")
    assert [status.name for status in storage.files.listdir("/")] == ["old", "other"]


def test_newer_checkpoint_is_detected_after_old_backup_took_its_own(storage, old_backup):
    storage.kill("datanode-1")
    replace_namenode_directory(storage, old_backup)
    storage.start("datanode-2")
    assert storage.admin.save_checkpoint().nodes == ["datanode-2"]
    storage.start("datanode-1")
    report = storage.admin.get_storage_report()
    assert (report.safe_mode, report.newer_checkpoint_nodes) == (True, ["datanode-1"])
    storage.admin.restore_checkpoint()
    assert read_file(storage.files, "/new") == b"new"


def test_new_datanode_does_not_hide_lost_directory_and_rejoins_after_restore(storage):
    files = start_with_checkpoint(storage)
    storage.kill("datanode-1")
    replace_namenode_directory(storage)
    storage.start("datanode-2")
    storage.start("datanode-1")
    for operation in (files.stat, files.mkdir):
        with pytest.raises(HowdahError, match="dfsadmin -restore"):
            operation("/old")
    storage.admin.restore_checkpoint()
    storage.admin.set_safe_mode(False)
    wait_until(lambda: storage.get_replica_nodes("/old") == [["datanode-1", "datanode-2"]])
    assert not storage.admin.get_storage_report().rejected_nodes


def test_foreign_datanode_does_not_block_cluster_with_files(storage):
    files = start_with_checkpoint(storage)
    shutil.copytree(storage.home / "datanode-1/blocks", storage.home / "datanode-2/blocks")
    (storage.home / "datanode-2/identity.json").write_text('{"version": 1, "cluster_id": "other"}')
    storage.start("datanode-2")
    assert storage.admin.get_storage_report().rejected_nodes == ["datanode-2"]
    assert read_file(files, "/old") == b"old"


def test_delete_damaged_file_keeps_file_on_disconnected_datanode(storage):
    files = start_with_checkpoint(storage)
    storage.kill("datanode-1")
    storage.wait_for_state("datanode-1", "DEAD")
    with pytest.raises(HowdahError, match="may be on datanode-1"):
        storage.admin.delete_damaged_file("/old")
    storage.start("datanode-1")
    assert not storage.admin.delete_damaged_file("/old")
    assert not storage.admin.delete_damaged_file("/missing")
    assert read_file(files, "/old") == b"old"


def test_delete_damaged_file_waits_for_verification(storage):
    files = start_with_checkpoint(storage)
    (block,) = files.blocks("/old").blocks
    storage.processes["datanode-1"].send_signal(signal.SIGSTOP)
    files.stub.ReportBadBlock(pb.BadBlockReport(block_id=block.id, node="datanode-1"))
    request = admin_pb2.DeleteDamagedFileRequest(user=files.user, path="/old", request_id=b"1")
    with pytest.raises(grpc.RpcError, match="verifying"):
        StorageAdminStub(files.master.channel).DeleteDamagedFile(request)
    storage.processes["datanode-1"].send_signal(signal.SIGCONT)
    assert not storage.admin.delete_damaged_file("/old")


def test_migrated_schema_equals_new_schema(tmp_path):
    with tarfile.open(Path(__file__).parents[1] / "stored_data/0.1.0.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    path = tmp_path / "namenode/namespace.db"
    migrate_database(path, MIGRATIONS)
    query = """SELECT m.type, m.name, c.* FROM sqlite_master AS m
        LEFT JOIN pragma_table_info(m.name) AS c ORDER BY m.name, c.cid"""
    with closing(sqlite3.connect(path)) as migrated, closing(sqlite3.connect(":memory:")) as new:
        new.executescript(read_schema())
        assert migrated.execute(query).fetchall() == new.execute(query).fetchall()
