"""A failure names the record that caused it, and mapreduce.map.skip.maxrecords leaves it out."""

import bz2
import gzip
import io
import json
import random
import shutil
import subprocess
import sys
import zipfile

import pyarrow as pa
import pytest
from pyarrow import parquet

from howdah.protos.generated.task_pb2 import BadRecord
from support.fixtures.failing_jobs import MAPPERS, PYTHON, build_lines, runner  # noqa: F401

# ruff: noqa: F811
SKIP = {"mapreduce.map.skip.maxrecords": 1}
NEEDS_RUBY = pytest.mark.skipif(not shutil.which("ruby"), reason="ruby is not installed")
MAPPER_NAMES = [
    *("python", "awk", "shell"),
    *(pytest.param(name, marks=pytest.mark.slow) for name in ("read-all", "pipeline")),
    pytest.param("ruby", marks=[pytest.mark.slow, NEEDS_RUBY]),
]


def get_location(failure):
    assert failure.bad_record.kind == BadRecord.RECORD, str(failure)
    first = failure.bad_record.first
    return first.uri.rpartition("/")[2], first.unit, first.number, first.content


def count_skipped(job):
    return job.counters()["Map-Reduce Framework"].get("Map skipped records", 0)


@pytest.mark.parametrize("name", MAPPER_NAMES)
def test_failure_names_record_for_each_kind_of_mapper(runner, name):
    runner.write_input(build_lines(6000, 4321))
    _, failure = runner.run_failing_job(MAPPERS[name])
    assert get_location(failure) == ("a", "line", 4321, b"bad4321")
    uri = failure.bad_record.first.uri
    assert f"Bad record: line 4321 of {uri}\nIts content: bad4321\n" in str(failure)


LINES = build_lines(3000, 2500)
THREE_SPLITS = {"mapreduce.job.maps": 3}
SPLIT_COMPRESSED = {"howdah.input.split.compressed": True, **THREE_SPLITS}
REPEATED_HEADER = {"howdah.input.repeat.header.lines": 1}
LAYOUTS = {
    "later split": ("a", LINES, {"properties": THREE_SPLITS}),
    "CRLF and BOM": (
        "a",
        b"\xef\xbb\xbf" + LINES.replace(b"\n", b"\r\n"),
        {"properties": THREE_SPLITS},
    ),
    "CR": ("a", LINES.replace(b"\n", b"\r"), {"properties": THREE_SPLITS}),
    "header": (
        "a.csv",
        LINES,
        {"properties": {"howdah.input.skip.header.lines": 2, **THREE_SPLITS}},
    ),
    "repeated header": ("a.csv", LINES, {"properties": {**REPEATED_HEADER, **THREE_SPLITS}}),
    "combined files with headers": (
        "b",
        LINES,
        {"input_format": "CombineTextInputFormat", "properties": REPEATED_HEADER},
    ),
    "gzip without its suffix": ("a", gzip.compress(LINES), {}),
    "gzip": ("a.gz", gzip.compress(LINES), {}),
    "split gzip": ("a.gz", gzip.compress(LINES), {"properties": SPLIT_COMPRESSED}),
    "split bzip2": ("a.bz2", bz2.compress(LINES), {"properties": SPLIT_COMPRESSED}),
    "key and value": ("a", LINES, {"input_format": "KeyValueTextInputFormat"}),
    "combined files": ("b", LINES, {"input_format": "CombineTextInputFormat"}),
}


@pytest.mark.parametrize(("name", "content", "options"), LAYOUTS.values(), ids=LAYOUTS)
def test_line_number_counts_from_start_of_file(runner, name, content, options):
    runner.write_input(build_lines(5), "0")
    runner.write_input(content, name)
    _, failure = runner.run_failing_job(MAPPERS["awk"], **options)
    assert get_location(failure)[:3] == (name, "line", 2500)


@pytest.mark.slow
@pytest.mark.parametrize("suffix", ["", ".gz", ".bz2"])
def test_line_number_includes_earlier_blocks(runner, suffix):
    generator = random.Random(1)
    lines = [b"%d\n" % generator.getrandbits(300) for _ in range(60_000)]
    lines[55_000] = b"bad\n"
    compress = {"": bytes, ".gz": gzip.compress, ".bz2": bz2.compress}[suffix]
    runner.write_input(compress(b"".join(lines)), f"a{suffix}", block_size=1 << 20)
    _, failure = runner.run_failing_job(MAPPERS["python"], properties=SPLIT_COMPRESSED)
    assert ":0+" not in failure.attempt.failure.input
    assert get_location(failure) == (f"a{suffix}", "line", 55_001, b"bad")


def test_record_in_archive_is_named_with_its_member(runner):
    with zipfile.ZipFile(archive := io.BytesIO(), "w") as file:
        file.writestr("x", build_lines(50))
        file.writestr("y", build_lines(50, 7))
    runner.write_input(archive.getvalue(), "a.zip")
    _, failure = runner.run_failing_job(MAPPERS["awk"])
    assert get_location(failure) == ("a.zip", "line", 7, b"bad7")
    assert "line 7 of the member y of hdfs:" in str(failure)


def test_record_of_sequence_file_is_numbered_in_its_file(runner):
    runner.write_input(LINES)
    files = f"{runner.root}/sequence"
    runner.submit_job("cat", output=files, output_format="SequenceFileOutputFormat").wait()
    options = {"input_format": "SequenceFileAsTextInputFormat", "properties": THREE_SPLITS}
    _, failure = runner.run_failing_job(MAPPERS["awk"], input=files, **options)
    assert get_location(failure) == ("part-00000", "record", 2500, b"bad2500\t")


@pytest.mark.slow
def test_parquet_row_is_named_and_skipped(runner):
    rows = build_lines(3000, 2500).decode().split()
    parquet.write_table(pa.table({"n": rows}), file := io.BytesIO(), row_group_size=500)
    runner.write_input(file.getvalue(), "a.parquet")
    options = {"input_format": "ParquetInputFormat", "properties": THREE_SPLITS}
    _, failure = runner.run_failing_job(MAPPERS["awk"], **options)
    assert get_location(failure)[:3] == ("a.parquet", "record", 2500)
    job = runner.submit_job(MAPPERS["awk"], **options | {"properties": {**SKIP, **THREE_SPLITS}})
    assert [json.loads(line)["n"] for line in job.lines()] == rows[:2499] + rows[2500:]


def test_record_of_several_lines_is_named_whole(runner):
    runner.write_input(b"a\nb|c\nd|e\nbad|f|g")
    properties = {"textinputformat.record.delimiter": "|"}
    _, failure = runner.run_failing_job(MAPPERS["awk"], properties=properties)
    assert get_location(failure) == ("a", "line", 3, b"e\nbad")


def test_long_binary_record_is_truncated_escaped_and_redacted(runner):
    runner.write_input(b"1\n2\nbad\x1b[2J\xff\t hunter2secret " + b"x" * 5000 + b"\n4\n")
    _, failure = runner.run_failing_job(MAPPERS["awk"], env={"API_TOKEN": "hunter2secret"})
    assert r"Its content: bad\x1b[2J\xff\t •••••• xxx" in str(failure)
    assert "x... (5,024 bytes in all)\n" in str(failure)
    assert len(str(failure)) < 2000


INNOCENT_MAPPERS = {
    "at start": ("exit 1", "before it read any input"),
    "at end": ("cat; exit 1", "the same way with no input"),
    "on every record": ("awk '{ exit 1 }'", "every record that was tried"),
    "at a count": ("awk 'NR == 700 { exit 1 }'", "at the same point with other records"),
    "only in real attempts": (
        "cat; test ${mapreduce_task_output_dir##*/} != $mapreduce_task_attempt_id",
        "does not always fail",
    ),
}


@pytest.mark.parametrize(("script", "expected"), INNOCENT_MAPPERS.values(), ids=INNOCENT_MAPPERS)
def test_innocent_record_is_not_blamed(runner, script, expected):
    runner.write_input(build_lines(1000))
    _, failure = runner.run_failing_job(["sh", "-c", script])
    assert failure.bad_record is None
    assert expected in str(failure)


def test_job_with_one_attempt_runs_mapper_once_and_gives_range(runner, tmp_path):
    runner.write_input(build_lines(1000, 20))
    mapper = ["sh", "-c", f"echo run >> {tmp_path}/runs; {MAPPERS['shell'][2]}"]
    _, failure = runner.run_failing_job(mapper, properties={"mapreduce.map.maxattempts": 1})
    assert (tmp_path / "runs").read_text() == "run\n"
    record = failure.bad_record
    assert (record.kind, record.first.number, record.last.number) == (BadRecord.RANGE, 1, 20)


# It divides by a key's sum only once it has read the first line of the next key.
DIVIDING_REDUCER = """
import itertools, sys
for key, lines in itertools.groupby(sys.stdin, lambda line: line.split()[0]):
    print(key, 1 // sum(int(line.split()[1]) for line in lines), sep="\\t")
"""


@pytest.mark.parametrize("role", ["reducer", "combiner"])
def test_failure_names_key_whose_group_crashes(runner, role):
    runner.write_input(b"".join(b"k%03d\t%d\n" % (n % 500, n % 500 != 321) for n in range(1500)))
    options = {"reducer": "cat", role: [*PYTHON, DIVIDING_REDUCER]}
    _, failure = runner.run_failing_job("cat", reducers=1, **options)
    assert "Bad key: k321\n" in str(failure)


@pytest.mark.parametrize("name", ["python", "awk", "shell"])
def test_skipping_leaves_out_only_bad_records(runner, name):
    bad_numbers = (1, 150, 151, 152, 400)
    runner.write_input(build_lines(400, *bad_numbers))
    job = runner.submit_job(MAPPERS[name], properties=SKIP)
    assert [int(line) for line in job.lines()] == [n for n in range(1, 401) if n not in bad_numbers]
    assert count_skipped(job) == 5
    skipped = b"".join(runner.read_files("out/_logs/skip").values())
    assert skipped == b"".join(b"bad%d\n" % number for number in bad_numbers)


def test_skipping_gives_each_split_its_header(runner):
    runner.write_input(b"n\n" + build_lines(900, 1, 450, 900), "a.csv")
    mapper = ["awk", "NR == 1 { header = $0; next } /bad/ { exit 1 } { print header $0 }"]
    job = runner.submit_job(mapper, properties={**SKIP, **REPEATED_HEADER, **THREE_SPLITS})
    assert [line.strip() for line in job.lines()] == [f"n{n}" for n in range(2, 900) if n != 450]
    assert [*runner.read_files("out/_logs/skip").values()] == [b"bad1\n", b"bad450\n", b"bad900\n"]


STATEFUL_MAPPER = r"""
NR == 1 { header = $0; next }
/bad/ { exit 1 }
{ print header "\t" ++count; print "reporter:counter:test,rows,1" > "/dev/stderr" }
END { system("echo side >> $(echo $mapreduce_task_output_dir | cut -c8-)/_side-$mapred_tip_id") }
"""


def test_skipping_keeps_header_state_counters_and_side_files_right(runner, tmp_path):
    runner.write_input(b"h\n1\nbad\n2\nbad\n3\n", "a")
    runner.write_input(b"i\n1\n", "b")
    job = runner.submit_job(
        ["awk", STATEFUL_MAPPER],
        output=f"file://{tmp_path}/out",
        reducer="cat",
        reducers=1,
        properties={**SKIP, "mapreduce.map.maxattempts": 1},
    )
    assert [*job.lines()] == ["h\t1", "h\t2", "h\t3", "i\t1"]
    assert job.counters()["test"] == {"rows": 4}
    assert [path.read_text() for path in tmp_path.glob("out/_side-*")] == ["side\n"] * 2
    assert [path.read_text() for path in tmp_path.glob("out/_logs/skip/*")] == ["bad\nbad\n"]
    assert [path.name for path in tmp_path.iterdir()] == ["out"]


@pytest.mark.parametrize("directory", ["none", "{root}/skipped", "{root}/out/skipped"])
def test_skipped_records_go_to_configured_directory(runner, directory):
    runner.write_input(b"1\n2\n", "a")
    runner.write_input(b"bad\n", "b")
    properties = {**SKIP, "mapreduce.job.skip.outdir": directory.format(root=runner.root)}
    job = runner.submit_job(MAPPERS["awk"], properties=properties)
    assert ([int(line) for line in job.lines()], count_skipped(job)) == ([1, 2], 1)
    assert not runner.connection.files.exists(f"{runner.root}/out/_logs")
    if directory != "none":
        assert [*runner.read_files(directory.removeprefix("{root}/")).values()] == [b"bad\n"]


BROKEN_MAPPERS = {
    "at start": ("BEGIN { exit 1 }", 1000, "subprocess failed"),
    "at end": ("1; END { exit 1 }", 1000, "the same way with no input"),
    "on every record": ("{ exit 1 }", 1000, "every record that was tried"),
    "on every record of a tiny input": ("{ exit 1 }", 3, "crashed on 3 of 3 input records"),
    "on too many records": ("NR > 2 && /0$/ { exit 1 }", 1000, "Over 3 records of one split"),
}


@pytest.mark.parametrize(
    ("script", "count", "expected"), BROKEN_MAPPERS.values(), ids=BROKEN_MAPPERS
)
def test_skipping_does_not_hide_broken_mapper(runner, script, count, expected):
    runner.write_input(build_lines(count))
    properties = {**SKIP, "mapreduce.map.maxattempts": 2, "howdah.skip.records.per.split": 3}
    _, failure = runner.run_failing_job(["awk", script], properties=properties)
    assert expected in str(failure)
    assert not runner.connection.files.exists(f"{runner.root}/out")


@pytest.mark.slow
def test_record_that_hangs_mapper_is_skipped(runner):
    runner.write_input(build_lines(5, 3))
    mapper = ["sh", "-c", MAPPERS["shell"][2].replace("exit 1", "sleep 600")]
    job = runner.submit_job(mapper, properties={**SKIP, "mapreduce.task.timeout": 2000})
    assert [int(line) for line in job.lines()] == [1, 2, 4, 5]


def test_transient_crash_skips_nothing(runner, tmp_path):
    runner.write_input(build_lines(100, 50))
    script = f"test $(echo >> {tmp_path}/runs; wc -l < {tmp_path}/runs) -gt 3 && exec cat; "
    job = runner.submit_job(["sh", "-c", script + MAPPERS["shell"][2]], properties=SKIP)
    assert (len([*job.lines()]), count_skipped(job)) == (100, 0)


CSV_MAPPER = [*PYTHON, "import csv, sys\nfor x in csv.DictReader(sys.stdin): print(int(x['n']))"]
MULTILINE_CSV = b'text,n\r\n"a\r\nb",1\r\n"c\r\nd",bad\r\n"e\r\nf",3\r\n'


def test_csv_record_with_line_break_is_skipped_whole(runner):
    runner.write_input(MULTILINE_CSV, "a.csv")
    job = runner.submit_job(CSV_MAPPER, properties=SKIP)
    assert [line.strip() for line in job.lines()] == ["1", "3"]
    assert [*runner.read_files("out/_logs/skip").values()] == [b'"c\nd",bad\n']
    assert count_skipped(job) == 1


def test_failure_names_whole_csv_record_by_its_first_line(runner):
    runner.write_input(MULTILINE_CSV, "a.csv")
    _, failure = runner.run_failing_job(CSV_MAPPER, properties=REPEATED_HEADER)
    assert get_location(failure) == ("a.csv", "line", 4, b'"c\nd",bad')


PROBE_DEADLINE_PROGRAM = """
import subprocess, time
from howdah.tasktracker.debugging import probes

with probes._kill_commands_at(time.monotonic() + 999):
    subprocess.run("true", check=True)
print("finished")
with probes._kill_commands_at(time.monotonic() + 0.5):
    subprocess.run(["sleep", "999"], check=True)
"""


@pytest.mark.slow
def test_probe_past_its_deadline_is_killed_and_ends_the_search():
    # In a process of its own, because every descendant is killed.
    argv = [sys.executable, "-c", PROBE_DEADLINE_PROGRAM]
    process = subprocess.run(argv, capture_output=True, timeout=100)
    assert process.stdout == b"finished\n"
    assert process.stderr.endswith(b"SearchTimeoutError\n")
