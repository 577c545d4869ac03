"""`mapred streaming` and `hs`, against real daemons."""

import os
import random
import re
import shutil
import signal
import subprocess

import psutil
import pytest

from support.clusters.local import wait_until
from support.fixtures.jobs import (
    JOB_ID,
    BlockedJob,
    build_local_path_options,
    read_output,
    write_files,
)

TEXT = "to be or\nnot to be\n"
COUNTS = "be\t2\nnot\t1\nor\t1\nto\t2\n"
WORD_COUNTS = {
    "python3": (
        """
        #!/usr/bin/env python
        import sys
        for word in sys.stdin.read().split():
            print(word, 1, sep="\\t")
        """,
        """
        #!/usr/bin/env python3
        import collections, sys
        for word, count in collections.Counter(line.split()[0] for line in sys.stdin).items():
            print(word, count, sep="\\t")
        """,
    ),
    "ruby": (
        """
        #!/usr/bin/env ruby
        STDIN.read.split.each { |word| puts "#{word}\\t1" }
        """,
        """
        #!/usr/bin/env ruby
        STDIN.map { |line| line.split[0] }.tally.each { |word, count| puts "#{word}\\t#{count}" }
        """,
    ),
    "awk": (
        f"""
        #!{shutil.which("awk")} -f
        {{ for (i = 1; i <= NF; i++) print $i "\\t1" }}
        """,
        f"""
        #!{shutil.which("awk")} -f
        $1 != word {{ if (n) print word "\\t" n; word = $1; n = 0 }}
        {{ n++ }}
        END {{ print word "\\t" n }}
        """,
    ),
    "sh": (
        """
        #!/bin/sh
        tr ' ' '\\n'
        """,
        """
        #!/bin/sh
        uniq -c | while read -r count word; do printf '%s\\t%s\\n' "$word" "$count"; done
        """,
    ),
}


@pytest.mark.parametrize("language", WORD_COUNTS)
def test_word_count(cluster, tmp_path, remote_path, language):
    if not shutil.which(language):
        pytest.skip(f"{language} is not installed")
    mapper, reducer = WORD_COUNTS[language]
    write_files(tmp_path, {"in": TEXT, "map.script": mapper, "reduce.script": reducer})
    cluster.run(
        "hs", "map.script", "reduce.script", f"file://{tmp_path}/in", remote_path, cwd=tmp_path
    )
    assert cluster.run_dfs("-cat", f"{remote_path}/part-00000").stdout.decode() == COUNTS


def test_successful_job_log_matches_hadoop(cluster, tmp_path):
    write_files(tmp_path, {"in": TEXT})
    result = cluster.run_streaming(
        *build_local_path_options(tmp_path), "-mapper", "cat", "-reducer", "cat"
    )
    job = re.search(JOB_ID, result.stderr)[1].decode()
    records = re.findall(r"(?m)^\d{4}-\d\d-\d\d \d\d:\d\d:\d\d,\d{3} (.*)", result.stderr.decode())
    progress_pattern = r"(INFO mapreduce.Job:  map \d+% reduce \d+%\n)*"
    expected = (
        "INFO mapred.FileInputFormat: Total input files to process : 1\n"
        "INFO mapreduce.JobSubmitter: number of splits:1\n"
        f"INFO mapreduce.JobSubmitter: Submitting tokens for job: {job}\n"
        rf"INFO mapreduce.Job: The url to track the job: http://\S+jobdetails.jsp\?jobid={job}\S*\n"
        f"INFO mapreduce.Job: Running job: {job}\n"
        f"INFO mapreduce.Job: Job {job} running in uber mode : false\n"
        f"INFO mapreduce.Job:  map 0% reduce 0%\n{progress_pattern}"
        "INFO mapreduce.Job:  map 100% reduce 100%\n"
        f"INFO mapreduce.Job: Job {job} completed successfully\n"
        r"INFO mapreduce.Job: Counters: \d+\n"
        r"(INFO mapreduce.Job: Bottleneck: .*\n)?"  # On a loaded machine.
        f"INFO streaming.StreamJob: Output directory: file://{tmp_path}/out"
    )
    assert re.fullmatch(expected, "\n".join(records)), records
    assert result.stdout == b""


def test_task_inherits_submitter_environment(cluster, tmp_path):
    write_files(tmp_path, {"in": "a\n"})
    mapper = "sh -c 'echo $MINE $FOR_MAPS ${GRPC_VERBOSITY-unset}'"
    args = (
        *build_local_path_options(tmp_path),
        "-mapper",
        mapper,
        "-D",
        "mapreduce.map.env=FOR_MAPS=$MINE/x",
    )
    cluster.run_streaming(*args, env={"MINE": "é"})
    assert read_output(tmp_path) == "é é/x unset\t\n"


def test_large_files_and_directories_are_localized(cluster, tmp_path, remote_path):
    write_files(tmp_path, {"in": "a\n", "small/sub/x": "in small\n", "large/y": "in large\n"})
    random_bytes = random.Random(1).randbytes(3 << 20)
    (tmp_path / "large/random").write_bytes(random_bytes)
    (tmp_path / "random").write_bytes(random_bytes)
    cluster.run_dfs("-put", tmp_path / "small", remote_path)
    mapper = "sh -c 'cmp random large/random && cat small/sub/x large/y stored/sub/x'"
    files = f"random,small,large,hdfs://{remote_path}#stored"
    user = {"HADOOP_USER_NAME": "shipper"}
    args = (*build_local_path_options(tmp_path), "-files", files, "-mapper", mapper)
    cluster.run_streaming(*args, cwd=tmp_path, env=user)
    assert read_output(tmp_path) == "in large\t\nin small\t\nin small\t\n"
    assert cluster.run_dfs("-ls", env=user).stdout == b""


def test_file_argument_is_passed_unchanged(cluster, tmp_path):
    script = "import helper, sys\nprint(helper.A, *sys.argv[1:], open(sys.argv[1]).read(), input())"
    files = {"in": "d\n", "src/m.py": script, "src/helper.py": "A = 'a'", "www/page": "c"}
    write_files(tmp_path, files)
    options = ("-files", "src/helper.py", "-mapper", "python3 src/m.py www/page")
    cluster.run_streaming(*build_local_path_options(tmp_path), *options, cwd=tmp_path)
    assert read_output(tmp_path) == "a www/page c d\t\n"


def test_program_lookup_survives_cmdenv_path(cluster, tmp_path):
    write_files(tmp_path, {"in": "a\n"})
    options = ("-cmdenv", "PATH=/none", "-mapper", "sh -c 'read line; echo $line $PATH'")
    cluster.run_streaming(*build_local_path_options(tmp_path), *options)
    assert read_output(tmp_path) == "a /none\t\n"


def test_cached_directory_changes_do_not_reach_next_job(cluster, tmp_path, remote_path):
    write_files(tmp_path, {"in": "a\n", "lib/own": remote_path})
    options = ("-files", "lib", "-mapper", "sh -c 'cat; ls lib/; touch lib/added'")
    for output in (f"{remote_path}/first", f"{remote_path}/second"):
        cluster.run_streaming(
            "-input", f"file://{tmp_path}/in", "-output", output, *options, cwd=tmp_path
        )
        assert cluster.run_dfs("-cat", f"{output}/part-*").stdout == b"a\t\nown\t\n"


def test_unmatched_input_pattern_is_used_literally(cluster, tmp_path):
    names = ["Sales, 2024.csv", "report[1].txt", "open[", "c{d}", "both[1]", "both1"]
    write_files(tmp_path, {name: name for name in names})
    inputs = [f"file://{tmp_path}/{name}" for name in names[:-1]]
    cluster.run_streaming("-input", *inputs, "-output", f"file://{tmp_path}/out", "-mapper", "cat")
    assert read_output(tmp_path).split("\t\n")[:-1] == sorted({*names} - {"both[1]"})


def test_failed_job_logs_stderr_command_and_input(cluster, tmp_path):
    write_files(tmp_path, {"in/numbers": "0\n", "m.py": "print(1 / int(input()))"})
    args = (*build_local_path_options(tmp_path), "-mapper", "python3 m.py")
    result = cluster.run_streaming(*args, cwd=tmp_path, check=False)
    last_attempt = result.stderr.decode().rpartition("Task Id : ")[2]
    assert result.returncode == 1
    for text in ("ZeroDivisionError", "python3 m.py", "in/numbers", "failed with code 1"):
        assert text in last_attempt
    assert "failed with state FAILED due to: " in last_attempt
    assert last_attempt.endswith("Job not successful!\nStreaming Command Failed!\n")
    assert sorted(os.listdir(tmp_path)) == ["in", "m.py"]


# Options, the exit status, and text that the error must contain.
ERROR_CASES = {
    "misspelt option": (["-reduser", "cat"], 1, ["Did you mean -reducer?", "Try -help"]),
    "command not found": (["-mapper", "no-such-tool"], 1, ["no-such-tool", "not found"]),
    "missing interpreter": (["-mapper", "old.py"], 1, ["python0.9", "tasktracker-"]),
    "missing module": (["-mapper", "python3 needs.py"], 1, ["absent_module", "tasktracker-"]),
    "pipeline": (["-mapper", "cat | sort"], 1, ["sh -c"]),
    "local input": (["-input", "needs.py"], 5, ["does not exist", "hdfs dfs -put", "file:///"]),
    "other store": (["-input", "gs://bucket/x"], 5, ["distcp"]),
    "truncated gzip": (["-input", "file://HERE/cut.gz"], 1, ["cut.gz"]),
    "utf-16": (["-input", "file://HERE/wide.txt"], 1, ["wide.txt", "UTF-16"]),
}


@pytest.mark.parametrize(
    ("options", "status", "expected_messages"), ERROR_CASES.values(), ids=ERROR_CASES
)
def test_error_message_names_cause(cluster, tmp_path, options, status, expected_messages):
    scripts = {"old.py": "#!/usr/bin/python0.9\n", "needs.py": "import absent_module"}
    write_files(tmp_path, {"in": TEXT, **scripts})
    (tmp_path / "cut.gz").write_bytes(b"\x1f\x8b\x08\0\0\0\0\0\0\x03\x4b")
    (tmp_path / "wide.txt").write_text(TEXT, encoding="utf-16")
    options = [argument.replace("HERE", str(tmp_path)) for argument in options]
    result = cluster.run_streaming(
        *build_local_path_options(tmp_path), *options, cwd=tmp_path, check=False
    )
    assert result.returncode == status
    assert [text for text in expected_messages if text not in result.stderr.decode()] == [], (
        result.stderr
    )
    assert b"howdah/client" not in result.stderr
    assert not (tmp_path / "out").exists()


def test_suggested_rm_command_removes_existing_output(cluster, tmp_path, remote_path):
    write_files(tmp_path, {"in": TEXT})
    args = ("-input", f"file://{tmp_path}/in", "-output", f"{remote_path}/it's here")
    cluster.run_streaming(*args)
    rejected = cluster.run_streaming(*args, check=False)
    assert rejected.returncode == 5
    cluster.run("sh", "-c", re.search(r"(hdfs dfs|hadoop fs) -rm .*", rejected.stderr.decode())[0])
    cluster.run_streaming(*args)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP], ids=str)
def test_signal_kills_job(cluster, tmp_path, stop):
    with BlockedJob(cluster, tmp_path) as job:
        job.command.send_signal(stop)
        assert job.command.wait(60) == -stop
        assert b"Job state: KILLED" in cluster.run("mapred", "job", "-status", job.id).stdout
        wait_until(lambda: not psutil.pid_exists(job.mapper_pid))
    assert not (tmp_path / "out").exists()


def test_job_continues_after_stderr_is_closed(cluster, tmp_path):
    write_files(tmp_path, {"in": "a\n"})
    args = ("mapred", "streaming", *build_local_path_options(tmp_path), "-mapper", "cat")
    with cluster.spawn(*args, stderr=subprocess.PIPE) as command:
        command.stderr.close()
    assert command.returncode == 0
    assert read_output(tmp_path) == "a\t\n"


def test_streaming_command_imports_no_slow_modules(cluster, tmp_path):
    write_files(tmp_path, {"in": "a\n"})
    log = cluster.run_streaming(
        *build_local_path_options(tmp_path), env={"PYTHONPROFILEIMPORTTIME": "1"}
    ).stderr
    imported = set(re.findall(r"(?m)^import time:.*\| +(\S+)$", log.decode()))
    assert "grpc" in imported
    assert not imported & {"numpy", "pyarrow", "aiohttp", "tarfile", "difflib", "cryptography"}
