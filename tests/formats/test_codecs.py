import bz2
import gzip
import io
import random
import zlib
from functools import partial

import cramjam
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from howdah.formats.codecs import CODECS, compress, decompress, decompress_whole, get_codec
from howdah.formats.errors import FormatError

TEXT = b"".join(b"line %d\n" % n for n in range(60))
OTHER_WRITERS = {
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "deflate": zlib.compress,
    "zst": cramjam.zstd.compress,
    "lz4": cramjam.lz4.compress,
    "snappy": cramjam.snappy.compress,
}
OTHER_READERS = {
    "gz": gzip.decompress,
    "bz2": bz2.decompress,
    "deflate": zlib.decompress,
    "zst": cramjam.zstd.decompress,
}


def decompress_bytes(codec, data):
    return b"".join(decompress(codec, io.BytesIO(data).read))


@given(st.sampled_from(list(CODECS)), st.lists(st.binary(), max_size=4), st.integers(1, 3))
def test_round_trip_of_several_members(codec, chunks, members):
    compressor = CODECS[codec].compressor()
    member = b"".join(map(compressor.compress, chunks)) + compressor.flush()
    assert decompress_bytes(codec, member * members) == b"".join(chunks) * members


@pytest.mark.parametrize("codec", CODECS)
def test_large_stream_is_decoded_in_small_chunks(codec):
    data = random.Random(1).randbytes(300_000) + bytes(3_000_000) + TEXT
    for compressed in (compress(codec, data), bytes(OTHER_WRITERS[codec](data))):
        chunks = list(decompress(codec, io.BytesIO(compressed * 2).read))
        assert b"".join(chunks) == data * 2
        assert max(map(len, chunks)) <= 256 << 10


@pytest.mark.parametrize("codec", OTHER_READERS)
def test_output_is_readable_by_other_libraries(codec):
    assert bytes(OTHER_READERS[codec](compress(codec, TEXT))) == TEXT


@pytest.mark.parametrize("codec", CODECS)
def test_truncation_at_any_offset_is_error(codec):
    compressed = compress(codec, TEXT)
    for size in range(1, len(compressed)):
        for earlier_member in (b"", compressed):
            with pytest.raises(FormatError, match="truncated"):
                decompress_bytes(codec, earlier_member + compressed[:size])


@pytest.mark.parametrize("codec", OTHER_READERS)
def test_corruption_in_later_member_is_detected(codec):
    compressed = compress(codec, TEXT)
    for offset in range(len(compressed)):
        corrupt = bytearray(compressed)
        corrupt[offset] ^= 0x10
        try:
            content = decompress_bytes(codec, compressed + corrupt)
        except FormatError:
            continue
        assert content == TEXT * 2  # Such as a change to gzip's time stamp.


@pytest.mark.parametrize("codec", CODECS)
def test_plain_text_with_codec_suffix_is_error(codec):
    with pytest.raises(FormatError, match=f"rename it if it ends in .{codec}"):
        decompress_bytes(codec, TEXT)


def test_zero_padding_is_ignored():
    assert decompress_bytes("gz", gzip.compress(TEXT) + bytes(100_000)) == TEXT


def test_hadoop_block_can_have_several_chunks():
    chunks = [bytes(cramjam.snappy.compress_raw(text)) for text in (b"ab", b"cde")]
    block = (5).to_bytes(4) + b"".join(len(chunk).to_bytes(4) + chunk for chunk in chunks)
    assert decompress_bytes("snappy", block + bytes(4)) == b"abcde"


def test_decompression_stops_at_limit():
    with pytest.raises(FormatError, match="more than 1 MiB"):
        decompress_whole("gz", compress("gz", bytes(5 << 20)), 1 << 20)


def test_get_codec_uses_file_suffix():
    names = ["a.gz", "a.tar.zst", "gz", "a.gz/b", "a.GZ", "a.txt"]
    assert list(map(get_codec, names)) == ["gz", "zst", None, None, "gz", None]


def build_gzip_member_with_all_header_fields(content):
    header = b"\x1f\x8b\x08\x1e" + bytes(6) + b"\x06\x00BC\x02\x00ab" + b"name.txt\0comment\0"
    return (
        header + (zlib.crc32(header) & 0xFFFF).to_bytes(2, "little") + gzip.compress(content)[10:]
    )


def decompress_with_cut(codec, data, cut_offset):
    """Decode `data` so that one bulk read ends at `cut_offset`."""
    file = io.BytesIO(data)

    def read(size):
        is_cut = size >= 4096 and file.tell() < cut_offset  # Smaller reads are of exact fields.
        return file.read(min(size, cut_offset - file.tell()) if is_cut else size)

    return b"".join(decompress(codec, read))


@pytest.mark.parametrize("codec", CODECS)
@settings(max_examples=10)
@given(st.lists(st.binary(max_size=40), min_size=2, max_size=3))
def test_read_can_end_at_any_offset(codec, contents):
    writers = [partial(compress, codec), OTHER_WRITERS[codec]]
    if codec == "gz":
        writers.append(build_gzip_member_with_all_header_fields)
    for write in writers:
        data = b"".join(bytes(write(content)) for content in contents)
        for cut_offset in range(1, len(data)):
            assert decompress_with_cut(codec, data, cut_offset) == b"".join(contents)


@pytest.mark.parametrize("boundary", [64 << 10, 512 << 10])
def test_gzip_header_may_straddle_a_buffer_boundary(boundary):
    second_member = build_gzip_member_with_all_header_fields(TEXT)
    for distance in range(60):
        first_member = gzip.compress(b"a").ljust(boundary - distance, b"\0")
        assert decompress_bytes("gz", first_member + second_member) == b"a" + TEXT


def test_truncation_or_corruption_after_a_large_gzip_member_is_an_error():
    large_member, member = gzip.compress(random.Random(1).randbytes(70_000)), gzip.compress(TEXT)
    for size in range(1, len(member)):
        with pytest.raises(FormatError, match="truncated"):
            decompress_bytes("gz", large_member + member[:size])
    for offset in (0, 2, 50, len(member) - 5, len(member) - 1):
        corrupt_member = member[:offset] + bytes([member[offset] ^ 0x10]) + member[offset + 1 :]
        with pytest.raises(FormatError):
            decompress_bytes("gz", large_member + corrupt_member)


def test_zstd_frame_with_largest_window_is_read():
    # What `zstd --long=31` writes from a pipe: no content size, and a window of 2^31 bytes.
    header = b"\x28\xb5\x2f\xfd\x00" + bytes([(31 - 10) << 3])
    last_raw_block = (len(TEXT) << 3 | 1).to_bytes(3, "little") + TEXT
    assert decompress_bytes("zst", header + last_raw_block) == TEXT


def test_truncated_or_corrupt_lz4_frame_is_an_error():
    frame = bytes(cramjam.lz4.compress(TEXT))
    for size in range(1, len(frame)):
        with pytest.raises(FormatError, match="truncated"):
            decompress_bytes("lz4", frame + frame[:size])
    with pytest.raises(FormatError, match="corrupt"):
        decompress_bytes("lz4", frame[:20] + bytes([frame[20] ^ 1]) + frame[21:])


@pytest.mark.parametrize("codec", CODECS)
def test_read_error_is_not_reported_as_corruption(codec):
    file = io.BytesIO(bytes(OTHER_WRITERS[codec](random.Random(1).randbytes(300_000))))

    def read(size):
        if file.tell() > 100_000:
            raise ConnectionResetError
        return file.read(size)

    with pytest.raises(ConnectionResetError):
        list(decompress(codec, read))
