"""Planning and running jobs that set howdah.input.split.compressed."""

import io
import random

import pytest

from howdah.formats.codecs import compress
from howdah.jobtracker.submission.content_length import estimate_content_length
from howdah.jobtracker.submission.splits import MIB, InputFile, compute_splits
from howdah.protos.generated.job_pb2 import Input

SPLIT = ("-D", "howdah.input.split.compressed=true")
FOUR_MAPS = ("-D", "mapreduce.job.maps=4")
TOLERATE_FAILURES = ("-D", "mapreduce.map.failures.maxpercent=50")


def generate_rows(count):
    rng = random.Random(count)
    return b"".join(b"key\t%d,%x\n" % (index, rng.getrandbits(64)) for index in range(count))


def run_job(cluster, path, *options, reducer_count=0, **keywords):
    """Run `cat` on the file at `path`, and return the completed command and the parts."""
    paths = ["-input", f"file://{path}", "-output", f"file://{path.parent}/out"]
    completed = cluster.run_streaming(
        *options, *paths, "-mapper", "cat", "-numReduceTasks", reducer_count, **keywords
    )
    return completed, [part.read_bytes() for part in sorted(path.parent.glob("out/part-*"))]


@pytest.mark.parametrize(
    ("length", "content_length", "codec", "file_count", "expected_count"),
    [
        (100 * MIB, 600 * MIB, "gz", 1, 13),
        (100 * MIB, 600 * MIB, "bz2", 1, 35),
        (MIB // 8, 20 * MIB, "gz", 1, 5),
        (3 * MIB, 15 * MIB, "gz", 1, 1),
        (100 * MIB, 600 * MIB, "gz", 64, 64),
    ],
)
def test_splits_cover_each_file_with_non_increasing_sizes(
    length, content_length, codec, file_count, expected_count
):
    files = [InputFile(length, 128 * MIB, False, codec, content_length)] * file_count
    ranges = [file_range for (file_range,) in compute_splits(files, Input())]
    assert len(ranges) == expected_count
    sizes = [file_range.length for file_range in ranges]
    assert sizes == sorted(sizes, reverse=True)
    assert sum(sizes) == length * file_count


@pytest.mark.parametrize(
    ("codec", "member_count", "tolerance"), [("gz", 1, 0), ("gz", 3, 0.05), ("zst", 1, 0.05)]
)
def test_content_length_is_estimated(codec, member_count, tolerance):
    content = random.Random(0).randbytes(5 * MIB).hex().encode()
    data = compress(codec, content) * member_count
    estimate = estimate_content_length(io.BytesIO(data), len(data), codec)
    assert estimate == pytest.approx(len(content) * member_count, rel=tolerance)


def test_bzip2_estimate_excludes_the_block_that_was_read_ahead():
    content = random.Random(0).randbytes(MIB).hex().encode()
    data = compress("bz2", content) * 4
    estimate = estimate_content_length(io.BytesIO(data), len(data), "bz2")
    assert estimate == pytest.approx(4 * len(content), rel=0.1)


@pytest.mark.parametrize(
    ("name", "options", "part_count"),
    [
        ("in.gz", SPLIT, 4),
        ("in.bz2", SPLIT, 4),
        ("in.zst", SPLIT, 4),
        ("in.csv.gz", SPLIT, 4),
        ("in.gz", (), 1),
        ("in.gz", SPLIT + TOLERATE_FAILURES, 1),
    ],
)
def test_parts_concatenate_to_the_content(cluster, tmp_path, name, options, part_count):
    content = generate_rows(5000)
    (tmp_path / name).write_bytes(compress(name.rpartition(".")[2], content))
    _, parts = run_job(cluster, tmp_path / name, *options, *FOUR_MAPS)
    assert (len(parts), b"".join(parts)) == (part_count, content)


def test_values_arrive_in_input_order_with_default_splits(cluster, tmp_path):
    content = b"".join(b"key\t%d%b\n" % (index, b"x" * 1000) for index in range(17_000))
    (tmp_path / "in.gz").write_bytes(compress("gz", b"header\n" + content))
    header = ("-D", "howdah.input.skip.header.lines=1")
    completed, parts = run_job(cluster, tmp_path / "in.gz", *SPLIT, *header, reducer_count=1)
    assert b"number of splits:4" in completed.stderr
    assert parts == [content]


def test_file_with_no_suffix_is_split_only_by_its_codec(cluster, tmp_path):
    content = generate_rows(5000)
    for directory, options, part_count in [("whole", (), 1), ("split", SPLIT, 4)]:
        (path := tmp_path / directory / "in").parent.mkdir()
        path.write_bytes(compress("zst", content))
        _, parts = run_job(cluster, path, *options, *FOUR_MAPS)
        assert (len(parts), b"".join(parts)) == (part_count, content)


@pytest.mark.parametrize(("codec", "options"), [("gz", SPLIT), ("zst", SPLIT), ("gz", ())])
def test_checksum_is_verified_when_the_mapper_stops_early(cluster, tmp_path, codec, options):
    data = bytearray(compress(codec, (b"x" * 999 + b"\n") * 20_000))
    paths = ["-input", f"file://{tmp_path}/in.{codec}", "-mapper", "head -1", "-numReduceTasks", 0]
    for name, expected_status in [("valid", 0), ("corrupt", 1)]:
        (tmp_path / f"in.{codec}").write_bytes(data)
        output = ["-output", f"file://{tmp_path}/{name}"]
        completed = cluster.run_streaming(*options, *FOUR_MAPS, *paths, *output, check=False)
        assert completed.returncode == expected_status
        data[-5 if codec == "gz" else -1] ^= 1
    assert b"data is corrupt" in completed.stderr


@pytest.mark.parametrize("row_count", [100, 400_000], ids=["inside sample", "after sample"])
def test_truncated_file_fails_the_job(cluster, tmp_path, row_count):
    (tmp_path / "in.gz").write_bytes(compress("gz", generate_rows(row_count))[:-3])
    completed, parts = run_job(cluster, tmp_path / "in.gz", *SPLIT, *FOUR_MAPS, check=False)
    assert completed.returncode
    assert b"in.gz: The gzip data is truncated" in completed.stderr
    assert not parts
