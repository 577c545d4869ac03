"""Identifying a file that is not plain text, by its first bytes or else by its suffix.

A signature never consists of printable bytes alone, unless its whole line is fixed, as a PDF's is.
Text that starts with `ORC`, `PAR1`, `BZh`, `SEQ` or `PK` therefore stays text.
"""

import io
import re
from typing import NamedTuple

from .codecs import DECODERS, decompress, get_codec
from .errors import FormatError
from .io.split_reader import read_at

HEAD_BYTES = 4096
_TRIAL_BYTES = 256 << 10  # Hadoop's largest block. Text does not decode to this much by chance.


class FileType(NamedTuple):
    """A format that is not plain text. `title` follows "is" in a message."""

    title: str
    codec: str = ""
    input_format: str = "WholeFileInputFormat"  # The class that reads a file that is not decoded.


ZIP = FileType("a zip archive")
TAR = FileType("a tar archive")
SEQUENCE_FILE = FileType("a SequenceFile", input_format="SequenceFileAsTextInputFormat")
AVRO = FileType("an Avro table", input_format="AvroAsTextInputFormat")
PARQUET = FileType("a Parquet table", input_format="ParquetInputFormat")
ORC = FileType("an ORC table", input_format="OrcInputFormat")
DOCUMENT = FileType("a spreadsheet or an office document")
_COMPRESSED = {name: FileType(f"{codec.title} data", name) for name, codec in DECODERS.items()}
_ARCHIVES_BY_SUFFIX = {"zip": ZIP, "tar": TAR}

_SIGNATURES = {
    rb"\x1f\x8b\x08": _COMPRESSED["gz"],
    # After the block's magic number: its CRC, and the top bits of an index below 900,000.
    rb"BZh[1-9](?:1AY&SY....[\0-\x06]|\x17rE8P\x90)": _COMPRESSED["bz2"],
    rb"\x28\xb5\x2f\xfd": _COMPRESSED["zst"],
    rb"\xfd7zXZ\0": _COMPRESSED["xz"],
    rb"\x04\x22\x4d\x18": _COMPRESSED["lz4"],
    rb"\xff\x06\0\0sNaPpY": _COMPRESSED["snappy"],
    rb"PK(?:\x03\x04|\x05\x06\0|\x07\x08PK)": ZIP,
    rb"SEQ[\x02-\x06].{1,3}[\w$]+\.[\w.$]+": SEQUENCE_FILE,
    rb"Obj\x01.*?(?:\x16avro\.schema|\x14avro\.codec)": AVRO,
    rb"PAR1\x15": PARQUET,
    rb"\x89PNG\r\n\x1a\n": FileType("a PNG image"),
    rb"\xff\xd8\xff[\xc0-\xfe]": FileType("a JPEG image"),
    rb"GIF8[79]a.{0,800}?\0": FileType("a GIF image"),
    rb"II[*+]\0|MM\0[*+]": FileType("a TIFF image"),
    rb"RIFF....WEBPVP8[ LX]...\0": FileType("a WebP image"),
    rb"BM....\0\0\0\0..\0\0.\0\0\0": FileType("a BMP image"),
    rb"\0\0..ftyp": FileType("a HEIF image or an MP4 video"),
    rb"%PDF-\d\.\d *[\r\n]\s*(?:%|\d+ \d+ obj)": FileType("a PDF document"),
    rb"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1": DOCUMENT,
    rb"ARROW1\0\0": FileType("an Arrow table"),
    rb"SQLite format 3\0": FileType("an SQLite database"),
    rb"7z\xbc\xaf\x27\x1c": FileType("a 7z archive"),
    rb"Rar!\x1a\x07": FileType("a RAR archive"),
    rb"\x89LZO\0": FileType("LZO data"),
    rb"\x1f\x9d[\x89-\x90]": FileType("LZW data"),
}
_SIGNATURE = re.compile(b"|".join(b"(%b)" % pattern for pattern in _SIGNATURES), re.DOTALL)
_SIGNATURE_TYPES = list(_SIGNATURES.values())
# These starts are too weak to decide alone, so the file must also decode.
_WEAK_SIGNATURES = {
    re.compile(rb"x[\x01\x5e\x9c\xda]"): ("deflate",),
    # The sizes of a block and of its first chunk, from 1 byte to 16 MiB.
    re.compile(rb"(?:\0(?!\0\0\0)...){2}", re.DOTALL): ("snappy", "lz4"),
    re.compile(rb"[\x50-\x5f]\x2a\x4d\x18"): ("zst", "lz4"),  # A skippable frame.
    re.compile(rb"\x5d\0\0"): ("lzma",),
}
# These tables have no structure after their magic number, but repeat it at their end.
_TRAILERS = {
    b"ORC": (re.compile(rb"\x03ORC.\Z", re.DOTALL), ".orc", ORC),
    b"PAR": (re.compile(rb"\0PAR[1E]\Z"), ".parquet", PARQUET),
}
_TRAILER_BYTES = 5
_CONTROL_BYTE = re.compile(rb"[\0-\x08]")
_TAR_MAGIC = re.compile(rb"ustar(?:\x0000|  \0)")
_TAR_MAGIC_OFFSET = 257


def identify_file(file: io.RawIOBase, name: str) -> FileType | None:
    """Return the type of `file`, or None for text. A signature overrides the suffix of `name`."""
    if not (head := read_at(file, 0, HEAD_BYTES)):
        return None
    if match := _SIGNATURE.match(head):
        assert match.lastindex
        return _SIGNATURE_TYPES[match.lastindex - 1]
    if head[:3] in _TRAILERS and _CONTROL_BYTE.search(head):
        trailer, suffix, file_type = _TRAILERS[head[:3]]
        if name.lower().endswith(suffix) or trailer.search(_read_trailer(file)):
            return file_type
    if suffix_type := identify_suffix(name):
        return suffix_type
    if _TAR_MAGIC.match(head, _TAR_MAGIC_OFFSET):
        return TAR
    for signature, codecs in _WEAK_SIGNATURES.items():
        if signature.match(head):
            return next((_COMPRESSED[codec] for codec in codecs if _can_decode(file, codec)), None)
    return None


def identify_suffix(name: str) -> FileType | None:
    """Return the codec's or the archive's type that the suffix of `name` has, in any case."""
    if codec := get_codec(name):
        return _COMPRESSED[codec]
    _, dot, suffix = name.rpartition(".")
    return _ARCHIVES_BY_SUFFIX.get(suffix.lower()) if dot else None


def is_container(file_type: FileType | None) -> bool:
    """Return whether `file_type` is a codec or an archive that is decoded."""
    return bool(file_type and (file_type.codec or file_type in (ZIP, TAR)))


def _read_trailer(file: io.RawIOBase) -> bytes:
    return read_at(file, max(0, file.seek(0, io.SEEK_END) - _TRAILER_BYTES), _TRAILER_BYTES)


def _can_decode(file: io.RawIOBase, codec: str) -> bool:
    """Return whether `file` is a valid stream of `codec`, or starts with a long valid part."""
    file.seek(0)
    size = 0
    try:
        for chunk in decompress(codec, lambda count: read_at(file, file.tell(), count)):
            if (size := size + len(chunk)) > _TRIAL_BYTES:
                break
    except FormatError:
        return False
    return size > 0
