"""The types of Parquet output columns, and the syntax of howdah.output.schema."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from ..errors import FormatError

MAX_DECIMAL_DIGITS = 38
MAX_NESTING_DEPTH = 32
INTEGER_TYPES = tuple(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))
TIME_UNITS = ("ms", "us", "ns")
COLUMN_TYPES_KEY = "howdah.column.types"  # In a Parquet footer: `list_column_types`, as JSON.
_SCALAR_TYPES = (*INTEGER_TYPES, "boolean", "float", "double", "string", "binary", "date")
_TYPES_WITH_UNIT = ("time", "timestamp", "timestamptz")
_ALIASES = {
    "bool": "boolean",
    "tinyint": "int8",
    "smallint": "int16",
    "int": "int32",
    "integer": "int32",
    "bigint": "int64",
    "long": "int64",
    "ubigint": "uint64",
    "float32": "float",
    "float64": "double",
    "varchar": "string",
    "text": "string",
    "blob": "binary",
    "date32": "date",
    "array": "list",
}
_TOKEN = re.compile(r"""`(?:[^`]|``)*`|"(?:[^"]|"")*"|[^\s,:<>()\[\]`"]+|\S""")
_CLOSING_BRACKETS = {"(": ")", "[": "]"}


class ColumnType(NamedTuple):
    """A type. A row is a struct, a list has one field, and a map has a key and a value field."""

    name: str
    fields: tuple[tuple[str, "ColumnType"], ...] = ()
    precision: int = 0
    scale: int = 0
    unit: str = ""

    def count_columns(self) -> int:
        """Return the number of types nested in this one, at any depth."""
        return sum(1 + field_type.count_columns() for _, field_type in self.fields)

    def drop_fields(self, names: Sequence[str]) -> "ColumnType":
        """Return this struct without the fields in `names`."""
        return self._replace(fields=tuple(field for field in self.fields if field[0] not in names))

    def __str__(self) -> str:
        if self.name == "decimal":
            return f"decimal({self.precision},{self.scale})"
        return f"{self.name}({self.unit})" if self.unit else self.name


def build_list_type(element: ColumnType) -> ColumnType:
    return ColumnType("list", (("element", element),))


def build_map_type(key: ColumnType, value: ColumnType) -> ColumnType:
    return ColumnType("map", (("key", key), ("value", value)))


def join_path(path: str, name: str) -> str:
    """Return the name by which messages refer to the field `name` of the column `path`."""
    return f"{path}.{name}" if path else name


def list_column_types(column_type: ColumnType, path: str = "") -> dict[str, str]:
    """Return the type of each column nested in `column_type`, by its path below `path`."""
    types = {}
    for name, field_type in column_type.fields:
        field_path = join_path(path, name)
        types[field_path] = str(field_type)
        types |= list_column_types(field_type, field_path)
    return types


def parse_schema(text: str) -> ColumnType:
    """Return the row type for `text`, such as `id bigint, tags array<string>`."""
    parser = _SchemaParser(text)
    row_type = parser.parse_fields(depth=1)
    parser.expect_token("")
    return row_type


class _SchemaParser:
    """A recursive descent parser. The empty token is the end of the text."""

    def __init__(self, text: str) -> None:
        self._tokens = ["", *reversed(_TOKEN.findall(text))]

    def expect_token(self, expected: str) -> None:
        if self._tokens[-1] != expected:
            raise self._build_error(repr(expected) if expected else "',' or the end")
        self._tokens.pop()

    def parse_fields(self, depth: int) -> ColumnType:
        fields: dict[str, ColumnType] = {}
        while not fields or self._accept_token(","):
            name = self._parse_name()
            if name in fields:
                raise FormatError(f"The column {name!r} is declared twice.")
            self._accept_token(":")
            fields[name] = self._parse_type(depth)
        return ColumnType("struct", tuple(fields.items()))

    def _accept_token(self, token: str) -> bool:
        is_next = self._tokens[-1] == token
        if is_next:
            self._tokens.pop()
        return is_next

    def _build_error(self, expected: str) -> FormatError:
        actual = repr(self._tokens[-1]) if self._tokens[-1] else "the end"
        return FormatError(f"Expected {expected}, but found {actual}.")

    def _parse_name(self) -> str:
        token = self._tokens[-1]
        if token in ',:<>()[]`"' and len(token) < 2:
            raise self._build_error("a column name")
        self._tokens.pop()
        quote = token[0]
        return token[1:-1].replace(2 * quote, quote) if quote in '`"' else token

    def _parse_type(self, depth: int) -> ColumnType:
        name = self._tokens[-1].lower()
        name = _ALIASES.get(name, name)
        if name not in (*_SCALAR_TYPES, *_TYPES_WITH_UNIT, "decimal", "list", "struct", "map"):
            raise self._build_error("a type")
        self._tokens.pop()
        if name in _SCALAR_TYPES:
            return ColumnType(name)
        if name == "decimal":
            return self._parse_decimal()
        if name in _TYPES_WITH_UNIT:
            unit = ",".join(self._parse_arguments()) or "us"
            if unit not in TIME_UNITS:
                raise FormatError(f"The unit of {name} must be ms, us or ns, not {unit!r}.")
            return ColumnType(name, unit=unit)
        if depth == MAX_NESTING_DEPTH:
            raise FormatError(f"Types are nested more than {MAX_NESTING_DEPTH} levels deep.")
        self.expect_token("<")
        if name == "struct":
            nested_type = self.parse_fields(depth + 1)
        elif name == "list":
            nested_type = build_list_type(self._parse_type(depth + 1))
        else:
            key = self._parse_type(depth + 1)
            if key.name not in ("string", "date", *INTEGER_TYPES):
                raise FormatError(f"A map's key must be a string, a date or an integer, not {key}.")
            self.expect_token(",")
            nested_type = build_map_type(key, self._parse_type(depth + 1))
        self.expect_token(">")
        return nested_type

    def _parse_arguments(self) -> list[str]:
        """Return the comma-separated tokens in the brackets that follow, if any do."""
        arguments: list[str] = []
        if closing_bracket := _CLOSING_BRACKETS.get(self._tokens[-1]):
            self._tokens.pop()
            while self._tokens[-1] and (not arguments or self._accept_token(",")):
                arguments.append(self._tokens[-1] and self._tokens.pop())
            self.expect_token(closing_bracket)
        return arguments

    def _parse_decimal(self) -> ColumnType:
        arguments = ",".join(self._parse_arguments())
        if match := re.fullmatch(r"([0-9]{1,2})(?:,([0-9]{1,2}))?", arguments):
            precision, scale = int(match[1]), int(match[2] or 0)
            if max(scale, 1) <= precision <= MAX_DECIMAL_DIGITS:
                return ColumnType("decimal", precision=precision, scale=scale)
        raise FormatError(
            f"decimal({arguments}) needs a precision from 1 to {MAX_DECIMAL_DIGITS} and a scale "
            "that is no larger, as in decimal(18,2)."
        )
