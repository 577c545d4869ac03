"""mrjob and luigi, unmodified, against the built wheel. dumbo's commands are replayed."""

import io
import os
import re
import runpy
import shutil
from pathlib import Path

import pytest

from howdah.common.storage.trees import remove_tree
from howdah.tasktracker.local_storage.layout import DirectoryLayout
from support.clusters.local import LocalCluster

pytestmark = pytest.mark.slow

JOBS = Path(__file__).parent / "frameworks"
TEXT = "to be or\nnot to be\nto\n"


@pytest.fixture
def work_directory(tmp_path):
    shutil.copytree(JOBS, tmp_path / "work")
    (tmp_path / "work/text").write_text(TEXT)
    return tmp_path / "work"


@pytest.fixture(scope="module")
def framework_cluster(install, tmp_path_factory):
    bin_directory = install("luigi==3.6.0", extras="mrjob")
    with LocalCluster(tmp_path_factory.mktemp("frameworks"), bin_directory) as cluster:
        yield cluster


def run_mrjob(cluster, work_directory, script, *args, **options):
    args = ("python", script, "-r", "hadoop", "--no-conf", *args)
    return cluster.run(*args, cwd=work_directory, **options)


def test_mrjob_with_steps_a_combiner_sorted_values_and_counters(
    framework_cluster, work_directory, remote_path
):
    framework_cluster.run_dfs("-mkdir", "-p", remote_path)
    framework_cluster.run_dfs("-put", "text", remote_path, cwd=work_directory)
    args = (f"hdfs://{remote_path}/text", "text", "--output-dir", f"hdfs://{remote_path}/out")
    jobconf_args = ("--jobconf", "mapred.reduce.tasks=3", "--jobconf", "words.joined.by=+")
    result = run_mrjob(
        framework_cluster,
        work_directory,
        "mr_words_by_count.py",
        *args,
        *jobconf_args,
        "--cat-output",
    )
    expected = [b'2\t"not+or"', b'4\t"be"', b'6\t"to"']
    assert sorted(result.stdout.splitlines()) == expected
    assert (
        sorted(framework_cluster.run_dfs("-cat", f"{remote_path}/out/part-*").stdout.splitlines())
        == expected
    )
    assert (
        len(framework_cluster.run_dfs("-ls", "-C", f"{remote_path}/out/part-*").stdout.split()) == 3
    )
    assert re.search(rb"\tText\s+lines=6\s", result.stderr)
    assert re.search(rb"Combine input records=14\s", result.stderr)
    assert b"has no effect" not in result.stderr
    assert b"\x1b" not in result.stderr


def test_mrjob_reports_task_traceback_as_probable_cause(framework_cluster, work_directory):
    result = run_mrjob(framework_cluster, work_directory, "mr_failing.py", "text", check=False)
    cause = result.stderr.decode().partition("Probable cause of failure:")[2]
    assert result.returncode != 0
    assert 'mr_failing.py", line' in cause
    assert re.search(r"ValueError: bad CSV row:\sto be or", cause)


def test_mrjob_runs_when_home_path_has_a_space(install, tmp_path, work_directory):
    bin_directory = install("luigi==3.6.0", extras="mrjob")
    with LocalCluster(tmp_path / "Application Support", bin_directory) as cluster:
        result = run_mrjob(cluster, work_directory, "mr_words_by_count.py", "text")
    remove_tree(DirectoryLayout(cluster.home / "tasktracker-1").task_root)
    assert result.stdout == b'1\t"not or"\n2\t"be"\n3\t"to"\n'


def test_mrjob_tasks_can_fetch_whole_files(framework_cluster, work_directory):
    assert run_mrjob(
        framework_cluster, work_directory, "mr_file_size.py", "text"
    ).stdout == b'"text"\t%d\n' % len(TEXT)


@pytest.mark.parametrize("python", ["3.12", "3.13"])
def test_mrjob_on_newer_pythons_with_the_extra(install, tmp_path, work_directory, python):
    with LocalCluster(tmp_path / "home", install(extras="mrjob", python=python)) as cluster:
        result = run_mrjob(cluster, work_directory, "mr_words_by_count.py", "text")
    assert result.stdout == b'1\t"not or"\n2\t"be"\n3\t"to"\n'


def test_mrjob_reads_and_writes_s3(framework_cluster, work_directory, bucket):
    bucket.put_objects({"in/text": TEXT.encode()})
    args = (f"s3://{bucket.name}/in/", "--output-dir", f"{bucket.uri}/out", "--cat-output")
    result = run_mrjob(
        framework_cluster, work_directory, "mr_words_by_count.py", *args, env=bucket.env
    )
    expected = b'1\t"not or"\n2\t"be"\n3\t"to"\n'
    assert result.stdout == expected
    assert bucket.read_objects("out/") == {"_SUCCESS": b"", "part-00000": expected}


def test_luigi_runs_a_job_between_s3_targets(framework_cluster, work_directory, bucket):
    args = ("--module", "luigi_words", "Report", "--root", f"{bucket.uri}/r", "--local-scheduler")
    env = bucket.env | {"PYTHONPATH": os.fspath(work_directory)}
    result = framework_cluster.run("luigi", *args, cwd=work_directory, env=env)
    assert b"3 ran successfully" in result.stderr, result.stderr.decode()
    report = (work_directory / "report").read_text()
    assert sorted(report.splitlines()) == ["be\t2", "not\t1", "or\t1", "to\t3"]


def test_luigi_runs_a_job_between_hdfs_targets(framework_cluster, work_directory, remote_path):
    env = {"PYTHONPATH": os.fspath(work_directory)}
    args = (
        "luigi",
        "--module",
        "luigi_words",
        "Report",
        "--root",
        remote_path,
        "--local-scheduler",
    )
    first = framework_cluster.run(*args, cwd=work_directory, env=env)
    assert b"3 ran successfully" in first.stderr, first.stderr.decode()
    report = (work_directory / "report").read_text().splitlines()
    assert sorted(report) == ["be\t2", "not\t1", "or\t1", "to\t3"]
    assert framework_cluster.run_dfs("-ls", "-C", remote_path).stdout.decode().split() == [
        f"{remote_path}/counts",
        f"{remote_path}/text",
    ]

    (work_directory / "report").unlink()
    assert b"1 ran successfully" in framework_cluster.run(*args, cwd=work_directory, env=env).stderr


def test_luigi_manages_files(framework_cluster, work_directory, remote_path):
    framework_cluster.run("python", "luigi_files.py", remote_path, cwd=work_directory)
    assert framework_cluster.run_dfs("-test", "-e", remote_path, check=False).returncode == 1


def test_dumbo_commands_for_count_join_and_cat(
    framework_cluster, install, work_directory, remote_path
):
    """dumbo is on no package index, so this is read from its source, version 0.21."""
    prefix = install("luigi==3.6.0", extras="mrjob").parent
    [jar] = (prefix / "contrib/streaming").glob("hadoop*streaming*.jar")
    hadoop = prefix / "bin/hadoop"

    def run_iteration(number, *args):
        for stream in ("map.input", "reduce.input", "map.output", "reduce.output"):
            args += ("-jobconf", f"stream.{stream}=typedbytes")
        framework_cluster.run(
            *(hadoop, "jar", jar, *args, "-numReduceTasks", 3),
            *("-mapper", f"python -m dumbo_style map {number} 262144000"),
            *("-reducer", f"python -m dumbo_style red {number} 262144000"),
            *("-jobconf", f"mapred.job.name=dumbo_style.py ({number + 1}/2)"),
            *("-inputformat", "org.apache.hadoop.streaming.AutoInputFormat"),
            *("-outputformat", "org.apache.hadoop.mapred.SequenceFileOutputFormat"),
            *("-cmdenv", "PYTHONPATH=dumbo.egg", "-file", work_directory / "dumbo_style.py"),
        )

    (work_directory / "names").write_text("be sein\nnot nicht\nor oder\nto zu\n")
    assert framework_cluster.run(hadoop, "fs", "-stat", remote_path, check=False).returncode == 1
    framework_cluster.run(hadoop, "fs", "-put", work_directory, remote_path)
    run_iteration(0, "-input", f"{remote_path}/text", "-output", f"{remote_path}/out_pre1")
    run_iteration(
        1,
        *(
            "-input",
            f"{remote_path}/out_pre1",
            "-input",
            f"{remote_path}/names",
            "-output",
            f"{remote_path}/out",
        ),
        *("-cmdenv", "dumbo_joinkeys=yes"),
        *("-partitioner", "org.apache.hadoop.mapred.lib.BinaryPartitioner"),
        *("-jobconf", "mapred.binary.partitioner.right.offset=-6"),
    )
    framework_cluster.run(hadoop, "fs", "-rmr", f"{remote_path}/out_pre1")

    listing = (
        framework_cluster.run(hadoop, "fs", "-ls", f"{remote_path}/out")
        .stdout.decode()
        .splitlines()
    )
    parts = [line.split()[-1] for line in listing if ":" in line and "/_" not in line]
    dump = b"".join(
        framework_cluster.run(hadoop, "jar", jar, "dumptb", part).stdout for part in parts
    )
    read_pairs = runpy.run_path(work_directory / "dumbo_style.py")["read_pairs"]
    pairs = read_pairs(io.BufferedReader(io.BytesIO(dump)))
    assert sorted(pairs) == [("nicht", 1), ("oder", 1), ("sein", 2), ("zu", 3)]
