"""The layout of a TaskTracker's directory. Nothing in it is synced, as all of it can be recreated.

jobs/JOB/       the outputs of finished maps, until the job ends
work/PID/       one runner's scratch directory, removed after each attempt
cache/KEY/      the distributed cache: large files, extracted archives and Python environments
maps/KEY        the map output cache of incremental jobs
replay/TASK     the stdin of recently failed tasks
bin-HASH/       the commands that end a task's PATH

Scripts, mrjob's among them, use $PWD and $TMPDIR without quotes. So if the path of the worker's
directory has a space or a shell metacharacter, the task root, which contains every path that a
command sees, is a private directory under /var/tmp instead. A symbolic link would not work,
because getcwd resolves it.
"""

import os
import re
from contextlib import suppress
from pathlib import Path

from xxhash import xxh3_64_hexdigest, xxh32_hexdigest

from ...common.cluster.home import make_private_directory
from ...common.errors import HowdahError
from ...common.storage.trees import remove_tree

SHELL_SAFE_PATH = r"[\w@%+=,.~/-]+"
TEMP_ROOT = "/var/tmp"  # Unlike /tmp, it is on a disk and survives a reboot.


class DirectoryLayout:
    """Computes the paths in the TaskTracker's `directory`, and removes its temporary files."""

    def __init__(self, directory: Path) -> None:
        self._directory = self.task_root = directory
        if not re.fullmatch(SHELL_SAFE_PATH, str(real_path := directory.resolve())):
            name = f"howdah-{os.geteuid()}-{xxh3_64_hexdigest(bytes(real_path))}"
            self.task_root = Path(TEMP_ROOT).resolve() / name
        elif not re.fullmatch(SHELL_SAFE_PATH, str(directory)):
            self.task_root = real_path
        self._is_relocated = self.task_root not in (directory, real_path)
        self.jobs_directory = directory / "jobs"
        self.retained_inputs_directory = directory / "replay"
        self.map_cache_directory = directory / "maps"
        self.cache_directory = self.task_root / "cache"

    def get_job_directory(self, job_id: str) -> Path:
        return self.jobs_directory / job_id

    def get_scratch_directory(self, runner_pid: int) -> Path:
        """Return the directory for a runner's spills and fetched runs."""
        return self._directory / "work" / str(runner_pid)

    def get_task_directory(self, runner_pid: int) -> Path:
        """Return the parent of the commands' working directories and of $TMPDIR."""
        return self.task_root / "work" / str(runner_pid)

    def get_commands_directory(self, scripts_directory: Path) -> Path:
        """Return the last directory in a task's PATH, for the install in `scripts_directory`."""
        return self.task_root / f"bin-{xxh32_hexdigest(bytes(scripts_directory))}"

    def contains_path(self, path: str) -> bool:
        return path.startswith((str(self._directory), str(self.task_root)))

    def create_task_root(self) -> None:
        """Create a relocated task root. Raise HowdahError if another user owns that path."""
        if self._is_relocated and not make_private_directory(self.task_root):
            raise HowdahError(
                f"{self.task_root} is not a directory that this user owns. Remove it, or move "
                f"{self._directory} to a path without spaces or shell metacharacters."
            )

    def remove_runner_directories(self, runner_pid: int) -> None:
        for directory in {
            self.get_scratch_directory(runner_pid),
            self.get_task_directory(runner_pid),
        }:
            remove_tree(directory)

    def remove_temporary_files(self) -> None:
        """Remove everything except map outputs and the cache. No runner may be running."""
        self.create_task_root()
        for directory in (self._directory / "work", *self.task_root.glob("bin-*")):
            remove_tree(directory)
        if self._is_relocated:
            remove_tree(self._directory / "cache")  # From before the directory was moved.
            remove_tree(self.task_root / "work")
            for directory in (self.cache_directory, self.task_root):
                with suppress(OSError):
                    directory.rmdir()  # Only if it is empty.
