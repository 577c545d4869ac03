"""The supervisor's calls to the local NameNode. Import it late, since gRPC is slow to load."""

import contextlib

import grpc

from ..client.master_client import MasterClient
from ..common.cluster.discovery import get_local_cluster
from ..common.conf.properties import get_current_user
from ..common.errors import HowdahError
from ..common.rpc.channel import CHANNEL_OPTIONS
from ..protos.generated.admin_pb2 import NodeAdminRequest
from ..protos.generated.admin_pb2_grpc import StorageAdminStub
from ..protos.generated.namenode_pb2 import DescribeRequest, StorageReport
from ..protos.generated.namenode_pb2_grpc import NameNodeStub


def is_idle() -> bool:
    """Return whether no job and no upload is open."""
    report = _fetch_storage_report()
    return not (report.open_uploads or report.leased_jobs)


def has_open_job() -> bool:
    return bool(_fetch_storage_report().leased_jobs)


def _fetch_storage_report() -> StorageReport:
    namenode = MasterClient(get_local_cluster(), "NameNode", auto_start=False)
    stub = NameNodeStub(_open_unversioned_channel(namenode.addresses[0]))
    return namenode.call_rpc(lambda: stub.Describe(DescribeRequest(user=get_current_user())))


def remove_datanode(name: str) -> None:
    """Remove DataNode `name`, so that the NameNode does not wait for it after each start."""
    namenode = MasterClient(get_local_cluster(), "NameNode", auto_start=False)
    stub = StorageAdminStub(_open_unversioned_channel(namenode.addresses[0]))
    with contextlib.suppress(HowdahError):  # It may never have registered.
        namenode.call_rpc(
            lambda: stub.SetNodeService(NodeAdminRequest(node=name, action=NodeAdminRequest.REMOVE))
        )


def _open_unversioned_channel(address: str) -> grpc.Channel:
    """Omit PROTOCOL_VERSION, so that a NameNode of any release accepts the channel's calls."""
    options = [option for option in CHANNEL_OPTIONS if option[0] != "grpc.primary_user_agent"]
    return grpc.insecure_channel(address, options)
