"""The local file system, for `file://` paths. New data and directory entries are synced."""

import contextlib
import errno
import functools
import grp
import io
import os
import pwd
import stat
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from ...common import paths
from ...common.errors import FileChangedError, HowdahError, make_file_error
from ...common.storage import atomic_files
from ...common.storage.trees import remove_tree
from ...protos.generated.files_pb2 import PinnedFile
from .base import (
    DEFAULT_ATTRIBUTES,
    Attributes,
    Bytes,
    ContentSummary,
    FileStatus,
    FileSystem,
    FileWriter,
    SmallFile,
    Usage,
    generate_temp_id,
)
from .glob import walk

BLOCK_SIZE = 32 << 20  # Hadoop's block size for a local file, which determines its splits.


@functools.cache
def _get_user_name(user_id: int) -> str:
    try:
        return pwd.getpwuid(user_id).pw_name
    except KeyError:
        return str(user_id)


@functools.cache
def _get_group_name(group_id: int) -> str:
    try:
        return grp.getgrgid(group_id).gr_name
    except KeyError:
        return str(group_id)


def _set_ownership(path: str, owner: str | None, group: str | None) -> None:
    user_id, group_id = _get_user_id(owner), _get_group_id(group)
    if user_id is None or group_id is None:
        missing = f"user {owner}" if user_id is None else f"group {group}"
        raise make_file_error(errno.EINVAL, path, f"This machine has no {missing}")
    os.chown(path, user_id, group_id)


@functools.cache
def _get_user_id(name: str | None) -> int | None:
    with contextlib.suppress(KeyError):
        return pwd.getpwnam(name).pw_uid if name else -1  # To chown, -1 is no change.
    return None


@functools.cache
def _get_group_id(name: str | None) -> int | None:
    with contextlib.suppress(KeyError):
        return grp.getgrnam(name).gr_gid if name else -1
    return None


def _rename_durably(source: str, target: str, overwrite: bool) -> None:
    if not overwrite and os.path.lexists(target):
        raise make_file_error(errno.EEXIST, target)
    os.replace(source, target)
    atomic_files.sync_path(paths.get_parent(target))


def _apply_attributes(attributes: Attributes, path: str) -> None:
    """Set the ownership, mode and times in `attributes` on `path`."""
    if attributes.owner or attributes.group:
        _set_ownership(path, attributes.owner, attributes.group)
    if attributes.mode is not None:
        os.chmod(path, attributes.mode)
    if (attributes.atime_ms, attributes.mtime_ms) != (None, None):
        current = os.stat(path)
        atime_ns = (
            current.st_atime_ns if attributes.atime_ms is None else attributes.atime_ms * 10**6
        )
        mtime_ns = (
            current.st_mtime_ns if attributes.mtime_ms is None else attributes.mtime_ms * 10**6
        )
        os.utime(path, ns=(atime_ns, mtime_ns))


class _DescriptorWriter(FileWriter):
    """Writes to the open file `descriptor`, and reports errors for `path`."""

    def __init__(self, path: str, descriptor: int) -> None:
        self._path = path
        self._file = io.FileIO(descriptor, "w")

    def write(self, data: Bytes, /) -> int:
        view = remaining = memoryview(data).cast("B")
        with _report_errors_for(self._path):
            while remaining:
                remaining = remaining[os.write(self._file.fileno(), remaining) :]
        return len(view)


class _AtomicWriter(_DescriptorWriter):
    """Writes a hidden temporary file, which `close` syncs and then renames to `path`."""

    def __init__(self, path: str, overwrite: bool, attributes: Attributes) -> None:
        self._temp_path = paths.join(paths.get_parent(path), f".{generate_temp_id()}._COPYING_")
        self._overwrite = overwrite
        self._attributes = attributes
        self._length = 0
        self._writeback = atomic_files.EarlyWriteback()
        mode = 0o666
        if attributes.mode is not None:
            mode = attributes.mode
        elif overwrite and os.path.exists(path):
            mode = os.stat(path).st_mode & 0o777  # A private file stays private.
        with _report_errors_for(path):
            super().__init__(
                path, os.open(self._temp_path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode)
            )

    def write(self, data: Bytes, /) -> int:
        count = super().write(data)
        self._length += count
        self._writeback.record_length(self._file.fileno(), self._length)
        return count

    def close(self) -> None:
        if self._file.closed:
            return
        try:
            with _report_errors_for(self._path):
                _apply_attributes(self._attributes, self._temp_path)
                atomic_files.sync_before_rename(self._file.fileno())
                _rename_durably(self._temp_path, self._path, self._overwrite)
        except BaseException:
            self.abort()
            raise
        self._file.close()

    def abort(self) -> None:
        self._file.close()
        with contextlib.suppress(FileNotFoundError):
            os.unlink(self._temp_path)


class _AppendWriter(_DescriptorWriter):
    """Appends in place, so a reader may see data that `abort` later truncates."""

    def __init__(self, path: str) -> None:
        super().__init__(path, os.open(path, os.O_WRONLY | os.O_APPEND))
        initial_stat = os.fstat(self._file.fileno())
        self._is_regular, self._old_length = (
            stat.S_ISREG(initial_stat.st_mode),
            initial_stat.st_size,
        )

    def close(self) -> None:
        if self._is_regular and not self._file.closed:
            atomic_files.sync_descriptor(self._file.fileno())
        self._file.close()

    def abort(self) -> None:
        if self._is_regular and not self._file.closed:
            self._file.truncate(self._old_length)
        self._file.close()


@contextlib.contextmanager
def _report_errors_for(path: str) -> Iterator[None]:
    """Set the file name of an OSError to `path`, in place of a temporary path or none."""
    try:
        yield
    except OSError as error:
        raise make_file_error(error.errno or errno.EIO, path, error.strerror) from None


class LocalFileSystem(FileSystem):
    """This host's files, with the permissions of this process. Symbolic links are followed."""

    scheme = "file"
    uri = "file://"
    is_shared = False

    @property
    def home(self) -> str:
        return os.path.expanduser("~")

    @property
    def display_uri(self) -> str:
        return "file:///"

    def exists(self, path: str) -> bool:
        return self.find(path) is not None or os.path.lexists(path)

    def is_regular_file(self, status: FileStatus) -> bool:
        return os.path.isfile(status.path)

    def has_access(self, path: str, mode: int) -> bool:
        return os.access(path, mode)

    def check_writable(self, directory: str) -> None:
        if not os.access(directory, os.W_OK | os.X_OK):
            raise make_file_error(errno.EACCES, self.uri + directory)

    def check_removable(self, directory: str) -> None:
        self.check_writable(paths.get_parent(directory))
        pending = [directory]
        while pending:
            path = pending.pop()
            if not os.access(path, os.R_OK | os.W_OK | os.X_OK):
                raise make_file_error(errno.EACCES, self.uri + path)
            with os.scandir(path) as entries:
                pending += (entry.path for entry in entries if entry.is_dir(follow_symlinks=False))

    def is_same_file(self, path: str, other_path: str) -> bool:
        """Compare inodes, which also sees through bind mounts and case-insensitive names."""
        try:
            return os.path.samefile(path, other_path)
        except OSError:
            return path == other_path

    def is_mount_point(self, path: str) -> bool:
        return os.path.ismount(path)

    def qualify_path(self, path: str) -> str:
        return f"file:{path}"

    def resolve_links(self, path: str) -> str:
        return os.path.realpath(path)

    def filter_attributes(self, attributes: Attributes) -> Attributes:
        """Drop an owner or a group that this process cannot assign, as `cp -p` does."""
        is_root = os.geteuid() == 0
        if not is_root or _get_user_id(attributes.owner) is None:
            attributes = attributes._replace(owner=None)
        group_id = _get_group_id(attributes.group)
        if group_id is None or not (is_root or group_id in os.getgroups()):
            attributes = attributes._replace(group=None)
        return attributes

    def usage(self, path: str = "/") -> Usage:
        import shutil  # Only -df needs it, and it is slow to import.

        return Usage(*shutil.disk_usage(path))

    def stat(self, path: str) -> FileStatus:
        return _make_status(path, os.stat(path))

    def listdir(self, path: str) -> Iterator[FileStatus]:
        _check_no_loop(path)
        for name in sorted(os.listdir(path), key=os.fsencode):
            child = paths.join(path, name)
            with contextlib.suppress(FileNotFoundError):  # Removed since the listing.
                yield _make_status(child, _stat_or_lstat(child))

    def count_entries(self, path: str) -> int:
        return len(os.listdir(path))

    def summarize(self, path: str) -> ContentSummary:
        if not (root := self.stat(path)).is_dir:
            return ContentSummary(0, 1, root.length, root.length)
        directories, files, length = 1, 0, 0
        for status in walk(self, path):
            directories += status.is_dir
            files += not status.is_dir
            length += status.length
        return ContentSummary(directories, files, length, length)

    def mkdir(
        self, path: str, *, parents: bool = False, attributes: Attributes = DEFAULT_ATTRIBUTES
    ) -> None:
        if parents and not os.path.lexists(paths.get_parent(path)):
            self.mkdir(paths.get_parent(path), parents=True)
        try:
            os.mkdir(path)
        except FileExistsError:
            if parents and os.path.isdir(path):
                return
            raise
        _apply_attributes(attributes, path)
        atomic_files.sync_path(paths.get_parent(path))

    def prepare_staging_directory(self, path: str) -> None:
        with suppress(FileExistsError):
            os.mkdir(path)

    def create_staged_files(self, files: Sequence[SmallFile]) -> None:
        """Write many files in place, since nothing reads them before the commit, and sync once."""
        if len(files) < atomic_files.MIN_SYNCFS_PATHS:
            super().create_staged_files(files)
            return
        for file in files:
            with _report_errors_for(file.path), open(file.path, "xb") as writer:
                writer.write(file.content)
        file_paths = {file.path for file in files}
        atomic_files.sync_paths(file_paths | set(map(paths.get_parent, file_paths)))

    def scan_file_lengths(self, directory: str) -> Iterator[tuple[bytes, int]]:
        from ...common.manifests import scan_local_files  # It imports protobuf, which is slow.

        return scan_local_files(Path(directory))

    def remove(self, path: str, *, recursive: bool = False) -> None:
        if not stat.S_ISDIR(os.lstat(path).st_mode):
            os.unlink(path)
        elif recursive:
            remove_tree(path, force=False)
        else:
            os.rmdir(path)

    def rename(self, source: str, target: str, *, overwrite: bool = False) -> None:
        _rename_durably(source, target, overwrite)

    def set_attributes(self, path: str, attributes: Attributes) -> None:
        _apply_attributes(attributes, path)

    def truncate(self, path: str, length: int) -> None:
        if length > os.path.getsize(path):
            raise make_file_error(errno.EINVAL, path, "Cannot truncate to a larger file size")
        os.truncate(path, length)
        atomic_files.sync_path(path)

    def open(self, path: str) -> io.RawIOBase:
        return io.FileIO(path)

    def pin_files(self, job_id: str, statuses: Iterable[FileStatus]) -> list[PinnedFile]:
        """Record each file's length, times and inode, which `open_pinned` compares."""
        return [
            PinnedFile(
                uri=self.uri + _require_utf8(status.path),
                length=status.length,
                block_size=status.block_size,
                mtime_ms=status.mtime_ms,
                ctime_ns=current.st_ctime_ns,
                inode=current.st_ino,
            )
            for status in statuses
            for current in [os.stat(status.path)]
        ]

    def open_pinned(self, file: PinnedFile) -> io.RawIOBase:
        reader = io.FileIO(paths.split_uri(file.uri).path)
        current = os.fstat(reader.fileno())
        if (
            (current.st_size, current.st_mtime_ns // 10**6) != (file.length, file.mtime_ms)
            or file.ctime_ns not in (0, current.st_ctime_ns)
            or file.inode not in (0, current.st_ino)
        ):
            reader.close()
            raise FileChangedError(
                f"{file.uri} has changed since the job was submitted. Run the job again, "
                "or first copy the file to the cluster with hdfs dfs -put."
            )
        return reader

    def create(
        self,
        path: str,
        *,
        overwrite: bool = False,
        parents: bool = False,
        attributes: Attributes = DEFAULT_ATTRIBUTES,
    ) -> FileWriter:
        if os.path.isdir(path):
            raise make_file_error(errno.EISDIR if overwrite else errno.EEXIST, path)
        if os.path.lexists(path):
            if not overwrite:
                raise make_file_error(errno.EEXIST, path)
            if _is_stream(path):
                return _AppendWriter(path)
            path = os.path.realpath(path)
        elif parents:
            self.mkdir(paths.get_parent(path), parents=True)
        return _AtomicWriter(path, overwrite, attributes)

    def append(self, path: str) -> FileWriter:
        return _AppendWriter(path)


def _make_status(path: str, stat_result: os.stat_result) -> FileStatus:
    is_dir = stat.S_ISDIR(stat_result.st_mode)
    return FileStatus(
        path=path,
        is_dir=is_dir,
        length=0 if is_dir else stat_result.st_size,
        replication=0 if is_dir else 1,
        block_size=0 if is_dir else BLOCK_SIZE,
        mode=stat_result.st_mode & 0o1777,
        owner=_get_user_name(stat_result.st_uid),
        group=_get_group_name(stat_result.st_gid),
        mtime_ms=stat_result.st_mtime_ns // 10**6,
        atime_ms=stat_result.st_atime_ns // 10**6,
    )


def _stat_or_lstat(path: str) -> os.stat_result:
    """Also stat a broken symbolic link, so that a copy reports it and does not skip it."""
    try:
        return os.stat(path)
    except OSError:
        return os.lstat(path)


def _is_stream(path: str) -> bool:
    """Return whether `path` is a device, a pipe or /dev/stdout, which must not be replaced."""
    if path.startswith("/dev/") and not path.startswith("/dev/shm/") and os.path.islink(path):
        return True
    return os.path.exists(path) and not os.path.isfile(path)


def _check_no_loop(directory: str) -> None:
    """Raise ELOOP if `directory` is a symbolic link to one of its ancestors."""
    ancestor = directory if os.path.islink(directory) else "/"
    while ancestor != "/":
        ancestor = paths.get_parent(ancestor)
        if os.path.samefile(ancestor, directory):
            raise make_file_error(
                errno.ELOOP, directory, f"Is a symbolic link to its ancestor {ancestor}"
            )


def _require_utf8(path: str) -> str:
    if path.encode(errors="replace").decode() != path:
        raise HowdahError(f"The name of {path!r} is not valid UTF-8. Rename the file.")
    return path
