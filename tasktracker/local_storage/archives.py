"""Extracts a cache archive. No member is written outside the target directory."""

import errno
import lzma
import os
import stat
import sys
import zipfile
import zlib
from pathlib import Path
from typing import IO, Any

from ..errors import InvalidArchiveError

if sys.version_info >= (3, 12):
    import tarfile
else:  # Extraction filters came only with 3.11.4.
    import backports.tarfile as tarfile

MAX_BYTES = 64 << 30
MAX_MEMBERS = 1_000_000
ZIP_SUFFIXES = (".zip", ".jar", ".whl", ".egg")
CORRUPTION_ERRORS = (
    tarfile.TarError,
    zipfile.BadZipFile,
    zlib.error,
    lzma.LZMAError,
    EOFError,
    RuntimeError,
)
# Errors that the members' names cause. None is a decompressor's error.
INVALID_MEMBER_ERRNOS = (
    None,
    errno.EEXIST,
    errno.EISDIR,
    errno.ENOTDIR,
    errno.ENAMETOOLONG,
    errno.ELOOP,
)
MAX_LINK_TARGET_BYTES = 4096


def is_zip(name: str) -> bool:
    return name.lower().endswith(ZIP_SUFFIXES)


def extract_archive(source: IO[bytes], name: str, target: Path) -> None:
    """Extract the archive `name` from `source` into the new directory `target`.

    `source` must be local: zipfile and tarfile report a failed read as an invalid archive.
    """
    target.mkdir()
    try:
        if is_zip(name):
            with zipfile.ZipFile(source) as archive:
                _check_size(name, [member.file_size for member in archive.infolist()])
                _check_names(name, archive.namelist())
                _extract_zip(archive, name, target)
        else:
            with tarfile.open(fileobj=source) as tar:
                _check_size(name, [member.size for member in tar.getmembers()])
                _check_names(name, tar.getnames())
                tar.extractall(target, filter=_filter_tar_member)
    except tarfile.FilterError as error:
        raise _make_rejection_error(name, str(error)) from None
    except (*CORRUPTION_ERRORS, OSError, ValueError) as error:
        if isinstance(error, OSError) and error.errno not in INVALID_MEMBER_ERRNOS:
            raise
        reason = str(error).partition("\n")[0].rstrip(":")
        raise InvalidArchiveError(
            f"The archive {name} cannot be extracted: {reason}. Create a new zip or tar file."
        ) from None


def _extract_zip(archive: zipfile.ZipFile, name: str, target: Path) -> None:
    """Create symbolic links after all files and directories, so that no write follows a link."""
    links: dict[Path, zipfile.ZipInfo] = {}
    for member in archive.infolist():
        if stat.S_ISLNK(member.external_attr >> 16) and not member.is_dir():
            path = target / member.filename.lstrip("/")
            if path != target:
                path.parent.mkdir(parents=True, exist_ok=True)
            links[path] = member
        else:
            archive.extract(member, target)
    for path, member in links.items():
        if os.path.lexists(path):
            raise _make_rejection_error(
                name, f"a member would be written through the link {member.filename!r}"
            )
        if not 0 < member.file_size < MAX_LINK_TARGET_BYTES:
            raise _make_rejection_error(name, f"the link {member.filename!r} has an invalid target")
        os.symlink(archive.read(member), path)


def _filter_tar_member(member: Any, target: str) -> Any:
    # A packed virtual environment links to the system's Python. Nothing is written through a link.
    return (tarfile.tar_filter if member.issym() else tarfile.data_filter)(member, target)


def _check_names(archive: str, names: list[str]) -> None:
    for name in names:
        if ".." in name.split("/"):
            raise _make_rejection_error(archive, f"{name!r} would be written outside its directory")


def _check_size(archive: str, sizes: list[int]) -> None:
    if len(sizes) > MAX_MEMBERS or sum(sizes) > MAX_BYTES:
        raise _make_rejection_error(
            archive, f"it holds over {MAX_MEMBERS:,} files or {MAX_BYTES >> 30} GiB"
        )


def _make_rejection_error(archive: str, reason: str) -> InvalidArchiveError:
    return InvalidArchiveError(
        f"The archive {archive} is rejected: {reason}. Correct that and create it again."
    )
