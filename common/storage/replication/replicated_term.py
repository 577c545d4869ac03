"""The term of a master that has a standby: its server rejects calls unless it is active."""

import inspect
import time
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import aclosing, asynccontextmanager
from functools import partial
from typing import Any

import grpc
from grpc.aio import Server

from ....protos.generated.failover_pb2 import MasterState, MasterStateRequest
from ....protos.generated.failover_pb2_grpc import FailoverServicer, add_FailoverServicer_to_server
from ...daemon import DaemonContext
from ...errors import HowdahError, UnreachableError
from ...rpc.server import CALL_SHAPES, create_async_server
from .config import load_config
from .replica import Replica
from .term import ChangeListener, DatabaseSpec, Servicer, Term

STOP_TIMEOUT_SECONDS = 0.2
MAX_HANDOVER_LAG_ENTRIES = 1000
SLOW_TAKEOVER_SECONDS = 1.0  # A takeover that lasts longer is reported as a problem.


@asynccontextmanager
async def open_replicated_term(
    daemon: DaemonContext, role: str, spec: DatabaseSpec
) -> AsyncIterator[Term]:
    """Join etcd and start a server, which reports this master's state from then on."""
    config = load_config(daemon.properties, role, daemon.address)
    assert config
    server, _ = create_async_server(daemon)
    async with Replica(config, spec) as replica:
        term = ReplicatedTerm(daemon, server, replica)
        await server.start()
        daemon.ready()
        try:
            yield term
        finally:
            term.end()
            await server.stop(STOP_TIMEOUT_SECONDS)


class ReplicatedTerm(Term, FailoverServicer):
    """A `Term` whose database is replicated by `replica`."""

    is_replicated = True

    def __init__(self, daemon: DaemonContext, server: Server, replica: Replica) -> None:
        super().__init__(daemon, server)
        self.replica = replica
        self._is_serving = False
        self._election_time: float | None = None
        self._methods = _MethodTable(self._check_serving)
        server.add_generic_rpc_handlers([self._methods])
        add_FailoverServicer_to_server(self, server)

    @property
    def is_deposed(self) -> bool:
        return self.replica.has_ended

    def check_active(self) -> None:
        self.replica.check_active()

    def add_service(
        self,
        add_to_server: Callable[[Servicer, Any], None],
        servicer: Servicer,
        *,
        on_standby: bool = False,
    ) -> None:
        add_to_server(servicer, _Registrar(partial(self._methods.add_methods, on_standby)))

    async def open_database(self) -> None:
        self.database = await self.replica.open_database()

    async def wait_until_active(self, on_applied: ChangeListener = lambda _: None) -> None:
        await self.replica.wait_until_active(on_applied)
        self.epoch, self._election_time = self.replica.epoch, time.monotonic()

    async def start_serving(self) -> None:
        self._is_serving = True

    async def stop_serving(self) -> None:
        await self._server.stop(STOP_TIMEOUT_SECONDS)  # YieldLeadership may be replying.

    async def wait_until_ended(self) -> None:
        await self.replica.wait_until_ended()

    def end(self) -> None:
        self.replica.end_term("This master is stopping or restarting.")

    async def GetMasterState(self, request: MasterStateRequest, context: Any) -> MasterState:
        state = self.replica.get_state()
        if not (state.problem or self._is_serving or self._election_time is None):
            takeover_seconds = time.monotonic() - self._election_time
            if takeover_seconds >= SLOW_TAKEOVER_SECONDS:
                state.problem = (
                    f"This master was elected {takeover_seconds:.0f} s ago, and is still taking "
                    "over. A JobTracker cannot finish that until a NameNode serves."
                )
        return state

    async def YieldLeadership(self, request: MasterStateRequest, context: Any) -> MasterState:
        state = self.replica.get_state()
        if state.role == MasterState.ACTIVE:
            peer = state.peer
            if peer.role != MasterState.STANDBY or peer.problem:
                cause = peer.problem or "it is not running, or has not caught up yet."
                raise HowdahError(f"The other master cannot take over: {cause}")
            if peer.lag_entries > MAX_HANDOVER_LAG_ENTRIES:
                raise HowdahError(f"The standby is {peer.lag_entries} entries behind. Try again.")
            self.replica.end_term("An administrator asked for a failover.")
        return self.replica.get_state()

    def _check_serving(self) -> None:
        self.replica.check_active()
        if not self._is_serving:
            raise UnreachableError("This master is taking over.")


class _MethodTable(grpc.GenericRpcHandler):
    """Methods that can be added to a running server. `check_serving` guards their calls."""

    def __init__(self, check_serving: Callable[[], None]) -> None:
        self._check_serving = check_serving
        self._handlers: dict[str, Any] = {}

    def add_methods(self, on_standby: bool, service: str, handlers: Mapping[str, Any]) -> None:
        for name, handler in handlers.items():
            self._handlers[f"/{service}/{name}"] = handler if on_standby else self._guard(handler)

    def service(self, handler_call_details: Any) -> Any:
        method = handler_call_details.method
        if method in self._handlers or not method.startswith("/howdah."):
            return self._handlers.get(method)
        return grpc.stream_unary_rpc_method_handler(self._reject_call)

    async def _reject_call(self, *_: object) -> None:
        """Answer for a service that this master adds only once it is active."""
        self._check_serving()
        raise HowdahError("This master lacks that call. Upgrade Howdah on both masters.")

    def _guard(self, handler: Any) -> Any:
        """Return `handler` with a check before its call, and before each message that it sends."""
        shape = next(shape for shape in CALL_SHAPES if getattr(handler, shape))
        behavior = getattr(handler, shape)

        async def handle_unary(request: Any, context: Any) -> Any:
            self._check_serving()
            return await behavior(request, context)

        async def handle_stream(request: Any, context: Any) -> AsyncIterator[Any]:
            self._check_serving()
            async with aclosing(behavior(request, context)) as messages:
                async for message in messages:
                    self._check_serving()
                    yield message

        is_generator = inspect.isasyncgenfunction(behavior)
        return handler._replace(**{shape: handle_stream if is_generator else handle_unary})


class _Registrar:
    """The part of a server that the generated `add_..._to_server` functions call."""

    def __init__(self, add_methods: Callable[[str, Mapping[str, Any]], None]) -> None:
        self.add_registered_method_handlers = add_methods

    def add_generic_rpc_handlers(self, _: object) -> None:
        """Ignore the second form in which the same methods are added."""
