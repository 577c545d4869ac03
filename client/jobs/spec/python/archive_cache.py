"""The client's cache of environment archives, which saves installing the same packages again.

An archive's key covers the resolution, the target, and the content of every local wheel and source
directory in the resolution. So an edit to any of them is a miss, whatever its timestamps are.
The last resolution of each input is kept too, for when the package index is unreachable.
"""

import contextlib
import os
import re
import shutil
import stat
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO

from xxhash import xxh3_128

from .....common.storage import atomic_files, content_cache
from .requirements import Requirements
from .resolver import Resolution
from .targets import Target

FORMAT_VERSION = 1  # Of archive.py.
# Directories that a build or a tool writes, and that are not part of a package's source.
GENERATED_DIRECTORIES = r"\.(git|hg|tox|nox|\w+_cache)|__pycache__|.*\.egg-info|node_modules"
GENERATED_TOP_LEVEL_DIRECTORIES = ("build", "dist", "target")
GRACE_SECONDS = 600  # An archive used this recently may be waiting for its upload.


def compute_input_key(requirements: Requirements, target: Target, pins: list[str]) -> str:
    """Return the key of the resolution of `requirements` for `target`, constrained by `pins`."""
    texts = [os.path.expandvars(text) for text in requirements.texts]
    return xxh3_128(ascii((os.getcwd(), texts, target, pins)).encode()).hexdigest()


def compute_archive_key(resolution: Resolution, target: Target) -> str:
    key = xxh3_128(repr((FORMAT_VERSION, target.options, target.variables)).encode())
    key.update(target.interpreter.SerializeToString(deterministic=True))
    key.update(resolution.lock_text.encode())
    for root in (path for package in resolution.packages for path in package.local_paths):
        for path in _list_source_files(root):
            # A file that cannot be read is not in the package either.
            with contextlib.suppress(OSError), open(path, "rb", buffering=0) as file:
                key.update(os.fsencode(f"{path}\0") + content_cache.hash_file(file))
    return key.hexdigest()


def _list_source_files(root: str) -> Iterator[str]:
    """Yield the file `root`, or the regular files in the source directory `root`, in order."""
    if os.path.isfile(root):
        yield root
    visited = {os.path.realpath(root)}
    for directory, subdirectories, names in os.walk(root, followlinks=True):
        candidates, subdirectories[:] = sorted(subdirectories), []
        for name in candidates:
            path = os.path.realpath(os.path.join(directory, name))
            if not (
                path in visited
                or re.fullmatch(GENERATED_DIRECTORIES, name)
                or (directory == root and name in GENERATED_TOP_LEVEL_DIRECTORIES)
                or os.path.exists(f"{path}/pyvenv.cfg")
            ):
                visited.add(path)
                subdirectories.append(name)
        yield from filter(os.path.isfile, (os.path.join(directory, n) for n in sorted(names)))


class ArchiveCache:
    """The files in `$XDG_CACHE_HOME/howdah/environments`. Several clients may share it."""

    def __init__(self) -> None:
        home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
        self._directory = Path(home, "howdah", "environments").absolute()
        atomic_files.make_directory(self._directory)

    def find_file(self, name: str) -> Path | None:
        """Return the file `name`, if there is one, and record its use."""
        try:
            os.utime(path := self._directory / name)
        except FileNotFoundError:
            return None
        return path

    def add_file(self, name: str, write_content: Callable[[IO[bytes]], object]) -> Path:
        """Store what `write_content` writes as the file `name`, and evict others."""
        descriptor, temp_path = tempfile.mkstemp(".new", dir=self._directory)
        try:
            with open(descriptor, "wb") as file:
                write_content(file)
                file.flush()
                atomic_files.sync_before_rename(descriptor)
            os.replace(temp_path, path := self._directory / name)
        finally:
            Path(temp_path).unlink(missing_ok=True)
        self._evict_files()
        return path

    def _evict_files(self) -> None:
        entries = []
        for path in self._directory.iterdir():
            with contextlib.suppress(FileNotFoundError):
                if stat.S_ISREG((status := path.lstat()).st_mode):
                    age_seconds = time.time() - status.st_mtime
                    entries.append(content_cache.Entry(str(path), status.st_size, age_seconds))
        capacity = shutil.disk_usage(self._directory).total
        for name in content_cache.select_evictions(entries, capacity, GRACE_SECONDS):
            Path(name).unlink(missing_ok=True)
