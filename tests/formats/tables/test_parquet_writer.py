"""JSON lines to Parquet: each value is stored unchanged, or the error names it and its column."""

import io
import json
import random
from contextlib import nullcontext
from datetime import UTC, date, datetime, time
from decimal import Decimal

import pyarrow.parquet as pq
import pytest

from howdah.formats.errors import FormatError
from howdah.formats.tables.inference import ColumnSummary, infer_row_type
from howdah.formats.tables.schema import parse_schema
from howdah.formats.tables.writing import parquet_writer
from howdah.formats.tables.writing.parquet_writer import OUTDATED_FINGERPRINT, ParquetDataset
from howdah.formats.tables.writing.tokenizer import tokenize_lines
from howdah.formats.text.key_value import parse_lines
from support.fixtures.formats import interpret_kernels
from support.fixtures.tables import generate_shape, generate_value, read_parquet, write_parquet


def write_column(literals, column_type=""):
    text = "".join(f'{{"c": {literal}}}\n' for literal in literals)
    return read_parquet(write_parquet(text, column_type and f"c {column_type}"))["c"]


def generate_lines(rng, row_count):
    shape = generate_shape(rng)
    rows = [generate_value(rng, shape, 0) for _ in range(row_count)]
    separators = rng.choice([(",", ":"), (" ,\t", " : ")])
    ensure_ascii = rng.random() < 0.5
    lines = [json.dumps(row, separators=separators, ensure_ascii=ensure_ascii) for row in rows]
    return rows, [f"{line}\n".encode() for line in lines]


@pytest.mark.parametrize(
    ("literals", "arrow_type", "expected"),
    [
        (["9007199254740993", "null"], "int64", [2**53 + 1, None]),
        (["-9223372036854775808", "9223372036854775807"], "int64", [-(2**63), 2**63 - 1]),
        (["18446744073709551615", "0"], "uint64", [2**64 - 1, 0]),
        (["9223372036854775808", "-1"], "decimal128(38, 0)", [2**63, -1]),
        (["9" * 38], "decimal128(38, 0)", [10**38 - 1]),
        (["1", "2.5", "1e2", "-Infinity"], "double", [1, 2.5, 100, float("-inf")]),
        (["0.10000000000000001", "5e-324", "0.50000000000000000000"], "double", [0.1, 5e-324, 0.5]),
        (["9007199254740993", "0.5"], "decimal128(38, 1)", [2**53 + 1, Decimal("0.5")]),
        (["99999999999999.99"], "decimal128(38, 2)", [Decimal("99999999999999.99")]),
        (
            ["1700000000.123456789", "1e2"],
            "decimal128(38, 9)",
            [Decimal("1700000000.123456789"), 100],
        ),
        (['"2024-01-31"', '"007"'], "string", ["2024-01-31", "007"]),
        (["null"], "string", [None]),
        (["[]", "[[1],null]"], "list<element: list<element: int64>>", [[], [[1], None]]),
        (["{}", "null"], "map<string, string ('c')>", [[], None]),
        (["{}", '{"a":true}'], "struct<a: bool>", [{"a": None}, {"a": True}]),
    ],
)
def test_inferred_type_holds_values_unchanged(literals, arrow_type, expected):
    column = write_column(literals)
    assert (str(column.type), column.to_pylist()) == (arrow_type, expected)


@pytest.mark.parametrize(
    ("column_type", "literals", "expected"),
    [
        ("tinyint", ["-128", "1.0", "1e2", "-0", "0e99", "null"], [-128, 1, 100, 0, 0, None]),
        ("uint64", ["18446744073709551615.0"], [2**64 - 1]),
        ("double", ["3", '"Infinity"', "18014398509481984"], [3, float("inf"), 2.0**54]),
        ("float", ["0.5", "0", "null"], [0.5, 0, None]),
        ("decimal(5,2)", ['"1.5"', "-999.99", "2." + "0" * 60], [1.5, Decimal("-999.99"), 2]),
        ("binary", ['"AP8="', '""', "null"], [b"\0\xff", b"", None]),
        ("date", ['"0001-01-01"', "null"], [date(1, 1, 1), None]),
        ("time(ms)", ['"23:59:58.5"', "null"], [time(23, 59, 58, 500_000), None]),
        ("timestamp", ['"9999-12-31 01:02:03.000000000"'], [datetime(9999, 12, 31, 1, 2, 3)]),
        ("timestamptz(ms)", ['"2024-01-01T02:00:00+02:00"'], [datetime(2024, 1, 1, tzinfo=UTC)]),
        ("map<int,array<string>>", ['{"1":["a"],"2":null}', "{}"], [[(1, ["a"]), (2, None)], []]),
        ("struct<`a b`:int, b:int>", ['{"b":1}', "null"], [{"a b": None, "b": 1}, None]),
    ],
)
def test_declared_type_accepts_values(column_type, literals, expected):
    assert write_column(literals, column_type).to_pylist() == expected


@pytest.mark.parametrize(
    ("column_type", "valid", "invalid"),
    [
        ("", "1", '"one"'),
        ("", "[1]", '{"a": 1}'),
        ("", "1", "9" * 39),
        ("", "NaN", "9007199254740993"),
        ("", "1.5", "1e999"),
        ("", "1.5", "1e-999"),
        ("", "1e-300", "0.1234567890123456789"),
        ("int", "1", "2147483648"),
        ("uint8", "1", "-1"),
        ("bigint", "1", "1.5"),
        ("bigint", "1", "9223372036854775808"),
        ("bigint", "1", '"2"'),
        ("double", "1", "9007199254740993"),
        ("double", "1", "1e400"),
        ("double", "1", '"2"'),
        ("float", "1", "16777217"),
        ("float", "1", "1e-60"),
        ("decimal(5,2)", "1", "1.005"),
        ("decimal(5,2)", "1", "1000"),
        ("decimal(5,2)", "1", '"1,5"'),
        ("string", '"a"', "17"),
        ("boolean", "true", "17"),
        ("binary", '"AA=="', '"not base64"'),
        ("date", '"2024-02-29"', '"2023-02-29"'),
        ("date", '"2024-02-29"', '"2024-02-29T10:00:00"'),
        ("timestamp", '"2024-01-01"', '"2024-01-01T00:00:00+02:00"'),
        ("timestamp(ms)", '"2024-01-01"', '"2024-01-01T00:00:00.0001"'),
        ("timestamp(ns)", '"2024-01-01"', '"9999-01-01T00:00:00"'),
        ("timestamptz", '"2024-01-01T00:00:00Z"', '"2024-01-01T00:00:00"'),
        ("time", '"10:00:00"', '"25:00:00"'),
    ],
)
def test_value_that_would_change_is_rejected(column_type, valid, invalid):
    with pytest.raises(FormatError) as error:
        write_column([valid, "null", invalid, valid], column_type)
    assert "'c'" in str(error.value)
    assert invalid in str(error.value)


@pytest.mark.parametrize(
    ("line", "schema", "message"),
    [
        (b'{"a":{"b":1,"z":7}}', "a struct<b:int>", "'a.z', with the value 7, is not in"),
        (b'{"a":1,"\\u0061":2}', "", "'a' occurs twice"),
        (b'{"a":{"k":1,"k":2}}', "a map<string,int>", 'key "k" twice'),
        (b'{"a":"\\ud800"}', "", "'a'.*valid UTF-8"),
        (b'{"a":"\xff"}', "", "'a'.*valid UTF-8"),
        (b'{"\xff":1}', "", "not valid UTF-8"),
        (b'key\t{"a":1}', "", "is not a JSON object, at byte 1"),
        (b'{"a":1}{"a":2}', "", "is not a JSON object, at byte 8"),
        (b'{"a":' + b"[" * 40, "", "nested more than 32"),
        (json.dumps(dict.fromkeys(range(5000))).encode(), "", "more than 4,096 distinct"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_invalid_line_is_rejected(line, schema, message):
    with pytest.raises(FormatError, match=message):
        write_parquet(line + b"\n", schema)


@pytest.mark.parametrize(
    "schema",
    [
        "a",
        "a int,",
        "a int b",
        "a int, a int",
        "a money",
        "a decimal",
        "a decimal(39,0)",
        "a time(h)",
        "a map<double,int>",
        "a struct<>",
        "a array<int",
        "a decimal(1,",
        "a " + "array<" * 2000,
    ],
    ids=lambda value: value[:30],
)
def test_invalid_schema_is_rejected(schema):
    with pytest.raises(FormatError):
        parse_schema(schema)


def test_double_is_inferred_only_if_it_rounds_back_to_the_digits():
    rng = random.Random(0)
    for _ in range(400):
        digits = str(rng.randrange(10**14, 10 ** rng.randint(15, 19)))
        literal = f"-{digits[:3]}.{digits[3:]}{rng.choice(['', '00'])}e{rng.randint(-12, 12)}"
        value, number = Decimal(literal), float(literal)
        [stored] = write_column([literal]).to_pylist()
        digit_counts = len(digits.rstrip("0")), len(value.as_tuple().digits)
        texts = [repr(number), *(f"{number:.{count - 1}e}" for count in digit_counts)]
        assert stored == (number if value in map(Decimal, texts) else value)


def test_blank_lines_bom_and_crlf_are_ignored():
    table = read_parquet(write_parquet(b'\xef\xbb\xbf{"a":1}\r\n\n \t\n{"a":2}\t\n'))
    assert table.to_pylist() == [{"a": 1}, {"a": 2}]


@pytest.mark.parametrize("separator", [b"\t", b",", b"|"])
def test_key_and_value_are_joined_as_printed(separator):
    file = io.BytesIO()
    writer = ParquetDataset("", "none").open_file(file.write)
    writer.write_batch(parse_lines(b'{"a":"x,y",\t"b":1}\n{"b":2}\n', separator, 1, True)[0])
    writer.finish_file()
    assert read_parquet(file.getvalue()).to_pylist() == [{"a": "x,y", "b": 1}, {"a": None, "b": 2}]


@pytest.mark.parametrize("seed", range(40))
def test_random_rows_are_stored_unchanged(seed, monkeypatch):
    rng = random.Random(seed)
    rows, lines = generate_lines(rng, 30)
    monkeypatch.setattr(parquet_writer, "_MAX_BATCH_ROWS", rng.choice([4, 100]))
    with interpret_kernels() if seed % 4 == 0 else nullcontext():
        assert read_parquet(write_parquet(b"".join(lines))).to_pylist() == rows


@pytest.mark.parametrize("seed", range(10))
def test_tokenizer_accepts_what_json_does_at_every_cut_point(seed):
    rng = random.Random(seed)
    line = generate_lines(rng, 1)[1][0].decode().rstrip("\n")[:400]
    for cut in range(1, len(line)):
        for text in (line[:cut], line[:cut] + rng.choice(["", *'{}[]",:0-.e\\']) + line[cut + 1 :]):
            try:
                json.loads(text, strict=False)
                expectation = nullcontext()
            except ValueError:
                expectation = pytest.raises(FormatError)
            with expectation:
                tokenize_lines(f"{text}\n".encode(), 1)


@pytest.mark.parametrize("seed", range(5))
def test_merged_schema_is_the_same_at_every_cut_point(seed):
    def summarize_lines(lines):
        dataset = ParquetDataset("", "none")
        writer = dataset.open_file(len)
        writer.write_lines(b"".join(lines))
        writer.finish_file()
        return ColumnSummary.decode_json(dataset.summary.encode_json())

    _, lines = generate_lines(random.Random(seed), 8)
    lines += [b'{"late":1}\n', b'{"late":0.5,"z":{}}\n', b'{"z":{"y":[]},"late":null}\n']
    expected = infer_row_type(summarize_lines(lines))
    for cut in range(len(lines)):
        summary = summarize_lines(lines[cut:])
        summary.merge_summary(summarize_lines(lines[:cut]))
        assert infer_row_type(summary) == expected


def test_open_files_share_one_memory_budget(monkeypatch):
    monkeypatch.setattr(parquet_writer, "BUFFER_BYTES", 1000)
    dataset, files = ParquetDataset("", "zstd"), [io.BytesIO() for _ in range(5)]
    writers = [dataset.open_file(file.write) for file in files]
    for number in range(500):
        writers[number % 5].write_lines(b'{"n":%d}\n' % number)
    for index, (writer, file) in enumerate(zip(writers, files, strict=True)):
        writer.finish_file()
        assert pq.ParquetFile(file).num_row_groups > 1
        assert read_parquet(file.getvalue())["n"].to_pylist() == list(range(index, 500, 5))


def test_widening_after_first_row_group_needs_one_rerun():
    def run_attempt(summary):
        dataset, file = ParquetDataset("", "none", summary), io.BytesIO()
        writer = dataset.open_file(file.write)
        for line in (b'{"a":1}\n', b'{"a":1.5}\n', b'{"a":2,"b":"x"}\n'):
            writer.write_lines(line)
            writer.flush_buffer()
        writer.finish_file()
        return dataset, file.getvalue()

    first, _ = run_attempt(b"")
    second, data = run_attempt(first.summary.encode_json())
    assert first.get_fingerprint() == OUTDATED_FINGERPRINT != second.get_fingerprint()
    assert read_parquet(data).to_pydict() == {"a": [1, 1.5, 2], "b": [None, None, "x"]}
