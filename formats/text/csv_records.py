"""Joins the lines of a CSV record that has quoted line breaks, for samples and for skipping.

Only a well-formed field joins lines: its closing quote is followed by a delimiter or a line ending.
A stray quote is therefore confined to its own line, and the lines after it remain records.
"""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from ..errors import MAX_RECORD_BYTES
from ..kernels.arrays import Buffer, IntArray

# `field` is the next well-formed field with a line break, or one that is still `open` at the end.
_FIELD_PATTERN = rb"""(?x)
    (?: [^"]++ | (?<![^%(ends)b]) "(?:[^"\n]++|"")*+"
      | (?! (?<![^%(ends)b]) "(?:[^"]++|"")*+ (?:"[%(ends)b]|\Z) ) "++ )*+
    (?P<field> "(?:[^"]++|"")*+ (?:"|(?P<open>\Z)) )?
"""


class RecordChunk(NamedTuple):
    """Lines that start at `line_starts` of `data`. `first_lines` has the index of each record's."""

    data: Buffer
    line_starts: IntArray
    first_lines: IntArray

    @classmethod
    def from_lines(cls, data: Buffer, line_starts: IntArray) -> "RecordChunk":
        """Return a chunk in which each line is a record."""
        return cls(data, line_starts, np.arange(len(line_starts)))


def join_quoted_lines(
    chunks: Iterable[tuple[Buffer, IntArray]], delimiters: bytes
) -> Iterator[RecordChunk]:
    """Yield `chunks`, each LF-terminated lines and their offsets, cut only between records."""
    pattern = re.compile(_FIELD_PATTERN % {b"ends": re.escape(delimiters + b"\n")})
    pending, starts, scanned_bytes = bytearray(), [np.zeros(0, np.int64)], 0
    for data, line_starts in chunks:
        starts.append(line_starts.astype(np.int64) + len(pending))
        pending += data
        if len(pending) < 2 * scanned_bytes:  # Keeps the rescans of a long field linear.
            continue
        all_starts = np.concatenate(starts)
        chunk = _take_records(pattern, bytes(pending), all_starts, scanned_bytes > MAX_RECORD_BYTES)
        del pending[: len(chunk.data)]
        starts = [all_starts[len(chunk.line_starts) :] - len(chunk.data)]
        scanned_bytes = len(pending)
        if chunk.data:
            yield chunk
    if pending:
        yield _take_records(pattern, bytes(pending), np.concatenate(starts), is_final=True)


def _take_records(
    pattern: re.Pattern[bytes], data: bytes, starts: IntArray, is_final: bool
) -> RecordChunk:
    """Return the complete records of `data`. If `is_final`, a field that is still open is data."""
    bounds: list[int] = []  # The start and the end of each field that joins lines.
    open_offset, offset = None, 0
    while (match := pattern.match(data, offset)) and match["field"]:
        if match["open"] is not None:
            open_offset = None if is_final else match.start("field")
            break
        bounds += match.span("field")
        offset = match.end()
    first_lines = np.flatnonzero(np.searchsorted(np.array(bounds, np.int64), starts) % 2 == 0)
    if open_offset is None:
        return RecordChunk(data, starts, first_lines)
    record_count = int(starts[first_lines].searchsorted(open_offset, "right")) - 1
    line_count = first_lines[record_count]
    return RecordChunk(data[: starts[line_count]], starts[:line_count], first_lines[:record_count])
