import pytest

from howdah.common.ids import AttemptId
from howdah.jobtracker.scheduler.messages import JobKilled, RecoveredAttempt
from howdah.protos.generated.jobtracker_pb2 import AttemptReport
from howdah.protos.generated.task_pb2 import AttemptResult, MapOutput
from support.simulators.scripted_scheduler import (
    ScriptedScheduler,
    build_result,
    expand_attempt_id,
    format_job_id,
)


def test_failing_task_is_retried_first_and_at_once():
    script = ScriptedScheduler(x=1)
    script.submit_job("a", 100)
    for number in range(3):
        assert script.fail_attempt(f"a.m0.{number}") == [f"a.m0.{number + 1} on x"]
    assert script.fail_attempt("a.m0.3") == ["FAILED"]
    assert script.final_states[0].failure == "map task 0 failed 4 times, last on x: oops"


def test_non_retryable_failure_fails_job():
    script = ScriptedScheduler(x=2)
    script.submit_job("a", 2)
    assert script.fail_attempt("a.m0.0", certain=True) == ["kill a.m1.0", "FAILED"]


def test_retry_waits_for_another_worker():
    script = ScriptedScheduler(x=1, y=1)
    script.submit_job("a", 2)
    assert script.fail_attempt("a.m0.0") == []
    assert script.finish_attempt("a.m1.0") == ["a.m0.1 on y"]


@pytest.mark.parametrize(("percent", "last"), [(50, "a.r0.0 on x"), (49, "FAILED")])
def test_task_is_abandoned_only_within_tolerated_percent(percent, last):
    script = ScriptedScheduler(x=3)
    launches = script.submit_job("a", 2, 1, max_attempts=1, tolerated_failures_percent=percent)
    assert launches == ["a.m0.0 on x", "a.m1.0 on x"]
    script.finish_attempt("a.m0.0", digest=b"0")
    assert script.fail_attempt("a.m1.0") == [last]
    if percent == 50:
        assert script.finish_attempt("a.r0.0", read=[b"0"]) == ["SUCCEEDED a.m0.0 a.r0.0"]


def test_worker_fault_is_retried_with_backoff_and_never_tolerated():
    script = ScriptedScheduler(x=1)
    script.submit_job("a", 1, tolerated_failures_percent=100)
    for number in range(9):
        assert script.finish_attempt(f"a.m0.{number}", AttemptResult.WORKER_FAULT) == []
        assert script.advance_clock(4) == [f"a.m0.{number + 1} on x"]
    assert script.finish_attempt("a.m0.9", AttemptResult.WORKER_FAULT) == ["FAILED"]


@pytest.mark.parametrize(
    ("workers", "max_attempts", "non_retryable", "expected_count"),
    [("x", 1, False, 1), ("x", 3, False, 3), ("xyz", 1, False, 2), ("xyz", 4, True, 1)],
)
def test_framework_error_is_limited_by_max_attempts_and_never_tolerated(
    workers, max_attempts, non_retryable, expected_count
):
    script = ScriptedScheduler(**dict.fromkeys(workers, 1))
    script.submit_job("a", 1, max_attempts=max_attempts, tolerated_failures_percent=100)
    for number in range(expected_count):
        assert not script.final_states
        script.advance_clock(4)
        outcome = AttemptResult.FRAMEWORK_ERROR
        commands = script.finish_attempt(
            f"a.m0.{number}", outcome, failure={"certain": non_retryable}
        )
    assert commands == ["FAILED"]


def test_job_fails_after_task_loses_ten_workers():
    script = ScriptedScheduler(x=1)
    script.submit_job("a", 1)
    for _ in range(9):
        assert script.lose_worker("x") == []
        script.register_worker("x")
    assert script.lose_worker("x") == ["FAILED"]


def test_job_blacklists_failing_worker_temporarily():
    script = ScriptedScheduler(bad=1, good=1)
    script.submit_job("a", 100, speculative=False)
    assert script.fail_attempt("a.m0.0") == ["a.m2.0 on bad"]
    assert script.fail_attempt("a.m2.0") == ["a.m3.0 on bad"]
    assert script.fail_attempt("a.m3.0") == []
    assert script.advance_clock(29) == []
    assert script.advance_clock(1) == ["a.m4.0 on bad"]


def test_cluster_blacklists_worker_after_three_jobs_unless_it_is_the_last():
    script = ScriptedScheduler(bad=1, good=1)
    for job_name in "abc":
        script.submit_job(job_name, [(1, ("bad",))])
        assert script.fail_attempt(f"{job_name}.m0.0") == [f"{job_name}.m0.1 on good"]
        script.finish_attempt(f"{job_name}.m0.1")
    assert script.submit_job("d", 2) == ["d.m0.0 on good"]
    assert script.lose_worker("good") == ["d.m0.1 on bad"]


def test_failing_jobs_do_not_blacklist_workers():
    script = ScriptedScheduler(x=1, y=1)
    for job_name in "abcde":
        script.submit_job(job_name, 1)
        for number in range(4):
            script.fail_attempt(f"{job_name}.m0.{number}")
    assert len(script.final_states) == 5
    assert not any(
        script.scheduler.pool.blacklist.is_blacklisted(name, script.now) for name in "xy"
    )


def test_replaced_lost_attempt_cannot_succeed():
    script = ScriptedScheduler(x=1, y=1)
    script.submit_job("a", 1)
    assert script.lose_worker("x") == ["a.m0.1 on y"]
    assert script.register_worker("x", running=["a.m0.0"]) == ["kill a.m0.0"]
    assert script.finish_attempt("a.m0.0") == []
    assert script.register_worker("x", results=[build_result("a.m0.0")]) == []
    assert script.finish_attempt("a.m0.1") == ["SUCCEEDED a.m0.1"]


def test_unreplaced_lost_attempt_is_reclaimed():
    script = ScriptedScheduler(x=1)
    script.submit_job("a", 1)
    script.lose_worker("x")
    assert script.register_worker("x", running=["a.m0.0"]) == []
    assert script.finish_attempt("a.m0.0") == ["SUCCEEDED a.m0.0"]


def test_outputs_of_reconnected_worker_cancel_their_reruns():
    script = ScriptedScheduler(x=1, y=1)
    script.submit_job("a", 3, reduces=1)
    script.finish_attempt("a.m0.0")
    script.lose_worker("x")
    assert script.finish_attempt("a.m1.0") == ["a.m2.1 on y"]
    assert script.finish_attempt("a.m2.1") == ["a.m0.1 on y"]
    assert script.register_worker("x", results=[build_result("a.m0.0")]) == [
        "kill a.m0.1",
        "a.r0.0 on x",
    ]


def rerun_map_after_reduce(digest):
    """One reducer has finished with the map's first output, and the other is yet to run."""
    script = ScriptedScheduler(x=1)
    script.submit_job("a", 1, reduces=2)
    script.finish_attempt("a.m0.0", digest=b"first")
    script.finish_attempt("a.r0.0", read=[b"first"])
    script.lose_worker("x")
    assert script.register_worker("y") == ["a.m0.1 on y"]
    return script, script.finish_attempt("a.m0.1", digest=digest)


def test_rerun_with_the_same_output_keeps_finished_reducers():
    script, commands = rerun_map_after_reduce(b"first")
    assert commands == ["a.r1.1 on y"]
    assert script.finish_attempt("a.r1.1", read=[b"first"]) == ["SUCCEEDED a.m0.1 a.r0.0 a.r1.1"]


def test_map_rerun_with_different_output_reruns_finished_reducers():
    script, commands = rerun_map_after_reduce(b"second")
    assert commands == ["a.r0.1 on y"]
    script.finish_attempt("a.r0.1", read=[b"second"])
    assert script.finish_attempt("a.r1.1", read=[b"first"]) == ["a.r1.2 on y"]


def test_lost_output_that_was_already_read_is_not_waited_for():
    script = ScriptedScheduler(x=1, y=2)
    script.submit_job("a", 1, reduces=1)
    script.finish_attempt("a.m0.0", digest=b"0")
    assert script.lose_worker("x") == ["a.m0.1 on y"]
    assert script.finish_attempt("a.r0.0", read=[b"0"]) == [
        "kill a.m0.1",
        "SUCCEEDED a.m0.0 a.r0.0",
    ]


def test_fetch_failure_reruns_map_on_another_worker():
    script = ScriptedScheduler(x=1, y=1)
    script.submit_job("a", 1, reduces=1)
    script.finish_attempt("a.m0.0")
    unusable = [MapOutput(task=0, attempt_id=expand_attempt_id("a.m0.0"))]
    commands = script.finish_attempt("a.r0.0", AttemptResult.FETCH_FAILED, unusable=unusable)
    assert commands == ["a.m0.1 on y", "a.r0.1 on x"]
    assert "kill a.m0.1" not in script.register_worker("x", results=[build_result("a.m0.0")])


def test_restart_reclaims_running_attempts_and_skips_attempt_numbers():
    script = ScriptedScheduler()
    recovered_attempt = RecoveredAttempt(
        AttemptId.parse(expand_attempt_id("a.m0.0")), "x", AttemptReport.SUCCEEDED, 0
    )
    script.submit_job("a", 4, restart_count=1, recovered=[recovered_attempt])
    launches = script.register_worker("x", 2, running=["a.m2.0"], results=[build_result("a.m1.0")])
    assert launches == ["a.m3.1000 on x"]  # No other worker is expected.
    script.finish_attempt("a.m2.0")
    assert script.finish_attempt("a.m3.1000") == ["SUCCEEDED a.m0.0 a.m1.0 a.m2.0 a.m3.1000"]


def test_interrupted_attempts_are_reclaimed_or_retried_with_consecutive_ordinals():
    script = ScriptedScheduler()
    recovered = [
        RecoveredAttempt(AttemptId.parse(expand_attempt_id(name)), worker, AttemptReport.RUNNING, 0)
        for name, worker in (("a.m0.0", "x"), ("a.m1.0", "absent"))
    ]
    script.submit_job("a", 3, restart_count=1, recovered=recovered)
    assert script.register_worker("x", 3, running=["a.m0.0"]) == []
    assert script.advance_clock(2) == ["a.m1.1000 on x", "a.m2.1000 on x"]
    assert [
        attempt.ordinal for attempt in script.scheduler.jobs[format_job_id("a")].running_attempts
    ] == [1, 2, 1]


def test_kill_after_final_state_is_ignored():
    script = ScriptedScheduler(x=1)
    script.submit_job("a", 1)
    script.finish_attempt("a.m0.0")
    assert script.dispatch_event(JobKilled(format_job_id("a"), "too late")) == []
