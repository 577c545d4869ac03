"""From a mapper's bytes to each reducer's, against a plain model."""

import random
from collections import Counter
from itertools import pairwise

import numpy as np
import pytest

from howdah.formats.batch.column import Column
from howdah.formats.batch.record_batch import RecordBatch, RecordLayout
from howdah.formats.text.key_value import parse_lines
from howdah.protos.generated.job_pb2 import KeyRange, Shuffle
from howdah.tasktracker.shuffle.config import ShuffleConfig
from howdah.tasktracker.shuffle.key_statistics import KeyStatistics
from howdah.tasktracker.shuffle.merger import MergedBatch
from howdah.tasktracker.shuffle.run_file import CorruptRunError, RunSegment
from howdah.tasktracker.shuffle.sort.grouping import group_equal_keys
from howdah.tasktracker.shuffle.sort.partitioners import assign_partitions
from howdah.tasktracker.shuffle.sort.sort_keys import add_sort_keys
from howdah.tasktracker.shuffle.sort.sorter import sort_rows
from howdah.tasktracker.shuffle.spill import SortBuffer, SpillWriter
from support.fixtures.formats import interpret_kernels, make_batch
from support.fixtures.shuffle import (
    generate_bytes,
    generate_keys,
    generate_shuffle,
    join_content,
    merge_segments,
)
from support.models import sort_model as model


def write_map_output(path, text, shuffle, partition_count, rng, is_byte_stream=False):
    """Feed a mapper's output in chunks cut anywhere, and return each partition's runs."""
    config = ShuffleConfig.from_message(shuffle)
    with open(path, "wb", buffering=0) as file:
        writer = SpillWriter(file.fileno(), config, partition_count)
        buffer = SortBuffer(
            config.spill_bytes, lambda full: writer.write_spill(full, is_byte_stream)
        )
        cuts = sorted(rng.choices(range(len(text) + 1), k=min(len(text) // 3000, 1000)))
        rest = b""
        for start, end in pairwise([0, *cuts, len(text)]):
            rest += text[start:end]
            batch, consumed = parse_lines(rest, b"\t", 1, end == len(text))
            buffer.add_batch(batch)
            rest = rest[consumed:]
        if last := buffer.take_batch():
            writer.write_spill(last, is_byte_stream)
    segments = [
        RunSegment(str(path), *bounds, writer.layout, writer.runs.max_block_bytes, 0)
        for bounds in pairwise([0, *writer.run_ends])
    ]
    return [
        [segment for segment in segments[number::partition_count] if segment.end > segment.start]
        for number in range(partition_count)
    ]


def check_shuffle_against_model(rng, shuffle, keys, directory):
    partition_count, is_byte_stream = rng.choice([1, 2, 3, 7]), rng.random() < 0.5
    endings = rng.choice([[b"\n"], [b"\n", b"\r\n"]])
    suffixes = [b"", b"\t", b"\ta\tb", *(b"\t%d" % number for number in range(3))]
    lines = [key + rng.choice(suffixes) for key in keys]
    map_cuts = sorted(rng.choices(range(len(lines) + 1), k=rng.randint(0, 4)))
    outputs = []
    for number, (start, stop) in enumerate(pairwise([0, *map_cuts, len(lines)])):
        text = b"".join(line + rng.choice(endings) for line in lines[start:stop])
        path = directory / f"map{number}"
        outputs.append(write_map_output(path, text, shuffle, partition_count, rng, is_byte_stream))

    pairs = [model.split_line(line) for line in lines]
    partitions = {key: model.compute_partition(key, shuffle, partition_count) for key in set(keys)}
    for number in range(partition_count):
        expected = model.sort_pairs([p for p in pairs if partitions[p[0]] == number], shuffle)
        segments = [segment for output in outputs for segment in output[number]]
        batches = merge_segments(segments, shuffle, directory, merge_bytes=rng.choice([1, 10**8]))
        expected_rows = [b"%s\t%s\n" % pair for pair in expected]
        assert join_content(batches) == b"".join(expected_rows)
        assert sum(batch.record_count for batch in batches) == len(expected)
        if not is_byte_stream:
            assert [row for b in batches for row in b.records.rows.to_list()] == expected_rows

        statistics, sizes = KeyStatistics(), Counter()
        for key, value in expected:
            sizes[key] += len(key) + len(value) + 2
        assert sum(map(statistics.add_batch, batches)) == len(sizes)
        heavy_keys = statistics.list_heavy_keys()
        assert [key.size_bytes for key in heavy_keys] == [n for _, n in sizes.most_common(5)]


@pytest.mark.parametrize("seed", range(80))
def test_shuffle_matches_model_for_any_buffer_and_reducer_count(seed, tmp_path):
    rng = random.Random(seed)
    shuffle = generate_shuffle(rng)
    keys = generate_keys(rng, rng.choice([0, 1, 50, 1500, 3000]), shuffle.key_field_separator)
    if rng.random() < 0.3:
        keys = rng.choices(keys[:40], k=len(keys))
    if rng.random() < 0.2:
        keys.sort()
    check_shuffle_against_model(rng, shuffle, keys, tmp_path)


@pytest.mark.parametrize("seed", range(40))
def test_interpreted_shuffle_matches_model(seed, tmp_path):
    rng = random.Random(seed)
    shuffle = generate_shuffle(rng)
    keys = generate_keys(rng, rng.choice([10, 150]), shuffle.key_field_separator)
    with interpret_kernels():
        check_shuffle_against_model(rng, shuffle, rng.choices(keys, k=150), tmp_path)


@pytest.mark.parametrize("length", [32_750, 65_530, 262_120])
@pytest.mark.parametrize("seed", range(4))
def test_shuffle_matches_model_at_limits_of_entry_header(length, seed, tmp_path):
    rng = random.Random(seed)
    shuffle = Shuffle(buffer_bytes=1_000_000, key_field_separator=b",", sort_values=seed == 3)
    keys = [b"k" * (length + rng.randrange(24)) + generate_bytes(rng, b"az", 2) for _ in range(8)]
    check_shuffle_against_model(rng, shuffle, rng.choices([b"k", *keys], k=20), tmp_path)


@pytest.mark.parametrize("seed", range(40))
def test_large_batch_sorts_as_model_does(seed):
    rng = random.Random(seed)
    shuffle, partition_count = generate_shuffle(rng), rng.choice([1, 4, 300])
    keys = generate_keys(rng, 3000, shuffle.key_field_separator)
    pairs = [(key, b"%d" % rng.randrange(99_999)) for key in keys]
    batch, options = make_batch(pairs, RecordLayout()), ShuffleConfig.from_message(shuffle).sort

    partitions = assign_partitions(batch, options, partition_count)
    order = sort_rows(add_sort_keys(batch, options).sort_keys, partitions)

    expected = {key: model.compute_partition(key, shuffle, partition_count) for key in set(keys)}
    assert partitions.tolist() == [expected[key] for key in keys]
    expected_pairs = sorted(model.sort_pairs(pairs, shuffle), key=lambda pair: expected[pair[0]])
    assert [pairs[row] for row in order] == expected_pairs


@pytest.mark.parametrize("byte", [b"\0", b"a"])
def test_keys_that_are_prefixes_of_each_other_sort_by_length(byte):
    lengths = random.Random(0).choices(range(300), k=2000)
    keys = Column.from_strings(byte * length for length in lengths)
    order = sort_rows(keys.spans, np.zeros(len(keys), np.int32))
    assert order.tolist() == sorted(range(len(keys)), key=lengths.__getitem__)


def test_long_keys_are_partitioned_as_model_does():
    rng = random.Random(0)
    keys = [rng.randbytes(size) for size in (0, 65_536, 0, 1, 200_000, 15, 16, 17, 3)]
    column = Column.from_strings(keys)
    batch = RecordBatch(column, column.lengths, RecordLayout())
    partitions = assign_partitions(batch, ShuffleConfig.from_message(Shuffle()).sort, 1009)
    assert partitions.tolist() == [model.compute_partition(key, Shuffle(), 1009) for key in keys]


def test_repeated_keys_are_grouped_with_values_in_input_order():
    rng = random.Random(0)
    keys = [b"", b"\0", b"k" * 14, b"k" * 15, b"k" * 40 + b"a", b"k" * 40 + b"b"]
    pairs = [(rng.choice(keys), b"%d" % number) for number in range(1000)]
    expected = {}
    for key, value in pairs:
        expected.setdefault(key, []).append(b"%s\t%s\n" % (key, value))

    grouped = group_equal_keys(make_batch(pairs))

    assert grouped.batch.keys.to_column().to_list() == list(expected)
    assert grouped.batch.rows.to_list() == list(map(b"".join, expected.values()))
    assert grouped.record_counts.tolist() == list(map(len, expected.values()))


def test_distinct_keys_are_not_grouped():
    assert group_equal_keys(make_batch([(b"%d" % number, b"") for number in range(1000)])) is None


@pytest.mark.parametrize(
    ("megabytes", "spill_sizes"),
    [([10] * 7, [3, 3, 1]), ([11, 11, 12, 1], [3, 1]), ([1, 40, 1], [1, 1, 1])],
)
def test_long_row_starts_new_spill_instead_of_growing_buffer(megabytes, spill_sizes):
    lines = [b"%d\t%s\n" % (n, b"x" * size * 10**6) for n, size in enumerate(megabytes)]
    batches = []
    buffer = SortBuffer(32 << 20, batches.append)
    for line in lines:
        buffer.add_batch(parse_lines(line, b"\t", 1, True)[0])
    batches.append(buffer.take_batch())
    assert [len(batch) for batch in batches] == spill_sizes
    assert [row for batch in batches for row in batch.rows.to_list()] == lines


def test_sliced_spill_keeps_equal_keys_in_input_order(tmp_path):
    rng, config = random.Random(0), ShuffleConfig.from_message(Shuffle())
    lines = [b"%d\t%0200d\n" % (rng.randrange(50_000), row) for row in range(75_001)]
    with open(tmp_path / "map", "wb", buffering=0) as file:
        writer = SpillWriter(file.fileno(), config, 1)
        writer.write_spill(parse_lines(b"".join(lines), b"\t", 1, True)[0], True, max_slices=8)
    segments = [
        RunSegment(file.name, *bounds, writer.layout, writer.runs.max_block_bytes)
        for bounds in pairwise([0, *writer.run_ends])
    ]

    merged = join_content(merge_segments(segments, Shuffle(), tmp_path))

    assert len(segments) == 3
    assert merged == b"".join(sorted(lines, key=lambda line: line.split(b"\t")[0]))


ROW_GENERATORS = {
    "one hot key": lambda rng, row: b"hot\t%060d\n" % row,
    "distinct keys": lambda rng, row: b"%x\t%060d\n" % (rng.getrandbits(60), row),
    "huge values": lambda rng, row: b"" if row % 10_000 else b"%d\t%s\n" % (row, b"x" * 900_000),
}


@pytest.mark.parametrize("generate_row", ROW_GENERATORS.values(), ids=ROW_GENERATORS)
def test_merge_for_command_holds_only_small_blocks(generate_row, tmp_path):
    rng, shuffle = random.Random(1), Shuffle(buffer_bytes=1 << 20)
    lines = [generate_row(rng, row) for row in range(100_000)]
    (segments,) = write_map_output(tmp_path / "map", b"".join(lines), shuffle, 1, rng, True)

    batches = merge_segments(segments, shuffle, tmp_path)

    assert join_content(batches) == b"".join(sorted(lines, key=lambda line: line.split(b"\t")[0]))
    assert max(segment.buffer_bytes for segment in segments) < shuffle.buffer_bytes / 128
    assert max(len(batch.records.rows.content) for batch in batches) <= shuffle.buffer_bytes / 32


def test_every_corrupt_or_missing_byte_of_run_is_detected(tmp_path):
    path, shuffle = tmp_path / "map", Shuffle(buffer_bytes=50_000)
    text = b"".join(b"k%d\tv\n" % number for number in range(12))
    (segments,) = write_map_output(path, text, shuffle, 1, random.Random(0))
    intact = path.read_bytes()
    for offset in range(len(intact)):
        flipped = intact[:offset] + bytes([intact[offset] ^ 0x40]) + intact[offset + 1 :]
        for corrupt in (intact[:offset], flipped):
            path.write_bytes(corrupt)
            with pytest.raises(CorruptRunError):
                merge_segments(segments, shuffle, tmp_path)


@pytest.mark.parametrize("row_count", [40, 20_000])
def test_heavy_key_is_partitioning_field_even_if_its_rows_are_not_adjacent(row_count):
    fields = [b"%d" % row if row % 4 == 0 else b"hot" for row in range(row_count)]
    text = b"".join(b"%06d.%s\t\n" % (row, field) for row, field in enumerate(fields))
    records = parse_lines(text, b"\t", 1, True)[0]
    second_field = KeyRange(start_field=2, start_byte=1, end_field=2)
    shuffle = Shuffle(
        partitioner=Shuffle.KEY_FIELDS, partition_ranges=[second_field], key_field_separator=b"."
    )
    statistics = KeyStatistics(ShuffleConfig.from_message(shuffle).sort)
    batch = MergedBatch(records, np.ones(row_count, bool), row_count, 1.0)
    assert statistics.add_batch(batch) == row_count
    heaviest, *others = statistics.list_heavy_keys()
    assert all(key.size_bytes <= 20 for key in others)  # Each of them has one row.
    assert (heaviest.key, heaviest.fraction) == (b"hot", pytest.approx(0.75, abs=0.1))
