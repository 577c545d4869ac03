"""Inference of a Parquet schema from summaries of JSON values.

Merging summaries is commutative, associative and idempotent, apart from the examples that they keep
for error messages. A job's schema therefore does not depend on how its rows are divided among
tasks, or on the order in which the tasks finish.
"""

import hashlib
import json
from dataclasses import dataclass, field
from typing import Any, Self

from ..errors import FormatError
from .schema import MAX_DECIMAL_DIGITS, ColumnType, build_list_type, build_map_type, join_path

MAX_INFERRED_COLUMNS = 4096
MAX_EXACT_INTEGER = 2**53  # A double holds every integer up to this magnitude.
JSON_TYPES = ("boolean", "number", "string", "array", "object")
TOO_MANY_COLUMNS_MESSAGE = (
    f"The rows have more than {MAX_INFERRED_COLUMNS:,} distinct field names, such as {{!r}}. "
    "Declare the columns with howdah.output.schema, where an object with arbitrary keys is a "
    "map<string,TYPE>."
)
_STRING = ColumnType("string")


@dataclass
class ColumnSummary:
    """What determines the type of a column, over all of the values seen so far."""

    # One value for each JSON type seen, and for each of these kinds of number: "fraction" (not
    # written as an integer), "non_finite", and "inexact" (a fraction that a double would change).
    examples: dict[str, str] = field(default_factory=dict)
    min_integer: int = 0
    max_integer: int = 0
    integer_digits: int = 0  # The maximum before the decimal point.
    scale: int = 0  # The maximum number of digits after it.
    position: int = 0  # The highest index that this field had in an object. It orders the columns.
    children: dict[str, "ColumnSummary"] = field(default_factory=dict)  # An array's one is "[]".

    @classmethod
    def decode_json(cls, data: bytes) -> Self:
        """Return the summary that `encode_json` encoded as `data`, or an empty one for b""."""
        return cls._from_dict(json.loads(data)) if data else cls()

    @classmethod
    def _from_dict(cls, values: dict[str, Any]) -> Self:
        values["children"] = {name: cls._from_dict(v) for name, v in values["children"].items()}
        return cls(**values)

    def encode_json(self) -> bytes:
        return json.dumps(self, default=vars, separators=(",", ":")).encode()

    def merge_summary(self, other: "ColumnSummary") -> None:
        """Add the values that `other` summarizes."""
        self.examples = other.examples | self.examples
        self.min_integer = min(self.min_integer, other.min_integer)
        self.max_integer = max(self.max_integer, other.max_integer)
        self.integer_digits = max(self.integer_digits, other.integer_digits)
        self.scale = max(self.scale, other.scale)
        self.position = max(self.position, other.position)
        for name, child in other.children.items():
            self.children.setdefault(name, ColumnSummary()).merge_summary(child)


def infer_row_type(rows: ColumnSummary) -> ColumnType:
    """Return the type that holds all of `rows` unchanged, or raise FormatError if none does."""
    row_type = _infer_struct_type(rows, "")
    if row_type.count_columns() > MAX_INFERRED_COLUMNS:
        widest = max(row_type.fields, key=lambda field: field[1].count_columns())
        raise FormatError(TOO_MANY_COLUMNS_MESSAGE.format(widest[0]))
    return row_type


def compute_fingerprint(row_type: ColumnType) -> bytes:
    return hashlib.sha256(json.dumps(row_type).encode()).digest()[:16]


def _infer_struct_type(summary: ColumnSummary, path: str) -> ColumnType:
    names = sorted(summary.children, key=lambda name: (summary.children[name].position, name))
    fields = ((name, _infer_type(summary.children[name], join_path(path, name))) for name in names)
    return ColumnType("struct", tuple(fields))


def _infer_type(summary: ColumnSummary, path: str) -> ColumnType:
    json_types = [name for name in JSON_TYPES if name in summary.examples]
    match json_types:
        case [first, second, *_]:
            raise FormatError(
                f"The column {path!r} has the {first} {summary.examples[first]} and the {second} "
                f"{summary.examples[second]}, but a Parquet column has one type. Print one type, "
                "or null, in every row."
            )
        case ["boolean"]:
            return ColumnType("boolean")
        case ["number"]:
            return _infer_number_type(summary, path)
        case ["array"]:
            return build_list_type(_infer_type(summary.children["[]"], f"{path}[]"))
        case ["object"] if summary.children:
            return _infer_struct_type(summary, path)
        case ["object"]:  # Parquet has no struct without fields.
            return build_map_type(_STRING, _STRING)
    return _STRING


def _infer_number_type(summary: ColumnSummary, path: str) -> ColumnType:
    examples, minimum, maximum = summary.examples, summary.min_integer, summary.max_integer
    largest = max(minimum, maximum, key=abs)
    other_example = examples.get("non_finite") or examples.get("fraction")
    if not other_example:
        if minimum >= -(2**63) and maximum < 2**63:
            return ColumnType("int64")
        if minimum >= 0 and maximum < 2**64:
            return ColumnType("uint64")
    elif "inexact" not in examples and abs(largest) <= MAX_EXACT_INTEGER:
        return ColumnType("double")
    if (
        "non_finite" not in examples
        and summary.integer_digits + summary.scale <= MAX_DECIMAL_DIGITS
    ):
        return ColumnType("decimal", precision=MAX_DECIMAL_DIGITS, scale=summary.scale)
    requirement = examples.get("non_finite") or f"{summary.integer_digits + summary.scale} digits"
    raise FormatError(
        f"The column {path!r} has the value {examples.get('inexact', largest)}, which a double "
        f"would change, and a decimal of {MAX_DECIMAL_DIGITS} digits cannot hold {requirement}. "
        "Print the values as strings, or declare the column's type with howdah.output.schema."
    )
