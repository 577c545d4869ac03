"""What bounded a slow job, concluded from its `TimeProfile`.

The candidates are waiting, the longest tail of each phase, and the rest of each phase. A tail is a
candidate only if the data explains it: the last task of any phase runs alone for a while. The
candidate with the most time is the bottleneck.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from operator import itemgetter

from ...common.ids import AttemptId
from ...formats.codecs import get_codec
from ...protos.generated.job_pb2 import JobSpec, Shuffle
from ...protos.generated.jobtracker_pb2 import Bottleneck
from ...protos.generated.task_pb2 import Progress, Split
from ..scheduler.job import JobStateMachine
from .time_profile import OTHER_JOBS, TaskKey, TaskTail, TimeProfile

MIN_SLOW_SECONDS = 3.0
OUTLIER_RATIO = 2  # Of a task's size or duration to the mean of the other tasks.
MIN_SKEWED_BYTES = 64 << 10
MIN_DIVISIBLE_BYTES = 1 << 20  # A smaller split is slow because of its program, not its size.
COMPRESSION_RATIO = 16  # A generous estimate, so that a compressed file counts as divisible.
MAX_KEY_CHARACTERS = 60

Candidate = tuple[float, Bottleneck]  # With the seconds that it accounts for.


class JobDiagnosis:
    """Diagnoses the job with `spec`. `get_splits` returns the splits of a map task."""

    def __init__(
        self,
        spec: JobSpec,
        job: JobStateMachine,
        profile: TimeProfile,
        get_splits: Callable[[int], list[Split]],
        running: Iterable[Progress],
    ) -> None:
        """`running` has the latest progress of each running attempt."""
        self._spec, self._job, self._profile, self._get_splits = spec, job, profile, get_splits
        self._program_times = {key: replace(time) for key, time in profile.program_times.items()}
        for progress in running:
            is_map = AttemptId.parse(progress.attempt_id).is_map
            self._program_times[is_map].add_usage(progress.usage)

    def find_bottleneck(self) -> Bottleneck:
        return max(self._iter_candidates(), key=itemgetter(0))[1]

    def _iter_candidates(self) -> Iterator[Candidate]:
        if self._profile.wait_seconds:
            yield self._explain_waiting()
        for is_map, totals in self._profile.phases.items():
            tails = [item for item in self._profile.tails.items() if item[0].is_map == is_map]
            work_seconds = totals.seconds
            if tails:
                task, tail = max(tails, key=lambda item: item[1].seconds)
                explain_tail = self._explain_map_tail if is_map else self._explain_reduce_tail
                if bottleneck := explain_tail(task, tail):
                    work_seconds -= tail.seconds
                    yield tail.seconds, bottleneck
            yield work_seconds, self._explain_work(is_map)

    def _explain_waiting(self) -> Candidate:
        waits = self._profile.wait_seconds
        reason, seconds = max(waits, key=waits.__getitem__), sum(waits.values())
        hint = ""
        if reason == OTHER_JOBS:
            hint = "Add workers, or raise mapreduce.job.priority."
        elif reason.startswith("the limit"):
            hint = "Raise the limit to use more slots."
        elif "mapreduce." in reason:
            hint = "Request less for each task, or add workers."
        summary = f"Waiting: tasks waited {self._format_share(seconds)}, mostly for {reason}."
        return seconds, Bottleneck(kind=Bottleneck.WAITING, summary=summary, hint=hint)

    def _explain_map_tail(self, task: TaskKey, tail: TaskTail) -> Bottleneck | None:
        """Blame the split of `task` if it took far longer than others, or could be divided."""
        if self._spec.input.sample_records:  # No setting divides a sample.
            return None
        splits = self._get_splits(task.number)
        ranges = [file_range for split in splits for file_range in split.ranges]
        if not ranges:
            return None
        largest = max(ranges, key=lambda file_range: file_range.length)
        is_compressed = bool(get_codec(largest.file.uri))
        is_divisible = (
            largest.length * (COMPRESSION_RATIO if is_compressed else 1) >= MIN_DIVISIBLE_BYTES
            and 2 * len(self._job.maps.tasks) <= self._job.pool.slots
        )
        if not is_divisible and not self._is_straggler(task, tail):
            return None
        if is_compressed and not self._spec.input.split_compressed:
            hint = "To divide it, add -D howdah.input.split.compressed=true."
        else:
            hint = "To divide it, raise mapreduce.job.maps, or store the input as more files."
        split = f"{largest.file.uri}:{largest.start}+{largest.length}"
        return Bottleneck(
            kind=Bottleneck.IDLE_SLOTS,
            summary=f"Idle slots behind one split: map task {task.number} ({split}) "
            f"{self._format_tail(tail)}{self._format_program_share(is_map=True)}.",
            hint=hint,
        )

    def _explain_reduce_tail(self, task: TaskKey, tail: TaskTail) -> Bottleneck | None:
        """Blame the heaviest key of `task`, or else its partition, if that is an outlier."""
        totals, key = self._profile.phases[False], tail.heavy_key
        if tail.shuffle_bytes < MIN_SKEWED_BYTES:
            return None
        is_finished = tail.active_ms > 0
        other_bytes = totals.shuffle_bytes - is_finished * tail.shuffle_bytes
        other_count = totals.attempt_count - is_finished
        if self._spec.reduces > 1 and (
            not other_count or tail.shuffle_bytes * other_count < OUTLIER_RATIO * other_bytes
        ):
            return None
        activity = f"reduce task {task.number}, which {self._format_tail(tail)}"
        # A sole reducer is slow with any keys, unless one key leaves nothing to divide.
        if key.fraction >= (1 / 3 if self._spec.reduces > 1 else 1 / 2):
            shuffle = self._spec.shuffle
            is_partial = bool(shuffle.partition_ranges) or shuffle.partitioner == Shuffle.BINARY
            text = key.key.decode(errors="backslashreplace")[:MAX_KEY_CHARACTERS]
            return Bottleneck(
                kind=Bottleneck.SKEWED_KEY,
                summary=f"One skewed key: the {'partitioning field' if is_partial else 'key'} "
                f'"{text}" is {key.fraction:.0%} of the input of {activity}.',
                hint="More reducers will not help. "
                + ("Partition by more fields" if is_partial else "Add a combiner")
                + ", or divide the key with a suffix.",
            )
        if self._spec.reduces == 1 and self._is_program_bound(is_map=False):
            return None
        return Bottleneck(
            kind=Bottleneck.IDLE_SLOTS,
            summary=f"Idle slots behind one partition: that of {activity}.",
            hint="No single key dominates it, so raise -numReduceTasks.",
        )

    def _is_straggler(self, task: TaskKey, tail: TaskTail) -> bool:
        totals = self._profile.phases[task.is_map]
        other_count = totals.attempt_count - (tail.active_ms > 0)
        other_ms = totals.active_ms - tail.active_ms
        duration_ms = max(tail.active_ms, 1000 * tail.seconds)
        return other_count > 0 and duration_ms * other_count > OUTLIER_RATIO * other_ms

    def _explain_work(self, is_map: bool) -> Bottleneck:
        time, name = self._program_times[is_map], "map" if is_map else "reduce"
        phase_time = (
            f"the {name} phase took {self._format_share(self._profile.phases[is_map].seconds)}"
        )
        if not self._is_program_bound(is_map=is_map):
            return Bottleneck(
                kind=Bottleneck.FRAMEWORK,
                summary=f"Howdah's own work: {phase_time}, mostly to start tasks and to read, "
                f"sort and write records{self._format_program_share(is_map=is_map)}.",
                hint="Emit less data, or add workers.",
            )
        if 4 * time.cpu_ms < time.program_ms:
            hint = "It mostly waited, on I/O, a timer or a busy machine."
        else:
            hint = "Profile the program, or add workers."
        if not is_map and 2 * self._spec.reduces <= self._job.pool.slots:
            hint += " Raise -numReduceTasks to use the idle slots."
        return Bottleneck(
            kind=Bottleneck.PROGRAM,
            summary=f"Your program: {phase_time}{self._format_program_share(is_map=is_map)}, "
            f"with {time.cpu_ms / 1000:,.1f} s of CPU time.",
            hint=hint,
        )

    def _is_program_bound(self, *, is_map: bool) -> bool:
        time = self._program_times[is_map]
        return 2 * time.program_ms > time.active_ms

    def _format_program_share(self, *, is_map: bool) -> str:
        """Return a clause with the programs' share of the time of a phase's attempts, or ""."""
        time = self._program_times[is_map]
        if not time.program_ms:
            return ""
        roles = ("mapper", "combiner") if is_map else ("reducer",)
        names = " and ".join(r for r in roles if getattr(self._spec, r).HasField("command"))
        return f"; the {names} took {time.program_ms / time.active_ms:.0%} of the tasks' time"

    def _format_tail(self, tail: TaskTail) -> str:
        idle_count = max(1, round(tail.idle_slot_seconds / tail.seconds))
        slots = "1 slot" if idle_count == 1 else f"{idle_count:,} slots"
        return f"left {slots} idle for {self._format_share(tail.seconds)}"

    def _format_share(self, seconds: float) -> str:
        return f"{seconds:,.0f} s of {self._profile.total_seconds:,.0f} s"
