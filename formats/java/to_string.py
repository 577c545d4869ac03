"""Values as Java's `toString` shows them."""

import binascii
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ..batch.arrow import unwrap_column, unwrap_numbers, wrap_column, wrap_numbers
from ..batch.column import Column
from ..kernels.arrays import BoolArray, IntArray, view_bytes


def format_numbers(numbers: NDArray[Any]) -> Column:
    """Floats get the shortest digits that read back the same: `5.0`, `1.0E7`, `9.765625E-4`."""
    if numbers.dtype == object:  # Integers too large for 64 bits.
        return Column.from_strings(map(b"%d".__mod__, numbers))
    if numbers.dtype.kind != "f":
        return _format_shortest(numbers)
    magnitudes = np.abs(numbers)
    is_plain = ((magnitudes >= 1e-3) & (magnitudes < 1e7)) | (magnitudes == 0)
    kinds = np.where(is_plain, 0, np.where(np.isfinite(magnitudes), 1, 2))
    formatters = (_format_plain, _format_scientific, _format_non_finite)
    return format_by_kind(kinds, lambda kind, rows: formatters[kind](numbers[rows]))


def format_booleans(numbers: IntArray) -> Column:
    return Column.from_strings([b"false", b"true"]).take_rows((numbers != 0).astype(np.int32))


def format_hexadecimal(strings: Column) -> Column:
    digits = view_bytes(binascii.hexlify(strings.content.data))
    return Column.from_lengths(digits, 2 * strings.lengths)


def format_spaced_hexadecimal(strings: Column) -> Column:
    digits = view_bytes(binascii.hexlify(strings.content.data, b" ") + b" ")
    spaced = Column.from_lengths(digits, 3 * strings.lengths)
    return Column.copy_ranges(digits, spaced.starts, np.maximum(spaced.starts, spaced.ends - 1))


def format_by_kind(kinds: IntArray, format_rows: Callable[[int, IntArray], Column]) -> Column:
    """Call `format_rows` once for each of `kinds`, and return the results in the rows' order."""
    present = np.flatnonzero(np.bincount(kinds)).tolist()
    if not present:
        return Column.from_strings([])
    groups = [np.flatnonzero(kinds == kind) for kind in present]
    columns = [format_rows(kind, rows) for kind, rows in zip(present, groups, strict=True)]
    if len(columns) == 1:
        return columns[0]
    positions = np.empty(len(kinds), np.int32)
    positions[np.concatenate(groups)] = np.arange(len(kinds))
    return Column.concatenate(columns).take_rows(positions)


def _format_plain(numbers: NDArray[Any]) -> Column:
    return Column.join(_format_shortest(numbers), _repeat_if(numbers == np.floor(numbers), b".0"))


def _format_scientific(numbers: NDArray[Any]) -> Column:
    # Arrow writes 12500000.5, 0.00012 or 1.25e+10. Take the digits and the exponent from that.
    texts = wrap_column(Column.join(_format_shortest(np.abs(numbers)), b"e0"))
    parts = pc.split_pattern(texts, b"e", max_splits=2)
    mantissas, exponents = (pc.list_flatten(pc.list_slice(parts, n, n + 1)) for n in (0, 1))
    exponents = pc.cast(pc.replace_substring(exponents, b"+", b""), pa.int32())
    points = pc.find_substring(wrap_column(Column.join(unwrap_column(mantissas), b".")), b".")
    padded = pc.replace_substring(mantissas, b".", b"").view(pa.string())
    digits = pc.ascii_ltrim(padded, "0")
    zero_counts = pc.subtract(pc.binary_length(padded), pc.binary_length(digits))
    powers = unwrap_numbers(pc.add(exponents, pc.subtract(points, zero_counts)), np.int32) - 1
    significant = unwrap_column(pc.ascii_rtrim(digits, "0"))
    data, starts, ends = significant.data, significant.starts, significant.ends
    first = Column.copy_ranges(data, starts, starts + 1)
    rest = Column.copy_ranges(data, starts + 1, ends)
    sign, zero = _repeat_if(numbers < 0, b"-"), _repeat_if(rest.lengths == 0, b"0")
    return Column.join(sign, first, b".", rest, zero, b"E", format_numbers(powers))


def _format_non_finite(numbers: NDArray[Any]) -> Column:
    names = Column.from_strings([b"NaN", b"Infinity", b"-Infinity"])
    return names.take_rows((numbers > 0) + 2 * (numbers < 0))


def _format_shortest(numbers: NDArray[Any]) -> Column:
    return unwrap_column(pc.cast(wrap_numbers(numbers), pa.string()))


def _repeat_if(flags: BoolArray, text: bytes) -> Column:
    return Column.from_strings([b"", text]).take_rows(flags.astype(np.int32))
