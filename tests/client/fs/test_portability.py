"""What differs on macOS, tested with its errno numbers and fcntl commands substituted."""

import errno
import os
from types import SimpleNamespace

import pytest

from howdah.client.fs.local import LocalFileSystem
from howdah.common import errors
from howdah.common.blocks.block_file import compute_checksums
from howdah.common.storage import atomic_files
from howdah.datanode.block_store import BlockStore
from howdah.protos.generated.datanode_pb2 import Packet
from howdah.protos.generated.files_pb2 import Block

MACOS_ERRNOS = {
    "ENOENT": 2,
    "EDEADLK": 11,
    "ENOSPC": 28,
    "EAGAIN": 35,
    "ENOTSUP": 45,
    "ECONNABORTED": 53,
    "ECONNRESET": 54,
    "ENOBUFS": 55,
    "ETIMEDOUT": 60,
    "ECONNREFUSED": 61,
    "ELOOP": 62,
    "ENAMETOOLONG": 63,
    "ENOTEMPTY": 66,
    "EDQUOT": 69,
    "ESTALE": 70,
    "ENOLCK": 77,
    "ENOSYS": 78,
    "EOVERFLOW": 84,
    "ECANCELED": 89,
    "EILSEQ": 92,
    "EBADMSG": 94,
    "EPROTO": 100,
}


@pytest.mark.parametrize(("name", "macos_code"), MACOS_ERRNOS.items())
def test_errno_keeps_its_meaning_between_platforms(name, macos_code, monkeypatch):
    wire_code = errors.encode_errno(getattr(errno, name))
    assert errors.decode_errno(wire_code) == getattr(errno, name)
    monkeypatch.setattr(errors, "errno", SimpleNamespace(**MACOS_ERRNOS))
    assert errors.decode_errno(wire_code) == macos_code
    assert errors.encode_errno(macos_code) == wire_code


def test_unlisted_errno_is_not_mistaken_for_another(monkeypatch):
    monkeypatch.setattr(errors, "errno", SimpleNamespace(**MACOS_ERRNOS))
    macos_eprogunavail = 74  # Linux's EBADMSG, which marks a corrupt replica.
    assert errors.encode_errno(macos_eprogunavail) == errors.WIRE_ERRNOS["EPROTO"]


@pytest.fixture
def macos_calls(monkeypatch):
    """The fcntl commands issued, in order."""
    calls = []
    monkeypatch.setattr(atomic_files, "IS_MACOS", True)
    monkeypatch.setattr(
        atomic_files, "fcntl", SimpleNamespace(fcntl=lambda _, command: calls.append(command))
    )
    return calls


def test_local_file_costs_one_cache_flush(macos_calls, tmp_path):
    with LocalFileSystem().create(str(tmp_path / "file")) as writer:
        writer.write(b"data")
    assert macos_calls == [atomic_files.F_BARRIERFSYNC, atomic_files.F_FULLFSYNC]


def test_batch_of_blocks_costs_one_cache_flush(macos_calls, tmp_path):
    store = BlockStore(tmp_path)
    blocks = [Block(id=os.urandom(16), length=1) for _ in range(20)]
    store.receive_blocks(
        blocks, (Packet(data=b"x", checksums=compute_checksums(b"x")) for _ in blocks)
    )
    macos_calls.clear()
    store.finalize_blocks(blocks, store.start_sync(blocks))
    assert macos_calls == [atomic_files.F_BARRIERFSYNC] * 40 + [atomic_files.F_FULLFSYNC]


def test_unsupported_barrier_falls_back_to_cache_flush(macos_calls, tmp_path):
    def run_fcntl(_, command):
        if command == atomic_files.F_BARRIERFSYNC:
            raise OSError(errno.ENOTSUP, "Not supported")
        macos_calls.append(command)

    atomic_files.fcntl.fcntl = run_fcntl
    atomic_files.write_file_atomically(tmp_path / "file", b"data")
    assert macos_calls == [atomic_files.F_FULLFSYNC] * 2
