"""Plans the replica moves that balance disk usage. `replication.py` executes them."""

from collections.abc import Iterable

from . import placement
from .blocks_map import ReplicaSet
from .datanodes import DataNodeDescriptor
from .messages import MoveRequested


class Balancer:
    """One balancing pass, which gives each node bytes in proportion to its capacity.

    A node is balanced if it deviates from its target by at most the fraction `threshold`.
    """

    def __init__(self, nodes: Iterable[DataNodeDescriptor], threshold: float) -> None:
        self._nodes = {n.name: n for n in nodes if n.accepts_blocks and n.usage.capacity}
        self._threshold = threshold
        self._capacity = sum(node.usage.capacity for node in self._nodes.values())
        self._stored_bytes = dict.fromkeys(self._nodes, 0)
        self._total_bytes = 0

    def count_block(self, replicas: ReplicaSet, length: int) -> None:
        """Add a block of `length` bytes. Call this for every block before `plan_move`."""
        for name in self._stored_bytes.keys() & replicas.valid:
            self._stored_bytes[name] += length
            self._total_bytes += length

    def is_balanced(self) -> bool:
        return not any(map(self._is_unbalanced, self._nodes))

    def plan_move(self, block: bytes, replicas: ReplicaSet, length: int) -> MoveRequested | None:
        """Return a move of `block` that improves the balance, if any, and count it as done."""
        holders = [name for name in replicas.valid if name in self._nodes]
        if len(holders) != replicas.replication:
            return None
        source = max(holders, key=self._get_excess_bytes)
        if self._get_excess_bytes(source) <= 0:
            return None
        for target in sorted(self._nodes, key=self._get_excess_bytes):
            # With a smaller gap, the move would swap the imbalance and a later pass would undo it.
            if (
                self._get_excess_bytes(target) >= 0
                or self._get_excess_bytes(source) - self._get_excess_bytes(target) <= length
            ):
                return None
            if self._is_valid_move(replicas, source, target, length):
                self._stored_bytes[source] -= length
                self._stored_bytes[target] += length
                return MoveRequested(block, source, target)
        return None

    def _is_valid_move(self, replicas: ReplicaSet, source: str, target: str, length: int) -> bool:
        """Return whether the move fits, is needed, and keeps the host and rack diversity."""
        if replicas.has_node(target) or self._nodes[target].usage.available <= length:
            return False
        before = [self._nodes[name] for name in replicas.valid if name in self._nodes]
        after = [self._nodes[target if node.name == source else node.name] for node in before]
        (hosts, racks), (new_hosts, new_racks) = (
            placement.count_failure_domains(before),
            placement.count_failure_domains(after),
        )
        keeps_spread = new_hosts >= hosts and new_racks >= min(racks, 2)
        return keeps_spread and (self._is_unbalanced(source) or self._is_unbalanced(target))

    def _get_target_bytes(self, name: str) -> float:
        return self._total_bytes * self._nodes[name].usage.capacity / self._capacity

    def _get_excess_bytes(self, name: str) -> float:
        return self._stored_bytes[name] - self._get_target_bytes(name)

    def _is_unbalanced(self, name: str) -> bool:
        return abs(self._get_excess_bytes(name)) > self._threshold * self._get_target_bytes(name)
