"""The HTTP server, and the middleware that applies to every request."""

import asyncio
import logging
import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from ssl import SSLContext
from urllib.parse import unquote

from aiohttp import web
from aiohttp.http import HttpProcessingError
from aiohttp.typedefs import Handler, Middleware

from ..common.daemon import DaemonContext
from . import metrics
from .config import WebConfig
from .gateway import GATEWAY, Gateway
from .ui import job_pages, master_pages, pages, storage_pages
from .webhdfs import handler as webhdfs

MAX_REQUESTS = 256  # Concurrent requests. Each holds a thread, and an upload a few MiB.
UPLOAD_BUFFER_BYTES = 256 << 10  # aiohttp stops reading at twice this.
MAX_LINE_BYTES = 256 << 10  # Two of the longest paths, percent-encoded.
SHUTDOWN_TIMEOUT_SECONDS = 1
HEALTH_PATH = "/healthz"

SECURITY_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",  # URLs contain keys.
    "X-Content-Type-Options": "nosniff",
}


def run_server(
    daemon: DaemonContext,
    config: WebConfig,
    listeners: list[socket.socket],
    tls: SSLContext | None,
    stop_signal: socket.socket,
) -> None:
    """Serve on `listeners`, with `tls` if it is set, until `stop_signal` becomes readable."""
    gateway = Gateway(daemon, config)
    with gateway.connection:
        app = _build_app(gateway, jobs_port=listeners[0].getsockname()[1])
        asyncio.run(_serve_until_stopped(app, listeners, tls, stop_signal))


async def _serve_until_stopped(
    app: web.Application,
    listeners: list[socket.socket],
    tls: SSLContext | None,
    stop_signal: socket.socket,
) -> None:
    loop = asyncio.get_running_loop()
    loop.set_default_executor(ThreadPoolExecutor(MAX_REQUESTS))
    logging.getLogger("aiohttp.server").addFilter(_should_log_record)
    runner = web.AppRunner(
        app,
        access_log=None,  # It would record the tokens in URLs.
        auto_decompress=False,  # An upload is stored as it was sent.
        max_line_size=MAX_LINE_BYTES,
        read_bufsize=UPLOAD_BUFFER_BYTES,
        shutdown_timeout=SHUTDOWN_TIMEOUT_SECONDS,
    )
    await runner.setup()
    try:
        for listener in listeners:
            await web.SockSite(runner, listener, ssl_context=tls).start()
        stop_signal.setblocking(False)
        await loop.sock_recv(stop_signal, 1)
    finally:
        await runner.cleanup()


def _should_log_record(record: logging.LogRecord) -> bool:
    """Exclude HTTP parse errors, which quote the request and its token. The client gets a 400."""
    error = record.exc_info and record.exc_info[1]
    return not isinstance(error, HttpProcessingError | web.RequestPayloadError)


def _build_app(gateway: Gateway, jobs_port: int) -> web.Application:
    """Return the application. On `jobs_port`, / redirects to the job list."""
    app = web.Application(
        middlewares=[
            webhdfs.abort_failed_reads,
            _check_host,
            _check_encoding,
            _create_concurrency_limiter(),
        ]
    )
    app[GATEWAY] = gateway
    app.on_response_prepare.append(_add_security_headers)
    app.router.add_get(HEALTH_PATH, _report_health)
    app.router.add_static("/static", Path(__file__).with_name("ui") / "static")
    webhdfs.add_routes(app)
    metrics.add_routes(app)
    job_pages.add_routes(app)
    storage_pages.add_routes(app)
    master_pages.add_routes(app)
    pages.add_routes(app, jobs_port)
    return app


@web.middleware
async def _check_host(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Reject an unknown Host header, to prevent DNS rebinding."""
    host = request.headers.get("Host", "").lower()
    name, _, port = host.rpartition(":")
    name = (name if port.isascii() and port.isdigit() else host).strip("[]")
    if name in request.app[GATEWAY].config.host_names or request.path == HEALTH_PATH:
        return await handler(request)
    message = f"The Host header {name!r} is not allowed. Add the name to howdah.web.hosts."
    return webhdfs.build_error_response(403, "java.lang.SecurityException", message)


@web.middleware
async def _check_encoding(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Reject a URL that does not decode as UTF-8."""
    try:
        unquote(request.raw_path.encode(), errors="strict")
    except UnicodeError:  # aiohttp would continue with a different path.
        message = "The URL is not UTF-8. Percent-encode its UTF-8 bytes."
        return webhdfs.build_error_response(400, webhdfs.ILLEGAL_ARGUMENT, message)
    return await handler(request)


def _create_concurrency_limiter() -> Middleware:
    """Return middleware that responds with 503 while MAX_REQUESTS requests are in progress."""
    semaphore = asyncio.Semaphore(MAX_REQUESTS)

    @web.middleware
    async def limit_concurrency(request: web.Request, handler: Handler) -> web.StreamResponse:
        if request.path == HEALTH_PATH:
            return await handler(request)
        # A queued request could wait indefinitely behind uploads that clients keep open.
        if semaphore.locked():
            message = f"The gateway is at its limit of {MAX_REQUESTS} requests. Retry later."
            return webhdfs.build_error_response(503, "java.io.IOException", message)
        async with semaphore:
            return await handler(request)

    return limit_concurrency


async def _add_security_headers(request: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(SECURITY_HEADERS)
    is_static = request.path.startswith("/static/")
    response.headers["Cache-Control"] = "no-cache" if is_static else "no-store"


async def _report_health(request: web.Request) -> web.Response:
    return web.Response(text="ok\n")
