"""Log messages that explain why an input file is read by a single mapper."""

from collections import Counter

from ...common.conf.keys import REPEAT_HEADER_LINES, SKIP_HEADER_LINES, SPLIT_COMPRESSED
from ...protos.generated.jobtracker_pb2 import JobEvent
from ...protos.generated.journal_pb2 import StoredPlan
from . import splits
from .input_probe import ARCHIVE, get_encoding

MIN_COMPRESSED_BYTES = splits.MIN_SPLITTABLE_BYTES // 4  # Text usually compresses by more than 4.


def explain_unsplit_files(plan: StoredPlan, slot_count: int) -> list[JobEvent]:
    """Return the events for the job's log. `slot_count` affects only these, never the splits."""
    if record_count := plan.spec.input.sample_records:
        return [JobEvent(notice=f"Sample: reading at most {record_count:,} input records.")]
    if plan.spec.input.format == plan.spec.input.WHOLE_FILE:
        return []
    range_counts = Counter(file_range.file for split in plan.splits for file_range in split.ranges)
    if warning := _explain_missing_maps(plan, range_counts):
        return [JobEvent(warning=warning)]
    bytes_per_slot = sum(file.length for file in plan.files) / slot_count
    minimum_bytes = max(splits.MIN_SPLITTABLE_BYTES, bytes_per_slot * splits.SPLIT_SLOP)
    minimum_compressed_bytes = max(MIN_COMPRESSED_BYTES, bytes_per_slot * splits.SPLIT_SLOP)
    unsplit_indexes = [
        index
        for index, file in enumerate(plan.files)
        if file.length >= minimum_compressed_bytes
        and (file.length >= minimum_bytes or get_encoding(plan, index))
        and range_counts[index] == 1
    ]
    if not unsplit_indexes:
        return []
    index = max(unsplit_indexes, key=lambda index: plan.files[index].length)
    if not (hint := _build_hint(plan, index, slot_count)):
        return []
    notice = f"One mapper reads all of {plan.files[index].uri}, which leaves slots idle. {hint}"
    return [JobEvent(notice=notice)]


def _explain_missing_maps(plan: StoredPlan, range_counts: Counter[int]) -> str:
    """Return a warning if an unsplittable file leaves the job with fewer maps than it requests."""
    requested_count = plan.spec.input.maps
    indexes = [i for i, count in range_counts.items() if count == 1 and get_encoding(plan, i)]
    if len(plan.splits) >= requested_count or not indexes:
        return ""
    index = max(indexes, key=lambda index: plan.files[index].length)
    bytes_per_map = sum(file.length for file in plan.files) / requested_count
    if plan.files[index].length <= bytes_per_map * splits.SPLIT_SLOP:
        return ""
    return (
        f"The job requests {requested_count:,} maps but has {len(plan.splits):,}, because one "
        f"mapper reads all of {plan.files[index].uri}. {_build_hint(plan, index, requested_count)}"
    ).rstrip()


def _build_hint(plan: StoredPlan, index: int, slot_count: int) -> str:
    """Return how to split the file `index`, or "" if the job's own settings leave it whole."""
    config, uri, encoding = plan.spec.input, plan.files[index].uri, get_encoding(plan, index)
    if encoding == ARCHIVE:
        return "An archive is never split. Extract it, and use its files."
    if encoding:
        if not splits.can_split_compressed(plan.spec):
            return (
                f"{SPLIT_COMPRESSED} does not apply to this input format, or to a job that "
                "tolerates failed maps. Decompress the file, or store it as several files."
            )
        if config.split_compressed:
            return ""
        return (
            f"To split it, add -D {SPLIT_COMPRESSED}=true. "
            f"If the mapper expects a header, also add -D {REPEAT_HEADER_LINES}=1."
        )
    if splits.has_explicit_size(config) or config.format == config.N_LINE:
        return ""
    if splits.is_whole_for_header(uri, config):
        return (
            f"To split it, add -D {REPEAT_HEADER_LINES}=1 if the mapper expects a header, or else "
            f"-D {SKIP_HEADER_LINES}=1 (0 if the file has no header)."
        )
    if plan.spec.HasField("incremental"):
        return "To split it, add -D mapreduce.input.fileinputformat.split.maxsize=16m."
    return f"To split it, add -D mapreduce.job.maps={slot_count}."
