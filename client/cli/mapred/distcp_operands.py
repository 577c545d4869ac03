"""Resolves distcp's operands, in the command and in its map tasks."""

import re
from collections.abc import Collection

from ....common import paths
from ...connection import Connection
from ...fs.base import FileSystem
from ...fs.registry import SCHEMES


def resolve_operand(
    connection: Connection, text: str, flags: Collection[str]
) -> tuple[FileSystem, str]:
    """Return the file system and path of `text`. An unregistered scheme goes to fsspec."""
    if text.startswith("howdah:///"):
        text = text.removeprefix("howdah://")
    if paths.split_uri(text).scheme in ("", *SCHEMES) and not re.match(r"[^/]*::", text):
        return connection.resolve(text)
    from ...fs.fsspec_adapter import resolve_url  # fsspec is slow to import.

    return resolve_url(
        text, direct="-direct" in flags, verify_checksums="-skipcrccheck" not in flags
    )
