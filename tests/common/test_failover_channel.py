"""The channel that follows the active master, against scripted masters."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import grpc
import pytest

from howdah.client import master_client
from howdah.client.fs.hdfs.lease_renewer import LeaseRenewer
from howdah.client.master_client import MasterClient
from howdah.common.cluster.discovery import Cluster
from howdah.common.errors import UnreachableError
from howdah.common.rpc import failover_channel
from howdah.common.rpc.channel import check_health
from howdah.protos.generated.failover_pb2 import MasterState
from howdah.protos.generated.namenode_pb2_grpc import NameNodeStub
from support.clusters.local import wait_until

ETCD_PROBLEM = "This master cannot renew its lease in etcd."


class ScriptedMaster(grpc.GenericRpcHandler):
    """Reports `state`, and answers each other call with `name` if it is active."""

    def __init__(self, name):
        self.name, self.state = name, MasterState(role=MasterState.STANDBY)
        self.probe_count = self.call_count = 0
        self.probes_allowed, self.calls_allowed = threading.Event(), threading.Event()
        self.resume()
        self.server = grpc.server(ThreadPoolExecutor(32), [self])
        self.address = f"127.0.0.1:{self.server.add_insecure_port('127.0.0.1:0')}"
        self.server.start()

    def activate(self, epoch):
        self.state = MasterState(role=MasterState.ACTIVE, epoch=epoch)

    def suspend(self):
        """Answer nothing. gRPC still answers pings, so they cannot end a call."""
        self.probes_allowed.clear()
        self.calls_allowed.clear()

    def resume(self):
        self.probes_allowed.set()
        self.calls_allowed.set()

    def service(self, details):
        if details.method == failover_channel.STATE_METHOD:
            return self.state and grpc.unary_unary_rpc_method_handler(self._get_state)
        if details.method == "/test/Stream":
            return grpc.unary_stream_rpc_method_handler(self._stream_names)
        serialize = bytes if details.method == "/test/Name" else lambda _: b""
        return grpc.unary_unary_rpc_method_handler(self._get_name, response_serializer=serialize)

    def _get_state(self, *_):
        self.probe_count += 1
        self.probes_allowed.wait()
        return self.state.SerializeToString()

    def _get_name(self, _request, context):
        self.call_count += 1
        self.calls_allowed.wait()
        if self.state and self.state.role != MasterState.ACTIVE:
            context.abort(grpc.StatusCode.UNAVAILABLE, "This master is the standby.")
        return self.name

    def _stream_names(self, request, context):
        yield self.name
        yield self._get_name(request, context)


@pytest.fixture
def masters():
    pair = ScriptedMaster(b"first"), ScriptedMaster(b"second")
    yield pair
    for master in pair:
        master.resume()
        master.server.stop(0)


@pytest.fixture
def client(masters, monkeypatch):
    monkeypatch.setattr(MasterClient, "_on_outage", lambda _: None)  # It is not the local cluster.
    addresses = tuple(master.address for master in masters)
    cluster = Cluster(addresses, addresses, "hdfs://test", has_failover=True)
    client = MasterClient(cluster, "JobTracker", auto_start=False)
    with client.channel:
        yield client


def call_master(client):
    return client.call_rpc(lambda: client.channel.unary_unary("/test/Name")(b""))


@pytest.mark.parametrize("fault", ["none", "stopped", "suspended", "deposed"])
def test_first_call_goes_only_to_active_master(masters, client, fault):
    first, second = masters
    second.activate(2)
    if fault == "stopped":
        first.server.stop(0).wait()
    elif fault == "suspended":
        first.suspend()
    elif fault == "deposed":
        first.state = MasterState(role=MasterState.ACTIVE, epoch=1, problem=ETCD_PROBLEM)
    client.check_serving()
    assert call_master(client) == b"second"
    assert first.call_count == 0


def test_fast_calls_make_no_probe(masters, client, monkeypatch):
    masters[0].activate(1)
    monkeypatch.setattr(failover_channel, "PROBE_INTERVAL_SECONDS", 3600)
    call_master(client)
    probe_count = masters[0].probe_count
    assert [call_master(client) for _ in range(50)] == [b"first"] * 50
    assert masters[0].probe_count <= probe_count + 1  # The last one may have been in flight.


def test_pending_calls_move_to_elected_master(masters, client):
    first, second = masters
    first.activate(1)
    assert call_master(client) == b"first"
    first.suspend()
    with ThreadPoolExecutor() as pool:
        calls = [pool.submit(call_master, client) for _ in range(4)]
        wait_until(lambda: first.call_count == 5)
        second.activate(2)
        assert [call.result(60) for call in calls] == [b"second"] * 4
    first.resume()
    first.activate(3)
    second.state = MasterState(role=MasterState.STANDBY)
    assert call_master(client) == b"first"


def test_slow_call_ignores_master_with_lower_epoch(masters, client):
    first, second = masters
    first.activate(2)
    call_master(client)
    first.calls_allowed.clear()
    second.activate(1)
    with ThreadPoolExecutor() as pool:
        call = pool.submit(call_master, client)
        wait_until(lambda: second.probe_count > 4)
        first.resume()
        assert call.result(60) == b"first"
    assert (first.call_count, second.call_count) == (2, 0)


def test_interrupted_stream_is_reopened_on_elected_master(masters, client):
    first, second = masters
    first.activate(1)
    first.calls_allowed.clear()
    stream = client.stream_rpc(lambda: client.channel.unary_stream("/test/Stream")(b""))
    assert next(stream) == b"first"
    second.activate(2)
    assert list(stream) == [b"second", b"second"]


def test_call_stuck_in_master_fails_with_its_problem(masters, client, monkeypatch):
    monkeypatch.setattr(failover_channel, "STALL_TIMEOUT_SECONDS", 0.2)
    monkeypatch.setattr(master_client, "RETRY_TIMEOUT_SECONDS", 0)
    masters[0].activate(1)
    call_master(client)
    masters[0].calls_allowed.clear()
    masters[0].state.problem = ETCD_PROBLEM
    with pytest.raises(UnreachableError, match="lease in etcd"):
        call_master(client)


def test_error_describes_both_masters_if_none_is_active(masters, client, monkeypatch):
    monkeypatch.setattr(master_client, "RETRY_TIMEOUT_SECONDS", 0)
    masters[0].server.stop(0).wait()
    masters[1].state.problem = ETCD_PROBLEM
    client.check_serving()
    with pytest.raises(UnreachableError, match=r"does not answer.*lease in etcd"):
        call_master(client)


def test_health_check_needs_active_master(masters, client):
    with pytest.raises(grpc.RpcError):
        check_health(client.channel)
    masters[1].activate(1)
    client.call_rpc(lambda: check_health(client.channel))
    assert [master.call_count for master in masters] == [0, 1]


def test_master_without_failover_service_is_used(masters, client):
    masters[1].state = None
    assert call_master(client) == b"second"


def test_lease_renewal_moves_to_elected_master(masters, client):
    first, second = masters
    first.activate(1)
    call_master(client)
    first.suspend()
    second.activate(2)
    renewer = LeaseRenewer(NameNodeStub(client.channel))
    with closing(renewer), renewer.create_lease():
        renewer._timer.cancel()
        renewer._renew_leases()
        assert (first.call_count, second.call_count) == (2, 1)
