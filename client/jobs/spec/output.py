"""Building a JobSpec's Output: how the part files are written."""

import os

from ....common.conf import keys
from ....common.errors import UsageError
from ....protos.generated.job_pb2 import Output
from ..options import JobOptions
from .job_conf import JobConf, find_class, get_simple_name
from .routing import ROUTING_CLASSES, remove_library_package, set_routing
from .tables import set_table_output_options

FORMATS = {
    "TextOutputFormat": Output.TEXT,
    "SequenceFileOutputFormat": Output.SEQUENCE_FILE,
    "ParquetOutputFormat": Output.PARQUET,
    "NullOutputFormat": Output.NULL,
    **dict.fromkeys(ROUTING_CLASSES, Output.TEXT),
}
CODECS = {
    "DefaultCodec": "deflate",
    "DeflateCodec": "deflate",
    "GzipCodec": "gz",
    "BZip2Codec": "bz2",
    "ZStandardCodec": "zst",
    "SnappyCodec": "snappy",
    "Lz4Codec": "lz4",
}
COMPRESSION_TYPES = {name: name for name in ("NONE", "RECORD", "BLOCK")}


def plan_output(options: JobOptions, conf: JobConf) -> Output:
    """Build the Output from `options` and `conf`, except its URI, replication and block size."""
    plan = Output(
        separator=_get_output_separator(conf),
        lazy=options.get("lazy_output", False),
        success_marker=conf.get_bool(keys.SUCCESS_MARKER),
    )
    name = conf.get_first(keys.OLD_API_OUTPUT_FORMAT, keys.OUTPUT_FORMAT)
    if get_simple_name(name) == "LazyOutputFormat":
        plan.lazy = True
        name = conf.get_first(keys.LAZY_OUTPUT_FORMAT)
    name = remove_library_package(name)
    plan.format = find_class(name, FORMATS, "-outputformat") if name else Output.TEXT
    set_routing(plan, name, conf)
    is_plain_text = plan.format == Output.TEXT and get_simple_name(name) not in ROUTING_CLASSES
    if not is_plain_text and "output_format" not in options:
        conf.add_warning(
            f"The output format is {name}, as a property says. Hadoop would ignore that."
        )
    if conf.get_bool(keys.OUTPUT_COMPRESS):
        _set_compression(plan, conf)
    set_table_output_options(plan, conf)
    _set_mode(plan, options)
    return plan


def _set_mode(plan: Output, options: JobOptions) -> None:
    if options.get("overwrite") and options.get("overwrite_partitions"):
        raise UsageError(
            "-overwrite replaces the whole output, and -overwritePartitions only the directories "
            "that the job writes. Keep one."
        )
    if options.get("overwrite") or options.get("overwrite_partitions"):
        plan.mode = Output.OVERWRITE if options.get("overwrite") else Output.OVERWRITE_PARTITIONS
        plan.client_home = os.fsencode(os.path.expanduser("~"))


def _get_output_separator(conf: JobConf) -> bytes:
    if conf.get(keys.OUTPUT_SEPARATOR) != "":
        return conf.get_separator(keys.OUTPUT_SEPARATOR)
    conf.add_warning(
        f"{keys.OUTPUT_SEPARATOR} is empty, so no tab precedes an empty value. "
        "Hadoop would keep it."
    )
    return b""


def _set_compression(plan: Output, conf: JobConf) -> None:
    codec = conf.get_trimmed(keys.OUTPUT_CODEC)
    plan.codec = find_class(codec, CODECS, keys.OUTPUT_CODEC)
    if plan.format == Output.SEQUENCE_FILE:
        compression_type = conf.get_choice(keys.OUTPUT_COMPRESSION_TYPE, COMPRESSION_TYPES)
        plan.compress_blocks = compression_type == "BLOCK"
        if compression_type == "NONE":
            plan.codec = ""
