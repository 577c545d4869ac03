import os
import time

import pytest

from howdah.client.cli.fs_shell.trash import Trash
from howdah.client.fs.local import LocalFileSystem


@pytest.fixture
def trash(tmp_path):
    return Trash(LocalFileSystem(), str(tmp_path / "home"), retention_seconds=600)


def create_and_trash(trash, path, content="data"):
    path.parent.mkdir(exist_ok=True)
    path.write_text(content)
    return trash.move_to_trash(str(path))


def expire_trash_entries(tmp_path):
    for directory in (tmp_path / "home/.Trash").iterdir():
        os.utime(directory, (time.time() - 601,) * 2)


def read_trash_contents(tmp_path):
    return sorted(path.read_text() for path in tmp_path.glob("home/**/*") if path.is_file())


def test_trash_keeps_files_with_colliding_names(trash, tmp_path):
    create_and_trash(trash, tmp_path / "a", "first")
    create_and_trash(trash, tmp_path / "a", "second")
    create_and_trash(trash, tmp_path / "a" / "b", "below a name that was a file")
    assert read_trash_contents(tmp_path) == ["below a name that was a file", "first", "second"]


def test_trash_deletes_file_only_after_retention_interval(trash, tmp_path):
    create_and_trash(trash, tmp_path / "a", "a")
    expire_trash_entries(tmp_path)
    create_and_trash(trash, tmp_path / "b", "b")
    trash.expunge()
    assert read_trash_contents(tmp_path) == ["a", "b"]
    create_and_trash(trash, tmp_path / "c", "c")
    expire_trash_entries(tmp_path)
    create_and_trash(trash, tmp_path / "d", "d")
    assert read_trash_contents(tmp_path) == ["c", "d"]


def test_trash_rejects_its_own_ancestor(trash, tmp_path):
    with pytest.raises(OSError, match="contains the trash"):
        trash.move_to_trash(str(tmp_path))


def test_rm_moves_to_trash_and_expunge_deletes(dfs, store, files, remote_path):
    trash_options = ("-D", "fs.trash.interval=60")
    current = f"{files.home}/.Trash/Current"
    store("sub/f", b"data")
    store("g")
    status, out, err = dfs(*trash_options, "-rm", "-r", "$D/sub")
    assert (status, out) == (0, "")
    assert err.endswith(f"/sub' to trash at: {files.uri}{current}$D/sub\n")
    assert files.stat(f"{current}{remote_path}/sub/f").length == 4
    assert dfs(*trash_options, "-rm", "-skipTrash", "$D/g") == (0, "Deleted $D/g\n", "")
    dfs(*trash_options, "-expunge")
    assert dfs("-cat", ".Trash/[0-9]*$D/*/*") == (0, "data", "")
    dfs(*trash_options, "-expunge", "-immediate")
    assert dfs("-ls", ".Trash") == (0, "", "")
