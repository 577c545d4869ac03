"""The JobTracker's state for one job, apart from scheduling, until it moves to the history."""

import asyncio
import time
from collections.abc import Mapping

from ...client.connection import Connection
from ...common.ids import AttemptId
from ...common.manifests import format_part_name
from ...protos.generated.files_pb2 import Manifest
from ...protos.generated.job_pb2 import JobSpec, Output, Priority
from ...protos.generated.jobtracker_pb2 import (
    AttemptReport,
    JobEvent,
    JobReport,
    JobStatus,
    PhaseStatus,
)
from ...protos.generated.journal_pb2 import JobFinalState, StoredReplays
from ...protos.generated.task_pb2 import AttemptResult, Counter, LaunchAttempt, Progress
from ...protos.generated.worker_pb2 import JobDetails
from ..commit.fence import NO_FENCE, TermFence
from ..commit.registry import create_committer
from ..journal import history
from ..journal.journal import (
    INTERRUPTED_NOTE,
    AttemptRecord,
    AttemptRow,
    Journal,
    SavedJob,
    build_partial_result,
    get_wall_time_ms,
)
from ..journal.redaction import JobRedactor
from ..scheduler.job import JobStateMachine
from ..scheduler.messages import AttemptSnapshot, FinishJob, RecoveredAttempt
from ..scheduler.tasks import Phase
from ..submission.map_inputs import MapInputs
from .command_crashes import CommandCrashes, explain_excessive_skipping
from .counters import MAX_COUNTERS, CounterAggregator
from .diagnosis import MIN_SLOW_SECONDS, JobDiagnosis
from .job_log import STDERR_TAIL_BYTES, JobLog, build_failure_event
from .time_profile import TaskKey, TimeProfile

TICKS_BEFORE_WAIT_NOTICE = 4
# Once a job has written this much to stderr, only the end of each attempt's is kept.
MAX_FULL_STDERR_BYTES = 64 << 20
SHORT_TAIL_BYTES = 256
TRUNCATION_NOTICE = b"[The start is not kept: this job has written too much to stderr.]\n"


class JobInProgress:
    """A job's status, log, counters and manifests.

    The job is first unscheduled, then has a `state_machine`, then a `final_state`, and is finally
    `ended`. Clients see the final state only once it has ended, so that SUCCEEDED implies a
    committed output. `spec` and `details` contain secrets and go only to workers. The journal and
    clients get `redacted_spec`.
    """

    def __init__(
        self,
        saved: SavedJob,
        environment: Mapping[str, bytes],
        connection: Connection,
        journal: Journal,
        fence: TermFence = NO_FENCE,
    ) -> None:
        self.id = saved.status.job_id
        self.spec = JobSpec()
        self.spec.CopyFrom(saved.plan.spec)
        self.spec.priority = saved.status.priority  # It may have changed since submission.
        self.redactor = JobRedactor(self.spec, environment)
        self.redacted_spec = self.redactor.redact_spec(self.spec)
        self.details = JobDetails(job_id=self.id, spec=self.spec, environment=environment)
        self.details.spec.input.ClearField("patterns")
        self.map_inputs = MapInputs(saved.plan)
        self.crashes = CommandCrashes(self.map_inputs)
        self.connection = connection
        self.committer = create_committer(connection, self.id, saved.plan, fence)
        self.state_machine: JobStateMachine | None = None
        self.final_state = saved.final_state
        self._wait_reason = ""
        self.log = JobLog()
        self.history_bytes = 0
        self.finished = asyncio.Event()  # Set once the job runs no more tasks.
        self.ended = asyncio.Event()
        self.changed = asyncio.Event()  # Set and replaced at each change.
        self._status = saved.status
        self._status.name = self.redacted_spec.name
        self._journal = journal
        self._counters = CounterAggregator()
        self._profile = TimeProfile(time.monotonic())
        self._ticks_waited = 0
        self._stderr_bytes = 0
        self._progress: dict[str, Progress] = {}
        self._last_failure = JobEvent()
        self._manifests: dict[str, bytes] = {}  # By attempt id. Serialized, to save memory.

    def attach_state_machine(self, state_machine: JobStateMachine) -> None:
        """Keep `state_machine`, only for reading, once the scheduler has accepted the job."""
        self.state_machine = state_machine
        self.notify_watchers()

    def mark_failed(self, reason: str) -> None:
        """Change a final state of SUCCEEDED to FAILED, because of `reason`."""
        assert self.final_state
        status = self.final_state.status
        if status.state == JobStatus.SUCCEEDED:
            status.state, status.failure = JobStatus.FAILED, reason

    def mark_committed(self) -> None:
        assert self.final_state
        self.final_state.committed = True

    def mark_ended(self) -> None:
        """Make the final state visible to clients."""
        assert self.final_state
        self.final_state.status.finished_ms = get_wall_time_ms()
        self.ended.set()
        self.notify_watchers()

    def notify_watchers(self) -> None:
        self.changed.set()
        self.changed = asyncio.Event()

    def replay_journal(self) -> list[RecoveredAttempt]:
        """Load the log, counters and attempts from before a restart, and return the attempts.

        An attempt that was running is recorded as killed. Its worker may still reclaim it, also
        after further restarts.
        """
        recovered, interrupted = [], []
        with self._journal.database.read_transaction() as db:
            self.log = JobLog(history.list_events(db, self.id))
            last_activity_ms = history.get_last_activity_ms(db, self.id)
            for row, result in history.iter_attempts(db, self.id):
                schema = result.manifest.schema if result else None
                recovered.append(row.to_recovered_attempt()._replace(schema=schema))
                if row.state == AttemptReport.RUNNING:
                    interrupted.append((row, result))
                else:
                    self._count_attempt(row, result)
        killed = [
            (
                row._replace(
                    state=AttemptReport.KILLED, note=INTERRUPTED_NOTE, finished_ms=last_activity_ms
                ),
                result,
            )
            for row, result in interrupted
        ]
        for row, result in killed:
            self._count_attempt(row, result)
        self._journal.add_attempts(killed)
        return recovered

    def update_wait_reason(self, reason: str) -> None:
        """Set why the job is blocked ("" if it is not). Log a `reason` that lasts some ticks."""
        self._ticks_waited = self._ticks_waited + 1 if reason else 0
        self._wait_reason = reason
        if self._ticks_waited >= TICKS_BEFORE_WAIT_NOTICE:
            self.log_event(JobEvent(notice=f"{self.id} is waiting for {reason}"))

    def record_tick(self, blocked_reason: str) -> None:
        """Update the profile and the bottleneck. `blocked_reason` is set if nothing can run."""
        if self.state_machine and not self.final_state:
            self._profile.record_tick(self.state_machine, blocked_reason, time.monotonic())
            self._update_bottleneck()

    def _update_bottleneck(self) -> None:
        if self.state_machine and self._profile.total_seconds >= MIN_SLOW_SECONDS:
            bottleneck = JobDiagnosis(
                self.spec,
                self.state_machine,
                self._profile,
                self.map_inputs.get_splits,
                self._progress.values(),
            ).find_bottleneck()
            bottleneck.summary = self.redactor.redact_text(bottleneck.summary)
            self._status.bottleneck.CopyFrom(bottleneck)

    async def wait_until_scheduled(self) -> None:
        """Wait until the scheduler has the job. It would ignore earlier events about it."""
        while not (self.state_machine or self.final_state):
            await self.changed.wait()

    async def wait_until_attempts_stop(self) -> None:
        """Wait until no killed attempt of this job occupies a slot."""
        prefix = f"attempt{self.id.removeprefix('job')}_"
        while self.state_machine and any(
            a.startswith(prefix) for a in self.state_machine.pool.stopping_attempt_ids
        ):
            await self.changed.wait()

    def build_launch(self, attempt: AttemptSnapshot, map_count: int) -> LaunchAttempt:
        """Mark the job as running, and return the message that starts `attempt` on its worker."""
        self._status.state = JobStatus.RUNNING
        self.update_wait_reason("")
        self.notify_watchers()
        launch = LaunchAttempt(
            attempt_id=attempt.id,
            staging_uri=self.committer.get_staging_uri(attempt.id),
            splits=self.map_inputs.get_splits(attempt.task_number) if attempt.is_map else (),
            map_tasks=map_count,
            split_count=self.map_inputs.split_count,
            schema_summary=self.state_machine.output_schema.encoded_summary
            if self.state_machine
            else b"",
        )
        assert self.state_machine
        phase = self.state_machine.maps if attempt.is_map else self.state_machine.reduces
        task = phase.tasks[attempt.task_number]
        is_last = task.failure_count + len(task.running_attempts) >= phase.policy.max_attempts
        self.crashes.complete_launch(launch, is_last)
        return launch

    def build_replays(self) -> StoredReplays:
        return self.crashes.build_replays(self.redactor.redact_for_replay(self.spec))

    def record_attempt_start(self, attempt: AttemptSnapshot) -> AttemptRecord:
        """Return the journal record of a launched or reclaimed `attempt`."""
        row = AttemptRow.from_snapshot(attempt)
        self._counters.discard(row)  # A reclaimed attempt was counted as killed.
        return row, None

    def record_progress(self, progress: Progress) -> None:
        self._progress[progress.attempt_id] = progress
        if self._profile.tails:
            attempt_id = AttemptId.parse(progress.attempt_id)
            self._profile.record_report(TaskKey(attempt_id.is_map, attempt_id.task), progress)
        self.notify_watchers()

    def record_attempt_end(
        self, attempt: AttemptSnapshot, result: AttemptResult | None
    ) -> AttemptRecord:
        """Log and count the ended `attempt` and its `result`, and return its journal record."""
        row, progress = AttemptRow.from_snapshot(attempt), self._progress.pop(attempt.id, None)
        if result:
            for warning in result.warnings:
                self.log_event(JobEvent(warning=warning))
            if row.state == AttemptReport.FAILED:
                self._last_failure = build_failure_event(row.to_report(result))
                self.log_event(self._last_failure)
        stored = result or (build_partial_result(progress) if progress else None)
        stored = stored and self._trim_result(stored, row)
        self._count_attempt(row, stored)
        # A killed attempt is recorded with its last progress, and again with its late result.
        if stored and (not result or row.state != AttemptReport.KILLED):
            is_success = row.state == AttemptReport.SUCCEEDED
            self._profile.record_result(
                TaskKey(row.is_map, row.task), stored, is_success=is_success
            )
        self.notify_watchers()
        return row, stored

    def _trim_result(self, result: AttemptResult, row: AttemptRow) -> AttemptResult:
        """Return the fields of `result` that the history stores, within the job's stderr limit."""
        stderr = result.stderr
        limit = STDERR_TAIL_BYTES if row.state == AttemptReport.FAILED else SHORT_TAIL_BYTES
        if self._stderr_bytes > MAX_FULL_STDERR_BYTES and len(stderr) > limit:
            stderr = TRUNCATION_NOTICE + stderr[-limit:]
        return AttemptResult(
            counters=result.counters,
            stderr=stderr,
            status=result.status,
            failure=result.failure if result.HasField("failure") else None,
            heavy_keys=result.heavy_keys,
            usage=result.usage if result.HasField("usage") else None,
            manifest=result.manifest if result.HasField("manifest") else None,
        )

    def _count_attempt(self, row: AttemptRow, result: AttemptResult | None) -> None:
        """Add the ended attempt in `row` to the counters, the manifests and the history's size."""
        self._status.state = JobStatus.RUNNING
        if result:
            self.history_bytes += result.ByteSize()
            self._stderr_bytes += len(result.stderr)
            if result.failure.crash.role:
                self.crashes.record_crash(row.id, result.failure.crash)
            if row.state == AttemptReport.SUCCEEDED and result.HasField("manifest"):
                self._manifests[str(row.id)] = result.manifest.SerializeToString()
        self._counters.record_attempt(row, result)
        if self._counters.overflowed:
            self.log_event(JobEvent(warning=f"Only the first {MAX_COUNTERS:,} counters are kept."))

    def log_event(self, event: JobEvent, *, ignore_limit: bool = False) -> None:
        """Add `event` to the job's log and to the journal, unless the log rejects it."""
        if self.log.add(event, ignore_limit=ignore_limit):
            self.history_bytes += event.ByteSize()
            self._journal.add_event(self.id, event)
            self.notify_watchers()

    def set_priority(self, priority: Priority.ValueType) -> None:
        self._status.priority = priority
        self.notify_watchers()

    def set_final_state(self, command: FinishJob) -> JobFinalState:
        """Fix the status, counters and manifests with which `command` ends the job."""
        if command.state == JobStatus.FAILED and self._last_failure.HasField("failed_attempt"):
            self.log_event(self._last_failure, ignore_limit=True)
        self._update_bottleneck()
        if command.state == JobStatus.FAILED:
            self._status.ClearField("bottleneck")
        status = self.get_status()
        status.state, status.waiting_for = command.state, ""
        status.failure, status.failed_attempt_id = command.failure, command.failed_attempt_id
        if command.state == JobStatus.SUCCEEDED:
            status.maps.fraction = 1.0  # Even if there were none, or one was about to rerun.
        self.final_state = JobFinalState(
            status=status,
            counters=self.get_counters(),
            successful_attempt_ids=command.successful_attempt_ids,
        )
        has_schema = False
        for attempt_id in self._manifests.keys() & command.successful_attempt_ids:
            manifest = self.final_state.manifests[attempt_id]
            manifest.ParseFromString(self._manifests[attempt_id])
            if has_schema or not manifest.schema.fingerprint:  # All attempts wrote one schema.
                manifest.ClearField("schema")
            has_schema |= manifest.HasField("schema")
        if self.crashes and (reason := explain_excessive_skipping(self.final_state.counters)):
            self.mark_failed(reason)
        self.finished.set()
        return self.final_state

    def build_commit_manifests(self) -> dict[str, Manifest]:
        """Return the manifest of each successful attempt in the final state, in commit order."""
        assert self.final_state
        reported = self.final_state.manifests
        return {
            attempt_id: reported[attempt_id]
            if attempt_id in reported
            else self._infer_manifest(AttemptId.parse(attempt_id))
            for attempt_id in self.final_state.successful_attempt_ids
        }

    def _infer_manifest(self, attempt_id: AttemptId) -> Manifest:
        """Return the parts that an attempt must have written. Version 0.1.0 reported no files."""
        output = self.spec.output
        if output.lazy or output.format == Output.NULL or (attempt_id.is_map and self.spec.reduces):
            return Manifest()
        task = attempt_id.task
        numbers = (
            [s.number for s in self.map_inputs.get_splits(task)] if attempt_id.is_map else [task]
        )
        return Manifest(
            files=[Manifest.File(path=format_part_name(n, output).encode()) for n in numbers]
        )

    def list_running_attempts(self) -> list[AttemptRecord]:
        """Return a record of each running attempt, with its latest progress as its result."""
        attempts = self.state_machine.running_attempts if self.state_machine else []
        reports = (self._progress.get(attempt.id) for attempt in attempts)
        return [
            (
                AttemptRow.from_snapshot(attempt.take_snapshot()),
                progress and build_partial_result(progress),
            )
            for attempt, progress in zip(attempts, reports, strict=True)
        ]

    def get_status(self) -> JobStatus:
        """Return the current status, which shows the final state only once the job has ended."""
        status = JobStatus()
        if self.final_state and self.ended.is_set():
            status.CopyFrom(self.final_state.status)
            return status
        status.CopyFrom(self._status)
        status.waiting_for = self._wait_reason
        if self.state_machine:
            self._fill_phase_status(status.maps, self.state_machine.maps, is_map=True)
            self._fill_phase_status(status.reduces, self.state_machine.reduces, is_map=False)
        return status

    def _fill_phase_status(self, status: PhaseStatus, phase: Phase, *, is_map: bool) -> None:
        status.fraction = phase.fraction
        status.tasks = len(phase.tasks)
        status.finished_tasks = phase.successful_count
        status.running_attempts = len(phase.running_attempts)
        status.failed_attempts = self._counters.get_attempt_count(is_map, "Failed")
        status.killed_attempts = self._counters.get_attempt_count(is_map, "Killed")

    def get_counters(self) -> list[Counter]:
        """Return the totals of the successful attempts, plus one running attempt per other task."""
        if self.final_state:
            return list(self.final_state.counters)
        attempts = self.state_machine.running_attempts if self.state_machine else []
        oldest_attempts = {
            attempt.task: attempt
            for attempt in reversed(attempts)
            if not attempt.task.successful_attempt
        }
        reports = filter(
            None, (self._progress.get(attempt.id) for attempt in oldest_attempts.values())
        )
        return self._counters.get_counters(
            counter for report in reports for counter in report.counters
        )

    def build_report(self) -> JobReport:
        """Return the spec and the counters. The journal stores the status and events separately."""
        report = JobReport(spec=self.redacted_spec, counters=self.get_counters())
        for file in report.spec.files:
            if file.HasField("stored"):
                file.stored.ClearField("blocks")
        return report
