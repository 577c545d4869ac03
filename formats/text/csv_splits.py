"""Moving both ends of a split to record boundaries of the CSV grammar.

No process scans the whole file. A reader finds the state at its start by looking back until the
state is certain: a few kilobytes where fields are quoted, and at most the longest field allowed
where none is. It then follows the state through its own bytes, which gives the state at its end.
"""

import sys
from collections.abc import Iterator
from itertools import count

from ..io.read_buffer import ReadBuffer
from ..io.split_reader import BoundaryFinder, SplitReader, approach_boundary
from . import csv_quotes
from .csv_quotes import QuoteScanner

_PROBE_BYTES = 16 << 10
_STEP_BYTES = 512 << 10

# By split point: the record boundary that it moves to. A runner keeps these for each file.
KnownBoundaries = dict[int, int]


class CsvSplit:
    """The records of `split`, in a file whose first record after the header is at `origin`.

    `finder` locates line endings, which are `terminator_bytes` long where they are matched whole.
    """

    def __init__(
        self,
        split: SplitReader,
        finder: BoundaryFinder,
        terminator_bytes: int,
        delimiters: bytes,
        origin: int,
        known_boundaries: KnownBoundaries,
    ) -> None:
        self._split, self._finder, self._terminator_bytes = split, finder, terminator_bytes
        self._delimiters, self._origin = delimiters, origin
        self._known_boundaries = known_boundaries
        self._scratch = memoryview(bytearray(_STEP_BYTES))

    def open_records(self, min_offset: int, is_exact_range: bool) -> ReadBuffer:
        """Read the records. With `is_exact_range`, one that starts at a split point follows it."""
        start, end = self._split.open_content()
        is_last = end == sys.maxsize
        start, end = start - is_exact_range, end - is_exact_range
        is_first = not self._split.start or start < self._origin
        first = self._origin if is_first else self._find_boundary(start)
        self._position = first if self._split.start else min_offset
        self._end, self._scanner = end, None
        if end < self._origin or (not is_first and first - self._terminator_bytes >= end):
            self._end = first  # The range lies inside the header or one record.
        elif not is_last:
            self._scanner = QuoteScanner(self._delimiters, first)
        return ReadBuffer(self._read_into, self._position)

    def _read_into(self, view: memoryview) -> int:
        if self._scanner and self._position >= self._end:
            boundary = self._scan_to_boundary(self._scanner)
            self._known_boundaries[self._end] = boundary
            self._end, self._scanner = boundary, None
        view = view[: min(self._end - self._position, csv_quotes.MAX_STEP_BYTES)]
        size = self._split.read_content_into(self._position, view) if view else 0
        if self._scanner:  # It starts after any byte-order mark.
            self._scanner.scan_bytes(view[self._scanner.offset - self._position : size])
        self._position += size
        self._split.record_progress(self._position, size)
        return size

    def _find_boundary(self, split_point: int) -> int:
        """Return the end of the first record whose line ending is at or after `split_point`."""
        if split_point not in self._known_boundaries:
            self._known_boundaries[split_point] = self._scan_to_boundary(
                self._create_scanner(split_point)
            )
        return self._known_boundaries[split_point]

    def _create_scanner(self, offset: int) -> QuoteScanner:
        """Return a scanner that has the exact state at `offset`."""
        record_start = max(
            (start for start in self._known_boundaries.values() if start <= offset),
            default=self._origin,
        )
        for distance in _iterate_look_back_distances() if self._split.is_seekable else ():
            if offset - distance <= record_start:
                break
            scanner = QuoteScanner(self._delimiters, offset - distance, is_record_start=False)
            self._scan_to_offset(scanner, offset)
            if scanner.is_known:
                return scanner
        scanner = QuoteScanner(self._delimiters, record_start)
        self._scan_to_offset(scanner, offset)
        return scanner

    def _scan_to_boundary(self, scanner: QuoteScanner) -> int:
        """Advance `scanner` past the next line ending outside quotes, and return its offset."""
        while True:
            while scanner.may_be_quoted:
                if not (data := self._read_step(scanner.offset, _PROBE_BYTES)):
                    return scanner.offset
                scanner.scan_bytes(data, stops_at_close=True)
            *_, line_end = approach_boundary(
                self._split.read_content, sys.maxsize, scanner.offset, self._finder
            )
            self._scan_to_offset(scanner, line_end)
            if not scanner.may_be_quoted:
                return scanner.offset

    def _scan_to_offset(self, scanner: QuoteScanner, offset: int) -> None:
        """Advance `scanner` to `offset`, or to the end of the content."""
        while scanner.offset < offset:
            # Aligned reads let HDFS verify its chunks in place.
            size = min(offset - scanner.offset, _STEP_BYTES - scanner.offset % _STEP_BYTES)
            if not (data := self._read_step(scanner.offset, size)):
                return
            scanner.scan_bytes(data)

    def _read_step(self, offset: int, size: int) -> memoryview:
        return self._scratch[: self._split.read_content_into(offset, self._scratch[:size])]


def _iterate_look_back_distances() -> Iterator[int]:
    """Yield two short distances, and then multiples of the one that rules out an open field."""
    yield from (_PROBE_BYTES, _STEP_BYTES)
    longest_field_bytes = csv_quotes.MAX_FIELD_BYTES + 2 * csv_quotes.MAX_STEP_BYTES
    yield from (longest_field_bytes << shift for shift in count())
