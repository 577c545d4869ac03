"""The JobTracker's file system calls, which block for minutes if the NameNode is down."""

import asyncio
import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import grpc

from ...client.connection import Connection
from ...common.daemon import DaemonContext
from ...common.errors import UnreachableError
from ...common.rpc import channel as rpc
from ...common.rpc.retry import await_with_retry
from ...protos.generated.job_pb2 import JobSpec
from ..commit.fence import TermFence

log = logging.getLogger(__name__)

THREAD_COUNT = 16

Result = TypeVar("Result")


class FileSystemExecutor:
    """A client connection, and a thread pool in which to call it, for the term of `fence`."""

    def __init__(self, daemon: DaemonContext, fence: TermFence) -> None:
        self.fence = fence
        self._connection = Connection(daemon.properties, cluster=daemon.cluster, auto_start=False)
        self.files = self._connection.files
        self.files.set_jobtracker_epoch(fence.epoch)
        # Not the loop's own threads, which the journal needs.
        self._threads = ThreadPoolExecutor(THREAD_COUNT, "storage")

    def connect_for_job(self, spec: JobSpec) -> Connection:
        """Return a connection with the user and S3 settings of `spec`, on the same channels."""
        daemon_connection = self._connection
        connection = Connection(
            daemon_connection.properties,
            cluster=daemon_connection.cluster,
            user=spec.user,
            auto_start=False,
        )
        connection.files = self.files.as_user(connection.user)
        return connection.apply_job_properties(spec.properties)

    async def run_in_thread(self, function: Callable[[], Result]) -> Result:
        return await asyncio.get_running_loop().run_in_executor(self._threads, function)

    async def call_with_retry(self, function: Callable[[], Result]) -> Result:
        """Run `function` in a thread, and retry for as long as the NameNode is unreachable."""
        return await await_with_retry(
            lambda: self.run_in_thread(function), UnreachableError, delay_seconds=1
        )

    async def register_epoch(self) -> None:
        """Make the NameNode reject every earlier JobTracker. This waits for the NameNode."""
        if self.fence.epoch:
            await await_with_retry(
                lambda: self.run_in_thread(self.files.register_jobtracker_epoch),
                UnreachableError,
                delay_seconds=1,
                on_error=lambda error: log.warning("Cannot resume the jobs yet: %s", error),
            )

    async def is_namenode_reachable(self) -> bool:
        try:
            await asyncio.to_thread(rpc.check_health, self.files.master.channel)
        except grpc.RpcError:
            return False
        return True

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        self._connection.close()
