"""Avro container files in Avro's JSON encoding, which names the branch of each union value.

fastavro's decoded values do not say which branch they came from: an int and a long are both `int`.
So the data is decoded with a schema in which each branch is a record of one field, named as the
branch. A record adds no bytes to the binary encoding, and decodes to `{"long": 1}`.
"""

import io
import json
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from typing import Any

import fastavro
from fastavro.schema import to_parsing_canonical_form

from .errors import FormatError

_ENCODER = json.JSONEncoder(
    separators=(",", ":"),
    ensure_ascii=False,
    allow_nan=False,
    default=lambda data: data.decode("latin-1"),  # The types bytes and fixed.
)


def read_json_lines(file: io.RawIOBase) -> Iterator[bytes]:
    """Yield one line of JSON, without spaces, for each record in `file`."""
    with report_invalid_data():
        yield from map(_encode_line, iterate_data(fastavro.block_reader(io.BufferedReader(file))))


@contextmanager
def report_invalid_data() -> Iterator[None]:
    """Convert fastavro's errors, which have no class of their own, to FormatError."""
    try:
        yield
    except (OSError, FormatError):
        raise
    except Exception as error:
        raise FormatError(f"The Avro file cannot be read ({error!r}). Copy it again.") from None


def get_stored_schema(blocks: Any) -> Any:
    """Return the schema of the block reader `blocks`, with full names and no logical types."""
    return json.loads(to_parsing_canonical_form(blocks.writer_schema))


def iterate_data(blocks: Any) -> Iterator[Any]:
    """Yield each datum of the block reader `blocks` as stored, with its unions' branches named."""
    schema = fastavro.parse_schema(_wrap_union_branches(get_stored_schema(blocks), count()))
    for block in blocks:
        for _ in range(block.num_records):
            yield fastavro.schemaless_reader(block.bytes_, schema, None)


def get_branch_name(branch: Any) -> str:
    """Return the key under which `iterate_data` gives a value of the union's `branch`."""
    return branch if isinstance(branch, str) else str(branch.get("name", branch["type"]))


def _wrap_union_branches(schema: Any, wrapper_ids: Iterator[int]) -> Any:
    match schema:
        case [*branches]:
            return [_wrap_branch(branch, wrapper_ids) for branch in branches]
        case {"fields": fields}:
            types = (_wrap_union_branches(field["type"], wrapper_ids) for field in fields)
            return schema | {"fields": [field | {"type": next(types)} for field in fields]}
        case {"items": items}:
            return schema | {"items": _wrap_union_branches(items, wrapper_ids)}
        case {"values": values}:
            return schema | {"values": _wrap_union_branches(values, wrapper_ids)}
    return schema


def _wrap_branch(branch: Any, wrapper_ids: Iterator[int]) -> Any:
    if branch == "null":
        return branch
    field = {"name": get_branch_name(branch), "type": _wrap_union_branches(branch, wrapper_ids)}
    return {"type": "record", "name": f"_howdah_branch_{next(wrapper_ids)}", "fields": [field]}


def _encode_line(value: Any) -> bytes:
    try:
        text = _ENCODER.encode(value)
    except ValueError:  # JSON has no NaN or Infinity. Avro writes them as strings.
        non_standard = json.dumps(value, default=_ENCODER.default)
        text = _ENCODER.encode(json.loads(non_standard, parse_constant=str))
    return f"{text}\n".encode()
