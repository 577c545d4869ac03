"""A job in the job simulator: its programs' behaviour, its actual history, and its invariants."""

from collections import Counter
from random import Random

from howdah.common.ids import AttemptId
from howdah.common.total_order import has_sampled_split_points
from howdah.formats.tables.inference import ColumnSummary, compute_fingerprint, infer_row_type
from howdah.jobtracker.scheduler import messages as m
from howdah.jobtracker.scheduler.requests import DEFAULT_REQUEST
from howdah.jobtracker.scheduler.retry_policy import MAX_INFRASTRUCTURE_FAILURES
from howdah.jobtracker.scheduler.tasks import RUNNING, SUCCEEDED, TaskState
from howdah.protos.generated.job_pb2 import JobSpec, Priority, RetryPolicy, Shuffle
from howdah.protos.generated.jobtracker_pb2 import JobStatus
from howdah.protos.generated.task_pb2 import AttemptResult, KeySample

MAX_ATTEMPTS = 4


class SimulatedJob:
    """A random job, the outcomes of its attempts, and the durable part of its journal."""

    def __init__(self, job_id, random, hosts, size, resources):
        """`resources` are those of its maps and its reduces."""
        self.id = job_id
        self.tolerates_failures = random.random() < 0.15
        policy = RetryPolicy(
            max_attempts=MAX_ATTEMPTS,
            tolerated_failures_percent=50 if self.tolerates_failures else 0,
            speculative=random.random() < 0.8,
        )
        self.spec = JobSpec(
            reduces=random.choice([0, 1, 1, 3, 6]) * max(1, size // 50),
            priority=random.choice(Priority.values()),
            map_retries=policy,
            reduce_retries=policy,
        )
        self.spec.map_resources.CopyFrom(resources[0])
        if self.spec.reduces:
            self.spec.reduce_resources.CopyFrom(resources[1])
        self.maps = [
            m.MapPlan(2 * n, random.randrange(1 << 20), (random.choice(hosts),))
            for n in range(random.randrange(size * 3 + 4))
        ]
        if self.spec.reduces > 1 and random.random() < 0.4:
            self.spec.shuffle.partitioner = Shuffle.TOTAL_ORDER
        self.is_nondeterministic = random.random() < 0.5
        tasks = [(True, plan.number) for plan in self.maps]
        tasks += [(False, number) for number in range(self.spec.reduces)]
        self.tasks = set(tasks)
        self.flaky = {task for task in tasks if random.random() < 0.05}
        failing_probability = 0.8 if self.tolerates_failures else 0.15
        has_failing_task = tasks and random.random() < failing_probability
        self.always_failing = set(random.sample(tasks, 1) if has_failing_task else ())

        self.infers_schema = not self.spec.reduces and random.random() < 0.5
        self.initial_summaries = {}  # By attempt: the job's schema summary at its launch.

        self.was_killed = False
        self.launched = set()
        self.outcomes = {}
        self.map_outputs = {}  # By map attempt.
        self.consumed_outputs = {}  # By reduce attempt.
        self.partition_bounds = {}  # By reduce attempt, if the split points are sampled.

        self.restart_count = 0
        self.journal = {}  # The attempts that are on the disk.
        self.saved_reducers = set()
        self.saved_split_points = None
        self.final_state = None

    def build_added_event(self):
        return m.JobAdded(
            self.id,
            self.spec,
            self.maps,
            self.restart_count,
            [*self.journal.values()],
            split_points=self.saved_split_points,
        )

    def get_resources(self, is_map):
        return self.spec.map_resources if is_map else self.spec.reduce_resources

    def save_attempt(self, attempt):
        self.journal[attempt.id] = attempt
        if attempt.state == SUCCEEDED and not attempt.id.is_map:
            self.saved_reducers.add(attempt.id.task)

    def should_fail(self, attempt):
        task = (attempt.is_map, attempt.task)
        was_flaky = task in self.flaky
        self.flaky.discard(task)
        return was_flaky or task in self.always_failing

    def generate_output(self, attempt, random):
        return b"%d:%d" % (attempt.task, random.randrange(3) if self.is_nondeterministic else 0)

    def build_key_sample(self, output):
        """Return the keys of a map's `output`, or None if the job does not sample them."""
        if not has_sampled_split_points(self.spec):
            return None
        random = Random(output)
        keys = [b"%02d" % random.randrange(100) for _ in range(random.randrange(4))]
        return KeySample(keys=keys, weights=[1] * len(keys))

    def build_manifest(self, attempt):
        """Return the manifest of the map `attempt`, whose rows have one of two columns."""
        if not self.infers_schema:
            return None
        summary = ColumnSummary.decode_json(self.initial_summaries[str(attempt)])
        summary.merge_summary(ColumnSummary(children={f"c{attempt.task % 4}": ColumnSummary()}))
        fingerprint = compute_fingerprint(infer_row_type(summary))
        return {"schema": {"summary": summary.encode_json(), "fingerprint": fingerprint}}

    def record_launch(self, command, scheduler):
        """Record what `scheduler` tells the attempt of the StartAttempt `command`."""
        attempt_id = command.attempt.id
        assert attempt_id not in self.launched, f"{attempt_id} was launched twice"
        self.launched.add(attempt_id)
        self.partition_bounds[attempt_id] = command.bounds
        self.initial_summaries[attempt_id] = scheduler.jobs[self.id].output_schema.encoded_summary

    def check_launch(self, attempt):
        if not attempt.is_map and not self.is_nondeterministic and not self.tolerates_failures:
            assert attempt.task_number not in self.saved_reducers, f"{attempt.id} is being redone"

    def check_final_state(self, final_state, live_workers):
        """Assert that the attempts' actual outcomes justify `final_state`."""
        if final_state.state == JobStatus.SUCCEEDED:
            self._check_successful_attempts(
                list(map(AttemptId.parse, final_state.successful_attempt_ids))
            )
        elif final_state.state == JobStatus.KILLED:
            assert self.was_killed
        elif final_state.failure.startswith("No worker can meet"):
            assert not all(
                any(worker.can_meet(self.get_resources(is_map)) for worker in live_workers)
                for is_map in (True, False)
            ), f"{self.id} was rejected without need"
        else:
            failures, launches = (
                self._count_by_task(self._list_failed_attempts()),
                self._count_by_task(self.launched),
            )
            assert (
                max(failures.values(), default=0) >= MAX_ATTEMPTS
                or max(launches.values()) >= MAX_INFRASTRUCTURE_FAILURES
            ), f"{self.id} failed without need: {final_state.failure}"

    def _list_failed_attempts(self):
        return [id for id, outcome in self.outcomes.items() if outcome == AttemptResult.FAILED]

    def _count_by_task(self, attempt_ids):
        return Counter(AttemptId.parse(id)[1:3] for id in attempt_ids)

    def _check_successful_attempts(self, attempt_ids):
        successful_tasks = {(attempt_id.is_map, attempt_id.task) for attempt_id in attempt_ids}
        assert len(successful_tasks) == len(attempt_ids), "a task has two successful attempts"
        failures = self._count_by_task(self._list_failed_attempts())
        for task in self.tasks - successful_tasks:
            assert self.tolerates_failures, f"{task} is missing"
            assert failures[task] >= MAX_ATTEMPTS, f"{task} was abandoned too soon"
        for attempt_id in attempt_ids:
            outcome = self.outcomes.get(str(attempt_id))
            assert outcome == AttemptResult.SUCCEEDED, (
                f"{attempt_id} was committed without succeeding"
            )
        map_outputs = {
            attempt_id.task: self.map_outputs[str(attempt_id)]
            for attempt_id in attempt_ids
            if attempt_id.is_map
        }
        for attempt_id in attempt_ids:
            assert attempt_id.is_map or self.consumed_outputs[str(attempt_id)] == map_outputs, (
                "a map's attempts are mixed"
            )
        if has_sampled_split_points(self.spec):
            self._check_partitions([id for id in attempt_ids if not id.is_map])

    def _check_partitions(self, reducer_ids):
        """Assert that the reducers divide all keys among them, in the order of their numbers."""
        bounds = {id.task: self.partition_bounds[str(id)] for id in reducer_ids}
        owners = []
        for key in (b"%02d" % number for number in range(100)):
            tasks = [
                task
                for task, each in bounds.items()
                if each.lower <= key and (not each.HasField("upper") or key < each.upper)
            ]
            is_abandoned = not tasks and len(bounds) < self.spec.reduces
            assert len(tasks) == 1 or is_abandoned, "a key is lost or duplicated"
            owners += tasks
        assert owners == sorted(owners), "the parts are out of order"


def check_invariants(scheduler):
    """Recompute the running totals of `scheduler`, and assert that they agree."""
    pool = scheduler.pool
    assert set(pool.idle) == {w.name for w in pool.live.values() if w.can_fit(DEFAULT_REQUEST)}
    for request, fitting in pool._fitting.items():
        assert set(fitting) == {w.name for w in pool.live.values() if w.can_fit(request)}
    for host in pool.hosts.values():
        allocations = [request for w in host.workers for request in w.allocations.values()]
        assert host.reserved_memory_mb == sum(request.memory_mb for request in allocations)
    for worker in pool.live.values():
        assert worker.allocations.keys() <= worker.busy_slots.keys()
        assert worker.extra_vcores == sum(r.vcores - 1 for r in worker.allocations.values())
        assert worker.reserved_gpus == sum(r.gpus for r in worker.allocations.values())
    assert all(w.syncing_attempt_ids <= w.busy_slots.keys() for w in pool.live.values())
    busy = {
        id: attempt for worker in pool.live.values() for id, attempt in worker.busy_slots.items()
    }
    assert pool.stopping_attempt_ids == {
        id for id, a in busy.items() if not a or a.state != RUNNING
    }
    running = {attempt.id for job in scheduler.jobs.values() for attempt in job.running_attempts}
    assert running == busy.keys() - pool.stopping_attempt_ids
    for job in scheduler.jobs.values():
        for phase in (job.maps, job.reduces):
            tasks = phase.tasks.values()
            assert phase.pending_count == sum(task.state is TaskState.PENDING for task in tasks)
            assert phase.incomplete_count == sum(task.is_incomplete for task in tasks)
            assert phase.successful_count == sum(bool(task.successful_attempt) for task in tasks)
            assert phase.abandoned_count == sum(task.state is TaskState.ABANDONED for task in tasks)
            for task in tasks:
                assert (task.state is TaskState.RUNNING) == bool(task.running_attempts)
                successes = [attempt for attempt in task.attempts if attempt.state == SUCCEEDED]
                assert successes == (
                    [task.successful_attempt] if task.successful_attempt else []
                ), "two successful attempts"
