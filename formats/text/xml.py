"""Records that run from a begin tag through the next end tag. The text between is dropped."""

from collections.abc import Iterator

import numpy as np

from ..batch.column import Column
from ..batch.record_batch import RecordBatch, RecordLayout
from ..errors import FormatError
from ..io.split_reader import SplitReader
from ..kernels.arrays import ByteArray, Int32Array, view_bytes
from ..kernels.dispatch import kernel
from ..kernels.memory import find_pattern
from .delimiters import PatternDelimiter, find_overlaps
from .encodings import SAMPLE_BYTES, reject_wide_text


def read_records(split: SplitReader, begin: bytes, end: bytes) -> Iterator[RecordBatch]:
    """Yield the records of `split` as keys, with empty values."""
    buffer = split.open_records(PatternDelimiter(end) if _is_splittable(begin, end) else None)
    for view in buffer:
        if buffer.offset == 0:
            reject_wide_text(view[:SAMPLE_BYTES].tobytes())
        data = view_bytes(view)
        starts, stops = np.empty((2, len(data) // (len(begin) + len(end))), np.int32)
        count, open_start = _locate_records(data, view_bytes(begin), view_bytes(end), starts, stops)
        # Keep the record that is still open, or else what could be the front of a begin tag.
        consumed = open_start
        if open_start == len(data):
            consumed = max(int(stops[:count].max(initial=0)), len(data) - len(begin) + 1)
        if buffer.is_at_end and (open_start < len(data) or _ends_in_tag(view[consumed:], begin)):
            raise FormatError(
                f"The file ends inside an XML record, with no {end.decode(errors='replace')!r} "
                "after its last begin tag. Copy the file again from its source, or check begin= "
                "and end= in -inputreader."
            )
        buffer.consume_bytes(len(data) if buffer.is_at_end else consumed)
        if count:
            keys = Column.copy_ranges(data, starts[:count], stops[:count])
            yield RecordBatch(keys, keys.lengths, RecordLayout())


def _ends_in_tag(tail: memoryview, begin: bytes) -> bool:
    """Return whether `tail` ends with the front of the tag `begin`, as valid XML cannot."""
    tag = begin.partition(b">")[0] if begin.startswith(b"<") else b""
    return tail.tobytes().endswith(tuple(tag[:size] for size in range(1, len(tag) + 1)))


def _is_splittable(begin: bytes, end: bytes) -> bool:
    """Return whether no record is open after any end tag, so that a split may start there."""
    return not (
        find_overlaps(begin, end)
        or find_overlaps(end, begin)
        or find_overlaps(end, end)
        or begin.startswith(end)
        or end.startswith(begin)
    )


@kernel
def _locate_records(
    data: ByteArray, begin: ByteArray, end: ByteArray, starts: Int32Array, stops: Int32Array
) -> tuple[int, int]:
    """Return the count of whole records, and where an open one starts or else `len(data)`."""
    start, count = find_pattern(data, 0, len(data), begin), 0
    while start < len(data):
        stop = find_pattern(data, start + len(begin), len(data), end) + len(end)
        if stop > len(data):
            break
        starts[count], stops[count] = start, stop
        start, count = find_pattern(data, stop, len(data), begin), count + 1
    return count, start
