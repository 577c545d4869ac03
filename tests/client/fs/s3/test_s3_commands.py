"""`hadoop fs`, distcp and the Python API on a bucket."""

import os

import pytest

from howdah.client.cli.fs_shell import main as fs_shell
from howdah.client.cli.mapred import distcp
from howdah.client.connection import Connection
from howdah.common.conf.properties import Properties
from support.fixtures.jobs import write_files
from support.fixtures.s3_proxy import FaultyProxy

ODD_OBJECTS = {"d//f": b"1", "d/a b[1]": b"2", "d/both": b"3", "d/both/g": b"4", "d/m/h": b"5"}
MARKERS = dict.fromkeys(["d/", "d/empty/", "d/m"], b"")


@pytest.fixture
def run_main(capfd, monkeypatch, tmp_path):
    """Return a function that runs a command in this process, which imports botocore only once."""
    monkeypatch.setenv("HOWDAH_HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)

    def run_command(module, bucket, *args, status=0, properties=None):
        """Return stdout, or stderr if `status` is not 0. In `args`, @ is the bucket's URI."""
        argv = [*bucket.build_options(properties), *(a.replace("@", bucket.uri) for a in args)]
        actual_status = module.main(argv)
        stdout, stderr = capfd.readouterr()
        assert actual_status == status, stderr
        return (stderr if status else stdout).replace(bucket.uri, "@")

    return run_command


def read_tree(root):
    return {str(p.relative_to(root)): p.read_bytes() for p in root.rglob("*") if p.is_file()}


def test_shell_copies_lists_moves_and_removes(run_main, bucket, tmp_path):
    def run_fs(*args):
        return run_main(fs_shell, bucket, *args)

    write_files(tmp_path, {"tree/a": "one\n", "tree/sub/b": "two\n"})
    run_fs("-put", "-p", "tree", "@/new/parent/tree")
    run_fs("-put", "tree/a", "@/directory/")
    assert bucket.list_keys() == ["directory/a", "new/parent/tree/a", "new/parent/tree/sub/b"]
    run_fs("-mv", "@/new/parent/tree", "@/t")
    run_fs("-cp", "@/t/a", "@/t/c")
    run_fs("-mkdir", "@/t/empty")
    run_fs("-touchz", "@/t/z")
    run_fs("-touch", "@/t/a", "@/t/y")
    assert run_fs("-ls", "-C", "@/t").split() == [
        f"@/t/{n}" for n in ["a", "c", "empty", "sub", "y", "z"]
    ]
    assert run_fs("-ls", "@/").startswith("Found 3 items\ndrwxrwxrwx")
    assert run_fs("-cat", "@/t/{a,c}", "@/*/sub/b") == "one\none\ntwo\n"
    assert [run_fs(name, "@/t/a") for name in ("-head", "-tail", "-text")] == ["one\n"] * 3
    assert run_fs("-du", "-s", "@/t").split() == ["12", "12", "@/t"]
    assert run_fs("-count", "@/t").split() == ["3", "5", "12", "@/t"]
    assert run_fs("-stat", "%b %F", "@/t/a") == "4 regular file\n"
    assert run_fs("-find", "@/t", "-name", "b") == "@/t/sub/b\n"
    assert run_fs("-checksum", "@/t/a").split() == ["@/t/a", "NONE"]
    run_fs("-test", "-d", "@/t/empty")
    run_fs("-getmerge", "@/t", "merged")
    run_fs("-get", "@/t/sub", "fetched")
    assert (tmp_path / "merged").read_text() == "one\none\n"
    assert read_tree(tmp_path / "fetched") == {"b": b"two\n"}
    run_fs("-rmdir", "@/t/empty")
    run_fs("-rm", "@/t/sub/b")
    run_fs("-test", "-d", "@/t/sub")
    run_fs("-rm", "-r", "@/*")
    assert bucket.list_keys() == []


SHELL_ERRORS = {
    "-chmod 600 @/d/f": "cannot set permissions, owners or replication",
    "-chown ann @/d/f": "cannot set permissions, owners or replication",
    "-setrep 2 @/d/f": "cannot set permissions, owners or replication",
    "-touch -t 20200101:000000 @/d/f": "cannot set a time other than the current one",
    "-truncate 0 @/d/f": "cannot truncate an object",
    "-appendToFile /dev/null @/d/f": "cannot append to an object",
    "-df @/": "cannot report its capacity",
    "-put /dev/null @/d/f": "`@/d/f': File exists",
    "-mkdir @/d/f/g": "Is not a directory",
    "-rmdir @/d": "Directory is not empty",
    "-rm -r @/": "The root cannot be deleted",
    "-mv @/d @/d/e": "is a subdirectory of itself",
    "-cat @/none": "`@/none': No such file or directory",
    "-ls @-mistyped/": "-mistyped does not exist",
    "-mkdir -p @-mistyped/d": "-mistyped does not exist",
}


@pytest.mark.parametrize(("command", "message"), SHELL_ERRORS.items(), ids=SHELL_ERRORS)
def test_shell_error_names_cause_and_changes_nothing(run_main, bucket, command, message):
    bucket.put_objects({"d/f": b"data"})
    assert message in run_main(fs_shell, bucket, *command.split(), status=1)
    assert bucket.read_objects() == {"d/f": b"data"}


def test_trash_keeps_objects_until_they_expire(run_main, bucket):
    bucket.put_objects({"d/f": b"data"})
    properties = {"fs.trash.interval": "60", "fs.defaultFS": bucket.uri}
    for args in (["-rm", "-r", "/d"], ["-expunge"], ["-expunge"]):
        run_main(fs_shell, bucket, *args, properties=properties)
    [key] = [key for key in bucket.list_keys() if not key.endswith("/")]
    assert "/.Trash/" in key
    assert key.endswith("/d/f")


def test_shell_reads_keys_that_are_not_paths(run_main, moto_bucket, tmp_path):
    moto_bucket.put_objects(ODD_OBJECTS | MARKERS)
    assert run_main(fs_shell, moto_bucket, "-cat", "@/d//f", "@/d/both", "@/d/both/g") == "134"
    assert run_main(fs_shell, moto_bucket, "-ls", "-C", "@/d/both/") == "@/d/both/g\n"
    assert "@/d//f" in run_main(fs_shell, moto_bucket, "-ls", "-R", "-C", "@/").splitlines()
    assert "both" in run_main(fs_shell, moto_bucket, "-get", "@/d", "copy", status=1)
    assert read_tree(tmp_path / "copy") == {"f": b"1", "a b[1]": b"2", "both/g": b"4", "m/h": b"5"}


def test_distcp_mirrors_odd_keys_between_buckets(run_main, moto_bucket):
    target = type(moto_bucket)(moto_bucket.server)
    moto_bucket.put_objects(ODD_OBJECTS | MARKERS)
    stale_keys = ["d//f", "d//old", "x", "x/y", "d/m", "d/a b[1]/z", "marker/", "/leading"]
    target.put_objects(dict.fromkeys(stale_keys, b"9"))
    for _ in range(2):
        args = ("-update", "-delete", "@", f"s3://{target.name}/")
        run_main(distcp, moto_bucket, *args, properties={"fs.s3a.paging.maximum": "2"})
        assert target.read_objects() == ODD_OBJECTS | {"d/empty/": b""}


def test_distcp_syncs_bucket_with_local_tree(run_main, moto_bucket, tmp_path):
    moto_bucket.put_objects(ODD_OBJECTS | MARKERS)
    message = run_main(distcp, moto_bucket, "-update", "@/d", f"file://{tmp_path}/t", status=1)
    assert "both: Is a directory" in message
    local_files = {"f": b"1", "a b[1]": b"2", "both/g": b"4", "m/h": b"5"}
    assert read_tree(tmp_path / "t") == local_files
    (tmp_path / "t/m/h").write_bytes(b"6")
    run_main(distcp, moto_bucket, "-update", "-delete", f"file://{tmp_path}/t", "@/d")
    objects = {key: content for key, content in moto_bucket.read_objects("d/").items() if content}
    assert objects == local_files | {"m/h": b"6"}


def test_dot_components_cannot_leave_local_target(run_main, moto_bucket, tmp_path):
    moto_bucket.put_objects({"d/../../escaped": b"1"})
    run_main(distcp, moto_bucket, "@/d", f"file://{tmp_path}/a/b/t")
    assert read_tree(tmp_path) == {"a/b/t/escaped": b"1"}


def test_distcp_update_downloads_no_unchanged_object(run_main, bucket, tmp_path):
    write_files(tmp_path, {"t/f": "data"})
    bucket.put_objects({"f": b"data"})
    with FaultyProxy(bucket.server) as proxy:
        run_main(
            distcp, bucket, "-update", f"file://{tmp_path}/t", "@", properties=proxy.properties
        )
    assert proxy.requests
    assert all("list-type" in request for request in proxy.requests)


def test_distcp_creates_no_bucket(cluster, bucket, tmp_path):
    write_files(tmp_path, {"f": "data"})
    args = ("hadoop", "distcp", f"file://{tmp_path}/f", f"s3://{bucket.name}x/f")
    result = cluster.run(*args, env=bucket.env, check=False)
    assert result.returncode == 1
    assert f"The bucket {bucket.name}x does not exist" in result.stderr.decode()
    assert f"{bucket.name}x" not in [b["Name"] for b in bucket.client.list_buckets()["Buckets"]]


def test_python_job_uses_its_own_properties(cluster, moto_bucket, monkeypatch):
    monkeypatch.setenv("HOWDAH_HOME", os.fspath(cluster.home))
    moto_bucket.put_objects(ODD_OBJECTS | MARKERS | {"extra": b"x\n"})
    with Connection(Properties()) as connection:
        job = connection.jobs.run(
            input=f"s3://{moto_bucket.name}/d",
            output=f"{moto_bucket.uri}/out",
            files=[f"{moto_bucket.uri}/extra"],
            mapper="cat",
            reducer="cat - extra",
            properties=moto_bucket.properties | {"mapred.input.dir.recursive": True},
        )
        assert [key for key, _ in job.records()] == [*"12345x"]
