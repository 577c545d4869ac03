"""Decode the start of a file as `hdfs dfs -text` does, to stdout.

Usage: python -m howdah.formats.preview FILE_NAME FILE_BYTES MAX_BYTES

The web gateway runs this in a child process, so that it never loads the decoders' libraries. A zip
archive and a table have their index at the end, so the file is read on demand. Stdin is a duplex
`multiprocessing` connection, on which the gateway answers each request "OFFSET SIZE" with at most
SIZE bytes. An empty answer ends the file.
"""

import sys
from multiprocessing.connection import Connection
from typing import Any

from .errors import FormatError
from .io.decoded_stream import SeekableReader
from .to_text import decode_to_text


class _RemoteFile(SeekableReader):
    """A file of `length` bytes that the other end of `connection` reads."""

    def __init__(self, connection: Connection, length: int) -> None:
        self._connection, self._length = connection, length

    def measure_length(self) -> int:
        return self._length

    def readinto(self, buffer: Any, /) -> int:
        self._connection.send_bytes(b"%d %d" % (self.position, len(buffer)))
        size = self._connection.recv_bytes_into(buffer)
        self.position += size
        return size


def write_preview(file_name: str, file_bytes: int, max_bytes: int) -> None:
    """Write at most `max_bytes`. For invalid input, exit with status 1 and the cause on stderr."""
    file = _RemoteFile(Connection(sys.stdin.fileno()), file_bytes)
    try:
        for chunk in decode_to_text(file, file_name):
            max_bytes -= sys.stdout.buffer.write(chunk[:max_bytes])
            if not max_bytes:
                break
    except FormatError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    write_preview(sys.argv[1], *map(int, sys.argv[2:]))
