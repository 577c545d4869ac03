"""Real daemons: a directory for each key, -overwrite and -overwritePartitions."""

import gzip
import json
import os
import random

import duckdb
import pytest
from pyarrow import parquet

from howdah.common.errors import HowdahError
from howdah.protos.generated.jobtracker_pb2 import JobStatus
from support.clusters.local import wait_until
from support.fixtures.controlled_job import kill_daemons
from support.fixtures.local_trees import read_tree, write_tree

BY_VALUE, BY_KEY = "nicknack.MultipleValueOutputFormat", "oddjob.MultipleTextOutputFormatByKey"
BY_LEAF = "nicknack.MultipleLeafValueOutputFormat"
LINES = "y/z\t2\t3\nw\n./y//z/\t4\n"
GZIP = {"mapred.output.compress": True, "mapred.output.compression.codec": "GzipCodec"}


@pytest.fixture
def connection(cluster, connect):
    return connect(cluster)


@pytest.fixture(params=["hdfs", "file"])
def output(request, remote_path, tmp_path):
    return f"{remote_path}/out" if request.param == "hdfs" else f"file://{tmp_path}/out"


@pytest.fixture
def run_job(connection, tmp_path_factory):
    """A function that runs `cat` as a map-only job, on a file for each of its `texts`."""

    def run_job(output, *texts, **options):
        directory = tmp_path_factory.mktemp("input")
        write_tree(directory, {f"{index}.txt": text for index, text in enumerate(texts)})
        defaults = {"input": f"file://{directory}", "mapper": "cat", "reducers": 0}
        return connection.jobs.run(output=output, **defaults | options)

    return run_job


def read_output(connection, uri):
    """Return the text of each file under `uri` except the success marker, which must exist."""
    fs, root = connection.resolve(uri)
    files = {}
    for path, _ in fs.scan_file_lengths(root):
        with fs.open(f"{root}/{path.decode()}") as reader:
            content = reader.read()
        files[path.decode()] = (gzip.decompress(content) if b".gz" in path else content).decode()
    assert files.pop("_SUCCESS") == ""
    return files


@pytest.mark.parametrize(
    ("output_format", "properties", "expected"),
    [
        (BY_VALUE, {}, {"y/z/part-00000": "2\t3\n4\n", "w/part-00000": "\n"}),
        (BY_KEY, {}, {"y/z/part-00000": "y/z\t2\t3\n./y//z/\t4\n", "w/part-00000": "w\t\n"}),
        (BY_LEAF, GZIP, {"y/z.gz": "2\t3\n4\n", "w.gz": "\n"}),
        ("MultipleTextOutputFormat", {}, {"part-00000": LINES.replace("w", "w\t")}),
    ],
)
def test_each_class_writes_its_files(
    connection, run_job, remote_path, output_format, properties, expected
):
    run_job(remote_path, LINES, "", output_format=output_format, properties=properties)
    assert read_output(connection, remote_path) == expected


def test_unsorted_keys_with_small_and_large_files(connection, run_job, output):
    generator = random.Random(0)
    keys = [f"k {index} é*" for index in range(60)] + ["large"] * 60
    pairs = [(generator.choice(keys), f"{index:099}\n") for index in range(8000)]
    run_job(output, "".join(map("\t".join, pairs)), output_format=BY_VALUE)
    assert read_output(connection, output) == {
        f"{key}/part-00000": "".join(value for other, value in pairs if other == key)
        for key in set(keys)
    }


def test_many_local_directories_are_written_and_replaced(connection, run_job, tmp_path):
    output = f"file://{tmp_path}/out"
    for value, key_count in (("old", 1100), ("new", 600)):
        text = "".join(f"{key}\t{value}\n" for key in range(key_count))
        run_job(output, text, output_format=BY_VALUE, overwrite_partitions=True)
    expected = {f"{key}/part-00000": "new\n" if key < 600 else "old\n" for key in range(1100)}
    assert read_output(connection, output) == expected


def test_trailing_legs_name_one_file_for_each_input(connection, run_job, remote_path, tmp_path):
    files = {"a/x": "1\t1\n" * 100, "b/x": "2\t2\n"}
    write_tree(tmp_path, files | {"b/empty": ""})

    def run_with_legs(leg_count):
        properties = {"mapred.outputformat.numOfTrailingLegs": leg_count, "mapred.map.tasks": 9}
        output_format = "org.apache.hadoop.mapred.lib.MultipleTextOutputFormat"
        pattern = f"file://{tmp_path}/*"
        run_job(remote_path, input=pattern, output_format=output_format, properties=properties)

    with pytest.raises(HowdahError, match="would both be written to x"):
        run_with_legs(1)
    run_with_legs(2)
    assert read_output(connection, remote_path) == files


@pytest.mark.parametrize(
    ("output_format", "texts", "reducer_count", "expected"),
    [
        (BY_VALUE, ["../escaped\t1\n"], 0, "would leave the output directory"),
        (BY_VALUE, ["\t1\n"], 0, "is empty"),
        (BY_VALUE, ["10:30\t1\n"], 0, "may not contain ':'"),
        (BY_VALUE, ["a\t1\na/part-00000\t2\n"], 0, "both a file and a directory"),
        (BY_LEAF, ["a\t1\n", "a\t2\n"], 0, "'a' is written twice"),
        (BY_LEAF, ["a\t1\n./a\t2\n"], 2, "'a' is written twice"),  # By different reducers.
    ],
)
def test_invalid_key_fails_the_job_and_leaves_no_output(
    connection, run_job, remote_path, output_format, texts, reducer_count, expected
):
    with pytest.raises(HowdahError, match=expected):
        run_job(f"{remote_path}/out", *texts, output_format=output_format, reducers=reducer_count)
    assert not connection.files.exists(remote_path)


def test_partitions_then_everything_are_replaced(connection, run_job, output):
    options = {"output_format": BY_VALUE, "overwrite_partitions": True}
    run_job(output, "a\t1\nb\t1\na/c\t1\n", "a\t2\n", **options)
    fs, root = connection.resolve(output)
    with fs.open(f"{root}/a/part-00001") as reader:
        run_job(output, "a\t3\nd\t3\n", **options)
        assert reader.read() == b"2\n"
    expected = {"a": "3\n", "a/c": "1\n", "b": "1\n", "d": "3\n"}
    assert read_output(connection, output) == {f"{k}/part-00000": v for k, v in expected.items()}
    run_job(output, "x\t4\n", overwrite=True)
    assert read_output(connection, output) == {"part-00000": "x\t4\n"}


@pytest.mark.parametrize("schema", ["", "day string, id bigint, note string"])
def test_parquet_partitions_read_as_one_dataset(run_job, tmp_path, schema):
    def write_rows(*row_groups):
        texts = ("".join(json.dumps(row) + "\n" for row in rows) for rows in row_groups)
        properties = {"howdah.output.partition.columns": "day", "howdah.output.schema": schema}
        options = {"output_format": "ParquetOutputFormat", "overwrite_partitions": True}
        run_job(f"file://{tmp_path}/out", *texts, properties=properties, **options)

    days = ["Mon", "a/b=%: é", "../..", "Tue"]
    rows = [{"id": index, "day": day, "note": None} for index, day in enumerate(days)]
    write_rows(rows[:2], [*rows[2:], {"id": 9, "day": "Tue", "note": "only here"}])
    rows[3] = {"id": 4, "day": "Tue", "note": "replaced"}
    write_rows(rows[3:])
    assert (tmp_path / "out/day=Mon/part-00000.parquet").exists()
    assert parquet.read_table(tmp_path / "out").sort_by("id").to_pylist() == rows
    query = f"SELECT id, day, note FROM '{tmp_path}/out/*/*.parquet' ORDER BY id"
    assert duckdb.sql(query).fetchall() == [tuple(row.values()) for row in rows]


def test_partitions_with_another_schema_are_not_committed(connection, run_job, output):
    def write_rows(text, schema=""):
        properties = {"howdah.output.partition.columns": "day", "howdah.output.schema": schema}
        options = {"output_format": "ParquetOutputFormat", "overwrite_partitions": True}
        return run_job(output, text, "", properties=properties, **options)

    write_rows('{"day":"a","v":"text"}')
    write_rows('{"day":"a","v":1,"s":{"x":1}}')  # No partition is kept.
    for text, schema, expected in [
        ('{"day":"b","v":1.5,"s":{"x":1}}', "", "'v' is double in this job's files, but int64 in"),
        ('{"day":"b","v":1,"s":{"y":1}}', "", "'s.y' is int64 in this job's files, but absent in"),
        ('{"day":"b","v":1}', "v double", "'v' is double"),
    ]:
        with pytest.raises(HowdahError, match=expected):
            write_rows(text, schema)
    write_rows('{"s":{"x":2},"v":2,"day":"c"}')
    job = write_rows('{"day":"d","v":3}', "day string, v bigint")
    assert [json.loads(line)["v"] for line in job.lines()] == [1, 2, 3]


def test_job_reads_its_partitioned_output(run_job, output):
    job = run_job(output, "b/c\t2\nb\t3\na\t1\n_hidden\t4\n", output_format=BY_KEY)
    assert list(job.records()) == [("a", "1"), ("b/c", "2"), ("b", "3")]
    assert len(job.parts()) == 3


@pytest.mark.parametrize("output_format", ["ParquetOutputFormat", "TextOutputFormat"])
def test_null_partition_reads_as_null(run_job, tmp_path, output_format):
    properties = {"howdah.output.partition.columns": "day"}
    arguments = (f"file://{tmp_path}/out", '{"id":1,"day":null}\n{"id":2,"day":"Mon"}\n')
    reader = "read_json"
    if output_format == "ParquetOutputFormat":
        with pytest.raises(HowdahError, match=r"column 'day'.*has null"):
            run_job(*arguments, properties=properties, output_format=output_format)
        properties["howdah.output.partition.allow.null"] = True
        reader = "read_parquet"
    run_job(*arguments, properties=properties, output_format=output_format)
    query = f"SELECT id, day FROM {reader}('{tmp_path}/out/*/part-*') ORDER BY id"
    database = duckdb.connect(config={"autoinstall_known_extensions": False})
    assert database.sql(query).fetchall() == [(1, None), (2, "Mon")]


def test_overwrite_rejects_an_output_that_holds_an_input(connection, tmp_path):
    files = {"out/sub/data": "precious\n", "other/data": "1\n"}
    write_tree(tmp_path, files)
    (tmp_path / "out/empty").mkdir()
    (tmp_path / "links").mkdir()
    (tmp_path / "links/file").symlink_to(tmp_path / "out/sub/data")
    (tmp_path / "alias").symlink_to("out")
    (tmp_path / "out/exit").symlink_to(tmp_path / "other")
    before = read_tree(tmp_path)
    for input_path, output_path in [
        ("out/sub", "out/sub"),
        ("out/sub/data", "other/../out/"),
        ("o?t/{sub,none}/*", "out"),
        ("out/empty", "out"),
        ("links", "out"),
        ("alias/sub", "out"),
        ("out/sub", "alias"),
        ("alias/exit", "out"),
    ]:
        for mode in ("overwrite", "overwrite_partitions"):
            with pytest.raises(HowdahError, match="is, or contains, the job's input"):
                connection.jobs.submit(
                    input=f"file://{tmp_path}/{input_path}",
                    output=f"file://{tmp_path}/{output_path}",
                    **{mode: True},
                )
    assert read_tree(tmp_path) == before


def test_overwrite_rejects_a_home_directory_or_a_file(connection, run_job, tmp_path, monkeypatch):
    write_tree(tmp_path, {"homes/user/notes": "precious"})
    (tmp_path / "alias").symlink_to("homes")
    monkeypatch.setenv("HOME", str(tmp_path / "homes/user"))
    local_uris = [f"file://{tmp_path}/{path}" for path in ("homes/user", "homes", "alias/user/.")]
    for uri in (*local_uris, ".", "/user", "/", f"{connection.files.uri}/user/x/.."):
        with pytest.raises(HowdahError, match="is, or contains, the home directory"):
            run_job(uri, "a\n", overwrite=True)
    with pytest.raises(HowdahError, match="replaces only a directory"):
        run_job(f"file://{tmp_path}/homes/user/notes", "a\n", overwrite=True)
    assert read_tree(tmp_path / "homes") == {"user/notes": "precious"}


def test_commit_waits_for_a_job_that_reads_the_old_local_files(connection, tmp_path):
    write_tree(tmp_path, {"real/part-00000": "old\t1\n", "input": "new\t2\n"})
    (tmp_path / "link").symlink_to("real")
    script = f"while ! test -e {tmp_path}/go; do sleep 0.05; done; cat"
    options = {"reducers": 0, "output": f"file://{tmp_path}/link"}
    reader = connection.jobs.submit(
        input=options["output"],
        output=f"file://{tmp_path}/copies/first",
        mapper=["sh", "-c", script],
        reducers=0,
    )
    try:
        options |= {"input": f"file://{tmp_path}/input", "mapper": "cat", "overwrite": True}
        with pytest.raises(FileExistsError, match=f"{reader.id} is writing"):
            connection.jobs.submit(**options | {"output": f"file://{tmp_path}/copies"})
        writer = connection.jobs.submit(**options)
        wait_until(lambda: writer.status().maps.finished_tasks)
        assert read_tree(tmp_path / "real") == {"part-00000": "old\t1\n"}
    finally:
        (tmp_path / "go").touch()
    for job in (reader, writer):
        wait_until(lambda job=job: job.status().finished_ms)
        assert job.status().state == JobStatus.SUCCEEDED
    assert (tmp_path / "copies/first/part-00000").read_text() == "old\t1\n"
    assert (tmp_path / "real/part-00000").read_text() == "new\t2\n"
    assert os.readlink(tmp_path / "link") == "real"


@pytest.mark.slow
def test_jobtracker_restart_finishes_a_pending_local_overwrite(private_cluster, connect, tmp_path):
    write_tree(
        tmp_path, {"out/a/part-00007": "old\n", "out/b/part-00000": "old\n", "in": "a\tnew\n"}
    )
    private_cluster.run("howdah", "start", "--slots", 2)
    jobs = connect(private_cluster).jobs
    script = f"while ! test -e {tmp_path}/go; do sleep 0.05; done; cat"
    reader = jobs.submit(
        input=f"file://{tmp_path}/out/a", output="copy", mapper=["sh", "-c", script], reducers=0
    )
    writer = jobs.submit(
        input=f"file://{tmp_path}/in",
        output=f"file://{tmp_path}/out",
        mapper="cat",
        reducers=0,
        output_format=BY_VALUE,
        overwrite_partitions=True,
    )
    wait_until(lambda: writer.status().maps.finished_tasks)
    kill_daemons(private_cluster, "jobtracker")
    (tmp_path / "go").touch()
    private_cluster.run("howdah", "start", "--slots", 2)
    for job in (reader, writer):
        wait_until(lambda job=job: job.status().finished_ms)
        assert job.status().state == JobStatus.SUCCEEDED
    assert private_cluster.run_dfs("-cat", "copy/part-*").stdout == b"old\t\n"
    expected = {"a/part-00000": "new\n", "b/part-00000": "old\n", "_SUCCESS": ""}
    assert read_tree(tmp_path / "out") == expected
