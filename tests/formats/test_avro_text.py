"""AvroAsTextInputFormat: Java's text for each type, at every cut point."""

import io
import json
import random

import fastavro
import pytest

from howdah.formats.avro_text import AvroTextReader
from howdah.formats.errors import FormatError


def write_avro(schema, data, **options):
    file = io.BytesIO()
    fastavro.writer(file, schema, data, **options)
    return file.getvalue()


def read_lines(data, start=0, end=None):
    batches = AvroTextReader(io.BytesIO(data), len(data)).read_lines(start, end or len(data))
    return [line for lines in batches for line in lines.to_list()]


def build_record_schema(**types):
    fields = [{"name": name, "type": field_type} for name, field_type in types.items()]
    return {"type": "record", "name": "r", "namespace": "n", "fields": fields}


def test_record_has_hadoops_text():
    schema = build_record_schema(
        id="long",
        s=["null", "string"],
        f="double",
        b="bytes",
        a={"type": "array", "items": "int"},
        m={"type": "map", "values": "boolean"},
        e={"type": "enum", "name": "e", "symbols": ["X"]},
        d={"type": "int", "logicalType": "date"},
        x={"type": "fixed", "name": "x", "size": 2},
    )
    values = [1, 'é\t"/', 1e10, b"A\0\xff", [1, 2], {"k": True}, "X", 3, b"A\xff"]
    datum = dict(zip(["id", *"sfbamedx"], values, strict=True))
    expected = (
        r'{"id": 1, "s": "é\t\"/", "f": 1.0E10, "b": "A\u0000ÿ", "a": [1, 2], "m": {"k": true}, '
        '"e": "X", "d": 3, "x": [65, -1]}\n'
    )
    assert read_lines(write_avro(schema, [datum])) == [expected.encode()]


@pytest.mark.parametrize(
    ("schema", "datum", "expected"),
    [
        ("bytes", b"\xff\t", b"\xff\t"),
        ("string", "\x7f\u2028\x1b", rb'"\u007F\u2028\u001B"'),
        (["null", "float"], 0.1, b"0.1"),
        ("float", 1.5e-5, b"1.5E-5"),
        ("double", -0.0, b"-0.0"),
        ("double", float("nan"), b'"NaN"'),
        ("double", float("-inf"), b'"-Infinity"'),
        (build_record_schema(p=["null", "r"]), {"p": {"p": None}}, b'{"p": {"p": null}}'),
    ],
)
def test_datum_has_javas_text(schema, datum, expected):
    assert read_lines(write_avro(schema, [datum])) == [expected + b"\n"]


@pytest.mark.parametrize("codec", ["null", "deflate", "snappy"])
def test_each_datum_is_read_once_at_every_cut_point(codec):
    rng = random.Random(codec)
    rows = [{"s": "é\n" * rng.randrange(9)} for _ in range(20)]
    data = write_avro(build_record_schema(s="string"), rows, codec=codec, sync_interval=40)
    head_sizes = set()
    for cut in range(1, len(data)):
        head = read_lines(data, 0, cut)
        assert list(map(json.loads, head + read_lines(data, cut))) == rows
        head_sizes.add(len(head))
    assert len(head_sizes) > 3


def test_truncated_file_is_rejected_at_every_cut_point_inside_a_block():
    data = write_avro("long", range(500), sync_interval=200)
    for cut in range(1, len(data)):
        if not data[:cut].endswith(data[-16:]):
            with pytest.raises(FormatError):
                read_lines(data[:cut])
