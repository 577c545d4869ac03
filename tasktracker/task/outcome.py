"""Classifies the exception that ended an attempt.

Only FAILED counts as the user's failure, which `failures.maxpercent` may tolerate. An exception is
therefore FAILED only if it is known to come from the job's commands or records. Any other, such as
a DataNode outage, must not remove a task from the output.
"""

import errno
import traceback

from ...common.errors import FileChangedError, HowdahError, UsageError, format_error
from ...formats.errors import FormatError
from ...protos.generated.task_pb2 import AttemptResult, Failure
from ..errors import CacheModifiedError, FetchFailure, InvalidArchiveError, TaskFailure
from ..local_storage.layout import DirectoryLayout
from .context import AttemptContext

# An attempt that wrote less than this before ENOSPC found the disk full, and did not fill it.
MIN_DISK_FILLING_BYTES = 1 << 20
PERMANENT_ERRORS = (
    FileExistsError,
    FileNotFoundError,
    IsADirectoryError,
    NotADirectoryError,
    PermissionError,
)


def build_failure_result(
    attempt: AttemptContext, error: Exception, layout: DirectoryLayout
) -> AttemptResult:
    """Return the result of `attempt`, which raised `error`."""
    if isinstance(error, TaskFailure | FormatError | OSError):
        try:
            attempt.verify_inputs()  # A changed input can crash a command, or look corrupt.
        except (CacheModifiedError, HowdahError, OSError) as cause:
            error = cause
    if isinstance(error, CacheModifiedError):
        return AttemptResult(outcome=AttemptResult.KILLED, warnings=[_sanitize_text(str(error))])
    result = AttemptResult(outcome=_classify_error(attempt, error, layout))
    message, command, non_retryable = format_error(error), "", isinstance(error, FileChangedError)
    if isinstance(error, TaskFailure):
        command, non_retryable = error.command, error.non_retryable
    elif isinstance(error, FetchFailure):
        result.unusable.extend(error.outputs)
    elif _has_filled_disk(attempt, error):
        message = (
            f"{message.rstrip('.')}. The attempt had written {attempt.measure_written_bytes():,} "
            "bytes. Check that the command's output is finite, or add disk space."
        )
    elif not isinstance(error, FormatError | HowdahError | OSError | MemoryError):
        traceback.print_exception(error)
        message = f"Internal error in Howdah: {error!r}. The worker's log has the details."
    result.failure.CopyFrom(
        Failure(
            message=_sanitize_text(message), command=_sanitize_text(command), certain=non_retryable
        )
    )
    if isinstance(error, TaskFailure) and error.crash:
        result.failure.crash.CopyFrom(error.crash)
    if source := attempt.input.current_range:
        result.failure.input = f"{source.file.uri}:{source.start}+{source.length}"
    return result


def _classify_error(
    attempt: AttemptContext, error: Exception, layout: DirectoryLayout
) -> AttemptResult.Outcome.ValueType:
    """Return the outcome for `error`. An OSError on a path in `layout` is a worker fault."""
    if isinstance(error, FetchFailure):
        return AttemptResult.FETCH_FAILED
    if isinstance(error, InvalidArchiveError | FileChangedError | UsageError):
        return AttemptResult.FRAMEWORK_ERROR
    if isinstance(error, TaskFailure | FormatError):
        return AttemptResult.FAILED
    if _has_filled_disk(attempt, error) or (
        isinstance(error, PERMANENT_ERRORS) and not layout.contains_path(str(error.filename))
    ):
        return AttemptResult.FRAMEWORK_ERROR
    if isinstance(error, OSError | HowdahError | MemoryError):
        return AttemptResult.WORKER_FAULT
    return AttemptResult.FRAMEWORK_ERROR


def _has_filled_disk(attempt: AttemptContext, error: Exception) -> bool:
    return (
        isinstance(error, OSError)
        and error.errno in (errno.ENOSPC, errno.EDQUOT)
        and attempt.measure_written_bytes() >= MIN_DISK_FILLING_BYTES
    )


def _sanitize_text(text: str) -> str:
    """A file name or an argument may hold bytes that a protobuf string rejects."""
    return text.encode(errors="replace").decode()
