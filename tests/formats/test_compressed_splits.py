"""The ranges of a compressed file yield the same records as the uncompressed file."""

import bz2
import codecs
import random
from itertools import pairwise
from unittest.mock import patch

import pytest

from howdah.formats import codecs as compression
from howdah.formats.errors import FormatError
from howdah.formats.io import bzip2_blocks, decoded_stream
from howdah.protos.generated.job_pb2 import Input, StreamFormat
from support.fixtures.formats import (
    collect_pairs,
    enumerate_split_points,
    make_reader,
    make_readers,
    read_pairs,
    use_small_buffers,
)

FRAGMENTS = [b"a", b"b", b";", b";", b"\t", b"\n", b"\r", b"\r\n", b"a" * 30, codecs.BOM_UTF8]
STREAM = StreamFormat(separator=b"\t")


def compress_members(codec, content, rng):
    """Return `content` as up to five concatenated streams, of which some may be empty."""
    offsets = sorted(rng.choices(range(len(content) + 1), k=rng.randrange(5)))
    bounds = pairwise([0, *offsets, len(content)])
    return b"".join(compression.compress(codec, content[start:end]) for start, end in bounds)


def read_stdin(readers):
    return b"".join(bytes(chunk) for reader in readers for chunk in reader.read_encoded(STREAM))


def generate_lines(seed, count):
    rng = random.Random(seed)
    return b"".join(b"%d %x\n" % (index, rng.getrandbits(64)) for index in range(count))


@pytest.mark.parametrize("codec", ["gz", "bz2", "zst", "deflate"])
@pytest.mark.parametrize("seed", range(16))
def test_records_do_not_depend_on_split_points(codec, seed):
    rng = random.Random(f"{codec}{seed}")
    content = rng.choice([b"", codecs.BOM_UTF8]) + b"".join(rng.choices(FRAGMENTS, k=16))
    data = compress_members(codec, content, rng)
    config = {
        "skip_header_lines": rng.choice([0, 0, 1, 3]),
        "record_delimiter": rng.choice([b"", b"", b"", b";", b";;", b"aa;a"]),
        "skip_lines_of_bytes": rng.choice([None, None, 20]),
        "ignore_key": True,
    }
    expected_pairs = read_pairs(content, **config)
    expected_stdin = read_stdin(make_readers(content, [], **config))
    config["name"] = f"file.{codec}"
    config["content_length"] = int(len(content) * rng.choice([1, 1, 0.3, 3]))
    with (
        use_small_buffers(rng.choice([1, 5, 1000])),
        patch.object(compression, "_OUTPUT_BYTES", rng.choice([3, 1000])),
        patch.object(decoded_stream, "_RETAINED_BYTES", rng.choice([0, 1000])),
        patch.object(bzip2_blocks, "_WINDOW_BYTES", rng.choice([13, 1000])),
    ):
        for split_points in enumerate_split_points(data):
            config["decoder_cache"] = rng.choice([None, {}])
            assert read_pairs(data, split_points, **config) == expected_pairs
            readers = make_readers(data, split_points, **config)
            assert read_stdin(readers) == expected_stdin
            assert sum(reader.bytes_read for reader in readers) == len(data)


@pytest.mark.parametrize("codec", ["gz", "bz2"])
@pytest.mark.parametrize("end_tag", [b"</a>", b"<a>"], ids=["splittable", "unsplittable"])
def test_xml_records_do_not_depend_on_split_points(codec, end_tag):
    content = b"x" + b"".join(b"<a>%d%b\n" % (index, end_tag) for index in range(9))
    data = compress_members(codec, content, random.Random(5))
    config = {"format": Input.XML, "xml_begin": b"<a>", "xml_end": end_tag}
    expected = read_pairs(content, **config)
    config |= {"name": f"file.{codec}", "content_length": len(content)}
    for split_points in enumerate_split_points(data):
        assert read_pairs(data, split_points, **config) == expected


@pytest.mark.parametrize("codec", compression.CODECS)
def test_range_is_identical_in_any_execution_order(codec):
    content = generate_lines(1, 20_000)
    data = compression.compress(codec, content)
    ranges = list(pairwise(len(data) * index // 6 for index in range(7)))
    config = {"name": f"file.{codec}", "content_length": len(content)}
    expected = [collect_pairs(make_reader(data, *ends, **config).read_batches()) for ends in ranges]
    assert all(expected)
    assert [pair for pairs in expected for pair in pairs] == read_pairs(content)
    config["decoder_cache"] = {}
    with patch.object(decoded_stream, "_RETAINED_BYTES", 0):
        for index in [0, 2, 2, 4, 0, 5, 3, 1]:
            reader = make_reader(data, *ranges[index], **config)
            assert collect_pairs(reader.read_batches()) == expected[index]


def test_consecutive_ranges_share_one_decoder():
    content = generate_lines(2, 100_000)
    data = compression.compress("gz", content)
    config = {"name": "file.gz", "content_length": len(content), "decoder_cache": {}}
    readers = make_readers(data, range(0, len(data), 100_000), ignore_key=True, **config)
    with patch.object(decoded_stream, "decompress", wraps=compression.decompress) as decompress:
        assert read_stdin(readers) == content
    assert decompress.call_count == 1


@pytest.mark.parametrize("padding", [b"", bytes(100)], ids=["unpadded", "padded"])
def test_bzip2_ranges_own_blocks_at_any_bit_offset(padding):
    content = generate_lines(3, 40_000)
    data = bz2.compress(content, 1) + padding
    config = {"name": "file.bz2", "content_length": 1, "ignore_key": True}
    readers = make_readers(data, range(0, len(data), len(data) // 4 + 1), **config)
    parts = [read_stdin([reader]) for reader in readers]
    assert all(parts)
    assert b"".join(parts) == content


@pytest.mark.parametrize("seed", range(12))
def test_corrupt_large_bzip2_block_fails_a_range(seed):
    rng = random.Random(seed)
    data = bytearray(bz2.compress(generate_lines(5, 12_000), 1))
    data[rng.randrange(len(data) - 10)] ^= 1 << rng.randrange(8)
    split_points = rng.choices(range(len(data)), k=seed % 4)
    config = {"name": "file.bz2", "content_length": 1, "ignore_key": True}
    with pytest.raises(FormatError, match=r"The bzip2 data is .*corrupt"):
        read_stdin(make_readers(bytes(data), split_points, **config))


def test_false_bzip2_marker_is_ignored():
    # A block's header has a 16-bit bitmap for each group of 16 byte values that the block uses.
    bitmaps = {0x20: 0x3141, 0x30: 0x5926, 0x40: 0x5359}
    alphabet = bytes(
        base + bit
        for base, bitmap in bitmaps.items()
        for bit in range(16)
        if bitmap << bit & 0x8000
    )
    member = bz2.compress(alphabet + b"\x70" + alphabet)
    data, content = member * 3, bz2.decompress(member) * 3
    assert f"{int.from_bytes(member):b}".count(f"{0x314159265359:048b}") == 2
    config = {"name": "file.bz2", "content_length": 1, "record_delimiter": b"\x70"}
    for split_points in enumerate_split_points(data):
        readers = make_readers(data, split_points, ignore_key=True, **config)
        assert read_stdin(readers) == content.replace(b"\x70", b"\n") + b"\n"


@pytest.mark.parametrize("codec", ["gz", "bz2", "zst"])
def test_corruption_fails_a_range_if_it_fails_the_whole_file(codec):
    rng = random.Random(codec)
    content = generate_lines(4, 12)
    data = b"".join(compression.compress(codec, part) for part in (content[:99], content[99:]))
    config = {"name": f"file.{codec}", "ignore_key": True}
    failure_count = 0
    for offset in range(1, len(data)):
        flipped = bytearray(data)
        flipped[offset] ^= 1 << rng.randrange(8)
        for corrupt in (data[:offset], bytes(flipped), data[:offset] + data[offset + 1 :]):
            split_points = rng.choices(range(len(corrupt)), k=3)
            readers = make_readers(corrupt, split_points, content_length=len(content), **config)
            try:
                expected = compression.decompress_whole(codec, corrupt, 1 << 20)
            except FormatError:
                failure_count += 1
                with pytest.raises(FormatError):
                    read_stdin(readers)
            else:
                assert read_stdin(readers) == read_stdin([make_reader(expected, ignore_key=True)])
    assert failure_count > 2 * len(data)
