"""Detects, from DataNode registrations, that the NameNode's own state is lost or outdated."""

import time
from collections.abc import Collection

from ..common.errors import HowdahError, UnreachableError
from ..common.storage.database import Database
from ..protos.generated.datanode_protocol_pb2 import DataNodeRegistration
from .namespace import cluster_state, epochs
from .namespace.database import Transaction, is_empty

RESTORE_HINT = (
    "If the NameNode's directory was lost, run: hdfs dfsadmin -restore. To start empty instead, "
    "stop those DataNodes and rename their directories; then restart the NameNode."
)
FAILOVER_HINT = "If the other NameNode still has its directory, start it. "
RECONNECT_SECONDS = 1.5  # A running DataNode calls a new NameNode within this time.


class RegistrationTable:
    """The latest registration of each DataNode since the start, including the rejected ones.

    A registration carries the node's cluster id, checkpoint serial and epoch, which reveal faults:

    - The NameNode is wiped if it has no data, and a foreign node (one of another cluster) calls.
    - The namespace is an old backup if a node has a checkpoint that it did not produce, or has
      seen a higher epoch.
    """

    def __init__(
        self, database: Database, member_nodes: Collection[str], has_failover: bool
    ) -> None:
        """`member_nodes` is a live view of the nodes that belong to this cluster."""
        self._database = database
        self._member_nodes = member_nodes
        self._registrations: dict[str, DataNodeRegistration] = {}
        self._has_failover = has_failover
        self._was_empty_at_foreign_registration = False
        # While set, the namespace is new, and serves no client before this time.
        self._confirmation_time: float | None = None
        with database.read_transaction() as db:
            self.cluster_id = cluster_state.read_state(db).cluster_id

    def become_active(self) -> None:
        """Judge the registrations that arrived on the standby against the whole log."""
        with self._database.read_transaction() as db:
            file_count = cluster_state.read_state(db).file_count
            if self._has_failover and is_empty(db) and not cluster_state.load_datanodes(db):
                self._confirmation_time = time.monotonic() + RECONNECT_SECONDS
        self._was_empty_at_foreign_registration = not (file_count and self._member_nodes)
        self._registrations = {
            name: registration
            for name, registration in self._registrations.items()
            if name in self._member_nodes or self._is_foreign(registration)
        }

    def record_registration(self, registration: DataNodeRegistration) -> bool:
        """Store a copy of `registration`, and return whether its node may join this cluster.

        A foreign node with no data to protect is moved to this cluster.
        """
        location = registration.location
        for foreign in self.list_foreign_registrations():
            other = foreign.location
            is_same_directory = (other.host, other.directory) == (location.host, location.directory)
            if is_same_directory and other.node != location.node:
                del self._registrations[other.node]  # Its directory was replaced.
        stored = DataNodeRegistration()
        stored.CopyFrom(registration)
        if self._is_foreign(stored):
            with self._database.read_transaction() as db:
                state = cluster_state.read_state(db)
            if stored.is_empty and state.checkpoint_serial and not self.is_wiped:
                stored.cluster_id, stored.highest_epoch = self.cluster_id, 0
            elif not self.list_foreign_registrations():
                has_data = state.file_count and self._member_nodes
                self._was_empty_at_foreign_registration = not has_data
        self._registrations[location.node] = stored
        return not self._is_foreign(stored)

    def get_registration(self, name: str) -> DataNodeRegistration | None:
        return self._registrations.get(name)

    def remove_registration(self, name: str) -> None:
        self._registrations.pop(name, None)

    def list_foreign_registrations(self) -> list[DataNodeRegistration]:
        """Return the registrations with another cluster's id, sorted by node name."""
        foreign = filter(self._is_foreign, self._registrations.values())
        return sorted(foreign, key=lambda registration: registration.location.node)

    def list_foreign_nodes(self) -> list[str]:
        return [registration.location.node for registration in self.list_foreign_registrations()]

    @property
    def is_wiped(self) -> bool:
        """Whether DataNodes of another cluster found this NameNode without data of its own."""
        return self._was_empty_at_foreign_registration and bool(self.list_foreign_nodes())

    def check_not_wiped(self) -> None:
        """Raise if the NameNode has lost its directory, so that it does not appear empty."""
        if self.is_wiped:
            raise HowdahError(
                f"The NameNode is new, but {', '.join(self.list_foreign_nodes()[:5])} hold(s) the "
                f"blocks of an earlier cluster. Nothing was deleted. "
                f"{FAILOVER_HINT if self._has_failover else ''}{RESTORE_HINT}"
            )
        if self._confirmation_time is not None:
            # etcd may have been wiped while the NameNode with the namespace is down.
            if not self._member_nodes or time.monotonic() < self._confirmation_time:
                raise UnreachableError(
                    "Its namespace is new, and it waits for a DataNode to confirm that the cluster "
                    f"is new too. {FAILOVER_HINT}Otherwise start a DataNode."
                )
            self._confirmation_time = None

    def get_checkpoint_serial(self, name: str) -> int:
        return self._registrations[name].checkpoint_serial

    def set_checkpoint_serial(self, name: str, serial: int) -> None:
        self._registrations[name].checkpoint_serial = serial

    def get_newest_checkpoint_serial(self) -> int:
        return max((each.checkpoint_serial for each in self._registrations.values()), default=0)

    def get_highest_epoch(self, cluster_id: str) -> int:
        """Return the highest epoch that a node of `cluster_id` has reported."""
        members = (each for each in self._registrations.values() if each.cluster_id == cluster_id)
        return max((each.highest_epoch for each in members), default=0)

    def list_member_nodes(self) -> list[str]:
        return [name for name, each in self._registrations.items() if not self._is_foreign(each)]

    def describe_outdated_state(self, db: Transaction, name: str) -> str:
        """Return how the node `name` proves this namespace an old backup, or "" if it does not."""
        if (registration := self._registrations.get(name)) is None:
            return ""
        if cluster_state.is_unknown_serial(db, registration.checkpoint_serial):
            return (
                f"{name} has a newer checkpoint, which would be overwritten. Nothing was changed. "
                "To use that checkpoint, run: hdfs dfsadmin -restore. To discard it, run: hdfs "
                "dfsadmin -safemode forceExit"
            )
        if registration.highest_epoch > (epoch := epochs.read_namenode_epoch(db)):
            return (
                f"{name} has served a NameNode with epoch {registration.highest_epoch}, and this "
                f"one has epoch {epoch}. Start that NameNode. To discard its changes instead, run: "
                "hdfs dfsadmin -safemode forceExit"
            )
        return ""

    def find_newer_checkpoints(self, db: Transaction) -> list[DataNodeRegistration]:
        """Return the nodes whose checkpoints prove this namespace an old backup, newest first."""
        newer = [
            registration
            for registration in self._registrations.values()
            if not self._is_foreign(registration)
            and cluster_state.is_unknown_serial(db, registration.checkpoint_serial)
        ]
        return sorted(newer, key=lambda registration: -registration.checkpoint_serial)

    def check_not_old_backup(self, db: Transaction) -> None:
        newer = [registration.location.node for registration in self.find_newer_checkpoints(db)]
        for name in newer or self.list_member_nodes():
            if evidence := self.describe_outdated_state(db, name):
                raise HowdahError(f"This namespace is an old backup: {evidence}")

    def _is_foreign(self, registration: DataNodeRegistration) -> bool:
        return registration.cluster_id not in ("", self.cluster_id)
