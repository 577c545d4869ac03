"""Reading a split of a SequenceFile. Splits meet at sync markers."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ..batch.column import Column, Spans
from ..batch.record_batch import BYTES, RecordBatch, RecordLayout
from ..codecs import decompress_whole
from ..errors import MAX_RECORD_BYTES, FormatError
from ..io.read_buffer import CHUNK_BYTES, ReadBuffer
from ..io.split_reader import SplitReader
from ..java import writables
from ..java.data_io import measure_vint, read_vint
from ..kernels.arrays import ByteArray, Int32Array, view_bytes
from ..kernels.dispatch import kernel
from ..kernels.memory import load_unsigned, starts_with
from .header import (
    SYNC_BYTES,
    SYNC_ESCAPE,
    FieldReader,
    SequenceFileHeader,
    make_corruption_error,
    parse_header,
)

_MARKER_BYTES = len(SYNC_ESCAPE) + SYNC_BYTES
_ESCAPE = int.from_bytes(SYNC_ESCAPE)
_RECORD_HEADER_BYTES = 8
_SERIALIZED = ""  # In place of a class whose bytes are not interpreted.
_MAX_BLOCK_BYTES = MAX_RECORD_BYTES + (2 << 20)  # A full block and the record that closed it.

_VALID, _WRONG_MARKER, _RECORD_TOO_LONG, _KEY_TOO_LONG = range(4)
_CAUSES = {
    _WRONG_MARKER: "a sync marker is wrong",
    _RECORD_TOO_LONG: f"a record claims over {MAX_RECORD_BYTES >> 20} MiB, which is the limit",
    _KEY_TOO_LONG: "a key is longer than its record",
}


def read_records(split: SplitReader, as_binary: bool = False) -> Iterator[RecordBatch]:
    """Yield batches that are valid until the next is asked for. An empty file has none.

    With `as_binary`, keys and values of any class stay serialized, as BytesWritables.
    """
    for data in split.open_whole_file():
        fields = FieldReader(data)
        try:
            header = parse_header(fields)
        except EOFError:
            continue
        if as_binary:
            header = replace(header, key_type=_SERIALIZED, value_type=_SERIALIZED)
        else:
            _check_types(header)
        body = split.open_records(_SyncMarkerFinder(header.sync_marker), fields.position)
        return (_read_blocks if header.is_block_compressed else _read_single_records)(body, header)
    return iter(())


class _SyncMarkerFinder:
    context_bytes = _MARKER_BYTES

    def __init__(self, marker: bytes) -> None:
        self._marker = marker

    def find_boundary(self, data: bytes) -> int | None:
        return offset if (offset := data.find(self._marker)) >= 0 else None


def _check_types(header: SequenceFileHeader) -> None:
    for java_class in (header.key_type, header.value_type):
        if java_class not in writables.TYPES:
            supported = ", ".join(name.rpartition(".")[2] for name in writables.TYPES)
            raise FormatError(
                f"The SequenceFile holds {java_class[:200]}, which only its Java class can read. "
                f"Write it again with these: {supported}. "
                "Or read its serialized bytes with -inputformat SequenceFileAsBinaryInputFormat."
            )


def _build_batch(keys: Spans, values: Spans, header: SequenceFileHeader) -> RecordBatch:
    """Return the records of serialized `keys` and `values`."""
    if header.key_type == _SERIALIZED:
        return RecordBatch.from_pairs(keys, values, RecordLayout(key_type=BYTES, value_type=BYTES))
    return RecordBatch.from_pairs(
        writables.deserialize_writables(keys, header.key_type),
        writables.deserialize_writables(values, header.value_type),
        RecordLayout(key_type=header.key_type, value_type=header.value_type),
    )


def _read_single_records(buffer: ReadBuffer, header: SequenceFileHeader) -> Iterator[RecordBatch]:
    """A record is its size, its key's size, the key and the value."""
    for view in buffer:
        data = view_bytes(view)
        starts, key_ends, ends = np.empty((3, len(data) // _RECORD_HEADER_BYTES), np.int32)
        count, consumed, status = _scan_records(
            data, view_bytes(header.sync_marker), starts, key_ends, ends
        )
        if status != _VALID:
            raise make_corruption_error(_CAUSES[status])
        buffer.consume_bytes(consumed)
        keys = Spans.from_bounds(data, starts[:count], key_ends[:count])
        values = Spans.from_bounds(data, key_ends[:count], ends[:count])
        if header.codec:
            yield from _decompress_values(keys, values.to_column(), header.codec, header)
        elif count:
            yield _build_batch(keys, values, header)


def _decompress_values(
    keys: Spans, compressed: Column, codec: str, header: SequenceFileHeader
) -> Iterator[RecordBatch]:
    values: list[bytes] = []
    size = 0
    for stop, value in enumerate(compressed.to_list(), 1):
        values.append(decompress_whole(codec, value, MAX_RECORD_BYTES))
        size += len(values[-1])
        if size >= CHUNK_BYTES or stop == len(compressed):
            batch_keys = keys.take_rows(np.arange(stop - len(values), stop))
            yield _build_batch(batch_keys, Column.from_strings(values).spans, header)
            values, size = [], 0


def _read_blocks(buffer: ReadBuffer, header: SequenceFileHeader) -> Iterator[RecordBatch]:
    """A block is a sync marker, a count, and compressed key sizes, keys, value sizes and values."""
    assert header.codec
    for view in buffer:
        fields = FieldReader(view)
        while fields.position < len(view):
            try:
                if fields.read_bytes(_MARKER_BYTES) != header.sync_marker:
                    raise make_corruption_error(_CAUSES[_WRONG_MARKER])
                count = fields.read_count()
                parts = [fields.read_sized_bytes() for _ in range(4)]
            except EOFError:
                break
            buffer.consume_bytes(fields.position)
            keys = _decompress_column(header.codec, parts[0], parts[1], count)
            values = _decompress_column(header.codec, parts[2], parts[3], count)
            if count:
                yield _build_batch(keys, values, header)


def _decompress_column(codec: str, sizes: memoryview, content: memoryview, count: int) -> Spans:
    vints = view_bytes(decompress_whole(codec, sizes, _MAX_BLOCK_BYTES))
    data = view_bytes(decompress_whole(codec, content, _MAX_BLOCK_BYTES))
    offsets = np.zeros(len(vints) + 1, np.int32)
    if _accumulate_sizes(vints, len(data), offsets) != count or offsets[count] != len(data):
        raise make_corruption_error("a block's sizes do not add up")
    return Column(data, offsets[: count + 1]).spans


@kernel
def _scan_records(
    data: ByteArray, marker: ByteArray, starts: Int32Array, key_ends: Int32Array, ends: Int32Array
) -> tuple[int, int, int]:
    """Locate the whole records. Return their count, the bytes consumed and a status."""
    position = count = 0
    while position + 4 <= len(data):
        size = load_unsigned(data, position, 4)
        if size == _ESCAPE:
            if position + len(marker) > len(data):
                break
            if not starts_with(data, position, marker):
                return count, position, _WRONG_MARKER
            position += len(marker)
            continue
        if size > MAX_RECORD_BYTES:
            return count, position, _RECORD_TOO_LONG
        start = position + _RECORD_HEADER_BYTES
        if start + size > len(data):
            break
        key_size = load_unsigned(data, position + 4, 4)
        if key_size > size:
            return count, position, _KEY_TOO_LONG
        starts[count], key_ends[count], ends[count] = start, start + key_size, start + size
        position, count = start + size, count + 1
    return count, position, _VALID


@kernel
def _accumulate_sizes(vints: ByteArray, limit: int, offsets: Int32Array) -> int:
    """Sum the sizes in `vints` into `offsets`. Return their count, or -1 if one is invalid."""
    position = count = 0
    while position < len(vints):
        end = position + measure_vint(vints[position])
        size = read_vint(vints, position) if end <= len(vints) else -1
        if not 0 <= size <= limit - offsets[count]:
            return -1
        offsets[count + 1] = offsets[count] + size
        position, count = end, count + 1
    return count
