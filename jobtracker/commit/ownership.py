"""Exclusive ownership of a local staging directory among the JobTrackers of a failover pair.

Every rename of a commit, of its undo and of a cleanup has its source or its target inside the
staging directory. A JobTracker therefore first moves that directory to STAGING.owner/EPOCH. The
paths that its predecessor uses then no longer exist, so the file system itself rejects whatever
that one does when it resumes.
"""

import os
from contextlib import suppress
from pathlib import Path

from ...common.storage import atomic_files
from ...common.storage.trees import remove_tree
from .fence import DeposedError

SEALED_SUFFIX = ".sealed"


class StagingOwnership:
    """Moves `staging`, sealed or not, to `directory`. With `epoch` 0 it stays where it is."""

    def __init__(self, staging: Path, epoch: int) -> None:
        self._staging, self._epoch = staging, epoch
        self._parent = staging.with_name(f"{staging.name}.owner")
        self.directory = self._parent / str(epoch) if epoch else staging

    def acquire_directory(self) -> None:
        """Take the staging directory from the attempts or from an earlier owner, if it exists."""
        while self._epoch and (source := self._find_directory()):
            suffix = SEALED_SUFFIX if source.name.endswith(SEALED_SUFFIX) else ""
            if source == (target := self.directory.with_suffix(suffix)):
                return
            with suppress(FileNotFoundError):  # The earlier owner has just renamed it.
                self._parent.mkdir(exist_ok=True)
                os.rename(source, target)
                atomic_files.sync_paths([str(self._parent), str(self._parent.parent)])

    def release_directory(self) -> None:
        """Remove what is left once `directory` has been deleted."""
        if self._epoch:
            with suppress(FileNotFoundError):
                self._parent.rmdir()  # It fails if a successor has its directory there.
            remove_tree(self._staging)  # A predecessor's late `setup_job` may have recreated it.

    def _find_directory(self) -> Path | None:
        """Return the current path of the staging directory. Raise if a successor owns it."""
        sealed = self._staging.with_name(self._staging.name + SEALED_SUFFIX)
        # A predecessor moves it only into `_parent`, so that is examined last.
        path = next((path for path in (sealed, self._staging) if path.exists()), None)
        with suppress(FileNotFoundError):
            for name in os.listdir(self._parent):
                if (owner := name.removesuffix(SEALED_SUFFIX)).isdecimal():
                    path = self._parent / name
                    if int(owner) > self._epoch:
                        raise DeposedError(f"A JobTracker with a higher epoch owns {path}.")
        return path
