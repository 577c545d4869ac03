"""Makes gRPC calls for a forked child, in a fresh process. See `forks` for the reason.

Each call is one connection to the proxy's private Unix socket, which carries pickled values: a
`CallHeader`, the serialized requests and None; then the serialized replies, and None or the
error. The proxy exits when its standard input closes, that is, when the child has exited.
"""

import os
import pickle
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache, lru_cache
from multiprocessing.connection import wait
from typing import Any, NamedTuple, Self

import grpc

from ..errors import HowdahError
from . import forks
from .status import StatusError

MAX_CACHED_CHANNELS = 256
PROXY_PROGRAM = f"from {__name__} import serve_calls; serve_calls()"

_start_lock = threading.Lock()


class CallHeader(NamedTuple):
    """The channel, method and arguments of a call. `shape` is, for example, "unary_stream"."""

    channel_id: bytes
    open_channel: Callable[[], grpc.Channel]
    shape: str
    method: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


class ProxiedCall:
    """A future of a call's one reply, or an iterator over its stream of replies."""

    def __init__(
        self,
        header: CallHeader,
        request: Any,
        serialize: Callable[[Any], bytes],
        deserialize: Callable[[bytes], Any],
    ) -> None:
        self._deserialize = deserialize
        self._pid = os.getpid()
        self._socket = socket.socket(socket.AF_UNIX)
        self._replies = self._socket.makefile("rb")
        with _start_lock:
            address = _start_proxy(self._pid)
        try:
            self._socket.connect(address)
        except OSError as error:
            raise _make_exit_error() from error
        if header.shape == "stream_unary":  # Sending blocks for as long as the peer is suspended.
            arguments = (header, map(serialize, request))
            threading.Thread(target=self._send_requests, args=arguments, daemon=True).start()
        else:
            self._send_requests(header, [serialize(request)])

    def result(self, timeout: float | None = None) -> Any:
        if not wait([self._socket], timeout):
            raise grpc.FutureTimeoutError
        return next(self)

    def cancel(self) -> None:
        if self._pid == os.getpid():  # A shutdown would affect the parent's descriptor too.
            with suppress(OSError):
                self._socket.shutdown(socket.SHUT_RDWR)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        try:
            reply = pickle.load(self._replies)
        except (EOFError, OSError, pickle.UnpicklingError):
            raise StatusError(grpc.StatusCode.CANCELLED, "The call was cancelled", ()) from None
        if reply is None:
            raise StopIteration
        if isinstance(reply, Exception):
            raise reply
        return self._deserialize(reply)

    def __del__(self) -> None:
        self._replies.close()
        self._socket.close()

    def _send_requests(self, header: CallHeader, requests: Iterable[bytes]) -> None:
        try:
            _send_value(self._socket, header)
            for request in requests:
                _send_value(self._socket, request)
            _send_value(self._socket, None)
        except Exception:  # As in gRPC, the call then fails. An early reply can still be read.
            with suppress(OSError):
                self._socket.shutdown(socket.SHUT_WR)


@cache
def _start_proxy(pid: int) -> str:
    """Start the proxy of the process `pid`, once, and return its socket's path."""
    proxy = subprocess.Popen(
        [sys.executable, "-P", "-c", PROXY_PROGRAM],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        start_new_session=True,  # Ctrl-C is for the child, which may then need a call.
    )
    forks.prevent_finalization(proxy)
    assert proxy.stdout
    if not (address := proxy.stdout.readline().decode().strip()):
        raise _make_exit_error()
    return address


def _make_exit_error() -> HowdahError:
    return HowdahError(
        f"The gRPC proxy of the forked process {os.getpid()} has exited. Restart the program, "
        'or use multiprocessing.get_context("spawn"), which needs no proxy.'
    )


def _reset_start_lock() -> None:
    global _start_lock
    _start_lock = threading.Lock()


os.register_at_fork(after_in_child=_reset_start_lock)


def _send_value(connection: socket.socket, value: object) -> None:
    connection.sendall(pickle.dumps(value))


def serve_calls() -> None:
    """Run the proxy: print the socket's path, and serve until standard input closes."""
    # $TMPDIR can be longer than a socket's path may be.
    with tempfile.TemporaryDirectory(prefix="howdah-proxy-", dir="/tmp") as directory:
        listener = socket.create_server(f"{directory}/socket", family=socket.AF_UNIX, backlog=128)
        with suppress(BrokenPipeError):
            os.write(1, f"{directory}/socket\n".encode())
        while sys.stdin not in wait([sys.stdin, listener]):  # type: ignore[list-item]
            threading.Thread(target=_serve_call, args=listener.accept()[:1], daemon=True).start()
    os._exit(0)  # Calls may still be in progress.


@lru_cache(MAX_CACHED_CHANNELS)
def _get_channel_slot(channel_id: bytes) -> list[grpc.Channel]:
    """Return a list that holds the channel for `channel_id`, once it has been opened."""
    return []


def _serve_call(connection: socket.socket) -> None:
    """Read one call from `connection`, make it, and write back its replies or its error."""
    with suppress(OSError, EOFError), connection, connection.makefile("rb") as stream:
        header: CallHeader = pickle.load(stream)
        requests = iter(lambda: pickle.load(stream), None)
        try:
            slot = _get_channel_slot(header.channel_id)
            slot[:] = slot or [header.open_channel()]
            method = getattr(slot[0], header.shape)(header.method)
            request = requests
            if header.shape != "stream_unary":
                (request,) = requests
            result = method(request, *header.args, **header.kwargs)
            for reply in result if header.shape == "unary_stream" else [result]:
                _send_value(connection, reply)
            _send_value(connection, None)
        except grpc.RpcError as error:
            trailers: Any = error.trailing_metadata() or ()
            metadata = [(key, value) for key, value in trailers]
            _send_value(connection, StatusError(error.code(), error.details(), metadata))
        except HowdahError as error:  # The credentials could not be read.
            _send_value(connection, error)
