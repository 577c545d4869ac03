"""Finds the Python scripts that a command runs, and their inline metadata (PEP 723)."""

import codecs
import contextlib
import io
import os
import re
import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from .....common import paths
from .....common.errors import UsageError
from .....common.python_commands import count_interpreter_arguments
from ....fs.base import FileSystem
from ..cache_files import CacheFileSource

MAX_SCRIPT_BYTES = 16 << 20
FIRST_LINE_BYTES = 1024
SHELLS = ("sh", "bash", "dash", "ksh", "zsh")
# Programs whose arguments are another command.
WRAPPERS = (*SHELLS, "env", "exec", "nice", "nohup", "stdbuf", "time", "timeout", "uv", "run")
SEPARATOR_CHARACTERS = "|&;()\n"
BLOCK_START, BLOCK_END = "# /// script", "# ///"


class InlineMetadata(NamedTuple):
    """The TOML `text` in the script `name`. Its relative paths start at the local `directory`."""

    name: str
    text: str
    directory: str
    uses_uv: bool = False  # Its command or its #! line has `uv`, which a worker may lack.


class ScriptFinder:
    """Reads the scripts among the shipped `sources`, and those at an absolute local path."""

    def __init__(
        self,
        sources: Mapping[str, CacheFileSource],
        local_files: FileSystem,
        add_warning: Callable[[str], None],
    ) -> None:
        self._add_warning = add_warning
        self._sources, self._local_files = sources, local_files

    def list_metadata(self, argv: Sequence[str]) -> Iterator[InlineMetadata]:
        """Yield the metadata of each script that `argv` runs, but not of one that it only reads."""
        is_command_position, follows_python = True, False
        for token in self._split_shell_scripts(argv):
            if not token.strip(SEPARATOR_CHARACTERS):
                is_command_position, follows_python = True, False
            elif not is_command_position:
                continue
            elif count_interpreter_arguments([token]):
                follows_python = True
            elif follows_python and token in ("-c", "-m"):
                is_command_position = False
            elif os.path.basename(token) in WRAPPERS or re.fullmatch(
                r"-.*|\w+=.*|[\d.]+\w?", token
            ):
                continue
            elif file := self._find_file(token):
                if (source := _read_python_source(*file, is_python=follows_python)) is None:
                    # A shell script may execute its arguments, as mrjob's setup wrapper does.
                    is_command_position = token.endswith(".sh")
                    continue
                is_command_position = False
                if text := extract_metadata(source, token, self._add_warning):
                    fs, path = file
                    directory = "" if fs.is_shared else os.path.dirname(path)
                    launchers = " ".join([*argv, source.partition("\n")[0]])
                    uses_uv = bool(re.search(r"\buv\b", launchers))
                    yield InlineMetadata(token, text, directory, uses_uv)
            else:
                is_command_position = follows_python  # The value of an option, as in `-W ignore`.

    def _split_shell_scripts(self, argv: Sequence[str]) -> Iterator[str]:
        """Yield `argv`, with the script of `sh -c SCRIPT` replaced by its tokens."""
        for index, argument in enumerate(argv):
            tokens = [argument]
            if (
                index > 1
                and re.fullmatch("-[a-z]*c", argv[index - 1])
                and any(os.path.basename(other) in SHELLS for other in argv[:index])
            ):
                lexer = shlex.shlex(argument, posix=True, punctuation_chars=SEPARATOR_CHARACTERS)
                lexer.whitespace, lexer.whitespace_split = " \t\r", True
                with contextlib.suppress(ValueError):  # The shell reports an unclosed quote.
                    tokens = [*lexer]
            yield from tokens

    def _find_file(self, argument: str) -> tuple[FileSystem, str] | None:
        """Return the file that `argument` names in the working directory of a task."""
        if os.path.isabs(argument):
            return (self._local_files, argument) if os.path.isfile(argument) else None
        name = os.path.normpath(argument)
        if (source := self._sources.get(name)) and not source.status.is_dir:
            return source.fs, source.status.path
        directory, _, relative_path = name.partition("/")
        if (source := self._sources.get(directory)) and source.status.is_dir:
            status = source.fs.find(paths.join(source.status.path, relative_path))
            if status and source.fs.is_regular_file(status):
                return source.fs, status.path
        return None


def _read_python_source(fs: FileSystem, path: str, *, is_python: bool) -> str | None:
    """Return the text of `path`, or None if it is not a Python script.

    `is_python` says that an interpreter runs the file, whatever its name and first line are.
    """
    try:
        with io.BufferedReader(fs.open(path)) as file:
            first_line = file.readline(FIRST_LINE_BYTES).removeprefix(codecs.BOM_UTF8)
            has_shebang = re.match(rb"\s*#!.*\b(python|uv\b)", first_line)
            if not (is_python or has_shebang or path.lower().endswith(".py")):
                return None
            return (first_line + file.read(MAX_SCRIPT_BYTES)).decode(errors="replace")
    except PermissionError:
        return None  # A program may be executable without being readable.


def extract_metadata(source: str, name: str, add_warning: Callable[[str], None]) -> str:
    """Return the TOML in the `script` block of `source`, the text of the script `name`, or ""."""
    if BLOCK_START not in source:
        return ""
    blocks = []
    lines = iter([line.rstrip() for line in re.split("\r\n|\r|\n", source)])
    for line in lines:
        if line != BLOCK_START:
            continue
        comments = []
        while re.match("#( |$)", comment := next(lines, "")):
            comments.append(comment)
        if BLOCK_END not in comments:
            add_warning(  # PEP 723 requires that it is ignored.
                f"The `{BLOCK_START}` block in {name} is not closed, so it is ignored. Start each "
                f"of its lines with `# `, and end it with the line `{BLOCK_END}`."
            )
            continue
        end_index = len(comments) - 1 - comments[::-1].index(BLOCK_END)
        blocks.append("".join(f"{comment[2:]}\n" for comment in comments[:end_index]))
    if len(blocks) > 1:
        raise UsageError(f"{name} has {len(blocks)} `{BLOCK_START}` blocks. Merge them into one.")
    return blocks[0] if blocks else ""
