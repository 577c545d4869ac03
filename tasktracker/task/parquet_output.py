"""The state that all Parquet files of one attempt share. Arrow loads only when one is opened."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ...protos.generated.files_pb2 import Manifest
from ...protos.generated.job_pb2 import Output

if TYPE_CHECKING:
    from ...formats.tables.writing.parquet_writer import ParquetDataset, ParquetFileWriter


class ParquetOutput:
    """Opens any number of files, which have one schema and one memory budget between them.

    `schema_summary` is that of the attempt's launch message.
    """

    def __init__(self, config: Output, schema_summary: bytes) -> None:
        self._config, self._schema_summary = config, schema_summary
        self._dataset: ParquetDataset | None = None

    def open_file(self, write: Callable[[Any], None]) -> "ParquetFileWriter":
        """Return the encoder of a new file, whose bytes go to `write`."""
        from ...formats.tables.writing.parquet_writer import ParquetDataset

        self._dataset = self._dataset or ParquetDataset(
            self._config.schema,
            self._config.parquet_compression,
            self._schema_summary,
            self._config.routing.columns,
        )
        return self._dataset.open_file(write)

    def build_schema_report(self) -> Manifest.Schema | None:
        """Return the inferred schema for the attempt's manifest, once all files are finished."""
        if not (self._dataset and self._dataset.summary):
            return None
        return Manifest.Schema(
            summary=self._dataset.summary.encode_json(), fingerprint=self._dataset.get_fingerprint()
        )
