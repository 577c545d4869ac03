"""The RPC service for file system clients and the JobTracker."""

from contextlib import suppress
from random import Random

from ...common.errors import HowdahError, UnreachableError, UsageError
from ...common.storage.database import DISK_ERRORS, Database
from ...protos.generated import namenode_pb2 as pb
from ...protos.generated.files_pb2 import PinnedFile
from ...protos.generated.namenode_pb2_grpc import NameNodeServicer
from ..blockmanager import messages, placement
from ..blockmanager.datanodes import DataNodeDescriptor, DataNodeState
from ..blockmanager.driver import RPC_WAIT_SECONDS, DataNodeManager
from ..config import NameNodeConfig
from ..namespace import block_lifecycle, epochs, inodes, job_commit, retry_cache
from ..namespace.database import Transaction
from ..namespace.editor import NamespaceEditor
from ..namespace.leases import LeaseManager
from ..namespace.permissions import READ, resolve_user
from ..namespace.resolver import PathResolver
from ..namesystem import Namesystem
from ..registrations import RegistrationTable
from .reports import StorageReporter

MAX_BATCH_SIZE = 10_000
MIN_DURABLE_REPLICAS = 2

# For Hadoop's message about safe mode.
EDIT_ACTIONS = {
    "make_directory": "create directory",
    "create_file": "create file",
    "remove": "delete",
    "rename": "rename",
}

FileBlocks = tuple[inodes.INode, list[tuple[bytes, int]]]


class _DryRunRollback(Exception):
    """Rolls back a dry run whose edits all succeeded."""


class ClientService(NameNodeServicer):
    """Namespace operations, block allocation and location, leases and job commit."""

    def __init__(
        self,
        namesystem: Namesystem,
        database: Database,
        config: NameNodeConfig,
        datanodes: DataNodeManager,
        registrations: RegistrationTable,
        leases: LeaseManager,
        reporter: StorageReporter,
    ) -> None:
        self._namesystem = namesystem
        self._database = database
        self._config = config
        self._datanodes = datanodes
        self._registrations = registrations
        self._leases = leases
        self._reporter = reporter
        self._random = Random()

    async def GetFileInfo(self, request: pb.PathRequest, context: object) -> pb.INodeStatus:
        with self._namesystem.open_resolver(request.user) as resolver:
            inode = resolver.resolve_inode(request.path)
            resolver.user.check_access(request.access & 0o7, inode, request.path)
            return inode.to_proto()

    async def GetListing(self, request: pb.ListRequest, context: object) -> pb.DirectoryListing:
        with self._namesystem.open_resolver(request.user) as resolver:
            return resolver.list_directory(request)

    async def GetContentSummary(
        self, request: pb.PathRequest, context: object
    ) -> pb.ContentSummary:
        with self._namesystem.open_resolver(request.user) as resolver:
            if not resolver.resolve_inode(request.path).is_dir:
                return resolver.get_content_summary(request.path)
        return await self._database.read_in_thread(
            lambda db: PathResolver(db, resolver.user).get_content_summary(request.path)
        )

    async def ApplyEdits(self, request: pb.EditRequest, context: object) -> pb.Empty:
        _check_batch_size(len(request.edits), "changes")
        self._registrations.check_not_wiped()

        def apply_edits(db: Transaction) -> list[messages.Event]:
            if request.request_id and not retry_cache.record_request(db, request.request_id):
                return []
            editor = NamespaceEditor(db, self._config, request.user, request.lease_id)
            for edit in request.edits:
                action = EDIT_ACTIONS.get(edit.WhichOneof("kind") or "", "change")
                self._namesystem.check_writable(f"{action} {edit.path}", edit.path)
                editor.apply_edit(edit)
            if request.dry_run:
                raise _DryRunRollback
            if request.end_lease:
                block_lifecycle.release_lease(db, request.lease_id)
            return editor.events

        def on_commit(events: list[messages.Event]) -> None:
            if request.end_lease:
                self._leases.forget_lease(request.lease_id)
            self._datanodes.dispatch_events(*events)

        only_removes = all(edit.HasField("remove") for edit in request.edits)
        with suppress(_DryRunRollback):
            await self._namesystem.commit_change(
                apply_edits, on_commit, sync=not request.dry_run, frees_space=only_removes
            )
        return pb.Empty()

    async def AllocateBlocks(self, request: pb.AllocateRequest, context: object) -> pb.Allocation:
        _check_batch_size(request.count, "blocks")
        self._namesystem.check_writable("write")
        await self._datanodes.wait_for_block_reports()
        replication = request.replication or self._config.replication
        min_replicas = await self._wait_for_writable_nodes(replication)
        pipeline = self._choose_pipeline(request, replication, min_replicas)

        def on_commit(blocks: list[bytes]) -> None:
            self._leases.acquire_lease(request.lease_id, (node.name for node in pipeline))
            self._datanodes.dispatch_events(messages.BlocksAllocated(blocks))

        blocks = await self._database.write(
            lambda db: block_lifecycle.allocate_blocks(db, request.lease_id, request.count),
            sync=False,
            committed=on_commit,
        )
        locations = [node.location for node in pipeline]
        return pb.Allocation(block_ids=blocks, pipeline=locations, min_replicas=min_replicas)

    async def LocateFiles(self, request: pb.LocateRequest, context: object) -> pb.LocatedFiles:
        _check_batch_size(len(request.paths), "files")
        self._registrations.check_not_wiped()
        await self._datanodes.wait_for_block_reports()
        file_blocks = await self._pin_files(request) if request.job_id or request.lease_id else None
        if file_blocks is None:
            with self._namesystem.open_resolver(request.user) as resolver:
                file_blocks = _resolve_file_blocks(resolver, request)
        files = [
            PinnedFile(
                uri=request.uri_prefix + path,
                length=file.length,
                block_size=file.block_size,
                mtime_ms=file.mtime_ms,
                blocks=[self._datanodes.locate_block(*block) for block in blocks],
            )
            for path, (file, blocks) in zip(request.paths, file_blocks, strict=True)
        ]
        return pb.LocatedFiles(
            files=files, replications=[file.replication for file, _ in file_blocks]
        )

    async def GetBlockLocations(self, request: pb.BlockIds, context: object) -> pb.BlockLocations:
        self._registrations.check_not_wiped()
        await self._datanodes.wait_for_block_reports()
        holders: set[str] = set()
        for replicas in filter(
            None, map(self._datanodes.block_manager.blocks_map.get, request.ids)
        ):
            # A node that was disconnected from the standby has not reported its new replicas.
            holders.update(replicas.valid or self._datanodes.nodes)
        return pb.BlockLocations(
            blocks=map(self._datanodes.locate_block, request.ids),
            has_stale_replica=any(
                self._datanodes.nodes[name].state is DataNodeState.STALE for name in holders
            ),
        )

    async def ReportBadBlock(self, request: pb.BadBlockReport, context: object) -> pb.Empty:
        self._datanodes.dispatch_events(messages.BadBlockReported(request.block_id, request.node))
        return pb.Empty()

    async def RenewLeases(self, request: pb.LeaseIds, context: object) -> pb.LeaseIds:
        self._registrations.check_not_wiped()
        return pb.LeaseIds(
            ids=[lease for lease in request.ids if not self._leases.renew_lease(lease)]
        )

    async def ReleaseLeases(self, request: pb.LeaseIds, context: object) -> pb.Empty:
        epoch = request.jobtracker_epoch

        def check_caller(db: Transaction) -> None:
            if epoch or any(job_commit.is_job_lease(db, lease) for lease in request.ids):
                self._check_jobtracker_epoch(db, epoch)

        await self._leases.release_leases(request.ids, check_caller, sync=bool(epoch))
        return pb.Empty()

    async def CommitJob(self, request: pb.CommitJobRequest, context: object) -> pb.Empty:
        self._registrations.check_not_wiped()

        def commit_once(db: Transaction) -> None:
            self._check_jobtracker_epoch(db, request.jobtracker_epoch)
            if not job_commit.is_committed(db, request.job_id):
                self._namesystem.check_writable(
                    f"commit {request.output_path}", request.output_path
                )
                job_commit.commit_job(NamespaceEditor(db, self._config, request.user, ""), request)

        await self._namesystem.commit_change(commit_once)
        return pb.Empty()

    async def ListLeasedJobs(self, request: pb.Empty, context: object) -> pb.LeaseIds:
        with self._database.read_transaction() as db:
            return pb.LeaseIds(ids=job_commit.list_leased_jobs(db))

    async def Describe(self, request: pb.DescribeRequest, context: object) -> pb.StorageReport:
        return self._reporter.build_report(request)

    def _check_jobtracker_epoch(self, db: Transaction, epoch: int) -> None:
        """Reject a deposed JobTracker. With failover off, one with a new directory has epoch 0."""
        if epoch or self._config.has_failover:
            epochs.accept_jobtracker_epoch(db, epoch)

    async def _pin_files(self, request: pb.LocateRequest) -> list[FileBlocks] | None:
        """Resolve and pin `request.paths` in one transaction.

        Return None if a disk error prevents a reader's pins. For a job, that is an error.
        """

        def resolve_and_pin(db: Transaction) -> list[FileBlocks]:
            file_blocks = _resolve_file_blocks(
                PathResolver(db, resolve_user(request.user, self._config)), request
            )
            if request.job_id:
                self._check_jobtracker_epoch(db, request.jobtracker_epoch)
                job_commit.acquire_job_lease(db, request.job_id, request.user)
            else:
                self._leases.acquire_lease(request.lease_id)
            blocks = (block for _, blocks in file_blocks for block, _ in blocks)
            block_lifecycle.pin_blocks(db, request.job_id or request.lease_id, blocks)
            return file_blocks

        try:
            return await self._database.write(resolve_and_pin, sync=bool(request.job_id))
        except OSError as error:
            if request.job_id or error.errno not in DISK_ERRORS.values():
                raise
            return None  # Files stay readable while the NameNode's disk is full.

    async def _wait_for_writable_nodes(self, replication: int) -> int:
        """Wait until enough nodes accept blocks, and return a write's minimum replica count."""
        nodes = self._datanodes.nodes.values()

        def get_min_replicas() -> int:
            return min(MIN_DURABLE_REPLICAS, replication, sum(node.is_in_service for node in nodes))

        def has_enough_nodes() -> bool:
            self._registrations.check_not_wiped()
            is_node_joining = not nodes or any(node.is_registering for node in nodes)
            return sum(node.accepts_blocks for node in nodes) >= max(
                get_min_replicas(), is_node_joining
            )

        if not await self._datanodes.wait_until(has_enough_nodes, RPC_WAIT_SECONDS):
            raise UnreachableError("It waits for a DataNode to connect: see hdfs dfsadmin -report.")
        if not get_min_replicas():
            raise HowdahError(
                "No DataNode is in service, so nothing can be stored. Start one: "
                "hdfs dfsadmin -report lists them."
            )
        return get_min_replicas()

    def _choose_pipeline(
        self, request: pb.AllocateRequest, replication: int, min_replicas: int
    ) -> list[DataNodeDescriptor]:
        """Choose up to `replication` nodes for the write pipeline.

        Full and excluded nodes may have recovered, and are used only to reach `min_replicas`.
        """
        preferred: list[DataNodeDescriptor] = []
        fallback: list[DataNodeDescriptor] = []
        for node in self._datanodes.nodes.values():
            if node.accepts_blocks:
                is_preferred = (
                    node.name not in request.exclude and node.usage.available > request.bytes
                )
                (preferred if is_preferred else fallback).append(node)
        pipeline = placement.choose_targets(
            preferred, replication, self._random, writer_host=request.host
        )
        if len(pipeline) < min_replicas:
            fallback.sort(key=lambda node: (node.name in request.exclude, self._random.random()))
            pipeline += fallback[: min_replicas - len(pipeline)]
        return pipeline


def _resolve_file_blocks(resolver: PathResolver, request: pb.LocateRequest) -> list[FileBlocks]:
    files = [resolver.resolve_file(path, READ) for path in request.paths]
    return [(file, list(inodes.list_blocks(resolver.db, file.id))) for file in files]


def _check_batch_size(count: int, item_name: str) -> None:
    if count > MAX_BATCH_SIZE:
        raise UsageError(
            f"A call is limited to {MAX_BATCH_SIZE} {item_name}, but this one has {count}."
        )
