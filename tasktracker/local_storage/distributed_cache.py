"""Large files, archives and Python environments, stored once per worker by their content's hash.

KEY/lock            held while the entry changes; its mtime is the time of the last use
KEY/N/content       a copy: the file, or the directory of the archive or the environment
KEY/N/manifest      the copy's metadata and checksum, written once the copy is complete
KEY/N/verified      the checksum has matched since the TaskTracker started. See `_verify_checksum`
KEY/digest          in an alias entry, which is keyed by block ids: the hash of those blocks

An environment links to an interpreter, so its entry is KEY.INTERPRETER.

A copy that a task has modified is not used again. Nor is it repaired, since running tasks may be
reading it: the next copy is made beside it. Nothing is synced, so a power failure may corrupt a
copy without changing its metadata. Its first use after a restart therefore verifies the checksum.
"""

import fcntl
import json
import os
import shutil
import stat
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from xxhash import xxh3_128

from ...common.rpc.channel import CHUNK_BYTES
from ...common.storage import content_cache
from ...common.storage.trees import remove_tree
from ...protos.generated.job_pb2 import CacheFile
from .archives import is_zip

ENVIRONMENT_KIND = "python"
MAX_RECORDED_JOBS = 100
DIGEST_BYTES = 16
CONTENT, MANIFEST, VERIFIED, LOCK, DIGEST = "content", "manifest", "verified", "lock", "digest"

Metadata = dict[str, list[int]]  # Mode, size, mtime and ctime, by path relative to the copy.


class Manifest(NamedTuple):
    """The state of a copy when it was created."""

    metadata: Metadata
    checksum: str


def get_entry_key(file: CacheFile) -> str:
    """Return the entry's name. A stored file without a digest has the key of an alias entry."""
    if file.HasField("stored") and not file.digest:
        block_ids = b"".join(block.id for block in file.stored.blocks)  # Blocks are immutable.
        version = (file.stored.uri + file.stored.etag).encode() if file.stored.etag else block_ids
        return f"alias-{xxh3_128(version).hexdigest()}"
    kind = ("zip" if is_zip(file.source_name) else "tar") if file.extract else "file"
    if file.HasField("python"):
        kind = ENVIRONMENT_KIND
    return f"{kind}-{(file.digest or xxh3_128(file.content).digest()).hex()}"


def get_keys(cache: Path, file: CacheFile) -> set[str]:
    """Return the keys of the entries that a job which ships `file` uses."""
    key = get_entry_key(file)
    if digest := _read_digest(cache / key):
        return {key, get_entry_key(copy_with_digest(file, digest))}
    return {key}


def copy_with_digest(file: CacheFile, digest: bytes) -> CacheFile:
    result = CacheFile()
    result.CopyFrom(file)
    result.digest = digest
    return result


def resolve_digest(cache: Path, file: CacheFile, compute_digest: Callable[[], bytes]) -> bytes:
    """Return the content hash of a stored `file`. `compute_digest` runs once for its blocks."""
    entry = cache / get_entry_key(file)
    with _lock_entry(entry):
        if not (digest := _read_digest(entry)):
            digest = compute_digest()
            (entry / DIGEST).write_text(digest.hex())  # Zeros from a power failure do not parse.
        return digest


def get_or_create(
    cache: Path,
    file: CacheFile,
    create_content: Callable[[Path], None],
    *,
    job_id: str = "",
    variant: str = "",
) -> Path:
    """Return the cached file or directory for `job_id`. `create_content` runs if none is valid.

    `variant` names whatever the content depends on besides `file`.
    """
    entry = cache / f"{get_entry_key(file)}.{variant}".removesuffix(".")
    with _lock_entry(entry):
        copies = _list_copies(entry)
        if copies and is_unmodified(copies[-1] / CONTENT) and _verify_checksum(copies[-1], job_id):
            return copies[-1] / CONTENT
        copy = entry / str(int(copies[-1].name) + 1 if copies else 0)
        copy.mkdir()
        try:
            create_content(copy / CONTENT)
            _finalize_copy(copy, job_id)
        except BaseException:
            remove_tree(copy)
            raise
        return copy / CONTENT


def is_unmodified(content: Path) -> bool:
    """Compare the metadata of `content`, a result of `get_or_create`, with its manifest."""
    with suppress(OSError):
        if manifest := _read_manifest(content.parent):
            expected = manifest.metadata
            return _collect_metadata(content.parent, expected.__contains__) == expected
    return False


def require_verification(cache: Path) -> None:
    """Make the next use of each copy verify its checksum."""
    for marker in cache.glob(f"*/*/{VERIFIED}"):
        remove_tree(marker)


def evict_entries(cache: Path, list_keys_in_use: Callable[[], set[str]]) -> None:
    """Remove replaced copies, and entries that are old or least recently used past the limit.

    A plain file that jobs have used is verified now, so that the next job need not wait for that.
    """
    used_at = {lock.parent: lock.stat().st_mtime for lock in cache.glob(f"*/{LOCK}")}
    if not used_at:
        return
    limit_bytes = content_cache.compute_limit_bytes(shutil.disk_usage(cache).total)
    kept_bytes = 0
    for entry in sorted(used_at, key=used_at.__getitem__, reverse=True):
        with suppress(BlockingIOError), open(entry / LOCK, "rb") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)  # A locked entry is in use.
            copies = _list_copies(entry)
            manifest = _read_manifest(copies[-1]) if copies else None
            size = sum(row[1] for row in manifest.metadata.values()) if manifest else 0
            is_stale = (
                (bool(copies) and not manifest)
                or kept_bytes + size > limit_bytes
                or time.time() - used_at[entry] > content_cache.MAX_AGE_SECONDS
            )
            # The lock file goes last: until then, it keeps runners out of the entry.
            obsolete = [*copies, entry] if is_stale else copies[:-1]
            is_plain_file = bool(copies) and (copies[-1] / CONTENT).is_file()
            is_verifiable = is_plain_file and not is_stale and (copies[-1] / VERIFIED).exists()
            if (obsolete or is_verifiable) and entry.stem not in list_keys_in_use():
                for directory in obsolete:
                    remove_tree(directory)
                if is_verifiable:
                    _verify_checksum(copies[-1], job_id="")
            kept_bytes += size if entry.exists() else 0


@contextmanager
def _lock_entry(entry: Path) -> Iterator[None]:
    """Create `entry` if necessary, hold its lock, and record the time of use."""
    while True:
        entry.mkdir(parents=True, exist_ok=True)
        try:
            descriptor = os.open(entry / LOCK, os.O_WRONLY | os.O_CREAT, 0o600)
        except FileNotFoundError:
            continue  # Evicted since the mkdir.
        with open(descriptor, "wb") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if os.fstat(descriptor).st_nlink:  # Otherwise evicted during the wait.
                os.utime(descriptor)
                yield
                return


def _list_copies(entry: Path) -> list[Path]:
    return sorted(entry.glob("[0-9]*"), key=lambda copy: int(copy.name))


def _finalize_copy(copy: Path, job_id: str) -> None:
    """Make the files in `copy` read-only, and write its manifest. `job_id` is its first user."""
    # An archive's bytecode may be outdated, and then Python replaces it. An environment's is not.
    is_environment = copy.parent.name.startswith(ENVIRONMENT_KIND)
    for name, (mode, *_) in _collect_metadata(copy, lambda _: is_environment).items():
        if stat.S_ISREG(mode):
            (copy / name).chmod(0o555)
    metadata = _collect_metadata(copy, lambda _: is_environment)
    (copy / MANIFEST).write_text(json.dumps(Manifest(metadata, _compute_checksum(copy, metadata))))
    (copy / VERIFIED).write_text(f"{_read_plain_file_ctime(copy)} {job_id}")


def _verify_checksum(copy: Path, job_id: str) -> bool:
    """Return whether `copy` has its original content. It is read only if that is in doubt.

    A plain file's metadata lacks the ctime, so it misses a write that restores the mtime. The file
    `verified` therefore has the ctime at the last verification, and then the ids of the jobs that
    have accepted the copy. Any other job verifies it again if the ctime has changed.
    """
    with suppress(OSError):
        ctime_ns = str(_read_plain_file_ctime(copy))
        recorded_ctime_ns, *job_ids = _read_verification(copy) or [""]
        if job_id in job_ids:
            return True
        if recorded_ctime_ns != ctime_ns:
            manifest = _read_manifest(copy)
            if not manifest or _compute_checksum(copy, manifest.metadata) != manifest.checksum:
                (copy / MANIFEST).unlink()
                return False
        (copy / VERIFIED).write_text(" ".join([ctime_ns, *job_ids[-MAX_RECORDED_JOBS:], job_id]))
        return True
    return False


def _read_verification(copy: Path) -> list[str]:
    with suppress(FileNotFoundError):
        return (copy / VERIFIED).read_text(errors="replace").split()
    return []


def _read_plain_file_ctime(copy: Path) -> int:
    """Return the ctime of the content of `copy` in nanoseconds, or 0 if it is a directory."""
    status = os.lstat(copy / CONTENT)
    return status.st_ctime_ns if stat.S_ISREG(status.st_mode) else 0


def _compute_checksum(copy: Path, metadata: Metadata) -> str:
    checksum = xxh3_128()
    for name, (mode, *_) in sorted(metadata.items()):
        if stat.S_ISREG(mode):
            with open(copy / name, "rb", buffering=0) as file:
                while chunk := file.read(CHUNK_BYTES):
                    checksum.update(chunk)
    return checksum.hexdigest()


def _collect_metadata(copy: Path, is_tracked_bytecode: Callable[[str], bool]) -> Metadata:
    """Python writes to `__pycache__` implicitly, so a path there needs `is_tracked_bytecode`."""
    metadata: Metadata = {}
    pending = [CONTENT]
    while pending:
        name = pending.pop()
        if "/__pycache__/" in f"{name}/" and not is_tracked_bytecode(name):
            continue
        status = os.lstat(path := f"{copy}/{name}")
        if stat.S_ISDIR(status.st_mode):
            metadata[name] = [status.st_mode, 0, 0, 0]
            pending += (f"{name}/{child}" for child in os.listdir(path))
        else:
            # Tasks get hard links to a plain file, and each link changes its ctime.
            ctime_ns = 0 if name == CONTENT else status.st_ctime_ns
            metadata[name] = [status.st_mode, status.st_size, status.st_mtime_ns, ctime_ns]
    return metadata


def _read_manifest(copy: Path) -> Manifest | None:
    with suppress(OSError, ValueError):
        return Manifest(*json.loads((copy / MANIFEST).read_bytes()))
    return None


def _read_digest(entry: Path) -> bytes | None:
    with suppress(OSError, ValueError):
        if len(digest := bytes.fromhex((entry / DIGEST).read_text())) == DIGEST_BYTES:
            return digest
    return None
