"""Runs a failed task's command again on this machine, or prints its stdin.

Usage: python -m howdah.tasktracker.debugging.replay DESCRIPTOR

The client, which may not import this package, starts this with a pickled `ReplayRequest` in the
file DESCRIPTOR. The task's files are localized, by the code that a worker uses, into a temporary
directory. That also receives whatever the command writes to its output directory.
"""

import fcntl
import io
import os
import pickle
import re
import select
import shlex
import shutil
import signal
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Iterator, MutableMapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

import grpc

from ...client.cli.process import run_main
from ...client.connection import Connection
from ...client.jobs.replay import ReplayRequest
from ...common.conf import keys
from ...common.errors import HowdahError, UsageError, format_error
from ...common.redaction import PLACEHOLDER
from ...common.rpc import channel as rpc
from ...common.storage.trees import remove_tree
from ...formats.text.header import MapperHeader
from ...protos.generated.job_pb2 import JobSpec
from ...protos.generated.jobtracker_pb2 import Replay
from ...protos.generated.shuffle_pb2 import RetainedInputRequest
from ...protos.generated.shuffle_pb2_grpc import ShuffleProtocolStub
from ...protos.generated.worker_pb2 import JobDetails
from ..errors import TaskFailure
from ..local_storage.layout import DirectoryLayout
from ..reporter import Reporter, StderrReader
from ..streaming import diagnostics, executable
from ..streaming.environment import Environment
from ..streaming.input_filters import InputChunk, drop_byte_ranges, get_chunk_bytes
from ..streaming.pipelines import PipelineMonitor
from ..streaming.pipes import LARGE_PIPE_BYTES
from ..task.context import AttemptContext, JobContext
from ..task.sample import restrict_to_sample
from .record_position import open_reader

EXIT_POLL_SECONDS = 0.05
ERASED = PLACEHOLDER.encode()
# These repeat the commands and the task's variables, which are checked themselves.
DERIVED_PROPERTY = re.compile(r"(?i)(?:[._]env|addenvironment|streamprocessor|job\.name)$")


def main(argv: list[str]) -> int:
    """Execute the request in the file descriptor `argv[0]`, and return the exit status."""
    with open(int(argv[0]), "rb") as file:
        request: ReplayRequest = pickle.load(file)
    replay = Replay.FromString(request.replay)
    connection = Connection(request.properties, cluster=request.cluster, user=request.user)
    directory = Path(tempfile.mkdtemp(prefix="howdah-replay-"))
    try:
        missing_names = _restore_variables(replay.spec, replay.crash.role)
        if not request.prints_input:
            _restore_files(replay.spec)
        attempt = _create_attempt(replay, connection, directory)
        if request.prints_input:
            _write_stdin(replay, attempt, connection, sys.stdout.buffer)
            return 0
        if missing_names:
            _print_message(
                f"the values of {', '.join(missing_names)} were erased as secrets. "
                "If the command needs them, set them in your environment."
            )
        return _replay_command(request, replay, attempt, connection, directory)
    except TaskFailure as failure:
        raise HowdahError(str(failure)) from None
    finally:
        remove_tree(directory)


def _print_message(message: str) -> None:
    print(f"howdah replay: {message}", file=sys.stderr, flush=True)


def _restore_variables(spec: JobSpec, role: str) -> list[str]:
    """Replace erased values in `spec` with the caller's, and return the names that it lacks."""
    missing_names = []

    def restore_value(settings: MutableMapping[str, bytes], name: str, variable: str) -> None:
        if (value := os.environb.get(variable.encode())) is not None:
            settings[name] = value
        else:
            del settings[name]
            missing_names.append(variable)

    for variables in (spec.command_environment, getattr(spec, role).command.environment):
        for name in [name for name in sorted(variables) if ERASED in variables[name]]:
            restore_value(variables, name, name)
    for name in sorted(spec.properties):
        if ERASED in spec.properties[name] and not DERIVED_PROPERTY.search(name):
            restore_value(spec.properties, name, re.sub("[^A-Za-z0-9]", "_", name))
    return missing_names


def _restore_files(spec: JobSpec) -> None:
    """Read each file of `spec` that was erased as a secret from this machine."""
    for file in spec.files:
        if file.WhichOneof("source"):
            continue
        original = Path(os.fsdecode(file.source_path))
        path = next(filter(Path.exists, (original, Path(original.name))), None)
        if path is None:
            raise HowdahError(
                f"The shipped file {file.name} was erased, as it seems to hold a secret. Put it "
                f"back at {original}, or in the current directory."
            )
        _print_message(f"{file.name} was erased, as it seems to hold a secret. Using {path}.")
        if path.is_dir():
            with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w", dereference=True) as tar:
                for child in path.iterdir():
                    tar.add(child, child.name)
            file.content = buffer.getvalue()
        else:
            file.content = path.read_bytes()


def _create_attempt(replay: Replay, connection: Connection, directory: Path) -> AttemptContext:
    """Return the attempt of `replay`, with its files and its output under `directory`."""
    launch = replay.launch
    launch.staging_uri = f"file://{directory}/output"
    replay.spec.properties[keys.OUTPUT_DIRECTORY] = os.fsencode(launch.staging_uri)
    job = JobContext(
        JobDetails(job_id="replay", spec=replay.spec),
        connection,
        DirectoryLayout(directory),
        dict(os.environb),
        connection.cluster.is_local,
    )
    attempt = AttemptContext(job, launch, Reporter(launch.attempt_id, lambda _: None))
    for split in attempt.input.splits:
        if split.number == replay.crash.task:
            attempt.input.start_range(split.ranges[0])
    return attempt


def _write_stdin(
    replay: Replay, attempt: AttemptContext, connection: Connection, file: BinaryIO
) -> None:
    chunks = _read_stdin(replay, attempt, connection)
    for chunk in drop_byte_ranges(chunks, replay.crash.skipped_offsets):
        file.write(get_chunk_bytes(chunk))


def _read_stdin(
    replay: Replay, attempt: AttemptContext, connection: Connection
) -> Iterator[InputChunk]:
    """Yield the stdin that a worker has retained, or else a mapper's from the job's input."""
    crash, is_started = replay.crash, False
    reason = f"only a task's last attempt retains it, up to {keys.RETAINED_INPUT_BYTES}"
    if crash.stdin_address:
        request = RetainedInputRequest(attempt_id=replay.launch.attempt_id)
        stub = ShuffleProtocolStub(rpc.open_channel(connection.cluster, crash.stdin_address))
        try:
            for chunk in stub.FetchRetainedInput(request):
                is_started = True
                yield chunk.data
            return
        except grpc.RpcError as failure:
            error = rpc.translate_rpc_error(failure, f"the worker at {crash.stdin_address}")
            if is_started:
                raise error from None
            reason = format_error(error).rstrip(".")
    if crash.role != "mapper":
        raise HowdahError(
            f"The {crash.role}'s input is not available: {reason}. Run the job again."
        )
    restrict_to_sample(attempt, replay.launch)
    split = next(split for split in attempt.input.splits if split.number == crash.task)
    header = MapperHeader()
    for file_range in split.ranges:
        with open_reader(attempt, file_range, header) as reader:
            yield from reader.read_encoded(replay.spec.mapper.command.input)


def _replay_command(
    request: ReplayRequest,
    replay: Replay,
    attempt: AttemptContext,
    connection: Connection,
    directory: Path,
) -> int:
    """Run the failed command, or the one in `request`, and return its status as a shell would."""
    role = replay.crash.role
    command = getattr(replay.spec, role).command
    argv = [*request.command] or [os.fsdecode(argument) for argument in command.argv]
    if any(PLACEHOLDER in argument for argument in argv):
        raise UsageError(
            f"A secret was erased from the {role}'s command. Give the whole command after --, "
            f"with the secret in its position: {shlex.join(argv)}"
        )
    attempt.create_directories()
    working_directory, variables = attempt.commands.prepare_process(role, replay.crash.task)
    argv = executable.resolve_task_command(argv, working_directory, variables)
    prefix = replay.spec.tasks.reporter_prefix
    stderr = StderrReader(attempt.reporter, prefix)
    monitor = PipelineMonitor(working_directory, attempt.reporter, stderr, prefix)
    if not request.keeps_stdin:  # A debugger would start the program without the monitor's pipes.
        argv = monitor.instrument_command(argv, variables)
    with open(directory / "stdin", "w+b") as stdin:
        _write_stdin(replay, attempt, connection, stdin)
        stdin.seek(0)
        variables[b"HOWDAH_REPLAY_INPUT"] = bytes(directory / "stdin")
        _install_pdb_hook(directory / "hook", variables, request.uses_pdb)
        _print_message(f"running the {role} of {replay.launch.attempt_id} in {working_directory}")
        # Ctrl-C is for the command, which may be a debugger that survives it.
        signal.signal(signal.SIGINT, lambda *_: None)
        status = _run_process(
            [*request.wrapper, *argv], None if request.keeps_stdin else stdin, variables, monitor
        )
    if (stage := monitor.find_failed_stage()) and not replay.spec.tasks.tolerate_exit_status:
        _print_message(
            diagnostics.explain_stage_exit(stage.status, stage.text, stage.stderr.reader.tail)
        )
        return stage.status
    return status if status >= 0 else 128 - status


def _run_process(
    argv: Sequence[str], stdin: BinaryIO | None, variables: Environment, monitor: PipelineMonitor
) -> int:
    """Run `argv`, which `monitor` has instrumented, and return its status."""
    inherited = list(monitor.write_descriptors)
    if inherited:  # A stage compares its stderr with this duplicate, to detect a redirection.
        inherited.append(fcntl.fcntl(sys.stderr, fcntl.F_DUPFD_CLOEXEC, max(inherited)))
        variables[b"HOWDAH_STDERR_FD"] = b"%d" % inherited[-1]
    with subprocess.Popen(
        argv, stdin=stdin, cwd=monitor.start_directory, env=variables, pass_fds=inherited
    ) as process:
        try:
            for descriptor in inherited:
                os.close(descriptor)
            _forward_stage_output(process, monitor)
            return process.wait()
        finally:
            with suppress(ProcessLookupError):
                process.kill()


def _forward_stage_output(process: "subprocess.Popen[bytes]", monitor: PipelineMonitor) -> None:
    """Feed the pipes of `monitor` to it, and copy its stages' stderr, until `process` exits."""
    handlers = monitor.stderr_handlers | monitor.status_handlers
    while handlers:
        has_exited = process.poll() is not None
        ready, _, _ = select.select(handlers, [], [], 0 if has_exited else EXIT_POLL_SECONDS)
        for descriptor in ready:
            data = os.read(descriptor, LARGE_PIPE_BYTES)
            if descriptor in monitor.stderr_handlers:
                sys.stderr.buffer.write(data)
                sys.stderr.buffer.flush()
            (handlers[descriptor] if data else handlers.pop(descriptor))(data)
        if has_exited:  # A background process may keep the pipes open.
            break
    for handler in handlers.values():
        handler(b"")


def _install_pdb_hook(directory: Path, variables: Environment, is_post_mortem: bool) -> None:
    """Make each Python that starts with `variables` load pdb_hook.py, by way of `directory`."""
    directory.mkdir()
    shutil.copy(Path(__file__).with_name("pdb_hook.py"), directory / "sitecustomize.py")
    search_path = filter(None, (bytes(directory), variables.get(b"PYTHONPATH")))
    variables[b"PYTHONPATH"] = b":".join(search_path)
    if is_post_mortem:
        variables[b"HOWDAH_REPLAY_PDB"] = b"1"


if __name__ == "__main__":
    run_main("howdah", main)
