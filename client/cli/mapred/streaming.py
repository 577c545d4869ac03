"""`mapred streaming`, which is also `hadoop jar`, and its short form `hs`."""

import contextlib
import os
import shlex
import sys

from ....common.errors import HowdahError, UsageError, format_error
from ....protos.generated.jobtracker_pb2 import JobStatus
from ...connection import Connection
from ...fs.glob import glob
from ...jobs import Job, JobOptions
from ...jobs.job import format_final_status
from ...jobs.pipes import JobPipes, format_discarded_files
from ...jobs.spec.builder import JobPlan
from ...jobs.spec.tokenizer import split_paths
from ..generic_options import is_help_requested, normalize_option
from .streaming_log import JobView, create_view, write_stderr
from .streaming_options import ParsedOptions, build_invocation, is_option, parse_arguments

EXIT_FAILED, EXIT_REJECTED = 1, 5
USAGE = """\
Usage: mapred streaming -input PATH... -output DIR [OPTIONS]
       hadoop jar hadoop-streaming.jar -input PATH... -output DIR [OPTIONS]

Options, in any order:
  -input PATH...           Files, directories or globs. file:///PATH reads a local one in place,
                           and - is stdin
  -output DIR              The directory for the part files. It must not exist. - is stdout
  -sample N                Read only the first N input records
  -mapper COMMAND          Reads lines, and writes KEY<TAB>VALUE lines. No shell runs it
  -combiner COMMAND        Reduces each map's output before it is sent
  -reducer COMMAND         Reads the mappers' lines, sorted by key. Or `aggregate`, or NONE
  -numReduceTasks N        How many reducers and parts (default 1). 0: no sort, and no reducer.
                           auto: one for each slot of the cluster
  -files A,B#NAME          Copy files or directories to each task. Also -file and -cacheFile
  -archives A.tgz#NAME     The same, extracted. Also -cacheArchive
  -requirements FILE       Give the commands a Python with these packages. Also PEP 723 metadata
  -cmdenv NAME=VALUE       Set a variable for the commands
  -D NAME=VALUE            Set a property. Also -jobconf
  -conf FILE               Load properties from a Hadoop XML file
  -fs URI                  Use this cluster (hdfs://HOST:PORT), or local files (file:///)
  -inputformat CLASS       KeyValueTextInputFormat, NLineInputFormat, CombineTextInputFormat,
                           SequenceFileInputFormat, SequenceFileAsTextInputFormat, AutoInputFormat,
                           SequenceFileAsBinaryInputFormat, FixedLengthInputFormat,
                           WholeFileInputFormat
  -inputreader SPEC        'StreamXmlRecordReader,begin=<page>,end=</page>'
  -outputformat CLASS      SequenceFileOutputFormat, NullOutputFormat
  -partitioner CLASS       KeyFieldBasedPartitioner, BinaryPartitioner
  -io ID                   text, keyonlytext, rawbytes or typedbytes
  -lazyOutput              Make no empty parts
  -overwrite               Replace the output directory, once the job has succeeded
  -overwritePartitions     Replace only the directories in it that the job writes
  -incremental             Reuse the map output of every unchanged split
  -background              Print the job's id once it is submitted; see `mapred job -wait`
  -quiet                   Print nothing unless the job fails
  -verbose                 Print the job's properties, and Hadoop's log even on a terminal

Examples:
  mapred streaming -input books -output counts -mapper mapper.py -reducer reducer.py
  mapred streaming -input logs -output errors -mapper "awk /ERROR/" -numReduceTasks 0
  mapred streaming -input logs -output hosts -mapper "sh -c 'grep GET | cut -f1'" -reducer uniq"""
HS_USAGE = """\
Usage: hs MAPPER REDUCER INPUT OUTPUT [OPTIONS]

Runs a streaming job. A script that MAPPER or REDUCER names is shipped with it.
`mapred streaming -help` lists the options.

Example:
  hs mapper.py reducer.py myinput joboutput"""


def main(argv: list[str]) -> int:
    """Run the streaming job that `argv` describes, and return Hadoop's exit status."""
    view = create_view(
        is_quiet="-quiet" in map(normalize_option, argv),
        is_verbose="-verbose" in map(normalize_option, argv),
    )
    try:
        parsed = parse_arguments(argv)
        if parsed.keys() & {"-h", "-help", "-info"}:
            print(USAGE)
            return 0
        status = _run_job(parsed, view)
    except UsageError as error:
        write_stderr(f"{error}\nTry -help for more information")
        status = EXIT_FAILED
    except BrokenPipeError:  # The reader of `-output -` has all that it needs.
        raise
    except (HowdahError, OSError) as error:
        view.show_error(f"Error Launching job : {format_error(error)}")
        status = EXIT_REJECTED
    if status:
        write_stderr("Streaming Command Failed!")
    return status


def run_hs(argv: list[str]) -> int:
    """Run `hs MAPPER REDUCER INPUT OUTPUT [OPTIONS]`, whose arguments are in `argv`."""
    if is_help_requested(argv):
        print(HS_USAGE)
        return 0
    if len(argv) < 4 or any(map(is_option, argv[:4])):
        write_stderr(HS_USAGE)
        return EXIT_FAILED
    mapper, reducer, source, target, *options = argv
    # Scripts with relative paths are added to the distributed cache implicitly.
    scripts = [
        argument
        for argument in (mapper, reducer)
        if os.path.isabs(argument) and _is_script(argument)
    ]
    files = ["-file", *scripts] if scripts else []
    paths = ["-input", source, "-output", target]
    return main([*files, "-mapper", mapper, "-reducer", reducer, *paths, *options])


def _is_script(path: str) -> bool:
    return os.path.isfile(path) and os.path.dirname(path) not in os.get_exec_path()


def _run_job(parsed: ParsedOptions, view: JobView) -> int:
    """Plan, submit and monitor the job in `parsed`. An interrupt kills the job."""
    properties, options, warnings = build_invocation(parsed)
    connection = Connection(properties)
    options["input"] = [
        path for text in parsed["-input"] for path in _split_input_paths(text, connection)
    ]
    with JobPipes(connection, options) as pipes:
        plan = connection.jobs.plan_job(pipes.options)
        _show_plan(plan, warnings, view)
        if "-verbose" in parsed:
            stream = sys.stderr if pipes.writes_stdout else sys.stdout
            for name, value in sorted(plan.spec.properties.items()):
                print(f"STREAM: {name}={os.fsdecode(value)}", file=stream)
        pipes.prepare_files(plan.spec)
        if status := _run_plan(connection, plan, options, parsed, view):
            return status
        try:
            discarded_names = pipes.write_output()
        except BrokenPipeError:
            raise
        except (HowdahError, OSError) as error:
            view.show_error(f"Error writing the output to stdout : {format_error(error)}")
            return EXIT_FAILED
        if discarded_names:
            view.show_warning(format_discarded_files(discarded_names))
    if not pipes.writes_stdout:
        view.show_notice(f"Output directory: {options['output']}")
    return 0


def _run_plan(
    connection: Connection, plan: JobPlan, options: JobOptions, parsed: ParsedOptions, view: JobView
) -> int:
    """Submit `plan`, wait for it unless `parsed` has -background, and return the exit status."""
    try:
        submission = connection.jobs.submit_plan(plan)
    except FileNotFoundError as error:
        raise HowdahError(format_error(error) + _format_local_input_hint(options)) from None
    job = connection.jobs.get(submission.job_id)
    try:
        view.show_submission(job, submission)
        if "-background" in parsed:
            view.show_notice("Job is running in background.")
            with contextlib.suppress(BrokenPipeError):
                print(job.id, flush=True)
        elif not _monitor_job(job, view):
            return EXIT_FAILED
    except KeyboardInterrupt:
        view.show_job_state(f"Killing job {job.id}")
        view.show_job_state(format_final_status(job.kill()))
        raise
    return 0


def _split_input_paths(text: str, connection: Connection) -> list[str]:
    """Split `text` at its commas, unless it names one file, such as `Sales, 2024.csv`."""
    items = split_paths(text)
    if len(items) > 1:
        with contextlib.suppress(UsageError, OSError):
            fs, whole_path = connection.resolve(text)
            if fs.find(whole_path) and not glob(*connection.resolve(items[0])):
                return [text]
    return items


def _show_plan(plan: JobPlan, warnings: list[str], view: JobView) -> None:
    for warning in (*warnings, *plan.warnings):
        view.show_warning(warning)
    for argument in plan.implicit_files:
        view.show_notice(f"Shipping {argument}, which a command names")
    for file in plan.cache_files:
        if file.python:
            packages = " ".join(file.python.packages) or "no packages"
            view.show_notice(f"{file.name}: {packages}")


def _format_local_input_hint(options: JobOptions) -> str:
    """Return a hint if an input in `options` exists as a local path, and otherwise ""."""
    if not (path := next(filter(os.path.exists, options["input"]), None)):
        return ""
    uri = shlex.quote(f"file://{os.path.abspath(path)}")
    return (
        f"\n{path} is on this machine, and -input names paths on the cluster. Upload it with "
        f"`hdfs dfs -put`, or read it in place with -input {uri}"
    )


def _monitor_job(job: Job, view: JobView) -> bool:
    """Show the progress of `job` until it finishes, and return whether it succeeded."""
    try:
        return view.monitor_job(job).state == JobStatus.SUCCEEDED
    except (HowdahError, OSError) as error:
        hint = f"The job may still be running: see `mapred job -status {job.id}`."
        view.show_error(f"Error monitoring job : {format_error(error)}\n{hint}")
        return False
