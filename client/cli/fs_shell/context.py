"""The state of one shell command, and batch operations on its paths."""

import errno
import io
import re
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from itertools import groupby, islice
from operator import attrgetter
from typing import Self, TypeGuard

from ....common import paths
from ....common.errors import HowdahError, UnreachableError, UsageError, has_custom_reason
from ....common.globs import GlobSyntaxError
from ...connection import Connection
from ...fs.base import Bytes
from .path_data import PathData, expand_pattern

Expander = Callable[[Connection, str], list[PathData]]
HADOOP_REASONS = {
    errno.ENOTDIR: "Is not a directory",
    errno.ENOTEMPTY: "Directory is not empty",
}
# For a denied access and for safe mode, the NameNode's reason is Hadoop's complete message.
COMPLETE_MESSAGE_ERRNOS = (errno.EACCES, errno.EROFS)
BATCH_PATH_COUNT = 1000  # One call for each path would dominate a command's time.


class Shell:
    """One invocation of the command `name`: its arguments, buffered stdout and exit code.

    An error that concerns one path is reported and sets `exit_code` to 1, and the command
    continues. A usage error, an unreachable cluster or a broken pipe ends it.
    """

    def __init__(
        self, name: str, connection: Connection, flags: dict[str, str], operands: list[str]
    ) -> None:
        self.name = name
        self.connection = connection
        self.flags = flags
        self.operands = operands
        self.exit_code = 0

    def __enter__(self) -> Self:
        # sys.stdout has no buffer under PYTHONUNBUFFERED, and a write may then be partial.
        self._stdout = open(1, "wb", buffering=1 << 16, closefd=False)
        return self

    def __exit__(
        self, _exception_type: object, error: BaseException | None, _traceback: object
    ) -> bool:
        if isinstance(error, UnreachableError) or _is_path_failure(error):
            self.report_error(error)
            return True
        if error is None or isinstance(error, UsageError):
            self.flush()
        return False

    def write(self, data: Bytes) -> None:
        self._stdout.write(data)

    def print(self, text: str, end: str = "\n") -> None:
        self._stdout.write(f"{text}{end}".encode(errors="surrogateescape"))

    def flush(self) -> None:
        self._stdout.flush()

    def report_error(self, error: Exception, *items: PathData) -> None:
        """Print `error`, with the display path of whichever of `items` it concerns."""
        self.exit_code = 1
        self.flush()
        print(f"{self.name}: {_format_path_error(error, items)}", file=sys.stderr)

    def log_info(self, source: str, message: str) -> None:
        """Write an INFO line in Hadoop's log format, which scripts that parse stderr skip."""
        timestamp = f"{time.strftime('%Y-%m-%d %H:%M:%S')},{time.time_ns() // 10**6 % 1000:03}"
        print(f"{timestamp} INFO {source}: {message}", file=sys.stderr)

    @contextmanager
    def catch_path_errors(self, *items: PathData) -> Iterator[None]:
        """Report and suppress a path's error in the block. `items` provide display paths."""
        try:
            yield
        except (OSError, HowdahError) as error:
            if not _is_path_failure(error):
                raise
            self.report_error(error, *items)

    def expand_operands(
        self, operands: Iterable[str], expander: Expander = expand_pattern
    ) -> list[PathData]:
        """Expand all of `operands` first, so that no pattern matches the command's own output."""
        items = []
        for text in operands:
            with self.catch_path_errors():
                items += expander(self.connection, text)
        return items

    def for_each_path(self, operands: Iterable[str], action: Callable[[PathData], object]) -> None:
        """Call `action` on each match of `operands`, and report its errors."""
        for item in self.expand_operands(operands):
            with self.catch_path_errors(item):
                action(item)

    def walk(
        self,
        root: PathData,
        list_children: Callable[[PathData], Iterator[PathData]] = PathData.list_children,
    ) -> Iterator[PathData]:
        """Yield `root` and its descendants, depth first. A failed listing is reported."""

        def list_or_report(directory: PathData) -> Iterator[PathData]:
            with self.catch_path_errors(directory):
                yield from list_children(directory)

        return paths.walk_depth_first(
            [root], lambda item: list_or_report(item) if item.status.is_dir else None
        )

    def iterate_existing(
        self, operands: Iterable[str], *, recursive: bool = False
    ) -> Iterator[PathData]:
        """Yield the matches of `operands` (with `recursive`, their trees). Report missing ones."""
        for item in self.expand_operands(operands):
            if not item.exists:
                self.report_error(item.make_error(errno.ENOENT), item)
            else:
                yield from self.walk(item) if recursive else [item]


def parse_integer(text: str, name: str, minimum: int) -> int:
    """Parse the argument `text`, called `name` in errors, as an integer >= `minimum`."""
    if not re.fullmatch(r"[-+]?[0-9]{1,18}", text):
        raise UsageError(f"Illegal {name} {text}: an integer is expected")
    if int(text) < minimum:
        raise UsageError(f"{name} must be >= {minimum}")
    return int(text)


def _is_path_failure(error: BaseException | None) -> TypeGuard[Exception]:
    """Return whether `error` concerns one path, so that the command can continue."""
    if isinstance(error, GlobSyntaxError):
        return True
    if isinstance(error, (UnreachableError, UsageError, BrokenPipeError)):
        return False
    return isinstance(error, (OSError, HowdahError))


def _format_path_error(error: Exception, items: Iterable[PathData]) -> str:
    """Return Hadoop's message for `error`, with its display path from `items`."""
    if not isinstance(error, OSError) or not error.strerror:
        return str(error)
    is_custom = has_custom_reason(error)
    reason = error.strerror if is_custom else HADOOP_REASONS.get(error.errno or 0, error.strerror)
    if not error.filename or (is_custom and error.errno in COMPLETE_MESSAGE_ERRNOS):
        return reason
    display_path = next(
        (item.display_path for item in items if item.path == error.filename), error.filename
    )
    return f"`{display_path}': {reason}"


def apply_in_batches(
    items: Iterable[PathData], operation: Callable[[list[PathData]], Mapping[str, OSError]]
) -> Iterator[tuple[PathData, OSError | None]]:
    """Yield each of `items` with its error or None.

    `operation` receives a batch of paths on one file system, and returns its errors by path.
    """
    for batch in _split_into_batches(items):
        errors = operation(batch)
        yield from ((item, errors.get(item.path)) for item in batch)


def pair_with_openers(
    items: Iterable[PathData],
) -> Iterator[tuple[PathData, Callable[[], io.RawIOBase]]]:
    """Yield each of `items` with a function that opens it, or raises if it is not a file."""
    for batch in _split_into_batches(items):
        files = [item.path for item in batch if item.exists and not item.is_dir]
        with batch[0].fs.create_batch_opener(files) as open_path:
            yield from ((item, partial(_open_file, item, open_path)) for item in batch)


def _open_file(item: PathData, open_path: Callable[[str], io.RawIOBase]) -> io.RawIOBase:
    return open_path(item.require_file().path)


def _split_into_batches(items: Iterable[PathData]) -> Iterator[list[PathData]]:
    for _, group in groupby(items, attrgetter("fs")):
        while batch := list(islice(group, BATCH_PATH_COUNT)):
            yield batch
