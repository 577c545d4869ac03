"""The DataNode's entry point."""

import threading

from ..common.blocks.datanode_client import DataNodeClient
from ..common.cluster.discovery import get_hostname
from ..common.conf import keys
from ..common.daemon import DaemonContext
from ..common.rpc.server import create_threaded_server
from ..protos.generated.datanode_pb2_grpc import add_DataNodeServicer_to_server
from ..protos.generated.datanode_protocol_pb2_grpc import add_CheckpointStoreServicer_to_server
from ..protos.generated.files_pb2 import Replica
from .block_scanner import BlockScanner
from .block_store import BlockStore
from .checkpoint_service import CheckpointService
from .data_service import DataService
from .namenode_session import NameNodeSession
from .storage_info import StorageInfo

# A write holds a thread on each node of its pipeline, so too few could deadlock. Threads
# start on demand.
SERVER_THREADS = 1024
REGISTRATION_TIMEOUT_SECONDS = 5
STOP_TIMEOUT_SECONDS = 2
MAINTENANCE_INTERVAL_SECONDS = 30
# The NameNode places no block on a full disk, so freed space must be reported promptly.
LOW_SPACE_BYTES = 1 << 30
LOW_SPACE_INTERVAL_SECONDS = 1


def serve_until_stopped(daemon: DaemonContext) -> None:
    """Run a DataNode until `daemon.stopping` is set."""
    directory = daemon.directory.absolute()
    # This comes first, to reject a newer storage format before any file is modified.
    storage_info = StorageInfo(directory)
    store = BlockStore(directory, daemon.properties.get_int(keys.RESERVED_BYTES))
    scanner = BlockScanner(directory, daemon.properties, store, daemon.stopping)
    checkpoints = CheckpointService(directory, storage_info)
    datanode_client = DataNodeClient(daemon.cluster)

    server, address = create_threaded_server(daemon, SERVER_THREADS, bulk=True)
    location = Replica(
        node=daemon.name, address=address, host=get_hostname(), directory=str(directory)
    )
    add_DataNodeServicer_to_server(DataService(location, store, datanode_client), server)
    add_CheckpointStoreServicer_to_server(checkpoints, server)
    server.start()

    registration_finished = threading.Event()  # Accepted or rejected, by either NameNode.
    sessions = [
        NameNodeSession(
            daemon,
            namenode_address,
            location,
            storage_info,
            store,
            checkpoints,
            datanode_client,
            registration_finished.set,
        )
        for namenode_address in daemon.cluster.namenodes
    ]
    targets = [scanner.run, *(session.run for session in sessions)]
    threads = [threading.Thread(target=target, daemon=True) for target in targets]
    if daemon.properties.get_bool(keys.DATANODE_RELAY_ONLY):
        threads = []  # A relay never registers, so no block is placed on it.
    for thread in threads:
        thread.start()
    try:
        if threads:  # If the NameNode is up, register before reporting readiness.
            registration_finished.wait(REGISTRATION_TIMEOUT_SECONDS)
        daemon.ready()
        _run_maintenance(store, sessions, daemon.stopping)
    finally:
        daemon.stopping.set()
        for session in sessions:
            session.stop()
        server.stop(STOP_TIMEOUT_SECONDS).wait()
        datanode_client.close()
        for thread in threads:
            thread.join(STOP_TIMEOUT_SECONDS)


def _run_maintenance(
    store: BlockStore, sessions: list[NameNodeSession], stopping: threading.Event
) -> None:
    """Periodically remove abandoned files and report disk usage, until `stopping` is set."""

    def get_interval_seconds() -> float:
        is_low_on_space = store.get_usage().available < LOW_SPACE_BYTES
        return LOW_SPACE_INTERVAL_SECONDS if is_low_on_space else MAINTENANCE_INTERVAL_SECONDS

    while not stopping.wait(get_interval_seconds()):
        store.remove_abandoned_files()
        for session in sessions:
            session.report_usage()
