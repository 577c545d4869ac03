"""After a task's last attempt: names the record that made it fail, and retains its stdin."""

import logging

from ...common.conf import keys
from ...protos.generated.task_pb2 import BadRecord, CommandCrash, Failure, LaunchAttempt
from ..errors import TaskFailure
from ..local_storage.retained_inputs import RetainedInputStore
from ..streaming.diagnostics import TIMEOUT_SIGNATURE
from ..system import process_tree
from ..system.usage_meter import UsageMeter
from ..task.context import AttemptContext, JobContext
from .command_input import CommandInput, GroupedInput, MapperInput
from .probes import ProbeRunner, build_crash, create_silent_attempt
from .search import Cause, Finding, RecordSearch

log = logging.getLogger(__name__)

# No probe starts after the longer of these: a fixed time, and a multiple of the attempt's own.
MIN_SEARCH_SECONDS, SEARCH_DURATION_FACTOR = 30, 3
LOOKAHEAD_BYTES = 1 << 20  # Spooled beyond what the command had read, to have records to compare.
MAX_RETAINED_SPLIT_BYTES = 256 << 20  # A replay reads a larger split from the job's input.
NOTES = {
    Cause.EVERY_RECORD: (
        "No single {unit} is the cause: the {role} fails on every {unit} that was tried."
    ),
    Cause.RANGE: "The {role} is too slow to narrow this down further.",
    Cause.BEFORE_INPUT: "The {role} failed before it read any input.",
    Cause.NO_INPUT: "No {unit} is the cause: the {role} fails in the same way with no input.",
    Cause.POSITION: (
        "No single {unit} is the cause: the {role} fails at the same point with other {unit}s."
    ),
    Cause.NONDETERMINISTIC: (
        "No {unit} is the cause: the {role} does not always fail in the same way on the same input."
    ),
}
NOT_SEARCHED_NOTE = (
    "The {role} had read this much when it failed, and no {unit} need be the cause. To let it be "
    f"rerun in search of one, set {keys.LOCATE_BAD_RECORD}=true."
)


def explain_failure(
    job: JobContext,
    launch: LaunchAttempt,
    error: TaskFailure,
    failure: Failure,
    attempt_seconds: float,
    worker_address: str,
    meter: UsageMeter,
) -> None:
    """Add the bad record and the retained stdin's address to `failure`, the report of `error`.

    This never raises: the attempt's own failure matters more than its explanation.
    """
    process_tree.reap_orphans()
    crash = failure.crash
    store = RetainedInputStore(job.layout)
    retained_bytes = job.connection.properties.get_int(keys.RETAINED_INPUT_BYTES)
    try:
        source = _spool_input(create_silent_attempt(job, launch, meter), error, retained_bytes)
        # A retry that skips records has already searched.
        if crash.signature and not (crash.skipped_offsets or failure.HasField("bad_record")):
            failure.bad_record.CopyFrom(_find_record(job, launch, source, crash, attempt_seconds))
        if source.spool.is_complete and source.spool.byte_count <= retained_bytes:
            store.add_input(launch.attempt_id, source.spool.path, retained_bytes)
            crash.stdin_address = worker_address
    except Exception:
        log.exception("Cannot search the input of %s", launch.attempt_id)


def _spool_input(attempt: AttemptContext, error: TaskFailure, retained_bytes: int) -> CommandInput:
    """Spool what the command of `error` had read, and all of its stdin if that can be retained."""
    assert error.crash
    needed_bytes = error.crash.consumed_bytes + LOOKAHEAD_BYTES
    if error.crash.role == "mapper":
        split = next(split for split in attempt.input.splits if split.number == error.crash.task)
        max_bytes = max(needed_bytes, min(retained_bytes, MAX_RETAINED_SPLIT_BYTES))
        return MapperInput(attempt, split, max_bytes)
    assert error.reread_input
    batches = error.reread_input(attempt)
    return GroupedInput(attempt, error.crash.role, batches, max(needed_bytes, retained_bytes))


def _find_record(
    job: JobContext,
    launch: LaunchAttempt,
    source: CommandInput,
    crash: CommandCrash,
    attempt_seconds: float,
) -> BadRecord:
    spool, previous = source.spool, launch.previous_crash
    stop = spool.count_records_before(crash.consumed_bytes)
    if not stop:
        return describe_finding(source, Finding(Cause.BEFORE_INPUT))
    policy = job.spec.bad_records
    retries = job.spec.reduce_retries if source.role == "reducer" else job.spec.map_retries
    # A limit of one attempt is how a job says that its commands must never run twice.
    if not (policy.locate if policy.HasField("locate") else retries.max_attempts > 1):
        return describe_finding(source, Finding(Cause.RANGE, 0, stop), NOT_SEARCHED_NOTE)
    # Each probe that reproduces a hang takes the whole task timeout.
    factor = 1 if crash.signature == TIMEOUT_SIGNATURE else SEARCH_DURATION_FACTOR
    timeout_seconds = max(MIN_SEARCH_SECONDS, factor * attempt_seconds)
    # A probe that does not crash may run for far longer than the attempt did.
    probes = ProbeRunner(job, launch, source, timeout_seconds, grace_seconds=attempt_seconds)
    finding = RecordSearch(probes.run_probe, spool.record_count, []).find_cause(
        build_crash(crash.signature, spool, crash.consumed_bytes, spool.byte_count),
        is_repeated=previous == crash,
    )
    return describe_finding(source, finding)


def describe_finding(source: CommandInput, finding: Finding, note: str = "") -> BadRecord:
    """Return the report of `finding` in `source`. `note` replaces the usual one for its cause."""
    is_mapper = isinstance(source, MapperInput)
    template = note or NOTES.get(finding.cause, "")
    report = BadRecord(
        note=template.format(role=source.role, unit="record" if is_mapper else "key")
    )
    if finding.cause is Cause.RANGE:
        report.kind = BadRecord.RANGE
        report.last.CopyFrom(source.describe_record(finding.stop - 1))
    elif finding.cause is Cause.RECORD:
        report.kind = BadRecord.RECORD if is_mapper else BadRecord.KEY
    if report.kind != BadRecord.NONE:
        report.first.CopyFrom(source.describe_record(finding.start))
    return report
