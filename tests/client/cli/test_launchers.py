import sys
from pathlib import Path

import pytest

from howdah.client.cli.entry_point import LAUNCHERS
from howdah.client.cli.launchers import HDFS, MAPRED


@pytest.fixture
def run(private_cluster):
    """None of these commands needs a cluster, and none may start one."""

    def run(*args, **options):
        result = private_cluster.run(*args, check=False, **options)
        return result.returncode, result.stdout.decode(), result.stderr.decode()

    yield run
    assert not private_cluster.list_daemons()


def test_version_prints_hadoop_version_first(run):
    status, out, _ = run("hadoop", "version")
    assert (status, out.splitlines()[0]) == (0, "Hadoop 3.5.0")
    assert out.splitlines()[1].startswith("Howdah ")


def test_every_command_has_help_with_an_example(run):
    lines = ["hadoop", "hdfs", "mapred", "hs", "hdfs dfs -rm", "hadoop jar"]
    for launcher, commands in (("hdfs", HDFS), ("mapred", MAPRED)):
        lines += [f"{launcher} {name}" for name in commands if name != "version"]
    for line in lines:
        status, out, err = run(*line.split(), "--help")
        assert (status, err) == (0, ""), line
        assert "example" in out.lower(), line


def test_usage_error_prints_hint(run):
    for line, expected, hint in [
        ("hdfs dsf", 1, "Did you mean dfs?"),
        ("hdfs fs -ls", 1, "`hdfs dfs` or `hadoop fs`"),
        ("hdfs dfs -copyfromlocal a", 255, "Did you mean -copyFromLocal?"),
        ("hdfs dfs -help nope", 255, "nope: Unknown command"),
        ("hdfs dfs -D novalue -ls", 255, "NAME=VALUE"),
        ("hadoop jar wordcount.jar WordCount in out", 1, "Java jobs are not supported"),
        ("hadoop --config /no/such fs -ls", 1, "Cannot find configuration directory"),
        ("hdfs --daemon start namenode", 1, "howdah start"),
    ]:
        status, out, err = run(*line.split())
        assert (status, out) == (expected, ""), line
        assert hint in err


def test_getconf_resolves_deprecated_and_current_keys(run, tmp_path):
    (tmp_path / "hadoop-site.xml").write_text(
        "<configuration><property><name>dfs.block.size</name><value>2m</value></property>"
        "</configuration>"
    )
    getconf = ("hdfs", "--config", tmp_path, "getconf", "-confKey")
    assert run(*getconf, "dfs.blocksize") == (0, "2m\n", "")
    assert run(*getconf, "dfs.replication") == (0, "3\n", "")
    assert run(*getconf, "fs.default.name") == (0, "hdfs://localhost:8020\n", "")
    assert run(*getconf, "nope") == (255, "", "Configuration nope is missing.\n")


def test_local_files_need_no_cluster(run, tmp_path):
    (directory := tmp_path / "[odd]").mkdir()
    (directory / "f").write_text("data")
    assert run("hadoop", "fs", "-fs", "file:///", "-ls", "-C", "*", cwd=directory) == (0, "f\n", "")


def test_importing_the_library_loads_nothing_else(run):
    code = "import sys; old = {*sys.modules}; import howdah; print(*{*sys.modules} - old)"
    assert run(sys.executable, "-c", code) == (0, "howdah\n", "")


def test_deferred_modules_are_imported_on_first_use(run):
    code = """
import sys
from howdah.client.cli.deferred_imports import RARELY_USED_MODULES, defer_imports
with defer_imports():
    import asyncio, grpc, howdah.client.cli.mapred.streaming
print([name for name in RARELY_USED_MODULES if name in sys.modules])
print(asyncio.run(asyncio.sleep(0, "done")), grpc.aio.Channel.__name__)
"""
    assert run(sys.executable, "-c", code) == (0, "[]\ndone Channel\n", "")


@pytest.mark.parametrize("name", ["two\nlines", "caf\udce9", "x" * 256])
def test_invalid_user_name_is_rejected(run, name):
    status, _, err = run("hdfs", "dfs", "-ls", "/", env={"HADOOP_USER_NAME": name})
    assert (status, len(err.splitlines())) == (1, 1)
    assert "cannot be a user" in err


def test_commands_run_in_deleted_working_directory(private_cluster, tmp_path):
    (removed_directory := tmp_path / "gone").mkdir()
    script = 'rmdir "$PWD"; echo kept | hdfs dfs -put - /f; hdfs dfs -cat /f; howdah doctor >&2'
    assert private_cluster.run("sh", "-ec", script, cwd=removed_directory).stdout == b"kept\n"


@pytest.mark.parametrize("name", LAUNCHERS)
def test_linked_launcher_ignores_python_variables(run, tmp_path, name):
    (tmp_path / "encodings").mkdir()
    (tmp_path / "encodings/__init__.py").write_text('print "Python 2"')
    (tmp_path / "absolute link").symlink_to(Path(sys.executable).with_name(name))
    (tmp_path / name).symlink_to("absolute link")
    env = {"PYTHONPATH": str(tmp_path), "PYTHONHOME": str(tmp_path), "PATH": str(tmp_path)}
    status, output, errors = run(str(tmp_path / name), "--help", env=env)
    assert (status, errors) == (0, "")
    assert "usage" in output.lower()
