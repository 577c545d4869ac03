"""The scheduler's rules for memory, vcores, GPUs and running limits."""

from collections import Counter, deque

import pytest

from support.simulators.scripted_scheduler import ScriptedScheduler, expand_attempt_id


def create_script(slots=4, **capacity):
    """Return a scheduler with the one worker x."""
    script = ScriptedScheduler()
    script.register_worker("x", slots, **{"memory_mb": 8192, "gpus": 2} | capacity)
    return script


def get_attempt_names(descriptions):
    return [text.split()[0] for text in descriptions if " on " in text]


def run_in_launch_order(script, launches, step_count, seconds=1):
    """Finish the oldest attempt every `seconds`, and return all launches in order."""
    launched = get_attempt_names(launches)
    running = deque(launched)
    for _ in range(step_count):
        names = get_attempt_names(script.advance_clock(seconds))
        names += get_attempt_names(script.finish_attempt(running.popleft()))
        running += names
        launched += names
    return launched


CONCURRENCY_CASES = {
    "no request": ({}, 4),
    "small memory request": ({"memory_mb": 1024}, 4),
    "large memory request": ({"memory_mb": 3072}, 2),
    "all memory": ({"memory_mb": 8192}, 1),
    "two vcores": ({"vcores": 2}, 2),
    "three vcores": ({"vcores": 3}, 1),
    "one GPU": ({"gpus": 1}, 2),
    "two GPUs": ({"gpus": 2}, 1),
    "running limit": ({"running_limit": 3}, 3),
    "scarcest resource": ({"memory_mb": 2048, "vcores": 1, "gpus": 1, "running_limit": 3}, 2),
}


@pytest.mark.parametrize(("resources", "count"), CONCURRENCY_CASES.values(), ids=CONCURRENCY_CASES)
def test_request_bounds_concurrent_attempts(resources, count):
    script = create_script()
    assert len(script.submit_job("a", 10, map_resources=resources)) == count
    assert script.finish_attempt("a.m0.0") == [f"a.m{count}.0 on x"]


def test_vcores_may_exceed_slots_that_memory_limits():
    script = create_script(slots=2, vcores=8)
    assert len(script.submit_job("a", 10, map_resources={"vcores": 4})) == 2


def test_workers_on_one_host_share_its_memory():
    script = create_script()
    script.register_worker("y", 4, host="x", memory_mb=8192)
    assert len(script.submit_job("a", 10, map_resources={"memory_mb": 4096})) == 2
    assert script.lose_worker("x") == ["a.m0.1 on y"]


def test_reduce_limit_applies_to_early_reducers():
    launches = create_script().submit_job("a", 1, reduces=5, reduce_resources={"running_limit": 2})
    assert launches == ["a.m0.0 on x", "a.r0.0 on x", "a.r1.0 on x"]


def test_maps_at_their_limit_preempt_no_reducer():
    script = create_script(slots=3)
    script.submit_job("a", 1, reduces=2)
    assert script.submit_job("b", 9, map_resources={"running_limit": 1}) == ["kill a.r1.0"]
    assert script.stop_attempt("a.r1.0") == ["b.m0.0 on x"]
    assert script.advance_clock(2) == []


def test_speculation_respects_running_limit():
    script = ScriptedScheduler(x=1, y=1)
    script.submit_job("a", 2, map_resources={"running_limit": 1})
    script.finish_attempt("a.m0.0")
    assert script.advance_clock(30) == []


LARGE_AND_SMALL_REQUESTS = {
    "memory": ({"memory_mb": 8192}, {"memory_mb": 2048}),
    "vcores": ({"vcores": 4}, {}),
    "GPUs": ({"gpus": 2}, {"gpus": 1}),
}
parametrize_requests = pytest.mark.parametrize(
    ("large", "small"), LARGE_AND_SMALL_REQUESTS.values(), ids=LARGE_AND_SMALL_REQUESTS
)


@parametrize_requests
def test_large_request_starts_once_running_small_tasks_end(large, small):
    script = create_script()
    *others, last = get_attempt_names(script.submit_job("s", 100, map_resources=small))
    script.advance_clock(3)
    assert script.submit_job("l", 1, map_resources=large) == []
    assert [launch for name in others for launch in script.finish_attempt(name)] == []
    assert script.finish_attempt(last)[0] == "l.m0.0 on x"


@parametrize_requests
def test_large_and_small_requests_both_progress(large, small):
    script = create_script()
    launches = script.submit_job("s", 100, map_resources=small)
    launches += script.submit_job("l", 100, map_resources=large)
    counts = Counter(name[0] for name in run_in_launch_order(script, launches, 80))
    assert min(counts["s"], counts["l"]) >= 15, counts


def test_reservation_extends_past_a_host_with_a_long_task():
    script = ScriptedScheduler(x=2, y=2)
    script.submit_job("s", 30, speculative=False)
    script.advance_clock(3)
    script.submit_job("l", 1, map_resources={"vcores": 2})
    assert script.finish_attempt("s.m0.0") == []  # x is reserved, and s.m2.0 never ends there.
    launched = run_in_launch_order(script, ["s.m1.0 on y", "s.m3.0 on y"], 13)
    assert "l.m0.0" in launched


def test_reservation_covers_memory_of_a_smaller_worker_on_the_host():
    script = create_script()
    script.register_worker("y", 1, host="x", memory_mb=8192)
    script.submit_job("s", 30, map_resources={"memory_mb": 4096})
    script.submit_job("l", 1, map_resources={"memory_mb": 8192, "gpus": 1})
    assert script.finish_attempt("s.m1.0") == []


def test_job_waiting_for_gpu_leaves_slots_to_other_jobs():
    script = create_script()
    script.submit_job("g", 10, map_resources={"gpus": 2})
    assert len(script.submit_job("c", 10)) == 3
    script.advance_clock(60)
    assert script.finish_attempt("c.m0.0") == ["c.m3.0 on x"]


def test_waiting_reducer_is_preempted_for_its_memory():
    script = create_script()
    requests = {"map_resources": {"memory_mb": 2048}, "reduce_resources": {"memory_mb": 3072}}
    assert len(script.submit_job("a", 1, reduces=2, **requests)) == 3
    assert script.submit_job("b", 1, map_resources={"memory_mb": 3072}) == ["kill a.r1.0"]
    assert script.advance_clock(1) == []
    assert script.stop_attempt("a.r1.0") == ["b.m0.0 on x"]


def test_reducers_are_preempted_only_when_that_makes_request_fit():
    script = create_script()
    script.submit_job("c", 1, map_resources={"memory_mb": 1024})
    script.submit_job("a", 1, reduces=2, reduce_resources={"memory_mb": 1024})
    assert script.submit_job("b", 1, map_resources={"memory_mb": 8192}) == []
    assert script.finish_attempt("c.m0.0") == ["SUCCEEDED c.m0.0", "kill a.r1.0", "kill a.r0.0"]
    assert script.stop_attempt("a.r0.0") == []
    assert script.stop_attempt("a.r1.0") == ["b.m0.0 on x"]


def test_retry_returns_to_the_only_worker_with_gpus():
    script = create_script()
    script.register_worker("y", 4)
    assert script.submit_job("a", 1, map_resources={"gpus": 1}) == ["a.m0.0 on x"]
    assert script.fail_attempt("a.m0.0") == ["a.m0.1 on x"]


def test_stale_attempt_keeps_its_gpus_until_it_stops():
    script = ScriptedScheduler()
    script.submit_job("a", 1, map_resources={"gpus": 1})
    stale = {"running": ["z.m0.0"], "running_resources": {expand_attempt_id("z.m0.0"): {"gpus": 1}}}
    assert script.register_worker("x", 4, gpus=1, **stale) == ["kill z.m0.0"]
    assert script.stop_attempt("z.m0.0") == ["a.m0.0 on x"]


UNMET_REQUESTS = {
    "mapreduce.reduce.memory.mb=8193. The maximum on one worker is 8192 MiB": {"memory_mb": 8193},
    "mapreduce.reduce.cpu.vcores=9. The maximum on one worker is 8 vcores": {"vcores": 9},
    "mapreduce.reduce.resource.yarn.io/gpu=3. The maximum on one worker is 2 GPUs": {"gpus": 3},
    "not all on the same worker": {"vcores": 8, "gpus": 1},
}


@pytest.mark.parametrize("message", UNMET_REQUESTS)
def test_unmet_request_fails_job_before_any_map(message):
    script = create_script()
    script.register_worker("y", 8)
    script.advance_clock(2)
    assert script.submit_job("a", 1, 1, reduce_resources=UNMET_REQUESTS[message]) == ["FAILED"]
    assert message in script.final_states[0].failure


def test_request_waits_for_workers_that_are_still_registering():
    script = ScriptedScheduler(y=1)
    assert script.submit_job("a", 1, map_resources={"gpus": 1}) == []
    assert script.advance_clock(1) == []
    assert script.register_worker("x", gpus=1) == ["a.m0.0 on x"]


def test_admitted_job_waits_for_its_lost_worker():
    script = create_script()
    script.register_worker("y", 4)
    script.submit_job("a", 1, map_resources={"gpus": 1})
    assert script.lose_worker("x") + script.advance_clock(60) == []
    assert script.register_worker("x", gpus=1) == ["a.m0.1 on x"]
