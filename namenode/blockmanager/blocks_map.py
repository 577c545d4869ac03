"""The in-memory map from each block to its replicas, built from block reports.

Blocks with the same replication factor and the same nodes share one `ReplicaSet`. A block therefore
costs little more than its id, and a query over all blocks first filters the few distinct replica
sets.
"""

from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from functools import lru_cache
from typing import Generic, NamedTuple, Self, TypeVar
from zlib import crc32

Value = TypeVar("Value")

BLOCK_ID_BYTES = 16
BUCKET_COUNT = 1 << 14  # With ten million blocks, a search still reads under 10 kB.


class BlockTable(Generic[Value]):
    """A mapping from block id to value that takes under 40 bytes per block.

    A dict takes over 100, and 50% more while it grows. Here ids are hashed into buckets. Each
    bucket concatenates its ids, and is searched as one byte string.
    """

    def __init__(self) -> None:
        self._ids: defaultdict[int, bytearray] = defaultdict(bytearray)
        self._values: defaultdict[int, list[Value]] = defaultdict(list)

    def get(self, block: bytes) -> Value | None:
        bucket, index = self._find_index(block)
        return self._values[bucket][index] if index >= 0 else None

    def add(self, block: bytes, value: Value) -> None:
        """Insert `block`, which must not be in the table."""
        assert len(block) == BLOCK_ID_BYTES
        bucket = crc32(block) % BUCKET_COUNT
        self._ids[bucket] += block
        self._values[bucket].append(value)

    def pop(self, block: bytes) -> Value | None:
        bucket, index = self._find_index(block)
        if index < 0:
            return None
        del self._ids[bucket][index * BLOCK_ID_BYTES : (index + 1) * BLOCK_ID_BYTES]
        return self._values[bucket].pop(index)

    def update(self, blocks: Iterable[bytes], transform: Callable[[Value], Value]) -> list[bytes]:
        """Apply `transform` to the values of `blocks`, and return the absent blocks."""
        unknown_blocks = []
        for block in blocks:
            bucket, index = self._find_index(block)
            if index < 0:
                unknown_blocks.append(block)
            else:
                values = self._values[bucket]
                values[index] = transform(values[index])
        return unknown_blocks

    def replace_values(self, successors: Mapping[Value, Value]) -> None:
        """Replace each value that is a key of `successors`."""
        for values in self._values.values():
            values[:] = map(successors.get, values, values)

    def find_blocks(self, accepted_values: Container[Value]) -> Iterator[bytes]:
        """Yield the blocks whose value is in `accepted_values`."""
        for bucket, values in self._values.items():
            ids = bytes(self._ids[bucket])
            for index, value in enumerate(values):
                if value in accepted_values:
                    yield ids[index * BLOCK_ID_BYTES : (index + 1) * BLOCK_ID_BYTES]

    def _find_index(self, block: bytes) -> tuple[int, int]:
        """Return the bucket of `block` and its index there, which is negative if it is absent."""
        bucket = crc32(block) % BUCKET_COUNT
        ids = self._ids[bucket]
        offset = ids.find(block) if len(block) == BLOCK_ID_BYTES else -1
        while offset > 0 and offset % BLOCK_ID_BYTES:  # The match spans two ids.
            offset = ids.find(block, offset + 1)
        return bucket, offset // BLOCK_ID_BYTES


class ReplicaSet(NamedTuple):
    """A block's replication factor, and the nodes with a valid or a corrupt replica."""

    replication: int  # 0 while the block is being uploaded.
    valid: tuple[str, ...] = ()  # Sorted names of nodes.
    corrupt: tuple[str, ...] = ()

    def has_node(self, node: str) -> bool:
        return node in self.valid or node in self.corrupt

    def without_node(self, node: str) -> Self:
        valid, corrupt = (
            tuple(n for n in names if n != node) for names in (self.valid, self.corrupt)
        )
        return self._replace(valid=valid, corrupt=corrupt)

    def with_valid(self, node: str) -> "ReplicaSet":
        return _add_valid_replica(self, node)

    def with_corrupt(self, node: str) -> Self:
        return self.without_node(node)._replace(corrupt=tuple(sorted({*self.corrupt, node})))


@lru_cache(maxsize=4096)  # Each new block passes through the same few replica sets.
def _add_valid_replica(replicas: ReplicaSet, node: str) -> ReplicaSet:
    return replicas.without_node(node)._replace(valid=tuple(sorted({*replicas.valid, node})))


class _Group:
    """A `ReplicaSet` and the number of blocks that share it."""

    __slots__ = ("replicas", "size")

    def __init__(self, replicas: ReplicaSet) -> None:
        self.replicas = replicas
        self.size = 0


class BlocksMap:
    """The `ReplicaSet` of every block that is allocated and has no tombstone."""

    def __init__(self) -> None:
        self._blocks: BlockTable[_Group] = BlockTable()
        self._groups: dict[ReplicaSet, _Group] = {}

    def __len__(self) -> int:
        return sum(group.size for group in self._groups.values())

    def get(self, block: bytes) -> ReplicaSet | None:
        group = self._blocks.get(block)
        return group.replicas if group else None

    def count_by_replica_set(self) -> Iterator[tuple[ReplicaSet, int]]:
        """Yield each distinct `ReplicaSet` with its block count."""
        return ((group.replicas, group.size) for group in self._groups.values())

    def select_blocks(self, matches: Callable[[ReplicaSet], bool]) -> list[bytes]:
        """Return the blocks whose `ReplicaSet` satisfies `matches`."""
        chosen = {group for group in self._groups.values() if matches(group.replicas)}
        return list(self._blocks.find_blocks(chosen)) if chosen else []

    def add(self, blocks: Iterable[tuple[bytes, int]]) -> None:
        """Insert new `blocks`, given as pairs of id and replication factor."""
        groups: dict[int, _Group] = {}
        for block, replication in blocks:
            group = groups.get(replication) or groups.setdefault(
                replication, self._get_group(ReplicaSet(replication))
            )
            self._blocks.add(block, group)
            group.size += 1

    def pop(self, block: bytes) -> ReplicaSet | None:
        if not (group := self._blocks.pop(block)):
            return None
        group.size -= 1
        self._discard_empty_groups([group])
        return group.replicas

    def update(
        self, blocks: Iterable[bytes], transform: Callable[[ReplicaSet], ReplicaSet]
    ) -> list[bytes]:
        """Apply `transform` to the replica sets of `blocks`, and return the absent blocks."""
        if not blocks:  # Most reports have no corrupt and no lost replica.
            return []
        successors: dict[_Group, _Group] = {}

        def move_to_successor(old: _Group) -> _Group:
            new = successors.get(old) or successors.setdefault(
                old, self._get_group(transform(old.replicas))
            )
            old.size -= 1
            new.size += 1
            return new

        unknown_blocks = self._blocks.update(blocks, move_to_successor)
        self._discard_empty_groups(successors)
        return unknown_blocks

    def remove_node(self, node: str) -> None:
        """Remove every replica on `node` from the map."""
        successors = {}
        for old in [group for group in self._groups.values() if group.replicas.has_node(node)]:
            successors[old] = new = self._get_group(old.replicas.without_node(node))
            new.size += old.size
            del self._groups[old.replicas]
        if successors:
            self._blocks.replace_values(successors)

    def _get_group(self, replicas: ReplicaSet) -> _Group:
        return self._groups.get(replicas) or self._groups.setdefault(replicas, _Group(replicas))

    def _discard_empty_groups(self, groups: Iterable[_Group]) -> None:
        for group in groups:
            if not group.size:
                del self._groups[group.replicas]
