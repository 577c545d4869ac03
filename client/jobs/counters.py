"""A job's counters, under Hadoop's names and in its order."""

from collections.abc import Iterable

from ...common.counter_names import (
    FILE_SYSTEM_GROUP,
    FRAMEWORK_GROUP,
    INPUT_GROUP,
    JOB_GROUP,
    OUTPUT_GROUP,
    SHUFFLE_ERRORS,
    STANDARD_COUNTERS,
    get_counter_value,
)
from ...protos.generated.task_pb2 import Counter

Counters = dict[str, dict[str, int]]  # By group, then by name.

JAVA_GROUPS = {
    "FileSystemCounter": FILE_SYSTEM_GROUP,
    "FileSystemCounters": FILE_SYSTEM_GROUP,
    "JobCounter": JOB_GROUP,
    "JobInProgress$Counter": JOB_GROUP,
    "TaskCounter": FRAMEWORK_GROUP,
    "Task$Counter": FRAMEWORK_GROUP,
    "FileInputFormatCounter": INPUT_GROUP,
    "FileOutputFormatCounter": OUTPUT_GROUP,
}
# These come first. The rest sort by name, and two of them by their Java package.
LEADING_GROUPS = {FILE_SYSTEM_GROUP: 0, JOB_GROUP: 1, FRAMEWORK_GROUP: 2}
SORT_NAMES = {INPUT_GROUP: "org.apache.hadoop.input", OUTPUT_GROUP: "org.apache.hadoop.output"}
REDUCE_COUNTER_PREFIXES = (
    "Combine",
    "Reduce",
    "Peak Reduce",
    "Map output bytes",
    "Map output materialized",
    "Shuffled Maps",
)


def sort_counters(counters: Iterable[Counter], *, has_reduces: bool) -> Counters:
    """Group and sort `counters` as Hadoop does, adding its standard counters as zeros.

    Without `has_reduces`, the standard counters of the shuffle and the reducers are not added.
    """
    groups = {
        group: {name: 0 for name in names.values() if has_reduces or _applies_to_map_only_job(name)}
        for group, names in STANDARD_COUNTERS.items()
        if group != JOB_GROUP and (has_reduces or group != SHUFFLE_ERRORS)
    }
    for counter in counters:
        groups.setdefault(counter.group, {})[counter.name] = get_counter_value(counter)
    order = sorted(
        groups, key=lambda name: (LEADING_GROUPS.get(name, 3), SORT_NAMES.get(name, name))
    )
    return {group: _sort_group(groups[group], group) for group in order}


def _applies_to_map_only_job(name: str) -> bool:
    return not name.startswith(REDUCE_COUNTER_PREFIXES)


def _sort_group(values: dict[str, int], group: str) -> dict[str, int]:
    """Order `values`: the standard counters of `group` first, and the others by name."""
    standard = {
        name: values[name] for name in STANDARD_COUNTERS.get(group, {}).values() if name in values
    }
    return standard | dict(sorted(values.items()))


def find_counter(counters: Counters, group: str, name: str) -> int:
    """Return the value of counter `name` in `group`, or 0. Both may be display or Java names."""
    if group not in counters:
        groups_by_stripped_name = {known.strip(): known for known in counters}
        group = JAVA_GROUPS.get(group.rpartition(".")[2]) or groups_by_stripped_name.get(
            group, group
        )
    values = counters.get(group, {})
    return values.get(STANDARD_COUNTERS.get(group, {}).get(name, name), values.get(f"{name} ", 0))


def format_counters(counters: Counters) -> str:
    """Format `counters` as Hadoop prints them at the end of a job."""
    lines = [f"Counters: {sum(map(len, counters.values()))}"]
    for group, values in counters.items():
        lines += [f"\t{group}", *(f"\t\t{name}={value}" for name, value in values.items())]
    return "\n".join(lines)
