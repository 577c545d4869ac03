"""The NameNode's entry point, which constructs its components and runs them until a stop."""

import asyncio
import logging
from functools import partial

from ..common.daemon import DaemonContext
from ..common.storage.replication.lifecycle import run_terms
from ..common.storage.replication.term import Term
from ..protos.generated.admin_pb2_grpc import add_StorageAdminServicer_to_server
from ..protos.generated.datanode_protocol_pb2_grpc import add_DataNodeProtocolServicer_to_server
from ..protos.generated.namenode_pb2_grpc import add_NameNodeServicer_to_server
from .blockmanager.driver import DataNodeManager
from .checkpoint import Checkpointer, install_restored_namespace
from .config import NameNodeConfig
from .garbage_collector import GarbageCollector
from .namespace.database import Transaction, build_database_spec
from .namespace.epochs import advance_namenode_epoch
from .namespace.inodes import create_roots
from .namespace.leases import LeaseManager
from .namesystem import Namesystem
from .registrations import RegistrationTable
from .rpc.admin_service import AdminService
from .rpc.client_service import ClientService
from .rpc.datanode_service import DataNodeService
from .rpc.reports import StorageReporter

log = logging.getLogger(__name__)


def serve_until_stopped(daemon: DaemonContext) -> None:
    """Run the NameNode until `daemon` is told to stop."""
    serve_term = partial(_serve_term, daemon, NameNodeConfig.from_properties(daemon.properties))
    install_restored = partial(install_restored_namespace, daemon.directory)
    spec = build_database_spec(daemon.directory)
    asyncio.run(run_terms(daemon, "namenode", spec, serve_term, install_restored))


async def _serve_term(daemon: DaemonContext, config: NameNodeConfig, term: Term) -> None:
    """Track the DataNodes as a standby, then serve until a stop, a restore or a failover."""
    database = term.database
    datanodes = DataNodeManager(database, config)
    registrations = RegistrationTable(database, datanodes.nodes, term.is_replicated)
    checkpointer = Checkpointer(daemon, config, term, datanodes, registrations)
    namesystem = Namesystem(database, config, datanodes, registrations)
    datanode_service = DataNodeService(namesystem, datanodes, registrations, checkpointer)
    term.add_service(add_DataNodeProtocolServicer_to_server, datanode_service, on_standby=True)

    def start_term(db: Transaction) -> int:
        # A shared cluster runs under a service account, so its root is writable by every user.
        create_roots(db, config.owner, 0o755 if daemon.cluster.is_local else 0o1777)
        return advance_namenode_epoch(db, term.epoch)

    try:
        await term.wait_until_active(datanodes.apply_changesets)
        await datanode_service.take_over(await database.write(start_term, frees_space=True))
        await _serve_as_active(
            daemon, config, term, namesystem, datanodes, registrations, checkpointer
        )
    finally:
        datanodes.end_all_streams()


async def _serve_as_active(
    daemon: DaemonContext,
    config: NameNodeConfig,
    term: Term,
    namesystem: Namesystem,
    datanodes: DataNodeManager,
    registrations: RegistrationTable,
    checkpointer: Checkpointer,
) -> None:
    """Run the clients' services and the background tasks until `term` ends."""
    database = term.database
    collector = GarbageCollector(database, datanodes)
    leases = LeaseManager(
        database, config.lease_seconds, datanodes.nodes, on_release=collector.request_collection
    )
    reporter = StorageReporter(database, config, datanodes, registrations, leases, term.epoch)
    namesystem.add_change_listener(checkpointer.request_checkpoint)
    namesystem.add_change_listener(collector.request_collection)
    term.add_service(
        add_NameNodeServicer_to_server,
        ClientService(namesystem, database, config, datanodes, registrations, leases, reporter),
    )
    term.add_service(
        add_StorageAdminServicer_to_server,
        AdminService(namesystem, database, config, datanodes, registrations, checkpointer),
    )
    await term.start_serving()
    cluster_id, block_count = registrations.cluster_id, len(datanodes.block_manager.blocks_map)
    log.info("Serving cluster %s, of %d blocks, at %s", cluster_id, block_count, daemon.address)
    async with asyncio.TaskGroup() as group:  # An exception stops the daemon, unless it is deposed.
        tasks = [
            group.create_task(datanodes.run_clock()),
            group.create_task(leases.run_expiry()),
            group.create_task(collector.run_collections()),
            group.create_task(checkpointer.run_periodic_checkpoints()),
        ]
        await term.wait_until_ended()
        if daemon.stopping.is_set() and not term.is_deposed:
            namesystem.reject_further_changes()
            await checkpointer.save_if_outdated()
        for task in tasks:
            task.cancel()
