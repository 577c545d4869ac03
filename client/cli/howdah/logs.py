"""`howdah logs`: what a job's tasks wrote to stderr."""

import sys
from collections.abc import Iterable

from ....common.errors import HowdahError, UsageError
from ....protos.generated.jobtracker_pb2 import AttemptReport
from ...connection import Connection
from ..generic_options import is_help_requested, parse_generic_options

USAGE = """\
Usage: howdah logs [JOB]

Prints what each task of a job wrote to stderr. JOB is by default your last one.

Examples:
  howdah logs
  howdah logs job_1700000000000_0001 | grep -B5 Error"""


def main(argv: list[str]) -> int:
    """Print the stderr of the job in `argv`, by default the user's most recent job."""
    if is_help_requested(argv):
        print(USAGE)
        return 0
    properties, args = parse_generic_options(argv)
    if len(args) > 1:
        raise UsageError(USAGE)
    connection = Connection(properties)
    jobs = connection.jobs
    job_ids = args or [job.job_id for job in jobs.list(user=connection.user, limit=1)]
    if not job_ids:
        raise HowdahError(
            f"{connection.user} has run no job. `mapred job -list all` shows others'."
        )
    if not print_logs(jobs.get(job_ids[0]).logs()):
        print(f"No task of {job_ids[0]} has written to stderr.", file=sys.stderr)
    return 0


def print_logs(attempts: Iterable[AttemptReport]) -> int:
    """Print the stderr and failure message of each of `attempts`, and return their count."""
    count = 0
    for attempt in attempts:
        state = AttemptReport.State.Name(attempt.state)
        heading = f"==> {attempt.attempt_id} on {attempt.worker}: {state} <=="
        lines = [heading.encode(), attempt.stderr.rstrip(b"\n"), attempt.failure.message.encode()]
        sys.stdout.buffer.write(b"\n".join(filter(None, lines)) + b"\n")
        count += 1
    return count
