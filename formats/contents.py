"""What a file holds once its compression and its archives are removed.

Jobs, `-text` and previews all read through `iterate_contents`, so they decode the same files. A
plain file has one content, itself. An archive has one for each member, which may be compressed too.
"""

import io
import re
import sys
from collections.abc import Callable, Iterator
from typing import NamedTuple

from . import file_types
from .errors import FormatError
from .file_types import FileType, identify_file
from .io import archives
from .io.decoded_stream import DecodedFile, FileDecoder

MAX_DEPTH = 8  # An archive can contain itself.

_COMPRESSED_TAR_NAME = re.compile(r"\.(tar\.\w+|t[gx]z|tbz2?)$", re.IGNORECASE)

Identify = Callable[[io.RawIOBase, str], FileType | None]


class Content(NamedTuple):
    """A seekable `file` that is neither compressed nor an archive. Text has no `file_type`."""

    file: io.RawIOBase
    file_type: FileType | None
    member: str = ""  # Its path in an archive.
    depth: int = 0  # The number of codecs and archives around it.

    def describe_binary(self) -> str:
        """Return a sentence, without its subject, that names the type and the class to read it."""
        assert self.file_type
        title, option = self.file_type.title, f"-inputformat {self.file_type.input_format}"
        if self.member:
            return f"contains {self.member!r}, {title}. Extract it, and read it with {option}"
        if self.depth:
            return f"is {title}, compressed. Decompress it, and read it with {option}"
        return f"is {title}. Read it with {option}"


def iterate_contents(
    outer: Content, name: str, identify: Identify = identify_file
) -> Iterator[Content]:
    """Yield what `outer`, the file `name`, holds. Exhausting the iterator verifies every checksum.

    Each content is readable until the next is requested. `identify` gives each inner type.
    """
    file, file_type, member, depth = outer
    if not (file_type and file_types.is_container(file_type)):
        yield outer
    elif depth >= MAX_DEPTH:
        raise FormatError(
            f"The file has more than {MAX_DEPTH} levels of compression and archives, which is the "
            "limit. Extract it, and use its files."
        )
    elif file_type.codec:
        decoded = DecodedFile(FileDecoder(file, sys.maxsize, file_type.codec).decode_chunks)
        inner_type = identify(decoded, get_decoded_name(name))
        yield from iterate_contents(Content(decoded, inner_type, member, depth + 1), "", identify)
    else:
        yield from _iterate_archive(outer, identify)
    if isinstance(file, DecodedFile):
        file.measure_length()


def get_decoded_name(name: str) -> str:
    """Return a name for the content of the compressed file `name`.

    Only a tar archive needs one, since an empty or a very old one has no signature.
    """
    return ".tar" if _COMPRESSED_TAR_NAME.search(name) else ""


def _iterate_archive(archive: Content, identify: Identify) -> Iterator[Content]:
    is_zip = archive.file_type == file_types.ZIP
    iterate_members = archives.iterate_zip_members if is_zip else archives.iterate_tar_members
    try:
        for name, open_chunks in iterate_members(archive.file):
            file, path = DecodedFile(open_chunks), "/".join(filter(None, (archive.member, name)))
            yield from iterate_contents(
                Content(file, identify(file, name), path, archive.depth + 1), name, identify
            )
    except archives.OfficeDocumentError:
        yield archive._replace(file_type=file_types.DOCUMENT)
