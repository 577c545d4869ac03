import pytest

from howdah.common.cluster.epoch_file import EpochFile
from howdah.jobtracker.scheduler import job, preemption, reservations, split_points
from howdah.jobtracker.scheduler.job import JobStateMachine
from howdah.jobtracker.scheduler.requests import DEFAULT_REQUEST
from howdah.jobtracker.scheduler.workers import Worker
from support.simulators import job_simulator
from support.simulators.job_failover_simulator import FailoverSimulation
from support.simulators.job_simulator import run_simulations


def test_jobs_end_safely_under_faults():
    event_counts = run_simulations(range(400))
    final_states = ("SUCCEEDED", "FAILED", "KILLED")
    faults = (
        "crash_master",
        "crash_worker",
        "partition_worker",
        "lose_map_output",
        "speculative_launches",
        "split_points",
        "requests",
        "REJECTED",
    )
    assert all(event_counts[name] >= 10 for name in final_states + faults), event_counts
    assert event_counts["SUCCEEDED"] > 4 * event_counts["FAILED"]


def test_simulation_uses_every_task_transition(monkeypatch):
    used = set()

    class RecordingTable(dict):
        def __getitem__(self, key):
            used.add(key)
            return super().__getitem__(key)

    monkeypatch.setattr(job, "TASK_TRANSITIONS", RecordingTable(job.TASK_TRANSITIONS))
    for seed in range(2000):
        run_simulations([seed])
        if used == set(job.TASK_TRANSITIONS):
            break
    assert used == set(job.TASK_TRANSITIONS)


def run_contention_simulations():
    for seed in range(20):
        job_simulator.ContentionSimulation(seed).run()


def test_large_request_does_not_starve():
    run_contention_simulations()


def test_large_request_starves_without_reservations(monkeypatch):
    monkeypatch.setattr(reservations, "reserve_host", lambda *_: False)
    with pytest.raises(AssertionError, match="starved"):
        run_contention_simulations()


@pytest.mark.slow
def test_simulation_succeeds_with_200_workers():
    assert run_simulations([7, 8, 9], workers=200)["SUCCEEDED"]


def ignore_digests(patch):
    patch.setattr(job, "compute_fingerprint", lambda task, result: 0)
    patch.setattr(split_points, "hash_map_output", lambda task, digest: 0)


def reuse_attempt_numbers(patch):
    original_init = JobStateMachine.__init__

    def init_without_offset(self, *arguments):
        original_init(self, *arguments)
        self._first_attempt_number = 0

    patch.setattr(JobStateMachine, "__init__", init_without_offset)


def never_preempt(patch):
    patch.setattr(preemption, "preempt_for_slots", lambda *_: None)


def never_preempt_for_requests(patch):
    patch.setattr(preemption, "preempt_for_request", lambda *_: False)


def ignore_requests(patch):
    patch.setattr(Worker, "add_reserved", lambda *_: None)
    patch.setattr(job_simulator, "check_invariants", lambda scheduler: None)


def ignore_running_limits(patch):
    patch.setattr(JobStateMachine, "is_at_running_limit", lambda job, phase: False)


def prefer_workers_that_are_too_small(patch):
    patch.setattr(JobStateMachine, "get_request", lambda job, task: DEFAULT_REQUEST)


def ignore_journal(patch):
    patch.setattr(JobStateMachine, "restore_attempts", lambda job, recovered, now: None)


def keep_lost_outputs(patch):
    patch.setattr(JobStateMachine, "_invalidate_map_outputs", lambda self, worker, numbers: None)


INJECTED_FAULTS = {
    ignore_digests: "a map's attempts are mixed",
    reuse_attempt_numbers: "was launched twice",
    never_preempt: "no progress",
    never_preempt_for_requests: "no progress",
    ignore_requests: "overcommitted",
    ignore_running_limits: "running limit is exceeded",
    prefer_workers_that_are_too_small: "no progress",
    ignore_journal: "is being redone",
    keep_lost_outputs: "no progress|failed without need",
}


@pytest.mark.parametrize(
    "inject_fault", INJECTED_FAULTS, ids=lambda inject_fault: inject_fault.__name__
)
def test_simulator_detects_injected_fault(inject_fault, monkeypatch):
    inject_fault(monkeypatch)
    with pytest.raises(AssertionError, match=INJECTED_FAULTS[inject_fault]):
        run_simulations(range(1000))


def test_jobs_end_safely_under_failovers():
    event_counts = run_simulations(range(100), simulation_class=FailoverSimulation)
    faults = ("crash_master", "pause_master", "partition_master", "lose_quorum")
    rejections = ("rejected_sessions", "rejected_commands", "rejected_commits")
    assert all(event_counts[name] >= 10 for name in faults + rejections), event_counts


def test_reclaimed_reducer_survives_loss_of_split_points():
    """In these runs, a failover loses the split points of a reducer that has started."""
    assert run_simulations([3100, 8019], simulation_class=FailoverSimulation)["split_points"] > 2


@pytest.mark.parametrize(
    ("receiver", "message"),
    [("worker", "a worker has obeyed a deposed master"), ("namenode", "master has committed")],
)
def test_simulator_detects_missing_epoch_check(receiver, message):
    class UncheckedEpochFile(EpochFile):
        def accept_epoch(self, epoch):
            pass

    class FaultySimulation(FailoverSimulation):
        def run(self):
            is_worker = receiver == "worker"
            for file in self.worker_epochs.values() if is_worker else [self.namenode_epoch]:
                file.__class__ = UncheckedEpochFile
            return super().run()

    with pytest.raises(AssertionError, match=message):
        run_simulations(range(100), simulation_class=FaultySimulation)


def test_simulator_detects_resumption_before_all_workers_have_registered(monkeypatch):
    def resume_at_once(job, worker, now):
        job.paused_until = now

    monkeypatch.setattr(JobStateMachine, "handle_worker_registered", resume_at_once)
    with pytest.raises(AssertionError, match="has finished, and is rerun"):
        run_simulations(range(100), simulation_class=FailoverSimulation)
