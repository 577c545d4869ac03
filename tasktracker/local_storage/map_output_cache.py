"""The outputs of splits, kept for later incremental jobs. Each entry is one file, named by its key.

An entry is its data, a serialized `CachedSplit`, and a footer with that message's length and a
checksum of both. The data comes first, so that an entry can be linked as an attempt's file of runs.
Its mtime is the time of its last use.

Entries appear by a rename and are never modified, so runners and the daemon need no lock. Nothing
is synced: each use verifies the checksum.
"""

import io
import os
import shutil
import struct
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from google.protobuf.message import DecodeError
from xxhash import xxh3_128

from ...common.conf import keys
from ...common.conf.properties import Properties
from ...common.storage.content_cache import HASH_BUFFER_BYTES, MAX_DISK_FRACTION
from ...protos.generated.shuffle_pb2 import CachedSplit
from .layout import DirectoryLayout

FOOTER = struct.Struct("<I16s")
MAX_ENTRY_COUNT = 250_000
MAX_AGE_SECONDS = 35 * 24 * 3600  # A monthly job still finds its entries.
MIN_FREE_FRACTION = 0.05  # Of the disk. Below it, the cache shrinks.
DISK_BLOCK_BYTES = 4096


class CacheEntry(NamedTuple):
    """A complete entry, open as `file`. It stays readable even if `path` is evicted or replaced."""

    path: str
    file: io.FileIO
    metadata: CachedSplit


class MapOutputCache:
    """The cache in the worker directory of `layout`, limited by the worker's `properties`."""

    def __init__(self, layout: DirectoryLayout, properties: Properties) -> None:
        self._directory, self._properties = layout.map_cache_directory, properties

    @cached_property
    def limit_bytes(self) -> int:
        disk_bytes = shutil.disk_usage(self._directory.parent).total
        return self._properties.get_int(keys.MAP_CACHE_BYTES, int(disk_bytes * MAX_DISK_FRACTION))

    def _get_path(self, key: bytes) -> str:
        return f"{self._directory}/{key.hex()}"

    def has_entry(self, key: bytes) -> bool:
        return os.path.exists(self._get_path(key))

    def open_entry(self, key: bytes) -> CacheEntry | None:
        """Return the entry for `key`, or None if it is missing or corrupt. The caller closes it."""
        path = self._get_path(key)
        try:
            file = io.FileIO(path)
        except OSError:
            return None
        with suppress(OSError, EOFError, DecodeError):
            if (metadata := _read_verified_metadata(key, file)) is not None:
                os.utime(file.fileno())
                return CacheEntry(path, file, metadata)
        file.close()
        with suppress(OSError):
            os.unlink(path)
        return None

    def add_entry(self, key: bytes, path: Path) -> int:
        """Move the file `path`, which `seal_entry` has completed, to `key`. Return its size."""
        size_bytes = path.stat().st_size
        if size_bytes > self.limit_bytes:
            return 0
        self._directory.mkdir(exist_ok=True)
        path.replace(self._get_path(key))
        return size_bytes

    def evict_entries(self) -> list[bytes]:
        """Remove expired and least recently used entries, and return the remaining keys."""
        entries = sorted(self._list_entries(), reverse=True)
        disk = shutil.disk_usage(self._directory.parent)
        used_bytes = sum(size_bytes for _, size_bytes, _ in entries)
        spare_bytes = disk.free - disk.total * MIN_FREE_FRACTION
        free_bytes = min(self.limit_bytes, used_bytes + max(spare_bytes, -used_bytes / 2))
        oldest_mtime = time.time() - MAX_AGE_SECONDS
        kept_keys: list[bytes] = []
        for mtime, size_bytes, key in entries:
            free_bytes -= size_bytes
            if free_bytes >= 0 and mtime >= oldest_mtime and len(kept_keys) < MAX_ENTRY_COUNT:
                kept_keys.append(key)
            else:
                with suppress(OSError):
                    os.unlink(self._get_path(key))
        return kept_keys

    def _list_entries(self) -> Iterator[tuple[float, int, bytes]]:
        """Yield the mtime, the size on disk and the key of each entry."""
        with suppress(FileNotFoundError), os.scandir(self._directory) as files:
            for file in files:
                with suppress(OSError, ValueError):
                    status = file.stat()
                    size_bytes = -(-status.st_size // DISK_BLOCK_BYTES) * DISK_BLOCK_BYTES
                    yield status.st_mtime, size_bytes, bytes.fromhex(file.name)


def seal_entry(key: bytes, file: io.FileIO, metadata: CachedSplit) -> None:
    """Append `metadata` and the footer to `file`, which has the data of the entry for `key`."""
    serialized = metadata.SerializeToString()
    write_fully(file, serialized)
    write_fully(file, FOOTER.pack(len(serialized), _compute_checksum(key, file, file.tell())))


def write_fully(file: io.FileIO, data: bytes | memoryview) -> None:
    """Write all of `data`. After a partial write, the next one raises the cause."""
    remaining = memoryview(data)
    while remaining:
        remaining = remaining[os.write(file.fileno(), remaining) :]


def read_chunks(file: io.FileIO, start: int, length: int) -> Iterator[bytes]:
    """Yield `length` bytes of `file` from `start`. Raise EOFError if it has fewer."""
    end = start + length
    while start < end:
        if not (chunk := os.pread(file.fileno(), min(HASH_BUFFER_BYTES, end - start), start)):
            raise EOFError(f"{file.name} ends at offset {start}, before {end}")
        start += len(chunk)
        yield chunk


def _compute_checksum(key: bytes, file: io.FileIO, length: int) -> bytes:
    checksum = xxh3_128(key)
    for chunk in read_chunks(file, 0, length):
        checksum.update(chunk)
    return checksum.digest()


def _read_verified_metadata(key: bytes, file: io.FileIO) -> CachedSplit | None:
    footer_offset = os.fstat(file.fileno()).st_size - FOOTER.size
    if footer_offset < 0:
        return None
    length, checksum = FOOTER.unpack(b"".join(read_chunks(file, footer_offset, FOOTER.size)))
    if length > footer_offset or _compute_checksum(key, file, footer_offset) != checksum:
        return None
    return CachedSplit.FromString(b"".join(read_chunks(file, footer_offset - length, length)))
