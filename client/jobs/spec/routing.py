"""Building an Output's Routing: how each record selects its file."""

import re

from ....common.conf import keys
from ....common.errors import UsageError
from ....protos.generated.job_pb2 import Output, Routing
from .job_conf import JobConf, get_simple_name

UNROUTED_CLASS = "MultipleTextOutputFormat"  # Hadoop's base class, which ignores the key.
# Each also goes by its full name in the libraries that users know it from.
ROUTING_CLASSES = {
    "MultipleValueOutputFormat": Routing(),
    "MultipleTextOutputFormatByKey": Routing(keeps_key=True),
    "MultipleLeafValueOutputFormat": Routing(is_leaf=True),
    UNROUTED_CLASS: Routing(keeps_key=True),
}
LIBRARY_PACKAGES = ("nicknack", "oddjob")
# Readers skip a directory that starts with _ or a dot, and Hive would escape the other characters.
COLUMN_PATTERN = r"""[^_.\x00-\x20"#%'*/:=?\\\x7f{\[\]^][^\x00-\x1f"#%'*/:=?\\\x7f{\[\]^]*"""


def remove_library_package(java_class: str) -> str:
    """Return `java_class` without its package if it is a routing class of a known library."""
    package, _, name = java_class.rpartition(".")
    return name if package in LIBRARY_PACKAGES and name in ROUTING_CLASSES else java_class


def set_routing(plan: Output, java_class: str, conf: JobConf) -> None:
    """Set `plan.routing` if the output format `java_class`, or a property, asks for one."""
    name = get_simple_name(java_class)
    leg_count = conf.get_int(keys.OUTPUT_TRAILING_LEGS)
    if leg_count > 0 and (name not in ROUTING_CLASSES or conf.get_int(keys.JOB_REDUCES)):
        conf.add_warning(
            f"{keys.OUTPUT_TRAILING_LEGS} has no effect, except with -numReduceTasks 0 and "
            f"-outputformat {UNROUTED_CLASS}."
        )
        leg_count = 0
    if columns := conf.get_first(keys.OUTPUT_PARTITION_COLUMNS):
        if name in ROUTING_CLASSES or plan.format in (Output.SEQUENCE_FILE, Output.NULL):
            raise UsageError(
                f"{keys.OUTPUT_PARTITION_COLUMNS} does not work with {name}. "
                "Use ParquetOutputFormat, or TextOutputFormat for JSON lines."
            )
        plan.routing.CopyFrom(Routing(source=Routing.COLUMNS, columns=_parse_columns(columns)))
        allows_null = conf.get_bool(keys.OUTPUT_PARTITION_ALLOW_NULL)
        plan.routing.allows_null = allows_null or plan.format != Output.PARQUET
    elif leg_count > 0:
        plan.routing.source, plan.routing.trailing_legs = Routing.INPUT_PATH, leg_count
        plan.routing.is_leaf, plan.routing.keeps_key = True, ROUTING_CLASSES[name].keeps_key
    elif name in ROUTING_CLASSES and name != UNROUTED_CLASS:
        plan.routing.CopyFrom(ROUTING_CLASSES[name])
        plan.routing.SetInParent()
    plan.lazy |= name in ROUTING_CLASSES or plan.HasField("routing")


def _parse_columns(text: str) -> list[str]:
    columns = [name.strip() for name in text.split(",")]
    for index, name in enumerate(columns):
        if name.lower() in map(str.lower, columns[:index]):  # DuckDB and Hive ignore case.
            raise UsageError(f"{keys.OUTPUT_PARTITION_COLUMNS} names {name!r} twice.")
        if not re.fullmatch(COLUMN_PATTERN, name):
            raise UsageError(
                f"{keys.OUTPUT_PARTITION_COLUMNS} has the name {name!r}, which cannot be that of a "
                "directory in a dataset. Use letters, digits and '_', and start with a letter."
            )
    return columns
