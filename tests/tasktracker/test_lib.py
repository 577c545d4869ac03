import math
from collections import Counter
from functools import reduce
from itertools import groupby, pairwise
from operator import add, itemgetter
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from howdah.formats.errors import FormatError
from howdah.formats.java import to_string
from howdah.protos.generated.job_pb2 import FieldSelection, TaskProgram
from howdah.tasktracker.lib import distinct_values
from howdah.tasktracker.lib.dispatch import run_combiner, run_mapper, run_reducer
from support.fixtures.formats import collect_pairs, make_batch, write_part

AGGREGATE = TaskProgram(builtin=TaskProgram.AGGREGATE)


def format_double(value):
    return to_string.format_numbers(np.array([value], float))[0].decode()


def format_histogram(values):
    totals = Counter()
    for value in values:
        item, count = value.rsplit("\t", 1) if "\t" in value else (value, 1)
        totals[item] += int(count)
    counts = sorted(totals.values())
    mean = sum(counts) / len(counts)
    deviation = math.sqrt(reduce(add, ((n - mean) * (n - mean) for n in counts)) / len(counts))
    statistics = (len(counts), counts[0], counts[len(counts) // 2], counts[-1])
    return "\t".join([*map(str, statistics), format_double(mean), format_double(deviation)])


def encode_utf_16(text):
    return text.encode("utf-16-be")


longs = st.sampled_from(["1", "-7", "+4", "007", str(2**63 - 1), str(-(2**63))])
doubles = st.sampled_from(["0.1", "-3", "1e17", " 2.5 ", "+.5", "7.", "1E-9", "-Infinity"])
strings = st.sampled_from(["", "a", "b", "ab", "é", "\uffee", "😀"])
weighted = strings | st.builds("{}\t{}".format, strings | st.just("a\t1"), st.integers(-2, 9))
KINDS = {
    "LongValueSum": (longs, lambda values: sum(map(int, values))),
    "LongValueMax": (longs, lambda values: max(map(int, values))),
    "LongValueMin": (longs, lambda values: min(map(int, values))),
    "DoubleValueSum": (doubles, lambda values: format_double(reduce(add, map(float, values), 0.0))),
    "StringValueMax": (strings, lambda values: max(values, key=encode_utf_16)),
    "StringValueMin": (strings, lambda values: min(values, key=encode_utf_16)),
    "UniqValueCount": (strings, lambda values: len(set(values))),
    "ValueHistogram": (weighted, format_histogram),
}


def make_batches(pairs, split_points=()):
    records = make_batch([(key.encode(), value.encode()) for key, value in pairs])
    bounds = [0, *sorted(min(point, len(pairs)) for point in split_points), len(pairs)]
    return iter([records.slice_rows(start, stop) for start, stop in pairwise(bounds)])


@st.composite
def generate_sorted_pairs(draw):
    pairs = []
    for kind in draw(st.sets(st.sampled_from(list(KINDS)), max_size=3)):
        keys = st.sampled_from([f"{kind}:{name}" for name in ("", "a", "a:b", "c")])
        pairs += draw(st.lists(st.tuples(keys, KINDS[kind][0]), min_size=3, max_size=15))
    return sorted(pairs, key=itemgetter(0))


@given(
    generate_sorted_pairs(),
    st.lists(st.integers(0, 25), max_size=6),
    st.sampled_from([1, 150, 10_000]),
)
def test_aggregates_match_reference_model(pairs, split_points, memory_bytes):
    expected = []
    for key, group in groupby(pairs, itemgetter(0)):
        kind, _, name = key.partition(":")
        result = KINDS[kind][1]([value for _, value in group])
        expected.append((name.encode(), str(result).encode()))
    with patch.object(distinct_values, "MEMORY_BYTES", memory_bytes):
        assert collect_pairs(run_reducer(AGGREGATE, make_batches(pairs, split_points))) == expected
    combined = run_combiner(AGGREGATE, make_batches(pairs, split_points))
    assert collect_pairs(run_reducer(AGGREGATE, combined)) == expected


def test_large_batch_is_summed_across_slices():
    pairs = [(f"LongValueSum:{n // 150_000}", "1") for n in range(400_000)]
    sums = collect_pairs(run_reducer(AGGREGATE, make_batches(pairs)))
    assert sums == [(b"0", b"150000"), (b"1", b"150000"), (b"2", b"100000")]


INVALID_INPUTS = [
    ("word", "1", "'word' is not of the form Kind:id"),
    ("LongValueSum", "1", "not of the form Kind:id"),
    ("LongSum:a", "1", "The kinds are: LongValueSum"),
    *[
        ("LongValueSum:a", value, f"LongValueSum: '{value}' is not a whole")
        for value in ("", "1.5", "0x1F", "1-", " 1")
    ],
    *[
        ("DoubleValueSum:a", value, f"'{value}' is not a number")
        for value in ("", "inf", "1,5", "1e", ".")
    ],
    ("ValueHistogram:a", "x\ty", "'y' is not a whole number"),
    ("ValueHistogram:a", f"x\t{2**63}", "does not fit in 64 bits"),
]


@pytest.mark.parametrize(("key", "value", "message"), INVALID_INPUTS)
def test_aggregate_reports_invalid_input(key, value, message):
    with pytest.raises(FormatError, match=message):
        list(run_reducer(AGGREGATE, make_batches([(key, value)])))


def select_fields(row, separator, numbers, tail=None):
    fields = row.split(separator)
    while row and fields and not fields[-1]:
        fields.pop()
    if not numbers and tail is None:
        return None
    selected = [fields[number] if number < len(fields) else "" for number in numbers]
    return separator.join(selected + ([] if tail is None else fields[tail:]))


numbers = st.lists(st.integers(0, 4), max_size=3)
rows = st.text("ab,,:", max_size=8)


@given(
    st.lists(st.tuples(rows, rows), max_size=5),
    st.sampled_from([",", ",,", ",:"]),
    st.tuples(numbers, numbers, st.none() | st.integers(0, 3)).filter(
        lambda s: s != ([], [], None)
    ),
)
def test_field_selection_matches_reference_model(pairs, separator, spec):
    key_fields, value_fields, tail = spec
    config = FieldSelection(
        separator=separator.encode(),
        key_fields=key_fields,
        value_fields=value_fields,
        all_values_from=tail,
    )

    def select_key_and_value(row):
        selections = (
            select_fields(row, separator, key_fields),
            select_fields(row, separator, value_fields, tail),
        )
        return [text.encode() for text in selections if text is not None]

    mapped = run_mapper(
        TaskProgram(field_selection=config), make_batches(pairs, [2]), ignore_key=True
    )
    assert collect_pairs(mapped) == [(*select_key_and_value(value), b"")[:2] for _, value in pairs]
    part = write_part(run_reducer(TaskProgram(field_selection=config), make_batches(pairs, [2])))
    lines = [b"\t".join(select_key_and_value(separator.join(pair))) + b"\n" for pair in pairs]
    assert part["part-00007"] == b"".join(lines)


def test_default_selection_keeps_all_fields():
    program = TaskProgram(field_selection=FieldSelection(separator=b","))
    assert collect_pairs(run_mapper(program, make_batches([("a", "b")]), ignore_key=False)) == [
        (b"a,b", b"")
    ]
