"""The interface through which the job client uses a connection."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Protocol, Self

from ...common.cluster.discovery import Cluster
from ...common.conf.properties import Properties
from ..fs.base import FileSystem

if TYPE_CHECKING:  # Not imported at run time, since many jobs never open the cluster's files.
    from ..fs.hdfs.filesystem import DistributedFileSystem


class JobContext(Protocol):
    """The configuration, user and file systems with which jobs are planned and submitted.

    `Connection` implements it and documents the members. `Connection` creates the `JobClient`, so
    this package cannot import that class.
    """

    properties: Properties
    cluster: Cluster
    user: str
    auto_start: bool

    @property
    def files(self) -> "DistributedFileSystem": ...

    @property
    def local_files(self) -> FileSystem: ...

    def resolve(self, text: str) -> tuple[FileSystem, str]: ...

    def resolve_uri(self, text: str) -> tuple[str, str]: ...

    def make_absolute_uri(self, text: str) -> str: ...

    def apply_job_properties(self, properties: Mapping[str, str] | Mapping[str, bytes]) -> Self: ...
