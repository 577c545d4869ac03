"""Runs one daemon in this process: python -m howdah.deploy.daemon ROLE [OPTIONS]."""

import argparse
import contextlib
import importlib
import logging
import logging.handlers
import os
import resource
import select
import signal
import sys
import threading
import time
import traceback
from pathlib import Path

from .. import __version__
from ..client.cli.generic_options import build_generic_properties
from ..common.cluster import home, lock_file
from ..common.cluster.discovery import Cluster, find_cluster, get_hostname
from ..common.daemon import DaemonContext
from ..common.errors import HowdahError, format_error
from .addressing import (
    WORKER_PORTS,
    check_failover_settings,
    choose_addresses,
    lock_daemon_directory,
)

MAX_LOG_BYTES, LOG_BACKUP_COUNT = 10 << 20, 2
MAX_OPEN_FILES = 65536
MACOS_MAX_OPEN_FILES = 10240
STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)
PATH_CHECK_SECONDS = 5
CONNECT_RETRY_SECONDS = 5
FORMAT_MESSAGE = """\
Nothing was formatted, and nothing needs to be: a NameNode creates its directory at first start.
To start again empty, stop the cluster and delete its data, which `howdah doctor` locates."""

log = logging.getLogger("howdah.daemon")


def main(argv: list[str]) -> int:
    """Run the daemon that `argv` describes, and return the process's exit status."""
    options = parse_arguments(argv)
    if options.format is not None:
        print(FORMAT_MESSAGE, file=sys.stderr)
        return 0
    try:
        run_daemon(options)
    except (HowdahError, OSError) as error:
        if options.log:
            log.error("%s", format_error(error))
        print(format_error(error), file=sys.stderr)
        return 1
    except Exception:
        log.exception("The %s crashed", options.role)
        if options.log:
            traceback.print_exc()
        return 1
    return 0


def parse_arguments(argv: list[str]) -> argparse.Namespace:
    """Parse a daemon's command line. The first element of `argv` is the role."""
    launchers = {"jobtracker": "mapred", "tasktracker": "mapred", "web": "howdah"}
    role = argv[0] if argv else "ROLE"
    parser = argparse.ArgumentParser(
        prog=f"{launchers.get(role, 'hdfs')} {role}",
        description="Run a daemon in the foreground, for the cluster that HADOOP_CONF_DIR names.",
        epilog="example: HADOOP_CONF_DIR=/etc/howdah %(prog)s --dir /data/howdah",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("role", choices=lock_file.ROLES, help=argparse.SUPPRESS)
    add("--dir", type=Path, help="directory for its data (default: under HOWDAH_HOME)")
    add(
        "--pool",
        type=Path,
        metavar="DIR",
        help="use the first numbered directory in DIR that is free",
    )
    add(
        "--name", help="its name in the cluster (default: generated once, and stored with its data)"
    )
    add(
        "--listen",
        metavar="HOST[:PORT]",
        help="address to bind (default: every interface); it tells two masters apart",
    )
    add(
        "--advertise",
        metavar="HOST[:PORT]",
        help="its address, as others should connect to it",
    )
    add("--log", type=Path, metavar="FILE", help="log to this file, rotated, instead of stderr")
    add(
        "-D", dest="definitions", action="append", default=[], metavar="NAME=VALUE", help="property"
    )
    add("-format", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    return parser.parse_args(argv)


def run_daemon(options: argparse.Namespace) -> None:
    """Lock the data directory, and run `serve_until_stopped` of `options.role`."""
    stopping = threading.Event()
    watched_paths: list[Path] = []
    watch_for_stop(stopping, watched_paths)
    start_logging(options.log)
    raise_file_limit()
    properties = build_generic_properties(("-D", setting) for setting in options.definitions)
    cluster = find_cluster(properties)
    check_failover_settings(options.role, cluster, properties)
    name, directory, lock = lock_daemon_directory(options, cluster)
    watched_paths.append(directory / lock_file.LOCK_NAME)
    daemon_info = lock_file.DaemonInfo(options.role, name, os.getpid(), get_hostname(), __version__)
    lock_file.write_daemon_info(lock, daemon_info)
    listen, address = choose_addresses(options, name, cluster, stopping)

    def mark_ready() -> None:
        display_address = cluster.web_url if options.role == "web" else address
        if cluster.is_local:  # It has no operator, so it exits when Howdah is uninstalled.
            watched_paths.append(Path(sys.executable))
            watched_paths.extend([] if options.role == "web" else [home.get_socket_path(name)])
        lock_file.write_daemon_info(lock, daemon_info._replace(address=display_address, ready=True))
        log.info(
            "%s (Howdah %s) serves at %s, from %s", name, __version__, display_address, directory
        )

    if options.role in WORKER_PORTS and not cluster.is_local:
        threading.Thread(
            target=log_master_connection_errors, args=(options.role, cluster), daemon=True
        ).start()
    if not stopping.is_set():
        role_module = importlib.import_module(f"..{options.role}.main", __package__)
        role_module.serve_until_stopped(
            DaemonContext(
                name, directory, listen, address, cluster, properties, mark_ready, stopping
            )
        )
    log.info("%s has stopped", name)


def log_master_connection_errors(role: str, cluster: Cluster) -> None:
    """Log each new reason why a worker of `role` cannot reach its master, until it can."""
    from ..client.master_client import MasterClient

    master = MasterClient(
        cluster, "NameNode" if role == "datanode" else "JobTracker", auto_start=False
    )
    last_cause = ""
    with master.channel:
        while True:
            try:
                return master.check_serving()
            except HowdahError as error:
                if str(error) != last_cause:
                    log.warning("%s Still trying.", last_cause := str(error))
                time.sleep(CONNECT_RETRY_SECONDS)


def watch_for_stop(stopping: threading.Event, watched_paths: list[Path]) -> None:
    """Set `stopping` on SIGTERM or SIGINT, or when one of `watched_paths` is removed.

    Clients cannot find a daemon without those files. The caller may append to the list later.

    A Python signal handler would run only when the main thread wakes, which an idle event loop
    never does. The wake-up pipe is written whichever thread receives the signal.
    """
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    signal.set_wakeup_fd(writer)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])  # The first command's mask is inherited.
    for signal_number in STOP_SIGNALS:
        signal.signal(signal_number, lambda *_: None)

    def wait_for_stop() -> None:
        while not stopping.is_set():
            if select.select([reader], [], [], PATH_CHECK_SECONDS)[0]:
                if os.read(reader, 1)[0] in STOP_SIGNALS:
                    stopping.set()
            elif missing_paths := [path for path in watched_paths if not os.path.exists(path)]:
                log.warning("Stopping because %s was removed", missing_paths[0])
                stopping.set()

    threading.Thread(target=wait_for_stop, name="stop-watcher", daemon=True).start()


def start_logging(path: Path | None) -> None:
    """Log to the rotated file `path`, or to stderr if it is None."""
    handler: logging.Handler = logging.StreamHandler()
    if path:
        handler = logging.handlers.RotatingFileHandler(
            path, "a", MAX_LOG_BYTES, LOG_BACKUP_COUNT, encoding="utf-8", errors="backslashreplace"
        )
    log_format = "%(asctime)s %(levelname)s %(name)s: %(message)s"
    logging.basicConfig(level=logging.INFO, format=log_format, handlers=[handler])
    logging.raiseExceptions = False  # A full disk must not flood stderr too.


def raise_file_limit() -> None:
    """Raise the soft limit on open files, as far as the hard limit allows."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    limit = MACOS_MAX_OPEN_FILES if sys.platform == "darwin" else MAX_OPEN_FILES
    limit = limit if hard == resource.RLIM_INFINITY else min(limit, hard)
    if 0 <= soft < limit:
        with contextlib.suppress(ValueError):  # The kernel may have a lower limit of its own.
            resource.setrlimit(resource.RLIMIT_NOFILE, (limit, hard))


if __name__ == "__main__":
    # A thread that a failed daemon left behind must not keep the process, and its lock, alive.
    os._exit(main(sys.argv[1:]))
