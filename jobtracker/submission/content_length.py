"""Estimation of a compressed file's decompressed length, from which its splits are positioned."""

import io

from ...formats.io.decoded_stream import FileDecoder
from ...formats.io.split_reader import read_at

SAMPLE_BYTES = 8 << 20
BZIP2_SAMPLE_BYTES = 2 << 20  # Its decoder is 30 times slower than the others.
MAX_SAMPLE_FACTOR = 16  # Bounds the sample of highly compressible content.
GZIP_SIZE_MODULUS = 1 << 32
GZIP_SIZE_TOLERANCE = 0.25


def estimate_content_length(file: io.RawIOBase, file_length: int, codec: str) -> int:
    """Extrapolate from the start of `file`. Raise FormatError if that part is corrupt."""
    decoder = FileDecoder(file, file_length, codec)
    sample_limit = BZIP2_SAMPLE_BYTES if codec == "bz2" else SAMPLE_BYTES
    sample_bytes = position = 0
    for chunk in decoder.decode_chunks():
        # A decoder reads ahead, by a whole block for bzip2. The sample therefore ends just before
        # a read, when the least input is buffered.
        has_read = decoder.position > position
        if sample_bytes >= (sample_limit if has_read else MAX_SAMPLE_FACTOR * sample_limit):
            break
        sample_bytes, position = sample_bytes + len(chunk), decoder.position
    else:
        return sample_bytes
    estimate = sample_bytes * file_length // position
    if codec == "gz":
        # The trailer has the last member's length modulo 2^32. Most files have one member.
        length = int.from_bytes(read_at(file, file_length - 4, 4), "little")
        length += max(0, round((estimate - length) / GZIP_SIZE_MODULUS)) * GZIP_SIZE_MODULUS
        if length >= (1 - GZIP_SIZE_TOLERANCE) * estimate:
            return length
    return estimate
