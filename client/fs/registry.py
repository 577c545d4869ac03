"""Maps a URI scheme to its `FileSystem`, as Hadoop's `FileSystem.get` does.

To add a file system, implement `FileSystem` and add one entry to `SCHEMES`. Each implementation
is imported on first use, so a command imports only the file systems that its paths name.
"""

import os
import re
from collections.abc import Callable
from typing import NamedTuple

from ...common import paths
from ...common.cluster.discovery import LOCAL_HOST_NAMES, Cluster, get_hostname
from ...common.conf import keys
from ...common.conf.properties import Properties
from ...common.errors import HowdahError, UsageError
from .base import FileSystem


class ClientContext(NamedTuple):
    """The configuration and identity with which a client creates its file systems."""

    cluster: Cluster
    properties: Properties
    user: str
    auto_start: bool


class Scheme(NamedTuple):
    """The two operations that the registry needs for one URI scheme."""

    # Validates a path or URI, and returns the authority that selects the file system instance
    # (a bucket, for example; empty if the scheme has one instance) and the absolute path.
    parse_uri: Callable[[ClientContext, str], tuple[str, str]]
    # Creates the file system for an authority that `parse_uri` returned.
    create_file_system: Callable[[ClientContext, str], FileSystem]
    alias_of: str = ""  # The scheme that this one is another name for.


class FileSystemRegistry:
    """One client's file systems, with one instance for each scheme and authority.

    Two paths are therefore on the same file system if they resolve to the same object.
    """

    def __init__(self, context: ClientContext) -> None:
        self._context = context
        self._instances: dict[tuple[str, str], FileSystem] = {}

    def resolve_uri(self, text: str) -> paths.Uri:
        """Return the scheme, authority and absolute path of `text`. No file system is created."""
        if not text:
            raise UsageError("Can not create a Path from an empty string")
        scheme = paths.split_uri(text).scheme or self._get_default_scheme()
        if scheme not in SCHEMES:
            supported = " or ".join(f"{n}://" for n in SCHEMES if not SCHEMES[n].alias_of)
            raise HowdahError(
                f'No FileSystem for scheme "{scheme}". Use {supported}, '
                f"or copy the data in with: hadoop distcp {text} DIRECTORY"
            )
        entry = SCHEMES[scheme]
        return paths.Uri(entry.alias_of or scheme, *entry.parse_uri(self._context, text))

    def get_file_system(self, scheme: str, authority: str = "") -> FileSystem:
        """Return the instance for `scheme` and `authority`, creating it on first use."""
        if (fs := self._instances.get((scheme, authority))) is None:
            created = SCHEMES[scheme].create_file_system(self._context, authority)
            fs = self._instances.setdefault((scheme, authority), created)
            if fs is not created:  # Another thread created one first.
                created.close()
        return fs

    def set_file_system(self, fs: FileSystem, authority: str = "") -> None:
        """Use the existing instance `fs` for its scheme and `authority`."""
        self._instances[fs.scheme, authority] = fs

    def close(self) -> None:
        """Close every instance. A later call to `get_file_system` creates a new one."""
        while self._instances:
            self._instances.popitem()[1].close()

    def _get_default_scheme(self) -> str:
        default_fs = self._context.properties.get_trimmed(keys.DEFAULT_FS)
        if default_fs.startswith(("s3a:", "s3:", "s3n:")):
            return "s3a"
        return "file" if default_fs == "local" or default_fs.startswith("file:") else "hdfs"


def _parse_hdfs_uri(context: ClientContext, text: str) -> tuple[str, str]:
    _, authority, path = paths.split_uri(text)
    if authority and not _is_cluster_authority(context.cluster, authority):
        raise HowdahError(
            f"{text} is not on this cluster, {context.cluster.uri}. Write hdfs:///PATH or /PATH "
            "for this one, or choose another with -fs."
        )
    paths.check_characters(path)
    return "", paths.make_absolute(path, paths.get_user_home(context.user))


def _is_cluster_authority(cluster: Cluster, authority: str) -> bool:
    """Return whether the host in `authority` names `cluster`, or once did. Ports are ignored."""
    namenodes = () if cluster.is_local else cluster.namenodes
    authorities = (paths.split_uri(cluster.uri).authority, *namenodes, *cluster.aliases)
    hosts = set(map(_get_host, authorities))
    if hosts.intersection(LOCAL_HOST_NAMES):
        hosts |= {*LOCAL_HOST_NAMES, get_hostname().lower()}
    return _get_host(authority) in hosts


def _get_host(authority: str) -> str:
    host, _, port = authority.lower().rpartition(":")
    return host if port.isdigit() and host else authority.lower()


def _create_hdfs(context: ClientContext, _authority: str) -> FileSystem:
    from .hdfs.filesystem import DistributedFileSystem

    cluster, properties, user, auto_start = context
    return DistributedFileSystem(cluster, properties, user, auto_start=auto_start)


def _parse_local_uri(_context: ClientContext, text: str) -> tuple[str, str]:
    scheme, authority, path = paths.split_uri(text)
    if authority not in ("", "localhost"):
        raise UsageError(f"Wrong FS: {text}. A local path has three slashes: file:///a/b")
    return "", paths.make_absolute(path, "/" if scheme else os.getcwd())


def _create_local_file_system(_context: ClientContext, _authority: str) -> FileSystem:
    from .local import LocalFileSystem

    return LocalFileSystem()


def _parse_s3_uri(context: ClientContext, text: str) -> tuple[str, str]:
    """Return the bucket and path. `//` and a final slash are kept: a key may depend on them."""
    scheme, bucket, path = paths.split_uri(text)
    if not scheme:
        bucket = paths.split_uri(context.properties.get_trimmed(keys.DEFAULT_FS)).authority
        path = path if path.startswith("/") else f"{paths.get_user_home(context.user)}/{path}"
    if "@" in bucket or ":" in bucket:  # The message must not repeat a secret key.
        raise UsageError(
            "An S3 URI cannot contain credentials or a port. Write s3a://BUCKET/KEY, and set "
            "fs.s3a.access.key, fs.s3a.secret.key and fs.s3a.endpoint."
        )
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,254}", bucket):
        raise UsageError(f"{text} does not name a bucket. Write s3a://BUCKET/KEY.")
    return bucket, paths.normalize_path(path) if re.search(r"/\.\.?(/|$)", path) else path


def _create_s3_file_system(context: ClientContext, bucket: str) -> FileSystem:
    from .s3.client import S3Client
    from .s3.filesystem import S3FileSystem
    from .s3.settings import BucketSettings

    return S3FileSystem(S3Client(BucketSettings(context.properties, bucket)), context.user)


SCHEMES = {
    "hdfs": Scheme(_parse_hdfs_uri, _create_hdfs),
    "file": Scheme(_parse_local_uri, _create_local_file_system),
    "s3a": Scheme(_parse_s3_uri, _create_s3_file_system),
    "s3": Scheme(_parse_s3_uri, _create_s3_file_system, alias_of="s3a"),
    "s3n": Scheme(_parse_s3_uri, _create_s3_file_system, alias_of="s3a"),
}
