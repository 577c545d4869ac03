"""The TaskTracker daemon's entry point."""

import os

from ..common.conf import keys
from ..common.daemon import DaemonContext
from ..common.rpc.server import create_threaded_server
from ..protos.generated import shuffle_pb2_grpc
from .daemon.session import SessionKeeper
from .daemon.shuffle_service import ShuffleService
from .daemon.tasktracker import TaskTracker
from .local_storage import distributed_cache
from .local_storage.layout import DirectoryLayout
from .local_storage.map_output_store import MapOutputStore
from .local_storage.retained_inputs import RetainedInputStore
from .system.resources import measure_capacity

SHUFFLE_THREADS = 32


def serve_until_stopped(daemon: DaemonContext) -> None:
    """Run the attempts that the JobTracker assigns and serve map outputs, until `daemon` stops."""
    capacity = measure_capacity(daemon.properties, os.environ)
    layout = DirectoryLayout(daemon.directory)
    layout.remove_temporary_files()
    distributed_cache.require_verification(layout.cache_directory)
    retained_inputs = RetainedInputStore(layout)
    retained_inputs.evict_inputs(daemon.properties.get_int(keys.RETAINED_INPUT_BYTES))
    server, address = create_threaded_server(daemon, SHUFFLE_THREADS)
    shuffle_pb2_grpc.add_ShuffleProtocolServicer_to_server(
        ShuffleService(MapOutputStore(layout), retained_inputs), server
    )
    server.start()
    tracker = TaskTracker(daemon, address, capacity, layout)
    sessions = SessionKeeper(daemon, tracker)
    sessions.start()
    daemon.ready()
    tracker.start_background_work()
    daemon.stopping.wait()
    sessions.close()
    tracker.stop()
    layout.remove_temporary_files()
    server.stop(None).wait()
