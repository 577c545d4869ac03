"""Plans and executes copies of directory trees, for `hadoop distcp` and the file shell.

A plan is a list of `FileTransfer`s in which each directory precedes its entries. It is executed
in three steps: create the directories, copy all files with `copy_files`, and then set the
directories' attributes, because adding an entry changes a directory's modification time.
"""

import errno
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from typing import NamedTuple

from ...common import paths
from ...common.errors import UnreachableError, UsageError, make_file_error
from .base import DEFAULT_ATTRIBUTES, Attributes, FileStatus, FileSystem
from .copy import BUFFER_BYTES, FileTransfer, ProgressCallback, copy_files, copy_stream
from .glob import walk

Source = tuple[FileSystem, FileStatus]
CopyPlan = Mapping[FileSystem, Sequence[FileTransfer]]  # By source file system.


def plan_tree(
    statuses: Iterable[FileStatus], target_fs: FileSystem, target: str
) -> Iterator[FileTransfer]:
    """Map a tree to `target`. `statuses` has its root and then its descendants, in pre-order.

    An object's key may have empty or dot components. Only an object store keeps them.
    """
    remaining = iter(statuses)
    root = next(remaining)
    yield FileTransfer(root, target)
    for status in remaining:
        relative_path = status.path.removeprefix(paths.join(root.path, ""))
        if not target_fs.is_object_store:
            names = paths.split_components(relative_path)
            relative_path = "/".join(name for name in names if name not in (".", ".."))
        yield FileTransfer(status, paths.join(target, relative_path))


def plan_copy(
    sources: Sequence[Source], target_fs: FileSystem, target: str, *, merge: bool
) -> CopyPlan:
    """Choose the target of every file in `sources`, by the rules of Hadoop's DistCp.

    With `merge`, a source directory's entries go into `target`, rather than the directory itself.
    """
    if not sources:
        raise UsageError("The list of sources is empty.")
    existing = target_fs.find(target)
    if existing and not existing.is_dir and (len(sources) > 1 or sources[0][1].is_dir):
        raise make_file_error(
            errno.ENOTDIR, target, "Is a file, so only one file can be copied to it"
        )
    is_target_directory = len(sources) > 1 or bool(existing and existing.is_dir)
    plan: dict[FileSystem, list[FileTransfer]] = {}
    for fs, root in sources:
        keeps_name = is_target_directory and not (merge and root.is_dir)
        root_target = paths.normalize_path(paths.join(target, root.name)) if keeps_name else target
        if fs is target_fs and (
            paths.is_within(root_target, root.path)
            or (merge and paths.is_within(root.path, root_target))
        ):
            raise make_file_error(errno.EINVAL, root.path, f"Overlaps its target, {root_target}")
        plan.setdefault(fs, []).extend(plan_tree(_walk_from_root(fs, root), target_fs, root_target))
    _check_duplicate_targets(chain.from_iterable(plan.values()))
    return plan


def _walk_from_root(fs: FileSystem, root: FileStatus) -> Iterator[FileStatus]:
    return chain([root], walk(fs, root.path) if root.is_dir else ())


def _check_duplicate_targets(transfers: Iterable[FileTransfer]) -> None:
    """Raise FileExistsError if two sources have one target, unless both are directories."""
    sources_by_target: dict[str, FileStatus] = {}
    for source, target, _ in transfers:
        other = sources_by_target.setdefault(target, source)
        # Of a key that is also a prefix, the directory is copied and the file's copy fails.
        is_key_and_prefix = source.path == f"{other.path}/"
        if other is not source and not (is_key_and_prefix or (other.is_dir and source.is_dir)):
            reason = f"Both {other.path} and {source.path} would be copied here. Rename one"
            raise make_file_error(errno.EEXIST, target, reason)


def select_attributes(status: FileStatus, field_names: Iterable[str]) -> Attributes:
    """Return the values in `status` of the `Attributes` fields in `field_names`."""
    return Attributes(**{name: getattr(status, name) for name in field_names})


def create_directories(
    fs: FileSystem, transfers: Sequence[FileTransfer]
) -> tuple[list[FileTransfer], dict[str, Exception]]:
    """Create the target directories of `transfers` on `fs`. A failure affects only its subtree.

    Return the transfers outside the failed subtrees, and each subtree's error by its root's path.
    """
    errors: dict[str, Exception] = {}
    directories = [transfer.target for transfer in transfers if transfer.source.is_dir]
    for path in directories:
        try:
            fs.check_path(path)
        except (UsageError, OSError) as error:
            errors[path] = error
    if fs.is_object_store:  # Only an empty directory needs a marker.
        parents = {paths.get_parent(transfer.target.rstrip("/")) for transfer in transfers}
        directories = [path for path in directories if path.rstrip("/") not in parents]
    errors |= fs.mkdir_each([path for path in directories if path not in errors], parents=True)
    remaining: list[FileTransfer] = []
    subtree_errors: dict[str, Exception] = {}
    failed_root = None
    for transfer in transfers:
        if failed_root and paths.is_within(transfer.target, failed_root):
            continue
        if transfer.target in errors:
            failed_root = transfer.target
            subtree_errors[failed_root] = errors[failed_root]
        else:
            remaining.append(transfer)
    return remaining, subtree_errors


class CopyOptions(NamedTuple):
    """DistCp's options. With neither `update` nor `overwrite`, an existing file is skipped."""

    update: bool
    overwrite: bool
    delete: bool  # Remove the target's entries that no source has.
    compare_lengths_only: bool
    thread_count: int
    preserved_fields: Collection[str]  # Of `Attributes`.


class PendingFile(NamedTuple):
    """A file that must be copied or compared, and its target before the copy."""

    transfer: FileTransfer
    existing: FileStatus | None


class DelegatedResult(NamedTuple):
    """The files that a delegate copied or found up to date, and DistCp's counters for them."""

    completed_targets: set[str]
    counters: Counter[str]


# Takes on any number of the files of one source file system, as a job does.
Delegate = Callable[[FileSystem, Sequence[PendingFile], ProgressCallback], DelegatedResult]


class TreeCopier:
    """Executes a `CopyPlan` on `target_fs`, and accumulates DistCp's `counters` and `errors`."""

    def __init__(
        self,
        target_fs: FileSystem,
        options: CopyOptions,
        *,
        delegate: Delegate | None = None,
        existing: Mapping[str, FileStatus] | None = None,
    ) -> None:
        """`existing` has the target's entries for `sync_files`. `execute_plan` lists its own."""
        self.failed_targets: list[str] = []
        self._delegate = delegate
        self.counters: Counter[str] = Counter()
        self.errors: list[OSError] = []
        self._target_fs = target_fs
        self._options = options
        self._existing = existing or {}  # The target's entries before the copy.

    def execute_plan(self, plan: CopyPlan, target: str, progress: ProgressCallback) -> None:
        """Execute `plan`, which `plan_copy` returned for `target`."""
        transfers = list(chain.from_iterable(plan.values()))
        planned = {transfer.target for transfer in transfers}
        roots = [path for path in planned if paths.get_parent(path) not in planned or path == "/"]
        self._existing = self._list_trees([target] if self._options.delete else roots)
        if not self._target_fs.is_object_store:
            self._target_fs.mkdir(paths.get_parent(transfers[0].target), parents=True)
        for source_fs, source_transfers in plan.items():
            self._copy_trees(source_fs, source_transfers, progress)
        if self._options.delete and not self.errors:
            self._delete_unplanned(transfers, target)

    def _delete_unplanned(self, transfers: Iterable[FileTransfer], target: str) -> None:
        """Remove the entries that were under `target`, and are not the target of a transfer."""
        # In an object store, a file and a directory may have the same name.
        planned = {(each.target.rstrip("/"), each.source.is_dir) for each in transfers}
        planned.add((target.rstrip("/"), True))
        unplanned = [
            path
            for path, status in self._existing.items()
            if (path.rstrip("/"), status.is_dir) not in planned
        ]
        if self._target_fs.is_object_store:  # A copied file may now have a directory's path.
            unplanned = [paths.join(p, "") if self._existing[p].is_dir else p for p in unplanned]
        # In reverse order, a directory's entries precede it.
        errors = self._target_fs.remove_each(sorted(unplanned, reverse=True))
        self.errors += [e for e in errors.values() if not isinstance(e, FileNotFoundError)]
        self.counters["Files Deleted"] += sum(
            path in self._existing and not self._existing[path].is_dir and path not in errors
            for path in unplanned
        )

    def _list_trees(self, root_paths: Iterable[str]) -> dict[str, FileStatus]:
        """Return the target's entries at or below `root_paths`, which need not exist, by path."""
        fs = self._target_fs
        roots = filter(None, map(fs.find, root_paths))
        return {status.path: status for root in roots for status in _walk_from_root(fs, root)}

    def _copy_trees(
        self, source_fs: FileSystem, transfers: Sequence[FileTransfer], progress: ProgressCallback
    ) -> None:
        transfers = [
            transfer._replace(attributes=self._get_attributes(transfer.source))
            for transfer in transfers
        ]
        directories = [transfer for transfer in transfers if transfer.source.is_dir]
        files = [transfer for transfer in transfers if not transfer.source.is_dir]
        existing_directories = {path for path, status in self._existing.items() if status.is_dir}
        missing = [entry for entry in transfers if entry.target not in existing_directories]
        for error in create_directories(self._target_fs, missing)[1].values():
            raise error
        self.sync_files(source_fs, self._delegate_files(source_fs, files, progress), progress)
        for directory in reversed(directories):
            if directory.attributes != DEFAULT_ATTRIBUTES:
                self._target_fs.set_attributes(directory.target, directory.attributes)

    def _delegate_files(
        self, source_fs: FileSystem, files: Sequence[FileTransfer], progress: ProgressCallback
    ) -> Sequence[FileTransfer]:
        """Offer the delegate those of `files` that may be stale. Return all that it leaves."""
        if not self._delegate:
            return files
        pending = [
            PendingFile(file, self._existing.get(file.target))
            for file in files
            if file.target not in self._existing or self._is_stale_by_status(file) is not False
        ]
        completed_targets, counters = self._delegate(source_fs, pending, progress)
        self.counters.update(counters)
        return [file for file in files if file.target not in completed_targets]

    def sync_files(
        self, source_fs: FileSystem, files: Sequence[FileTransfer], progress: ProgressCallback
    ) -> None:
        """Copy those of `files` whose target is missing or stale. Their directories must exist."""
        self._copy_files(source_fs, self._select_files_to_copy(source_fs, files), progress)

    def _get_attributes(self, source: FileStatus) -> Attributes:
        """Return the attributes to preserve. A zero or empty value, except a mode, is unknown."""
        fields = self._options.preserved_fields
        return select_attributes(
            source, (name for name in fields if name == "mode" or getattr(source, name))
        )

    def _select_files_to_copy(
        self, source_fs: FileSystem, files: Sequence[FileTransfer]
    ) -> list[FileTransfer]:
        """Return those of `files` whose target is missing or stale, and count the others."""
        selected = [file for file in files if file.target not in self._existing]
        existing = [file for file in files if file.target in self._existing]
        with ThreadPoolExecutor(self._options.thread_count) as pool:
            stale_flags = list(pool.map(lambda file: self._is_stale(source_fs, file), existing))
        selected += [file for file, is_stale in zip(existing, stale_flags, strict=True) if is_stale]
        self.counters["Files Skipped"] += len(files) - len(selected)
        return selected

    def _is_stale(self, source_fs: FileSystem, file: FileTransfer) -> bool:
        is_stale = self._is_stale_by_status(file)
        return not self._has_same_content(source_fs, file) if is_stale is None else is_stale

    def _is_stale_by_status(self, file: FileTransfer) -> bool | None:
        """Return whether the existing target of `file` is stale, or None if only content tells."""
        existing = self._existing[file.target]
        if existing.is_dir or self._options.overwrite:
            return True  # A copy onto a directory fails, and reports the error.
        if not self._options.update:
            return False
        if file.source.length != existing.length:
            return True
        if existing.etag and existing.etag == file.source.etag:
            return False
        return False if self._options.compare_lengths_only else None

    def _has_same_content(self, source_fs: FileSystem, file: FileTransfer) -> bool:
        """Compare bytes, because times and checksums are not comparable across file systems."""
        try:
            if self._matches_md5_etag(source_fs, file):
                return True
            with (
                source_fs.open(file.source.path) as source,
                self._target_fs.open(file.target) as target,
            ):
                while (data := source.read(BUFFER_BYTES)) == target.read(BUFFER_BYTES):
                    if not data:
                        return True
        except UnreachableError:
            raise
        except OSError:
            pass  # A corrupt target is replaced, and the copy reports a corrupt source.
        return False

    def _matches_md5_etag(self, source_fs: FileSystem, file: FileTransfer) -> bool:
        """Return whether one side's ETag is the MD5 of the other, which saves a download."""
        existing = self._existing[file.target]
        etag = (file.source.etag or existing.etag).strip('"')
        if len(etag) != 32 or (file.source.etag and existing.etag):
            return False
        import hashlib

        fs, path = (
            (source_fs, file.source.path) if existing.etag else (self._target_fs, file.target)
        )
        md5 = hashlib.md5(usedforsecurity=False)
        with fs.open(path) as reader:
            copy_stream(reader, md5.update)
        return md5.hexdigest() == etag

    def _copy_files(
        self, source_fs: FileSystem, files: Sequence[FileTransfer], progress: ProgressCallback
    ) -> None:
        failures = copy_files(
            source_fs,
            self._target_fs,
            files,
            overwrite=True,
            progress=progress,
            thread_count=self._options.thread_count,
        )
        failed_bytes = sum(file.source.length for file, _ in failures)
        self.errors += [error for _, error in failures]
        self.failed_targets += [file.target for file, _ in failures]
        self.counters["Files Copied"] += len(files) - len(failures)
        self.counters["Bytes Copied"] += sum(file.source.length for file in files) - failed_bytes
