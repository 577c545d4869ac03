from collections import Counter

from howdah.jobtracker.scheduler.messages import PriorityChanged
from howdah.protos.generated.job_pb2 import VERY_HIGH
from support.simulators.scripted_scheduler import ScriptedScheduler, format_job_id


def test_maps_are_assigned_by_locality_then_size():
    script = ScriptedScheduler(x=1, y=1)
    maps = [(10, ("y",)), (10, ("x",)), (99, ("y",)), (50, ("y",))]
    assert script.submit_job("a", maps) == ["a.m1.0 on x", "a.m2.0 on y"]
    assert script.finish_attempt("a.m1.0") == [
        "a.m3.0 on x"
    ]  # No slot idles for the sake of locality.


def test_idle_data_local_worker_is_preferred():
    assert ScriptedScheduler(x=1, y=1).submit_job("a", [(1, ("y",))]) == ["a.m0.0 on y"]


def test_tasks_are_spread_across_workers():
    assert ScriptedScheduler(x=4, y=4).submit_job("a", 2) == ["a.m0.0 on x", "a.m1.0 on y"]


def test_job_without_tasks_succeeds_without_workers():
    assert ScriptedScheduler().submit_job("a", 0) == ["SUCCEEDED"]


def test_small_job_gets_slots_before_a_running_large_job():
    script = ScriptedScheduler(x=1)
    script.submit_job("b", 100)
    script.advance_clock(3)
    assert script.submit_job("t", 1, reduces=1) == []
    assert script.finish_attempt("b.m0.0") == ["t.m0.0 on x"]
    assert script.finish_attempt("t.m0.0") == ["t.r0.0 on x"]


def test_slots_are_shared_by_priority_weight():
    script = ScriptedScheduler()
    for job_name, priority in [("a", "LOW"), ("b", "NORMAL"), ("c", "HIGH")]:
        script.submit_job(job_name, 100, priority=priority)
    assert Counter(launch[0] for launch in script.register_worker("x", 14)) == {
        "a": 2,
        "b": 4,
        "c": 8,
    }


def test_priority_change_applies_to_next_assignment():
    script = ScriptedScheduler()
    script.submit_job("a", 100)
    script.submit_job("b", 100)
    script.dispatch_event(PriorityChanged(format_job_id("b"), VERY_HIGH))
    assert Counter(launch[0] for launch in script.register_worker("x", 10)) == {"a": 2, "b": 8}


def test_reducers_start_only_in_slots_that_no_map_needs():
    script = ScriptedScheduler(x=2)
    assert script.submit_job("a", 3, reduces=2) == ["a.m0.0 on x", "a.m1.0 on x"]
    assert script.finish_attempt("a.m0.0") == ["a.m2.0 on x"]
    assert script.finish_attempt("a.m1.0") == ["a.r0.0 on x"]


def test_blocked_reducer_is_preempted_for_another_jobs_map():
    script = ScriptedScheduler(x=3)
    script.submit_job("a", 1, reduces=2)
    assert script.submit_job("b", 1) == ["kill a.r1.0"]
    assert script.advance_clock(1) == []  # One slot is enough.
    assert script.stop_attempt("a.r1.0") == ["b.m0.0 on x"]
    assert script.finish_attempt("b.m0.0") == ["SUCCEEDED b.m0.0", "a.r1.1 on x"]


def test_reducer_is_preempted_for_a_lost_map_only_once_it_waits():
    script = ScriptedScheduler(x=1, y=1)
    assert script.submit_job("a", 1, reduces=1) == ["a.m0.0 on x", "a.r0.0 on y"]
    script.finish_attempt("a.m0.0")
    assert script.lose_worker("x") == []
    assert script.report_progress("a.r0.0", waiting=True) == ["kill a.r0.0"]
    assert script.stop_attempt("a.r0.0") == ["a.m0.1 on y"]


def create_straggler(**options):
    script = ScriptedScheduler(x=1, y=1)
    script.submit_job("a", 2, **options)
    script.advance_clock(1)
    script.finish_attempt("a.m0.0")
    return script


def test_straggler_gets_one_speculative_attempt_after_five_seconds():
    script = create_straggler()
    assert script.advance_clock(3.5) == []
    assert script.advance_clock(60) == ["a.m1.1 on x"]
    assert script.finish_attempt("a.m1.1") == ["kill a.m1.0", "SUCCEEDED a.m0.0 a.m1.1"]
    assert script.finish_attempt("a.m1.0") == []


def test_speculation_can_be_disabled():
    assert create_straggler(speculative=False).advance_clock(60) == []


def test_speculative_attempt_preempts_blocked_reducer():
    script = create_straggler(reduces=1)
    assert script.advance_clock(4) == ["kill a.r0.0"]
    assert script.stop_attempt("a.r0.0") == []
    assert script.advance_clock(0.5) == ["a.m1.1 on x"]


def test_speculation_excludes_the_stragglers_worker():
    script = ScriptedScheduler(x=2)
    script.submit_job("a", 2)
    script.finish_attempt("a.m0.0")
    assert script.advance_clock(60) == []


def test_straggler_threshold_scales_with_input_size():
    script = ScriptedScheduler(x=1, y=1)
    script.submit_job("a", [(1 << 30, ()), (10 << 20, ())])
    script.advance_clock(1)
    script.finish_attempt("a.m1.0")
    assert script.advance_clock(100) == []


def test_speculation_skips_nearly_finished_attempt():
    script = ScriptedScheduler(x=1, y=1)
    script.submit_job("a", 2)
    script.advance_clock(10)
    script.finish_attempt("a.m0.0")
    script.report_progress("a.m1.0", fraction=0.9)
    assert script.advance_clock(15) == []
    assert script.advance_clock(15) == ["a.m1.1 on x"]  # It has made no further progress.


def test_syncing_attempt_shares_its_slot_with_one_other_attempt():
    script = ScriptedScheduler(x=1)
    assert script.submit_job("a", 3) == ["a.m0.0 on x"]
    assert script.report_progress("a.m0.0", syncing=True) == ["a.m1.0 on x"]
    assert script.report_progress("a.m0.0", syncing=True) == []
    assert script.report_progress("a.m1.0", syncing=True) == []
    assert script.finish_attempt("a.m0.0") == ["a.m2.0 on x"]
    assert script.finish_attempt("a.m1.0") == []


def test_attempt_that_fails_while_syncing_is_retried():
    script = ScriptedScheduler(x=1)
    script.submit_job("a", 2)
    assert script.report_progress("a.m0.0", syncing=True) == ["a.m1.0 on x"]
    assert script.fail_attempt("a.m0.0") == []
    assert script.finish_attempt("a.m1.0") == ["a.m0.1 on x"]
    assert script.finish_attempt("a.m0.1") == ["SUCCEEDED a.m0.1 a.m1.0"]
