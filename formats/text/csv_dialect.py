"""Which files follow the CSV grammar, and which bytes separate their fields."""

import re
from typing import NamedTuple, Protocol

from ..codecs import get_codec

SAMPLE_BYTES = 64 << 10

_DELIMITERS_BY_SUFFIX = {".csv": b",", ".tsv": b"\t"}
_COMMON_DELIMITERS = b",;\t|"
_QUOTED_FIELD = re.compile(rb'(?<![^%b\r\n])"(?:[^"]++|"")*+"' % _COMMON_DELIMITERS)


class CsvOptions(Protocol):
    """The fields of a job's Input that select the grammar."""

    record_delimiter: bytes
    repeat_header_lines: int
    csv_delimiter: bytes
    csv_is_quoted: bool


class CsvDialect(NamedTuple):
    """The field `delimiter` of a file. Unless `is_declared`, the file may use another."""

    delimiter: bytes
    is_declared: bool = False

    @property
    def possible_delimiters(self) -> bytes:
        """Each byte that may separate fields, whatever the file contains."""
        return self.delimiter if self.is_declared else _COMMON_DELIMITERS

    def list_delimiters(self, sample: bytes, header_line_count: int) -> bytes:
        """Return each byte that may separate fields, the most frequent first.

        Those are the common delimiters in the header and the next two records of `sample`, which
        is the start of the file, and those that are frequent in the rest, after a long preamble.
        A split ends only where a record ends under all of them.
        """
        if self.is_declared:
            return self.delimiter
        unquoted = _QUOTED_FIELD.sub(b"_", sample)
        records = list(filter(None, unquoted.splitlines()))
        text = b"".join(records[: header_line_count + 2])
        candidates = [
            byte
            for byte in _COMMON_DELIMITERS
            if byte in text or 2 * unquoted.count(byte) > len(records)
        ]
        candidates.sort(key=lambda byte: (-text.count(byte), byte not in self.delimiter))
        return bytes(candidates) or self.delimiter


def select_csv_dialect(options: CsvOptions, name: str) -> CsvDialect | None:
    """Return the dialect of the file `name`, or None if each of its lines is a record.

    A name such as a.csv or a.tsv.gz selects the grammar, and so does a CSV setting in `options`.
    """
    if not options.csv_is_quoted or options.record_delimiter not in (b"", b"\n", b"\r\n"):
        return None
    if options.csv_delimiter:
        return CsvDialect(options.csv_delimiter, is_declared=True)
    if get_codec(name):
        name = name.rpartition(".")[0]
    if delimiter := _DELIMITERS_BY_SUFFIX.get(name[-4:].lower()):
        return CsvDialect(delimiter)
    return CsvDialect(b",") if options.repeat_header_lines else None
