"""Derives the cause of a failure, and a hint, from a command's exit status and stderr tail."""

import os
import re
import signal

from xxhash import xxh32_digest

from ...client.jobs.spec.tokenizer import SHELL_OPERATORS

TIMEOUT_SIGNATURE = b"timeout"
# Paths, numbers and random ids differ between two occurrences of one error.
VARIABLE_TEXT = rb"/\S*|[\w-]*\d[\w-]*"
INSTALL_OR_SHIP = "Install it there, or ship it with -files."
STDERR_HINTS = {
    r"(?:ModuleNotFoundError|ImportError): No module named '?([\w.]+)": (
        "The Python module {} is not installed on this worker. "
        "List its package in a file for -requirements, or ship it with -files. "
        "A script with inline metadata gets only the packages that it lists."
    ),
    r"cannot load such file -- (\S+)": (
        "The Ruby library {} is not installed on this worker. " + INSTALL_OR_SHIP
    ),
    r"(?:can't open file|FileNotFoundError: .*:) '(?:[^'\n]*/work/\d+/\w+/)?([^'\n]+)'": (
        "{} is not on this worker. If it is a file of yours, ship it with -files."
    ),
    r"([^\s:]+): (?:command )?not found": (
        "The command {} is not found on this worker. " + INSTALL_OR_SHIP
    ),
    r"Missing parentheses in call to '(print)'": (
        "The script is Python 2, and was run by Python 3. Write {}(...), or name python2 in it."
    ),
    r"ValueError: (?:not enough values to unpack \(expected 2, got 1\)|need more than 1 value)": (
        "A line has fewer fields than the script expects. If a mapper expects a tab after each "
        "input line, add -inputformat KeyValueTextInputFormat."
    ),
    r"UnicodeDecodeError: '([\w-]+)'": (
        "The input is not {}. Name its encoding, as in -cmdenv PYTHONIOENCODING=latin-1, or read "
        "sys.stdin.buffer."
    ),
}


def explain_exit(status: int, argv: list[str], stderr: bytes) -> str:
    """Return Hadoop's message for the exit `status` of `argv`, with a hint if one applies."""
    code = status if status > 0 else 128 - status  # As a shell and Java report a signal.
    message = f"PipeMapRed.waitOutputThreads(): subprocess failed with code {code}"
    hint = _get_status_hint(status, argv, stderr) or get_stderr_hint(stderr)
    return f"{message}\n{hint}" if hint else message


def explain_stage_exit(status: int, stage: str, stderr: bytes) -> str:
    """Explain the `status` that a shell reported for the pipeline stage with the text `stage`."""
    signed_status = 128 - status if 0 < status - 128 < signal.NSIG else status
    return (
        f"{explain_exit(signed_status, stage.split()[:1], stderr)}\n"
        f"The pipeline stage that failed is: {stage.splitlines()[0]}"
    )


def compute_signature(status: int, stderr: bytes) -> bytes:
    """Return a hash of the exit `status` and of the error message at the end of `stderr`."""
    messages = [line for line in stderr.splitlines() if line[:1].strip()]  # Frames are indented.
    message = re.sub(VARIABLE_TEXT, b"", messages[-1][-1000:]) if messages else b""
    return xxh32_digest(b"%d %s" % (status, message))


def get_stderr_hint(stderr: bytes) -> str:
    text = stderr[-2000:].decode(errors="replace")
    for pattern, hint in STDERR_HINTS.items():
        if match := re.search(pattern, text):
            return hint.format(*match.groups())
    return ""


def _get_status_hint(status: int, argv: list[str], stderr: bytes) -> str:
    if status == -signal.SIGKILL:
        return "It was killed, most likely for using more memory than the worker has."
    if status < 0:
        return f"It was ended by a signal: {signal.strsignal(-status)}."
    if operator := SHELL_OPERATORS.intersection(argv):
        return (
            f"Commands run without a shell, so {operator.pop()} was an argument. Use sh -c '...'."
        )
    if status == 1 and not stderr and os.path.basename(argv[0]).endswith("grep"):
        return (
            "grep exits with 1 when no line matches. Add -D stream.non.zero.exit.is.failure=false."
        )
    return ""
