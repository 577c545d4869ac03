"""The library's entry point: one cluster's files and jobs, for one user."""

import os
from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Self, cast

from ..common.cluster.discovery import Cluster, find_cluster
from ..common.conf import keys
from ..common.conf.properties import Properties, get_current_user
from .fs.base import FileSystem
from .fs.registry import ClientContext, FileSystemRegistry

if TYPE_CHECKING:  # Each is imported on first use, to keep start-up short.
    from .fs.hdfs.filesystem import DistributedFileSystem
    from .jobs import JobClient


class Connection:
    """A user's access to one cluster, through `files` and `jobs`.

    Nothing is sent, and no cluster is started, until the first call. `properties` defaults to the
    site files, `cluster` to the one that they configure, and `user` to the current user. With
    `auto_start`, a call starts the local cluster if it is not running.
    """

    def __init__(
        self,
        properties: Properties | None = None,
        *,
        cluster: Cluster | None = None,
        user: str | None = None,
        auto_start: bool = True,
    ) -> None:
        self.properties = Properties.from_site_files() if properties is None else properties
        self.cluster = cluster or find_cluster(self.properties)
        self.user = user or get_current_user()
        self.auto_start = auto_start
        self._file_systems = FileSystemRegistry(
            ClientContext(self.cluster, self.properties, self.user, auto_start)
        )

    @property
    def files(self) -> "DistributedFileSystem":
        """The cluster's file system. A daemon assigns it to share channels between users."""
        return cast("DistributedFileSystem", self._file_systems.get_file_system("hdfs"))

    @files.setter
    def files(self, fs: "DistributedFileSystem") -> None:
        self._file_systems.set_file_system(fs)

    @property
    def local_files(self) -> FileSystem:
        return self._file_systems.get_file_system("file")

    @cached_property
    def jobs(self) -> "JobClient":
        from .jobs import JobClient

        return JobClient(self)

    def resolve(self, text: str) -> tuple[FileSystem, str]:
        """Return the file system and absolute path that a path or URI names. Globs are kept."""
        scheme, authority, path = self._file_systems.resolve_uri(text)
        fs = self._file_systems.get_file_system(scheme, authority)
        return fs, fs.normalize_path(path) if fs.is_object_store else path

    def make_absolute_uri(self, text: str) -> str:
        """Return `text` as a URI for a JobSpec, without creating its file system."""
        scheme, authority, path = self._file_systems.resolve_uri(text)
        return f"{scheme}://{authority}{path}"

    def apply_job_properties(self, properties: Mapping[str, str] | Mapping[str, bytes]) -> Self:
        """Return a connection that uses the S3 settings in a job's `properties`.

        It shares this one's channels to the cluster, and so must not be closed.
        """
        names = [name for name in properties if name.startswith(keys.S3_PREFIX)]
        overrides = {name: os.fsdecode(properties[name]) for name in names}
        if all(self.properties.get(name) == value for name, value in overrides.items()):
            return self
        merged = Properties(self.properties)
        merged.update(overrides)
        connection = type(self)(
            merged, cluster=self.cluster, user=self.user, auto_start=self.auto_start
        )
        connection.files = self.files
        return connection

    def resolve_uri(self, text: str) -> tuple[str, str]:
        """Return the scheme and absolute path of `text`, without creating its file system."""
        scheme, _, path = self._file_systems.resolve_uri(text)
        return scheme, path

    def close(self) -> None:
        """Close the channels to the cluster. Submitted jobs continue to run."""
        if jobs := self.__dict__.pop("jobs", None):
            jobs.close()
        self._file_systems.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
