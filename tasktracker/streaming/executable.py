"""Finds the program that a command names, and starts scripts however they were saved."""

import codecs
import os
import re
import shutil
from collections.abc import Sequence
from functools import lru_cache, partial
from pathlib import Path

from ...common.python_commands import count_interpreter_arguments
from ..errors import TaskFailure
from .environment import PYTHON_VARIABLE, Environment
from .pipelines import has_inline_script, read_script, split_shell_command
from .python_scripts import replace_commands
from .shell_syntax import ShellSyntaxError

FIRST_LINE_BYTES = 1024
INTERPRETERS_BY_SUFFIX = {
    ".py": ["python3"],
    ".rb": ["ruby"],
    ".pl": ["perl"],
    ".awk": ["awk", "-f"],
    ".r": ["Rscript"],
}
# To these, a CR or a byte-order mark is part of a word.
SHELLS = {"sh", "bash", "dash", "ksh", "zsh"}
FILTERS = {"awk", "gawk", "mawk", "sed"}
# Hints for a command that is not found, by a pattern in its name.
NOT_FOUND_HINTS = {
    r"^(?i:none)$": "For a job without reducers, write -reducer NONE in capitals.",
    r"^\w+=": "No shell runs a command. Set a variable with -cmdenv NAME=VALUE.",
    r"^[~$]": "No shell runs a command, so ~ and $ are not expanded. Write the path out.",
    r"^hdfs:": "Ship a program that is on the cluster with -files, and give its base name.",
    r"[\u2018-\u201f]": "Its quotes are curly. Type straight ones.",
    r"[^\S ]": "It holds a tab, a line break or a no-break space. Only spaces divide words.",
}


def resolve_command(
    command: Sequence[str], directory: Path, search_path: str, python: str = ""
) -> list[str]:
    """Return the argv that runs `command` in `directory`, which is searched before PATH.

    `python`, if given, replaces any other Python 3 that `command` or its script's #! line names,
    also in the shell script that `command` runs.
    """
    name, *arguments = command
    if os.path.isfile(directory / name):
        script = name if "/" in name else f"./{name}"
        command = [*get_interpreter(directory / name, search_path), script, *arguments]
    if python:
        command = _replace_interpreter(command, python)
    requested, *arguments = command
    program = _find_program(requested, directory, search_path)
    if program is None and requested == name:
        # Hadoop looks on the worker's PATH, whatever -cmdenv makes the command's.
        program = _find_program(requested, directory, os.environ.get("PATH", os.defpath))
    if program is None:
        raise TaskFailure(_format_not_found(name, requested, search_path))
    if (index := _find_script_index(os.path.basename(program), arguments)) is not None:
        arguments[index] = _normalize_script(arguments[index], directory)
    if python:
        return _replace_in_shell_script([program, *arguments], directory, search_path, python)
    return [program, *arguments]


def resolve_task_command(
    command: Sequence[str], directory: Path, variables: Environment
) -> list[str]:
    """Call `resolve_command` with the PATH and the Python in a task's `variables`."""
    search_path, python = variables[b"PATH"], variables.get(PYTHON_VARIABLE, b"")
    return resolve_command(command, directory, os.fsdecode(search_path), os.fsdecode(python))


def _replace_interpreter(command: Sequence[str], python: str) -> Sequence[str]:
    argv = [*command]
    if os.path.basename(argv[0]) == "env" and argv[1:] and argv[1].startswith("-S "):
        argv[1:2] = argv[1].split()  # From a #! line.
    count = count_interpreter_arguments(argv)
    return [python, *argv[count:]] if count else command


def _replace_in_shell_script(
    argv: list[str], directory: Path, search_path: str, python: str
) -> list[str]:
    """Return `argv` with `python` in the commands of the shell script that it runs, if any."""
    try:
        parts = split_shell_command(argv)
        if not parts:
            return argv
        shell, options, (operand, *arguments) = parts
        script = operand if has_inline_script(options) else read_script(directory / operand)
    except ShellSyntaxError:
        return argv
    replace_argv = partial(_replace_in_shell_command, directory, search_path, python)
    if (replaced := replace_commands(script, replace_argv)) == script:
        return argv
    if has_inline_script(options):
        return [*shell, *options, replaced, *arguments]
    if os.path.dirname(os.path.normpath(operand)):  # A copy would change `dirname $0`.
        return argv
    (directory / (copy := f"./.venv-{os.path.basename(operand)}")).write_bytes(
        os.fsencode(replaced)
    )
    return [*shell, *options, copy, *arguments]


def _replace_in_shell_command(
    directory: Path, search_path: str, python: str, argv: Sequence[str]
) -> Sequence[str]:
    """Return the simple command `argv`, with `python` if it would start another Python 3."""
    if argv[0] in ("python", "python3"):  # PATH already selects it.
        return argv
    if count_interpreter_arguments(argv) or "/" not in argv[0]:
        return _replace_interpreter(argv, python)
    # An installed tool, such as /usr/bin/aws, needs the packages of its own interpreter.
    is_installed = os.path.isabs(argv[0]) and not argv[0].endswith(".py")
    if is_installed or not os.path.isfile(directory / argv[0]):
        return argv
    command = [*get_interpreter(directory / argv[0], search_path), *argv]
    replaced = _replace_interpreter(command, python)
    return argv if replaced is command else replaced


def get_interpreter(script: Path, search_path: str) -> list[str]:
    """Return the arguments that precede `script`. A compiled program has none."""
    try:
        with open(script, "rb") as file:
            start = file.read(FIRST_LINE_BYTES)
    except PermissionError:
        return []
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise TaskFailure(
            f"{script.name} is saved as UTF-16. Save it as UTF-8.", non_retryable=True
        )
    line = start.removeprefix(codecs.BOM_UTF8).lstrip().partition(b"\n")[0]
    if not line.startswith(b"#!") or not line[2:].strip():
        return (
            [] if b"\0" in start else INTERPRETERS_BY_SUFFIX.get(script.suffix.lower(), ["/bin/sh"])
        )
    argv = os.fsdecode(line[2:]).strip().split(maxsplit=1)
    if os.path.basename(argv[0]) == "env" and len(argv) == 2:
        env_arguments = argv[1].split()
        if not (env_arguments[0].startswith("-") or "=" in env_arguments[0]):
            return env_arguments
    if not os.path.exists(argv[0]) and _search_path(os.path.basename(argv[0]), search_path):
        argv[0] = os.path.basename(argv[0])  # It was written where that program lives elsewhere.
    return argv


def _find_program(name: str, directory: Path, search_path: str) -> str | None:
    if "/" in name:
        return str(directory / name) if (directory / name).is_file() else None
    return _search_path(name, search_path)


@lru_cache(maxsize=64)
def _search_path(name: str, search_path: str) -> str | None:
    program = shutil.which(name, path=search_path)
    return program or (shutil.which("python3", path=search_path) if name == "python" else None)


def clear_path_cache() -> None:
    """Discard cached PATH lookups, as a program may have been installed since the last job."""
    _search_path.cache_clear()


def _find_script_index(program: str, arguments: Sequence[str]) -> int | None:
    """Return which argument a shell, awk or sed would read as its script."""
    for index, argument in enumerate(arguments):
        previous = arguments[index - 1] if index else ""
        if program in FILTERS and re.fullmatch("-[nEr]*f", previous):
            return index
        if program in SHELLS and not (
            argument.startswith("-") or re.fullmatch("-[a-z]*o", previous)
        ):
            return index
    return None


def _normalize_script(name: str, directory: Path) -> str:
    """Return `name`, or the name of a copy without CRLF and BOM if the script has them."""
    if not os.path.isfile(script := directory / name):
        return name
    with open(script, "rb") as file:
        line = file.readline(FIRST_LINE_BYTES)
        if not (line.endswith(b"\r\n") or line.startswith(codecs.BOM_UTF8)):
            return name
        text = (line + file.read()).removeprefix(codecs.BOM_UTF8)
    (directory / (copy := f"./.unix-{script.name}")).write_bytes(text.replace(b"\r\n", b"\n"))
    return copy


def _format_not_found(command: str, missing: str, search_path: str) -> str:
    if missing not in (command, f"./{command}"):
        return (
            f'Cannot run "{command}": its interpreter, {missing}, is not installed on this worker. '
            "Install it there, or correct the script's #! line."
        )
    location = (
        "on this worker"
        if "/" in command
        else f"in the task's directory or on its PATH ({search_path})"
    )
    hint = next(
        (text for pattern, text in NOT_FOUND_HINTS.items() if re.search(pattern, command)),
        "Ship it with -file, install it on every worker, or correct its name.",
    )
    return f'Cannot run program "{command}": it is not found {location}. {hint}'
