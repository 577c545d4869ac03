"""The cluster id, format version and highest NameNode epoch of a DataNode's directory."""

import json
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ..common.blocks.block_file import BLOCKS_DIRECTORY
from ..common.cluster.epoch_file import EpochFile
from ..common.errors import HowdahError
from ..common.storage import atomic_files

FORMAT_VERSION = 1


class StorageInfo:
    """The contents of identity.json. `cluster_id` is empty until the node joins a cluster."""

    def __init__(self, directory: Path) -> None:
        self._path = directory / "identity.json"
        self.cluster_id = self._read_cluster_id() if self._path.exists() else ""
        self._epoch_file = EpochFile(directory / "epoch")
        self._lock = threading.RLock()

    @property
    def highest_epoch(self) -> int:
        return self._epoch_file.highest_epoch

    @contextmanager
    def authorize_command(self, cluster_id: str, epoch: int) -> Iterator[None]:
        """Raise unless the NameNode of `cluster_id` with `epoch` may command this node.

        No other command is authorized until the block exits, so a deposed NameNode's deletion
        either completes before its successor's first command, or is rejected.
        """
        with self._lock:
            self.join_cluster(cluster_id)
            self._epoch_file.accept_epoch(epoch)
            yield

    def _read_cluster_id(self) -> str:
        """Return the stored cluster id. Raise if the file is corrupt or has a newer format."""
        try:
            record = json.loads(self._path.read_bytes())
            if record["version"] <= FORMAT_VERSION:
                return str(record["cluster_id"])
        except (ValueError, KeyError, TypeError):
            raise HowdahError(
                f"{self._path} is corrupt. Copy it from another DataNode of this cluster, or "
                "delete it if you are sure that this node will reach its own NameNode."
            ) from None
        raise HowdahError(
            f"{self._path.parent} is in format {record['version']}, from a newer Howdah; this one "
            f"reads format {FORMAT_VERSION}. Nothing was changed. Upgrade Howdah on this machine."
        )

    def join_cluster(self, cluster_id: str, *, is_empty: bool = False) -> None:
        """Store `cluster_id` if the node has none or `is_empty`. Otherwise raise if it differs."""
        with self._lock:
            if not self.cluster_id or (is_empty and cluster_id != self.cluster_id):
                self._epoch_file.reset_epoch()
                record = {"version": FORMAT_VERSION, "cluster_id": cluster_id}
                atomic_files.write_file_atomically(self._path, json.dumps(record).encode())
                self.cluster_id = cluster_id
        if cluster_id != self.cluster_id:
            raise HowdahError(
                f"{self._path.parent} holds blocks of cluster {self.cluster_id}, but the NameNode "
                f"serves cluster {cluster_id}. No block was deleted. To keep the data, restore "
                "the NameNode or correct fs.defaultFS. To start empty, rename that directory."
            )


def holds_blocks(directory: Path) -> bool:
    """Return whether the DataNode `directory` has blocks. The DataNode need not be running."""
    try:
        with os.scandir(directory / BLOCKS_DIRECTORY) as entries:
            return any(entries)
    except FileNotFoundError:
        return False
