"""`howdah doctor` and `howdah health`. They change nothing, and never start a cluster."""

import os
import shutil
import sys
from argparse import Namespace
from collections.abc import Callable, Iterator
from typing import NamedTuple

from .... import __version__
from ....common.cluster import home, lock_file
from ....common.cluster.discovery import MASTER_ROLES, Cluster, MasterRole, find_configured_cluster
from ....common.cluster.lock_file import DaemonInfo
from ....common.conf.properties import get_current_user
from ....common.errors import HowdahError, UsageError, format_error
from ....common.rpc import channel as rpc
from ....protos.generated.jobtracker_pb2 import JobTrackerOverview, OverviewRequest
from ....protos.generated.jobtracker_pb2_grpc import JobTrackerStub
from ....protos.generated.namenode_pb2 import DataNodeReport, DescribeRequest, StorageReport
from ....protos.generated.namenode_pb2_grpc import NameNodeStub
from ...failover_admin import FailoverAdmin, MasterStatus
from ...master_client import MasterClient, check_serving

# mrjob and others look under these for `bin/hadoop` before they look on PATH.
HADOOP_HOME_VARIABLES = ("HADOOP_PREFIX", "HADOOP_HOME", "HADOOP_INSTALL")
MIN_FREE_BYTES = 1 << 30


class Finding(NamedTuple):
    """One line of the report of `howdah doctor`."""

    text: str
    is_problem: bool = False


def make_problem(text: str) -> Finding:
    return Finding(text, is_problem=True)


def run_doctor(_: Namespace) -> int:
    """Print the result of every check. Return 1 if any found a problem."""
    print(f"Howdah {__version__}, on Python {sys.version.split()[0]} in {sys.prefix}")
    findings = [*_check_commands(), *_catch_errors(_check_cluster)]
    for finding in findings:
        print(f"{'PROBLEM' if finding.is_problem else 'ok':<8} {finding.text}")
    return int(any(finding.is_problem for finding in findings))


def check_health(options: Namespace) -> int:
    """Raise unless the daemons at `options.addresses`, by default the masters, are serving."""
    cluster = find_configured_cluster()
    if options.addresses and cluster.is_local:
        raise UsageError("Addresses need a cluster's credentials. Set HADOOP_CONF_DIR.")
    if cluster.has_failover and not options.addresses:
        check_roles_serving(list_masters(cluster))
        return 0
    for address in options.addresses or (*cluster.namenodes, *cluster.jobtrackers):
        with rpc.open_channel(cluster, address) as channel:
            check_serving(cluster, channel, (address,), "the daemon")
    return 0


def list_masters(cluster: Cluster) -> list[MasterStatus]:
    """Return the status of each master of `cluster`, or nothing if it has no failover."""
    if not cluster.has_failover:
        return []
    with FailoverAdmin(cluster) as admin:
        return admin.list_masters()


def check_roles_serving(masters: list[MasterStatus]) -> None:
    """Raise if `masters` has a role with no master that serves."""
    if roles := [role for role in MASTER_ROLES if not _is_role_serving(masters, role)]:
        raise HowdahError(f"No {' or '.join(roles)} is serving. `howdah doctor` reports the cause.")


def list_remote_daemons(cluster: Cluster, masters: list[MasterStatus]) -> list[DaemonInfo]:
    """Return the masters, and the live workers of each role that `masters` shows to be serving."""
    daemons = []
    for role in MASTER_ROLES:
        daemons += [
            (role.lower(), service_id if masters else role.lower(), address)
            for service_id, address in cluster.get_masters(role).items()
        ]
        if not _is_role_serving(masters, role):
            continue
        if role == "NameNode":
            daemons += [
                ("datanode", node.location.node, node.location.address)
                for node in _fetch_storage_report(cluster).nodes
                if node.state == DataNodeReport.LIVE
            ]
        else:
            trackers = _fetch_jobtracker_overview(cluster).workers
            daemons += [("tasktracker", each.name, each.host) for each in trackers if each.alive]
    return [DaemonInfo(role, name, address=address, ready=True) for role, name, address in daemons]


def _is_role_serving(masters: list[MasterStatus], role: MasterRole) -> bool:
    """Return whether a call to `role` may succeed. Without failover, `masters` is empty."""
    return not masters or any(master.is_serving for master in masters if master.role == role)


def _catch_errors(check: Callable[[], Iterator[Finding]]) -> Iterator[Finding]:
    """Yield the findings of `check`, and its error as a problem if it raises."""
    try:
        yield from check()
    except (HowdahError, OSError) as error:
        yield make_problem(format_error(error))


def _check_commands() -> Iterator[Finding]:
    """Check that PATH and HADOOP_HOME_VARIABLES lead to Howdah's launchers."""
    bin_directory = os.path.dirname(os.path.abspath(sys.argv[0]))
    for command in ("hadoop", "hdfs", "mapred", "hs"):
        if not (command_path := shutil.which(command)):
            yield make_problem(f"`{command}` is not on PATH. Add {bin_directory} to it.")
        elif not _is_howdah_launcher(command_path):
            yield make_problem(
                f"`{command}` is {command_path}, not Howdah's. Put {bin_directory} first on PATH."
            )
        elif command == "hadoop":
            yield Finding(f"`hadoop` is Howdah's: {command_path}")
    for variable in HADOOP_HOME_VARIABLES:
        if not (directory := os.environ.get(variable)):
            continue
        if not os.path.isfile(program := os.path.join(directory, "bin", "hadoop")):
            yield make_problem(f"{variable} is stale: there is no {program}. Unset it.")
        elif not _is_howdah_launcher(program):
            yield make_problem(f"{variable} leads tools such as mrjob to another Hadoop. Unset it.")


def _is_howdah_launcher(program: str) -> bool:
    try:
        with open(program, "rb") as file:
            header = file.read(4096)
    except OSError:
        return False
    return (
        b"howdah.client" in header or b"pyenv" in header
    )  # A pyenv shim leads to a Python script.


def _check_cluster() -> Iterator[Finding]:
    """Report which cluster is configured, and check its daemons."""
    cluster = find_configured_cluster()
    if cluster.credentials:
        yield Finding(f"Commands reach {cluster.uri}, as {os.environ['HADOOP_CONF_DIR']} says")
        if cluster.credentials.exists() and cluster.credentials.stat().st_mode & 0o004:
            yield make_problem(
                f"Anyone may read {cluster.credentials}. Restrict it with chmod 600."
            )
    else:
        yield Finding(
            f"Commands reach the local cluster, whose data is in {home.get_home_directory()}"
        )
        yield from _check_home()
        running = {daemon.role for daemon in lock_file.list_local_daemons()}
        if not running:
            yield Finding("It is not running. The next command starts it")
            return
        if missing_roles := [role for role in lock_file.ROLES if role not in running]:
            logs = home.get_log_path(missing_roles[0]).parent
            yield make_problem(
                f"Not running: {', '.join(missing_roles)}. Run `howdah start`; see {logs}."
            )
    masters = list_masters(cluster)
    if masters:
        yield from _check_masters(cluster, masters)
    if _is_role_serving(masters, "NameNode"):
        yield from _catch_errors(lambda: _check_storage(_fetch_storage_report(cluster)))
    if _is_role_serving(masters, "JobTracker"):
        yield from _catch_errors(lambda: _check_jobs(_fetch_jobtracker_overview(cluster)))


def _check_masters(cluster: Cluster, masters: list[MasterStatus]) -> Iterator[Finding]:
    """Report the state of each of `masters`, and each role of which none is serving."""
    with FailoverAdmin(cluster) as admin:
        for master in masters:
            name = f"{master.role} {master.service_id} at {master.address}"
            summary = f"{name} is {master.format_state()}"
            cause = admin.diagnose_master(master)
            yield make_problem(f"{summary}: {cause}") if cause else Finding(summary)
    for role in MASTER_ROLES:
        if not _is_role_serving(masters, role):
            yield make_problem(f"No {role} is serving. Calls wait for one, and then fail.")


def _check_home() -> Iterator[Finding]:
    """Check that HOWDAH_HOME is writable, or can be created, and has free space."""
    existing_ancestor = next(
        path
        for path in (home.get_home_directory(), *home.get_home_directory().parents)
        if path.exists()
    )
    if not (existing_ancestor.is_dir() and os.access(existing_ancestor, os.W_OK | os.X_OK)):
        yield make_problem(
            f"You cannot write in {existing_ancestor}. Set HOWDAH_HOME to a writable directory."
        )
    elif (free := shutil.disk_usage(existing_ancestor).free) < MIN_FREE_BYTES:
        yield make_problem(
            f"Its disk has only {free >> 20} MiB free. Free space, or move HOWDAH_HOME."
        )


def _check_storage(report: StorageReport) -> Iterator[Finding]:
    unresponsive_nodes = [
        node.location.node for node in report.nodes if node.state != DataNodeReport.LIVE
    ]
    live_count = len(report.nodes) - len(unresponsive_nodes)
    free = report.usage.available / 2**30
    yield Finding(
        f"NameNode {report.version}: {live_count} DataNodes, {free:.1f} GiB free", not live_count
    )
    if unresponsive_nodes:
        yield make_problem(
            f"DataNodes that do not answer: {', '.join(unresponsive_nodes)}. Start them again."
        )
    if report.rejected_nodes:
        yield make_problem(
            f"DataNodes with another cluster's data: {', '.join(report.rejected_nodes)}."
        )
    if report.missing_blocks and not report.starting:
        yield make_problem(
            f"{report.missing_blocks} blocks are missing. `hdfs fsck /` names the files."
        )
    if report.wiped:
        yield make_problem("The NameNode has lost its directory. Run `hdfs dfsadmin -restore`.")
    elif report.newer_checkpoint_nodes:
        yield make_problem(
            f"The namespace is an old backup: {report.newer_checkpoint_nodes[0]} has a newer "
            "checkpoint. Run `hdfs dfsadmin -restore`."
        )
    elif report.safe_mode:
        yield make_problem(
            "Safe mode refuses changes. End it with `hdfs dfsadmin -safemode leave`."
        )


def _check_jobs(overview: JobTrackerOverview) -> Iterator[Finding]:
    alive = [worker for worker in overview.workers if worker.alive]
    slots = sum(worker.slots for worker in alive)
    summary = f"{len(alive)} TaskTrackers, {slots} slots, {overview.jobs_in_progress} open jobs"
    yield Finding(f"JobTracker {overview.version}: {summary}", is_problem=not alive)
    if blacklisted_workers := [worker.name for worker in alive if worker.blacklisted]:
        yield make_problem(
            f"Tasks fail only on {', '.join(blacklisted_workers)}. Is a program missing there?"
        )


def _fetch_storage_report(cluster: Cluster) -> StorageReport:
    master = MasterClient(cluster, "NameNode", auto_start=False)
    master.check_serving()
    request = DescribeRequest(user=get_current_user())
    return master.call_rpc(lambda: NameNodeStub(master.channel).Describe(request))


def _fetch_jobtracker_overview(cluster: Cluster) -> JobTrackerOverview:
    master = MasterClient(cluster, "JobTracker", auto_start=False)
    master.check_serving()
    return master.call_rpc(lambda: JobTrackerStub(master.channel).GetOverview(OverviewRequest()))
