"""Submitting jobs, and looking up the jobs in the JobTracker."""

import contextlib
import logging
import os
import re
import sys
import time
from typing import Unpack

import grpc

from ... import GRPC_DEFAULTS
from ...common.conf.keys import MAX_REDUCES
from ...common.errors import HowdahError, UsageError, decode_errno
from ...protos.generated import jobtracker_pb2 as wire
from ...protos.generated.jobtracker_pb2_grpc import JobTrackerStub
from ..master_client import MasterClient
from .context import JobContext
from .job import RPC_TIMEOUT_SECONDS, Job
from .options import JobOptions, check_options
from .pipes import STANDARD_STREAM, JobPipes, format_discarded_files
from .spec.builder import JobPlan, plan_job
from .spec.cache_files import stage_cache_files

CANCEL_TIMEOUT_SECONDS = 10
REGISTRATION_TIMEOUT_SECONDS, REGISTRATION_POLL_SECONDS = 5, 0.05

log = logging.getLogger("howdah")


class JobClient:
    """Submits jobs to the JobTracker of `context`, and returns `Job` handles.

    Each submission has a random request id, so a retried request never starts a second job.
    """

    def __init__(self, context: JobContext) -> None:
        self._context = context
        self.master = MasterClient(context.cluster, "JobTracker", auto_start=context.auto_start)
        self.stub = JobTrackerStub(self.master.channel)

    def run(self, *, progress: bool = False, **options: Unpack[JobOptions]) -> Job:
        """Submit a job and wait for it to succeed. Ctrl-C kills it. `progress` calls `monitor`."""
        check_options(options)
        with JobPipes(self._context, options) as pipes:
            job = self._submit_job(pipes)
            try:
                if progress:
                    self.monitor(job)
                job.wait()
            except KeyboardInterrupt:
                job.kill()
                raise
            if discarded_names := pipes.write_output():
                log.warning("%s", format_discarded_files(discarded_names))
        return job

    def monitor(self, job: Job) -> wire.JobStatus:
        """Wait for `job` and return its final status. Show progress and a summary on stderr."""
        from .terminal.view import TerminalView

        return TerminalView(sys.stderr).monitor_job(job)

    def submit(self, **options: Unpack[JobOptions]) -> Job:
        """Submit the job that `options` describe. It continues to run if this process exits."""
        check_options(options)
        if options["output"] == STANDARD_STREAM:
            raise UsageError('output="-" needs `run`, which waits for the output.')
        with JobPipes(self._context, options) as pipes:
            return self._submit_job(pipes)

    def _submit_job(self, pipes: JobPipes) -> Job:
        plan = self.plan_job(pipes.options)
        for warning in plan.warnings:
            log.warning("%s", warning)
        pipes.prepare_files(plan.spec)
        context = self._context.apply_job_properties(plan.spec.properties)  # To read the output.
        return Job(self.submit_plan(plan).job_id, context, self.master)

    def plan_job(self, options: JobOptions) -> JobPlan:
        """Return the plan for `options`, in which "auto" reducers become the number of slots."""
        if options.get("reducers") == "auto":
            options = options.copy()
            options["reducers"] = min(self._count_slots(), MAX_REDUCES)
        return plan_job(self._context, options)

    def get_overview(self) -> wire.JobTrackerOverview:
        request = wire.OverviewRequest()
        return self.master.call_rpc(
            lambda: self.stub.GetOverview(request, timeout=RPC_TIMEOUT_SECONDS)
        )

    def _count_slots(self) -> int:
        """Return the slots of the live workers. A cluster that has just started has none yet."""
        deadline = time.monotonic() + REGISTRATION_TIMEOUT_SECONDS
        while not (count := sum(w.slots for w in self.get_overview().workers if w.alive)):
            if time.monotonic() > deadline:
                raise HowdahError(
                    "-numReduceTasks auto counts the slots, but no worker is connected. "
                    "Start one, or give a number."
                )
            time.sleep(REGISTRATION_POLL_SECONDS)
        return count

    def submit_plan(self, plan: JobPlan) -> wire.SubmitResponse:
        """Stage the cache files of `plan` and submit it. Raise the JobTracker's rejection."""
        request = wire.SubmitRequest(request_id=os.urandom(16), spec=plan.spec)
        if self._context.cluster.is_local:
            request.environment.update(_get_task_environment())
        is_incremental = plan.spec.HasField("incremental")
        files = stage_cache_files(self._context, plan.cache_files, inlines_stored=is_incremental)
        request.spec.files.extend(files)
        submission = self._send_request(request)
        if rejection_reason := submission.rejection_reason:
            if submission.rejection_errno:
                raise OSError(decode_errno(submission.rejection_errno), rejection_reason)
            raise HowdahError(rejection_reason)
        return submission

    def get(self, job_id: str) -> Job:
        """Return the handle of `job_id`. Its calls raise FileNotFoundError for an unknown job."""
        if not (match := re.fullmatch("(?:job|application)(_[0-9]+_[0-9]+)", job_id)):
            raise UsageError(f"{job_id!r} is not a job id. `mapred job -list all` shows them.")
        return Job(f"job{match[1]}", self._context, self.master)

    def list(
        self, *, running: bool = False, user: str = "", limit: int = 0
    ) -> list[wire.JobStatus]:
        """Return job statuses, newest first.

        `running` omits finished jobs, `user` selects one user's, and a non-zero `limit` caps the
        count.
        """
        request = wire.ListJobsRequest(running_only=running, user=user, limit=limit)
        return [
            *self.master.call_rpc(
                lambda: self.stub.ListJobs(request, timeout=RPC_TIMEOUT_SECONDS)
            ).jobs
        ]

    def close(self) -> None:
        self.master.channel.close()

    def _send_request(self, request: wire.SubmitRequest) -> wire.SubmitResponse:
        """Send `request`. On KeyboardInterrupt, kill the job if it was created."""
        try:
            return self.master.call_rpc(lambda: self.stub.SubmitJob(request))
        except KeyboardInterrupt:
            # The request may have arrived. Repeating it is the only way to learn the job's id.
            with contextlib.suppress(grpc.RpcError):
                if job_id := self.stub.SubmitJob(request, timeout=CANCEL_TIMEOUT_SECONDS).job_id:
                    self.stub.KillJob(
                        wire.JobRequest(job_id=job_id), timeout=CANCEL_TIMEOUT_SECONDS
                    )
            raise


def _get_task_environment() -> dict[str, bytes]:
    """Return this process's environment, which tasks on the local cluster inherit."""
    return {
        name: os.fsencode(value)
        for name, value in os.environ.items()
        if GRPC_DEFAULTS.get(name) != value and name.isprintable()
    }
