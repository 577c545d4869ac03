"""What `hadoop distcp` and its map tasks exchange: settings, chunks of files, and results.

Each is one line of ASCII JSON. A chunk is the input of one map, and a result is its output.
"""

import heapq
import json
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

from ...fs.base import Attributes, FileStatus
from ...fs.copy import FileTransfer
from ...fs.tree_copy import PendingFile

TASK_COMMAND = "distcp-task"  # Of `howdah`, because a worker may have Hadoop's `hadoop` on PATH.
SETTINGS_VARIABLE = "HOWDAH_DISTCP_SETTINGS"
COUNTER_GROUP, PROGRESS_COUNTER = "DistCp Counters", "Bytes Transferred"
FILE_COST_BYTES = 128 << 10  # Creating a file takes about as long as copying this much.


class TaskSettings(NamedTuple):
    """What all maps of a copy share. It may hold credentials, so it is passed as a variable."""

    source_url: str  # This and `target_url` select the file systems. Their paths are ignored.
    target_url: str
    flags: list[str]
    options: dict[str, Any]  # The fields of `CopyOptions`.
    properties: dict[str, str | None]  # None: not set on the client.
    webhdfs_options: dict[str, Any]
    umask: int
    staging_directory: str  # On the cluster. A map stops writing once this is gone.

    def encode(self) -> str:
        """Return the variable's value. `$` is escaped, because a job expands ${NAME} in it."""
        return json.dumps(self._asdict()).replace("$", r"\u0024")

    @classmethod
    def decode(cls, text: str) -> Self:
        return cls(**json.loads(text))


class Chunk(NamedTuple):
    """The files of one map."""

    number: int
    files: list[PendingFile]

    def encode(self) -> str:
        return json.dumps(self)

    @classmethod
    def decode(cls, text: str) -> Self:
        number, rows = json.loads(text)
        files = [
            PendingFile(
                FileTransfer(FileStatus(*source), target, Attributes(*attributes)),
                existing and FileStatus(*existing),
            )
            for (source, target, attributes), existing in rows
        ]
        return cls(number, files)


class ChunkResult(NamedTuple):
    """The outcome of the chunk `number`. `counters` covers all but its `failed_targets`."""

    number: int
    failed_targets: list[str]
    counters: dict[str, int]

    def encode(self) -> str:
        return json.dumps(self)

    @classmethod
    def decode(cls, text: str) -> Self:
        return cls(*json.loads(text))


def divide_files(files: Sequence[PendingFile], chunk_count: int) -> list[Chunk]:
    """Divide `files` into at most `chunk_count` chunks of about equal cost, keeping their order.

    Each file, from the largest down, goes to the chunk with the lowest cost so far. No chunk then
    exceeds the mean by more than one file.
    """
    costs = [file.transfer.source.length + FILE_COST_BYTES for file in files]
    chunks = [Chunk(number, []) for number in range(min(chunk_count, len(files)))]
    heap, chunk_numbers = [(0, chunk.number) for chunk in chunks], [0] * len(files)
    for index in sorted(range(len(files)), key=costs.__getitem__, reverse=True):
        total, chunk_numbers[index] = heap[0]
        heapq.heapreplace(heap, (total + costs[index], chunk_numbers[index]))
    for file, number in zip(files, chunk_numbers, strict=True):
        chunks[number].files.append(file)
    return chunks
