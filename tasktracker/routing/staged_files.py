"""Creates many files under an attempt's staging directory, without a round trip for each."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import accumulate

from ...client.fs.base import Attributes, Bytes, FileSystem, FileWriter, SmallFile
from ...common import paths

MAX_SMALL_FILE_BYTES = 256 << 10
MAX_BATCH_BYTES = 4 << 20
MAX_BATCH_FILES = 1000


class StagedFileCreator:
    """Creates files under `root` on `fs`. A file is certain to exist only after `flush_files`."""

    def __init__(self, fs: FileSystem, root: str, attributes: Attributes) -> None:
        self._fs, self._root, self._attributes = fs, root, attributes
        self._pending: list[SmallFile] = []
        self._pending_bytes = 0
        self._executor = ThreadPoolExecutor(1)
        self._pending_close: Future[None] | None = None

    def create_file(self, relative_path: str) -> FileWriter:
        # One level at a time, so that a stale attempt cannot recreate a removed staging directory.
        for directory in accumulate(relative_path.split("/")[:-1], paths.join):
            self._fs.prepare_staging_directory(f"{self._root}/{directory}")
        path = f"{self._root}/{relative_path}"
        return _DeferredWriter(
            lambda: self._open_stream(path),
            lambda content: self._add_small_file(path, content),
            self._close_in_background,
        )

    def flush_files(self) -> None:
        """Store all the files that have been closed."""
        self._create_small_files()
        self._wait_for_close()

    def _close_in_background(self, stream: FileWriter) -> None:
        """Sync `stream` while the next file is written."""
        self._wait_for_close()
        self._pending_close = self._executor.submit(stream.close)

    def _wait_for_close(self) -> None:
        if self._pending_close:
            self._pending_close.result()

    def _create_small_files(self) -> None:
        files, self._pending, self._pending_bytes = self._pending, [], 0
        if files:
            self._fs.create_staged_files(files)

    def _add_small_file(self, path: str, content: bytes) -> None:
        self._pending.append(SmallFile(path, content, self._attributes))
        self._pending_bytes += len(content)
        if len(self._pending) >= MAX_BATCH_FILES or self._pending_bytes >= MAX_BATCH_BYTES:
            self._create_small_files()

    def _open_stream(self, path: str) -> FileWriter:
        return self._fs.create(path, parents=True, attributes=self._attributes)


class _DeferredWriter(FileWriter):
    """Hands a small file's content to `on_small_file`, or else writes it to a stream of its own."""

    def __init__(
        self,
        open_stream: Callable[[], FileWriter],
        on_small_file: Callable[[bytes], None],
        close_stream: Callable[[FileWriter], None],
    ) -> None:
        self._close_stream = close_stream
        self._open_stream, self._on_small_file = open_stream, on_small_file
        self._buffer = bytearray()
        self._stream: FileWriter | None = None

    def write(self, data: Bytes, /) -> int:
        view = memoryview(data).cast("B")
        if self._stream is None and len(self._buffer) + len(view) <= MAX_SMALL_FILE_BYTES:
            self._buffer += view
            return len(view)
        if self._stream is None:
            self._stream = self._open_stream()
            self._stream.write(self._buffer)
        return self._stream.write(view)

    def close(self) -> None:
        if self._stream is None:
            self._on_small_file(bytes(self._buffer))
        else:
            self._close_stream(self._stream)

    def abort(self) -> None:
        if self._stream is not None:
            self._stream.abort()
