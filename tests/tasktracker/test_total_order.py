"""A total order from the mappers' records to each reducer's, against a plain model."""

import random
import struct
from bisect import bisect_right
from contextlib import nullcontext
from itertools import pairwise

import pytest

from howdah.formats.batch.record_batch import LONG, TEXT, RecordLayout
from howdah.formats.errors import FormatError
from howdah.formats.streaming import typed_bytes
from howdah.jobtracker.scheduler.split_points import RangePartitioner, choose_split_points
from howdah.protos.generated.job_pb2 import KeyRange, Output, PartitionFile, Shuffle
from howdah.tasktracker.errors import TaskFailure
from howdah.tasktracker.local_storage.fences import FenceIndex
from howdah.tasktracker.shuffle.config import ShuffleConfig
from howdah.tasktracker.shuffle.key_statistics import KeyStatistics
from howdah.tasktracker.shuffle.run_file import RunSegment
from howdah.tasktracker.shuffle.spill import SpillWriter
from howdah.tasktracker.shuffle.total_order.clipping import has_entries
from howdah.tasktracker.shuffle.total_order.partition_file import load_split_points
from howdah.tasktracker.shuffle.total_order.sampler import KeySampler
from support.fixtures.formats import TABBED, interpret_kernels, make_batch, write_part
from support.fixtures.shuffle import generate_keys, generate_shuffle, join_content, merge_segments
from support.models import sort_model as model

NUMERIC_REVERSE = KeyRange(start_field=1, start_byte=1, end_field=1, numeric=True, reverse=True)


def build_shuffle(**fields):
    return Shuffle(partitioner=Shuffle.TOTAL_ORDER, key_field_separator=b",", **fields)


def cut_at_random(items, rng, max_cuts):
    cuts = sorted(rng.choices(range(len(items) + 1), k=rng.randint(0, max_cuts)))
    return [items[start:stop] for start, stop in pairwise([0, *cuts, len(items)])]


def sample_splits(splits, shuffle, partition_count, rng, layout=TABBED, has_combiner=False):
    """Return the sample of each map, when `splits` are grouped and read in random batches."""
    options, samples = ShuffleConfig.from_message(shuffle).sort, []
    for task_splits in cut_at_random(list(enumerate(splits)), rng, 3):
        sampler = KeySampler(options, partition_count, len(splits), has_combiner)
        for number, pairs in task_splits:
            batches = [make_batch(part, layout) for part in cut_at_random(pairs, rng, 9)]
            assert list(sampler.sample_split(number, batches)) == batches
        samples.append(sampler.sample)
    return samples


def write_spills(path, spills, shuffle, partition_count, is_byte_stream, layout, split_points=None):
    config = ShuffleConfig.from_message(shuffle)
    with open(path, "wb", buffering=0) as file:
        writer = SpillWriter(file.fileno(), config, partition_count, split_points)
        for pairs in filter(None, spills):
            writer.write_spill(make_batch(pairs, layout), is_byte_stream)
    return writer


def run_sampled_shuffle(pairs, shuffle, partition_count, rng, directory, layout=TABBED):
    """Return the merged batches of each partition of `pairs`."""
    splits, partitioner = cut_at_random(pairs, rng, 4), RangePartitioner(partition_count)
    for task, sample in enumerate(sample_splits(splits, shuffle, partition_count, rng, layout)):
        partitioner.add_sample(task, sample)
    partitioner.set_split_points(partitioner.choose_split_points())
    path, is_byte_stream = str(directory / "runs"), rng.random() < 0.5
    spills = cut_at_random(pairs, rng, 6)
    writer = write_spills(path, spills, shuffle, partition_count, is_byte_stream, layout)
    fences, partitions = FenceIndex.from_message(writer.runs.fences), []
    for bounds in map(partitioner.get_bounds, range(partition_count)):
        segments = [
            RunSegment(path, start, end, layout, writer.runs.max_block_bytes, 0, bounds)
            for start, end in fences.locate_blocks([0, *writer.run_ends], bounds)
        ]
        batches = merge_segments(segments, shuffle, directory, merge_bytes=rng.choice([1, 10**8]))
        assert has_entries(segments) == bool(batches)
        partitions.append(batches)
    assert sum(batch.record_count for batches in partitions for batch in batches) == len(pairs)
    return partitions


def generate_job(rng, record_count):
    shuffle = generate_shuffle(rng)
    shuffle.partitioner = Shuffle.TOTAL_ORDER
    keys = generate_keys(rng, record_count, shuffle.key_field_separator)
    if rng.random() < 0.3:
        keys = rng.choices(keys[:40], k=len(keys))
    if rng.random() < 0.2:
        keys.sort()
    return shuffle, [(key, b"%d" % rng.randrange(9) * rng.choice([0, 1, 1, 90])) for key in keys]


def format_rows(pairs):
    return b"".join(b"%s\t%s\n" % pair for pair in pairs)


@pytest.mark.parametrize("seed", range(90))
def test_sampled_partitions_concatenate_to_sorted_input(seed, tmp_path):
    rng, is_interpreted = random.Random(seed), seed >= 70
    shuffle, pairs = generate_job(rng, 60 if is_interpreted else rng.choice([0, 1, 50, 1500]))

    with interpret_kernels() if is_interpreted else nullcontext():
        partitions = run_sampled_shuffle(pairs, shuffle, rng.choice([2, 3, 9]), rng, tmp_path)

    assert b"".join(map(join_content, partitions)) == format_rows(model.sort_pairs(pairs, shuffle))
    key_count = sum(sum(map(KeyStatistics().add_batch, batches)) for batches in partitions)
    assert key_count == len(dict(pairs))  # No key is in two partitions.


@pytest.mark.parametrize("seed", range(6))
def test_keys_longer_than_fence_stay_in_order(seed, tmp_path):
    rng = random.Random(seed)
    shuffle = build_shuffle(buffer_bytes=1 << 20, sort_values=seed % 2)
    keys = [b"k" * rng.choice([1021, 1023, 1024, 40_000]) + b"%d" % n for n in range(30)]
    pairs = [(key, b"%d" % rng.randrange(99)) for key in rng.choices(keys, k=100)]
    partitions = run_sampled_shuffle(pairs, shuffle, 5, rng, tmp_path)
    assert b"".join(map(join_content, partitions)) == format_rows(model.sort_pairs(pairs, shuffle))


def test_keys_equal_under_comparator_share_partition(tmp_path):
    rng, shuffle = random.Random(0), build_shuffle(sort_ranges=[NUMERIC_REVERSE])
    pairs = [(b"%s%d,%d" % (b"0" * (n % 3), n % 4, n), b"") for n in range(400)]
    partitions = run_sampled_shuffle(pairs, shuffle, 6, rng, tmp_path)
    numbers = [
        {int(row.split(b",")[0]) for row in join_content(batches).splitlines()}
        for batches in partitions
    ]
    assert numbers == [{3}, {2}, {1}, {0}, set(), set()]
    assert [sum(b.record_count for b in batches) for batches in partitions] == [100] * 4 + [0, 0]


@pytest.mark.parametrize("sort_values", [False, True])
@pytest.mark.parametrize(
    ("layout", "header", "minimum"),
    [(RecordLayout(key_type=LONG), b"", -500), (typed_bytes.LAYOUT, bytes([typed_bytes.LONG]), 0)],
    ids=["LongWritable", "typed bytes"],
)
def test_binary_keys_are_ordered_and_balanced(layout, header, minimum, sort_values, tmp_path):
    rng = random.Random(0)
    numbers = [rng.randrange(minimum, 500) for _ in range(8000)]
    pairs = [(header + struct.pack(">q", number), b"") for number in numbers]
    shuffle = build_shuffle(sort_values=sort_values)

    parts = list(map(join_content, run_sampled_shuffle(pairs, shuffle, 4, rng, tmp_path, layout)))

    assert b"".join(parts) == b"".join(header + struct.pack(">q", n) for n in sorted(numbers))
    assert max(map(len, parts)) < 1.15 * min(map(len, parts))


KEY_GENERATORS = {
    "uniform": lambda rng, index: b"%08d" % rng.randrange(10**8),
    "sorted": lambda rng, index: b"%08d" % index,
    "periodic": lambda rng, index: b"%d:%08d" % (index % 8, index),
    "skewed": lambda rng, index: b"%020d" % (1000 * rng.paretovariate(1)),
    "long prefix": lambda rng, index: b"p" * 300 + b"%d" % rng.randrange(10**8),
}


def count_partition_keys(keys, split_points):
    counts = [0] * (len(split_points) + 1)
    for key in keys:
        counts[bisect_right(split_points, key)] += 1
    return counts


@pytest.mark.parametrize("generate_key", KEY_GENERATORS.values(), ids=KEY_GENERATORS)
def test_split_points_are_balanced_whatever_the_batches_and_tasks(generate_key):
    rng = random.Random(0)
    pairs = [(generate_key(rng, index), b"") for index in range(60_000)]
    splits = [pairs[:50], [], pairs[50:50_000], pairs[50_000:]]

    first, second = (
        choose_split_points(sample_splits(splits, build_shuffle(), 4, rng), 4) for _ in range(2)
    )

    assert first == second
    counts = count_partition_keys((key for key, _ in pairs), first)
    assert counts == pytest.approx([15_000] * 4, rel=0.08)


def test_job_with_combiner_balances_distinct_keys():
    rng = random.Random(0)
    keys = [b"%06d" % n for n in range(30_000)] + [b"%06d" % (n % 10) for n in range(50_000)]
    rng.shuffle(keys)
    splits = [[(key, b"1") for key in keys]]

    first, second = (
        choose_split_points(sample_splits(splits, build_shuffle(), 3, rng, has_combiner=True), 3)
        for _ in range(2)
    )

    assert first == second
    assert count_partition_keys(set(keys), first) == pytest.approx([10_000] * 3, rel=0.08)


def load_keys(keys, shuffle, partition_count, key_type=TEXT, truncated_bytes=0):
    layout = RecordLayout(key_type=key_type)
    batches = [make_batch([(key, b"") for key in keys], layout)] if keys else []
    (content,) = write_part(batches, format=Output.SEQUENCE_FILE).values()
    file = PartitionFile(uri="hdfs:///cuts", content=content[: len(content) - truncated_bytes])
    return load_split_points(file, ShuffleConfig.from_message(shuffle).sort, partition_count)


def partition_by_file(keys, split_points, shuffle, directory):
    """Return the keys of each partition, joined by spaces."""
    path, partition_count = str(directory / "runs"), len(split_points.keys) + 1
    spills = [[(key, b"") for key in keys]]
    writer = write_spills(path, spills, shuffle, partition_count, True, TABBED, split_points)
    segments = [
        [RunSegment(path, start, end, TABBED, writer.runs.max_block_bytes)] * (start < end)
        for start, end in pairwise([0, *writer.run_ends])
    ]
    return [
        b" ".join(join_content(merge_segments(runs, shuffle, directory)).split()).decode()
        for runs in segments
    ]


FILE_CASES = {
    "equal key goes higher": ({}, "b d", "e d c bb b a", ["a", "b bb c", "d e"]),
    "sorted values": ({"sort_values": True}, "b d", "e d c bb b a", ["a", "b bb c", "d e"]),
    "empty partitions": ({}, "a m z", "n", ["", "", "n", ""]),
    "comparator order": (
        {"sort_ranges": [NUMERIC_REVERSE]},
        "20 3",
        "2 3 10 020 100",
        ["100", "020 10", "3 2"],
    ),
    "file in byte order": (
        {"sort_ranges": [NUMERIC_REVERSE]},
        "3 40",
        "2 3 10 100",
        ["100", "10", "3 2"],
    ),
}


@pytest.mark.parametrize(
    ("fields", "points", "keys", "expected"), FILE_CASES.values(), ids=FILE_CASES
)
def test_partition_file_bounds_partitions(fields, points, keys, expected, tmp_path):
    shuffle = build_shuffle(**fields)
    split_points = load_keys(points.encode().split(), shuffle, len(expected))
    assert partition_by_file(keys.encode().split(), split_points, shuffle, tmp_path) == expected


@pytest.mark.parametrize(
    ("keys", "sort_ranges", "truncated_bytes", "message"),
    [
        ([], [], 0, "3 reducers need 2 keys, but the file has 0"),
        ([b"a", b"b", b"c"], [], 0, "3 reducers need 2 keys, but the file has more"),
        ([b"b", b"a"], [], 0, "key 2 does not sort after key 1"),
        ([b"a", b"a"], [], 0, "out of order"),
        ([b"01", b"1"], [NUMERIC_REVERSE], 0, "out of order"),
        ([b"a", b"b"], [], 2, "hdfs:///cuts"),
    ],
)
def test_invalid_partition_file_fails_without_retry(keys, sort_ranges, truncated_bytes, message):
    with pytest.raises(TaskFailure, match=message) as raised:
        load_keys(keys, build_shuffle(sort_ranges=sort_ranges), 3, TEXT, truncated_bytes)
    assert raised.value.non_retryable


def test_partition_file_of_other_key_type_is_rejected(tmp_path):
    split_points = load_keys([bytes(8)], build_shuffle(), 2, LONG)
    with pytest.raises(FormatError, match=r"keys of \S+LongWritable, but .* keys of \S+Text"):
        partition_by_file([b"a"], split_points, build_shuffle(), tmp_path)
