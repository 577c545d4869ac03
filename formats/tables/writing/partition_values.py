"""The declared types of partition columns, whose values are stored in paths and not in files."""

from ...batch.column import Column
from ..reading.json_encoder import encode_array
from ..schema import ColumnType
from .converter import convert_values
from .json_values import JsonValues
from .tokenizer import tokenize_lines


def normalize_values(name: str, values: Column, column_type: ColumnType) -> Column:
    """Return the JSON `values` of the column `name`, with one spelling for each value.

    `1`, `1.0` and `1e0` then select one directory. Raise FormatError for a value that
    `column_type` cannot hold.
    """
    lines = Column.join(b'{"":', values, b"}\n")
    tokens, rows, _ = tokenize_lines(lines.content.data, len(values))
    members = JsonValues(tokens, rows, "").get_fields()[""].values
    members.path = name
    array = convert_values(members, column_type)
    if column_type.name == "float":  # Widening 0.1 to a double would append digits to it.
        array = array.cast("string").cast("double")
    return encode_array(array)
