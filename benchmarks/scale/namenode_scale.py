"""A NameNode with a million one-block files: python benchmarks/scale/namenode_scale.py [--files N]

The NameNode is the real daemon. Its three DataNodes are fakes in this process, which speak
the real protocol but store nothing, so that the figures are the NameNode's own. With --failover
it has a standby and three etcd members, and failovers are timed instead of the start. The files
are written straight to its database, and the rates are measured on top of them.
"""

import argparse
import os
import queue
import random
import signal
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import grpc
import psutil

from howdah.common.cluster import home
from howdah.common.cluster.discovery import find_cluster, get_local_cluster
from howdah.common.conf.properties import Properties, get_current_user
from howdah.common.daemon import DaemonContext
from howdah.common.rpc import channel as rpc
from howdah.common.rpc.failover_channel import open_failover_channel
from howdah.common.rpc.retry import call_with_retry
from howdah.common.rpc.server import create_threaded_server
from howdah.common.storage.database import create_database, open_connection
from howdah.namenode.namespace import inodes
from howdah.namenode.namespace.database import build_database_spec
from howdah.protos.generated import (
    admin_pb2_grpc,
    datanode_protocol_pb2,
    datanode_protocol_pb2_grpc,
    namenode_pb2_grpc,
)
from howdah.protos.generated import namenode_pb2 as pb
from howdah.protos.generated.failover_pb2 import MasterState

NODES = ("a", "b", "c")
FILES_PER_DIRECTORY = 100_000
BATCH_SIZE = 1000
BATCHED_FILE_COUNT = 50_000
CALL_COUNT = 4000
CLIENT_COUNT = 16
REPORT_BYTES = 16 * 50_000
USER = get_current_user()


class FakeDataNodes(datanode_protocol_pb2_grpc.CheckpointStoreServicer):
    """DataNodes that each report every block, and store nothing."""

    def __init__(self, cluster, address):
        self.cluster, self.address = cluster, address
        self.blocks = bytearray()
        self.serial = 0
        self.channels, self.send_queues = {}, {}  # By NameNode address.
        daemon = DaemonContext("fake", Path(), address, address, cluster, Properties())
        self.server, _ = create_threaded_server(daemon, 1)
        datanode_protocol_pb2_grpc.add_CheckpointStoreServicer_to_server(self, self.server)
        self.server.start()

    def StoreCheckpoint(self, chunks, context):
        self.serial = max(chunk.serial for chunk in chunks)
        return pb.Empty()

    def open_sessions(self, address):
        """Register each node with the NameNode at `address`, and wait until it is in service."""
        self.channels[address] = channel = rpc.open_channel(self.cluster, address)
        stub = datanode_protocol_pb2_grpc.DataNodeProtocolStub(channel)
        with ThreadPoolExecutor(len(NODES)) as executor:
            self.send_queues[address] = list(
                executor.map(
                    lambda name: call_with_retry(lambda: self._open_session(stub, name), "it", 300),
                    NODES,
                )
            )

    def _open_session(self, stub, name):
        send_queue = queue.SimpleQueue()
        send_queue.put(self._build_registration(name))
        commands = stub.OpenSession(iter(send_queue.get, None), wait_for_ready=True)
        next(commands)
        for offset in range(0, len(self.blocks), REPORT_BYTES):
            send_queue.put(build_report(stored=bytes(self.blocks[offset : offset + REPORT_BYTES])))
        send_queue.put(build_report(ends_full_report=True))
        is_registered = threading.Event()
        args = [name, commands, send_queue, is_registered]
        threading.Thread(target=self._handle_commands, args=args, daemon=True).start()
        assert is_registered.wait(300)
        return send_queue

    def _build_registration(self, name):
        location = {"node": name, "host": name, "address": self.address}
        return datanode_protocol_pb2.DataNodeMessage(
            registration={"location": location, "checkpoint_serial": self.serial},
            usage={"available": 1 << 50},
        )

    def _handle_commands(self, name, commands, send_queue, is_registered):
        with suppress(grpc.RpcError):
            for command in commands:
                if command.HasField("registered"):
                    is_registered.set()
                elif command.HasField("activated"):
                    send_queue.put(self._build_registration(name))
                elif command.delete:
                    self._send_report(name, build_report(lost=command.delete))

    def store_blocks(self, blocks):
        self.blocks += b"".join(blocks)
        for name in NODES:
            self._send_report(name, build_report(stored=b"".join(blocks)))

    def _send_report(self, name, report):
        for send_queues in list(self.send_queues.values()):
            send_queues[NODES.index(name)].put(report)


def build_report(**fields):
    return datanode_protocol_pb2.DataNodeMessage(report=fields)


@contextmanager
def run_sole_namenode(datanodes):
    """Start a NameNode without failover, and yield its client."""
    command = [sys.executable, "-P", "-m", "howdah.deploy.daemon", "namenode"]
    process = psutil.Popen(command, stderr=subprocess.DEVNULL)
    channel = rpc.open_channel(datanodes.cluster, datanodes.cluster.namenodes[0])
    with NameNodeProcess(process, channel, datanodes) as namenode:
        yield namenode


class NameNodeProcess:
    """The active NameNode's `process`, with a client. Its peak memory is printed on exit."""

    def __init__(self, process, channel, datanodes):
        self.process = process
        self.peak_bytes = 0
        threading.Thread(target=self._watch_memory, daemon=True).start()
        self.channel = channel
        self.stub = namenode_pb2_grpc.NameNodeStub(self.channel)
        self.datanodes = datanodes

    def _watch_memory(self):
        with suppress(psutil.Error):
            while self.process.is_running():
                self.peak_bytes = max(self.peak_bytes, self.process.memory_info().rss)
                time.sleep(0.05)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        self.channel.close()
        print(f"{'peak memory':44}{self.peak_bytes / 1e6:8.0f} MB")

    def call_rpc(self, method, request):
        return call_with_retry(lambda: method(request), "it", 300, max_delay_seconds=0.05)

    def create_files(self, paths):
        lease = os.urandom(16).hex()
        request = pb.AllocateRequest(lease_id=lease, count=len(paths))
        blocks = self.call_rpc(self.stub.AllocateBlocks, request).block_ids
        self.datanodes.store_blocks(blocks)
        edit_request = pb.EditRequest(user=USER, request_id=os.urandom(16), lease_id=lease)
        edit_request.end_lease = True
        for path, block in zip(paths, blocks, strict=True):
            written = {"id": block, "length": 1000, "nodes": NODES}
            edit_request.edits.add(path=path, create_file={"parents": True, "blocks": [written]})
        self.call_rpc(self.stub.ApplyEdits, edit_request)

    def stat_file(self, path):
        assert (
            self.call_rpc(self.stub.GetFileInfo, pb.PathRequest(user=USER, path=path)).length
            == 1000
        )

    def locate_files(self, paths, **holder):
        request = pb.LocateRequest(user=USER, paths=paths, **holder)
        for file in self.call_rpc(self.stub.LocateFiles, request).files:
            assert len(file.blocks[0].replicas) == len(NODES)

    def count_listed(self, directory):
        request, count = pb.ListRequest(user=USER, path=directory), 0
        while (page := self.call_rpc(self.stub.GetListing, request)).has_more:
            request.after, count = page.entries[-1].name, count + len(page.entries)
        return count + len(page.entries)

    def get_storage_report(self):
        return self.call_rpc(self.stub.Describe, pb.DescribeRequest())

    @contextmanager
    def measure_time(self, label, count=None):
        """Print the block's wall and NameNode CPU time, and the rate for `count` operations."""
        start_time, cpu = time.monotonic(), sum(self.process.cpu_times()[:2])
        yield
        seconds, cpu = time.monotonic() - start_time, sum(self.process.cpu_times()[:2]) - cpu
        rate = ""
        if count:
            rate = f"{count / seconds:10,.0f} a second, {cpu / count * 1e6:6.0f} µs of CPU each"
        print(f"{label:44}{seconds:8.2f} s ({cpu:6.2f} of its CPU){rate}", flush=True)


def build_path(index):
    return f"/data/{index // FILES_PER_DIRECTORY}/file-{index:07}"


def create_namespace(directory, file_count):
    """Write a namespace of `file_count` files to `directory`, and return their joined block ids."""
    directory.mkdir(parents=True, exist_ok=True)
    spec = build_database_spec(directory)
    create_database(spec.path, spec.schema, spec.newest_format)
    with closing(open_connection(spec.path)) as db, db:

        def add_directory(parent, name):
            inode = inodes.build_directory(parent, name, 0o755, USER, inodes.SUPERGROUP, now_ms)
            return inodes.insert_inode(db, inode).id

        now_ms = inodes.get_time_ms()
        inodes.create_roots(db, USER, 0o755)
        data_id = add_directory(inodes.ROOT, "data")
        for start in range(0, file_count, FILES_PER_DIRECTORY):
            parent = add_directory(data_id, str(start // FILES_PER_DIRECTORY))
            last = min(start + FILES_PER_DIRECTORY, file_count) - 1
            db.execute(
                """WITH RECURSIVE numbers(n) AS
                    (VALUES (?1) UNION ALL SELECT n + 1 FROM numbers WHERE n < ?2)
                INSERT INTO entries SELECT NULL, ?3, printf('file-%07d', n), 0, 1000, 3, 128 << 20,
                    420, ?4, ?5, ?6, ?6 FROM numbers""",
                (start, last, parent, USER, inodes.SUPERGROUP, now_ms),
            )
        # As in `allocate_blocks`, each batch has a time prefix, followed by random bytes.
        db.execute(
            """INSERT INTO blocks SELECT id, 0,
                unhex(printf('%012x', id / ?) || hex(randomblob(10))), length
            FROM entries WHERE NOT is_dir""",
            (BATCH_SIZE,),
        )
        return b"".join(block for (block,) in db.execute("SELECT id FROM blocks"))


def benchmark_creation(namenode, file_count):
    count = min(file_count, BATCHED_FILE_COUNT)
    with namenode.measure_time(f"create {count:,} files, {BATCH_SIZE} to a call", count):
        for start in range(0, count, BATCH_SIZE):
            indexes = range(start, min(start + BATCH_SIZE, count))
            namenode.create_files([f"/batched/file-{index:07}" for index in indexes])


def benchmark_operations(namenode, file_count):
    listed_count = min(file_count, FILES_PER_DIRECTORY)
    with namenode.measure_time(f"list a directory of {listed_count:,}", listed_count):
        assert namenode.count_listed("/data/0") == listed_count
    sample_paths = [build_path(random.randrange(file_count)) for _ in range(10_000)]
    with ThreadPoolExecutor(CLIENT_COUNT) as clients:
        with namenode.measure_time(f"look up, one to a call, {CLIENT_COUNT} clients", CALL_COUNT):
            list(clients.map(namenode.stat_file, sample_paths[:CALL_COUNT]))
        with namenode.measure_time(f"create, one to a call, {CLIENT_COUNT} clients", CALL_COUNT):
            list(clients.map(namenode.create_files, ([f"/more/{n}"] for n in range(CALL_COUNT))))
    with namenode.measure_time(f"pin {len(sample_paths):,} files for a job", len(sample_paths)):
        namenode.locate_files(sample_paths, job_id="job")
    namenode.call_rpc(namenode.stub.ReleaseLeases, pb.LeaseIds(ids=["job"]))
    with namenode.measure_time(f"du of {file_count:,} files"):
        assert (
            namenode.call_rpc(
                namenode.stub.GetContentSummary, pb.PathRequest(user=USER, path="/data")
            ).files
            == file_count
        )
    with namenode.measure_time("checkpoint"):
        namenode.call_rpc(
            admin_pb2_grpc.StorageAdminStub(namenode.channel).SaveCheckpoint, pb.Empty()
        )


def benchmark_removal(namenode, file_count):
    expected_blocks = namenode.get_storage_report().blocks - file_count
    with namenode.measure_time(f"rm -r of {file_count:,} files"):
        edit = {"path": "/data", "remove": {"recursive": True}}
        namenode.call_rpc(namenode.stub.ApplyEdits, pb.EditRequest(user=USER, edits=[edit]))
    max_latency, blocks = 0, None
    with namenode.measure_time("until their blocks are all tombstoned", file_count):
        while blocks != expected_blocks:
            time.sleep(0.1)
            start_time, blocks = time.monotonic(), namenode.get_storage_report().blocks
            max_latency = max(max_latency, time.monotonic() - start_time)
    print(f"{'slowest call meanwhile':44}{max_latency:8.2f} s")


def benchmark_without_failover(directory, file_count):
    os.environ["HOWDAH_HOME"] = directory
    home.create_directories()
    cluster = get_local_cluster()
    datanodes = FakeDataNodes(cluster, home.get_socket_address("fake-datanodes"))
    datanodes.blocks += create_namespace(Path(directory, "namenode"), file_count)
    with run_sole_namenode(datanodes) as namenode:
        with namenode.measure_time("start, until blocks are found"):
            datanodes.open_sessions(cluster.namenodes[0])
            namenode.locate_files([build_path(file_count - 1)])
        benchmark_creation(namenode, file_count)
        benchmark_operations(namenode, file_count)
        benchmark_removal(namenode, file_count)
    datanodes.server.stop(None)


def benchmark_with_failover(directory, file_count):
    sys.path.insert(0, str(Path(__file__).parents[2] / "tests"))
    from support.clusters.failover import FailoverCluster

    daemons = FailoverCluster(Path(directory), etcd_member_count=3)
    daemons.properties = {}  # The default lease.
    with daemons:
        cluster = find_cluster(daemons.load_properties())
        datanodes = FakeDataNodes(cluster, daemons.addresses["datanode-1"])

        def start_namenode(name):
            daemons.start_daemons(name)
            datanodes.open_sessions(daemons.addresses[name])

        def get_process(name):
            return psutil.Process(daemons.processes[name].pid)

        active, standby = "nn1", "nn2"
        datanodes.blocks += create_namespace(daemons.get_data_directory(active), file_count)
        start_namenode(active)
        start_namenode(standby)
        daemons.wait_for_standby("namenode")
        channel = open_failover_channel(cluster, cluster.namenodes)
        with NameNodeProcess(get_process(active), channel, datanodes) as namenode:
            standby_process = get_process(standby)
            standby_cpu = sum(standby_process.cpu_times()[:2])
            benchmark_creation(namenode, file_count)
            with namenode.measure_time("until the standby has applied them"):
                index = daemons.get_master_state(active).position.index
                while daemons.get_master_state(standby).position.index < index:
                    time.sleep(0.02)
            standby_cpu = sum(standby_process.cpu_times()[:2]) - standby_cpu
            print(f"{'CPU time of the standby':44}{standby_cpu:8.2f} s")
            for signal_number in (signal.SIGKILL, signal.SIGTERM, signal.SIGSTOP):
                assert daemons.wait_for_standby("namenode") == standby
                namenode.process = get_process(standby)
                with namenode.measure_time(f"{signal_number.name}, until the standby has written"):
                    daemons.processes[active].send_signal(signal_number)
                    while daemons.get_master_state(standby).role != MasterState.ACTIVE:
                        time.sleep(0.02)
                    namenode.locate_files([build_path(file_count - 1)], lease_id="reader")
                daemons.stop_daemon(active)
                start_namenode(active)
                active, standby = standby, active
            namenode.call_rpc(namenode.stub.ReleaseLeases, pb.LeaseIds(ids=["reader"]))
            benchmark_operations(namenode, file_count)
            benchmark_removal(namenode, file_count)
        datanodes.server.stop(None)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition(":")[0])
    parser.add_argument("--files", type=int, default=1_000_000)
    parser.add_argument("--failover", action="store_true", help="run a standby and etcd too")
    options = parser.parse_args()
    os.environ.pop("HADOOP_CONF_DIR", None)
    run_benchmark = benchmark_with_failover if options.failover else benchmark_without_failover
    with tempfile.TemporaryDirectory() as directory:
        run_benchmark(directory, options.files)


if __name__ == "__main__":
    main()
