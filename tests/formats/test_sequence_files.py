import io
import random
from unittest.mock import patch

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from howdah.formats.batch.record_batch import BYTES, LONG, NULL, TEXT, RecordLayout
from howdah.formats.codecs import CODECS
from howdah.formats.errors import FormatError
from howdah.formats.sequence_file import writer
from howdah.formats.to_text import decode_to_text
from howdah.protos.generated.job_pb2 import Input, Output
from support.fixtures.formats import (
    enumerate_split_points,
    make_batch,
    read_pairs,
    use_small_buffers,
    write_part,
)

COMPRESSIONS = [{}] + [
    {"codec": codec, "compress_blocks": blocks} for codec in CODECS for blocks in (False, True)
]
STYLES = {
    "none": {},
    "record": {"codec": "deflate"},
    "block": {"codec": "gz", "compress_blocks": True},
}
strings = st.lists(st.sampled_from([b"\0", b"\1", b"\xff\xff\xff\xff", b"a"]), max_size=5).map(
    b"".join
)
PAIRS = [(b"key %d" % n, b"value") for n in range(6)]


def build_sequence_file(batches, layout=RecordLayout(), interval=30, **config):  # noqa: B008
    with patch.multiple(writer, SYNC_INTERVAL_BYTES=interval, BLOCK_BYTES=interval):
        records = [make_batch(pairs, layout) for pairs in batches]
        return write_part(records, layout, format=Output.SEQUENCE_FILE, **config)["part-00007"]


def read_sequence_file(data, split_points=()):
    return read_pairs(data, split_points, format=Input.SEQUENCE_FILE)


@settings(max_examples=15)
@given(
    st.lists(st.lists(st.tuples(strings, strings), min_size=1, max_size=3), max_size=2),
    st.sampled_from(list(STYLES.values())),
    st.sampled_from([TEXT, BYTES]),
    st.sampled_from([7, 1000]),
)
def test_records_do_not_depend_on_split_points(batches, style, type, buffer_size):
    data = build_sequence_file(batches, RecordLayout(key_type=type, value_type=type), **style)
    with use_small_buffers(buffer_size):
        for split_points in enumerate_split_points(data):
            assert read_sequence_file(data, split_points) == [
                pair for pairs in batches for pair in pairs
            ]


@pytest.mark.parametrize("config", COMPRESSIONS, ids=str)
def test_round_trip_with_each_width_of_length(config):
    sizes = [0, 1, 127, 128, 255, 256, 65535, 65536, 300_000, 5]
    pairs = [(b"k" * size, random.Random(size).randbytes(size)) for size in sizes]
    data = build_sequence_file([pairs[:4], pairs[4:]], interval=100_000, **config)
    assert read_sequence_file(data, range(0, len(data), 50_000)) == pairs


@pytest.mark.parametrize("style", STYLES.values(), ids=STYLES)
def test_truncated_file_yields_no_partial_record(style):
    data = build_sequence_file([PAIRS], **style)
    readable_count = 0
    for size in range(1, len(data)):
        try:
            pairs = read_sequence_file(data[:size])
        except FormatError:
            continue
        assert pairs == PAIRS[: len(pairs)]
        readable_count += 1
    assert readable_count <= 2 * len(
        PAIRS
    )  # The format cannot detect truncation between two records.


@pytest.mark.parametrize("style", STYLES.values(), ids=STYLES)
def test_corruption_raises_format_error_or_preserves_record_boundaries(style):
    # The format has no checksum, so with some markers a corrupt header parses and hides records.
    with patch("os.urandom", random.Random(1).randbytes):
        data = build_sequence_file([PAIRS], **style)
    for offset in range(len(data)):
        for flip in (0x01, 0x80):
            corrupt = bytearray(data)
            corrupt[offset] ^= flip
            try:
                pairs = read_sequence_file(bytes(corrupt))
            except FormatError:
                continue
            assert len(pairs) == len(PAIRS)


REJECTED_INPUTS = {
    "newer": (b"SEQ\x06", b"SEQ\x07", "version 7"),
    "text": (b"SEQ\x06", b"SEQU", "not a SequenceFile"),
    "own class": (b"io.Text", b"io.Mine", "holds org.apache.hadoop.io.Mine"),
    "other codec": (b"GzipCodec", b"LzopCodec", "compressed with .*LzopCodec"),
}


@pytest.mark.parametrize(("old", "new", "message"), REJECTED_INPUTS.values(), ids=REJECTED_INPUTS)
def test_unsupported_file_is_reported(old, new, message):
    with pytest.raises(FormatError, match=message):
        read_sequence_file(build_sequence_file([PAIRS], codec="gz").replace(old, new))


def test_sequence_file_is_converted_to_text():
    data = build_sequence_file(
        [[((7).to_bytes(8), b"")]], RecordLayout(key_type=LONG, value_type=NULL)
    )
    assert b"".join(decode_to_text(io.BytesIO(data), "a")) == b"7\t(null)\n"
    assert read_pairs(data, format=Input.SEQUENCE_FILE_AS_TEXT) == [(b"7", b"(null)")]


def test_auto_format_detects_content():
    assert read_pairs(build_sequence_file([PAIRS]), [99], name="a.gz", format=Input.AUTO) == PAIRS
    assert read_pairs(b"SEQ\tx\n", [2], format=Input.AUTO) == [(bytes(8), b"SEQ\tx")]
