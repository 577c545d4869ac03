import errno
import hashlib
import random
import struct
from concurrent.futures import ThreadPoolExecutor

import pytest
from fastcrc import crc32

from howdah.client.fs.base import Attributes
from howdah.client.fs.hdfs import filesystem, lease_renewer
from howdah.common.errors import UsageError
from support.clusters.local import wait_until
from support.clusters.storage import MIB, random_bytes, read_file, write_file

CONTENT = random_bytes(6 * MIB + 70_001)
SIZES = [0, 1, 1000, 65_535, 65_536, 65_537, MIB - 1, MIB, MIB + 1, 2 * MIB + 3]


def append_file(files, path, content):
    with files.append(path) as writer:
        writer.write(content)


def get_block_lengths(files, path):
    return [block.length for block in files.blocks(path).blocks]


def test_boundary_lengths_round_trip(files, remote_path):
    for size in SIZES:
        write_file(files, remote_path, CONTENT[:size], overwrite=True)
        assert read_file(files, remote_path) == CONTENT[:size]
        assert get_block_lengths(files, remote_path) == [
            min(MIB, size - offset) for offset in range(0, size, MIB)
        ]


@pytest.mark.parametrize("block_size", [MIB, 3 * MIB + 512])
def test_random_writes_and_reads_match_content(files, remote_path, block_size):
    rng = random.Random(block_size)
    with files.create(remote_path, attributes=Attributes(block_size=block_size)) as writer:
        written = 0
        while written < len(CONTENT):
            buffer = bytearray(CONTENT[written : written + rng.choice(SIZES)])
            written += writer.write(buffer)
            buffer[:] = bytes(len(buffer))  # The caller may reuse it at once.
    with files.open(remote_path) as reader:
        for _ in range(150):
            if rng.random() < 0.5:
                reader.seek(rng.choice([*SIZES, block_size, rng.randrange(7 * MIB)]))
            start, size = reader.tell(), rng.choice(SIZES)
            assert reader.read(size) == CONTENT[start : start + size]


def test_appends_and_truncates_agree_with_a_model(files, remote_path):
    rng, model = random.Random(1), b""
    write_file(files, remote_path, model)
    for step in range(25):
        if rng.random() < 0.6:
            extra = random_bytes(rng.choice(SIZES), seed=step)
            append_file(files, remote_path, extra)
            model += extra
        else:
            model = model[: rng.choice([*SIZES, len(model)])]
            files.truncate(remote_path, len(model))
        assert read_file(files, remote_path) == model
    with pytest.raises(OSError, match="Cannot truncate"):
        files.truncate(remote_path, len(model) + 1)


def test_append_rewrites_only_short_last_block(storage, remote_path):
    files = storage.create_client(**{"dfs.blocksize": "16m"})
    write_file(files, remote_path, CONTENT)
    for _ in range(3):
        append_file(files, remote_path, b"line\n")
    assert get_block_lengths(files, remote_path) == [len(CONTENT), 15]


def test_second_concurrent_append_is_rejected(files, remote_path):
    write_file(files, remote_path, b"a")
    first, second = files.append(remote_path), files.append(remote_path)
    first.write(b"b")
    second.write(b"c")
    first.close()
    with pytest.raises(OSError, match=remote_path) as caught:
        second.close()
    assert (caught.value.errno, read_file(files, remote_path)) == (errno.EBUSY, b"ab")


def test_aborted_file_is_invisible_and_leaves_no_blocks(storage, files, remote_path):
    before = set(storage.list_files("blocks"))
    writer = files.create(remote_path)
    writer.write(CONTENT)
    assert files.find(remote_path) is None
    writer.abort()
    assert files.find(remote_path) is None
    wait_until(lambda: not storage.list_files("incoming"))
    wait_until(lambda: set(storage.list_files("blocks")) <= before)


def test_open_file_is_readable_after_deletion(storage, files, remote_path):
    write_file(files, remote_path, CONTENT)
    write_file(files, f"{remote_path}-unread", b"x")
    block, unread = (
        files.blocks(path).blocks[-1] for path in (remote_path, f"{remote_path}-unread")
    )
    with files.open(remote_path) as reader:
        files.remove(remote_path)
        files.remove(f"{remote_path}-unread")
        wait_until(lambda: not storage.find_replica_files(unread))
        assert reader.read() == CONTENT
    wait_until(lambda: not storage.find_replica_files(block))


def test_only_referenced_leases_are_renewed(storage, remote_path, monkeypatch):
    monkeypatch.setattr(lease_renewer, "RENEW_SECONDS", 0.01)
    files, renewed = storage.create_client(), []
    monkeypatch.setattr(files.stub, "RenewLeases", lambda ids, *_, **__: renewed.append(ids.ids))
    writers = [files.create(remote_path), files.create(remote_path)]
    wait_until(lambda: renewed and len(renewed[-1]) == 2)
    writers.pop()  # Dropped, and never closed.
    wait_until(lambda: len(renewed[-1]) == 1)


def test_invalid_operations_raise_standard_errors(files, remote_path):
    files.mkdir(remote_path)
    write_file(files, f"{remote_path}/f", b"x")
    for error_type, attempt in [
        (FileExistsError, lambda: files.create(f"{remote_path}/f")),
        (FileNotFoundError, lambda: files.create(f"{remote_path}/no/f")),
        (FileNotFoundError, lambda: files.open(f"{remote_path}/no")),
        (FileNotFoundError, lambda: files.append(f"{remote_path}/no")),
        (IsADirectoryError, lambda: files.open(remote_path)),
        (NotADirectoryError, lambda: list(files.listdir(f"{remote_path}/f"))),
        (PermissionError, lambda: files.as_user("stranger").append(f"{remote_path}/f")),
        (UsageError, lambda: files.stat("/not-utf-8-\udcff")),
    ]:
        with pytest.raises(error_type):
            attempt()


def test_umask_applies_to_new_entries(storage, remote_path):
    files = storage.create_client(**{"fs.permissions.umask-mode": "077"})
    files.mkdir(remote_path)
    write_file(files, f"{remote_path}/f", b"private")
    assert (files.stat(remote_path).mode, files.stat(f"{remote_path}/f").mode) == (0o700, 0o600)


def test_batch_edits_isolate_failures(files, remote_path):
    errors = files.mkdir_each(
        [remote_path, f"{remote_path}/a", f"{remote_path}/no/b", f"{remote_path}/a/c"]
    )
    assert {path: type(e) for path, e in errors.items()} == {
        f"{remote_path}/no/b": FileNotFoundError
    }
    assert files.set_attributes_each({f"{remote_path}/a": Attributes(mode=0o700)}) == {}
    assert list(files.remove_each([f"{remote_path}/a", f"{remote_path}/a/c"])) == [
        f"{remote_path}/a"
    ]
    assert (files.stat(f"{remote_path}/a").mode, files.find(f"{remote_path}/a/c")) == (0o700, None)


def test_batch_opener_spans_pages_and_isolates_missing_file(files, remote_path, monkeypatch):
    monkeypatch.setattr(filesystem, "PAGE_FILES", 3)
    names = [f"{remote_path}/{n}" for n in range(8)]
    for name in names:
        write_file(files, name, name.encode(), parents=True)
    files.remove(missing := names[4])
    with files.create_batch_opener(names) as open_file:
        for name in names:
            if name == missing:
                with pytest.raises(FileNotFoundError):
                    open_file(name)
            else:
                assert open_file(name).read() == name.encode()


def test_client_is_thread_safe(files, remote_path):
    def check_round_trip(n):
        content = CONTENT[n : n + SIZES[n % len(SIZES)]]
        write_file(files, f"{remote_path}/{n}", content, parents=True)
        return read_file(files, f"{remote_path}/{n}") == content

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(check_round_trip, range(40)))


def test_job_reads_pinned_input_and_commits_only_successful_attempts(files, remote_path):
    job = f"job_1_{random.randrange(10**9)}"
    write_file(files, remote_path, CONTENT)
    (pinned,) = files.pin_files(job, [files.stat(remote_path)])
    files.remove(remote_path)
    del pinned.blocks[:2]
    pinned.first_block_offset = 2 * MIB
    with files.open_pinned(pinned) as reader:
        reader.seek(2 * MIB + 1)
        assert reader.read() == CONTENT[2 * MIB + 1 :]
    for attempt in ("succeeded", "killed"):
        write_file(files, f"{files.get_staging_path(job, attempt)}/part-00000", attempt.encode())
    files.commit_job(job, remote_path, ["succeeded"], True)
    assert job in files.list_leased_jobs()
    files.release_job(job)
    assert job not in files.list_leased_jobs()
    assert [status.name for status in files.listdir(remote_path)] == ["_SUCCESS", "part-00000"]
    assert read_file(files, f"{remote_path}/part-00000") == b"succeeded"


def test_checksums_match_hadoop(storage, remote_path):
    files, content = storage.create_client(), CONTENT[: 2 * MIB + 700]
    write_file(files, remote_path, b"")
    empty = files.checksum(remote_path)
    assert empty.algorithm == "MD5-of-0MD5-of-0CRC32"
    assert empty.value.hex() == "0" * 24 + "70bc8f4b72a86921468bf8e8441dce51"

    append_file(files, remote_path, content)
    crcs = b"".join(
        crc32.iscsi(content[offset : offset + 512]).to_bytes(4)
        for offset in range(0, len(content), 512)
    )
    block_digests = b"".join(
        hashlib.md5(crcs[offset : offset + 8192]).digest() for offset in (0, 8192, 16384)
    )
    value = struct.pack(">IQ", 512, 2048) + hashlib.md5(block_digests + bytes(16)).digest()
    assert files.checksum(remote_path) == ("MD5-of-2048MD5-of-512CRC32C", value)
    assert files.checksum(remote_path, True) == (
        "COMPOSITE-CRC32C",
        crc32.iscsi(content).to_bytes(4),
    )
