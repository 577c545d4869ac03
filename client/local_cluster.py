"""Starting the local cluster when a command needs it."""

import sys
from collections.abc import Sequence

from ..common.cluster import home, lock_file
from ..common.cluster.discovery import get_hostname
from ..common.errors import HowdahError

ESSENTIAL_ROLES = {"namenode", "datanode", "jobtracker", "tasktracker"}
STORAGE_ROLES = ("namenode", "datanode")


def ensure_running(required_roles: Sequence[str], *, unless_stopped: bool = False) -> None:
    """Return once `required_roles` serve. On a healthy cluster this only reads the lock files.

    With `unless_stopped`, nothing is started after `howdah stop`.
    """
    daemons = lock_file.list_local_daemons()
    has_all_roles = {daemon.role for daemon in daemons} >= ESSENTIAL_ROLES.union(required_roles)
    is_ready = all(daemon.ready for daemon in daemons if daemon.role in required_roles)
    if not (has_all_roles and is_ready) or any(daemon.is_outdated for daemon in daemons):
        run_supervisor(
            "restart-missing", *required_roles, *(["--unless-stopped"] if unless_stopped else [])
        )


def restart_dead_daemons() -> None:
    """Restart each role that jobs need and that has no daemon left, unless after `howdah stop`."""
    running_roles = {daemon.role for daemon in lock_file.list_local_daemons()}
    if not running_roles >= ESSENTIAL_ROLES and not home.was_stopped():
        run_supervisor("restart-missing", *ESSENTIAL_ROLES, "--unless-stopped")


def check_same_host() -> None:
    """Raise if the daemons run on another machine, which shares the home directory over NFS."""
    if any(daemon.host not in ("", get_hostname()) for daemon in lock_file.list_local_daemons()):
        run_supervisor("check")  # It distinguishes another machine from this one under a new name.


def run_supervisor(*arguments: str) -> None:
    """Run the supervisor with `arguments`, in a subprocess, so that no daemon is our child."""
    import subprocess

    result = subprocess.run(
        [sys.executable, "-P", "-m", "howdah.deploy.supervisor", *arguments],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
    )
    if result.returncode:
        raise HowdahError(result.stderr.strip() or "The local cluster's supervisor was killed.")
