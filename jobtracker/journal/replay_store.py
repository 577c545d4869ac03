"""What `howdah replay` needs of the jobs that have ended with a failed command.

That includes their small shipped files, which the journal never holds. So, as in
environment_store.py, each job has a private file, and deleting it leaves no trace in a database.
"""

import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from ...common.storage import atomic_files
from ...protos.generated.journal_pb2 import StoredReplays

DIRECTORY_NAME = "replays"
MAX_JOBS = 50
MAX_AGE_DAYS = 7


class ReplayStore:
    """One file per job id, in the `replays` subdirectory of `directory`."""

    def __init__(self, directory: Path, on_saved: Callable[[Path], None] = lambda _: None) -> None:
        """`on_saved` gets the path of each new file, in the thread that saves it."""
        self._directory, self._on_saved = directory / DIRECTORY_NAME, on_saved
        atomic_files.make_directory(self._directory)

    def save_job(self, job_id: str, replays: StoredReplays) -> None:
        atomic_files.write_file_atomically(self._directory / job_id, replays.SerializeToString())
        self._on_saved(self._directory / job_id)
        self.delete_expired_jobs()

    def load_job(self, job_id: str) -> StoredReplays:
        """Return what was saved for `job_id`, which has no tasks if the job has expired."""
        try:
            return StoredReplays.FromString((self._directory / job_id).read_bytes())
        except FileNotFoundError:
            return StoredReplays()

    def delete_expired_jobs(self) -> None:
        """Delete the oldest files beyond MAX_JOBS and MAX_AGE_DAYS."""
        ages = []
        for path in self._directory.glob("job_*"):
            with suppress(FileNotFoundError):
                ages.append((time.time() - path.stat().st_mtime, path))
        for index, (age_seconds, path) in enumerate(sorted(ages)):
            if index >= MAX_JOBS or age_seconds > MAX_AGE_DAYS * 86_400:
                path.unlink(missing_ok=True)
