"""Stores one checkpoint of the namespace, for recovery from the loss of the NameNode's disk."""

import errno
import struct
import threading
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import BinaryIO

import grpc

from ..common.errors import make_file_error
from ..common.rpc import channel as rpc
from ..common.storage import atomic_files
from ..protos.generated.datanode_protocol_pb2 import CheckpointChunk
from ..protos.generated.datanode_protocol_pb2_grpc import CheckpointStoreServicer
from ..protos.generated.namenode_pb2 import Empty
from .storage_info import StorageInfo

SERIAL_HEADER = struct.Struct(">Q")  # The rest of the file is opaque to the DataNode.


class CheckpointService(CheckpointStoreServicer):
    """Serves the checkpoint file, and replaces it atomically."""

    def __init__(self, directory: Path, storage_info: StorageInfo) -> None:
        self._path = directory / "namespace.snapshot"
        self._temp_path = directory / "namespace.snapshot.new"
        self._storage_info = storage_info
        self._temp_file: BinaryIO | None = None  # That of the newest upload.
        self._lock = threading.Lock()

    def read_serial(self) -> int:
        """Return the serial number of the stored checkpoint, or 0 if there is none."""
        try:
            with self._path.open("rb") as file:
                return int(SERIAL_HEADER.unpack(file.read(SERIAL_HEADER.size))[0])
        except (FileNotFoundError, struct.error):
            return 0

    def StoreCheckpoint(
        self, chunks: Iterator[CheckpointChunk], context: grpc.ServicerContext
    ) -> Empty:
        """A new upload replaces one in progress, whose NameNode may be suspended."""
        if (header := next(chunks, None)) is None:
            raise self._make_incomplete_error()
        with self._lock, self._storage_info.authorize_command(header.cluster_id, header.epoch):
            self._temp_path.unlink(missing_ok=True)
            self._temp_file = file = self._temp_path.open("wb")
        try:
            with file:
                file.write(SERIAL_HEADER.pack(header.serial))
                self._write_chunks(chain([header], chunks), file)
            self._install_checkpoint(header, file)
        finally:
            with self._lock:
                if self._temp_file is file:
                    self._temp_path.unlink(missing_ok=True)
        return Empty()

    def _write_chunks(self, chunks: Iterator[CheckpointChunk], file: BinaryIO) -> None:
        """Write `chunks` to `file`. Raise if they are incomplete."""
        for chunk in chunks:
            file.write(chunk.data)
            if chunk.last:
                return
        raise self._make_incomplete_error()

    def _install_checkpoint(self, header: CheckpointChunk, file: BinaryIO) -> None:
        """Make `file` the stored checkpoint, unless it or its NameNode has been superseded."""
        with self._lock:
            if self._temp_file is not file:
                raise make_file_error(errno.EBUSY, str(self._path), "A newer upload has started")
            atomic_files.sync_path(self._temp_path)
            with self._storage_info.authorize_command(header.cluster_id, header.epoch):
                self._temp_path.replace(self._path)
            atomic_files.sync_path(self._path.parent)

    def _make_incomplete_error(self) -> OSError:
        reason = "The stream ended before the last chunk"
        return make_file_error(errno.EPIPE, str(self._path), reason)

    def FetchCheckpoint(
        self, request: Empty, context: grpc.ServicerContext
    ) -> Iterator[CheckpointChunk]:
        with self._path.open("rb") as file:
            file.seek(SERIAL_HEADER.size)
            while data := file.read(rpc.CHUNK_BYTES):
                yield CheckpointChunk(data=data)
