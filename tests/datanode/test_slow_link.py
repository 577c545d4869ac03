"""Reads through a throttling proxy, whose buffers delay pings by far more than their timeout."""

import socket
import threading
import time
from contextlib import suppress

import pytest

from howdah.common.cluster import home
from support.clusters.storage import MIB, random_bytes, read_file, write_file

BYTES_PER_SECOND = 500_000 // 8


def forward_bytes(source, target, seconds_per_byte):
    with suppress(OSError):
        while data := source.recv(4096):
            time.sleep(len(data) * seconds_per_byte)
            target.sendall(data)
    with suppress(OSError):
        target.shutdown(socket.SHUT_RDWR)
    source.close()


def serve_proxy(listener, upstream_path):
    with suppress(OSError):
        while True:
            client, _ = listener.accept()
            upstream = socket.socket(socket.AF_UNIX)
            upstream.connect(upstream_path)
            for arguments in ((client, upstream, 0), (upstream, client, 1 / BYTES_PER_SECOND)):
                threading.Thread(target=forward_bytes, args=arguments, daemon=True).start()


@pytest.mark.slow
def test_read_succeeds_at_500_kbit_per_second(storage):
    storage.start_all(1)
    content = random_bytes(MIB)
    write_file(storage.create_client(), "/file", content)
    upstream_path = home.get_socket_address("datanode-1").removeprefix("unix:")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve_proxy, args=(listener, upstream_path), daemon=True).start()
        relay = f"127.0.0.1:{listener.getsockname()[1]}"
        files = storage.create_client(local=False, **{"howdah.datanode.relay": relay})
        assert read_file(files, "/file") == content
        assert files._client.list_suspects() == []
        listener.shutdown(socket.SHUT_RDWR)
