"""The exceptions that end an attempt."""

from collections.abc import Callable
from typing import Any

from ..protos.generated.task_pb2 import CommandCrash, MapOutput


class TaskFailure(Exception):
    """A failure caused by the job. With `non_retryable`, every attempt would fail alike."""

    def __init__(self, message: str, *, command: str = "", non_retryable: bool = False) -> None:
        super().__init__(message)
        self.command = command
        self.non_retryable = non_retryable
        self.crash: CommandCrash | None = None  # Set if a command failed.
        # For a reducer or a combiner: returns its input batches again, given an attempt's context.
        self.reread_input: Callable[[Any], Any] | None = None


class InvalidArchiveError(TaskFailure):
    """A cache archive cannot be extracted. This fails the job despite `failures.maxpercent`."""

    def __init__(self, message: str) -> None:
        super().__init__(message, non_retryable=True)


class CacheModifiedError(Exception):
    """A cache file was modified while the attempt used it, so the attempt is repeated."""


class FetchFailure(Exception):
    """A reducer cannot read `outputs`, so their maps must run again."""

    def __init__(self, message: str, outputs: list[MapOutput]) -> None:
        super().__init__(message)
        self.outputs = outputs
