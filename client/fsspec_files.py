"""The file objects that `howdah://` opens."""

import atexit
import io
import opcode
import os
import sys
import time
import weakref
from collections.abc import Callable
from itertools import dropwhile
from types import FrameType
from typing import TYPE_CHECKING, Any

from .fs.base import Bytes, FileWriter, is_failure, reject_generator_exit
from .fs.hdfs.input_stream import HdfsInputStream

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

READ_BUFFER_BYTES = 1 << 20
WITH_EXCEPT_START = opcode.opmap["WITH_EXCEPT_START"]
WRAPPER_PACKAGES = ("fsspec", "pandas", "contextlib")
CLOSING_FUNCTIONS = ("close", "__exit__", "commit_many")
ARROW_TIMEOUT_SECONDS = 2
ARROW_POLL_SECONDS = 0.02

_arrow_files: weakref.WeakSet["InputFile"] = weakref.WeakSet()
os.register_at_fork(after_in_child=_arrow_files.clear)


class InputFile(io.BufferedReader):
    """A buffered reader with the `size` attribute that fsspec expects."""

    def __init__(self, reader: HdfsInputStream) -> None:
        super().__init__(reader, max(1, min(reader.size, READ_BUFFER_BYTES)))
        self.size = reader.size
        if any(frame.f_globals.get("__name__") == "pyarrow.fs" for frame in _list_frames()):
            _arrow_files.add(self)

    def __del__(self) -> None:
        """Do not close: that is a call to the NameNode, and this may be one of Arrow's threads."""


@atexit.register
def _wait_for_arrow_threads() -> None:
    """Let Arrow release its files and buffers before the interpreter shuts down.

    Its threads do so after a read has returned, and need the GIL for it. One that asks for the GIL
    during shutdown is terminated, which aborts the process.
    """
    deadline = time.monotonic() + ARROW_TIMEOUT_SECONDS
    while "pyarrow.fs" in sys.modules and time.monotonic() < deadline:
        is_released = all(file.closed for file in _arrow_files)
        time.sleep(ARROW_POLL_SECONDS)  # Also after the last file, for the buffers read from it.
        if is_released:
            return


class OutputFile(io.BufferedIOBase):
    """A file that is committed on `close` or, without `autocommit`, when its transaction ends.

    Wrappers (`TextIOWrapper`, `GzipFile`, fsspec's `OpenFile`, pandas' handles) pass no exception
    on from their `__exit__`: they only call `close`. So `close` inspects the stack to learn whether
    a `with` block has failed since the file was opened.
    """

    mode = "wb"

    def __init__(self, writer: FileWriter, position: int, autocommit: bool) -> None:
        self._writer = writer
        self._position = self._start_position = position
        self._autocommit = autocommit
        self._pid = os.getpid()
        self._failed_blocks_at_open = _count_failed_with_blocks()
        self._uncaught_exception_id_at_open = _get_uncaught_exception_id()
        self._last_write_was_cleanup = self._cleanup_was_generator_exit = False
        self._is_finalizing = False
        self._is_discarded = False

    def writable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def write(self, data: "ReadableBuffer", /) -> int:
        view = memoryview(data)
        # A compressor must be able to write its trailer after `discard`.
        count = view.nbytes if self._is_discarded and not self.closed else self._writer.write(view)
        self._position += count
        self._last_write_was_cleanup = self._is_in_failed_with_block()
        self._cleanup_was_generator_exit = isinstance(sys.exception(), GeneratorExit)
        return count

    def commit(self) -> None:
        self._writer.close()

    def discard(self) -> None:
        self._autocommit = False
        self._is_discarded = True
        self._writer.abort()

    def close(self) -> None:
        if self.closed:
            return
        super().close()
        if self._is_in_failed_with_block():
            self._discard_after_failure(sys.exception())
        elif self._is_finalizing and self._is_unclosed_after_error():
            self._discard_after_failure(
                GeneratorExit() if self._cleanup_was_generator_exit else None
            )
        elif self._autocommit:
            self.commit()

    def __exit__(self, _type: object, exception: BaseException | None, _traceback: object) -> None:
        if is_failure(exception) and not self.closed:
            super().close()
            self._discard_after_failure(exception)
        elif is_failure(exception):
            self.discard()  # It may belong to a transaction that is still open.
        self.close()

    def _discard_after_failure(self, exception: BaseException | None) -> None:
        was_discarded = self._is_discarded
        self.discard()
        if not was_discarded:
            reject_generator_exit(exception)

    def __del__(self) -> None:
        self._is_finalizing = True
        self.close()

    def _dealloc_warn(self, _source: object) -> None:
        """An unclosed `TextIOWrapper` calls this when it is finalized, and then `close`."""
        self._is_finalizing = True

    def _is_unclosed_after_error(self) -> bool:
        """Return whether there is a sign that this file was never closed because of an error."""
        return (
            self._position == self._start_position
            or self._last_write_was_cleanup  # Such as the trailer of a GzipFile.
            or self._pid != os.getpid()
            or self._uncaught_exception_id_at_open != _get_uncaught_exception_id()
        )

    def _is_in_failed_with_block(self) -> bool:
        return (
            is_failure(sys.exception())
            and _count_failed_with_blocks() > self._failed_blocks_at_open
        )


class CompressingWriter(FileWriter):
    """Writes to `file` through one of fsspec's compression functions."""

    def __init__(self, file: OutputFile, compress: Callable[..., Any], mode: str) -> None:
        self._file = file
        self._compressor = compress(file, mode=mode)

    def write(self, data: Bytes, /) -> int:
        self._compressor.write(data)
        return memoryview(data).nbytes

    def close(self) -> None:
        with self._file:
            self._compressor.close()

    def abort(self) -> None:
        self._file.discard()
        self._compressor.close()


def is_upload_after_failure() -> bool:
    """Return whether the caller is uploading a `simplecache::` file whose `with` block failed.

    That file is written locally, and uploaded by its `close`. Only the libraries' own `close` and
    `__exit__` may lie between it and the block: any other code may have opened the file afterwards.
    """
    if not is_failure(sys.exception()):
        return False
    for frame in dropwhile(lambda frame: not _is_closing_cached_file(frame), _list_frames()):
        if _is_exiting_with_exception(frame):
            return True
        package = frame.f_globals.get("__name__", "").partition(".")[0]
        if package not in WRAPPER_PACKAGES or frame.f_code.co_name not in CLOSING_FUNCTIONS:
            break
    return False


def _is_closing_cached_file(frame: FrameType) -> bool:
    is_cache = frame.f_globals.get("__name__") == "fsspec.implementations.cached"
    return is_cache and frame.f_code.co_name in CLOSING_FUNCTIONS


def _is_exiting_with_exception(frame: FrameType) -> bool:
    return frame.f_code.co_code[frame.f_lasti] == WITH_EXCEPT_START


def _count_failed_with_blocks() -> int:
    """Return how many of this thread's frames are calling `__exit__` with an exception."""
    if sys.exception() is None:
        return 0
    return sum(map(_is_exiting_with_exception, _list_frames()))


def _get_uncaught_exception_id() -> int | None:
    """Identify the exception that ends a script. An interactive session survives one."""
    if hasattr(sys, "ps1") or "IPython" in sys.modules:
        return None
    return id(getattr(sys, "last_value", None))


def _list_frames() -> list[FrameType]:
    """Return the frames of the caller's callers, innermost first."""
    frames = []
    frame = sys._getframe(1).f_back
    while frame:
        frames.append(frame)
        frame = frame.f_back
    return frames
