"""The log of events that a job's submitter sees."""

import time
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Sequence

from ...protos.generated.jobtracker_pb2 import AttemptReport, JobEvent

MAX_EVENTS_PER_KIND = 200
STDERR_TAIL_BYTES = 8 << 10


class JobLog:
    """Distinct events in order of increasing id, at most MAX_EVENTS_PER_KIND of each kind."""

    def __init__(self, saved_events: Iterable[JobEvent] = ()) -> None:
        self.events: list[JobEvent] = []
        self._counts: Counter[str | None] = Counter()
        self._seen: set[str] = set()
        for event in saved_events:
            self._append_event(event)

    def add(self, event: JobEvent, *, ignore_limit: bool = False) -> bool:
        """Assign an id to `event` and append it. Return False if a duplicate or past the limit."""
        is_full = self._counts[event.WhichOneof("kind")] >= MAX_EVENTS_PER_KIND
        if _get_deduplication_key(event) in self._seen or (is_full and not ignore_limit):
            return False
        event.id = max(time.time_ns() // 1000, self.events[-1].id + 1 if self.events else 0)
        self._append_event(event)
        return True

    def _append_event(self, event: JobEvent) -> None:
        self.events.append(event)
        self._counts[event.WhichOneof("kind")] += 1
        self._seen.add(_get_deduplication_key(event))


def _get_deduplication_key(event: JobEvent) -> str:
    return event.failed_attempt.attempt_id or event.warning or event.notice


def get_events_after(events: Sequence[JobEvent], event_id: int) -> Sequence[JobEvent]:
    return events[bisect_right(events, event_id, key=lambda event: event.id) :]


def build_failure_event(report: AttemptReport) -> JobEvent:
    """Return the event for the failed attempt in `report`, with only the tail of its stderr."""
    event = JobEvent(failed_attempt=report)
    event.failed_attempt.stderr = report.stderr[-STDERR_TAIL_BYTES:]
    event.failed_attempt.ClearField("counters")
    return event
