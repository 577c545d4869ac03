"""The interface through which a job's output is staged and committed on one file system."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from typing import ClassVar, Self

from ...client.connection import Connection
from ...protos.generated.files_pb2 import Manifest
from ...protos.generated.journal_pb2 import StoredPlan
from .fence import TermFence

# By successful attempt id. Of two side files with one path, the later attempt's is committed.
# A path may be nested (`day=1/part-00000`), and one attempt may have 100,000 files or more.
Manifests = Mapping[str, Manifest]


class OutputCommitter(ABC):
    """Publishes the files of a job's successful attempts, and those of no other attempt.

    The JobTracker calls `setup_job` before the first attempt, `commit_job` if the job succeeds,
    and `cleanup_job` in any case. These three may block. A crash may interrupt any of them, so
    each must be safe to repeat on a new instance. They report failure with OSError, and
    `commit_job` also with HowdahError. They pass their `TermFence` before each change, and must
    not damage the output if they resume after a JobTracker with a higher epoch has taken over.
    """

    # True if only the JobTracker's journal records the staged files and the commit. The job is
    # then journaled before `setup_job`, and a completed commit is journaled and never repeated.
    # False if the file system stages and cleans up by itself: only `commit_job` is called.
    relies_on_journal: ClassVar[bool] = True
    # True if the commit and the cleanup use the job's credentials, which are then kept until both
    # have ended. Its attempts must stop before the cleanup, since nothing else can fence them.
    needs_credentials: ClassVar[bool] = False

    @classmethod
    @abstractmethod
    def choose_staging_directory(cls, existing_directory: str, job_id: str) -> str:
        """Return the plan's `staging_directory`, or "" if this committer needs none stored.

        `existing_directory` is the nearest existing ancestor of the output, which may exist too.
        """

    @classmethod
    @abstractmethod
    def from_plan(
        cls, connection: Connection, job_id: str, path: str, plan: StoredPlan, fence: TermFence
    ) -> Self:
        """Return the committer of `job_id`, whose output is `path`. This does no I/O."""

    @abstractmethod
    def get_staging_uri(self, attempt_id: str) -> str:
        """Return the URI of the directory to which `attempt_id` writes."""

    @abstractmethod
    def setup_job(self) -> None:
        """Create what attempts need in order to write."""

    @abstractmethod
    def commit_job(self, manifests: Manifests, *, is_retry: bool) -> None:
        """Verify the staged files against `manifests`, and publish them.

        With `is_retry`, an interrupted call may already have published some or all of them.

        The plan's `spec.output.mode` says which old files go, once the verification has passed:
        with OVERWRITE, everything under the output directory; with OVERWRITE_PARTITIONS, the files
        that have the path of a new one or are directly in `list_replaced_directories`. A commit
        that is not atomic removes the old success marker first, and writes the new one last.
        """

    def undo_commit(self, manifests: Manifests) -> None:  # noqa: B027
        """Remove what a failed `commit_job` has published, once the failure is journaled."""

    def would_replace_input(self, uris: Iterable[str], manifests: Manifests) -> bool:
        """Return whether the commit of `manifests` must wait for a job that reads `uris`."""
        return False

    @abstractmethod
    def cleanup_job(self) -> None:
        """Remove whatever is still staged."""
