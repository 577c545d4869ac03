"""Tasks that run real commands, including ones that fail, hang or exceed a limit."""

import io
import os
import signal
import sysconfig
import tarfile
import zipfile
from pathlib import Path

import psutil
import pytest

from support.clusters.local import wait_until
from support.fixtures.controlled_job import is_running
from support.fixtures.jobs import BlockedJob, build_local_path_options, read_output, write_files

SINGLE_ATTEMPT_OPTIONS = ("-D", "mapreduce.map.maxattempts=1")


@pytest.fixture
def run(cluster, tmp_path):
    """Run a job over `in` in the test's directory, and return its log."""

    def run(*options, status=0, **files):
        write_files(tmp_path, {"in": "a\n", **files} if not (tmp_path / "in").exists() else files)
        completed = cluster.run_streaming(
            *build_local_path_options(tmp_path),
            *SINGLE_ATTEMPT_OPTIONS,
            *options,
            cwd=tmp_path,
            check=False,
        )
        assert completed.returncode == status, completed.stderr.decode()
        return completed.stderr.decode()

    return run


def test_mapper_reads_spliced_and_rewritten_chunks_in_order(cluster, remote_path):
    lines = [b"%d\t%s" % (number, b"x" * (number % 200)) for number in range(60_000)]
    endings = [b"\r\n" if 25_000 < number < 26_000 else b"\n" for number in range(len(lines))]
    content = b"".join(line + ending for line, ending in zip(lines, endings, strict=True))[:-1]
    cluster.run("hdfs", "dfs", "-D", "dfs.blocksize=2m", "-put", "-", remote_path, input=content)

    options = ("-D", "mapreduce.input.fileinputformat.split.minsize=3000000", "-mapper", "cat")
    cluster.run_streaming(
        *options, "-reducer", "NONE", "-input", remote_path, "-output", f"{remote_path}-out"
    )

    output = cluster.run("hdfs", "dfs", "-cat", f"{remote_path}-out/part-*").stdout
    assert output.split(b"\n") == [*lines, b""]


def test_word_count_on_three_workers_matches_shell_pipeline(private_cluster, tmp_path):
    sources = sorted(Path(sysconfig.get_path("stdlib")).glob("**/*.py"))
    with open(tmp_path / "text", "wb") as text:
        for source in (path for path in sources if "site-packages" not in path.parts):
            if text.tell() < 30_000_000:
                text.write(source.read_bytes().replace(b"\r", b""))
    files = {
        "map.awk": '{ for (i = 1; i <= NF; i++) print $i "\\t1" }',
        "reduce.sh": "cut -f1 | uniq -c | awk '{ print $2 \"\\t\" $1 }'",
    }
    write_files(tmp_path, files)
    shell = {"cwd": tmp_path, "env": {"LC_ALL": "C"}}
    private_cluster.run("howdah", "start", "--workers", 3)
    private_cluster.run_dfs("-D", "dfs.blocksize=1m", "-put", "text", "/text", **shell)
    private_cluster.run_streaming(
        *("-input", "/text", "-output", "/counts", "-numReduceTasks", 4),
        *("-mapper", "awk -f map.awk", "-reducer", "sh reduce.sh"),
        **shell,
    )
    private_cluster.run("howdah", "stop")

    counts = private_cluster.run_dfs("-cat", "/counts/part-0000[0-3]").stdout
    pipeline = private_cluster.run("sh", "-c", "awk -f map.awk text | sort | sh reduce.sh", **shell)
    assert sorted(counts.split(b"\n")) == sorted(pipeline.stdout.split(b"\n"))


def test_each_small_file_gets_separate_mapper(run, tmp_path):
    write_files(tmp_path, {f"in/{number:03}": f"header\n{number}\n" for number in range(150)})
    script = 'test ! -e seen && touch seen && sed "1d; s|$| ${map_input_file##*/}|; s/^/k\t/"'
    run("-mapper", "sh m.sh", "-reducer", "cut -f2", **{"m.sh": script})
    assert read_output(tmp_path) == "".join(f"{number} {number:03}\t\n" for number in range(150))


def test_mapper_does_not_see_previous_mappers_write_to_shipped_file(run, tmp_path):
    write_files(tmp_path, {f"in/{number:03}": f"{number}\n" for number in range(200)})
    script = "read n; cat data; if [ $((n % 4)) = 1 ]; then echo modified > data; fi"
    files = {"m.sh": script, "data": "original\n"}
    run("-files", "data", "-mapper", "sh m.sh", "-reducer", "uniq", **files)
    assert read_output(tmp_path) == "original\t\n"


def test_combiner_can_change_keys_and_runs_per_spill(run, tmp_path):
    (tmp_path / "in").write_text("".join(f"{'aA'[n % 2]}{n % 3}\t1\n" for n in range(120_000)))
    total = '{ sum[tolower($1)] += $2 } END { for (key in sum) print key "\\t" sum[key] }'
    programs = ("-mapper", "cat", "-combiner", "awk -f sum.awk", "-reducer", "awk -f sum.awk")
    log = run(*programs, "-D", "io.sort.mb=1", "-numReduceTasks", 5, **{"sum.awk": total})
    assert sorted(read_output(tmp_path).splitlines()) == ["a0\t40000", "a1\t40000", "a2\t40000"]
    assert "Combine input records=120000" in log
    assert "Combine output records=3\n" not in log


def test_task_times_out_unless_it_reports_status(run):
    timeout = ("-D", "mapreduce.task.timeout=1500")
    log = run(*timeout, "-mapper", "sleep 600", status=1)
    assert "Timed out after 1.5 secs" in log
    reporting_script = "cat; for i in $(seq 20); do echo reporter:status:$i >&2; sleep 0.1; done"
    run(*timeout, "-mapper", "sh m.sh", **{"m.sh": reporting_script})


def test_large_stderr_keeps_head_and_tail(run, cluster):
    script = "echo first line >&2; yes flood | head -c 100000000 >&2; echo last line >&2; cat"
    run("-mapper", "sh m.sh", **{"m.sh": script})
    stored_stderr = cluster.run("howdah", "logs").stdout
    assert len(stored_stderr) < 300_000
    assert all(text in stored_stderr for text in (b"first line", b"bytes left out", b"last line"))


def test_no_child_outlives_its_task(run, tmp_path):
    script = """
        import os, subprocess, sys
        for is_detached in (False, sys.platform == "linux"):
            options = {"stdout": subprocess.DEVNULL, "start_new_session": is_detached}
            print(subprocess.Popen(["sleep", "600"], **options).pid)
        os.makedirs("locked/inner")
        os.chmod("locked", 0)
        print(os.getcwd())
    """
    run("-mapper", "python3 m.py", "-reducer", "NONE", **{"m.py": script})
    *children, directory = read_output(tmp_path).split()
    assert len(children) == 2
    wait_until(lambda: not any(is_running(int(pid)) for pid in children))
    wait_until(lambda: not os.path.exists(directory))


def test_killed_runner_is_replaced_and_its_command_killed(cluster, tmp_path):
    with BlockedJob(cluster, tmp_path) as job:
        psutil.Process(job.mapper_pid).parent().send_signal(signal.SIGKILL)
        wait_until(lambda: not is_running(job.mapper_pid))
    assert job.command.returncode == 0
    assert read_output(tmp_path) == "a\t\n"


def test_command_can_read_after_closing_stdout(run, tmp_path):
    (tmp_path / "in").write_text("line\n" * 500_000)
    run("-mapper", f"sh -c 'exec wc -l > {tmp_path}/count'")
    assert int((tmp_path / "count").read_text()) == 500_000


UNREAD_INPUT_CASES = {
    "error words and a small unread input": ("echo Traceback: Error >&2", 1, 0),
    "stderr and a small unread input": ("echo starting >&2", 1, 0),
    "stderr and a large unread input": ("echo starting >&2", 100_000, 1),
    "counter lines do not count as stderr": ("echo reporter:counter:a,b,1 >&2", 100_000, 0),
}


@pytest.mark.parametrize(
    ("script", "lines", "status"), UNREAD_INPUT_CASES.values(), ids=UNREAD_INPUT_CASES
)
def test_unread_input_is_classified(run, tmp_path, script, lines, status):
    (tmp_path / "in").write_text("line\n" * lines)
    log = run("-mapper", "sh m.sh", status=status, **{"m.sh": script})
    assert ("stopped reading its input" if status else "without reading all of its input") in log


def test_output_line_over_limit_is_rejected(run):
    assert "over 64 MiB" in run("-mapper", "cat /dev/zero", status=1)


def test_counters_over_limit_are_rejected(run):
    script = "seq -f reporter:counter:group,%g,1 10001 >&2; cat"
    assert "over 10,000 counters" in run("-mapper", "sh m.sh", status=1, **{"m.sh": script})


def test_side_file_is_committed(cluster, remote_path):
    cluster.run_dfs("-mkdir", "-p", remote_path)
    cluster.run_dfs("-put", "-", f"{remote_path}/in", input=b"kept\n")
    mapper = "sh -c 'hadoop fs -put - $mapreduce_task_output_dir/side'"
    cluster.run_streaming(
        "-input", f"{remote_path}/in", "-output", f"{remote_path}/out", "-mapper", mapper
    )
    assert cluster.run_dfs("-cat", f"{remote_path}/out/side").stdout == b"kept\n"


def test_cache_scripts_import_each_other_and_cannot_corrupt_cache(cluster, tmp_path, remote_path):
    script = """
        import helper, os, sys
        print(sys.stdin.read().strip(), helper.WORD, open("data").read())
        os.chmod("data", 0o644)
        open("data", "w").write("corrupt")
    """
    write_files(tmp_path, {"m.py": script, "helper.py": "WORD = 'b'", "data": "c", "in": "a\n"})
    cluster.run_dfs("-mkdir", "-p", remote_path)
    cluster.run_dfs("-put", "m.py", "helper.py", "data", "in", remote_path, cwd=tmp_path)
    files = ",".join(f"hdfs://{remote_path}/{name}" for name in ("m.py", "helper.py", "data"))
    for output in (f"{remote_path}/first", f"{remote_path}/second"):
        programs = ("-files", files, "-mapper", "python3 m.py")
        cluster.run_streaming(*programs, "-input", f"{remote_path}/in", "-output", output)
        assert cluster.run_dfs("-cat", f"{output}/part-*").stdout == b"a b c\t\n"


def make_tar_member(name, kind=tarfile.REGTYPE, link=""):
    info = tarfile.TarInfo(name)
    info.type, info.linkname = kind, link
    return info


TRAVERSAL_ARCHIVES = {
    "dots": lambda outside: [make_tar_member("../" * 12 + str(outside / "target"))],
    "symbolic link": lambda outside: [
        make_tar_member("link", tarfile.SYMTYPE, str(outside)),
        make_tar_member("link/target"),
    ],
    "link to a file": lambda outside: [
        make_tar_member("f", tarfile.SYMTYPE, str(outside / "target")),
        make_tar_member("f"),
    ],
    "hard link": lambda outside: [
        make_tar_member("f", tarfile.LNKTYPE, str(outside / "target")),
        make_tar_member("f"),
    ],
}


@pytest.mark.parametrize("members", TRAVERSAL_ARCHIVES.values(), ids=TRAVERSAL_ARCHIVES)
def test_tar_cannot_write_outside_target_directory(run, tmp_path, members):
    (tmp_path / "target").write_text("intact")
    with tarfile.open(tmp_path / "a.tar", "w") as archive:
        for info in members(tmp_path):
            archive.addfile(info, io.BytesIO())
    assert "The archive a.tar is rejected" in run("-archives", "a.tar", "-mapper", "cat", status=1)
    assert (tmp_path / "target").read_text() == "intact"


def test_zip_path_traversal_and_corrupt_archive_are_reported(run, tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("../target", "")
    assert "The archive a.zip is rejected" in run("-archives", "a.zip", "-mapper", "cat", status=1)
    log = run("-archives", "b.tgz", "-mapper", "cat", status=1, **{"b.tgz": "not an archive"})
    assert "The archive b.tgz cannot be extracted" in log


def test_corrupt_spill_reruns_map(cluster, tmp_path):
    write_files(tmp_path, {"in/0": "a\n", "in/1": "held\n"})
    script = f"read x; while test $x = held -a ! -e {tmp_path}/go; do sleep 0.05; done; echo $x"
    argv = (*build_local_path_options(tmp_path), "-mapper", f"sh -c '{script}'")
    (tracker,) = cluster.list_daemons("tasktracker")
    with cluster.spawn("mapred", "streaming", *argv) as job:
        try:
            index = wait_until(lambda: next(Path(tracker["dir"]).glob("jobs/*/*.index"), None))
            runs = index.with_suffix(".runs")
            runs.write_bytes(runs.read_bytes().replace(b"a\t\n", b"b\t\n"))
        finally:
            (tmp_path / "go").touch()
    assert job.returncode == 0
    assert read_output(tmp_path) == "a\t\nheld\t\n"
    wait_until(lambda: not index.parent.exists())
