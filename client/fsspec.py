"""`howdah://` for fsspec, and so for pandas, pyarrow, DuckDB and Dask."""

import errno
import io
import re
import sys
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

from fsspec import AbstractFileSystem
from fsspec.compression import compr
from fsspec.core import get_compression
from fsspec.utils import stringify_path

from ..common import paths
from ..common.conf.properties import Properties, get_current_user
from ..common.errors import UsageError, make_file_error
from .connection import Connection
from .fs.base import FileStatus, reject_generator_exit
from .fs.copy import copy_stream
from .fsspec_files import CompressingWriter, InputFile, OutputFile, is_upload_after_failure

URL_PREFIX = re.compile(paths.FSSPEC_URL_PREFIX)


class HowdahFileSystem(AbstractFileSystem):  # type: ignore[misc]
    """The cluster as an fsspec file system.

    `howdah:///a/b` and `howdah://a/b` are both /a/b. A relative path starts at the home directory.
    """

    protocol = "howdah"
    root_marker = "/"

    def __init__(
        self, properties: Mapping[str, str] | None = None, authority: str = "", **options: Any
    ) -> None:
        """`properties` override the site files, as -D does."""
        super().__init__(**options)
        merged_properties = Properties.from_site_files()
        merged_properties.update(properties or {})
        self._connection = Connection(merged_properties)
        if authority:
            self._connection.resolve(f"hdfs://{authority}/")  # Rejects another cluster.
        self._files = self._connection.files

    @classmethod
    def _strip_protocol(cls, path: Any) -> Any:
        if isinstance(path, list):
            return [cls._strip_protocol(entry) for entry in path]
        text = stringify_path(path)
        if prefix_match := URL_PREFIX.match(text):
            text = "/" + text[prefix_match.end() :]
        return paths.make_absolute(text, paths.get_user_home(get_current_user()))

    @staticmethod
    def _get_kwargs_from_urls(path: str) -> dict[str, str]:
        prefix_match = URL_PREFIX.match(path)
        return {"authority": prefix_match[1]} if prefix_match and prefix_match[1] else {}

    def info(self, path: str, **_: Any) -> dict[str, Any]:
        try:
            return _make_info(self._files.stat(self._strip_protocol(path)))
        except NotADirectoryError:
            raise make_file_error(errno.ENOENT, path) from None

    def exists(self, path: str, **_: Any) -> bool:
        """Return whether `path` exists. Unlike the base class, raise if the cluster is down."""
        return self._files.find(self._strip_protocol(path)) is not None

    def ls(self, path: str, detail: bool = True, **_: Any) -> list[Any]:
        try:
            entries = list(map(_make_info, self._files.listdir(self._strip_protocol(path))))
        except NotADirectoryError:
            entries = [self.info(path)]
        return entries if detail else [entry["name"] for entry in entries]

    def modified(self, path: str) -> datetime:
        return datetime.fromtimestamp(self.info(path)["mtime"], UTC)

    def mkdir(self, path: str, create_parents: bool = True, **_: Any) -> None:
        path = self._strip_protocol(path)
        if create_parents:
            self._files.mkdir(paths.get_parent(path), parents=True)
        self._files.mkdir(path)

    def makedirs(self, path: str, exist_ok: bool = False) -> None:
        if exist_ok:
            self._files.mkdir(self._strip_protocol(path), parents=True)
        else:
            self.mkdir(path)

    def rmdir(self, path: str) -> None:
        if self.info(path)["type"] != "directory":
            raise make_file_error(errno.ENOTDIR, path)
        self.rm_file(path)

    def rm_file(self, path: str) -> None:
        self._files.remove(self._strip_protocol(path))

    def rm(self, path: Any, recursive: bool = False, maxdepth: int | None = None) -> None:
        if recursive and maxdepth is None and isinstance(path, str) and self.exists(path):
            self._files.remove(self._strip_protocol(path), recursive=True)  # Atomic.
        else:
            super().rm(path, recursive, maxdepth)

    def mv(
        self, path1: Any, path2: Any, recursive: bool = False, maxdepth: int | None = None, **_: Any
    ) -> None:
        is_single_path = (
            isinstance(path1, str) and isinstance(path2, str) and not path2.endswith("/")
        )
        if is_single_path and maxdepth is None and self.exists(path1) and not self.isdir(path2):
            source, target = self._strip_protocol([path1, path2])
            if source != target:
                self._files.mkdir(paths.get_parent(target), parents=True)
                self._files.rename(source, target, overwrite=True)
        else:
            super().mv(path1, path2, recursive, maxdepth)

    def cp_file(self, path1: str, path2: str, **_: Any) -> None:
        source, target = self._strip_protocol([path1, path2])
        if self.info(source)["type"] == "directory":
            self._files.mkdir(target, parents=True)
            return
        with (
            self._files.open(source) as reader,
            self._files.create(target, overwrite=True, parents=True) as writer,
        ):
            copy_stream(reader, writer.write)

    def put_file(self, *args: Any, **options: Any) -> None:
        if is_upload_after_failure():
            reject_generator_exit(sys.exception())
        else:
            super().put_file(*args, **options)

    def open(
        self,
        path: str,
        mode: str = "rb",
        block_size: int | None = None,
        cache_options: Any = None,
        compression: str | None = None,
        **options: Any,
    ) -> Any:
        """Open `path`. Unlike in the base class, closing a compressor also closes its file."""
        if "r" in mode or "b" not in mode or not (codec := get_compression(path, compression)):
            return super().open(path, mode, block_size, cache_options, compression, **options)
        file = super().open(path, mode, **options)
        return OutputFile(CompressingWriter(file, compr[codec], mode[0]), 0, autocommit=True)

    def _open(self, path: str, mode: str = "rb", autocommit: bool = True, **_: Any) -> io.IOBase:
        path = self._strip_protocol(path)
        if mode == "rb":
            return InputFile(self._files.open(path))
        if mode not in ("wb", "xb", "ab"):
            raise UsageError(f"Cannot open {path} in mode {mode!r}. Use r, w, x or a.")
        if mode == "ab" and (existing := self._files.find(path)):
            return OutputFile(self._files.append(path), existing.length, autocommit)
        writer = self._files.create(path, overwrite=mode == "wb", parents=True)
        return OutputFile(writer, 0, autocommit)


def _make_info(status: FileStatus) -> dict[str, Any]:
    return {
        "name": status.path,
        "size": status.length,
        "type": "directory" if status.is_dir else "file",
        "mtime": status.mtime_ms / 1000,
        "mode": status.mode,
        "owner": status.owner,
        "group": status.group,
        "replication": status.replication,
        "block_size": status.block_size,
    }
