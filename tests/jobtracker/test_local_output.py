import itertools
import os
import shutil

import pytest

from howdah.common.manifests import IncompleteOutputError
from howdah.common.storage.trees import remove_tree
from howdah.jobtracker.commit.local import LocalOutputCommitter
from howdah.protos.generated.files_pb2 import Manifest
from howdah.protos.generated.job_pb2 import JobSpec, Output
from support.fixtures.local_trees import SimulatedCrash, crash_after, read_tree, write_tree

MAP, FIRST, SECOND, KILLED_ATTEMPT = (
    f"attempt_1_0001_{name}" for name in ("m_000000_0", "r_000000_0", "r_000001_1", "r_000001_0")
)
STAGED = {
    f"{FIRST}/part-00000": "a",
    f"{FIRST}/side/one": "1",
    f"{SECOND}/part-00001": "b",
    f"{SECOND}/side/two": "2",
    f"{KILLED_ATTEMPT}/part-00001": "stale",
}
MANIFESTS = {
    MAP: Manifest(),
    FIRST: Manifest(files=[{"path": path, "length": 1} for path in (b"part-00000", b"side/one")]),
    SECOND: Manifest(files=[{"path": path, "length": 1} for path in (b"part-00001", b"side/two")]),
}
COMMITTED = {"part-00000": "a", "part-00001": "b", "side/one": "1", "side/two": "2", "_SUCCESS": ""}


def create_staged_committer(directory, files=STAGED):
    write_tree(directory / ".staging", files)
    spec = JobSpec(reduces=2, output=Output(success_marker=True))
    return LocalOutputCommitter(
        directory / ".staging", directory / "new" / "out", spec
    ), directory / "new" / "out"


def test_interrupted_commit_is_atomic_and_repeatable(tmp_path):
    for step_count in itertools.count():
        committer, path = create_staged_committer(tmp_path / str(step_count))
        try:
            with pytest.MonkeyPatch.context() as patch:
                crash_after(step_count, patch)
                committer.commit_job(MANIFESTS, is_retry=False)
                committer.cleanup_job()
        except SimulatedCrash:
            assert not path.exists() or read_tree(path) == COMMITTED
        else:
            break
        committer.commit_job(MANIFESTS, is_retry=True)
        committer.cleanup_job()
        assert read_tree(path) == COMMITTED
        assert os.listdir(tmp_path / str(step_count)) == ["new"]
    assert step_count > 15


def test_files_that_tasks_put_in_the_output_are_kept(tmp_path):
    committer, path = create_staged_committer(tmp_path)
    write_tree(path, {"side/own": "mine"})
    committer.commit_job(MANIFESTS, is_retry=False)
    assert read_tree(path) == COMMITTED | {"side/own": "mine"}


def test_commit_does_not_replace_existing_file(tmp_path):
    committer, path = create_staged_committer(tmp_path)
    write_tree(path, {"part-00001": "precious"})
    with pytest.raises(FileExistsError):
        committer.commit_job(MANIFESTS, is_retry=False)
    assert read_tree(path) == {"part-00001": "precious"}


@pytest.mark.parametrize(
    "remaining_files", [{}, {f"{FIRST}/part-00000": "a"}], ids=["all", "one part"]
)
def test_lost_staging_is_an_error_and_not_a_smaller_output(tmp_path, remaining_files):
    committer, path = create_staged_committer(tmp_path, remaining_files)
    with pytest.raises((FileNotFoundError, IncompleteOutputError)):
        committer.commit_job(MANIFESTS, is_retry=False)
    assert not path.exists()


CORRUPTIONS = {
    "part removed": lambda directory: next(directory.rglob("part-00000")).unlink(),
    "part truncated": lambda directory: next(directory.rglob("part-00000")).write_text(""),
    "side file removed": lambda directory: next(directory.rglob("two")).unlink(),
    "side file truncated": lambda directory: next(directory.rglob("two")).write_text(""),
    "staging directory removed": lambda directory: shutil.rmtree(next(directory.glob(".stag*"))),
}


@pytest.mark.parametrize("corrupt", CORRUPTIONS.values(), ids=CORRUPTIONS)
def test_resumed_commit_fails_if_staged_files_changed(tmp_path, corrupt):
    for step_count in itertools.count():
        directory = tmp_path / str(step_count)
        committer, path = create_staged_committer(directory)
        with pytest.raises(SimulatedCrash), pytest.MonkeyPatch.context() as patch:  # noqa: PT012
            crash_after(step_count, patch)
            committer.commit_job(MANIFESTS, is_retry=False)
            raise SimulatedCrash
        if path.exists():
            break
        corrupt(directory)
        with pytest.raises(IncompleteOutputError):
            committer.commit_job(MANIFESTS, is_retry=True)
        assert not path.exists()
    assert step_count > 10


@pytest.mark.parametrize("output_exists", [False, True])
def test_commit_merges_side_files_1100_directories_deep(tmp_path, output_exists):
    committer, path = create_staged_committer(tmp_path)
    deep = "d/" * 1100
    roots = {"first": tmp_path / ".staging" / FIRST, "second": tmp_path / ".staging" / SECOND}
    if output_exists:
        roots["existing"] = path
    try:
        for name, root in roots.items():
            root.mkdir(parents=True, exist_ok=True)
            for depth in range(1, 1101):
                os.mkdir(f"{root}/{deep[: 2 * depth]}")
            (root / deep / name).write_text(name)
        committer.commit_job(MANIFESTS, is_retry=False)
        committer.cleanup_job()
        assert {name: (path / deep / name).read_text() for name in roots} == {n: n for n in roots}
        assert os.listdir(tmp_path) == ["new"]
    finally:
        remove_tree(tmp_path)  # pytest's own cleanup recurses.
