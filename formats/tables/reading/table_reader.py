"""The rows of a range of a Parquet or ORC file, as JSON lines.

A range owns the row groups or stripes that start in it. Batches are sized by the length of the JSON
text of the batch before, so memory does not depend on the size of a row group.
"""

import io
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar

import pyarrow as pa

from ...batch.column import Column
from ...errors import FormatError
from ...io.split_reader import read_at
from ..footers import get_row_group_offset, list_stripe_offsets
from .json_encoder import encode_array, encode_objects

BATCH_BYTES = 1 << 20
_BATCH_BYTES_PER_COLUMN = 32 << 10  # Amortizes the cost of each call for a wide table.
_MAX_BATCH_BYTES = 16 << 20
_FIRST_BATCH_ROWS = 8
_MAX_BATCH_ROWS = 1 << 14
_BATCH_GROWTH = 8
_READ_BUFFER_BYTES = 32 << 20  # Over all selected columns.
_MIN_COLUMN_BUFFER_BYTES = 64 << 10
_MAX_COLUMN_BUFFER_BYTES = 4 << 20
_MAX_LISTED_COLUMNS = 50

# The selected columns, and the same in nanoseconds if some are INT96. See `encode_array`.
Batch = tuple[Any, Any]


class TableReader(ABC):
    """Reads `file`, which has `length` bytes.

    `columns` selects and orders the fields of each line, and is empty for all. `constants` has the
    JSON values of further columns. One that the file also has is ignored.
    """

    format_name: ClassVar[str]

    def __init__(
        self,
        file: io.RawIOBase,
        length: int,
        columns: Sequence[str] = (),
        constants: Mapping[str, bytes] | None = None,
    ) -> None:
        self._file, self._length = _ArrowSource(file, length), length
        self._requested_names, self._constants = list(columns), dict(constants or {})
        self._names: list[str] = []
        self._batch_rows = _FIRST_BATCH_ROWS

    @property
    def bytes_read(self) -> int:
        return self._file.bytes_read

    def read_lines(self, start: int, end: int) -> Iterator[Column]:
        """Yield the lines, with their line feeds, of the bytes from `start` up to `end`."""
        if not self._length:  # Hive and Hadoop leave empty files among a table's parts.
            return
        try:
            for batch, nanosecond_batch in self._read_batches(start, end):
                if len(batch):
                    lines = self._encode_batch(batch, nanosecond_batch)
                    self._resize_batches(lines)
                    yield lines
        except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
            if self._file.error or isinstance(error, MemoryError):
                raise self._file.error or error from None
            raise FormatError(
                f"The file cannot be read as {self.format_name}: {str(error).strip().rstrip('.')}. "
                "Check the input format, or copy the file again."
            ) from None

    @abstractmethod
    def _read_batches(self, start: int, end: int) -> Iterator[Batch]:
        """Yield batches of about `_batch_rows` rows, after calling `_select_columns`."""

    def _select_columns(self, file_names: list[str]) -> list[str]:
        """Choose the fields of a line, and return those that are among `file_names`."""
        counts = Counter(file_names)
        self._constants = {n: value for n, value in self._constants.items() if n not in counts}
        available_names = [*file_names, *self._constants]
        self._names = self._requested_names or available_names
        for name in self._names:
            if name not in counts and name not in self._constants:
                listed = ", ".join(map(repr, available_names[:_MAX_LISTED_COLUMNS]))
                raise FormatError(
                    f"The table has no column {name!r}, which howdah.input.columns names. Its "
                    f"columns are {listed}{', ...' * (len(available_names) > _MAX_LISTED_COLUMNS)}."
                )
            if counts[name] > 1:
                raise FormatError(
                    f"The table has {counts[name]} columns named {name!r}, but a JSON object holds "
                    "one. Rename them, or select the others with howdah.input.columns."
                )
        return [name for name in self._names if name in counts]

    def _encode_batch(self, batch: Any, nanosecond_batch: Any) -> Column:
        def encode_column(name: str) -> Column:
            has_int96 = nanosecond_batch is not None and name in nanosecond_batch.schema.names
            return encode_array(batch[name], nanosecond_batch[name] if has_int96 else None)

        fields = ((name, self._constants.get(name) or encode_column(name)) for name in self._names)
        return encode_objects(fields, len(batch), b"\n")

    def _get_batch_bytes(self) -> int:
        return min(max(BATCH_BYTES, len(self._names) * _BATCH_BYTES_PER_COLUMN), _MAX_BATCH_BYTES)

    def _resize_batches(self, lines: Column) -> None:
        row_count = self._get_batch_bytes() * len(lines) // len(lines.content) + 1
        self._batch_rows = min(row_count, _BATCH_GROWTH * self._batch_rows, _MAX_BATCH_ROWS)


class ParquetReader(TableReader):
    """Streams each row group page by page."""

    format_name = "Parquet"

    def _read_batches(self, start: int, end: int) -> Iterator[Batch]:
        file = self._open_file("ms")
        metadata, names = file.metadata, set(self._select_columns(file.schema_arrow.names))
        paths = file.reader.column_paths
        leaves = [index for index, path in enumerate(paths) if path[0] in names]
        int96_names = {paths[i][0] for i in leaves if file.schema[i].physical_type == "INT96"}
        int96_leaves = [index for index in leaves if paths[index][0] in int96_names]
        buffer_bytes = _READ_BUFFER_BYTES // max(1, len(leaves))
        buffer_bytes = min(max(buffer_bytes, _MIN_COLUMN_BUFFER_BYTES), _MAX_COLUMN_BUFFER_BYTES)
        readers = [
            (self._open_file(unit, metadata=metadata, buffer_size=buffer_bytes).reader, indexes)
            for unit, indexes in [("ms", leaves), ("ns", int96_leaves)][: 1 + bool(int96_leaves)]
        ]
        for index in range(metadata.num_row_groups):
            row_group = metadata.row_group(index)
            if row_group.num_rows and start <= self._get_offset(row_group) < end:
                stored_bytes = sum(row_group.column(i).total_uncompressed_size for i in leaves)
                max_rows = self._get_batch_bytes() * row_group.num_rows // max(1, stored_bytes) + 1
                yield from self._read_row_group(readers, index, row_group.num_rows, max_rows)

    def _open_file(self, int96_unit: str, **options: Any) -> Any:
        import pyarrow.parquet as pq

        return pq.ParquetFile(
            self._file,
            pre_buffer=False,
            coerce_int96_timestamp_unit=int96_unit,
            page_checksum_verification=True,
            arrow_extensions_enabled=True,
            **options,
        )

    def _get_offset(self, row_group: Any) -> int:
        if not row_group.num_columns:
            return 0
        chunk = row_group.column(0)
        offset = get_row_group_offset(chunk.data_page_offset, chunk.dictionary_page_offset)
        return min(max(offset, 0), self._length - 1)

    def _read_row_group(
        self, readers: list[tuple[Any, list[int]]], index: int, row_count: int, max_rows: int
    ) -> Iterator[Batch]:
        iterators = [
            reader.iter_batches(min(self._batch_rows, max_rows), [index], leaves, use_threads=False)
            for reader, leaves in readers
        ]
        for batch, *others in zip(*iterators, strict=True):
            row_count -= len(batch)
            yield batch, others[0] if others else None
            for reader, _ in readers:
                reader.set_batch_size(min(self._batch_rows, max_rows))
        if row_count:
            raise pa.ArrowInvalid(f"row group {index} lacks {row_count:,} rows")


class OrcReader(TableReader):
    """Decodes the selected columns of one stripe at a time."""

    format_name = "ORC"

    def _read_batches(self, start: int, end: int) -> Iterator[Batch]:
        from pyarrow import orc

        file = orc.ORCFile(self._file)
        all_names = file.schema.names
        names = self._select_columns(all_names) or all_names[:1]  # One column gives the row count.
        offsets = [0] * file.nstripes
        if start or end < self._length:
            offsets = list_stripe_offsets(self._file, self._length)
        for index, offset in enumerate(offsets):
            if start <= min(offset, self._length - 1) < end:
                stripe = file.read_stripe(index, names)
                max_rows = self._get_batch_bytes() * len(stripe) // max(1, stripe.nbytes) + 1
                row = 0
                while row < len(stripe):
                    row_count = min(self._batch_rows, max_rows)
                    yield stripe.slice(row, row_count), None
                    row += row_count
                del stripe


class _ArrowSource(io.RawIOBase):
    """Gives Arrow complete reads of `file`, and keeps an I/O `error` apart from Arrow's own."""

    def __init__(self, file: io.RawIOBase, length: int) -> None:
        self._file, self._length, self._position = file, length, 0
        self.bytes_read = 0
        self.error: Exception | None = None

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._length)[whence]
        return self._position

    def read(self, size: int = -1) -> bytes:
        remaining_bytes = self._length - self._position
        if self._position < 0 or remaining_bytes <= 0:  # The offset is from a corrupt footer.
            return b""
        size = remaining_bytes if size < 0 else min(size, remaining_bytes)
        try:
            data = read_at(self._file, self._position, size)
        except Exception as error:
            self.error = error
            raise
        self._position += len(data)
        self.bytes_read += len(data)
        return data
