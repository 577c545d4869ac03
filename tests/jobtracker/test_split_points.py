"""The choice of split points, and their recovery in the job simulator."""

from bisect import bisect_right
from collections import Counter
from random import Random

import pytest

from howdah.jobtracker.scheduler import job, split_points
from howdah.jobtracker.scheduler.split_points import choose_split_points
from howdah.protos.generated.job_pb2 import Shuffle
from howdah.protos.generated.task_pb2 import KeySample
from support.simulators.job_simulator import run_simulations
from support.simulators.simulated_job import SimulatedJob

CASES = {
    "no keys": ({}, 3, ""),
    "one key": ({"a": 9}, 3, ""),
    "fewer keys than partitions": ({"a": 9, "b": 1}, 3, "b"),
    "equal weights": (dict.fromkeys("abcdef", 1), 3, "ce"),
    "heavy first key": ({"a": 100} | dict.fromkeys("bcde", 1), 3, "bd"),
    "heavy middle key": (dict.fromkeys("abde", 1) | {"c": 100}, 3, "cd"),
    "heavy last key": (dict.fromkeys("abcd", 1) | {"e": 100}, 3, "ce"),
}


def build_sample(weights):
    return KeySample(keys=weights, weights=weights.values())


@pytest.mark.parametrize(("weights", "partition_count", "expected"), CASES.values(), ids=CASES)
def test_split_points_divide_weight_evenly(weights, partition_count, expected):
    sample = build_sample({key.encode(): weight for key, weight in weights.items()})
    assert b"".join(choose_split_points([sample], partition_count)).decode() == expected


@pytest.mark.parametrize("seed", range(50))
def test_no_partition_is_empty_or_exceeds_its_share_by_more_than_a_key(seed):
    rng = Random(seed)
    partition_count = rng.randint(2, 20)
    samples = [
        build_sample(
            {rng.randbytes(1): int(rng.paretovariate(1)) for _ in range(rng.randint(0, 60))}
        )
        for _ in range(rng.randint(1, 6))
    ]
    weights = sum((Counter(dict(zip(s.keys, s.weights, strict=True))) for s in samples), Counter())

    points = choose_split_points(samples, partition_count)

    assert points == choose_split_points([build_sample(weights)], partition_count)
    assert list(points) == sorted(set(points))
    sizes = Counter()
    for key, weight in weights.items():
        sizes[bisect_right(points, key)] += weight
    assert sorted(sizes) == list(range(min(partition_count, len(weights))))
    limit = weights.total() / partition_count + max(weights.values(), default=0)
    assert all(size <= limit for size in sizes.values())


def make_all_jobs_total_order(patch, *, loses_split_points=False):
    """With `loses_split_points`, the journal's write fails, and each choice is a new one."""
    original_init, rng = SimulatedJob.__init__, Random(0)

    def init_total_order(self, *arguments):
        original_init(self, *arguments)
        if self.spec.reduces > 1:
            self.spec.shuffle.partitioner = Shuffle.TOTAL_ORDER
        self.is_nondeterministic |= loses_split_points  # So reducers may be redone.

    def choose_at_random(_, partition_count):
        return tuple(b"%02d" % key for key in sorted(rng.sample(range(100), partition_count - 1)))

    patch.setattr(SimulatedJob, "__init__", init_total_order)
    patch.setattr(split_points, "choose_split_points", choose_at_random)
    if loses_split_points:
        discarded = property(lambda self: None, lambda self, value: None)
        patch.setattr(SimulatedJob, "saved_split_points", discarded, raising=False)


@pytest.mark.parametrize("loses_split_points", [False, True])
def test_restart_never_mixes_two_choices_of_split_points(loses_split_points, monkeypatch):
    make_all_jobs_total_order(monkeypatch, loses_split_points=loses_split_points)
    assert run_simulations(range(100))["split_points"] > 40


def test_simulator_detects_split_points_that_are_not_in_fingerprint(monkeypatch):
    make_all_jobs_total_order(monkeypatch, loses_split_points=True)
    monkeypatch.setattr(split_points, "hash_split_points", lambda keys: b"")
    with pytest.raises(AssertionError, match="a key is lost or duplicated"):
        run_simulations(range(1000))


def test_simulator_detects_split_points_that_are_not_restored(monkeypatch):
    make_all_jobs_total_order(monkeypatch)
    original_init = job.JobStateMachine.__init__

    def init_without_split_points(self, added, *arguments):
        added.split_points = None
        original_init(self, added, *arguments)

    monkeypatch.setattr(job.JobStateMachine, "__init__", init_without_split_points)
    with pytest.raises(AssertionError, match="is being redone"):
        run_simulations(range(1000))
