"""Connects pdb to the terminal in a replayed program, whose stdin is the task's input.

`howdah replay` puts a copy on PYTHONPATH as sitecustomize.py. It runs in the user's interpreter, so
it imports only the standard library, and has no syntax that an older Python 3 lacks.
"""

import cmd
import importlib
import os
import sys
from contextlib import suppress
from typing import Any


def _attach_terminal(debugger: Any) -> None:
    """Make `debugger` prompt on the terminal, and reread the input when it restarts the program."""
    with suppress(OSError):  # There is no terminal.
        debugger.stdin = open("/dev/tty")  # noqa: SIM115
        debugger.stdout = open("/dev/tty", "w", buffering=1)  # noqa: SIM115
        debugger.use_rawinput = False
    run_program = debugger.run

    def run_from_start(*args: Any, **kwargs: Any) -> Any:
        if debugger.mainpyfile:  # Set only by `python -m pdb`.
            with suppress(OSError):
                sys.stdin.seek(0)
        return run_program(*args, **kwargs)

    debugger.run = run_from_start


def _start_post_mortem(error_type: Any, error: Any, traceback: Any) -> None:
    sys.__excepthook__(error_type, error, traceback)
    if traceback:
        importlib.import_module("pdb").post_mortem(traceback)


def _install_hooks() -> None:
    # Patching pdb's base class avoids importing pdb, which `python -m pdb` would warn about.
    initialize = cmd.Cmd.__init__

    def initialize_with_terminal(self: cmd.Cmd, *args: Any, **kwargs: Any) -> None:
        initialize(self, *args, **kwargs)
        if hasattr(self, "do_until") and self.stdin is sys.stdin:
            _attach_terminal(self)

    cmd.Cmd.__init__ = initialize_with_terminal  # type: ignore[method-assign]
    if os.environ.get("HOWDAH_REPLAY_PDB"):
        sys.excepthook = _start_post_mortem


def _import_shadowed_module() -> None:
    """Load the sitecustomize module that the interpreter would have found without this one."""
    sys.path.remove(os.path.dirname(__file__))
    this_module = sys.modules.pop(__name__)
    try:
        importlib.import_module(__name__)
    except ImportError:
        sys.modules[__name__] = this_module


if __name__ == "sitecustomize":
    _install_hooks()
    _import_shadowed_module()
