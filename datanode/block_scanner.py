"""Periodic verification of every block, to detect corruption while valid replicas remain."""

import threading
import time
from contextlib import suppress
from pathlib import Path

from ..common.conf import keys
from ..common.conf.properties import Properties
from .block_store import BlockStore

MIN_COST_BYTES = 64 << 10  # For throttling: even a small block costs a disk seek.
CURSOR_SAVE_SECONDS = 60
MAX_WAIT_SECONDS = 3600  # A wait does not advance while the machine is suspended.


class BlockScanner:
    """Verifies the blocks in order of id, at a limited rate.

    The cursor file holds the last id verified in an unfinished scan, so that a machine with short
    uptimes still completes a scan. If the file is empty, its modification time is the end of the
    last scan.
    """

    def __init__(
        self, directory: Path, properties: Properties, store: BlockStore, stopping: threading.Event
    ) -> None:
        self._cursor_path = directory / "scrubbed"
        self._store = store
        self._stopping = stopping
        self._period_seconds = 3600 * properties.get_int(keys.SCAN_PERIOD_HOURS)
        self._bytes_per_second = properties.get_int(keys.SCAN_BYTES_PER_SECOND)

    def run(self) -> None:
        """Scan once per period until the daemon stops, unless the scanner is disabled."""
        if self._period_seconds < 0 or not self._bytes_per_second:
            return
        cursor, next_scan_time = self._load_cursor()
        while not self._stopping.is_set():
            if time.time() >= next_scan_time:
                self._scan_blocks(cursor)
                cursor, next_scan_time = b"", time.time() + max(self._period_seconds, 1)
            self._stopping.wait(min(next_scan_time - time.time(), MAX_WAIT_SECONDS))

    def _scan_blocks(self, cursor: bytes) -> None:
        """Verify each block whose id is greater than `cursor`."""
        last_save_time = time.monotonic()
        for block_id in sorted(
            block_id for block_id in self._store.list_block_ids() if block_id > cursor
        ):
            length = 0
            with suppress(OSError):  # The store has already reported the error.
                length = self._store.verify_block(block_id, from_disk=True)
            if self._stopping.wait(max(length, MIN_COST_BYTES) / self._bytes_per_second):
                self._save_cursor(block_id)
                return
            if time.monotonic() - last_save_time > CURSOR_SAVE_SECONDS:
                self._save_cursor(block_id)
                last_save_time = time.monotonic()
        self._save_cursor(b"")

    def _load_cursor(self) -> tuple[bytes, float]:
        """Return the saved cursor, and the wall-clock time at which to start or resume a scan."""
        try:
            cursor, modified_time = (
                self._cursor_path.read_bytes(),
                self._cursor_path.stat().st_mtime,
            )
        except OSError:
            return b"", 0
        return cursor, 0 if cursor else modified_time + self._period_seconds

    def _save_cursor(self, block_id: bytes) -> None:
        with suppress(OSError):  # Without the cursor, some blocks are verified again.
            self._cursor_path.write_bytes(block_id)
