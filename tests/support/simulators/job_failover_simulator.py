"""The job simulator with two masters, which crash, pause, lose etcd and are partitioned.

The journal is the log in etcd, to which only the elected term appends. A deposed term keeps its
scheduler and its streams, and acts as though its own check of the lease had always just passed.
Only the epoch protects the workers and the NameNode from it. The workers' check is the real
`EpochFile`. In half of the runs only the masters fail, and then no finished map may be rerun.

    cd tests && python -m support.simulators.job_failover_simulator --seeds 10000
"""

from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from unittest import mock

from howdah.common.cluster.epoch_file import EpochFile, StaleEpochError
from howdah.common.storage import atomic_files
from howdah.jobtracker.scheduler import messages as m
from howdah.jobtracker.scheduler.scheduler import Scheduler
from howdah.protos.generated.task_pb2 import AttemptResult

from .job_simulator import KEEPALIVE_SECONDS, Simulation, Stream, run_from_command_line

LEASE_SECONDS = 2
ABSENT_PATH = Path(__file__).with_name("absent-epoch-file")


@dataclass(eq=False)
class MasterTerm:
    """One master from its election until it crashes or learns that it is deposed."""

    epoch: int
    scheduler: Scheduler
    connections: dict = field(default_factory=dict)
    paused_until: float = 0.0
    is_failing: bool = False  # Its lease is going to expire.
    has_ended: bool = False


@dataclass(eq=False)
class TermStream(Stream):
    term: MasterTerm | None = None


class FailoverSimulation(Simulation):
    """`scheduler`, `connections` and `unsynced` are those of `elected_term`."""

    def __init__(self, seed, workers=None):
        super().__init__(seed, workers)
        self.has_worker_faults = self.random.random() < 0.5
        self.elected_term = MasterTerm(1, self.scheduler, self.connections)
        self.terms = [self.elected_term]
        self.worker_epochs = {name: EpochFile(ABSENT_PATH) for name in self.workers}
        self.namenode_epoch = EpochFile(ABSENT_PATH)
        self.quorum_returns_at = 0.0
        self.killed_attempt_ids = set()
        self.saved_workers.update(self.workers)

    def run(self):
        with mock.patch.object(atomic_files, "write_file_atomically"):
            return super().run()

    # The masters.

    def _run_on_master(self, term, action):
        """Call `action` once `term` is not paused, unless it has ended by then."""
        if self.now < term.paused_until:
            self._schedule_at(term.paused_until, partial(self._run_on_master, term, action))
        elif not term.has_ended:
            action()

    def _schedule_at(self, time, action):
        self.schedule_after(time - self.now + 1e-9, action)

    def _dispatch_event(self, event):
        term = self.elected_term
        self._run_on_master(term, partial(self._dispatch_to_term, term, event))

    def _dispatch_to_term(self, term, event):
        if term is self.elected_term:
            if not (isinstance(event, m.JobAdded) and event.job_id in term.scheduler.jobs):
                super()._dispatch_event(event)
            return
        for command in term.scheduler.handle_event(event, self.now):
            self.event_counts["deposed_commands"] += 1
            match command:
                case m.StartAttempt(attempt, map_count):
                    self.jobs[attempt.job_id].record_launch(command, term.scheduler)
                    self._send_from_term(term, attempt.worker, ("launch", attempt.id, map_count))
                case m.AnnounceMapOutputs(_, workers):
                    for name in workers:
                        self._send_from_term(term, name, command)
                case m.KillAttempt(name) | m.PurgeJob(name):
                    self._send_from_term(term, name, command)

    def _send_tick(self):
        for term in self.terms:
            if not (term is self.elected_term or term.has_ended or self.now < term.paused_until):
                self._dispatch_to_term(term, m.Tick())
        super()._send_tick()

    def _execute_command(self, command):
        # A term that is paused just after its election may stop waiting for the workers too soon.
        may_rerun = self.has_worker_faults or self.elected_term.is_failing
        if isinstance(command, m.StartAttempt) and not may_rerun:
            self._check_map_is_unfinished(command.attempt)
        super()._execute_command(command)

    def _check_map_is_unfinished(self, attempt):
        job = self.jobs[attempt.job_id]
        if attempt.is_map and not (attempt.is_speculative or job.infers_schema):
            prefix = attempt.id.rsplit("_", 1)[0] + "_"
            for attempt_id in job.outcomes.keys() - self.killed_attempt_ids:
                is_finished = job.outcomes[attempt_id] == AttemptResult.SUCCEEDED
                assert not (is_finished and attempt_id.startswith(prefix)), (
                    f"{attempt_id} has finished, and is rerun"
                )

    def _can_append(self):
        return self.now >= self.quorum_returns_at and not self.elected_term.is_failing

    def _sync_journal(self, batches):
        if self._can_append():
            super()._sync_journal(batches)

    def _close_job(self, final_state):
        """Journal `final_state`, and then commit, which a pause may delay."""
        term = self.elected_term
        if term.is_failing:
            return
        if not self._can_append() or self.now < term.paused_until:
            self.schedule_after(
                0.5, lambda: term is self.elected_term and self._close_job(final_state)
            )
            return
        super()._close_job(final_state)
        if self.random.random() < 0.2:
            self._pause_master()
        self._run_on_master(term, partial(self._commit_at_namenode, term))

    def _commit_at_namenode(self, term):
        if self._is_epoch_accepted(self.namenode_epoch, term, "commits"):
            assert term is self.elected_term, "a deposed master has committed"

    def _is_epoch_accepted(self, epoch_file, term, kind):
        try:
            epoch_file.accept_epoch(term.epoch)
        except StaleEpochError:
            self.event_counts[f"rejected_{kind}"] += 1
            return False
        return True

    def _elect_standby(self):
        if self.now < self.quorum_returns_at:
            self._schedule_at(self.quorum_returns_at, self._elect_standby)
            return
        self.event_counts["failovers"] += 1
        self.connections, self.unsynced, self.scheduler = {}, [], Scheduler()
        term = MasterTerm(self.elected_term.epoch + 1, self.scheduler, self.connections)
        self.elected_term = term
        self.terms.append(term)
        self.namenode_epoch.accept_epoch(term.epoch)
        self._recover_jobs()
        for worker in self.workers.values():
            self._announce_term(term, worker)

    def _end_term(self, term):
        term.has_ended = True
        for worker in self.workers.values():
            if worker.stream and worker.stream.term is term:
                self._break_stream(worker, 0.1)

    # The network.

    def _connect_worker(self, worker):
        """Poll both masters. A deposed one may answer too."""
        for term in self.terms:
            if not term.has_ended:
                self._announce_term(term, worker)

    def _announce_term(self, term, worker):
        """Answer the worker's WaitUntilActive. The answer of a deposed term may be very late."""
        max_seconds = 0.5 if term is self.elected_term else 3
        open_session = partial(self._open_session, term, worker)
        self._run_on_master(
            term, lambda: self.schedule_after(self.random.uniform(0, max_seconds), open_session)
        )

    def _open_session(self, term, worker):
        if not worker.is_up or term.has_ended or (worker.stream and worker.stream.term is term):
            return
        if worker.is_partitioned:
            self.schedule_after(0.5, partial(self._open_session, term, worker))
            return
        if not self._is_epoch_accepted(self.worker_epochs[worker.name], term, "sessions"):
            return
        if previous := worker.stream:  # Its commands in flight still arrive.
            self._report_stream_loss(worker.name, previous, KEEPALIVE_SECONDS)
        stream = worker.stream = TermStream(term=term)
        self.send_to_master(worker, m.WorkerRegistered(worker.build_registration()))
        stream.downstream_arrival = self.now
        worker.resend_progress()

    def send_to_master(self, worker, event):
        if not (stream := worker.stream):
            return
        term = stream.term

        def deliver_message():
            if stream.is_broken:
                return
            if isinstance(event, m.WorkerRegistered):
                term.connections[worker.name] = stream
            if term.connections.get(worker.name) is stream:
                self._dispatch_to_term(term, event)

        arrival = max(stream.upstream_arrival, self.now, term.paused_until + 0.001)
        stream.upstream_arrival = arrival + self.random.uniform(0.001, 0.02)
        self._schedule_at(
            stream.upstream_arrival, partial(self._run_on_master, term, deliver_message)
        )

    def _send_to_worker(self, name, command):
        self._send_from_term(self.elected_term, name, command)

    def _send_from_term(self, term, name, command):
        if isinstance(command, m.KillAttempt):
            self.killed_attempt_ids.add(command.attempt_id)
        if not (stream := term.connections.get(name)):
            return
        worker = self.workers[name]

        def deliver_command():
            if stream.is_broken or not worker.is_up:
                return
            if self._is_epoch_accepted(self.worker_epochs[name], term, "commands"):
                assert stream is worker.stream, "a worker has obeyed a deposed master"
                worker.handle_command(command)

        departure = max(stream.downstream_arrival, self.now, self.quorum_returns_at)
        stream.downstream_arrival = departure + self.random.uniform(1e-5, 0.005)
        self._schedule_at(stream.downstream_arrival, deliver_command)

    def _break_stream(self, worker, max_detection_seconds):
        if not (stream := worker.stream) or stream.is_broken:
            return
        stream.is_broken = True

        def detect_at_worker():
            if worker.stream is stream:
                worker.stream = None
                self._connect_worker(worker)

        self._report_stream_loss(worker.name, stream, max_detection_seconds)
        self.schedule_after(self.random.uniform(0, max_detection_seconds), detect_at_worker)

    def _report_stream_loss(self, name, stream, max_detection_seconds):
        term = stream.term

        def detect_at_master():
            if term.connections.get(name) is stream:
                del term.connections[name]
                if not (term.is_failing and term is self.elected_term):  # It has no lease.
                    self._dispatch_to_term(term, m.WorkerLost(name))

        self.schedule_after(
            self.random.uniform(0, max_detection_seconds),
            partial(self._run_on_master, term, detect_at_master),
        )

    # The faults.

    def _inject_fault(self):
        if self.has_worker_faults and self.random.random() < 0.6:
            super()._inject_fault()
            return
        fault = self.random.choice(
            [self._crash_master, self._pause_master, self._partition_master, self._lose_quorum]
        )
        self.event_counts[fault.__name__.lstrip("_")] += 1
        fault()

    def _fail_over(self, election_seconds, end_seconds):
        """Elect the standby after `election_seconds`, and end the term after `end_seconds`.

        Return the term, or None if no standby is free to take over.
        """
        term = self.elected_term
        if term.is_failing:
            return None
        self._sync_journal(self.random.randint(0, len(self.unsynced)))
        term.is_failing = True
        self.schedule_after(election_seconds, self._elect_standby)
        self.schedule_after(end_seconds, partial(self._end_term, term))
        return term

    def _crash_master(self, _=None):
        """Kill the active master, or stop it, which releases its lease at once."""
        if term := self._fail_over(self.random.choice([0.1, LEASE_SECONDS]), 0):
            term.has_ended = True

    def _pause_master(self):
        seconds = self.random.uniform(LEASE_SECONDS, 12)
        if term := self._fail_over(LEASE_SECONDS, seconds + self.random.uniform(0.01, 3)):
            term.paused_until = self.now + seconds

    def _partition_master(self):
        """Cut the active master off from etcd and from some workers, whose messages are lost."""
        if term := self._fail_over(LEASE_SECONDS, self.random.uniform(LEASE_SECONDS, 15)):
            for worker in self.workers.values():
                if worker.stream and worker.stream.term is term and self.random.random() < 0.5:
                    self._break_stream(worker, KEEPALIVE_SECONDS)

    def _lose_quorum(self):
        self.quorum_returns_at = max(self.quorum_returns_at, self.now + self.random.uniform(1, 10))


if __name__ == "__main__":
    run_from_command_line(FailoverSimulation)
