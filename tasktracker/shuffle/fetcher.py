"""Collects a reducer's runs as the maps finish. Local runs are read in place, others over gRPC."""

import random
import time
from collections import defaultdict
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from itertools import pairwise
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import NamedTuple

import grpc

from ...common.cluster.discovery import Cluster
from ...common.rpc import channel as rpc
from ...formats.batch.record_batch import RecordLayout
from ...protos.generated import shuffle_pb2_grpc
from ...protos.generated.shuffle_pb2 import FetchRequest, RunChunk, RunFormat
from ...protos.generated.task_pb2 import MapOutput, PartitionBounds
from ..errors import FetchFailure
from ..local_storage.map_output_store import MapOutputStore
from ..reporter import Reporter
from .run_file import RunSegment, get_record_layout

# The JobTracker notices a dead worker sooner, and announces new outputs. This is for a worker
# that it can reach and this reducer cannot.
RETRY_TIMEOUT_SECONDS = 10
RETRY_DELAY_SECONDS = 0.25
MAX_PARALLEL_FETCHES = 5  # Hadoop's default for mapreduce.reduce.shuffle.parallelcopies.

MapEventQueue = SimpleQueue[Iterable[MapOutput]]  # An output without an address has been lost.

_open_channel = lru_cache(maxsize=256)(rpc.open_channel)


class FetchedOutput(NamedTuple):
    """A map output, and the local segments that hold its runs for one partition."""

    output: MapOutput
    segments: list[RunSegment]


class ShuffleClient(NamedTuple):
    """Access to map outputs: those of `local_address` are in `store`, and the others are remote."""

    cluster: Cluster
    local_address: str
    store: MapOutputStore

    def stream_chunks(self, address: str, request: FetchRequest) -> Iterable[RunChunk]:
        stub = shuffle_pb2_grpc.ShuffleProtocolStub(_open_channel(self.cluster, address))
        chunks: Iterable[RunChunk] = stub.FetchMapOutputs(request)
        return chunks


class Fetcher:
    """Fetches `partition` of each output in `map_events`, from several workers at once.

    Each remote worker's runs are appended to one file in `directory`. A thread changes only the
    entries of its worker's outputs, and events are applied only while no such thread is running.
    """

    def __init__(
        self,
        client: ShuffleClient,
        partition: int,
        map_events: MapEventQueue,
        reporter: Reporter,
        directory: Path,
        bounds: PartitionBounds | None = None,
    ) -> None:
        """`bounds` is the key range of `partition`, if the maps' runs are not partitioned."""
        self._bounds = bounds
        self._client, self._partition, self._map_events = client, partition, map_events
        self._reporter, self._directory = reporter, directory
        self._pending: dict[int, MapOutput] = {}  # By task number, like `_fetched`.
        self._fetched: dict[int, FetchedOutput] = {}
        self._failing_since: dict[str, float] = {}  # By attempt id.
        self._file_numbers: dict[str, int] = {}  # By address.

    def fetch_outputs(self, map_count: int) -> list[FetchedOutput]:
        """Wait for the outputs of all `map_count` maps, and return them in task order."""
        self._receive_events(None)
        while self._pending or len(self._fetched) < map_count:
            self._reporter.set_waiting(not self._pending)
            if not self._pending:
                self._receive_events(None)
                continue
            has_progress = self._fetch_pending_outputs()
            self._reporter.set_progress(len(self._fetched) / max(map_count, 1) / 3)
            self._receive_events(0 if has_progress else RETRY_DELAY_SECONDS)
        self._reporter.set_waiting(False)
        return [self._fetched[task] for task in sorted(self._fetched)]

    def _receive_events(self, timeout_seconds: float | None) -> None:
        """Apply all queued events, waiting up to `timeout_seconds` for the first."""
        try:
            while True:
                for output in self._map_events.get(timeout=timeout_seconds):
                    self._apply_event(output)
                timeout_seconds = 0
        except Empty:
            pass

    def _apply_event(self, output: MapOutput) -> None:
        task = output.task
        self._pending.pop(task, None)
        fetched = self._fetched.get(task)
        # A rerun with the same digest is equivalent to the fetched output.
        if output.address and not (fetched and fetched.output.digest == output.digest):
            self._fetched.pop(task, None)
            self._pending[task] = output

    def _fetch_pending_outputs(self) -> bool:
        """Try each worker that has pending outputs once. Return whether any of them succeeded."""
        by_worker = defaultdict(list)
        for output in self._pending.values():
            by_worker[output.address].append(output)
        local_outputs = by_worker.pop(self._client.local_address, [])
        self._locate_local_outputs(local_outputs)
        for address in by_worker:
            self._file_numbers.setdefault(address, len(self._file_numbers))
        if len(by_worker) > 1:
            # In random order, so that the reducers do not all start on the same workers.
            addresses = random.sample(list(by_worker), len(by_worker))
            with ThreadPoolExecutor(MAX_PARALLEL_FETCHES) as executor:
                successes = list(
                    executor.map(
                        self._fetch_from_worker, addresses, map(by_worker.__getitem__, addresses)
                    )
                )
        else:
            successes = [self._fetch_from_worker(*item) for item in by_worker.items()]
        return bool(local_outputs) or any(successes)

    def _fetch_from_worker(self, address: str, outputs: list[MapOutput]) -> bool:
        """Download `outputs` from `address`. Return False after a retryable RPC error."""
        try:
            self._download_outputs(address, outputs)
        except grpc.RpcError as error:
            self._reporter.increment_task_counter("Failed Shuffles", 1)
            remaining = [output for output in outputs if output.task in self._pending]
            since = min(
                (
                    self._failing_since.setdefault(output.attempt_id, time.monotonic())
                    for output in remaining
                ),
                default=None,
            )
            if since and time.monotonic() - since > RETRY_TIMEOUT_SECONDS:
                raise FetchFailure(
                    str(rpc.translate_rpc_error(error, f"the worker at {address}")), remaining
                ) from None
            return False
        return True

    def _locate_local_outputs(self, outputs: list[MapOutput]) -> None:
        store, missing = self._client.store, []
        for output in outputs:
            if stored := store.find_output(output.attempt_id):
                ranges = stored.locate_runs(self._partition, self._bounds)
                self._record_output(output, stored.path, ranges, stored.format)
            else:
                missing.append(output)
        if missing:
            raise FetchFailure("This worker has lost a map output.", missing)

    def _download_outputs(self, address: str, outputs: list[MapOutput]) -> None:
        attempt_ids = [output.attempt_id for output in outputs]
        request = FetchRequest(
            partition=self._partition, attempt_ids=attempt_ids, bounds=self._bounds
        )
        path, missing = f"{self._directory}/fetched-{self._file_numbers[address]}", []
        with open(path, "ab") as file:
            stream_start = file.tell()
            for chunk in self._client.stream_chunks(address, request):
                file.write(chunk.data)
                for sent in chunk.outputs:
                    output = outputs[sent.request_index]
                    if sent.missing:
                        missing.append(output)
                    else:
                        ranges = pairwise([stream_start + offset for offset in sent.run_offsets])
                        self._record_output(output, path, ranges, sent.format.SerializeToString())
        if missing:
            raise FetchFailure(f"The worker at {address} has lost a map output.", missing)

    def _record_output(
        self, output: MapOutput, path: str, ranges: Iterable[tuple[int, int]], run_format: bytes
    ) -> None:
        task, (layout, max_block_bytes) = output.task, _parse_run_format(run_format)
        segments = [
            RunSegment(path, start, end, layout, max_block_bytes, task, self._bounds)
            for start, end in ranges
        ]
        self._fetched[task] = FetchedOutput(output, segments)
        del self._pending[task]


@lru_cache(maxsize=4096)
def _parse_run_format(serialized: bytes) -> tuple[RecordLayout, int]:
    """Return the record layout and `max_block_bytes` of the `serialized` RunFormat."""
    run_format = RunFormat.FromString(serialized)
    return get_record_layout(run_format), run_format.max_block_bytes
