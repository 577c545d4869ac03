"""Describing, submitting and monitoring streaming jobs.

`spec` converts `JobOptions` and properties to a JobSpec on the client, so that an invalid job is
rejected before submission. `JobClient` submits the spec and returns a `Job`. A `Job` holds only an
id: all state is in the JobTracker, so a job outlives the process that submitted it.
"""

from .job import Job, JobFailed
from .job_client import JobClient
from .options import JobOptions

__all__ = ["Job", "JobClient", "JobFailed", "JobOptions"]
