"""The commands that read file content: -cat, -text, -head, -tail and -checksum."""

import errno
import fcntl
import io
import sys
import time
from contextlib import suppress

from ....common.conf import keys
from ....common.errors import UsageError
from ...fs.copy import BUFFER_BYTES, copy_stream
from .context import Shell, pair_with_openers, parse_integer
from .path_data import PathData, resolve_literal

EXCERPT_BYTES = 1024
FOLLOW_INTERVAL_MS = "500"


def run_cat(shell: Shell) -> None:
    if sys.platform == "linux":
        with suppress(OSError):  # A pipe of one buffer lets the reader and writer overlap.
            fcntl.fcntl(1, fcntl.F_SETPIPE_SZ, BUFFER_BYTES)
    for item, open_item in pair_with_openers(shell.expand_operands(shell.operands)):
        with shell.catch_path_errors(item), open_item() as reader:
            copy_stream(reader, shell.write)


def run_text(shell: Shell) -> None:
    """Print each file as text, decoding compression and SequenceFiles."""
    from ....formats.errors import FormatError
    from ....formats.to_text import decode_to_text

    for item, open_item in pair_with_openers(shell.expand_operands(shell.operands)):
        with shell.catch_path_errors(item), open_item() as reader:
            try:
                for chunk in decode_to_text(reader, item.status.name):
                    shell.write(chunk)
            except FormatError as error:
                raise item.make_error(errno.EBADMSG, str(error)) from None


def run_head(shell: Shell) -> None:
    item = resolve_literal(shell.connection, shell.operands[0])
    with shell.catch_path_errors(item), io.BufferedReader(_open_file(item)) as reader:
        shell.write(reader.read(EXCERPT_BYTES))


def run_tail(shell: Shell) -> None:
    """Print the end of a file and, with -f, poll for appended data."""
    interval_ms = parse_integer(shell.flags.get("s", FOLLOW_INTERVAL_MS), "interval", minimum=1)
    item = resolve_literal(shell.connection, shell.operands[0])
    with shell.catch_path_errors(item):
        offset = _print_from_offset(shell, item, max(item.status.length - EXCERPT_BYTES, 0))
        while "f" in shell.flags:
            time.sleep(min(interval_ms / 1000, 86400))
            length = item.fs.stat(item.path).length
            offset = _print_from_offset(shell, item, offset) if length > offset else length


def _print_from_offset(shell: Shell, item: PathData, offset: int) -> int:
    """Print `item` from `offset` to its end, and return the new offset."""
    with _open_file(item) as reader:
        reader.seek(offset)
        copy_stream(reader, shell.write)
        shell.flush()
        return reader.tell()


def run_checksum(shell: Shell) -> None:
    """Print each file's checksum, of the type that dfs.checksum.combine.mode selects."""
    mode = shell.connection.properties.get_trimmed(keys.CHECKSUM_COMBINE_MODE).upper()
    if mode not in ("MD5MD5CRC", "COMPOSITE_CRC"):
        raise UsageError(f"dfs.checksum.combine.mode is MD5MD5CRC or COMPOSITE_CRC, not {mode}")

    def print_checksum(item: PathData) -> None:
        status = item.require_file()
        algorithm, value = item.fs.checksum(item.path, mode == "COMPOSITE_CRC")
        block_size = f"\tBlockSize={status.block_size}" if "v" in shell.flags else ""
        shell.print(f"{item.display_path}\t{algorithm}\t{value.hex()}{block_size}")

    shell.for_each_path(shell.operands, print_checksum)


def _open_file(item: PathData) -> io.RawIOBase:
    return item.fs.open(item.require_file().path)
