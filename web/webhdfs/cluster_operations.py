"""The WebHDFS operations about the cluster and the caller."""

from ...common import paths
from ...common.conf import keys
from .. import tokens
from .request import Reply, WebHdfsRequest


def get_home_directory(call: WebHdfsRequest) -> Reply:
    return {"Path": call.files.home}


def get_trash_root(call: WebHdfsRequest) -> Reply:
    return {"Path": paths.join(call.files.home, ".Trash")}


def get_status(call: WebHdfsRequest) -> Reply:
    return {"FsStatus": call.files.usage()._asdict()}


def get_server_defaults(call: WebHdfsRequest) -> Reply:
    return {
        "FsServerDefaults": {
            "blockSize": call.gateway.connection.properties.get_int(keys.BLOCK_SIZE),
            "replication": call.gateway.get_storage_report().default_replication,
            "bytesPerChecksum": 512,
            "checksumType": 2,  # CRC32C
            "writePacketSize": 65536,
            "fileBufferSize": 4096,
            "encryptDataTransfer": False,
            "trashInterval": 0,  # So that the client's setting applies.
            "keyProviderUri": "",
            "defaultStoragePolicyId": 7,  # HOT
        }
    }


def issue_token(call: WebHdfsRequest) -> Reply:
    credential = call.credential._replace(secret=call.gateway.tokens.issue_token())
    return {"Token": {"urlString": tokens.encode_token(credential, call.request.scheme)}}


def renew_token(call: WebHdfsRequest) -> Reply:
    expiry = call.gateway.tokens.renew_token(tokens.decode_token(call.get_required("token")).secret)
    return {"long": int(expiry * 1000)}


def cancel_token(call: WebHdfsRequest) -> Reply:
    call.gateway.tokens.cancel_token(tokens.decode_token(call.get_required("token")).secret)
    return None
