"""A TaskTracker for the job simulator. It gives only the guarantees of protos/worker.proto."""

from dataclasses import dataclass, field
from functools import partial

from howdah.common.fingerprints import hash_map_outputs
from howdah.common.ids import AttemptId
from howdah.common.total_order import SPLIT_POINTS_TASK
from howdah.jobtracker.scheduler import messages as m
from howdah.protos.generated.job_pb2 import TaskResources
from howdah.protos.generated.task_pb2 import AttemptResult, Failure, Progress
from howdah.protos.generated.worker_pb2 import TaskTrackerRegistration

FETCH_INTERVAL_SECONDS = 0.4
FETCH_TIMEOUT_SECONDS = 12


@dataclass(eq=False)
class SimulatedAttempt:
    """An attempt that is running on a simulated worker."""

    id: AttemptId
    map_count: int
    consumed_outputs: dict = field(default_factory=dict)  # A reducer: each map's output.
    waiting: bool = False
    syncing: bool = False
    blocked_since: float | None = None


class SimulatedWorker:
    """Runs attempts on the simulated clock, and serves map outputs from memory."""

    def __init__(self, simulation, name, slots):
        self.simulation, self.name, self.slots = simulation, name, slots
        self.host = f"host-of-{name}"
        self.vcores = slots + simulation.random.choice([0, 0, 2])
        self.memory_mb = simulation.random.choice([2048, 4096, 8192])
        self.gpus = simulation.random.choice([0, 0, 1, 2])
        self.is_up = True
        self.is_partitioned = False
        self.is_slow = False
        self.forced_outcome = None  # The outcome of every attempt, if it fails them all.
        self.stream = None
        self.running = {}
        self.results = {}  # By job, then attempt.
        self.outputs = {}  # By attempt id: each finished map's output.
        self.map_locations = {}  # By job, then task: where the master says that an output is.

    def build_registration(self):
        return TaskTrackerRegistration(
            name=self.name,
            host=self.host,
            address=self.name,
            slots=self.slots,
            vcores=self.vcores,
            memory_mb=self.memory_mb,
            gpus=self.gpus,
            running_resources={id: self._get_resources(a) for id, a in self.running.items()},
            job_ids=self.results,
            running_attempt_ids=self.running,
            results=[result for job in self.results.values() for result in job.values()],
        )

    def can_meet(self, resources):
        return (
            resources.memory_mb <= self.memory_mb
            and resources.vcores <= self.vcores
            and resources.gpus <= self.gpus
        )

    def _get_resources(self, attempt):
        return self.simulation.jobs[attempt.id.job_id].get_resources(attempt.id.is_map)

    def _check_reservations(self):
        """Assert that the running attempts fit. One that is syncing needs no vcore."""
        requests = [(self._get_resources(a), a.syncing) for a in self.running.values()]
        total = TaskResources(
            memory_mb=sum(request.memory_mb for request, _ in requests),
            vcores=sum(request.vcores or 1 for request, syncing in requests if not syncing),
            gpus=sum(request.gpus for request, _ in requests),
        )
        assert self.can_meet(total), "a worker's resources are overcommitted"

    def resend_progress(self):
        for attempt in self.running.values():
            self._report_progress(attempt)

    def simulate_crash(self, wipe):
        """Lose the running attempts, and with `wipe` also the stored map outputs."""
        self.is_up, self.running, self.map_locations = False, {}, {}
        if wipe:
            self.outputs = {}
        for job_id, results in self.results.items():
            self.results[job_id] = {
                id: result for id, result in results.items() if id in self.outputs
            }

    def handle_command(self, command):
        match command:
            case ("launch", attempt_id, map_count):
                active_count = sum(not attempt.syncing for attempt in self.running.values())
                assert active_count < self.slots, "a launch into a slot that is not free"
                assert len(self.running) < 2 * self.slots, "over two attempts per slot"
                self._start_attempt(SimulatedAttempt(AttemptId.parse(attempt_id), map_count))
                self._check_reservations()
            case m.AnnounceMapOutputs(job_id, _, outputs):
                self.map_locations.setdefault(job_id, {}).update({o.task: o for o in outputs})
            case m.KillAttempt(_, attempt_id) if attempt_id in self.running:
                self._finish_attempt(self.running[attempt_id], AttemptResult.KILLED)
            case m.PurgeJob(_, job_id):
                for attempt in [
                    attempt for attempt in self.running.values() if attempt.id.job_id == job_id
                ]:
                    self._finish_attempt(attempt, AttemptResult.KILLED)
                for attempt_id in self.results.pop(job_id, ()):
                    self.outputs.pop(attempt_id, None)
                self.map_locations.pop(job_id, None)

    def _start_attempt(self, attempt):
        self.running[str(attempt.id)] = attempt
        self.results.setdefault(attempt.id.job_id, {})
        if self.forced_outcome:
            self._schedule_for_attempt(
                0.05, attempt, partial(self._finish_attempt, attempt, self.forced_outcome)
            )
        elif attempt.id.is_map:
            self._run_attempt(attempt)
        else:
            self._fetch_map_outputs(attempt)

    def _schedule_for_attempt(self, seconds, attempt, action):
        """Call `action` after `seconds`, if `attempt` is still running."""
        self.simulation.schedule_after(
            seconds, lambda: self.running.get(str(attempt.id)) is attempt and action()
        )

    def _run_attempt(self, attempt):
        job, random = self.simulation.jobs[attempt.id.job_id], self.simulation.random
        hangs = (attempt.id.is_map, attempt.id.task) in job.always_failing and random.random() < 0.2
        seconds = random.uniform(0.2, 3) * (40 if self.is_slow else 8 if hangs else 1)
        self._schedule_for_attempt(seconds, attempt, lambda: self._complete_attempt(attempt))
        if not (attempt.id.is_map and job.spec.reduces):
            self._schedule_for_attempt(0.6 * seconds, attempt, lambda: self._start_sync(attempt))

    def _start_sync(self, attempt):
        attempt.syncing = True
        self._report_progress(attempt)

    def _complete_attempt(self, attempt):
        job = self.simulation.jobs[attempt.id.job_id]
        if job.should_fail(attempt.id):
            self._finish_attempt(attempt, AttemptResult.FAILED)
        elif attempt.id.is_map:
            digest = job.map_outputs[str(attempt.id)] = job.generate_output(
                attempt.id, self.simulation.random
            )
            if job.spec.reduces:
                self.outputs[str(attempt.id)] = digest
            sample = job.build_key_sample(digest)
            self._finish_attempt(
                attempt,
                AttemptResult.SUCCEEDED,
                digest=digest,
                key_sample=sample,
                manifest=job.build_manifest(attempt.id),
            )
        else:
            job.consumed_outputs[str(attempt.id)] = attempt.consumed_outputs
            digests = dict(attempt.consumed_outputs)
            if (bounds := job.partition_bounds[str(attempt.id)]) is not None:
                digests[SPLIT_POINTS_TASK] = bounds.split_points_digest
            fingerprint = hash_map_outputs(digests.items())
            self._finish_attempt(attempt, AttemptResult.SUCCEEDED, input_fingerprint=fingerprint)

    def _fetch_map_outputs(self, attempt):
        """Fetch the announced outputs for the reducer `attempt`, then run, fail or poll again."""
        unreachable, unusable = [], []
        for output in self.map_locations.get(attempt.id.job_id, {}).values():
            if output.address and output.task not in attempt.consumed_outputs:
                source = self.simulation.workers[output.address]
                if not source.is_up or (
                    source is not self and (source.is_partitioned or self.is_partitioned)
                ):
                    unreachable.append(output)
                elif output.attempt_id in source.outputs:
                    attempt.consumed_outputs[output.task] = source.outputs[output.attempt_id]
                else:
                    unusable.append(output)
        done = len(attempt.consumed_outputs) >= attempt.map_count
        attempt.blocked_since = (
            (attempt.blocked_since or self.simulation.now) if unreachable else None
        )
        if (
            attempt.blocked_since
            and self.simulation.now - attempt.blocked_since > FETCH_TIMEOUT_SECONDS
        ):
            unusable += unreachable
        if unusable:
            self._finish_attempt(attempt, AttemptResult.FETCH_FAILED, unusable=unusable)
            return
        if attempt.waiting != (not done and not unreachable):
            attempt.waiting = not attempt.waiting
            self._report_progress(attempt)
        if done:
            self._run_attempt(attempt)
        else:
            self._schedule_for_attempt(
                FETCH_INTERVAL_SECONDS, attempt, lambda: self._fetch_map_outputs(attempt)
            )

    def _report_progress(self, attempt):
        progress = Progress(
            attempt_id=str(attempt.id), waiting=attempt.waiting, syncing=attempt.syncing
        )
        self.simulation.send_to_master(self, m.AttemptProgressed(self.name, progress))

    def _finish_attempt(self, attempt, outcome, **details):
        result = AttemptResult(attempt_id=str(attempt.id), outcome=outcome, **details)
        if outcome in (AttemptResult.FAILED, AttemptResult.WORKER_FAULT):
            result.failure.CopyFrom(Failure(message="simulated"))
        del self.running[result.attempt_id]
        self.results[attempt.id.job_id][result.attempt_id] = result
        self.simulation.jobs[attempt.id.job_id].outcomes[result.attempt_id] = outcome
        self.simulation.send_to_master(self, m.AttemptFinished(self.name, result))
