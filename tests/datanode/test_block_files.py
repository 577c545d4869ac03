"""The block file format and the block store, without a daemon."""

import errno
import os
import tempfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from howdah.common.blocks.block_file import CHUNK_BYTES, BlockFile, compute_checksums
from howdah.datanode.block_store import BlockStore
from howdah.protos.generated.datanode_pb2 import Packet
from howdah.protos.generated.files_pb2 import Block
from support.clusters.storage import flip_byte, random_bytes

BLOCK_ID = bytes(range(16))
CONTENT = random_bytes(3 * CHUNK_BYTES + 17)


def test_checksum_is_crc32c():
    assert compute_checksums(b"123456789").hex() == "e3069283"


@given(st.lists(st.integers(0, len(CONTENT)) | st.sampled_from([CHUNK_BYTES, 2 * CHUNK_BYTES])))
def test_checksums_are_independent_of_write_boundaries(offsets):
    offsets = [0, *sorted(offsets), len(CONTENT)]
    with tempfile.TemporaryFile(buffering=0) as file:
        block = BlockFile(file)
        for start, end in zip(offsets, offsets[1:], strict=False):  # noqa: RUF007
            block.append(CONTENT[start:end])
        assert list(block.read_packets()) == [
            Packet(data=CONTENT, checksums=compute_checksums(CONTENT))
        ]


def create_store_with_block(directory):
    store, blocks = BlockStore(directory), [Block(id=BLOCK_ID, length=len(CONTENT))]
    store.receive_blocks(blocks, iter([Packet(data=CONTENT, checksums=compute_checksums(CONTENT))]))
    store.finalize_blocks(blocks, store.start_sync(blocks))
    return store, directory / "blocks" / BLOCK_ID.hex()


def test_block_file_contains_raw_data(tmp_path):
    _, path = create_store_with_block(tmp_path)
    assert path.read_bytes() == CONTENT


CORRUPTIONS = {
    "first byte": lambda path: flip_byte(path, 0),
    "last byte": lambda path: flip_byte(path, len(CONTENT) - 1),
    "truncated by one byte": lambda path: os.truncate(path, len(CONTENT) - 1),
    "truncated to one chunk": lambda path: os.truncate(path, CHUNK_BYTES),
    "empty data file": lambda path: os.truncate(path, 0),
    "checksum": lambda path: flip_byte(f"{path}.crc", 33),
    "header block id": lambda path: flip_byte(f"{path}.crc", 10),
    "header length": lambda path: flip_byte(f"{path}.crc", 31),
    "empty checksum file": lambda path: os.truncate(f"{path}.crc", 0),
    "missing checksum file": lambda path: os.unlink(f"{path}.crc"),
}


@pytest.mark.parametrize("corrupt", CORRUPTIONS.values(), ids=CORRUPTIONS)
def test_corruption_is_detected_and_reported(tmp_path, corrupt):
    store, path = create_store_with_block(tmp_path)
    reports = []
    store.add_report_listener(reports.append)
    corrupt(path)
    with pytest.raises(OSError, match="checksum") as caught:
        store.verify_block(BLOCK_ID)
    assert caught.value.errno == errno.EBADMSG
    assert reports[-1].corrupt == BLOCK_ID
    assert path.exists()


def test_missing_block_is_reported_lost(tmp_path):
    store, path = create_store_with_block(tmp_path)
    reports = []
    store.add_report_listener(reports.append)
    path.unlink()
    with pytest.raises(FileNotFoundError):
        store.verify_block(BLOCK_ID)
    assert (reports[-1].lost, store.list_block_ids(), store.get_usage().used) == (BLOCK_ID, [], 0)


INVALID_STREAMS = {
    "truncated": (CONTENT[:CHUNK_BYTES], compute_checksums(CONTENT[:CHUNK_BYTES]), "stream ended"),
    "corrupted in transit": (CONTENT[::-1], compute_checksums(CONTENT), "checksum"),
}


@pytest.mark.parametrize(
    ("data", "checksums", "cause"), INVALID_STREAMS.values(), ids=INVALID_STREAMS
)
def test_invalid_stream_leaves_no_files(tmp_path, data, checksums, cause):
    store, blocks = BlockStore(tmp_path), [Block(id=BLOCK_ID, length=len(CONTENT))]
    with pytest.raises(OSError, match=cause), store.track_incoming(blocks):
        store.receive_blocks(blocks, iter([Packet(data=data, checksums=checksums)]))
    assert list(tmp_path.glob("*/*")) == []


def test_cleanup_removes_only_abandoned_files(tmp_path):
    store = BlockStore(tmp_path)
    old, new = tmp_path / "incoming/old", tmp_path / "incoming/new"
    old.touch()
    new.touch()
    os.utime(old, (0, 0))
    store.remove_abandoned_files()
    assert list(tmp_path.glob("incoming/*")) == [new]
