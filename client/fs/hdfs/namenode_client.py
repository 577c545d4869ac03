"""The NameNode calls and the connection state that one client's streams share."""

import os
import re
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

from ....common import paths
from ....common.blocks.datanode_client import DataNodeClient
from ....common.cluster.discovery import Cluster, get_hostname
from ....common.conf import keys
from ....common.conf.properties import Properties
from ....common.errors import UnreachableError, UsageError
from ....protos.generated.files_pb2 import Replica
from ....protos.generated.namenode_pb2 import (
    Edit,
    EditRequest,
    INodeAttributes,
    LocatedFiles,
    LocateRequest,
)
from ....protos.generated.namenode_pb2_grpc import NameNodeStub
from ...master_client import MasterClient
from ..base import Attributes
from .lease_renewer import Lease, LeaseRenewer

CALL_TIMEOUT_SECONDS = 100
MAX_EDITS_PER_CALL = 1000  # Bounds a transaction, which blocks other clients.
SUSPECT_SECONDS = 30

Reply = TypeVar("Reply")


class NameNodeClient:
    """One client's channels, leases and recently failed DataNodes. It is thread-safe."""

    def __init__(self, cluster: Cluster, properties: Properties, *, auto_start: bool) -> None:
        self.master = MasterClient(cluster, "NameNode", auto_start=auto_start)
        self.stub = NameNodeStub(self.master.channel)
        self.leases = LeaseRenewer(self.stub)
        self.datanode_client = DataNodeClient(cluster, properties.get_trimmed(keys.DATANODE_RELAY))
        self.host = get_hostname()
        self.jobtracker_epoch = 0  # Sent with the calls that hold, commit or release a job.
        self._uri = cluster.uri
        self._failure_times: dict[str, float] = {}

    def call_rpc(self, method: Callable[..., Reply], request: object) -> Reply:
        """Call `method` of `stub` with `request`, retrying while the NameNode restarts."""
        return self.master.call_rpc(lambda: method(request, timeout=CALL_TIMEOUT_SECONDS))

    def apply_edits(
        self, user: str, edits: Iterable[Edit], lease: Lease | None = None, **options: bool
    ) -> None:
        """Apply `edits` as `user`, atomically and exactly once."""
        request = EditRequest(
            user=user,
            request_id=os.urandom(16),
            edits=edits,
            lease_id=lease.id if lease else "",
            **options,
        )
        self.call_rpc(self.stub.ApplyEdits, request)

    def apply_each_edit(
        self, user: str, edits: Sequence[Edit], lease: Lease | None = None
    ) -> dict[str, OSError]:
        """Apply those of `edits` that succeed, in order, and return the others' errors by path."""
        if not edits:
            return {}
        if len(edits) <= MAX_EDITS_PER_CALL:
            try:
                self.apply_edits(user, edits, lease)
                return {}
            except UnreachableError:
                raise
            except OSError as error:
                if len(edits) == 1:
                    return {edits[0].path: error}
        midpoint = len(edits) // 2  # A request is atomic, so bisect to isolate the failing edits.
        errors = self.apply_each_edit(user, edits[:midpoint], lease)
        return errors | self.apply_each_edit(user, edits[midpoint:], lease)

    def locate_files(self, user: str, names: Iterable[str], **holder: Any) -> LocatedFiles:
        """Locate the blocks of `names`, and pin them if `holder` has `lease_id` or `job_id`."""
        request = LocateRequest(
            user=user, paths=map(require_valid_path, names), uri_prefix=self._uri, **holder
        )
        request.jobtracker_epoch = self.jobtracker_epoch
        return self.call_rpc(self.stub.LocateFiles, request)

    def is_local_replica(self, replica: Replica) -> bool:
        return replica.host == self.host and bool(replica.directory)

    def mark_suspect(self, node: str) -> None:
        """Avoid `node` for SUSPECT_SECONDS, so that a hung node costs only one timeout."""
        self._failure_times[node] = time.monotonic()

    def list_suspects(self) -> list[str]:
        cutoff = time.monotonic() - SUSPECT_SECONDS
        return [
            node
            for node, failure_time in self._failure_times.copy().items()
            if failure_time > cutoff
        ]

    def close(self) -> None:
        self.leases.close()
        self.datanode_client.close()
        self.master.channel.close()


def require_valid_path(path: str) -> str:
    """Validate and return `path`. One that is not UTF-8 cannot be serialized."""
    paths.check_path(path)
    return path


def make_attributes_message(attributes: Attributes) -> INodeAttributes:
    return INodeAttributes(**attributes._asdict())


def make_creation_attributes(
    attributes: Attributes, full_mode: int, properties: Properties
) -> INodeAttributes:
    """Return `attributes` for a new inode. As in Hadoop, the client applies the umask."""
    message = make_attributes_message(attributes)
    umask = properties.get(keys.UMASK, "").strip()
    if umask and attributes.mode is None:
        if not re.fullmatch("0?[0-7]{1,3}", umask):
            raise UsageError(f"{keys.UMASK} must be octal, such as 077, not {umask!r}.")
        message.mode = full_mode & ~int(umask, 8)
    return message
