"""Finalization of a job: from its final state, through the commit, to the history.

The order of the steps matters. The final state is synced before the output appears, so that a
restart repeats the commit and cannot run or kill the job instead. Success is reported as soon as
the output exists. The NameNode's hold on the job is released last, when no restart could need its
staging directory.

A deposed JobTracker cannot journal, so it gets no further than the step that it is in. It never
takes its own loss of the lease for a failure of the job.
"""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable
from functools import partial

from ...common.errors import HowdahError, format_error
from ...common.routed_paths import check_routed_paths
from ...common.rpc.retry import await_with_retry
from ...protos.generated.job_pb2 import Output
from ...protos.generated.jobtracker_pb2 import JobEvent, JobStatus
from ...protos.generated.journal_pb2 import JobFinalState
from ..journal.environment_store import EnvironmentStore
from ..journal.journal import Journal
from ..runtime.filesystem_executor import FileSystemExecutor
from ..runtime.job_in_progress import JobInProgress
from ..runtime.job_table import JobTable
from .fence import TermFence
from .kept_schema import check_kept_schema

log = logging.getLogger(__name__)

ATTEMPT_STOP_TIMEOUT_SECONDS = 2  # How long a failed or killed job waits for its attempts to stop.
RETRY_SECONDS = 5


class JobFinalizer:
    """The steps of finalization, which the driver calls in the order of their definitions."""

    def __init__(
        self,
        journal: Journal,
        filesystem: FileSystemExecutor,
        environments: EnvironmentStore,
        fence: TermFence,
    ) -> None:
        self._fence = fence
        self._journal, self._filesystem, self._environments = journal, filesystem, environments

    async def save_replays(self, job: JobInProgress) -> None:
        """Save the failed tasks of `job`. After a restart, it may no longer have their files."""
        if job.crashes:
            with contextlib.suppress(OSError):
                await asyncio.to_thread(
                    lambda: self._journal.replays.save_job(job.id, job.build_replays())
                )

    async def record_final_state(self, job: JobInProgress) -> None:
        """Sync the final state of `job`. If the disk is full, fail it, which frees its files."""
        final_state = _get_final_state(job)
        try:
            await self._journal.save_final_state(final_state)
        except OSError as error:
            self._fence.check_not_deposed()
            job.mark_failed(format_error(error))

    async def wait_for_readers(self, job: JobInProgress, jobs: JobTable) -> None:
        """Wait until none of `jobs` reads a file that the commit of `job` would take away from it.

        Only a job without a final state is waited for, so two jobs never wait for each other.
        """
        final_state = _get_final_state(job)
        is_to_commit = final_state.status.state == JobStatus.SUCCEEDED and not final_state.committed
        if not (is_to_commit and job.spec.output.mode):
            return
        checked_ids: set[str] = set()
        while others := [j for j in jobs.values() if not (j.final_state or j.id in checked_ids)]:
            manifests = job.build_commit_manifests()
            for other in others:
                checked_ids.add(other.id)
                uris = other.map_inputs.iterate_file_uris()
                if await self._filesystem.run_in_thread(
                    partial(job.committer.would_replace_input, uris, manifests)
                ):
                    text = f"The commit waits for {other.id}, which reads the old output."
                    job.log_event(JobEvent(warning=text))
                    await other.finished.wait()

    async def finalize_job(self, job: JobInProgress, *, resumed: bool) -> None:
        """Commit or discard the output of `job`, and end it. `resumed` is True after a restart."""
        final_state = _get_final_state(job)
        if not job.committer.needs_credentials:
            self._environments.delete_job(job.id)
        if final_state.status.state == JobStatus.SUCCEEDED and not final_state.committed:
            await self._commit_output(job, final_state, resumed)
        if final_state.status.state == JobStatus.FAILED and final_state.successful_attempt_ids:
            with contextlib.suppress(HowdahError, OSError):
                await self._filesystem.run_in_thread(
                    lambda: job.committer.undo_commit(job.build_commit_manifests())
                )
        if final_state.status.state != JobStatus.SUCCEEDED or job.committer.needs_credentials:
            await wait_with_timeout(ATTEMPT_STOP_TIMEOUT_SECONDS, job.wait_until_attempts_stop())
        if job.committer.relies_on_journal:
            try:
                await self._filesystem.run_in_thread(job.committer.cleanup_job)
            except OSError as error:
                job.log_event(
                    JobEvent(warning=f"Cannot remove the staging directory {format_error(error)}")
                )
        self._fence.check_not_deposed()
        self._environments.delete_job(job.id)
        job.mark_ended()
        state = JobStatus.State.Name(final_state.status.state)
        log.info("%s %s %s", job.id, state, final_state.status.failure)

    async def _commit_output(
        self, job: JobInProgress, final_state: JobFinalState, resumed: bool
    ) -> None:
        """Commit the output of `job`. If that fails, journal the job as failed."""
        try:
            await self._filesystem.call_with_retry(partial(_check_and_commit, job, resumed))
        except (HowdahError, OSError) as error:
            await self._fence.wait_until_active()  # A successor may have caused the error.
            job.mark_failed(
                f"Cannot commit the output to {job.spec.output.uri}: {format_error(error)}"
            )
            await self.record_final_state(job)  # Otherwise a restart would retry the commit.
            return
        if job.committer.relies_on_journal:
            # The user may now move the output, so a restart must not verify it again.
            job.mark_committed()
            with contextlib.suppress(OSError):
                # After an overwrite, only the journal can tell the new output from the old one.
                sync = bool(job.spec.output.mode) or job.committer.needs_credentials
                await self._journal.save_final_state(final_state, sync=sync)
            self._fence.check_not_deposed()  # The successor needs the staging directory.

    async def move_to_history(self, job: JobInProgress) -> None:
        """Close `job` in the journal, retrying while the disk is full."""
        report = job.build_report()
        size_bytes = job.history_bytes + report.ByteSize()
        await await_with_retry(
            lambda: self._journal.close_job(job.get_status(), report, size_bytes),
            OSError,
            RETRY_SECONDS,
            lambda error: log.warning(
                "%s is not in the history yet: %s", job.id, format_error(error)
            ),
        )

    async def release_hold(self, job_id: str) -> None:
        """Make the NameNode unpin the inputs of `job_id` and remove its staging directory."""
        try:
            await self._filesystem.call_with_retry(
                partial(self._filesystem.files.release_job, job_id)
            )
        except (HowdahError, OSError) as error:  # The next sweep tries again.
            log.warning("Cannot release %s: %s", job_id, format_error(error))


async def wait_with_timeout(seconds: float, condition: Awaitable[object]) -> None:
    """Wait for `condition`, and return without an error after `seconds`."""
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await condition


def _check_and_commit(job: JobInProgress, is_retry: bool) -> None:
    manifests = job.build_commit_manifests()
    output = job.spec.output
    if output.HasField("routing"):
        check_routed_paths(manifests.values())
        if output.format == Output.PARQUET and output.mode == Output.OVERWRITE_PARTITIONS:
            check_kept_schema(*job.connection.resolve(output.uri), output, manifests)
    job.committer.commit_job(manifests, is_retry=is_retry)


def _get_final_state(job: JobInProgress) -> JobFinalState:
    assert job.final_state
    return job.final_state
