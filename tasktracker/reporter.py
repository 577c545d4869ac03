"""Collects an attempt's counters, status, stderr, warnings and progress."""

import collections
import math
import re
import threading
from collections.abc import Callable
from typing import NamedTuple

from ..common.counter_names import (
    CPU_MILLISECONDS,
    FILE_SYSTEM_GROUP,
    FRAMEWORK_GROUP,
    MAP_PEAK_MEMORY,
    REDUCE_PEAK_MEMORY,
    build_counter,
)
from ..protos.generated.task_pb2 import AttemptResult, Counter, HeavyKey, Progress, ResourceUsage
from .errors import TaskFailure
from .progress import InputProgress
from .system.usage_meter import UsageMeter

STDERR_HEAD_BYTES, STDERR_TAIL_BYTES = 64 << 10, 192 << 10
PROGRESS_STDERR_BYTES = 4 << 10
MAX_COUNTERS = 10_000
MAX_WARNINGS = 20
MAX_TEXT_BYTES = 1000  # Of a status, or of a counter's group or name.
MAX_REPORTER_LINE_BYTES = 64 << 10


class Recording(NamedTuple):
    """The counter increments, by group and name, and the warnings of a part of an attempt."""

    counters: collections.Counter[tuple[str, str]]
    warnings: dict[str, None]


class Reporter:
    """Accumulates the state of one attempt, and passes each changed `Progress` to `send`.

    The threads of the mapper, the combiner and the heartbeat use it concurrently.
    """

    def __init__(
        self, attempt_id: str, send: Callable[[Progress], None], meter: UsageMeter | None = None
    ) -> None:
        self.meter = meter or UsageMeter()
        self._attempt_id = attempt_id
        self._is_map = "_m_" in attempt_id
        self._send = send
        self._usage = ResourceUsage()  # As last reported.
        self._lock = threading.Lock()
        self._counters: collections.Counter[tuple[str, str]] = collections.Counter()
        self._warnings: dict[str, None] = {}
        self._head, self._tail, self._omitted_bytes = b"", b"", 0
        # None once the attempt has ended.
        self._last_sent: Progress | None = Progress(attempt_id=attempt_id)
        self._waiting = self._syncing = False
        self._status = ""
        self.progress = InputProgress()
        self._heavy_keys: list[HeavyKey] = []
        self._recording: Recording | None = None

    def increment_counter(self, group: str, name: str, amount: int) -> None:
        with self._lock:
            self._counters[group, name] += amount
            if self._recording:
                self._recording.counters[group, name] += amount
        if len(self._counters) > MAX_COUNTERS:
            raise TaskFailure(
                f"The task made over {MAX_COUNTERS:,} counters, the last being {group},{name}. "
                "Count by writing records instead.",
                non_retryable=True,
            )

    def increment_task_counter(self, name: str, amount: int) -> None:
        """Add `amount` to the counter `name` in Hadoop's Map-Reduce Framework group."""
        self.increment_counter(FRAMEWORK_GROUP, name, amount)

    def count_file_bytes(self, uri: str, operation: str, amount: int) -> None:
        """Add `amount` to the bytes "read" or "written" (`operation`) for the scheme of `uri`."""
        scheme = uri.partition(":")[0].upper()
        self.increment_counter(FILE_SYSTEM_GROUP, f"{scheme}: Number of bytes {operation}", amount)

    def set_progress(self, fraction: float) -> None:
        """Record that `fraction` of the input was read. A command may have consumed less."""
        self.progress.read_fraction = fraction

    def set_status(self, status: str) -> None:
        self._status = status

    def set_heavy_keys(self, heavy_keys: list[HeavyKey]) -> None:
        self._heavy_keys = heavy_keys

    def start_recording(self) -> Recording:
        """Return a new object that also receives the counters and warnings, until the next call."""
        self._recording = Recording(collections.Counter(), {})
        return self._recording

    def add_warning(self, text: str) -> None:
        if self._recording and len(self._recording.warnings) < MAX_WARNINGS:
            self._recording.warnings[text] = None
        if len(self._warnings) < MAX_WARNINGS:
            self._warnings[text] = None

    def append_stderr(self, text: bytes) -> None:
        """Add `text` to the log, of which only the head and the tail are kept."""
        with self._lock:
            free_bytes = STDERR_HEAD_BYTES - len(self._head)
            self._head += text[:free_bytes]
            tail = self._tail + text[free_bytes:]
            self._tail = tail[-STDERR_TAIL_BYTES:]
            self._omitted_bytes += len(tail) - len(self._tail)

    def set_waiting(self, waiting: bool) -> None:
        """Report at once whether the reducer is `waiting` for maps to finish."""
        if waiting != self._waiting:
            self._waiting = waiting
            self.meter.set_idle(waiting)
            self.send_progress()

    def check_memory_limit(self, command: str) -> None:
        """Raise TaskFailure for `command` if the attempt's programs have exceeded their limit."""
        if self.meter.is_over_limit:
            name = f"mapreduce.{'map' if self._is_map else 'reduce'}.memory.mb"
            raise TaskFailure(
                "The task is running beyond the 'PHYSICAL' memory limit: its processes used at "
                f"least {math.ceil(self.meter.program_peak_bytes / 2**20)} MiB, and {name} is "
                f"{self.meter.limit_bytes >> 20}. Raise {name}, or make the program keep less.",
                command=command,
            )

    def report_syncing(self) -> None:
        """Report at once that only syncs remain, so that the slot can start another attempt."""
        self._syncing = True
        self.send_progress()

    def send_progress(self) -> None:
        """Send the current state, unless it is unchanged or the attempt has ended."""
        with self._lock:
            if self._last_sent is None:
                return
            if not self._waiting:  # Otherwise a blocked reducer would report every second.
                self._update_usage()
            progress = Progress(
                usage=self._usage,
                attempt_id=self._attempt_id,
                fraction=self.progress.get_fraction(),
                waiting=self._waiting,
                syncing=self._syncing,
                status=self._status,
                counters=self._build_counters(),
                stderr_tail=self._format_stderr()[-PROGRESS_STDERR_BYTES:],
                heavy_keys=self._heavy_keys,
            )
            if progress != self._last_sent:
                self._last_sent = progress
                self._send(progress)

    def complete_result(self, result: AttemptResult) -> AttemptResult:
        """Add the accumulated state to `result` and return it. No progress is sent afterwards."""
        with self._lock:
            self._last_sent = None
            result.attempt_id, result.status, result.stderr = (
                self._attempt_id,
                self._status,
                self._format_stderr(),
            )
            self._update_usage()
            result.usage.CopyFrom(self._usage)
            result.counters.extend(self._build_counters())
            result.warnings.extend(self._warnings)
            result.heavy_keys.extend(self._heavy_keys)
        return result

    def _update_usage(self) -> None:
        self._usage = self.meter.build_usage()
        peak_name = MAP_PEAK_MEMORY if self._is_map else REDUCE_PEAK_MEMORY
        self._counters[FRAMEWORK_GROUP, CPU_MILLISECONDS] = self._usage.cpu_ms
        self._counters[FRAMEWORK_GROUP, peak_name] = self._usage.peak_memory_bytes

    def _format_stderr(self) -> bytes:
        gap = b"\n[%d bytes left out]\n" % self._omitted_bytes if self._omitted_bytes else b""
        return self._head + gap + self._tail

    def _build_counters(self) -> list[Counter]:
        return [
            build_counter(group, name, value) for (group, name), value in self._counters.items()
        ]


class StderrReader:
    """Splits one command's stderr into reporter lines, which start with `prefix`, and the log."""

    def __init__(self, reporter: Reporter, prefix: bytes) -> None:
        self._reporter = reporter
        self._prefix = prefix
        self._partial_line = b""
        self.tail = b""

    def feed(self, data: bytes) -> None:
        """Process the next bytes. Empty `data` means end of file."""
        text = self._partial_line + data
        end = max(text.rfind(b"\n"), text.rfind(b"\r", 0, -1)) + 1  # A last CR may await its LF.
        if not data or len(text) - end > MAX_REPORTER_LINE_BYTES:
            end = len(text)
        text, self._partial_line = text[:end], text[end:]
        if self._prefix in text:
            text = self._consume_reporter_lines(text)
        if text:
            self._reporter.append_stderr(text)
            self.tail = (self.tail + text)[-PROGRESS_STDERR_BYTES:]

    def set_tail(self, tail: bytes) -> None:
        """Replace the stderr tail from which a failure's hint is derived."""
        self.tail = tail

    def _consume_reporter_lines(self, text: bytes) -> bytes:
        """Apply the reporter lines in `text`, and return the other lines."""
        # A lone CR ends a line too. Looking back only after the prefix keeps the search quick.
        prefix = re.escape(self._prefix)
        segments = re.split(rb"%s(?<![^\r\n]%s)([^\r\n]*)\r?\n?" % (prefix, prefix), text)
        # Scripts count once per record, so equal lines are added up before any is parsed.
        lines = segments[1::2]
        for line, repeat_count in collections.Counter(lines).items():
            if not (line.startswith(b"status:") or self._apply_counter_line(line, repeat_count)):
                excerpt = _decode_text(self._prefix + line[:100])
                self._reporter.add_warning(
                    f"Cannot parse reporter line: {excerpt}. "
                    "Write counter:GROUP,NAME,AMOUNT or status:TEXT."
                )
        if status := next((line for line in reversed(lines) if line.startswith(b"status:")), None):
            self._reporter.set_status(_decode_text(status.removeprefix(b"status:").strip()))
        return b"".join(segments[0::2])

    def _apply_counter_line(self, line: bytes, repeat_count: int) -> bool:
        """Apply `line` `repeat_count` times. Return False if it is not a valid counter line."""
        match = re.fullmatch(rb"counter:([^,]*),(.*),\s*([-+]?[0-9]{1,100})\s*", line)
        if not match:
            return False
        self._reporter.increment_counter(
            _decode_text(match[1].lstrip()), _decode_text(match[2]), int(match[3]) * repeat_count
        )
        return True


def _decode_text(text: bytes) -> str:
    return text[:MAX_TEXT_BYTES].decode(errors="replace")
