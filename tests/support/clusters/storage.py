"""A NameNode and DataNodes that run as child processes, with no supervisor."""

import os
import random
import subprocess
import sys
from pathlib import Path
from unittest import mock

from howdah.client.fs.hdfs.filesystem import DistributedFileSystem
from howdah.common.cluster import lock_file
from howdah.common.cluster.discovery import get_local_cluster
from howdah.common.conf.properties import Properties, get_current_user
from howdah.protos.generated.namenode_pb2 import DescribeRequest

from . import faulty_disk
from .local import LocalCluster, wait_until

MIB = 1 << 20


def random_bytes(length, seed=0):
    return random.Random(seed).randbytes(length)


def write_file(files, path, content, **options):
    with files.create(path, **options) as writer:
        writer.write(content)


def read_file(files, path):
    with files.open(path) as reader:
        return reader.read()


def flip_byte(path, offset):
    """Invert the lowest bit of the byte at `offset` in the file `path`."""
    with open(path, "r+b") as file:
        original = os.pread(file.fileno(), 1, offset)
        os.pwrite(file.fileno(), bytes([original[0] ^ 1]), offset)


class StorageCluster:
    """Starts and kills daemons by name in `home`. A killed daemon stays down."""

    def __init__(self, home):
        self.home = home
        self.processes = {}
        self._env = LocalCluster(home).env
        self._clients = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for client in self._clients:
            client.close()
        self.kill(*self.processes)

    def start_all(self, datanodes):
        self.start("namenode", *(f"datanode-{n + 1}" for n in range(datanodes)))
        return self

    def start(self, *names, settings=()):
        """Start the daemons `names` with the properties `settings`, and wait for readiness."""
        for name in names:
            self.spawn(name, settings)
        for name in names:
            wait_until(lambda name=name: self._is_ready(name))

    def spawn(self, name, settings=(), **options):
        """Start the daemon `name` without waiting. `options` go to `subprocess.Popen`."""
        args = [name.partition("-")[0], "--name", name, *(f"-D{setting}" for setting in settings)]
        command = [
            sys.executable,
            "-P",
            faulty_disk.__file__,
            self.get_fault_directory(name),
            *args,
        ]
        self.processes[name] = subprocess.Popen(command, env=self._env, **options)
        return self.processes[name]

    def _is_ready(self, name):
        assert self.processes[name].poll() is None, f"{name} has exited"
        info = lock_file.read_daemon_info(self.home / name)
        return info and info.ready

    def kill(self, *names):
        for name in names:
            self.processes[name].kill()
        for name in names:
            self.processes[name].wait()

    def get_fault_directory(self, name):
        """Return the directory that controls the disk faults of the daemon `name`."""
        directory = self.home.with_name(f"{self.home.name}-faults") / name
        directory.mkdir(parents=True, exist_ok=True)
        return directory

    def create_client(self, *, local=True, **settings):
        """Return a file system with 1 MiB blocks. Unless `local`, it reads over the network."""
        properties = Properties({"dfs.blocksize": "1m", **settings})
        with mock.patch.dict(os.environ, HOWDAH_HOME=str(self.home)):
            cluster = get_local_cluster()
        with mock.patch("socket.gethostname", return_value=os.uname()[1] if local else "far"):
            self._clients.append(
                DistributedFileSystem(cluster, properties, get_current_user(), auto_start=False)
            )
        return self._clients[-1]

    def get_storage_report(self):
        files = self._clients[0] if self._clients else self.create_client()
        return files.master.call_rpc(lambda: files.stub.Describe(DescribeRequest(user=files.user)))

    def find_replica_files(self, block):
        """Return the replica files of `block` on disk, regardless of the blocks map."""
        return sorted(self.home.glob(f"datanode-*/blocks/{block.id.hex()}"))

    def list_files(self, directory):
        return list(self.home.glob(f"datanode-*/{directory}/*"))


def get_replica_path(replica, block):
    return Path(replica.directory, "blocks", block.id.hex())
