"""Starts and stops the local cluster's daemons: python -m howdah.deploy.supervisor ACTION.

The supervisor exits when the action is done. No process monitors the daemons: the next command
restarts those that are missing. A lock on supervisor.lock serializes concurrent actions.
"""

import argparse
import fcntl
import json
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass

from ..common.cluster import home, lock_file
from ..common.errors import HowdahError, format_error
from ..common.storage import atomic_files
from ..datanode.storage_info import holds_blocks
from . import processes

CONFIG_VERSION = 1


@dataclass
class LocalClusterConfig:
    """The options of the last `howdah start`. The field names are the keys of cluster.json."""

    workers: int = 1
    slots: int = 0  # Zero leaves the number to each TaskTracker.
    version: int = CONFIG_VERSION

    @classmethod
    def read_from_home(cls) -> "LocalClusterConfig":
        path = home.get_home_directory() / "cluster.json"
        try:
            stored = json.loads(path.read_bytes())
            if stored["version"] > CONFIG_VERSION:
                raise HowdahError(f"{path} was written by a newer Howdah. Upgrade this one.")
            return cls(**stored)
        except FileNotFoundError:
            return cls()
        except (ValueError, TypeError, KeyError):
            raise HowdahError(
                f"{path} is damaged. Remove it: it holds only the options of `howdah start`."
            ) from None

    def write_to_home(self) -> None:
        atomic_files.write_file_atomically(
            home.get_home_directory() / "cluster.json", json.dumps(asdict(self)).encode()
        )


def start_cluster(workers: int | None, slots: int | None) -> None:
    """Start every daemon that is not running, and stop the workers in excess of `workers`.

    If `workers` or `slots` is None, the stored value applies.
    """
    previous_config = LocalClusterConfig.read_from_home()
    config = LocalClusterConfig(
        workers or previous_config.workers, previous_config.slots if slots is None else slots
    )
    if config != previous_config:
        config.write_to_home()
    stop_outdated_daemons()
    expected_names = get_expected_daemon_names(config)
    processes.stop_daemons(
        daemon
        for daemon in lock_file.list_local_daemons()
        if daemon.name not in expected_names
        or (daemon.role == "tasktracker" and config.slots != previous_config.slots)
    )
    # Recomputed, because a DataNode may have received a block while it stopped.
    expected_names = get_expected_daemon_names(config)
    running = {daemon.name for daemon in lock_file.list_local_daemons()}
    missing = [name for name in expected_names if name not in running]
    if failures := processes.start_daemons(missing, config.slots, wait_for=expected_names):
        raise HowdahError("\n".join(failures.values()))
    for name in set(get_expected_daemon_names(previous_config)) - set(expected_names):
        if lock_file.get_role(name) == "datanode":
            from .maintenance import remove_datanode

            remove_datanode(name)


def restart_missing(needed_roles: list[str]) -> None:
    """Start each role that has no running daemon, and wait until `needed_roles` serve.

    A dead worker is not restarted while another of its role is running.
    """
    config = LocalClusterConfig.read_from_home()
    expected_names = get_expected_daemon_names(config)
    stop_outdated_daemons()
    alive = lock_file.list_local_daemons()
    alive_roles = {daemon.role for daemon in alive}
    missing = [name for name in expected_names if lock_file.get_role(name) not in alive_roles]
    names = missing + [daemon.name for daemon in alive]
    awaited = [name for name in names if lock_file.get_role(name) in needed_roles]
    failures = processes.start_daemons(missing, config.slots, wait_for=awaited)
    # A command can run without the gateway, and with only some of the workers.
    usable_roles = {lock_file.get_role(name) for name in awaited if name not in failures}
    usable_roles |= set() if needed_roles == ["web"] else {"web"}
    if fatal_errors := [
        message
        for name, message in failures.items()
        if lock_file.get_role(name) not in usable_roles
    ]:
        raise HowdahError("\n".join(fatal_errors))


def stop_cluster() -> None:
    """Stop every daemon, and record that the stop was requested."""
    try:
        # First, so that no waiting client restarts the daemons.
        home.get_stop_marker_path().touch()
    finally:
        processes.stop_daemons(lock_file.list_local_daemons())
    shutil.rmtree(home.get_socket_directory(), ignore_errors=True)  # It may be in /tmp.


def stop_outdated_daemons() -> None:
    """Stop a cluster that runs an older Howdah, unless a job or an upload is open.

    If the upgrade replaced the daemons' own files, an open job is a reason to stop them at once:
    its tasks would fail on their next import, whereas the new daemons resume it from the journal.
    """
    daemons = lock_file.list_local_daemons()
    # Only the NameNode knows what is open. If it is down, the next command asks the new one.
    is_namenode_ready = any(daemon.role == "namenode" and daemon.ready for daemon in daemons)
    if is_namenode_ready and any(daemon.is_outdated for daemon in daemons):
        from .maintenance import has_open_job, is_idle

        if is_idle() or (any(map(processes.was_code_replaced, daemons)) and has_open_job()):
            processes.stop_daemons(daemons)


def get_expected_daemon_names(config: LocalClusterConfig) -> list[str]:
    """Return the daemons that `config` requires, and any other DataNode that stores blocks."""
    numbers = range(1, config.workers + 1)
    datanodes = [f"datanode-{number}" for number in numbers]
    datanodes += [
        directory.name
        for directory in sorted(home.get_home_directory().glob("datanode-*"))
        if directory.name not in datanodes and directory.is_dir() and holds_blocks(directory)
    ]
    tasktrackers = [f"tasktracker-{number}" for number in numbers]
    return ["namenode", *datanodes, "jobtracker", *tasktrackers, "web"]


@contextmanager
def hold_supervisor_lock() -> Iterator[None]:
    """Exclude other supervisors, and check that the cluster belongs to this host."""
    home.create_directories()
    with open(home.get_home_directory() / "supervisor.lock", "a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        processes.check_same_host(lock_file.list_local_daemons())
        yield


def main(argv: list[str]) -> int:
    """Run the action in `argv`. Errors go to stderr, from which the calling command reads them."""
    parser = argparse.ArgumentParser(description=__doc__)
    # A client that was started before an upgrade passes these names, so they must not change.
    parser.add_argument("action", choices=("start", "restart-missing", "stop", "check"))
    parser.add_argument("needed_roles", nargs="*")
    parser.add_argument("--unless-stopped", action="store_true")
    parser.add_argument("--workers", type=int)
    parser.add_argument("--slots", type=int)
    options = parser.parse_args(argv)
    try:
        with hold_supervisor_lock():
            if options.action == "stop":
                stop_cluster()
            elif options.action == "start":
                start_cluster(options.workers, options.slots)
            elif options.action == "restart-missing" and not (
                options.unless_stopped and home.was_stopped()
            ):
                restart_missing(options.needed_roles)
    except HowdahError as error:
        sys.exit(str(error))
    except OSError as error:
        sys.exit(
            f"Cannot use the local cluster: {format_error(error)}. HOWDAH_HOME names its directory."
        )
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
