"""Copies files between two file systems.

Round trips and syncs dominate the cost of a small file. Small files are therefore created in
batches where the target supports that, and in parallel otherwise.
"""

import errno
import io
import select
import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor, as_completed
from contextlib import contextmanager
from typing import NamedTuple, TypeVar

from ...common.errors import UnreachableError, UsageError, make_file_error
from .base import DEFAULT_ATTRIBUTES, Attributes, FileStatus, FileSystem, Opener, SmallFile

BUFFER_BYTES = 1 << 20
SMALL_FILE_BYTES = 256 << 10
BATCH_FILES = 1000
BATCH_BYTES = 8 << 20
SMALL_FILE_THREADS = 8

ProgressCallback = Callable[[int], object]  # Called with the number of additional bytes.
Item = TypeVar("Item")


class FileTransfer(NamedTuple):
    """One source, its target path, and the attributes to set on the target."""

    source: FileStatus
    target: str  # Its parent must exist.
    attributes: Attributes = DEFAULT_ATTRIBUTES


TransferFailure = tuple[FileTransfer, OSError]


def copy_stream(
    reader: io.RawIOBase,
    write: Callable[[memoryview], object],
    progress: ProgressCallback | None = None,
    buffer_bytes: int = BUFFER_BYTES,
) -> None:
    """Pass the remainder of `reader` to `write`, which must consume each buffer completely."""
    buffer = memoryview(bytearray(buffer_bytes))
    while (byte_count := reader.readinto(buffer)) != 0:
        if byte_count is None:  # An empty non-blocking pipe is not at end of file.
            select.select([reader], [], [])
            continue
        write(buffer[:byte_count])
        if progress:
            progress(byte_count)


def copy_files(
    source: FileSystem,
    target: FileSystem,
    transfers: Iterable[FileTransfer],
    *,
    overwrite: bool = False,
    progress: ProgressCallback | None = None,
    thread_count: int = 1,
) -> list[TransferFailure]:
    """Copy each of `transfers` atomically, with `thread_count` threads. Return the failures."""
    failures: list[TransferFailure] = []
    for round_transfers in _split_into_rounds(transfers):
        small_first = sorted(
            round_transfers, key=lambda transfer: transfer.source.length > SMALL_FILE_BYTES
        )
        with source.create_batch_opener(
            [transfer.source.path for transfer in small_first]
        ) as open_source:
            errors = _FileCopier(open_source, target, overwrite, progress).copy_all(
                round_transfers, thread_count
            )
        failures += [
            (transfer, errors[transfer.target])
            for transfer in round_transfers
            if transfer.target in errors
        ]
    return failures


def _split_into_rounds(transfers: Iterable[FileTransfer]) -> Iterable[list[FileTransfer]]:
    """Group `transfers` into rounds with distinct targets, to keep the order for each target."""
    rounds: dict[int, list[FileTransfer]] = defaultdict(list)
    target_counts: Counter[str] = Counter()
    for transfer in transfers:
        target_counts[transfer.target] += 1
        rounds[target_counts[transfer.target]].append(transfer)
    return rounds.values()


def _split_into_batches(transfers: Iterable[FileTransfer]) -> Iterator[list[FileTransfer]]:
    """Yield batches of `transfers`, each ended by BATCH_FILES or BATCH_BYTES."""
    batch: list[FileTransfer] = []
    batch_bytes = 0
    for transfer in transfers:
        batch.append(transfer)
        batch_bytes += transfer.source.length
        if len(batch) == BATCH_FILES or batch_bytes >= BATCH_BYTES:
            yield batch
            batch, batch_bytes = [], 0
    if batch:
        yield batch


class _FileCopier:
    """Copies files with distinct targets to `target`, and records an error for each failure."""

    def __init__(
        self,
        open_source: Opener,
        target: FileSystem,
        overwrite: bool,
        progress: ProgressCallback | None,
    ) -> None:
        self._open_source = open_source
        self._target = target
        self._overwrite = overwrite
        self._progress = progress
        self._errors: dict[str, OSError] = {}
        self._lock = threading.Lock()
        self._is_cancelled = False

    def copy_all(self, transfers: Sequence[FileTransfer], thread_count: int) -> dict[str, OSError]:
        """Copy `transfers`, and return the errors by target path."""
        transfers = [transfer for transfer in transfers if self._has_valid_name(transfer)]
        small = [transfer for transfer in transfers if transfer.source.length <= SMALL_FILE_BYTES]
        large = [transfer for transfer in transfers if transfer.source.length > SMALL_FILE_BYTES]
        if self._target.supports_batch_create:
            for batch in _split_into_batches(small):
                self._copy_batch(batch, thread_count)
        else:
            self._run_parallel(self._copy_file, small, max(thread_count, SMALL_FILE_THREADS))
        self._run_parallel(self._copy_file, large, thread_count)
        return self._errors

    def _has_valid_name(self, transfer: FileTransfer) -> bool:
        with self._record_errors(transfer):
            try:
                self._target.check_path(transfer.target)
            except UsageError as error:
                raise make_file_error(errno.EINVAL, transfer.source.path, str(error)) from None
        return transfer.target not in self._errors

    def _copy_file(self, transfer: FileTransfer) -> None:
        with self._record_errors(transfer), self._open_source(transfer.source.path) as reader:
            self._write_file(transfer, b"", reader)

    def _write_file(self, transfer: FileTransfer, prefix: bytes, reader: io.RawIOBase) -> None:
        """Write `prefix` and then the remainder of `reader` to the target of `transfer`."""
        length, attributes = transfer.source.length, transfer.attributes
        create = self._target.create
        with create(transfer.target, overwrite=self._overwrite, attributes=attributes) as writer:
            self._report_progress(writer.write(prefix))
            copy_stream(
                reader,
                writer.write,
                self._report_progress,
                min(max(length, 64 << 10), BUFFER_BYTES),
            )

    def _copy_batch(self, batch: Sequence[FileTransfer], thread_count: int) -> None:
        """Read the small files in `batch` into memory, and create them with one call."""
        files: list[SmallFile] = []

        def load_file(transfer: FileTransfer) -> None:
            with self._record_errors(transfer), self._open_source(transfer.source.path) as reader:
                content = reader.read(transfer.source.length + 1) or b""
                if extra_byte := reader.read(1):  # The file grew, or is a pipe.
                    self._write_file(transfer, content + extra_byte, reader)
                else:
                    files.append(SmallFile(transfer.target, content, transfer.attributes))

        self._run_parallel(load_file, batch, thread_count)
        if files:
            self._errors |= self._target.create_small_files(files, overwrite=self._overwrite)
        self._report_progress(sum(len(file.content) for file in files))

    def _run_parallel(
        self, function: Callable[[Item], None], items: Sequence[Item], thread_count: int
    ) -> None:
        """Call `function` on each of `items`. An exception cancels the other threads."""
        if thread_count == 1 or len(items) <= 1:
            for item in items:
                function(item)
            return
        pending = iter(items)

        def run_worker() -> None:
            for item in pending:
                self._report_progress(0)
                function(item)

        with ThreadPoolExecutor(thread_count) as pool:
            try:
                for worker in as_completed([pool.submit(run_worker) for _ in range(thread_count)]):
                    worker.result()
            except BaseException:
                self._is_cancelled = True  # Each thread then aborts its current file.
                raise

    def _report_progress(self, byte_count: int) -> None:
        """Report `byte_count` copied bytes, or raise CancelledError if the copy is cancelled."""
        if self._is_cancelled:
            raise CancelledError
        if self._progress and byte_count:
            with self._lock:
                self._progress(byte_count)

    @contextmanager
    def _record_errors(self, transfer: FileTransfer) -> Iterator[None]:
        """Record an OSError in the block as the failure of `transfer`, and suppress it."""
        try:
            yield
        except UnreachableError:
            raise  # Every other file would fail after the same timeout.
        except OSError as error:
            self._errors[transfer.target] = error
