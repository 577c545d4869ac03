import os
import stat

import pytest

from howdah.client.fs.base import Attributes
from howdah.client.fs.glob import walk
from howdah.client.fs.local import LocalFileSystem
from howdah.common.errors import HowdahError

fs = LocalFileSystem()


def test_new_file_is_visible_only_after_close(tmp_path):
    path = tmp_path / "new" / "f"
    with fs.create(str(path), parents=True, attributes=Attributes(0o640, mtime_ms=5000)) as writer:
        writer.write(b"data")
        assert not path.exists()
    assert list(path.parent.iterdir()) == [path]
    status = fs.stat(str(path))
    assert (path.read_bytes(), status.mode, status.mtime_ms) == (b"data", 0o640, 5000)


@pytest.mark.parametrize("open_writer", [lambda path: fs.create(path, overwrite=True), fs.append])
def test_aborted_write_keeps_old_content(tmp_path, open_writer):
    (path := tmp_path / "f").write_bytes(b"old")
    writer = open_writer(str(path))
    writer.write(b"new")
    writer.abort()
    assert (list(tmp_path.iterdir()), path.read_bytes()) == ([path], b"old")


def test_concurrently_created_file_is_not_overwritten(tmp_path):
    writer = fs.create(str(path := tmp_path / "f"))
    path.write_bytes(b"theirs")
    with pytest.raises(FileExistsError):
        writer.close()
    assert (list(tmp_path.iterdir()), path.read_bytes()) == ([path], b"theirs")


def test_overwrite_preserves_symlink_and_mode(tmp_path):
    (real := tmp_path / "real").touch(0o600)
    (link := tmp_path / "link").symlink_to(real)
    with fs.create(str(link), overwrite=True) as writer:
        writer.write(b"new")
    assert link.is_symlink()
    assert (real.read_bytes(), stat.S_IMODE(real.stat().st_mode)) == (b"new", 0o600)


def test_overwrite_writes_to_fifo_in_place(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        with fs.create(str(pipe), overwrite=True) as writer:
            writer.write(b"data")
        assert reader.read() == b"data"
    assert pipe.is_fifo()


@pytest.mark.parametrize(
    "change", [lambda path: os.utime(path, (1, 1)), lambda p: p.write_text("")]
)
def test_open_pinned_rejects_modified_file(tmp_path, change):
    (path := tmp_path / "a b%20").write_text("data")
    [pinned] = fs.pin_files("job_1", [fs.stat(str(path))])
    with fs.open_pinned(pinned) as reader:
        assert reader.read() == b"data"
    change(path)
    with pytest.raises(HowdahError, match="has changed since"):
        fs.open_pinned(pinned)


def test_walk_rejects_symlink_cycle(tmp_path):
    for name, other in ("ab", "ba"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "next").symlink_to(f"../{other}")
    with pytest.raises(OSError, match="symbolic link to its ancestor"):
        list(walk(fs, str(tmp_path)))


def test_remove_does_not_follow_symlink(tmp_path):
    (kept := tmp_path / "real" / "f").parent.mkdir()
    kept.touch()
    (link := tmp_path / "link").symlink_to("real")
    fs.remove(str(link), recursive=True)
    assert kept.exists()
    assert not link.is_symlink()
