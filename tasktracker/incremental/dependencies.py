"""What a split's output depends on that the JobTracker cannot put in its key."""

import os
import posixpath
import re
import shutil
import stat
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from weakref import WeakKeyDictionary

from ... import __version__
from ...common.map_dependencies import SCRIPT_SUFFIXES, MapSource, hash_values, split_words
from ...protos.generated.job_pb2 import JobSpec
from ...protos.generated.shuffle_pb2 import CachedSplit
from ...protos.generated.task_pb2 import FileRange, Split
from ..local_storage import map_output_store
from ..streaming.executable import INTERPRETERS_BY_SUFFIX
from ..streaming.working_directory import BACKDATE_SECONDS
from ..task.context import JobContext
from .local_modules import list_local_modules

FORMAT_VERSION = 1  # Increase it when the same input and settings give a different entry.
MAX_PROGRAM_WORDS = 200
COARSE_TIMESTAMP_SECONDS = 2  # FAT's resolution.


class WorkerDependencies:
    """The version of Howdah, and the variables and programs that the maps of `job` get here."""

    def __init__(self, job: JobContext) -> None:
        self.source = MapSource(job.spec, job.spec.incremental.reducer_script)
        self._values: list[bytes | str | int] = [
            *(FORMAT_VERSION, map_output_store.VERSION, __version__),
            *self.source.select_variables(job.inherited_variables),
        ]
        programs = set(_list_program_paths(job))
        self._paths = sorted({*programs, *_list_module_paths(job, programs)})

    def compute_digest(self) -> bytes:
        """Return a hash of the dependencies, with the programs as they are now."""
        return hash_values([*self._values, *map(_describe_local_file, self._paths)])


_dependencies_by_job: WeakKeyDictionary[JobContext, WorkerDependencies] = WeakKeyDictionary()


def get_worker_dependencies(job: JobContext) -> WorkerDependencies:
    if job not in _dependencies_by_job:
        _dependencies_by_job[job] = WorkerDependencies(job)
    return _dependencies_by_job[job]


def _list_program_paths(job: JobContext) -> Iterator[bytes]:
    """Yield the worker's files that the mapper's and the combiner's commands name.

    Within an argument, only programs and scripts count: `>> /var/log/a` names no dependency.
    """
    for role in ("mapper", "combiner"):
        if not (argv := getattr(job.spec, role).command.argv):
            continue
        search_path = os.fsdecode(job.environment.merge_variables(role, {})[b"PATH"])
        values = (re.sub(rb"^--?[\w-]+=", b"", argument) for argument in argv)
        yield from (value for value in values if value.startswith(b"/"))
        words = split_words(argv)
        words = list(dict.fromkeys([*words, *_list_interpreters(job.spec, words)]))
        for word in words[:MAX_PROGRAM_WORDS]:
            if word.startswith(b"/") and word.lower().endswith(SCRIPT_SUFFIXES):
                yield word
            elif path := shutil.which(b"python3" if word == b"python" else word, path=search_path):
                # Our own commands are links in a directory that each start of the daemon recreates.
                yield os.path.realpath(path)


def _list_module_paths(job: JobContext, programs: set[bytes]) -> list[bytes]:
    """Return the worker's modules that the scripts among `programs` and the shipped ones import."""
    search_path = [
        directory
        for role in ("mapper", "combiner")
        if getattr(job.spec, role).HasField("command")
        for directory in job.environment.merge_variables(role, {})
        .get(b"PYTHONPATH", b"")
        .split(b":")
        if directory.startswith(b"/")
    ]
    texts = [
        file.content
        for file in job.spec.files
        if file.name != job.spec.incremental.reducer_script
        and _is_script(file.name.encode(), file.content)
    ]
    scripts = [path for path in sorted(programs) if _is_script(path, b"")]
    return list_local_modules(scripts, texts, search_path)


def _is_script(name: bytes, content: bytes) -> bool:
    return name.lower().endswith(SCRIPT_SUFFIXES) or content.startswith(b"#!")


def _list_interpreters(spec: JobSpec, words: list[bytes]) -> Iterator[bytes]:
    """Yield the words of the #! line, or the default interpreter, of each script in `words`."""
    for file in spec.files:
        if file.name.encode() in map(posixpath.normpath, words):
            if line := re.match(rb"\W{0,8}#!([^\0\r\n]*)", file.content):
                yield from line[1].split()
            elif argv := INTERPRETERS_BY_SUFFIX.get(Path(file.name).suffix.lower()):
                yield argv[0].encode()


def _describe_local_file(path: bytes) -> bytes:
    with suppress(OSError):
        if stat.S_ISREG((status := os.stat(path)).st_mode):
            return b"%b %d %d %d" % (path, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    return b""


class ScriptMonitor:
    """Detects whether a mapper or a combiner reads the reducer's script, the shipped file `name`.

    Each working directory has its own copy of a small file, whose access time shows a read by any
    means: an import, a subprocess or a glob. Where the file system keeps no access times, the
    script counts as read unless `source` is complete and does not refer to it.
    """

    def __init__(self, name: str, source: MapSource) -> None:
        self._name, self._source = name, source
        self._descriptors: dict[Path, int] = {}  # By working directory.
        self._was_read = False

    def watch_directory(self, directory: Path) -> None:
        """Start to monitor the script in the new working `directory`."""
        if not self._name:
            return
        if (previous := self._descriptors.pop(directory, None)) is not None:
            self._was_read |= _has_new_access_time(previous)
            os.close(previous)
        descriptor = os.open(directory / self._name, os.O_RDONLY)
        if os.fstat(descriptor).st_nlink == 1 and _reset_access_time(descriptor):
            self._descriptors[directory] = descriptor
        else:
            os.close(descriptor)
            self._was_read |= self._may_be_read()

    def was_read(self) -> bool:
        """Return whether any command of the attempt may have read the script so far."""
        return self._was_read or any(map(_has_new_access_time, self._descriptors.values()))

    def close(self) -> None:
        while self._descriptors:
            os.close(self._descriptors.popitem()[1])

    def _may_be_read(self) -> bool:
        stem = Path(self._name).stem.encode()
        return not self._source.is_complete or self._source.contains_text(stem)


def _reset_access_time(descriptor: int) -> bool:
    """Mark the file `descriptor` as unread. Return whether a read would change that mark."""
    times = (time.time() - BACKDATE_SECONDS,) * 2
    os.utime(descriptor, times)
    os.pread(descriptor, 1, 0)
    is_tracked = _has_new_access_time(descriptor)
    os.utime(descriptor, times)
    return is_tracked


def _has_new_access_time(descriptor: int) -> bool:
    status = os.fstat(descriptor)
    return status.st_atime_ns != status.st_mtime_ns


def has_reliable_version(split: Split) -> bool:
    """Return whether a later change to a local file of `split` would change its timestamps."""
    return not any(
        (ctime_ns := file_range.file.ctime_ns) % 10**9 == 0
        and abs(time.time() - ctime_ns / 10**9) <= COARSE_TIMESTAMP_SECONDS
        for file_range in split.ranges
    )


def build_read_extents(
    split: Split, read_ends: Mapping[tuple[str, int], int]
) -> Iterator[CachedSplit.ReadExtent]:
    """Yield how far each range of `split` was read, from `read_ends` by URI and start."""
    for file_range in split.ranges:
        end = max(
            read_ends.get((file_range.file.uri, file_range.start), 0),
            file_range.start + file_range.length,
        )
        yield CachedSplit.ReadExtent(end=end, digest=_hash_following_blocks(file_range, end))


def matches_read_extents(split: Split, metadata: CachedSplit) -> bool:
    """Return whether what was read past each range of `split` is the same as in `metadata`."""
    return all(
        _hash_following_blocks(file_range, extent.end) == extent.digest
        for file_range, extent in zip(split.ranges, metadata.read_extents, strict=True)
    )


def _hash_following_blocks(file_range: FileRange, read_end: int) -> bytes:
    """Hash the blocks between the end of `file_range` and `read_end`, and any end of file there."""
    file, range_end = file_range.file, file_range.start + file_range.length
    values: list[bytes | int] = [read_end >= file.length]
    offset = file.first_block_offset
    for block in file.blocks:
        if offset >= read_end:
            break
        offset += block.length
        if offset > range_end:
            values += (block.id, block.length)
    return hash_values(values)
