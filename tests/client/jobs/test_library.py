"""The Python API for jobs, against real daemons."""

import os
import signal
import threading

import pytest

import howdah
from howdah.client.jobs import JobFailed
from howdah.protos.generated.jobtracker_pb2 import JobStatus
from support.fixtures.jobs import write_files


@pytest.fixture
def jobs(cluster, monkeypatch):
    monkeypatch.setenv("HOWDAH_HOME", str(cluster.home))
    monkeypatch.delenv("HADOOP_CONF_DIR", raising=False)
    with howdah.connect() as connection:
        yield connection.jobs


@pytest.fixture
def paths(tmp_path, remote_path):
    write_files(tmp_path, {"in": "b x\na y\nb z\n"})
    return {"input": f"file://{tmp_path}/in", "output": remote_path}


def test_run_returns_job_with_output_counters_and_logs(jobs, paths, tmp_path):
    write_files(tmp_path, {"r.sh": 'cat; echo "reporter:counter:Mine,step,$STEP" >&2; echo hi >&2'})
    job = jobs.run(
        **paths,
        mapper=["tr", " ", "\t"],
        reducer="sh r.sh",
        reducers=2,
        files=[tmp_path / "r.sh"],
        env={"STEP": "5"},
        name="demo",
    )
    assert list(job.records()) == [("a", "y"), ("b", "x"), ("b", "z")]
    assert [part.name for part in job.parts()] == ["part-00000", "part-00001"]
    assert job.counters()["Mine"] == {"step": 10}
    assert [attempt.stderr for attempt in job.logs()] == [b"hi\n", b"hi\n"]
    assert jobs.get(job.id).status().name == "demo"
    assert job.id in [status.job_id for status in jobs.list()]


@pytest.mark.parametrize("output_format", ["TextOutputFormat", "SequenceFileOutputFormat"])
def test_lines_decodes_the_output(jobs, paths, tmp_path, output_format):
    lines = [f"{number:06}\t{'é' * (number % 40)}" for number in range(60_000)]
    lines[100] += "x" * 3_000_000
    (tmp_path / "in").write_text("\n".join(lines))
    compress = {"mapreduce.output.fileoutputformat.compress": True}
    compress["mapreduce.output.fileoutputformat.compress.type"] = "BLOCK"
    job = jobs.submit(**paths, mapper="cat", output_format=output_format, properties=compress)
    assert list(job.lines()) == lines


def test_follow_ends_with_final_state(jobs, paths):
    *_, last = jobs.submit(**paths, mapper="cat").follow()
    assert (last.status.state, last.status.maps.fraction) == (JobStatus.SUCCEEDED, 1)


def test_job_failed_contains_task_stderr(jobs, paths):
    with pytest.raises(JobFailed, match="ZeroDivisionError") as failure:
        jobs.run(**paths, mapper="python3 -c 1/0", properties={"mapreduce.map.maxattempts": 1})
    assert failure.value.attempt.attempt_id.endswith("_m_000000_0")


def test_errors_use_builtin_exception_types(jobs, paths, tmp_path):
    with pytest.raises(FileNotFoundError, match="Input path does not exist"):
        jobs.submit(input="/no/such", output=paths["output"])
    with pytest.raises(FileExistsError, match="already exists"):
        jobs.submit(input=paths["input"], output=f"file://{tmp_path}")
    with pytest.raises(FileNotFoundError):
        jobs.get("job_1_0001").wait()
    with pytest.raises(ValueError, match="whole number"):
        jobs.submit(**paths, reducers=-1)
    with pytest.raises(TypeError, match="no option 'reduces'"):
        jobs.submit(**paths, reduces=2)


def test_ctrl_c_in_run_kills_the_job(jobs, paths, tmp_path):
    os.mkfifo(started := tmp_path / "started")

    def interrupt_once_started():
        started.read_text()
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    threading.Thread(target=interrupt_once_started, daemon=True).start()
    with pytest.raises(KeyboardInterrupt):
        jobs.run(**paths, mapper=f"sh -c 'echo > {started}; sleep 600'", name=paths["output"])
    states = [job.state for job in jobs.list() if job.name == paths["output"]]
    assert states == [JobStatus.KILLED]
