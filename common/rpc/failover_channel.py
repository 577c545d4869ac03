"""A channel that follows the active one of a role's masters.

A call goes to the selected master. If none is selected, the caller probes all with
`GetMasterState` concurrently, and the first to answer that it is active is selected, so a master
that is down or suspended costs nothing. A call that fails with a transient status clears the
selection. The channel never repeats a call: that is left to the caller's retry loop.

A suspended or partitioned master fails no call, so while a call is slow a monitor thread probes
the masters. When another one has been elected, it closes the connection to the former, which
fails that one's calls with UNAVAILABLE. A fast call therefore costs no thread and no probe.
"""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, Self, cast

import grpc

from ...protos.generated.failover_pb2 import MasterState
from ..cluster.discovery import Cluster
from ..errors import HowdahError
from . import channel as rpc
from .status import StatusError

STATE_METHOD = "/howdah.Failover/GetMasterState"
PROBE_TIMEOUT_SECONDS = 2.0
TICK_SECONDS = 0.1
PROBE_INTERVAL_SECONDS = 0.15  # Also the age from which a call is slow.
SELECTED_PROBE_INTERVAL_SECONDS = 1.0  # Every waiting client probes, and this master has work.
ELECTION_WAIT_SECONDS = 1.0  # How long one call waits for a master to become active.
STALL_TIMEOUT_SECONDS = 3.0  # How long a call stays in a master that reports a problem.
MONITOR_IDLE_SECONDS = 5.0


def open_failover_channel(cluster: Cluster, addresses: tuple[str, ...]) -> grpc.Channel:
    """Return a channel to the active master of `addresses`. It also works in a forked child."""
    open_channel: Any = partial(FailoverChannel, cluster, addresses)
    return cast(grpc.Channel, rpc.ForkSafeChannel(open_channel))


def start_probe(channel: grpc.Channel, timeout_seconds: float = PROBE_TIMEOUT_SECONDS) -> Any:
    """Call `GetMasterState` on `channel`, and return the future for `read_probe`."""
    method: Any = channel.unary_unary(STATE_METHOD, response_deserializer=MasterState.FromString)
    return method.future(b"", timeout=timeout_seconds)


def read_probe(probe: Any) -> MasterState | None:
    """Wait for `probe`, and return the master's state, or None if it did not answer."""
    try:
        return cast(MasterState, probe.result())
    except grpc.RpcError as error:
        if error.code() in rpc.TRANSIENT_STATUS_CODES:
            return None
        # It runs without etcd, or it rejects this client, as it will then do with any call.
        problem = "" if error.code() == grpc.StatusCode.UNIMPLEMENTED else error.details() or ""
        return MasterState(role=MasterState.ACTIVE, problem=problem)


class _Connection:
    """One gRPC channel to the master at `address`, its pending calls and its last probe."""

    def __init__(self, cluster: Cluster, address: str) -> None:
        self.address = address
        self.channel = rpc.open_channel(cluster, address)
        self.call_start_times: dict[object, float] = {}  # Oldest first.
        self.abort_reason = ""
        self.probe: Any = None  # The outstanding one.
        self.probe_time = -PROBE_TIMEOUT_SECONDS
        self.state: MasterState | None = None
        self.problem_time: float | None = None  # Since when `state` has had a problem.

    @property
    def is_active(self) -> bool:
        return self.state is not None and self.state.role == MasterState.ACTIVE

    def get_oldest_call_age(self, now: float) -> float:
        return now - next(iter(self.call_start_times.values()), now)

    def describe_state(self) -> str:
        if self.state is None:
            return f"{self.address} does not answer."
        if self.state.problem:
            return f"{self.address} reports: {self.state.problem}"
        return f"{self.address} is {MasterState.Role.Name(self.state.role).lower()}."


class FailoverChannel:
    """The part of `grpc.Channel` that stubs use for blocking calls. It is thread-safe."""

    def __init__(self, cluster: Cluster, addresses: tuple[str, ...]) -> None:
        self._cluster = cluster
        self._connections = [_Connection(cluster, address) for address in addresses]
        self._condition = threading.Condition()  # Reentrant: a probe's callback may run at once.
        self._selected: _Connection | None = None
        self._selected_epoch = 0
        self._last_call_time = 0.0
        self._has_monitor = self._is_closed = False

    def unary_unary(self, method: str, **options: Any) -> Callable[..., Any]:
        if method == rpc.ANY_MASTER_HEALTH_METHOD:
            return self._check_any_answers
        return partial(self._call_unary, _Method("unary_unary", method, options))

    def unary_stream(self, method: str, **options: Any) -> Callable[..., Any]:
        return partial(self._call_streaming, _Method("unary_stream", method, options))

    def close(self) -> None:
        with self._condition:
            self._is_closed, self._selected = True, None
            self._condition.notify_all()
        for connection in self._connections:
            connection.channel.close()

    def _call_unary(
        self,
        method: "_Method",
        request: Any,
        timeout: float | None = None,
        *args: Any,
        **options: Any,
    ) -> Any:
        connection = self._select_master(timeout)
        with self._track_call(connection):
            return method.bind_to(connection)(request, timeout, *args, **options)

    def _call_streaming(
        self,
        method: "_Method",
        request: Any,
        timeout: float | None = None,
        *args: Any,
        **options: Any,
    ) -> "_Stream":
        connection = self._select_master(timeout)
        with self._track_call(connection):
            call = method.bind_to(connection)(request, timeout, *args, **options)
        return _Stream(call, partial(self._track_call, connection))

    def _check_any_answers(self, _request: bytes, timeout: float | None = None) -> bytes:
        """Answer a health check, which succeeds if any master answers, even a standby."""
        deadline = time.monotonic() + (timeout or 0)
        with self._condition:
            for connection in self._connections:
                connection.state = None
            while not self._probe_until(
                lambda: any(each.state is not None for each in self._connections), timeout
            ):
                now = time.monotonic()
                may_be_busy = any(  # A master that is down fails its probes at once.
                    each.probe is not None and now - each.probe_time > ELECTION_WAIT_SECONDS / 2
                    for each in self._connections
                )
                if now >= deadline or not may_be_busy:
                    raise self._make_unavailable_error()
        return b""

    def _select_master(self, timeout: float | None) -> _Connection:
        """Return the connection to the active master, or raise if none is found in `timeout`."""
        if selected := self._selected:
            return selected
        with self._condition:
            self._probe_until(lambda: self._selected is not None, timeout)
            # An active master with a problem, such as a full etcd, may still serve reads.
            candidates = (each for each in self._connections if each.is_active)
            if selected := self._selected or next(candidates, None):
                return selected
            raise self._make_unavailable_error()

    def _probe_until(self, is_done: Callable[[], bool], timeout: float | None) -> bool:
        """Probe all masters until `is_done()`, and return False if that takes too long."""
        deadline = time.monotonic() + min(timeout or ELECTION_WAIT_SECONDS, ELECTION_WAIT_SECONDS)
        while not is_done():
            if self._is_closed:
                raise ValueError("Cannot invoke RPC on closed channel!")  # As gRPC does.
            if time.monotonic() >= deadline:
                return False
            for connection in self._connections:
                self._probe_if_due(connection, TICK_SECONDS)
            self._condition.wait_for(is_done, TICK_SECONDS)
        return True

    def _probe_if_due(self, connection: _Connection, interval_seconds: float) -> None:
        now = time.monotonic()
        if connection.probe is None and now - connection.probe_time >= interval_seconds:
            connection.probe_time = now
            connection.probe = start_probe(connection.channel)
            connection.probe.add_done_callback(partial(self._record_probe, connection))

    def _record_probe(self, connection: _Connection, probe: Any) -> None:
        """Store the result of `probe`, and select `connection` if its master was elected."""
        state = read_probe(probe)
        with self._condition:
            connection.probe, connection.state = None, state
            if state is None or not state.problem:
                connection.problem_time = None
            elif connection.problem_time is None:
                connection.problem_time = time.monotonic()
            is_usable = not (self._is_closed or connection.abort_reason)
            is_serving = is_usable and connection.is_active and connection.problem_time is None
            # The epoch exposes the delayed answer of a master that has since been deposed.
            if state and is_serving and (not self._selected or state.epoch > self._selected_epoch):
                self._selected, self._selected_epoch = connection, state.epoch
            self._condition.notify_all()

    @contextmanager
    def _track_call(self, connection: _Connection) -> Iterator[None]:
        """Let the monitor abort the blocking call on `connection` that the block makes."""
        call_key = object()
        with self._condition:
            connection.call_start_times[call_key] = self._last_call_time = time.monotonic()
            if not self._has_monitor:
                threading.Thread(target=self._run_monitor, name="failover", daemon=True).start()
                self._has_monitor = True
        try:
            yield
        except (grpc.RpcError, ValueError) as error:  # ValueError: the channel was just closed.
            if isinstance(error, grpc.RpcError):
                if error.code() not in rpc.TRANSIENT_STATUS_CODES:
                    raise
                with self._condition:
                    if self._selected is connection:
                        self._selected = None
            if connection.abort_reason:
                raise _make_status_error(connection.abort_reason) from None
            raise
        finally:
            with self._condition:
                del connection.call_start_times[call_key]

    def _run_monitor(self) -> None:
        """Watch the pending calls, until there have been none for MONITOR_IDLE_SECONDS."""
        while True:
            time.sleep(TICK_SECONDS)
            with self._condition:
                now = time.monotonic()
                is_idle = now - self._last_call_time > MONITOR_IDLE_SECONDS and not any(
                    each.call_start_times for each in self._connections
                )
                if self._is_closed or is_idle:
                    self._has_monitor = False
                    return
                aborted = self._replace_stalled_connections(now)
                ages = (each.get_oldest_call_age(now) for each in self._connections)
                if max(ages) >= PROBE_INTERVAL_SECONDS:
                    for connection in self._connections:
                        interval_seconds = PROBE_INTERVAL_SECONDS
                        if connection is self._selected:
                            interval_seconds = SELECTED_PROBE_INTERVAL_SECONDS
                        self._probe_if_due(connection, interval_seconds)
            for connection in aborted:  # Outside the lock: this waits for the probe's callback.
                connection.channel.close()

    def _replace_stalled_connections(self, now: float) -> list[_Connection]:
        """Replace each connection whose calls will not complete, and return those to close."""
        aborted = []
        for index, connection in enumerate(self._connections):
            if reason := self._find_abort_reason(connection, now):
                try:
                    self._connections[index] = _Connection(self._cluster, connection.address)
                except HowdahError:  # The credentials are unreadable. Pings end the calls.
                    continue
                connection.abort_reason = reason
                aborted.append(connection)
                if self._selected is connection:
                    self._selected = None
        return aborted

    def _find_abort_reason(self, connection: _Connection, now: float) -> str:
        """Return why the calls on `connection` should fail now, or "" if they should not."""
        if not connection.call_start_times:
            return ""
        if self._selected and self._selected is not connection:
            return f"{self._selected.address} has taken over from {connection.address}."
        problem_age = now - (connection.problem_time or now)
        if min(problem_age, connection.get_oldest_call_age(now)) >= STALL_TIMEOUT_SECONDS:
            return connection.describe_state()
        return ""

    def _make_unavailable_error(self) -> StatusError:
        states = " ".join(each.describe_state() for each in self._connections)
        return _make_status_error(f"no master is active. {states}")


class _Method:
    """The shape, name and serializers of one method of a stub."""

    def __init__(self, shape: str, name: str, options: dict[str, Any]) -> None:
        self._shape, self._name, self._options = shape, name, options

    def bind_to(self, connection: _Connection) -> Any:
        """Return gRPC's multi-callable for this method on `connection`."""
        return getattr(connection.channel, self._shape)(self._name, **self._options)


class _Stream:
    """The replies of the streaming `call`. Each wait for one runs inside `track_call()`."""

    def __init__(self, call: Any, track_call: Callable[[], Any]) -> None:
        self._call, self._track_call = call, track_call

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        with self._track_call():
            reply = next(self._call, None)
        if reply is None:
            raise StopIteration
        return reply

    def cancel(self) -> None:
        self._call.cancel()


def _make_status_error(details: str) -> StatusError:
    return StatusError(grpc.StatusCode.UNAVAILABLE, details, ())
