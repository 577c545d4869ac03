"""A job's timeline and partition sizes, reduced to a size that a web page can render."""

from collections import defaultdict
from collections.abc import Iterable
from heapq import nlargest
from math import ceil
from operator import attrgetter

from ...common.counter_names import FRAMEWORK_GROUP, REDUCE_INPUT_RECORDS
from ...common.ids import AttemptId
from ...protos.generated.jobtracker_pb2 import AttemptReport, PartitionList, Timeline
from ..journal.journal import AttemptRecord, Span

MAX_BARS = 2000
MAX_WORKERS = 100
MAX_PARTITIONS = 1000

AttemptTimes = tuple[int, int, int, int, int]  # started_ms, finished_ms, task, number and ordinal.
BarKind = tuple[bool, AttemptReport.State.ValueType, bool]  # is_map, state and speculative.


def build_timeline(job_id: str, spans: Iterable[Span]) -> Timeline:
    """Return at most MAX_BARS bars for the attempts in `spans`, in at most MAX_WORKERS rows."""
    groups = defaultdict(list)
    for span in spans:
        groups[span[:4]].append(span[4:])
    by_worker: defaultdict[str, dict[BarKind, list[AttemptTimes]]] = defaultdict(dict)
    for key, times in groups.items():
        by_worker[key[0]][key[1:]] = times
    workers = sorted(
        nlargest(MAX_WORKERS, by_worker, key=lambda name: _rank_worker(by_worker[name]))
    )
    exceeds_limit = (
        sum(len(times) for name in workers for times in by_worker[name].values()) > MAX_BARS
    )
    max_bars = MAX_BARS // len(workers) if exceeds_limit else MAX_BARS
    return Timeline(
        rows=[
            Timeline.Row(worker=n, bars=_build_bars(job_id, by_worker[n], max_bars))
            for n in workers
        ],
        omitted_worker_count=len(by_worker) - len(workers),
    )


def _rank_worker(kinds: dict[BarKind, list[AttemptTimes]]) -> tuple[int, int]:
    """Rank a worker by its unsuccessful or speculative attempts, then by all its attempts."""
    unusual_kinds = (kind for kind in kinds if kind[1:] != (AttemptReport.SUCCEEDED, False))
    return sum(len(kinds[kind]) for kind in unusual_kinds), sum(map(len, kinds.values()))


def _build_bars(
    job_id: str, kinds: dict[BarKind, list[AttemptTimes]], max_bars: int
) -> list[Timeline.Bar]:
    """Merge adjacent attempts of each kind into `max_bars` bars, shared equally by `kinds`.

    A rare kind therefore remains visible.
    """
    bars: list[Timeline.Bar] = []
    for kind_index, kind in enumerate(sorted(kinds, key=lambda kind: len(kinds[kind]))):
        times = sorted(kinds[kind])
        group_size = ceil(len(times) / ((max_bars - len(bars)) // (len(kinds) - kind_index)))
        bars += (
            _merge_into_bar(job_id, kind, times[start : start + group_size])
            for start in range(0, len(times), group_size)
        )
    return sorted(bars, key=attrgetter("started_ms"))


def _merge_into_bar(job_id: str, kind: BarKind, times: list[AttemptTimes]) -> Timeline.Bar:
    """Return one bar that spans the attempts in `times`, named after the first."""
    is_map, state, speculative = kind
    started_ms, _, task, number, ordinal = times[0]
    return Timeline.Bar(
        attempt_id=str(AttemptId(job_id, is_map, task, number)),
        ordinal=ordinal,
        attempts=len(times),
        is_map=is_map,
        state=state,
        speculative=speculative,
        started_ms=started_ms,
        finished_ms=max(finished_ms for _, finished_ms, *_ in times),
    )


def build_partition_list(reducers: Iterable[AttemptRecord]) -> PartitionList:
    """Describe the largest partitions, each from its successful or most advanced attempt."""
    best: dict[int, tuple[tuple[bool, int], PartitionList.Partition]] = {}
    for row, result in reducers:
        if result is None:
            continue
        counters = {c.name: max(0, c.value) for c in result.counters if c.group == FRAMEWORK_GROUP}
        partition = PartitionList.Partition(
            number=row.task,
            size_bytes=counters.get("Reduce shuffle bytes", 0),
            records=counters.get(REDUCE_INPUT_RECORDS, 0),
            heavy_keys=result.heavy_keys,
        )
        rank = (row.state == AttemptReport.SUCCEEDED, partition.size_bytes)
        if row.task not in best or rank > best[row.task][0]:
            best[row.task] = rank, partition
    partitions = (partition for _, partition in best.values())
    largest = nlargest(MAX_PARTITIONS, partitions, key=attrgetter("size_bytes"))
    return PartitionList(partitions=sorted(largest, key=attrgetter("number")))
