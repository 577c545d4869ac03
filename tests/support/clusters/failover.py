"""A cluster with failover on loopback: two NameNodes, two JobTrackers, workers and etcd."""

import signal
from contextlib import ExitStack

from howdah.client.connection import Connection
from howdah.common.cluster.discovery import find_cluster
from howdah.common.conf import keys
from howdah.common.conf.properties import Properties
from howdah.common.rpc import channel as rpc
from howdah.common.rpc.failover_channel import read_probe, start_probe
from howdah.protos.generated.failover_pb2 import MasterState

from .etcd import EtcdCluster
from .local import wait_until
from .remote import RemoteCluster, find_free_ports

MASTER_NAMES = {"namenode": ("nn1", "nn2"), "jobtracker": ("jt1", "jt2")}
LAUNCHERS = {
    "namenode": "hdfs",
    "jobtracker": "mapred",
    "datanode": "hdfs",
    "tasktracker": "mapred",
}


class FailoverCluster(RemoteCluster):
    """Entering it starts etcd and writes the configuration; `start_all` starts the daemons.

    The daemons are named nn1, nn2, jt1, jt2, datanode-N and tasktracker-N. Each keeps its address
    and its directory when it is started again. `properties` are added to the configuration.
    """

    def __init__(self, directory, worker_count=1, etcd_member_count=1, properties=None):
        super().__init__(directory)
        self.etcd = EtcdCluster(directory / "etcd", etcd_member_count)
        self.roles = {name: role for role, names in MASTER_NAMES.items() for name in names}
        for number in range(1, worker_count + 1):
            self.roles |= {f"{role}-{number}": role for role in ("datanode", "tasktracker")}
        ports = find_free_ports(len(self.roles))
        self.addresses = {
            name: f"127.0.0.1:{port}" for name, port in zip(self.roles, ports, strict=True)
        }
        self.properties = {keys.FAILOVER_LEASE_SECONDS: 5} | (properties or {})
        self._exit_stack = ExitStack()

    def __enter__(self):
        self._exit_stack.enter_context(self.etcd)
        try:
            self.configure_masters(*MASTER_NAMES.values(), "--etcd", self.etcd.endpoints)
        except BaseException:
            self._exit_stack.close()
            raise
        return self

    def __exit__(self, *_):
        with self._exit_stack:
            for process in self.processes.values():
                process.kill()
            super().__exit__()

    def configure_masters(self, namenodes, jobtrackers, *options):
        """Run `howdah init` for the masters named in `namenodes` and `jobtrackers`."""
        self.write_configuration(
            *("--namenode", ",".join(self.addresses[name] for name in namenodes)),
            *("--jobtracker", ",".join(self.addresses[name] for name in jobtrackers)),
            *(f"-D{name}={value}" for name, value in self.properties.items()),
            *options,
        )

    def load_properties(self):
        properties = Properties()
        properties.load_file(str(self.configuration / "core-site.xml"))
        properties[keys.CREDENTIALS] = str(self.configuration / "credentials.pem")
        return properties

    def connect(self):
        """Return a `Connection` of this process to the cluster."""
        return Connection(self.load_properties())

    def get_data_directory(self, name):
        return self.directory / name / "data"

    def start_daemons(self, *names):
        """Start the daemons `names`. This does not wait for them to serve."""
        for name in names:
            role = self.roles[name]
            options = "--listen", self.addresses[name], "--dir", self.get_data_directory(name)
            self.start_daemon(name, LAUNCHERS[role], role, *options)

    def start_all(self):
        """Start every daemon, and wait for both standbys and all workers."""
        self.start_daemons(*self.roles)
        for role in MASTER_NAMES:
            self.wait_for_standby(role)
        wait_until(lambda: self.has_workers(list(self.roles.values()).count("datanode")))

    def stop_daemon(self, name, signal_number=signal.SIGKILL):
        self.processes[name].send_signal(signal_number)
        self.processes[name].wait(60)

    def suspend_daemon(self, name):
        self.processes[name].send_signal(signal.SIGSTOP)

    def resume_daemon(self, name):
        self.processes[name].send_signal(signal.SIGCONT)

    def get_master_state(self, name):
        """Return the `MasterState` of the master `name`, or None if it does not answer."""
        cluster = find_cluster(self.load_properties())
        with rpc.open_channel(cluster, self.addresses[name]) as channel:
            return read_probe(start_probe(channel))

    def find_master(self, role, expected_role):
        """Return the name of a healthy master of `role` in `expected_role`, or None."""
        for name in MASTER_NAMES[role]:
            state = self.get_master_state(name)
            if state and state.role == expected_role and not state.problem:
                return name
        return None

    def wait_for_active(self, role):
        """Return the name of the active master of `role`, once there is one."""
        return wait_until(lambda: self.find_master(role, MasterState.ACTIVE))

    def wait_for_standby(self, role):
        """Return the name of the standby of `role`, once the active master knows of it."""

        def find_standby():
            active = self.wait_for_active(role)
            state = self.get_master_state(active)
            if state and state.peer.role == MasterState.STANDBY and not state.peer.problem:
                return next(name for name in MASTER_NAMES[role] if name != active)
            return None

        return wait_until(find_standby)
