"""A storage cluster with an admin client and the `hdfs` command."""

from howdah.client.admin import AdminClient
from howdah.client.connection import Connection
from howdah.protos.generated.namenode_pb2 import DataNodeReport

from .local import LocalCluster, wait_until
from .storage import StorageCluster

SHORT_TIMEOUTS = ("howdah.namenode.grace.seconds=2", "howdah.namenode.snapshot.seconds=1")


class AdministeredCluster(StorageCluster):
    """A `StorageCluster` with a file system, `files`, and an admin client, `admin`."""

    def __init__(self, home):
        super().__init__(home)
        self.files = self.create_client()
        connection = Connection(auto_start=False)
        connection.files = self.files
        self.admin = AdminClient(connection)

    def start_with(self, datanodes, settings=SHORT_TIMEOUTS):
        self.start("namenode", *(f"datanode-{n + 1}" for n in range(datanodes)), settings=settings)
        return self

    def run_hdfs(self, *args, **options):
        """Run `hdfs` with `args` in a task's environment, where it restarts no killed daemon."""
        task_env = {"mapreduce_task_attempt_id": "attempt_1_0001_m_000000_0"}
        process = LocalCluster(self.home).run("hdfs", *args, env=task_env, **options)
        process.stdout, process.stderr = process.stdout.decode(), process.stderr.decode()
        return process

    def get_replica_nodes(self, path):
        """Return, for each block of `path`, the nodes that have a replica on disk."""
        blocks = self.files.blocks(path).blocks
        return [
            [replica_path.parent.parent.name for replica_path in self.find_replica_files(block)]
            for block in blocks
        ]

    def count_replicas(self):
        return sum(not path.suffix for path in self.list_files("blocks"))

    def wait_for_state(self, name, state):
        def has_state():
            states = {
                node.location.node: node.state for node in self.admin.get_storage_report().nodes
            }
            return states[name] == DataNodeReport.State.Value(state)

        wait_until(has_state)
