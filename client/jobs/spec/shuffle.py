"""Building a JobSpec's Shuffle: how records are partitioned and sorted."""

import re

from ....common.conf import keys
from ....common.errors import UsageError
from ....protos.generated.job_pb2 import KeyRange, PartitionFile, Shuffle
from ...fs.base import FileStatus, FileSystem
from ..context import JobContext
from .cache_files import CacheManifest
from .job_conf import JobConf, find_class

PARTITIONERS = {
    "HashPartitioner": Shuffle.HASH,
    "KeyFieldBasedPartitioner": Shuffle.KEY_FIELDS,
    "BinaryPartitioner": Shuffle.BINARY,
    "TotalOrderPartitioner": Shuffle.TOTAL_ORDER,
}
USES_KEY_FIELDS = {"KeyFieldBasedComparator": True, "Text$Comparator": False}
POSITION = r"([0-9]{1,9})(?:\.([0-9]{1,9}))?([nr]*)"
MAX_KEY_RANGES = 100
MAX_PARTITION_FILE_BYTES = 16 << 20


def plan_shuffle(conf: JobConf) -> Shuffle:
    """Build the Shuffle from the comparator, partitioner and sort properties in `conf`."""
    plan = Shuffle(
        sort_ranges=_get_sort_ranges(conf),
        key_field_separator=conf.get_separator(keys.KEY_FIELD_SEPARATOR),
        sort_values=conf.get_bool(keys.SORT_VALUES),
        buffer_bytes=conf.get_int(keys.SORT_BUFFER_MB, 0) << 20,
    )
    _set_partitioner(plan, conf)
    if len(plan.key_field_separator) > 1 and (plan.sort_ranges or plan.partition_ranges):
        conf.add_warning(
            f"Key fields end exactly at {keys.KEY_FIELD_SEPARATOR}. Hadoop would cut them later."
        )
    return plan


def _get_sort_ranges(conf: JobConf) -> list[KeyRange]:
    """Return the comparator's key ranges, which are empty for plain byte order."""
    # The grouping comparator is only validated: a command receives every key regardless.
    if grouping := conf.get_first(keys.GROUP_COMPARATOR):
        find_class(grouping, USES_KEY_FIELDS, keys.GROUP_COMPARATOR)
    comparator = conf.get_first(keys.KEY_COMPARATOR)
    if comparator and find_class(comparator, USES_KEY_FIELDS, keys.KEY_COMPARATOR):
        return parse_key_ranges(keys.KEY_COMPARATOR_OPTIONS, conf)
    if conf.get_first(keys.KEY_COMPARATOR_OPTIONS):
        raise UsageError(
            f"{keys.KEY_COMPARATOR_OPTIONS} is set without its class, and Hadoop would ignore "
            "it. Remove it to keep byte order, or sort by it with\n"
            f"  -D {keys.KEY_COMPARATOR}=org.apache.hadoop.mapred.lib.KeyFieldBasedComparator"
        )
    return []


def get_named_partitioner(conf: JobConf) -> Shuffle.Partitioner.ValueType | None:
    """Return the partitioner that `conf` names, if any. Raise for an unknown class."""
    name = conf.get_first(keys.OLD_API_PARTITIONER, keys.PARTITIONER)
    return find_class(name, PARTITIONERS, "-partitioner") if name else None


def _set_partitioner(plan: Shuffle, conf: JobConf) -> None:
    if (partitioner := get_named_partitioner(conf)) is not None:
        plan.partitioner = partitioner
    elif _get_partition_ranges(conf):
        plan.partitioner = Shuffle.KEY_FIELDS
        conf.add_warning(
            "Partitioning by the key fields that are set. Hadoop would ignore them without "
            "-partitioner org.apache.hadoop.mapred.lib.KeyFieldBasedPartitioner."
        )
    if plan.partitioner == Shuffle.KEY_FIELDS:
        plan.partition_ranges.extend(_get_partition_ranges(conf))
    elif plan.partitioner == Shuffle.BINARY:
        plan.binary_left_offset = conf.get_int(keys.BINARY_LEFT_OFFSET)
        plan.binary_right_offset = conf.get_int(keys.BINARY_RIGHT_OFFSET)


def attach_partition_file(
    plan: Shuffle, conf: JobConf, manifest: CacheManifest, context: JobContext
) -> None:
    """Add the partition file that `conf` names or `manifest` ships to a total-order `plan`.

    If there is none, the job samples its keys. With one reducer it needs no split points.
    """
    if plan.partitioner != Shuffle.TOTAL_ORDER:
        return
    if conf.get_int(keys.JOB_REDUCES) == 1:
        plan.partitioner = Shuffle.HASH
    elif location := _find_partition_file(conf, manifest, context):
        plan.partition_file.CopyFrom(_read_partition_file(*location))


def _find_partition_file(
    conf: JobConf, manifest: CacheManifest, context: JobContext
) -> tuple[FileSystem, FileStatus] | None:
    """Return the partition file. Its default name is first looked for among the cache files."""
    default_name, text = keys.DEFAULTS[keys.PARTITION_FILE], conf.get_first(keys.PARTITION_FILE)
    shipped = manifest.sources.get(text or default_name)
    if shipped and text in ("", default_name):
        return shipped.fs, shipped.status
    if not text:
        return None
    fs, path = context.resolve(text)
    if status := fs.find(path):
        return fs, status
    if shipped:
        return shipped.fs, shipped.status
    raise UsageError(
        f"The partition file {fs.uri}{path} does not exist. Correct {keys.PARTITION_FILE}, or "
        "remove it to let the job choose its own split points."
    )


def _read_partition_file(fs: FileSystem, status: FileStatus) -> PartitionFile:
    """Return the file `status` of `fs`. The maps parse it, because that needs NumPy."""
    from ....formats.sequence_file.header import is_sequence_file  # Few jobs need it.

    uri = fs.uri + status.path
    if status.is_dir:
        raise UsageError(f"The partition file {uri} is a directory. Name one SequenceFile in it.")
    if status.length > MAX_PARTITION_FILE_BYTES:
        raise UsageError(
            f"The partition file {uri} has {status.length:,} bytes, over the limit of "
            f"{MAX_PARTITION_FILE_BYTES >> 20} MiB. Write shorter keys, and no values."
        )
    with fs.open(status.path) as file:
        content = file.readall()
    if not is_sequence_file(content):
        raise UsageError(
            f"The partition file {uri} is not a SequenceFile. Write it with -outputformat "
            "SequenceFileOutputFormat, or omit it to let the job choose its own split points."
        )
    return PartitionFile(uri=uri, content=content)


def _get_partition_ranges(conf: JobConf) -> list[KeyRange]:
    if not conf.get_first(keys.PARTITION_KEY_FIELDS):
        return parse_key_ranges(keys.KEY_PARTITIONER_OPTIONS, conf)
    count = conf.get_int(keys.PARTITION_KEY_FIELDS)
    return [KeyRange(start_field=1, start_byte=1, end_field=count)] if count else []


def parse_key_ranges(name: str, conf: JobConf) -> list[KeyRange]:
    """Parse property `name`, such as `-r -k1,1 -k2.3,2nr`. The default is the whole key."""
    if not conf.get(name):
        return []
    positions = []
    flags = ""
    for token in re.findall(r"-k\s*\S+|\S+", conf[name]):
        if token.startswith("-k") and (position := token[2:].strip()):
            positions.append(position)
        elif re.fullmatch("-[nr]+", token):
            flags += token
            if token not in ("-n", "-r", "-nr"):
                conf.add_warning(f"{token} in {name} is applied. Hadoop would ignore it.")
        else:
            conf.add_warning(f"{token} in {name} is ignored. The options are -k, -n and -r.")
    if len(positions) > MAX_KEY_RANGES:
        raise UsageError(f"{name} may have at most {MAX_KEY_RANGES} -k options.")
    return [_parse_key_range(position, flags, name) for position in positions or ["1"]]


def _parse_key_range(position: str, global_flags: str, name: str) -> KeyRange:
    """Parse the `position` of one -k option. `global_flags` apply if it has none of its own."""
    if not (match := re.fullmatch(f"{POSITION}(?:,{POSITION})?", position)):
        raise UsageError(
            f"Invalid -k argument -k{position} in {name}. "
            "The form is -kFIELD[.BYTE][nr][,FIELD[.BYTE][nr]], such as -k2,2nr."
        )
    start_field, start_byte, start_flags, end_field, end_byte, end_flags = match.groups("")
    flags = start_flags + end_flags or global_flags
    return KeyRange(
        start_field=max(1, int(start_field)),
        start_byte=max(1, int(start_byte or 1)),
        end_field=int(end_field or 0),
        end_byte=int(end_byte or 0),
        numeric="n" in flags,
        reverse="r" in flags,
    )
