"""Authenticates and dispatches WebHDFS requests, and maps errors to Java exceptions."""

import asyncio
import contextlib
import errno
import logging
import socket
from collections.abc import Callable

from aiohttp import BasicAuth, web
from aiohttp.http import HttpProcessingError
from aiohttp.typedefs import Handler

from ...common.errors import HowdahError, UnreachableError, UsageError, format_error
from .. import tokens
from ..gateway import GATEWAY
from ..tokens import Credential
from . import cluster_operations, data_operations, namespace_operations
from .request import PREFIX, Reply, WebHdfsRequest, get_parameters, get_redirect_scope

log = logging.getLogger(__name__)

# The HTTP method and the function of each operation. The function runs on a worker thread.
OPERATIONS: dict[str, tuple[str, Callable[[WebHdfsRequest], Reply]]] = {
    "OPEN": ("GET", data_operations.open_file),
    "CREATE": ("PUT", data_operations.create_file),
    "APPEND": ("POST", data_operations.append_file),
    "TRUNCATE": ("POST", data_operations.truncate_file),
    "CONCAT": ("POST", data_operations.concatenate_files),
    "GETFILECHECKSUM": ("GET", data_operations.get_file_checksum),
    "GETFILEBLOCKLOCATIONS": ("GET", data_operations.get_block_locations),
    "GET_BLOCK_LOCATIONS": ("GET", data_operations.get_located_blocks),
    "GETFILESTATUS": ("GET", namespace_operations.get_file_status),
    "LISTSTATUS": ("GET", namespace_operations.list_status),
    "LISTSTATUS_BATCH": ("GET", namespace_operations.list_status_batch),
    "GETCONTENTSUMMARY": ("GET", namespace_operations.get_content_summary),
    "GETQUOTAUSAGE": ("GET", namespace_operations.get_quota_usage),
    "CHECKACCESS": ("GET", namespace_operations.check_access),
    "GETACLSTATUS": ("GET", namespace_operations.get_acl_status),
    "GETXATTRS": ("GET", namespace_operations.get_xattrs),
    "LISTXATTRS": ("GET", namespace_operations.list_xattrs),
    "MKDIRS": ("PUT", namespace_operations.make_directories),
    "RENAME": ("PUT", namespace_operations.rename_path),
    "DELETE": ("DELETE", namespace_operations.delete_path),
    "SETOWNER": ("PUT", namespace_operations.set_owner),
    "SETPERMISSION": ("PUT", namespace_operations.set_permission),
    "SETREPLICATION": ("PUT", namespace_operations.set_replication),
    "SETTIMES": ("PUT", namespace_operations.set_times),
    "GETHOMEDIRECTORY": ("GET", cluster_operations.get_home_directory),
    "GETTRASHROOT": ("GET", cluster_operations.get_trash_root),
    "GETSTATUS": ("GET", cluster_operations.get_status),
    "GETSERVERDEFAULTS": ("GET", cluster_operations.get_server_defaults),
    "GETDELEGATIONTOKEN": ("GET", cluster_operations.issue_token),
    "RENEWDELEGATIONTOKEN": ("PUT", cluster_operations.renew_token),
    "CANCELDELEGATIONTOKEN": ("PUT", cluster_operations.cancel_token),
}

ACCESS_DENIED = "org.apache.hadoop.security.AccessControlException"
ALREADY_EXISTS = "org.apache.hadoop.fs.FileAlreadyExistsException"
ILLEGAL_ARGUMENT = "java.lang.IllegalArgumentException"
FILE_ERRORS = {
    errno.ENOENT: (404, "java.io.FileNotFoundException"),
    errno.EISDIR: (404, "java.io.FileNotFoundException"),
    errno.EACCES: (403, ACCESS_DENIED),
    errno.EPERM: (403, ACCESS_DENIED),
    errno.EEXIST: (403, ALREADY_EXISTS),
    errno.ENOTDIR: (403, "org.apache.hadoop.fs.ParentNotDirectoryException"),
    errno.ENOTEMPTY: (403, "org.apache.hadoop.fs.PathIsNotEmptyDirectoryException"),
    errno.EINVAL: (400, ILLEGAL_ARGUMENT),
    errno.ENAMETOOLONG: (400, ILLEGAL_ARGUMENT),
}


def add_routes(app: web.Application) -> None:
    app.router.add_route(
        "*", PREFIX + "{path:(?s:/.*)?}", _handle_operation, expect_handler=_defer_continue
    )
    app.router.add_get("/webhdfs/credentials", _download_credentials)
    app.on_response_prepare.append(_remove_content_type_for_hadoop)


def get_credential(request: web.Request) -> Credential:
    """Return the credential in `request`. Cookies are ignored, as any site can cause them to be
    sent.
    """
    if delegation := get_parameters(request).get("delegation"):
        return tokens.decode_token(delegation)
    header = request.headers.get("Authorization", "")
    scheme, _, bearer = header.partition(" ")
    if scheme.lower() == "bearer":
        return Credential(bearer.strip())
    try:
        basic = BasicAuth.decode(header, encoding="utf-8")
    except ValueError:
        return Credential("")
    return Credential(basic.password, basic.login)


def build_error_response(status: int, java_class: str, message: str) -> web.Response:
    """Return the JSON form of Hadoop's RemoteException for `java_class` and `message`."""
    name = java_class.rpartition(".")[2]
    error = {"exception": name, "javaClassName": java_class, "message": message}
    return web.json_response({"RemoteException": error}, status=status)


@web.middleware
async def abort_failed_reads(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Omit the last chunk of an error reply to the second step of OPEN.

    fsspec ignores that step's status, and would return a complete reply as the file's content.
    """
    response = await handler(request)
    parameters = get_parameters(request)
    is_read = parameters.get("op", "").upper() == "OPEN" and parameters.get("data") == "true"
    if not (is_read and response.status >= 400 and isinstance(response, web.Response)):
        return response
    incomplete = web.StreamResponse(status=response.status, headers=response.headers)
    with contextlib.suppress(ConnectionError):
        await incomplete.prepare(request)
        await incomplete.write((response.text or "").encode())
    if request.transport:
        request.transport.close()
    return incomplete


async def _defer_continue(request: web.Request) -> None:
    """Leave `Expect: 100-continue` to `read_body`, or curl would send its file to both steps."""


async def _remove_content_type_for_hadoop(
    request: web.Request, response: web.StreamResponse
) -> None:
    """Hadoop 3.5.0's shaded jars, which Spark ships, crash on any content type but need none."""
    if request.headers.get("User-Agent", "").startswith("Java/"):
        presents_hadoop_token = tokens.decode_token(request.query.get("delegation", "")).user
        if presents_hadoop_token and response.content_type == "application/json":
            del response.headers["Content-Type"]


async def _handle_operation(request: web.Request) -> web.StreamResponse:
    return await _run_operation(request, _dispatch_operation)


async def _download_credentials(request: web.Request) -> web.StreamResponse:
    return await _run_operation(request, _build_credentials_response)


async def _run_operation(
    request: web.Request, operation: Callable[[WebHdfsRequest], Reply]
) -> web.StreamResponse:
    """Authenticate `request`, run `operation` on a worker thread, and return its response."""
    gateway = request.app[GATEWAY]
    credential = get_credential(request)
    call = None
    secret, scope = credential.secret, get_redirect_scope(request, credential.user)
    if not (gateway.tokens.is_valid(secret) or gateway.tokens.verify_redirect(secret, scope)):
        response: web.StreamResponse = _build_unauthorized_response()
    else:
        try:
            call = WebHdfsRequest(request, gateway, credential)
            response = _convert_reply(await asyncio.to_thread(operation, call))
        except Exception as error:
            response = _convert_error(error)
            if call and call.is_response_started and request.transport:
                log.warning("Aborted the response for %r: %s", call.path, format_error(error))
                request.transport.abort()  # The status is sent, so only this signals the error.
    if not request.content.at_eof():
        response.force_close()  # The client may or may not still send the unread body.
    return response


def _dispatch_operation(call: WebHdfsRequest) -> Reply:
    method, name = call.request.method, call.get_required("op").upper()
    if name not in OPERATIONS:
        raise NotImplementedError(f"Howdah does not support the WebHDFS operation {name}.")
    expected_method, operation = OPERATIONS[name]
    if method != expected_method:
        raise UsageError(f"{name} requires the HTTP method {expected_method}, not {method}.")
    return operation(call)


def _build_credentials_response(call: WebHdfsRequest) -> Reply:
    # Java looks for its token under the gateway's address or its name, depending on a setting.
    url = call.request.url
    hosts = {url.host, "127.0.0.1", "localhost", socket.gethostbyname(url.host or "")}
    services = [f"{host}:{url.port}" for host in hosts]
    return web.Response(body=tokens.build_credentials_file(call.credential, url.scheme, services))


def _convert_reply(reply: Reply) -> web.StreamResponse:
    if isinstance(reply, dict):
        return web.json_response(reply)
    return web.Response() if reply is None else reply


def _build_unauthorized_response() -> web.Response:
    response = build_error_response(
        401,
        "java.lang.SecurityException",
        "WebHDFS needs the token that `howdah token` prints, as the parameter delegation or as "
        "the password of basic authentication.",
    )
    # Not Basic: a browser would remember the password, and send it on any site's behalf.
    response.headers["WWW-Authenticate"] = "Bearer"
    return response


def _convert_error(error: Exception) -> web.Response:
    """Return the response with the status and Java exception class that Hadoop uses for `error`."""
    match error:
        case NotImplementedError():
            return build_error_response(400, "java.lang.UnsupportedOperationException", str(error))
        case UsageError() | HttpProcessingError() | web.RequestPayloadError():
            return build_error_response(400, ILLEGAL_ARGUMENT, str(error))
        case UnreachableError():
            return build_error_response(503, "java.io.IOException", str(error))
        case FileNotFoundError():  # Clients match this message.
            message = f"File does not exist: {error.filename}"
            return build_error_response(*FILE_ERRORS[errno.ENOENT], message)
        case OSError() if error.errno in FILE_ERRORS:
            return build_error_response(*FILE_ERRORS[error.errno], format_error(error))
        case OSError() | HowdahError():
            return build_error_response(403, "java.io.IOException", format_error(error))
    log.error("Unexpected error in a WebHDFS operation", exc_info=error)
    return build_error_response(
        500, "java.lang.RuntimeException", "Internal error. See the gateway's log."
    )
