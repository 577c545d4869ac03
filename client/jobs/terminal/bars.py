"""The text of a progress bar, and the estimate of a phase's rate. Nothing here does I/O."""

from collections import deque
from typing import NamedTuple

from ....protos.generated.jobtracker_pb2 import PhaseStatus
from .units import format_bytes, format_duration

WINDOW_SECONDS = 10
MIN_WINDOW_SECONDS = 0.5
MIN_BAR_COLUMNS, MAX_BAR_COLUMNS = 8, 40
FETCH_FRACTION = 1 / 3  # Of a reducer's progress, as in Hadoop.


class RateEstimator:
    """The rate of a phase's progress over about the last WINDOW_SECONDS."""

    def __init__(self) -> None:
        self._samples: deque[tuple[float, float]] = deque()  # Time and fraction.

    def estimate_rate(self, fraction: float, now: float) -> float:
        """Record `fraction` at `now`, and return the fraction per second, or 0 if it is unknown."""
        samples = self._samples
        if samples and fraction < samples[0][1]:  # Attempts have started again.
            samples.clear()
        samples.append((now, fraction))
        # The window reaches back to the last change, for a phase that advances in rare steps.
        while (
            len(samples) > 2 and now - samples[1][0] > WINDOW_SECONDS and samples[1][1] < fraction
        ):
            samples.popleft()
        start_time, start_fraction = samples[0]
        if now - start_time < MIN_WINDOW_SECONDS:
            return 0.0
        return (fraction - start_fraction) / (now - start_time)


class Bar(NamedTuple):
    """One phase. `rate` is in fractions per second, and `total_bytes` is 0 if it is unknown."""

    label: str
    phase: PhaseStatus
    fraction: float
    rate: float = 0.0
    total_bytes: int = 0


def compute_reduced_fraction(phase: PhaseStatus) -> float:
    """Return the fraction of their input that the reducers have consumed, without the fetch."""
    running_count = min(phase.running_attempts, phase.tasks - phase.finished_tasks)
    partial = phase.fraction * phase.tasks - phase.finished_tasks - running_count * FETCH_FRACTION
    return min(1.0, (phase.finished_tasks + max(0.0, partial) / (1 - FETCH_FRACTION)) / phase.tasks)


def format_bars(bars: list[Bar], width: int) -> list[str]:
    """Return an aligned line of at most `width` characters for each of `bars`.

    As `width` shrinks, the task counts are omitted, then the bars themselves, then the rates.
    """
    counts = [f"{bar.phase.finished_tasks}/{bar.phase.tasks} tasks" for bar in bars]
    count_width = max(len(f"{bar.phase.tasks}/{bar.phase.tasks} tasks") for bar in bars)
    return [
        _format_bar(bar, count.rjust(count_width), width)[:width].rstrip()
        for bar, count in zip(bars, counts, strict=True)
    ]


def _format_bar(bar: Bar, task_count: str, width: int) -> str:
    rate = time_left = ""
    if bar.rate > 0 and bar.fraction < 1:
        rate = f"{format_bytes(bar.rate * bar.total_bytes)}/s" if bar.total_bytes else ""
        time_left = f"{format_duration(max(1, (1 - bar.fraction) / bar.rate))} left"
    label, percent = f"{bar.label:<6}", f"{int(bar.fraction * 100):>3}%"
    figures = f"{percent}  {rate:>8}  {time_left:>12}"
    for suffix in (f"{figures}  {task_count}", figures):
        columns = min(MAX_BAR_COLUMNS, width - len(f"{label} [] {suffix}"))
        if columns >= MIN_BAR_COLUMNS:
            return f"{label} [{'#' * int(bar.fraction * columns):.<{columns}}] {suffix}"
    if len(f"{label} {figures}") <= width:
        return f"{label} {figures}"
    return f"{label} {percent} {time_left}"
