"""A JobTracker is suspended at each step of a commit, and resumes after its successor's work."""

import itertools
import os
from contextlib import suppress
from types import SimpleNamespace

import pytest

from howdah.client.connection import Connection
from howdah.client.fs.s3.staging import StagingArea
from howdah.common.conf.properties import Properties
from howdah.common.errors import HowdahError, UnreachableError
from howdah.jobtracker.commit.fence import DeposedError, TermFence
from howdah.jobtracker.commit.local import LocalOutputCommitter
from howdah.jobtracker.commit.s3 import S3OutputCommitter
from howdah.protos.generated.files_pb2 import Manifest
from howdah.protos.generated.job_pb2 import JobSpec, Output, Routing
from support.fixtures.s3_proxy import FaultyProxy

JOB, ATTEMPT = "job_1_0001", "attempt_1_0001_r_000000_0"
OLD = {"_SUCCESS": b"", "a/old": b"old", "a/part-0": b"old", "c/old": b"old"}
NEW = {"a/part-0": b"new 1", "b/part-0": b"new 2"}
KEPT = {Output.OVERWRITE_PARTITIONS: {"c/old": b"old"}}
CHANGING_CALLS = ("rename", "replace", "mkdir", "rmdir", "unlink")

each_mode = pytest.mark.parametrize("mode", Output.Mode.values(), ids=Output.Mode.Name)


class FakeTerm:
    def __init__(self, epoch):
        self.epoch, self.is_deposed = epoch, False

    def check_active(self):
        if self.is_deposed:
            raise UnreachableError("deposed")


class Interruption(BaseException):
    pass


def build_output(mode):
    return Output(success_marker=True, mode=mode, routing=Routing())


def write_tree(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content)


def read_tree(root):
    return {str(p.relative_to(root)): p.read_bytes() for p in root.rglob("*") if p.is_file()}


def run_with_hook(function, call_index, hook):
    """Call `function`, and `hook` before its change at `call_index`. Return whether it ran."""
    state = SimpleNamespace(indexes=itertools.count(), has_run=False)

    def wrap_call(original):
        def call_after_hook(*args, **options):
            if next(state.indexes) == call_index:
                state.has_run = True
                hook()
            return original(*args, **options)

        return call_after_hook

    with pytest.MonkeyPatch.context() as patch:
        for name in CHANGING_CALLS:
            patch.setattr(os, name, wrap_call(getattr(os, name)))
        function()
    return state.has_run


def interrupt_commit():
    raise Interruption


def race_local_commits(directory, mode, suspension_index, successor_call_count):
    """Return whether the deposed committer, whose fence always passes, was suspended."""
    write_tree(directory / ".staging" / ATTEMPT, NEW)
    write_tree(directory / "out", OLD if mode else {})
    files = [Manifest.File(path=path.encode(), length=len(NEW[path])) for path in NEW]
    manifests, spec = {ATTEMPT: Manifest(files=files)}, JobSpec(output=build_output(mode))
    deposed, successor = (
        LocalOutputCommitter(
            directory / ".staging", directory / "out", spec, TermFence(FakeTerm(epoch))
        )
        for epoch in (1, 2)
    )

    def commit_as_successor():
        successor.commit_job(manifests, is_retry=True)

    def take_over():
        with suppress(Interruption):
            run_with_hook(commit_as_successor, successor_call_count, interrupt_commit)

    def commit_as_deposed():
        with suppress(OSError, HowdahError, DeposedError):
            deposed.commit_job(manifests, is_retry=False)

    if was_suspended := run_with_hook(commit_as_deposed, suspension_index, take_over):
        with suppress(OSError, DeposedError):
            deposed.cleanup_job()
    commit_as_successor()
    successor.cleanup_job()
    deposed.cleanup_job()
    assert read_tree(directory / "out") == NEW | {"_SUCCESS": b""} | KEPT.get(mode, {})
    assert os.listdir(directory) == ["out"]
    return was_suspended


@each_mode
@pytest.mark.parametrize("successor_call_count", [2, 4, 7, 10, None])
def test_deposed_committer_cannot_damage_local_output(
    tmp_path, monkeypatch, mode, successor_call_count
):
    monkeypatch.setattr(os, "fsync", lambda _: None)
    index = 0
    while race_local_commits(tmp_path / str(index), mode, index, successor_call_count):
        index += 1
    assert index > 5


def test_fence_stops_local_commit(tmp_path):
    write_tree(tmp_path / ".staging" / ATTEMPT, NEW)
    term = FakeTerm(1)
    committer = LocalOutputCommitter(
        tmp_path / ".staging", tmp_path / "out", JobSpec(), TermFence(term)
    )
    term.is_deposed = True
    with pytest.raises(DeposedError):
        committer.commit_job({ATTEMPT: Manifest()}, is_retry=False)
    with pytest.raises(DeposedError):
        committer.cleanup_job()
    assert read_tree(tmp_path / ".staging" / ATTEMPT) == NEW


@pytest.mark.slow
def test_fence_stops_s3_commit(bucket, monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    fs, term = open_bucket(bucket), FakeTerm(1)
    manifests = stage_uploads(fs, "/out")
    committer = S3OutputCommitter(fs, JOB, "/out", build_output(Output.CREATE), TermFence(term))
    term.is_deposed = True
    with pytest.raises(DeposedError):
        committer.commit_job(manifests, is_retry=False)
    with pytest.raises(DeposedError):
        committer.cleanup_job()
    assert (bucket.list_keys(), len(bucket.list_uploads())) == ([], len(NEW))


def open_bucket(bucket, overrides=None):
    properties = Properties()
    properties.update(bucket.properties | (overrides or {}))
    return Connection(properties, auto_start=False).resolve(f"{bucket.uri}/")[0]


def stage_uploads(fs, path):
    area = StagingArea(fs.client, f"{path}/_temporary-{JOB}/{ATTEMPT}")
    for name, content in NEW.items():
        with area.create_file(name) as writer:
            writer.write(content)
    lengths = area.collect_file_lengths()
    manifest = Manifest(files=[Manifest.File(path=name, length=size) for name, size in lengths])
    area.add_uploads(manifest)
    return {ATTEMPT: manifest}


def race_s3_commits(bucket, proxy, file_systems, mode, request_index):
    """Delay one request of the deposed committer. Return whether it sent that many."""
    path, term = f"/out-{request_index}", FakeTerm(1)
    prefix = f"{path[1:]}/"
    bucket.put_objects({prefix + key: content for key, content in OLD.items() if mode})
    manifests, output = stage_uploads(file_systems[1], path), build_output(mode)
    deposed = S3OutputCommitter(file_systems[0], JOB, path, output, TermFence(term))
    successor = S3OutputCommitter(file_systems[1], JOB, path, output, TermFence(FakeTerm(2)))
    indexes, expected = itertools.count(), {}

    def take_over(_):
        if next(indexes) == request_index:
            term.is_deposed = True
            successor.commit_job(manifests, is_retry=True)
            successor.cleanup_job()
            bucket.put_objects({f"{prefix}a/old": b"written later"})
            expected.update(bucket.read_objects(prefix))

    proxy.choose_fault = take_over
    with suppress(OSError, HowdahError, DeposedError):
        deposed.commit_job(manifests, is_retry=False)
        deposed.cleanup_job()
    if term.is_deposed:
        assert expected.items() >= NEW.items()
        assert "_SUCCESS" in expected
        assert bucket.read_objects(prefix) == expected, proxy.requests[-3:]
    return term.is_deposed


@pytest.mark.slow
@pytest.mark.parametrize("mode", [Output.CREATE, Output.OVERWRITE], ids=Output.Mode.Name)
def test_deposed_committer_cannot_damage_s3_output(moto_bucket, monkeypatch, mode):
    bucket = moto_bucket  # MinIO ignores the ETags in a batch of deletions.
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    with FaultyProxy(bucket.server) as proxy:
        file_systems = open_bucket(bucket, proxy.properties), open_bucket(bucket)
        index = 0
        while race_s3_commits(bucket, proxy, file_systems, mode, index):
            index += 1
    assert index > 5
