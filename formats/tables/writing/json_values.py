"""The JSON values of one column, for a batch of rows."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ...batch.column import Column, Spans
from ...errors import FormatError
from ...kernels.arrays import BoolArray, Int32Array, Int64Array, to_int32
from ..inference import MAX_INFERRED_COLUMNS, TOO_MANY_COLUMNS_MESSAGE
from ..schema import join_path
from . import digits, tokenizer
from .tokenizer import ARRAY, EXCERPT_BYTES, NULL, STRING, Tokens


class Field(NamedTuple):
    values: "JsonValues"
    position: int  # Its highest index in an object.


class NumberParts(NamedTuple):
    """The results of `digits.measure_numbers`."""

    significands: Int64Array
    digit_counts: Int32Array
    exponents: Int32Array


class JsonValues:
    """The tokens at `indexes`, which belong to the column `path`.

    Inference and conversion need the same derived arrays, so each is computed once.
    """

    def __init__(self, tokens: Tokens, indexes: Int32Array, path: str) -> None:
        self._tokens, self._indexes, self.path = tokens, indexes, path
        self._wide_indexes = indexes.astype(np.intp)  # Otherwise each `take` would convert them.
        self.kinds = tokens.kinds.take(self._wide_indexes)
        self._casts: dict[Any, Any] = {}
        self._fields: dict[str, Field] | None = None

    def __len__(self) -> int:
        return len(self._indexes)

    @cached_property
    def present_kinds(self) -> set[int]:
        """The kinds of the values that are not null."""
        kinds = self.kinds.tobytes()
        return {kind for kind in range(NULL + 1, tokenizer.OBJECT + 1) if kind in kinds}

    @cached_property
    def validity(self) -> Any:
        """Arrow's bitmap of the values that are not null."""
        return None if self.kinds.all() else pack_bits(self.kinds != NULL)

    @cached_property
    def texts(self) -> Column:
        """The content of each scalar. That of a null is empty."""
        tokens, indexes = self._tokens, self._wide_indexes
        lengths = tokens.sizes.take(indexes)
        if self.validity is not None:
            lengths *= self.kinds != NULL
        return Spans(tokens.data, tokens.starts.take(indexes), lengths).to_column()

    @cached_property
    def strings(self) -> Any:
        """`texts` as an Arrow array, which has not been validated as UTF-8."""
        buffers = [self.validity, pa.py_buffer(self.texts.offsets), pa.py_buffer(self.texts.data)]
        return pa.Array.from_buffers(pa.string(), len(self), buffers)

    @cached_property
    def number_parts(self) -> NumberParts:
        parts = NumberParts(*(np.empty(len(self), t) for t in (np.int64, np.int32, np.int32)))  # type: ignore[arg-type]
        digits.measure_numbers(self.texts.data, self.texts.offsets, *parts)
        return parts

    @cached_property
    def elements(self) -> tuple[Int32Array, "JsonValues"]:
        """The offsets and the elements of arrays."""
        offsets, children = self._list_children()
        return offsets, JsonValues(self._tokens, children, f"{self.path}[]")

    def list_entries(self) -> tuple[Int32Array, "JsonValues", "JsonValues"]:
        """Return the offsets, the names and the values of the fields of objects."""
        offsets, children = self._list_children()
        return (
            offsets // 2,
            JsonValues(self._tokens, to_int32(children[::2]), join_path(self.path, "key")),
            JsonValues(self._tokens, to_int32(children[1::2]), join_path(self.path, "value")),
        )

    def get_fields(self, declared_count: int = 0) -> dict[str, Field]:
        """Return the fields of objects by name. The schema has `declared_count`, if any."""
        if self._fields is None:
            self._fields = self._group_fields(MAX_INFERRED_COLUMNS + declared_count)
        return self._fields

    def cast_strings(self, arrow_type: Any) -> Any:
        """Return `strings` parsed as `arrow_type`, or raise ArrowInvalid."""
        if arrow_type not in self._casts:
            self._casts[arrow_type] = self._parse_values(arrow_type)
        return self._casts[arrow_type]

    def _parse_values(self, arrow_type: Any) -> Any:
        if arrow_type == pa.int64() and self.present_kinds == {tokenizer.INTEGER}:
            _, data, _, starts, sizes = self._tokens
            numbers = np.empty(len(self), np.int64)
            if digits.parse_short_integers(data, starts, sizes, self._indexes, numbers):
                buffers = [self.validity, pa.py_buffer(numbers)]
                return pa.Array.from_buffers(arrow_type, len(self), buffers)
        return self.strings.cast(arrow_type)

    def select_kind(self, kind: int) -> "JsonValues":
        """Return the values of `kind`, with nulls instead of the others."""
        if self.present_kinds == {kind}:
            return self
        return JsonValues(self._tokens, self._indexes * (self.kinds == kind), self.path)

    def find_kind(self, kind: int) -> int:
        """Return the first row that has a value of `kind`."""
        return int(np.argmax(self.kinds == kind))

    def format_value(self, row: int) -> str:
        """Return the start of the value in `row` as text, for a message."""
        tokens, index = self._tokens, self._indexes[row]
        start, size, kind = int(tokens.starts[index]), int(tokens.sizes[index]), self.kinds[row]
        if kind >= ARRAY:
            text = bytes(tokens.source[start : start + EXCERPT_BYTES]).partition(b"\n")[0]
            return _cut_container(text.decode(errors="backslashreplace"))
        text = tokens.data[start : start + min(size, EXCERPT_BYTES)].tobytes()
        excerpt = text.decode(errors="backslashreplace") + "..." * (size > EXCERPT_BYTES)
        return "null" if kind == NULL else f'"{excerpt}"' if kind == STRING else excerpt

    def _list_children(self) -> tuple[Int32Array, Int32Array]:
        tokens, offsets = self._tokens, np.zeros(len(self) + 1, np.int32)
        children = np.empty(tokens.sizes.take(self._wide_indexes).sum(), np.int32)
        count = tokenizer.list_children(
            tokens.kinds, tokens.sizes, self._indexes, children, offsets
        )
        return offsets, children[:count]

    def _group_fields(self, max_fields: int) -> dict[str, Field]:
        capacity = 16
        while True:
            names, positions = np.zeros(capacity, np.int32), np.zeros(capacity, np.int32)
            hash_table = np.zeros(4 * capacity, np.int32)
            values = np.zeros(capacity * len(self), np.int32)
            count, token = tokenizer.group_fields(
                *self._tokens[1:], self._indexes, names, positions, hash_table, values
            )
            if count >= 0:
                break
            path = join_path(self.path, self._decode_name(token))
            if count == tokenizer.DUPLICATE_FIELD:
                value = JsonValues(self._tokens, np.array([token + 1], np.int32), path)
                raise FormatError(
                    f"The column {path!r} occurs twice in one object, the second time with the "
                    f"value {value.format_value(0)}. Print each field once."
                )
            if capacity >= max_fields:
                raise FormatError(TOO_MANY_COLUMNS_MESSAGE.format(path))
            capacity *= 4
        fields = {}
        for index, indexes in enumerate(values.reshape(capacity, len(self))[:count]):
            name = self._decode_name(names[index])
            field_values = JsonValues(self._tokens, indexes, join_path(self.path, name))
            fields[name] = Field(field_values, int(positions[index]))
        return fields

    def _decode_name(self, token: int) -> str:
        start = self._tokens.starts[token]
        name = self._tokens.data[start : start + self._tokens.sizes[token]].tobytes()
        try:
            return name.decode()
        except UnicodeDecodeError:
            raise FormatError(
                f"The field name {name[:EXCERPT_BYTES]!r} is not valid UTF-8. Print UTF-8."
            ) from None


def pack_bits(flags: BoolArray) -> Any:
    """Return `flags` as an Arrow bitmap."""
    return pa.py_buffer(np.packbits(flags, bitorder="little"))


def view_numbers(values: JsonValues, dtype: Any) -> NDArray[Any]:
    """Return `values` parsed as `dtype`, with 0 for a null, or raise ArrowInvalid."""
    array = values.cast_strings(pa.from_numpy_dtype(dtype))
    numbers = np.frombuffer(array.buffers()[1], dtype, len(array))
    return numbers if values.validity is None else np.where(values.kinds != NULL, numbers, 0)


def find_invalid_row(array: Any, convert: Callable[[Any], object]) -> int:
    """Return the first row of `array` for which `convert`, which rejects the array, fails."""
    start, end = 0, len(array)
    while end - start > 1:
        middle = (start + end) // 2
        try:
            convert(array[start:middle])
            start = middle
        except pa.ArrowInvalid:
            end = middle
    return start


def _cut_container(text: str) -> str:
    """Return `text` up to the bracket that closes its first, ignoring quotes."""
    depth = 0
    for index, character in enumerate(text):
        depth += (character in "[{") - (character in "]}")
        if not depth:
            return text[: index + 1]
    return f"{text}..."
