"""The process that runners are forked from. Its stdin brings each runner's pipes.

It starts no thread, which makes forking safe. It loads the compiled kernels when a large task
needs them or when it has nothing else to do, so a small job waits for neither Numba nor the
compiler. After a long idle time it executes itself again, which returns Numba's memory.
"""

import gc
import os
import select
import signal
import socket
import sys
import traceback
from contextlib import suppress

from ..daemon.runner_pool import LARGE_TASK_REQUEST
from ..system import process_tree
from . import kernel_loader, runner

LOAD_AFTER_IDLE_SECONDS = 1
UNLOAD_AFTER_IDLE_SECONDS = 20  # Counted from the exit of the last runner.
STAY_UNLOADED_OPTION = "--stay-unloaded"


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    gc.freeze()  # Or each runner's first collection would copy every page.
    process_tree.become_subreaper()
    _RequestLoop(socket.socket(fileno=sys.stdin.fileno())).run()


class _RequestLoop:
    """Forks a runner for each request, and reaps those that exit, until the daemon exits."""

    def __init__(self, requests: socket.socket) -> None:
        self._requests = requests
        self._wakeup_reader, self._wakeup_writer = os.pipe()
        os.set_blocking(self._wakeup_writer, False)
        signal.set_wakeup_fd(self._wakeup_writer, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)  # The handler enables the wakeup.
        self._runner_pids: set[int] = set()
        self._is_load_due = STAY_UNLOADED_OPTION not in sys.argv
        self._has_loaded = False
        self._compiler = kernel_loader.start_compiler() if self._is_load_due else None

    def run(self) -> None:
        while True:
            descriptors = [self._requests.fileno(), self._wakeup_reader]
            ready = select.select(descriptors, [], [], self._get_idle_timeout())[0]
            if not ready:
                self._on_idle()
            elif self._wakeup_reader in ready:
                os.read(self._wakeup_reader, select.PIPE_BUF)
                self._reap_children()
            elif not self._serve_request():
                break
        for pid in self._runner_pids:
            os.kill(pid, signal.SIGCONT)  # A suspended runner would not notice the daemon's exit.

    def _get_idle_timeout(self) -> float | None:
        if self._compiler:
            return None
        if self._is_load_due:
            return LOAD_AFTER_IDLE_SECONDS
        return UNLOAD_AFTER_IDLE_SECONDS if self._has_loaded and not self._runner_pids else None

    def _on_idle(self) -> None:
        if not self._is_load_due:
            argv = [arg for arg in sys.orig_argv if arg != STAY_UNLOADED_OPTION]
            os.execv(sys.executable, [*argv, STAY_UNLOADED_OPTION])
        self._is_load_due, self._has_loaded = False, True
        kernel_loader.load_cached_kernels()
        kernel_loader.load_arrow()

    def _serve_request(self) -> bool:
        """Fork a runner. Return False if the daemon has exited instead of sending a request."""
        request, descriptors, _, _ = socket.recv_fds(self._requests, 1, 2)
        if not descriptors:
            return False
        self._is_load_due |= not self._has_loaded
        if request == LARGE_TASK_REQUEST and not self._compiler:
            kernel_loader.load_cached_kernels()
        with suppress(BlockingIOError):  # Out of processes: the daemon sees the pipes close.
            if (pid := os.fork()) == 0:
                self._become_runner(descriptors)
            self._runner_pids.add(pid)
        for descriptor in descriptors:
            os.close(descriptor)
        return True

    def _reap_children(self) -> None:
        """Forget the children that have exited, and kill the processes that runners left."""
        exited_pids = set()
        with suppress(ChildProcessError):
            while pid := os.waitpid(-1, os.WNOHANG)[0]:
                exited_pids.add(pid)
        if self._compiler and self._compiler.pid in exited_pids:
            self._compiler.wait()
            self._compiler = None
        if exited_pids & self._runner_pids:
            self._runner_pids -= exited_pids
            compiler_pids = {self._compiler.pid} if self._compiler else set()
            process_tree.kill_adopted_processes(self._runner_pids | compiler_pids)

    def _become_runner(self, descriptors: list[int]) -> None:
        try:
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            signal.set_wakeup_fd(-1)
            os.close(self._wakeup_reader)
            os.close(self._wakeup_writer)
            os.dup2(os.open(os.devnull, os.O_RDONLY), sys.stdin.fileno())
            runner.main(*descriptors)
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(1)


if __name__ == "__main__":
    main()
