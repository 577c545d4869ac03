"""A cluster with failover in which each daemon has a host of its own, in a virtual network."""

import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import grpc

from harness import build_environment
from howdah.common.cluster.discovery import JOBTRACKER_PORT, NAMENODE_PORT, find_configured_cluster
from howdah.common.rpc.channel import open_channel
from howdah.protos.generated.failover_pb2 import MasterState, MasterStateRequest
from howdah.protos.generated.failover_pb2_grpc import FailoverStub
from virtual_network import VirtualNetwork

MASTERS = {role: (f"{role}-1", f"{role}-2") for role in ("namenode", "jobtracker")}
ETCD_MEMBERS = ("etcd-1", "etcd-2", "etcd-3")
WORKERS = ("worker-1", "worker-2", "worker-3")
HOSTS = (*ETCD_MEMBERS, *MASTERS["namenode"], *MASTERS["jobtracker"], *WORKERS)
MASTER_PORTS = {"namenode": NAMENODE_PORT, "jobtracker": JOBTRACKER_PORT}
TOOL_CACHE = Path(os.environ.get("HOWDAH_TEST_CACHE", Path.home() / ".cache/howdah-tests"))
POLL_INTERVAL_SECONDS = 0.05
WAIT_TIMEOUT_SECONDS = 60
# Small, so that masters often write checkpoints, compact the log and start from a checkpoint.
CHECKPOINT_BYTES = 64 << 10


def get_role(host):
    return host.partition("-")[0]


class FailoverCluster:
    """Runs the daemons of HOSTS in `directory`, and makes this process their client."""

    def __init__(self, directory):
        self.directory, self.network = directory, VirtualNetwork(HOSTS)
        self._configuration = directory / "configuration"
        self._processes, self._channels = {}, {}

    def __enter__(self):
        environment = build_environment(self.directory / "client")
        environment["PATH"] += f":{TOOL_CACHE}/kubernetes/bin"
        if not shutil.which("etcd", path=environment["PATH"]):
            sys.exit("etcd is not installed. .ci/install-tools installs it.")
        os.environ.clear()
        os.environ.update(environment, HADOOP_CONF_DIR=str(self._configuration))
        argv = ["howdah", "init", self._configuration]
        etcd_urls = (f"https://{self.network.addresses[host]}" for host in ETCD_MEMBERS)
        argv += ["--etcd", ",".join(etcd_urls)]
        argv += ["-D", f"howdah.failover.checkpoint.bytes={CHECKPOINT_BYTES}"]
        for role, hosts in MASTERS.items():
            argv += [f"--{role}", ",".join(map(self.get_address, hosts))]
        subprocess.run(argv, check=True, stdout=subprocess.DEVNULL)
        for host in HOSTS:
            self.start_daemon(host)
        return self

    def __exit__(self, *_):
        for host in list(self._processes):
            self.stop_daemon(host, signal.SIGKILL)

    def get_address(self, master):
        return f"{self.network.addresses[master]}:{MASTER_PORTS[get_role(master)]}"

    def start_daemon(self, host):
        argv = [*self.network.build_host_prefix(host), *self._build_argv(host)]
        with open(self.directory / f"{host}.log", "ab") as log:
            self._processes[host] = subprocess.Popen(argv, stdout=log, stderr=log, process_group=0)

    def signal_daemon(self, host, signal_number):
        os.killpg(self._processes[host].pid, signal_number)

    def stop_daemon(self, host, signal_number):
        """Send `signal_number` to the daemon on `host`, and wait for it to exit."""
        if self._processes[host].poll() is None:
            self.signal_daemon(host, signal_number)
        self._processes.pop(host).wait(WAIT_TIMEOUT_SECONDS)

    def erase_directory(self, host):
        shutil.rmtree(self.directory / host)

    def open_master_channel(self, master):
        """Return a channel to `master` alone, whether or not it is active."""
        return open_channel(find_configured_cluster(), self.get_address(master))

    def get_master_state(self, master):
        """Return the MasterState of `master`, which is INITIALIZING if it does not answer."""
        if master not in self._channels:
            self._channels[master] = self.open_master_channel(master)
        try:
            return FailoverStub(self._channels[master]).GetMasterState(MasterStateRequest(), 1)
        except grpc.RpcError as error:
            self._channels.pop(master).close()  # A new channel has no reconnection backoff.
            return MasterState(problem=error.details())

    def wait_for_pair(self, role):
        """Return the active and the standby host of `role`, once the standby can take over."""

        def find_pair():
            states = {host: self.get_master_state(host) for host in MASTERS[role]}
            hosts = {state.role: host for host, state in states.items() if not state.problem}
            pair = hosts.get(MasterState.ACTIVE), hosts.get(MasterState.STANDBY)
            return all(pair) and states[pair[0]].peer.role == MasterState.STANDBY and pair

        return self.wait_until(find_pair, f"an active and a standby {role}")

    def wait_until_active(self, master):
        self.wait_until(
            lambda: self.get_master_state(master).role == MasterState.ACTIVE,
            f"{master} to become active",
        )

    def wait_until(self, condition, description):
        """Return the first true value of `condition`. Fail if a daemon exits unexpectedly."""
        deadline = time.monotonic() + WAIT_TIMEOUT_SECONDS
        while True:
            for host, process in self._processes.items():
                assert process.poll() is None, f"{host} exited with status {process.returncode}"
            if value := condition():
                return value
            assert time.monotonic() < deadline, f"Timed out waiting for {description}"
            time.sleep(POLL_INTERVAL_SECONDS)

    def _build_argv(self, host):
        role, data_directory = get_role(host), self.directory / host
        if role == "etcd":
            script = self._configuration / f"etcd/member-{ETCD_MEMBERS.index(host) + 1}.sh"
            return ["sh", script, data_directory]
        if role == "worker":
            return ["howdah", "worker", "--pool", data_directory, "-Dhowdah.tasktracker.slots=1"]
        program = "hdfs" if role == "namenode" else "mapred"
        return [program, role, "--dir", data_directory, "--listen", self.get_address(host)]
