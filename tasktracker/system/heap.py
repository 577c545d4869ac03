"""Bounds a runner's memory. Its heap keeps what is freed, for speed: see runner_pool.py."""

import ctypes
import resource

import psutil

# Most jobs stay below this, and one more spill or merge step leaves the others below 400 MB.
TRIM_ABOVE_BYTES = 250_000_000

_malloc_trim = getattr(ctypes.CDLL(None), "malloc_trim", None)  # Only glibc has it, or needs it.


def trim_heap() -> None:
    """Return the freed pages between buffers, which add up when buffers vary in size."""
    # The peak, in KiB, is much cheaper to read than the current size.
    if (
        _malloc_trim
        and resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << 10 > TRIM_ABOVE_BYTES
        and psutil.Process().memory_info().rss > TRIM_ABOVE_BYTES
    ):
        _malloc_trim(ctypes.c_size_t(0))
