"""The reply of each kind of gRPC server to a method that it does not have."""

import asyncio
from types import SimpleNamespace

import grpc
import pytest

from howdah.common.rpc import server as rpc_server
from howdah.common.rpc.channel import PROTOCOL_VERSION


def call_unknown_method(address, shape, protocol):
    options = [("grpc.primary_user_agent", f"howdah/{protocol}")]
    with grpc.insecure_channel(address, options) as channel:
        method = getattr(channel, shape)("/howdah.Removed/Method")
        with pytest.raises(grpc.RpcError) as caught:
            list(method(iter([b""]) if shape.startswith("stream") else b"", timeout=30))
    return caught.value


def call_threaded_server(daemon, *args):
    server, address = rpc_server.create_threaded_server(daemon, 1)
    server.start()
    try:
        return call_unknown_method(address, *args)
    finally:
        server.stop(None).wait()


def call_async_server(daemon, *args):
    async def run():
        server, address = rpc_server.create_async_server(daemon)
        await server.start()
        try:
            return await asyncio.to_thread(call_unknown_method, address, *args)
        finally:
            await server.stop(None)

    return asyncio.run(run())


@pytest.fixture
def daemon(tmp_path_factory):
    address = f"unix:{tmp_path_factory.mktemp('rpc')}/s"
    return SimpleNamespace(
        listen=address, address=address, cluster=SimpleNamespace(credentials=None)
    )


@pytest.mark.parametrize("call_server", [call_threaded_server, call_async_server])
@pytest.mark.parametrize("shape", rpc_server.CALL_SHAPES)
def test_unknown_method_of_older_client_gets_upgrade_hint(daemon, call_server, shape):
    error = call_server(daemon, shape, PROTOCOL_VERSION - 1)
    assert error.code() == grpc.StatusCode.FAILED_PRECONDITION
    assert "Upgrade Howdah on the caller's machine" in error.details()


@pytest.mark.parametrize("call_server", [call_threaded_server, call_async_server])
def test_unknown_method_of_current_client_is_unimplemented(daemon, call_server):
    error = call_server(daemon, "unary_unary", PROTOCOL_VERSION)
    assert error.code() == grpc.StatusCode.UNIMPLEMENTED
