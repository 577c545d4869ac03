"""A slot's process, which runs one attempt at a time until its daemon exits."""

import os
import threading
import time
from contextlib import suppress
from multiprocessing.connection import Connection as PipeEnd
from queue import SimpleQueue

from ...client.connection import Connection
from ...client.fs import local  # noqa: F401  Imported once, in the fork server.
from ...client.fs.hdfs import filesystem  # noqa: F401
from ...common.ids import AttemptId
from ...protos.generated.task_pb2 import AttemptResult, LaunchAttempt
from ...protos.generated.worker_pb2 import JobDetails, JobTrackerMessage, TaskTrackerMessage
from ..daemon.runner_pool import HEARTBEAT_SECONDS, RunnerSetup
from ..debugging.explanation import explain_failure
from ..debugging.skipping import RecordSkipper
from ..errors import TaskFailure
from ..incremental.map_task import run_incremental_map
from ..local_storage.layout import DirectoryLayout
from ..local_storage.map_output_cache import MapOutputCache
from ..local_storage.map_output_store import MapOutputStore
from ..reporter import Reporter
from ..shuffle.fetcher import MapEventQueue, ShuffleClient
from ..streaming import executable
from ..system import process_tree
from ..system.usage_meter import UsageSampler
from ..task.context import AttemptContext, JobContext
from ..task.map_task import run_map
from ..task.outcome import build_failure_result
from ..task.reduce_task import run_reduce
from ..task.sample import restrict_to_sample


def main(read_descriptor: int, write_descriptor: int) -> None:
    """Run as a runner, on the two pipes to the daemon. This never returns."""
    process_tree.start_session()
    process_tree.raise_runner_oom_score()
    reader, writer = (
        PipeEnd(read_descriptor, writable=False),
        PipeEnd(write_descriptor, readable=False),
    )
    writer.send(os.getpid())
    _Runner(reader, writer, reader.recv()).run()


class _Runner:
    """Runs attempts on the main thread, while others receive, send heartbeats and sample usage."""

    def __init__(self, reader: PipeEnd, writer: PipeEnd, setup: RunnerSetup) -> None:
        self._reader, self._writer, self._setup = reader, writer, setup
        self._send_lock = threading.Lock()
        self._layout = DirectoryLayout(setup.directory)
        self._store = MapOutputStore(self._layout)
        self._shuffle_client = ShuffleClient(setup.cluster, setup.address, self._store)
        self._commands: SimpleQueue[JobDetails | tuple[LaunchAttempt, MapEventQueue]] = (
            SimpleQueue()
        )
        self._reporter: Reporter | None = None
        self._sampler = UsageSampler()
        self._connections: dict[str, Connection] = {}  # By user.

    def run(self) -> None:
        threading.Thread(target=self._receive_messages, daemon=True).start()
        threading.Thread(target=self._send_heartbeats, daemon=True).start()
        threading.Thread(target=self._sampler.run, daemon=True).start()
        while True:
            command = self._commands.get()
            if isinstance(command, JobDetails):
                executable.clear_path_cache()
                job = JobContext(
                    command,
                    self._get_connection(command.spec.user),
                    self._layout,
                    self._setup.environment,
                    self._setup.cluster.is_local,
                )
            else:
                self._send(TaskTrackerMessage(result=self._run_attempt(job, *command)))
                self._layout.remove_runner_directories(os.getpid())

    def _receive_messages(self) -> None:
        map_events: MapEventQueue = SimpleQueue()
        try:
            while True:
                message = JobTrackerMessage.FromString(self._reader.recv_bytes())
                if message.HasField("map_outputs"):
                    map_events.put(message.map_outputs.outputs)
                elif message.HasField("launch"):
                    map_events = SimpleQueue()
                    self._commands.put((message.launch, map_events))
                else:
                    self._commands.put(message.job)
        finally:  # The daemon is dead, and nothing may outlive it.
            process_tree.kill_descendants(os.getpid())
            self._layout.remove_runner_directories(os.getpid())
            os._exit(0)

    def _send_heartbeats(self) -> None:
        while True:
            time.sleep(HEARTBEAT_SECONDS)
            self._send(TaskTrackerMessage())  # An empty message is a heartbeat.
            if reporter := self._reporter:
                reporter.send_progress()

    def _send(self, message: TaskTrackerMessage) -> None:
        with self._send_lock, suppress(OSError):  # `_receive_messages` handles a dead daemon.
            self._writer.send_bytes(message.SerializeToString())

    def _get_connection(self, user: str) -> Connection:
        if user not in self._connections:
            setup = self._setup
            self._connections[user] = Connection(
                setup.properties, cluster=setup.cluster, user=user, auto_start=False
            )
        return self._connections[user]

    def _run_attempt(
        self, job: JobContext, launch: LaunchAttempt, map_events: MapEventQueue
    ) -> AttemptResult:
        """Run the attempt in `launch`, kill its remaining processes, and return its result."""
        is_map = AttemptId.parse(launch.attempt_id).is_map
        resources = job.spec.map_resources if is_map else job.spec.reduce_resources
        self._reporter = Reporter(
            launch.attempt_id,
            lambda progress: self._send(TaskTrackerMessage(progress=progress)),
            self._sampler.start_attempt(resources.memory_mb << 20),
        )
        attempt = AttemptContext(job, launch, self._reporter)
        skipper, start_time = RecordSkipper(job, launch, attempt), time.monotonic()
        try:
            attempt.create_directories()
            if attempt.id.is_map and job.spec.HasField("incremental"):
                cache = MapOutputCache(self._layout, self._setup.properties)
                result = run_incremental_map(job, attempt, skipper, cache, self._store)
            elif attempt.id.is_map:
                restrict_to_sample(attempt, launch)
                skipper.skip_bad_records(attempt.input.splits)
                result = run_map(attempt, self._store, launch.map_tasks)
            else:
                result = run_reduce(attempt, self._shuffle_client, launch.map_tasks, map_events)
        except Exception as error:
            result = build_failure_result(attempt, error, self._layout)
            if isinstance(error, TaskFailure) and result.failure.HasField("crash"):
                skipper.complete_failure(result.failure)
                if launch.is_last or error.non_retryable:
                    seconds, address = time.monotonic() - start_time, self._setup.address
                    explain_failure(
                        job, launch, error, result.failure, seconds, address, self._reporter.meter
                    )
            self._reporter.complete_result(result)
        self._reporter.meter.stop()
        process_tree.reap_orphans()
        if result.outcome != AttemptResult.SUCCEEDED:
            # Before the result is sent: the JobTracker and the retry may need the disk space.
            self._layout.remove_runner_directories(os.getpid())
        return result
