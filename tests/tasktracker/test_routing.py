"""Routing without daemons: paths from keys and JSON columns, grouping, and path conflicts."""

import json
import random
from collections import defaultdict
from urllib.parse import unquote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from howdah.common.routed_paths import PathConflictError, check_routed_paths, get_trailing_legs
from howdah.formats.batch.column import Column
from howdah.formats.batch.record_batch import TAB_SEPARATED, RecordBatch
from howdah.formats.errors import FormatError
from howdah.protos.generated.files_pb2 import Manifest
from howdah.protos.generated.job_pb2 import Output, Routing
from howdah.tasktracker.errors import TaskFailure
from howdah.tasktracker.routing.grouping import group_by_key
from howdah.tasktracker.routing.json_columns import extract_partitions
from howdah.tasktracker.routing.routes import route_batch, validate_path

SCALARS = st.booleans() | st.integers() | st.floats(-1e30, 1e30) | st.text(max_size=8)
NAMES = st.sampled_from(["día", "hour", 'a"}', ",", "d"])
VALUES = st.recursive(
    SCALARS | st.none(), lambda inner: st.lists(inner) | st.dictionaries(NAMES, inner), max_leaves=4
)


def build_batch(pairs):
    keys, values = (Column.from_strings(strings) for strings in zip(*pairs, strict=True))
    return RecordBatch.from_pairs(keys, values, TAB_SEPARATED)


def build_output(*columns, schema="", allows_null=False):
    return Output(schema=schema, routing=Routing(columns=columns, allows_null=allows_null))


def list_directories(values, **options):
    """Return the directory for each of the JSON `values` of the column `d`."""
    lines = Column.from_strings([f'{{"d": {value}}}'.encode() for value in values])
    directories, _ = extract_partitions(lines, build_output("d", **options))
    return [directory.decode() for directory in directories.to_list()]


def list_pairs(batch):
    keys, values = batch.keys.to_column(), batch.values.to_column()
    return list(zip(keys.to_list(), values.to_list(), strict=True))


@given(st.lists(st.text("a./é", max_size=8), min_size=1))
def test_spellings_of_a_path_are_normalized(keys):
    batch = build_batch([(key.encode(), b"v") for key in keys])
    for key, (path, _) in zip(keys, list_pairs(route_batch(batch, Output())), strict=True):
        names = [name for name in key.split("/") if name not in ("", ".")]
        assert path.decode() == "/" * bool(names and key[0] == "/") + "/".join(names)


@pytest.mark.parametrize(
    ("separator", "expected"), [(b",", [b"a/,1", b"b,"]), (b"", [b"a/\t1", b"b"])]
)
def test_kept_key_is_written_as_it_was_printed(separator, expected):
    output = Output(separator=separator, routing=Routing(keeps_key=True))
    routed = route_batch(build_batch([(b"a/", b"1"), (b"b", b"")]), output)
    assert list_pairs(routed) == list(zip([b"a", b"b"], expected, strict=True))


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        (b"", "is empty"),
        (b"/etc/x", "would leave"),
        (b"../x", "would leave"),
        (b"a/../../x", "would leave"),
        (b"_SUCCESS", "success marker"),
        (b"_SUCCESS/part-00000", "success marker"),
        (b"a\0b", "NUL"),
        (b"\xff", "UTF-8"),
        (b"x" * 256, "too long"),
        (b"x/" * 1025 + b"x", "too long"),
    ],
)
def test_invalid_path_fails_the_task(path, expected):
    with pytest.raises(TaskFailure, match=expected):
        validate_path(path)


@pytest.mark.parametrize("buffer_bytes", [16 << 10, 8 << 20], ids=["spilled", "in memory"])
def test_grouping_keeps_the_input_order_of_each_key(tmp_path, buffer_bytes):
    generator = random.Random(1)
    pairs = [(b"%d" % generator.randrange(300), b"%d" % index) for index in range(30_000)]
    pairs[77] = (b"7", b"x" * 100_000)
    expected, actual = defaultdict(list), defaultdict(list)
    for key, value in pairs:
        expected[key].append((key, value))
    batches = (build_batch(pairs[start : start + 100]) for start in range(0, len(pairs), 100))
    keys = []
    for key, records in group_by_key(batches, tmp_path, buffer_bytes):
        keys.append(key)
        actual[key] += list_pairs(records)
    assert (actual, keys) == (expected, sorted(keys))


@given(
    st.lists(st.tuples(SCALARS, SCALARS, st.dictionaries(NAMES, VALUES)), min_size=1, max_size=4),
    st.booleans(),
    st.sampled_from([(",", ":"), (", ", ": "), (" ,\t", " : ")]),
)
def test_columns_move_from_the_line_to_the_path(rows, ensure_ascii, separators):
    objects = [others | {"día": day, "hour": hour} for day, hour, others in rows]
    lines = [json.dumps(o, ensure_ascii=ensure_ascii, separators=separators) for o in objects]
    column = Column.from_strings([b" ", *map(str.encode, lines)])
    directories, remainders = extract_partitions(column, build_output("día", "hour"))
    for members, path, line in zip(
        objects, directories.to_list(), remainders.to_list(), strict=True
    ):
        expected = []
        for name in ("día", "hour"):
            value = members.pop(name)
            text = value if isinstance(value, str) else json.dumps(value)
            expected.append(f"{name}={text}")
        assert [unquote(name) for name in path.decode().split("/")] == expected
        assert json.loads(line) == members


@given(st.lists(st.sampled_from(['"d"', '"d":', *'{}[],:"\\ 1u', "\\ud83d", "null"]), max_size=9))
def test_line_that_is_not_json_never_becomes_json(tokens):
    for line in ("".join(tokens), '{"d":1' + "".join(tokens), "{" + "".join(tokens) + ',"d":1}'):
        try:
            lines = Column.from_strings([line.encode()])
            _, remainders = extract_partitions(lines, build_output("d"))
            remaining = json.loads(remainders.content.tobytes())
        except (TaskFailure, ValueError):
            continue
        assert json.loads(line).keys() - {"d"} == remaining.keys()


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        (b'1\t{"d": 1}', "not one JSON object"),
        (b'{"d": 1,}', "not one JSON object"),
        (b'{"d": 1} {}', "not one JSON object"),
        (b'{"x": {"d": 1}}', "no such member"),
        (b"{}", "no such member"),
        (b'{"d": 1, "d": 2}', "twice"),
        (b'{"d": null}', "allow.null=true"),
        (b'{"d": nulls}', "not a valid JSON string"),
        (b'{"d": "__HIVE_DEFAULT_PARTITION__"}', "turn into null"),
        (b'{"d": [1]}', "not a valid JSON string"),
        (b'{"d": 2024-01-01}', "not a valid JSON string"),
        (rb'{"d": "\x"}', "not a valid JSON string"),
    ],
)
def test_line_without_a_partition_value_fails_the_task(line, expected):
    with pytest.raises(TaskFailure, match=f"column 'd'.*{expected}"):
        extract_partitions(Column.from_strings([b'{"d": 0}', line]), build_output("d"))


@pytest.mark.parametrize("schema", ["", "d int, x int"])
def test_allowed_null_selects_the_default_partition(schema):
    directories = list_directories(["null", "1", "null"], schema=schema, allows_null=True)
    assert directories == ["d=__HIVE_DEFAULT_PARTITION__", "d=1", "d=__HIVE_DEFAULT_PARTITION__"]


@pytest.mark.parametrize(
    ("column_type", "values", "expected"),
    [
        ("int", ["10", "10.0", "1e1"], "d=10"),
        ("decimal(5,2)", ["1.5", '"1.50"', "15e-1"], "d=1.50"),
        ("float", ["0.1", "0.10"], "d=0.1"),
        ("string", ['"é/"', r'"\u00e9\/"'], "d=é%2F"),
        ("date", ['"2024-01-31"'], "d=2024-01-31"),
        (
            "timestamptz",
            ['"2024-01-31T01:00:00+01:00"', '"2024-01-31 00:00:00.000Z"'],
            "d=2024-01-31T00%3A00%3A00Z",
        ),
    ],
)
def test_spellings_of_a_declared_value_share_a_directory(column_type, values, expected):
    assert list_directories(values, schema=f"d {column_type}") == [expected] * len(values)


@pytest.mark.parametrize(
    ("column_type", "value"),
    [("date", '"2024-02-30"'), ("int8", "128"), ("int", '"7"'), ("string", "7"), ("boolean", "1")],
)
def test_partition_value_must_fit_its_declared_type(column_type, value):
    with pytest.raises(FormatError, match=f"column 'd' has the value {value}, which the type"):
        list_directories([value], schema=f"d {column_type}")


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [(b"a", b"a", "written twice"), (b"a", b"a/b/c", "both a file"), (b"a/b/c", b"a", "both a")],
)
@pytest.mark.parametrize("routed_indexes", [{0}, {1}, {0, 1}, set()])
def test_only_side_files_may_conflict(first, second, expected, routed_indexes):
    manifests = [
        Manifest(files=[{"path": path, "is_routed": index in routed_indexes}])
        for index, path in enumerate((first, second))
    ]
    if routed_indexes:
        with pytest.raises(PathConflictError, match=expected):
            check_routed_paths(manifests)
    else:
        check_routed_paths(manifests)


@pytest.mark.parametrize(("leg_count", "expected"), [(1, "c"), (2, "b/c"), (9, "a/b/c")])
def test_trailing_legs_end_at_the_root(leg_count, expected):
    assert get_trailing_legs("hdfs://host:1/a/b/c", leg_count) == expected
