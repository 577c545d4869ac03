"""The search for a bad record, against model programs, and the filters of a command's stdin."""

import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from howdah.tasktracker.debugging.search import (
    Cause,
    Crash,
    Finding,
    Probe,
    RecordSearch,
    SearchTimeoutError,
    is_skippable,
)
from howdah.tasktracker.streaming import input_filters

READ_ALL = 10**9


class Model:
    """Runs `program` on `records`, as a process that reads `buffer_count` records at a time.

    `program` returns None, or its error and the index of the record at which it stops.
    """

    def __init__(self, program, records, buffer_count=1, max_runs=10_000):
        self.program, self.records, self.buffer_count = program, records, buffer_count
        self.skipped, self.run_count, self.max_runs = [], 0, max_runs

    def run_probe(self, probe):
        if (run_count := self.run_count + 1) > self.max_runs:
            raise SearchTimeoutError
        self.run_count = run_count
        indexes = [index for index in range(probe.stop) if index not in self.skipped]
        indexes += [] if probe.extra is None else [probe.extra]
        if not (result := self.program([self.records[index] for index in indexes])):
            return None
        error, position = result
        read_count = min(len(indexes), (position // self.buffer_count + 1) * self.buffer_count)
        stop = indexes[read_count - 1] + 1 if read_count else 0
        return Crash(error, stop, read_count == len(indexes))

    def find_cause(self, **options):
        crash = self.run_probe(Probe(len(self.records)))
        search = RecordSearch(self.run_probe, len(self.records), self.skipped)
        return crash and search.find_cause(crash, **options)


def fail_on_negative(records):
    return next(((b"bad", index) for index, record in enumerate(records) if record < 0), None)


def fail_on_negative_or_duplicate(records):
    has_duplicate = len(set(records)) < len(records)
    return fail_on_negative(records) or (
        (b"duplicate", len(records) - 1) if has_duplicate else None
    )


def fail_on_negative_or_truncation(records):
    return fail_on_negative(records) or ((b"short", READ_ALL) if len(records) < 100 else None)


def build_records(count, *bad_indexes):
    return [-1 if index in bad_indexes else index for index in range(count)]


@given(st.sets(st.integers(0, 59), max_size=25), st.sampled_from([1, 7, READ_ALL]))
def test_skipping_leaves_out_exactly_the_bad_records(bad_indexes, buffer_count):
    bad_indexes -= {30}  # A good record among those that are sampled after index 0 or 1.
    model = Model(fail_on_negative, build_records(61, *bad_indexes), buffer_count)
    while finding := model.find_cause():
        assert is_skippable(finding, 61)
        model.skipped.append(finding.start)
    assert model.skipped == sorted(bad_indexes)


@pytest.mark.parametrize("buffer_count", [1, 7, READ_ALL])
@pytest.mark.parametrize("index", [0, 1, 50, 99])
def test_stateful_program_has_its_bad_record_found(index, buffer_count):
    model = Model(fail_on_negative_or_duplicate, build_records(100, index), buffer_count)
    assert model.find_cause() == Finding(Cause.RECORD, index, index + 1)


def test_program_that_rejects_truncated_input_has_its_bad_record_found():
    model = Model(fail_on_negative_or_truncation, build_records(100, 50), 7)
    assert model.find_cause() == Finding(Cause.RECORD, 50, 51)


INNOCENT_CASES = {
    "at start": (lambda records: (b"x", -1), Cause.BEFORE_INPUT),
    "at end": (lambda records: (b"x", READ_ALL), Cause.NO_INPUT),
    "at a count": (lambda r: (b"x", 40) if len(r) > 40 else None, Cause.POSITION),
    "at end of a long input": (lambda r: (b"x", READ_ALL) if len(r) > 40 else None, Cause.POSITION),
    "at end, naming the last record": (lambda r: (b"%r" % r[-1:], READ_ALL), Cause.POSITION),
    "on any record": (lambda r: (b"x", 0) if r else None, Cause.EVERY_RECORD),
    "after the header": (lambda r: (b"x", 1) if len(r) > 1 else None, Cause.EVERY_RECORD),
}


@pytest.mark.parametrize("buffer_count", [1, 7])
@pytest.mark.parametrize(("program", "expected"), INNOCENT_CASES.values(), ids=INNOCENT_CASES)
def test_innocent_record_is_not_skipped(program, expected, buffer_count):
    finding = Model(program, build_records(100), buffer_count).find_cause()
    assert finding.cause is expected
    assert not is_skippable(finding, 100)


@pytest.mark.parametrize("probability", [0.002, 0.05, 0.5])
@pytest.mark.parametrize("buffer_count", [1, 7, READ_ALL])
def test_random_crash_blames_no_record(probability, buffer_count):
    generator = random.Random(1)

    def crash_at_random(records):
        indexes = (index for index in range(len(records)) if generator.random() < probability)
        return next(((b"x", index) for index in indexes), None)

    for _ in range(100):
        finding = Model(crash_at_random, build_records(300), buffer_count).find_cause()
        assert not (finding and is_skippable(finding, 300))


def test_repeated_crash_of_line_reader_needs_two_probes():
    model = Model(fail_on_negative, build_records(5000, 4000))
    assert model.find_cause(is_repeated=True) == Finding(Cause.RECORD, 4000, 4001)
    assert model.run_count == 1 + 2


def test_search_timeout_gives_range_that_holds_bad_record():
    finding = Model(fail_on_negative, build_records(5000, 4000), READ_ALL, max_runs=10).find_cause()
    assert finding.cause is Cause.RANGE
    assert 0 < finding.start <= 4000 < finding.stop < 5000


@given(st.lists(st.binary(max_size=9), max_size=9), st.lists(st.integers(0, 80), max_size=8))
def test_drop_byte_ranges_matches_slicing(chunks, offsets):
    offsets = sorted(offsets)[len(offsets) % 2 :]
    expected = bytearray(b"".join(chunks))
    for start, end in reversed([*zip(offsets[::2], offsets[1::2], strict=True)]):
        del expected[start:end]
    assert b"".join(input_filters.drop_byte_ranges(iter(chunks), offsets)) == expected


def test_paced_input_has_one_line_per_chunk_only_near_its_offset():
    chunks = [b"1234567\n" * 3000] * 4
    pieces = [bytes(piece) for piece in input_filters.PacedInput(iter(chunks), 40_000)]
    assert b"".join(pieces) == b"".join(chunks)
    paced_bytes = input_filters.PACED_BYTES_BEFORE + input_filters.PACED_BYTES_AFTER
    assert pieces.count(b"1234567\n") == paced_bytes // 8
