"""Text to numbers, accepting what Java accepts."""

import contextlib
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ..batch.arrow import unwrap_column, unwrap_numbers, wrap_column
from ..batch.column import Column
from ..errors import FormatError

_INTEGER = r"^[+-]?[0-9]{1,40}$"
_DOUBLE = r"^[\x00- ]*([+-]?(?:NaN|Infinity|(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?))[fFdD]?[\x00- ]*$"


def parse_integers(texts: Column) -> NDArray[Any]:
    """Return `texts` as 64-bit integers, or as Python's own if one does not fit."""
    with contextlib.suppress(pa.ArrowInvalid):
        return _parse_plain_numbers(texts, b"-", np.int64)
    _check_syntax(texts, _INTEGER, "a whole number")
    unsigned = unwrap_column(pc.replace_substring(wrap_column(texts), b"+", b""))
    with contextlib.suppress(pa.ArrowInvalid):
        return _cast_texts(unsigned, np.int64)
    return np.array(list(map(int, texts.to_list())), object)


def parse_doubles(texts: Column) -> NDArray[np.float64]:
    """Return `texts` as `Double.parseDouble` reads them, hexadecimal floats aside."""
    with contextlib.suppress(pa.ArrowInvalid):
        return _parse_plain_numbers(texts, b"-+.eE", np.float64)
    _check_syntax(texts, _DOUBLE, "a number")
    stripped = pc.replace_substring_regex(wrap_column(texts), _DOUBLE, r"\1")
    return _cast_texts(unwrap_column(stripped), np.float64)


def _parse_plain_numbers(texts: Column, symbols: bytes, dtype: Any) -> NDArray[Any]:
    """Parse `texts` made of digits and `symbols`. Arrow alone would also take `0x1F` and `inf`."""
    if texts.content.tobytes().translate(None, b"0123456789" + symbols):
        raise pa.ArrowInvalid
    return _cast_texts(texts, dtype)


def _cast_texts(texts: Column, dtype: Any) -> NDArray[Any]:
    strings = wrap_column(texts).view(pa.string())
    return unwrap_numbers(pc.cast(strings, pa.from_numpy_dtype(dtype)), dtype)


def _check_syntax(texts: Column, pattern: str, expected: str) -> None:
    strings = wrap_column(texts)
    invalid = strings.filter(pc.invert(pc.match_substring_regex(strings, pattern)))
    if len(invalid):
        excerpt = invalid[0].as_py()[:100].decode(errors="replace")
        raise FormatError(f"{excerpt!r} is not {expected}")
