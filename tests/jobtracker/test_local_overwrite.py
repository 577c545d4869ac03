"""Overwriting a file:// output, with a crash or an error at each system call of the commit."""

import errno
import itertools
import os
import shutil

import pytest

from howdah.common.manifests import IncompleteOutputError
from howdah.jobtracker.commit.local import LocalOutputCommitter
from howdah.protos.generated.files_pb2 import Manifest
from howdah.protos.generated.job_pb2 import JobSpec, Output, Routing
from support.fixtures.local_trees import SimulatedCrash, crash_after, read_tree, write_tree

ATTEMPT = "attempt_1_0001_r_000000_0"
KEPT = {"kept/part-0": "old", "nested/child/part-0": "old", "leaf": "old"}
OLD = KEPT | dict.fromkeys(["a/part-0", "a/part-1", "nested/part-1", "same", "_SUCCESS"], "old")
NEW = dict.fromkeys(["a/part-0", "nested/part-0", "added/b/part-0", "same"], "new")
EXPECTED = {
    Output.OVERWRITE: NEW | {"_SUCCESS": ""},
    Output.OVERWRITE_PARTITIONS: KEPT | NEW | {"_SUCCESS": ""},
}
MANIFESTS = {ATTEMPT: Manifest(files=[{"path": path.encode(), "length": 3} for path in NEW])}
each_mode = pytest.mark.parametrize("mode", EXPECTED, ids=Output.Mode.Name)


@pytest.fixture(autouse=True)
def skip_syncs(monkeypatch):
    """These tests simulate no power failure, and would make thousands of syncs."""
    monkeypatch.setattr(os, "fsync", lambda _: None)


def create_committer(directory, mode, old_files=OLD):
    write_tree(directory / ".staging" / ATTEMPT, NEW)
    write_tree(directory / "out", old_files)
    spec = JobSpec(output=Output(success_marker=True, mode=mode, routing=Routing()))
    return LocalOutputCommitter(directory / ".staging", directory / "out", spec)


def commit_until_fault(committer, step_count, fault=SimulatedCrash):
    """Return whether the commit reached the system call at index `step_count`."""
    try:
        with pytest.MonkeyPatch.context() as patch:
            crash_after(step_count, patch, fault)
            committer.commit_job(MANIFESTS, is_retry=False)
    except (SimulatedCrash, OSError):
        return True
    return False


@each_mode
@pytest.mark.parametrize("old_files", [OLD, {}], ids=["existing", "absent"])
def test_restart_finishes_an_interrupted_overwrite(tmp_path, mode, old_files):
    expected = EXPECTED[mode if old_files else Output.OVERWRITE]
    for step_count in itertools.count():
        directory = tmp_path / str(step_count)
        committer = create_committer(directory, mode, old_files)
        has_crashed = commit_until_fault(committer, step_count)
        files = read_tree(directory / "out")
        assert "_SUCCESS" not in files or files in (OLD, expected)
        committer.commit_job(MANIFESTS, is_retry=True)
        committer.cleanup_job()
        assert read_tree(directory / "out") == expected
        assert os.listdir(directory) == ["out"]
        if not has_crashed:
            break
    assert step_count > 20


@each_mode
def test_failed_overwrite_restores_the_old_output(tmp_path, mode):
    results = []
    for step_count in itertools.count():
        directory = tmp_path / str(step_count)
        committer = create_committer(directory, mode)
        if not commit_until_fault(committer, step_count, OSError(errno.EIO, "injected")):
            break
        with pytest.MonkeyPatch.context() as patch, pytest.raises(SimulatedCrash):  # noqa: PT012
            crash_after(step_count % 5, patch)
            committer.cleanup_job()
            raise SimulatedCrash
        committer.cleanup_job()
        results.append(read_tree(directory / "out"))
        assert os.listdir(directory) == ["out"]
    old_count = results.count(OLD)
    assert old_count > 20  # Only a sync after the last rename can fail without an undo.
    assert results == [OLD] * old_count + [EXPECTED[mode]] * (len(results) - old_count)


@each_mode
def test_old_files_of_equal_length_do_not_pass_for_a_lost_staging_directory(tmp_path, mode):
    old_files = dict.fromkeys(NEW, "old") | {"_SUCCESS": ""}
    committer = create_committer(tmp_path, mode, old_files)
    shutil.rmtree(tmp_path / ".staging")
    with pytest.raises(IncompleteOutputError):
        committer.commit_job(MANIFESTS, is_retry=True)
    committer.cleanup_job()
    assert read_tree(tmp_path / "out") == old_files


@each_mode
def test_private_directory_stays_private_and_open_files_stay_readable(tmp_path, mode):
    committer = create_committer(tmp_path, mode)
    replaced = tmp_path / ("out" if mode == Output.OVERWRITE else "out/a")
    replaced.chmod(0o700)
    with open(tmp_path / "out/a/part-0") as reader:
        committer.commit_job(MANIFESTS, is_retry=False)
        committer.cleanup_job()
        assert reader.read() == "old"
    assert replaced.stat().st_mode & 0o777 == 0o700


def test_cleanup_removes_many_old_partitions_and_follows_no_link(tmp_path):
    old_files = {f"nested/part-{index}": "old" for index in range(40)}
    committer = create_committer(tmp_path, Output.OVERWRITE_PARTITIONS, OLD | old_files)
    write_tree(tmp_path / "elsewhere", {"part-0": "old"})
    (tmp_path / "out/nested/link").symlink_to(tmp_path / "elsewhere/part-0")
    committer.commit_job(MANIFESTS, is_retry=False)
    committer.cleanup_job()
    assert read_tree(tmp_path / "out") == EXPECTED[Output.OVERWRITE_PARTITIONS]
    assert sorted(os.listdir(tmp_path)) == ["elsewhere", "out"]
    assert read_tree(tmp_path / "elsewhere") == {"part-0": "old"}


@pytest.mark.parametrize("obstacle", ["file", "directory", "link"])
def test_partition_of_another_type_fails_the_commit_and_changes_nothing(tmp_path, obstacle):
    old_files = {"file": {"added": "old"}, "directory": {"same/part-0": "old"}}.get(obstacle, {})
    committer = create_committer(tmp_path, Output.OVERWRITE_PARTITIONS, KEPT | old_files)
    if obstacle == "link":
        write_tree(tmp_path / "elsewhere", {"part-0": "old"})
        (tmp_path / "out/a").symlink_to(tmp_path / "elsewhere")
    with pytest.raises(FileExistsError, match="-overwrite"):
        committer.commit_job(MANIFESTS, is_retry=False)
    committer.cleanup_job()
    assert read_tree(tmp_path / "out") == KEPT | old_files
    assert obstacle != "link" or read_tree(tmp_path / "elsewhere") == {"part-0": "old"}


@each_mode
@pytest.mark.skipif(os.geteuid() == 0, reason="Permissions do not apply to root")
def test_read_only_directory_is_not_replaced(tmp_path, mode):
    committer = create_committer(tmp_path, mode)
    (tmp_path / "out/nested").chmod(0o555)
    with pytest.raises(PermissionError):
        committer.commit_job(MANIFESTS, is_retry=False)
    committer.cleanup_job()
    assert read_tree(tmp_path / "out") == OLD
