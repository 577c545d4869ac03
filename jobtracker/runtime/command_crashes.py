"""Where each task's command last crashed: for the task's next attempt, and for a replay."""

from collections.abc import Sequence

from ...common import counter_names
from ...common.conf import keys
from ...common.ids import AttemptId
from ...protos.generated.job_pb2 import JobSpec
from ...protos.generated.journal_pb2 import StoredReplays
from ...protos.generated.task_pb2 import CommandCrash, Counter, LaunchAttempt
from ..submission.map_inputs import MapInputs

MAX_REPLAYABLE_TASKS = 200  # Of one job: those that failed last.


class CommandCrashes:
    """The latest crash of each task of the job whose map tasks read `map_inputs`."""

    def __init__(self, map_inputs: MapInputs) -> None:
        self._map_inputs = map_inputs
        # By `is_map` and task number, in order of time.
        self._crashes: dict[tuple[bool, int], tuple[AttemptId, CommandCrash]] = {}

    def __bool__(self) -> bool:
        return bool(self._crashes)

    def record_crash(self, attempt_id: AttemptId, crash: CommandCrash) -> None:
        copy = CommandCrash()  # The original would keep its whole result in memory.
        copy.CopyFrom(crash)
        key = attempt_id.is_map, attempt_id.task
        self._crashes.pop(key, None)
        self._crashes[key] = attempt_id, copy

    def complete_launch(self, launch: LaunchAttempt, is_last: bool) -> None:
        """Add to `launch` what its attempt needs in order to find a bad record."""
        attempt_id = AttemptId.parse(launch.attempt_id)
        launch.is_last = is_last
        if previous := self._crashes.get((attempt_id.is_map, attempt_id.task)):
            launch.previous_crash.CopyFrom(previous[1])
        if attempt_id.is_map and (previous or is_last):  # A line number counts from the start.
            del launch.splits[:]
            launch.splits.extend(self._map_inputs.get_splits(attempt_id.task, from_start=True))

    def build_replays(self, spec: JobSpec) -> StoredReplays:
        """Return a replay of each crashed task, for the job with the redacted `spec`."""
        replays = StoredReplays(spec=spec)
        for attempt_id, crash in [*self._crashes.values()][-MAX_REPLAYABLE_TASKS:]:
            splits = self._map_inputs.get_splits(attempt_id.task) if attempt_id.is_map else []
            first_number = 0 if spec.input.sample_records else crash.task  # To count the sample.
            launch = LaunchAttempt(
                attempt_id=str(attempt_id),
                splits=[split for split in splits if first_number <= split.number <= crash.task],
            )
            replays.tasks.add(launch=launch, crash=crash)
        return replays


def explain_excessive_skipping(counters: Sequence[Counter]) -> str:
    """Return why a job with `counters` must fail although its tasks succeeded, or "".

    A task cannot tell a small split of bad records from a mapper that always crashes. The job can.
    """
    values = {c.name: c.value for c in counters if c.group == counter_names.FRAMEWORK_GROUP}
    skipped_count = values.get(counter_names.MAP_SKIPPED_RECORDS, 0)
    input_count = values.get(counter_names.MAP_INPUT_RECORDS, 0)
    has_output = values.get(counter_names.MAP_OUTPUT_RECORDS, 0) > 0
    if skipped_count and skipped_count * (1 if has_output else 2) >= input_count:
        return (
            f"The mapper crashed on {skipped_count:,} of {input_count:,} input records, so it is "
            f"at fault, and {keys.MAP_SKIP_MAX_RECORDS} does not apply."
        )
    return ""
