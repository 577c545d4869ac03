"""Adapts an fsspec file system to the part of `FileSystem` that distcp needs."""

import errno
import functools
import io
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any, NoReturn

import fsspec

from ...common import paths
from ...common.errors import UsageError, make_file_error
from .base import (
    DEFAULT_ATTRIBUTES,
    Attributes,
    Bytes,
    FileStatus,
    FileSystem,
    FileWriter,
    generate_temp_id,
)

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

    from .hdfs.checksums import ChecksumVerifier


def resolve_url(
    url: str, *, direct: bool = False, verify_checksums: bool = True
) -> "tuple[FsspecFileSystem, str]":
    """Return the file system and absolute path of the fsspec `url`.

    With `direct`, a new file is written at its final path, which saves an object store a copy.
    """
    for protocol in ("webhdfs", "webHDFS"):
        if f"{protocol}://" in url:
            from .webhdfs import CheckedWebHdfs  # `requests` is slow to import.

            fsspec.register_implementation(protocol, CheckedWebHdfs, clobber=True)
    try:
        fs, path = fsspec.url_to_fs(url)
    except Exception as error:  # An unknown scheme, a missing package, a failed login.
        raise UsageError(f"Cannot use {url.partition('://')[0]}:// URLs: {error}") from None
    return _get_adapter(
        fs, "/" if path.startswith("/") else "", direct, verify_checksums
    ), _from_fsspec_path(path)


@functools.cache  # Two URLs on one file system must resolve to the same object.
def _get_adapter(fs: Any, root: str, direct: bool, verify_checksums: bool) -> "FsspecFileSystem":
    return FsspecFileSystem(fs, root, direct, verify_checksums)


class FsspecFileSystem(FileSystem):
    """Wraps the fsspec file system `fs`, whose paths start with `root`: a slash or nothing."""

    supports_attributes = False

    def __init__(self, fs: Any, root: str, direct: bool, verify_checksums: bool = True) -> None:
        self.fs = fs
        self.scheme = fs.unstrip_protocol("").partition("://")[0]
        self.uri = f"{self.scheme}://"
        self._root = root
        self._direct = direct
        self._verify_checksums = verify_checksums

    def stat(self, path: str) -> FileStatus:
        with _translate_errors(path):
            return _make_status(path, self.fs.info(self._to_fsspec_path(path)))

    def listdir(self, path: str) -> Iterator[FileStatus]:
        with _translate_errors(path):
            entries = self.fs.ls(self._to_fsspec_path(path), detail=True)
        for status in sorted(
            _make_status(_from_fsspec_path(entry["name"]), entry) for entry in entries
        ):
            if status.path == path and not status.length:
                continue  # An object store may list a directory's own marker.
            if paths.get_parent(status.path) != path:
                raise make_file_error(
                    errno.EINVAL, path, f"Lists {status.path}, which is outside it"
                )
            yield status

    def mkdir(
        self, path: str, *, parents: bool = False, attributes: Attributes = DEFAULT_ATTRIBUTES
    ) -> None:
        with _translate_errors(path):
            self.fs.makedirs(self._to_fsspec_path(path), exist_ok=True)

    def remove(self, path: str, *, recursive: bool = False) -> None:
        """Remove `path` without fsspec's `rm`, which treats a name such as a[1] as a pattern."""
        is_dir = self.stat(path).is_dir
        for child in self.listdir(path) if is_dir and recursive else ():
            self.remove(child.path, recursive=True)
        # In an object store, a directory disappears with its last file.
        with _translate_errors(path), suppress(FileNotFoundError):
            (self.fs.rmdir if is_dir else self.fs.rm_file)(self._to_fsspec_path(path))

    def rename(self, source: str, target: str, *, overwrite: bool = False) -> None:
        """Rename a file. An old `target` is removed only once `source` has replaced it."""
        if not (existing := self.find(target)):
            self._move_file(source, target)
        elif existing.is_dir or not overwrite:
            raise make_file_error(errno.EEXIST, target)
        elif not self._try_replace(source, target):
            self._replace_with_backup(source, target)

    def _try_replace(self, source: str, target: str) -> bool:
        """Replace `target` in one step. Return False if this file system cannot."""
        try:
            self._move_file(source, target, getattr(self.fs, "replace_file", None))
        except OSError as error:
            if error.errno not in (errno.EEXIST, errno.ENOTSUP):
                raise
            return False
        return True

    def _replace_with_backup(self, source: str, target: str) -> None:
        """Replace `target` in two renames, and restore it from the backup if either fails."""
        backup = _make_hidden_path(target, f"old.{os.urandom(8).hex()}")  # Never discarded.
        try:
            self._move_file(target, backup)
            self._move_file(source, target)
        except BaseException as error:
            try:
                if self.find(backup) and not self.find(target):
                    self._move_file(backup, target)
            except OSError:
                reason = f"Could not be replaced or restored. Look for the old file at {backup}"
                raise make_file_error(errno.EIO, target, reason) from error
            raise
        self.remove(backup)

    def _move_file(self, source: str, target: str, move: Any = None) -> None:
        """Move with the function `move`, or the file system's own, and check that it happened."""
        fsspec_paths = self._to_fsspec_path(source), self._to_fsspec_path(target)
        with _translate_errors(target):
            if move or type(self.fs).mv is not fsspec.AbstractFileSystem.mv:
                (move or self.fs.mv)(*fsspec_paths)
            else:  # The generic `mv` would take a name like run[1] for a pattern.
                self.fs.cp_file(*fsspec_paths)
                self.fs.rm_file(fsspec_paths[0])
        if self.find(source):  # WebHDFS answers a failed rename with `false`, which fsspec ignores.
            raise make_file_error(
                errno.EEXIST, target, f"The server rejected the rename from {source}"
            )
        self.stat(target)

    def open(self, path: str) -> io.RawIOBase:
        with _translate_errors(path):
            file = self.fs.open(self._to_fsspec_path(path), "rb")
            verifier = None
            if self._verify_checksums and hasattr(self.fs, "create_verifier"):
                info = getattr(file, "details", None) or self.fs.info(self._to_fsspec_path(path))
                verifier = self.fs.create_verifier(self._to_fsspec_path(path), info)
            size = getattr(file, "size", None)
            return _VerifyingReader(
                file, path, size if isinstance(size, int) else self.stat(path).length, verifier
            )

    def create(
        self,
        path: str,
        *,
        overwrite: bool = False,
        parents: bool = False,
        attributes: Attributes = DEFAULT_ATTRIBUTES,
    ) -> FileWriter:
        exists = (self._direct or not overwrite) and self.find(path) is not None
        if exists and not overwrite:
            raise make_file_error(errno.EEXIST, path)
        temp_path = _make_hidden_path(path, f"tmp.{generate_temp_id()}")
        temp_path = path if self._direct and not exists else temp_path
        with _translate_errors(path):
            return _VerifyingWriter(
                self, self.fs.open(self._to_fsspec_path(temp_path), "wb"), temp_path, path
            )

    def _raise_unsupported(self, *_: object) -> NoReturn:
        raise OSError(errno.ENOTSUP, f"{self.uri} files can only be listed, copied and removed")

    count_entries = summarize = set_attributes = _raise_unsupported  # type: ignore[assignment]
    truncate = open_pinned = append = _raise_unsupported  # type: ignore[assignment]

    def _to_fsspec_path(self, path: str) -> str:
        return self._root + path.removeprefix("/")


class _VerifyingReader(io.RawIOBase):
    """Reads sequentially, and verifies the length and the checksum at end of file."""

    def __init__(
        self, file: Any, path: str, size: int, verifier: "ChecksumVerifier | None"
    ) -> None:
        self._file = file
        self._path = path
        self._size = size
        self._verifier = verifier
        self._position = 0

    def readinto(self, buffer: "WriteableBuffer", /) -> int:
        view = memoryview(buffer)
        with _translate_errors(self._path):
            data = self._file.read(len(view))
        if len(data) > len(view):
            raise make_file_error(
                errno.EIO, self._path, "The server sent more bytes than requested"
            )
        self._position += len(data)
        if self._verifier:
            self._verifier.hasher.update(data)
        if view and not data:
            self._verify_content()
        view[: len(data)] = data
        return len(data)

    def _verify_content(self) -> None:
        if self._size and self._position != self._size:  # A size of 0 may mean unknown.
            reason = f"Has {self._size} bytes, but {self._position} were read. Copy it again"
            raise make_file_error(errno.EIO, self._path, reason)
        if self._verifier and self._verifier.hasher.digest() != self._verifier.expected:
            reason = (
                f"Checksum mismatch ({self._verifier.algorithm}): it changed or was corrupted "
                "during the copy. Copy it again. A file made by concat needs -skipcrccheck"
            )
            raise make_file_error(errno.EIO, self._path, reason)

    def close(self) -> None:
        self._file.close()
        super().close()


class _VerifyingWriter(FileWriter):
    """Writes `temp_path`. `close` verifies its length, and renames it to `path`."""

    def __init__(self, files: FsspecFileSystem, file: Any, temp_path: str, path: str) -> None:
        self._files = files
        self._file = file
        self._temp_path = temp_path
        self._path = path
        self._length = 0

    def write(self, data: Bytes, /) -> int:
        with _translate_errors(self._path):
            self._file.write(bytes(data))
        self._length += len(data)
        return len(data)

    def close(self) -> None:
        try:
            with _translate_errors(self._path):
                self._file.close()
            if (stored_length := self._files.stat(self._temp_path).length) != self._length:
                reason = f"Sent {self._length} bytes, but stored {stored_length}. Copy it again"
                raise make_file_error(errno.EIO, self._path, reason)
            if self._temp_path != self._path:
                self._files.rename(self._temp_path, self._path, overwrite=True)
        except BaseException:
            self.abort()
            raise

    def abort(self) -> None:
        with suppress(Exception):
            self._file.close()
        with suppress(OSError):
            self._files.remove(self._temp_path)


@contextmanager
def _translate_errors(path: str) -> Iterator[None]:
    """Convert any exception of an fsspec backend to an OSError for `path`."""
    try:
        yield
    except FileNotFoundError:
        raise make_file_error(errno.ENOENT, path) from None
    except Exception as error:
        code = getattr(error, "errno", None)
        reason = getattr(error, "strerror", None) or str(error) or type(error).__name__
        raise make_file_error(code if isinstance(code, int) else errno.EIO, path, reason) from None


def _make_hidden_path(path: str, suffix: str) -> str:
    """Return a hidden path that ends in `suffix`, in the directory of `path`."""
    return paths.join(paths.get_parent(path), f".distcp.{suffix}")


def _from_fsspec_path(path: str) -> str:
    return paths.normalize_path("/" + path)


def _make_status(path: str, info: dict[str, Any]) -> FileStatus:
    is_dir = info["type"] == "directory"
    length = 0 if is_dir else info.get("size") or 0
    # fsspec promises only the name, the type and the size. The other keys are WebHDFS's.
    return FileStatus(
        path=path,
        is_dir=is_dir,
        length=length,
        replication=info.get("replication", 0),
        block_size=info.get("blockSize", 0),
        mode=int(info.get("permission", "755" if is_dir else "644"), 8),
        owner=info.get("owner", ""),
        group=info.get("group", ""),
        mtime_ms=info.get("modificationTime", 0),
        atime_ms=info.get("accessTime", 0),
    )
