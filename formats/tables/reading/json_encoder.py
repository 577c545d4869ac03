"""Arrow arrays as JSON text, a column at a time."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import types

from ...batch.arrow import unwrap_column, unwrap_numbers
from ...batch.column import Column, Spans
from ...errors import FormatError
from ...java.to_string import format_hexadecimal
from ...kernels.arrays import BoolArray, to_int32, view_bytes
from ..partitions import encode_json
from . import formatters
from .formatters import HAS_DATE, HAS_TIME, HAS_ZONE

_UNITS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_UUID_GROUPS = ((b'"', 0, 8), (b"-", 8, 4), (b"-", 12, 4), (b"-", 16, 4), (b"-", 20, 12))
_BOOLEANS = Column.from_strings([b"false", b"true"])


def encode_objects(
    fields: Iterable[tuple[str, Column | bytes]], row_count: int, terminator: bytes = b""
) -> Column:
    """Return the objects of `fields`, each of which has a column of values or a constant one."""
    parts: list[Column | Spans | bytes] = []
    constant, separator = b"{", b""
    for name, values in fields:
        constant += separator + encode_json(name) + b":"
        separator = b","
        if isinstance(values, bytes):
            constant += values
        else:
            parts += (constant, values)
            constant = b""
    return Column.join(*parts or [_repeat_text(b"", row_count)], constant + b"}" + terminator)


def encode_array(array: Any, nanosecond_array: Any = None) -> Column:
    """Return each value of `array` as JSON.

    A Parquet INT96 timestamp has more range and precision than any of Arrow's units. `array` then
    has it in milliseconds, and `nanosecond_array` is the same column in nanoseconds modulo 2**64.
    """
    if isinstance(array, pa.ExtensionArray) and array.type.extension_name != "arrow.uuid":
        return encode_array(array.storage)
    if types.is_dictionary(array.type):
        return encode_array(array.dictionary_decode())
    if array.null_count == len(array):
        return _repeat_text(b"null", len(array))
    values = _encode_values(array, nanosecond_array)
    if not array.null_count:
        return values
    is_valid = _unpack_bits(array, array.buffers()[0])
    return _run_formatter(formatters.insert_nulls, values, 4 * array.null_count, is_valid)


def _encode_values(array: Any, nanosecond_array: Any) -> Column:
    """Return the values of `array`, with arbitrary text for those that are null."""
    kind = array.type
    if types.is_integer(kind):
        return unwrap_column(array.cast(pa.string()))
    if types.is_string(kind) or types.is_large_string(kind) or types.is_string_view(kind):
        return _quote_strings(unwrap_column(array.cast(pa.string())))
    if types.is_floating(kind):
        texts = unwrap_column(array.cast(pa.float64()).cast(pa.string()))
        return _run_formatter(formatters.complete_doubles, texts, 5 * len(array))
    if types.is_boolean(kind):
        return _BOOLEANS.take_rows(_unpack_bits(array, array.buffers()[1]).view(np.uint8))
    if types.is_decimal(kind):
        return _encode_decimals(array)
    if types.is_duration(kind):
        return unwrap_column(array.view(pa.int64()).cast(pa.string()))
    if types.is_timestamp(kind) or types.is_date(kind) or types.is_time(kind):
        return _encode_temporals(array, nanosecond_array)
    if types.is_struct(kind):
        return _encode_structs(array, nanosecond_array)
    if types.is_union(kind):  # From ORC, and always sparse.
        branches = [encode_array(array.field(index)) for index in range(kind.num_fields)]
        codes = np.frombuffer(array.buffers()[1], np.int8, len(array), array.offset)
        rows = codes.astype(np.int64) * len(array) + np.arange(len(array))
        return Column.concatenate(branches).take_rows(rows)
    if types.is_nested(kind):
        return _encode_lists(array, nanosecond_array)
    if isinstance(array, pa.ExtensionArray):
        return _encode_uuids(array.storage)
    content = unwrap_column(array.cast(pa.binary()))
    extra_bytes = len(content.content) // 3 + 6 * len(array)
    return _run_formatter(formatters.encode_base64, content, extra_bytes, formatters.BASE64_DIGITS)


def _repeat_text(text: bytes, row_count: int) -> Column:
    return Column(view_bytes(text * row_count), np.arange(row_count + 1) * len(text))


def _unpack_bits(array: Any, bitmap: Any) -> BoolArray:
    first_byte, first_bit = divmod(array.offset, 8)
    bits = np.unpackbits(
        view_bytes(bitmap)[first_byte:], count=first_bit + len(array), bitorder="little"
    )
    return bits[first_bit:].view(bool)


def _allocate_column(max_bytes: int, row_count: int) -> Column:
    if max_bytes + formatters.PADDING_BYTES >= 2**31:
        raise FormatError(
            "The JSON text of a column's values is over 2 GiB. Select the other columns with "
            "howdah.input.columns."
        )
    data = np.empty(max_bytes + formatters.PADDING_BYTES, np.uint8)
    return Column(data, np.zeros(row_count + 1, np.int32))


def _run_formatter(
    formatter: Callable[..., None], source: Column, extra_bytes: int, *args: Any
) -> Column:
    """Return the output of `formatter`, which is at most `extra_bytes` longer than `source`."""
    output = _allocate_column(len(source.content) + extra_bytes, len(source))
    formatter(source.data, source.offsets, *args, output.data, output.offsets)
    return output


def _quote_strings(strings: Column) -> Column:
    escape_count = formatters.count_escapes(strings.content)
    letters = formatters.ESCAPE_LETTERS[: None if escape_count else 0]
    extra_bytes = 5 * escape_count + 2 * len(strings)
    return _run_formatter(formatters.quote_strings, strings, extra_bytes, letters)


def _encode_decimals(array: Any) -> Column:
    """Arrow's own text has an exponent for small values, such as 0E-10."""
    kind = array.type
    integer_type = getattr(pa, f"decimal{kind.bit_width}")(kind.precision, 0)
    integers = unwrap_column(array.view(integer_type).cast(pa.string()))
    if not kind.scale:
        return integers
    extra_bytes = (kind.scale + 2) * len(array)
    return _run_formatter(formatters.insert_points, integers, extra_bytes, kind.scale)


def _encode_temporals(array: Any, nanosecond_array: Any) -> Column:
    kind = array.type
    counts = unwrap_numbers(array, f"i{kind.byte_width}").astype(np.int64)
    if types.is_date32(kind):
        seconds, nanoseconds, parts = counts * 86_400, counts, HAS_DATE
    else:
        units_per_second = _UNITS_PER_SECOND[getattr(kind, "unit", "ms")]
        seconds = counts // units_per_second
        nanoseconds = (counts - seconds * units_per_second) * (10**9 // units_per_second)
        if types.is_timestamp(kind):
            parts = HAS_DATE | HAS_TIME | (HAS_ZONE if kind.tz else 0)
        else:
            parts = HAS_TIME if types.is_time(kind) else HAS_DATE
    if nanosecond_array is not None and nanosecond_array.type != kind:
        nanoseconds = unwrap_numbers(nanosecond_array, np.int64) - seconds * 10**9
    output = _allocate_column(formatters.MAX_TEMPORAL_BYTES * len(array), len(array))
    formatters.format_temporals(seconds, nanoseconds, parts, output.data, output.offsets)
    return output


def _encode_uuids(storage: Any) -> Column:
    content = view_bytes(storage.buffers()[1])[16 * storage.offset :]
    digits = format_hexadecimal(Column(content, np.arange(len(storage) + 1) * 16))
    parts: list[Spans | bytes] = []
    for prefix, start, length in _UUID_GROUPS:
        starts = digits.starts + start
        parts += (prefix, Spans.from_bounds(digits.data, starts, starts + length))
    return Column.join(*parts, b'"')


def _encode_structs(array: Any, nanosecond_array: Any) -> Column:
    fields = (
        (field.name, encode_array(array.field(i), nanosecond_array and nanosecond_array.field(i)))
        for i, field in enumerate(array.type)
    )
    return encode_objects(fields, len(array))


def _encode_lists(array: Any, nanosecond_array: Any) -> Column:
    """Encode lists of any layout as arrays, and maps as objects."""
    if types.is_fixed_size_list(array.type):
        offsets = (array.offset + np.arange(len(array) + 1)) * array.type.list_size
    else:
        offsets = unwrap_numbers(array.offsets, f"i{array.offsets.type.byte_width}")
        if len(offsets) == len(array):  # A list view. Parquet's reader leaves it in order.
            offsets = np.append(offsets, offsets[-1] + array.sizes[-1].as_py())
    span = slice(int(offsets[0]), int(offsets[-1]))
    children, nanosecond_children = array.values[span], None
    if nanosecond_array is not None:
        nanosecond_children = nanosecond_array.values[span]
    if types.is_map(array.type):
        keys, items = (
            encode_array(children.field(i), nanosecond_children and nanosecond_children.field(i))
            for i in (0, 1)
        )
        if not keys.content[:1].tobytes().startswith(b'"'):
            keys = _quote_strings(keys)
        elements, brackets = Column.join(keys, b":", items), b"{}"
    else:
        elements, brackets = encode_array(children, nanosecond_children), b"[]"
    output = _allocate_column(len(elements.content) + len(elements) + 2 * len(array), len(array))
    formatters.join_elements(
        elements.data,
        elements.offsets,
        to_int32(offsets - offsets[0]),
        view_bytes(brackets),
        output.data,
        output.offsets,
    )
    return output
