"""A job's counters: sums and peaks over its successful attempts, and counts of its attempts."""

from array import array
from collections import Counter as Multiset
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from ...common.counter_names import (
    FRAMEWORK_GROUP,
    JOB_GROUP,
    MAP_PEAK_MEMORY,
    REDUCE_PEAK_MEMORY,
    build_counter,
    get_counter_value,
)
from ...protos.generated.jobtracker_pb2 import AttemptReport
from ...protos.generated.task_pb2 import AttemptResult, Counter
from ..journal.journal import AttemptRow

MAX_COUNTERS = 100_000
# The job's value of these is the maximum, which includes attempts whose output was lost later.
PEAK_COUNTERS = {(FRAMEWORK_GROUP, MAP_PEAK_MEMORY), (FRAMEWORK_GROUP, REDUCE_PEAK_MEMORY)}

CounterKey = tuple[str, str]


class _Contribution(NamedTuple):
    """What one attempt adds to the totals. It is compact, as there may be a million."""

    names: tuple[CounterKey, ...]
    values: Sequence[int]


class CounterAggregator:
    """Running totals, with each attempt's contribution, so that a lost output can be subtracted."""

    def __init__(self) -> None:
        self.overflowed = False
        self._totals: Multiset[CounterKey] = Multiset()
        self._contributions: dict[tuple[bool, int, int], _Contribution] = {}
        self._interned: dict[tuple[CounterKey, ...], tuple[CounterKey, ...]] = {}

    def record_attempt(self, row: AttemptRow, result: AttemptResult | None) -> None:
        """Count the ended attempt in `row` and its `result`, replacing its earlier contribution."""
        key = (row.is_map, row.task, row.number)
        self.discard(row)
        increments = _build_job_counters(row)
        if result and row.state == AttemptReport.SUCCEEDED:
            for name, value in _iter_counter_values(result.counters):
                if name in PEAK_COUNTERS:
                    self._totals[name] = max(self._totals[name], value)
                elif len(self._totals) + len(increments) < MAX_COUNTERS or name in self._totals:
                    increments[name] = increments.get(name, 0) + value
                else:
                    self.overflowed = True
        self._totals.update(increments)
        names = tuple(increments)
        names = self._interned.setdefault(names, names)
        self._contributions[key] = _Contribution(names, _compact_values(increments.values()))

    def discard(self, row: AttemptRow) -> None:
        """Subtract whatever the attempt in `row` has added to the totals."""
        if old := self._contributions.pop((row.is_map, row.task, row.number), None):
            for name, value in zip(old.names, old.values, strict=True):
                self._totals[name] -= value

    def get_attempt_count(self, is_map: bool, state_name: str) -> int:
        """Return the number of map or reduce attempts with `state_name`, "Failed" or "Killed"."""
        return self._totals[JOB_GROUP, f"{state_name} {_get_task_type(is_map)} tasks"]

    def get_counters(self, running: Iterable[Counter] = ()) -> list[Counter]:
        """Return the sorted totals, plus the counters of `running` attempts."""
        totals = self._totals.copy()
        for name, value in _iter_counter_values(running):
            totals[name] = (
                max(totals[name], value) if name in PEAK_COUNTERS else totals[name] + value
            )
        return [
            build_counter(group, name, value) for (group, name), value in sorted(totals.items())
        ]


def _build_job_counters(row: AttemptRow) -> dict[CounterKey, int]:
    """Return the increments of Hadoop's job counters for the attempt in `row`."""
    kind = _get_task_type(row.is_map)
    increments = {
        f"Launched {kind} tasks": 1,
        f"Total time spent by all {kind} tasks (ms)": max(0, row.finished_ms - row.started_ms),
    }
    if row.state != AttemptReport.SUCCEEDED:
        increments[f"{AttemptReport.State.Name(row.state).title()} {kind} tasks"] = 1
    if row.local:
        increments["Data-local map tasks"] = 1
    return {(JOB_GROUP, name): value for name, value in increments.items()}


def _get_task_type(is_map: bool) -> str:
    return "map" if is_map else "reduce"


def _iter_counter_values(counters: Iterable[Counter]) -> Iterable[tuple[CounterKey, int]]:
    return (((counter.group, counter.name), get_counter_value(counter)) for counter in counters)


def _compact_values(values: Collection[int]) -> Sequence[int]:
    """Return `values` as an array of 64-bit integers, or as a tuple if one overflows."""
    try:
        return array("q", values)
    except OverflowError:
        return tuple(values)
