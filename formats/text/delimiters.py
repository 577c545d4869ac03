"""Where the lines of an input file end."""

import re

import numpy as np

from ..kernels.arrays import ByteArray, Int32Array, view_bytes
from ..kernels.dispatch import kernel
from ..kernels.memory import find_pattern
from .newlines import CR, locate_line_endings


def find_overlaps(first: bytes, second: bytes) -> list[int]:
    """Return the offsets inside `first` at which `second` could start, 0 aside."""
    return [
        shift
        for shift in range(1, len(first))
        if first[shift : shift + len(second)] == second[: len(first) - shift]
    ]


class NewlineDelimiter:
    """LF, CRLF or a lone CR."""

    context_bytes = 2

    def find_boundary(self, data: bytes) -> int | None:
        lf = data.find(b"\n")
        cr = data.find(b"\r", 0, len(data) - 1 if lf < 0 else max(0, lf - 1))
        return (cr if cr >= 0 else lf) + 1 or None

    def find_lines(self, data: ByteArray, is_final: bool) -> tuple[Int32Array, Int32Array]:
        """Return where each line's text ends, and where the next line starts."""
        if data[-1] == CR and not is_final:
            data = data[:-1]  # An LF may follow in the next read.
        text_ends, next_starts = np.empty(len(data), np.int32), np.empty(len(data), np.int32)
        count = locate_line_endings(data, text_ends, next_starts)
        return text_ends[:count], next_starts[:count]


class PatternDelimiter:
    """A byte string. Where it overlaps itself, as `;;` does in `;;;`, the leftmost one counts."""

    def __init__(self, pattern: bytes) -> None:
        self._pattern = pattern
        self.context_bytes = 2 * len(pattern)
        self._shifts = find_overlaps(pattern, pattern)
        # A match that no earlier one overlaps is a delimiter, whatever came before.
        guards = b"".join(b"(?<!%b)" % re.escape(pattern[:n] + pattern) for n in self._shifts)
        self._unambiguous_match = re.compile(re.escape(pattern) + guards)

    def find_boundary(self, data: bytes) -> int | None:
        match = self._unambiguous_match.search(data, max(self._shifts, default=0))
        return match.end() if match else None

    def find_lines(self, data: ByteArray, is_final: bool) -> tuple[Int32Array, Int32Array]:
        """Return where each line's text ends, and where the next line starts."""
        text_ends = np.empty(len(data) // len(self._pattern), np.int32)
        text_ends = text_ends[: _locate_matches(data, view_bytes(self._pattern), text_ends)]
        return text_ends, text_ends + len(self._pattern)


@kernel
def _locate_matches(data: ByteArray, pattern: ByteArray, offsets: Int32Array) -> int:
    start, count = find_pattern(data, 0, len(data), pattern), 0
    while start < len(data):
        offsets[count] = start
        start, count = find_pattern(data, start + len(pattern), len(data), pattern), count + 1
    return count
