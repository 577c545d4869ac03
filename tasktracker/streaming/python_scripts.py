"""Makes the commands of a shell script use the job's Python environment.

The environment's `bin` is first on PATH, which covers `python3` and `#!/usr/bin/env python3`. An
absolute interpreter, in a command or in a #! line, and `uv run` would bypass it.
"""

import os
import re
import shlex
from collections.abc import Callable, Sequence

from .pipelines import COMMAND_PREFIXES, PREFIX_ARGUMENT
from .shell_syntax import ShellParser, ShellSyntaxError

PREFIXES = {*COMMAND_PREFIXES, "exec", "time"}


def replace_commands(script: str, replace_argv: Callable[[Sequence[str]], Sequence[str]]) -> str:
    """Return `script` with the leading arguments that `replace_argv` gives each simple command.

    A script that cannot be parsed is returned unchanged.
    """
    try:
        parser = ShellParser(script)
    except (ShellSyntaxError, RecursionError):
        return script
    edits = []
    for command in parser.simple_commands:
        words = command.words
        argv = [_remove_quotes(script[word.start : word.end]) for word in words]
        while argv and (
            os.path.basename(argv[0]) in PREFIXES or PREFIX_ARGUMENT.fullmatch(argv[0])
        ):
            words, argv = words[1:], argv[1:]
        if not argv or argv[0] in parser.functions or (new := [*replace_argv(argv)]) == argv:
            continue
        while argv and new and argv[-1] == new[-1]:  # These keep their text, with its expansions.
            del argv[-1], new[-1]
        start = words[0].start
        if argv:  # Redirections between the replaced words stay.
            edits.append((start, words[0].end, shlex.join(new)))
            edits += [(word.start, word.end, "") for word in words[1 : len(argv)]]
        else:
            edits.append((start, start, f"{shlex.join(new)} "))
    for start, end, text in sorted(edits, reverse=True):
        script = script[:start] + text + script[end:]
    return script


def _remove_quotes(word: str) -> str:
    return match[2] if (match := re.fullmatch(r"""(["'])([^"'\\]*)\1""", word)) else word
