"""Forwarding between DataNodes on one host, where the receiver reads the sender's files."""

import os
from pathlib import Path
from unittest import mock

import pytest

from howdah.common.blocks import block_file
from howdah.common.blocks.block_file import BlockFile
from howdah.datanode.block_store import BlockStore
from howdah.datanode.data_service import DataService
from howdah.protos.generated.datanode_pb2 import AdoptRequest
from howdah.protos.generated.files_pb2 import Block, Replica
from support.clusters.storage import MIB, flip_byte, random_bytes, write_file

CONTENT = random_bytes(2 * MIB + 77)
BLOCK = Block(id=bytes(range(16)), length=len(CONTENT))


def write_block(directory):
    """Write BLOCK to `directory`, and return the path of its data file."""
    with BlockFile.create(str(directory), BLOCK.id) as file:
        file.append(CONTENT)
        file.save_checksums(str(directory), BLOCK.id)
    return directory / BLOCK.id.hex()


@pytest.mark.parametrize(
    "corrupt_file", [lambda path: flip_byte(path, 2 * MIB), lambda path: os.truncate(path, MIB)]
)
def test_copy_rejects_corrupt_source(tmp_path, corrupt_file):
    corrupt_file(write_block(tmp_path))
    with pytest.raises(OSError, match=r"checksum") as failure:
        BlockStore(tmp_path / "node").copy_blocks([BLOCK], str(tmp_path))
    assert block_file.is_corruption_error(failure.value)


def test_copy_rejects_source_of_other_length(tmp_path):
    write_block(tmp_path)
    with pytest.raises(OSError, match=f"has {len(CONTENT)} bytes, not {MIB}"):
        BlockStore(tmp_path / "node").copy_blocks([Block(id=BLOCK.id, length=MIB)], str(tmp_path))


@pytest.mark.parametrize("faulty_node", [None, "datanode-2"])
def test_replicas_are_separate_files_with_same_content(storage, faulty_node):
    storage.start_all(3)
    if faulty_node:
        (storage.get_fault_directory(faulty_node) / "full").touch()
    files = storage.create_client(local=False, **{"dfs.blocksize": "4m"})
    write_file(files, "/file", CONTENT)
    (block,) = files.blocks("/file").blocks
    paths = storage.find_replica_files(block)
    assert len({path.stat().st_ino for path in paths}) == (2 if faulty_node else 3)
    assert all(path.read_bytes() == CONTENT for path in paths)
    assert len({path.with_suffix(".crc").read_bytes() for path in paths}) == 1


def test_blocks_are_streamed_if_receiver_cannot_read_sender_directory(storage, monkeypatch):
    files = storage.start_all(1).create_client()
    write_file(files, "/probe", b"x")
    (receiver,) = files.blocks("/probe").blocks[0].replicas
    # A relative path resolves only in this process, like a path in another container.
    monkeypatch.chdir(storage.home)
    store = BlockStore(Path("sender"))
    write_block(Path(store.incoming))
    location = Replica(node="sender", host=receiver.host)
    sender = DataService(location, store, files._client.datanode_client)
    context = mock.Mock(invocation_metadata=tuple)
    response = sender.AdoptBlock(AdoptRequest(pipeline=[location, receiver], block=BLOCK), context)
    assert not response.failures
