"""The stdin of failed tasks, which outlives their jobs so that `howdah replay` can fetch it."""

import time
from contextlib import suppress
from pathlib import Path

from ...common.ids import AttemptId
from .layout import DirectoryLayout

MAX_FILES = 100
MAX_AGE_SECONDS = 7 * 86_400


class RetainedInputStore:
    """One file per task id. The daemon and the runners use the directory concurrently."""

    def __init__(self, layout: DirectoryLayout) -> None:
        self._directory = layout.retained_inputs_directory

    def get_path(self, attempt_id: str) -> Path:
        """Return where the stdin of the task of `attempt_id` is, if it is retained."""
        return self._directory / Path(AttemptId.parse(attempt_id).task_id).name

    def add_input(self, attempt_id: str, source: Path, max_total_bytes: int) -> None:
        """Move the file `source` into the store, and evict older files beyond the limits."""
        self._directory.mkdir(mode=0o700, exist_ok=True)
        source.touch()
        source.rename(self.get_path(attempt_id))
        self.evict_inputs(max_total_bytes)

    def evict_inputs(self, max_total_bytes: int) -> None:
        """Delete the oldest files beyond `max_total_bytes`, MAX_FILES and MAX_AGE_SECONDS."""
        files = []
        for path in self._directory.glob("task_*"):
            with suppress(FileNotFoundError):
                status = path.stat()
                files.append((time.time() - status.st_mtime, status.st_size, path))
        total_bytes = 0
        for index, (age_seconds, size, path) in enumerate(sorted(files)):
            total_bytes += size
            if total_bytes > max_total_bytes or index >= MAX_FILES or age_seconds > MAX_AGE_SECONDS:
                path.unlink(missing_ok=True)
