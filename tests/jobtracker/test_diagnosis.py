"""Each job here is built to have one bottleneck, which its log, status and page must name."""

import gzip
import html
import re

import pytest
import requests

from howdah.common.counter_names import (
    CPU_MILLISECONDS,
    FRAMEWORK_GROUP,
    MAP_PEAK_MEMORY,
    build_counter,
)
from howdah.jobtracker.journal.journal import AttemptRow
from howdah.jobtracker.runtime.counters import CounterAggregator
from howdah.jobtracker.runtime.diagnosis import JobDiagnosis
from howdah.jobtracker.runtime.time_profile import TaskKey, TimeProfile
from howdah.protos.generated.job_pb2 import JobSpec
from howdah.protos.generated.jobtracker_pb2 import AttemptReport, Bottleneck
from howdah.protos.generated.task_pb2 import AttemptResult, Split
from support.clusters.gateway import HTML_PAYLOAD, parse_tracking_url
from support.clusters.local import LocalCluster, wait_until
from support.fixtures.jobs import JOB_ID, BlockedJob, build_local_path_options, write_files
from support.simulators.scripted_scheduler import (
    ScriptedScheduler,
    format_job_id,
    shorten_attempt_id,
)

MIB = 1 << 20


def diagnose_scripted_job(
    maps, reduces=(), slots=4, program_fraction=0.9, other_job_seconds=0, **options
):
    """Run a job on the scheduler's clock, and return its bottleneck.

    `maps` has the seconds and bytes of each task. `reduces` also has the fraction of those bytes
    that the largest key has.
    """
    script, profile = ScriptedScheduler(x=slots), TimeProfile(0)
    others = [text.split()[0] for text in script.submit_job("o", slots * bool(other_job_seconds))]
    script.submit_job("a", [(size, ()) for _, size in maps], len(reduces), **options)
    job = script.scheduler.jobs[format_job_id("a")]
    while not job.is_finished:
        script.advance_clock(0.5)
        profile.record_tick(job, "", script.now)
        while other_job_seconds and others and script.now >= other_job_seconds:
            script.finish_attempt(others.pop())
        for attempt in list(job.current_phase.running_attempts.values()):
            task = TaskKey(attempt.task.is_map, attempt.task.number)
            seconds, size, *key_fraction = (maps if task.is_map else reduces)[task.number]
            if job.get_active_seconds(attempt, script.now) >= seconds:
                active_ms = int(1000 * seconds)
                result = AttemptResult(
                    usage={
                        "active_ms": active_ms,
                        "program_wait_ms": int(program_fraction * active_ms),
                    },
                    counters=[
                        {
                            "group": "Map-Reduce Framework",
                            "name": "Reduce shuffle bytes",
                            "value": size,
                        }
                    ],
                    heavy_keys=[{"key": b"hot", "fraction": value} for value in key_fraction],
                )
                profile.record_result(task, result, is_success=True)
                script.finish_attempt(shorten_attempt_id(attempt.id), read=[b""] * len(maps))
    command = {"command": {"argv": [b"program"]}}
    spec = JobSpec(mapper=command, reducer=command, reduces=len(reduces))

    def get_splits(number):
        return [Split(ranges=[{"file": {"uri": f"file:///{number}"}, "length": maps[number][1]}])]

    return JobDiagnosis(spec, job, profile, get_splits, []).find_bottleneck()


QUICK_MAPS = [(1, MIB)] * 4
SCRIPTED_JOBS = {
    "slow mapper": ({"maps": [(5, MIB)] * 8}, "PROGRAM", "the mapper took 90%"),
    "slow mapper of a tiny file": ({"maps": [(9, 100)]}, "PROGRAM", "the mapper"),
    "last of equal maps": ({"maps": [(5, MIB)] * 3, "slots": 2}, "PROGRAM", "the mapper"),
    "large split on one slot": ({"maps": [(9, 99 * MIB)], "slots": 1}, "PROGRAM", "the mapper"),
    "quick mapper": ({"maps": [(5, MIB)] * 8, "program_fraction": 0.1}, "FRAMEWORK", "map phase"),
    "sole large split": ({"maps": [(9, 99 * MIB)]}, "IDLE_SLOTS", "left 3 slots idle for 9 s"),
    "one slow split": ({"maps": [*QUICK_MAPS, (9, 2 * MIB)]}, "IDLE_SLOTS", "file:///4:0"),
    "skewed key": (
        {"maps": QUICK_MAPS, "reduces": [(1, MIB, 0.1), (9, 9 * MIB, 0.8), (1, MIB, 0.1)]},
        "SKEWED_KEY",
        '"hot" is 80% of the input of reduce task 1',
    ),
    "skewed key that costs little": (
        {"maps": [(9, MIB)] * 4, "reduces": [(1, MIB, 0.1), (3, 9 * MIB, 0.8)]},
        "PROGRAM",
        "the mapper",
    ),
    "one key in each equal partition": (
        {"maps": QUICK_MAPS, "reduces": [(9, MIB, 1), (8, MIB, 1)]},
        "PROGRAM",
        "the reducer",
    ),
    "large partition of many keys": (
        {"maps": QUICK_MAPS, "reduces": [(1, MIB, 0.1), (9, 9 * MIB, 0.01)]},
        "IDLE_SLOTS",
        "one partition",
    ),
    "slow sole reducer": ({"maps": QUICK_MAPS, "reduces": [(9, MIB, 0.01)]}, "PROGRAM", "reducer"),
    "other jobs": ({"maps": QUICK_MAPS, "other_job_seconds": 9}, "WAITING", "other jobs"),
    "running limit": (
        {"maps": [(2, MIB)] * 6, "map_resources": {"running_limit": 1}},
        "WAITING",
        "mapreduce.job.running.map.limit=1",
    ),
    "vcores that fill the slots": (
        {"maps": [(2, MIB)] * 6, "map_resources": {"vcores": 4}},
        "PROGRAM",
        "the mapper",
    ),
}


@pytest.mark.parametrize(("job", "kind", "text"), SCRIPTED_JOBS.values(), ids=SCRIPTED_JOBS)
def test_bottleneck_of_scripted_job(job, kind, text):
    bottleneck = diagnose_scripted_job(**job)
    assert Bottleneck.Kind.Name(bottleneck.kind) == kind, bottleneck
    assert text in bottleneck.summary


def test_peak_memory_counter_is_a_maximum():
    aggregator = CounterAggregator()
    for task, value in enumerate([5, 9, 7]):
        row = AttemptRow(
            "job_1_0001", True, task, 0, "x", AttemptReport.SUCCEEDED, *[0] * 5, "", b""
        )
        names = (MAP_PEAK_MEMORY, CPU_MILLISECONDS)
        counters = [build_counter(FRAMEWORK_GROUP, name, value) for name in names]
        aggregator.record_attempt(row, AttemptResult(counters=counters))
    totals = {counter.name: counter.value for counter in aggregator.get_counters(counters)}
    assert (totals[MAP_PEAK_MEMORY], totals[CPU_MILLISECONDS]) == (9, 28)


@pytest.fixture(scope="module")
def four_slot_cluster(tmp_path_factory):
    with LocalCluster(tmp_path_factory.mktemp("diagnosis")) as cluster:
        cluster.run("howdah", "start", "--slots", 4)
        # Loading the kernels would otherwise be part of the first job's time.
        write_files(directory := tmp_path_factory.mktemp("warm-up"), {"in": UNIFORM})
        cluster.run_streaming(
            *build_local_path_options(directory),
            "-mapper",
            "cat",
            "-reducer",
            "cat",
            "-numReduceTasks",
            4,
        )
        yield cluster


# `slow.py SECONDS` takes that long for 40,000 lines.
SLOW_PROGRAM = """
    import sys, time
    for number, line in enumerate(sys.stdin, 1):
        if number % 1000 == 0:
            time.sleep(float(sys.argv[1]) / 40)
"""
SLOW = "python3 slow.py 4"
UNIFORM = "".join(f"{number}\t{number * 7919 % 100_003}\tvalue\n" for number in range(40_000))
SKEWED = "".join(f"{HTML_PAYLOAD}\t{number}\tvalue\n" for number in range(40_000)) + UNIFORM[:9000]
SECONDARY_SORT = (
    "-D",
    "stream.num.map.output.key.fields=2",
    "-D",
    "num.key.fields.for.partition=1",
)
SLOW_REDUCERS = ("-mapper", "cat", "-reducer", SLOW, "-numReduceTasks", 4)
REAL_JOBS = {
    "program": (
        {f"{number}.txt": UNIFORM for number in range(4)},
        ("-mapper", SLOW, "-numReduceTasks", 0),
        "Your program: the map phase took .* the mapper took",
    ),
    "split": (
        {"large.gz": UNIFORM, "small.txt": "a\n"},
        ("-mapper", SLOW, "-numReduceTasks", 0),
        r"Idle slots behind one split: .*large\.gz.* howdah\.input\.split\.compressed",
    ),
    "key": (
        {"a.txt": SKEWED},
        SLOW_REDUCERS,
        f'One skewed key: the key "{re.escape(HTML_PAYLOAD)}',
    ),
    "partitioning field": (
        {"a.txt": SKEWED},
        (*SECONDARY_SORT, *SLOW_REDUCERS),
        f'One skewed key: the partitioning field "{re.escape(HTML_PAYLOAD)}',
    ),
}


def assert_bottleneck_is_reported(cluster, log, pattern):
    """Assert that the end of `log`, `mapred job -status` and the page have one matching text."""
    message = log.decode().splitlines()[-2].partition("mapreduce.Job: ")[2]
    assert re.match(f"Bottleneck: {pattern}", message), log.decode()
    job_id = re.search(JOB_ID, log)[1].decode()
    assert message in cluster.run("mapred", "job", "-status", job_id).stdout.decode()
    page = requests.get(parse_tracking_url(log)).text
    assert HTML_PAYLOAD not in page
    section = re.search(r'(?s)id="bottleneck".*?</section>', page)[0]
    _, title, evidence = message.split(": ", 2)
    assert title in html.unescape(section)
    assert evidence[1:30] in html.unescape(section)


@pytest.mark.slow
@pytest.mark.parametrize(("files", "options", "pattern"), REAL_JOBS.values(), ids=REAL_JOBS)
def test_slow_job_reports_its_bottleneck(four_slot_cluster, tmp_path, files, options, pattern):
    write_files(tmp_path, {"slow.py": SLOW_PROGRAM} | {f"in/{n}": t for n, t in files.items()})
    for path in tmp_path.glob("in/*.gz"):
        path.write_bytes(gzip.compress(path.read_bytes()))
    paths = build_local_path_options(tmp_path)
    result = four_slot_cluster.run_streaming(*paths, *options, cwd=tmp_path)
    assert_bottleneck_is_reported(four_slot_cluster, result.stderr, pattern)


@pytest.mark.slow
def test_job_behind_another_reports_waiting(four_slot_cluster, tmp_path):
    write_files(tmp_path, {"second/in": "a\n"})
    all_slots = ("-D", "mapreduce.map.cpu.vcores=4", "-numReduceTasks", 0)
    paths = build_local_path_options(tmp_path / "second")
    with BlockedJob(four_slot_cluster, tmp_path / "first", *all_slots):
        argv = ("mapred", "streaming", *paths, "-mapper", "cat")
        with open(tmp_path / "log", "wb") as log:
            second = four_slot_cluster.spawn(*argv, stderr=log)
        job_id = wait_until(lambda: re.search(JOB_ID, (tmp_path / "log").read_bytes()))[1].decode()
        status_argv = ("mapred", "job", "-status", job_id)
        wait_until(lambda: b"Bottleneck: Waiting" in four_slot_cluster.run(*status_argv).stdout)
    assert second.wait(60) == 0
    pattern = "Waiting: .* slots that other jobs were using"
    assert_bottleneck_is_reported(four_slot_cluster, (tmp_path / "log").read_bytes(), pattern)
