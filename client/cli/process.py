"""The process of a command: its standard streams, signals, error reporting and exit status."""

import contextlib
import gc
import io
import os
import signal
import sys
import time
from collections.abc import Callable
from typing import NoReturn

from ...common.errors import HowdahError, format_error

Main = Callable[[list[str]], int]
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
DUPLICATE_SIGNAL_SECONDS = 1


class Interrupted(KeyboardInterrupt):
    """SIGINT, SIGTERM or SIGHUP, raised in the main thread so that `with` blocks clean up."""

    def __init__(self, signal_number: int) -> None:
        self.signal_number = signal_number


def run_main(name: str, main: Main) -> NoReturn:
    """Run `main` on the process's arguments, and end the process with its status."""
    gc.set_threshold(100_000)  # Otherwise collections add milliseconds to the imports.
    _prepare_streams()
    try:
        _install_signal_handlers()
        _exit_immediately(_run_and_report_errors(name, main))
    except Interrupted as interruption:
        # A shell leaves its loop only if the command itself died of the signal.
        _flush_streams()
        signal.signal(interruption.signal_number, signal.SIG_DFL)
        signal.raise_signal(interruption.signal_number)
        _exit_immediately(128 + interruption.signal_number)


def _prepare_streams() -> None:
    """Replace closed standard streams with /dev/null, and set the output encoding to UTF-8."""
    for name in ("stdin", "stdout", "stderr"):
        if getattr(sys, name) is None:  # Otherwise a socket could reuse the closed descriptor.
            setattr(sys, name, io.TextIOWrapper(io.FileIO(os.devnull, "r+")))
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            # Names are UTF-8 in any locale, and a local one that is not passes through.
            stream.reconfigure(encoding="utf-8", errors="surrogateescape")


def _install_signal_handlers() -> None:
    """Raise `Interrupted` on each of STOP_SIGNALS that the parent process does not ignore."""
    ignore_until = 0.0

    def raise_interrupted(signal_number: int, _frame: object) -> None:
        # `timeout` and a closing terminal send two signals. The second would abort the cleanup.
        nonlocal ignore_until
        if time.monotonic() >= ignore_until:
            ignore_until = time.monotonic() + DUPLICATE_SIGNAL_SECONDS
            raise Interrupted(signal_number)

    for stop_signal in STOP_SIGNALS:
        if signal.getsignal(stop_signal) != signal.SIG_IGN:  # nohup ignores SIGHUP.
            signal.signal(stop_signal, raise_interrupted)


def _run_and_report_errors(name: str, main: Main) -> int:
    """Return the exit status of `main`. An expected error is printed after the prefix `name`."""
    try:
        status = main(sys.argv[1:])
        sys.stdout.flush()
    except BrokenPipeError:  # The reader closed the pipe, as `head` does.
        return 128 + signal.SIGPIPE
    except (HowdahError, OSError) as error:
        print(f"{name}: {format_error(error)}", file=sys.stderr)
        return 1
    return status


def _flush_streams() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError):
            stream.flush()


def _exit_immediately(status: int) -> NoReturn:
    """Exit with `status`, skipping the slow teardown of the interpreter and of gRPC."""
    _flush_streams()
    os._exit(status)
