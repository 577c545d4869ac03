"""Joining the lines of CSV records, against Python's `csv` and on stray quotes."""

import csv
import io
import random

import numpy as np
import pytest

from howdah.formats.text.csv_records import join_quoted_lines


def split_records(text, lines_per_chunk):
    lines, chunks = text.splitlines(keepends=True), []
    for index in range(0, len(lines), lines_per_chunk):
        group = lines[index : index + lines_per_chunk]
        chunks.append((b"".join(group), np.cumsum([0, *map(len, group[:-1])])))
    records = []
    for data, line_starts, first_lines in join_quoted_lines(chunks, b","):
        starts = [*line_starts[first_lines]]
        records += [data[a:b] for a, b in zip(starts, [*starts[1:], None], strict=True)]
    return records


@pytest.mark.parametrize("lines_per_chunk", [1, 3, 1000])
def test_records_match_csv_writer(lines_per_chunk):
    generator, expected = random.Random(lines_per_chunk), []
    for _ in range(500):
        fields = ["".join(generator.choices('a",\n', k=generator.randrange(5))) for _ in range(3)]
        csv.writer(buffer := io.StringIO(), lineterminator="\n").writerow(fields)
        expected.append(buffer.getvalue().encode())
    assert split_records(b"".join(expected), lines_per_chunk) == expected


@pytest.mark.parametrize("lines_per_chunk", [1, 1000])
@pytest.mark.parametrize(
    "expected",
    [
        [b'1,"never closed\n', b"2,b\n", b'3,""\n'],
        [b'1,"stray\n', b"2,b\n", b'3,"c\nd"\n'],
        [b'1,5" disk\n', b'2,3"\n', b'"a"b,"c\nd"\n'],
    ],
)
def test_stray_quote_joins_no_lines(expected, lines_per_chunk):
    assert split_records(b"".join(expected), lines_per_chunk) == expected
