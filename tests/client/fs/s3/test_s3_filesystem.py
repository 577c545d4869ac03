"""`S3FileSystem` against real servers, directly and through a proxy that injects faults."""

import errno
import random
from itertools import cycle

import pytest

from howdah.client.fs.glob import walk
from howdah.client.fs.s3 import input_stream, server_copy
from howdah.common.errors import FileChangedError, UnreachableError
from support.fixtures.s3_proxy import FaultyProxy

MIB = 1 << 20
SMALL_PARTS = {"fs.s3a.multipart.size": "5m"}
ODD_NAMES = ["a b", "a+b", "a%20b", "a[1]", "a#b?c", "a:b", "a&<b>", "é😀", "a\rb", "a*"]


def write_file(fs, path, content, **options):
    with fs.create(path, **options) as writer:
        writer.write(content)


def read_file(fs, path):
    with fs.open(path) as reader:
        return reader.read()


@pytest.mark.parametrize("length", [0, 1, 5 * MIB, 10 * MIB + 1])
def test_object_is_visible_only_after_close(bucket, length):
    fs, content = bucket.open_file_system(SMALL_PARTS), random.Random(1).randbytes(length)
    with fs.create("/d/f") as writer:
        writer.write(content)
        assert bucket.list_keys() == []
    assert bucket.read_objects() == {"d/f": content}
    assert read_file(fs, "/d/f") == content


@pytest.mark.parametrize("length", [1, 5 * MIB + 1])
def test_aborted_or_losing_write_keeps_other_object(bucket, length):
    fs = bucket.open_file_system(SMALL_PARTS)
    writers = [fs.create("/f"), fs.create("/f")]
    for writer in writers:
        writer.write(bytes(length))
    bucket.put_objects({"f": b"other"})
    writers[0].abort()
    with pytest.raises(FileExistsError):
        writers[1].close()
    assert (bucket.read_objects(), bucket.list_uploads()) == ({"f": b"other"}, [])


def test_random_reads_match_content(bucket, monkeypatch):
    for name, size in {"MIN_REQUEST": 16, "MAX_REQUEST": 512, "MAX_READ_AHEAD": 2048}.items():
        monkeypatch.setattr(input_stream, f"{name}_BYTES", size)
    generator = random.Random(2)
    bucket.put_objects({"f": (content := generator.randbytes(9000))})
    with bucket.open_file_system().open("/f") as reader:
        for _ in range(80):
            if generator.random() < 0.3:
                reader.seek(generator.randrange(9100))
                reader.expect_range(*sorted(generator.sample(range(9100), 2)))
            start, size = reader.tell(), generator.choice([0, 1, 30, 700, 3000])
            assert reader.read(size) == content[start : start + size]


def test_expected_range_is_requested_once_and_little_beyond(bucket):
    bucket.put_objects({"f": bytes(12 * MIB)})
    fs, ranges = bucket.open_file_system(), []
    call_and_read = fs.client.call_and_read
    with fs.open("/f") as reader:
        fs.client.call_and_read = lambda *args, **parameters: (
            ranges.append(parameters["Range"]) or call_and_read(*args, **parameters)
        )
        reader.expect_range(MIB, 11 * MIB)
        reader.seek(MIB)
        while reader.tell() <= 11 * MIB:
            reader.read(16 << 10)
    expected = [(MIB, 9 * MIB), (9 * MIB, 11 * MIB + input_stream.MIN_REQUEST_BYTES)]
    assert sorted(ranges) == [f"bytes={start}-{end - 1}" for start, end in expected]


@pytest.mark.parametrize("is_deleted", [False, True])
def test_reading_changed_object_raises(bucket, is_deleted):
    fs = bucket.open_file_system()
    bucket.put_objects({"f": b"old"})
    [pinned] = fs.pin_files("job", fs.listdir("/"))
    fs.verify_pinned(pinned)
    fs.remove("/f") if is_deleted else bucket.put_objects({"f": b"new"})
    for access in (fs.open_pinned(pinned).read, lambda: fs.verify_pinned(pinned)):
        with pytest.raises(FileChangedError, match=f"{bucket.uri}/f has changed"):
            access()


def test_odd_names_survive_paged_listing_rename_and_removal(bucket):
    fs = bucket.open_file_system({"fs.s3a.paging.maximum": "3"})
    for name in ODD_NAMES:
        write_file(fs, f"/d/{name}", name.encode())
    assert [status.name for status in fs.listdir("/d")] == sorted(ODD_NAMES)
    fs.rename("/d", "/e/f")
    assert bucket.read_objects() == {f"e/f/{name}": name.encode() for name in ODD_NAMES}
    fs.remove("/e/f", recursive=True)
    assert bucket.list_keys() == ["e/"]


def test_rename_copies_large_object_in_parts_with_its_metadata(bucket, monkeypatch):
    monkeypatch.setattr(server_copy, "COPY_PART_BYTES", 5 * MIB)
    content = random.Random(3).randbytes(6 * MIB)
    bucket.client.put_object(Bucket=bucket.name, Key="a", Body=content, ContentType="text/csv")
    bucket.open_file_system().rename("/a", "/b")
    assert bucket.read_objects() == {"b": content}
    assert bucket.client.head_object(Bucket=bucket.name, Key="b")["ContentType"] == "text/csv"


def test_keys_that_are_not_paths_are_reachable(moto_bucket):
    files = {"d//f": b"1", "d//s/g": b"2", "d/both": b"3", "d/both/h": b"4", "d/marked/i": b"5"}
    markers = dict.fromkeys(["d/", "d/empty/", "d/marked", "d/marked_$folder$"], b"")
    moto_bucket.put_objects(files | markers)
    fs = moto_bucket.open_file_system()
    entries = list(walk(fs, "/"))
    assert {e.path[1:]: read_file(fs, e.path) for e in entries if not e.is_dir} == files
    assert [e.name for e in fs.listdir("/d")] == ["both", "both", "empty", "f", "marked", "s"]
    assert fs.summarize("/d") == (5, 5, 5, 5)
    typed_paths = ["/d//f", "/d//both", "/d/both/", "/d/marked/"]
    expected_paths = ["/d//f", "/d/both", "/d/both/", "/d/marked"]
    assert [fs.normalize_path(path) for path in typed_paths] == expected_paths
    fs.remove("/d/marked", recursive=True)
    assert moto_bucket.list_keys("d/marked") == []
    fs.remove("/d", recursive=True)
    assert moto_bucket.list_keys() == []


@pytest.mark.parametrize("fault", [500, 502, 503, "reset", "lose reply", "truncate"])
def test_every_request_is_retried(bucket, fault):
    content = random.Random(4).randbytes(5 * MIB + 1)
    with FaultyProxy(bucket.server) as proxy:
        faults_by_request = {}
        proxy.choose_fault = lambda r: next(faults_by_request.setdefault(r, cycle([fault, None])))
        fs = bucket.open_file_system(proxy.properties | SMALL_PARTS)
        write_file(fs, "/d/small", b"small")
        write_file(fs, "/d/large", content)
        fs.rename("/d/small", "/d/renamed")
        assert [read_file(fs, entry.path) for entry in fs.listdir("/d")] == [content, b"small"]


@pytest.mark.parametrize(
    ("fault", "request_count", "error_type"),
    [(500, 8, OSError), (503, 4, OSError), ("reset", 8, UnreachableError), (403, 1, OSError)],
)
def test_retries_are_limited(bucket, fault, request_count, error_type):
    with FaultyProxy(bucket.server) as proxy:
        proxy.choose_fault = lambda request: fault
        fs = bucket.open_file_system(proxy.properties | {"fs.s3a.retry.throttle.limit": "3"})
        with pytest.raises(error_type, match=bucket.uri):
            list(fs.listdir("/"))
        assert len(proxy.requests) == request_count


def test_failed_directory_rename_keeps_source(bucket):
    bucket.put_objects(objects := {f"d/{index}": b"x" for index in range(4)})
    with FaultyProxy(bucket.server) as proxy:
        proxy.choose_fault = lambda request: 403 if request.endswith("/e/2") else None
        with pytest.raises(PermissionError):
            bucket.open_file_system(proxy.properties).rename("/d", "/e")
    assert bucket.read_objects() == objects


def test_missing_bucket_is_not_a_missing_file(bucket):
    bucket.client.delete_bucket(Bucket=bucket.name)
    fs = bucket.open_file_system()
    for operation in (fs.find, fs.mkdir, lambda path: write_file(fs, path, b"", overwrite=True)):
        with pytest.raises(OSError, match=f"bucket {bucket.name} does not exist") as error:
            operation("/f")
        assert error.value.errno == errno.ENODEV
