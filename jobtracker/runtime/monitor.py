"""The periodic work of the JobTracker: scheduler ticks, and the reasons why jobs are blocked."""

import asyncio
import time

from ...protos.generated.jobtracker_pb2 import JobStatus
from ..scheduler.messages import Tick
from ..scheduler.tasks import Phase
from .connections import ConnectionTable
from .driver import SchedulerDriver
from .filesystem_executor import FileSystemExecutor
from .job_in_progress import JobInProgress
from .job_table import JobTable
from .time_profile import describe_resource_wait

TICK_INTERVAL_SECONDS = 0.5
PROBE_INTERVAL_SECONDS = 2


class JobMonitor:
    """Two loops, both of which are suspended while `jobs` is empty."""

    def __init__(
        self,
        jobs: JobTable,
        driver: SchedulerDriver,
        connections: ConnectionTable,
        filesystem: FileSystemExecutor,
        *,
        is_local_cluster: bool,
    ) -> None:
        self._jobs, self._driver = jobs, driver
        self._connections, self._filesystem = connections, filesystem
        self._is_local_cluster = is_local_cluster
        self._is_namenode_reachable = True

    async def run_ticks(self) -> None:
        """Send ticks to the scheduler, and update each job's wait reason and time profile."""
        while True:
            await self._jobs.wait_until_non_empty()
            await asyncio.sleep(TICK_INTERVAL_SECONDS)
            self._driver.dispatch_event(Tick())
            for job in self._jobs.values():
                job.update_wait_reason("" if job.ended.is_set() else self._get_wait_reason(job))
                job.record_tick(self._get_outage(job))

    async def probe_namenode(self) -> None:
        """Poll the NameNode's health, because tasks that are blocked on it report nothing."""
        while True:
            await self._jobs.wait_until_non_empty()
            await asyncio.sleep(PROBE_INTERVAL_SECONDS)
            self._is_namenode_reachable = await self._filesystem.is_namenode_reachable()

    def _get_wait_reason(self, job: JobInProgress) -> str:
        """Return the text that follows "is waiting for", or "" if `job` is not blocked."""
        if not self._is_namenode_reachable:
            return f"the NameNode, which does not answer. {self._format_hint('hdfs namenode')}"
        if job.final_state:
            succeeded = job.final_state.status.state == JobStatus.SUCCEEDED
            return "its output to be committed" if succeeded else ""
        if job.state_machine is None or job.state_machine.running_attempts:
            return ""
        if time.monotonic() < job.state_machine.paused_until:
            return ""
        if not self._connections:
            return f"a worker: none is connected. {self._format_hint('mapred tasktracker')}"
        phase, pool = job.state_machine.current_phase, self._driver.scheduler.pool
        if pool.idle and not pool.get_fitting_workers(phase.request):
            return describe_resource_wait(job.state_machine, phase)
        if pool.idle and any(other.reserved_hosts for other in self._list_current_phases()):
            return "resources that are reserved for a larger request of another job"
        if pool.idle:
            return "the retry of a failed task, on another worker if there is one"
        return "a free slot: other jobs have them all. See which with: mapred job -list"

    def _list_current_phases(self) -> list[Phase]:
        return [job.current_phase for job in self._driver.scheduler.jobs.values()]

    def _get_outage(self, job: JobInProgress) -> str:
        """Return the daemon without which `job` cannot run, or "" if none is missing."""
        if not self._is_namenode_reachable:
            return "the NameNode"
        is_paused = job.state_machine and time.monotonic() < job.state_machine.paused_until
        return "a worker to connect" if is_paused or not self._connections else ""

    def _format_hint(self, start_command: str) -> str:
        return f"To start it: {'howdah start' if self._is_local_cluster else start_command}"
