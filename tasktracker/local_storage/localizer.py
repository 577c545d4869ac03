"""Puts a job's cache files into a task's working directory.

A small file is copied. A large file or an archive is a link to the worker's cache, and read-only
mode bits do not stop its owner or root from writing to it. So each attempt ends by checking the
cached copies that it used. If one was modified, the attempt is repeated, and from then on each of
the job's commands on this worker gets a private copy. The same applies to a Python environment.
"""

import io
import os
import shutil
import threading
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from xxhash import xxh3_128

from ...common.errors import HowdahError
from ...common.rpc.channel import CHUNK_BYTES
from ...common.storage.trees import remove_tree
from ...protos.generated.files_pb2 import PinnedFile
from ...protos.generated.job_pb2 import CacheFile, PythonInterpreter
from ..errors import CacheModifiedError
from . import archives, distributed_cache, python_environment
from .layout import DirectoryLayout

MAX_COPIED_BYTES = 8 << 20  # Copying this much takes about as long as starting a command.


class Localizer:
    """Localizes the cache `files` of one job in one runner. `open_pinned` opens a stored file."""

    def __init__(
        self,
        job_id: str,
        files: Sequence[CacheFile],
        open_pinned: Callable[[PinnedFile], io.RawIOBase],
        layout: DirectoryLayout,
    ) -> None:
        self._job_id = job_id
        self._files = [file for file in files if not file.HasField("python")]
        self._environments = [file for file in files if file.HasField("python")]
        self._selected: dict[str, tuple[CacheFile, PythonInterpreter]] = {}  # By role.
        self._open_pinned = open_pinned
        self._cache_directory = layout.cache_directory
        self._job_directory = layout.get_job_directory(job_id)
        self._task_directory = layout.get_task_directory(os.getpid())
        self._download_path = self._task_directory / "download"
        self._lock = threading.Lock()  # A combiner starts on another thread than its mapper.
        self._cached: dict[str, Path] = {}
        self._used: dict[Path, CacheFile] = {}  # Since the last `verify_unmodified`.

    def localize_files(self, directory: Path) -> None:
        """Copy or link each cache file into the working `directory`."""
        nested = [file for file in self._files if "/" in file.name]
        for file in nested:
            (directory / file.name).parent.mkdir(parents=True, exist_ok=True)
        for file in self._files:
            if "/" not in file.name:
                self._localize_file(file, directory / file.name)
        for file in nested:
            # Python follows the link, and so finds a script's modules among the other files.
            top_level_path = directory / os.path.basename(file.name)
            if os.path.lexists(top_level_path):
                self._localize_file(file, directory / file.name)
            else:
                self._localize_file(file, top_level_path)
                (directory / file.name).symlink_to(top_level_path)

    def localize_environment(self, role: str) -> Path | None:
        """Return the virtual environment for the command of `role`, or None if it has none."""
        if not (candidates := [file for file in self._environments if role in file.python.roles]):
            return None
        if role not in self._selected:
            self._selected[role] = python_environment.select_archive(candidates)
        file, interpreter = self._selected[role]
        if not self._get_private_marker(file).exists():
            return self._use_cached_path(file, interpreter, is_private=False)
        remove_tree(copy := self._task_directory / f"{role}-python")
        source = self._use_cached_path(file, interpreter, is_private=True)
        return Path(shutil.copytree(source, copy, symlinks=True))

    def has_modified_files(self) -> bool:
        """Return whether `verify_unmodified` would raise."""
        return not all(map(distributed_cache.is_unmodified, list(self._used)))

    def verify_unmodified(self) -> None:
        """Raise CacheModifiedError if a cached copy that the attempt used has been modified."""
        used, self._used = self._used, {}
        modified = [
            file for path, file in used.items() if not distributed_cache.is_unmodified(path)
        ]
        for file in modified:
            self._cached.pop(file.name, None)
            self._job_directory.mkdir(parents=True, exist_ok=True)
            self._get_private_marker(file).touch()
        if modified:
            raise CacheModifiedError(
                f"A task modified the shipped file {modified[0].name}, which tasks share. Attempts "
                "that used it run again with private copies. Write to $TMPDIR to avoid the copying."
            )

    def _get_private_marker(self, file: CacheFile) -> Path:
        return self._job_directory / f"{distributed_cache.get_entry_key(file)}.private"

    def _localize_file(self, file: CacheFile, target: Path) -> None:
        if not file.extract and not file.HasField("stored"):
            with open(os.open(target, os.O_WRONLY | os.O_CREAT, 0o755), "wb") as copy:
                copy.write(file.content)
            return
        is_private = self._get_private_marker(file).exists()
        source = self._use_cached_path(file, None, is_private=is_private)
        if file.extract and is_private:
            shutil.copytree(source, target, symlinks=True)
        elif file.extract:
            target.symlink_to(source)
        elif is_private or file.stored.length <= MAX_COPIED_BYTES:
            shutil.copy(source, target)
        else:
            # Not a symbolic link: Python would look for a script's modules beside its target.
            target.hardlink_to(source)

    def _use_cached_path(
        self, file: CacheFile, interpreter: PythonInterpreter | None, *, is_private: bool
    ) -> Path:
        """Return the cached path of `file`, and record it for `verify_unmodified`."""
        with self._lock:
            if is_private or file.name not in self._cached:
                self._cached[file.name] = self._get_cached_path(file, interpreter)
            self._used[path := self._cached[file.name]] = file
        return path

    def _get_cached_path(self, file: CacheFile, interpreter: PythonInterpreter | None) -> Path:
        """Return the path of `file` in the distributed cache, downloading it if necessary.

        With an `interpreter`, the path is of a virtual environment that has the packages in `file`.
        """
        try:
            if file.HasField("stored") and not file.digest:
                download = partial(self._download_file, file)
                digest = distributed_cache.resolve_digest(self._cache_directory, file, download)
                file = distributed_cache.copy_with_digest(file, digest)
            create, variant = partial(self._create_cache_content, file), ""
            if interpreter:
                create = partial(python_environment.create_environment, interpreter, create)
                variant = python_environment.hash_interpreter(interpreter)
            return distributed_cache.get_or_create(
                self._cache_directory, file, create, job_id=self._job_id, variant=variant
            )
        finally:
            self._download_path.unlink(missing_ok=True)

    def _create_cache_content(self, file: CacheFile, target: Path) -> None:
        """Create `target` from `file`: its verified content, or its extracted members."""
        if not file.HasField("stored"):
            archives.extract_archive(io.BytesIO(file.content), file.source_name, target)
            return
        if not self._download_path.exists() and self._download_file(file) != file.digest:
            raise HowdahError(
                f"The shipped file {file.name} does not match its hash. Submit the job again."
            )
        if file.extract:
            with open(self._download_path, "rb") as source:
                archives.extract_archive(source, file.source_name, target)
        else:
            self._download_path.rename(target)

    def _download_file(self, file: CacheFile) -> bytes:
        """Copy the stored `file` to `_download_path`, and return the hash of its content."""
        digest = xxh3_128()
        with self._open_pinned(file.stored) as source, open(self._download_path, "wb") as copy:
            while chunk := source.read(CHUNK_BYTES):
                digest.update(chunk)
                copy.write(chunk)
        return digest.digest()
