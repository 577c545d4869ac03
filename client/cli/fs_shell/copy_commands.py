"""The commands that copy data: -put, -get, -cp, -moveFromLocal, -getmerge and -appendToFile."""

import errno
import io
import os
import zlib
from itertools import groupby
from typing import NamedTuple

from ....common import paths
from ....common.errors import HowdahError
from ...fs.base import DEFAULT_ATTRIBUTES, Attributes, FileWriter
from ...fs.copy import FileTransfer, copy_files, copy_stream
from ...fs.tree_copy import create_directories, plan_tree, select_attributes
from .context import Shell, pair_with_openers
from .formatting import ProgressBar
from .path_data import (
    PathData,
    check_destination,
    expand_local_source,
    expand_single_path,
    get_target,
    resolve_local_path,
)

CRC_CHUNK_BYTES = 512
# By the letters of -p. `a` means ACLs and permissions, and there are no ACLs.
PRESERVED_FIELDS = {
    "t": ("mtime_ms", "atime_ms"),
    "o": ("owner", "group"),
    "p": ("mode",),
    "a": ("mode",),
}


def run_getmerge(shell: Shell) -> None:
    """Concatenate the sources into one local file, which is unchanged if any source fails."""
    target = resolve_local_path(shell.connection, shell.operands[-1])
    files: list[PathData] = []

    def collect_files(source: PathData) -> None:
        entries = source.list_children() if source.status.is_dir else [source]
        files.extend(entry for entry in entries if not entry.is_dir)

    shell.for_each_path(shell.operands[:-1], collect_files)
    if shell.exit_code:
        return
    if "skip-empty-file" in shell.flags:
        files = [file for file in files if file.status.length]
    with (
        shell.catch_path_errors(target, *files),
        target.fs.create(target.path, overwrite=True, parents=True) as writer,
    ):
        _concatenate_files(files, writer, b"\n" if "nl" in shell.flags else b"")


def run_append_to_file(shell: Shell) -> None:
    """Append the local sources to the last operand, which is unchanged if any source fails."""
    target = expand_single_path(shell.connection, shell.operands[-1])
    reads_stdin = shell.operands[:-1] == ["-"]
    files = [] if reads_stdin else shell.expand_operands(shell.operands[:-1], expand_local_source)
    for file in files:
        with shell.catch_path_errors(file):
            _check_appendable(file, target)
    if shell.exit_code:
        return
    with shell.catch_path_errors(target, *files), _open_for_append(target) as writer:
        if reads_stdin:
            _copy_stdin(writer)
        _concatenate_files(files, writer, b"")


def _check_appendable(file: PathData, target: PathData) -> None:
    if file.display_path == "-":
        raise file.make_error(
            errno.EINVAL, "stdin (-) must be the sole input argument when present"
        )
    file.require_file()
    if (file.fs, file.path) == (target.fs, target.path):
        raise file.make_error(errno.EINVAL, "Cannot be appended to itself")


def _open_for_append(target: PathData) -> FileWriter:
    if target.exists:
        return target.fs.append(target.require_file().path)
    return target.fs.create(target.path, parents=True)


def _copy_stdin(writer: FileWriter) -> None:
    copy_stream(io.FileIO(0, closefd=False), writer.write)


def _concatenate_files(files: list[PathData], writer: FileWriter, separator: bytes) -> None:
    with ProgressBar(sum(file.status.length for file in files)) as progress:
        for _, open_file in pair_with_openers(files):
            with open_file() as reader:
                copy_stream(reader, writer.write, progress)
            writer.write(separator)


class CopyPair(NamedTuple):
    """A source and its target, each with the display path for error messages."""

    source: PathData
    target: PathData


def _copy_paths(
    shell: Shell, sources: list[PathData], destination: PathData, *, merge: bool = True
) -> list[CopyPair]:
    """Copy `sources` to `destination`, and return the copied pairs in pre-order.

    Without `merge`, a directory that already exists at the target is an error.
    """
    pairs: list[CopyPair] = []
    with shell.catch_path_errors(destination):
        check_destination(destination, len(sources), overwrite="f" in shell.flags)
        for source in sources:
            with shell.catch_path_errors(source):
                target = get_target(source, destination)
                if not source.is_dir:
                    pairs.append(CopyPair(source, target))
                elif merge or not target.refresh_status().exists:
                    pairs += _plan_directory(shell, source, target)
                else:
                    shell.report_error(target.make_error(errno.EEXIST), target)
    failed = _copy_files(shell, [pair for pair in pairs if not pair.source.is_dir])
    # Last, because new entries change a directory's time, and its mode might forbid them.
    for pair in reversed(pairs):
        if pair.source.is_dir and "p" in shell.flags:
            with shell.catch_path_errors(pair.target):
                pair.target.fs.set_attributes(pair.target.path, _get_target_attributes(shell, pair))
    return [pair for pair in pairs if pair.source.path not in failed]


def _plan_directory(shell: Shell, source: PathData, target: PathData) -> list[CopyPair]:
    """Create the directories of the tree `source` at `target`, and return what can be copied."""
    statuses = (item.status for item in shell.walk(source))
    transfers, errors = create_directories(
        target.fs, list(plan_tree(statuses, target.fs, target.path))
    )
    for path, error in errors.items():
        directory = target.get_descendant(path)
        is_file = isinstance(error, FileExistsError)
        shell.report_error(directory.make_error(errno.ENOTDIR) if is_file else error, directory)
    return [
        CopyPair(source.get_descendant(status.path, status), target.get_descendant(target_path))
        for status, target_path, _ in transfers
    ]


def _copy_files(shell: Shell, files: list[CopyPair]) -> set[str]:
    """Copy `files`, report the errors, and return the source paths that failed."""
    failures = []
    with ProgressBar(sum(pair.source.status.length for pair in files)) as progress:
        for file_systems, group in groupby(files, lambda pair: (pair.source.fs, pair.target.fs)):
            pairs = {
                FileTransfer(
                    pair.source.status, pair.target.path, _get_target_attributes(shell, pair)
                ): pair
                for pair in group
            }
            failed = copy_files(
                *file_systems, pairs, overwrite="f" in shell.flags, progress=progress
            )
            failures += [(pairs[transfer], error) for transfer, error in failed]
    for (source, target), error in failures:
        is_target_directory = isinstance(error, IsADirectoryError) and error.filename == target.path
        shell.report_error(
            target.make_error(errno.EEXIST) if is_target_directory else error, source, target
        )
    return {pair.source.path for pair, _ in failures}


def _get_target_attributes(shell: Shell, pair: CopyPair) -> Attributes:
    """Return the attributes that the flags -p and -l select for the target of `pair`."""
    attributes = DEFAULT_ATTRIBUTES
    if "p" in shell.flags:
        letters = shell.flags["p"] or "top"
        field_names = (name for letter in letters for name in PRESERVED_FIELDS.get(letter, ()))
        preserved = select_attributes(pair.source.status, field_names)
        attributes = pair.target.fs.filter_attributes(preserved)
    return attributes._replace(replication=1) if "l" in shell.flags else attributes


def run_put(shell: Shell) -> None:
    source_operands, destination_operand = _split_operands(shell)
    destination = expand_single_path(shell.connection, destination_operand)
    if source_operands == ["-"]:
        _put_stdin(shell, destination.get_child("-") if destination.is_dir else destination)
    else:
        _copy_paths(shell, shell.expand_operands(source_operands, expand_local_source), destination)


def _put_stdin(shell: Shell, target: PathData) -> None:
    """Copy stdin to `target`. Missing parents are created, as in Hadoop; luigi relies on it."""
    attributes = Attributes(replication=1 if "l" in shell.flags else None)
    with shell.catch_path_errors(target):
        if target.display_path.endswith("/"):
            target.require_parent()
        with target.fs.create(
            target.path, overwrite="f" in shell.flags, parents=True, attributes=attributes
        ) as writer:
            _copy_stdin(writer)


def run_cp(shell: Shell) -> None:
    source_operands, destination_operand = _split_operands(shell)
    destination = expand_single_path(shell.connection, destination_operand)
    _copy_paths(shell, shell.expand_operands(source_operands), destination)


def run_get(shell: Shell) -> None:
    source_operands, destination_operand = _split_operands(shell)
    copied = _copy_paths(
        shell,
        shell.expand_operands(source_operands),
        resolve_local_path(shell.connection, destination_operand),
    )
    for source, target in copied if "crc" in shell.flags else ():
        if not source.is_dir:
            with shell.catch_path_errors(target):
                _write_crc_file(target)


def _write_crc_file(file: PathData) -> None:
    """Write Hadoop's .NAME.crc file for the local `file`: a CRC32 for each chunk."""
    path = paths.join(paths.get_parent(file.path), f".{paths.get_basename(file.path)}.crc")
    with (
        io.BufferedReader(file.fs.open(file.path)) as reader,
        file.fs.create(path, overwrite=True) as writer,
    ):
        writer.write(b"crc\0" + CRC_CHUNK_BYTES.to_bytes(4))
        while data := reader.read(CRC_CHUNK_BYTES * 2048):
            starts = range(0, len(data), CRC_CHUNK_BYTES)
            crcs = (zlib.crc32(data[start : start + CRC_CHUNK_BYTES]) for start in starts)
            writer.write(b"".join(crc.to_bytes(4) for crc in crcs))


def run_move_from_local(shell: Shell) -> None:
    """Copy the local sources, and then remove those that were copied."""
    source_operands, destination_operand = _split_operands(shell)
    destination = expand_single_path(shell.connection, destination_operand)
    copied = _copy_paths(
        shell, shell.expand_operands(source_operands, expand_local_source), destination, merge=False
    )
    # A symbolic link to a directory is removed, but the directory's entries are kept.
    links = [source.path for source, _ in copied if source.is_dir and os.path.islink(source.path)]
    for pair in reversed(copied):
        if not any(paths.is_within(paths.get_parent(pair.source.path), link) for link in links):
            with shell.catch_path_errors(pair.source):
                _remove_source(pair)


def _remove_source(pair: CopyPair) -> None:
    """Remove the source of `pair`, unless it is its own target or changed during the copy."""
    source, target = pair
    fs = source.fs
    if fs is target.fs and fs.resolve_links(source.path) == fs.resolve_links(target.path):
        raise source.make_error(errno.EINVAL, "Is its own target, so it was kept")
    before, after = source.status, fs.stat(source.path)
    if not source.is_dir and (before.length, before.mtime_ms) != (after.length, after.mtime_ms):
        raise source.make_error(errno.EBUSY, "Changed while it was copied, so it was kept")
    fs.remove(source.path)


def run_move_to_local(_: Shell) -> None:
    raise HowdahError("Option '-moveToLocal' is not implemented yet.")


def _split_operands(shell: Shell) -> tuple[list[str], str]:
    """Return the sources and the destination, which is `.` if there is only one operand."""
    *sources, destination = shell.operands
    return (sources, destination) if sources else ([destination], ".")
