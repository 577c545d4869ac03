"""Runs a master as a series of terms."""

import asyncio
import logging
import threading
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress

from ...conf import keys
from ...daemon import DaemonContext
from ...errors import UnreachableError
from ...rpc.server import create_async_server
from .position import detach_database
from .term import DatabaseSpec, Term

log = logging.getLogger(__name__)

STOP_TIMEOUT_SECONDS = 2


async def run_terms(
    daemon: DaemonContext,
    role: str,
    spec: DatabaseSpec,
    serve_term: Callable[[Term], Awaitable[None]],
    before_term: Callable[[], None] = lambda: None,
) -> None:
    """Call `serve_term` for one term after another, until `daemon` is told to stop.

    `before_term` runs while the database is closed. `serve_term` must end its streams.
    """
    loop, stopping = asyncio.get_running_loop(), asyncio.Event()

    def relay_stop() -> None:
        daemon.stopping.wait()
        with suppress(RuntimeError):  # The loop has already ended.
            loop.call_soon_threadsafe(stopping.set)

    threading.Thread(target=relay_stop, daemon=True).start()
    while not daemon.stopping.is_set():
        before_term()
        async with _open_term(daemon, role, spec) as term:
            stop_task = asyncio.create_task(_end_when_set(term, stopping))
            try:
                await term.open_database()
                await serve_term(term)
            except* Exception as errors:
                if not term.is_deposed:
                    raise
                if unexpected := errors.split(UnreachableError)[1]:
                    log.warning("A deposed term ended with an error", exc_info=unexpected)
            finally:
                stop_task.cancel()


async def _end_when_set(term: Term, event: asyncio.Event) -> None:
    await event.wait()
    term.end()


def _open_term(
    daemon: DaemonContext, role: str, spec: DatabaseSpec
) -> AbstractAsyncContextManager[Term]:
    if daemon.properties.get_trimmed(keys.ETCD_ENDPOINTS):
        from .replicated_term import open_replicated_term  # A laptop never imports it.

        return open_replicated_term(daemon, role, spec)
    return _open_sole_term(daemon, spec)


@asynccontextmanager
async def _open_sole_term(daemon: DaemonContext, spec: DatabaseSpec) -> AsyncIterator[Term]:
    database = spec.open_database()
    try:
        server, _ = create_async_server(daemon)
        term = Term(daemon, server)
        term.database, term.epoch = (
            database,
            await database.write(detach_database, frees_space=True),
        )
        try:
            yield term
        finally:
            await server.stop(STOP_TIMEOUT_SECONDS)
    finally:
        await database.close()
