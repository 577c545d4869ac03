"""`local://` is fsspec's own local file system, so it takes the path that any other URL does."""

import os
import zipfile

import pytest

from support.clusters.gateway import Gateway
from support.clusters.storage import MIB, random_bytes

TREE = {
    "a.txt": b"one\n",
    "sub/b [1].txt": b"two\n",
    "sub/deep/é": random_bytes(MIB + 3),
    "empty": b"",
}


def write_tree(directory, contents):
    for name, content in contents.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(content)
    return directory


def read_tree(directory):
    return {
        str(p.relative_to(directory)): p.read_bytes() for p in directory.rglob("*") if p.is_file()
    }


@pytest.fixture
def distcp(cluster):
    def run(*args, status=0):
        result = cluster.run("hadoop", "distcp", *args, check=False)
        assert result.returncode == status, result.stderr.decode()
        assert b"Traceback" not in result.stderr
        return result.stderr.decode()

    return run


def test_distcp_round_trips_and_updates_tree(distcp, remote_path, tmp_path):
    source, copy = write_tree(tmp_path / "source", TREE), tmp_path / "copy"
    (source / "empty_directory").mkdir()
    assert "Files Copied=4" in distcp(f"local://{source}", remote_path)
    distcp(remote_path, f"local://{copy}")
    assert read_tree(copy) == TREE
    assert (copy / "empty_directory").is_dir()

    # The same length and an older time: only the content differs.
    write_tree(source, {"sub/b [1].txt": b"TWO\n", "new": b"new\n"})
    os.utime(source / "sub/b [1].txt", (0, 0))
    report = distcp("-update", f"file://{source}", remote_path)
    assert "Files Copied=2" in report
    assert "Files Skipped=3" in report
    write_tree(copy, {"extra/x[1]": b"x"})
    assert "Files Deleted=1" in distcp("-update", "-delete", remote_path, f"local://{copy}")
    assert read_tree(copy) == read_tree(source)
    assert not (copy / "extra").exists()


def test_distcp_reads_and_writes_webhdfs(cluster, remote_path, tmp_path):
    gateway = Gateway(cluster)
    url = gateway.url.replace("http://", "webhdfs://") + remote_path
    source, copy = write_tree(tmp_path / "source", TREE), tmp_path / "copy"

    def run_distcp(*args):
        cluster.run("hadoop", "distcp", *args, env={"FSSPEC_WEBHDFS_TOKEN": gateway.token})

    run_distcp(f"file://{source}", f"{url}/out")
    write_tree(source, {"a.txt": b"ONE\n"})
    run_distcp("-update", f"file://{source}", f"{url}/out")
    cluster.run_dfs("-chmod", "600", f"{remote_path}/out/a.txt")
    run_distcp("-p", f"{url}/out", f"{remote_path}/in")
    run_distcp(f"{remote_path}/in", f"file://{copy}")
    assert read_tree(copy) == read_tree(source)
    assert cluster.run_dfs("-stat", "%a", f"{remote_path}/in/a.txt").stdout == b"600\n"


def test_distcp_chooses_targets_as_hadoop_does(distcp, tmp_path):
    one = write_tree(tmp_path / "one", {"x": b"1"})
    two = write_tree(tmp_path / "two", {"y": b"2"})
    for n, (args, expected) in enumerate([
        ([one], {"one/x": b"1", "x": b"old"}),
        ([one / "x"], {"x": b"old"}),
        ([tmp_path / "{one,two}"], {"one/x": b"1", "two/y": b"2", "x": b"old"}),
        (["-update", one, two], {"x": b"1", "y": b"2"}),
        (["-overwrite", one / "x"], {"x": b"1"}),
    ]):  # fmt: skip
        target = write_tree(tmp_path / f"target{n}", {"x": b"old"})
        distcp(*(arg if isinstance(arg, str) else f"file://{arg}" for arg in [*args, target]))
        assert read_tree(target) == expected


def test_distcp_preserves_requested_attributes(cluster, distcp, remote_path, tmp_path):
    source = write_tree(tmp_path / "source", {"x": b"1"})
    (source / "x").chmod(0o600)
    os.utime(source / "x", (5, 5))
    distcp("-ppt", f"file://{source}", remote_path)
    assert cluster.run_dfs("-stat", "%a %Y", f"{remote_path}/x").stdout == b"600 5000\n"


def test_distcp_rejects_archive_entry_outside_target(distcp, tmp_path):
    with zipfile.ZipFile(archive := tmp_path / "a.zip", "w") as file:
        file.writestr("top/good", "good")
        file.writestr("top/../../escaped", "bad")
    target = tmp_path / "deep/er/target"
    assert "outside" in distcp(f"zip://top::file://{archive}", f"file://{target}", status=1)
    assert list(tmp_path.rglob("escaped")) == []


def test_distcp_reports_invalid_arguments(distcp, remote_path, tmp_path):
    one = f"file://{write_tree(tmp_path / 'one', {'x': b'1', 'a:b': b'2'})}"
    two = f"file://{write_tree(tmp_path / 'two', {'x': b'2'})}"
    assert "Did you mean -update?" in distcp("-updaet", one, remote_path, status=255)
    assert "No such file" in distcp(f"{one}/missing", remote_path, status=1)
    assert "Cannot use nowhere://" in distcp("nowhere://a/b", remote_path, status=1)
    assert "Overlaps" in distcp(one, f"{one}/inside", status=1)
    assert "Overlaps" in distcp("-update", "-delete", one, f"file://{tmp_path}", status=1)
    assert "Both" in distcp("-update", one, two, remote_path, status=1)
    report = distcp(one, remote_path, status=1)
    assert "a:b" in report
    assert "Files Copied=1" in report
