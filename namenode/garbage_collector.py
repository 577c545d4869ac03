"""The background task that deletes the blocks of removed files and abandoned uploads."""

import asyncio
import logging
import shutil

from ..common.asyncio_utils import Debouncer
from ..common.storage.database import Database
from .blockmanager import messages
from .blockmanager.driver import DataNodeManager
from .namespace import block_lifecycle
from .namespace.database import Transaction

log = logging.getLogger(__name__)

DELAY_SECONDS = 0.25  # Keeps the collector's sync from delaying a short command.
DISK_ERROR_RETRY_SECONDS = 5
LOW_DISK_BYTES = 64 << 20  # Below this, a whole batch of garbage may not fit in the WAL.
LOW_DISK_BATCH_ROWS = 50
TOMBSTONE_MARGIN_MS = 24 * 3600_000


class GarbageCollector:
    """Writes tombstones in batches, and passes each batch to the block manager once it is synced.

    `namespace/block_lifecycle.py` defines what is garbage. Nothing is collected in safe mode.
    """

    def __init__(self, database: Database, datanodes: DataNodeManager) -> None:
        self._database = database
        self._datanodes = datanodes
        self._debouncer = Debouncer()
        self.request_collection()

    def request_collection(self) -> None:
        self._debouncer.trigger()

    async def run_collections(self) -> None:
        """Collect all garbage shortly after each request, until cancelled."""
        # A DataNode's registration may show that this namespace is an old backup.
        await self._datanodes.wait_for_block_reports(timeout=None)
        while True:
            await self._debouncer.wait(DELAY_SECONDS)
            while not self._datanodes.block_manager.safe_mode and self._has_garbage():
                try:
                    await self._database.write(
                        self._collect_batch, frees_space=True, committed=self._delete_replicas
                    )
                except OSError as error:
                    log.warning("%s", error)
                    await asyncio.sleep(DISK_ERROR_RETRY_SECONDS)

    def _has_garbage(self) -> bool:
        with self._database.read_transaction() as db:
            return block_lifecycle.has_garbage(db)

    def _collect_batch(self, db: Transaction) -> list[bytes]:
        """Expire old tombstones, collect one batch, and return the newly tombstoned blocks."""
        is_disk_low = shutil.disk_usage(self._database.path.parent).free < LOW_DISK_BYTES
        row_limit = LOW_DISK_BATCH_ROWS if is_disk_low else block_lifecycle.GC_BATCH_ROWS
        before_ms = self._datanodes.get_oldest_contact_ms() - TOMBSTONE_MARGIN_MS
        block_lifecycle.expire_tombstones(db, before_ms, row_limit)
        return block_lifecycle.collect_garbage(db, row_limit)

    def _delete_replicas(self, blocks: list[bytes]) -> None:
        self._datanodes.dispatch_events(messages.BlocksTombstoned(blocks))
