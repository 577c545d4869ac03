import heapq
import re
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from howdah.jobtracker.submission import splits
from howdah.jobtracker.submission.map_inputs import MapInputs
from howdah.jobtracker.submission.split_advice import explain_unsplit_files
from howdah.jobtracker.submission.splits import MIB, InputFile
from howdah.protos.generated.files_pb2 import Block, PinnedFile, Replica
from howdah.protos.generated.job_pb2 import Input, JobSpec
from howdah.protos.generated.journal_pb2 import StoredPlan

BLOCK = 128 * MIB

input_files = st.lists(
    st.builds(
        InputFile,
        length=st.integers(0, 100) | st.integers(0, 600 * MIB),
        block_size=st.sampled_from([8 * MIB, 32 * MIB, BLOCK]),
        unsplittable=st.booleans(),
        codec=st.none(),
        content_length=st.just(0),
    ),
    max_size=6,
)
input_configs = st.builds(
    Input,
    format=st.sampled_from([Input.TEXT, Input.COMBINED_TEXT]),
    maps=st.none() | st.integers(1, 50),
    min_split_bytes=st.none() | st.integers(0, 200 * MIB),
    max_split_bytes=st.none() | st.integers(5 * MIB, 200 * MIB),
)


def compute_split_lengths(files, **config):
    files = [
        file if isinstance(file, InputFile) else InputFile(file, BLOCK, False) for file in files
    ]
    return [sum(r.length for r in split) for split in splits.compute_splits(files, Input(**config))]


@given(input_files, input_configs)
def test_splits_cover_every_file_once_and_in_order(files, config):
    ranges = [file_range for split in splits.compute_splits(files, config) for file_range in split]
    assert ranges == sorted(ranges)
    for index, file in enumerate(files):
        file_ranges = [file_range for file_range in ranges if file_range.file == index]
        assert file_ranges[0].start == 0
        assert all(a.start + a.length == b.start for a, b in pairwise(file_ranges))
        assert file_ranges[-1].start + file_ranges[-1].length == file.length
        assert len(file_ranges) == 1 or (
            not file.unsplittable and all(file_range.length for file_range in file_ranges)
        )


@given(input_files)
def test_default_splits_divide_only_large_files_that_hadoop_splits(files):
    default_ranges = [split[0] for split in splits.compute_splits(files, Input())]
    hadoop_ranges = [split[0] for split in splits.compute_splits(files, Input(maps=2))]
    for index, file in enumerate(files):
        file_ranges = [file_range for file_range in default_ranges if file_range.file == index]
        if (
            file.length < 16 * MIB
            or sum(file_range.file == index for file_range in hadoop_ranges) == 1
        ):
            assert len(file_ranges) == 1
        else:
            assert all(
                file_range.length >= 2 * MIB or file_range in hadoop_ranges
                for file_range in file_ranges
            )


@pytest.mark.parametrize(
    ("files", "config", "expected"),
    [
        ([100], {"maps": 3}, [33, 33, 34]),
        ([110, 90], {"maps": 2}, [110, 90]),
        ([111, 89], {"maps": 2}, [100, 11, 89]),
        ([100], {"maps": 50, "min_split_bytes": 40}, [40, 40, 20]),
        ([100], {"maps": 1, "max_split_bytes": 40}, [40, 40, 20]),
        ([3 * BLOCK], {"maps": 1}, [BLOCK] * 3),
        ([0, 2], {"maps": 9}, [0, 1, 1]),
        ([InputFile(100, BLOCK, True)], {"maps": 9}, [100]),
        ([5, 0, 7], {"format": Input.COMBINED_TEXT}, [12]),
        ([5, 5, 5], {"format": Input.COMBINED_TEXT, "max_split_bytes": 10}, [10, 5]),
    ],
)
def test_explicit_split_sizes_match_hadoop(files, config, expected):
    assert compute_split_lengths(files, **config) == expected


def compute_utilization(sizes, slot_count):
    """Return the busy fraction of the slots when the largest splits are scheduled first."""
    loads = [0] * slot_count
    for size in sorted(sizes, reverse=True):
        heapq.heapreplace(loads, loads[0] + size)
    return sum(sizes) / (max(loads) * slot_count)


@pytest.mark.parametrize("megabytes", [100, 150, 250, 400, 700, 1000, 2000, 3300, 5000, 10_000])
def test_default_splits_are_few_and_keep_slots_busy(megabytes):
    sizes = compute_split_lengths([megabytes * 10**6])
    assert len(sizes) <= min(130, megabytes // 9)
    assert compute_utilization(sizes, 2) > 0.96
    for slot_count in (3, 4, 8, 16, 32, 64):
        if megabytes >= 16 * slot_count:
            minimum = 0.8 if megabytes >= 32 * slot_count else 0.6  # Few splits balance less well.
            assert compute_utilization(sizes, slot_count) > minimum, slot_count


@pytest.mark.parametrize(
    ("uri", "config", "expected"),
    [
        ("a.csv", {}, True),
        ("a.TSV", {}, True),
        ("a.txt", {}, False),
        ("a.csv", {"skip_header_lines": 0}, False),
        ("a.csv", {"repeat_header_lines": 0}, False),
        ("a.csv", {"maps": 2}, False),
        ("a.tsv", {"max_split_bytes": 9}, False),
    ],
)
def test_csv_and_tsv_files_are_split_only_on_request(uri, config, expected):
    assert splits.is_whole_for_header(uri, Input(**config)) == expected


@pytest.mark.parametrize(
    ("uri", "file_count", "slot_count", "config", "expected"),
    [
        ("a.csv", 1, 2, {}, "howdah.input.skip.header.lines"),
        ("a.zip", 1, 2, {}, "never split"),
        ("a.txt", 1, 2, {"format": Input.WHOLE_FILE}, None),
        ("a.txt", 2, 8, {}, "mapreduce.job.maps=8"),
        ("a.gz", 1, 2, {}, "-D howdah.input.split.compressed=true"),
        ("a.gz", 1, 2, {"format": Input.N_LINE}, "does not apply"),
        ("a.gz", 1, 2, {"split_compressed": True, "maps": 1}, None),
        ("a.csv", 1, 1, {}, None),
        ("a.csv", 2, 2, {}, None),
        ("a.csv", 1, 2, {"maps": 1}, None),
    ],
)
def test_log_explains_idle_slots(uri, file_count, slot_count, config, expected):
    plan = StoredPlan(
        spec=JobSpec(input=Input(**config)),
        files=[PinnedFile(uri=uri, length=30 * MIB)] * file_count,
        splits=[{"ranges": [{"file": index}]} for index in range(file_count)],
    )
    events = explain_unsplit_files(plan, slot_count)
    assert [expected in event.notice for event in events] == [True] * bool(expected)


@given(
    st.lists(st.sampled_from([b"a", b"\n", b"\r", b"\r\n"])).map(b"".join),
    st.integers(1, 7),
    st.integers(1, 4),
    st.integers(0, 2),
)
def test_line_splits_handle_every_line_ending(data, chunk_bytes, count, header):
    chunks = [data[offset : offset + chunk_bytes] for offset in range(0, len(data), chunk_bytes)]
    lines = re.findall(rb"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+", data)
    first = header + count
    groups = [lines[:first]] + [
        lines[offset : offset + count] for offset in range(first, len(lines), count)
    ]
    ranges = splits.split_by_lines(0, len(data), chunks, count, header)
    segments = [data[start : start + length] for _, start, length in ranges]
    assert segments == [b"".join(group) for group in groups if group]


@given(st.lists(st.integers(0, 3000) | st.integers(0, 40 * MIB), max_size=300))
def test_shared_tasks_are_small_and_leave_work_for_every_slot(sizes):
    tasks = [sizes[a:b] for a, b in pairwise([*splits.group_into_tasks(sizes), len(sizes)])]
    assert [size for task in tasks for size in task] == sizes
    assert len(tasks) >= min(len(sizes), 64)
    assert all(len(task) == 1 or (len(task) <= 64 and sum(task) <= 16 * MIB) for task in tasks)


@pytest.mark.parametrize(
    ("split_bytes", "slot_count", "task_count"),
    [(2000, 0, 67), (2000, 2, 17), (2000, 100, 1000), (1_000_000, 100, 67)],
)
def test_thousand_small_files_share_tasks(split_bytes, slot_count, task_count):
    assert len(splits.group_into_tasks([split_bytes] * 1000, slot_count)) == task_count


def test_few_slots_get_few_tasks_that_shrink_towards_the_end():
    first_splits = splits.group_into_tasks([16 * MIB] * 64, slot_count=2)
    split_counts = [b - a for a, b in pairwise([*first_splits, 64])]
    assert split_counts == sorted(split_counts, reverse=True)
    assert split_counts[0] == 4
    assert split_counts[-4:] == [1, 1, 1, 1]


def build_plan(start, length, **config):
    blocks = [
        Block(id=bytes([n]), length=size, replicas=[Replica(host=f"h{n}")])
        for n, size in enumerate([10, 10, 3, 10])
    ]
    return StoredPlan(
        spec=JobSpec(input=Input(**config)),
        files=[PinnedFile(length=33, blocks=blocks)],
        splits=[{"ranges": [{"start": start, "length": length}]}],
        first_splits=[0],
    )


def test_map_prefers_the_hosts_with_most_of_its_input():
    assert MapInputs(build_plan(18, 12)).list_map_plans() == [(0, 12, ("h3", "h2", "h1"), "")]


@pytest.mark.parametrize(
    ("config", "first"),
    [({}, 20), ({"format": Input.AUTO}, 0), ({"skip_header_lines": 1}, 0)],
)
def test_launch_has_the_blocks_that_its_reader_may_need(config, first):
    file = MapInputs(build_plan(21, 1, **config)).get_splits(0)[0].ranges[0].file
    assert file.first_block_offset == first
    assert first + sum(block.length for block in file.blocks) == file.length
