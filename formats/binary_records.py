"""Records that are not delimited: those of a fixed length, and whole files."""

from collections.abc import Iterator

import numpy as np

from .batch.column import Column
from .batch.record_batch import BYTES, LONG, RecordBatch, RecordLayout
from .errors import MAX_RECORD_BYTES, FormatError
from .io.split_reader import SplitReader
from .java.data_io import encode_numbers
from .kernels.arrays import Buffer, view_bytes
from .streaming import typed_bytes

MAX_STREAMED_VALUE_BYTES = 2**31 - 1  # A binary protocol's length is a signed 32-bit integer.


def read_fixed_length_records(split: SplitReader, record_bytes: int) -> Iterator[RecordBatch]:
    """Yield the records that start in `split` as values, with their offsets as keys."""
    buffer = split.open_aligned_range(record_bytes)
    for data in buffer:
        size = len(data) - len(data) % record_bytes
        if buffer.is_at_end and size < len(data):
            raise FormatError(
                f"Partial record(length = {len(data) - size}) found at the end of the file, at "
                f"byte {buffer.offset + size}. Check that fixedlengthinputformat.record.length="
                f"{record_bytes} includes any line ending, or copy the file again."
            )
        buffer.consume_bytes(size)
        if size:
            offsets = np.arange(0, size + 1, record_bytes)
            yield RecordBatch.from_pairs(
                encode_numbers(offsets[:-1] + buffer.offset, ">i8"),
                Column(view_bytes(data), offsets),
                RecordLayout(key_type=LONG, value_type=BYTES),
            )


def read_whole_file(split: SplitReader, name: bytes, length: int) -> RecordBatch:
    """Return one record: the file's `name`, and the `length` bytes of `split`."""
    _check_length(length, MAX_RECORD_BYTES, "Give the job a mapper command")
    value = Column.from_strings([b"".join(map(bytes, _read_chunks(split)))])
    return RecordBatch.from_pairs(
        Column.from_strings([name]), value, RecordLayout(value_type=BYTES)
    )


def encode_whole_file(
    split: SplitReader, name: bytes, length: int, protocol: str
) -> Iterator[Buffer]:
    """Yield the stdin of a mapper that reads `protocol`, without holding the file in memory."""
    if protocol == "KEY_ONLY_TEXT":
        yield name + b"\n"
        return
    if protocol != "TEXT":
        _check_length(length, MAX_STREAMED_VALUE_BYTES, "Read it as stdin, without -io")
        is_typed = protocol == "TYPED_BYTES"
        key_code = bytes([typed_bytes.STRING] * is_typed)
        value_code = bytes([typed_bytes.BYTES] * is_typed)
        yield key_code + len(name).to_bytes(4) + name + value_code + length.to_bytes(4)
    yield from _read_chunks(split)


def _read_chunks(split: SplitReader) -> Iterator[memoryview]:
    buffer = split.open_exact_range()
    for data in buffer:
        buffer.consume_bytes(len(data))
        yield data


def _check_length(length: int, limit: int, hint: str) -> None:
    if length > limit:
        raise FormatError(
            f"The file has {length:,} bytes, and the limit for this record is {limit:,}. {hint}."
        )
