"""`dumptb` and `loadtb`: typed bytes between the terminal's streams and files."""

import io
import sys
from collections.abc import Iterator
from typing import cast

from ....common.errors import HowdahError, UsageError
from ....common.paths import is_hidden_name
from ....formats.batch.record_batch import RecordBatch
from ....formats.contents import Content, iterate_contents
from ....formats.errors import FormatError
from ....formats.file_types import SEQUENCE_FILE, identify_file
from ....formats.io.read_buffer import ReadBuffer
from ....formats.io.split_reader import StreamReader
from ....formats.sequence_file import reader
from ....formats.sequence_file.writer import SequenceFileWriter
from ....formats.streaming import protocols, typed_bytes
from ....formats.text.line_reader import LineReader
from ...connection import Connection
from ...fs.base import FileStatus, FileSystem
from ...fs.glob import glob
from ..generic_options import GENERIC_HELP, is_help_requested, parse_generic_options

USAGES = {
    "dumptb": """\
Usage: mapred streaming dumptb PATTERN...
Write the records of text files and SequenceFiles to stdout as typed bytes.
For a directory, all files are read except those whose names start with _ or a dot.

Example: mapred streaming dumptb output > records.tb""",
    "loadtb": """\
Usage: mapred streaming loadtb PATH
Store the typed bytes on stdin as a new SequenceFile.

Example: mapred streaming loadtb input.seq < records.tb""",
}


def main(argv: list[str]) -> int:
    command, *args = argv
    if is_help_requested(args):
        print(USAGES[command], GENERIC_HELP, sep="\n\n")
        return 0
    properties, paths = parse_generic_options(args)
    if not paths or (command == "loadtb" and len(paths) > 1):
        raise UsageError(f"Too {'many' if paths else 'few'} arguments!\n{USAGES[command]}")
    with Connection(properties) as connection:
        for path in paths:
            (_dump_typed_bytes if command == "dumptb" else _load_typed_bytes)(
                *connection.resolve(path)
            )
    return 0


def _dump_typed_bytes(fs: FileSystem, pattern: str) -> None:
    """Write the records of the files that match `pattern` to stdout."""
    for status in _list_files(fs, pattern):
        try:
            with fs.open(status.path) as file:
                for records in _read_records(file, status):
                    sys.stdout.buffer.write(protocols.encode_records(records, "TYPED_BYTES", b""))
        except FormatError as error:
            raise HowdahError(f"{status.path}: {error}") from None


def _list_files(fs: FileSystem, pattern: str) -> Iterator[FileStatus]:
    if not (matches := glob(fs, pattern)):
        raise HowdahError(f"`{pattern}': No such file or directory")
    for match in matches:
        if match.is_dir:
            yield from (child for child in fs.listdir(match.path) if not is_hidden_name(child.name))
        else:
            yield match


def _read_records(file: io.RawIOBase, status: FileStatus) -> Iterator[RecordBatch]:
    for content in iterate_contents(Content(file, identify_file(file, status.name)), status.name):
        source = StreamReader(content.file)
        if content.file_type == SEQUENCE_FILE:
            yield from reader.read_records(source)
        else:
            yield from LineReader(source).read_records()


def _load_typed_bytes(fs: FileSystem, path: str) -> None:
    """Store the records on stdin as the SequenceFile `path`. Invalid input creates no file."""
    buffer = ReadBuffer(cast(io.BufferedReader, sys.stdin.buffer).readinto)
    try:
        with fs.create(path, parents=True) as file:
            writer = SequenceFileWriter(file.write, typed_bytes.LAYOUT)
            for data in buffer:
                records, consumed = typed_bytes.parse_records(data)
                writer.write_batch(records)
                buffer.consume_bytes(consumed)
            writer.finish_file()
    except FormatError as error:
        raise HowdahError(f"stdin: {error} Nothing was stored.") from None
