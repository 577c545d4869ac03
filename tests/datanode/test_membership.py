"""Cluster id and format checks, and access through a relay."""

import json
import shutil
import subprocess
from unittest import mock

from howdah.common.cluster import home
from howdah.common.rpc import channel as rpc
from howdah.datanode.storage_info import holds_blocks
from support.clusters.local import wait_until
from support.clusters.storage import MIB, random_bytes, read_file, write_file

CONTENT = random_bytes(3 * MIB + 1)


def test_blocks_survive_namenode_with_different_cluster_id(storage, tmp_path):
    write_file(storage.start_all(1).create_client(), "/f", CONTENT)
    blocks = set(storage.list_files("blocks"))
    storage.kill("namenode")
    (storage.home / "namenode").rename(tmp_path / "saved")
    storage.start("namenode")
    wait_until(lambda: storage.get_storage_report().rejected_nodes == ["datanode-1"])
    assert set(storage.list_files("blocks")) == blocks

    storage.kill("namenode")
    shutil.rmtree(storage.home / "namenode")
    (tmp_path / "saved").rename(storage.home / "namenode")
    storage.start("namenode")
    assert read_file(storage.create_client(local=False), "/f") == CONTENT


def test_unknown_blocks_are_not_deleted(storage):
    files = storage.start_all(1).create_client()
    write_file(files, "/f", CONTENT)
    storage.kill("datanode-1")
    known_file = storage.find_replica_files(files.blocks("/f").blocks[0])[0]
    unknown_files = {known_file.with_name("ab" * 16 + suffix) for suffix in ("", ".crc")}
    for unknown_file in unknown_files:
        shutil.copy(known_file.with_suffix(unknown_file.suffix), unknown_file)
    files.remove("/f")
    storage.start("datanode-1")
    wait_until(lambda: set(storage.list_files("blocks")) == unknown_files)
    assert storage.get_storage_report().nodes[0].unknown_blocks == 1
    assert holds_blocks(storage.home / "datanode-1")


def test_newer_format_is_rejected_unmodified(storage):
    directory = storage.home / "datanode-1"
    (directory / "incoming").mkdir(parents=True)
    (directory / "incoming/newer-format").touch()
    (directory / "identity.json").write_text(json.dumps({"version": 2}))
    node = storage.spawn("datanode-1", stderr=subprocess.PIPE)
    assert b"Upgrade Howdah" in node.communicate()[1]
    assert node.returncode == 1
    assert (directory / "incoming/newer-format").exists()
    assert not holds_blocks(directory)


def test_client_reads_and_writes_through_relay(storage):
    storage.start_all(2).start("datanode-relay", settings=["howdah.datanode.relay.only=true"])
    relay = home.get_socket_address("datanode-relay")
    files = storage.create_client(local=False, **{"howdah.datanode.relay": relay})
    with mock.patch.object(rpc, "open_channel", wraps=rpc.open_channel) as open_channel:
        write_file(files, "/f", CONTENT)
        storage.kill("datanode-1")
        assert read_file(files, "/f") == CONTENT
    assert {call.args[1] for call in open_channel.call_args_list} == {relay}
    assert not holds_blocks(storage.home / "datanode-relay")
    assert all(len(storage.find_replica_files(block)) == 2 for block in files.blocks("/f").blocks)
