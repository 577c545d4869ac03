"""The distributed cache's client side: selecting a job's files, naming and staging them."""

import io
import os
import re
from collections.abc import Iterable
from typing import IO, TYPE_CHECKING, NamedTuple, cast

from ....common import paths
from ....common.conf import keys
from ....common.errors import HowdahError, UsageError
from ....common.rpc import channel as rpc
from ....protos.generated.job_pb2 import CacheFile, PythonEnvironment
from ...fs.base import Bytes, FileStatus, FileSystem, FileWriter
from ...fs.glob import walk
from ..context import JobContext
from ..options import JobOptions
from .job_conf import JobConf

if TYPE_CHECKING:
    from .upload_cache import UploadCache

ARCHIVE_SUFFIXES = (".zip", ".jar", ".tar", ".tar.gz", ".tgz")
MAX_FILES = 10_000
MAX_IMPLICIT_BYTES = 16 << 20
INVALID_NAME_PATTERN = r"[\x00-\x1f\ud800-\udfff]"  # Controls, and bytes that are not UTF-8.
# Properties with comma-separated paths, which are on the cluster unless they have a scheme.
FILE_LISTS = ("tmpfiles", keys.CACHE_FILES)
ARCHIVE_LISTS = ("tmparchives", keys.CACHE_ARCHIVES)


class CacheFileSource(NamedTuple):
    """A file or directory to distribute, and its `name` in each task's working directory."""

    name: str
    fs: FileSystem
    status: FileStatus
    extract: bool = False
    python: PythonEnvironment | None = None  # If present, the file is that environment's archive.

    @property
    def uri(self) -> str:
        return self.fs.uri + self.status.path


class CacheManifest:
    """The files of a job's distributed cache, by their name in the task's working directory.

    A file is explicit if an option or a property lists it, and implicit if it is a local file that
    a command names by a relative path. No two files have the same name.
    """

    def __init__(self, context: JobContext, options: JobOptions, conf: JobConf) -> None:
        self.sources: dict[str, CacheFileSource] = {}
        self.implicit_files: list[str] = []  # Added because a command names them.
        self._context = context
        self._conf = conf
        for is_archive, option_values, property_names in (
            (False, options.get("files", ()), FILE_LISTS),
            (True, options.get("archives", ()), ARCHIVE_LISTS),
        ):
            for file in option_values:
                self._add_explicit(os.fspath(file), is_archive, is_local=True)
            for text in filter(None, ",".join(map(conf.get_first, property_names)).split(",")):
                self._add_explicit(text.strip(), is_archive, is_local=False)
        self._explicit_names = set(self.sources)

    def is_file(self, argument: str) -> bool:
        return argument in self.sources or os.path.isfile(argument)

    def add_command_files(self, argv: list[str]) -> list[str]:
        """Add the local files that `argv` names, and return it with the names that tasks use."""
        return [
            self._add_argument(argument, is_program=not index)
            for index, argument in enumerate(argv)
        ]

    def _add_argument(self, argument: str, *, is_program: bool) -> str:
        """Add the file that `argument` names, if any, and return the argument for the task."""
        if os.path.isabs(argument) or not os.path.isfile(argument):
            return argument
        relative = paths.normalize_path(argument)
        if relative.partition("/")[0] in self._explicit_names or _is_on_path(argument):
            return argument
        # An argument keeps its path, since it may match a file by chance, as a grep pattern can.
        has_parent_reference = ".." in argument.split("/")
        name = os.path.basename(relative) if is_program or has_parent_reference else relative
        fs = self._context.local_files
        file = CacheFileSource(name, fs, fs.stat(os.path.abspath(argument)))
        duplicates = (
            existing
            for existing in self.sources.values()
            if existing.uri == file.uri and not existing.extract
        )
        source = next(duplicates, None) or self._add_implicit(file, argument)
        return (
            source.name
            if source and (has_parent_reference or source.name != relative)
            else argument
        )

    def _add_implicit(self, file: CacheFileSource, argument: str) -> CacheFileSource | None:
        """Add `file` under an unused name and return it, or return None if it is too large."""
        if file.status.length > MAX_IMPLICIT_BYTES:
            self._conf.add_warning(
                f"{argument} is over {MAX_IMPLICIT_BYTES >> 20} MiB, so it is not shipped "
                "implicitly. Name it in -files."
            )
            return None
        check_readable(file.status)
        while self._has_name_conflict(file.name):
            file = file._replace(name=f"_{file.name}")
        self._add_source(file)
        self.implicit_files.append(argument)
        return file

    def _has_name_conflict(self, name: str) -> bool:
        return name.partition("/")[0] in self.sources or any(
            f"{other}/".startswith(f"{name}/") for other in self.sources
        )

    def _add_explicit(self, text: str, is_archive: bool, *, is_local: bool) -> None:
        """Add `text`, a PATH or PATH#NAME. With `is_local`, a path without a scheme is local."""
        if is_local and os.path.exists(text):  # An existing name may contain a #.
            location, alias = text, ""
        else:
            location, _, alias = text.partition("#")
        fs, status = self._resolve_location(location, is_local)
        should_extract = is_archive and status.name.lower().endswith(ARCHIVE_SUFFIXES)
        if is_archive and not should_extract and not status.is_dir:
            self._conf.add_warning(
                f"{location} is none of {' '.join(ARCHIVE_SUFFIXES)}: not extracted."
            )
        file = CacheFileSource(
            alias or status.name, fs, status, should_extract and not status.is_dir
        )
        if "/" in file.name or file.name in ("", ".", ".."):
            raise _make_name_error(file)
        self._add_source(file)

    def _resolve_location(self, location: str, is_local: bool) -> tuple[FileSystem, FileStatus]:
        """Return the file system and status of `location`. Raise if it cannot be read."""
        from urllib.parse import unquote

        fs: FileSystem
        if is_local and not paths.split_uri(location).scheme:
            # In `~/a,~/b` a shell expands only the first tilde.
            path = location if os.path.exists(location) else os.path.expanduser(location)
            fs, path = self._context.local_files, os.path.abspath(path)
        else:
            fs, path = self._context.resolve(location)
        if not location or not (status := fs.find(path) or fs.find(unquote(path))):
            raise UsageError(f"File: {fs.uri}{path} does not exist.")
        if not fs.is_shared:
            check_readable(status)
        return fs, status

    def _add_source(self, source: CacheFileSource) -> None:
        if re.search(INVALID_NAME_PATTERN, source.name):
            raise _make_name_error(source)
        existing = self.sources.setdefault(source.name, source)
        if (existing.uri, existing.extract) != (source.uri, source.extract):
            raise UsageError(
                f"{existing.uri} and {source.uri} would both be {source.name} in the task's "
                "directory. Rename one with PATH#NAME."
            )
        if len(self.sources) > MAX_FILES:
            raise UsageError(f"A job may ship {MAX_FILES} files. Ship a directory or an archive.")


def _make_name_error(file: CacheFileSource) -> UsageError:
    return UsageError(f"Cannot ship {file.uri} as {file.name!r}. Give it a plain name: PATH#NAME.")


def check_readable(local: FileStatus) -> None:
    """Raise unless `local` is a readable file or directory. Reading a pipe could block forever."""
    if not (local.is_dir or os.path.isfile(local.path)):
        raise UsageError(f"File: file://{local.path} is not a regular file or a directory.")
    if not os.access(local.path, os.R_OK):
        raise UsageError(f"File: file://{local.path} is not readable.")


def _is_on_path(argument: str) -> bool:
    """Return whether `argument` is a program on PATH other than the local file of that name."""
    programs = (os.path.join(directory, argument) for directory in os.get_exec_path())
    return "/" not in argument and any(
        os.path.isfile(path) and os.access(path, os.X_OK) and not os.path.samefile(path, argument)
        for path in programs
    )


# Staging: small files are inlined in the request, and others go through the upload cache.

MAX_INLINE_BYTES = 1 << 20  # For all of a job's files together.
TAR_BYTES_PER_ENTRY = 2048
MAX_STAGING_ROUNDS = 3


def stage_cache_files(
    context: JobContext, sources: Iterable[CacheFileSource], *, inlines_stored: bool = False
) -> list[CacheFile]:
    """Stage `sources`, and return their messages for a submission, which must follow promptly.

    With `inlines_stored`, a small file on the cluster is inlined too, so its content identifies it.
    """
    ordered = sorted(sources, key=lambda file: file.status.length)
    for _ in range(MAX_STAGING_ROUNDS):
        stager = _CacheFileStager(context, inlines_stored)
        files = [stager.stage_file(file) for file in ordered]
        # During a long upload, another submission may have evicted a file that was staged earlier.
        if not stager.uploads or stager.uploads.renew_files():
            return files
    raise HowdahError("The job's files were removed during their upload. Submit it again.")


class _CacheFileStager:
    """Inlines files up to MAX_INLINE_BYTES in total, and stores the others in `uploads`."""

    def __init__(self, context: JobContext, inlines_stored: bool) -> None:
        self._context, self._inlines_stored = context, inlines_stored
        self._inline_bytes_left = MAX_INLINE_BYTES
        self.uploads: UploadCache | None = None

    def stage_file(self, cache_source: CacheFileSource) -> CacheFile:
        """Return the message for `cache_source`. A directory is staged as a tar archive."""
        status = cache_source.status
        file = CacheFile(
            name=cache_source.name,
            extract=cache_source.extract or status.is_dir,
            python=cache_source.python,
            source_name=os.fsencode(status.name).decode(errors="replace") + ".tar" * status.is_dir,
        )
        is_inlined = self._inlines_stored and status.length <= self._inline_bytes_left
        if not status.is_dir and cache_source.fs.is_shared and not is_inlined:
            file.stored.uri = cache_source.fs.get_stored_uri(status.path)
            return file
        entries = self._list_tree(cache_source) if status.is_dir else []
        size = status.length + sum(entry.length + TAR_BYTES_PER_ENTRY for entry in entries)
        if size <= self._inline_bytes_left:
            _write_content(cache_source, entries, buffer := io.BytesIO())
            file.content, file.source_path = buffer.getvalue(), os.fsencode(status.path)
            self._inline_bytes_left -= size
        else:
            file.stored.uri, file.digest = self._upload_file(cache_source, entries, size)
        return file

    def _list_tree(self, directory: CacheFileSource) -> list[FileStatus]:
        entries = list(walk(directory.fs, directory.status.path))
        if not directory.fs.is_shared:
            for entry in entries:
                check_readable(entry)
        return entries

    def _upload_file(
        self, cache_source: CacheFileSource, entries: list[FileStatus], size_bytes: int
    ) -> tuple[str, bytes]:
        """Return the URI and the digest of the content, which is uploaded unless it is cached."""
        from .upload_cache import UploadCache  # Most jobs upload nothing.

        def write_content(writer: FileWriter | None) -> bytes:
            _write_content(cache_source, entries, sink := _HashingWriter(writer))
            return sink.hash.digest()

        self.uploads = self.uploads or UploadCache(self._context.files)
        if not (path := self.uploads.find_file(digest := write_content(None))):
            # This hashes again, because the file may have been edited in between.
            path, digest = self.uploads.upload_file(size_bytes, write_content)
        return f"hdfs://{path}", digest


class _HashingWriter:
    """Hashes the bytes that it receives, and passes them to `writer` if there is one."""

    def __init__(self, writer: FileWriter | None) -> None:
        from xxhash import xxh3_128

        self._writer = writer
        self._offset = 0
        self.hash = xxh3_128()

    def write(self, data: Bytes) -> int:
        self.hash.update(data)
        self._offset += len(data)
        return self._writer.write(data) if self._writer else len(data)

    def tell(self) -> int:
        return self._offset


def _write_content(
    cache_source: CacheFileSource, entries: list[FileStatus], sink: io.BytesIO | _HashingWriter
) -> None:
    """Write the file `cache_source`, or the archive of a directory's `entries`, to `sink`."""
    if cache_source.status.is_dir:
        _write_tar(cache_source, entries, cast(IO[bytes], sink))
        return
    with cache_source.fs.open(cache_source.status.path) as source:
        buffer = memoryview(bytearray(min(cache_source.status.length + 1, rpc.CHUNK_BYTES)))
        while count := source.readinto(buffer):
            sink.write(buffer[:count])


def _write_tar(directory: CacheFileSource, entries: list[FileStatus], sink: IO[bytes]) -> None:
    """Archive the `entries` of `directory` reproducibly, so that workers' caches match it."""
    import tarfile

    with tarfile.TarFile(fileobj=sink, mode="w", copybufsize=rpc.CHUNK_BYTES) as archive:
        for entry in entries:
            member = tarfile.TarInfo(os.path.relpath(entry.path, directory.status.path))
            member.size, member.mtime, member.mode = entry.length, entry.mtime_ms // 1000, 0o755
            if entry.is_dir:
                member.type = tarfile.DIRTYPE
                archive.addfile(member)
            else:
                with io.BufferedReader(directory.fs.open(entry.path)) as source:
                    archive.addfile(member, source)
