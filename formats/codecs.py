"""Compressed streams, in bounded memory. A codec's name is its file suffix without the dot.

This module is on the path of `hdfs dfs -text`, so it loads Arrow only for LZ4 frames.
"""

import bz2
import io
import lzma
import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple, Protocol

import cramjam
from isal import igzip, igzip_lib, isal_zlib

from .errors import MAX_RECORD_BYTES, FormatError

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

Read = Callable[[int], bytes]  # Returns fewer bytes than asked for only at the end.

_LZ4_FRAME_MAGIC = b"\x04\x22\x4d\x18"
_SNAPPY_FRAME_MAGIC = b"\xff\x06\x00\x00sNaPpY"

_INPUT_BYTES = 64 << 10
_OUTPUT_BYTES = 256 << 10
_HADOOP_BLOCK_BYTES = 128 << 10  # Even if it grows, such a block fits Java's buffer of 256 KiB.
_LZ4_MAX_RATIO = 255
# The largest window of `zstd --long`. By default the library rejects one over 2^27 bytes.
_ZSTD_READ_OPTIONS: dict[int, int] = {zstd.DecompressionParameter.window_log_max: 31}


class Compressor(Protocol):
    """The incremental interface of zlib's compression objects."""

    def compress(self, data: Any, /) -> bytes: ...

    def flush(self) -> bytes:
        """End the stream."""


def get_codec(name: str) -> str | None:
    """Return the codec that a file's suffix names, in any case."""
    _, dot, suffix = name.rpartition(".")
    return suffix.lower() if dot and suffix.lower() in DECODERS else None


def compress(codec: str, data: Any) -> bytes:
    compressor = CODECS[codec].compressor()
    return compressor.compress(data) + compressor.flush()


def decompress(codec: str, read: Read) -> Iterator[bytes]:
    """Yield the content of the `codec` stream from `read` in chunks, or raise FormatError."""
    try:
        yield from DECODERS[codec].decode(read)
    except (EOFError, _CorruptDataError) as error:
        cause = "is truncated" if isinstance(error, EOFError) else f"is corrupt ({error})"
        raise make_decoding_error(codec, cause) from None


def make_decoding_error(codec: str, cause: str) -> FormatError:
    """Return the error for invalid `codec` data. `cause` is a predicate, such as "is truncated"."""
    return FormatError(
        f"The {DECODERS[codec].title} data {cause}. Copy the file again from its source, or "
        f"rename it if it ends in .{codec} without being compressed that way."
    )


def decompress_whole(codec: str, data: Any, limit: int) -> bytes:
    """Return the content of `data`. Raise FormatError if it exceeds `limit` bytes."""
    content = bytearray()
    for chunk in decompress(codec, io.BytesIO(data).read):
        content += chunk
        if len(content) > limit:
            raise FormatError(
                f"A compressed block or value decompresses to more than {limit >> 20} MiB, "
                "which is the limit. Write the file with smaller blocks or records."
            )
    return bytes(content)


class _CorruptDataError(Exception):
    """A decoder rejected its input."""


def _call_decoder(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call `function`, and distinguish its error, which may be an OSError, from a read error."""
    try:
        return function(*arguments)
    except Exception as error:
        raise _CorruptDataError(str(error)) from None


def _decode_members(create_decompressor: Callable[[], Any], read: Read) -> Iterator[bytes]:
    """Decode concatenated streams. `BZ2File` would treat a corrupt one as padding."""
    data = b""
    while data := data or read(_INPUT_BYTES):
        if not (data := data.lstrip(b"\0")):  # Tapes and block devices pad with zeros.
            continue
        decompressor = create_decompressor()
        while True:
            chunk = _call_decoder(decompressor.decompress, data, _OUTPUT_BYTES)
            yield chunk
            if decompressor.eof:
                break
            data = read(_INPUT_BYTES) if decompressor.needs_input else b""
            if not (data or chunk):
                raise EOFError
        data = decompressor.unused_data


class _InputFile(io.RawIOBase):
    """`head` and then the bytes from `read`, as a file for a library that pulls its input."""

    def __init__(self, read: Read, head: bytes) -> None:
        self._read = read
        self._head = io.BytesIO(head)
        self.read_error: Exception | None = None

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any, /) -> int:
        try:
            data = self._head.read(len(buffer)) or self._read(min(len(buffer), _INPUT_BYTES))
        except Exception as error:
            self.read_error = error
            raise
        buffer[: len(data)] = data
        return len(data)


def _decode_file(open_file: Callable[[Any], Any], read: Read, head: bytes) -> Iterator[bytes]:
    """Decode with the file reader that `open_file` returns. An error from `read` passes through."""
    input_file = _InputFile(read, head)
    try:
        with open_file(input_file) as reader:
            yield from iter(partial(reader.read, _OUTPUT_BYTES), b"")
    except Exception as error:
        if input_file.read_error:
            raise input_file.read_error from None
        # Arrow has no exception class for truncated input.
        if isinstance(error, EOFError) or "Truncated" in str(error):
            raise EOFError from None
        raise _CorruptDataError(str(error)) from None


def _decode_gzip(read: Read) -> Iterator[bytes]:
    """IgzipDecompressor rejects a valid header that is split between two calls.

    It is still used for input that fits one call, such as a SequenceFile's value, because
    opening a file reader costs several times as much as decoding that.
    """
    head = read(_INPUT_BYTES)
    if rest := read(_INPUT_BYTES):
        return _decode_file(igzip.open, read, head + rest)
    create_decompressor = partial(igzip_lib.IgzipDecompressor, igzip_lib.DECOMP_GZIP)
    return _decode_members(create_decompressor, io.BytesIO(head).read)


def _read_exactly(read: Read, size: int) -> bytes:
    if len(data := read(size)) < size:
        raise EOFError
    return data


def _parse_block_size(field: bytes) -> int:
    if len(field) < 4:
        raise EOFError
    if (size := int.from_bytes(field)) > MAX_RECORD_BYTES:
        raise _CorruptDataError(f"a block claims {size} bytes")
    return size


def _decode_hadoop_blocks(
    decompress_chunk: Callable[[bytes, int], Any], read: Read, head: bytes
) -> Iterator[bytes]:
    """Decode blocks: an uncompressed size, then chunks prefixed with their compressed sizes."""
    while head:
        remaining_bytes = _parse_block_size(head)
        while remaining_bytes:
            chunk = _call_decoder(
                decompress_chunk, _read_exactly(read, _parse_block_size(read(4))), remaining_bytes
            )
            remaining_bytes -= len(chunk)
            yield chunk
        head = read(4)


def _decompress_snappy_block(data: bytes, max_size: int) -> bytes:
    if cramjam.snappy.decompress_raw_len(data) > max_size:
        raise ValueError("a chunk is larger than its block")
    return bytes(cramjam.snappy.decompress_raw(data))


def _decode_snappy_frames(read: Read, head: bytes) -> Iterator[bytes]:
    """A frame is a type byte, three bytes of size and the data."""
    while head:
        frame = head + _read_exactly(read, 4 - len(head))
        frame += _read_exactly(read, int.from_bytes(frame[1:], "little"))
        yield bytes(_call_decoder(cramjam.snappy.decompress, _SNAPPY_FRAME_MAGIC + frame))
        head = read(4)


def _decode_snappy(read: Read) -> Iterator[bytes]:
    if (head := read(4)) == _SNAPPY_FRAME_MAGIC[:4]:
        return _decode_snappy_frames(read, head)
    return _decode_hadoop_blocks(_decompress_snappy_block, read, head)


def _decompress_lz4_block(data: bytes, max_size: int) -> bytes:
    output = bytearray(min(max_size, len(data) * _LZ4_MAX_RATIO))
    size = cramjam.lz4.decompress_block_into(data, output, output_len=len(output))
    return bytes(memoryview(output)[:size])


def _decode_lz4(read: Read) -> Iterator[bytes]:
    if (head := read(4)) == _LZ4_FRAME_MAGIC:
        import pyarrow  # cramjam decodes a frame only as a whole, in unbounded memory.

        return _decode_file(partial(pyarrow.CompressedInputStream, compression="lz4"), read, head)
    return _decode_hadoop_blocks(_decompress_lz4_block, read, head)


class _HadoopBlockCompressor:
    """Writes the framing of Hadoop's BlockCompressorStream around `compress_block`."""

    def __init__(self, compress_block: Callable[[memoryview], Any]) -> None:
        self._compress_block = compress_block
        self._is_empty = True

    def compress(self, data: Any, /) -> bytes:
        chunks = []
        for start in range(0, len(data), _HADOOP_BLOCK_BYTES):
            block = memoryview(data)[start : start + _HADOOP_BLOCK_BYTES]
            compressed = self._compress_block(block)
            chunks += [len(block).to_bytes(4), len(compressed).to_bytes(4), compressed]
            self._is_empty = False
        return b"".join(chunks)

    def flush(self) -> bytes:
        return bytes(4) if self._is_empty else b""


class Codec(NamedTuple):
    """A compression format: its display name, Hadoop class, compressor factory and decoder."""

    title: str
    java_class: str
    compressor: Callable[[], Compressor]
    decode: Callable[[Read], Iterator[bytes]]


class Decoder(NamedTuple):
    """A compression format that can be read: its display name and its decoder."""

    title: str
    decode: Callable[[Read], Iterator[bytes]]


_PACKAGE = "org.apache.hadoop.io.compress."

CODECS = {
    "gz": Codec(
        "gzip",
        _PACKAGE + "GzipCodec",
        partial(isal_zlib.compressobj, wbits=31),
        _decode_gzip,
    ),
    "deflate": Codec(
        "deflate",
        _PACKAGE + "DefaultCodec",
        isal_zlib.compressobj,
        partial(_decode_members, partial(igzip_lib.IgzipDecompressor, igzip_lib.DECOMP_ZLIB)),
    ),
    "bz2": Codec(
        "bzip2",
        _PACKAGE + "BZip2Codec",
        bz2.BZ2Compressor,
        partial(_decode_members, bz2.BZ2Decompressor),
    ),
    "zst": Codec(
        "zstd",
        _PACKAGE + "ZStandardCodec",
        partial(zstd.ZstdCompressor, options={zstd.CompressionParameter.checksum_flag: 1}),
        partial(_decode_members, partial(zstd.ZstdDecompressor, options=_ZSTD_READ_OPTIONS)),
    ),
    "snappy": Codec(
        "snappy",
        _PACKAGE + "SnappyCodec",
        partial(_HadoopBlockCompressor, cramjam.snappy.compress_raw),
        _decode_snappy,
    ),
    "lz4": Codec(
        "lz4",
        _PACKAGE + "Lz4Codec",
        partial(_HadoopBlockCompressor, partial(cramjam.lz4.compress_block, store_size=False)),
        _decode_lz4,
    ),
}

# Hadoop has no class for the last two, so no job writes them.
DECODERS = {name: Decoder(codec.title, codec.decode) for name, codec in CODECS.items()} | {
    name: Decoder(name, partial(_decode_members, lzma.LZMADecompressor)) for name in ("xz", "lzma")
}
