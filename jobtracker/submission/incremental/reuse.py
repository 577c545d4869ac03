"""Adds cache keys to a plan, and groups its splits by the worker that has their output."""

from collections.abc import Container, Mapping, Sequence
from typing import NamedTuple

from ....common.map_dependencies import hash_values
from ....protos.generated.journal_pb2 import StoredPlan
from ..splits import can_share_tasks, group_into_tasks
from .cache_keys import compute_cache_keys, find_reducer_script, hash_cache_file


class CacheContext(NamedTuple):
    """The submitter's environment, and the keys in the map output cache of each worker."""

    environment: Mapping[str, bytes]
    keys_by_worker: Mapping[str, Container[bytes]]


def plan_reuse(plan: StoredPlan, context: CacheContext, slot_count: int) -> None:
    """Set the key and the worker of each split of `plan`, and regroup the splits into tasks."""
    incremental = plan.spec.incremental
    incremental.Clear()
    if script := find_reducer_script(plan.spec):
        incremental.reducer_script = script.name
        incremental.reducer_script_version = hash_values([script.name, hash_cache_file(script)])
    worker = ""
    for split, key in zip(plan.splits, compute_cache_keys(plan, context.environment), strict=True):
        # The previous split's worker is preferred, so that the two can share a task.
        if key not in context.keys_by_worker.get(worker, ()):
            holders = (name for name, keys in context.keys_by_worker.items() if key in keys)
            worker = next(holders, "")
        split.cache_key, split.cache_worker = key, worker
    if can_share_tasks(plan.spec):
        sizes = [sum(file_range.length for file_range in split.ranges) for split in plan.splits]
        workers = [split.cache_worker for split in plan.splits]
        plan.first_splits[:] = group_by_worker(sizes, workers, slot_count)


def group_by_worker(
    split_bytes: Sequence[int], workers: Sequence[str], slot_count: int
) -> list[int]:
    """Return each task's first split. A task's splits have one entry of `workers`, "" for none.

    New splits are grouped as if they were the whole job, so that a few of them still use all slots.
    Each split is combined on its own, so the grouping never affects the job's output.
    """
    first_splits = {n for n in range(len(workers)) if not n or workers[n] != workers[n - 1]}
    for is_cached in (True, False):
        numbers = [n for n, worker in enumerate(workers) if bool(worker) == is_cached]
        indexes = group_into_tasks([split_bytes[n] for n in numbers], slot_count)
        first_splits.update(numbers[index] for index in indexes)
    return sorted(first_splits)
