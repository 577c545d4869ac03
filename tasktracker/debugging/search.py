"""Decides which record makes a program fail, from runs of it on parts of its input. No I/O.

Every run starts at the first record, so the program has its header and its state. A record is bad
only if the input up to and including it fails repeatedly with the original error, and the same
input with another record in its position does not. For a reducer, a "record" is a key's group.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterator
from enum import Enum, auto
from typing import NamedTuple

MAX_PACED_RUNS = 3
GALLOP_FACTOR = 8
# A program that fails at random is likely to fail early, where confirming a record is also cheap.
SHORT_PREFIX_RECORDS = 1000
SHORT_PREFIX_ROUNDS, BISECTED_ROUNDS = 6, 4
# Up to this many records may all be bad without showing that the program itself is broken.
MAX_TRAILING_BAD_RECORDS = 8


class Crash(NamedTuple):
    """A failed run. The program had read nothing of the records from index `stop` on."""

    signature: bytes
    stop: int
    has_read_all: bool
    is_timeout: bool = False


class Probe(NamedTuple):
    """A run on the records before `stop`, followed by the record `extra`, if any.

    Skipped records are left out. Those near `paced_at` are written one at a time.
    """

    stop: int
    extra: int | None = None
    paced_at: int | None = None


class Cause(Enum):
    RECORD = auto()
    EVERY_RECORD = auto()  # This record fails, and so does each later one that was tried.
    RANGE = auto()  # The search ran out of time.
    BEFORE_INPUT = auto()
    NO_INPUT = auto()  # It fails in the same way on an empty input.
    POSITION = auto()  # It fails at this point, whichever record is there.
    NONDETERMINISTIC = auto()


class Finding(NamedTuple):
    """A `cause`, and the records from `start` to before `stop` that it concerns."""

    cause: Cause
    start: int = 0
    stop: int = 0


class SearchTimeoutError(Exception):
    """A probe did not run, because the search has used up its time."""


class RecordSearch:
    """Searches `record_count` records. `run_probe` returns None if the program succeeds.

    `skipped` has the ascending indexes that `run_probe` leaves out. The caller appends each bad
    record to it before searching for the next.
    """

    def __init__(
        self, run_probe: Callable[[Probe], Crash | None], record_count: int, skipped: list[int]
    ) -> None:
        self._run_probe, self._record_count, self._skipped = run_probe, record_count, skipped
        self._signature, self._is_timeout = b"", False
        self._low = self._high = 0  # The first record that fails is in this half-open range.

    def find_cause(self, crash: Crash, *, is_repeated: bool = False) -> Finding:
        """Explain `crash`. `is_repeated` says that a paced run has crashed at the same offset."""
        self._signature, self._is_timeout = crash.signature, crash.is_timeout
        self._low, self._high = self._skipped[-1] + 1 if self._skipped else 0, crash.stop
        try:
            return self._search(crash, is_repeated)
        except SearchTimeoutError:
            return Finding(Cause.RANGE, self._low, self._high)

    def _search(self, crash: Crash, is_repeated: bool) -> Finding:
        if self._high <= self._low:
            return Finding(Cause.NONDETERMINISTIC if self._skipped else Cause.BEFORE_INPUT)
        if crash.has_read_all and not self._skipped and self._reproduces(Probe(0)):
            return Finding(Cause.NO_INPUT)
        for _ in range(MAX_PACED_RUNS):
            if is_repeated:
                break
            again = self._reproduces(Probe(self._record_count, paced_at=crash.stop))
            if not again or again.stop <= self._low:
                return Finding(Cause.NONDETERMINISTIC)
            # After one bad record, the program is known not to fail at random.
            is_repeated, crash = again.stop == crash.stop or bool(self._skipped), again
            self._high = min(self._high, crash.stop)
        index = self._high - 1
        if is_repeated and not crash.has_read_all and self._high < self._record_count:
            # The usual case: the program reads a line at a time, and the next record is good.
            control = Probe(index, extra=index + 1)
            if not self._run_probe(control):
                return self._confirm_record(index, control, rounds=1)
        if not self._bisect_prefix():
            return Finding(Cause.NONDETERMINISTIC if self._skipped else Cause.NO_INPUT)
        return self._compare_substitutes(self._low, crash)

    def _reproduces(self, probe: Probe) -> Crash | None:
        """Run `probe`, and return its crash if that has the original error."""
        crash = self._run_probe(probe)
        return crash if crash and crash.signature == self._signature else None

    def _bisect_prefix(self) -> bool:
        """Narrow the range to one record. Return False if the program fails before the range."""
        step = 1
        while crash := self._reproduces(Probe(stop := max(self._low, self._high - step))):
            self._high, step = min(stop, crash.stop), step * GALLOP_FACTOR
            if self._high <= self._low:
                return False
        self._low = stop
        while self._high - self._low > 1:
            if self._reproduces(Probe(middle := (self._low + self._high) // 2)):
                self._high = middle
            else:
                self._low = middle
        return True

    def _compare_substitutes(self, index: int, crash: Crash) -> Finding:
        """Decide whether the content of the record `index` caused `crash`."""
        # A program may reject any truncated input, with an error of its own.
        truncation = self._run_probe(Probe(index))
        if truncation and (crash.has_read_all or truncation.signature == self._signature):
            return Finding(Cause.POSITION, index, index + 1)
        for other in self._iterate_later_records(index):
            result = self._run_probe(control := Probe(index, extra=other))
            if not result or (truncation and result.signature == truncation.signature):
                return self._confirm_record(index, control, BISECTED_ROUNDS)
        good_count, later_count = index - len(self._skipped), self._record_count - index - 1
        if good_count <= 1 and later_count:  # The one good record may be a header.
            finding = self._confirm_record(index, Probe(index), BISECTED_ROUNDS)
            is_confirmed = finding.cause is Cause.RECORD
            return finding._replace(cause=Cause.EVERY_RECORD) if is_confirmed else finding
        control = Probe(index, extra=self._find_previous_record(index))
        if self._reproduces(control):
            return Finding(Cause.POSITION, index, index + 1)
        return self._confirm_record(index, control, BISECTED_ROUNDS)

    def _iterate_later_records(self, index: int) -> Iterator[int]:
        """Yield a sample of the records after `index`, both near and far."""
        last = self._record_count - 1
        near = (index + distance for distance in (1, 2, 3, 16, 256))
        far = (index + (last - index) * quarter // 4 for quarter in (4, 2, 1, 3))
        return (other for other in dict.fromkeys([*near, *far]) if index < other <= last)

    def _find_previous_record(self, index: int) -> int | None:
        """Return the last record before `index` that is not skipped."""
        position = bisect_left(self._skipped, index)
        while position and self._skipped[position - 1] == index - 1:
            position, index = position - 1, index - 1
        return index - 1 if index else None

    def _confirm_record(self, index: int, control: Probe, rounds: int) -> Finding:
        """Check, `rounds` times, that the record `index` fails and that `control` does not.

        The caller has run `control` once. Running out of time ends the checks.
        """
        if self._is_timeout:  # Each round takes as long as the task timeout.
            rounds = 1
        elif self._skipped:
            rounds = min(rounds, 2)
        elif index < SHORT_PREFIX_RECORDS:
            rounds = SHORT_PREFIX_ROUNDS
        try:
            for round_index in range(rounds):
                if round_index and self._reproduces(control):
                    return Finding(Cause.NONDETERMINISTIC)
                crash = self._reproduces(Probe(index + 1, paced_at=index))
                if not crash or crash.stop <= index:
                    return Finding(Cause.NONDETERMINISTIC)
        except SearchTimeoutError:
            pass
        return Finding(Cause.RECORD, index, index + 1)


def is_skippable(finding: Finding, record_count: int) -> bool:
    """Return whether `finding` names a record to leave out of `record_count` records."""
    is_near_end = record_count - finding.stop <= MAX_TRAILING_BAD_RECORDS
    return finding.cause is Cause.RECORD or (finding.cause is Cause.EVERY_RECORD and is_near_end)
