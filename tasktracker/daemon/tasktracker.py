"""The daemon's state: its jobs, its running attempts and their results.

The state survives a broken session, and each registration reports it again. Only the JobTracker
decides whether an attempt is still valid.
"""

import os
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from queue import SimpleQueue

from ...common.cluster.discovery import get_hostname
from ...common.daemon import DaemonContext
from ...common.ids import AttemptId
from ...common.python_interpreter import probe_interpreter
from ...common.storage.trees import remove_tree
from ...protos.generated.job_pb2 import TaskResources
from ...protos.generated.task_pb2 import AttemptResult, Failure, LaunchAttempt
from ...protos.generated.worker_pb2 import (
    CacheReport,
    JobDetails,
    JobTrackerMessage,
    MapOutputs,
    TaskTrackerMessage,
    TaskTrackerRegistration,
)
from ..local_storage import distributed_cache
from ..local_storage.layout import DirectoryLayout
from ..local_storage.map_output_cache import MapOutputCache
from ..local_storage.map_output_store import MapOutputStore
from ..system.resources import WorkerCapacity
from .runner_pool import ForkServer, Runner, RunnerSetup

FIRST_LOCAL_NAME = "tasktracker-1"
IDLE_SECONDS = 30  # Idle runners are then stopped. Until then, the next job finds their heaps warm.
# From this input, or this many maps for a reducer, loading the kernels beats interpreting them.
LARGE_TASK_BYTES, LARGE_TASK_MAPS = 16 << 10, 3
EVICTION_FRACTION = 1 / 16  # Of its limit, by which the map output cache grows between evictions.
KEPT_STDERR_BYTES = 16 << 10
RUNNER_DIED = (
    "The process that ran the task died. If the worker is short of memory, give it fewer slots "
    "(howdah.tasktracker.slots); otherwise its log says more."
)
RUNNER_TIMED_OUT = (
    "Timed out: the process that ran the task was suspended or unresponsive for longer than "
    "mapreduce.task.timeout. Check what sends it SIGSTOP, and whether the worker is swapping."
)

NO_MAP_EVENTS = JobTrackerMessage(map_outputs=MapOutputs()).SerializeToString()

SendQueue = SimpleQueue[TaskTrackerMessage | None]


@dataclass
class _JobState:
    """A job's details, its map completion events, and the results to resend.

    `map_events` is a concatenation of serialized `JobTrackerMessage`s. Protobuf parses that as one
    message with all of their events, so a new reducer costs no serialization.
    """

    details: JobDetails | None = None
    map_events: bytearray = field(default_factory=lambda: bytearray(NO_MAP_EVENTS))
    results: list[AttemptResult] = field(default_factory=list)


@dataclass
class _RunningAttempt:
    """An attempt and its latest progress message, which is resent on registration."""

    attempt: AttemptId
    resources: TaskResources
    gpus: list[str]  # The devices that are assigned to it.
    progress: TaskTrackerMessage | None = None
    cache_keys: list[bytes] = field(default_factory=list)  # Of its splits, if it is incremental.


class TaskTracker:
    """Assigns attempts to runners, and relays messages between them and the JobTracker.

    It is thread-safe, and never waits for another process while it holds its lock.
    """

    def __init__(
        self, daemon: DaemonContext, address: str, capacity: WorkerCapacity, layout: DirectoryLayout
    ) -> None:
        # The local cluster's TaskTrackers see the same devices, so only the first assigns them.
        owns_gpus = not daemon.cluster.is_local or daemon.name == FIRST_LOCAL_NAME
        self._gpus = capacity.gpus if owns_gpus else ()
        self._requires_gpu_request = capacity.requires_gpu_request
        self._identity = TaskTrackerRegistration(
            name=daemon.name,
            host=get_hostname(),
            address=address,
            slots=capacity.slots,
            vcores=capacity.vcores,
            memory_mb=capacity.memory_mb,
            gpus=len(self._gpus),
        )
        if not daemon.cluster.is_local and (python := probe_interpreter(shutil.which("python3"))):
            self._identity.python.CopyFrom(python)
        self._setup = RunnerSetup(
            daemon.cluster, daemon.properties, daemon.directory, address, dict(os.environb)
        )
        self._layout = layout
        self._map_cache = MapOutputCache(layout, daemon.properties)
        self._newly_cached_bytes = 0  # Since the last eviction.
        self._fork_server = ForkServer()
        self._cleaner = ThreadPoolExecutor(1)
        self._lock = threading.Lock()
        self._send_queue: SendQueue = SimpleQueue()
        self._jobs = {
            job_id: _JobState(results=results)
            for job_id, results in MapOutputStore(layout).list_results().items()
        }
        self._busy: dict[Runner, _RunningAttempt] = {}
        self._idle: list[Runner] = []
        self._idle_timer = threading.Timer(0, lambda: None)

    def start_background_work(self) -> None:
        """Start the fork server, and evict expired cache entries."""
        with self._lock:
            self._fork_server.start()
        self._cleaner.submit(
            distributed_cache.evict_entries,
            self._layout.cache_directory,
            self._list_cache_keys_in_use,
        )

    def stop(self) -> None:
        """Kill the fork server and all runners, and wait for them to exit."""
        with self._lock:
            self._idle_timer.cancel()
            self._fork_server.stop()
            runners = [*self._busy, *self._idle]
            for runner in runners:
                runner.kill()
        for runner in runners:
            runner.join()
        self._cleaner.shutdown()

    def start_session(self, send_queue: SendQueue, epoch: int) -> None:
        """Put a registration for `epoch` in `send_queue`, which then gets all messages."""
        with self._lock:
            registration = TaskTrackerRegistration(
                jobtracker_epoch=epoch,
                job_ids=self._jobs,
                running_attempt_ids=[str(running.attempt) for running in self._busy.values()],
                running_resources={str(r.attempt): r.resources for r in self._busy.values()},
                results=[result for job in self._jobs.values() for result in job.results],
            )
            registration.MergeFrom(self._identity)
            self._send_queue = send_queue
            send_queue.put(TaskTrackerMessage(registration=registration))
            for running in self._busy.values():
                if running.progress:
                    send_queue.put(running.progress)
            self._start_map_cache_eviction()

    def handle_command(self, message: JobTrackerMessage) -> None:
        """Apply one `message` from the JobTracker."""
        with self._lock:
            match message.WhichOneof("kind"):
                case "job":
                    job = self._jobs.setdefault(message.job.job_id, _JobState())
                    job.details, job.map_events = message.job, bytearray(NO_MAP_EVENTS)
                case "launch":
                    self._launch_attempt(message.launch)
                case "map_outputs":
                    self._forward_map_outputs(message.map_outputs)
                case "kill_attempt_id":
                    for runner, running in self._busy.items():
                        if str(running.attempt) == message.kill_attempt_id:
                            runner.kill()
                case "purge_job_id":
                    self._purge_job(message.purge_job_id)

    def _launch_attempt(self, launch: LaunchAttempt) -> None:
        """Send `launch` to an idle runner, or to a new one if none is idle."""
        attempt = AttemptId.parse(launch.attempt_id)
        job = self._jobs[attempt.job_id]
        assert job.details
        spec = job.details.spec
        resources = spec.map_resources if attempt.is_map else spec.reduce_resources
        gpus = self._select_free_gpus(resources.gpus)
        if gpus or self._requires_gpu_request:
            launch.visible_gpus = ",".join(gpus)
        self._idle_timer.cancel()
        if self._idle:
            runner = self._idle.pop()
        else:
            input_bytes = sum(
                file_range.length for split in launch.splits for file_range in split.ranges
            )
            is_large = input_bytes >= LARGE_TASK_BYTES or launch.map_tasks >= LARGE_TASK_MAPS
            runner = Runner(
                self._fork_server.fork_runner(is_large),
                self._setup,
                self._on_runner_message,
                self._on_runner_exit,
            )
        self._busy[runner] = _RunningAttempt(attempt, resources, gpus)
        self._busy[runner].cache_keys = [s.cache_key for s in launch.splits if s.cache_key]
        runner.set_timeout(job.details.spec.tasks.timeout_ms / 1000)
        runner.send_job(job.details)
        runner.send(JobTrackerMessage(launch=launch))
        if not attempt.is_map:
            runner.send_serialized(bytes(job.map_events))

    def _select_free_gpus(self, count: int) -> list[str]:
        """Return `count` devices that no running attempt has."""
        if not count:
            return []
        assigned = {device for running in self._busy.values() for device in running.gpus}
        free_devices = [device for device in self._gpus if device not in assigned]
        assert len(free_devices) >= count, "the scheduler launches only into free resources"
        return free_devices[:count]

    def _forward_map_outputs(self, events: MapOutputs) -> None:
        """Record the map completion `events`, and send them to the job's running reducers."""
        serialized = JobTrackerMessage(map_outputs=events).SerializeToString()
        self._jobs.setdefault(events.job_id, _JobState()).map_events += serialized
        for runner, running in self._busy.items():
            if running.attempt.job_id == events.job_id and not running.attempt.is_map:
                runner.send_serialized(serialized)

    def _purge_job(self, job_id: str) -> None:
        """Kill the attempts of `job_id`, and remove its state and its files."""
        job = self._jobs.pop(job_id, None)
        if job and job.details and job.details.spec.HasField("incremental"):
            self._start_map_cache_eviction()
        for runner, running in self._busy.items():
            if running.attempt.job_id == job_id:
                runner.kill()
        self._cleaner.submit(remove_tree, self._layout.get_job_directory(job_id))
        self._cleaner.submit(
            distributed_cache.evict_entries,
            self._layout.cache_directory,
            self._list_cache_keys_in_use,
        )
        if not self._busy:
            self._start_idle_timer()

    def _start_map_cache_eviction(self) -> None:
        self._newly_cached_bytes = 0
        with suppress(RuntimeError):  # The daemon is stopping.
            self._cleaner.submit(self._evict_map_outputs)

    def _evict_map_outputs(self) -> None:
        """Bring the map output cache within its limits, and report the keys that remain."""
        report = CacheReport(keys=self._map_cache.evict_entries(), is_full=True)
        with self._lock:
            self._send_queue.put(TaskTrackerMessage(cache_report=report))

    def _report_cached_splits(self, cache_keys: list[bytes], added_bytes: int) -> None:
        """Report which of an ended attempt's `cache_keys` are cached, and evict if that is due."""
        report = CacheReport(keys=filter(self._map_cache.has_entry, cache_keys))
        self._send_queue.put(TaskTrackerMessage(cache_report=report))
        self._newly_cached_bytes += added_bytes
        if self._newly_cached_bytes > self._map_cache.limit_bytes * EVICTION_FRACTION:
            self._start_map_cache_eviction()

    def _list_cache_keys_in_use(self) -> set[str]:
        with self._lock:
            specs = [job.details.spec for job in self._jobs.values() if job.details]
        files = (file for spec in specs for file in spec.files)
        return {
            key
            for file in files
            for key in distributed_cache.get_keys(self._layout.cache_directory, file)
        }

    def _on_runner_message(self, runner: Runner, message: TaskTrackerMessage) -> None:
        with self._lock:
            if runner.is_killed:
                return
            if message.HasField("progress"):
                self._busy[runner].progress = message
                self._send_queue.put(message)
            else:
                runner.set_timeout(0)
                self._idle.append(runner)
                self._finish_attempt(runner, message.result)

    def _on_runner_exit(self, runner: Runner) -> None:
        """Remove the directories of `runner`, and report its attempt if it had one."""
        with self._lock:
            self._cleaner.submit(self._layout.remove_runner_directories, runner.pid)
            if runner in self._idle:
                self._idle.remove(runner)
            elif running := self._busy.get(runner):
                result = AttemptResult(
                    attempt_id=str(running.attempt), outcome=AttemptResult.KILLED
                )
                result.stderr = running.progress.progress.stderr_tail if running.progress else b""
                if running.progress:
                    result.usage.CopyFrom(running.progress.progress.usage)
                if runner.has_timed_out:
                    result.outcome = AttemptResult.FRAMEWORK_ERROR
                    result.failure.CopyFrom(Failure(message=RUNNER_TIMED_OUT))
                elif not runner.is_killed:
                    result.outcome = AttemptResult.WORKER_FAULT
                    result.failure.CopyFrom(Failure(message=RUNNER_DIED))
                self._finish_attempt(runner, result)

    def _finish_attempt(self, runner: Runner, result: AttemptResult) -> None:
        running = self._busy.pop(runner)
        job_id = running.attempt.job_id
        if running.cache_keys:
            self._report_cached_splits(running.cache_keys, result.cached_bytes)
        self._send_queue.put(TaskTrackerMessage(result=result))
        if job := self._jobs.get(job_id):
            job.results.append(_compact_result(result))
        elif not self._busy:
            self._start_idle_timer()

    def _start_idle_timer(self) -> None:
        self._idle_timer.cancel()
        self._idle_timer = threading.Timer(IDLE_SECONDS, self._stop_idle_runners)
        self._idle_timer.daemon = True
        self._idle_timer.start()

    def _stop_idle_runners(self) -> None:
        with self._lock:
            while self._idle:
                self._idle.pop().kill()


def _compact_result(result: AttemptResult) -> AttemptResult:
    """Copy `result` with only the stderr that explains a failure, as a job has many attempts."""
    compacted = AttemptResult()
    compacted.CopyFrom(result)
    compacted.stderr = result.stderr[-KEPT_STDERR_BYTES:] if result.HasField("failure") else b""
    return AttemptResult.FromString(
        compacted.SerializeToString()
    )  # Frees what the copy still holds.
