"""The WebHDFS operations that read and modify the namespace."""

import errno
import json
import re
from collections.abc import Iterator
from itertools import islice

from aiohttp import web

from ...client.fs.base import Attributes, FileStatus
from ...common import paths
from ...common.conf.keys import MAX_REPLICATION
from ...common.errors import UsageError, make_file_error
from ...protos.generated.namenode_pb2 import PathRequest
from .request import Json, Reply, WebHdfsRequest

BATCH_ENTRIES = 1000
UNCHANGED_TIME = -1
NO_QUOTA = {"quota": -1, "spaceQuota": -1}
LEGACY_RENAME_ERRNOS = {errno.ENOENT, errno.EEXIST, errno.ENOTDIR, errno.EISDIR, errno.EINVAL}

# Read operations


def get_file_status(call: WebHdfsRequest) -> Reply:
    return {"FileStatus": _format_status(_get_existing_status(call), "")}


def list_status(call: WebHdfsRequest) -> Reply:
    """Handle LISTSTATUS, streaming the JSON so that a large directory needs little memory."""

    def generate_chunks() -> Iterator[bytes]:
        entries = _list_entries(call, after="")
        yield b'{"FileStatuses": {"FileStatus": [' + (batch := _serialize_batch(entries))
        while batch and (batch := _serialize_batch(entries)):
            yield b", " + batch
        yield b"]}}"

    return call.stream_response(
        web.StreamResponse(headers={"Content-Type": "application/json"}), generate_chunks()
    )


def list_status_batch(call: WebHdfsRequest) -> Reply:
    """Handle LISTSTATUS_BATCH: return BATCH_ENTRIES entries after the parameter startafter."""
    entries = _list_entries(call, after=call.get_parameter("startafter"))
    listing = {"FileStatuses": {"FileStatus": list(islice(entries, BATCH_ENTRIES))}}
    # Clients only test for zero, and an exact count would scan the directory for each batch.
    remaining = sum(1 for _ in islice(entries, BATCH_ENTRIES))
    return {"DirectoryListing": {"partialListing": listing, "remainingEntries": remaining}}


def _get_existing_status(call: WebHdfsRequest) -> FileStatus:
    if status := call.files.find(call.path):
        return status
    raise make_file_error(errno.ENOENT, call.path)


def _list_entries(call: WebHdfsRequest, after: str) -> Iterator[Json]:
    status = _get_existing_status(call)
    if not status.is_dir:
        return iter([_format_status(status, "")])
    entries = call.files.listdir(call.path, start_after=after)
    return (_format_status(entry, entry.name) for entry in entries)


def _serialize_batch(entries: Iterator[Json]) -> bytes:
    """Return the next BATCH_ENTRIES of `entries` as JSON, without the enclosing brackets."""
    return json.dumps(list(islice(entries, BATCH_ENTRIES)))[1:-1].encode()


def _format_status(status: FileStatus, suffix: str) -> Json:
    return {
        "pathSuffix": suffix,
        "type": "DIRECTORY" if status.is_dir else "FILE",
        "length": status.length,
        "owner": status.owner,
        "group": status.group,
        "permission": f"{status.mode:o}",
        "accessTime": status.atime_ms,
        "modificationTime": status.mtime_ms,
        "blockSize": status.block_size,
        "replication": status.replication,
    }


def get_content_summary(call: WebHdfsRequest) -> Reply:
    summary = call.files.summarize(call.path)
    counts = {
        "length": summary.length,
        "fileCount": summary.files,
        "directoryCount": summary.directories,
    }
    return {"ContentSummary": counts | {"spaceConsumed": summary.replicated_length} | NO_QUOTA}


def get_quota_usage(call: WebHdfsRequest) -> Reply:
    summary = call.files.summarize(call.path)
    counts = {"fileAndDirectoryCount": summary.files + summary.directories}
    return {"QuotaUsage": counts | {"spaceConsumed": summary.replicated_length} | NO_QUOTA}


def check_access(call: WebHdfsRequest) -> Reply:
    if not re.fullmatch("[r-][w-][x-]", action := call.get_required("fsaction")):
        raise UsageError(f"The parameter fsaction must look like r-x, not {action!r}.")
    access = sum(bit for letter, bit in zip(action, (4, 2, 1), strict=True) if letter != "-")
    request = PathRequest(user=call.files.user, path=call.path, access=access)
    call.gateway.call_namenode(call.gateway.namenode.GetFileInfo, request)
    return None


def get_acl_status(call: WebHdfsRequest) -> Reply:
    status = _get_existing_status(call)
    return {
        "AclStatus": {
            "entries": [],
            "owner": status.owner,
            "group": status.group,
            "permission": f"{status.mode & 0o777:o}",
            "stickyBit": bool(status.mode & 0o1000),
        }
    }


def get_xattrs(call: WebHdfsRequest) -> Reply:
    _get_existing_status(call)
    if call.get_parameter("xattr.name"):
        raise OSError("At least one of the attributes provided was not found.")
    return {"XAttrs": []}


def list_xattrs(call: WebHdfsRequest) -> Reply:
    _get_existing_status(call)
    return {"XAttrNames": "[]"}


# Write operations


def make_directories(call: WebHdfsRequest) -> Reply:
    call.files.mkdir(call.path, parents=True, attributes=Attributes(mode=call.get_permission()))
    return {"boolean": True}


def rename_path(call: WebHdfsRequest) -> Reply:
    """Handle RENAME. The parameter renameoptions selects FileContext's semantics."""
    if not call.get_required("destination").startswith("/"):
        raise UsageError("The parameter destination must be an absolute path.")
    target = paths.normalize_path(call.get_parameter("destination"))
    if options := call.get_parameter("renameoptions"):
        try:
            call.files.rename(call.path, target, overwrite="overwrite" in options.lower())
        except IsADirectoryError:  # Its usual 404 would imply that the source is missing.
            raise OSError(f"A file cannot replace the directory {target}") from None
        return None
    # The legacy form moves into an existing directory, and returns false instead of raising.
    if (existing := call.files.find(target)) and existing.is_dir:
        target = paths.join(target, paths.get_basename(call.path))
    if call.path == "/":
        return {"boolean": False}
    if target == call.path:
        return {"boolean": call.files.find(target) is not None}
    try:
        call.files.rename(call.path, target)
    except OSError as error:
        if error.errno not in LEGACY_RENAME_ERRNOS:
            raise
        return {"boolean": False}
    return {"boolean": True}


def delete_path(call: WebHdfsRequest) -> Reply:
    recursive = call.get_boolean("recursive")
    if call.path == "/":
        return {"boolean": False}
    try:
        call.files.remove(call.path, recursive=recursive)
    except (FileNotFoundError, NotADirectoryError):
        return {"boolean": False}
    return {"boolean": True}


def set_owner(call: WebHdfsRequest) -> Reply:
    owner, group = call.get_parameter("owner") or None, call.get_parameter("group") or None
    if not (owner or group):
        raise UsageError("SETOWNER requires the parameter owner, group or both.")
    call.files.set_attributes(call.path, Attributes(owner=owner, group=group))
    return None


def set_permission(call: WebHdfsRequest) -> Reply:
    mode = call.get_permission()
    call.files.set_attributes(call.path, Attributes(mode=0o755 if mode is None else mode))
    return None


def set_replication(call: WebHdfsRequest) -> Reply:
    replication = call.get_integer("replication", minimum=1, maximum=MAX_REPLICATION)
    if _get_existing_status(call).is_dir:
        return {"boolean": False}
    replication = replication or call.gateway.get_storage_report().default_replication
    call.files.set_attributes(call.path, Attributes(replication=replication))
    return {"boolean": True}


def set_times(call: WebHdfsRequest) -> Reply:
    times = (
        call.get_integer(name, minimum=UNCHANGED_TIME)
        for name in ("modificationtime", "accesstime")
    )
    mtime_ms, atime_ms = (None if time == UNCHANGED_TIME else time for time in times)
    call.files.set_attributes(call.path, Attributes(mtime_ms=mtime_ms, atime_ms=atime_ms))
    return None
