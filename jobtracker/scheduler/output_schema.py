"""The agreement of a job's tasks on the inferred schema of its Parquet output.

Each successful attempt reports a summary of its rows and the fingerprint of the schema that it
wrote. Each new attempt starts from the merge of all summaries so far. Once all tasks have
succeeded, those that wrote another schema than the merged summary's run again.
"""

from ...formats.errors import FormatError
from ...formats.tables.inference import ColumnSummary, compute_fingerprint, infer_row_type
from ...protos.generated.files_pb2 import Manifest
from .tasks import Task

MAX_RERUN_ROUNDS = 4  # A deterministic program needs one.
RERUN_NOTE = "Other rows widened the inferred Parquet schema"
RERUN_WARNING = (
    "Some tasks run again, because other rows widened the Parquet schema that they had inferred. "
    "Declare howdah.output.schema to avoid that."
)


class OutputSchema:
    """The merged summary of one job. It stays empty if the job infers no schema."""

    def __init__(self) -> None:
        self.encoded_summary = b""
        self.failure = ""  # Why the job cannot succeed.
        self._summary = ColumnSummary()
        self._fingerprint = b""
        self._written_fingerprints: dict[str, bytes] = {}  # By attempt id.
        self._round_count = 0

    def add_attempt(self, attempt_id: str, schema: Manifest.Schema) -> None:
        """Merge the `schema` that the successful attempt `attempt_id` reported, if any."""
        if not schema.fingerprint:
            return
        self._written_fingerprints[attempt_id] = schema.fingerprint
        self._summary.merge_summary(ColumnSummary.decode_json(schema.summary))
        self.encoded_summary = self._summary.encode_json()
        try:
            self._fingerprint = compute_fingerprint(infer_row_type(self._summary))
        except FormatError as error:
            self.failure = f"The tasks' rows do not fit one Parquet schema. {error}"

    def select_reruns(self, tasks: list[Task]) -> list[Task]:
        """Return those of the resolved `tasks` that wrote another schema, or set `failure`."""
        outdated_tasks = [
            task
            for task in tasks
            if task.successful_attempt
            and self._written_fingerprints.get(task.successful_attempt.id, self._fingerprint)
            != self._fingerprint
        ]
        if not outdated_tasks:
            return []
        self._round_count += 1
        if not self._summary.children:
            self.failure = (
                "No output row has a field, apart from any partition columns, but a Parquet file "
                "needs a column. Print JSON objects with fields, or declare howdah.output.schema."
            )
        elif self._round_count > MAX_RERUN_ROUNDS:
            self.failure = (
                f"The inferred Parquet schema changed in each of {MAX_RERUN_ROUNDS} reruns, so the "
                "program prints other fields or types each time. Declare howdah.output.schema."
            )
        return [] if self.failure else outdated_tasks
