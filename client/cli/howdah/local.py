"""`howdah start`, `status`, `stop`, `ui` and `token`."""

import json
import sys
from argparse import Namespace
from typing import TYPE_CHECKING

from ....common.cluster import home, lock_file
from ....common.cluster.discovery import (
    Cluster,
    find_configured_cluster,
    is_inside_task,
)
from ....common.errors import HowdahError
from ... import local_cluster

if TYPE_CHECKING:
    from ...failover_admin import MasterStatus


def start_cluster(options: Namespace) -> int:
    """Start the local cluster, with `options.workers` and `options.slots` if they are set."""
    if not (cluster := find_configured_cluster()).is_local:
        raise HowdahError(
            f"HADOOP_CONF_DIR names the cluster at {cluster.uri}, whose daemons are started on "
            "its own machines (`hdfs namenode`, `mapred jobtracker`, `howdah worker`). Unset it "
            "to start a local cluster."
        )
    if is_inside_task():
        raise HowdahError("A task cannot start a cluster.")
    overrides = {"workers": options.workers, "slots": options.slots}
    local_cluster.run_supervisor(
        "start", *(f"--{name}={value}" for name, value in overrides.items() if value is not None)
    )
    if sys.stdout.isatty():
        print_daemons(lock_file.list_local_daemons())
    return 0


def stop_cluster(_: Namespace) -> int:
    """Stop the local cluster. No configuration is read, so an invalid one cannot prevent that."""
    was_running = bool(lock_file.list_local_daemons())
    if home.get_home_directory().exists():
        local_cluster.run_supervisor("stop")
    if sys.stdout.isatty():
        print(f"The local cluster {'has stopped' if was_running else 'was not running'}.")
    return 0


def print_status(options: Namespace) -> int:
    """List the configured cluster's running daemons, as JSON if `options.json` is set."""
    masters: list[MasterStatus] = []
    if not (cluster := find_configured_cluster()).is_local:
        from . import doctor

        masters = doctor.list_masters(cluster)
        daemons = doctor.list_remote_daemons(cluster, masters)
    else:
        daemons = lock_file.list_local_daemons()
    statuses = {master.address: master for master in masters}
    if options.json:
        objects = [_to_json_object(daemon, statuses.get(daemon.address)) for daemon in daemons]
        print(json.dumps({"daemons": objects}))
    elif masters:
        _print_daemon_states(daemons, statuses)
    elif daemons:
        print_daemons(daemons)
    else:
        print("The local cluster is not running. The next command starts it.")
    if masters:
        doctor.check_roles_serving(masters)
    return 0


def print_ui_link(_: Namespace) -> int:
    cluster = _ensure_gateway()
    print(f"{cluster.web_url}/?key={cluster.pages_key}")
    return 0


def print_token(options: Namespace) -> int:
    cluster = _ensure_gateway()
    print(cluster.metrics_key if options.metrics else cluster.token)
    return 0


def print_daemons(daemons: list[lock_file.DaemonInfo]) -> None:
    width = max((len(daemon.name) for daemon in daemons), default=0)
    print(f"{'DAEMON':<{width}}  {'PID':>7}  ADDRESS")
    for daemon in daemons:
        address = daemon.address if daemon.ready else "(starting)"
        print(f"{daemon.name:<{width}}  {daemon.pid or '-':>7}  {address}")


def _print_daemon_states(
    daemons: list[lock_file.DaemonInfo], statuses: dict[str, "MasterStatus"]
) -> None:
    """Print `daemons`, with the state of each master in `statuses`, which is keyed by address."""
    rows = [("DAEMON", "ADDRESS", "STATE")]
    for daemon in daemons:
        state = "live"
        if status := statuses.get(daemon.address):
            state = status.format_state() + (f": {status.problem}" if status.problem else "")
        rows.append((daemon.name, daemon.address, state))
    name_width, address_width = (max(len(row[column]) for row in rows) for column in (0, 1))
    for name, address, state in rows:
        print(f"{name:<{name_width}}  {address:<{address_width}}  {state}")


def _to_json_object(
    daemon: lock_file.DaemonInfo, status: "MasterStatus | None"
) -> dict[str, str | int | None]:
    fields: dict[str, str | int | None] = {
        "role": daemon.role,
        "name": daemon.name,
        "pid": daemon.pid or None,
        "dir": str(home.get_home_directory() / daemon.name) if daemon.pid else None,
        "address": daemon.address,
    }
    if status:
        fields |= {
            "state": status.state,
            "lag_entries": status.lag_entries,
            "problem": status.problem or None,
        }
    return fields


def _ensure_gateway() -> Cluster:
    """Return the configured cluster, after starting its web gateway if it is the local one."""
    cluster = find_configured_cluster()
    if cluster.is_local and not is_inside_task():
        local_cluster.check_same_host()
        local_cluster.ensure_running(["web"])
    return cluster
