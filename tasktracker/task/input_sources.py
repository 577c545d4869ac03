"""The sources of bytes in a range of an input file: the range itself, or what it decodes to."""

import io
from collections.abc import Iterator
from functools import cached_property, partial
from typing import NamedTuple

from ...formats.contents import Content, Identify, get_decoded_name, iterate_contents
from ...formats.errors import FormatError
from ...formats.file_types import FileType, identify_file, identify_suffix, is_container
from ...formats.io import bzip2_blocks
from ...formats.io.compressed_split_reader import (
    Bzip2SplitReader,
    DecoderCache,
    ProportionalSplitReader,
)
from ...formats.io.decoded_stream import DecodedFile
from ...formats.io.split_reader import SplitReader, StreamReader, read_at
from ...protos.generated.job_pb2 import Input
from ...protos.generated.task_pb2 import FileRange

# Such a file is read with one call, so that identifying it costs no second request.
_MAX_BUFFERED_FILE_BYTES = 512 << 10


class Source(NamedTuple):
    """The reader of one content. `file_type` is None for text, and for a part of a file."""

    reader: SplitReader
    file_type: FileType | None = None
    member: str = ""


class InputSources:
    """Opens `file_range` of `file`, for a job that reads the input `config`."""

    def __init__(
        self, file: io.RawIOBase, file_range: FileRange, config: Input, decoder_cache: DecoderCache
    ) -> None:
        self._stored_file, self._range, self._config = file, file_range, config
        self._decoder_cache = decoder_cache
        self._is_whole_file = file_range.length == file_range.file.length
        self.file_key = file_range.file.uri, file_range.file.length, file_range.file.mtime_ms
        self._reader: SplitReader | None = None  # Of the stored bytes.
        self._contents: Iterator[Content] | None = None  # Of a whole file that is decoded.
        self._is_exhausted = False

    @cached_property
    def file_type(self) -> FileType | None:
        """The type of the stored file."""
        return self._identify(self._file, self._range.file.uri)

    @property
    def is_decoded(self) -> bool:
        """Whether the file is compressed or an archive. The plan leaves no other part of one."""
        can_be_encoded = self._is_whole_file or bool(self._range.content_length)
        return can_be_encoded and is_container(self.file_type)

    @property
    def bytes_read(self) -> int:
        if self._contents:
            return self._range.length if self._is_exhausted else self._file.tell()
        return self._reader.bytes_read if self._reader else 0

    @cached_property
    def declared_content_bytes(self) -> int:
        """The content length in the trailer of a small gzip file, or 0 for any other file.

        With several gzip members, it is that of the last one, and so only a lower bound.
        """
        is_gzip = self._contents and self.file_type and self.file_type.codec == "gz"
        if not (is_gzip and isinstance(self._file, io.BytesIO)):
            return 0
        return int.from_bytes(self._file.getvalue()[-4:], "little")

    def iterate_sources(self, is_seek_needed: bool) -> Iterator[Source]:
        """Yield each source. `is_seek_needed` says that offsets in the content are needed."""
        if not self._is_whole_file:
            yield Source(self._open_part(is_seek_needed))
        elif not self.is_decoded:
            self._check_content(Content(self._file, self.file_type))
            yield Source(self.open_stored_range(), self.file_type)
        else:
            self._contents = self._iterate_contents()
            for content in self._contents:
                self._check_content(content)
                yield Source(StreamReader(content.file), content.file_type, content.member)

    def open_stored_range(self) -> SplitReader:
        """Return a reader of the range's bytes as they are stored."""
        self._reader = SplitReader(*self._get_bounds())
        return self._reader

    def verify_remainder(self) -> None:
        """Decode what was left unread, if a checksum of the records that were read follows it."""
        if self._contents:
            for _ in self._contents:
                pass
        elif self._range.content_length and not self._is_whole_file:
            (self._reader or self._open_part(is_seek_needed=True)).verify_remainder()

    @cached_property
    def _file(self) -> io.RawIOBase:
        if (length := self._range.file.length) > _MAX_BUFFERED_FILE_BYTES:
            return self._stored_file
        return io.BytesIO(read_at(self._stored_file, 0, length))  # type: ignore[return-value]

    @property
    def _identify(self) -> Identify:
        if self._config.format == Input.FIXED_LENGTH:  # Its records may start with any bytes.
            return lambda _, name: identify_suffix(name) if self._range.file.length else None
        return identify_file

    def _get_bounds(self) -> tuple[io.RawIOBase, int, int, int]:
        file, start = self._file if self._is_whole_file else self._stored_file, self._range.start
        return file, self._range.file.length, start, start + self._range.length

    def _open_part(self, is_seek_needed: bool) -> SplitReader:
        if not (self.is_decoded and self.file_type):
            return self.open_stored_range()
        bounds, codec = self._get_bounds(), self.file_type.codec
        if codec == "bz2" and not is_seek_needed:
            self._reader = Bzip2SplitReader(*bounds)
        else:
            self._reader = ProportionalSplitReader(
                *bounds, codec, self._range.content_length, self._decoder_cache, self.file_key
            )
        return self._reader

    def _iterate_contents(self) -> Iterator[Content]:
        content, name = Content(self._file, self.file_type), self._range.file.uri
        if self.file_type and self.file_type.codec == "bz2":
            file = DecodedFile(partial(bzip2_blocks.decode_file, self._file, self._range.length))
            content = Content(file, self._identify(file, get_decoded_name(name)), depth=1)
        yield from iterate_contents(content, name, self._identify)
        self._is_exhausted = True

    def _check_content(self, content: Content) -> None:
        if content.file_type and self._config.rejects_binary:
            raise FormatError(f"The file is not text: it {content.describe_binary()}")
