"""Detection of the JSON numbers that a double would change."""

import math
from decimal import Decimal

import numpy as np

from .digits import flag_preserved_numbers
from .json_values import JsonValues, view_numbers
from .tokenizer import FRACTION

_POWERS_OF_TEN = np.array([float(10**power) for power in range(23)])  # All that are exact.


def is_preserved(text: bytes, number: float) -> bool:
    """Return whether `number` prints as the value of `text`, in its digits or in the fewest."""
    if not number or not math.isfinite(number):
        return not text.lower().partition(b"e")[0].strip(b"-0.")
    value = Decimal(text.decode())
    digit_count = len(value.as_tuple().digits)
    return value in (Decimal(repr(number)), Decimal(f"{number:.{digit_count - 1}e}"))


def find_inexact_fraction(values: JsonValues) -> int | None:
    """Return the first row of `values` with a fraction that a double does not preserve."""
    numbers, flags = np.array(view_numbers(values, np.float64)), np.empty(len(values), bool)
    flag_preserved_numbers(*values.number_parts, numbers, _POWERS_OF_TEN, flags)
    for row in np.flatnonzero(~flags & (values.kinds == FRACTION)).tolist():
        if not is_preserved(values.texts[row], float(numbers[row])):
            return int(row)
    return None
