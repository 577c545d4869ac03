"""FixedLengthInputFormat, WholeFileInputFormat and SequenceFileAsBinaryInputFormat."""

import gzip
import random
import struct
from unittest.mock import patch

import pytest

from howdah.formats import binary_records
from howdah.formats.errors import FormatError
from howdah.protos.generated.job_pb2 import Input, Output, StreamFormat
from support.fixtures.formats import (
    enumerate_split_points,
    make_batch,
    make_reader,
    read_pairs,
    use_small_buffers,
    write_part,
)


@pytest.mark.parametrize("seed", range(12))
def test_fixed_length_records_do_not_depend_on_split_points(seed):
    rng = random.Random(seed)
    length = rng.randint(1, 9)
    data = (b"\x1f\x8b\x08" + rng.randbytes(99))[: length * rng.randint(3, 8)]
    expected = [(n.to_bytes(8), data[n : n + length]) for n in range(0, len(data), length)]
    config = {"format": Input.FIXED_LENGTH, "record_bytes": length}
    with use_small_buffers(rng.choice([1, 4, 1000])):
        assert read_pairs(gzip.compress(data), name="a.GZ", **config) == expected
        for split_points in enumerate_split_points(data):
            assert read_pairs(data, split_points, **config) == expected
            if length > 1:
                with pytest.raises(FormatError, match="Partial record"):
                    read_pairs(data[:-1], split_points, **config)


@pytest.mark.parametrize(
    "config", [{}, {"codec": "gz"}, {"codec": "zst", "compress_blocks": True}], ids=str
)
def test_sequence_file_of_any_class_is_read_as_serialized_bytes(config):
    rng = random.Random(0)
    pairs = [(rng.randbytes(rng.randrange(5)), rng.randbytes(rng.randrange(99))) for _ in range(40)]
    batches = [make_batch(pairs[start : start + 8]) for start in range(0, len(pairs), 8)]
    data = write_part(batches, format=Output.SEQUENCE_FILE, **config)["part-00007"]
    data = data.replace(b"hadoop.io.Text", b"example.Custom")
    expected = [tuple(bytes([len(field)]) + field for field in pair) for pair in pairs]
    for split_points in enumerate_split_points(data)[:-1]:
        assert read_pairs(data, split_points, format=Input.SEQUENCE_FILE_AS_BINARY) == expected


@pytest.mark.parametrize("size", [0, 1, 70_000])
@pytest.mark.parametrize("protocol", StreamFormat.Protocol.keys())
def test_whole_file_is_passed_byte_for_byte(protocol, size):
    data, name = gzip.compress(random.Random(size).randbytes(size))[:size], b"hdfs:///a.gz"
    expected = {
        "TEXT": data,
        "KEY_ONLY_TEXT": name + b"\n",
        "RAW_BYTES": struct.pack(f">i12si{size}s", 12, name, size, data),
        "TYPED_BYTES": struct.pack(f">bi12sbi{size}s", 7, 12, name, 0, size, data),
    }
    reader = make_reader(data, name="a.gz", format=Input.WHOLE_FILE)
    with use_small_buffers(999):
        stdin = b"".join(map(bytes, reader.read_encoded(StreamFormat(protocol=protocol))))
    assert (stdin, reader.records_read) == (expected[protocol], 1)
    assert read_pairs(data, name="a.gz", format=Input.WHOLE_FILE) == [(name, data)]


def test_whole_file_too_long_for_a_length_field_is_rejected():
    reader = make_reader(b"abc", format=Input.WHOLE_FILE)
    with (
        patch.object(binary_records, "MAX_STREAMED_VALUE_BYTES", 2),
        pytest.raises(FormatError, match="without -io"),
    ):
        next(reader.read_encoded(StreamFormat(protocol="RAW_BYTES")))


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (
            "-inputformat FixedLengthInputFormat -D fixedlengthinputformat.record.length=3",
            b"0\tab\n\n3\tcd\t\n",
        ),
        ("-inputformat com.example.WholeFileInputFormat -D mapreduce.job.maps=3", b"ab\ncd\t"),
        ("-inputformat FixedLengthInputFormat", None),
    ],
)
def test_mapper_reads_the_records_of_the_named_class(cluster, tmp_path, options, expected):
    (tmp_path / "in").write_bytes(b"ab\ncd\t")
    paths = ["-input", f"file://{tmp_path}/in", "-output", f"file://{tmp_path}/out"]
    mapper = ["-mapper", "od -An -v -tx1", "-numReduceTasks", 0]
    completed = cluster.run_streaming(*options.split(), *paths, *mapper, check=bool(expected))
    if expected:
        (part,) = tmp_path.glob("out/part-*")
        assert bytes.fromhex(part.read_text()) == expected
    else:
        assert b"needs -D fixedlengthinputformat.record.length" in completed.stderr
