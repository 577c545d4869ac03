"""Samples the memory and CPU time of a runner's descendants.

The sum of the processes' resident sizes (RSS) counts a page once for each process that maps it, so
a program that loads a model and forks eight workers would seem to use nine times its memory. The
proportional size (PSS) divides each page among its processes, but reading it walks the page
tables. It is therefore read only when the sum of RSS, its upper bound, could be a new peak.
"""

import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import psutil

from .process_tree import list_descendants


class ProcessSample(NamedTuple):
    """One live process."""

    pid: int
    resident_bytes: int
    peak_resident_bytes: int  # Since its last exec.
    cpu_seconds: float  # With that of the children that it has reaped.


def measure_memory(samples: list[ProcessSample], known_peak_bytes: int) -> int:
    """Return the peak memory of the processes in `samples`, or `known_peak_bytes` if higher."""
    peak_bytes = max([known_peak_bytes, *(sample.peak_resident_bytes for sample in samples)])
    if sum(sample.resident_bytes for sample in samples) <= peak_bytes:
        return peak_bytes
    return max(peak_bytes, sum(_read_proportional_bytes(sample.pid) for sample in samples))


def measure_own_memory() -> int:
    """Return the resident bytes of this process, on Linux without its mapped libraries."""
    if sys.platform == "linux":
        _, resident_pages, file_pages, *_ = _read_proc_file("self/statm").split()
        return (int(resident_pages) - int(file_pages)) * os.sysconf("SC_PAGE_SIZE")
    return _read_proportional_bytes(os.getpid())


if sys.platform == "linux":

    def sample_descendants() -> list[ProcessSample]:
        """Return the descendants of this process, without those that only borrow memory.

        Between vfork and exec, a child reports its parent's address space as its own.
        """
        own_command_line = _read_proc_file("self/cmdline")
        parents = [
            (pid, b"")
            for pid in _list_children(os.getpid())
            if _read_proc_file(f"{pid}/cmdline") != own_command_line
        ]
        samples = []
        for pid, parent_memory in parents:  # The list grows by each process's children.
            status, stat = _read_proc_file(f"{pid}/status"), _read_proc_file(f"{pid}/stat")
            memory = status.partition(b"\nVmPeak:")[2].partition(b"\nThreads:")[0]
            if stat and memory and memory != parent_memory:  # A zombie has no memory.
                ticks = sum(map(int, stat.rpartition(b")")[2].split()[11:15]))
                sizes = _parse_size(memory, b"VmRSS"), _parse_size(memory, b"VmHWM")
                samples.append(ProcessSample(pid, *sizes, ticks / os.sysconf("SC_CLK_TCK")))
            parents += ((child, memory) for child in _list_children(pid))
        return samples

    def _list_children(pid: int) -> Iterator[int]:
        """Yield the children of `pid`. psutil would read every process of the machine for this."""
        with suppress(OSError, psutil.Error):
            if not os.path.exists("/proc/thread-self/children"):  # It is a kernel build option.
                yield from (child.pid for child in psutil.Process(pid).children())
                return
            for thread_id in os.listdir(f"/proc/{pid}/task"):
                yield from map(int, _read_proc_file(f"{pid}/task/{thread_id}/children").split())

    def _read_proportional_bytes(pid: int) -> int:
        return _parse_size(_read_proc_file(f"{pid}/smaps_rollup"), b"Pss")

else:

    def sample_descendants() -> list[ProcessSample]:
        """Return the descendants of this process."""
        samples = []
        for pid in list_descendants(os.getpid()) - {os.getpid()}:
            with suppress(psutil.Error):
                process = psutil.Process(pid)
                size = process.memory_info().rss
                samples.append(ProcessSample(pid, size, size, sum(process.cpu_times()[:4])))
        return samples

    def _read_proportional_bytes(pid: int) -> int:
        """Return the footprint of `pid`. macOS charges each page to the process that owns it."""
        import ctypes

        usage = (ctypes.c_uint64 * 12)()  # A rusage_info_v0, whose item 9 is ri_phys_footprint.
        return 0 if ctypes.CDLL(None).proc_pid_rusage(pid, 0, usage) else int(usage[9])


def _read_proc_file(name: str) -> bytes:
    """Return the content of /proc/`name`, or nothing if its process has exited."""
    try:
        with open(f"/proc/{name}", "rb", buffering=0) as file:
            return file.read()
    except OSError:
        return b""


def _parse_size(text: bytes, name: bytes) -> int:
    """Return the bytes in the line "`name`: N kB" of `text`, or 0 if it has no such line."""
    fields = text.partition(b"\n%s:" % name)[2].split(maxsplit=1)
    return int(fields[0]) << 10 if fields else 0
