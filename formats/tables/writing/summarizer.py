"""Summaries of JSON values, from which `inference` derives their Parquet types."""

from contextlib import suppress

import numpy as np
import pyarrow as pa

from ...errors import FormatError
from ..inference import ColumnSummary
from ..schema import MAX_DECIMAL_DIGITS
from .doubles import find_inexact_fraction
from .json_values import JsonValues, view_numbers
from .tokenizer import ARRAY, FALSE, FRACTION, INTEGER, NON_FINITE, OBJECT, STRING, TRUE

_EXAMPLE_NAMES = {
    FALSE: ("boolean",),
    TRUE: ("boolean",),
    INTEGER: ("number",),
    FRACTION: ("number", "fraction"),
    NON_FINITE: ("number", "non_finite"),
    STRING: ("string",),
    ARRAY: ("array",),
    OBJECT: ("object",),
}


def summarize_values(values: JsonValues, position: int = 0) -> ColumnSummary:
    """Return the summary of `values`, whose highest index in an object is `position`."""
    summary, kinds = ColumnSummary(position=position), values.present_kinds
    for kind in kinds:
        example = values.format_value(values.find_kind(kind))
        summary.examples |= dict.fromkeys(_EXAMPLE_NAMES[kind], example)
    # Values of several JSON types need no more detail, because inference rejects them.
    if kinds == {OBJECT}:
        summary.children = {
            name: summarize_values(*field) for name, field in values.get_fields().items()
        }
    elif kinds == {ARRAY}:
        summary.children = {"[]": summarize_values(values.elements[1])}
    elif kinds <= {INTEGER, FRACTION, NON_FINITE}:
        if INTEGER in kinds:
            _summarize_integers(values.select_kind(INTEGER), summary)
        if FRACTION in kinds:
            _summarize_fractions(values, summary)
    return summary


def _summarize_integers(values: JsonValues, summary: ColumnSummary) -> None:
    minimum, maximum = _compute_bounds(values)
    summary.min_integer, summary.max_integer = min(minimum, 0), max(maximum, 0)
    summary.integer_digits = len(str(max(-minimum, maximum)).lstrip("0"))


def _compute_bounds(values: JsonValues) -> tuple[int, int]:
    for dtype in (np.int64, np.uint64):
        with suppress(pa.ArrowInvalid):
            numbers = view_numbers(values, dtype)
            return int(numbers.min()), int(numbers.max())
    digit_counts = values.number_parts.digit_counts + values.number_parts.exponents
    if digit_counts.max() > MAX_DECIMAL_DIGITS:
        raise FormatError(
            f"The column {values.path!r} has the value "
            f"{values.format_value(int(digit_counts.argmax()))}, but no Parquet integer type has "
            f"more than {MAX_DECIMAL_DIGITS} digits. Print the values as strings."
        )
    bounds = values.cast_strings(pa.decimal128(MAX_DECIMAL_DIGITS)).drop_null().sort()
    return int(bounds[0].as_py()), int(bounds[-1].as_py())


def _summarize_fractions(values: JsonValues, summary: ColumnSummary) -> None:
    _, digit_counts, exponents = values.number_parts
    summary.integer_digits = max(0, int((digit_counts + exponents).max()))
    summary.scale = max(0, -int(exponents.min()))
    if (row := find_inexact_fraction(values)) is not None:
        summary.examples["inexact"] = values.format_value(row)
