"""distcp as a job gives the result, report and exit status of the copy in the command's process."""

import os
import signal
import subprocess
from contextlib import contextmanager
from random import Random

import pytest

from howdah.client.cli.mapred.distcp_chunks import (
    FILE_COST_BYTES,
    SETTINGS_VARIABLE,
    Chunk,
    divide_files,
)
from howdah.client.connection import Connection
from howdah.client.fs.base import Attributes, FileStatus
from howdah.client.fs.copy import FileTransfer
from howdah.client.fs.tree_copy import PendingFile
from howdah.common.conf.properties import Properties
from howdah.protos.generated.jobtracker_pb2 import JobStatus
from support.clusters.gateway import Gateway
from support.clusters.local import wait_until
from support.clusters.storage import MIB, random_bytes
from support.fixtures.controlled_job import kill_daemons

TREE = {
    "a.txt": b"one\n",
    "same": b"same\n",
    "sub/b [1]\t${x}.txt": b"two\n",
    "sub/deep/é": random_bytes(MIB + 3),
    "empty": b"",
}
OLD_TREE = {"a.txt": b"ONE\n", "same": b"same\n", "empty": b"longer", "extra/x": b"x"}


def write_tree(directory, contents):
    for name, content in contents.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(content)
    return directory


def read_tree(directory):
    files = filter(lambda path: path.is_file(), directory.rglob("*"))
    return {str(path.relative_to(directory)): path.read_bytes() for path in files}


class DistCp:
    """Runs distcp on `cluster`, under a job name that identifies one test's jobs."""

    def __init__(self, cluster, connection, name):
        self.cluster, self.connection, self.name = cluster, connection, name
        self.command = ("hadoop", "distcp", f"-Dmapreduce.job.name={name}")

    def run(self, *args, **options):
        result = self.cluster.run(*self.command, *args, check=False, **options)
        return result.returncode, result.stderr.decode()

    def list_jobs(self):
        statuses = self.connection.jobs.list()
        return [self.connection.jobs.get(s.job_id) for s in statuses if s.name == self.name]

    def count_transferred_bytes(self):
        """Return how many bytes the maps of the newest job copied."""
        return self.list_jobs()[0].counters()["DistCp Counters"]["Bytes Transferred"]


@pytest.fixture
def distcp(cluster, remote_path, monkeypatch):
    monkeypatch.setenv("HOWDAH_HOME", str(cluster.home))
    with Connection(Properties(), auto_start=False) as connection:
        yield DistCp(cluster, connection, remote_path)


@pytest.mark.parametrize("seed", range(20))
def test_chunks_are_balanced_and_survive_encoding(seed):
    rng = Random(seed)
    files = []
    for index in range(rng.choice([0, 1, 5, 200])):
        length = int(1000 * rng.paretovariate(0.3))
        status = FileStatus(f"/a\n\udcff{index}", False, length, 1, 0, 0o644, "u", "g", 5, 0)
        transfer = FileTransfer(status, f"/b/{index:03}", Attributes(mode=0o600))
        files.append(PendingFile(transfer, rng.choice([None, status])))
    chunk_count = rng.randint(1, 9)

    chunks = [Chunk.decode(chunk.encode()) for chunk in divide_files(files, chunk_count)]

    assert [chunk.number for chunk in chunks] == list(range(min(chunk_count, len(files))))
    assert sorted((f for c in chunks for f in c.files), key=lambda f: f.transfer.target) == files
    costs = [[f.transfer.source.length + FILE_COST_BYTES for f in c.files] for c in chunks]
    assert all(sum(each) - min(each) <= min(map(sum, costs)) for each in costs)


@pytest.mark.parametrize(
    "flags",
    [
        "-update -delete -ppt",
        pytest.param("-overwrite", marks=pytest.mark.slow),
        pytest.param("-update -skipcrccheck", marks=pytest.mark.slow),
    ],
)
def test_job_matches_copy_in_process(distcp, tmp_path, flags):
    source = write_tree(tmp_path / "source", TREE)
    (source / "a.txt").chmod(0o600)
    outcomes = []
    for name, options in (("plain", ()), ("job", ("-m", 2))):
        target = write_tree(tmp_path / name, OLD_TREE)
        report = distcp.run(*options, *flags.split(), f"file://{source}", f"file://{target}")
        attributes = [(target / path).stat() for path in ("a.txt", "sub")] * ("-ppt" in flags)
        outcomes.append((report, read_tree(target), [(a.st_mode, a.st_mtime) for a in attributes]))

    assert outcomes[0] == outcomes[1]
    assert outcomes[0][0][0] == 0
    (job,) = distcp.list_jobs()
    assert job.status().maps.tasks == 2
    assert distcp.count_transferred_bytes() > MIB


def test_failed_file_is_reported_as_in_process_and_nothing_is_deleted(distcp, tmp_path):
    source = write_tree(tmp_path / "source", TREE)
    reports = []
    for options in ((), ("-m", 2)):
        target = tmp_path / str(len(reports))
        write_tree(target, {"a.txt/in the way": b"x", "extra": b"x"})
        status, log = distcp.run(
            *options, "-update", "-delete", f"file://{source}", f"file://{target}"
        )
        reports.append((status, log.replace(str(target), "TARGET"), read_tree(target)))

    assert reports[0] == reports[1]
    assert reports[1][0] == 1
    assert "Files Failed=1" in reports[1][1]
    assert "extra" in reports[1][2]
    assert len(distcp.list_jobs()) == 1


def test_large_copy_becomes_job_with_settings_of_client(distcp, remote_path, tmp_path):
    source = f"file://{write_tree(tmp_path / 'source', TREE)}"
    options = ("-Dhowdah.distcp.job.min.files=5", "-Ddfs.blocksize=1m", "-Ddfs.umaskmode=077")

    assert distcp.run(*options, source, f"{remote_path}/out")[0] == 0

    status = distcp.connection.files.stat(f"{remote_path}/out/sub/deep/é")
    assert (status.length, status.block_size, status.mode) == (MIB + 3, MIB, 0o600)
    assert distcp.count_transferred_bytes() == sum(map(len, TREE.values()))
    # Files that need neither a copy nor a comparison do not count.
    report = distcp.run(*options, "-update", "-skipcrccheck", source, f"{remote_path}/out")[1]
    assert "Files Skipped=5" in report
    assert len(distcp.list_jobs()) == 1


def test_file_system_that_workers_lack_is_copied_in_process(distcp, remote_path, tmp_path):
    source = write_tree(tmp_path / "source", TREE)
    assert "Files Copied=5" in distcp.run("-m", 2, f"local://{source}", remote_path)[1]
    assert distcp.list_jobs() == []


@pytest.mark.slow
def test_maps_read_and_write_webhdfs(distcp, cluster, remote_path, tmp_path):
    gateway = Gateway(cluster)
    url = gateway.url.replace("http://", "webhdfs://") + remote_path
    source, copy = write_tree(tmp_path / "source", TREE), tmp_path / "copy"
    for operands in ((f"file://{source}", url), (url, f"file://{copy}")):
        status, log = distcp.run("-m", 2, *operands, env={"FSSPEC_WEBHDFS_TOKEN": gateway.token})
        assert status == 0, log
        assert distcp.count_transferred_bytes() == sum(map(len, TREE.values()))
    assert read_tree(copy) == TREE
    assert gateway.token.encode() not in distcp.list_jobs()[0].get_report().SerializeToString()


@pytest.mark.slow
def test_maps_read_and_write_s3(distcp, bucket, tmp_path):
    source, copy = write_tree(tmp_path / "source", TREE), tmp_path / "copy"
    for operands in (
        (f"file://{source}", f"{bucket.uri}/a"),
        (f"{bucket.uri}/a", f"file://{copy}"),
    ):
        status, log = distcp.run(*bucket.build_options(), "-m", 2, *operands)
        assert status == 0, log
        assert distcp.count_transferred_bytes() == sum(map(len, TREE.values()))
    assert read_tree(copy) == TREE


@pytest.mark.slow
def test_only_uploads_of_copied_files_are_discarded(bucket):
    for key in ("out/a", "out/b", "out/other"):
        bucket.client.create_multipart_upload(Bucket=bucket.name, Key=key)
    bucket.open_file_system().discard_unfinished_writes(["/out/a", "/out/b"], "tag")
    uploads = bucket.client.list_multipart_uploads(Bucket=bucket.name)["Uploads"]
    assert [upload["Key"] for upload in uploads] == ["out/other"]


def intercept_maps(directory, script):
    """Return a command prefix with which each map runs the shell `script` before it copies."""
    text = f'#!/bin/sh\n{script}\nPATH=${{PATH#*:}} exec howdah "$@"\n'
    (write_tree(directory / "bin", {"howdah": text.encode()}) / "howdah").chmod(0o755)
    return "sh", "-c", f'PATH={directory}/bin:$PATH exec "$@"', "sh"


def test_command_copies_what_workers_cannot_reach(distcp, tmp_path):
    source, target = write_tree(tmp_path / "source", TREE), tmp_path / "target"
    name = SETTINGS_VARIABLE
    script = f'{name}=$(printf %s "${name}" | sed s,file:,unknown:,)'
    args = (*distcp.command, "-m", 1, f"file://{source}", f"file://{target}")

    log = distcp.cluster.run(*intercept_maps(tmp_path, script), *args).stderr

    assert b"Files Copied=5" in log
    assert read_tree(target) == TREE
    assert distcp.count_transferred_bytes() == 0


def test_stdin_of_command_is_not_copied_by_map(distcp, tmp_path):
    (tmp_path / "in").write_bytes(b"data")
    args = (*distcp.command, "-m", 1, "file:///dev/stdin", f"file://{tmp_path}/out")
    distcp.cluster.run("sh", "-c", f'exec "$@" < {tmp_path}/in', "sh", *args)
    assert (tmp_path / "out").read_bytes() == b"data"


@contextmanager
def run_blocked_copy(distcp, directory, target):
    """Provide a running `-update -delete`, and the pipe from which its map is copying `b`.

    The map has copied `a`. `b` is a pipe only for this attempt, and not for the listing or a retry.
    """
    source = write_tree(directory / "source", {"a": b"new", "b": bytes(MIB)})
    script = f"""if mkdir {directory}/started; then rm {source}/b; mkfifo {source}/b; fi
        echo $$ > {directory}/pid"""
    args = (*distcp.command, "-m", 1, "-update", "-delete", f"file://{source}", target)
    prefix = intercept_maps(directory, script)
    with distcp.cluster.spawn(*prefix, *args, stderr=subprocess.PIPE) as command:
        try:
            wait_until((source / "b").is_fifo)
            with open(source / "b", "wb", buffering=0) as pipe:
                pipe.write(bytes(MIB))  # More than a pipe holds, so the target is open.
                (source / "b").unlink()
                (source / "b").write_bytes(bytes(MIB))
                yield command, pipe
        finally:
            command.kill()


@pytest.fixture
def blocked_copy(distcp, tmp_path):
    target = write_tree(tmp_path / "target", {"a": b"old", "extra": b"x"})
    with run_blocked_copy(distcp, tmp_path, f"file://{target}") as (command, pipe):
        assert (target / "a").read_bytes() == b"new"
        assert len(list(target.glob(".*"))) == 1
        yield command, pipe


@pytest.mark.slow
def test_copy_to_cluster_survives_loss_of_worker_and_jobtracker(
    private_cluster, tmp_path, monkeypatch
):
    private_cluster.run("howdah", "start", "--workers", 2, "--slots", 1)
    monkeypatch.setenv("HOWDAH_HOME", str(private_cluster.home))
    with Connection(Properties(), auto_start=False) as connection:
        distcp = DistCp(private_cluster, connection, "copy")
        with run_blocked_copy(distcp, tmp_path, "/out") as (command, _):
            kill_daemons(private_cluster, "tasktracker-1", "tasktracker-2", "jobtracker")
            log = command.communicate(timeout=120)[1].decode()
        assert command.returncode == 0, log
        assert "Bytes Copied=1048579\n\tFiles Copied=2\n" in log
        assert distcp.count_transferred_bytes() == MIB + 3
        assert [(s.name, s.length) for s in connection.files.listdir("/out")] == [
            ("a", 3),
            ("b", MIB),
        ]


@pytest.mark.slow
def test_map_that_outlives_command_writes_nothing(blocked_copy, distcp, tmp_path):
    command, pipe = blocked_copy
    command.kill()
    (job,) = distcp.list_jobs()
    files, path = distcp.connection.resolve(job.status().output_uri.rpartition("/")[0])
    files.remove(path, recursive=True)  # As the command does when it ends.

    def is_pipe_closed():
        try:
            return not pipe.write(b"more")
        except BrokenPipeError:
            return True

    wait_until(is_pipe_closed)
    job.kill()
    assert read_tree(tmp_path / "target") == {"a": b"new", "extra": b"x"}


@pytest.mark.slow
def test_retried_map_leaves_same_files_and_counters(blocked_copy, distcp, tmp_path):
    command, _ = blocked_copy
    os.kill(int((tmp_path / "pid").read_text()), signal.SIGKILL)

    log = command.communicate(timeout=120)[1].decode()

    assert command.returncode == 0, log
    assert read_tree(tmp_path / "target") == {"a": b"new", "b": bytes(MIB)}
    assert "Files Copied=2\n\tFiles Deleted=1\n\tFiles Failed=0\n\tFiles Skipped=0" in log
    assert distcp.list_jobs()[0].status().maps.failed_attempts == 1


@pytest.mark.parametrize("is_interrupt", [True, False], ids=["interrupt", "job kill"])
@pytest.mark.slow
def test_stopped_copy_deletes_nothing_and_leaves_no_partial_file(
    blocked_copy, distcp, tmp_path, is_interrupt
):
    command, _ = blocked_copy
    (job,) = distcp.list_jobs()
    directory = job.status().output_uri.rpartition("/")[0]
    if is_interrupt:
        command.terminate()
    else:
        job.kill()

    assert command.wait(120) == (-signal.SIGTERM if is_interrupt else 1)
    assert job.status().state == JobStatus.KILLED
    assert read_tree(tmp_path / "target") == {"a": b"new", "extra": b"x"}
    assert not distcp.connection.files.exists(distcp.connection.resolve(directory)[1])
