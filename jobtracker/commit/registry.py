"""The output committer for each URI scheme."""

from ...client.connection import Connection
from ...common.errors import UsageError
from ...protos.generated.journal_pb2 import StoredPlan
from .committer import OutputCommitter
from .fence import TermFence
from .hdfs import HdfsOutputCommitter
from .local import LocalOutputCommitter
from .s3 import S3OutputCommitter

COMMITTER_CLASSES: dict[str, type[OutputCommitter]] = {
    "hdfs": HdfsOutputCommitter,
    "file": LocalOutputCommitter,
    "s3a": S3OutputCommitter,
}


def get_committer_class(scheme: str) -> type[OutputCommitter]:
    """Return the committer class for `scheme`, or raise UsageError if it has none."""
    if scheme not in COMMITTER_CLASSES:
        supported = " or ".join(f"{name}://" for name in COMMITTER_CLASSES)
        raise UsageError(f"A job cannot write its output to {scheme}://. Use {supported}")
    return COMMITTER_CLASSES[scheme]


def create_committer(
    connection: Connection, job_id: str, plan: StoredPlan, fence: TermFence
) -> OutputCommitter:
    """Return the committer for the output of `plan`, with the permissions of `connection`."""
    scheme, path = connection.resolve_uri(plan.spec.output.uri)
    return get_committer_class(scheme).from_plan(connection, job_id, path, plan, fence)
