"""The client side of gRPC: channels, and the translation of status codes to exceptions."""

import os
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, cast

import grpc

from ..cluster import credentials
from ..cluster.discovery import Cluster
from ..errors import HowdahError, UnreachableError, UsageError, decode_errno
from . import forks

PROTOCOL_VERSION = 2
USER_AGENT = f"howdah/{PROTOCOL_VERSION}"
CHUNK_BYTES = 1 << 20  # Bulk data travels in messages of about this size.
MAX_MESSAGE_BYTES = 256 << 20
PING_INTERVAL_MS = 3000
PING_TIMEOUT_MS = 5000

# Both ends ping, and detect a suspended or partitioned peer within the interval plus the timeout.
SHARED_OPTIONS = [
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    ("grpc.keepalive_time_ms", PING_INTERVAL_MS),
    ("grpc.keepalive_timeout_ms", PING_TIMEOUT_MS),
    ("grpc.http2.ping_timeout_ms", PING_TIMEOUT_MS),
    ("grpc.http2.max_pings_without_data", 0),
]
CHANNEL_OPTIONS = [
    *SHARED_OPTIONS,
    ("grpc.primary_user_agent", USER_AGENT),
    ("grpc.enable_http_proxy", 0),
    ("grpc.enable_retries", 0),
    ("grpc.use_local_subchannel_pool", 1),  # Do not inherit another channel's backoff.
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 500),
    ("grpc.min_reconnect_backoff_ms", PING_TIMEOUT_MS),  # Also the connect timeout.
    ("grpc.dns_min_time_between_resolutions_ms", 1000),
]

# A ping queues behind block data, for many seconds on a slow link. On connections that carry
# blocks, pings only clean up; `DataNodeClient` probes for a suspended node separately.
BULK_PING_TIMEOUT_MS = 600_000
BULK_OVERRIDES = {
    "grpc.keepalive_timeout_ms": BULK_PING_TIMEOUT_MS,
    "grpc.http2.ping_timeout_ms": BULK_PING_TIMEOUT_MS,
    "grpc.http2.settings_timeout": BULK_PING_TIMEOUT_MS,
}

HEALTH_METHOD = "/grpc.health.v1.Health/Check"
# A `FailoverChannel` sends HEALTH_METHOD to the active master, and answers this one itself.
ANY_MASTER_HEALTH_METHOD = "/howdah.FailoverChannel/CheckAnyMaster"
ERRNO_KEY, FILENAME_KEY = "howdah-errno", "howdah-filename-bin"
TRANSIENT_STATUS_CODES = (
    grpc.StatusCode.UNAVAILABLE,
    grpc.StatusCode.DEADLINE_EXCEEDED,
    grpc.StatusCode.CANCELLED,
)

_grpc_pid: int | None = None  # The process that started gRPC's threads.


def select_options(options: Sequence[tuple[str, Any]], bulk: bool) -> list[tuple[str, Any]]:
    """Return `options`, with the timeouts for block data if `bulk` is set."""
    return list((dict(options) | (BULK_OVERRIDES if bulk else {})).items())


def open_client_channel(cluster: Cluster, target: str, *, bulk: bool = False) -> grpc.Channel:
    """Like `open_channel`, but the channel also works in a forked child."""
    channel = ForkSafeChannel(partial(open_channel, cluster, target, bulk=bulk))
    return cast(grpc.Channel, channel)


def open_channel(cluster: Cluster, target: str, *, bulk: bool = False) -> grpc.Channel:
    """Return a channel to the daemon at `target`. It connects on the first call.

    `bulk` selects the timeouts for block data.
    """
    options = select_options(CHANNEL_OPTIONS, bulk)
    if cluster.credentials is None:
        return grpc.insecure_channel(target, options)
    pem = credentials.read_credentials(cluster.credentials)
    options.append(("grpc.default_authority", credentials.COMMON_NAME))
    # Without the scheme, a host called `dns` or `unix` would be parsed as a scheme.
    return grpc.secure_channel(
        f"dns:///{target}", grpc.ssl_channel_credentials(pem, pem, pem), options
    )


def check_health(channel: grpc.Channel, method: str = HEALTH_METHOD) -> None:
    """Call the standard health service, whose request is empty, without importing its code."""
    check: Any = channel.unary_unary(method)
    check(b"", timeout=PING_TIMEOUT_MS / 1000)


def translate_rpc_error(error: grpc.RpcError, peer: str) -> Exception:
    """Return the exception that the handler raised, or UnreachableError if `peer` is down."""
    details = error.details() or ""
    trailers: dict[str, Any] = dict(cast(Any, error.trailing_metadata() or ()))
    if ERRNO_KEY in trailers:
        filename = trailers[FILENAME_KEY].decode(errors="replace")
        return OSError(decode_errno(int(trailers[ERRNO_KEY])), details, filename or None)
    if error.code() in TRANSIENT_STATUS_CODES:
        return UnreachableError(f"Cannot reach {peer}: {details}")
    if error.code() == grpc.StatusCode.INVALID_ARGUMENT:
        return UsageError(details)
    if error.code() == grpc.StatusCode.FAILED_PRECONDITION:
        return HowdahError(details)
    if error.code() == grpc.StatusCode.UNIMPLEMENTED:
        return HowdahError(
            f"A call to {peer} failed: it does not implement protocol {PROTOCOL_VERSION}. Check "
            "the address, and run the same Howdah release on the caller and the daemons; for a "
            "local cluster, run `howdah stop`."
        )
    return HowdahError(f"A call to {peer} failed: {details}. See its log for details.")


class ForkSafeChannel:
    """The part of `grpc.Channel` that stubs use. It works after a fork: see `forks`."""

    def __init__(self, open_channel: Callable[[], grpc.Channel]) -> None:
        """`open_channel` must be picklable, as the proxy process may have to call it."""
        global _grpc_pid
        _grpc_pid = _grpc_pid or os.getpid()
        self.open_channel = open_channel
        self.id = os.urandom(16)
        self.direct = open_channel() if _grpc_pid == os.getpid() else None
        forks.register_after_fork(self, ForkSafeChannel._abandon_direct_channel)

    def unary_unary(self, method: str, **options: Any) -> "_Method":
        return _Method(self, "unary_unary", method, options)

    def unary_stream(self, method: str, **options: Any) -> "_Method":
        return _Method(self, "unary_stream", method, options)

    def stream_unary(self, method: str, **options: Any) -> "_Method":
        return _Method(self, "stream_unary", method, options)

    def close(self) -> None:
        if self.direct:
            self.direct.close()

    def __enter__(self) -> "ForkSafeChannel":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _abandon_direct_channel(self) -> None:
        forks.prevent_finalization(self.direct)
        self.direct = None


class _Method:
    """One method of a stub. It takes the arguments that gRPC's multi-callables take."""

    def __init__(
        self, channel: ForkSafeChannel, shape: str, method: str, options: dict[str, Any]
    ) -> None:
        self._channel = channel
        self._shape = shape
        self._method = method
        self._options = options
        self._direct: Any = channel.direct and getattr(channel.direct, shape)(method, **options)

    def __call__(self, request: Any, *args: Any, **kwargs: Any) -> Any:
        if self._channel.direct:
            return self._direct(request, *args, **kwargs)
        call = self.future(request, *args, **kwargs)
        return call if self._shape == "unary_stream" else call.result()

    def future(self, request: Any, *args: Any, **kwargs: Any) -> Any:
        channel = self._channel
        if channel.direct:
            return self._direct.future(request, *args, **kwargs)
        from .proxy import CallHeader, ProxiedCall

        header = CallHeader(
            channel.id, channel.open_channel, self._shape, self._method, args, kwargs
        )
        serialize = self._options.get("request_serializer", bytes)
        deserialize = self._options.get("response_deserializer", bytes)
        return ProxiedCall(header, request, serialize, deserialize)
