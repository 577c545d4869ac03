"""Power failure: all unsynced data is dropped, and every acknowledged write must remain."""

import os
import shutil
import subprocess
from contextlib import contextmanager

import pytest

from howdah.client.fs.base import SmallFile
from support.clusters.faulty_disk import drop_unsynced
from support.clusters.storage import MIB, StorageCluster, random_bytes, read_file, write_file

CONTENT = random_bytes(2 * MIB)


def append_file(files, path, content):
    with files.append(path) as writer:
        writer.write(content)


def apply_writes(local_client, remote_client):
    """Perform each kind of write, and yield the expected contents by path after each."""
    expected = {}
    write_file(local_client, "/adopted", CONTENT)
    yield (expected := expected | {"/adopted": CONTENT})
    write_file(remote_client, "/sent", CONTENT[5:])
    yield (expected := expected | {"/sent": CONTENT[5:]})
    batch = {f"/small{index}": random_bytes(100, seed=index) for index in range(20)}
    assert not local_client.create_small_files([SmallFile(*item) for item in batch.items()])
    yield (expected := expected | batch)
    append_file(local_client, "/sent", b"more")
    yield (expected := expected | {"/sent": CONTENT[5:] + b"more"})
    local_client.truncate("/adopted", MIB + 9)
    yield expected | {"/adopted": CONTENT[: MIB + 9]}


def read_all_files(files):
    return {status.path: read_file(files, status.path) for status in files.listdir("/")}


@pytest.mark.parametrize("keep_names", [False, True], ids=["names lost", "names kept"])
def test_acknowledged_writes_survive_loss_of_unsynced_data(storage, keep_names):
    """A file must never be committed before its blocks are durable.

    All NameNode commits count as durable here, which is the worst case for that ordering.
    """
    nodes = ("datanode-1", "datanode-2")
    for node in nodes:
        (storage.get_fault_directory(node) / "record").mkdir()
    storage.start_all(2)
    for expected in apply_writes(storage.create_client(), storage.create_client(local=False)):
        storage.kill(*nodes)
        for node in nodes:
            record_directory = storage.get_fault_directory(node) / "record"
            drop_unsynced(storage.home / node / "blocks", record_directory, keep_names)
        files = storage.create_client()
        for path, content in expected.items():
            blocks = files.blocks(path).blocks
            for node in nodes:
                replica_paths = (
                    storage.home / node / "blocks" / block.id.hex() for block in blocks
                )
                assert b"".join(replica.read_bytes() for replica in replica_paths) == content
        storage.start(*nodes)
        assert read_all_files(files) == expected


@contextmanager
def mount_image(image, directory):
    directory.mkdir(exist_ok=True)
    if subprocess.run(["mount", "-o", "loop", image, directory]).returncode:
        pytest.skip("cannot mount a loop device here")
    try:
        yield
    finally:
        subprocess.run(["umount", "--lazy", directory], check=True)


@pytest.mark.slow
@pytest.mark.skipif(os.geteuid() or not shutil.which("mkfs.ext4"), reason="needs root and ext4")
def test_committed_files_survive_loss_of_page_cache(tmp_path, monkeypatch):
    """A copy of a mounted disk image lacks all unflushed data, including SQLite's."""
    disk, image = tmp_path / "disk", tmp_path / "image"
    monkeypatch.setenv("HOWDAH_HOME", str(disk / "home"))
    subprocess.run(["mkfs.ext4", "-q", image, "64m"], check=True)
    expected_by_image = {}
    with mount_image(image, disk), StorageCluster(disk / "home") as storage:
        storage.start_all(1)
        for index, expected in enumerate(
            apply_writes(storage.create_client(), storage.create_client(local=False))
        ):
            subprocess.run(
                ["cp", "--sparse=always", image, tmp_path / f"crash_image{index}"], check=True
            )
            expected_by_image[tmp_path / f"crash_image{index}"] = expected
    for crash_image, expected in expected_by_image.items():
        with mount_image(crash_image, disk), StorageCluster(disk / "home") as storage:
            assert read_all_files(storage.start_all(1).create_client()) == expected
        crash_image.unlink()
