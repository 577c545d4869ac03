"""The checks before a job may replace its output directory, or partitions of it."""

import os
from collections.abc import Iterable

from ...client.connection import Connection
from ...client.fs.base import FileSystem
from ...common import paths
from ...common.cluster import home
from ...protos.generated.job_pb2 import JobSpec, Output
from .input_listing import JobRejectedError, match_pattern

OPTION_NAMES = {Output.OVERWRITE: "-overwrite", Output.OVERWRITE_PARTITIONS: "-overwritePartitions"}


class OverwriteGuard:
    """Rejects the job in `spec` if its output is, or contains, something that must survive it."""

    def __init__(self, connection: Connection, spec: JobSpec) -> None:
        self._connection, self._spec = connection, spec
        self._fs, self._path = connection.resolve(spec.output.uri)
        self._visited: set[str] = set()  # Paths that are known to be outside the output.

    def check_homes(self) -> None:
        """Protect the user's home directories, and the directory of the cluster's own data."""
        self._protect_path(self._fs, self._fs.home, "the home directory")
        local_fs = self._connection.local_files
        for path in (self._spec.output.client_home, os.path.expanduser(f"~{self._spec.user}")):
            self._protect_path(local_fs, os.fsdecode(path), "the home directory")
        self._protect_path(local_fs, str(home.get_home_directory()), "the cluster's data directory")

    def check_inputs(self, files: Iterable[tuple[FileSystem, str]]) -> None:
        """Protect `files`, and whatever the input patterns match: even an empty directory."""
        for uri in self._spec.input.patterns:
            fs, pattern = self._connection.resolve(uri)
            for status in match_pattern(fs, pattern):
                self._protect_path(fs, status.path, "the job's input")
        for fs, path in files:
            self._protect_path(fs, path, "the job's input")

    def _protect_path(self, fs: FileSystem, path: str, description: str) -> None:
        if fs.is_same_store(self._fs) and path.startswith("/") and self._contains_path(path):
            raise JobRejectedError(
                f"{OPTION_NAMES[self._spec.output.mode]} cannot replace {fs.uri}{self._path}: "
                f"it is, or contains, {description} {fs.uri}{path}\nChoose another output."
            )

    def _contains_path(self, path: str) -> bool:
        """Return whether `path` is reached through the output, or links to something in it."""
        pending = [paths.normalize_path(path)]
        while pending:
            if (candidate := pending.pop()) not in self._visited:
                if self._fs.is_same_file(candidate, self._path):
                    return True
                self._visited.add(candidate)
                pending += paths.get_parent(candidate), self._fs.resolve_links(candidate)
        return False


def check_existing_output(fs: FileSystem, path: str, output: Output) -> str:
    """Verify that `output.mode` can be applied to `path`, which exists on `fs`.

    Return the directory in which the job may stage its files.
    """
    option, parent = OPTION_NAMES[output.mode], paths.get_parent(path)
    status = fs.find(path)
    if not (status and status.is_dir):
        raise JobRejectedError(
            f"{option} replaces only a directory, and {fs.uri}{path} is not one. "
            "Remove it, or choose another output."
        )
    fs.check_writable(path)
    if output.mode == Output.OVERWRITE_PARTITIONS:
        is_parent_usable = fs.has_access(parent, os.W_OK) and not fs.is_mount_point(path)
        return parent if is_parent_usable else path
    if fs.is_mount_point(path):
        raise JobRejectedError(
            f"{option} cannot replace {fs.uri}{path}, which is a mount point. "
            f"Name a directory in it, such as {paths.join(path, 'output')}"
        )
    fs.check_removable(path)
    return parent


def do_outputs_conflict(first: Output, second: Output) -> bool:
    """Return whether two jobs' outputs are the same, or one job may replace the other's."""
    return first.uri == second.uri or any(
        outer.mode and paths.is_within(inner.uri, outer.uri)
        for outer, inner in ((first, second), (second, first))
    )
