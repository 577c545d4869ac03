"""The cached output of a map-only job's split: its mapper's batches, one after another.

A batch is a header, its layout, its row offsets, its key lengths and its rows.
"""

import io
import struct
from collections.abc import Iterator

import numpy as np

from ...formats.batch.column import Column
from ...formats.batch.record_batch import RecordBatch
from ...protos.generated.shuffle_pb2 import RunFormat
from ..local_storage.map_output_cache import write_fully
from ..shuffle.run_file import get_record_layout

HEADER = struct.Struct("<III")  # The layout's length, the row count and the rows' length.


def write_batch(file: io.FileIO, batch: RecordBatch) -> None:
    layout, rows = RunFormat(**batch.layout._asdict()).SerializeToString(), batch.rows
    write_fully(file, HEADER.pack(len(layout), len(batch), len(rows.content)) + layout)
    indexes = np.concatenate([rows.offsets - rows.offsets[0], batch.key_lengths], dtype=np.int32)
    write_fully(file, indexes.view(np.uint8).data)
    write_fully(file, rows.content.data)


def read_batches(file: io.FileIO, length: int) -> Iterator[RecordBatch]:
    """Yield the batches in the first `length` bytes of `file`."""
    with open(file.fileno(), "rb", closefd=False) as reader:
        reader.seek(0)
        while reader.tell() < length:
            layout_bytes, row_count, content_bytes = HEADER.unpack(reader.read(HEADER.size))
            layout = get_record_layout(RunFormat.FromString(reader.read(layout_bytes)))
            indexes, data = np.empty(2 * row_count + 1, np.int32), np.empty(content_bytes, np.uint8)
            if reader.readinto(indexes.data) + reader.readinto(data.data) != (
                indexes.nbytes + content_bytes
            ):
                raise EOFError(f"{file.name} was truncated while it was being read")
            offsets, key_lengths = indexes[: row_count + 1], indexes[row_count + 1 :]
            yield RecordBatch(Column(data, offsets), key_lengths, layout)
