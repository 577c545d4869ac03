"""Whether an offset of a CSV file is inside a quoted field.

The grammar is that of RFC 4180 and Python's `csv`: a quote opens a field only as its first byte,
and is data elsewhere, as in `5" disk`. It reduces to one rule for each run of consecutive quotes:

- An even run changes nothing. It is an empty field, data, or escaped quotes.
- An odd run after a delimiter or a line ending opens a field, or closes the one that is open.
- After any other odd run, no field is open, whatever came before.

The last case lets a scan start anywhere. It follows both possible states until they agree, so its
result is exact. The state has one bit for each candidate delimiter and each initial state.
"""

import re

from ..errors import MAX_RECORD_BYTES, FormatError
from ..kernels.arrays import ByteArray, view_bytes
from ..kernels.dispatch import inline, kernel
from ..kernels.intrinsics import VECTOR_BYTES, count_trailing_zeros, match_vector
from ..kernels.memory import find_byte

MAX_STEP_BYTES = 1 << 20  # Of one call to `scan_bytes`.
MAX_FIELD_BYTES = MAX_RECORD_BYTES

_QUOTE = ord('"')
_MAX_DELIMITERS = 4
_LOW_BITS = (1 << _MAX_DELIMITERS) - 1
_TAIL_BYTES = 256
_NOT_QUOTE = re.compile(rb'[^"]')


class QuoteScanner:
    """Follows the grammar from `offset`, which starts a record if `is_record_start`."""

    def __init__(self, delimiters: bytes, offset: int, is_record_start: bool = True) -> None:
        masks = bytearray(256)  # By byte: the state bits for which a field starts after it.
        for index, delimiter in enumerate(delimiters):
            masks[delimiter] = (1 | 1 << _MAX_DELIMITERS) << index
        all_bits = masks[ord("\n")] = masks[ord("\r")] = sum(masks)
        self._masks = view_bytes(bytes(masks))
        self._closing_quote = re.compile(rb'[^"\r\n%b]"(?=[^"])' % re.escape(delimiters))
        self.offset = self._last_odd_run_offset = offset
        self._is_run_known = is_record_start  # Otherwise `offset` may be inside a run of quotes.
        self._open_bits = 0 if is_record_start else all_bits & _LOW_BITS
        self._field_start_bits, self._run_parity = all_bits, 0

    @property
    def is_known(self) -> bool:
        """Whether the state no longer depends on the bytes before the scan."""
        return self._open_bits & _LOW_BITS == self._open_bits >> _MAX_DELIMITERS

    @property
    def may_be_quoted(self) -> bool:
        """Whether a field is open under some delimiter, or the last quote may have opened one."""
        return bool(self._open_bits or self._run_parity)

    def scan_bytes(self, data: memoryview, stops_at_close: bool = False) -> None:
        """Advance over `data`, the bytes at `offset`, or with `stops_at_close` out of the field."""
        start = 0
        if not self._is_run_known:
            match = _NOT_QUOTE.search(data)
            start, self._is_run_known = (match.start(), True) if match else (len(data), False)
        tail_start = max(start, len(data) - _TAIL_BYTES)
        if not stops_at_close and (match := self._closing_quote.search(data, tail_start)):
            start, self._open_bits, self._run_parity = match.end(), 0, 0
        self.offset += start
        count, odd_run_index, self._open_bits, self._field_start_bits, self._run_parity = (
            _scan_quotes(
                view_bytes(data)[start:],
                self._masks,
                self._open_bits,
                self._field_start_bits,
                self._run_parity,
                int(stops_at_close),
            )
        )
        if odd_run_index >= 0:
            self._last_odd_run_offset = self.offset + odd_run_index
        self.offset += count
        self._apply_field_limit()

    def _apply_field_limit(self) -> None:
        """Reject a field over the limit. A scan that is not sure of one can thus rule it out.

        The reader of the field's first byte knows the state, and fails the job. It checks once for
        each step, so the other scans allow for one step more.
        """
        field_bytes = self.offset - self._last_odd_run_offset
        if not self.is_known:
            if field_bytes > MAX_FIELD_BYTES + MAX_STEP_BYTES and self._is_run_known:
                self._open_bits = 0
        elif self._open_bits and field_bytes > MAX_FIELD_BYTES:
            raise FormatError(
                f"The quote before byte {self._last_odd_run_offset} opens a CSV field that is not "
                f"closed within {MAX_FIELD_BYTES >> 20} MiB, which is the limit. If quotes are "
                "only data in this file, add -D howdah.input.csv.quoted=false. If they are not, "
                "close the field, or set howdah.input.csv.delimiter."
            )


@inline
def _skip_quote_pairs(data: ByteArray, index: int) -> int:
    """Return the start of a run of quotes, or the end. Only runs of two quotes are skipped.

    The byte before `index` is not a quote.
    """
    while index + VECTOR_BYTES + 2 <= len(data):
        quotes = match_vector(data, index, _QUOTE)
        if quotes:
            run_starts = quotes & ~match_vector(data, index - 1, _QUOTE)
            pairs = match_vector(data, index + 1, _QUOTE) & ~match_vector(data, index + 2, _QUOTE)
            if run_starts & ~pairs:
                return index + count_trailing_zeros(run_starts & ~pairs)
        index += VECTOR_BYTES
    while data[index - 1] == _QUOTE:
        index -= 1
    return find_byte(data, index, len(data), _QUOTE)


@kernel
def _scan_quotes(
    data: ByteArray,
    masks: ByteArray,
    open_bits: int,
    field_start_bits: int,
    run_parity: int,
    stops_at_close: int,
) -> tuple[int, int, int, int, int]:
    """Return the bytes scanned, the index after the last odd run or -1, and the new state."""
    index, odd_run_index = 0, -1
    while index < len(data):
        if data[index] == _QUOTE:
            index, run_parity = index + 1, run_parity ^ 1
            continue
        if run_parity:
            open_bits, run_parity, odd_run_index = ~open_bits & field_start_bits, 0, index
        if stops_at_close and not open_bits:
            break
        index = _skip_quote_pairs(data, index + 1)
        field_start_bits = masks[data[index - 1]]
    return index, odd_run_index, open_bits, field_start_bits, run_parity
