"""The output committer for file://."""

import errno
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Self

from ...client.connection import Connection
from ...client.fs.local import LocalFileSystem
from ...common import paths
from ...common.errors import make_file_error
from ...common.manifests import (
    SUCCESS_MARKER,
    list_replaced_directories,
    scan_local_files,
    verify_file,
)
from ...common.storage import atomic_files
from ...common.storage.trees import remove_tree
from ...protos.generated.files_pb2 import Manifest
from ...protos.generated.job_pb2 import JobSpec, Output
from ...protos.generated.journal_pb2 import StoredPlan
from .committer import Manifests, OutputCommitter
from .fence import NO_FENCE, TermFence
from .ownership import SEALED_SUFFIX, StagingOwnership
from .replacement import OutputReplacement


class LocalOutputCommitter(OutputCommitter):
    """Commits with renames inside one file system, in three steps.

    1. Merge the successful attempts' directories into `STAGING/output`, and sync it.
    2. Rename STAGING to `STAGING.sealed`, which fences any attempt that is still running.
    3. Rename the merged directory to the output path. If the job overwrites, `replacement.py`
       does this step.

    With failover, `ownership.py` moves STAGING before step 1.
    """

    def __init__(
        self, staging: Path, path: Path, spec: JobSpec, fence: TermFence = NO_FENCE
    ) -> None:
        self._attempts_directory, self._path, self._fence = staging, path, fence
        self._ownership = StagingOwnership(staging, fence.epoch)
        self._staging = self._ownership.directory
        self._success_marker = spec.output.success_marker
        self._sealed = self._staging.with_name(self._staging.name + SEALED_SUFFIX)
        self._output = spec.output
        self._replacement = OutputReplacement(self._sealed / "output", path, fence)

    @classmethod
    def choose_staging_directory(cls, existing_directory: str, job_id: str) -> str:
        """Stage on the output's file system, where a failed job leaves no new parent behind."""
        return paths.join(existing_directory, f".howdah-{job_id}")

    @classmethod
    def from_plan(
        cls, connection: Connection, job_id: str, path: str, plan: StoredPlan, fence: TermFence
    ) -> Self:
        return cls(Path(plan.staging_directory), Path(path), plan.spec, fence)

    def get_staging_uri(self, attempt_id: str) -> str:
        return f"file://{self._attempts_directory / attempt_id}"

    def setup_job(self) -> None:
        self._fence.block_until_active()
        LocalFileSystem().mkdir(str(self._attempts_directory), parents=True)

    def commit_job(self, manifests: Manifests, *, is_retry: bool) -> None:
        self._fence.block_until_active()
        self._ownership.acquire_directory()
        if self._staging.exists() or not is_retry:
            self._merge_attempts(manifests, self._staging / "output", is_retry)
            LocalFileSystem().rename(str(self._staging), str(self._sealed))
        merged = self._sealed / "output"
        if self._output.mode != Output.CREATE:
            self._replace_output(manifests, merged)
            return
        # An interrupted commit may have moved some or all of the files to the output directory.
        published_lengths = dict(scan_local_files(self._path)) if is_retry else {}
        self._verify_output(manifests, published_lengths | dict(scan_local_files(merged)))
        if merged.exists():
            self._publish_output(merged)
        elif not self._path.is_dir():
            raise make_file_error(errno.ENOENT, str(self._staging))

    def would_replace_input(self, uris: Iterable[str], manifests: Manifests) -> bool:
        prefix = os.fsencode(paths.join(str(self._path), ""))
        directories = list_replaced_directories(manifests.values(), self._output)
        file_paths = {file.path for manifest in manifests.values() for file in manifest.files}
        for uri in uris:
            scheme, _, path = paths.split_uri(uri)
            if scheme == "file" and (real := os.fsencode(os.path.realpath(path))).startswith(
                prefix
            ):
                relative_path = real.removeprefix(prefix)
                if (
                    self._output.mode == Output.OVERWRITE
                    or relative_path in file_paths
                    or os.path.dirname(relative_path) in directories
                ):
                    return True
        return False

    def cleanup_job(self) -> None:
        self._fence.block_until_active()
        self._ownership.acquire_directory()
        self._replacement.undo_steps()  # If this fails, the old files must not be deleted below.
        if self._staging.exists():
            self._staging.rename(self._sealed)
        self._replacement.remove_old_entries()
        remove_tree(self._sealed)
        remove_tree(self._sealed, force=False)  # Raises the cause if anything remains.
        self._ownership.release_directory()

    def _merge_attempts(self, manifests: Manifests, merged: Path, is_retry: bool) -> None:
        """Verify the files of each attempt in `manifests`, move them into `merged`, and sync."""
        merged.mkdir(exist_ok=True)
        for attempt_id, manifest in manifests.items():
            self._fence.block_until_active()
            directory = self._staging / attempt_id
            lengths = dict(scan_local_files(directory))
            for file in manifest.files:
                if file.path in lengths or not is_retry:  # Otherwise it may be in `merged`.
                    verify_file(attempt_id, file, lengths)
            if directory.exists():  # A power failure may lose an empty directory.
                for source, target in _plan_merge(directory, merged):
                    os.replace(source, target)
        if self._success_marker:
            (merged / SUCCESS_MARKER).touch()
        _sync_tree(merged)  # Nothing has synced the side files yet.
        atomic_files.sync_path(self._staging)

    def _replace_output(self, manifests: Manifests, merged: Path) -> None:
        """Verify `merged`, and start or finish the replacement of the old output with it."""
        lengths = dict(scan_local_files(merged))
        replaces_partitions = self._output.mode == Output.OVERWRITE_PARTITIONS
        has_started = self._replacement.has_started
        if has_started and (replaces_partitions or not merged.exists()):
            lengths = dict(scan_local_files(self._path)) | lengths
        self._verify_output(manifests, lengths)
        if not has_started:
            LocalFileSystem().mkdir(str(self._path.parent), parents=True)
            self._replacement.plan_steps(
                list_replaced_directories(manifests.values(), self._output)
                if replaces_partitions
                else None
            )
        self._replacement.apply_steps()

    def _verify_output(self, manifests: Manifests, lengths: Mapping[bytes, int]) -> None:
        """Check `lengths`, by relative path, against the merged output of all attempts."""
        expected_files = {
            file.path: (attempt_id, file)
            for attempt_id, manifest in manifests.items()
            for file in manifest.files
        }
        if self._success_marker:
            marker = Manifest.File(path=SUCCESS_MARKER.encode())
            expected_files[marker.path] = ("the commit", marker)
        for attempt_id, file in expected_files.values():
            verify_file(attempt_id, file, lengths)

    def _publish_output(self, merged: Path) -> None:
        """Rename `merged` to the output path, or merge it into a directory that tasks made there.

        A merge is not atomic, so it moves the success marker last. It replaces no other file.
        """
        self._fence.block_until_active()
        LocalFileSystem().mkdir(str(self._path.parent), parents=True)
        if not self._path.exists():
            LocalFileSystem().rename(str(merged), str(self._path))
            return
        renames = _plan_merge(merged, self._path)
        for _, target in renames:
            if os.path.lexists(target) and os.path.basename(target) != SUCCESS_MARKER:
                raise make_file_error(errno.EEXIST, target)
        for source, target in renames:
            self._fence.block_until_active()
            os.replace(source, target)
        for directory in {str(self._path), *(os.path.dirname(target) for _, target in renames)}:
            atomic_files.sync_path(directory)


def _plan_merge(source_root: Path, target_root: Path) -> list[tuple[str, str]]:
    """Return the renames that merge `source_root` into `target_root`, the success marker's last."""
    marker = str(source_root / SUCCESS_MARKER)
    renames = []
    directory_pairs = [(str(source_root), str(target_root))]
    while directory_pairs:
        source_directory, target_directory = directory_pairs.pop()
        for name in os.listdir(source_directory):
            pair = os.path.join(source_directory, name), os.path.join(target_directory, name)
            if all(os.path.isdir(path) and not os.path.islink(path) for path in pair):
                directory_pairs.append(pair)
            else:
                renames.append(pair)
    return sorted(renames, key=lambda pair: pair[0] == marker)


def _sync_tree(root: Path) -> None:
    """Sync `root`, and every regular file and directory under it."""

    def list_children(entry: os.DirEntry[str]) -> Iterator[os.DirEntry[str]] | None:
        # The list closes the descriptor, of which there would otherwise be one per level.
        return iter(list(os.scandir(entry))) if entry.is_dir(follow_symlinks=False) else None

    entries = paths.walk_depth_first(list(os.scandir(root)), list_children)
    synced = (entry for entry in entries if entry.is_file() or entry.is_dir(follow_symlinks=False))
    atomic_files.sync_paths([str(root), *(entry.path for entry in synced)])
