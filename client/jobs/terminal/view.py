"""Follows a job, and shows its progress and its result to a person."""

import time
from typing import TextIO

from ....common import counter_names
from ....protos.generated import jobtracker_pb2 as wire
from ..counters import sort_counters
from ..job import FINAL_STATES, Job, format_attempt_failure
from .bars import Bar, RateEstimator, compute_reduced_fraction, format_bars
from .screen import Screen
from .summary import format_summary

MAX_LISTED_FAILURES = 5


class TerminalView:
    """Shows one job on `stream`. If `is_quiet`, it shows nothing unless the job fails."""

    def __init__(self, stream: TextIO, *, is_quiet: bool = False) -> None:
        self._screen = Screen(stream)
        self._is_quiet = is_quiet
        self._deferred_lines: list[str] = []
        self._failures: list[wire.AttemptReport] = []
        self._map_estimator, self._reduce_estimator = RateEstimator(), RateEstimator()
        self._shuffle_bytes: int | None = None

    def show_notice(self, text: str) -> None:
        if not self._is_quiet:
            self._screen.print_line(text)

    def show_job_state(self, text: str) -> None:
        self._screen.print_line(text)

    def show_warning(self, text: str) -> None:
        self._show_or_defer(f"WARN {text}")

    def show_error(self, text: str) -> None:
        """Show `text`, after the warnings that `is_quiet` has withheld."""
        for line in (*self._deferred_lines, text):
            self._screen.print_line(line)
        self._deferred_lines.clear()

    def show_submission(self, job: Job, submission: wire.SubmitResponse) -> None:
        self.show_notice(f"Tracking URL: {job.url}")

    def monitor_job(self, job: Job) -> wire.JobStatus:
        """Show `job` until it finishes, and return its final status."""
        try:
            for update in job.follow():
                for event in update.events:
                    self._show_event(event)
                if update.status.state not in FINAL_STATES and not self._is_quiet:
                    self._draw_bars(job, update.status)
        finally:
            self._screen.erase_lines()
        status = update.status
        counters = sort_counters(update.counters, has_reduces=status.reduces.tasks > 0)
        summary = "\n".join(format_summary(status, counters))
        if status.state == wire.JobStatus.SUCCEEDED:
            # These tasks' failures were tolerated, or did not recur.
            located = [attempt for attempt in self._failures if attempt.failure.bad_record.kind]
            for attempt in located[:MAX_LISTED_FAILURES]:
                self.show_notice(format_attempt_failure(attempt))
            self.show_notice(summary)
            return status
        if status.failed_attempt_id:
            self.show_error(format_attempt_failure(job.get_attempt(status.failed_attempt_id)))
        self.show_error(summary)
        return status

    def _show_or_defer(self, text: str) -> None:
        if self._is_quiet:
            self._deferred_lines.append(text)
        else:
            self._screen.print_line(text)

    def _show_event(self, event: wire.JobEvent) -> None:
        if event.warning:
            self.show_warning(event.warning)
        elif event.notice:
            self.show_notice(event.notice)
        elif event.HasField("failed_attempt"):
            self._show_failure(event.failed_attempt)

    def _show_failure(self, attempt: wire.AttemptReport) -> None:
        """Show one line for each new error. The full report follows when the job ends."""
        shown_errors = set(map(_summarize_failure, self._failures))
        self._failures.append(attempt)
        error = _summarize_failure(attempt)
        if error not in shown_errors and len(shown_errors) < MAX_LISTED_FAILURES:
            self.show_notice(f"{attempt.attempt_id} failed: {error}")

    def _draw_bars(self, job: Job, status: wire.JobStatus) -> None:
        if not (width := self._screen.get_drawable_width()):
            return
        maps, now = status.maps, time.monotonic()
        has_started = status.state == wire.JobStatus.RUNNING
        rate = self._map_estimator.estimate_rate(maps.fraction, now) if has_started else 0.0
        bars = [Bar("map", maps, maps.fraction, rate, maps.input_bytes)]
        if status.reduces.tasks:
            bars.append(self._build_reduce_bar(job, status, now))
        lines = format_bars(bars, width)
        if status.waiting_for:
            lines.append(f"Waiting for {status.waiting_for}"[:width])
        self._screen.draw_lines(lines)

    def _build_reduce_bar(self, job: Job, status: wire.JobStatus, now: float) -> Bar:
        bar = Bar("reduce", status.reduces, compute_reduced_fraction(status.reduces))
        if status.maps.tasks and status.maps.fraction < 1:
            return bar
        rate = self._reduce_estimator.estimate_rate(bar.fraction, now)
        if rate and self._shuffle_bytes is None:  # A short job never makes this call.
            values = job.counters()[counter_names.FRAMEWORK_GROUP]
            self._shuffle_bytes = values[counter_names.MAP_OUTPUT_MATERIALIZED_BYTES]
        return bar._replace(rate=rate, total_bytes=self._shuffle_bytes or 0)


def _summarize_failure(attempt: wire.AttemptReport) -> str:
    """Return the last line of the stderr of `attempt`, or else its failure's message."""
    last_line = attempt.stderr.rstrip().rpartition(b"\n")[2].decode(errors="replace")
    is_crash = bool(last_line and attempt.failure.crash.role)
    return last_line[:200] if is_crash else attempt.failure.message or attempt.note
