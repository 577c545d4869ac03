"""Parquet and ORC to JSON lines: every type, every cut point, and corrupt files."""

import base64
import io
import json
import random
import uuid
from contextlib import nullcontext, suppress
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from itertools import pairwise

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import orc

from howdah.formats.errors import FormatError
from howdah.formats.tables.footers import list_row_group_offsets, list_stripe_offsets
from howdah.formats.tables.partitions import format_partition, infer_partition_columns
from howdah.formats.tables.reading import table_reader
from howdah.formats.tables.reading.table_reader import OrcReader, ParquetReader
from howdah.jobtracker.submission.splits import Range
from howdah.jobtracker.submission.table_splits import align_ranges
from support.fixtures.formats import interpret_kernels
from support.fixtures.tables import generate_shape, generate_value, write_parquet

READERS = [ParquetReader, OrcReader]
OFFSET_LISTERS = {ParquetReader: list_row_group_offsets, OrcReader: list_stripe_offsets}


def write_table(table, reader_class=ParquetReader, group_rows=10**6, **options):
    file = io.BytesIO()
    if reader_class is ParquetReader:
        pq.write_table(table, file, row_group_size=group_rows, **options)
    else:
        stripes = {"stripe_size": 1, "batch_size": group_rows} if group_rows < 10**6 else {}
        orc.write_table(table, file, **stripes, **options)
    return file.getvalue()


def read_text(data, reader_class=ParquetReader, start=0, end=None, **options):
    reader = reader_class(io.BytesIO(data), len(data), **options)
    batches = reader.read_lines(start, len(data) if end is None else end)
    return b"".join(lines.content.tobytes() for lines in batches).decode()


def parse_lines(text):
    return [json.loads(line) for line in text.split("\n")[:-1]]


def format_column(texts):
    return "".join(f'{{"c":{text}}}\n' for text in texts)


COMMON_TYPES = [
    (pa.int64(), [-(2**63), 2**53 + 1], ["-9223372036854775808", "9007199254740993"]),
    (pa.bool_(), [True, False], ["true", "false"]),
    (pa.float64(), [1.0, -0.0, 0.1, 1e300, 5e-324], ["1.0", "-0.0", "0.1", "1e+300", "5e-324"]),
    (pa.float64(), [np.nan, np.inf, -np.inf], ["NaN", "Infinity", "-Infinity"]),
    (pa.float32(), [0.1], ["0.10000000149011612"]),
    (pa.decimal128(38, 10), [Decimal(0), Decimal("-1e-9")], ["0.0000000000", "-0.0000000010"]),
    (pa.decimal128(38, 2), [Decimal("9" * 36 + ".99")], ["9" * 36 + ".99"]),
    (pa.decimal128(5, 0), [Decimal(-12)], ["-12"]),
    (pa.string(), ['\0\x1f\t\n\r"\\é', ""], [r'"\u0000\u001f\t\n\r\"\\é"', '""']),
    (pa.binary(), [b"\xff\0", b""], ['"/wA="', '""']),
    (pa.date32(), [date(1, 1, 1), date(2024, 2, 29)], ['"0001-01-01"', '"2024-02-29"']),
    (pa.timestamp("ns"), [1, 0], ['"1970-01-01T00:00:00.000000001"', '"1970-01-01T00:00:00"']),
    (pa.timestamp("ms", "Asia/Tokyo"), [1500], ['"1970-01-01T00:00:01.500Z"']),
    (pa.list_(pa.list_(pa.int8())), [[[1, None], [], None], []], ["[[1,null],[],null]", "[]"]),
    (pa.struct({'"\n': pa.int8()}), [{'"\n': 1}, {}], [r'{"\"\n":1}', r'{"\"\n":null}']),
    (pa.map_(pa.string(), pa.int8()), [[("a", 1), ("b", None)], []], ['{"a":1,"b":null}', "{}"]),
    (pa.map_(pa.int8(), pa.list_(pa.string())), [[(-1, ["x"])]], ['{"-1":["x"]}']),
]
PARQUET_TYPES = [
    (pa.uint64(), [2**64 - 1], ["18446744073709551615"]),
    (pa.null(), [None], ["null"]),
    (pa.float16(), [np.float16(1.5)], ["1.5"]),
    (pa.decimal256(50, 1), [Decimal("1" * 49 + ".5")], ["1" * 49 + ".5"]),
    (pa.large_string(), ["a"], ['"a"']),
    (pa.string_view(), ["a" * 20], [f'"{"a" * 20}"']),
    (pa.json_(), ['{"a":1}'], [r'"{\"a\":1}"']),
    (pa.binary(2), [b"ab"], ['"YWI="']),
    (pa.uuid(), [uuid.UUID(int=255).bytes], ['"00000000-0000-0000-0000-0000000000ff"']),
    (pa.dictionary(pa.int8(), pa.string()), ["a\n", "b", "a\n"], [r'"a\n"', '"b"', r'"a\n"']),
    (pa.date32(), [3_000_000, -800_000], ['"+10183-09-21"', '"-0221-09-04"']),
    (pa.date64(), [date(1969, 12, 31)], ['"1969-12-31"']),
    (pa.timestamp("us"), [-1], ['"1969-12-31T23:59:59.999999"']),
    (pa.time32("ms"), [time(23, 59, 58, 5000)], ['"23:59:58.005"']),
    (pa.time64("ns"), [1], ['"00:00:00.000000001"']),
    (pa.duration("ms"), [timedelta(seconds=-2)], ["-2000"]),
    (pa.large_list(pa.int8()), [[1, 2]], ["[1,2]"]),
    (pa.list_(pa.int8(), 2), [[1, 2], [3, 4]], ["[1,2]", "[3,4]"]),
]


@pytest.mark.parametrize(
    ("reader_class", "arrow_type", "values", "texts"),
    [(reader_class, *case) for case in COMMON_TYPES for reader_class in READERS]
    + [(ParquetReader, *case) for case in PARQUET_TYPES],
    ids=lambda value: str(value) if isinstance(value, pa.DataType) else "",
)
def test_values_are_exact(reader_class, arrow_type, values, texts):
    if not pa.types.is_fixed_size_list(arrow_type):  # Arrow cannot store a null one.
        values, texts = [None, *values], ["null", *texts]
    data = write_table(pa.table({"c": pa.array(values * 9, arrow_type)}), reader_class)
    assert read_text(data, reader_class) == format_column(texts * 9)
    with interpret_kernels():
        assert read_text(data, reader_class) == format_column(texts * 9)


def test_int96_timestamps_keep_range_and_precision():
    far = pa.array([[datetime(9999, 12, 31, 1, 2, 3, 4)], None], pa.list_(pa.timestamp("us")))
    table = pa.table({"far": far, "fine": pa.array([123_456_789, None], pa.timestamp("ns"))})
    data = write_table(table, use_deprecated_int96_timestamps=True, store_schema=False)
    assert parse_lines(read_text(data)) == [
        {"far": ["9999-12-31T01:02:03.000004"], "fine": "1970-01-01T00:00:00.123456789"},
        {"far": None, "fine": None},
    ]


def test_orc_union_is_its_branch_value():
    branches = [pa.array([1, None]), pa.array([None, "a"])]
    union = pa.UnionArray.from_sparse(pa.array([0, 1], pa.int8()), branches)
    data = write_table(pa.table({"c": union}), OrcReader)
    assert read_text(data, OrcReader) == format_column(["1", '"a"'])


def test_random_timestamps_and_binary_values_match_python():
    rng = random.Random(0)
    first = datetime(1, 1, 1, tzinfo=UTC)
    times = [first + timedelta(microseconds=rng.randrange(315 * 10**15)) for _ in range(3000)]
    blobs = [rng.randbytes(rng.randrange(9)) for _ in times]
    rows = parse_lines(read_text(write_table(pa.table({"time": times, "blob": blobs}))))
    assert [datetime.fromisoformat(row["time"]) for row in rows] == times
    assert [base64.b64decode(row["blob"]) for row in rows] == blobs


def test_duckdb_file_survives_round_trip(tmp_path):
    query = duckdb.connect(config={"autoinstall_known_extensions": False}).execute
    query(f"""COPY (SELECT 1.25::DECIMAL(9,2) a, DATE '2024-01-31' b, MAP {{1: [2.5::DOUBLE]}} c,
        TIMESTAMP '9999-01-01 01:02:03.5' d, 'a'::BLOB e, TIME '01:02:03' f)
        TO '{tmp_path}/t.parquet'""")
    text = read_text((tmp_path / "t.parquet").read_bytes())
    schema = "a decimal(9,2), b date, c map<int,array<double>>, d timestamp, e binary, f time"
    (tmp_path / "copy.parquet").write_bytes(write_parquet(text, schema))
    expected = query(f"FROM '{tmp_path}/t.parquet'").fetchall()
    assert query(f"FROM '{tmp_path}/copy.parquet'").fetchall() == expected


@pytest.mark.parametrize("reader_class", READERS)
@pytest.mark.parametrize("seed", range(12))
def test_random_rows_are_read_unchanged(reader_class, seed, monkeypatch):
    rng = random.Random(seed)
    shape = generate_shape(rng)
    rows = [generate_value(rng, shape, 0) for _ in range(60)]
    text = "".join(f"{json.dumps(row)}\n" for row in rows).replace("\\u0000", "0")
    table = pq.read_table(io.BytesIO(write_parquet(text)))
    monkeypatch.setattr(table_reader, "_MAX_BATCH_ROWS", rng.randint(1, 30))
    with interpret_kernels() if seed % 4 == 0 else nullcontext():
        actual = read_text(write_table(table, reader_class, 25), reader_class)
    assert parse_lines(actual) == parse_lines(text)


@pytest.mark.parametrize("reader_class", READERS)
def test_each_row_is_read_once_at_every_cut_point(reader_class):
    rng = random.Random(0)
    table = pa.table({"n": [str(rng.randrange(100)) for _ in range(rng.randint(5, 6))]})
    data = write_table(table, reader_class, rng.randint(2, 3))
    offsets = OFFSET_LISTERS[reader_class](io.BytesIO(data), len(data))
    expected = read_text(data, reader_class)
    assert len(offsets) > 1
    assert parse_lines(expected) == table.to_pylist()
    for cut in range(1, len(data)):
        head = read_text(data, reader_class, 0, cut)
        assert head + read_text(data, reader_class, cut) == expected
        assert bool(head) == (cut > offsets[0])
        ranges = align_ranges([Range(0, 0, cut), Range(0, cut, len(data) - cut)], offsets)
        assert sum(length for _, _, length in ranges) == len(data)
        assert all(start in offsets[1:] for _, start, _ in ranges[1:])
    for start, end in pairwise([*offsets, len(data)]):
        assert read_text(data, reader_class, start, start + 1) == read_text(
            data, reader_class, start, end
        )


@pytest.mark.parametrize("compression", ["uncompressed", "zlib", "snappy", "lz4", "zstd"])
def test_stripes_are_listed_for_each_codec(compression):
    table = pa.table({"n": [random.Random(seed).randbytes(70_000) for seed in range(20)]})
    data = write_table(table, OrcReader, 2, compression=compression)
    offsets = list_stripe_offsets(io.BytesIO(data), len(data))
    assert len(set(offsets)) == orc.ORCFile(io.BytesIO(data)).nstripes > 1


@pytest.mark.parametrize("reader_class", READERS)
def test_truncated_file_is_rejected_at_every_cut_point(reader_class):
    data = write_table(pa.table({"n": range(4)}), reader_class)
    for cut in range(1, len(data)):
        with pytest.raises(FormatError, match="cannot be read as"):
            read_text(data[:cut], reader_class)


@pytest.mark.parametrize("reader_class", READERS)
def test_corrupt_footer_raises_only_format_error(reader_class):
    rng, data = random.Random(0), write_table(pa.table({"n": range(4)}), reader_class, 2)
    for index in range(len(data)):
        corrupt = data[:index] + rng.randbytes(1) + data[index + 1 :]
        with suppress(FormatError):
            offsets = OFFSET_LISTERS[reader_class](io.BytesIO(corrupt), len(data))
            assert all(isinstance(offset, int) for offset in offsets)


def test_corrupt_page_fails_its_checksum():
    data = bytearray(write_parquet('{"a":"some distinctive text"}\n'))
    data[data.index(b"distinctive")] ^= 1
    with pytest.raises(FormatError, match="checksum"):
        read_text(bytes(data))


def test_storage_error_is_not_reported_as_corruption():
    class UnreachableFile(io.BytesIO):
        def read(self, size):
            raise ConnectionError("no DataNode")

    with pytest.raises(ConnectionError):
        list(ParquetReader(UnreachableFile(), 100).read_lines(0, 100))


@pytest.mark.parametrize("reader_class", READERS)
@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ([], '{"a":{"b":1},"a.b":2,"é \\"":3,"day":7}\n'),
        (["a.b"], '{"a.b":2}\n'),
        (["day", 'é "', "a"], '{"day":7,"é \\"":3,"a":{"b":1}}\n'),
        (["day"], '{"day":7}\n'),
    ],
)
def test_columns_are_selected_by_exact_name(reader_class, columns, expected):
    data = write_table(
        pa.table({"a": [{"b": 1}] * 20, "a.b": [2] * 20, 'é "': [3] * 20}), reader_class
    )
    constants = {"day": b"7", "a.b": b"0"}
    assert read_text(data, reader_class, columns=columns, constants=constants) == expected * 20


def test_unknown_or_ambiguous_column_is_rejected():
    data = write_table(pa.table([[1], [2], [3]], names=["a", "a", "b"]))
    assert read_text(data, columns=["b"]) == '{"b":3}\n'
    with pytest.raises(FormatError, match="2 columns named 'a'"):
        read_text(data)
    with pytest.raises(FormatError, match=r"no column 'B'.*'a', 'b'"):
        read_text(data, columns=["B"])


def test_large_row_group_is_streamed_and_unselected_columns_are_not_read():
    rng = random.Random(0)
    table = pa.table({"id": range(20_000), "blob": [rng.randbytes(2000) for _ in range(20_000)]})
    data = write_table(table, compression="none", write_batch_size=64)
    baseline_bytes, reader = pa.total_allocated_bytes(), ParquetReader(io.BytesIO(data), len(data))
    peak_bytes = max(pa.total_allocated_bytes() for _ in reader.read_lines(0, len(data)))
    assert peak_bytes - baseline_bytes < len(data) / 3
    reader = ParquetReader(io.BytesIO(data), len(data), ["id"])
    assert sum(map(len, reader.read_lines(0, len(data)))) == 20_000
    assert reader.bytes_read < len(data) / 50


def test_partition_types_are_the_same_for_all_files():
    uris = [
        "hdfs:///run=1/table/year=2024/zip=12345/part-0",
        "hdfs:///run=1/table/year=__HIVE_DEFAULT_PARTITION__/zip=01234/a%3Db=%C3%A9%2F/x=1",
    ]
    columns = infer_partition_columns(uris)
    assert [format_partition(uri, columns) for uri in uris] == [
        {"year": b"2024", "zip": b'"12345"', "a=b": b"null"},
        {"year": b"null", "zip": b'"01234"', "a=b": '"é/"'.encode()},
    ]
