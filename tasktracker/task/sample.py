"""Reduces the splits of a job with `-sample N` to the first N records of its input.

Such a job has one map task. Its attempt counts records until it has N, drops the later ranges, and
limits the last one. The mapper, the search for a bad record and a replay then read the same input.
"""

from ...formats.errors import FormatError
from ...protos.generated.job_pb2 import Input, StreamFormat
from ...protos.generated.task_pb2 import FileRange, LaunchAttempt
from ..errors import TaskFailure
from .context import AttemptContext
from .record_reader import RecordReader


def restrict_to_sample(attempt: AttemptContext, launch: LaunchAttempt) -> None:
    """Trim the splits of `launch`, and of its `attempt`, if the job runs on a sample."""
    if not (remaining_count := attempt.spec.input.sample_records):
        return
    for split_index, split in enumerate(launch.splits):
        for range_index, file_range in enumerate(split.ranges):
            remaining_count -= _limit_range(attempt, file_range, remaining_count)
            if not remaining_count:
                del split.ranges[range_index + 1 :]
                del launch.splits[split_index + 1 :]
                del attempt.input.splits[split_index + 1 :]
                return


def _limit_range(attempt: AttemptContext, file_range: FileRange, max_count: int) -> int:
    """Set the `record_limit` that ends `file_range` after `max_count` records. Return their count.

    The limit counts each line of a CSV record, as `Map input records` does.
    """
    config = attempt.spec.input
    if config.format == Input.WHOLE_FILE:
        return 1
    attempt.input.start_range(file_range)
    file_range.record_limit = record_count = line_count = 0
    try:
        with attempt.input.open_file(file_range.file) as file:
            reader = RecordReader(file, file_range, config, {})
            for chunk, is_header in reader.read_whole_records(_select_stream(attempt)):
                if is_header:
                    continue
                taken_count = min(len(chunk.first_lines), max_count - record_count)
                is_partial = taken_count < len(chunk.first_lines)
                line_count += (
                    chunk.first_lines[taken_count] if is_partial else len(chunk.line_starts)
                )
                if (record_count := record_count + taken_count) == max_count:
                    file_range.record_limit = int(line_count)
                    break
    except FormatError as error:
        raise TaskFailure(f"{file_range.file.uri}: {error}", non_retryable=True) from None
    return record_count


def _select_stream(attempt: AttemptContext) -> StreamFormat:
    """Return the format of the mapper's stdin. A built-in mapper's records are counted as text."""
    if attempt.spec.mapper.HasField("command"):
        return attempt.spec.mapper.command.input
    return StreamFormat(protocol=StreamFormat.TEXT, separator=b"\t")
