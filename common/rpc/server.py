"""The server side of gRPC.

Handlers raise exceptions. An interceptor encodes each as a status, from which
`channel.translate_rpc_error` rebuilds it in the client.
"""

import inspect
import logging
import re
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing
from functools import lru_cache
from typing import Any

import grpc
from grpc_health.v1 import health, health_pb2_grpc

from ... import __version__
from ..cluster import credentials
from ..daemon import DaemonContext
from ..errors import HowdahError, UnreachableError, UsageError, encode_errno
from . import channel as rpc

log = logging.getLogger(__name__)

SERVER_OPTIONS = [
    *rpc.SHARED_OPTIONS,
    ("grpc.so_reuseport", 0),
    ("grpc.http2.min_ping_interval_without_data_ms", rpc.PING_INTERVAL_MS // 2),
    ("grpc.http2.max_ping_strikes", 0),
]
MAX_DETAILS_BYTES = 2000  # Status text counts as metadata, which is limited to 8 KiB.
CALL_SHAPES = ("unary_unary", "unary_stream", "stream_unary", "stream_stream")

Behavior = Callable[[Any, Any], Any]


def create_threaded_server(
    daemon: DaemonContext, threads: int, *, bulk: bool = False
) -> tuple[grpc.Server, str]:
    """Return a bound, unstarted server for blocking handlers, and the address to advertise.

    `bulk` is for a server whose clients open their channels with `bulk`.
    """
    options = rpc.select_options(SERVER_OPTIONS, bulk)
    server = grpc.server(
        ThreadPoolExecutor(threads), interceptors=[_ThreadedErrorInterceptor()], options=options
    )
    health_pb2_grpc.add_HealthServicer_to_server(health.HealthServicer(), server)
    return server, _bind_server(server, daemon)


def create_async_server(daemon: DaemonContext) -> tuple[grpc.aio.Server, str]:
    """Like `create_threaded_server`, for async handlers. Call it inside the event loop."""
    server = grpc.aio.server(interceptors=[_AsyncErrorInterceptor()], options=SERVER_OPTIONS)
    health_pb2_grpc.add_HealthServicer_to_server(health.aio.HealthServicer(), server)
    return server, _bind_server(server, daemon)


def _bind_server(server: grpc.Server | grpc.aio.Server, daemon: DaemonContext) -> str:
    """Bind `server` to `daemon.listen`, with mutual TLS unless the cluster is local."""
    try:
        if daemon.cluster.credentials is None:
            server.add_insecure_port(daemon.listen)
        else:
            pem = credentials.read_credentials(daemon.cluster.credentials)
            mutual_tls = grpc.ssl_server_credentials([(pem, pem)], pem, require_client_auth=True)
            server.add_secure_port(daemon.listen, mutual_tls)
    except RuntimeError:  # gRPC does not report the cause.
        raise HowdahError(
            f"Cannot listen on {daemon.listen}: the port is in use, the address is not this "
            "machine's, or the credentials are invalid. --listen chooses another address."
        ) from None
    return daemon.address


def _get_client_protocol(metadata: Any) -> int:
    """Return the protocol version in a call's `metadata`. A health probe always matches."""
    return _parse_user_agent(dict(metadata).get("user-agent", ""))


@lru_cache(maxsize=64)
def _parse_user_agent(user_agent: str) -> int:
    match = re.match(r"howdah/(\d{1,9})", user_agent)
    return int(match[1]) if match else rpc.PROTOCOL_VERSION


def _check_protocol(context: Any) -> None:
    """Reject a client with another protocol version."""
    client_version = _get_client_protocol(context.invocation_metadata())
    if client_version != rpc.PROTOCOL_VERSION:
        hint = "Upgrade Howdah on the caller's machine."
        if client_version > rpc.PROTOCOL_VERSION:
            hint = "Upgrade and restart the daemons; for a local cluster, run `howdah stop`."
        raise HowdahError(
            f"The cluster runs Howdah {__version__}, which speaks protocol {rpc.PROTOCOL_VERSION}"
            f", but this caller speaks protocol {client_version}. {hint}"
        )


def _set_error_status(error: Exception, context: Any) -> None:
    """Encode `error` as the status code, details and trailing metadata of `context`."""
    code, details = grpc.StatusCode.FAILED_PRECONDITION, str(error)
    if isinstance(error, UnreachableError):
        code = grpc.StatusCode.UNAVAILABLE
    elif isinstance(error, UsageError):
        code = grpc.StatusCode.INVALID_ARGUMENT
    elif isinstance(error, OSError) and error.errno:
        details = error.strerror or ""
        filename = str(error.filename or "").encode(errors="replace")[:MAX_DETAILS_BYTES]
        context.set_trailing_metadata(
            ((rpc.ERRNO_KEY, str(encode_errno(error.errno))), (rpc.FILENAME_KEY, filename))
        )
    elif isinstance(error, grpc.RpcError):  # The client disconnected during the stream.
        code = grpc.StatusCode.CANCELLED
    elif not isinstance(error, HowdahError):
        log.error("Unexpected exception in an RPC handler", exc_info=error)
        code, details = grpc.StatusCode.INTERNAL, repr(error)
    context.set_code(code)
    context.set_details(
        details.encode(errors="replace")[:MAX_DETAILS_BYTES].decode(errors="ignore")
    )


def _wrap_handler(
    handler: Any, call_details: Any, wrap_behavior: Callable[[Behavior, bool], Behavior]
) -> Any:
    """Return `handler` with `wrap_behavior` applied to its function. None is an unknown method."""
    if handler is None:
        if _get_client_protocol(call_details.invocation_metadata) == rpc.PROTOCOL_VERSION:
            return None
        # The method belongs to another release. The wrapper's protocol check rejects the call.
        handler = grpc.stream_unary_rpc_method_handler(lambda *_: b"")
    shape = next(shape for shape in CALL_SHAPES if getattr(handler, shape))
    return handler._replace(
        **{shape: wrap_behavior(getattr(handler, shape), handler.response_streaming)}
    )


def _wrap_threaded_behavior(behavior: Behavior, is_streaming: bool) -> Behavior:
    """Add the protocol check and the error encoding to the blocking handler `behavior`."""

    def handle_unary(request: Any, context: Any) -> Any:
        try:
            _check_protocol(context)
            return behavior(request, context)
        except Exception as error:
            _set_error_status(error, context)
            context.abort(context.code(), context.details())

    def handle_stream(request: Any, context: Any) -> Iterator[Any]:
        try:
            _check_protocol(context)
            yield from behavior(request, context)
        except Exception as error:
            _set_error_status(error, context)

    return handle_stream if is_streaming else handle_unary


def _wrap_async_behavior(behavior: Behavior, is_streaming: bool) -> Behavior:
    """Add the protocol check and the error encoding to the async handler `behavior`."""

    async def handle_unary(request: Any, context: Any) -> Any:
        try:
            _check_protocol(context)
            return await behavior(request, context)
        except Exception as error:
            _set_error_status(error, context)
            await context.abort(context.code(), context.details(), context.trailing_metadata())

    async def handle_stream(request: Any, context: Any) -> AsyncIterator[Any]:
        try:
            _check_protocol(context)
            async with aclosing(behavior(request, context)) as messages:
                async for message in messages:
                    yield message
        except Exception as error:
            _set_error_status(error, context)

    return handle_stream if inspect.isasyncgenfunction(behavior) else handle_unary


class _ThreadedErrorInterceptor(grpc.ServerInterceptor):
    """Applies `_wrap_threaded_behavior` to every handler."""

    def intercept_service(self, continuation: Any, handler_call_details: Any) -> Any:
        handler = continuation(handler_call_details)
        return _wrap_handler(handler, handler_call_details, _wrap_threaded_behavior)


class _AsyncErrorInterceptor(grpc.aio.ServerInterceptor):
    """Applies `_wrap_async_behavior` to every handler, once for each method."""

    def __init__(self) -> None:
        self._handlers: dict[str, tuple[Any, Any]] = {}  # The original and the wrapped one.

    async def intercept_service(self, continuation: Any, handler_call_details: Any) -> Any:
        handler = await continuation(handler_call_details)
        original, wrapped = self._handlers.get(handler_call_details.method, (None, None))
        if handler is None or handler is not original:
            wrapped = _wrap_handler(handler, handler_call_details, _wrap_async_behavior)
            if handler is not None:
                self._handlers[handler_call_details.method] = handler, wrapped
        return wrapped
