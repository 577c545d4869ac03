"""The layout of a job's timeline and partition charts. x and widths are percentages."""

import heapq
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ...common.ids import AttemptId
from ...protos.generated.jobtracker_pb2 import PartitionList, Timeline

MAX_FULL_HEIGHT_LANES = 24  # With more lanes, each is drawn at a reduced height.
TICK_SECONDS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 1800, 3600)
MAX_TICKS = 8
MIN_BAR_WIDTH = 0.25
MAX_PARTITIONS_SHOWN = 8
SKEW_RATIO = 2
MIN_SKEW_BYTES = 64 << 10  # A smaller partition does not delay a job.


class PositionedBar(NamedTuple):
    """A timeline bar, with its lane and horizontal extent."""

    bar: Timeline.Bar
    lane: int
    x: float
    width: float

    @property
    def label(self) -> str:
        """The task number, which identifies the attempts of one task, if the bar can fit it."""
        task = str(AttemptId.parse(self.bar.attempt_id).task)
        return task if self.bar.attempts == 1 and self.width > 1.5 + len(task) else ""

    @property
    def is_retry(self) -> bool:
        return not self.bar.speculative and self.bar.ordinal > 1


class WorkerRow(NamedTuple):
    """The bars of one worker, in as many lanes as their overlap requires."""

    worker: str
    lanes: int
    bars: list[PositionedBar]


class TimelineChart(NamedTuple):
    """The input of timeline.html."""

    rows: list[WorkerRow]
    ticks: list[tuple[float, int]]  # x, and milliseconds since the first attempt began.
    has_full_height_lanes: bool
    is_merged: bool
    omitted_worker_count: int


def lay_out_timeline(timeline: Timeline) -> TimelineChart:
    """Return the positions of the bars in `timeline`, and the ticks of its time axis."""
    bars = [bar for row in timeline.rows for bar in row.bars]
    # The axis starts at the first attempt, so that a long queue time does not compress the bars.
    start_ms = min((bar.started_ms for bar in bars), default=0)
    span_ms = max(1, max((bar.finished_ms for bar in bars), default=0) - start_ms)
    rows = [_lay_out_row(row, start_ms, span_ms) for row in timeline.rows if row.bars]
    rows.sort(key=lambda row: (len(row.worker), row.worker))
    ticks = [
        (100 * ms / span_ms, ms)
        for ms in range(0, int(span_ms * 0.95) + 1, _choose_tick_interval(span_ms))
    ]
    has_full_height_lanes = sum(row.lanes for row in rows) <= MAX_FULL_HEIGHT_LANES
    is_merged = any(bar.attempts > 1 for bar in bars)
    return TimelineChart(
        rows, ticks, has_full_height_lanes, is_merged, timeline.omitted_worker_count
    )


def _lay_out_row(row: Timeline.Row, start_ms: int, span_ms: int) -> WorkerRow:
    is_merged = any(bar.attempts > 1 for bar in row.bars)
    lanes = list((_assign_lanes_by_kind if is_merged else _assign_first_free_lanes)(row.bars))
    positioned = []
    for bar, lane in zip(row.bars, lanes, strict=True):
        width = max(MIN_BAR_WIDTH, 100 * (bar.finished_ms - bar.started_ms) / span_ms)
        x = min(100 * (bar.started_ms - start_ms) / span_ms, 100 - width)
        positioned.append(PositionedBar(bar, lane, round(x, 3), round(width, 3)))
    return WorkerRow(row.worker, max(lanes) + 1, positioned)


def _assign_first_free_lanes(bars: Sequence[Timeline.Bar]) -> Iterator[int]:
    """Yield the lowest free lane for each of `bars`, which are sorted by start time."""
    busy_lanes: list[tuple[int, int]] = []  # A heap of (finish time, lane).
    free_lanes: list[int] = []
    for bar in bars:
        while busy_lanes and busy_lanes[0][0] <= bar.started_ms:
            heapq.heappush(free_lanes, heapq.heappop(busy_lanes)[1])
        lane = heapq.heappop(free_lanes) if free_lanes else len(busy_lanes)
        heapq.heappush(busy_lanes, (bar.finished_ms, lane))
        yield lane


def _assign_lanes_by_kind(bars: Sequence[Timeline.Bar]) -> Iterator[int]:
    """Yield a lane for each of `bars`, by task type, state and speculation.

    Merged bars always overlap slightly, so first-free lanes would show gaps in continuous work.
    """
    lanes: dict[object, int] = {}
    for bar in bars:
        yield lanes.setdefault((bar.is_map, bar.state, bar.speculative), len(lanes))


def _choose_tick_interval(span_ms: int) -> int:
    """Return the milliseconds between ticks that gives at most MAX_TICKS over `span_ms`."""
    steps = (round(seconds * 1000) for seconds in TICK_SECONDS)
    whole_hours = (span_ms // (MAX_TICKS * 3_600_000) + 1) * 3_600_000
    return next((step for step in steps if span_ms <= step * MAX_TICKS), whole_hours)


class PartitionChart(NamedTuple):
    """The input of partitions.html."""

    partitions: Sequence[PartitionList.Partition]
    largest_partitions: list[PartitionList.Partition]
    total_bytes: int
    mean_other_bytes: float  # The mean of all but the largest.

    @property
    def largest(self) -> PartitionList.Partition:
        return self.largest_partitions[0]

    @property
    def is_skewed(self) -> bool:
        threshold = max(MIN_SKEW_BYTES, SKEW_RATIO * self.mean_other_bytes)
        return len(self.partitions) > 1 and self.largest.size_bytes >= threshold


def build_partition_chart(partitions: Sequence[PartitionList.Partition]) -> PartitionChart | None:
    """Return the chart of `partitions`, or None if they are all empty."""
    total_bytes = sum(partition.size_bytes for partition in partitions)
    if not total_bytes:
        return None
    largest_partitions = heapq.nlargest(
        MAX_PARTITIONS_SHOWN, partitions, lambda partition: partition.size_bytes
    )
    mean_other_bytes = (total_bytes - largest_partitions[0].size_bytes) / max(
        1, len(partitions) - 1
    )
    return PartitionChart(partitions, largest_partitions, total_bytes, mean_other_bytes)
