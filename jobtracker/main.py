"""The JobTracker's entry point, which constructs its components and owns their lifetimes."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn, cast

from ..common.cluster import home
from ..common.daemon import DaemonContext
from ..common.errors import HowdahError
from ..common.storage.replication.lifecycle import run_terms
from ..common.storage.replication.term import Term
from ..protos.generated.jobtracker_pb2_grpc import add_JobTrackerServicer_to_server
from ..protos.generated.worker_pb2_grpc import (
    add_JobTrackerElectionServicer_to_server,
    add_TaskTrackerProtocolServicer_to_server,
)
from .commit.fence import DeposedError, TermFence
from .commit.finalizer import JobFinalizer
from .journal.environment_store import EnvironmentStore
from .journal.journal import Journal, build_database_spec
from .rpc.client_service import JobTrackerService
from .rpc.tasktracker_service import ElectionService, TaskTrackerService
from .runtime.connections import ConnectionTable
from .runtime.driver import SchedulerDriver
from .runtime.filesystem_executor import FileSystemExecutor
from .runtime.job_table import JobTable
from .runtime.monitor import JobMonitor
from .runtime.recovery import recover_jobs, recover_workers
from .submission.hold_sweeper import HoldSweeper
from .submission.submitter import JobSubmitter

if TYPE_CHECKING:
    from ..common.storage.replication.replicated_term import ReplicatedTerm

log = logging.getLogger(__name__)


class _Shutdown(Exception):
    """Raised in the task group at the end of a term, to cancel the background tasks."""


def serve_until_stopped(daemon: DaemonContext) -> None:
    """Run the JobTracker until `daemon.stopping` is set or a background task fails."""
    spec = build_database_spec(daemon.directory)
    asyncio.run(run_terms(daemon, "jobtracker", spec, partial(_serve_term, daemon)))


async def _serve_term(daemon: DaemonContext, term: Term) -> None:
    """Serve once `term` is active. Raise the first error of any task, unless it is deposed."""
    election = ElectionService(term)
    term.add_service(add_JobTrackerElectionServicer_to_server, election, on_standby=True)
    try:
        async with AsyncExitStack() as cleanup, asyncio.TaskGroup() as task_group:
            on_file_saved = await _wait_until_active(daemon, term, task_group)
            await _serve_until_ended(daemon, term, election, on_file_saved, task_group, cleanup)
    except ExceptionGroup as group:
        errors = [error for error in group.exceptions if not isinstance(error, _Shutdown)]
    if errors and not term.is_deposed:
        raise errors[0]
    for error in errors:
        is_expected = isinstance(error, HowdahError | OSError | DeposedError)
        log.warning("The term has ended: %s", error, exc_info=None if is_expected else error)


async def _wait_until_active(
    daemon: DaemonContext, term: Term, task_group: asyncio.TaskGroup
) -> Callable[[Path], None]:
    """Wait until `term` is active. Return the function that replicates a job's new file."""
    if not term.is_replicated:
        await term.wait_until_active()
        return lambda _: None
    from .journal.file_mirror import FileMirror  # A laptop never imports it.

    mirror = FileMirror(daemon, cast("ReplicatedTerm", term))
    await mirror.follow_until_active()
    task_group.create_task(mirror.run_erasures())
    return mirror.upload_file


async def _serve_until_ended(
    daemon: DaemonContext,
    term: Term,
    election: ElectionService,
    on_file_saved: Callable[[Path], None],
    task_group: asyncio.TaskGroup,
    cleanup: AsyncExitStack,
) -> NoReturn:
    """Recover the jobs, serve RPCs, and raise `_Shutdown` or the driver's fatal error.

    The callbacks in `cleanup` run once the tasks of `task_group` have ended.
    """
    fence, jobs, connections = TermFence(term), JobTable(), ConnectionTable()
    journal, filesystem = Journal(term.database, on_file_saved), FileSystemExecutor(daemon, fence)
    environments = EnvironmentStore(daemon.directory, on_file_saved)
    finalizer = JobFinalizer(journal, filesystem, environments, fence)
    driver = SchedulerDriver(jobs, connections, journal, finalizer, task_group, term)
    submitter = JobSubmitter(jobs, driver, journal, environments, filesystem)
    is_local = daemon.cluster.is_local
    monitor = JobMonitor(jobs, driver, connections, filesystem, is_local_cluster=is_local)
    # The local cluster's own JobTracker has no peer, so every hold in the NameNode is its own.
    owns_all_holds = is_local and (
        daemon.directory == (home.get_home_directory() / "jobtracker").absolute()
    )
    sweeper = HoldSweeper(
        submitter.list_active_job_ids, journal, filesystem, finalizer, owns_all_holds=owns_all_holds
    )
    term.add_service(
        add_JobTrackerServicer_to_server,
        JobTrackerService(jobs, driver, journal, submitter, sweeper, connections),
    )
    term.add_service(
        add_TaskTrackerProtocolServicer_to_server,
        TaskTrackerService(jobs, driver, connections, journal, term),
    )

    async def start_serving() -> None:
        await filesystem.register_epoch()
        recover_workers(driver, journal)
        await recover_jobs(jobs, driver, journal, environments, filesystem)
        await term.start_serving()
        election.is_serving.set()
        for loop in (sweeper.run, monitor.run_ticks, monitor.probe_namenode):
            task_group.create_task(loop())

    def save_running_attempts() -> None:
        if not term.is_deposed:
            for job in jobs.values():  # Keep the progress and stderr of interrupted attempts.
                journal.add_attempts(job.list_running_attempts())

    cleanup.callback(filesystem.close)
    cleanup.callback(save_running_attempts)
    cleanup.push_async_callback(submitter.cancel_submissions)
    cleanup.push_async_callback(term.stop_serving)
    task_group.create_task(start_serving())  # The term may end before this does.
    try:
        await term.wait_until_ended()
    finally:
        term.end()
    raise driver.fatal_error or _Shutdown
