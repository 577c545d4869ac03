"""The storage health page and the file browser."""

import re
from itertools import accumulate

from aiohttp import web

from ...common import paths
from ...common.errors import UsageError
from ...protos.generated import admin_pb2
from ...protos.generated import namenode_pb2 as pb
from . import previews
from .pages import STORAGE_PATH, PageRequest, create_handler

ENTRIES_PER_PAGE = 200
MAX_BLOCKS_SHOWN = 100


def add_routes(app: web.Application) -> None:
    app.router.add_get(STORAGE_PATH, create_handler(render_health))
    app.router.add_get("/dfshealth.jsp", create_handler(render_health))
    app.router.add_get("/explorer.html", create_handler(render_explorer))


def render_health(page_request: PageRequest) -> web.Response:
    report = page_request.gateway.get_storage_report(blocks_at_risk=MAX_BLOCKS_SHOWN)
    return page_request.render_template("storage.html", report=report)


def render_explorer(page_request: PageRequest) -> web.Response:
    """Render the directory listing or the file preview for the parameter path."""
    gateway, user = page_request.gateway, page_request.gateway.connection.user
    path = _resolve_path(page_request)
    entry = gateway.call_namenode(
        gateway.namenode.GetFileInfo, pb.PathRequest(user=user, path=path)
    )
    names = paths.split_components(path)
    breadcrumbs = list(zip(names, accumulate(f"/{name}" for name in names), strict=True))
    if not entry.is_dir:
        return _render_file(page_request, path, entry, breadcrumbs)
    request = pb.ListRequest(
        user=user, path=path, after=page_request.get_parameter("after"), limit=ENTRIES_PER_PAGE
    )
    listing = gateway.call_namenode(gateway.namenode.GetListing, request)
    home = paths.get_user_home(user)
    return page_request.render_template(
        "directory.html", path=path, breadcrumbs=breadcrumbs, listing=listing, home=home
    )


def _resolve_path(page_request: PageRequest) -> str:
    """Return the absolute path for the parameter path, which may be a URI of this cluster."""
    text = page_request.get_parameter("path") or "/"
    if prefix := re.match(paths.FSSPEC_URL_PREFIX, text):
        text = f"hdfs://{prefix[1] or ''}/{text[prefix.end() :].lstrip('/')}"
    scheme, path = page_request.gateway.connection.resolve_uri(text)
    if scheme != "hdfs":
        raise UsageError(f"The file browser shows only this cluster's files, not {text!r}.")
    return path


def _render_file(
    page_request: PageRequest, path: str, entry: pb.INodeStatus, breadcrumbs: list[tuple[str, str]]
) -> web.Response:
    """Render the preview of `path` at the parameter offset, and the blocks from there on."""
    offset = min(page_request.get_integer("offset", maximum=2**63), entry.length)
    blocks = _list_blocks(page_request, path)
    starts = accumulate((block.block.length for block in blocks), initial=0)
    remaining_blocks = [
        (index, start, block)
        for index, (start, block) in enumerate(zip(starts, blocks, strict=False))
        if start + block.block.length > offset
    ]
    # A read of a missing block would wait for its DataNodes to reconnect.
    end = offset + previews.PREVIEW_BYTES
    has_missing_block = any(
        start < end and not block.block.replicas for _, start, block in remaining_blocks
    )
    return page_request.render_template(
        "file.html",
        path=path,
        breadcrumbs=breadcrumbs,
        entry=entry,
        offset=offset,
        preview_bytes=previews.PREVIEW_BYTES,
        preview=previews.MISSING_BLOCK_PREVIEW
        if has_missing_block
        else previews.read_preview(page_request.gateway.files, path, offset),
        blocks=remaining_blocks[:MAX_BLOCKS_SHOWN],
        block_count=len(blocks),
    )


def _list_blocks(page_request: PageRequest, path: str) -> list[pb.FsckBlock]:
    def collect_blocks(request: admin_pb2.FsckRequest, timeout: float) -> list[pb.FsckBlock]:
        batches = page_request.gateway.storage_admin.CheckFiles(request, timeout=timeout)
        return [block for batch in batches for file in batch.entries for block in file.blocks]

    request = admin_pb2.FsckRequest(user=page_request.gateway.connection.user, path=path)
    return page_request.gateway.call_namenode(collect_blocks, request)
