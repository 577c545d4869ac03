"""Conversion of JSON values to Arrow arrays. A value that its type cannot hold is an error."""

import base64
import binascii
from collections.abc import Callable
from contextlib import suppress
from decimal import Decimal
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...batch.column import Column
from ...errors import FormatError
from ...kernels.arrays import BoolArray
from ..schema import INTEGER_TYPES, MAX_DECIMAL_DIGITS, ColumnType
from .doubles import is_preserved
from .json_values import JsonValues, find_invalid_row, pack_bits, view_numbers
from .tokenizer import ARRAY, FALSE, FRACTION, INTEGER, NON_FINITE, NULL, OBJECT, STRING, TRUE

_NUMBER_PATTERN = r"^-?[0-9]+(\.[0-9]+)?([eE][+-]?[0-9]+)?$"
_TRAILING_ZEROS_PATTERN = r"(\.[0-9]*[1-9])0+([Z+-]|$)|\.0+([Z+-]|$)"
_NANOSECOND_RANGE_SECONDS = 2**63 // 10**9
_TIME_EXAMPLES = {
    "date": "2024-01-31",
    "time": "23:59:58.123",
    "timestamp": "2024-01-31T23:59:58.123, with no time zone",
    "timestamptz": "2024-01-31T23:59:58.123Z, with Z or an offset",
}


@lru_cache(maxsize=1024)
def build_arrow_type(column_type: ColumnType) -> Any:
    fields = [(name, build_arrow_type(field_type)) for name, field_type in column_type.fields]
    match column_type.name:
        case "struct":
            return pa.struct(fields)
        case "list":
            return pa.list_(fields[0][1])
        case "map":
            return pa.map_(fields[0][1], fields[1][1])
        case "decimal":
            return pa.decimal128(column_type.precision, column_type.scale)
        case "time":
            return pa.time32("ms") if column_type.unit == "ms" else pa.time64(column_type.unit)
        case "timestamp":
            return pa.timestamp(column_type.unit)
        case "timestamptz":
            return pa.timestamp(column_type.unit, "UTC")
        case "date":
            return pa.date32()
    return pa.type_for_alias(column_type.name)


def convert_values(values: JsonValues, column_type: ColumnType) -> Any:
    """Return `values` as an Arrow array of `column_type`."""
    convert, accepted_kinds = _CONVERTERS[column_type.name]
    for kind in values.present_kinds - accepted_kinds:
        raise _build_error(values, values.find_kind(kind), column_type)
    if not values.present_kinds:
        return pa.nulls(len(values), build_arrow_type(column_type))
    return convert(values, column_type)


def _build_error(values: JsonValues, row: int, column_type: ColumnType, fix: str = "") -> Exception:
    if example := _TIME_EXAMPLES.get(column_type.name):
        fix = f"Print a string such as {example}, or change howdah.output.schema."
    return FormatError(
        f"The column {values.path!r} has the value {values.format_value(row)}, which the type "
        f"{column_type} cannot hold. {fix or 'Change the value or howdah.output.schema.'}"
    )


def _reject_rows(values: JsonValues, is_invalid: BoolArray, column_type: ColumnType) -> None:
    if is_invalid.any():
        raise _build_error(values, int(is_invalid.argmax()), column_type)


def _convert_array(
    values: JsonValues, column_type: ColumnType, array: Any, convert: Callable[[Any], Any]
) -> Any:
    """Return `convert(array)`. If that fails, name the row of `values` that caused it."""
    try:
        return convert(array)
    except pa.ArrowInvalid:
        raise _build_error(values, find_invalid_row(array, convert), column_type) from None


def _cast_array(values: JsonValues, column_type: ColumnType, array: Any) -> Any:
    arrow_type = build_arrow_type(column_type)
    return _convert_array(values, column_type, array, lambda part: part.cast(arrow_type))


def _build_array(
    values: JsonValues, arrow_type: Any, *buffers: Any, children: list[Any] | None = None
) -> Any:
    """Return an array of `buffers` and `children` that has the nulls of `values`."""
    all_buffers = [values.validity, *map(pa.py_buffer, buffers)]
    return pa.Array.from_buffers(arrow_type, len(values), all_buffers, children=children)


def _convert_struct(values: JsonValues, column_type: ColumnType) -> Any:
    fields, types = values.get_fields(len(column_type.fields)), dict(column_type.fields)
    for name, (unknown, _) in fields.items():
        if name not in types:
            value = unknown.format_value(int(np.argmax(unknown.kinds != NULL)))
            raise FormatError(
                f"The column {unknown.path!r}, with the value {value}, is not in "
                "howdah.output.schema. Declare it there, or do not print it."
            )
    children = [
        convert_values(fields[name].values, field_type)
        if name in fields
        else pa.nulls(len(values), build_arrow_type(field_type))
        for name, field_type in column_type.fields
    ]
    return _build_array(values, build_arrow_type(column_type), children=children)


def _convert_list(values: JsonValues, column_type: ColumnType) -> Any:
    offsets, elements = values.elements
    child = convert_values(elements, column_type.fields[0][1])
    return _build_array(values, build_arrow_type(column_type), offsets, children=[child])


def _convert_map(values: JsonValues, column_type: ColumnType) -> Any:
    (_, key_type), (_, item_type) = column_type.fields
    offsets, names, items = values.list_entries()
    if key_type.name in INTEGER_TYPES:
        _check_number_syntax(names, key_type)
        keys = _convert_integers(names, key_type)
    else:
        keys = convert_values(names, key_type)
    # DuckDB rejects a map with two equal keys.
    codes = keys.dictionary_encode().indices
    rows = np.repeat(np.arange(len(values)), np.diff(offsets))
    pairs = rows << 32 | np.frombuffer(codes.buffers()[1] or b"", np.int32, len(codes))
    if not np.diff(np.sort(pairs)).all():
        order = np.argsort(pairs)
        key = names.format_value(order[np.argmin(np.diff(pairs[order]))])
        raise FormatError(
            f"The column {values.path!r} has the key {key} twice in one map. Print each key once."
        )
    arrow_type = build_arrow_type(column_type)
    entries = pa.StructArray.from_arrays(
        [keys, convert_values(items, item_type)],
        fields=[arrow_type.key_field, arrow_type.item_field],
    )
    return _build_array(values, arrow_type, offsets, children=[entries])


def _convert_booleans(values: JsonValues, _: ColumnType) -> Any:
    return _build_array(values, pa.bool_(), pack_bits(values.kinds == TRUE))


def _convert_strings(values: JsonValues, column_type: ColumnType) -> Any:
    def validate_strings(strings: Any) -> None:
        strings.validate(full=True)

    try:
        if values.texts.data.max(initial=0) >= 0x80:
            validate_strings(values.strings)
    except pa.ArrowInvalid:
        row = find_invalid_row(values.strings, validate_strings)
        fix = "Print valid UTF-8 with no unpaired surrogate, or base64 for a binary column."
        raise _build_error(values, row, column_type, fix) from None
    return values.strings


def _convert_binary(values: JsonValues, column_type: ColumnType) -> Any:
    decoded: list[bytes] = []
    try:
        decoded.extend(map(_decode_base64, values.texts.to_list()))
    except binascii.Error:
        raise _build_error(values, len(decoded), column_type, "Print it in base64.") from None
    column = Column.from_strings(decoded)
    return _build_array(values, pa.binary(), column.offsets, column.data)


def _decode_base64(text: bytes) -> bytes:
    return base64.b64decode(text, validate=True)


def _convert_integers(values: JsonValues, column_type: ColumnType) -> Any:
    with suppress(pa.ArrowInvalid):
        return values.cast_strings(build_arrow_type(column_type))
    # Such as 1.0, 1e3 and -0, which are integers in value only.
    return _cast_array(values, column_type, _parse_decimals(values, column_type, 20, 0))


def _convert_decimals(values: JsonValues, column_type: ColumnType) -> Any:
    if STRING in values.present_kinds:
        _check_number_syntax(values, column_type)
    return _parse_decimals(values, column_type, column_type.precision, column_type.scale)


def _check_number_syntax(values: JsonValues, column_type: ColumnType) -> None:
    is_number = pc.match_substring_regex(values.strings.view(pa.binary()), _NUMBER_PATTERN)
    if is_number.false_count:
        raise _build_error(values, is_number.to_pylist().index(False), column_type)


def _parse_decimals(values: JsonValues, column_type: ColumnType, precision: int, scale: int) -> Any:
    _, digit_counts, exponents = values.number_parts
    is_invalid = (digit_counts + exponents > precision - scale) | (-exponents > scale)
    _reject_rows(values, is_invalid, column_type)
    arrow_type, texts = pa.decimal128(precision, scale), values.texts
    # Arrow's parser overflows on a long run of zeros, and limits the exponent.
    if texts.lengths.max(initial=0) <= MAX_DECIMAL_DIGITS and texts.data.max(initial=0) <= ord("9"):
        return values.cast_strings(arrow_type)
    unscaled = b"".join(
        _compute_unscaled_value(text, scale).to_bytes(16, "little", signed=True)
        if digit_count
        else bytes(16)
        for text, digit_count in zip(texts.to_list(), digit_counts.tolist(), strict=True)
    )
    return _build_array(values, arrow_type, unscaled)


def _compute_unscaled_value(text: bytes, scale: int) -> int:
    numerator, denominator = Decimal(text.decode()).as_integer_ratio()
    return int(numerator * 10**scale // denominator)


def _convert_floats(values: JsonValues, column_type: ColumnType) -> Any:
    """Round fractions to the declared type, but neither to 0 or infinity, nor an integer at all."""
    dtype, exact_bits = (np.float32, 24) if column_type.name == "float" else (np.float64, 53)
    if STRING in values.present_kinds:
        for row in np.flatnonzero(values.kinds == STRING).tolist():
            if values.texts[row] not in (b"NaN", b"Infinity", b"-Infinity"):
                raise _build_error(values, row, column_type)
    numbers = view_numbers(values, dtype)
    is_degenerate = (numbers == 0) | np.isinf(numbers)
    if is_degenerate.any():
        _reject_rows(values, is_degenerate & (values.number_parts.digit_counts > 0), column_type)
    if INTEGER in values.present_kinds:
        is_large = (np.abs(numbers) >= 2.0**exact_bits) & (values.kinds == INTEGER)
        for row in np.flatnonzero(is_large).tolist():
            if not is_preserved(values.texts[row], float(numbers[row])):
                raise _build_error(values, row, column_type)
    return values.cast_strings(build_arrow_type(column_type))


def _convert_dates(values: JsonValues, column_type: ColumnType) -> Any:
    return _cast_array(values, column_type, _convert_strings(values, column_type))


def _convert_timestamps(values: JsonValues, column_type: ColumnType) -> Any:
    strings = _convert_strings(values, column_type)
    return _parse_timestamps(values, column_type, strings, build_arrow_type(column_type))


def _convert_times(values: JsonValues, column_type: ColumnType) -> Any:
    strings = pc.binary_replace_slice(_convert_strings(values, column_type), 0, 0, "1970-01-01T")
    timestamps = _parse_timestamps(values, column_type, strings, pa.timestamp(column_type.unit))
    return timestamps.cast(build_arrow_type(column_type))


def _parse_timestamps(
    values: JsonValues, column_type: ColumnType, strings: Any, arrow_type: Any
) -> Any:
    def parse_strings(part: Any) -> Any:
        with suppress(pa.ArrowInvalid):
            return part.cast(arrow_type)
        return pc.replace_substring_regex(part, _TRAILING_ZEROS_PATTERN, r"\1\2\3").cast(arrow_type)

    timestamps = _convert_array(values, column_type, strings, parse_strings)
    if column_type.unit == "ns":  # Some releases of Arrow wrap around outside 1677 to 2262.
        whole = pc.replace_substring_regex(strings, r"\.[0-9]+", "")
        seconds = whole.cast(pa.timestamp("s", arrow_type.tz))
        magnitudes = np.abs(np.frombuffer(seconds.buffers()[1], np.int64, len(seconds)))
        is_outside = (magnitudes >= _NANOSECOND_RANGE_SECONDS) & (values.kinds != NULL)
        _reject_rows(values, is_outside, column_type)
    return timestamps


# Each type's converter, and the kinds of token that it accepts.
_CONVERTERS: dict[str, tuple[Callable[[JsonValues, ColumnType], Any], set[int]]] = {
    "struct": (_convert_struct, {OBJECT}),
    "map": (_convert_map, {OBJECT}),
    "list": (_convert_list, {ARRAY}),
    "boolean": (_convert_booleans, {FALSE, TRUE}),
    "string": (_convert_strings, {STRING}),
    "binary": (_convert_binary, {STRING}),
    "decimal": (_convert_decimals, {INTEGER, FRACTION, STRING}),
    "float": (_convert_floats, {INTEGER, FRACTION, NON_FINITE, STRING}),
    "double": (_convert_floats, {INTEGER, FRACTION, NON_FINITE, STRING}),
    "date": (_convert_dates, {STRING}),
    "time": (_convert_times, {STRING}),
    "timestamp": (_convert_timestamps, {STRING}),
    "timestamptz": (_convert_timestamps, {STRING}),
    **dict.fromkeys(INTEGER_TYPES, (_convert_integers, {INTEGER, FRACTION})),
}
