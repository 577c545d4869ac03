"""The placement policy: replicas go on distinct hosts first, and then in distinct racks."""

from collections.abc import Collection, Iterable, Sequence
from random import Random

from .datanodes import DataNodeDescriptor


def count_failure_domains(holders: Collection[DataNodeDescriptor]) -> tuple[int, int]:
    """Return the number of distinct hosts and of distinct racks among `holders`."""
    return len({node.location.host for node in holders}), len({node.rack for node in holders})


def choose_targets(
    candidates: Iterable[DataNodeDescriptor],
    count: int,
    random: Random,
    *,
    holders: Sequence[DataNodeDescriptor] = (),
    writer_host: str | None = None,
) -> list[DataNodeDescriptor]:
    """Choose up to `count` of `candidates` at random, weighted by free space.

    Nodes on `writer_host` are preferred. `holders` already have a replica.
    """
    ranked = sorted(candidates, key=lambda node: random.expovariate(node.usage.available + 1))
    ranked.sort(key=lambda node: (node.location.host != writer_host, node.failed_fetches > 0))
    return choose_spread_nodes(ranked, count, holders)


def choose_retained_nodes(
    holders: Iterable[DataNodeDescriptor], count: int, move_source: str | None
) -> list[DataNodeDescriptor]:
    """Choose the `count` of `holders` that keep an over-replicated block.

    Nodes with more free space are preferred, and `move_source` is never chosen.
    """
    candidates = [node for node in holders if node.name != move_source]
    return choose_spread_nodes(sorted(candidates, key=lambda node: -node.usage.available), count)


def choose_spread_nodes(
    preferred: list[DataNodeDescriptor], count: int, holders: Sequence[DataNodeDescriptor] = ()
) -> list[DataNodeDescriptor]:
    """Remove up to `count` nodes from `preferred`, in order, and return them.

    A node that shares a host or rack with `holders` or an earlier choice is taken last.
    """
    chosen: list[DataNodeDescriptor] = []
    while preferred and len(chosen) < count:
        hosts = {node.location.host for node in (*holders, *chosen)}
        racks = {node.rack for node in (*holders, *chosen)}
        overlaps = [(node.location.host in hosts, node.rack in racks) for node in preferred]
        chosen.append(preferred.pop(overlaps.index(min(overlaps))))
    return chosen
