"""The real scheduler on a simulated clock, network, journal and workers. A seed replays a run.

Workers and the master crash, streams break with messages in flight, and results arrive twice or
out of order. Safety is checked throughout, and every job must end once the faults stop.

    cd tests && python -m support.simulators.job_simulator --seeds 10000
    cd tests && python -m support.simulators.job_simulator --first 7 --seeds 1 --workers 1000
"""

import argparse
import heapq
import itertools
from collections import Counter
from dataclasses import dataclass
from random import Random

from howdah.common.ids import AttemptId
from howdah.jobtracker.scheduler import messages as m
from howdah.jobtracker.scheduler.scheduler import Scheduler
from howdah.protos.generated.job_pb2 import TaskResources
from howdah.protos.generated.jobtracker_pb2 import JobStatus
from howdah.protos.generated.task_pb2 import AttemptResult

from .simulated_job import SimulatedJob, check_invariants
from .simulated_worker import SimulatedWorker

FAULT_PERIOD_SECONDS = 25
DEADLINE_SECONDS = 1500
KEEPALIVE_SECONDS = 8
STARVATION_SECONDS = 60


@dataclass(eq=False)
class Stream:
    """One worker's session. Messages arrive in order in each direction, unless it breaks."""

    is_broken: bool = False
    upstream_arrival: float = 0.0  # When the last message in each direction arrives.
    downstream_arrival: float = 0.0


class Simulation:
    """One run: a discrete-event loop over a scheduler, its journal, and `workers` workers."""

    def __init__(self, seed, workers=None):
        self.random = Random(seed)
        self.now = 0.0
        self._event_queue, self._sequence = [], itertools.count()
        self.size = workers or self.random.randint(1, 5)
        names = [f"w{number}" for number in range(self.size)]
        self.workers = {n: SimulatedWorker(self, n, self.random.randint(1, 3)) for n in names}
        if self.size > 1 and self.random.random() < 0.3:  # Two workers share a machine.
            first, second = self.workers["w0"], self.workers["w1"]
            second.host, second.memory_mb = first.host, first.memory_mb
        self.jobs = {}
        self.scheduler = Scheduler()
        self.connections = {}  # The stream that the master considers open, by worker.
        self.unsynced = []  # Batches of journal entries.
        self.saved_workers = set()  # The names in the journal.
        self.event_counts = Counter()

    def run(self):
        """Run until the faults have stopped and all jobs have ended. Return the event counts."""
        for worker in self.workers.values():
            self.schedule_after(
                self.random.random(), lambda worker=worker: self._connect_worker(worker)
            )
        for number in range(self.random.randint(1, 3)):
            self.schedule_after(
                self.random.uniform(0, 10), lambda number=number: self._submit_job(number)
            )
        for _ in range(self.random.randint(0, 12) + self.size // 4):
            self.schedule_after(self.random.uniform(0, FAULT_PERIOD_SECONDS), self._inject_fault)
        self._send_tick()
        while self.now < FAULT_PERIOD_SECONDS or not self._is_quiescent():
            self.now, _, action = heapq.heappop(self._event_queue)
            assert self.now < DEADLINE_SECONDS, "no progress"
            action()
        return self.event_counts

    def schedule_after(self, seconds, action):
        heapq.heappush(self._event_queue, (self.now + seconds, next(self._sequence), action))

    def _is_quiescent(self):
        return (
            self.scheduler
            and not self.scheduler.jobs
            and all(job.final_state for job in self.jobs.values())
            and not any(worker.busy_slots for worker in self.scheduler.pool.live.values())
            and not any(worker.running or worker.results for worker in self.workers.values())
        )

    # The master.

    def _send_tick(self):
        self._sync_journal(len(self.unsynced) if self.random.random() < 0.5 else 0)
        self._dispatch_event(m.Tick())
        self.schedule_after(0.5, self._send_tick)

    def _submit_job(self, number):
        hosts = [worker.host for worker in self.workers.values()]
        resources = [self._generate_resources(), self._generate_resources()]
        job = SimulatedJob(f"job_1_{number:04}", self.random, hosts, self.size, resources)
        self.jobs[job.id] = job
        self._dispatch_event(job.build_added_event())

    def _generate_resources(self):
        """Return a request for a phase: none, one that some worker can meet, or rarely too much."""
        random = self.random
        if random.random() < 0.5:
            return TaskResources()
        worker = random.choice(list(self.workers.values()))
        is_excessive = random.random() < 0.03
        self.event_counts["requests"] += 1
        return TaskResources(
            memory_mb=1 << 20 if is_excessive else random.choice([0, 1024, worker.memory_mb]),
            vcores=random.randint(0, worker.vcores),
            gpus=random.randint(0, worker.gpus),
            running_limit=random.choice([0, 0, self.size, 2 * self.size]),
        )

    def _check_running_limit(self, launched):
        """Assert the limit over the attempts that the master knows to occupy a slot."""
        if limit := self.jobs[launched.job_id].get_resources(launched.is_map).running_limit:
            prefix = launched.id.rsplit("_", 2)[0]
            workers = self.scheduler.pool.live.values()
            count = sum(id.startswith(prefix) for worker in workers for id in worker.busy_slots)
            assert count <= limit, "the running limit is exceeded"

    def _dispatch_event(self, event):
        if not (scheduler := self.scheduler):
            return
        self.unsynced.append([event] if isinstance(event, m.WorkerRegistered) else [])
        for command in scheduler.handle_event(event, self.now):
            self._execute_command(command)
        if self.size < 10 and not isinstance(event, m.AttemptProgressed | m.Tick):
            check_invariants(scheduler)

    def _execute_command(self, command):
        match command:
            case m.StartAttempt(attempt, map_count):
                self.jobs[attempt.job_id].check_launch(attempt)
                self.jobs[attempt.job_id].record_launch(command, self.scheduler)
                self._check_running_limit(attempt)
                self.event_counts[
                    "speculative_launches" if attempt.is_speculative else "launches"
                ] += 1
                self._send_to_worker(attempt.worker, ("launch", attempt.id, map_count))
                self._journal_attempt(attempt)
            case m.AnnounceMapOutputs(_, workers):
                for name in workers:
                    self._send_to_worker(name, command)
            case m.KillAttempt(name) | m.PurgeJob(name):
                self._send_to_worker(name, command)
            case m.RecordAttemptEnd(attempt) | m.RecordReclaimedAttempt(attempt):
                self._journal_attempt(attempt)
            case m.RecordSplitPoints():
                self.event_counts["split_points"] += 1
                self.unsynced[-1].append(command)
            case m.FinishJob(job_id):
                live_workers = [self.workers[name] for name in self.scheduler.pool.live]
                self.jobs[job_id].check_final_state(command, live_workers)
                scheduler = self.scheduler
                self.schedule_after(
                    0.05, lambda: self.scheduler is scheduler and self._close_job(command)
                )

    def _journal_attempt(self, attempt):
        id = AttemptId.parse(attempt.id)
        recovered = m.RecoveredAttempt(
            id, attempt.worker, attempt.state, attempt.fingerprint, attempt.ordinal
        )
        self.unsynced[-1].append(recovered)

    def _close_job(self, final_state):
        job = self.jobs[final_state.job_id]
        assert not job.final_state, "a job ended twice"
        self._sync_journal(len(self.unsynced))
        job.final_state = final_state
        is_rejected = final_state.failure.startswith("No worker can meet")
        state_name = JobStatus.State.Name(final_state.state)
        self.event_counts["REJECTED" if is_rejected else state_name] += 1
        self._dispatch_event(m.JobClosed(job.id))

    def _sync_journal(self, batches):
        """Make the oldest `batches` batches of journal entries durable."""
        for entry in itertools.chain(*self.unsynced[:batches]):
            if isinstance(entry, m.WorkerRegistered):
                self.saved_workers.add(entry.registration.name)
            elif isinstance(entry, m.RecordSplitPoints):
                self.jobs[entry.job_id].saved_split_points = entry.split_points
            else:
                self.jobs[entry.id.job_id].save_attempt(entry)
        del self.unsynced[:batches]

    def _restart_master(self):
        self.scheduler = Scheduler()
        self._recover_jobs()

    def _recover_jobs(self):
        for name in sorted(self.saved_workers):
            self._dispatch_event(m.WorkerRecovered(name, self.workers[name].host, 1, self.now))
        for job in self.jobs.values():
            if not job.final_state:
                job.restart_count += 1
                self._dispatch_event(job.build_added_event())

    # The network.

    def _connect_worker(self, worker):
        if worker.stream or not worker.is_up:
            return
        if worker.is_partitioned or not self.scheduler:
            self.schedule_after(0.5, lambda: self._connect_worker(worker))
            return
        stream = worker.stream = Stream()
        registration = worker.build_registration()

        def deliver_message():
            if not stream.is_broken:
                self.connections[worker.name] = stream
                self._dispatch_event(m.WorkerRegistered(registration))

        stream.upstream_arrival = self.now + 0.01
        self.schedule_after(0.01, deliver_message)
        worker.resend_progress()

    def send_to_master(self, worker, event):
        """Deliver `event` from `worker` after a delay. A result may be late or duplicated."""
        if not (stream := worker.stream):
            return

        def deliver_message():
            if not stream.is_broken and self.connections.get(worker.name) is stream:
                self._dispatch_event(event)

        stream.upstream_arrival = max(stream.upstream_arrival, self.now) + self.random.uniform(
            0.001, 0.02
        )
        delays = [0]
        if isinstance(event, m.AttemptFinished) and self.random.random() < 0.1:
            delays = [self.random.uniform(0, 2) for _ in range(self.random.randint(1, 3))]
        for delay in delays:
            self.schedule_after(stream.upstream_arrival - self.now + delay, deliver_message)

    def _send_to_worker(self, name, command):
        if stream := self.connections.get(name):
            stream.downstream_arrival = max(
                stream.downstream_arrival, self.now
            ) + self.random.uniform(1e-5, 0.005)
            worker = self.workers[name]
            self.schedule_after(
                stream.downstream_arrival - self.now,
                lambda: stream.is_broken or worker.handle_command(command),
            )

    def _break_stream(self, worker, max_detection_seconds):
        """Drop the messages in flight. Each end detects that within `max_detection_seconds`."""
        if not (stream := worker.stream) or stream.is_broken:
            return
        stream.is_broken = True

        def detect_at_master():
            if self.connections.get(worker.name) is stream:
                del self.connections[worker.name]
                self._dispatch_event(m.WorkerLost(worker.name))

        def detect_at_worker():
            if worker.stream is stream:
                worker.stream = None
                self._connect_worker(worker)

        self.schedule_after(self.random.uniform(0, max_detection_seconds), detect_at_master)
        self.schedule_after(self.random.uniform(0, max_detection_seconds), detect_at_worker)

    # The faults.

    def _inject_fault(self):
        faults = [self._crash_worker, self._partition_worker] * 3 + [self._crash_master] * 2
        faults += [
            self._slow_down,
            self._break_worker,
            self._lose_map_output,
            self._drop_stream,
            self._kill_job,
        ]
        fault = self.random.choice(faults)
        self.event_counts[fault.__name__.lstrip("_")] += 1
        fault(self.workers[f"w{self.random.randrange(self.size)}"])

    def _crash_worker(self, worker):
        def restart_worker():
            worker.is_up = True
            self._connect_worker(worker)

        if worker.is_up:
            self._break_stream(worker, 0.01)
            worker.stream = None
            worker.simulate_crash(wipe=self.random.random() < 0.3)
            self.schedule_after(self.random.choice([0.3, 2, 20]), restart_worker)

    def _crash_master(self, _):
        if self.scheduler:
            self._sync_journal(self.random.randint(0, len(self.unsynced)))
            self.scheduler, self.connections, self.unsynced = None, {}, []
            for worker in self.workers.values():
                self._break_stream(worker, 0.1)
            self.schedule_after(self.random.choice([0.2, 3]), self._restart_master)

    def _set_temporarily(self, worker, attribute, value):
        """Set `attribute` of `worker` to `value` for up to 20 s, unless it is already set."""
        if not (before := getattr(worker, attribute)):
            setattr(worker, attribute, value)
            self.schedule_after(
                self.random.uniform(1, 20), lambda: setattr(worker, attribute, before)
            )

    def _partition_worker(self, worker):
        self._set_temporarily(worker, "is_partitioned", True)
        self._break_stream(worker, KEEPALIVE_SECONDS)

    def _drop_stream(self, worker):
        self._break_stream(worker, 1)

    def _slow_down(self, worker):
        self._set_temporarily(worker, "is_slow", True)

    def _break_worker(self, worker):
        outcome = self.random.choice([AttemptResult.FAILED, AttemptResult.WORKER_FAULT])
        self._set_temporarily(worker, "forced_outcome", outcome)

    def _lose_map_output(self, worker):
        if worker.outputs:
            del worker.outputs[self.random.choice(list(worker.outputs))]

    def _kill_job(self, _):
        if self.jobs and self.random.random() < 0.3:
            job = self.random.choice(list(self.jobs.values()))
            job.was_killed = True
            self._dispatch_event(m.JobKilled(job.id, "simulated"))


class ContentionSimulation(Simulation):
    """No faults, and a job that needs a whole worker behind a long job of small requests."""

    def run(self):
        """Assert that the large request does not wait for the end of the long job."""
        for worker in self.workers.values():
            self._connect_worker(worker)
        largest = max(self.workers.values(), key=lambda worker: (worker.memory_mb, worker.vcores))
        whole_worker = TaskResources(memory_mb=largest.memory_mb, vcores=largest.vcores)
        long_job = self._submit_maps(0, 2000, TaskResources(memory_mb=512))
        self._send_tick()
        self._run_until(lambda: self.now > 3)
        large_job = self._submit_maps(1, 2, whole_worker)
        self._run_until(lambda: large_job.final_state or self.now > STARVATION_SECONDS)
        assert large_job.final_state, "a large request starved"
        assert not long_job.final_state

    def _dispatch_event(self, event):
        """Skip the invariants, whose cost grows with the long job."""
        self.unsynced.append([])
        for command in self.scheduler.handle_event(event, self.now):
            self._execute_command(command)

    def _run_until(self, condition):
        while not condition():
            self.now, _, action = heapq.heappop(self._event_queue)
            action()

    def _submit_maps(self, number, map_count, resources):
        job = SimulatedJob(f"job_1_{number:04}", self.random, [""], 1, [resources, resources])
        job.spec.reduces, job.flaky, job.always_failing = 0, set(), set()
        job.spec.ClearField("priority")
        job.spec.ClearField("shuffle")
        job.maps = [m.MapPlan(task, 1, ()) for task in range(map_count)]
        job.tasks = {(True, task) for task in range(map_count)}
        self.jobs[job.id] = job
        self._dispatch_event(job.build_added_event())
        return job


def run_simulations(seeds, workers=None, simulation_class=Simulation):
    """Run one simulation for each of `seeds`. Return the count of each fault and final state."""
    event_counts = Counter()
    for seed in seeds:
        try:
            event_counts += simulation_class(seed, workers).run()
        except Exception as error:
            error.add_note(f"Replay with --first {seed} --seeds 1")
            raise
    return event_counts


def run_from_command_line(simulation_class):
    parser = argparse.ArgumentParser(description="Simulate the job scheduler under faults.")
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--seeds", type=int, default=1000)
    parser.add_argument("--workers", type=int)
    options = parser.parse_args()
    event_counts = run_simulations(
        range(options.first, options.first + options.seeds), options.workers, simulation_class
    )
    print(", ".join(f"{name} {count}" for name, count in sorted(event_counts.items())))


if __name__ == "__main__":
    run_from_command_line(Simulation)
