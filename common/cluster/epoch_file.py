"""The highest epoch of a master that a worker has seen, with which it rejects a deposed master."""

import threading
from pathlib import Path

from ..errors import HowdahError, UnreachableError
from ..storage import atomic_files


class StaleEpochError(UnreachableError):
    """The sender of a command has been deposed by a master with a higher epoch."""


class EpochFence:
    """Rejects an epoch below `highest_epoch`, which it keeps in memory. Thread-safe."""

    def __init__(self, highest_epoch: int = 0) -> None:
        self.highest_epoch = highest_epoch
        self._lock = threading.Lock()

    def accept_epoch(self, epoch: int) -> None:
        """Raise StaleEpochError if `epoch` is below the highest. Otherwise record it."""
        with self._lock:
            if epoch < self.highest_epoch:
                raise StaleEpochError(
                    f"A master with epoch {epoch} was rejected, because one with epoch "
                    f"{self.highest_epoch} has replaced it."
                )
            if epoch > self.highest_epoch:
                self._store_epoch(epoch)

    def reset_epoch(self) -> None:
        """Forget the highest epoch, for a worker that joins another cluster."""
        with self._lock:
            if self.highest_epoch:
                self._store_epoch(0)

    def _store_epoch(self, epoch: int) -> None:
        self.highest_epoch = epoch


class EpochFile(EpochFence):
    """An `EpochFence` that is durable at `path`. No file is created while the epoch is 0."""

    def __init__(self, path: Path) -> None:
        self._path = path
        try:
            super().__init__(int(path.read_bytes()) if path.exists() else 0)
        except ValueError:
            raise HowdahError(
                f"{path} is corrupt. Check that only one master is active, and delete that file."
            ) from None

    def _store_epoch(self, epoch: int) -> None:
        atomic_files.write_file_atomically(self._path, b"%d\n" % epoch)
        super()._store_epoch(epoch)
