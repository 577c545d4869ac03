"""The `FileSystem` interface and its value types.

Paths are absolute and literal, with no scheme and no glob. Errors are subclasses of `OSError`.
"""

import errno
import io
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, NamedTuple, Self

from ...common import paths
from ...common.errors import HowdahError

if TYPE_CHECKING:  # Every `Connection` imports this module, and protobuf is slow to import.
    from ...protos.generated.files_pb2 import Manifest, PinnedFile

Bytes = bytes | bytearray | memoryview
STAGING_THREAD_COUNT = 8  # Overlaps the requests for small files.
Opener = Callable[[str], io.RawIOBase]

TEMP_TAG_VARIABLE = "HOWDAH_TEMP_TAG"


class FileStatus(NamedTuple):
    """The metadata of a file or directory. A value that is not available is zero or empty."""

    path: str
    is_dir: bool
    length: int
    replication: int
    block_size: int
    mode: int
    owner: str
    group: str
    mtime_ms: int
    atime_ms: int
    etag: str = ""  # Identifies the content of an object in an object store.

    @property
    def name(self) -> str:
        return self.path.rstrip("/").rpartition("/")[2]


class ContentSummary(NamedTuple):
    """The totals for a directory tree. Lengths are in bytes."""

    directories: int  # Includes the root of the tree.
    files: int
    length: int
    replicated_length: int


class Usage(NamedTuple):
    """A file system's space, in bytes."""

    capacity: int
    used: int
    remaining: int


class Attributes(NamedTuple):
    """The attributes to set. None is the default for a new file, and no change otherwise."""

    mode: int | None = None
    owner: str | None = None
    group: str | None = None
    mtime_ms: int | None = None
    atime_ms: int | None = None
    replication: int | None = None
    block_size: int | None = None


DEFAULT_ATTRIBUTES = Attributes()


class SmallFile(NamedTuple):
    """A file for `FileSystem.create_small_files`, with its content in memory."""

    path: str
    content: bytes
    attributes: Attributes = DEFAULT_ATTRIBUTES


def generate_temp_id() -> str:
    """Return the unique part of a temporary file's name. It starts with any tag of this process."""
    return os.environ.get(TEMP_TAG_VARIABLE, "") + os.urandom(8).hex()


def is_failure(exception: BaseException | None) -> bool:
    """Return whether `exception` makes a `with` block fail. `sys.exit(0)` does not."""
    if isinstance(exception, SystemExit):
        return exception.code not in (None, 0)
    return exception is not None


def reject_generator_exit(exception: BaseException | None) -> None:
    """Report a write that was discarded because of `exception`, if Python would report nothing.

    A generator cannot tell whether its consumer finished or failed, so its data may be incomplete.
    """
    if isinstance(exception, GeneratorExit):
        raise HowdahError(
            "The file was not written, because a generator was closed inside the `with` block that "
            "writes it. Exhaust the generator, or catch GeneratorExit inside the block."
        )


class FileWriter(ABC):
    """An output stream whose data becomes visible on `close`.

    As a context manager, it closes on success and aborts on a failure (see `is_failure`).
    """

    @abstractmethod
    def write(self, data: Bytes, /) -> int:
        """Write all of `data`, and return its length. The caller may then reuse its buffer."""

    @abstractmethod
    def close(self) -> None:
        """Make the data durable and visible."""

    @abstractmethod
    def abort(self) -> None:
        """Discard the data."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _type: object, exception: BaseException | None, _traceback: object) -> None:
        if is_failure(exception):
            self.abort()
            reject_generator_exit(exception)
        else:
            self.close()


class ReadAheadReader(io.RawIOBase):
    """A reader that requests data before it is read."""

    @abstractmethod
    def expect_range(self, start: int, end: int) -> None:
        """Prepare for a sequential read from `start` to `end`. Other bytes can still be read."""


class FileSystem(ABC):
    """The interface through which the shell, distcp and jobs use any storage.

    Callers do not test which implementation they have. A difference between file systems is an
    attribute or a method here, with a default that suits a remote store without permissions.
    """

    scheme: str
    uri: str  # The prefix that makes a path a URI: hdfs://host:port or file://
    is_shared = True  # Whether every host sees the same files.
    max_replication: int | None = None  # None if the file system does not replicate blocks.
    supports_attributes = True  # Whether `set_attributes` is implemented.
    supports_batch_create = False  # Whether `create_small_files` is implemented.
    # Whether a directory is only a prefix of its files' paths, and need not be created first.
    is_object_store = False

    @property
    def home(self) -> str:
        """The user's home directory, which contains the trash."""
        return "/"

    @property
    def display_uri(self) -> str:
        """The name of this file system in the output of -df."""
        return self.uri

    @abstractmethod
    def stat(self, path: str) -> FileStatus:
        """Return the status of `path`, or raise FileNotFoundError."""

    @abstractmethod
    def listdir(self, path: str) -> Iterator[FileStatus]:
        """Yield the entries of the directory `path`, in byte order of their names."""

    @abstractmethod
    def count_entries(self, path: str) -> int:
        """Return how many entries `listdir` would yield."""

    @abstractmethod
    def summarize(self, path: str) -> ContentSummary:
        """Return the totals for the tree at `path`."""

    @abstractmethod
    def mkdir(
        self, path: str, *, parents: bool = False, attributes: Attributes = DEFAULT_ATTRIBUTES
    ) -> None:
        """Create a directory. With `parents`, create its ancestors and accept an existing one."""

    @abstractmethod
    def remove(self, path: str, *, recursive: bool = False) -> None:
        """Remove a file or an empty directory, or with `recursive` any directory."""

    @abstractmethod
    def rename(self, source: str, target: str, *, overwrite: bool = False) -> None:
        """Rename `source`. `target` is the new path, never a directory to move it into."""

    @abstractmethod
    def set_attributes(self, path: str, attributes: Attributes) -> None:
        """Set the fields of `attributes` that are not None."""

    @abstractmethod
    def truncate(self, path: str, length: int) -> None:
        """Shorten the file `path` to `length` bytes."""

    @abstractmethod
    def open(self, path: str) -> io.RawIOBase:
        """Return a seekable reader. `readinto` with a large buffer is the fastest read."""

    @abstractmethod
    def open_pinned(self, file: "PinnedFile") -> io.RawIOBase:
        """Open the version of a job's input `file` that `pin_files` recorded."""

    def verify_pinned(self, file: "PinnedFile") -> None:
        """Raise FileChangedError if `file` differs from the version that `pin_files` recorded."""
        self.open_pinned(file).close()

    @abstractmethod
    def create(
        self,
        path: str,
        *,
        overwrite: bool = False,
        parents: bool = False,
        attributes: Attributes = DEFAULT_ATTRIBUTES,
    ) -> FileWriter:
        """Return a writer for a new file. With `parents`, create its missing ancestors."""

    @abstractmethod
    def append(self, path: str) -> FileWriter:
        """Return a writer that appends to the existing file `path`."""

    def find(self, path: str) -> FileStatus | None:
        """Return the status of `path`, or None if it does not exist."""
        try:
            return self.stat(path)
        except (FileNotFoundError, NotADirectoryError):
            return None

    def exists(self, path: str) -> bool:
        """Return whether the name `path` is in use, even by a broken symbolic link."""
        return self.find(path) is not None

    def is_regular_file(self, status: FileStatus) -> bool:
        """Return False if `status` is a directory, a pipe, a device or a broken link."""
        return not status.is_dir

    def has_access(self, path: str, mode: int) -> bool:
        """Return whether the user has the permissions in `mode`, a mask as for `os.access`."""
        return True

    def check_writable(self, directory: str) -> None:
        """Raise PermissionError unless the user may create entries in `directory`."""
        return

    def check_removable(self, directory: str) -> None:
        """Raise PermissionError unless the user may remove `directory` and all that it contains."""
        return

    def is_same_store(self, other: "FileSystem") -> bool:
        """Return whether a path names the same file here and on `other`."""
        return self.uri == other.uri

    def is_same_file(self, path: str, other_path: str) -> bool:
        """Return whether two normalized paths are spellings of one file or directory."""
        return path == other_path

    def is_mount_point(self, path: str) -> bool:
        """Return whether no rename can move the directory `path`, or cross its boundary."""
        return False

    def check_path(self, path: str) -> None:
        """Raise UsageError or OSError if this file system cannot store the name `path`."""
        return

    def normalize_path(self, path: str) -> str:
        """Return the path of the file or directory that `path`, as a user typed it, names."""
        return paths.normalize_path(path)

    def qualify_path(self, path: str) -> str:
        """Return the URI of `path` as Hadoop prints it."""
        return self.uri + path

    def get_stored_uri(self, path: str) -> str:
        """Return the URI of `path` for a JobSpec, which daemons on other hosts resolve."""
        return self.uri + path

    def resolve_links(self, path: str) -> str:
        """Return `path` with every symbolic link resolved."""
        return path

    def filter_attributes(self, attributes: Attributes) -> Attributes:
        """Return the part of `attributes` that a copy with -p should try to set."""
        return attributes

    def usage(self, path: str = "/") -> Usage:
        """Return the capacity and usage of the storage that contains `path`."""
        raise self._make_unsupported_error("report its capacity")

    def checksum(self, path: str, composite: bool = False) -> tuple[str, bytes]:
        """Return the algorithm and value of a file's checksum; with `composite`, of its CRC."""
        return "NONE", b""

    def pin_files(self, job_id: str, statuses: Iterable[FileStatus]) -> "list[PinnedFile]":
        """Record the current version of each file in `statuses`, for `open_pinned`."""
        raise self._make_unsupported_error("provide a job's input")

    def prepare_staging_directory(self, path: str) -> None:
        """Make the attempt's staging directory `path` writable, if that needs an operation."""
        return

    def scan_file_lengths(self, directory: str) -> Iterator[tuple[bytes, int]]:
        """Yield the relative path and the length of each file under `directory`."""
        pending = [directory]
        while pending:
            for status in self.listdir(pending.pop()):
                if status.is_dir:
                    pending.append(status.path)
                else:
                    yield status.path.removeprefix(f"{directory}/").encode(), status.length

    def create_staged_files(self, files: Sequence[SmallFile]) -> None:
        """Create `files` in an attempt's staging directory, after `prepare_staging_directory`."""
        from concurrent.futures import ThreadPoolExecutor  # Only a task needs it.

        def create_file(file: SmallFile) -> None:
            with self.create(file.path, parents=True, attributes=file.attributes) as writer:
                writer.write(file.content)

        with ThreadPoolExecutor(STAGING_THREAD_COUNT) as executor:
            list(executor.map(create_file, files))

    def peek_file_lengths(self, directory: str) -> Iterator[tuple[bytes, int]]:
        """Like `scan_file_lengths`, for a staging `directory` whose files may still change."""
        return self.scan_file_lengths(directory)

    def count_staged_files(self, directory: str) -> int | None:
        """Return how many files `scan_file_lengths` would yield, if that is faster to find out."""
        return None

    def complete_manifest(self, manifest: "Manifest") -> None:
        """Add to `manifest`, of the staging directory last prepared, what the commit needs."""
        return

    def mkdir_each(
        self, directories: Iterable[str], *, parents: bool = False
    ) -> dict[str, OSError]:
        """Create `directories` in order, and return the errors by path."""
        return _collect_errors(directories, lambda path: self.mkdir(path, parents=parents))

    def remove_each(self, paths: Iterable[str], *, recursive: bool = False) -> dict[str, OSError]:
        """Remove `paths` in order, and return the errors by path."""
        return _collect_errors(paths, lambda path: self.remove(path, recursive=recursive))

    def set_attributes_each(self, by_path: Mapping[str, Attributes]) -> dict[str, OSError]:
        """Set the attributes in `by_path`, and return the errors by path."""
        return _collect_errors(by_path, lambda path: self.set_attributes(path, by_path[path]))

    def create_batch_opener(self, file_paths: Sequence[str]) -> AbstractContextManager[Opener]:
        """Provide an `open` that may be faster for `file_paths`, opened in about that order."""
        return nullcontext(self.open)

    def create_small_files(
        self, files: Sequence[SmallFile], *, overwrite: bool = False
    ) -> dict[str, OSError]:
        """Create all of `files` in a few round trips, and return the errors by path."""
        raise self._make_unsupported_error("create files in batches")

    def discard_unfinished_writes(self, file_paths: Collection[str], tag: str) -> None:
        """Remove what killed writers of `file_paths` left, whose TEMP_TAG_VARIABLE was `tag`."""
        for directory in set(map(paths.get_parent, file_paths)):
            entries = self.listdir(directory)
            self.remove_each([e.path for e in entries if tag in e.name and not e.is_dir])

    def close(self) -> None:
        """Release this file system's connections."""
        return

    def _make_unsupported_error(self, action: str) -> OSError:
        return OSError(errno.ENOTSUP, f"The {self.uri} file system cannot {action}")


def _collect_errors(paths: Iterable[str], operation: Callable[[str], None]) -> dict[str, OSError]:
    errors = {}
    for path in paths:
        try:
            operation(path)
        except OSError as error:
            errors[path] = error
    return errors
