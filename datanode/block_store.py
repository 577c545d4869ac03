"""The blocks on one DataNode's disk.

A new block is written to `incoming`, which is cleared at start-up. It is synced there and renamed
into `blocks`, and that directory is synced. Only then is the block acknowledged or reported. So a
file in `blocks` is always complete, and an acknowledged block is always in `blocks`.
"""

import errno
import logging
import os
import re
import shutil
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from ..common.blocks import block_file
from ..common.blocks.block_file import CHECKSUM_SUFFIX, BlockFile, get_block_path, remove_block
from ..common.errors import format_error, make_file_error
from ..common.storage import atomic_files
from ..protos.generated.datanode_pb2 import Packet
from ..protos.generated.datanode_protocol_pb2 import BlockReport
from ..protos.generated.files_pb2 import Block
from ..protos.generated.namenode_pb2 import DiskUsage

log = logging.getLogger(__name__)

SYNC_THREADS = 16  # Concurrent syncs share the disk's cache flushes.
ABANDONED_SECONDS = 60
COPY_BYTES = 4 * block_file.CHUNK_BYTES  # Stays in the CPU cache between the read and the write.
IDS_PER_REPORT = 50_000
BLOCK_NAME = re.compile("[0-9a-f]{32}")

ReportListener = Callable[[BlockReport], None]


class BlockStore:
    """The block files and their in-memory index. Thread-safe.

    A write is `receive_blocks` or `copy_blocks`, then `start_sync` and `finalize_blocks`, all
    inside `track_incoming`.
    """

    def __init__(self, directory: Path, reserved_bytes: int = 0) -> None:
        self.directory = str(directory / block_file.BLOCKS_DIRECTORY)
        self.incoming = str(directory / block_file.INCOMING_DIRECTORY)
        self._reserved_bytes = reserved_bytes
        self._sync_executor = ThreadPoolExecutor(SYNC_THREADS)
        self._lock = threading.Lock()  # Keeps file names, index and reports consistent.
        self._lengths: dict[bytes, int] = {}
        self._corrupt: set[bytes] = set()
        self._incoming_names: set[str] = set()
        self._used_bytes = 0
        self._listeners: list[ReportListener] = []
        atomic_files.make_directory(Path(self.directory))
        atomic_files.make_directory(Path(self.incoming))
        # The previous process may have crashed between a rename and its sync.
        atomic_files.sync_path(self.directory)
        self.remove_abandoned_files(older_than_seconds=0)
        self._load_index()

    def _load_index(self) -> None:
        """Index the files in `blocks`. A checksum file of the wrong size marks a block corrupt."""
        for name in os.listdir(self.directory):
            if BLOCK_NAME.fullmatch(name):
                block_id, path = bytes.fromhex(name), f"{self.directory}/{name}"
                self._lengths[block_id] = length = os.path.getsize(path)
                if not block_file.has_checksums_for(path, length):
                    self._corrupt.add(block_id)
        self._used_bytes = sum(self._lengths.values())

    def list_block_ids(self) -> list[bytes]:
        with self._lock:
            return list(self._lengths)

    def get_usage(self) -> DiskUsage:
        disk = shutil.disk_usage(self.directory)
        available = max(0, disk.free - self._reserved_bytes)
        return DiskUsage(capacity=disk.total, used=self._used_bytes, available=available)

    def add_report_listener(self, listener: ReportListener) -> None:
        """Send `listener` a full block report, then an incremental report for each change."""
        with self._lock:
            valid_ids = [block_id for block_id in self._lengths if block_id not in self._corrupt]
            for ids in _batch_ids(valid_ids):
                listener(BlockReport(stored=ids))
            for ids in _batch_ids(list(self._corrupt)):
                listener(BlockReport(corrupt=ids))
            listener(BlockReport(ends_full_report=True))
            self._listeners.append(listener)

    def remove_report_listener(self, listener: ReportListener) -> None:
        with self._lock, suppress(ValueError):
            self._listeners.remove(listener)

    def _send_report(self, report: BlockReport) -> None:
        for listener in self._listeners:
            listener(report)

    @contextmanager
    def open_block(self, block_id: bytes) -> Iterator[BlockFile]:
        """Open the block `block_id`, and report it if it turns out to be corrupt or missing."""
        try:
            with BlockFile.open(self.directory, block_id) as block:
                yield block
        except OSError as error:
            self._handle_read_error(block_id, error)
            raise

    def _handle_read_error(self, block_id: bytes, error: OSError) -> None:
        """Update the index and notify the listener if `error` shows corruption or loss."""
        with self._lock:
            if block_id not in self._lengths:
                return
            log.warning("Cannot read block %s: %s", block_id.hex(), format_error(error))
            if block_file.is_corruption_error(error):
                self._corrupt.add(block_id)
                self._send_report(BlockReport(corrupt=block_id))
            elif error.errno == errno.ENOENT and not os.path.exists(self._get_path(block_id)):
                self._remove_block(block_id)
                self._send_report(BlockReport(lost=block_id))

    def verify_block(self, block_id: bytes, *, from_disk: bool = False) -> int:
        """Verify all checksums of `block_id`, and return its length.

        `from_disk` evicts the block from the page cache first.
        """
        buffer = memoryview(bytearray(block_file.PACKET_BYTES))
        with self.open_block(block_id) as block:
            if from_disk and sys.platform == "linux":
                os.posix_fadvise(block.file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            for offset in range(0, block.length, len(buffer)):
                block.read_into(buffer[: block.length - offset], offset)
        with self._lock:
            if block_id in self._corrupt:
                self._corrupt.remove(block_id)
                self._send_report(BlockReport(stored=block_id))
        return block.length

    @contextmanager
    def track_incoming(self, blocks: Sequence[Block]) -> Iterator[None]:
        """Protect the files of `blocks` in `incoming` from cleanup, and remove them on exit."""
        names = {block.id.hex() for block in blocks}
        self._incoming_names |= names
        try:
            yield
        finally:
            self._incoming_names -= names
            for block in blocks:
                remove_block(self.incoming, block.id)

    def receive_blocks(self, blocks: Sequence[Block], packets: Iterator[Packet]) -> None:
        """Write `blocks` to `incoming` from `packets`, verifying each packet's checksums."""
        self.check_free_space(sum(block.length for block in blocks))
        for block in blocks:
            with BlockFile.create(self.incoming, block.id) as file:
                while file.length < block.length and (packet := next(packets, None)):
                    file.append_packet(packet)
                if file.length != block.length:
                    reason = f"The stream ended after {file.length} of {block.length} bytes"
                    raise make_file_error(errno.EPIPE, block.id.hex(), reason)
                file.save_checksums(self.incoming, block.id)

    def copy_blocks(self, blocks: Sequence[Block], source_directory: str) -> None:
        """Write `blocks` to `incoming` from `source_directory`, verifying their checksums."""
        self.check_free_space(sum(block.length for block in blocks))
        buffer = memoryview(bytearray(COPY_BYTES))
        for block in blocks:
            with BlockFile.open(source_directory, block.id) as source:
                if source.length != block.length:
                    reason = f"The block file has {source.length} bytes, not {block.length}"
                    raise make_file_error(errno.EINVAL, block.id.hex(), reason)
                with BlockFile.create(self.incoming, block.id) as file:
                    while chunks := buffer[: block.length - file.length]:
                        source.read_into(chunks, file.length)
                        file.append(chunks)
                    file.save_checksums(self.incoming, block.id)

    def check_free_space(self, length: int) -> None:
        """Raise ENOSPC unless `length` bytes are free in addition to the reserved space."""
        if shutil.disk_usage(self.directory).free - self._reserved_bytes < length:
            raise make_file_error(errno.ENOSPC, self.directory)

    def start_sync(self, blocks: Sequence[Block]) -> list[Future[None]]:
        """Start syncing `blocks` in `incoming`, and return the futures for `finalize_blocks`."""
        paths = [
            get_block_path(self.incoming, block.id) + suffix
            for suffix in ("", CHECKSUM_SUFFIX)
            for block in blocks
        ]
        batch_count = min(len(paths), SYNC_THREADS)
        return [
            self._sync_executor.submit(_sync_files, paths[i::batch_count])
            for i in range(batch_count)
        ]

    def finalize_blocks(self, blocks: Sequence[Block], syncs: Iterable[Future[None]]) -> None:
        """Wait for `syncs`, then durably move `blocks` out of `incoming` and report them."""
        # A failed sync is never retried: the kernel may have dropped the pages, and would then
        # report success for the second sync.
        for sync in syncs:
            sync.result()
        with self._lock:
            try:
                for block in blocks:
                    source, target = (
                        get_block_path(self.incoming, block.id),
                        self._get_path(block.id),
                    )
                    os.rename(source + CHECKSUM_SUFFIX, target + CHECKSUM_SUFFIX)
                    os.rename(source, target)
                atomic_files.sync_path(self.directory)
            except OSError:
                for block in blocks:
                    if block.id not in self._lengths:
                        self._remove_block(block.id)
                raise
            for block in blocks:
                self._used_bytes += block.length - self._lengths.get(block.id, 0)
                self._lengths[block.id] = block.length
                self._corrupt.discard(block.id)
            self._send_report(BlockReport(stored=b"".join(block.id for block in blocks)))

    def delete_blocks(self, block_ids: Sequence[bytes]) -> None:
        """Delete `block_ids` and report them as lost. An unknown id is not an error."""
        for block_id in block_ids:
            with ExitStack() as open_files:
                # Freeing a large file is slow. Keeping it open defers that until after the lock.
                with suppress(OSError):
                    open_files.enter_context(open(self._get_path(block_id), "rb", buffering=0))
                with self._lock:
                    self._remove_block(block_id)
        # A report sent concurrently with the command may have re-added these to the blocks map.
        with self._lock:
            deleted_ids = (block_id for block_id in block_ids if block_id not in self._lengths)
            self._send_report(BlockReport(lost=b"".join(deleted_ids)))
        atomic_files.sync_path(self.directory)

    def _remove_block(self, block_id: bytes) -> None:
        remove_block(self.directory, block_id)
        self._used_bytes -= self._lengths.pop(block_id, 0)
        self._corrupt.discard(block_id)

    def remove_abandoned_files(self, older_than_seconds: float = ABANDONED_SECONDS) -> None:
        """Remove the files in `incoming` that were not modified for `older_than_seconds`.

        Killed writers leave such files. A writer that is only slow can still read its open file.
        """
        for entry in list(os.scandir(self.incoming)):
            with suppress(FileNotFoundError):
                is_stale = abs(time.time() - entry.stat().st_mtime) >= older_than_seconds
                if (
                    is_stale
                    and entry.name.removesuffix(CHECKSUM_SUFFIX) not in self._incoming_names
                ):
                    os.unlink(entry)

    def _get_path(self, block_id: bytes) -> str:
        return get_block_path(self.directory, block_id)


def _sync_files(paths: Iterable[str]) -> None:
    for path in paths:
        with open(path, "rb", buffering=0) as file:
            atomic_files.sync_before_rename(file.fileno())


def _batch_ids(ids: Sequence[bytes]) -> Iterator[bytes]:
    """Yield `ids` concatenated, at most IDS_PER_REPORT at a time."""
    return (
        b"".join(ids[start : start + IDS_PER_REPORT])
        for start in range(0, len(ids), IDS_PER_REPORT)
    )
