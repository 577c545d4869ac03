"""Jobs with Python requirements, and the reuse of large shipped files, on real clusters."""

import os
import re
import shutil
import sys
import uuid

import pytest

import howdah
from howdah.common.errors import UsageError
from howdah.common.python_interpreter import probe_interpreter
from howdah.protos.generated.job_pb2 import CacheFile, PythonEnvironment
from howdah.tasktracker.local_storage import python_environment
from support.clusters.local import wait_until
from support.clusters.remote import RemoteCluster, find_free_ports
from support.fixtures.install import find_python
from support.fixtures.jobs import JOB_ID, build_local_path_options, read_output
from support.fixtures.wheels import build_offline_environment, build_script, write_wheel

MRJOB_SCRIPT = """
from mrjob.job import MRJob

class Job(MRJob):
    def mapper(self, _, line):
        import alpha
        yield line, alpha.VALUE

    def reducer(self, key, values):
        import alpha
        yield key, [*values, alpha.VALUE]

Job.run()
"""


@pytest.fixture
def client_environment(tmp_path):
    """Variables for a client that finds `alpha` 1.0 and 2.0. It also writes the job's input."""
    write_wheel(tmp_path / "wheels", "alpha", "1.0")
    write_wheel(tmp_path / "wheels", "alpha", "2.0")
    (tmp_path / "in").write_text("x\n")
    (tmp_path / "r.txt").write_text("alpha\n")
    return build_offline_environment(tmp_path) | {"UV_FIND_LINKS": str(tmp_path / "wheels")}


@pytest.fixture
def run_job(tmp_path, client_environment):
    """Run a job on a cluster, and return the tokens of its output."""

    def run_streaming(cluster, *args, **variables):
        shutil.rmtree(tmp_path / "out", ignore_errors=True)
        paths = build_local_path_options(tmp_path)
        cluster.run_streaming(*paths, *args, cwd=tmp_path, env=client_environment | variables)
        return read_output(tmp_path).split()

    return run_streaming


def test_all_roles_and_command_forms_use_requirements(cluster, run_job, tmp_path):
    (tmp_path / "m.py").write_text(build_script("alpha"))
    (tmp_path / "c.py").write_text(build_script("alpha", first_line=f"#!{sys.executable} -u"))
    commands = ("-mapper", "python3 m.py", "-combiner", "./c.py", "-reducer", "alpha-cat")
    output = run_job(cluster, "-requirements", "r.txt", *commands, "-cmdenv", f"PATH={os.defpath}")
    assert output == ["x", *["alpha2.0"] * 3]


def test_scripts_have_separate_environments(three_worker_cluster, run_job, tmp_path):
    first_line = "#!/usr/bin/env -S uv run --script"
    (tmp_path / "m").write_text(build_script("alpha", "alpha==1", first_line=first_line))
    (tmp_path / "r.py").write_text(build_script("alpha", "alpha==2"), newline="\r\n")
    commands = ("-mapper", "./m", "-file", "r.py", "-reducer", "sh -c 'cat | python r.py'")
    assert run_job(three_worker_cluster, *commands) == ["x", "alpha1.0", "alpha2.0"]


def test_python_api_takes_requirements(cluster, client_environment, tmp_path, monkeypatch):
    for name, value in (client_environment | {"HOWDAH_HOME": str(cluster.home)}).items():
        monkeypatch.setenv(name, value)
    paths = {"input": f"file://{tmp_path}/in", "output": f"file://{tmp_path}/out"}
    with howdah.connect() as connection:
        with pytest.raises(UsageError, match="a file's path"):
            connection.jobs.run(**paths, requirements=["alpha"])
        connection.jobs.run(**paths, mapper="alpha-cat", requirements=tmp_path / "r.txt")
    assert read_output(tmp_path).split() == ["x", "alpha2.0"]


@pytest.mark.parametrize("path", ["alpha.__file__", "alpha.__cached__"])
def test_task_cannot_corrupt_environment(cluster, run_job, tmp_path, path):
    (tmp_path / "m.py").write_text(
        f"import os, alpha\nalpha.main()\nos.chmod({path}, 0o755)\n"
        f"with open({path}, 'r+b') as file:\n    file.seek(20)\n    file.write(b'\\0' * 9)\n"
    )
    for mapper in ("m.py", "alpha-cat"):
        assert run_job(cluster, "-requirements", "r.txt", "-mapper", mapper) == ["x", "alpha2.0"]


def test_installation_does_not_count_toward_memory_limit(cluster, run_job, tmp_path):
    # Compiling this module takes over 100 MiB.
    write_wheel(tmp_path / "wheels", "alpha", "3.0", source="x = [1]\n" * 60_000)
    limits = ("-D", "mapreduce.map.memory.mb=64", "-D", "mapreduce.map.maxattempts=1")
    assert run_job(cluster, *limits, "-requirements", "r.txt", "-mapper", "cat") == ["x"]


def test_replay_has_environment(cluster, client_environment, tmp_path):
    (tmp_path / "m.py").write_text(f"#!{sys.executable}\nimport alpha\nalpha.main()\nexit(3)")
    args = (*build_local_path_options(tmp_path), "-requirements", "r.txt", "-mapper", "./m.py")
    args += ("-D", "mapreduce.map.maxattempts=1")
    job = cluster.run_streaming(*args, cwd=tmp_path, env=client_environment, check=False)
    replay = cluster.run("howdah", "replay", re.search(JOB_ID, job.stderr)[1].decode(), check=False)
    assert (replay.returncode, replay.stdout) == (3, b"x alpha2.0\n"), replay.stderr


def test_worker_of_another_kind_is_reported():
    other = probe_interpreter(sys.executable)
    other.machine = "riscv64"
    with pytest.raises(UsageError, match=r"selected for .*riscv64.*this worker has"):
        python_environment.select_archive([CacheFile(python=PythonEnvironment(interpreter=other))])


def write_model(path, first_line, size_bytes=9 << 20):
    """Rewrite `path` in place, keeping its size and its mtime."""
    path.write_bytes(f"{first_line}\n".encode().ljust(size_bytes, b"."))
    os.utime(path, (1e9, 1e9))


def list_uploads(cluster, user):
    listing = cluster.run_dfs("-ls", "-C", f"/tmp/.howdah-cache-{user}")
    return set(listing.stdout.decode().split())


def test_large_file_is_uploaded_once_and_never_stale(cluster, run_job, tmp_path):
    user = f"user-{uuid.uuid4().hex[:8]}"

    def read_model():
        mapper = "sed -n 1p shipped"
        return run_job(cluster, "-files", "model#shipped", "-mapper", mapper, HADOOP_USER_NAME=user)

    write_model(tmp_path / "model", "old", 2 << 20)
    assert read_model() == ["old"]
    [first] = list_uploads(cluster, user)  # Its name includes the hash of its block ids.
    assert read_model() == ["old"]
    assert list_uploads(cluster, user) == {first}

    cluster.run_dfs("-touch", "-m", "-t", "20200101:000000", first)
    write_model(tmp_path / "model", "new", 2 << 20)
    assert read_model() == ["new"]
    [second] = list_uploads(cluster, user)  # The first has expired.

    cluster.run_dfs("-appendToFile", "-", second, input=b"corrupt")
    assert read_model() == ["new"]
    assert len(list_uploads(cluster, user) - {second}) == 1


def test_upload_avoids_directory_of_another_user(cluster, run_job, tmp_path):
    user = f"user-{uuid.uuid4().hex[:8]}"
    cluster.run_dfs("-mkdir", f"/tmp/.howdah-cache-{user}")
    write_model(tmp_path / "model", "model", 2 << 20)
    args = ("-files", "model", "-mapper", "sed -n 1p model")
    assert run_job(cluster, *args, HADOOP_USER_NAME=user) == ["model"]
    assert list_uploads(cluster, user) == set()


def test_write_that_restores_mtime_does_not_reach_later_job(cluster, run_job, tmp_path):
    write_model(tmp_path / "model", "original")
    script = "touch -r model t; chmod u+w model; echo modified 1<>model; chmod u-w model"
    run_job(cluster, "-files", "model", "-mapper", f"sh -c '{script}; touch -r t model'")
    assert run_job(cluster, "-files", "model", "-mapper", "sed -n 1p model") == ["original"]


@pytest.mark.slow
def test_environment_and_file_survive_restart(private_cluster, run_job, tmp_path):
    write_model(tmp_path / "model", "model")
    (tmp_path / "m.py").write_text(
        "import os, alpha\nprint(alpha.__file__, os.stat(alpha.__file__).st_ctime_ns)\n"
        "print(os.stat('model').st_mtime_ns)"
    )
    args = ("-requirements", "r.txt", "-files", "model", "-mapper", "m.py")
    private_cluster.run("howdah", "start")
    first = run_job(private_cluster, *args)
    private_cluster.run("howdah", "stop")
    private_cluster.run("howdah", "start")
    assert run_job(private_cluster, *args) == first


@pytest.mark.slow
def test_upload_without_replicas_is_repeated(private_cluster, run_job, tmp_path):
    write_model(tmp_path / "model", "model", 2 << 20)
    args = ("-files", "model", "-mapper", "sed -n 1p model")
    private_cluster.run("howdah", "start")
    run_job(private_cluster, *args)
    private_cluster.run("howdah", "stop")
    files = (path for path in private_cluster.home.rglob("*") if path.is_file())
    copies = [path for path in files if path.read_bytes().startswith(b"model\n...")]
    assert len(copies) == 2  # The DataNode's block, and the TaskTracker's cache entry.
    for path in copies:
        path.unlink()
    private_cluster.run("howdah", "start")
    assert run_job(private_cluster, *args) == ["model"]


@pytest.mark.slow
def test_workers_with_other_pythons_get_their_wheels(run_job, tmp_path):
    versions = ["3.12", "3.13"]
    pythons = [find_python(version) for version in versions]
    for version in versions:
        tag = f"cp{version.replace('.', '')}-none-any"
        write_wheel(tmp_path / "wheels", "native", source=f"VALUE = {version!r}", tag=tag)
    # Each of the two maps waits for the other, so each worker runs one.
    (tmp_path / "m.py").write_text(
        "import os, sys, time, native\n"
        f"os.makedirs({str(tmp_path)!r} + '/started/' + native.VALUE, exist_ok=True)\n"
        f"while len(os.listdir({str(tmp_path)!r} + '/started')) < 2:\n    time.sleep(0.05)\n"
        "print(native.VALUE, '%d.%d' % sys.version_info[:2])\n"
    )
    (tmp_path / "r.txt").write_text("native")
    (tmp_path / "in").write_text("x\ny\n")
    with RemoteCluster(tmp_path) as hosts:
        addresses = (f"127.0.0.1:{port}" for port in find_free_ports(6))
        namenode, jobtracker = next(addresses), next(addresses)
        hosts.write_configuration("--namenode", namenode, "--jobtracker", jobtracker)
        hosts.start_daemon("namenode", "hdfs", "namenode", "--listen", namenode)
        hosts.start_daemon("jobtracker", "mapred", "jobtracker", "--listen", jobtracker)
        for index, python in enumerate(pythons):
            prefix = ("env", f"PATH={python.parent}:{hosts.env['PATH']}")
            for command, role in (("hdfs", "datanode"), ("mapred", "tasktracker")):
                options = ("--name", f"{role}-{index}", "--listen", next(addresses))
                slots = "-Dhowdah.tasktracker.slots=1"
                hosts.start_daemon(f"{role}-{index}", *prefix, command, role, *options, slots)
        wait_until(lambda: hosts.has_workers(2), 120)
        options = ("-D", "howdah.local.files.shared=true", "-inputformat", "NLineInputFormat")
        output = run_job(hosts, *options, "-requirements", "r.txt", "-mapper", "m.py")
    assert output == ["3.12", "3.12", "3.13", "3.13"]


@pytest.mark.slow
@pytest.mark.parametrize("python", ["3.11", "3.13"])
def test_mrjob_gets_requirements(install, private_cluster, client_environment, tmp_path, python):
    """On Python 3.13, what mrjob itself imports comes from the index that `install` uses."""
    private_cluster.env["PATH"] = f"{install(extras='mrjob', python=python)}:{os.defpath}"
    variables = {"UV_FIND_LINKS": client_environment["UV_FIND_LINKS"]}
    args = ("-r", "hadoop", "--no-conf", "in")
    if python == "3.11":
        (tmp_path / "job.py").write_text(MRJOB_SCRIPT)
        args, variables = (*args, "--hadoop-args=-requirements r.txt"), client_environment
    else:
        requirement = f"alpha @ {(tmp_path / 'wheels/alpha-2.0-py3-none-any.whl').as_uri()}"
        metadata = f"# /// script\n# dependencies = [{requirement!r}]\n# ///"
        (tmp_path / "job.py").write_text(metadata + MRJOB_SCRIPT)
    private_cluster.run("howdah", "start")
    result = private_cluster.run("python", "job.py", *args, cwd=tmp_path, env=variables)
    assert result.stdout == b'"x"\t["alpha2.0", "alpha2.0"]\n'


@pytest.mark.parametrize("mapper", ["sh run.sh", "sh -c '{script}'"])
def test_shell_script_commands_use_requirements(cluster, run_job, tmp_path, mapper):
    (tmp_path / "m.py").write_text(build_script("alpha", first_line=f"#!{sys.executable} -u"))
    script = f'./m.py | A=1 nice "./m.py" | {sys.executable} m.py | (uv run 2>&1 m.py)'
    (tmp_path / "run.sh").write_text(script)
    options = ("-requirements", "r.txt", "-file", "m.py", "-mapper", mapper.format(script=script))
    assert run_job(cluster, *options) == ["x", *["alpha2.0"] * 4]
