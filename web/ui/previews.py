"""Previews of a file's content, as text or as a hex dump."""

import io
import multiprocessing
import re
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import NamedTuple

from ...client.fs.base import FileSystem
from ...common import paths
from ...common.errors import HowdahError, format_error

PREVIEW_BYTES = 32 << 10
HEX_BYTES_PER_LINE = 16
# Several times a bzip2 or SequenceFile block, and a bound on a file of empty gzip members.
DECODER_INPUT_BYTES = 8 << 20
# What else may be read, by magic number: an index at the end, and a table's first pages or stripe.
EXTRA_INPUT_BYTES = {b"PK\x03\x04": 8 << 20, b"PAR1": 248 << 20, b"ORC": 248 << 20}
DECODER_TIMEOUT_SECONDS = 60
DECODER_SLOTS = threading.BoundedSemaphore(2)
# Control characters other than white space and ESC, and the replacement for invalid UTF-8.
BINARY_CHARACTER = re.compile("[\0-\x08\x0e-\x1a\x1c-\x1f\ufffd]")


class Preview(NamedTuple):
    """The text to display, and any error from reading or decoding it."""

    text: str = ""
    is_hex: bool = False
    is_decoded: bool = False
    error_message: str = ""


MISSING_BLOCK_PREVIEW = Preview(
    error_message="No live DataNode has a valid replica of this part of the file."
)


def read_preview(files: FileSystem, path: str, offset: int) -> Preview:
    """Return the content at `offset`. At offset 0, a format that `-text` knows is decoded."""
    decoded, error_message = None, ""
    try:
        with io.BufferedReader(files.open(path)) as file:
            file.seek(offset)
            data = file.read(PREVIEW_BYTES)
            if offset == 0 and BINARY_CHARACTER.search(data.decode(errors="replace")):
                with DECODER_SLOTS:
                    decoded, error_message = _run_decoder(file, data, paths.get_basename(path))
    except (OSError, HowdahError) as error:
        return Preview(error_message=format_error(error))
    is_decoded = decoded is not None and decoded != data
    data = data if decoded is None else decoded
    is_hex = b"\0" in data
    text = _format_hex_dump(data, offset) if is_hex else data.decode(errors="backslashreplace")
    return Preview(text, is_hex, is_decoded, error_message)


def _run_decoder(file: io.BufferedIOBase, head: bytes, file_name: str) -> tuple[bytes | None, str]:
    """Return the decoded start of `file`, or None if there is none, and any error message.

    `head` is its first bytes. See formats/preview.py for the protocol.
    """
    argv = [sys.executable, "-P", "-m", "howdah.formats.preview", file_name]
    argv += map(str, (file.seek(0, io.SEEK_END), PREVIEW_BYTES))
    extra_bytes = next((n for magic, n in EXTRA_INPUT_BYTES.items() if head.startswith(magic)), 0)
    parent_end, child_end = multiprocessing.Pipe()
    with ThreadPoolExecutor(1) as executor, child_end:
        has_reached_limit = executor.submit(_serve_reads, parent_end, file, extra_bytes)
        try:
            result = subprocess.run(
                argv,
                stdin=child_end.fileno(),
                capture_output=True,
                timeout=DECODER_TIMEOUT_SECONDS,
                check=False,
            )
        except subprocess.TimeoutExpired:
            return (
                None,
                f"Decoding timed out after {DECODER_TIMEOUT_SECONDS} s. Use hdfs dfs -text.",
            )
    if has_reached_limit.result() and result.returncode:
        limit = (DECODER_INPUT_BYTES + extra_bytes) >> 20
        return (
            result.stdout or None,
            f"The first {limit} MiB do not decode alone. Use hdfs dfs -text.",
        )
    if result.returncode == 0:
        return result.stdout, ""
    last_line = result.stderr.decode(errors="replace").strip().rpartition("\n")[2]
    return result.stdout or None, last_line or f"The decoder exited with {result.returncode}."


def _serve_reads(connection: Connection, file: io.BufferedIOBase, extra_bytes: int) -> bool:
    """Answer requests for the start of `file` and for `extra_bytes` more, until the decoder exits.

    Return whether a request exceeded that limit.
    """
    has_reached_limit = False
    with connection:
        while True:
            try:
                offset, size = map(int, connection.recv_bytes().split())
            except (EOFError, ConnectionError):
                return has_reached_limit
            is_extra = offset >= DECODER_INPUT_BYTES
            size = min(size, extra_bytes if is_extra else DECODER_INPUT_BYTES - offset)
            file.seek(offset)
            data = file.read(min(size, DECODER_INPUT_BYTES))
            extra_bytes -= len(data) * is_extra
            has_reached_limit |= is_extra and not extra_bytes and bool(file.read(1))
            with suppress(ConnectionError):
                connection.send_bytes(data)


def _format_hex_dump(data: bytes, offset: int) -> str:
    def format_line(start: int) -> str:
        chunk = data[start : start + HEX_BYTES_PER_LINE]
        characters = "".join(chr(byte) if 32 <= byte < 127 else "." for byte in chunk)
        return f"{offset + start:08x}  {chunk.hex(' '):47}  {characters}"

    return "\n".join(map(format_line, range(0, len(data), HEX_BYTES_PER_LINE)))
