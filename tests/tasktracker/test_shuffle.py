"""The fetcher and the shuffle service, connected over gRPC, with arbitrary bytes as runs."""

import os
import random
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import accumulate
from pathlib import Path
from queue import SimpleQueue

import grpc
import pytest

from howdah.common.rpc.channel import CHUNK_BYTES
from howdah.protos.generated import shuffle_pb2_grpc
from howdah.protos.generated.shuffle_pb2 import FetchRequest, MapIndex, RunFormat
from howdah.protos.generated.task_pb2 import AttemptResult, MapOutput
from howdah.tasktracker.daemon.shuffle_service import ShuffleService
from howdah.tasktracker.errors import FetchFailure
from howdah.tasktracker.local_storage import map_output_store
from howdah.tasktracker.local_storage.layout import DirectoryLayout
from howdah.tasktracker.local_storage.retained_inputs import RetainedInputStore
from howdah.tasktracker.reporter import Reporter
from howdah.tasktracker.shuffle import fetcher

PARTITION_COUNT = 2


class Worker(ShuffleService):
    """A shuffle server on loopback. Each response passes through `filter_chunks`."""

    def __init__(self, directory):
        directory.mkdir()
        self.directory = directory
        self.store = map_output_store.MapOutputStore(DirectoryLayout(directory))
        super().__init__(self.store, RetainedInputStore(DirectoryLayout(directory)))
        self.filter_chunks = lambda chunks, context: chunks
        self.server = grpc.server(ThreadPoolExecutor(2))
        shuffle_pb2_grpc.add_ShuffleProtocolServicer_to_server(self, self.server)
        self.address = f"127.0.0.1:{self.server.add_insecure_port('127.0.0.1:0')}"
        self.server.start()

    def FetchMapOutputs(self, request, context):
        return self.filter_chunks(super().FetchMapOutputs(request, context), context)

    def add_output(self, task, runs):
        """Store `runs`, which alternate between the partitions, and return their announcement."""
        attempt_id, path = f"attempt_1_0001_m_{task:06}_0", self.directory / "runs"
        path.write_bytes(b"".join(runs))
        index = MapIndex(
            result=AttemptResult(attempt_id=attempt_id),
            partitions=PARTITION_COUNT,
            run_ends=accumulate(map(len, runs)),
            format=RunFormat(max_block_bytes=task),
        )
        self.store.add_output(path, index)
        return MapOutput(task=task, attempt_id=attempt_id, address=self.address)


@pytest.fixture
def workers(tmp_path, monkeypatch):
    """Three workers. The reducer runs on the first."""
    monkeypatch.setattr(fetcher, "_open_channel", lambda _, address: grpc.insecure_channel(address))
    started = [Worker(tmp_path / str(number)) for number in range(3)]
    yield started
    for worker in started:
        worker.server.stop(None).wait()


def fetch_runs(local, outputs, partition=0):
    """Fetch `partition` of `outputs` on the worker `local`, and return each output's runs."""
    events = SimpleQueue()
    events.put(outputs)
    client = fetcher.ShuffleClient(None, local.address, local.store)
    reporter = Reporter("", lambda _: None)
    reducer = fetcher.Fetcher(client, partition, events, reporter, local.directory)
    fetched = reducer.fetch_outputs(len(outputs))
    assert all(s.max_block_bytes == s.map_task for item in fetched for s in item.segments)
    return [[Path(s.path).read_bytes()[s.start : s.end] for s in item.segments] for item in fetched]


@pytest.mark.parametrize("cache_bytes", [1000, 1 << 20])
def test_runs_of_any_size_are_fetched_in_task_order(workers, monkeypatch, cache_bytes):
    monkeypatch.setattr(map_output_store, "MAX_CACHE_BYTES", cache_bytes)
    generator = random.Random(cache_bytes)
    sizes = [0, 0, 0, 1, 50, 3000, CHUNK_BYTES - 1, CHUNK_BYTES, CHUNK_BYTES + 1]
    maps = [
        [generator.randbytes(generator.choice(sizes)) for _ in range(task % 3 * PARTITION_COUNT)]
        for task in range(12)
    ]
    outputs = [generator.choice(workers).add_output(*item) for item in enumerate(maps)]
    for partition in range(PARTITION_COUNT):
        expected = [list(filter(None, runs[partition::PARTITION_COUNT])) for runs in maps]
        assert fetch_runs(workers[0], outputs[::-1], partition) == expected


def test_small_runs_share_one_message(workers):
    outputs = [workers[1].add_output(task, [b"ab", b"c"]) for task in range(50)]
    request = FetchRequest(attempt_ids=[output.attempt_id for output in outputs])
    (chunk,) = workers[1].FetchMapOutputs(request, None)
    assert (chunk.data, len(chunk.outputs)) == (b"ab" * 50, 50)


def test_workers_are_fetched_from_concurrently(workers):
    barrier = threading.Barrier(2)

    def wait_for_other_worker(chunks, context):
        barrier.wait(30)
        return chunks

    workers[1].filter_chunks = workers[2].filter_chunks = wait_for_other_worker
    outputs = [worker.add_output(task, [b"a", b""]) for task, worker in enumerate(workers)]
    assert fetch_runs(workers[0], outputs) == [[b"a"]] * 3


def test_fetch_resumes_after_broken_stream(workers):
    def abort_after_one_chunk(chunks, context):
        workers[1].filter_chunks = lambda chunks, context: chunks
        yield next(chunks)
        context.abort(grpc.StatusCode.UNAVAILABLE, "injected")

    workers[1].filter_chunks = abort_after_one_chunk
    runs = [random.Random(task).randbytes(CHUNK_BYTES * 2 // 3) for task in range(3)]
    outputs = [workers[1].add_output(task, [run, b""]) for task, run in enumerate(runs)]
    assert fetch_runs(workers[0], outputs) == [[run] for run in runs]


@pytest.mark.parametrize("corrupt_file", [os.unlink, lambda path: os.truncate(path, 1)])
def test_only_lost_output_is_reported_although_its_index_is_cached(workers, corrupt_file):
    outputs = [workers[1 + task % 2].add_output(task, [b"abc", b""]) for task in range(5)]
    fetch_runs(workers[0], outputs)
    corrupt_file(workers[1].store.find_output(outputs[2].attempt_id).path)
    with pytest.raises(FetchFailure) as failure:
        fetch_runs(workers[0], outputs)
    assert list(failure.value.outputs) == [outputs[2]]
