"""The cluster's file system."""

import copy
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Self

from ....common import paths
from ....common.cluster.discovery import Cluster
from ....common.conf.keys import MAX_REPLICATION
from ....common.conf.properties import Properties
from ....protos.generated import namenode_pb2 as pb
from ....protos.generated.files_pb2 import Manifest, PinnedFile
from ..base import (
    DEFAULT_ATTRIBUTES,
    Attributes,
    ContentSummary,
    FileStatus,
    FileSystem,
    FileWriter,
    SmallFile,
    Usage,
)
from .input_stream import HdfsInputStream
from .namenode_client import (
    NameNodeClient,
    make_attributes_message,
    make_creation_attributes,
    require_valid_path,
)

if TYPE_CHECKING:
    from .checksums import Checksum
    from .editor import FileEditor

STAGING_DIRECTORY = "/.staging"
MAX_PATHS_PER_CALL = 10_000
PAGE_FILES = 1000


class BatchOpener:
    """Opens `file_paths` without two NameNode calls for each file.

    It locates PAGE_FILES files at a time, under one lease. Its readers are valid until it exits.
    """

    def __init__(
        self,
        client: NameNodeClient,
        user: str,
        file_paths: Sequence[str],
        open_one: Callable[[str], HdfsInputStream],
    ) -> None:
        self._client = client
        self._user = user
        self._file_paths = file_paths
        self._open_one = open_one
        self._pending_indexes = {name: index for index, name in enumerate(file_paths)}
        self._located: dict[str, PinnedFile] = {}
        self._lease = client.leases.create_lease()
        self._lock = threading.Lock()

    def __call__(self, path: str) -> HdfsInputStream:
        with self._lock:
            if path in self._pending_indexes:
                self._locate_page(self._pending_indexes[path])
            file = self._located.pop(path, None)
        return HdfsInputStream(self._client, file) if file else self._open_one(path)

    def _locate_page(self, index: int) -> None:
        """Locate and pin the page of files that contains `index`."""
        start = index - index % PAGE_FILES
        page = self._file_paths[start : start + PAGE_FILES]
        for name in page:
            self._pending_indexes.pop(name, None)
        # One invalid path fails the page. Its files are then opened one by one.
        with suppress(FileNotFoundError, NotADirectoryError, IsADirectoryError, PermissionError):
            files = self._client.locate_files(self._user, page, lease_id=self._lease.id).files
            self._located.update(zip(page, files, strict=True))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._lease.release()


class DistributedFileSystem(FileSystem):
    """The cluster's file system, accessed as `user`. It is thread-safe.

    Each mutation is one atomic namespace edit, and the `_each` methods send many edits in one call.
    """

    scheme = "hdfs"
    max_replication = MAX_REPLICATION
    supports_batch_create = True

    def __init__(
        self, cluster: Cluster, properties: Properties, user: str, *, auto_start: bool
    ) -> None:
        self.uri = cluster.uri
        self.user = user
        self.properties = properties
        self._client = NameNodeClient(cluster, properties, auto_start=auto_start)
        self._call = self._client.call_rpc
        self.master = self._client.master
        self.stub = self._client.stub

    @property
    def home(self) -> str:
        return paths.get_user_home(self.user)

    def as_user(self, user: str) -> Self:
        """Return a view for another user, which shares this one's channels."""
        view = copy.copy(self)
        view.user = user
        return view

    def close(self) -> None:
        """Close this file system and all its views. Open writers are abandoned."""
        self._client.close()

    def stat(self, path: str) -> FileStatus:
        return _make_status(path, self._call(self.stub.GetFileInfo, self._make_path_request(path)))

    def listdir(self, path: str, start_after: str = "") -> Iterator[FileStatus]:
        request = pb.ListRequest(user=self.user, path=require_valid_path(path), after=start_after)
        while True:
            page = self._call(self.stub.GetListing, request)
            for entry in page.entries:
                yield _make_status(paths.join(path, entry.name), entry)
            if not page.has_more:
                return
            request.after = page.entries[-1].name

    def count_entries(self, path: str) -> int:
        request = pb.ListRequest(user=self.user, path=require_valid_path(path), limit=1, count=True)
        page = self._call(self.stub.GetListing, request)
        return len(page.entries) + page.remaining

    def summarize(self, path: str) -> ContentSummary:
        summary = self._call(self.stub.GetContentSummary, self._make_path_request(path))
        return ContentSummary(
            summary.directories, summary.files, summary.length, summary.replicated_length
        )

    def has_access(self, path: str, mode: int) -> bool:
        try:
            self._check_access(path, mode)
        except PermissionError:
            return False
        return True

    def check_writable(self, directory: str) -> None:
        self._check_access(directory, os.W_OK)

    def check_removable(self, directory: str) -> None:
        edit = pb.Edit(path=require_valid_path(directory), remove=pb.Remove(recursive=True))
        self._client.apply_edits(self.user, [edit], dry_run=True)

    def _check_access(self, path: str, mode: int) -> None:
        self._call(self.stub.GetFileInfo, pb.PathRequest(user=self.user, path=path, access=mode))

    def check_path(self, path: str) -> None:
        paths.check_path(path)

    def get_stored_uri(self, path: str) -> str:
        """Omit the authority, because a daemon may know the NameNode by another host name."""
        return f"hdfs://{path}"

    def usage(self, path: str = "/") -> Usage:
        usage = self._call(self.stub.Describe, pb.DescribeRequest(user=self.user)).usage
        return Usage(usage.capacity, usage.used, usage.available)

    def mkdir(
        self, path: str, *, parents: bool = False, attributes: Attributes = DEFAULT_ATTRIBUTES
    ) -> None:
        self._apply_edit(self._make_mkdir_edit(path, parents, attributes))

    def remove(self, path: str, *, recursive: bool = False) -> None:
        self._apply_edit(
            pb.Edit(path=require_valid_path(path), remove=pb.Remove(recursive=recursive))
        )

    def rename(self, source: str, target: str, *, overwrite: bool = False) -> None:
        rename = pb.Rename(target=require_valid_path(target), overwrite=overwrite)
        self._apply_edit(pb.Edit(path=require_valid_path(source), rename=rename))

    def set_attributes(self, path: str, attributes: Attributes) -> None:
        self._apply_edit(
            pb.Edit(
                path=require_valid_path(path), set_attributes=make_attributes_message(attributes)
            )
        )

    def mkdir_each(
        self, directories: Iterable[str], *, parents: bool = False
    ) -> dict[str, OSError]:
        """Create `directories` in batches, and return the errors by path."""
        edits = [self._make_mkdir_edit(path, parents, DEFAULT_ATTRIBUTES) for path in directories]
        return self._client.apply_each_edit(self.user, edits)

    def remove_each(self, paths: Iterable[str], *, recursive: bool = False) -> dict[str, OSError]:
        remove = pb.Remove(recursive=recursive)
        edits = [pb.Edit(path=require_valid_path(path), remove=remove) for path in paths]
        return self._client.apply_each_edit(self.user, edits)

    def set_attributes_each(self, by_path: Mapping[str, Attributes]) -> dict[str, OSError]:
        edits = [
            pb.Edit(
                path=require_valid_path(path), set_attributes=make_attributes_message(attributes)
            )
            for path, attributes in by_path.items()
        ]
        return self._client.apply_each_edit(self.user, edits)

    def blocks(self, path: str) -> PinnedFile:
        """Return the current block locations of the file `path`, without pinning them."""
        return self._client.locate_files(self.user, [path]).files[0]

    def open(self, path: str) -> HdfsInputStream:
        lease = self._client.leases.create_lease()
        file = self._client.locate_files(self.user, [path], lease_id=lease.id).files[0]
        return HdfsInputStream(self._client, file, lease)

    def create_batch_opener(self, file_paths: Sequence[str]) -> BatchOpener:
        """Return a faster `open` for these files, to be used in a `with` block."""
        return BatchOpener(self._client, self.user, file_paths, self.open)

    def open_pinned(self, file: PinnedFile) -> HdfsInputStream:
        return HdfsInputStream(self._client, file)

    def verify_pinned(self, file: PinnedFile) -> None:
        """Do nothing: blocks are immutable, and every read verifies their checksums."""

    def checksum(self, path: str, composite: bool = False) -> "Checksum":
        from . import checksums  # Its hashlib is slow to import.

        with self.open(path) as reader:
            if composite and reader.size:  # Hadoop gives an empty file the other kind.
                return checksums.compute_composite_crc(reader)
            return checksums.compute_md5_of_md5s(reader, reader.size, reader.block_size)

    def create(
        self,
        path: str,
        *,
        overwrite: bool = False,
        parents: bool = False,
        attributes: Attributes = DEFAULT_ATTRIBUTES,
    ) -> FileWriter:
        # Only one attempt writes to a staging directory, so a dry run would find no conflict.
        validate_first = not path.startswith(STAGING_DIRECTORY + "/")
        return self._editor.create(path, overwrite, parents, attributes, validate_first)

    def create_small_files(
        self, files: Sequence[SmallFile], *, overwrite: bool = False
    ) -> dict[str, OSError]:
        """Store up to 10,000 files of under 1 MiB in three calls. Return the errors, by path."""
        return self._editor.create_small_files(files, overwrite)

    def append(self, path: str) -> FileWriter:
        return self._editor.append(path)

    def truncate(self, path: str, length: int) -> None:
        self._editor.truncate(path, length)

    def pin_files(self, job_id: str, statuses: Iterable[FileStatus]) -> list[PinnedFile]:
        """Lease `job_id`, and keep the content of `statuses` readable until it is released."""
        file_paths = [status.path for status in statuses]
        pinned: list[PinnedFile] = []
        for start in range(0, len(file_paths) or 1, MAX_PATHS_PER_CALL):
            batch = file_paths[start : start + MAX_PATHS_PER_CALL]
            pinned += self._client.locate_files(self.user, batch, job_id=job_id).files
        return pinned

    def create_staged_files(self, files: Sequence[SmallFile]) -> None:
        directories = [  # /.staging/JOB/ATTEMPT itself exists implicitly.
            parent
            for parent in dict.fromkeys(paths.get_parent(file.path) for file in files)
            if paths.get_parent(paths.get_parent(parent)) != STAGING_DIRECTORY
        ]
        errors = self.mkdir_each(directories, parents=True) or self.create_small_files(files)
        for error in errors.values():
            raise error

    def count_staged_files(self, directory: str) -> int:
        return self.summarize(directory).files

    def get_staging_path(self, job_id: str, attempt_id: str) -> str:
        """Return the directory of `attempt_id`, which exists while `job_id` is leased."""
        return f"{STAGING_DIRECTORY}/{job_id}/{attempt_id}"

    def commit_job(
        self,
        job_id: str,
        output_path: str,
        attempt_ids: Iterable[str],
        success_marker: bool,
        manifests: Mapping[str, Manifest] | None = None,
        *,
        overwrite: bool = False,
        replaced_directories: Iterable[bytes] | None = None,
    ) -> None:
        """Move the files of `attempt_ids` to `output_path`, atomically and idempotently.

        It fails unless every file in `manifests`, which is keyed by attempt id, is intact.
        `overwrite` replaces the whole directory. `replaced_directories`, even if empty, selects
        the commit of -overwritePartitions.
        """
        request = pb.CommitJobRequest(
            user=self.user,
            job_id=job_id,
            output_path=require_valid_path(output_path),
            attempt_ids=attempt_ids,
            success_marker=success_marker,
            manifests=manifests,
            overwrite=overwrite,
            overwrite_partitions=replaced_directories is not None,
            replaced_directories=replaced_directories,
            jobtracker_epoch=self._client.jobtracker_epoch,
        )
        self._call(self.stub.CommitJob, request)

    def release_job(self, job_id: str) -> None:
        request = pb.LeaseIds(ids=[job_id], jobtracker_epoch=self._client.jobtracker_epoch)
        self._call(self.stub.ReleaseLeases, request)

    def set_jobtracker_epoch(self, epoch: int) -> None:
        """Send `epoch` with each later call that holds, commits or releases a job, in any view."""
        self._client.jobtracker_epoch = epoch

    def register_jobtracker_epoch(self) -> None:
        """Make the NameNode reject those calls from now on if they have a lower epoch."""
        request = pb.LeaseIds(jobtracker_epoch=self._client.jobtracker_epoch)
        self._call(self.stub.ReleaseLeases, request)

    def list_leased_jobs(self) -> list[str]:
        return list(self._call(self.stub.ListLeasedJobs, pb.Empty()).ids)

    @property
    def _editor(self) -> "FileEditor":
        from .editor import FileEditor  # Most commands write no file.

        return FileEditor(self._client, self.user, self.properties)

    def _make_mkdir_edit(self, path: str, parents: bool, attributes: Attributes) -> pb.Edit:
        message = make_creation_attributes(attributes, 0o777, self.properties)
        directory = pb.MakeDirectory(parents=parents, attributes=message)
        return pb.Edit(path=require_valid_path(path), make_directory=directory)

    def _make_path_request(self, path: str) -> pb.PathRequest:
        return pb.PathRequest(user=self.user, path=require_valid_path(path))

    def _apply_edit(self, edit: pb.Edit) -> None:
        self._client.apply_edits(self.user, [edit])


def _make_status(path: str, entry: pb.INodeStatus) -> FileStatus:
    return FileStatus(
        path,
        entry.is_dir,
        entry.length,
        entry.replication,
        entry.block_size,
        entry.mode,
        entry.owner,
        entry.group,
        entry.mtime_ms,
        entry.atime_ms,
    )
