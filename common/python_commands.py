"""Recognizes the commands that start Python. The client and the workers must agree on them."""

import os
import re
from collections.abc import Sequence

PYTHON_NAME = r"python(?:3(\.[0-9]+)?)?"


def count_interpreter_arguments(argv: Sequence[str]) -> int:
    """Return how many leading arguments of `argv` only select a Python 3. 0 if it starts none.

    They may be `/usr/bin/python3`, `env -S python3` or `uv run --script`.
    """
    arguments = [*argv]
    if arguments and os.path.basename(arguments[0]) == "env":
        del arguments[: 2 if arguments[1:2] == ["-S"] else 1]
    start = len(argv) - len(arguments)
    if not arguments or ("/" in arguments[0] and not os.path.isabs(arguments[0])):
        return 0  # A relative path names an interpreter that the job ships.
    name = os.path.basename(arguments[0])
    if re.fullmatch(PYTHON_NAME, name):
        return start + 1
    if name != "uv":
        return 0
    # Any other option of uv may change the environment, so such a command is left to uv.
    neutral = ("-q", "--quiet", "-s", "--script", "--no-project", "--isolated", "--offline")
    count = next((i for i, text in enumerate(arguments) if i and text not in ("run", *neutral)), 0)
    if "run" not in arguments[: count or None] or (count and not _is_script(arguments[count])):
        return 0
    return start + (count or len(arguments))


def _is_script(argument: str) -> bool:
    return not argument.startswith("-") and (argument.endswith(".py") or "/" in argument)


def get_requested_version(argv: Sequence[str]) -> str:
    """Return "3.12" if `argv` starts `python3.12`, and "" if it names no minor version."""
    if not (count := count_interpreter_arguments(argv)):
        return ""
    match = re.fullmatch(PYTHON_NAME, os.path.basename(argv[count - 1]))
    return f"3{match[1]}" if match and match[1] else ""
