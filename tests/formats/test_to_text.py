import bz2
import gzip
import io
import subprocess
import sys
from pathlib import Path

import fastavro
import pytest

from howdah.formats.errors import FormatError
from howdah.formats.to_text import decode_to_text

TEXT = b"some\r\ntext"
# Written by Hadoop 3.5.0's own classes. Each .txt is what their toString gave.
FROM_JAVA = sorted((Path(__file__).parent / "from_java").glob("*.seq"))


def read_as_text(content, name="a"):
    return b"".join(map(bytes, decode_to_text(io.BytesIO(content), name)))


@pytest.mark.parametrize(
    ("name", "content"),
    [("a", TEXT), ("a", gzip.compress(TEXT)), ("a.bz2", bz2.compress(TEXT))],
    ids=["plain", "gzip by content", "others by suffix"],
)
def test_decode_to_text_detects_format(name, content):
    assert read_as_text(content, name) == TEXT


def test_text_decoding_imports_neither_numpy_nor_arrow(tmp_path):
    code = "import sys, howdah.formats.to_text; print({'numpy', 'pyarrow'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path) == b"set()\n"


@pytest.mark.parametrize("path", FROM_JAVA, ids=lambda path: path.stem)
def test_sequence_files_from_java(path):
    assert read_as_text(path.read_bytes()) == path.with_suffix(".txt").read_bytes()


def test_avro_is_one_json_object_per_line():
    fields = [{"name": "n", "type": "int"}, {"name": "note", "type": ["null", "string"]}]
    file = io.BytesIO()
    records = [{"n": 1, "note": "é, è"}, {"n": 2, "note": None}] * 80
    fastavro.writer(file, {"type": "record", "name": "r", "fields": fields}, records)
    lines = '{"n":1,"note":{"string":"é, è"}}\n{"n":2,"note":null}\n'
    assert read_as_text(file.getvalue()).decode() == lines * 80
    with pytest.raises(FormatError, match="Avro"):
        read_as_text(file.getvalue()[:-30])


def build_record_schema(name, field_type="int"):
    return {"type": "record", "name": name, "fields": [{"name": "v", "type": field_type}]}


ENUM = {"type": "enum", "name": "e", "symbols": ["A"]}
FIXED = {"type": "fixed", "name": "f", "size": 1}
TIMESTAMP = {"type": "long", "logicalType": "timestamp-millis"}
AVRO_VALUES = [
    (["int", "long"], ("long", 1), '{"long":1}'),
    (["long", "int"], ("int", 1), '{"int":1}'),
    (["double", "float"], ("float", 0.5), '{"float":0.5}'),
    (["null", "double"], float("-inf"), '{"double":"-Infinity"}'),
    ([ENUM, "string"], ("string", "A"), '{"string":"A"}'),
    (["string", ENUM], ("n.e", "A"), '{"n.e":"A"}'),
    (["bytes", FIXED], ("n.f", b"\xe9"), '{"n.f":"é"}'),
    ([build_record_schema("a"), build_record_schema("m.b")], ("m.b", {"v": 1}), '{"m.b":{"v":1}}'),
    (["null", "r"], {"v": None}, '{"n.r":{"v":null}}'),
    (["null", TIMESTAMP], 2**62, f'{{"long":{2**62}}}'),
    ({"type": "map", "values": ["int", "long"]}, {"k": ("long", 1)}, '{"k":{"long":1}}'),
    (
        ["null", {"type": "array", "items": ["int", "long"]}],
        [("long", 1), ("int", 2)],
        '{"array":[{"long":1},{"int":2}]}',
    ),
]


@pytest.mark.parametrize(("field_type", "value", "expected"), AVRO_VALUES)
def test_avro_union_prints_the_stored_branch(field_type, value, expected):
    file = io.BytesIO()
    fastavro.writer(file, build_record_schema("n.r", field_type), [{"v": value}])
    assert read_as_text(file.getvalue()).decode() == f'{{"v":{expected}}}\n'


@pytest.mark.parametrize("codec", ["null", "deflate", "snappy", "zstandard", "bzip2", "xz"])
def test_avro_codecs_are_read(codec):
    file = io.BytesIO()
    fastavro.writer(file, ["int", "long"], [("long", 1)] * 3, codec=codec, sync_interval=1)
    assert read_as_text(file.getvalue()) == b'{"long":1}\n' * 3
