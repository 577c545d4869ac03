"""Makes sure that no process outlives the attempt that started it.

A runner leads a session of its own, which its commands and their children inherit. On Linux it
also adopts their orphans, so even one that leaves the session remains its descendant. If the runner
itself is killed, the fork server adopts them and kills them.
"""

import os
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import psutil

PR_SET_CHILD_SUBREAPER = 36
MAX_OOM_SCORE_ADJUSTMENT = 1000


def start_session() -> None:
    """Make this process a session leader that adopts its orphaned descendants."""
    os.setsid()
    become_subreaper()


def raise_runner_oom_score() -> None:
    """Make Linux kill this process, or a descendant, before any daemon when memory runs out.

    The adjustment is halfway from the daemons' to the maximum, which is left for the programs.
    """
    with suppress(OSError):
        path = Path("/proc/self/oom_score_adj")
        path.write_text(str((int(path.read_text()) + MAX_OOM_SCORE_ADJUSTMENT + 1) // 2))


def raise_program_oom_score(pid: int) -> None:
    """Make Linux kill `pid` before its runner, which can then report the task's failure."""
    with suppress(OSError):
        Path(f"/proc/{pid}/oom_score_adj").write_text(str(MAX_OOM_SCORE_ADJUSTMENT))


def become_subreaper() -> None:
    if sys.platform == "linux":
        import ctypes

        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def kill_descendants(runner_pid: int) -> None:
    """Kill every process that `runner_pid` started, even if it has exited, but not the runner."""
    _kill_processes(lambda: list_descendants(runner_pid) - {runner_pid})


def kill_adopted_processes(runner_pids: set[int]) -> None:
    """In the fork server: kill every descendant that is not under one of `runner_pids`."""

    def list_adopted_pids() -> set[int]:
        children = {child.pid for child in psutil.Process().children()} - runner_pids
        return children.union(*map(list_descendants, children))

    _kill_processes(list_adopted_pids)


def _kill_processes(list_pids: Callable[[], set[int]]) -> None:
    killed: set[int] = set()
    while pids := list_pids() - killed:  # Some may have been forking meanwhile.
        for pid in pids:
            with suppress(ProcessLookupError, PermissionError):
                os.kill(pid, signal.SIGKILL)
        killed |= pids


def reap_orphans() -> None:
    """In a runner, kill what an attempt left running. If nothing is left, this is one syscall."""
    with suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
        kill_descendants(os.getpid())


def may_have_descendants() -> bool:
    """In a runner, return False only if no process that it started, or its orphan, exists."""
    if sys.platform == "linux":  # Elsewhere an orphan is no longer the runner's descendant.
        try:
            os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        except ChildProcessError:
            return False
    return True


def list_descendants(runner_pid: int) -> set[int]:
    """Return the descendants of `runner_pid` and the members of its session."""
    pids = set()
    with suppress(psutil.Error):
        pids = {child.pid for child in psutil.Process(runner_pid).children(recursive=True)}
    for pid in psutil.pids():
        with suppress(OSError):
            if pid and os.getsid(pid) == runner_pid:
                pids.add(pid)
    return pids
