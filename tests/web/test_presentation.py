"""Chart layout and template filters."""

from itertools import combinations

import pytest
from hypothesis import given
from hypothesis import strategies as st

from howdah.client.jobs.job import excerpt_stderr
from howdah.protos.generated.jobtracker_pb2 import AttemptReport, PartitionList, Timeline
from howdah.web.ui import charts, filters


@given(st.lists(st.tuples(st.integers(0, 10**9), st.integers(0, 10**9)), min_size=1, max_size=30))
def test_overlapping_attempts_get_different_lanes(spans):
    bars = [Timeline.Bar(started_ms=start, finished_ms=start + ms) for start, ms in sorted(spans)]
    chart = charts.lay_out_timeline(Timeline(rows=[Timeline.Row(worker="w", bars=bars)]))
    [row] = chart.rows
    for first, second in combinations(row.bars, 2):
        assert first.lane != second.lane or first.bar.finished_ms <= second.bar.started_ms
    assert all(bar.lane < row.lanes and 0 <= bar.x <= 100.01 - bar.width for bar in row.bars)
    assert 1 <= len(chart.ticks) <= charts.MAX_TICKS


def test_merged_bars_of_one_kind_share_lane():
    bars = [
        Timeline.Bar(attempts=50, state=AttemptReport.SUCCEEDED, started_ms=0, finished_ms=11),
        Timeline.Bar(attempts=1, state=AttemptReport.FAILED, started_ms=3, finished_ms=4),
        Timeline.Bar(attempts=50, state=AttemptReport.SUCCEEDED, started_ms=10, finished_ms=20),
    ]
    [row] = charts.lay_out_timeline(Timeline(rows=[Timeline.Row(bars=bars)])).rows
    assert [bar.lane for bar in row.bars] == [0, 1, 0]


SKEW = {
    "even": ([9_000_000, 10_000_000, 11_000_000], False),
    "one large": ([1_000_000, 5_000_000, 1_000_000], True),
    "the rest empty": ([0, 1_000_000], True),
    "too small to matter": ([1, 1000], False),
    "a single reducer": ([1_000_000], False),
}


@pytest.mark.parametrize(("sizes", "is_skewed"), SKEW.values(), ids=SKEW)
def test_partition_chart_detects_skew(sizes, is_skewed):
    partitions = [PartitionList.Partition(size_bytes=size) for size in sizes]
    assert charts.build_partition_chart(partitions).is_skewed == is_skewed


TRACEBACK = ["Traceback (most recent call last):", "  File x", "KeyError: 1"]
EXCERPT_CASES = {
    "no error": (list("abcdef"), list("cdef")),
    "traceback in the tail": (["a", "b", *TRACEBACK], ["b", *TRACEBACK]),
    "traceback across the cut": (["a", *TRACEBACK, "b", "c"], [*TRACEBACK, "b", "c"]),
    "earlier traceback": ([*TRACEBACK, *"abcdef"], [*TRACEBACK, "[lines omitted: 2]", *"cdef"]),
    "another language": (
        ["a", "TypeError: x", "  at f", *"bcde"],
        ["TypeError: x", "  at f", *"bcde"],
    ),
}


@pytest.mark.parametrize(("lines", "expected"), EXCERPT_CASES.values(), ids=EXCERPT_CASES)
def test_stderr_excerpt_includes_the_last_stack_trace(lines, expected):
    assert excerpt_stderr("\n".join(lines), 4).splitlines() == expected


@pytest.mark.parametrize(
    ("ms", "text"),
    [
        (-5, "0 ms"),
        (999, "999 ms"),
        (2000, "2 s"),
        (59_940, "59.9 s"),
        (59_990, "1 min"),
        (3_725_000, "1 h 2 min"),
        (90_000_000, "1 d 1 h"),
    ],
)
def test_format_duration_uses_largest_units(ms, text):
    assert filters.format_duration(ms) == text
