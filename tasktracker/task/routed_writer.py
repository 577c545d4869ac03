"""A task's records, written to the files that they select."""

from collections.abc import Callable, Iterable
from contextlib import closing
from itertools import groupby
from operator import itemgetter
from pathlib import Path

from ...client.fs.base import Attributes, FileSystem, FileWriter
from ...common import paths
from ...common.errors import UsageError, format_error
from ...common.manifests import format_part_name
from ...common.routed_paths import OutputPathSet, PathConflictError, format_path, get_trailing_legs
from ...formats.batch.record_batch import RecordBatch
from ...protos.generated.job_pb2 import Output, Routing
from ..errors import TaskFailure
from ..reporter import Reporter
from ..routing.grouping import group_by_key
from ..routing.routes import LINE_LAYOUT, convert_values_to_lines, route_batch, validate_path
from ..routing.staged_files import StagedFileCreator
from .parquet_output import ParquetOutput
from .record_writer import PartWriter

MAX_FILES_PER_ATTEMPT = 1_000_000  # Each has an entry in the attempt's manifest.


class RoutedWriter:
    """Writes the files of one attempt under `root` on `fs`, as `config.routing` says.

    `get_input_uri` returns the URI of the file that a map is reading.
    """

    def __init__(
        self,
        fs: FileSystem,
        root: str,
        config: Output,
        attributes: Attributes,
        parquet: ParquetOutput,
        reporter: Reporter,
        scratch_directory: Path,
        get_input_uri: Callable[[], str],
    ) -> None:
        self._fs, self._config, self._reporter = fs, config, reporter
        self._scratch_directory, self._get_input_uri = scratch_directory, get_input_uri
        self._creator = StagedFileCreator(fs, root, attributes)
        self._parquet = parquet
        self._paths = OutputPathSet()
        self._has_hidden_path = False
        self.file_lengths: dict[bytes, int] = {}  # By relative path.
        self.bytes_written = 0  # Includes a file whose write failed.

    def write_records(self, number: int, batches: Iterable[RecordBatch], is_last: bool) -> int:
        """Write `batches` as the files of part `number`, and return the record count.

        Small files may be held back until the part that `is_last` in its attempt.
        """
        routing, record_count = self._config.routing, 0
        if routing.source == Routing.INPUT_PATH:
            route = get_trailing_legs(self._get_input_uri(), routing.trailing_legs).encode()
            records = batches if routing.keeps_key else map(convert_values_to_lines, batches)
            record_count = self._write_file(route, number, records)
        else:
            routed = (route_batch(batch, self._config) for batch in batches if len(batch))
            with closing(group_by_key(routed, self._scratch_directory)) as slices:
                for route, group in groupby(slices, itemgetter(0)):
                    lines = (convert_values_to_lines(records) for _, records in group)
                    record_count += self._write_file(route, number, lines)
        if is_last:
            self._creator.flush_files()
        return record_count

    def _write_file(self, route: bytes, number: int, batches: Iterable[RecordBatch]) -> int:
        """Write the file for `route`, unless `batches` is empty. Return the record count."""
        part_name = format_part_name(number, self._config).encode()
        _, dot, suffix = part_name.partition(b".")
        path = route + dot + suffix if self._config.routing.is_leaf else route + b"/" + part_name

        def create_file(_: str) -> FileWriter:
            validate_path(route and path)
            self._add_path(path)
            return self._creator.create_file(path.decode())

        writer = PartWriter(create_file, number, self._config, LINE_LAYOUT, self._parquet)
        try:
            with writer:
                for batch in batches:
                    writer.write(batch)
        finally:
            self.bytes_written += writer.bytes_written
        if writer.file_name:
            self.file_lengths[path] = writer.bytes_written
        return writer.records_written

    def _add_path(self, path: bytes) -> None:
        """Record the relative `path`, or raise TaskFailure if the output cannot have that file."""
        try:
            self._fs.check_path(f"/{path.decode()}")
            self._paths.add_file(path, is_routed=True)
        except (UsageError, OSError, PathConflictError) as error:
            raise TaskFailure(format_error(error), non_retryable=True) from None
        if len(self.file_lengths) >= MAX_FILES_PER_ATTEMPT:
            raise TaskFailure(
                f"One task may write {MAX_FILES_PER_ATTEMPT:,} files, and {format_path(path)} is "
                "one more. Use a key that has fewer distinct values.",
                non_retryable=True,
            )
        if not self._has_hidden_path and any(map(paths.is_hidden_name, path.decode().split("/"))):
            self._has_hidden_path = True
            self._reporter.add_warning(
                f"The output path {format_path(path)} has a name that starts with '_' or '.'. "
                "A job that reads the output directory will skip it."
            )
