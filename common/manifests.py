"""The files that a successful attempt left in its staging directory, which the commit verifies."""

import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from ..protos.generated.files_pb2 import Manifest
from ..protos.generated.job_pb2 import Output
from .errors import HowdahError

SUCCESS_MARKER = "_SUCCESS"
TYPE_CONFLICT_REASON = (
    "The job wrote a file where this is a directory, or a directory where this is a file or a "
    "symbolic link. Remove it, or replace the whole output with -overwrite"
)


class IncompleteOutputError(HowdahError):
    """A file of a successful attempt is missing or has another length."""


def format_part_name(number: int, output: Output) -> str:
    """Return the file name of part `number`. A SequenceFile is compressed inside: no suffix."""
    if output.format == Output.PARQUET:
        return f"part-{number:05}.parquet"
    has_suffix = output.codec and output.format != Output.SEQUENCE_FILE
    return f"part-{number:05}.{output.codec}" if has_suffix else f"part-{number:05}"


def scan_local_files(directory: Path) -> Iterator[tuple[bytes, int]]:
    """Yield the relative path and length of each file under `directory`, following no symlink."""
    root = os.fsencode(directory)
    prefixes = [b""] if directory.is_dir() else []
    while prefixes:
        prefix = prefixes.pop()
        with os.scandir(os.path.join(root, prefix)) as entries:
            for entry in entries:
                if entry.is_dir(follow_symlinks=False):
                    prefixes.append(prefix + entry.name + b"/")
                else:
                    yield prefix + entry.name, entry.stat(follow_symlinks=False).st_size


def verify_file(attempt_id: str, file: Manifest.File, lengths: Mapping[bytes, int]) -> None:
    """Raise IncompleteOutputError unless `lengths`, by relative path, agrees with `file`."""
    length = lengths.get(file.path)
    if length is None:
        problem = "is missing"
    elif file.HasField("length") and length != file.length:
        problem = f"has {length:,} bytes instead of {file.length:,}"
    else:
        return
    raise IncompleteOutputError(
        f"The file {file.path.decode(errors='backslashreplace')}, written by {attempt_id}, "
        f"{problem}. The job's staging directory was modified or lost. Run the job again."
    )


def list_replaced_directories(manifests: Iterable[Manifest], output: Output) -> set[bytes]:
    """Return the directories whose old files -overwritePartitions removes, by relative path.

    They are those that directly contain a file of `manifests`. Their subdirectories are other
    partitions, and stay. The output directory itself, b"", counts only if `output` has no routing.
    """
    directories = {file.path.rpartition(b"/")[0] for each in manifests for file in each.files}
    return directories - {b""} if output.HasField("routing") else directories
