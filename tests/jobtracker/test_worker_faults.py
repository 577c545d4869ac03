"""Jobs on real daemons, while workers are killed, suspended or out of disk space."""

import os

import psutil
import pytest

from howdah.protos.generated.jobtracker_pb2 import AttemptReport
from support.clusters.local import wait_until
from support.fixtures.controlled_job import (
    find_processes,
    get_overview,
    kill_daemons,
    list_live_workers,
    simulate_full_disk,
    suspend_processes,
)

NO_SPECULATION = ("-Dmapreduce.map.speculative=false", "-Dmapreduce.reduce.speculative=false")


def get_host_daemons(tasktracker):
    return tasktracker, tasktracker.replace("tasktracker", "datanode")


def test_tasks_and_outputs_of_killed_worker_are_rerun(create_controlled_job):
    job = create_controlled_job(workers=3, slots=1, maps=6, random=True)
    job.block_attempts("r1")
    job.start(*NO_SPECULATION)
    failed_worker = job.wait_for_start("r1")
    job.wait_for_finished_tasks(reduces=2)
    lost_maps = {
        task for task, worker, _ in job.list_starts() if worker == failed_worker and task[0] == "m"
    }
    kill_daemons(job.cluster, *get_host_daemons(failed_worker))
    assert job.wait_for_start("r1", start_count=2) != failed_worker
    job.unblock_tasks()
    job.check_output()
    assert lost_maps
    assert all(len(job.list_starts(task)) == 2 for task in lost_maps)
    assert len(job.list_starts("r0")) == 2  # It had read what those maps printed the first time.


def test_restarted_worker_keeps_its_finished_maps(create_controlled_job):
    job = create_controlled_job(slots=1)
    job.block_attempts("m3")
    job.start()
    job.wait_for_start("m3")
    # A client that is waiting for a job would restart the TaskTracker at once.
    with suspend_processes([psutil.Process(job.command.pid)]):
        kill_daemons(job.cluster, "tasktracker-1")
        wait_until(lambda: any("a worker" in e.notice for e in job.handle.get_report().events))
    wait_until(lambda: "is waiting for a worker" in job.log)
    job.unblock_tasks()
    job.cluster.run("howdah", "start")
    job.check_output()
    assert [len(job.list_starts(f"m{number}")) for number in range(4)] == [1, 1, 1, 2]


@pytest.mark.slow
def test_stale_attempt_is_not_committed_after_worker_resumes(create_controlled_job):
    job = create_controlled_job(workers=3, slots=1, maps=2, reduces=0, random=True)
    job.block_attempts("m0", "m1")
    job.start(*NO_SPECULATION)
    failed_worker = job.wait_for_start("m0")
    with suspend_processes(find_processes(job.cluster, *get_host_daemons(failed_worker))):
        wait_until(lambda: failed_worker not in list_live_workers(job.connection))
        replacement = job.wait_for_start("m0", start_count=2)
        job.block_attempts(replacement)
        (job.directory / "hold-m0").unlink()
    wait_until(lambda: failed_worker in list_live_workers(job.connection))
    job.unblock_tasks()
    job.check_output()
    assert dict(job.handle.records())["0:00"].startswith("m_000000_1")


@pytest.mark.slow
def test_speculative_attempts_finish_before_slow_worker(create_controlled_job):
    job = create_controlled_job(workers=2, slots=1, reduces=2)
    job.block_attempts("tasktracker-1")
    job.start()
    job.check_output()
    successes = job.list_attempts(state=AttemptReport.SUCCEEDED)
    assert {attempt.worker for attempt in successes} == {"tasktracker-2"}
    assert any(attempt.backup for attempt in successes)


def test_worker_that_fails_every_task_is_blacklisted(create_controlled_job):
    job = create_controlled_job(workers=2, slots=1, maps=15, reduces=0)
    job.fail_on("tasktracker-1")
    job.start()
    job.check_output()
    assert 1 <= len(job.list_attempts(state=AttemptReport.FAILED)) <= 6
    assert "tasktracker-1 is broken" in job.log

    bad = create_controlled_job(workers=2, slots=1)
    bad.fail_on("tasktracker-1")
    bad.fail_on("tasktracker-2")
    bad.start()
    assert bad.command.wait(60) == 1
    bad.check_cleaned_up()
    assert bad.connection.files.find(bad.output) is None
    assert not any(worker.blacklisted for worker in get_overview(bad.connection).workers)


@pytest.mark.slow
def test_map_with_deleted_output_is_rerun(create_controlled_job):
    job = create_controlled_job(slots=1, random=True)
    job.block_attempts("r0")
    job.start()
    job.wait_for_start("r0")
    (index,) = job.cluster.home.glob("tasktracker-1/jobs/*/*_m_000002_0.index")
    index.unlink()
    index.with_suffix(".runs").unlink()
    job.unblock_tasks()
    job.check_output()
    assert len(job.list_starts("m2")) == 2


def test_map_is_retried_after_disk_space_is_freed(create_controlled_job):
    job = create_controlled_job(slots=1, maps=1, reduces=1)
    with simulate_full_disk(find_processes(job.cluster, "tasktracker-1"), free_bytes=500):
        job.start("-Dmapreduce.map.maxattempts=1")
        wait_until(lambda: "File too large" in job.log)
    job.check_output()


@pytest.mark.slow
def test_overloaded_worker_is_not_declared_lost(private_cluster, connect, tmp_path):
    slots = 8 * os.cpu_count()
    private_cluster.run("howdah", "start", "--slots", slots)
    (tmp_path / "in").write_text("line\n" * slots)
    job = connect(private_cluster).jobs.run(
        input=f"file://{tmp_path}/in",
        output="/out",
        input_format="NLineInputFormat",
        # For longer than a worker may be silent.
        mapper=["bash", "-c", "cat; while ((SECONDS < 12)); do :; done"],
        reducers=0,
        properties={"mapreduce.map.speculative": "false"},
    )
    assert job.counters()["Job Counters "]["Launched map tasks"] == slots
    assert "was lost" not in (private_cluster.home / "logs/jobtracker.log").read_text()
