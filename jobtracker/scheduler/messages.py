"""The scheduler's input events and output commands.

Commands are executed in order. They carry ids and immutable values, so a later transition cannot
change a command that has already been emitted.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ...common.ids import AttemptId
from ...protos.generated import job_pb2, task_pb2, worker_pb2
from ...protos.generated.files_pb2 import Manifest
from ...protos.generated.jobtracker_pb2 import AttemptReport, JobStatus


class MapPlan(NamedTuple):
    """A map task's input size, and the hosts that store most of that input."""

    number: int
    size_bytes: int
    hosts: tuple[str, ...]
    cache_worker: str = ""  # The worker that has its output from an earlier job, if any.


class AttemptSnapshot(NamedTuple):
    """The values of a `tasks.Attempt` at the time of a command."""

    id: str
    job_id: str
    is_map: bool
    task_number: int
    worker: str
    state: AttemptReport.State.ValueType
    started_at: float
    finished_at: float
    ordinal: int
    is_speculative: bool
    is_data_local: bool
    fraction: float
    note: str
    fingerprint: int


class RecoveredAttempt(NamedTuple):
    """The journal's record of an attempt from before a restart. It may have been running."""

    id: AttemptId
    worker: str
    state: AttemptReport.State.ValueType
    fingerprint: int
    ordinal: int = 1
    age_seconds: float = 0.0  # Since it started.
    duration_seconds: float = 0.0
    schema: Manifest.Schema | None = None


@dataclass(slots=True)
class JobAdded:
    """A job was submitted, or was recovered from the journal."""

    job_id: str
    spec: job_pb2.JobSpec
    maps: Sequence[MapPlan]
    restart_count: int = 0  # Of the JobTracker, since the job was submitted.
    recovered: Sequence[RecoveredAttempt] = ()
    split_points: tuple[bytes, ...] | None = None  # If the journal has them.


@dataclass(slots=True)
class JobKilled:
    """A job must end as KILLED, unless it has already finished."""

    job_id: str
    reason: str


@dataclass(slots=True)
class AttemptKilled:
    """A client stops a running attempt. With a `result`, the attempt counts as failed."""

    job_id: str
    attempt_id: str
    note: str
    result: task_pb2.AttemptResult | None = None


@dataclass(slots=True)
class PriorityChanged:
    """A client changed a job's priority."""

    job_id: str
    priority: job_pb2.Priority.ValueType


@dataclass(slots=True)
class JobClosed:
    """A job's final state is journaled, so a restart would not need its workers' files."""

    job_id: str


@dataclass(slots=True)
class WorkerRegistered:
    """A worker opened a session. This replaces any earlier session of the same name."""

    registration: worker_pb2.TaskTrackerRegistration


@dataclass(slots=True)
class WorkerRecovered:
    """The journal lists a worker from before a restart, which has not registered since."""

    name: str
    host: str
    slot_count: int
    lost_at: float


@dataclass(slots=True)
class WorkerLost:
    """A worker's session ended."""

    worker: str


@dataclass(slots=True)
class AttemptProgressed:
    """A worker reported the progress of an attempt."""

    worker: str
    progress: task_pb2.Progress


@dataclass(slots=True)
class AttemptFinished:
    """A worker reported the result of an attempt. Reports may be duplicated or stale."""

    worker: str
    result: task_pb2.AttemptResult


@dataclass(slots=True)
class Tick:
    """Time has passed. Expected about twice a second while any job is in progress."""


Event = (
    JobAdded
    | JobKilled
    | AttemptKilled
    | PriorityChanged
    | JobClosed
    | WorkerRegistered
    | WorkerRecovered
    | WorkerLost
    | AttemptProgressed
    | AttemptFinished
    | Tick
)


class StartAttempt(NamedTuple):
    """Send `attempt` to its worker, and journal it as running."""

    attempt: AttemptSnapshot
    map_count: int  # How many outputs a reducer must collect.
    bounds: task_pb2.PartitionBounds | None = None  # A reducer's, if split points are sampled.


class RecordReclaimedAttempt(NamedTuple):
    """Journal that `attempt`, which a registering worker reported, is running."""

    attempt: AttemptSnapshot


class AnnounceMapOutputs(NamedTuple):
    """Send map completion events to `workers`. An output without an address is lost."""

    job_id: str
    workers: tuple[str, ...]
    outputs: tuple[task_pb2.MapOutput, ...]


class KillAttempt(NamedTuple):
    """Make `worker` stop an attempt."""

    worker: str
    attempt_id: str


class PurgeJob(NamedTuple):
    """Make `worker` delete a job's files."""

    worker: str
    job_id: str


class RecordAttemptEnd(NamedTuple):
    """Journal the end of `attempt`, without waiting: a lost record only costs a rerun."""

    attempt: AttemptSnapshot
    result: task_pb2.AttemptResult | None
    is_late_result: bool = False  # The attempt was already recorded as killed.


class RecordSplitPoints(NamedTuple):
    """Journal a job's split points, without waiting: a lost record only costs reruns."""

    job_id: str
    split_points: tuple[bytes, ...]


class LogWarning(NamedTuple):
    """Add a warning to a job's log."""

    job_id: str
    text: str


class FinishJob(NamedTuple):
    """Journal the final state, reply with JobClosed, and commit the output on success."""

    job_id: str
    state: JobStatus.State.ValueType
    successful_attempt_ids: tuple[str, ...] = ()
    failure: str = ""
    failed_attempt_id: str = ""


Command = (
    StartAttempt
    | AnnounceMapOutputs
    | KillAttempt
    | PurgeJob
    | RecordAttemptEnd
    | RecordReclaimedAttempt
    | RecordSplitPoints
    | LogWarning
    | FinishJob
)
