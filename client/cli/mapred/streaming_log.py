"""A job's progress on stderr, in the log format that Hadoop writes and that tools parse."""

import contextlib
import re
import sys
import time
from typing import TYPE_CHECKING, TypeAlias

from ....common.ids import AttemptId
from ....protos.generated import jobtracker_pb2 as wire
from ....protos.generated.job_pb2 import JobSpec
from ...jobs import Job
from ...jobs.counters import format_counters, sort_counters
from ...jobs.job import format_attempt_failure, format_bottleneck, format_final_status
from ...jobs.terminal.screen import escape_control_characters, get_terminal_width

if TYPE_CHECKING:
    from ...jobs.terminal.view import TerminalView

STREAM_JOB_LOGGER = "streaming.StreamJob"
JOB_LOGGER, SUBMITTER_LOGGER, INPUT_FORMAT_LOGGER = (
    "mapreduce.Job",
    "mapreduce.JobSubmitter",
    "mapred.FileInputFormat",
)
# mrjob starts a new record at `LEVEL [thread] logger (location)` followed by a separator.
LOG_LEVEL_PATTERN = r"\s[A-Z]+\s+(?=\[|\S+(?:\s+\(|: | - ))"
SEPARATOR_REPLACEMENTS = {": ": ":\t", " - ": " -\t"}

JobView: TypeAlias = "JobLog | TerminalView"


def write_log_record(level: str, logger: str, message: str) -> None:
    """Write one record. There is no colour or redrawing: mrjob reads these from a terminal."""
    now = time.time()
    timestamp = (
        f"{time.strftime('%Y-%m-%d %H:%M:%S', time.localtime(now))},{int(now % 1 * 1000):03}"
    )
    write_stderr(f"{timestamp} {level} {logger}: {message}")


def write_stderr(text: str) -> None:
    with contextlib.suppress(OSError):  # The job must continue if stderr is closed.
        sys.stderr.write(text + "\n")


def escape_message(message: str) -> str:
    """Escape control characters in `message`, and lines that mrjob would parse as new records."""
    first, *rest = escape_control_characters(message).split("\n")
    return "\n".join([first, *map(_escape_record_separators, rest)])


def _escape_record_separators(line: str) -> str:
    if not (level_match := re.search(LOG_LEVEL_PATTERN, line)):
        return line
    rest = line[level_match.end() :]
    for separator, replacement in SEPARATOR_REPLACEMENTS.items():
        rest = rest.replace(separator, replacement)
    return line[: level_match.end()] + rest


def create_view(*, is_quiet: bool = False, is_verbose: bool = False) -> JobView:
    """Return the view for stderr: Hadoop's log, unless a person is reading it or `is_quiet`."""
    if not is_quiet and (is_verbose or not get_terminal_width(sys.stderr)):
        return JobLog()
    from ...jobs.terminal.view import TerminalView

    return TerminalView(sys.stderr, is_quiet=is_quiet)


class JobLog:
    """Logs a job's progress, failed attempts and counters, as Hadoop's job client does.

    Its public methods are those of `TerminalView`.
    """

    def __init__(self) -> None:
        self._progress = ""
        self._first_attempt_ids: dict[tuple[str, bytes], str] = {}  # By failure signature.
        self._spec: JobSpec | None = None

    def show_notice(self, text: str) -> None:
        write_log_record("INFO", STREAM_JOB_LOGGER, text)

    def show_job_state(self, text: str) -> None:
        write_log_record("INFO", JOB_LOGGER, text)

    def show_warning(self, text: str) -> None:
        write_log_record("WARN", STREAM_JOB_LOGGER, text)

    def show_error(self, text: str) -> None:
        write_log_record("ERROR", STREAM_JOB_LOGGER, text)

    def show_submission(self, job: Job, submission: wire.SubmitResponse) -> None:
        write_log_record(
            "INFO", INPUT_FORMAT_LOGGER, f"Total input files to process : {submission.input_files}"
        )
        write_log_record("INFO", SUBMITTER_LOGGER, f"number of splits:{submission.splits}")
        write_log_record("INFO", SUBMITTER_LOGGER, f"Submitting tokens for job: {job.id}")
        write_log_record("INFO", JOB_LOGGER, f"The url to track the job: {job.url}")

    def monitor_job(self, job: Job) -> wire.JobStatus:
        """Log the updates of `job` until it finishes, and return its final status."""
        write_log_record("INFO", JOB_LOGGER, f"Running job: {job.id}")
        write_log_record("INFO", JOB_LOGGER, f"Job {job.id} running in uber mode : false")
        self._log_progress(wire.JobStatus())
        for update in job.follow():
            self._log_progress(update.status)
            for event in update.events:
                self._log_event(job, event)
        status = update.status
        write_log_record("INFO", JOB_LOGGER, escape_message(format_final_status(status)))
        if status.state == wire.JobStatus.SUCCEEDED:
            counters = sort_counters(update.counters, has_reduces=status.reduces.tasks > 0)
            write_log_record("INFO", JOB_LOGGER, format_counters(counters))
        if bottleneck := format_bottleneck(status):
            write_log_record("INFO", JOB_LOGGER, escape_message(bottleneck))
        if status.state != wire.JobStatus.SUCCEEDED:
            self.show_error("Job not successful!")
        return status

    def _log_progress(self, status: wire.JobStatus) -> None:
        maps, reduces = int(status.maps.fraction * 100), int(status.reduces.fraction * 100)
        if (progress := f" map {maps}% reduce {reduces}%") != self._progress:
            self._progress = progress
            write_log_record("INFO", JOB_LOGGER, progress)

    def _log_event(self, job: Job, event: wire.JobEvent) -> None:
        if event.HasField("failed_attempt"):
            attempt = event.failed_attempt
            heading = f"Task Id : {attempt.attempt_id}, Status : FAILED"
            write_log_record(
                "INFO",
                JOB_LOGGER,
                escape_message(f"{heading}\n{self._format_failure(job, attempt)}"),
            )
        else:
            write_log_record(
                "WARN" if event.warning else "INFO",
                JOB_LOGGER,
                escape_message(event.warning or event.notice),
            )

    def _format_failure(self, job: Job, attempt: wire.AttemptReport) -> str:
        """Describe the failure of `attempt`, or refer to an earlier attempt with the same error.

        A task's last attempt is always described in full, because that is the one that mrjob shows.
        """
        last_line = attempt.stderr.rstrip().rpartition(b"\n")[2]  # Others may contain its path.
        signature = (attempt.failure.message, last_line)
        first_attempt_id = self._first_attempt_ids.setdefault(signature, attempt.attempt_id)
        parsed = AttemptId.parse(attempt.attempt_id)
        self._spec = self._spec or job.get_report().spec
        retry_policy = self._spec.map_retries if parsed.is_map else self._spec.reduce_retries
        is_last = attempt.failure.certain or parsed.number + 1 >= retry_policy.max_attempts
        if is_last or attempt.failure.bad_record.kind or first_attempt_id == attempt.attempt_id:
            return format_attempt_failure(attempt)
        return f"The same error as {first_attempt_id}."
