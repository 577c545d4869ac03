"""A user's uploaded cache files, kept on the cluster so that later jobs need not upload them.

Each is named DIGEST-BLOCKS: the hash of its content, and the hash of its block ids.
Blocks are immutable, so a file whose blocks no longer match its name was modified, and is not used.
Its mtime is the time of its last use. A job pins the blocks, so removing a file never harms a job.

Nothing on the client remembers a digest. Timestamps can miss an edit, such as one through mmap,
and hashing a file takes a small fraction of the time of uploading it.
"""

import contextlib
import os
import time
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

from xxhash import xxh3_64_hexdigest

from ....common import paths
from ....common.conf import keys
from ....common.errors import HowdahError
from ....common.storage import content_cache
from ....protos.generated.admin_pb2 import FsckEntry, FsckRequest
from ....protos.generated.admin_pb2_grpc import StorageAdminStub
from ....protos.generated.files_pb2 import Block
from ...fs.base import Attributes, FileWriter

if TYPE_CHECKING:
    from ...fs.hdfs.filesystem import DistributedFileSystem

DIRECTORY_NAME = ".howdah-cache"
GRACE_SECONDS = 60  # A file used this recently may belong to a submission that is not pinned yet.


class UploadCache:
    """The cache of the user of `files`, as one submission sees it."""

    def __init__(self, files: "DistributedFileSystem") -> None:
        self._files = files
        self._directory = choose_directory(files)
        self._used_paths: set[str] = set()
        self._paths_by_digest = {
            entry.entry.name.partition("-")[0]: entry.path
            for entry in self._list_files()
            if _is_intact(entry)
        }

    def find_file(self, digest: bytes) -> str | None:
        """Return the path of the content with `digest`, if it is cached, and record its use."""
        path = self._paths_by_digest.get(digest.hex())
        if not path or not self._touch_files([path]):
            return None
        self._used_paths.add(path)
        return path

    def upload_file(
        self, size_bytes: int, write_content: Callable[[FileWriter], bytes]
    ) -> tuple[str, bytes]:
        """Store what `write_content` writes, and return its path and the digest that it returns.

        Other files are evicted first, to make space for about `size_bytes`.
        """
        self._files.mkdir(self._directory, parents=True, attributes=Attributes(mode=0o700))
        self._evict_files(size_bytes)
        temp_path = paths.join(self._directory, f"{os.urandom(8).hex()}.new")
        with self._files.create(temp_path) as writer:
            digest = write_content(writer)
        name = f"{digest.hex()}-{_hash_block_ids(self._files.blocks(temp_path).blocks)}"
        self._files.rename(temp_path, path := paths.join(self._directory, name), overwrite=True)
        self._paths_by_digest[digest.hex()] = path
        self._used_paths.add(path)
        return path, digest

    def renew_files(self) -> bool:
        """Restart the grace period of this submission's files. Return False if one was evicted."""
        self._evict_files()
        return self._touch_files(self._used_paths)

    def _evict_files(self, reserved_bytes: int = 0) -> None:
        """Remove the files that are past the limits, leaving `reserved_bytes` of them unused."""
        with contextlib.suppress(OSError, HowdahError):  # It must not fail a submission.
            now = time.time()
            entries = [content_cache.Entry("", reserved_bytes, 0)]
            for status in self._files.listdir(self._directory):
                age_seconds = 0 if status.path in self._used_paths else now - status.mtime_ms / 1000
                entries.append(content_cache.Entry(status.path, status.length, age_seconds))
            replication = self._files.properties.get_int(keys.REPLICATION)
            capacity = self._files.usage().capacity // replication
            evicted = content_cache.select_evictions(entries, capacity, GRACE_SECONDS)
            self._files.remove_each([*filter(None, evicted)])

    def _touch_files(self, file_paths: Iterable[str]) -> bool:
        attributes = Attributes(mtime_ms=time.time_ns() // 10**6)
        return not self._files.set_attributes_each(dict.fromkeys(file_paths, attributes))

    def _list_files(self) -> list[FsckEntry]:
        """Return the cached files, with the replicas of their blocks that are valid."""
        master = self._files.master
        request = FsckRequest(user=self._files.user, path=self._directory)
        check_files = StorageAdminStub(master.channel).CheckFiles
        try:
            pages = master.call_rpc(lambda: [*check_files(request)])
        except FileNotFoundError:
            return []
        return [entry for page in pages for entry in page.entries if not entry.entry.is_dir]


def choose_directory(files: "DistributedFileSystem") -> str:
    """Return a directory in /tmp, or in the user's home if the user cannot have that one."""
    path = f"/tmp/{DIRECTORY_NAME}-{files.user}"
    with contextlib.suppress(OSError):
        if status := files.find(path):
            if status.is_dir and status.owner == files.user:
                return path
        elif files.stat("/tmp").is_dir and files.has_access("/tmp", os.W_OK | os.X_OK):
            return path
    return paths.join(files.home, DIRECTORY_NAME)


def _is_intact(entry: FsckEntry) -> bool:
    blocks = [checked.block for checked in entry.blocks]
    is_unmodified = entry.entry.name.partition("-")[2] == _hash_block_ids(blocks)
    return is_unmodified and all(block.replicas for block in blocks)


def _hash_block_ids(blocks: Iterable[Block]) -> str:
    return xxh3_64_hexdigest(b"".join(block.id for block in blocks))
