"""The content hash and the limits that all caches of shipped files share."""

import io
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from xxhash import xxh3_128

MAX_BYTES = 10 << 30  # Besides what is in use.
MAX_DISK_FRACTION = 0.1
MAX_AGE_SECONDS = 24 * 3600
HASH_BUFFER_BYTES = 256 << 10  # It stays in the processor's cache.


class Entry(NamedTuple):
    """A cached file. `age_seconds` is the time since its last use."""

    name: str
    size_bytes: int
    age_seconds: float


def hash_file(file: io.RawIOBase) -> bytes:
    """Return the XXH3-128 digest of the rest of `file`."""
    digest, buffer = xxh3_128(), memoryview(bytearray(HASH_BUFFER_BYTES))
    while count := file.readinto(buffer):
        digest.update(buffer[:count])
    return digest.digest()


def compute_limit_bytes(capacity_bytes: int) -> float:
    return min(MAX_BYTES, capacity_bytes * MAX_DISK_FRACTION)


def select_evictions(
    entries: Iterable[Entry], capacity_bytes: int, grace_seconds: float
) -> Iterator[str]:
    """Yield the names of the `entries` that are expired, or least recently used past the limit.

    An entry that is younger than `grace_seconds` counts as in use, and is never selected.
    """
    free_bytes = compute_limit_bytes(capacity_bytes)
    for name, size_bytes, age_seconds in sorted(entries, key=lambda entry: entry.age_seconds):
        is_stale = size_bytes > free_bytes or age_seconds > MAX_AGE_SECONDS
        if is_stale and age_seconds >= grace_seconds:
            yield name
        else:
            free_bytes -= size_bytes
