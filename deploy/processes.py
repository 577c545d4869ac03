"""Starting and stopping the processes of the local cluster's daemons."""

import contextlib
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterable
from pathlib import Path

from ..common.cluster import home, lock_file
from ..common.cluster.discovery import get_hostname
from ..common.cluster.lock_file import DaemonInfo
from ..common.errors import HowdahError
from ..common.storage.disk_reserve import is_disk_full

DAEMON_MODULE = "howdah.deploy.daemon"
START_TIMEOUT_SECONDS, STOP_TIMEOUT_SECONDS = 120, 15
POLL_SECONDS = 0.005
OUTPUT_TAIL_BYTES = 2000
# The JobTracker stops before its workers, and tasks before the storage, so that neither reports a
# failure. The NameNode stops before the DataNodes, to which it sends its final checkpoint.
STOP_ORDER = (("jobtracker", "web"), ("tasktracker",), ("namenode",), ("datanode",))
NAMENODE_STOP_TIMEOUT_SECONDS = 60  # Includes the final checkpoint.
# The user's identity and locale, and the variables that the interpreter needs.
INHERITED_VARIABLES = (
    *("HOME", "USER", "LOGNAME", "LANG", "LC_ALL", "LC_CTYPE", "TZ", "PYTHONUTF8"),
    *("LD_LIBRARY_PATH", "PYTHONUSERBASE", "PYTHONPYCACHEPREFIX", "AWS_EC2_METADATA_DISABLED"),
    "CUDA_VISIBLE_DEVICES",
)


def start_daemons(names: list[str], slots: int, wait_for: list[str]) -> dict[str, str]:
    """Start the daemons in `names` concurrently, with `slots` slots on each TaskTracker.

    Wait until the daemons in `wait_for` serve, and return an error message for each that does not.
    For the others, wait only until they hold their locks, so that the next command does not start
    them again.
    """
    children = {name: _spawn_daemon(name, slots) for name in names}
    failures = {}
    deadline = time.monotonic() + START_TIMEOUT_SECONDS
    for name in dict.fromkeys(wait_for + names):
        directory, child = home.get_home_directory() / name, children.get(name)
        while not (daemon := lock_file.read_daemon_info(directory)) or (
            name in wait_for and not daemon.ready
        ):
            has_exited = child.poll() is not None if child else not daemon
            if has_exited or time.monotonic() > deadline:
                failures[name] = f"{name} did not start: {_read_failure_reason(name)}"
                break
            time.sleep(POLL_SECONDS)
    return {name: message for name, message in failures.items() if name in wait_for}


def stop_daemons(daemons: Iterable[DaemonInfo]) -> None:
    """Stop `daemons` in STOP_ORDER, and wait until they have exited.

    A daemon that has not exited within its timeout is killed, which loses no data.
    """
    daemons = list(daemons)
    for roles in STOP_ORDER:
        directories = [
            home.get_home_directory() / daemon.name for daemon in daemons if daemon.role in roles
        ]
        _send_signals(directories, signal.SIGTERM, signal.SIGCONT)
        if not _wait_for_exit(
            directories,
            NAMENODE_STOP_TIMEOUT_SECONDS if "namenode" in roles else STOP_TIMEOUT_SECONDS,
        ):
            _send_signals(directories, signal.SIGKILL)
            if not _wait_for_exit(directories, STOP_TIMEOUT_SECONDS):
                raise HowdahError(
                    f"The {roles[0]} has not exited {STOP_TIMEOUT_SECONDS} s after SIGKILL. "
                    "Check the disk."
                )


def check_same_host(daemons: list[DaemonInfo]) -> None:
    """Raise if one of `daemons` runs on another host that shares the home directory over NFS."""
    for daemon in daemons:
        if daemon.pid and daemon.host != get_hostname() and not _is_local_process(daemon):
            raise HowdahError(
                f"The local cluster in {home.get_home_directory()} is running on {daemon.host}. "
                "Run `howdah stop` there, or set HOWDAH_HOME to a directory on a local disk."
            )


def was_code_replaced(daemon: DaemonInfo) -> bool:
    """Return whether `daemon` runs from this installation, and started before it was installed."""
    import psutil  # Needed only after an upgrade.

    lock_path = home.get_home_directory() / daemon.name / lock_file.LOCK_NAME
    try:
        interpreter = psutil.Process(daemon.pid).cmdline()[0]
    except (psutil.Error, IndexError):  # It has just exited.
        return False
    is_same_installation = os.path.dirname(interpreter) == os.path.dirname(sys.executable)
    return is_same_installation and os.path.getctime(__file__) > lock_path.stat().st_mtime


def _is_local_process(daemon: DaemonInfo) -> bool:
    import psutil  # Needed only if the host name has changed, as a laptop's can.

    try:
        return DAEMON_MODULE in psutil.Process(daemon.pid).cmdline()
    except psutil.Error:
        return False


def _spawn_daemon(name: str, slots: int) -> subprocess.Popen[bytes]:
    """Start daemon `name` in a new session, with its output redirected to its .out file."""
    role, log_path = lock_file.get_role(name), home.get_log_path(name)
    # -P: a file called grpc.py or random.py in the working directory must not be imported.
    command = [
        sys.executable,
        "-P",
        "-m",
        DAEMON_MODULE,
        role,
        "--name",
        name,
        "--log",
        str(log_path),
    ]
    # The site files may name a cluster, when it was a command's options that chose this one.
    command += ["-Dfs.defaultFS=hdfs://localhost", "-Dhowdah.credentials="]
    if role == "tasktracker" and slots:
        command.append(f"-Dhowdah.tasktracker.slots={slots}")
    with open(log_path.with_suffix(".out"), "wb") as output:
        return subprocess.Popen(
            command,
            cwd="/",
            env=_build_environment(),
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )


def _build_environment() -> dict[str, str]:
    """Return a daemon's environment, which omits most of the caller's variables."""
    environment = {name: os.environ[name] for name in INHERITED_VARIABLES if name in os.environ}
    environment["HOWDAH_HOME"] = str(home.get_home_directory())
    environment["PATH"] = f"/usr/local/bin:{os.defpath}"
    for name in ("HADOOP_CONF_DIR", "XDG_CACHE_HOME"):
        if directory := os.environ.get(name):
            environment[name] = os.path.abspath(directory)
    installation = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
    if installation in map(os.path.abspath, os.environ.get("PYTHONPATH", "/").split(":")):
        environment["PYTHONPATH"] = installation  # As after `pip install --target`.
    return environment


def _read_failure_reason(name: str) -> str:
    """Return why daemon `name` did not start, from the tail of its output."""
    log_path = home.get_log_path(name)
    with contextlib.suppress(FileNotFoundError):
        if output_tail := log_path.with_suffix(".out").read_bytes()[-OUTPUT_TAIL_BYTES:].strip():
            return output_tail.decode(errors="replace")
    if is_disk_full(log_path.parent):  # The daemon could not write its error message either.
        return (
            f"No space left on the disk of {home.get_home_directory()}. "
            "Free some space and try again."
        )
    return f"it wrote no error message. See {log_path}."


def _send_signals(directories: list[Path], *signal_numbers: int) -> None:
    """Send `signal_numbers` to the daemon that has locked each of `directories`."""
    for directory in directories:
        while (daemon := lock_file.read_daemon_info(directory)) and not daemon.pid:
            time.sleep(POLL_SECONDS)
        if daemon:
            with contextlib.suppress(ProcessLookupError):
                for signal_number in signal_numbers:
                    os.kill(daemon.pid, signal_number)


def _wait_for_exit(directories: list[Path], timeout_seconds: float) -> bool:
    """Return whether all `directories` are unlocked within `timeout_seconds`."""
    deadline = time.monotonic() + timeout_seconds
    while any(map(lock_file.read_daemon_info, directories)):
        if time.monotonic() > deadline:
            return False
        time.sleep(POLL_SECONDS)
    return True
