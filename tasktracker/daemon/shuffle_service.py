"""Serves this worker's map outputs to other workers' reducers, and its retained inputs."""

import errno
import os
from collections.abc import Generator, Iterator

import grpc

from ...common.errors import make_file_error
from ...common.rpc.channel import CHUNK_BYTES
from ...protos.generated import shuffle_pb2_grpc
from ...protos.generated.shuffle_pb2 import FetchRequest, RetainedInputRequest, RunChunk
from ..local_storage.map_output_store import MapOutputStore
from ..local_storage.retained_inputs import RetainedInputStore


class ShuffleService(shuffle_pb2_grpc.ShuffleProtocolServicer):
    """Streams the runs in `store`. A lost or truncated output is reported as missing."""

    def __init__(self, store: MapOutputStore, retained_inputs: RetainedInputStore) -> None:
        self._store, self._retained_inputs = store, retained_inputs

    def FetchRetainedInput(
        self, request: RetainedInputRequest, context: grpc.ServicerContext
    ) -> Iterator[RunChunk]:
        try:
            with open(self._retained_inputs.get_path(request.attempt_id), "rb") as file:
                while data := file.read(CHUNK_BYTES):
                    yield RunChunk(data=data)
        except FileNotFoundError:
            reason = "Its worker has deleted it, as it keeps only the latest failures' input"
            raise make_file_error(errno.ENOENT, request.attempt_id, reason) from None

    def FetchMapOutputs(
        self, request: FetchRequest, context: grpc.ServicerContext
    ) -> Iterator[RunChunk]:
        stream = _ChunkStream()
        bounds = request.bounds if request.HasField("bounds") else None
        for index, attempt_id in enumerate(request.attempt_ids):
            try:
                if not (output := self._store.find_output(attempt_id)):
                    raise FileNotFoundError(attempt_id)
                offsets = yield from stream.append_runs(
                    output.path, output.locate_runs(request.partition, bounds)
                )
            except (OSError, EOFError):
                stream.chunk.outputs.add(request_index=index, missing=True)
            else:
                sent = stream.chunk.outputs.add(request_index=index, run_offsets=offsets)
                sent.format.MergeFromString(output.format)
        yield stream.take_chunk()


class _ChunkStream:
    """Packs runs into chunks of CHUNK_BYTES, as a message costs more than a small run."""

    def __init__(self) -> None:
        self.chunk = RunChunk()  # The next one to send.
        self._buffers: list[bytes] = []  # Its data.
        self._offset = 0  # In the byte stream.

    def append_runs(
        self, path: str, ranges: list[tuple[int, int]]
    ) -> Generator[RunChunk, None, list[int]]:
        """Append `ranges` of the file `path`. Yield each full chunk, and return `run_offsets`."""
        offsets = [self._offset]
        if not ranges:
            return offsets
        descriptor = os.open(path, os.O_RDONLY)
        try:
            for start, end in ranges:
                while start < end:
                    free_bytes = CHUNK_BYTES - self._offset % CHUNK_BYTES
                    if not (data := os.pread(descriptor, min(free_bytes, end - start), start)):
                        raise EOFError
                    self._buffers.append(data)
                    start += len(data)
                    self._offset += len(data)
                    if len(data) == free_bytes:
                        yield self.take_chunk()
                offsets.append(self._offset)
        finally:
            os.close(descriptor)
        return offsets

    def take_chunk(self) -> RunChunk:
        chunk, self.chunk = self.chunk, RunChunk()
        chunk.data, self._buffers = b"".join(self._buffers), []
        return chunk
