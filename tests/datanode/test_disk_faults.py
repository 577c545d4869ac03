"""Corrupt replicas, full disks and failed syncs."""

import errno
import os

import pytest

from support.clusters.local import wait_until
from support.clusters.storage import (
    MIB,
    flip_byte,
    get_replica_path,
    random_bytes,
    read_file,
    write_file,
)

CONTENT = random_bytes(2 * MIB + 5000)


def has_content(path, content):
    try:
        return path.read_bytes() == content
    except FileNotFoundError:
        return False


def test_corrupt_replicas_are_skipped_and_replaced(storage):
    storage.start_all(3)
    content = CONTENT[:MIB]
    corruptions = [lambda path: flip_byte(path, MIB // 2), lambda path: os.truncate(path, 70_000)]
    for index, (is_local, corrupt) in enumerate(
        (local, corrupt) for local in (True, False) for corrupt in corruptions
    ):
        files = storage.create_client(local=is_local)
        write_file(files, f"/f{index}", content)
        pinned = files.blocks(f"/f{index}")
        block = pinned.blocks[0]
        replica_paths = [get_replica_path(replica, block) for replica in block.replicas]
        corrupt(replica_paths[0])
        corrupt(replica_paths[1])
        del block.replicas[2]  # Make the reader try both corrupt replicas first.
        with files.open_pinned(pinned) as reader:
            assert reader.read() == content
        wait_until(
            lambda replica_paths=replica_paths: all(
                has_content(path, content) for path in replica_paths
            )
        )


@pytest.mark.parametrize("is_local", [True, False], ids=["local", "remote"])
def test_read_error_names_file_without_valid_replica(storage, is_local):
    files = storage.start_all(1).create_client(local=is_local)
    write_file(files, "/corrupt", CONTENT)
    _, second, third = files.blocks("/corrupt").blocks
    flip_byte(storage.find_replica_files(second)[0], 10)
    storage.find_replica_files(third)[0].unlink()
    with files.open("/corrupt") as reader:
        assert reader.read(MIB) == CONTENT[:MIB]
        with pytest.raises(OSError, match="Checksum error") as caught:
            reader.read(1)
        assert caught.value.filename == "/corrupt"
        reader.seek(2 * MIB)
        with pytest.raises(OSError, match=r"No valid replica.*/corrupt"):
            reader.read(1)
    wait_until(lambda: storage.get_storage_report().missing_blocks == 2)
    assert storage.find_replica_files(second), "the last replica is kept even if corrupt"


def test_scanner_detects_corruption_in_unread_block(storage):
    files = storage.start_all(2).create_client()
    write_file(files, "/f", CONTENT[:MIB])
    replica_path = storage.find_replica_files(files.blocks("/f").blocks[0])[0]
    storage.kill("datanode-1")
    flip_byte(replica_path, 12345)
    os.utime(storage.home / "datanode-1/scrubbed", (0, 0))  # Make the next scan overdue.
    storage.start("datanode-1")
    wait_until(lambda: has_content(replica_path, CONTENT[:MIB]))


FAULTS = {
    "full disk": ("full", "", errno.ENOSPC),
    "file sync fails": ("fail-sync", "files", errno.EIO),
    "directory sync fails": ("fail-sync", "directories", errno.EIO),
}


def test_write_fails_on_disk_fault_and_succeeds_after_repair(storage):
    files = storage.start_all(1).create_client(local=False)
    write_file(files, "/old", CONTENT)
    original_files = set(storage.list_files("blocks"))
    for fault_name, value, code in FAULTS.values():
        (storage.get_fault_directory("datanode-1") / fault_name).write_text(value)
        with pytest.raises(OSError, match=f"datanode-1.*{os.strerror(code)}") as caught:
            write_file(files, "/old", b"new", overwrite=True)
        assert (caught.value.errno, caught.value.filename) == (code, "/old")
        assert set(storage.list_files("blocks")) == original_files
        assert storage.list_files("incoming") == []
        assert read_file(files, "/old") == CONTENT
        (storage.get_fault_directory("datanode-1") / fault_name).unlink()
    write_file(files, "/new", CONTENT)
    assert read_file(files, "/new") == CONTENT


def test_pipeline_skips_faulty_disk(storage):
    storage.start_all(3)
    for index, (fault_name, value, _) in enumerate(FAULTS.values()):
        (storage.get_fault_directory("datanode-2") / fault_name).write_text(value)
        for is_local in (True, False):
            files = storage.create_client(local=is_local)
            write_file(files, f"/f{index}{is_local}", CONTENT)
            assert read_file(files, f"/f{index}{is_local}") == CONTENT
            for block in files.blocks(f"/f{index}{is_local}").blocks:
                assert {"datanode-1", "datanode-3"} <= {replica.node for replica in block.replicas}
        (storage.get_fault_directory("datanode-2") / fault_name).unlink()


def test_local_writer_recovers_when_disk_fills(storage, monkeypatch):
    files = storage.start_all(1).create_client(**{"dfs.blocksize": "8m"})
    with files.create("/f") as writer:
        writer.write(CONTENT[: MIB + 77])
        (incoming_file,) = storage.list_files("incoming")
        full_inode, real_write = incoming_file.stat().st_ino, os.pwrite

        def write(descriptor, data, offset):
            if os.fstat(descriptor).st_ino == full_inode and incoming_file.exists():
                real_write(descriptor, data[:10], offset)
                raise OSError(errno.ENOSPC, "No space left on device")
            return real_write(descriptor, data, offset)

        monkeypatch.setattr(os, "pwrite", write)
        writer.write(CONTENT[MIB + 77 :])
        assert not incoming_file.exists()
    assert read_file(files, "/f") == CONTENT


def test_close_after_failed_write_creates_no_file(storage):
    storage.start("namenode")
    storage.start("datanode-1", settings=["dfs.datanode.du.reserved=1000000t"])
    files = storage.create_client()
    writer = files.create("/f")
    with pytest.raises(OSError, match="No space left"):
        writer.write(CONTENT * 3)
    with pytest.raises(OSError, match="Not stored"):
        writer.close()
    assert files.find("/f") is None
    wait_until(lambda: not storage.list_files("incoming"))
