"""The unredacted part of each job in progress: its spec, and its submitter's environment.

They are needed to resume a job, but a database keeps traces of what it deletes. So each job has a
private file for as long as it may start a task, and the journal has a redacted spec.
"""

from collections.abc import Callable, Container, Mapping
from pathlib import Path

from ...common.conf import keys
from ...common.storage import atomic_files
from ...protos.generated.job_pb2 import JobSpec
from ...protos.generated.worker_pb2 import JobDetails

DIRECTORY_NAME = "environments"


class EnvironmentStore:
    """One file per job id, in the `environments` subdirectory of `directory`."""

    def __init__(self, directory: Path, on_saved: Callable[[Path], None] = lambda _: None) -> None:
        """`on_saved` gets the path of each new file, in the thread that saves it."""
        self._directory, self._on_saved = directory / DIRECTORY_NAME, on_saved
        atomic_files.make_directory(self._directory)

    def save_job(self, job_id: str, spec: JobSpec, environment: Mapping[str, bytes]) -> None:
        content = JobDetails(spec=spec, environment=environment).SerializeToString()
        atomic_files.write_file_atomically(self._directory / job_id, content)
        self._on_saved(self._directory / job_id)

    def load_job(self, job_id: str) -> JobDetails:
        """Return what was saved for `job_id`. It has no spec if the file has been deleted."""
        path = self._directory / job_id
        return JobDetails.FromString(path.read_bytes()) if path.exists() else JobDetails()

    def delete_job(self, job_id: str) -> None:
        (self._directory / job_id).unlink(missing_ok=True)

    def delete_all_except(self, job_ids: Container[str]) -> None:
        for path in self._directory.iterdir():
            if path.name not in job_ids:
                path.unlink(missing_ok=True)


def restore_spec(planned: JobSpec, submitted: JobSpec) -> None:
    """Copy the fields that redaction changes from `submitted` into `planned`."""
    planned.name = submitted.name
    for role in ("mapper", "combiner", "reducer"):
        if submitted.HasField(role):
            getattr(planned, role).CopyFrom(getattr(submitted, role))
    planned.command_environment.update(submitted.command_environment)
    for name, value in submitted.properties.items():
        if name != keys.JOB_MAPS:  # The planner has replaced it with the split count.
            planned.properties[name] = value
    for file, original in zip(planned.files, submitted.files, strict=True):
        if original.HasField("content"):
            file.content = original.content
