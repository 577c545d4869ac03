"""An attempt's progress, measured by what its command has consumed and not by what was read."""

import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

Chunk = TypeVar("Chunk")


class InputProgress:
    """Converts the bytes that a command has taken from its stdin to a fraction of the task.

    The task's reader sets `read_fraction`, which is ahead of the command by a chunk and a pipe,
    often by the whole split. Each chunk of stdin records a checkpoint of its end offset and that
    fraction, and the command's offset is interpolated between two checkpoints.
    """

    def __init__(self) -> None:
        self.read_fraction = 0.0
        self._lock = threading.Lock()  # The heartbeat thread calls `get_fraction`.
        self._checkpoints: deque[tuple[int, float]] = deque()
        self._count_consumed_bytes: Callable[[], int] | None = None

    def track_chunks(
        self, chunks: Iterator[Chunk], get_size: Callable[[Chunk], int]
    ) -> Iterator[Chunk]:
        """Return `chunks`, the stdin of the command that is watched next."""
        checkpoints = deque([(0, self.read_fraction)])
        with self._lock:
            self._checkpoints = checkpoints

        def record_checkpoints() -> Iterator[Chunk]:
            offset = 0
            for chunk in chunks:
                offset += get_size(chunk)
                with self._lock:
                    checkpoints.append((offset, self.read_fraction))
                yield chunk

        return record_checkpoints()

    @contextmanager
    def watch_command(self, count_consumed_bytes: Callable[[], int]) -> Iterator[None]:
        """Within the block, `count_consumed_bytes` returns the command's offset in its stdin."""
        with self._lock:
            self._count_consumed_bytes = count_consumed_bytes
        try:
            yield
        finally:
            with self._lock:
                self._count_consumed_bytes = None
                self._checkpoints = deque()

    def get_fraction(self) -> float:
        """Return the consumed fraction, or without a command, the fraction that was read."""
        with self._lock:
            if not (checkpoints := self._checkpoints):
                return self.read_fraction
            offset = self._count_consumed_bytes() if self._count_consumed_bytes else 0
            while len(checkpoints) > 1 and checkpoints[1][0] <= offset:
                checkpoints.popleft()
            start, fraction = checkpoints[0]
            if len(checkpoints) > 1 and offset > start:
                end, end_fraction = checkpoints[1]
                fraction += (end_fraction - fraction) * (offset - start) / (end - start)
            return fraction
