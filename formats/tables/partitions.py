"""The columns that Hive-style directories, such as `day=2024-01-31`, add to a table's rows."""

import json
import re
from collections.abc import Iterable, Mapping
from itertools import takewhile
from urllib.parse import unquote

NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
_CANONICAL_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")


def parse_partition(uri: str) -> dict[str, str | None]:
    """Return the values of the NAME=VALUE directories that are directly above the file `uri`."""
    directories = takewhile(lambda name: name.find("=") > 0, reversed(uri.split("/")[3:-1]))
    pairs = (map(unquote, directory.split("=", 1)) for directory in reversed(list(directories)))
    return {name: None if value == NULL_PARTITION else value for name, value in pairs}


def infer_partition_columns(uris: Iterable[str]) -> dict[str, bool]:
    """Return the partition columns of the files `uris`, and whether each has only integers."""
    columns: dict[str, bool] = {}
    for directory in dict.fromkeys(uri.rpartition("/")[0] for uri in uris):
        for name, value in parse_partition(f"{directory}/").items():
            is_integer = value is None or bool(_CANONICAL_INTEGER.fullmatch(value))
            columns[name] = columns.get(name, True) and is_integer
    return columns


def format_partition(uri: str, columns: Mapping[str, bool]) -> dict[str, bytes]:
    """Return the JSON value that the file `uri` has for each of the inferred `columns`."""
    values = parse_partition(uri)
    return {
        name: value.encode() if (value := values.get(name)) and is_integer else encode_json(value)
        for name, is_integer in columns.items()
    }


def encode_json(text: str | None) -> bytes:
    return json.dumps(text, ensure_ascii=False).encode(errors="backslashreplace")
