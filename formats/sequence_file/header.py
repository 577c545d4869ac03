"""The start of a SequenceFile."""

import struct
from dataclasses import dataclass

from ..codecs import CODECS
from ..errors import FormatError

MAGIC = b"SEQ"
VERSION = 6
SYNC_ESCAPE = b"\xff\xff\xff\xff"
SYNC_BYTES = 16

_OLDEST_VERSION = 4
_CODEC_OF_CLASS = {codec.java_class: name for name, codec in CODECS.items()}
_CODEC_OF_CLASS["org.apache.hadoop.io.compress.DeflateCodec"] = "deflate"


def is_sequence_file(head: bytes) -> bool:
    """Check four bytes of `head`. Text may start with SEQ too, but not with a version after it."""
    return len(head) >= 4 and head.startswith(MAGIC) and head[3] < 32 and head[3] not in b"\t\n\r"


def make_corruption_error(cause: str) -> FormatError:
    return FormatError(f"The SequenceFile is corrupt: {cause}. Copy it again from its source.")


class FieldReader:
    """Reads fields one by one. Raises EOFError at one that is not all there."""

    def __init__(self, data: memoryview) -> None:
        self._data = data
        self.position = 0

    def read_bytes(self, size: int) -> memoryview:
        field = self._data[self.position : self.position + size]
        if len(field) < size:
            raise EOFError
        self.position += size
        return field

    def read_count(self) -> int:
        """Read a variable-length integer that cannot be negative."""
        first = self.read_bytes(1)[0]
        if first < 0x80:
            return first
        if not 0x8C <= first <= 0x8F:
            raise make_corruption_error("a length is out of range")
        return int.from_bytes(self.read_bytes(0x90 - first))

    def read_sized_bytes(self) -> memoryview:
        return self.read_bytes(self.read_count())

    def read_string(self) -> str:
        return str(self.read_sized_bytes(), errors="replace")


def encode_vint(count: int) -> bytes:
    size = (count.bit_length() + 7) // 8
    return bytes([count]) if count < 0x80 else bytes([0x90 - size]) + count.to_bytes(size)


@dataclass(frozen=True)
class SequenceFileHeader:
    key_type: str
    value_type: str
    codec: str | None
    is_block_compressed: bool  # Many records are compressed together, and not each value alone.
    sync: bytes

    @property
    def sync_marker(self) -> bytes:
        return SYNC_ESCAPE + self.sync

    def encode(self) -> bytes:
        def encode_string(text: str) -> bytes:
            return encode_vint(len(text)) + text.encode()

        types = encode_string(self.key_type) + encode_string(self.value_type)
        flags = struct.pack("??", self.codec is not None, self.is_block_compressed)
        codec = encode_string(CODECS[self.codec].java_class) if self.codec else b""
        no_metadata = bytes(4)
        return MAGIC + bytes([VERSION]) + types + flags + codec + no_metadata + self.sync


def parse_header(fields: FieldReader) -> SequenceFileHeader:
    head = fields.read_bytes(4).tobytes()
    if not is_sequence_file(head):
        raise FormatError(
            "The file is not a SequenceFile. Drop -inputformat to read text, or use "
            "AutoInputFormat for a mix of both."
        )
    if not _OLDEST_VERSION <= (version := head[3]) <= VERSION:
        raise FormatError(
            f"The SequenceFile has version {version}, and only {_OLDEST_VERSION} to {VERSION} can "
            f"be read. Have the program that made it write version {VERSION}."
        )
    key_type, value_type = fields.read_string(), fields.read_string()
    compressed, is_block_compressed = fields.read_bytes(2)
    codec = None
    if compressed:
        codec = _get_codec_of_class(fields.read_string()) if version >= 5 else "deflate"
    for _ in range(2 * int.from_bytes(fields.read_bytes(4)) if version >= 6 else 0):
        fields.read_sized_bytes()  # Metadata.
    sync = fields.read_bytes(SYNC_BYTES).tobytes()
    return SequenceFileHeader(
        key_type, value_type, codec, bool(codec and is_block_compressed), sync
    )


def _get_codec_of_class(java_class: str) -> str:
    if java_class not in _CODEC_OF_CLASS:
        titles = ", ".join(codec.title for codec in CODECS.values())
        raise FormatError(
            f"The SequenceFile is compressed with {java_class[:200]}, which needs Java. "
            f"Write it again with one of: {titles}."
        )
    return _CODEC_OF_CLASS[java_class]
