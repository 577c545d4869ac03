"""The chunks of a command's stdin, and the changes that a retry makes to them."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ...formats.kernels.arrays import Buffer

# Python, Ruby and Perl read 8 KiB at a time, so the record that crashed one is this near.
PACED_BYTES_BEFORE, PACED_BYTES_AFTER = 16 << 10, 4 << 10


class FileRegion(NamedTuple):
    """Input that is also at `offset` of the immutable file `descriptor`."""

    data: memoryview
    descriptor: int
    offset: int


InputChunk = Buffer | FileRegion


def get_chunk_bytes(chunk: InputChunk) -> memoryview:
    return chunk.data if isinstance(chunk, FileRegion) else memoryview(chunk)


class PacedInput(Iterator[InputChunk]):
    """The bytes of `chunks`, with one line in each chunk near the byte `offset`.

    Until byte `end`, PipedProcess writes a chunk only once the previous one has been read. A
    command that processes each line before it reads on has then read nothing past the line at
    which it crashes.
    """

    def __init__(self, chunks: Iterator[InputChunk], offset: int) -> None:
        self.end = offset + PACED_BYTES_AFTER
        self._chunks = _split_lines(chunks, offset - PACED_BYTES_BEFORE, self.end)

    def __next__(self) -> InputChunk:
        return next(self._chunks)


def _split_lines(chunks: Iterator[InputChunk], start: int, end: int) -> Iterator[InputChunk]:
    """Yield `chunks`, cut after each newline between the offsets `start` and `end`."""
    for chunk in chunks:
        data = get_chunk_bytes(chunk)
        first, last = max(start, 0), max(end, 0)
        start, end = start - len(data), end - len(data)
        pieces = (data[:first], *data[first:last].tobytes().splitlines(keepends=True), data[last:])
        yield from filter(len, pieces)


def drop_byte_ranges(chunks: Iterator[InputChunk], offsets: Sequence[int]) -> Iterator[InputChunk]:
    """Yield `chunks` without the ranges whose ascending starts and ends alternate in `offsets`."""
    index = position = 0
    for chunk in chunks:
        data = get_chunk_bytes(chunk)
        while data:
            is_dropped = index % 2
            count = min(len(data), offsets[index] - position) if index < len(offsets) else len(data)
            if count and not is_dropped:
                yield data[:count]
            data, position = data[count:], position + count
            index += index < len(offsets) and position == offsets[index]
