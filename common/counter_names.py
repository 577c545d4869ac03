"""The display names of Hadoop's standard counters, and the encoding of a counter's value.

Counters are sent and stored under these names. The trailing spaces are Hadoop's.
"""

from ..protos.generated.task_pb2 import Counter

FILE_SYSTEM_GROUP = "File System Counters"
JOB_GROUP = "Job Counters "
FRAMEWORK_GROUP = "Map-Reduce Framework"
SHUFFLE_ERRORS = "Shuffle Errors"
INPUT_GROUP = "File Input Format Counters "
OUTPUT_GROUP = "File Output Format Counters "

MAP_INPUT_RECORDS = "Map input records"
MAP_OUTPUT_RECORDS = "Map output records"
MAP_SKIPPED_RECORDS = "Map skipped records"
REUSED_SPLITS = "Reused map splits"
MAP_OUTPUT_BYTES = "Map output bytes"
MAP_OUTPUT_MATERIALIZED_BYTES = "Map output materialized bytes"
SPLIT_RAW_BYTES = "Input split bytes"
COMBINE_INPUT_RECORDS = "Combine input records"
COMBINE_OUTPUT_RECORDS = "Combine output records"
REDUCE_INPUT_GROUPS = "Reduce input groups"
REDUCE_SHUFFLE_BYTES = "Reduce shuffle bytes"
REDUCE_INPUT_RECORDS = "Reduce input records"
REDUCE_OUTPUT_RECORDS = "Reduce output records"
SPILLED_RECORDS = "Spilled Records"
SHUFFLED_MAPS = "Shuffled Maps "
FAILED_SHUFFLE = "Failed Shuffles"
MERGED_MAP_OUTPUTS = "Merged Map outputs"
CPU_MILLISECONDS = "CPU time spent (ms)"
MAP_PEAK_MEMORY = "Peak Map Physical memory (bytes)"
REDUCE_PEAK_MEMORY = "Peak Reduce Physical memory (bytes)"

# The display name of each standard counter, by group and by the Java name that `mapred job
# -counter` accepts.
STANDARD_COUNTERS = {
    FILE_SYSTEM_GROUP: {
        f"{scheme}_{constant}": f"{scheme}: Number of {description}"
        for scheme in ("FILE", "HDFS", "S3A")
        for constant, description in (
            ("BYTES_READ", "bytes read"),
            ("BYTES_WRITTEN", "bytes written"),
            ("READ_OPS", "read operations"),
            ("LARGE_READ_OPS", "large read operations"),
            ("WRITE_OPS", "write operations"),
        )
    },
    JOB_GROUP: {
        "NUM_FAILED_MAPS": "Failed map tasks",
        "NUM_FAILED_REDUCES": "Failed reduce tasks",
        "NUM_KILLED_MAPS": "Killed map tasks",
        "NUM_KILLED_REDUCES": "Killed reduce tasks",
        "TOTAL_LAUNCHED_MAPS": "Launched map tasks",
        "TOTAL_LAUNCHED_REDUCES": "Launched reduce tasks",
        "DATA_LOCAL_MAPS": "Data-local map tasks",
        "REUSED_MAP_SPLITS": REUSED_SPLITS,
        "MILLIS_MAPS": "Total time spent by all map tasks (ms)",
        "MILLIS_REDUCES": "Total time spent by all reduce tasks (ms)",
    },
    FRAMEWORK_GROUP: {
        "MAP_INPUT_RECORDS": MAP_INPUT_RECORDS,
        "MAP_OUTPUT_RECORDS": MAP_OUTPUT_RECORDS,
        "MAP_SKIPPED_RECORDS": MAP_SKIPPED_RECORDS,
        "MAP_OUTPUT_BYTES": MAP_OUTPUT_BYTES,
        "MAP_OUTPUT_MATERIALIZED_BYTES": MAP_OUTPUT_MATERIALIZED_BYTES,
        "SPLIT_RAW_BYTES": SPLIT_RAW_BYTES,
        "COMBINE_INPUT_RECORDS": COMBINE_INPUT_RECORDS,
        "COMBINE_OUTPUT_RECORDS": COMBINE_OUTPUT_RECORDS,
        "REDUCE_INPUT_GROUPS": REDUCE_INPUT_GROUPS,
        "REDUCE_SHUFFLE_BYTES": REDUCE_SHUFFLE_BYTES,
        "REDUCE_INPUT_RECORDS": REDUCE_INPUT_RECORDS,
        "REDUCE_OUTPUT_RECORDS": REDUCE_OUTPUT_RECORDS,
        "SPILLED_RECORDS": SPILLED_RECORDS,
        "SHUFFLED_MAPS": SHUFFLED_MAPS,
        "FAILED_SHUFFLE": FAILED_SHUFFLE,
        "MERGED_MAP_OUTPUTS": MERGED_MAP_OUTPUTS,
        "CPU_MILLISECONDS": CPU_MILLISECONDS,
        "MAP_PHYSICAL_MEMORY_BYTES_MAX": MAP_PEAK_MEMORY,
        "REDUCE_PHYSICAL_MEMORY_BYTES_MAX": REDUCE_PEAK_MEMORY,
    },
    SHUFFLE_ERRORS: {
        name: name
        for name in "BAD_ID CONNECTION IO_ERROR WRONG_LENGTH WRONG_MAP WRONG_REDUCE".split()  # noqa: SIM905
    },
    INPUT_GROUP: {"BYTES_READ": "Bytes Read"},
    OUTPUT_GROUP: {"BYTES_WRITTEN": "Bytes Written"},
}


def build_counter(group: str, name: str, value: int) -> Counter:
    """Return a message that holds `value` exactly, even outside the range of 64 bits."""
    clamped = max(-(2**63), min(value, 2**63 - 1))
    exact_value = "" if clamped == value else str(value)
    return Counter(group=group, name=name, value=clamped, exact_value=exact_value)


def get_counter_value(counter: Counter) -> int:
    """Return the exact value of a message made by `build_counter`."""
    return int(counter.exact_value or counter.value)
