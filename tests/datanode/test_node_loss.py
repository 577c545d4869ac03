"""A DataNode is killed or suspended during a read or a write."""

import os
import signal
import subprocess
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.clusters.local import wait_until
from support.clusters.storage import MIB, random_bytes, read_file, write_file

CONTENT = random_bytes(9 * MIB + 123)
LOCALITIES = pytest.mark.parametrize("is_local", [True, False], ids=["local", "remote"])
SIGNALS = pytest.mark.parametrize(
    "signal_number",
    [signal.SIGKILL, pytest.param(signal.SIGSTOP, marks=pytest.mark.slow)],
    ids=["killed", "suspended"],
)


@SIGNALS
def test_writers_survive_datanode_failure(storage, signal_number):
    storage.start_all(3)
    # Enough writers that the failed node is first, second and last in some pipeline.
    clients = [
        storage.create_client(local=index % 2 == 0, **{"dfs.blocksize": "4m"}) for index in range(8)
    ]
    writers = [client.create(f"/f{index}") for index, client in enumerate(clients)]
    for writer in writers:
        writer.write(CONTENT[: 6 * MIB])
    storage.processes["datanode-1"].send_signal(signal_number)

    def finish_write(writer):
        writer.write(CONTENT[6 * MIB :])
        writer.close()

    with ThreadPoolExecutor(len(writers)) as pool:
        list(pool.map(finish_write, writers))

    storage.kill("datanode-1")
    reader = storage.create_client(local=False)
    for index in range(len(writers)):
        assert read_file(reader, f"/f{index}") == CONTENT
        assert all(
            len(storage.find_replica_files(block)) >= 2
            for block in reader.blocks(f"/f{index}").blocks
        )


@SIGNALS
def test_reader_fails_over_to_last_replica(storage, signal_number):
    files = storage.start_all(3).create_client(local=False, **{"dfs.blocksize": "5m"})
    write_file(files, "/f", CONTENT)
    with files.open("/f") as reader:
        prefix = reader.read(MIB + 5)
        for name in ("datanode-1", "datanode-2"):
            storage.processes[name].send_signal(signal_number)
        assert prefix + reader.read() == CONTENT


@LOCALITIES
def test_writer_and_reader_survive_restart_of_only_datanode(storage, is_local):
    files = storage.start_all(1).create_client(local=is_local, **{"dfs.blocksize": "4m"})
    with files.create("/f") as writer:
        writer.write(CONTENT[: 6 * MIB])
        storage.kill("datanode-1")
        storage.spawn("datanode-1")
        writer.write(CONTENT[6 * MIB :])
    with files.open("/f") as reader:
        prefix = reader.read(100)
        storage.kill("datanode-1")
        storage.spawn("datanode-1")
        assert prefix + reader.read() == CONTENT


def test_writer_survives_namenode_restart(storage):
    files = storage.start_all(2).create_client()
    with files.create("/f") as writer:
        writer.write(CONTENT[: 5 * MIB + 7])
        storage.kill("namenode")
        storage.spawn("namenode")
        writer.write(CONTENT[5 * MIB + 7 :])
    assert read_file(files, "/f") == CONTENT


def test_writer_does_not_buffer_block_in_memory(storage):
    files = storage.start_all(1).create_client(local=False, **{"dfs.blocksize": "24m"})
    chunk = CONTENT[:MIB]
    tracemalloc.start()
    try:
        with files.create("/f") as writer:
            for _ in range(30):
                writer.write(chunk)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert files.stat("/f").length == 30 * MIB
    assert peak_bytes < 12 * MIB


def test_put_from_stdin_survives_datanode_failure(private_cluster):
    private_cluster.run("howdah", "start", "--workers", 3)
    command = ("hdfs", "dfs", "-Ddfs.blocksize=4m", "-put", "-", "/f")
    with private_cluster.spawn(*command, stdin=subprocess.PIPE) as upload:
        upload.stdin.write(CONTENT[: 2 * MIB])
        upload.stdin.flush()
        incoming_file = wait_until(
            lambda: list(private_cluster.home.glob("datanode-*/incoming/*"))
        )[0]
        datanode = next(
            daemon
            for daemon in private_cluster.list_daemons("datanode")
            if daemon["name"] == incoming_file.parts[-3]
        )
        os.kill(datanode["pid"], signal.SIGKILL)
        upload.communicate(CONTENT[2 * MIB :])
    assert upload.returncode == 0
    assert private_cluster.run_dfs("-cat", "/f").stdout == CONTENT
