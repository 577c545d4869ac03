"""Keeping a client usable in a forked child, such as a `multiprocessing.Pool` worker.

gRPC's threads do not survive a fork, and its own fork handlers hang if another thread is in a
call. So the child of a process that has used gRPC never enters gRPC again. It neither uses nor
finalizes the objects that it inherits, whose sockets are still the parent's, and it makes its
calls through a proxy process (`channel.ForkSafeChannel` and `proxy`).
"""

import os
import weakref
from collections.abc import Callable
from typing import Any, TypeVar

Owner = TypeVar("Owner")

_fork_handlers: weakref.WeakKeyDictionary[Any, Callable[[Any], None]] = weakref.WeakKeyDictionary()


def register_after_fork(owner: Owner, handler: Callable[[Owner], None]) -> None:
    """Call `handler(owner)` in each child that is forked while `owner` is alive."""
    _fork_handlers[owner] = handler


def prevent_finalization(value: object) -> None:
    """Keep `value` alive, even through the interpreter's shutdown."""
    import ctypes

    ctypes.pythonapi.Py_IncRef(ctypes.py_object(value))


def _run_fork_handlers() -> None:
    for owner, handler in list(_fork_handlers.items()):
        handler(owner)


os.register_at_fork(after_in_child=_run_fork_handlers)
