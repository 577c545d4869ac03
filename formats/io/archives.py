"""The regular files in a zip or tar archive, in the archive's order.

Directories, symbolic links, and the metadata that macOS adds are left out.
"""

import io
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import IO, Any, cast

from ..errors import FormatError
from .decoded_stream import SeekableReader
from .split_reader import read_at

_CHUNK_BYTES = 256 << 10
_TAR_BLOCK_BYTES = 512
_ZIP_ENCRYPTED_FLAG = 1
_OFFICE_MEMBERS = {"[Content_Types].xml", "META-INF/manifest.xml"}

# A member's name, and a function that yields its content from the start.
Member = tuple[str, Callable[[], Iterator[bytes]]]


class OfficeDocumentError(Exception):
    """The zip archive is a spreadsheet or another document, whose members are not data files."""


def iterate_zip_members(file: io.RawIOBase) -> Iterator[Member]:
    """Yield the members of `file`. Reading one to its end verifies its CRC."""
    import zipfile  # It is slow to import, and most commands read no archive.

    source = _ArchiveFile(file, "zip")
    with source.translate_errors():
        archive = zipfile.ZipFile(cast(IO[bytes], source))
    if _OFFICE_MEMBERS.intersection(archive.namelist()):
        raise OfficeDocumentError
    for info in archive.infolist():
        if stat.S_ISLNK(info.external_attr >> 16) or not _is_data_file(info.filename):
            continue
        if info.flag_bits & _ZIP_ENCRYPTED_FLAG:
            raise FormatError(
                f"The zip member {info.filename!r} is encrypted, and no password can be given. "
                "Extract the archive with unzip, and use its files."
            )
        yield info.filename, partial(source.read_member, partial(archive.open, info))


def iterate_tar_members(file: io.RawIOBase) -> Iterator[Member]:
    """Yield the members of `file`, and then verify its end marker."""
    import tarfile

    source = _ArchiveFile(file, "tar")
    with source.translate_errors():
        archive = tarfile.TarFile(fileobj=cast(IO[bytes], source))
        for info in archive:
            if (info.isreg() or info.islnk()) and _is_data_file(info.name):
                yield info.name, partial(source.read_member, partial(archive.extractfile, info))
        # tarfile takes an invalid or truncated header for the end of the archive.
        source.seek(archive.offset)
        padding_bytes = 0
        while padding := source.read(_CHUNK_BYTES):
            if padding.strip(b"\0"):
                raise tarfile.ReadError(f"invalid header after byte {archive.offset}")
            padding_bytes += len(padding)
        if padding_bytes < _TAR_BLOCK_BYTES:
            raise tarfile.ReadError("no end marker")


def _is_data_file(name: str) -> bool:
    """Return whether the member `name` is neither a directory, a dotfile nor in __MACOSX."""
    *directories, basename = name.replace("\\", "/").split("/")
    return bool(basename) and not basename.startswith(".") and "__MACOSX" not in directories


class _ArchiveFile(SeekableReader):
    """`file` for an archive library, which would report a read error as corruption."""

    def __init__(self, file: io.RawIOBase, kind: str) -> None:
        self._file, self._kind = file, kind
        self._read_error: Exception | None = None

    def measure_length(self) -> int:
        with self._record_read_error():
            return self._file.seek(0, io.SEEK_END)

    def read(self, size: int | None = -1, /) -> bytes:
        if size is None or size < 0:
            size = max(0, self.measure_length() - self.position)
        with self._record_read_error():
            data = read_at(self._file, self.position, size)
        self.position += len(data)
        return data

    def readinto(self, buffer: Any, /) -> int:
        data = self.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def read_member(self, open_member: Callable[[], Any]) -> Iterator[bytes]:
        """Yield the content of the file that `open_member` returns."""
        with self.translate_errors(), open_member() as member:
            yield from iter(partial(member.read, _CHUNK_BYTES), b"")

    @contextmanager
    def translate_errors(self) -> Iterator[None]:
        """Raise the library's errors as FormatError. An error from `file` passes through."""
        try:
            yield
        except Exception as error:
            if self._read_error:
                raise self._read_error from None
            if isinstance(error, NotImplementedError):
                raise FormatError(
                    f"The {self._kind} archive cannot be decoded ({error}). Extract it and use "
                    "its files, or compress it again with deflate."
                ) from None
            raise FormatError(
                f"The {self._kind} archive is truncated or corrupt "
                f"({str(error)[:200] or 'it ends early'}). Copy the file again from its source, "
                f"or rename it if it ends in .{self._kind} without being such an archive."
            ) from None

    @contextmanager
    def _record_read_error(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._read_error = error
            raise
