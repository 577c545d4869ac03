"""The WebHDFS operations that read and write a file's bytes."""

import errno
import os
from collections.abc import Iterator

from aiohttp import web

from ...client.fs.base import Attributes, FileWriter
from ...common import paths
from ...common.conf.keys import MAX_REPLICATION
from ...common.errors import make_file_error
from ...common.rpc import channel as rpc
from ...protos.generated.files_pb2 import Block, PinnedFile
from ...protos.generated.namenode_pb2 import Concat, Edit, EditRequest
from .request import Json, Reply, WebHdfsRequest

DATANODE_PORT = 9866
RACK = "/default-rack"


def open_file(call: WebHdfsRequest) -> Reply:
    """Handle OPEN: redirect, then stream the range that the parameters offset and length select."""
    offset, limit = call.get_integer("offset") or 0, call.get_integer("length")
    with call.files.open(call.path) as file:
        size = file.seek(0, 2)
        if offset > size:
            raise OSError(f"Offset={offset} out of the range [0, {size}]; path={call.path}")
        file.seek(offset)
        length = size - offset if limit is None else min(limit, size - offset)
        if not call.get_boolean("data"):
            file.read(min(1, length))  # Only this step can report a missing block with its cause.
            return _redirect_to_data_url(call)

        def read_chunks() -> Iterator[bytes]:
            while chunk := file.read(min(rpc.CHUNK_BYTES, offset + length - file.tell())):
                yield chunk

        response = web.StreamResponse(headers={"Content-Disposition": "attachment"})
        response.content_type = "application/octet-stream"
        response.content_length = length
        return call.stream_response(response, read_chunks())


def create_file(call: WebHdfsRequest) -> Reply:
    """Handle CREATE: validate and redirect, then write the request body to a new file."""
    overwrite = (
        call.get_boolean("overwrite") or "overwrite" in call.get_parameter("createflag").lower()
    )
    parents = call.get_boolean("createparent", True)
    attributes = Attributes(
        mode=call.get_permission(),
        replication=call.get_integer("replication", minimum=1, maximum=MAX_REPLICATION),
        block_size=call.get_integer("blocksize", minimum=1),
    )
    existing = call.files.find(call.path)
    if existing and (existing.is_dir or not overwrite):
        raise make_file_error(errno.EEXIST, call.path, "File already exists")
    if not call.get_boolean("data"):
        return _redirect_to_data_url(call)
    _write_body(
        call,
        call.files.create(call.path, overwrite=overwrite, parents=parents, attributes=attributes),
    )
    return web.Response(status=201)


def append_file(call: WebHdfsRequest) -> Reply:
    """Handle APPEND: validate and redirect, then append the request body."""
    if not call.get_boolean("data"):
        if call.files.stat(call.path).is_dir:
            raise make_file_error(errno.EISDIR, call.path)
        return _redirect_to_data_url(call)
    _write_body(call, call.files.append(call.path))
    return None


def _redirect_to_data_url(call: WebHdfsRequest) -> Reply:
    """Return the URL of the second step, as a 307 redirect or, with noredirect, as JSON."""
    if call.get_boolean("noredirect"):
        return {"Location": call.build_data_url()}
    return web.Response(status=307, headers={"Location": call.build_data_url()})


def _write_body(call: WebHdfsRequest, writer: FileWriter) -> None:
    with writer:
        for chunk in call.read_body():
            writer.write(chunk)


def truncate_file(call: WebHdfsRequest) -> Reply:
    call.files.truncate(call.path, call.get_required_integer("newlength"))
    return {"boolean": True}


def concatenate_files(call: WebHdfsRequest) -> Reply:
    sources = [paths.normalize_path(source) for source in call.get_required("sources").split(",")]
    edit = Edit(path=call.path, concat=Concat(sources=sources))
    request = EditRequest(user=call.files.user, request_id=os.urandom(16), edits=[edit])
    call.gateway.call_namenode(call.gateway.namenode.ApplyEdits, request)
    return None


def get_file_checksum(call: WebHdfsRequest) -> Reply:
    if not call.get_boolean("data"):
        call.files.open(call.path).close()  # Raises unless the path is a readable file.
        return _redirect_to_data_url(call)
    algorithm, value = call.files.checksum(call.path, composite=False)
    return {"FileChecksum": {"algorithm": algorithm, "bytes": value.hex(), "length": len(value)}}


def get_block_locations(call: WebHdfsRequest) -> Reply:
    """Handle GETFILEBLOCKLOCATIONS."""
    locations = []
    for offset, block in _select_blocks(call, call.files.blocks(call.path)):
        names = [f"{replica.host}:{DATANODE_PORT}" for replica in block.replicas]
        locations.append(
            {
                "offset": offset,
                "length": block.length,
                "corrupt": not block.replicas,
                "hosts": [replica.host for replica in block.replicas],
                "names": names,
                "topologyPaths": [f"{RACK}/{name}" for name in names],
                "cachedHosts": [],
                "storageTypes": ["DISK"] * len(names),
            }
        )
    return {"BlockLocations": {"BlockLocation": locations}}


def get_located_blocks(call: WebHdfsRequest) -> Reply:
    """Handle GET_BLOCK_LOCATIONS, which Hadoop 3.3 sends in place of GETFILEBLOCKLOCATIONS."""
    file = call.files.blocks(call.path)
    last_block = file.blocks[-1] if file.blocks else None
    return {
        "LocatedBlocks": {
            "fileLength": file.length,
            "isUnderConstruction": False,
            "isLastBlockComplete": True,
            "locatedBlocks": [
                _format_located_block(*entry) for entry in _select_blocks(call, file)
            ],
            "lastLocatedBlock": last_block
            and _format_located_block(file.length - last_block.length, last_block),
        }
    }


def _select_blocks(call: WebHdfsRequest, file: PinnedFile) -> Iterator[tuple[int, Block]]:
    """Yield (offset, block) for each block in the range of the parameters offset and length."""
    start, length = call.get_integer("offset") or 0, call.get_integer("length")
    end = file.length if length is None else start + length
    offset = 0
    for block in file.blocks:
        if offset < end and offset + block.length > start:
            yield offset, block
        offset += block.length


def _format_located_block(offset: int, block: Block) -> Json:
    """Return `block` as the JSON form of Hadoop's LocatedBlock."""
    datanodes = [
        {
            "ipAddr": replica.host,
            "hostName": replica.host,
            "storageID": replica.node,
            "xferPort": DATANODE_PORT,
            "infoPort": 0,
            "ipcPort": 0,
            "networkLocation": RACK,
        }
        for replica in block.replicas
    ]
    return {
        "block": {
            "blockPoolId": "howdah",
            "blockId": int.from_bytes(block.id[-8:]) >> 1,  # A non-negative Java long.
            "numBytes": block.length,
            "generationStamp": 0,
        },
        "startOffset": offset,
        "isCorrupt": not datanodes,
        "locations": datanodes,
        "cachedLocations": [],
        "storageTypes": ["DISK"] * len(datanodes),
    }
