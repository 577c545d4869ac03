"""`howdah worker`: a DataNode and a TaskTracker, which start and stop together."""

import argparse
import os
import signal
import subprocess
import sys

from .daemon import STOP_SIGNALS
from .processes import DAEMON_MODULE


def main(argv: list[str]) -> int:
    """Run both daemons with the options in `argv`. When either exits, stop the other."""
    daemon_args = parse_arguments(argv)
    command = [sys.executable, "-P", "-m", DAEMON_MODULE]
    children: list[subprocess.Popen[bytes]] = []

    def stop_children(*_: object) -> None:
        for child in children:
            child.terminate()

    children += (
        subprocess.Popen([*command, role, *daemon_args]) for role in ("datanode", "tasktracker")
    )
    for signal_number in STOP_SIGNALS:
        signal.signal(signal_number, stop_children)
    # The service manager monitors only this process, so it must exit if either daemon does.
    exited_pid, status = os.wait()
    other = next(child for child in children if child.pid != exited_pid)
    other.terminate()
    return int(bool(other.wait() or status))


def parse_arguments(argv: list[str]) -> list[str]:
    """Validate `argv`, and return it as the options of both daemons."""
    parser = argparse.ArgumentParser(
        prog="howdah worker",
        description="Run a DataNode and a TaskTracker, for the cluster that HADOOP_CONF_DIR names.",
        epilog="example: HADOOP_CONF_DIR=/etc/howdah howdah worker --pool /data -D howdah.rack=a",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("--pool", metavar="DIR", help="keep data in the first free numbered directories in DIR")
    add("--listen", metavar="HOST", help="address to bind (default: every interface)")
    add("--advertise", metavar="HOST", help="this machine, as others should connect to it")
    add("-D", action="append", metavar="NAME=VALUE", help="set a property")
    parser.parse_args(argv)
    return argv


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
