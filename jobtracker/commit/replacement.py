"""Replacing an existing local output directory, or some of its partitions, recoverably.

A replacement is a list of renames: old entries move into the job's staging directory, and new ones
move out of it. The list is synced to a file before the first rename, and the staging directory
shows which renames have happened. After a crash the list can therefore be finished, and after an
error it can be undone. No old file is deleted until the staging directory is.
"""

import errno
import json
import os
import stat
from collections.abc import Iterator, Set
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ...client.fs.local import LocalFileSystem
from ...common.errors import make_file_error
from ...common.manifests import SUCCESS_MARKER, TYPE_CONFLICT_REASON
from ...common.storage import atomic_files
from ...common.storage.trees import remove_tree
from .fence import TermFence

REMOVAL_THREAD_COUNT = 16  # Freeing a block may wait for the disk, so removals overlap well.


class Step(NamedTuple):
    """One rename: the new entry for `path` moves in, or the old one moves out."""

    path: str  # Relative to the output directory, which is itself "".
    is_new: bool


class OutputReplacement:
    """Moves the entries of `merged`, a child of the staging directory, to `output`."""

    def __init__(self, merged: Path, output: Path, fence: TermFence) -> None:
        self._merged, self._output, self._fence = merged, output, fence
        self._old_entries = merged.with_name("replaced")  # Each is named by its step's index.
        self._steps_file = merged.with_name("steps.json")

    @property
    def has_started(self) -> bool:
        return self._steps_file.exists()

    def plan_steps(self, replaced_directories: Set[bytes] | None) -> None:
        """Check that the old entries may be removed, and save the steps.

        `replaced_directories` is as `list_replaced_directories` returns it, or None to replace the
        whole output.
        """
        if not os.path.lexists(self._output):
            steps = [Step("", is_new=True)]
        elif not _is_directory(str(self._output)):
            raise make_file_error(errno.ENOTDIR, str(self._output))
        elif replaced_directories is None:
            steps = self._plan_swap("")
        else:
            steps = list(self._plan_partitions(replaced_directories))
        self._old_entries.mkdir(exist_ok=True)
        atomic_files.write_file_atomically(self._steps_file, json.dumps(steps).encode())

    def apply_steps(self) -> None:
        """Make the renames that have not happened yet. `merged` is gone once all are durable."""
        renames = self._load_renames()
        for source, target, is_new in renames:
            if not _has_happened(source, target, is_new):
                self._fence.block_until_active()
                _rename_entry(source, target)
        atomic_files.sync_paths({os.path.dirname(target) for _, target, _ in renames})
        if self._merged.exists():  # Only the directories that the output already had are left.
            LocalFileSystem().rename(str(self._merged), str(self._merged.with_name("published")))

    def undo_steps(self) -> None:
        """Restore the old output, if `apply_steps` has started and not finished."""
        if not self.has_started or (self._output.exists() and not self._merged.exists()):
            return
        changed_directories = set()
        for source, target, is_new in reversed(self._load_renames()):
            if _has_happened(source, target, is_new) and os.path.lexists(target):
                self._fence.block_until_active()
                _rename_entry(target, source)
                changed_directories.add(os.path.dirname(source))
        atomic_files.sync_paths(changed_directories)
        # Without the steps, a partly deleted staging directory cannot be mistaken for progress.
        self._steps_file.unlink()
        atomic_files.sync_path(self._steps_file.parent)

    def remove_old_entries(self) -> None:
        """Delete the entries that were replaced. Call `undo_steps` first."""
        if not self._old_entries.exists():
            return
        old_paths = [entry.path for entry in os.scandir(self._old_entries)]

        def remove_slice(start: int) -> None:
            for path in old_paths[start::REMOVAL_THREAD_COUNT]:
                self._fence.block_until_active()
                remove_tree(path)

        with ThreadPoolExecutor(REMOVAL_THREAD_COUNT) as executor:
            list(executor.map(remove_slice, range(min(len(old_paths), REMOVAL_THREAD_COUNT))))

    def _load_renames(self) -> list[tuple[str, str, bool]]:
        """Return the source, the target and `is_new` of each saved step."""
        return [
            (_join(self._merged, path), _join(self._output, path), True)
            if is_new
            else (_join(self._output, path), _join(self._old_entries, str(index)), False)
            for index, (path, is_new) in enumerate(json.loads(self._steps_file.read_bytes()))
        ]

    def _plan_swap(self, path: str) -> list[Step]:
        """Return the steps that replace the directory `path`, which keeps its group and mode."""
        old, new = _join(self._output, path), _join(self._merged, path)
        LocalFileSystem().check_removable(old)
        old_stat = os.stat(old)
        with suppress(PermissionError):  # As with `cp -p`, if this user is not in the group.
            os.chown(new, old_stat.st_uid if os.geteuid() == 0 else -1, old_stat.st_gid)
        os.chmod(new, stat.S_IMODE(old_stat.st_mode))
        return [Step(path, is_new=False), Step(path, is_new=True)]

    def _plan_partitions(self, replaced_directories: Set[bytes]) -> Iterator[Step]:
        """Yield the steps of -overwritePartitions. The success marker is absent between them."""
        if os.path.isfile(self._output / SUCCESS_MARKER):
            yield Step(SUCCESS_MARKER, is_new=False)
        pending = [""]  # Directories that both trees have.
        while pending:
            directory = pending.pop()
            old_entries = _list_entries(_join(self._output, directory))
            is_replaced = os.fsencode(directory) in replaced_directories
            has_subdirectory = any(os.path.isdir(entry) for entry in old_entries.values())
            parent = os.path.dirname(_join(self._output, directory))
            if directory and is_replaced and not has_subdirectory and os.access(parent, os.W_OK):
                yield from self._plan_swap(directory)  # A reader never sees half of it.
            else:
                yield from self._plan_entries(directory, old_entries, is_replaced, pending)
        if (self._merged / SUCCESS_MARKER).exists():
            yield Step(SUCCESS_MARKER, is_new=True)

    def _plan_entries(
        self,
        directory: str,
        old_entries: dict[str, os.DirEntry[str]],
        is_replaced: bool,
        pending: list[str],
    ) -> Iterator[Step]:
        """Yield the steps for the children of `directory`, or add a child to `pending`."""
        new_entries = _list_entries(_join(self._merged, directory))
        names = new_entries.keys() | old_entries.keys() if is_replaced else new_entries.keys()
        for name in sorted(names):
            path, old, new = (
                os.path.join(directory, name),
                old_entries.get(name),
                new_entries.get(name),
            )
            if path == SUCCESS_MARKER:
                continue
            is_new_directory = bool(new and new.is_dir(follow_symlinks=False))
            if old and old.is_dir():
                if new and (old.is_symlink() or not is_new_directory):
                    raise make_file_error(errno.EEXIST, old.path, TYPE_CONFLICT_REASON)
                if new:
                    pending.append(path)
                continue
            if old and is_new_directory and not is_replaced:
                raise make_file_error(errno.EEXIST, old.path, TYPE_CONFLICT_REASON)
            if old:
                yield Step(path, is_new=False)
            if new:
                yield Step(path, is_new=True)


def _join(directory: Path, relative_path: str) -> str:
    return f"{directory}/{relative_path}" if relative_path else str(directory)


def _list_entries(directory: str) -> dict[str, os.DirEntry[str]]:
    return {entry.name: entry for entry in os.scandir(directory)}


def _is_directory(path: str) -> bool:
    return stat.S_ISDIR(os.lstat(path).st_mode)


def _has_happened(source: str, target: str, is_new: bool) -> bool:
    """Return whether a rename is done, judging by its end in the staging directory."""
    return not os.path.lexists(source) if is_new else os.path.lexists(target)


def _rename_entry(source: str, target: str) -> None:
    if os.path.lexists(target):
        raise make_file_error(errno.EEXIST, target)
    os.rename(source, target)
