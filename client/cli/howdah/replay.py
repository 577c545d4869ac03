"""`howdah replay`: runs a failed attempt again in the terminal."""

import argparse
import os
import shlex

from ....common.errors import HowdahError, UsageError
from ....common.ids import AttemptId
from ....protos.generated.jobtracker_pb2 import JobStatus
from ...connection import Connection
from ...jobs import Job
from ...jobs.replay import prepare_replay
from ..generic_options import parse_generic_options

DESCRIPTION = """\
Run a failed mapper, combiner or reducer here, with the input, files and variables that it had.
Its output goes to the terminal, and never to the job's output directory."""
EXAMPLES = """\
A COMMAND after -- runs instead of the task's own, in the task's working directory.

examples:
  howdah replay --pdb                          debug the exception that failed your last job
  howdah replay JOB --input | tail             the end of the task's stdin
  howdah replay JOB -- python3 -m pdb m.py     step through it
  howdah replay JOB -- python3 "$PWD/m.py"     try a fix
  howdah replay JOB --under 'strace -f'"""


def main(argv: list[str]) -> int:
    """Replace this process with the replay that `argv` describes."""
    separator = argv.index("--") if "--" in argv else len(argv)
    properties, args = parse_generic_options(argv[:separator])
    options, command = _build_parser().parse_args(args), argv[separator + 1 :]
    if options.input and (command or options.under or options.pdb or options.keep_stdin):
        raise UsageError("--input runs no command, so it takes no other option.")
    try:
        wrapper = shlex.split(options.under)
    except ValueError as error:
        raise UsageError(f"Cannot parse --under {options.under!r}: {error}.") from None
    job, attempt_id = _find_job(Connection(properties), options.id)
    request = job.build_replay_request(attempt_id)._replace(
        prints_input=options.input,
        command=command,
        wrapper=wrapper,
        uses_pdb=options.pdb,
        keeps_stdin=options.keep_stdin,
    )
    with prepare_replay(request) as (replay_argv, descriptor):
        os.set_inheritable(descriptor, True)
        os.execv(replay_argv[0], replay_argv)


def _find_job(connection: Connection, name: str) -> tuple[Job, str]:
    """Return the job that `name` identifies, and `name` if it is an attempt id."""
    jobs = connection.jobs
    if name.startswith("attempt_"):
        try:
            return jobs.get(AttemptId.parse(name).job_id), name
        except ValueError:
            raise UsageError(f"{name!r} is not an attempt id. `howdah logs` shows them.") from None
    if name:
        return jobs.get(name), ""
    for status in jobs.list(user=connection.user):
        if status.state == JobStatus.FAILED:
            return jobs.get(status.job_id), ""
    raise HowdahError(f"No job of {connection.user} has failed. Name a job or an attempt.")


def _build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "howdah replay",
        usage="%(prog)s [OPTION...] [JOB_OR_ATTEMPT] [-- COMMAND...]",
        description=DESCRIPTION,
        epilog=EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("id", nargs="?", default="", metavar="JOB_OR_ATTEMPT", help="default: your last failed job")
    add("--input", action="store_true", help="print the command's stdin, and run nothing")
    add("--pdb", action="store_true", help="start pdb at a Python program's uncaught exception")
    add("--under", default="", metavar="WRAPPER", help="put these arguments before the command")
    add(
        "--keep-stdin",
        action="store_true",
        help="leave stdin to the terminal, as gdb needs; the input is in $HOWDAH_REPLAY_INPUT",
    )
    return parser
