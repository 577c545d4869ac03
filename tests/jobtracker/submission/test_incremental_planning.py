"""The cache keys, splits, grouping and placement of an incremental job's maps."""

import random

import pytest

from howdah.jobtracker.scheduler.tasks import CACHE_WAIT_SECONDS
from howdah.jobtracker.submission.incremental.reuse import CacheContext, group_by_worker, plan_reuse
from howdah.jobtracker.submission.incremental.stable_splits import compute_stable_splits
from howdah.jobtracker.submission.splits import InputFile
from howdah.protos.generated.job_pb2 import Input, TaskResources
from howdah.protos.generated.journal_pb2 import StoredPlan
from support.simulators.scripted_scheduler import ScriptedScheduler


def build_python_file(role, content):
    return {"name": role, "content": content, "python": {"roles": [role]}}


def compute_key(
    *,
    mapper=b"print(1)",
    reducer=b"print(2)",
    files=(),
    blocks=(b"1", b"2"),
    file=None,
    content_length=0,
    environment=None,
    **spec,
):
    """Return the key of a split that covers the first of `blocks`."""
    scripts = [{"name": "m.py", "content": mapper}, {"name": "r.py", "content": reducer}]
    spec = {"reduces": 1, "files": [*scripts, *files]} | spec
    pinned = {"uri": "hdfs:///a", "blocks": [{"id": id, "length": 9} for id in blocks]}
    plan = StoredPlan(
        spec=spec,
        files=[pinned | {"length": 9 * len(blocks) or 9} | (file or {})],
        splits=[{"ranges": [{"length": 9}]}],
        content_lengths={0: content_length},
    )
    plan.spec.mapper.command.argv[:] = [b"m.py"]
    plan.spec.reducer.command.argv[:] = [b"sh", b"-c", b"python3 ./r.py | grep -f words"]
    plan_reuse(plan, CacheContext(environment or {}, {}), 2)
    return plan.splits[0].cache_key


def build_stored_file(uri, digest):
    return {"name": "model", "stored": {"uri": uri}, "digest": digest}


RELEVANT_CHANGES = {
    "mapper's script": ({}, {"mapper": b"print(3)"}),
    "data file that the reducer names": (
        {"files": [{"name": "words", "content": b"a"}]},
        {"files": [{"name": "words", "content": b"b"}]},
    ),
    "large file": (
        {"files": [build_stored_file("a", b"1")]},
        {"files": [build_stored_file("a", b"2")]},
    ),
    "combiner's packages": ({}, {"files": [build_python_file("combiner", b"1")]}),
    "combiner": ({}, {"combiner": {"builtin": "AGGREGATE"}}),
    "reducer count": ({}, {"reduces": 2}),
    "comparator": ({}, {"shuffle": {"sort_values": True}}),
    "partition file": ({}, {"shuffle": {"partition_file": {"content": b"x"}}}),
    "header": ({}, {"input": {"skip_header_lines": 1}}),
    "-cmdenv": ({}, {"command_environment": {"A": b"1"}}),
    "inherited variable": ({}, {"environment": {"LC_ALL": b"C"}}),
    "user's property": ({}, {"properties": {"my.threshold": b"1"}}),
    "job name that the mapper reads": (
        {"mapper": b"$mapred_job_name", "properties": {"mapreduce.job.name": b"a"}},
        {"mapper": b"$mapred_job_name", "properties": {"mapreduce.job.name": b"b"}},
    ),
    "path": ({}, {"file": {"uri": "hdfs:///b"}}),
    "block": ({}, {"blocks": (b"3", b"2")}),
    "ETag": ({"blocks": (), "file": {"etag": "a"}}, {"blocks": (), "file": {"etag": "b"}}),
    "ctime": ({"blocks": ()}, {"blocks": (), "file": {"ctime_ns": 1}}),
    "content length": ({"content_length": 50}, {"content_length": 51}),
    "append to a compressed file": (
        {"content_length": 50},
        {"content_length": 50, "blocks": (b"1", b"2", b"3")},
    ),
}
IRRELEVANT_CHANGES = {
    "reducer's script": ({}, {"reducer": b"print(3)"}),
    "reducer's packages": ({}, {"files": [build_python_file("reducer", b"1")]}),
    "upload path": (
        {"files": [build_stored_file("a", b"1")]},
        {"files": [build_stored_file("b", b"1")]},
    ),
    "output": ({}, {"output": {"uri": "hdfs:///out", "codec": "gz"}}),
    "job name": ({}, {"name": "a", "properties": {"mapreduce.job.name": b"a"}}),
    "split count": ({}, {"properties": {"mapreduce.job.maps": b"7"}}),
    "terminal": ({}, {"environment": {"SSH_TTY": b"/dev/pts/1", "_": b"/bin/env"}}),
    "append": ({}, {"blocks": (b"1", b"2", b"3"), "file": {"mtime_ms": 5}}),
}


@pytest.mark.parametrize(("before", "after"), RELEVANT_CHANGES.values(), ids=RELEVANT_CHANGES)
def test_key_changes_with_each_dependency(before, after):
    assert compute_key(**before) != compute_key(**after)


@pytest.mark.parametrize(("before", "after"), IRRELEVANT_CHANGES.values(), ids=IRRELEVANT_CHANGES)
def test_key_ignores_what_cannot_affect_the_map(before, after):
    assert compute_key(**before) == compute_key(**after)


def list_splits(files, config):
    splits = compute_stable_splits(list(files.values()), list(files), config)
    names = list(files)
    return [tuple((names[index], start, size) for index, start, size in split) for split in splits]


@pytest.mark.parametrize("config", [Input(), Input(maps=7), Input(max_split_bytes=30)])
def test_splits_cover_each_file_independently_of_the_others(config):
    rng = random.Random(1)
    files = {str(n): InputFile(rng.randrange(900), 100, n % 5 == 0) for n in range(30)}
    separately = [list_splits({name: file}, config) for name, file in files.items()]

    assert list_splits(files, config) == [split for splits in separately for split in splits]
    for splits, file in zip(separately, files.values(), strict=True):
        sizes = [size for ((_, _, size),) in splits]
        assert sum(sizes) == file.length
        assert set(sizes[:-1]) <= {config.max_split_bytes or 100}


def test_new_file_changes_one_combined_split():
    config = Input(format=Input.COMBINED_TEXT)
    files = {f"part-{n:04}": InputFile(10, 100, False) for n in range(3000)}
    before = list_splits(files, config)
    after = list_splits({"a": InputFile(10, 100, False)} | files, config)
    assert len(before) > 5
    assert after[1:] == before[1:]


def test_task_has_splits_of_one_worker_and_new_splits_use_all_slots():
    workers = ["a"] * 500 + ["b"] * 490 + [""] * 10
    first_splits = group_by_worker([100] * 1000, workers, slot_count=2)
    assert {0, 500, *range(990, 1000)} <= set(first_splits)
    assert len(first_splits) < 30


def test_cached_maps_wait_for_their_worker():
    script = ScriptedScheduler(a=1, b=1)
    assert script.submit_job("j", [(1, (), "b"), (1, (), "b")]) == ["j.m0.0 on b"]
    assert script.finish_attempt("j.m0.0") == ["j.m1.0 on b"]


def test_cached_map_runs_elsewhere_when_its_worker_stays_busy():
    script = ScriptedScheduler(a=1, b=1)
    script.submit_job("j", [(1, (), "b"), (1, (), "b")], speculative=False)
    assert script.advance_clock(CACHE_WAIT_SECONDS - 1) == []
    assert script.advance_clock(1) == ["j.m1.0 on a"]


def test_cached_map_runs_elsewhere_at_once_when_its_worker_is_absent():
    assert ScriptedScheduler(a=1).submit_job("j", [(1, (), "b")]) == ["j.m0.0 on a"]


def test_running_limit_does_not_expire_the_wait_for_a_cached_map():
    script = ScriptedScheduler(a=1, b=1)
    maps, limit = [(1, (), "b"), (1, (), "b")], TaskResources(running_limit=1)
    script.submit_job("j", maps, map_resources=limit, speculative=False)
    script.advance_clock(2 * CACHE_WAIT_SECONDS)
    assert script.finish_attempt("j.m0.0") == ["j.m1.0 on b"]
