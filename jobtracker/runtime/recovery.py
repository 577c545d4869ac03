"""Recovery of the workers and the jobs in progress from the journal, at start-up."""

import contextlib
import logging
import time

from ...protos.generated.jobtracker_pb2 import AttemptReport
from ..journal.environment_store import EnvironmentStore, restore_spec
from ..journal.journal import Journal, get_wall_time_ms
from ..scheduler.messages import JobAdded, WorkerRecovered
from ..scheduler.workers import LOST_WORKER_RETENTION_SECONDS
from .driver import SchedulerDriver
from .filesystem_executor import FileSystemExecutor
from .job_in_progress import JobInProgress
from .job_table import JobTable

log = logging.getLogger(__name__)


def recover_workers(driver: SchedulerDriver, journal: Journal) -> None:
    """List the TaskTrackers in `journal` as lost, until they register again."""
    tasktrackers = journal.load_tasktrackers(LOST_WORKER_RETENTION_SECONDS * 1000)
    for name, host, slot_count, lost_ms in tasktrackers:
        lost_at = time.monotonic() - (get_wall_time_ms() - lost_ms) / 1000
        driver.dispatch_event(WorkerRecovered(name, host, slot_count, lost_at))


async def recover_jobs(
    jobs: JobTable,
    driver: SchedulerDriver,
    journal: Journal,
    environments: EnvironmentStore,
    filesystem: FileSystemExecutor,
) -> None:
    """Add each open job in `journal` to `jobs`, and resume its tasks or its finalization.

    This must precede any registration, or the worker would be told to purge those jobs.
    """
    await journal.increment_restart_counts()
    for saved in journal.load_open_jobs():
        log.info("Resuming %s", saved.status.job_id)
        submitted = environments.load_job(saved.status.job_id)
        if submitted.HasField("spec"):
            restore_spec(saved.plan.spec, submitted.spec)
        connection = filesystem.connect_for_job(saved.plan.spec)
        job = JobInProgress(saved, submitted.environment, connection, journal, filesystem.fence)
        attempts = job.replay_journal()
        jobs.add(job)
        if job.final_state:
            driver.start_finalization(job, resumed=True)
            continue
        if not submitted.HasField("spec"):  # The redacted commands must never run.
            reason = "The job's file in the JobTracker's environments directory is missing"
            driver.abort_job(job, f"{reason}, so the job cannot resume. Submit it again.")
            continue
        has_output = any(attempt.state == AttemptReport.SUCCEEDED for attempt in attempts)
        if job.committer.relies_on_journal and not has_output:
            with contextlib.suppress(OSError):  # Its tasks then fail, and report the cause.
                await filesystem.run_in_thread(job.committer.setup_job)
        maps = job.map_inputs.list_map_plans()
        added = JobAdded(job.id, job.spec, maps, saved.restart_count, attempts)
        if saved.plan.HasField("split_points"):
            added.split_points = tuple(saved.plan.split_points.keys)
        driver.dispatch_event(added)
    environments.delete_all_except(jobs)
