"""Total-order jobs on real daemons: partition files, sampling, and recovery."""

from collections import Counter
from random import Random

import pytest

from howdah.common.errors import UsageError
from howdah.protos.generated.job_pb2 import Output
from support.clusters.local import wait_until
from support.fixtures.controlled_job import kill_daemons
from support.fixtures.formats import make_batch, write_part

PATH_PROPERTY = "mapreduce.totalorderpartitioner.path"
TOTAL_ORDER = ("-Dmapreduce.reduce.speculative=false", "-partitioner", "TotalOrderPartitioner")


def read_parts(connection, output, count):
    parts = []
    for number in range(count):
        with connection.files.open(f"{output}/part-{number:05}") as file:
            parts.append(file.readall().decode().splitlines())
    return parts


def write_partition_file(path, keys):
    batch = make_batch([(key, b"") for key in keys])
    (content,) = write_part([batch], format=Output.SEQUENCE_FILE).values()
    path.write_bytes(content)


@pytest.fixture
def run_job(cluster, connect, remote_path, tmp_path):
    """A function that sorts `text` into `reducers` parts, and returns the job and their lines."""
    connection = connect(cluster)

    def run_job(text, reducers, **options):
        (tmp_path / "in").write_text(text)
        job = connection.jobs.run(
            input=f"file://{tmp_path}/in",
            output=remote_path,
            partitioner="TotalOrderPartitioner",
            reducers=reducers,
            **{"mapper": "cat", "reducer": "cut -f1"} | options,
        )
        parts = read_parts(connection, remote_path, reducers)
        return job, [[line.rstrip("\t") for line in part] for part in parts]

    return run_job


@pytest.mark.parametrize(
    ("text", "expected"), [("", [[], [], []]), ("b\na\nb\n", [["a", "end"], ["b", "b", "end"], []])]
)
def test_partition_without_keys_is_empty(run_job, text, expected):
    assert run_job(text, 3, reducer=["sh", "-c", "cut -f1; echo end"])[1] == expected


def test_combined_job_is_ordered_and_balanced(run_job):
    rng = Random(0)
    words = [f"{rng.randrange(rng.choice([5, 3000])):04}" for _ in range(30_000)]
    add = ["awk", '{ n[$1] += NF > 1 ? $2 : 1 } END { for (k in n) print k "\\t" n[k] | "sort" }']

    _, parts = run_job("\n".join(words), 3, combiner=add, reducer=add)

    expected = [f"{word}\t{count}" for word, count in sorted(Counter(words).items())]
    assert [line for part in parts for line in part] == expected
    assert list(map(len, parts)) == pytest.approx([len(expected) / 3] * 3, rel=0.1)


def test_shipped_partition_file_is_found_by_its_default_name(run_job, tmp_path):
    write_partition_file(tmp_path / "cuts.seq", [b"b", b"d"])
    job, parts = run_job("e\nd\nc\nbb\nb\na\n", 3, files=[f"{tmp_path}/cuts.seq#_partition.lst"])
    assert parts == [["a"], ["b", "bb", "c"], ["d", "e"]]
    assert job.counters()["Map-Reduce Framework"]["Reduce input records"] == 6


def test_one_reducer_needs_no_partition_file(run_job):
    assert run_job("b\na\n", 1, properties={PATH_PROPERTY: "/missing"})[1] == [["a", "b"]]


@pytest.mark.parametrize(
    ("name", "message"),
    [("missing", "does not exist"), (".", "is a directory"), ("in", "is not a SequenceFile")],
)
def test_unreadable_partition_file_is_rejected(run_job, tmp_path, name, message):
    with pytest.raises(UsageError, match=message):
        run_job("a\n", 2, properties={"total.order.partitioner.path": f"file://{tmp_path}/{name}"})


def test_partition_file_with_wrong_key_count_fails_job(run_job, tmp_path):
    write_partition_file(tmp_path / "cuts.seq", [b"b"])
    with pytest.raises(Exception, match="3 reducers need 2 keys, but the file has 1"):
        run_job("a\n", 3, properties={PATH_PROPERTY: f"file://{tmp_path}/cuts.seq"})


def check_total_order(job):
    job.check_output()
    parts = read_parts(job.connection, job.output, job.reduces)
    keys = [line.partition("\t")[0] for part in parts for line in part]
    assert keys == sorted(keys)
    assert max(map(len, parts)) - min(map(len, parts)) <= 1


@pytest.mark.slow
def test_jobtracker_restart_keeps_split_points(create_controlled_job):
    job = create_controlled_job(random=True)
    job.block_attempts("r2")
    job.start(*TOTAL_ORDER)
    job.wait_for_start("r2")
    job.wait_for_finished_tasks(reduces=2)
    job.handle.set_priority("HIGH")  # Its reply waits for a sync, so those two are on the disk.
    kill_daemons(job.cluster, "jobtracker")
    wait_until(lambda: job.handle.status().reduces.running_attempts)
    job.unblock_tasks()
    check_total_order(job)
    assert len(job.list_starts()) == job.maps + job.reduces  # No mapper ran twice.


@pytest.mark.slow
def test_rerun_maps_of_lost_worker_keep_total_order(create_controlled_job):
    job = create_controlled_job(workers=3, slots=1, maps=6, random=True)
    job.block_attempts("r1")
    job.start(*TOTAL_ORDER)
    failed_worker = job.wait_for_start("r1")
    job.wait_for_finished_tasks(reduces=2)
    kill_daemons(job.cluster, failed_worker)
    job.wait_for_start("r1", start_count=2)
    job.unblock_tasks()
    check_total_order(job)
