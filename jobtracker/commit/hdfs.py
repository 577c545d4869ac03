"""The output committer for hdfs://."""

from typing import Self

from ...client.connection import Connection
from ...client.fs.hdfs.filesystem import DistributedFileSystem
from ...common.manifests import list_replaced_directories
from ...protos.generated.job_pb2 import Output
from ...protos.generated.journal_pb2 import StoredPlan
from .committer import Manifests, OutputCommitter
from .fence import TermFence


class HdfsOutputCommitter(OutputCommitter):
    """Delegates to the NameNode, which commits a job in one idempotent transaction."""

    relies_on_journal = False

    def __init__(
        self, files: DistributedFileSystem, job_id: str, path: str, output: Output
    ) -> None:
        self._files, self._job_id, self._path = files, job_id, path
        self._output = output

    @classmethod
    def choose_staging_directory(cls, existing_directory: str, job_id: str) -> str:
        return ""

    @classmethod
    def from_plan(
        cls, connection: Connection, job_id: str, path: str, plan: StoredPlan, fence: TermFence
    ) -> Self:
        return cls(connection.files, job_id, path, plan.spec.output)

    def get_staging_uri(self, attempt_id: str) -> str:
        return self._files.uri + self._files.get_staging_path(self._job_id, attempt_id)

    def setup_job(self) -> None:
        """Do nothing: the NameNode creates the staging directory with its hold on the job."""

    def commit_job(self, manifests: Manifests, *, is_retry: bool) -> None:
        non_empty = {
            attempt_id: manifest for attempt_id, manifest in manifests.items() if manifest.files
        }
        output, replaced_directories = self._output, None
        if output.mode == Output.OVERWRITE_PARTITIONS:
            replaced_directories = list_replaced_directories(manifests.values(), output)
        self._files.commit_job(
            self._job_id,
            self._path,
            manifests,
            output.success_marker,
            non_empty,
            overwrite=output.mode == Output.OVERWRITE,
            replaced_directories=replaced_directories,
        )

    def cleanup_job(self) -> None:
        """Do nothing: the NameNode removes the staging directory when the hold is released."""
