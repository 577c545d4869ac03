"""The web gateway's entry point.

Most local clusters never receive an HTTP request, so this module binds the ports and defers the
import of the server until the first connection arrives.
"""

import errno
import json
import os
import select
import socket
import threading
from contextlib import ExitStack
from typing import TYPE_CHECKING

from ..common.daemon import DaemonContext
from ..common.errors import HowdahError, UsageError, format_error
from ..common.storage import atomic_files
from .config import WebConfig

if TYPE_CHECKING:
    from ssl import SSLContext


def serve_until_stopped(daemon: DaemonContext) -> None:
    """Run the gateway until `daemon` is stopped."""
    config = WebConfig.read(daemon.properties)
    tls = _load_certificate(config) if config.certificate else None
    with ExitStack() as sockets:
        listeners = _open_listeners(daemon, config, sockets)
        _record_urls(daemon, config, listeners[: len(config.ports)])
        stop_signal = sockets.enter_context(_create_event_socket(daemon.stopping))
        daemon.ready()
        select.select([*listeners, stop_signal], [], [])
        if not daemon.stopping.is_set():
            # Java leaves the non-ASCII bytes of a path unescaped, which aiohttp's C parser rejects.
            os.environ["AIOHTTP_NO_EXTENSIONS"] = "1"
            from .app import run_server

            run_server(daemon, config, listeners, tls, stop_signal)


def _load_certificate(config: WebConfig) -> "SSLContext":
    import ssl

    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(config.certificate, config.private_key or None)
    except OSError as error:
        raise UsageError(
            f"Cannot load the certificate {config.certificate}: {format_error(error)}. "
            "howdah.web.tls.certificate and howdah.web.tls.key must name a matching pair of "
            "PEM files."
        ) from None
    return context


def _open_listeners(
    daemon: DaemonContext, config: WebConfig, sockets: ExitStack
) -> list[socket.socket]:
    """Return a listener for each of `settings.ports`, in order, followed by any extra ones.

    On a local cluster, a port that is in use is replaced by a fallback port. Tracking URLs then
    contain that port, so every later start listens on it too.
    """
    path = daemon.directory / "fallback-ports.json"
    saved_ports: dict[str, int] = json.loads(path.read_bytes()) if path.exists() else {}
    fallback_ports = dict(saved_ports)

    def bind_port(port: int, *, optional: bool) -> list[socket.socket]:
        listener = _create_listener(config.listen, port, optional=optional)
        return [sockets.enter_context(listener)] if listener else []

    listeners, extra_listeners = [], []
    for port in config.ports:
        bound = bind_port(port, optional=daemon.cluster.is_local)
        if fallback_port := saved_ports.get(str(port)):
            bound += bind_port(fallback_port, optional=True)
        if not bound:
            bound = bind_port(0, optional=False)
            fallback_ports[str(port)] = bound[0].getsockname()[1]
        listeners.append(bound[0])
        extra_listeners += bound[1:]
    if fallback_ports != saved_ports:
        atomic_files.write_file_atomically(path, json.dumps(fallback_ports).encode())
    return listeners + extra_listeners


def _create_listener(host: str, port: int, *, optional: bool) -> socket.socket | None:
    """Return a listening socket, or None if `port` is in use and `optional` is set."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family)
    except OSError as error:
        if optional and error.errno == errno.EADDRINUSE:
            return None
        raise HowdahError(
            f"The web gateway cannot listen on {host}, port {port}: {format_error(error)}. "
            "Free the port, or change howdah.web.listen or howdah.web.ports."
        ) from None


def _record_urls(daemon: DaemonContext, config: WebConfig, listeners: list[socket.socket]) -> None:
    """Write the URLs of `listeners` to urls.json, where clients look them up."""
    urls = [config.build_url(listener.getsockname()[1]) for listener in listeners[:2]]
    record = {"jobs": urls[0], "storage": urls[-1]}
    atomic_files.write_file_atomically(daemon.directory / "urls.json", json.dumps(record).encode())


def _create_event_socket(event: threading.Event) -> socket.socket:
    """Return a socket that becomes readable when `event` is set, for use with select."""
    reader, writer = socket.socketpair()

    def close_when_set() -> None:
        event.wait()
        writer.close()

    threading.Thread(target=close_when_set, daemon=True).start()
    return reader
