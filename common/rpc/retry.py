"""Retry loops. Every operation passed to this module must be idempotent."""

import logging
import math
import threading
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

import grpc

from ..errors import HowdahError, UnreachableError, format_error
from .channel import translate_rpc_error

log = logging.getLogger(__name__)

INITIAL_RPC_DELAY_SECONDS = 0.02
MAX_RPC_DELAY_SECONDS = 0.5
RECONNECT_DELAY_SECONDS = 0.05
REJECTED_DELAY_SECONDS = 1.0

Result = TypeVar("Result")


class Backoff:
    """The delays between the attempts of one operation.

    The delay starts at `delay_seconds` and doubles up to `max_delay_seconds`; without a maximum it
    is constant. `timeout_seconds` counts from the first failure, so that a slow first attempt does
    not use up the time for retries.
    """

    def __init__(
        self, delay_seconds: float, max_delay_seconds: float = 0, timeout_seconds: float = math.inf
    ) -> None:
        self._delay_seconds = delay_seconds
        self._max_delay_seconds = max(delay_seconds, max_delay_seconds)
        self._timeout_seconds = timeout_seconds
        self._deadline: float | None = None

    def wait(self, before_delay: Callable[[], None] = lambda: None) -> bool:
        """Call `before_delay`, sleep and return True; after the timeout, only return False."""
        now = time.monotonic()
        if self._deadline is None:
            self._deadline = now + self._timeout_seconds
        if now >= self._deadline:
            return False
        before_delay()
        time.sleep(self._delay_seconds)
        self._delay_seconds = min(2 * self._delay_seconds, self._max_delay_seconds)
        return True


def call_with_retry(
    call: Callable[[], Result],
    peer: str,
    retry_timeout_seconds: float,
    on_outage: Callable[[], None] = lambda: None,
    max_delay_seconds: float = MAX_RPC_DELAY_SECONDS,
) -> Result:
    """Make the RPC `call`, and retry it for `retry_timeout_seconds` while `peer` is unreachable.

    `on_outage` runs before each retry. It may restart the peer, or raise to stop retrying.
    """
    backoff = Backoff(INITIAL_RPC_DELAY_SECONDS, max_delay_seconds, retry_timeout_seconds)
    while True:
        try:
            return call()
        except grpc.RpcError as rpc_error:
            error = translate_rpc_error(rpc_error, peer)
        if not isinstance(error, UnreachableError) or not backoff.wait(on_outage):
            raise error


async def await_with_retry(
    call: Callable[[], Awaitable[Result]],
    retry_on: type[Exception],
    delay_seconds: float,
    on_error: Callable[[Exception], None] = lambda error: None,
) -> Result:
    """Await `call()` until it does not raise `retry_on`, passing each such error to `on_error`."""
    import asyncio  # Commands import this module, and do not need asyncio.

    while True:
        try:
            return await call()
        except retry_on as error:
            on_error(error)
        await asyncio.sleep(delay_seconds)


def run_with_reconnect(
    run_session: Callable[[], None],
    peer: str,
    stopping: threading.Event,
    on_rejected: Callable[[], None] = lambda: None,
) -> None:
    """Call `run_session`, a worker's stream to its master `peer`, again until `stopping` is set.

    A lost connection is retried almost at once. Any other operating error counts as a rejection:
    it calls `on_rejected` and is retried after a longer delay. Consecutive identical errors are
    logged once. Other exceptions are bugs, and propagate.
    """
    last_message = ""
    while not stopping.is_set():
        error: Exception = ConnectionError(f"The stream to {peer} ended.")
        try:
            run_session()
        except grpc.RpcError as rpc_error:
            error = translate_rpc_error(rpc_error, peer)
        except (OSError, HowdahError) as session_error:
            error = session_error
        except ValueError:  # gRPC raises this for a call on a channel that was closed to stop.
            if not stopping.is_set():
                raise
        if stopping.is_set():
            return
        if (message := format_error(error)) != last_message:
            log.warning("%s", last_message := message)
        if isinstance(error, ConnectionError):
            stopping.wait(RECONNECT_DELAY_SECONDS)
        else:
            on_rejected()
            stopping.wait(REJECTED_DELAY_SECONDS)
