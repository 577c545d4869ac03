"""Job submission: from a request to a journaled job in the scheduler."""

import asyncio
import errno
import logging
import os
import time
from functools import partial

from ...client.connection import Connection
from ...common.errors import (
    StoreUnreachableError,
    UnreachableError,
    UsageError,
    encode_errno,
    format_error,
)
from ...protos.generated.job_pb2 import JobSpec, Output
from ...protos.generated.jobtracker_pb2 import (
    JobEvent,
    JobStatus,
    PhaseStatus,
    SubmitRequest,
    SubmitResponse,
)
from ...protos.generated.journal_pb2 import StoredPlan
from ..journal.environment_store import EnvironmentStore
from ..journal.journal import Journal, SavedJob, get_wall_time_ms
from ..runtime.driver import SchedulerDriver
from ..runtime.filesystem_executor import FileSystemExecutor
from ..runtime.job_in_progress import JobInProgress
from ..runtime.job_table import JobTable
from ..scheduler.admission import explain_unmet_request, list_requests
from ..scheduler.messages import JobAdded
from ..scheduler.workers import REGISTRATION_SECONDS
from .incremental.reuse import CacheContext
from .input_listing import JobRejectedError
from .input_probe import build_format_warning
from .overwrite_guard import do_outputs_conflict
from .planner import plan_job
from .split_advice import explain_unsplit_files

log = logging.getLogger(__name__)

MAX_OPEN_JOBS = 1000
REGISTRATION_POLL_SECONDS = 0.05
IDS_PER_STAMP = 9999  # mrjob recognises a job id only by its four final digits.


class JobSubmitter:
    """Accepts jobs. A request id creates at most one job, and no two jobs share an output."""

    def __init__(
        self,
        jobs: JobTable,
        driver: SchedulerDriver,
        journal: Journal,
        environments: EnvironmentStore,
        filesystem: FileSystemExecutor,
    ) -> None:
        self._jobs, self._driver, self._journal = jobs, driver, journal
        self._environments, self._filesystem = environments, filesystem
        self._submitting: dict[bytes, asyncio.Task[SubmitResponse]] = {}  # By request id.
        self._planning: dict[str, Output] = {}  # By job id, until `jobs` has the job.
        self._job_id_lock = asyncio.Lock()
        self._stamp, self._sequence = 0, IDS_PER_STAMP

    @property
    def job_count(self) -> int:
        """The number of jobs that are being planned or have not ended."""
        return len(self._get_outputs())

    def list_active_job_ids(self) -> set[str]:
        """Return the ids of the jobs that are being planned or are in progress."""
        return {*self._planning, *self._jobs}

    def _get_outputs(self) -> dict[str, Output]:
        jobs = self._jobs.values()
        return self._planning | {j.id: j.spec.output for j in jobs if not j.ended.is_set()}

    async def submit(self, request: SubmitRequest) -> SubmitResponse:
        """Submit the job in `request`, or return the response to an earlier request with its id."""
        request_id = request.request_id
        if not request_id:
            raise UsageError("A submission needs a request id.")
        if request_id not in self._submitting:
            if previous_response := self._journal.find_submission(request_id):
                return previous_response
            self._submitting[request_id] = asyncio.create_task(self._submit_new_job(request))
            self._submitting[request_id].add_done_callback(
                lambda _: self._submitting.pop(request_id)
            )
        # The submission continues if the connection breaks, because the client will retry.
        submission = self._submitting[request_id]
        await asyncio.wait([submission])
        is_accepted = (
            not (submission.cancelled() or submission.exception()) and submission.result().job_id
        )
        if not (is_accepted or self._filesystem.fence.is_active):
            raise UnreachableError("This JobTracker has lost its lease in etcd.")
        return submission.result()

    async def cancel_submissions(self) -> None:
        """Cancel the submissions in progress, which must not outlive their term."""
        for submission in (submissions := list(self._submitting.values())):
            submission.cancel()
        await asyncio.gather(*submissions, return_exceptions=True)

    async def _submit_new_job(self, request: SubmitRequest) -> SubmitResponse:
        """Plan and start the job in `request`. A rejected job leaves no file or hold behind."""
        job_id = await self._allocate_job_id()
        try:
            await self._check_requests(request.spec)
            self._reserve_output(job_id, request.spec.output)
            try:
                connection = self._filesystem.connect_for_job(request.spec)
                plan = await self._plan_job(job_id, request, connection)
                self._reserve_output(job_id, plan.spec.output)  # Now with its links resolved.
                return await self._start_job(job_id, request, plan, connection)
            finally:
                del self._planning[job_id]
                if job_id not in self._jobs:
                    self._environments.delete_job(job_id)
                    self._driver.release_hold_in_background(job_id)
        except StoreUnreachableError as error:  # The client would take it for this daemon's.
            return SubmitResponse(rejection_reason=str(error))
        except JobRejectedError as error:
            message = str(error).encode(errors="backslashreplace").decode()
            return SubmitResponse(
                rejection_reason=message, rejection_errno=encode_errno(error.code)
            )

    async def _allocate_job_id(self) -> str:
        async with self._job_id_lock:
            if self._sequence == IDS_PER_STAMP:
                self._stamp, self._sequence = await self._journal.allocate_stamp(), 0
            self._sequence += 1
            return f"job_{self._stamp}_{self._sequence:04}"

    async def _check_requests(self, spec: JobSpec) -> None:
        """Raise JobRejectedError if no worker can meet the resource requests of `spec`.

        Workers that are just starting get time to register. A cluster without any accepts the job,
        and the scheduler repeats the check when it has one.
        """
        pool, deadline = self._driver.scheduler.pool, time.monotonic() + 2 * REGISTRATION_SECONDS
        while reason := explain_unmet_request(pool, list_requests(spec)):
            if pool.is_settled(now := time.monotonic()):
                raise JobRejectedError(reason)
            if now > deadline:
                return
            await asyncio.sleep(REGISTRATION_POLL_SECONDS)

    def _reserve_output(self, job_id: str, output: Output) -> None:
        """Reserve `output` for `job_id`, or raise JobRejectedError."""
        outputs = self._get_outputs()
        outputs.pop(job_id, None)
        if len(outputs) >= MAX_OPEN_JOBS:
            raise JobRejectedError(
                f"{MAX_OPEN_JOBS:,} jobs are open, which is the limit. Try again later."
            )
        for other_job_id, other_output in outputs.items():
            if do_outputs_conflict(output, other_output):
                written = "it" if other_output.uri == output.uri else other_output.uri
                raise JobRejectedError(
                    f"Output directory {output.uri} already exists: "
                    f"{other_job_id} is writing {written}.\n"
                    f"Choose another, or end that job with: mapred job -kill {other_job_id}",
                    errno.EEXIST,
                )
        self._planning[job_id] = output

    async def _plan_job(
        self, job_id: str, request: SubmitRequest, connection: Connection
    ) -> StoredPlan:
        """Record the hold on `job_id`, then plan the job while its environment is being saved."""
        await self._journal.add_hold(job_id)
        save_task = asyncio.create_task(
            asyncio.to_thread(
                self._environments.save_job, job_id, request.spec, request.environment
            )
        )
        slot_count = self._driver.scheduler.pool.slots
        cache_context = CacheContext(request.environment, self._driver.list_cached_keys())
        try:
            return await self._filesystem.run_in_thread(
                partial(plan_job, connection, job_id, request.spec, slot_count, cache_context)
            )
        finally:
            await save_task

    async def _start_job(
        self, job_id: str, request: SubmitRequest, plan: StoredPlan, connection: Connection
    ) -> SubmitResponse:
        """Journal the job with its `plan`, and add it to the scheduler."""
        submission = SubmitResponse(
            job_id=job_id, input_files=len(plan.files), splits=len(plan.splits)
        )
        saved = SavedJob(
            _build_initial_status(job_id, plan), plan, restart_count=0, final_state=None
        )
        job = JobInProgress(
            saved, request.environment, connection, self._journal, self._filesystem.fence
        )
        maps = await asyncio.to_thread(job.map_inputs.list_map_plans)
        warning = await asyncio.to_thread(build_format_warning, plan)
        # On a cluster that has only just started, this machine's CPU count is the best estimate.
        slot_count = self._driver.scheduler.pool.slots or os.cpu_count() or 1
        split_events = await asyncio.to_thread(explain_unsplit_files, plan, slot_count)
        self._jobs.add(job)
        plan.spec.CopyFrom(job.redacted_spec)  # The job has its own copy of the original.
        save_task = self._journal.add_job(request.request_id, submission, saved, job.build_report())
        if warning:
            job.log_event(JobEvent(warning=warning))
        for event in split_events:
            job.log_event(event)
        try:
            if job.committer.relies_on_journal:
                await save_task
                await self._filesystem.run_in_thread(job.committer.setup_job)
            self._driver.dispatch_event(JobAdded(job_id, job.spec, maps))
            await save_task  # Meanwhile the first tasks start.
        except OSError as error:
            self._driver.abort_job(job, format_error(error))
            raise
        self._driver.count_submission()
        log.info("%s was submitted by %r, with %d maps", job_id, job.spec.user, len(maps))
        return submission


def _build_initial_status(job_id: str, plan: StoredPlan) -> JobStatus:
    spec = plan.spec
    input_bytes = 0 if spec.input.sample_records else sum(file.length for file in plan.files)
    return JobStatus(
        job_id=job_id,
        name=spec.name,
        user=spec.user,
        priority=spec.priority,
        submitted_ms=get_wall_time_ms(),
        maps=PhaseStatus(tasks=len(plan.first_splits), input_bytes=input_bytes),
        reduces=PhaseStatus(tasks=spec.reduces),
        output_uri=spec.output.uri,
    )
