"""The properties of the Parquet and ORC formats."""

import csv
from collections.abc import Sequence

from ....common.conf import keys
from ....common.errors import UsageError
from ....formats.errors import FormatError
from ....protos.generated.job_pb2 import Input, Output
from .job_conf import JobConf

# From the values of parquet.compression, and from Output.codec, to Arrow's names.
PARQUET_COMPRESSIONS = {
    "UNCOMPRESSED": "none",
    "SNAPPY": "snappy",
    "GZIP": "gzip",
    "ZSTD": "zstd",
    "LZ4": "lz4",
    "LZ4_RAW": "lz4",
    "BROTLI": "brotli",
}
PARQUET_CODECS = {"deflate": "gzip", "gz": "gzip", "zst": "zstd", "snappy": "snappy", "lz4": "lz4"}


def set_table_input_options(plan: Input, conf: JobConf) -> None:
    """Set the columns that `plan` selects, and have a table's subdirectories read."""
    names = conf.get_first(keys.INPUT_COLUMNS)
    if plan.format not in (Input.PARQUET, Input.ORC):
        if names:
            raise UsageError(
                f"{keys.INPUT_COLUMNS} needs -inputformat ParquetInputFormat or OrcInputFormat."
            )
        return
    if plan.subdirectory_policy == Input.REJECT:
        plan.subdirectory_policy = Input.READ
    for row in csv.reader(names.splitlines(keepends=True), skipinitialspace=True):
        plan.columns.extend(name for name in dict.fromkeys(row) if name not in plan.columns)


def set_table_output_options(plan: Output, conf: JobConf) -> None:
    """Set the schema and the compression of `plan`, whose `codec` is already set."""
    schema = conf.get_first(keys.OUTPUT_SCHEMA)
    if plan.format != Output.PARQUET:
        if schema:
            raise UsageError(f"{keys.OUTPUT_SCHEMA} needs -outputformat ParquetOutputFormat.")
        return
    if schema:
        _check_schema(schema, plan.routing.columns)
    plan.schema = schema
    plan.lazy |= not schema  # A task without rows has nothing to infer columns from.
    if conf.get_first(keys.PARQUET_COMPRESSION) or not plan.codec:
        plan.parquet_compression = conf.get_choice(keys.PARQUET_COMPRESSION, PARQUET_COMPRESSIONS)
    elif plan.codec in PARQUET_CODECS:
        plan.parquet_compression = PARQUET_CODECS[plan.codec]
    else:
        raise UsageError(
            f"Parquet does not support {conf.get_trimmed(keys.OUTPUT_CODEC)}. Set "
            f"{keys.PARQUET_COMPRESSION} to one of {', '.join(PARQUET_COMPRESSIONS)}."
        )
    plan.codec = ""


def _check_schema(schema: str, partition_columns: Sequence[str]) -> None:
    from ....formats.tables.schema import parse_schema

    try:
        schema.encode()
        row_type = parse_schema(schema)
    except (FormatError, UnicodeError) as error:
        raise UsageError(
            f"{keys.OUTPUT_SCHEMA} is invalid. {error}\nList each column's name and type, as in: "
            "id bigint, price decimal(9,2), day date, tags array<string>"
        ) from None
    for name, column_type in row_type.fields:
        if name in partition_columns and column_type.fields:
            raise UsageError(
                f"{keys.OUTPUT_PARTITION_COLUMNS} names {name!r}, which is a {column_type} in "
                f"{keys.OUTPUT_SCHEMA}. Partition by a column whose type is not nested."
            )
    if not row_type.drop_fields(partition_columns).fields:
        raise UsageError(
            f"{keys.OUTPUT_PARTITION_COLUMNS} names every column of {keys.OUTPUT_SCHEMA}, but a "
            "Parquet file needs one. Partition by fewer columns."
        )
