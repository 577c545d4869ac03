"""A command's stdin in a file, with the offset of each record."""

import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ...formats.io.read_buffer import CHUNK_BYTES
from ...formats.kernels.arrays import Buffer, IntArray


class Spool:
    """Records that are appended to the file `path`, and then read by index or by byte range.

    Their offsets are in a second file, so memory does not grow with the record count.
    """

    def __init__(self, path: Path) -> None:
        self.path, self._index_path = path, path.with_suffix(".offsets")
        self.byte_count = self.record_count = 0
        self.is_complete = True  # False if only the start of the input was saved.
        for file_path in (self.path, self._index_path):
            file_path.write_bytes(b"")

    def append_records(self, data: Buffer, starts: IntArray) -> None:
        """Append `data`, in which a record begins at each of `starts`."""
        with open(self.path, "ab") as file, open(self._index_path, "ab") as index:
            index.write((starts.astype(np.int64) + self.byte_count).tobytes())
            self.byte_count += file.write(data)
        self.record_count += len(starts)

    def get_offset(self, index: int) -> int:
        """Return the start of the record `index`, or the spool's size for `record_count`."""
        if index >= self.record_count:
            return self.byte_count
        return int(np.fromfile(self._index_path, np.int64, count=1, offset=8 * index)[0])

    def count_records_before(self, offset: int) -> int:
        """Return the number of records that start before the byte `offset`."""
        if not self.record_count:
            return 0
        return int(np.memmap(self._index_path, np.int64, "r").searchsorted(offset))

    def read_range(self, start: int, end: int) -> Iterator[bytes]:
        with open(self.path, "rb", buffering=0) as file:
            for offset in range(start, end, CHUNK_BYTES):
                yield os.pread(file.fileno(), min(CHUNK_BYTES, end - offset), offset)

    def read_record(self, index: int) -> bytes:
        return b"".join(self.read_range(self.get_offset(index), self.get_offset(index + 1)))

    def remove_files(self) -> None:
        for path in (self.path, self._index_path):
            path.unlink(missing_ok=True)
