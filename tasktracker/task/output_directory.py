"""An attempt's staging directory, on any `FileSystem`."""

import io
import os
from collections.abc import Callable, Iterable
from pathlib import Path

from ...client.fs.base import Attributes, FileSystem, FileWriter
from ...common.counter_names import OUTPUT_GROUP
from ...formats.batch.record_batch import RecordBatch, RecordLayout
from ...protos.generated.files_pb2 import Manifest
from ...protos.generated.job_pb2 import Output
from ..reporter import Reporter
from ..routing.staged_files import StagedFileCreator
from .parquet_output import ParquetOutput
from .record_writer import PartWriter
from .routed_writer import RoutedWriter


class OutputDirectory:
    """Writes part files into `path` on `fs`, where the commands may also write side files.

    The JobTracker commits the directory of one attempt of each task, after it has compared the
    directory with that attempt's manifest. `scratch_directory` and `get_input_uri` are for a
    `RoutedWriter`.
    """

    def __init__(
        self,
        fs: FileSystem,
        path: str,
        config: Output,
        reporter: Reporter,
        scratch_directory: Path,
        get_input_uri: Callable[[], str],
        schema_summary: bytes = b"",
    ) -> None:
        self._parquet = ParquetOutput(config, schema_summary)
        self._fs, self._path, self._config, self._reporter = fs, path, config, reporter
        self._part_lengths: dict[bytes, int] = {}
        self.bytes_written = 0  # Includes a part whose write failed.
        self._attributes = Attributes(
            replication=config.replication or None, block_size=config.block_size or None
        )
        self._creator: StagedFileCreator | None = None  # For an attempt with several parts.
        self._routed_writer: RoutedWriter | None = None
        if config.HasField("routing"):
            self._routed_writer = RoutedWriter(
                fs,
                path,
                config,
                self._attributes,
                self._parquet,
                reporter,
                scratch_directory,
                get_input_uri,
            )
            self._part_lengths = self._routed_writer.file_lengths

    def create_directory(self) -> None:
        self._fs.prepare_staging_directory(self._path)

    def write_part(
        self,
        number: int,
        batches: Iterable[RecordBatch],
        empty_layout: RecordLayout,
        is_last: bool = True,
    ) -> int:
        """Write `batches` as part `number`, and return the record count.

        `empty_layout` has the types that a SequenceFile declares if there are no records. If the
        part `is_last` in its attempt, the slot is released while the part is synced.
        """
        if routed := self._routed_writer:
            try:
                return routed.write_records(number, batches, is_last)
            finally:
                self._count_bytes(routed.bytes_written - self.bytes_written)
                self.bytes_written = routed.bytes_written
        if not (is_last or self._creator):
            self._creator = StagedFileCreator(self._fs, self._path, self._attributes)
        create_file = self._creator.create_file if self._creator else self._create_file
        writer = PartWriter(create_file, number, self._config, empty_layout, self._parquet)
        try:
            with writer:
                for batch in batches:
                    writer.write(batch)
                if is_last:
                    self._reporter.report_syncing()
            if is_last and self._creator:
                self._creator.flush_files()
        finally:
            self.bytes_written += writer.bytes_written
        self._count_bytes(writer.bytes_written)
        if writer.file_name:
            self._part_lengths[writer.file_name.encode()] = writer.bytes_written
        return writer.records_written

    def list_side_files(self) -> dict[bytes, int]:
        """Return the length of each file that is not a part, by its relative path."""
        parts = self._part_lengths
        if self._routed_writer and self._fs.count_staged_files(self._path) == len(parts):
            return {}
        files = self._fs.peek_file_lengths(self._path)
        return {path: length for path, length in files if path not in parts}

    def open_side_file(self, relative_path: bytes) -> io.RawIOBase:
        return self._fs.open(f"{self._path}/{os.fsdecode(relative_path)}")

    def create_side_file(self, relative_path: bytes) -> FileWriter:
        return self._fs.create(f"{self._path}/{os.fsdecode(relative_path)}", parents=True)

    def build_manifest(self) -> Manifest:
        """List the side files as they are now, and the parts as they were written."""
        lengths = self._part_lengths
        # One summary replaces a listing of each key's directory, unless there are side files.
        if not (self._routed_writer and self._fs.count_staged_files(self._path) == len(lengths)):
            lengths = dict(self._fs.scan_file_lengths(self._path)) | lengths
        routed_paths = self._part_lengths if self._routed_writer else {}
        manifest = Manifest(schema=self._parquet.build_schema_report())
        for path, length in lengths.items():
            manifest.files.add(path=path, length=length, is_routed=path in routed_paths)
        self._fs.complete_manifest(manifest)
        return manifest

    def _count_bytes(self, byte_count: int) -> None:
        self._reporter.increment_counter(OUTPUT_GROUP, "Bytes Written", byte_count)
        self._reporter.count_file_bytes(self._fs.uri, "written", byte_count)

    def _create_file(self, name: str) -> FileWriter:
        return self._fs.create(f"{self._path}/{name}", attributes=self._attributes)
