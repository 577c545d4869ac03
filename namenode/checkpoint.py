"""Namespace checkpoints on DataNodes, from which a NameNode that lost its disk is restored.

A checkpoint is the SQLite file, compressed with gzip, and is identified by an increasing serial.
"""

import asyncio
import gzip
import logging
import os
import shutil
import time
import zlib
from collections.abc import Iterator
from pathlib import Path

import grpc

from ..common.asyncio_utils import Debouncer
from ..common.daemon import DaemonContext
from ..common.errors import HowdahError, UnreachableError, format_error
from ..common.rpc import channel as rpc
from ..common.storage import atomic_files, database
from ..common.storage.replication.term import Term
from ..protos.generated import namenode_pb2 as pb
from ..protos.generated.admin_pb2 import CheckpointReport
from ..protos.generated.datanode_protocol_pb2 import CheckpointChunk, DataNodeRegistration
from ..protos.generated.datanode_protocol_pb2_grpc import CheckpointStoreStub
from .blockmanager import placement
from .blockmanager.datanodes import DataNodeDescriptor
from .blockmanager.driver import DataNodeManager
from .config import NameNodeConfig
from .namespace import cluster_state
from .namespace.database import (
    DATABASE_NAME,
    DatabaseError,
    Transaction,
    prepare_restored_namespace,
)
from .namespace.inodes import get_time_ms
from .registrations import RegistrationTable

log = logging.getLogger(__name__)

CHECKPOINT_REPLICAS = 3
DELAY_SECONDS = 2
INTERVAL_FACTOR = 30  # The interval is at least this multiple of a checkpoint's duration.
TRANSFER_TIMEOUT_SECONDS = 600
POLL_INTERVAL_SECONDS = 0.02
FINAL_REPORT_TIMEOUT_SECONDS = 2
RESTORED_NAME = "restored.db"
TEMP_PREFIX = "snapshot.db"

CHECKPOINT_ERRORS = (OSError, EOFError, HowdahError, DatabaseError, zlib.error)


class Checkpointer:
    """Saves and fetches checkpoints, one at a time.

    It never overwrites the DataNodes' checkpoints if the NameNode is wiped or is an old backup.
    """

    def __init__(
        self,
        daemon: DaemonContext,
        config: NameNodeConfig,
        term: Term,
        datanodes: DataNodeManager,
        registrations: RegistrationTable,
    ) -> None:
        self._cluster = daemon.cluster
        self._directory = daemon.directory
        self._interval_seconds = config.checkpoint_interval_seconds
        self._term = term
        self._database = term.database
        self._datanodes = datanodes
        self._registrations = registrations
        # A thread of the previous term may still be writing its own files.
        self._temp_path = daemon.directory / f"{TEMP_PREFIX}.{os.urandom(4).hex()}"
        self._archive_path = Path(f"{self._temp_path}.gz")
        self._debouncer = Debouncer()
        self._lock = asyncio.Lock()
        self._has_allocated_serial = False

    def request_checkpoint(self) -> None:
        self._debouncer.trigger()

    async def run_periodic_checkpoints(self) -> None:
        """Save a checkpoint after each request, at most once per interval, until cancelled."""
        while True:
            await self._debouncer.wait(DELAY_SECONDS)
            await self._datanodes.wait_for_block_reports(timeout=None)
            # In safe mode the DataNodes' checkpoint may be newer than this namespace.
            is_read_only = self._datanodes.block_manager.safe_mode or self._registrations.is_wiped
            if is_read_only or not self._is_outdated():
                continue
            start_time = time.monotonic()
            try:
                await self.save_checkpoint()
            except HowdahError as error:
                log.warning("%s", error)
                self._debouncer.trigger()
            interval = max(
                self._interval_seconds, INTERVAL_FACTOR * (time.monotonic() - start_time)
            )
            await asyncio.sleep(interval - DELAY_SECONDS)

    async def save_before_node_stops(self, name: str) -> None:
        """Checkpoint if `name` stores checkpoints, because the whole cluster may be stopping."""
        if any(node.name == name for node in self._choose_storage_nodes()):
            await self.save_if_outdated()

    async def save_if_outdated(self) -> None:
        """Checkpoint any changes that the DataNodes lack, before a stop. Errors are only logged."""
        try:
            await self._database.write(lambda _: None, sync=False)  # Waits for queued changes.
            await self._datanodes.wait_until(
                lambda: (
                    bool(self._choose_storage_nodes())
                    or not self._datanodes.block_manager.is_starting
                ),
                FINAL_REPORT_TIMEOUT_SECONDS,
            )
            async with self._lock:  # A checkpoint in progress may make another unnecessary.
                if self._is_outdated():
                    await self._save_with_lock_held()
        except CHECKPOINT_ERRORS as error:
            log.warning("No checkpoint was taken before the stop: %s", format_error(error))

    async def save_checkpoint(self) -> CheckpointReport:
        """Save a checkpoint now, and return its serial and the nodes that stored it."""
        async with self._lock:
            return await self._save_with_lock_held()

    async def _save_with_lock_held(self) -> CheckpointReport:
        self._registrations.check_not_wiped()
        self._check_not_old_backup()
        try:
            serial = await self._allocate_serial()
            await self._database.read_in_thread(lambda db: self._write_archive(db, serial))
            self._check_not_old_backup()  # A DataNode may have connected meanwhile.
            stored_on = [
                n.name
                for n in self._choose_storage_nodes()
                if await self._upload_checkpoint(n, serial)
            ]
        except CHECKPOINT_ERRORS as error:
            self._check_not_deposed()
            raise HowdahError(f"Cannot save a checkpoint: {format_error(error)}") from None
        finally:
            self._remove_temp_files()
        self._check_not_deposed()
        if not stored_on:
            raise HowdahError("No DataNode stored the checkpoint. See hdfs dfsadmin -report.")
        return CheckpointReport(taken_ms=serial, nodes=stored_on)

    async def restore_checkpoint(self) -> CheckpointReport:
        """Fetch the newest valid checkpoint for `install_restored_namespace`, and end the term."""
        async with self._lock:
            errors = []
            for registration in self._list_restore_candidates():
                try:
                    min_term_epoch = await asyncio.to_thread(self._fetch_checkpoint, registration)
                    self._check_not_deposed()
                    database.install_database(self._temp_path, self._directory / RESTORED_NAME)
                except CHECKPOINT_ERRORS as error:
                    self._check_not_deposed()
                    errors.append(f"{registration.location.node}: {format_error(error)}.")
                    continue
                finally:
                    self._remove_temp_files()
                self._term.end()
                return CheckpointReport(
                    taken_ms=registration.checkpoint_serial,
                    nodes=[registration.location.node],
                    min_term_epoch=min_term_epoch,
                )
        raise HowdahError(
            " ".join(errors or ["No DataNode has a checkpoint newer than this namespace."])
            + " Nothing was changed. Start the other DataNodes, and try again."
        )

    def _check_not_deposed(self) -> None:
        if self._term.is_deposed:
            raise UnreachableError("This NameNode is no longer active.")

    def _is_outdated(self) -> bool:
        with self._database.read_transaction() as db:
            changed_serial = cluster_state.read_state(db).changed_serial
        return any(
            self._registrations.get_checkpoint_serial(node.name) < changed_serial
            for node in self._choose_storage_nodes()
        )

    def _check_not_old_backup(self) -> None:
        with self._database.read_transaction() as db:
            self._registrations.check_not_old_backup(db)

    async def _allocate_serial(self) -> int:
        """Commit a new serial before its use, so that any higher one proves an old backup."""

        def record_next_serial(db: Transaction) -> int:
            is_first = not self._has_allocated_serial
            return cluster_state.allocate_serial(db, is_first_since_start=is_first)

        serial = await self._database.write(record_next_serial)
        self._has_allocated_serial = True
        return serial

    def _choose_storage_nodes(self) -> list[DataNodeDescriptor]:
        serving_nodes = [
            node for _, node in sorted(self._datanodes.nodes.items()) if node.accepts_blocks
        ]
        return placement.choose_spread_nodes(serving_nodes, CHECKPOINT_REPLICAS)

    def _write_archive(self, db: Transaction, serial: int) -> None:
        """Write the compressed copy of `db`, whose recorded serial must equal `serial`."""
        if cluster_state.read_state(db).checkpoint_serial != serial:
            raise HowdahError(f"{self._database.path} was replaced while it was open.")
        self._remove_temp_files(TEMP_PREFIX)
        database.copy_database(db, self._temp_path)
        with (
            self._temp_path.open("rb") as uncompressed,
            gzip.open(self._archive_path, "wb", 1) as compressed,
        ):
            shutil.copyfileobj(uncompressed, compressed, rpc.CHUNK_BYTES)
        self._temp_path.unlink(missing_ok=True)  # Freeing a large file would block the loop.

    async def _upload_checkpoint(self, node: DataNodeDescriptor, serial: int) -> bool:
        """Send the archive to `node`, and return whether it was stored."""

        def read_chunks() -> Iterator[CheckpointChunk]:
            header = CheckpointChunk(
                cluster_id=self._registrations.cluster_id,
                serial=serial,
                epoch=self._datanodes.epoch,
            )
            with self._archive_path.open("rb") as archive:
                while not header.last:
                    data = archive.read(rpc.CHUNK_BYTES)
                    header.last = not data
                    chunk = CheckpointChunk(data=data)
                    chunk.MergeFrom(header)
                    yield chunk

        # A call to a suspended node outlasts its deadline, and closing its channel would hang.
        channel = rpc.open_channel(self._cluster, node.location.address)
        call = CheckpointStoreStub(channel).StoreCheckpoint.future(
            read_chunks(), TRANSFER_TIMEOUT_SECONDS
        )
        try:
            while node.is_live and not call.done():
                await asyncio.sleep(POLL_INTERVAL_SECONDS)
        finally:
            was_cancelled = call.cancel()
        if was_cancelled or call.exception():
            log.warning("%s did not store the checkpoint: %s", node.name, call.details())
            return False
        self._registrations.set_checkpoint_serial(node.name, serial)
        return True

    def _list_restore_candidates(self) -> list[DataNodeRegistration]:
        """Return the nodes whose checkpoints may replace this namespace, newest first."""
        foreign = self._registrations.list_foreign_registrations()
        with self._database.read_transaction() as db:
            file_count = cluster_state.read_state(db).file_count
            candidates = self._registrations.find_newer_checkpoints(db)
        if foreign and not file_count and not candidates:
            candidates = [
                registration for registration in foreign if registration.checkpoint_serial
            ]
            if len({registration.cluster_id for registration in candidates}) > 1:
                raise HowdahError(
                    "DataNodes of several clusters are calling this NameNode. Stop those that do "
                    "not belong here, restart the NameNode, and try again."
                )
        elif foreign and not candidates:
            raise HowdahError(
                f"This NameNode has {file_count} files of its own, which a restore would lose. "
                f"Stop it, rename {self._directory}, start it and try again."
            )
        return sorted(candidates, key=lambda registration: -registration.checkpoint_serial)

    def _fetch_checkpoint(self, registration: DataNodeRegistration) -> int:
        """Download the checkpoint of the node in `registration`. Return its lowest term epoch."""
        self._download_archive(registration.location.address)
        with (
            gzip.open(self._archive_path) as compressed,
            self._temp_path.open("wb") as uncompressed,
        ):
            shutil.copyfileobj(compressed, uncompressed, rpc.CHUNK_BYTES)
        return prepare_restored_namespace(
            self._temp_path,
            self._database.path,
            self._registrations.get_newest_checkpoint_serial(),
            self._registrations.get_highest_epoch(registration.cluster_id),
        )

    def _download_archive(self, address: str) -> None:
        with (
            rpc.open_channel(self._cluster, address) as channel,
            self._archive_path.open("wb") as archive,
        ):
            try:
                chunks = CheckpointStoreStub(channel).FetchCheckpoint(
                    pb.Empty(), timeout=TRANSFER_TIMEOUT_SECONDS
                )
                archive.writelines(chunk.data for chunk in chunks)
            except grpc.RpcError as error:
                raise rpc.translate_rpc_error(error, "it") from None

    def _remove_temp_files(self, prefix: str = "") -> None:
        """Remove the files that start with `prefix`, or by default this term's temporary ones."""
        for path in self._directory.glob(f"{prefix or self._temp_path.name}*"):
            path.unlink(missing_ok=True)


def install_restored_namespace(directory: Path) -> None:
    """Install a fetched checkpoint in `directory`, if any, and keep the replaced database."""
    restored = directory / RESTORED_NAME
    if restored.exists():
        backup_directory = directory / f"replaced-{get_time_ms()}"
        atomic_files.make_directory(backup_directory)
        for path in directory.glob(f"{DATABASE_NAME}*"):
            path.rename(backup_directory / path.name)
        database.install_database(restored, directory / DATABASE_NAME)
        log.warning(
            "Restored the namespace from a checkpoint. The previous one is in %s", backup_directory
        )
