"""Jobs on real daemons, while masters are killed, suspended or out of disk space."""

import shutil
import signal
from functools import partial
from random import Random

import grpc
import psutil
import pytest

from howdah.protos.generated.jobtracker_pb2 import JobRequest, JobStatus
from support.clusters.local import wait_until
from support.fixtures.controlled_job import (
    find_processes,
    get_overview,
    is_running,
    kill_daemons,
    send_signal,
    simulate_full_disk,
    suspend_processes,
)


def run_until_last_reducer(job):
    job.block_attempts("r2")
    job.start()
    job.wait_for_start("r2")
    job.wait_for_finished_tasks(reduces=2)
    job.handle.set_priority("HIGH")  # Its reply waits for a sync, so those two are on the disk.
    return job


def test_job_and_client_survive_jobtracker_crash(create_controlled_job):
    job = run_until_last_reducer(create_controlled_job(random=True))
    kill_daemons(job.cluster, "jobtracker")
    wait_until(lambda: job.handle.status().reduces.running_attempts)  # The client restarts it.
    assert job.handle.status().reduces.killed_attempts == 0
    job.unblock_tasks()
    job.check_output()
    assert len(job.list_starts()) == job.maps + job.reduces
    assert job.log.count("Running job") == 1


@pytest.mark.parametrize("masters", [["namenode"], ["namenode", "jobtracker"]], ids="+".join)
@pytest.mark.slow
def test_job_waits_for_the_namenode(create_controlled_job, masters):
    job = run_until_last_reducer(create_controlled_job())
    kill_daemons(job.cluster, *masters)
    job.unblock_tasks()
    job.cluster.run("howdah", "start")
    job.check_output()
    assert len(job.list_starts("r0")) == len(job.list_starts("r1")) == 1


@pytest.mark.slow
def test_journaled_commit_is_completed_after_crash(create_controlled_job):
    job = create_controlled_job(maps=0, reduces=1)
    job.connection.files.mkdir(job.input, parents=True)
    job.block_attempts("r0")
    # A successful attempt needs the NameNode, so the job ends with a tolerated failure instead.
    job.start("-Dmapreduce.reduce.maxattempts=1", "-Dmapreduce.reduce.failures.maxpercent=100")
    job.wait_for_start("r0")
    with suspend_processes(find_processes(job.cluster, "namenode")):
        psutil.Process(job.list_starts("r0")[0][2]).terminate()
        wait_until(lambda: job.handle.status().reduces.failed_attempts)
        wait_until(lambda: "is waiting for" in job.log)
        kill_daemons(job.cluster, "jobtracker")
    assert job.handle.kill().state == JobStatus.SUCCEEDED
    assert job.command.wait(60) == 0
    assert job.connection.files.find(f"{job.output}/_SUCCESS")
    assert len(job.list_starts()) == 1


def test_full_journal_disk_fails_jobs_until_space_is_freed(create_controlled_job):
    job = create_controlled_job()
    job.block_attempts("r0")
    job.start()
    job.wait_for_start("r0")
    retry_options = ("-input", job.input, "-output", job.output, "-mapper", "cat")
    with simulate_full_disk(find_processes(job.cluster, "jobtracker"), free_bytes=0):
        job.unblock_tasks()
        assert job.command.wait(60) == 1
        assert "Free some space on that disk" in job.log
        assert job.cluster.run_streaming(*retry_options, check=False).returncode == 5
        assert job.connection.files.find(job.output) is None
    job.cluster.run_streaming(*retry_options)
    assert job.handle.status().state == JobStatus.FAILED


@pytest.mark.slow
def test_job_survives_system_suspend(create_controlled_job):
    job = run_until_last_reducer(create_controlled_job(workers=2, slots=1, random=True))
    processes = [psutil.Process(job.command.pid), *find_processes(job.cluster)]
    # The call fails when a peer would have timed out.
    with suspend_processes(processes), pytest.raises(grpc.RpcError):
        job.connection.jobs.stub.GetJob(JobRequest(job_id=job.id), timeout=60)
    job.unblock_tasks()
    job.check_output()


@pytest.mark.parametrize("local", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_next_command_after_a_reboot_resumes_the_job(create_controlled_job, local):
    job = create_controlled_job()
    job.output = f"file://{job.directory}/out" if local else job.output
    run_until_last_reducer(job)
    processes = [psutil.Process(job.command.pid), *find_processes(job.cluster)]
    send_signal(processes, signal.SIGSTOP)
    send_signal(processes, signal.SIGKILL)
    wait_until(lambda: not any(is_running(process.pid) for process in processes))
    shutil.rmtree(job.cluster.home / "tasktracker-1" / "jobs")  # It was never synced.
    job.unblock_tasks()
    job.command = job.cluster.spawn("mapred", "job", "-status", job.id)
    job.check_output()
    assert len(job.list_starts("r0")) == len(job.list_starts("r1")) == 1
    assert not list(job.directory.glob(".howdah*"))


@pytest.mark.slow
def test_job_outputs_are_exact_across_jobtracker_crashes(create_controlled_job, tmp_path):
    controlled_job = create_controlled_job()
    connection, random = controlled_job.connection, Random(1)
    (tmp_path / "in").write_text("a\nb\n")
    outputs = [f"file://{tmp_path}/out{n}" if n % 2 else f"/out{n}" for n in range(18)]
    script = (
        "import howdah, sys\n"
        "jobs = howdah.connect().jobs\n"
        "for output in sys.argv[2:]:\n"
        "    job = jobs.run(input=sys.argv[1], output=output, mapper='cat', reducers=2)\n"
        "    assert sorted(job.lines()) == ['a\\t', 'b\\t']\n"
    )
    client = controlled_job.cluster.spawn("python", "-c", script, f"file://{tmp_path}/in", *outputs)

    def has_run(attempts):
        done = get_overview(connection).totals["attempts_succeeded"]
        return done >= attempts or client.poll() is not None

    for _ in range(4):
        (jobtracker,) = find_processes(controlled_job.cluster, "jobtracker")
        wait_until(partial(has_run, random.randint(1, 8)))
        jobtracker.kill()
        wait_until(lambda pid=jobtracker.pid: not is_running(pid))
        controlled_job.cluster.run("howdah", "start")
    assert client.wait(120) == 0
    assert [job.state for job in connection.jobs.list()] == [JobStatus.SUCCEEDED] * len(outputs)
    wait_until(lambda: not connection.files.list_leased_jobs())
    assert not list(tmp_path.glob(".howdah*"))
