"""`-sample`, the paths `-` and `-numReduceTasks auto`, against real daemons."""

import gzip
import io
import signal
import subprocess
import sys

import pyarrow
import pyarrow.parquet
import pytest

import howdah
from howdah.client.jobs import JobFailed
from howdah.client.jobs.pipes import read_input_chunks
from howdah.protos.generated.job_pb2 import Input
from support.clusters.local import wait_until

PIPES = ("-input", "-", "-output", "-")


@pytest.fixture
def connection(cluster, monkeypatch):
    monkeypatch.setenv("HOWDAH_HOME", str(cluster.home))
    monkeypatch.delenv("HADOOP_CONF_DIR", raising=False)
    with howdah.connect() as connection:
        yield connection


def list_temp_directories(connection):
    files = connection.files
    parents = filter(files.exists, ("/tmp", files.home))
    return [e.path for path in parents for e in files.listdir(path) if "howdah-pipe" in e.name]


def encode_parquet(values):
    buffer = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.table({"n": values}), buffer)
    return buffer.getvalue()


TEXT_FILES = {"a": b"1\n2", "b": b"", "c.gz": gzip.compress(b"3\r\n4\r\n"), "d": b"5\n"}
SAMPLE_CASES = {
    "text": (TEXT_FILES, {}, ["1", "2", "3"]),
    "combined": (TEXT_FILES, {"input_format": "CombineTextInputFormat"}, ["0\t1", "2\t2", "0\t3"]),
    "line count": (TEXT_FILES, {"input_format": "NLineInputFormat"}, ["0\t1", "2\t2", "0\t3"]),
    "short input": ({"a": b"1\n"}, {}, ["1"]),
    "csv headers": (
        {"a.csv": b'h\n"1\n1"\n', "b.csv": b'h\n2\n"3\n3"\n4\n'},
        {"properties": {"howdah.input.repeat.header.lines": 1}},
        ["h", '"1', '1"', "h", "2", '"3', '3"'],
    ),
    "csv line breaks": (
        {"a.csv": b'"1\n1"\n', "b.csv": b'2\n"3\n3"\n4\n'},
        {},
        ['"1', '1"', "2", '"3', '3"'],
    ),
    "xml": (
        {"a": b"<p>1</p><p>2</p>", "b": b"<p>3</p><p>4</p>"},
        {"input_reader": "StreamXmlRecordReader,begin=<p>,end=</p>"},
        ["<p>1</p>", "<p>2</p>", "<p>3</p>"],
    ),
    "parquet": (
        {"a.parquet": encode_parquet([1, 2]), "b.parquet": encode_parquet([3, 4])},
        {"input_format": "ParquetInputFormat"},
        ['{"n":1}', '{"n":2}', '{"n":3}'],
    ),
    "whole files": (
        dict.fromkeys("abcd", b"x\ny"),
        {"input_format": "WholeFileInputFormat", "mapper": "grep -c y"},
        ["1", "1", "1"],
    ),
}


@pytest.mark.parametrize(("files", "options", "expected"), SAMPLE_CASES.values(), ids=SAMPLE_CASES)
def test_sample_reads_first_records(connection, tmp_path, remote_path, files, options, expected):
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    options = {"mapper": "cat", "reducers": 0, "sample": 3, **options}
    job = connection.jobs.run(input=f"file://{tmp_path}", output=remote_path, **options)
    assert [line.rstrip("\t") for line in job.lines()] == expected
    input_count = job.counters()["Map-Reduce Framework"]["Map input records"]
    assert input_count == len(expected) - expected.count("h")


@pytest.mark.parametrize("retries", [{}, {"howdah.task.locate.bad.record": False}])
def test_failed_sample_replays_only_its_records(connection, tmp_path, remote_path, retries):
    (tmp_path / "a").write_text("1\n2\n")
    (tmp_path / "b").write_text("3\nbad\n5\n6\n")
    job = connection.jobs.submit(
        input=f"file://{tmp_path}",
        output=remote_path,
        mapper=["awk", "/bad/ { exit 1 }"],
        sample=5,
        properties={"mapreduce.map.maxattempts": 2, **retries},
    )
    with pytest.raises(JobFailed) as failure:
        job.wait()
    assert retries or failure.value.bad_record.first.number == 2
    assert list(job.read_failed_input()) == [b"3\n", b"bad\n", b"5\n"]


def test_sample_stops_reading_plain_stdin_only():
    plain = b"line\n" * 1_000_000
    compressed = gzip.compress(plain, compresslevel=0)
    config = Input(sample_records=5)
    assert len(b"".join(read_input_chunks(io.BytesIO(plain), config))) < len(plain)
    assert b"".join(read_input_chunks(io.BytesIO(compressed), config)) == compressed


def test_library_reads_stdin_and_writes_stdout(connection, monkeypatch, capsysbinary):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"b\t\xff\na\t2\n")))
    job = connection.jobs.run(input="-", output="-", mapper="cat", reducers="auto")
    assert sorted(capsysbinary.readouterr().out.splitlines()) == [b"a\t2", b"b\t\xff"]
    assert job.status().reduces.tasks == connection.jobs.get_overview().workers[0].slots


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["-sample", "0"], b"at least 1"),
        (["-background"], b"excludes -background"),
        (["-input", "-"], b"only once"),
        (["-outputformat", "SequenceFileOutputFormat", "-numReduceTasks", "2"], b"concatenates"),
    ],
)
def test_invalid_options_are_rejected(cluster, args, message):
    result = cluster.run_streaming(*PIPES, *args, check=False)
    assert (result.returncode, result.stdout) == (1, b"")
    assert message in result.stderr


@pytest.mark.parametrize(
    ("mapper", "expected_status"),
    [("false", 1), ("sleep 600", -signal.SIGINT), ("seq 100000", 128 + signal.SIGPIPE)],
    ids=["failure", "interrupt", "closed stdout"],
)
def test_temp_files_are_removed(cluster, connection, tmp_path, mapper, expected_status):
    before, log_path = set(list_temp_directories(connection)), tmp_path / "log"
    with open(log_path, "wb") as log:
        streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": log}
        command = cluster.spawn("mapred", "streaming", *PIPES, "-mapper", mapper, **streams)
    command.stdout.close()
    command.stdin.write(b"a\n")
    created = wait_until(lambda: set(list_temp_directories(connection)) - before)
    command.stdin.close()
    if expected_status == -signal.SIGINT:
        wait_until(lambda: b"Running job" in log_path.read_bytes())
        command.send_signal(signal.SIGINT)
    assert command.wait(60) == expected_status
    assert created.isdisjoint(list_temp_directories(connection))
    assert b"Traceback" not in log_path.read_bytes()
