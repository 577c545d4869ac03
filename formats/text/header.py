"""The header of a text file: the lines that are skipped, and those that every mapper receives."""

from collections.abc import Iterator
from typing import NamedTuple

from ..errors import MAX_RECORD_BYTES, FormatError
from . import csv_quotes
from .csv_quotes import QuoteScanner

_EXCERPT_BYTES = 200


class Line(NamedTuple):
    """A line's `text` without its ending, its offset, and the offset of the next line."""

    text: bytes
    offset: int
    end: int


class MapperHeader:
    """The header that one mapper has received. It reads one, however many files follow."""

    def __init__(self) -> None:
        self._text: bytes | None = None
        self._file_name = ""

    def accept_lines(self, lines: list[Line], file_name: str) -> bool:
        """Return whether `lines`, the header of `file_name`, are the mapper's first header."""
        text = b"\n".join(line.text for line in lines)
        if self._text is None:
            self._text, self._file_name = text, file_name
            return True
        if text != self._text:
            raise FormatError(
                f"The header {_format_excerpt(text)} differs from {_format_excerpt(self._text)} "
                f"in {self._file_name}, which the same mapper reads. Give each its own mapper: "
                "extract the archive, or do not use CombineTextInputFormat."
            )
        return False


def parse_header(
    lines: Iterator[Line], skip_count: int, repeat_count: int, csv_delimiter: bytes
) -> tuple[list[Line], int]:
    """Return the lines to repeat, which follow the skipped ones, and the offset after them.

    With a `csv_delimiter`, `repeat_count` counts records, and the skipped lines extend to the end
    of a record.
    """
    scanner = QuoteScanner(csv_delimiter, 0) if csv_delimiter else None
    repeated: list[Line] = []
    end = 0
    is_skipping = skip_count > 0
    for line in lines:
        end = line.end
        if not is_skipping:
            repeated.append(line)
            if end - repeated[0].offset > MAX_RECORD_BYTES:
                raise FormatError(
                    f"The header is longer than the limit of {MAX_RECORD_BYTES >> 20} MiB. "
                    "Check howdah.input.repeat.header.lines."
                )
        skip_count -= 1
        if scanner and _ends_inside_field(scanner, line):
            continue
        repeat_count -= not is_skipping
        is_skipping = skip_count > 0
        if not (is_skipping or repeat_count):
            break
    if scanner and scanner.may_be_quoted:
        raise FormatError(
            "A quoted field in the header is never closed. Close it, or if quotes are only data "
            "in this file, add -D howdah.input.csv.quoted=false"
        )
    return repeated, end


def _ends_inside_field(scanner: QuoteScanner, line: Line) -> bool:
    data, scanner.offset = memoryview(line.text + b"\n"), line.offset
    for start in range(0, len(data), csv_quotes.MAX_STEP_BYTES):
        scanner.scan_bytes(data[start : start + csv_quotes.MAX_STEP_BYTES])
    return scanner.may_be_quoted


def _format_excerpt(text: bytes) -> str:
    return repr(text[:_EXCERPT_BYTES].decode(errors="replace"))
