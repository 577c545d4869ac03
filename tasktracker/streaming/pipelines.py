"""Detects a failed stage in a shell pipeline, whose exit status the shell would discard.

`pipefail` cannot do this: dash lacks it, and it cannot tell a crash from a `grep` with no match.
Bash's PIPESTATUS does not say which stage wrote to stderr, or whether its reader had exited.

So the name of a shell function is inserted before each program that StageSelector selects:
`a x | b` becomes `_howdah_0 a x | b`. The functions are defined at the start of the first line.
Nothing else is edited, so the shell expands the same words and applies the same redirections, in
the same process and on the same line. Only the script that the command itself names is read.

The function runs the program with a stderr pipe of its own, and returns its status. It reports a
non-zero status on a shared pipe, unless stdout has no reader: after `head` has exited, the rest
of the output is not needed. A reported stage has failed if a signal killed it, or if it wrote to
stderr. What it wrote is not interpreted.
"""

import fcntl
import os
import re
import shlex
import signal
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from ..reporter import Reporter, StderrReader
from .shell_syntax import ShellSyntaxError
from .stage_selection import StageSelector

SHELLS = {"sh", "bash", "dash", "ash"}
# Programs that execute a command in the same directory, and the words that may precede it.
COMMAND_PREFIXES = {"env", "nice", "nohup", "stdbuf", "timeout"}
PREFIX_ARGUMENT = re.compile(r"(?!BASH_)\w+=.*|-?[0-9.]+[smhd]?|-n|-[ioe](L|[0-9]+)")
SHELL_OPTION = re.compile(r"[-+][cefuvxCE]*o?|--(posix|norc|noprofile)?")
# Exit statuses that are results, not errors, by a pattern for the program's name.
RESULT_STATUSES = {r"\w*grep|rg|cmp|diff": 1, "timeout": 124}
# Distinguishes a script file from the same text passed with -c.
SCRIPT_FILE_INTROSPECTION = re.compile(
    r"\0|BASH_(SOURCE|LINENO|ARG)|FUNCNAME|\$\{?-|\b(caller|ps|pgrep|pkill|cmdline)\b"
)
MAX_STDERR_PIPES = 64  # Further stages share them.
MAX_SCRIPT_BYTES = 1 << 20
MAX_ARGUMENT_BYTES = 120 << 10  # Linux limits one argument to 128 KiB.
MIN_DESCRIPTOR = 32  # Above the numbers that scripts use in redirections.

# Exits with 0 if stdout is a pipe without a reader. A shell has no command for this.
BROKEN_PIPE_PROBE = (
    "import select, sys; poller = select.poll(); poller.register(1, select.POLLOUT); "
    "sys.exit(not any(events & (select.POLLERR | select.POLLHUP) for _, events in poller.poll(0)))"
)
# The arguments of _howdah_run are the stage's index, stderr descriptor and result status, and then
# the command. It sets no variable, which `set -a` would export. It is called before ||, so neither
# `set -e` nor an ERR trap applies inside. The argument that it prepends is 1 if stderr is an empty
# file: such a file was written to if it is not empty afterwards.
COMMON_DEFINITIONS = """
_howdah_stderr=/dev/fd/$HOWDAH_STDERR_FD; unset HOWDAH_STDERR_FD;
_howdah_report() {{
    {probe} 2>/dev/null || command echo "$1 $2 $3" 2>/dev/null >>/dev/fd/{status_descriptor};
}};
_howdah_call() {{ shift 4; "$@"; }};
_howdah_run() (
    {{ set +x; }} 2>/dev/null;
    if [ -f /dev/fd/2 ] && [ ! -s /dev/fd/2 ]; then set -- 1 "$@"; else set -- 0 "$@"; fi;
    if [ /dev/fd/2 -ef "$_howdah_stderr" ];
    then _howdah_call "$@" 2>>"/dev/fd/$3"; else _howdah_call "$@"; fi;
    set -- "$?" "$@";
    case $1 in (0|141|"$5") exit "$1";; esac;
    [ -s /dev/fd/2 ] || set -- "$1" 0 "$3";
    _howdah_report "$3" "$1" "$2";
    exit "$1"
);
"""
PROGRAM_DEFINITION = """_howdah_{index}() {{ _howdah_run {arguments} "$@" || return; }};"""
# For a script whose sourced files may redefine the program's name as a function or an alias.
# The trailing blank in the alias makes the shell expand an alias in the next word too.
GUARDED_PROGRAM_DEFINITION = """
_howdah_{index}() {{
    case $1 in ([!/.]*=*) set -- env "$@";; esac;
    case $(command -v -- "$1" || :) in
        (alias\\ *) "$@";;
        (*/*|"") _howdah_run {arguments} "$@" || return;;
        (*) "$@";;
    esac;
}};
alias _howdah_{index}='_howdah_{index} ';
"""
EXIT_DEFINITION = """
_howdah_{index}() {{
    [ /dev/fd/2 -ef "$_howdah_stderr" ] && _howdah_report {index} {status} 1 || :;
}};
"""


@dataclass
class StageStderr:
    """The stderr pipe of a stage. `has_output` says whether the stage wrote a message to it."""

    descriptor: int
    reader: StderrReader
    reporter_prefix: bytes
    has_output: bool = False
    _line_start: bytes = b""

    def feed(self, data: bytes) -> None:
        """Process the next bytes. Empty `data` means end of file."""
        self.reader.feed(data)
        if not self.has_output:
            lines, _, partial_line = (self._line_start + (data or b"\n")).rpartition(b"\n")
            self._line_start = partial_line[: len(self.reporter_prefix) + 1]
            # Lines that start with + are the trace of a program that is itself `sh -x`.
            message = rb"(?m)^(?!%s)[^+\n]" % re.escape(self.reporter_prefix)
            self.has_output = bool(re.search(message, lines))


@dataclass
class Stage:
    """A checked command. `status` is the one that it reported, or 0."""

    text: str
    stderr: StageStderr
    status: int = 0
    has_other_message: bool = False  # It wrote to a stderr other than its pipe.


class PipelineMonitor:
    """Instruments one command that runs in `directory`, and collects its stages' reports."""

    def __init__(
        self, directory: Path, reporter: Reporter, stderr: StderrReader, prefix: bytes
    ) -> None:
        self._directory, self._reporter, self._prefix = directory, reporter, prefix
        self._stderr = stderr
        self._stages: list[Stage] = []
        self._partial_line = b""
        self.start_directory = directory
        self.has_pipelines = False
        # For PipedProcess, which closes them: the pipes that the command inherits.
        self.write_descriptors: list[int] = []
        self.stderr_handlers: dict[int, Callable[[bytes], None]] = {}
        self.status_handlers: dict[int, Callable[[bytes], None]] = {}

    def find_failed_stage(self) -> Stage | None:
        for stage in self._stages:
            has_message = stage.stderr.has_output or stage.has_other_message
            if stage.status and (has_message or is_killed(stage.status)):
                return stage
        return None

    def instrument_command(self, argv: list[str], environment: dict[bytes, bytes]) -> list[str]:
        """Return the argv to execute in `start_directory`, in place of `argv`."""
        name = os.path.basename(argv[0])
        if name not in SHELLS and name not in COMMAND_PREFIXES:
            return argv
        try:
            return self._instrument_shell(argv, environment) or argv
        except (ShellSyntaxError, RecursionError) as error:
            self.has_pipelines = False
            self._reporter.add_warning(
                f"The pipelines run by {argv[0]} are not checked for failed stages: {error}."
            )
            return argv

    def _instrument_shell(
        self, argv: list[str], environment: dict[bytes, bytes]
    ) -> list[str] | None:
        if not (parts := split_shell_command(argv)):
            return None
        shell, options, (operand, *arguments) = parts
        is_inline = has_inline_script(options)
        script = operand if is_inline else read_script(self._directory / operand)
        if not re.search(r"\||[<>]\(", script):
            return None
        selector = StageSelector(
            script,
            " ".join(options),
            os.fsdecode(environment.get(b"PATH", b"")),
            any(name.startswith((b"BASH_ENV", b"BASH_FUNC_")) for name in environment),
        )
        self.has_pipelines = selector.has_pipelines
        if not selector.selections:
            return None
        if not (is_inline or os.path.isabs(operand) or ".." in Path(operand).parts):
            if b"BASH_ENV" in environment:
                raise ShellSyntaxError("BASH_ENV is set")
            self._write_script_copy(operand, self._instrument_script(script, selector), environment)
            return argv
        if not is_inline:
            if selector.has_unparsed_code or SCRIPT_FILE_INTROSPECTION.search(script):
                raise ShellSyntaxError(f"{operand} must be shipped with -files")
            options = [*(option for option in options if option.strip("-")), "-c"]
            arguments.insert(0, operand)
        script = self._instrument_script(script, selector)
        if len(os.fsencode(script)) > MAX_ARGUMENT_BYTES:
            raise ShellSyntaxError("a script of this length must be shipped with -files")
        return [*shell, *options, script, *arguments]

    def _write_script_copy(self, name: str, script: str, environment: dict[bytes, bytes]) -> None:
        """Save `script` as `name` in a new `start_directory`, which the script leaves at once.

        The shell's argv, $0 and BASH_SOURCE are then unchanged, and name the original file.
        """
        self.start_directory = self._directory.with_name(f"{self._directory.name}.script")
        prologue = f"cd {shlex.quote(str(self._directory))} || exit; unset OLDPWD; "
        if b"OLDPWD" in environment:
            prologue += f"export OLDPWD={shlex.quote(os.fsdecode(environment[b'OLDPWD']))}; "
        path = self.start_directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(os.fsencode(prologue + script))

    def _instrument_script(self, script: str, selector: StageSelector) -> str:
        """Return `script` with a function call before each command that `selector` selected."""
        definitions = COMMON_DEFINITIONS.format(
            probe=shlex.join([sys.executable, "-I", "-S", "-c", BROKEN_PIPE_PROBE]),
            status_descriptor=self._open_pipe(self.status_handlers, self._record_statuses),
        )
        template = GUARDED_PROGRAM_DEFINITION if selector.has_unparsed_code else PROGRAM_DEFINITION
        segments, offset = [], 0
        for index, selection in enumerate(selector.selections):
            command, name = selection.command, selection.name
            stderr = self._allocate_stderr(index)
            self._stages.append(Stage(script[command.start : command.end], stderr))
            segments += [script[offset : name.start], f"_howdah_{index} "]
            offset = name.start
            if selection.exit_status:
                definitions += EXIT_DEFINITION.format(index=index, status=selection.exit_status)
                segments.append("; ")
            else:
                result_status = _get_result_status(script[name.start : name.end])
                arguments = f"{index} {stderr.descriptor} {result_status}"
                definitions += template.format(index=index, arguments=arguments)
        definitions = re.sub(r"\n *", " ", definitions)  # Line numbers must not change.
        return "".join([f"{{ {definitions} }} 2>/dev/null; ", *segments, script[offset:]])

    def _allocate_stderr(self, stage_index: int) -> StageStderr:
        if stage_index >= MAX_STDERR_PIPES:
            return self._stages[stage_index % MAX_STDERR_PIPES].stderr
        stderr = StageStderr(-1, StderrReader(self._reporter, self._prefix), self._prefix)
        stderr.descriptor = self._open_pipe(
            self.stderr_handlers, partial(self._feed_stderr, stderr)
        )
        return stderr

    def _feed_stderr(self, stderr: StageStderr, data: bytes) -> None:
        previous_tail = stderr.reader.tail
        stderr.feed(data)
        if stderr.reader.tail != previous_tail:  # For the hint, if the shell itself fails.
            self._stderr.set_tail(stderr.reader.tail)

    def _open_pipe(
        self, handlers: dict[int, Callable[[bytes], None]], handler: Callable[[bytes], None]
    ) -> int:
        """Register `handler` for a new pipe's read end, and return the write end."""
        read_end, write_end = os.pipe()
        handlers[read_end] = handler
        descriptor = fcntl.fcntl(write_end, fcntl.F_DUPFD_CLOEXEC, MIN_DESCRIPTOR)
        os.close(write_end)
        self.write_descriptors.append(descriptor)
        return descriptor

    def _record_statuses(self, data: bytes) -> None:
        reports, _, self._partial_line = (self._partial_line + data).rpartition(b"\n")
        for index, status, has_written in re.findall(rb"(?m)^(\d{1,9}) (\d{1,3}) ([01])$", reports):
            if int(index) < len(self._stages):
                stage = self._stages[int(index)]
                stage.has_other_message |= has_written == b"1"
                if not is_killed(stage.status):
                    stage.status = int(status)


def is_killed(status: int) -> bool:
    """Return whether a shell's `status` stands for a signal."""
    return 0 < status - 128 < signal.NSIG


def _get_result_status(program: str) -> int:
    """Return the non-zero status with which `program` reports a result, or 0 if it has none."""
    name = os.path.basename(program)
    return next((code for key, code in RESULT_STATUSES.items() if re.fullmatch(key, name)), 0)


def has_inline_script(options: list[str]) -> bool:
    """Return whether a shell's `options` include -c."""
    return any(re.fullmatch(r"-\w*c\w*", option) for option in options)


def read_script(path: Path) -> str:
    """Return the text of `path`, or an empty string if it is not a readable script."""
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):
        return ""
    if path.stat().st_size > MAX_SCRIPT_BYTES:
        raise ShellSyntaxError(f"the script is larger than {MAX_SCRIPT_BYTES >> 20} MiB")
    return os.fsdecode(path.read_bytes())


def split_shell_command(argv: list[str]) -> tuple[list[str], list[str], list[str]] | None:
    """Return the words through the shell's name, its options and its operands.

    Return None if `argv` does not start a shell with a script.
    """
    if len(argv) > 1 and re.fullmatch(r"-S[-\w\s=/.]+", argv[1]):  # From a `#!env -S` line.
        argv = [argv[0], *argv[1][2:].split(), *argv[2:]]
    start = 0
    while start < len(argv) and (
        os.path.basename(argv[start]) in COMMAND_PREFIXES or PREFIX_ARGUMENT.fullmatch(argv[start])
    ):
        start += 1
    if start == len(argv) or os.path.basename(argv[start]) not in SHELLS:
        return None
    index = start = start + 1
    while index < len(argv) and argv[index].startswith(("-", "+")):
        if not SHELL_OPTION.fullmatch(argv[index]):
            raise ShellSyntaxError(f"the option {argv[index]} is not supported")
        index += 2 if argv[index].endswith("o") else 1
    return (argv[:start], argv[start:index], argv[index:]) if index < len(argv) else None
