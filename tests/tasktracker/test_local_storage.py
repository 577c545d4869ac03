"""Tree removal, zip extraction and the default home, without a cluster."""

import io
import os
import stat
import sys
import zipfile

import pytest

from howdah.common.cluster import home
from howdah.common.storage.trees import remove_tree
from howdah.tasktracker.errors import InvalidArchiveError
from howdah.tasktracker.local_storage import archives


def test_remove_tree_handles_depth_and_permissions_without_following_links(tmp_path):
    (tmp_path / "outside").mkdir()
    (tmp_path / "outside" / "file").touch()
    (tmp_path / "tree").mkdir()
    descriptor = os.open(tmp_path / "tree", os.O_RDONLY)
    for depth in range(1500):  # Past the recursion limit and PATH_MAX.
        os.mkdir("child", dir_fd=descriptor)
        os.symlink(tmp_path / "outside", "link", dir_fd=descriptor)
        child = os.open("child", os.O_RDONLY, dir_fd=descriptor)
        os.fchmod(descriptor, (0o000, 0o500, 0o300, 0o600)[depth % 4])
        os.close(descriptor)
        descriptor = child
    os.close(descriptor)
    remove_tree(tmp_path / "tree")
    assert os.listdir(tmp_path) == ["outside"]
    assert os.listdir(tmp_path / "outside") == ["file"]


def extract_zip(target, members):
    """Each of `members` is `NAME -> LINK_TARGET`, or the name of a file that contains its name."""
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for member in members:
            name, _, link_target = member.partition(" -> ")
            info = zipfile.ZipInfo(name)
            info.external_attr = (stat.S_IFLNK if link_target else stat.S_IFREG) << 16
            archive.writestr(info, link_target or name)
    archives.extract_archive(buffer, "a.zip", target)


def test_zip_symlinks_are_restored(tmp_path):
    extract_zip(tmp_path / "env", ["lib64 -> lib", "lib/m.py", "bin/sh -> /bin/sh"])
    assert (tmp_path / "env/lib64/m.py").read_text() == "lib/m.py"
    assert os.readlink(tmp_path / "env/bin/sh") == "/bin/sh"


@pytest.mark.parametrize(
    "members",
    [
        ["link -> ../outside", "link/file"],
        ["link/file", "link -> ../outside"],
        ["link -> ../outside", "link/inner -> anywhere"],
        ["link -> ../outside/file", "./link"],
        ["../outside/link -> anywhere"],
        ["/ -> ../outside", "file", "file/inner -> anywhere"],
        ["link -> " + "x" * 5000],
    ],
    ids=range(7),
)
def test_zip_cannot_write_through_symlink(tmp_path, members):
    (tmp_path / "outside").mkdir()
    with pytest.raises(InvalidArchiveError):
        extract_zip(tmp_path / "target", members)
    assert os.listdir(tmp_path / "outside") == []


def test_default_macos_home_has_no_space_unless_it_exists(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("HOWDAH_HOME", raising=False)
    monkeypatch.delenv("XDG_DATA_HOME", raising=False)
    monkeypatch.setattr(sys, "platform", "darwin")
    assert home.get_home_directory() == tmp_path / ".local/share/howdah"
    (existing := tmp_path / "Library/Application Support/howdah").mkdir(parents=True)
    assert home.get_home_directory() == existing
