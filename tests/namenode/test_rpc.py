"""The NameNode's RPCs and the admin commands, on a shared cluster that stays healthy."""

import os
import re

import pytest

from howdah.client.fs.base import Attributes
from howdah.common.errors import UsageError
from howdah.protos.generated import namenode_pb2 as pb
from support.clusters.local import wait_until
from support.clusters.storage import MIB, random_bytes, read_file, write_file


@pytest.fixture
def files(shared_storage):
    return shared_storage.files


def call_namenode(files, method, request):
    return files.master.call_rpc(lambda: getattr(files.stub, method)(request))


def apply_edits(files, *edits, **options):
    call_namenode(files, "ApplyEdits", pb.EditRequest(user=files.user, edits=edits, **options))


def make_mkdir_edit(path):
    return pb.Edit(path=path, make_directory={})


def test_retried_edit_is_applied_once(files, remote_path):
    request_id = os.urandom(16)
    apply_edits(files, make_mkdir_edit(remote_path), request_id=request_id)
    files.remove(remote_path)
    apply_edits(files, make_mkdir_edit(remote_path), request_id=request_id)
    assert not files.find(remote_path)


def test_failed_batch_and_dry_run_change_nothing(files, remote_path):
    with pytest.raises(FileExistsError):
        apply_edits(files, make_mkdir_edit(remote_path), make_mkdir_edit(remote_path))
    apply_edits(files, make_mkdir_edit(remote_path), dry_run=True)
    assert not files.find(remote_path)


def test_batch_is_limited_and_listing_is_paged(files, remote_path):
    edits = [
        make_mkdir_edit(remote_path),
        *(make_mkdir_edit(f"{remote_path}/{n:05}") for n in range(10_000)),
    ]
    with pytest.raises(UsageError, match="10000 changes"):
        apply_edits(files, *edits)
    apply_edits(files, *edits[:5002])
    assert [status.path for status in files.listdir(remote_path)] == [e.path for e in edits[1:5002]]
    assert files.count_entries(remote_path) == files.summarize(remote_path).directories - 1 == 5001
    files.remove(remote_path, recursive=True)


def test_leases_keep_blocks_of_removed_files(shared_storage, files, remote_path):
    paths = [f"{remote_path}/{name}" for name in ("read", "pinned", "unused")]
    for path in paths:
        write_file(files, path, path.encode(), parents=True)
    read, pinned, unused = (files.blocks(path).blocks[0] for path in paths)
    reader, (job_input,) = files.open(paths[0]), files.pin_files("job_1", [files.stat(paths[1])])
    files.remove(remote_path, recursive=True)
    wait_until(lambda: not shared_storage.find_replica_files(unused))
    with reader, files.open_pinned(job_input) as job_reader:
        assert [reader.read().decode(), job_reader.read().decode()] == paths[:2]
    files.release_job("job_1")
    wait_until(
        lambda: (
            not shared_storage.find_replica_files(read)
            and not shared_storage.find_replica_files(pinned)
        )
    )


def test_job_commit_is_idempotent_after_release(files, remote_path):
    files.pin_files("job_2", [])
    write_file(files, files.get_staging_path("job_2", "a") + "/part", b"result")
    files.commit_job("job_2", remote_path, ["a"], success_marker=True)
    files.release_job("job_2")
    files.commit_job("job_2", remote_path, ["a"], success_marker=True)
    assert read_file(files, f"{remote_path}/part") == b"result"
    with pytest.raises(FileNotFoundError):
        write_file(files, files.get_staging_path("job_2", "stale") + "/part", b"late", parents=True)


def test_setrep_waits_for_replication(shared_storage, files, remote_path):
    write_file(files, remote_path, random_bytes(2 * MIB), attributes=Attributes(replication=1))
    assert shared_storage.run_hdfs("dfs", "-setrep", "-w", 5, remote_path).stdout.endswith("done\n")
    assert [len(nodes) for nodes in shared_storage.get_replica_nodes(remote_path)] == [3, 3]
    shared_storage.run_hdfs("dfs", "-setrep", "-w", 2, remote_path)
    wait_until(
        lambda: [len(nodes) for nodes in shared_storage.get_replica_nodes(remote_path)] == [2, 2]
    )
    assert read_file(files, remote_path) == random_bytes(2 * MIB)


def test_fsck_reports_healthy_files(shared_storage, files, remote_path):
    write_file(files, f"{remote_path}/f", random_bytes(2_500_000), parents=True)
    stdout = shared_storage.run_hdfs("fsck", remote_path, "-files", "-blocks", "-locations").stdout
    assert f"{remote_path} <dir>\n" in stdout
    assert f"{remote_path}/f 2500000 bytes, replicated: replication=3, 3 block(s):  OK\n" in stdout
    assert re.search(
        r"\n0\. \w+:blk_\w+ len=1048576 Live_repl=3  \[datanode-1, datanode-2, ", stdout
    )
    assert " Total blocks (validated):\t3 " in stdout
    assert stdout.endswith(f"The filesystem under path '{remote_path}' is HEALTHY\n")
    assert "does not exist" in shared_storage.run_hdfs("fsck", f"{remote_path}/none").stderr


def test_dfsadmin_report_format(shared_storage):
    stdout = shared_storage.run_hdfs("dfsadmin", "-report").stdout
    assert re.match(r"Configured Capacity: \d+ \([\d.]+ .B\)\n", stdout)
    assert "\tMissing blocks: 0\n" in stdout
    assert "Live datanodes (3):" in stdout
    assert re.search(r"^Name: unix:\S+ \(datanode-1\)$", stdout, re.MULTILINE)
    assert stdout.count("Decommission Status : Normal") == 3


def test_safe_mode_rejects_writes_but_not_reads(shared_storage, files, remote_path):
    write_file(files, remote_path, b"kept")
    assert shared_storage.run_hdfs("dfsadmin", "-safemode", "enter").stdout == "Safe mode is ON\n"
    try:
        stderr = shared_storage.run_hdfs("dfs", "-mkdir", "/x", check=False).stderr
        assert read_file(files, remote_path) == b"kept"
    finally:
        assert (
            shared_storage.run_hdfs("dfsadmin", "-safemode", "leave").stdout == "Safe mode is OFF\n"
        )
    assert stderr == "mkdir: Cannot create directory /x. Name node is in safe mode.\n"


INVALID_COMMANDS = {
    "dfsadmin -reprot": "Did you mean -report?",
    "dfsadmin -drain datanode1": "Did you mean datanode-1?",
    "dfsadmin -forget datanode-1": "still running",
    "dfsadmin -restore": "Nothing was changed",
    "fsck / -file": "Did you mean -files?",
    "balancer -threshold nan": "from 1 to 100",
}


@pytest.mark.parametrize(
    ("command", "expected_message"), INVALID_COMMANDS.items(), ids=INVALID_COMMANDS
)
def test_invalid_command_reports_cause(shared_storage, command, expected_message):
    process = shared_storage.run_hdfs(*command.split(), check=False)
    assert process.returncode == 1
    assert expected_message in process.stderr
