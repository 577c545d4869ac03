"""The handle of a submitted job, and the formatting of its failures."""

import re
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from ...common.errors import HowdahError, UsageError
from ...common.paths import is_hidden_name, walk_depth_first
from ...protos.generated import jobtracker_pb2 as wire
from ...protos.generated.jobtracker_pb2 import AttemptReport
from ...protos.generated.jobtracker_pb2_grpc import JobTrackerStub
from ..fs.base import Bytes, FileStatus, FileSystem
from ..master_client import MasterClient
from .bad_record import list_bad_record_details
from .context import JobContext
from .counters import Counters, sort_counters
from .options import parse_priority

if TYPE_CHECKING:  # Only a replay imports these.
    import subprocess

    from .replay import ReplayRequest

RPC_TIMEOUT_SECONDS = 60
FINAL_STATES = (wire.JobStatus.SUCCEEDED, wire.JobStatus.FAILED, wire.JobStatus.KILLED)
STDERR_LINES = 40
TRACEBACK_HEADER = "Traceback (most recent call last)"
ERROR_LINE = re.compile(r"(?:Error|Exception)\b|^panic:|panicked at")


class JobFailed(HowdahError):
    """A job failed or was killed. The message holds the failing command's stderr."""

    def __init__(self, status: wire.JobStatus, attempt: wire.AttemptReport | None) -> None:
        details = f"\n{format_attempt_failure(attempt)}" if attempt else ""
        super().__init__(format_final_status(status) + details)
        self.status = status
        self.attempt = attempt
        has_record = attempt and attempt.failure.bad_record.kind
        self.bad_record = attempt.failure.bad_record if attempt and has_record else None


def format_final_status(status: wire.JobStatus) -> str:
    """Return Hadoop's log message for the final `status` of a job."""
    if status.state == wire.JobStatus.SUCCEEDED:
        return f"Job {status.job_id} completed successfully"
    state = wire.JobStatus.State.Name(status.state)
    return f"Job {status.job_id} failed with state {state} due to: {status.failure}"


def format_bottleneck(status: wire.JobStatus) -> str:
    """Return the log message that says what bounded the job in `status`, or "" if it was quick."""
    bottleneck = status.bottleneck
    return f"Bottleneck: {bottleneck.summary} {bottleneck.hint}".rstrip() if bottleneck.kind else ""


def format_attempt_failure(attempt: AttemptReport) -> str:
    """Describe the failure of `attempt`. Its stderr is last, since that usually ends with the
    cause.
    """
    failure = attempt.failure
    details = {"Command": failure.command, "Input": failure.input, "Worker": attempt.worker}
    lines = [f"Error: {failure.message or attempt.note}"]
    lines += [f"{label}: {value}" for label, value in details.items() if value]
    lines += [f"{label}: {text}" for label, text in list_bad_record_details(failure.bad_record)]
    if failure.HasField("bad_record") or failure.crash.stdin_address:
        lines.append(f"To run it here: howdah replay {attempt.attempt_id}")
    if stderr := attempt.stderr.decode(errors="replace").rstrip().splitlines():
        excerpt = excerpt_stderr("\n".join(stderr), STDERR_LINES)
        is_truncated = len(stderr) > STDERR_LINES
        lines.append(
            "The end of its stderr (`howdah logs` has more):" if is_truncated else "Its stderr:"
        )
        lines += [f"    {line}" for line in excerpt.splitlines()]
    return "\n".join(lines)


def excerpt_stderr(stderr: str, line_count: int) -> str:
    """Return the last `line_count` lines, preceded by the last stack trace if that is earlier."""
    lines = stderr.splitlines()
    tail_start = max(0, len(lines) - line_count)
    starts = [index for index, line in enumerate(lines) if TRACEBACK_HEADER in line]
    starts = starts or [index for index, line in enumerate(lines) if ERROR_LINE.search(line)]
    if not starts or starts[-1] >= tail_start:
        return "\n".join(lines[tail_start:])
    # Frames are indented, and Python's exception message is the first line after them.
    following = range(starts[-1] + 1, len(lines))
    end = next((index + 1 for index in following if not lines[index][:1].isspace()), len(lines))
    start = max(starts[-1], min(end, tail_start) - line_count)
    if end >= tail_start:
        return "\n".join(lines[start:])
    gap = f"[lines omitted: {tail_start - end:,}]"
    return "\n".join([*lines[start:end], gap, *lines[tail_start:]])


class Job:
    """The handle of job `job_id`. Every call is retried while the JobTracker restarts."""

    def __init__(self, job_id: str, context: JobContext, master: MasterClient) -> None:
        self.id = job_id
        self._context = context
        self._master = master
        self._stub = JobTrackerStub(master.channel)
        self._request = wire.JobRequest(job_id=job_id)

    def __repr__(self) -> str:
        return f"<Job {self.id}>"

    @property
    def url(self) -> str:
        return self._context.cluster.get_job_url(self.id)

    def get_report(self) -> wire.JobReport:
        return self._master.call_rpc(
            lambda: self._stub.GetJob(self._request, timeout=RPC_TIMEOUT_SECONDS)
        )

    def status(self) -> wire.JobStatus:
        """Return the job's current state and progress."""
        return self.get_report().status

    def counters(self) -> Counters:
        """Return the job's current counters, by group and then by name."""
        report = self.get_report()
        return sort_counters(report.counters, has_reduces=report.spec.reduces > 0)

    def describe(self) -> dict[str, Any]:
        """Return the job's status, URL, running attempts and counters as plain JSON values."""
        report = self.get_report()
        return _convert_message(report.status) | {
            "url": self.url,
            "running_attempt_ids": [a.attempt_id for a in self.list_attempts("RUNNING")],
            "counters": sort_counters(report.counters, has_reduces=report.spec.reduces > 0),
        }

    def list_attempts(self, state: str = "") -> list[wire.AttemptReport]:
        """Return the attempts in `state`, such as "RUNNING", or all. They have no stderr."""
        request = wire.ListAttemptsRequest(job_id=self.id)
        if state:
            request.state = AttemptReport.State.Value(state)
        attempts: list[wire.AttemptReport] = []
        while page := self._master.call_rpc(
            lambda: self._stub.ListAttempts(request, timeout=RPC_TIMEOUT_SECONDS)
        ).attempts:
            attempts += page
            request.offset = len(attempts)
        return attempts

    def follow(self) -> Iterator[wire.JobUpdate]:
        """Yield an update now and after each change. The last one has the job's final state."""
        request = wire.WatchRequest(job_id=self.id)
        while True:
            for update in self._master.stream_rpc(lambda: self._stub.WatchJob(request)):
                if update.events:
                    request.after_event = update.events[-1].id
                yield update
                if update.status.state in FINAL_STATES:
                    return
                # The JobTracker sends an update every few seconds, even if nothing has changed.
                self._master.restart_dead_daemons()

    def wait(self) -> wire.JobStatus:
        """Wait for the job and return its final status. Raise JobFailed unless it succeeded."""
        for update in self.follow():
            status = update.status
        if status.state != wire.JobStatus.SUCCEEDED:
            attempt_id = status.failed_attempt_id
            raise JobFailed(status, self.get_attempt(attempt_id) if attempt_id else None)
        return status

    def kill(self) -> wire.JobStatus:
        """Kill the job and return its final status, which is SUCCEEDED if its commit had begun."""
        return self._master.call_rpc(lambda: self._stub.KillJob(self._request))

    def kill_attempt(self, attempt_id: str) -> wire.AttemptReport:
        """Stop the running attempt `attempt_id`. Its task is retried, and counts no failure."""
        return self._stop_attempt(wire.KillAttemptRequest(attempt_id=attempt_id))

    def fail_attempt(self, attempt_id: str) -> wire.AttemptReport:
        """Stop the running attempt `attempt_id`, which counts towards its task's attempt limit."""
        request = wire.KillAttemptRequest(attempt_id=attempt_id, counts_as_failure=True)
        return self._stop_attempt(request)

    def _stop_attempt(self, request: wire.KillAttemptRequest) -> wire.AttemptReport:
        if not request.attempt_id.startswith(f"attempt{self.id.removeprefix('job')}_"):
            raise UsageError(f"{request.attempt_id!r} is not an attempt of {self.id}.")
        return self._master.call_rpc(
            lambda: self._stub.KillAttempt(request, timeout=RPC_TIMEOUT_SECONDS)
        )

    def set_priority(self, priority: str) -> None:
        request = wire.PriorityRequest(job_id=self.id, priority=parse_priority(priority))
        self._master.call_rpc(lambda: self._stub.SetPriority(request, timeout=RPC_TIMEOUT_SECONDS))

    def get_attempt(self, attempt_id: str) -> wire.AttemptReport:
        request = wire.AttemptRequest(attempt_id=attempt_id)
        return self._master.call_rpc(
            lambda: self._stub.GetAttempt(request, timeout=RPC_TIMEOUT_SECONDS)
        )

    def logs(self) -> Iterator[wire.AttemptReport]:
        """Yield each attempt that failed or wrote to stderr."""
        seen_ids = set()  # The stream starts again after a restart or a failover.
        for report in self._master.stream_rpc(lambda: self._stub.ReadLogs(self._request)):
            if report.attempt_id not in seen_ids:
                seen_ids.add(report.attempt_id)
                yield report

    def replay(
        self,
        attempt_id: str = "",
        *,
        command: Sequence[str] = (),
        under: Sequence[str] = (),
        pdb: bool = False,
        **run_options: Any,
    ) -> "subprocess.CompletedProcess[Any]":
        """Run a failed attempt's command here, by default that of the attempt that failed the job.

        `command` runs instead of it, and `under` precedes it. `pdb` debugs an uncaught exception.
        `run_options`, such as `capture_output` or `env`, are passed to `subprocess.run`.
        """
        import subprocess

        from .replay import prepare_replay

        if isinstance(command, str) or isinstance(under, str):
            raise TypeError("`command` and `under` take a list of arguments.")
        request = self.build_replay_request(attempt_id)
        request = request._replace(command=[*command], wrapper=[*under], uses_pdb=pdb)
        with prepare_replay(request) as (argv, descriptor):
            return subprocess.run(argv, pass_fds=[descriptor], **run_options)

    def read_failed_input(self, attempt_id: str = "") -> Iterator[bytes]:
        """Yield the lines of a failed attempt's stdin. `attempt_id` is as in `replay`."""
        from subprocess import PIPE, Popen

        from .replay import prepare_replay

        request = self.build_replay_request(attempt_id)._replace(prints_input=True)
        with (
            prepare_replay(request) as (argv, descriptor),
            Popen(argv, pass_fds=[descriptor], stdout=PIPE, stderr=PIPE) as process,
        ):
            assert process.stdout
            assert process.stderr
            yield from process.stdout
            message = process.stderr.read().decode(errors="replace")
        if process.returncode:
            raise HowdahError(message.strip().removeprefix("howdah: "))

    def build_replay_request(self, attempt_id: str) -> "ReplayRequest":
        """Fetch the replay of `attempt_id`, or if that is empty, of the job's main failure."""
        from .replay import ReplayRequest

        if not attempt_id:
            report = self.get_report()
            attempts = (event.failed_attempt for event in reversed(report.events))
            crashed_ids = (attempt.attempt_id for attempt in attempts if attempt.failure.crash.role)
            attempt_id = report.status.failed_attempt_id or next(crashed_ids, "")
        if not attempt_id:
            raise HowdahError(f"No command of {self.id} has failed, so there is nothing to replay.")
        request, context = wire.AttemptRequest(attempt_id=attempt_id), self._context
        replay = self._master.call_rpc(
            lambda: self._stub.GetReplay(request, timeout=RPC_TIMEOUT_SECONDS)
        )
        return ReplayRequest(
            context.cluster, context.properties, context.user, replay.SerializeToString()
        )

    def parts(self) -> list[FileStatus]:
        """Wait for the job, and return its output's files in order, without _SUCCESS."""
        return self._list_output()[1]

    def lines(self) -> Iterator[str]:
        """Wait for the job, and yield its output as `hdfs dfs -text` would, without line ends."""
        from ...formats.to_text import decode_to_text

        fs, parts = self._list_output()
        for part in parts:
            with fs.open(part.path) as file:
                yield from _split_lines(decode_to_text(file, part.name))

    def records(self, separator: str = "\t") -> Iterator[tuple[str, str]]:
        """Yield the output's lines as (key, value), split at the first `separator`."""
        for line in self.lines():
            key, _, value = line.partition(separator)
            yield key, value

    def _list_output(self) -> tuple[FileSystem, list[FileStatus]]:
        fs, output_directory = self._context.resolve(self.wait().output_uri)

        def list_visible(directory: str) -> list[FileStatus]:
            return [entry for entry in fs.listdir(directory) if not is_hidden_name(entry.name)]

        entries = list_visible(output_directory)
        # Without routing, a subdirectory has only side files.
        if any(e.is_dir for e in entries) and self.get_report().spec.output.HasField("routing"):
            entries = list(
                walk_depth_first(entries, lambda e: list_visible(e.path) if e.is_dir else None)
            )
        return fs, [entry for entry in entries if not entry.is_dir]


def _convert_message(message: Any) -> dict[str, Any]:
    """Return all fields of `message`. Unlike in protobuf's JSON, 64-bit integers stay numbers."""
    values = {}
    for field in message.DESCRIPTOR.fields:
        value = getattr(message, field.name)
        if field.message_type:
            value = _convert_message(value)
        elif field.enum_type:
            value = field.enum_type.values_by_number[value].name
        values[field.name] = round(value, 4) if isinstance(value, float) else value
    return values


def _split_lines(chunks: Iterator[Bytes]) -> Iterator[str]:
    """Yield the decoded lines in `chunks`, without their newlines."""
    partial_line = bytearray()
    for chunk in chunks:
        complete_lines, newline, rest = bytes(chunk).rpartition(b"\n")
        if newline:
            yield from (partial_line + complete_lines).decode(errors="surrogateescape").split("\n")
            partial_line.clear()
        partial_line += rest
    if partial_line:
        yield partial_line.decode(errors="surrogateescape")
