"""A cluster as on plain hosts: `howdah init`, and daemons in the foreground."""

import json
import os
import socket
import subprocess
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

from .local import LocalCluster

# The directory into which .ci/install-tools installs.
TOOL_CACHE = Path(os.environ.get("HOWDAH_TEST_CACHE", Path.home() / ".cache/howdah-tests"))


def find_free_ports(count):
    with ExitStack() as stack:
        servers = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [server.getsockname()[1] for server in servers]


class RemoteCluster(LocalCluster):
    """Runs commands with HADOOP_CONF_DIR set, after `prefix`, which may select another host."""

    def __init__(self, directory, prefix=()):
        super().__init__(directory / "client-home")
        self.directory, self.prefix = directory, prefix
        self.configuration = directory / "configuration"
        self.env["HADOOP_CONF_DIR"] = str(self.configuration)
        self.processes = {}

    def __exit__(self, *_):
        for process in self.processes.values():
            process.terminate()
        for name, process in self.processes.items():
            process.wait(60)
            print(f"--- {name}\n{self.read_log(name)[-5000:]}")  # Shown if the test failed.

    def write_configuration(self, *options):
        self.run("howdah", "init", self.configuration, *options)

    def run(self, *args, **options):
        return super().run(*self.prefix, *args, **options)

    def spawn(self, *args, **options):
        return super().spawn(*self.prefix, *args, **options)

    def start_daemon(self, name, *args):
        """Start a daemon with a HOWDAH_HOME of its own."""
        with open(self.directory / f"{name}.log", "ab") as log:
            env = self.env | {"HOWDAH_HOME": str(self.directory / name)}
            self.processes[name] = subprocess.Popen(map(str, args), env=env, stderr=log)

    def read_log(self, name):
        return (self.directory / f"{name}.log").read_text()

    def has_workers(self, count):
        status = self.run("howdah", "status", "--json", check=False)
        daemons = json.loads(status.stdout)["daemons"] if status.returncode == 0 else []
        roles = Counter(daemon["role"] for daemon in daemons)
        return roles["datanode"] == roles["tasktracker"] == count
