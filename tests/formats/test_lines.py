import codecs
import gzip
import random
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from howdah.formats.errors import MAX_RECORD_BYTES, FormatError
from howdah.protos.generated.job_pb2 import Input, StreamFormat
from support.fixtures.formats import (
    collect_pairs,
    enumerate_split_points,
    make_reader,
    make_readers,
    read_pairs,
    use_small_buffers,
)

FRAGMENTS = [b"a", b"b", b";", b";", b"\t", b"\n", b"\r", b"\r\n", b"aaaaaaaaaaaa", codecs.BOM_UTF8]
files = st.lists(st.sampled_from(FRAGMENTS), max_size=14).map(b"".join)
input_configs = st.fixed_dictionaries(
    {"skip_header_lines": st.sampled_from([0, 0, 1, 3])},
    optional={
        "record_delimiter": st.sampled_from([b";", b";;", b"a;", b"aba", b"\n\n", b";;;", b"aa;a"]),
        "skip_lines_of_bytes": st.integers(0, 15),
    },
)
buffer_sizes = st.sampled_from([1, 2, 5, 1000])


def compute_expected_records(
    data, record_delimiter=b"", skip_header_lines=0, skip_lines_of_bytes=1000
):
    ending = re.compile(re.escape(record_delimiter) or b"\r\n|\r|\n")
    first = position = 3 if data.startswith(codecs.BOM_UTF8) else 0
    records = []
    while position < len(data):
        match = ending.search(data, position)
        end, after = match.span() if match else (len(data), len(data))
        records.append((0 if position == first else position, data[position:end], after - position))
        position = after
    expected = records[skip_header_lines:]
    return [
        (offset.to_bytes(8), line) for offset, line, size in expected if size < skip_lines_of_bytes
    ]


def read_mapper_stdin(readers):
    stream = StreamFormat(separator=b"\t")
    return b"".join(bytes(chunk) for reader in readers for chunk in reader.read_encoded(stream))


@given(files, input_configs, buffer_sizes)
def test_records_do_not_depend_on_split_points(data, config, buffer_size):
    with use_small_buffers(buffer_size):
        for split_points in enumerate_split_points(data):
            assert read_pairs(data, split_points, **config) == compute_expected_records(
                data, **config
            )


@given(files, input_configs, buffer_sizes)
def test_mapper_receives_each_line_once(data, config, buffer_size):
    expected = [line + b"\n" for _, line in compute_expected_records(data, **config)]
    with use_small_buffers(buffer_size):
        for split_points in enumerate_split_points(data):
            readers = make_readers(data, split_points, ignore_key=True, **config)
            assert read_mapper_stdin(readers) == b"".join(expected)
            assert sum(reader.records_read for reader in readers) == len(expected)


@given(files, input_configs, buffer_sizes)
def test_compressed_file_is_decoded(data, config, buffer_size):
    with use_small_buffers(buffer_size):
        assert read_pairs(gzip.compress(data), name="a.gz", **config) == compute_expected_records(
            data, **config
        )


@given(files, st.sampled_from([b"\t", b";;"]), buffer_sizes)
def test_key_value_lines_split_at_the_first_separator(data, separator, buffer_size):
    expected = [line.partition(separator)[::2] for _, line in compute_expected_records(data)]
    config = {"format": Input.KEY_VALUE, "key_value_separator": separator}
    with use_small_buffers(buffer_size):
        for split_points in enumerate_split_points(data):
            assert read_pairs(data, split_points, **config) == expected


def test_range_includes_line_starting_at_its_end():
    readers = make_readers(b"ab\ncd\nef\n", [3], ignore_key=True)
    assert [read_mapper_stdin([reader]) for reader in readers] == [b"ab\ncd\n", b"ef\n"]
    assert [(reader.bytes_read, reader.fraction) for reader in readers] == [(6, 1), (3, 0.5)]


def test_n_line_ranges_are_exact():
    readers = make_readers(b"\nab\r\nc", [1, 5], format=Input.N_LINE)
    assert [read_mapper_stdin([reader]) for reader in readers] == [b"0\t\n", b"1\tab\n", b"5\tc\n"]


@pytest.mark.parametrize("bom", ["", "\ufeff"])
@pytest.mark.parametrize("encoding", ["utf-16le", "utf-16be", "utf-32le", "utf-32be"])
@pytest.mark.parametrize(
    "text", ["a\r\n", "id,name\n1,Zoë 😀\n" * 200, "привет мир\n", "no line end"]
)
def test_wide_encoding_is_rejected_and_named(text, encoding, bom):
    with pytest.raises(FormatError, match=f"{encoding.upper()} text.*iconv"):
        read_pairs((bom + text).encode(encoding))


@pytest.mark.parametrize("format", [Input.TEXT, Input.N_LINE])
@pytest.mark.parametrize("encoding", ["utf-16", "utf-16le", "utf-32"])
@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_wide_encoding_is_rejected_when_first_split_is_one_line(format, encoding, ending):
    data = f"the first line{ending}the second{ending}".encode(encoding)
    split_point = data.index(ending[0].encode()) + 1 if format == Input.N_LINE else 3
    with pytest.raises(FormatError, match="iconv"):
        read_mapper_stdin(make_readers(data, [split_point], format=format)[:1])


def test_chinese_with_bom_and_no_zero_byte_is_rejected():
    with pytest.raises(FormatError, match="iconv -f UTF-16 "):
        read_pairs("你好世界".encode("utf-16"))


BINARY = {
    "a few zeros": b"n\x00ul\tv\x00\n",
    "Latin-1 that looks like a BOM": b"\xff\xfe\tx\n",
    "small integers": b"".join(n.to_bytes(4) for n in range(100)),
    "zeros": bytes(4000),
    "random": random.Random(1).randbytes(5000),
    "random after a BOM": b"\xff\xfe" + random.Random(2).randbytes(5000),
    "find -print0": b"./a\0./b/c\0./d\0",
}


@pytest.mark.parametrize("data", BINARY.values(), ids=BINARY)
def test_binary_data_passes(data):
    assert read_pairs(data) == compute_expected_records(data, skip_lines_of_bytes=len(data) + 1)


def test_line_at_limit_is_accepted():
    reader = make_reader(b"a\n" + b"x" * MAX_RECORD_BYTES + b"\nb", ignore_key=True)
    assert sum(map(len, reader.read_encoded(StreamFormat()))) == MAX_RECORD_BYTES + 5


def test_line_over_limit_is_rejected_early_unless_skipped():
    data = b"a\n" + b"x" * (MAX_RECORD_BYTES + (8 << 20)) + b"\nb"
    reader = make_reader(data, end=1000, ignore_key=True)
    with pytest.raises(FormatError, match="at byte 2 is longer than the limit of 64 MiB"):
        read_mapper_stdin([reader])
    assert reader.bytes_read < MAX_RECORD_BYTES + 100
    pairs = collect_pairs(make_reader(data, skip_lines_of_bytes=1 << 20).read_batches())
    assert [line for _, line in pairs] == [b"a", b"b"]


def test_short_lines_after_a_long_one_come_in_bounded_batches():
    sizes = list(map(len, make_reader(b"x" * 9_000_000 + b"\n" * 6_000_000).read_batches()))
    assert sum(sizes) == 6_000_000
    assert max(sizes) <= 2 << 20
