"""Identifying input files by their first bytes, before the job starts.

A map task identifies each file that it reads whole, at no cost. Planning therefore reads only the
files that it would split, since a compressed one must stay whole, and a small sample of the others,
so that most jobs on binary files are rejected before any task runs.
"""

import re
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from ...client.fs.base import FileSystem
from ...common.errors import HowdahError
from ...formats.contents import Content, iterate_contents
from ...formats.errors import FormatError
from ...formats.file_types import identify_file, identify_suffix, is_container
from ...protos.generated.files_pb2 import PinnedFile
from ...protos.generated.job_pb2 import Input
from ...protos.generated.journal_pb2 import StoredPlan
from .input_listing import JobRejectedError

ARCHIVE = "archive"  # The encoding of a file that is decoded, but cannot be split by its codec.
SAMPLE_FILE_COUNT = 8
MAX_THREADS = 32
MAX_NAMED_FILES = 10
BINARY_SUFFIX = re.compile(
    r"\.(parquet|orc|avro|seq|png|jpe?g|gif|tiff?|webp|pdf|xlsx?|docx|7z|rar|lzo)(\.\w+)?$", re.I
)
LINE_FORMATS = (Input.TEXT, Input.KEY_VALUE, Input.N_LINE, Input.COMBINED_TEXT, Input.AUTO)
SEQUENCE_FORMATS = (Input.SEQUENCE_FILE, Input.SEQUENCE_FILE_AS_TEXT, Input.SEQUENCE_FILE_AS_BINARY)
PROBED_FORMATS = (*LINE_FORMATS, *SEQUENCE_FORMATS, Input.XML)


class _Probe(NamedTuple):
    """A file's `encoding`, and the `description` of its content unless that is text."""

    encoding: str = ""
    description: str = ""


def get_encoding(plan: StoredPlan, index: int) -> str:
    """Return the codec of the file `index`, ARCHIVE or "". Without a probe, its suffix decides."""
    if encoding := plan.encodings.get(index):
        return encoding
    file_type = identify_suffix(plan.files[index].uri)
    return (file_type.codec or ARCHIVE) if file_type else ""


def probe_input_files(
    plan: StoredPlan, filesystems: Sequence[FileSystem], split_indexes: Collection[int]
) -> None:
    """Set `plan.encodings`, or reject the job. `split_indexes` are the files that may be split."""
    config = plan.spec.input
    if config.format not in PROBED_FORMATS:
        return
    required = set(split_indexes)
    indexes = sorted(required.union(_sample_files(plan) if config.rejects_binary else ()))

    def probe_index(index: int) -> _Probe:
        # A map task reports a corrupt file, and retries one that is unreadable now.
        with suppress(*() if index in required else (OSError, HowdahError)):
            return _probe_file(filesystems[index], plan.files[index])
        return _Probe()

    with ThreadPoolExecutor(MAX_THREADS) as pool:
        run_all = pool.map if len(indexes) > 1 else map
        probes = dict(zip(indexes, run_all(probe_index, indexes), strict=True))
    plan.encodings.update({i: probe.encoding for i, probe in probes.items() if probe.encoding})
    lines = [f"{plan.files[i].uri} {text}" for i, (_, text) in probes.items() if text]
    if lines and config.rejects_binary:
        if len(lines) > MAX_NAMED_FILES:
            lines[MAX_NAMED_FILES:] = [
                f"At least {len(lines) - MAX_NAMED_FILES:,} more are binary."
            ]
        raise JobRejectedError(
            "\n".join(
                [
                    "The input is not text, and would be garbled when cut into lines.",
                    *lines,
                    "To cut it into lines anyway, add -inputformat TextInputFormat",
                ]
            )
        )


def build_format_warning(plan: StoredPlan) -> str:
    """Return a warning if a job that names a format of lines has a binary suffix, or ""."""
    config = plan.spec.input
    if config.format == Input.AVRO_AS_TEXT:
        for file in plan.files:
            if not file.uri.endswith(".avro"):
                return f"Files not named *.avro, such as {file.uri}, are skipped if they are text."
    if config.format in LINE_FORMATS and config.format != Input.AUTO and not config.rejects_binary:
        for file in plan.files:
            if BINARY_SUFFIX.search(file.uri):
                return f"{file.uri} is cut into lines, as -inputformat says. It may not be text."
    return ""


def _sample_files(plan: StoredPlan) -> list[int]:
    """Return the indexes of evenly spaced files, and of the first ones with a binary suffix."""
    file_count = len(plan.files)
    suspects = (i for i, file in enumerate(plan.files) if BINARY_SUFFIX.search(file.uri[-16:]))
    step = max(1, -(-file_count // SAMPLE_FILE_COUNT))
    return [*range(0, file_count, step), *islice(suspects, 2 * MAX_NAMED_FILES)]


def _probe_file(fs: FileSystem, pinned: PinnedFile) -> _Probe:
    """Identify `pinned`, and its first content."""
    with fs.open_pinned(pinned) as file:
        file_type = identify_file(file, pinned.uri)
        encoding = ARCHIVE if is_container(file_type) else ""
        with suppress(FormatError):
            for content in iterate_contents(Content(file, file_type), pinned.uri):
                if file_type and file_type.codec and content.depth == 1 and not content.file_type:
                    encoding = file_type.codec
                return _Probe(encoding, content.describe_binary() if content.file_type else "")
        return _Probe(encoding)
