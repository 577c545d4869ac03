"""Opens the data directories of earlier releases, at another path and on another host."""

import shutil
import sqlite3
import tarfile
import time
from contextlib import closing
from pathlib import Path

import pytest

import howdah
from support.clusters.local import LocalCluster
from support.models.stored_data import DIRECTORIES, FILES, MTIME_MS, USER

ARCHIVES = sorted(Path(__file__).parent.glob("*.tar.xz"))


@pytest.fixture(scope="module", params=ARCHIVES, ids=lambda path: path.name)
def archive(request):
    with tarfile.open(request.param) as archive:
        yield archive


@pytest.fixture(scope="module")
def old_cluster(archive, tmp_path_factory):
    home = tmp_path_factory.mktemp("stored")
    archive.extractall(home, filter="data")
    # History is dropped after 30 days, and the archive only gets older.
    with closing(sqlite3.connect(home / "jobtracker/jobs.db")) as journal, journal:
        journal.execute("UPDATE jobs SET finished_ms = ?", (int(time.time() * 1000),))
    with LocalCluster(home) as cluster:
        yield cluster


@pytest.fixture(scope="module")
def connection(old_cluster):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOWDAH_HOME", str(old_cluster.home))
        for name in ("HADOOP_CONF_DIR", "HADOOP_USER_NAME"):
            patch.delenv(name, raising=False)
        with howdah.connect() as connection:
            yield connection


def walk_directory(files, directory):
    for status in files.listdir(directory):
        yield status
        if status.is_dir:
            yield from walk_directory(files, status.path)


def test_stored_files_are_unchanged(old_cluster, connection):
    statuses = {status.path: status for status in walk_directory(connection.files, "/data")}
    assert {path for path, status in statuses.items() if not status.is_dir} == FILES.keys()
    for path, file in FILES.items():
        with connection.files.open(path) as reader:
            assert reader.read() == b"".join(file.segments), path
    expected = {path: file.attributes._replace(mtime_ms=MTIME_MS) for path, file in FILES.items()}
    for path, attributes in (expected | DIRECTORIES).items():
        expected_fields = {
            name: value for name, value in attributes._asdict().items() if value is not None
        }
        assert statuses[path]._asdict().items() >= expected_fields.items()
    assert b"Status: HEALTHY" in old_cluster.run("hdfs", "fsck", "/").stdout


def test_stored_history_has_both_jobs(connection):
    history = {status.name: status for status in connection.jobs.list(user=USER)}
    assert history.keys() == {"distinct", "broken"}

    finished = connection.jobs.get(history["distinct"].job_id)
    assert finished.counters()["Map-Reduce Framework"]["Map input records"] == 6
    assert [word for word, _ in finished.records()] == ["be", "not", "or", "to"]

    assert history["broken"].state == history["broken"].FAILED
    attempts = connection.jobs.get(history["broken"].job_id).logs()
    assert [attempt.stderr for attempt in attempts] == [b"no such column\n"] * 2


def test_new_job_reads_stored_output(connection):
    job = connection.jobs.run(
        input=f"/user/{USER}/distinct", output="/again", mapper="cat", reducer="wc -l"
    )
    assert [line.strip() for line in job.lines()] == ["4"]


def test_stored_checkpoint_restores_namespace(archive, private_cluster):
    archive.extractall(private_cluster.home, filter="data")
    shutil.rmtree(private_cluster.home / "namenode")
    private_cluster.run("hdfs", "dfsadmin", "-restore")
    assert private_cluster.run_dfs("-cat", "/data/words").stdout == FILES["/data/words"].segments[0]
