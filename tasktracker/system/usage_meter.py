"""Measures an attempt's CPU time and peak memory, and enforces its memory limit.

The kernel's accounting of exited processes gives the CPU time, and the peak of the largest single
process, for a few system calls. The memory of several processes together must be sampled. A thread
does that once an attempt has run for SAMPLE_SECONDS, so a short attempt is never sampled.

The limit applies to the programs alone. The runner bounds its own memory.
"""

import os
import resource
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NoReturn, TypeVar

from ...protos.generated.task_pb2 import ResourceUsage
from . import process_sampler, process_tree

SAMPLE_SECONDS = 0.1
MAX_SAMPLING_CPU_FRACTION = 0.01  # A large process tree is sampled less often,
MAX_SAMPLE_SECONDS = 2.0  # but at least this often.
MAX_RSS_UNIT_BYTES = 1 if sys.platform == "darwin" else 1024

Result = TypeVar("Result")


class UsageMeter:
    """The usage of this process and its descendants from now on. `limit_bytes` of 0 is no limit."""

    def __init__(self, limit_bytes: int = 0) -> None:
        self.limit_bytes = limit_bytes
        self.program_peak_bytes = 0
        self._runner_peak_bytes = 0
        self._initial_runner_cpu, self._initial_program_cpu = time.process_time(), _get_reaped_cpu()
        self._sampled_program_cpu = 0.0
        self._sampled_pids: set[int] = set()
        self._program_wait_seconds = self._idle_seconds = 0.0
        self._started_at = time.monotonic()
        self._idle_since: float | None = None
        self._waiting_since: dict[int, float] = {}  # By thread: the waits in progress.
        self._is_stopped = False
        self._suspension_count = 0
        self._lock = threading.Lock()

    @property
    def is_over_limit(self) -> bool:
        return 0 < self.limit_bytes < self.program_peak_bytes

    def wait_for_program(self, wait: Callable[[float], Result], timeout: float) -> Result:
        """Return `wait(timeout)`, and count its duration as time blocked on a program."""
        thread_id = threading.get_ident()
        started_at = self._waiting_since[thread_id] = time.monotonic()
        result = wait(timeout)
        del self._waiting_since[thread_id]
        self._program_wait_seconds += time.monotonic() - started_at
        return result

    def set_idle(self, is_idle: bool) -> None:
        """Start or end an interval in which the attempt only waits for other tasks."""
        now = time.monotonic()
        self._idle_seconds += now - (self._idle_since or now)
        self._idle_since = now if is_idle else None

    def poll_process(self, process: "subprocess.Popen[bytes]") -> int | None:
        """Return `process.poll()`, and record the peak memory of `process` if it has exited."""
        pid, status, usage = os.wait4(process.pid, os.WNOHANG)
        if pid:
            process.returncode = os.waitstatus_to_exitcode(status)
            # A child's peak starts at its parent's, so a lower one says nothing about the program.
            if usage.ru_maxrss > resource.getrusage(resource.RUSAGE_SELF).ru_maxrss:
                with self._lock:
                    peak_bytes = usage.ru_maxrss * MAX_RSS_UNIT_BYTES
                    self.program_peak_bytes = max(self.program_peak_bytes, peak_bytes)
        return process.returncode

    def take_sample(self) -> None:
        """Measure the live descendants, and kill them if they have exceeded the limit."""
        if self._is_stopped or self._suspension_count:
            return
        reaped_cpu = _get_reaped_cpu() - self._initial_program_cpu
        samples, known_peak_bytes = process_sampler.sample_descendants(), self.program_peak_bytes
        pids = {sample.pid for sample in samples}
        for pid in pids - self._sampled_pids:
            process_tree.raise_program_oom_score(pid)
        self._sampled_pids = pids
        peak_bytes = process_sampler.measure_memory(samples, known_peak_bytes)
        if peak_bytes > known_peak_bytes and len(samples) > 1:
            # A sample is not atomic: a page counts twice if its process forks or exits meanwhile.
            repeated = process_sampler.sample_descendants()
            peak_bytes = min(peak_bytes, process_sampler.measure_memory(repeated, known_peak_bytes))
        with self._lock:
            if self._is_stopped:  # The processes may belong to the runner's next attempt.
                return
            self._sampled_program_cpu = reaped_cpu + sum(sample.cpu_seconds for sample in samples)
            self.program_peak_bytes = max(self.program_peak_bytes, peak_bytes)
            self._record_runner_memory()
            if self.is_over_limit:
                process_tree.kill_descendants(os.getpid())

    @contextmanager
    def suspend_sampling(self) -> Iterator[None]:
        """Keep the memory of the processes that the block starts from counting toward the limit."""
        with self._lock:
            self._suspension_count += 1
        try:
            yield
        finally:
            with self._lock:
                self._suspension_count -= 1

    def stop(self) -> None:
        """Make later samples do nothing."""
        with self._lock:
            self._is_stopped = True

    def build_usage(self) -> ResourceUsage:
        """Return the usage so far."""
        self._record_runner_memory()
        program_cpu = max(self._sampled_program_cpu, _get_reaped_cpu() - self._initial_program_cpu)
        wait_starts, now = list(self._waiting_since.values()), time.monotonic()
        wait_seconds = self._program_wait_seconds + sum(now - start for start in wait_starts)
        elapsed_seconds = (self._idle_since or now) - self._started_at
        return ResourceUsage(
            cpu_ms=round(1000 * (time.process_time() - self._initial_runner_cpu + program_cpu)),
            peak_memory_bytes=self._runner_peak_bytes + self.program_peak_bytes,
            program_cpu_ms=round(1000 * program_cpu),
            program_wait_ms=round(1000 * wait_seconds),
            active_ms=max(0, round(1000 * (elapsed_seconds - self._idle_seconds))),
        )

    def _record_runner_memory(self) -> None:
        self._runner_peak_bytes = max(self._runner_peak_bytes, process_sampler.measure_own_memory())


class UsageSampler:
    """Samples the runner's current `UsageMeter`, on the thread that calls `run`."""

    def __init__(self) -> None:
        self._meter = UsageMeter()
        self._meter.stop()

    def start_attempt(self, limit_bytes: int) -> UsageMeter:
        """Return the meter of a new attempt, whose programs may use `limit_bytes`."""
        self._meter = UsageMeter(limit_bytes)
        return self._meter

    def run(self) -> NoReturn:
        delay_seconds = SAMPLE_SECONDS
        while True:
            meter = self._meter
            time.sleep(delay_seconds)
            cpu_seconds = time.thread_time()
            if meter is self._meter:
                meter.take_sample()
            delay_seconds = (time.thread_time() - cpu_seconds) / MAX_SAMPLING_CPU_FRACTION
            delay_seconds = min(max(delay_seconds, SAMPLE_SECONDS), MAX_SAMPLE_SECONDS)


def _get_reaped_cpu() -> float:
    """Return the CPU seconds of the descendants that have been waited for."""
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
