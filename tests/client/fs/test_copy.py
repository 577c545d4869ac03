import io
import os
import threading

import pytest

from howdah.client.fs.copy import FileTransfer, copy_files, copy_stream
from howdah.client.fs.local import LocalFileSystem
from support.clusters.storage import MIB, random_bytes, read_file, write_file

LOCAL = LocalFileSystem()


def list_transfers(fs, directory, target):
    return [
        FileTransfer(status, f"{target}/{status.name}") for status in fs.listdir(str(directory))
    ]


def test_copy_files_round_trips_directory(files, remote_path, tmp_path):
    contents = {f"f{n}": random_bytes(n * 7, seed=n) for n in range(120)} | {
        "large": random_bytes(2 * MIB + 1)
    }
    for name, content in contents.items():
        (tmp_path / name).write_bytes(content)
    files.mkdir(remote_path)
    progress_counts = []
    assert (
        copy_files(
            LOCAL,
            files,
            list_transfers(LOCAL, tmp_path, remote_path),
            progress=progress_counts.append,
        )
        == []
    )
    assert sum(progress_counts) == sum(map(len, contents.values()))
    (download_directory := tmp_path / "back").mkdir()
    assert copy_files(files, LOCAL, list_transfers(files, remote_path, download_directory)) == []
    assert {path.name: path.read_bytes() for path in download_directory.iterdir()} == contents


def test_batch_copy_isolates_failed_files(files, remote_path, tmp_path):
    for name in ("a", "b:c", "exists", "gone", "y", "z"):
        (tmp_path / name).write_text(name)
    write_file(files, f"{remote_path}/exists", b"old", parents=True)
    transfers = list_transfers(LOCAL, tmp_path, remote_path)
    transfers.append(transfers[-1]._replace(target=f"{remote_path}/a"))
    (tmp_path / "gone").unlink()
    failures = [
        (transfer.source.name, type(e)) for transfer, e in copy_files(LOCAL, files, transfers)
    ]
    assert failures == [
        ("b:c", OSError),
        ("exists", FileExistsError),
        ("gone", FileNotFoundError),
        ("z", FileExistsError),
    ]
    stored = {status.name: read_file(files, status.path) for status in files.listdir(remote_path)}
    assert stored == {"a": b"a", "exists": b"old", "y": b"y", "z": b"z"}


def test_copy_reads_past_reported_length(files, remote_path, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    content = random_bytes(MIB + 5)
    threading.Thread(target=pipe.write_bytes, args=[content], daemon=True).start()
    assert copy_files(LOCAL, files, [FileTransfer(LOCAL.stat(str(pipe)), remote_path)]) == []
    assert read_file(files, remote_path) == content


def test_interrupted_copy_leaves_no_partial_file(files, remote_path, tmp_path):
    for n in range(6):
        write_file(files, f"{remote_path}/{n}", random_bytes(2 * MIB), parents=True)

    def raise_interrupt(count):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        copy_files(
            files,
            LOCAL,
            list_transfers(files, remote_path, tmp_path),
            progress=raise_interrupt,
            thread_count=3,
        )
    assert list(tmp_path.iterdir()) == []


def test_copy_stream_waits_on_empty_non_blocking_pipe():
    read_fd, write_fd = os.pipe()
    os.set_blocking(read_fd, False)
    threading.Timer(0.05, lambda: (os.write(write_fd, b"late"), os.close(write_fd))).start()
    received = bytearray()
    with io.FileIO(read_fd) as pipe:
        copy_stream(pipe, received.extend)
    assert received == b"late"
