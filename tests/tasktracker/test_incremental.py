"""Incremental jobs on real clusters: what is reused, what is not, and that results are the same."""

import gzip
import os
import random

import pytest

import howdah
from howdah.client.jobs.job import JobFailed
from support.clusters.local import wait_until

SUM = ["awk", '{s[$1] += $2} END {for (k in s) print k "\\t" s[k]}']
WORDS = ["awk", '{print $1 "\\t1\\n" $2 "\\t1"; print "reporter:counter:G,n,1" > "/dev/stderr"}']
MAX_SPLIT_BYTES = "mapreduce.input.fileinputformat.split.maxsize"
# These describe the attempts, whose number and cost differ in a rerun.
ATTEMPT_COUNTERS = ("CPU time", "Peak ", "Shuffled Maps", "Merged Map outputs")


class Workspace:
    """Runs incremental jobs on `cluster`, over the files under the URI `root`."""

    def __init__(self, connection, root):
        self.connection, self.root, self.job = connection, root, None
        self.defaults = {"mapper": "cat", "reducer": "cat", "input": f"{root}/in"}

    def write_inputs(self, contents, **attributes):
        for name, content in contents.items():
            fs, path = self.connection.resolve(f"{self.root}/in/{name}")
            with fs.create(path, overwrite=True, parents=True, **attributes) as file:
                file.write(content)

    def run_job(self, **options):
        """Run a job, and return the number of splits that it reused."""
        fixed = {"output": f"{self.root}/out", "overwrite": True, "incremental": True}
        self.job = self.connection.jobs.run(**self.defaults | fixed | options)
        return self.job.counters()["Job Counters "].get("Reused map splits")

    def read_output(self):
        fs, path = self.connection.resolve(f"{self.root}/out")
        contents = {}
        for name, _ in sorted(fs.scan_file_lengths(path)):
            with fs.open(f"{path}/{name.decode()}") as file:
                contents[name.decode()] = file.readall()
        del contents["_SUCCESS"]
        return contents

    def read_result(self):
        """Return the last job's files, and its counters that describe data."""
        counters = {
            (group, name): value
            for group, values in self.job.counters().items()
            for name, value in values.items()
            if group != "Job Counters " and not name.startswith(ATTEMPT_COUNTERS)
        }
        return self.read_output(), counters

    def assert_equal_to_fresh_run(self, **options):
        result = self.read_result()
        assert self.run_job(**options, env={"NONCE": os.urandom(8).hex()}) == 0
        assert self.read_result() == result


@pytest.fixture
def open_workspace(monkeypatch, tmp_path, remote_path):
    connections = []

    def connect_to(cluster, root=remote_path, properties=None):
        monkeypatch.setenv("HOWDAH_HOME", str(cluster.home))
        monkeypatch.setenv("PATH", cluster.env["PATH"])
        monkeypatch.chdir(tmp_path)
        connections.append(howdah.connect(properties))
        return Workspace(connections[-1], root)

    yield connect_to
    for connection in connections:
        connection.close()


@pytest.fixture
def workspace(open_workspace, cluster):
    return open_workspace(cluster)


def generate_text(seed, line_count=50):
    rng = random.Random(seed)
    return b"".join(b"w%d w%d\n" % (rng.randrange(99), rng.randrange(9)) for _ in range(line_count))


def list_entries(cluster):
    return sorted(cluster.home.glob("**/maps/*"))


JOBS = {
    "reducers": {"mapper": WORDS, "reducers": 2},
    "combiner": {"mapper": WORDS, "combiner": SUM},
    "map-only": {"mapper": WORDS, "reducer": "NONE"},
    "total order": {"mapper": WORDS, "reducers": 2, "partitioner": "TotalOrderPartitioner"},
    "built-in mapper": {"mapper": None, "input_format": "KeyValueTextInputFormat"},
}


@pytest.mark.parametrize("options", JOBS.values(), ids=JOBS)
def test_rerun_with_new_file_equals_fresh_run(workspace, options):
    workspace.write_inputs({f"b{n:02}": generate_text(n, n) for n in range(40)})
    assert workspace.run_job(**options) == 0
    workspace.write_inputs({"a": generate_text("a"), "b17x": generate_text("x")})

    assert workspace.run_job(**options) == 40

    output = workspace.read_output()
    workspace.assert_equal_to_fresh_run(**options)
    workspace.run_job(**options, incremental=False)
    if "combiner" not in options:
        assert b"".join(workspace.read_output().values()) == b"".join(output.values())


def test_local_file_rewritten_with_same_size_and_mtime_is_a_miss(open_workspace, cluster, tmp_path):
    workspace = open_workspace(cluster, f"file://{tmp_path}")
    workspace.write_inputs({"1": b"a\n", "2": b"b\n"})
    workspace.run_job()
    status = (tmp_path / "in/2").stat()
    (tmp_path / "in/2").write_bytes(b"c\n")
    os.utime(tmp_path / "in/2", ns=(status.st_atime_ns, status.st_mtime_ns))

    assert workspace.run_job() == 1
    assert workspace.read_output() == {"part-00000": b"a\t\nc\t\n"}


@pytest.mark.slow
def test_s3_objects_are_keyed_by_etag_and_side_files_are_restored(open_workspace, cluster, bucket):
    workspace = open_workspace(cluster, bucket.uri, bucket.properties)
    bucket.put_objects({"in/1": b"a\n", "in/2": b"b\n"})
    put = 'hadoop fs -put - "$mapreduce_task_output_dir/side-${map_input_file##*/}"'
    options = {"mapper": ["sh", "-c", f"{put}; echo x"], "env": bucket.env}
    workspace.run_job(**options)
    bucket.put_objects({"in/2": b"c\n"})

    assert workspace.run_job(**options) == 1
    expected = {"part-00000": b"x\t\nx\t\n", "side-1": b"a\n", "side-2": b"c\n"}
    assert workspace.read_output() == expected


def test_append_reruns_only_the_splits_that_reached_the_end(workspace, cluster):
    line = b"x" * 999 + b"\n"
    options = {"mapper": "wc -c", "reducer": "NONE"}
    path = f"{workspace.root}/in/log"
    cluster.run_dfs("-mkdir", "-p", f"{workspace.root}/in")
    # The last record starts in the third block, and the append extends it.
    cluster.run_dfs("-Ddfs.blocksize=1m", "-put", "-", path, input=line * 3000 + b"y" * 1_400_000)
    options["input"] = path
    workspace.run_job(**options)
    cluster.run_dfs("-appendToFile", "-", path, input=b"yy\n" + line * 1000)

    assert workspace.run_job(**options) == 2

    assert sum(map(int, workspace.read_output().values())) == 5_400_003
    workspace.assert_equal_to_fresh_run(**options)


def test_csv_header_and_compressed_splits_do_not_depend_on_other_files(workspace):
    rows = b"".join(b'%d,"two\nlines %d"\n' % (n, n * n) for n in range(3000))
    workspace.write_inputs({"a.csv": b"id,text\n" + rows, "b.gz": gzip.compress(rows)})
    properties = {
        MAX_SPLIT_BYTES: 10_000,
        "howdah.input.repeat.header.lines": 1,
        "howdah.input.split.compressed": True,
    }
    options = {"properties": properties, "reducer": "NONE"}
    workspace.run_job(**options)
    split_count = len(workspace.read_output())
    assert split_count > 8
    workspace.write_inputs({"0.gz": gzip.compress(rows * 2)})

    assert workspace.run_job(**options) == split_count

    workspace.assert_equal_to_fresh_run(**options)


def test_reducer_script_invalidates_only_a_mapper_that_reads_it(workspace, tmp_path):
    def write_script(name, value):
        (tmp_path / name).write_text(f"VALUE = {value}\nif __name__ == '__main__': print(VALUE)\n")

    workspace.write_inputs({"1": b"a\n"})
    write_script("reducer.py", 1)
    write_script("helper.py", 1)
    (tmp_path / "mapper.py").write_text("import helper\nprint(helper.VALUE)\n")
    options = {
        "files": ["mapper.py", "reducer.py", "helper.py"],
        "mapper": "mapper.py",
        "reducer": "python3 reducer.py",
    }
    workspace.run_job(**options)
    write_script("reducer.py", 2)
    assert workspace.run_job(**options) == 1
    assert workspace.read_output() == {"part-00000": b"2\t\n"}
    write_script("helper.py", 2)
    assert workspace.run_job(**options) == 0

    (tmp_path / "mapper.py").write_text("import reducer\nprint(reducer.VALUE)\n")
    assert [workspace.run_job(**options) for _ in range(2)] == [0, 1]
    write_script("reducer.py", 3)
    assert workspace.run_job(**options) == 0


def test_edited_program_on_worker_is_a_miss(workspace, tmp_path):
    workspace.write_inputs({"1": b"a\n"})
    for text, expected_count in (("old", 0), (None, 1), ("new", 0)):
        if text:
            (tmp_path / "m.sh").write_text(f"echo {text}\n")
        assert workspace.run_job(mapper=f"sh {tmp_path}/m.sh") == expected_count
    assert workspace.read_output() == {"part-00000": b"new\t\n"}


@pytest.mark.parametrize("reducer", ["cat", "NONE"])
def test_side_files_are_restored(open_workspace, cluster, tmp_path, reducer):
    workspace = open_workspace(cluster, f"file://{tmp_path}")
    workspace.write_inputs({f"{n:02}": b"%d\n" % n for n in range(40)})
    script = 'tee "${mapreduce_task_output_dir#file://}/side-${map_input_file##*/}"'
    options = {"mapper": ["sh", "-c", script], "reducer": reducer}
    workspace.run_job(**options)
    expected = workspace.read_result()
    assert expected[0]["side-39"] == b"39\n"

    assert workspace.run_job(**options) == 40
    assert workspace.read_result() == expected


def test_failed_job_is_resumed_and_skipped_records_are_reused_only_while_skipping(workspace):
    workspace.write_inputs({"1": b"a\n", "2": b"b\nbad\nc\n"})
    mapper = "awk '/bad/ {exit 1} {print}'"
    failing = {"mapreduce.map.maxattempts": 1}
    skipping = {"mapreduce.map.skip.maxrecords": 1}
    with pytest.raises(JobFailed):
        workspace.run_job(mapper=mapper, reducer="false", input=f"{workspace.root}/in/1")
    assert workspace.run_job(mapper=mapper, properties=skipping) == 1
    first_output, first_counters = workspace.read_result()

    assert workspace.run_job(mapper=mapper, properties=skipping) == 2

    output, counters = workspace.read_result()
    assert counters == first_counters
    assert counters["Map-Reduce Framework", "Map skipped records"] == 1
    assert list(output.values()) == list(first_output.values()) == [b"bad\n", b"a\t\nb\t\nc\t\n"]
    with pytest.raises(JobFailed):
        workspace.run_job(mapper=mapper, properties=failing)


def test_maps_run_on_the_worker_that_has_their_output(open_workspace, three_worker_cluster):
    workspace = open_workspace(three_worker_cluster)
    workspace.write_inputs({f"{n:02}": b"" for n in range(90)})
    options = {"mapper": "od -An -N8 -tx8 /dev/urandom", "reducers": 2}
    options["properties"] = {"mapreduce.map.speculative": False}
    workspace.run_job(**options)
    expected = workspace.read_output()

    assert workspace.run_job(**options) == 90
    assert workspace.read_output() == expected


@pytest.mark.slow
def test_cache_survives_restart_and_corrupt_entries_are_misses(open_workspace, private_cluster):
    private_cluster.run("howdah", "start", "--workers", 2)
    workspace = open_workspace(private_cluster)
    workspace.write_inputs({str(n): generate_text(n) for n in range(8)})
    workspace.run_job()
    expected = workspace.read_result()
    private_cluster.run("howdah", "stop")
    missing, truncated, flipped, *_ = list_entries(private_cluster)
    missing.unlink()
    os.truncate(truncated, 100)
    flipped.write_bytes(b"\xff\xff" + flipped.read_bytes()[2:])
    private_cluster.run("howdah", "start", "--workers", 2)
    workspace = open_workspace(private_cluster)
    # A job reuses only what the workers have reported, which they do after they register.
    get_overview = workspace.connection.jobs.get_overview
    wait_until(lambda: sum(worker.alive for worker in get_overview().workers) == 2)
    workspace.run_job(incremental=False)

    assert workspace.run_job() == 5
    assert workspace.read_result() == expected
    assert workspace.run_job() == 8


@pytest.mark.slow
def test_cache_stays_within_its_limit(open_workspace, private_cluster, tmp_path):
    limit = "<name>howdah.tasktracker.map.cache.bytes</name><value>12k</value>"
    site = f"<configuration><property>{limit}</property></configuration>"
    (tmp_path / "mapred-site.xml").write_text(site)
    private_cluster.run("howdah", "start", env={"HADOOP_CONF_DIR": str(tmp_path)})
    workspace = open_workspace(private_cluster)
    workspace.write_inputs({str(n): generate_text(n) for n in range(8)})
    workspace.run_job()

    wait_until(lambda: len(list_entries(private_cluster)) == 3)

    expected = workspace.read_result()
    workspace.run_job()
    assert workspace.read_result() == expected


@pytest.mark.parametrize("location", ["beside the script", "PYTHONPATH"])
def test_edit_of_module_that_is_not_shipped_invalidates_output(workspace, tmp_path, location):
    workspace.write_inputs({"a": b"x\n"})
    (tmp_path / "code/package").mkdir(parents=True)
    (tmp_path / "code/package/__init__.py").write_text("from constants import VALUE\n")
    script = "import package  # Not the reducer.\nprint(input(), package.VALUE)\n"
    if location == "PYTHONPATH":
        (tmp_path / "m.py").write_text(script)
        options = {"mapper": "python3 -B m.py", "env": {"PYTHONPATH": f"{tmp_path}/code"}}
    else:
        (tmp_path / "code/m.py").write_text(script)
        options = {"mapper": f"python3 -B {tmp_path}/code/m.py"}
    for value in (1, 2):
        (tmp_path / "code/constants.py").write_text(f"VALUE = {value}\n")
        assert workspace.run_job(**options) == 0
        assert [*workspace.job.lines()] == [f"x {value}\t"]
    (tmp_path / "code/reducer.py").write_text("pass\n")
    assert workspace.run_job(**options) == 1


def test_edit_of_file_in_option_value_invalidates_output(workspace, tmp_path):
    workspace.write_inputs({"a": b"x\ny\n"})
    for pattern in "xy":
        (tmp_path / "patterns").write_text(f"{pattern}\n")
        workspace.run_job(mapper=["grep", f"--file={tmp_path}/patterns"])
        assert [*workspace.job.lines()] == [f"{pattern}\t"]


def test_files_that_mrjob_uploads_for_each_run_are_compared_by_content(workspace):
    workspace.write_inputs({"a": b"x\n"})
    for run_index, (command, reused_count) in enumerate([("cat", 0), ("cat", 1), ("sort", 0)]):
        path = f"{workspace.root}/run{run_index}/setup-wrapper.sh"
        with workspace.connection.files.create(path, parents=True) as file:
            file.write(f": <<END\nexec 9>/tmp/wrapper.lock.j.{run_index}\nEND\n{command}".encode())
        options = {"mapper": "sh setup-wrapper.sh", "files": [f"hdfs://{path}"]}
        assert workspace.run_job(**options) == reused_count
