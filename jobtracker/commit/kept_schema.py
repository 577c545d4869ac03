"""The check that new Parquet partitions form one dataset with those that the job keeps.

Readers take the schema of one file and cast the others to it, so DuckDB would read 1.5 as 2 next to
a partition of integers. Each Parquet file that a job writes lists its column types in its footer.
"""

import json
from collections.abc import Iterator, Mapping, Set
from contextlib import suppress

from ...client.fs.base import FileStatus, FileSystem
from ...common import paths
from ...common.conf import keys
from ...common.errors import HowdahError
from ...common.manifests import list_replaced_directories
from ...formats.errors import FormatError
from ...formats.tables.inference import ColumnSummary, infer_row_type
from ...formats.tables.schema import COLUMN_TYPES_KEY, list_column_types, parse_schema
from ...protos.generated.job_pb2 import Output
from .committer import Manifests


def check_kept_schema(fs: FileSystem, path: str, output: Output, manifests: Manifests) -> None:
    """Raise HowdahError if the files of `manifests` conflict with the first one kept in `path`.

    A declared schema may add and omit columns. An inferred one must have the same columns.
    """
    if output.schema:
        row_type = parse_schema(output.schema).drop_fields(output.routing.columns)
    else:
        summary = max((manifest.schema.summary for manifest in manifests.values()), default=b"")
        row_type = infer_row_type(ColumnSummary.decode_json(summary))
    if not (replaced_directories := list_replaced_directories(manifests.values(), output)):
        return
    with suppress(FileNotFoundError, FormatError):  # A new output, or another program's file.
        file = next(_iterate_kept_files(fs, path, replaced_directories), None)
        if file and row_type.fields and (kept_types := _read_column_types(fs, file)):
            new_types = list_column_types(row_type)
            _compare_types(new_types, kept_types, fs.uri + file.path, bool(output.schema))


def _iterate_kept_files(
    fs: FileSystem, root: str, replaced_directories: Set[bytes]
) -> Iterator[FileStatus]:
    def list_children(directory: str) -> list[FileStatus]:
        relative_path = directory.removeprefix(root).strip("/").encode(errors="surrogateescape")
        is_kept = relative_path not in replaced_directories
        return [
            entry
            for entry in fs.listdir(directory)
            if not paths.is_hidden_name(entry.name)
            and (entry.is_dir or (is_kept and entry.name.endswith(".parquet")))
        ]

    entries = paths.walk_depth_first(
        list_children(root), lambda entry: list_children(entry.path) if entry.is_dir else None
    )
    return (entry for entry in entries if not entry.is_dir)


def _read_column_types(fs: FileSystem, file: FileStatus) -> dict[str, str]:
    from ...formats.tables.footers import read_key_value_metadata

    with fs.open(file.path) as reader:
        metadata = read_key_value_metadata(reader, file.length)
    return dict(json.loads(metadata.get(COLUMN_TYPES_KEY.encode(), b"{}")))


def _compare_types(
    new_types: Mapping[str, str], kept_types: Mapping[str, str], kept_uri: str, is_declared: bool
) -> None:
    for name in {**new_types, **kept_types}:
        new_type, kept_type = new_types.get(name, "absent"), kept_types.get(name, "absent")
        is_in_both = name in new_types and name in kept_types
        if new_type != kept_type and (is_in_both or not is_declared):
            raise HowdahError(
                f"The column {name!r} is {new_type} in this job's files, but {kept_type} in "
                f"{kept_uri}, which -overwritePartitions keeps. Declare that file's types in "
                f"{keys.OUTPUT_SCHEMA}, or rewrite all partitions with -overwrite."
            )
