"""A stream with lines that stay, and below them lines that are redrawn."""

import os
import re
from contextlib import suppress
from typing import TextIO

CONTROL_CHARACTERS = r"[\x00-\x08\x0b-\x1f\x7f-\x9f]"
ERASE_BELOW, WRAP_OFF, WRAP_ON = "\r\x1b[J", "\x1b[?7l", "\x1b[?7h"


def escape_control_characters(text: str) -> str:
    """Return `text` with an escape for each control character but tab and newline."""
    return re.sub(CONTROL_CHARACTERS, lambda match: repr(match[0])[1:-1], text)


def get_terminal_width(stream: TextIO) -> int:
    """Return the columns of the terminal `stream`, or 0 if a person is not reading it.

    mrjob parses the log from a pseudo-terminal, which differs from a window by having no size.
    """
    try:
        columns = os.get_terminal_size(stream.fileno()).columns
    except (OSError, ValueError):
        return 0
    return 0 if os.environ.get("TERM") == "dumb" else columns


class Screen:
    """Writes to `stream`, and ignores its errors, since a job must outlive its terminal.

    The cursor stays at the start of the redrawn lines. Erasing them therefore needs no line count,
    which resizing the window would invalidate.
    """

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self._is_drawn = False

    def get_drawable_width(self) -> int:
        """Return the columns for redrawn lines, or 0 in the background or without a window."""
        with suppress(OSError, ValueError):  # Raised unless it is the controlling terminal.
            if os.tcgetpgrp(self._stream.fileno()) != os.getpgrp():
                self._is_drawn = False  # The shell has written there since.
                return 0
        return max(0, get_terminal_width(self._stream) - 1)

    def print_line(self, text: str) -> None:
        self.erase_lines()
        self._write(escape_control_characters(text) + "\n")

    def draw_lines(self, lines: list[str]) -> None:
        """Replace the redrawn lines with `lines`."""
        text = "\x1b[K\n".join(map(escape_control_characters, lines))
        cursor_up = "\x1b[A" * text.count("\n")
        self._is_drawn = True
        self._write(f"\r{WRAP_OFF}{text}\x1b[J{WRAP_ON}\r{cursor_up}")

    def erase_lines(self) -> None:
        if self._is_drawn and self.get_drawable_width():
            self._write(ERASE_BELOW)
        self._is_drawn = False

    def _write(self, text: str) -> None:
        with suppress(OSError):
            self._stream.write(text)
            self._stream.flush()
