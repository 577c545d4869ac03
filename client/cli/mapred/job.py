"""`mapred job`, which is also `hadoop job`: list, inspect, await and kill jobs."""

import re
import sys
from collections.abc import Callable
from typing import NamedTuple

from ....common.errors import HowdahError, UsageError
from ....protos.generated import jobtracker_pb2 as wire
from ....protos.generated.job_pb2 import Priority
from ...connection import Connection
from ...jobs import Job, JobClient
from ...jobs.counters import find_counter, format_counters, sort_counters
from ...jobs.job import format_bottleneck
from ..generic_options import (
    GENERIC_HELP,
    is_help_requested,
    make_unknown_error,
    normalize_option,
    parse_generic_options,
)
from ..howdah.logs import print_logs
from .streaming_log import create_view, escape_message

EXIT_FAILED = 255  # Hadoop's -1.
EXIT_JOB_FAILED = 1  # As for `mapred streaming`.
ATTEMPT_STATES = {
    "running": "RUNNING",
    "completed": "SUCCEEDED",
    "failed": "FAILED",
    "killed": "KILLED",
}
LIST_ROW = "{:>23}\t{:>20}\t{:>10}\t{:>14}\t{:>12}\t{:>12}\t{:>10}"
LIST_COLUMNS = ("JobId", "JobName", "State", "StartTime", "UserName", "Queue", "Priority")


def _list_jobs(jobs: JobClient, scope: str = "") -> None:
    if scope not in ("", "all"):
        raise UsageError(f"-list takes nothing or `all`, not {scope!r}.")
    statuses = jobs.list(running=not scope)
    print(f"Total jobs:{len(statuses)}")
    print(LIST_ROW.format(*LIST_COLUMNS))
    for job in statuses:
        name, state = " ".join(job.name.split())[:20], wire.JobStatus.State.Name(job.state)
        priority = Priority.Name(job.priority)
        print(
            LIST_ROW.format(
                job.job_id, name, state, job.submitted_ms, job.user, "default", priority
            )
        )


def _extract_flag(flag: str, args: tuple[str, ...]) -> tuple[str, bool]:
    """Return the job id in `args`, and whether `flag` precedes or follows it."""
    operands = [argument for argument in args if normalize_option(argument) != flag]
    if len(operands) != 1:
        raise UsageError(f"Expected a job id and optionally {flag}, not {' '.join(args)!r}.")
    return operands[0], len(args) > 1


def _wait_for_job(jobs: JobClient, *args: str) -> int:
    """Show the job in `args` until it finishes. An interrupt leaves it running."""
    job_id, is_quiet = _extract_flag("-quiet", args)
    job = jobs.get(job_id)
    job.status()  # An unknown job is reported before any progress.
    status = create_view(is_quiet=is_quiet).monitor_job(job)
    return 0 if status.state == wire.JobStatus.SUCCEEDED else EXIT_JOB_FAILED


def _print_status(jobs: JobClient, *args: str) -> None:
    job_id, is_json = _extract_flag("-json", args)
    job = jobs.get(job_id)
    if is_json:
        import json

        try:
            print(json.dumps(job.describe(), indent=2))
        except FileNotFoundError as error:  # Hadoop's message would go to stdout.
            raise HowdahError(f"Could not find job {job.id}\n{error.strerror}") from None
        return
    report = job.get_report()
    status = report.status
    print(f"\nJob: {job.id}\nJob Name: {status.name}\nJob Tracking URL : {job.url}")
    print(f"Uber job : false\nNumber of maps: {status.maps.tasks}")
    print(f"Number of reduces: {status.reduces.tasks}")
    print(f"map() completion: {round(status.maps.fraction, 4)}")
    print(f"reduce() completion: {round(status.reduces.fraction, 4)}")
    print(f"Job state: {wire.JobStatus.State.Name(status.state)}")
    if status.waiting_for:
        print(f"Waiting for: {status.waiting_for}")
    if bottleneck := format_bottleneck(status):
        print(escape_message(bottleneck))
    print(f"retired: false\nreason for failure: {status.failure}")
    print(format_counters(sort_counters(report.counters, has_reduces=report.spec.reduces > 0)))


def _print_counter(jobs: JobClient, job_id: str, group: str, name: str) -> None:
    print(find_counter(jobs.get(job_id).counters(), group, name))


def _kill_job(jobs: JobClient, job_id: str) -> None:
    state = jobs.get(job_id).kill().state
    if state != wire.JobStatus.KILLED:
        state_name = wire.JobStatus.State.Name(state).lower()
        raise HowdahError(f"Could not kill the job {job_id}, as it has already {state_name}.")
    print(f"Killed job {job_id}")


def _find_job_of_attempt(jobs: JobClient, attempt_id: str) -> Job:
    if not (match := re.fullmatch(r"attempt(_[0-9]+_[0-9]+)_[mr](_[0-9]{1,9}){2}", attempt_id)):
        raise UsageError(
            f"{attempt_id!r} is not an attempt id. "
            "`mapred job -list-attempt-ids JOB MAP running` shows them."
        )
    return jobs.get(f"job{match[1]}")


def _kill_attempt(jobs: JobClient, attempt_id: str) -> None:
    _find_job_of_attempt(jobs, attempt_id).kill_attempt(attempt_id)
    print(f"Killed task {attempt_id}")


def _fail_attempt(jobs: JobClient, attempt_id: str) -> None:
    _find_job_of_attempt(jobs, attempt_id).fail_attempt(attempt_id)
    print(f"Killed task {attempt_id} by failing it")


def _list_attempt_ids(jobs: JobClient, job_id: str, phase: str, state: str) -> None:
    if phase.upper() not in ("MAP", "REDUCE") or state.lower() not in ATTEMPT_STATES:
        raise UsageError(f"TYPE is MAP or REDUCE, and STATE one of {', '.join(ATTEMPT_STATES)}.")
    for attempt in jobs.get(job_id).list_attempts(ATTEMPT_STATES[state.lower()]):
        if f"_{phase[0].lower()}_" in attempt.attempt_id:
            print(attempt.attempt_id)


def _set_priority(jobs: JobClient, job_id: str, priority: str) -> None:
    jobs.get(job_id).set_priority(priority)
    print("Changed job priority.")


def _print_job_logs(jobs: JobClient, job_id: str, attempt_id: str = "") -> None:
    """Print the stderr of `attempt_id`, or of all attempts of `job_id`."""
    job = jobs.get(job_id)
    prefix = f"attempt{job.id.removeprefix('job')}"
    if attempt_id and not re.fullmatch(rf"{prefix}_[mr]_[0-9]{{1,9}}_[0-9]{{1,9}}", attempt_id):
        raise UsageError(
            f"{attempt_id!r} is not an attempt id of this job, like {prefix}_m_000000_0."
        )
    print_logs([job.get_attempt(attempt_id)] if attempt_id else job.logs())


def _list_trackers(jobs: JobClient) -> None:
    for worker in jobs.get_overview().workers:
        if worker.alive:
            print(worker.name)


class Action(NamedTuple):
    """An action of `mapred job`. `run` takes a JobClient and the action's arguments."""

    run: Callable[..., int | None]  # Returns the exit status, unless that is 0.
    arguments: str  # Optional ones are in brackets.
    summary: str

    def accepts_argument_count(self, count: int) -> bool:
        max_count = len(self.arguments.split())
        return max_count - self.arguments.count("[") <= count <= max_count


ACTIONS = {
    "-list": Action(_list_jobs, "[all]", "List the running jobs, or all"),
    "-status": Action(_print_status, "JOB [-json]", "Show a job's progress and counters"),
    "-wait": Action(
        _wait_for_job, "JOB [-quiet]", "Wait for a job; exit with 1 unless it succeeds"
    ),
    "-counter": Action(_print_counter, "JOB GROUP NAME", "Print one counter"),
    "-kill": Action(_kill_job, "JOB", "Kill a job"),
    "-kill-task": Action(_kill_attempt, "ATTEMPT", "Stop an attempt, and retry its task"),
    "-fail-task": Action(_fail_attempt, "ATTEMPT", "The same, but it counts as a failure"),
    "-list-attempt-ids": Action(_list_attempt_ids, "JOB TYPE STATE", "Such as MAP running"),
    "-set-priority": Action(_set_priority, "JOB PRIORITY", "From VERY_LOW to VERY_HIGH"),
    "-logs": Action(_print_job_logs, "JOB [ATTEMPT]", "Print the tasks' stderr"),
    "-list-active-trackers": Action(_list_trackers, "", "List the workers"),
}


def _format_usage() -> str:
    rows = (
        f"  {f'{name} {arguments}':<34}{text}" for name, (_, arguments, text) in ACTIONS.items()
    )
    example = (
        "mapred job -counter job_1700000000000_0001 'Map-Reduce Framework' 'Map input records'"
    )
    lines = ["Usage: mapred job [GENERIC OPTIONS] ACTION", "", *rows, "", GENERIC_HELP]
    return "\n".join([*lines, "", "Examples:", "  mapred job -list all", f"  {example}"])


def main(argv: list[str]) -> int:
    """Run the action in `argv`, and return Hadoop's exit status."""
    try:
        properties, args = parse_generic_options(argv)
        if any(is_help_requested([argument]) for argument in args[:2]):
            print(_format_usage())
            return 0
        action, arguments = _parse_action(args)
        return action.run(Connection(properties).jobs, *arguments) or 0
    except FileNotFoundError as error:
        kind = "attempt" if str(error.filename).startswith("attempt") else "job"
        print(f"Could not find {kind} {error.filename}")
        print(error.strerror, file=sys.stderr)
    except HowdahError as error:
        print(error, file=sys.stderr)
    return EXIT_FAILED


def _parse_action(args: list[str]) -> tuple[Action, list[str]]:
    """Return the action that `args` name, and its arguments."""
    if not args:
        raise UsageError(_format_usage())
    name, arguments = normalize_option(args[0]), args[1:]
    if name not in ACTIONS:
        raise make_unknown_error("action", args[0], ACTIONS)
    if not ACTIONS[name].accepts_argument_count(len(arguments)):
        raise UsageError(f"Usage: mapred job {name} {ACTIONS[name].arguments}")
    return ACTIONS[name], arguments
