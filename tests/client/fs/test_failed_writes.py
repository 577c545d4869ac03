"""An exception never publishes a partial file through `howdah://`, whatever wraps the file."""

import contextlib
import gc
import gzip
import subprocess
import sys

import fsspec
import pandas
import pyarrow
import pytest
from pyarrow import parquet

import howdah
from howdah.common.errors import HowdahError


@pytest.fixture
def fs(cluster, monkeypatch, remote_path):
    """The file system, on which `remote` holds b"old"."""
    monkeypatch.setenv("HOWDAH_HOME", str(cluster.home))
    monkeypatch.delenv("HADOOP_CONF_DIR", raising=False)
    filesystem = fsspec.filesystem("howdah")
    filesystem.pipe_file(remote_path, b"old")
    return filesystem


@pytest.mark.parametrize("compression", [None, "gzip", "bz2", "xz", "zip"])
@pytest.mark.parametrize("mode", ["w", "wb"])
@pytest.mark.parametrize("is_url", [False, True])
def test_with_block_publishes_only_on_success(fs, remote_path, is_url, mode, compression):
    open_file, path = (fsspec.open, f"howdah://{remote_path}") if is_url else (fs.open, remote_path)
    data = b"new" if "b" in mode else "new"
    with contextlib.suppress(KeyError), open_file(path, mode, compression=compression) as file:
        file.write(data)
        raise KeyError
    del file
    assert fs.cat_file(remote_path) == b"old"
    with open_file(path, mode, compression=compression) as file:
        file.write(data)
    with open_file(path, "rb", compression=compression) as result:
        assert result.read() == b"new"


def test_wrapper_that_leaves_the_file_open_publishes_nothing(fs, remote_path):
    with contextlib.suppress(KeyError), gzip.open(fs.open(remote_path, "wb"), "wb") as file:
        file.write(b"new")
        raise KeyError
    gc.collect()
    assert fs.cat_file(remote_path) == b"old"


class Unprintable:
    def __str__(self):
        raise KeyError


@pytest.mark.parametrize("compression", [None, "gzip", "zip", "tar"])
def test_failed_to_csv_keeps_old_file(fs, remote_path, compression):
    frame = pandas.DataFrame({"a": ["row", "row", Unprintable()]})
    with pytest.raises(KeyError):
        frame.to_csv(f"howdah://{remote_path}", chunksize=1, compression=compression)
    gc.collect()
    assert fs.cat_file(remote_path) == b"old"


def test_failed_parquet_write_keeps_old_file(fs, remote_path):
    frame = pandas.DataFrame({"a": [1, 2]})
    for options in ({"compression": "unknown"}, {"row_group_size": 0}):
        with pytest.raises((pyarrow.ArrowException, ValueError)):
            frame.to_parquet(f"howdah://{remote_path}", **options)
        gc.collect()
        assert fs.cat_file(remote_path) == b"old"
    table = pyarrow.table(frame)
    with (
        contextlib.suppress(KeyError),
        parquet.ParquetWriter(remote_path, table.schema, filesystem=fs) as writer,
    ):
        writer.write_table(table)
        raise KeyError
    assert fs.cat_file(remote_path) == b"old"


def test_unrelated_exception_does_not_discard(fs, remote_path):
    file = fs.open(remote_path, "w")
    try:
        raise StopIteration
    except StopIteration:
        file.write("closed by a handler")
        file.close()
    assert fs.cat_file(remote_path) == b"closed by a handler"

    def write_report():
        with fs.open(remote_path, "w") as report:
            report.write("written by __exit__")

    with contextlib.suppress(KeyError), contextlib.ExitStack() as stack:
        stack.callback(write_report)
        raise KeyError
    assert fs.cat_file(remote_path) == b"written by __exit__"


@pytest.mark.parametrize(("mode", "data"), [("w", "new"), ("wb", b"new")])
def test_unclosed_file_is_stored_when_collected(fs, remote_path, mode, data):
    fs.open(remote_path, mode).write(data)
    assert fs.cat_file(remote_path) == b"new"


def test_unclosed_file_is_discarded_after_uncaught_exception(fs, remote_path):
    program = (
        f"import fsspec; f = fsspec.filesystem('howdah').open({remote_path!r}, 'w'); "
        f"f.write('new'); 1/0"
    )
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, timeout=60)
    assert result.stderr.endswith(b"ZeroDivisionError: division by zero\n")
    assert fs.cat_file(remote_path) == b"old"


@pytest.fixture(params=["native", "binary", "text", "gzip", "simplecache", "simplecache text"])
def open_output(request, fs, remote_path):
    """A function that opens `remote_path` for writing, and data of the type that it accepts."""
    url = f"howdah://{remote_path}"
    with howdah.connect() as connection:
        yield {
            "native": (lambda: connection.files.create(remote_path, overwrite=True), b"new"),
            "binary": (lambda: fs.open(remote_path, "wb"), b"new"),
            "text": (lambda: fsspec.open(url, "w"), "new"),
            "gzip": (lambda: fs.open(remote_path, "wb", compression="gzip"), b"new"),
            "simplecache": (lambda: fsspec.open(f"simplecache::{url}", "wb"), b"new"),
            "simplecache text": (lambda: fsspec.open(f"simplecache::{url}", "w"), "new"),
        }[request.param]


@pytest.mark.parametrize(
    ("exception", "expected"),
    [
        (SystemExit(), b"new"),
        (SystemExit(0), b"new"),
        (SystemExit(1), b"old"),
        (SystemExit("message"), b"old"),
        (KeyError(), b"old"),
    ],
    ids=repr,
)
def test_only_successful_exit_publishes(fs, remote_path, open_output, exception, expected):
    open_file, data = open_output
    with contextlib.suppress(type(exception)), open_file() as file:
        file.write(data)
        raise exception
    stored = fs.cat_file(remote_path)
    assert (gzip.decompress(stored) if stored.startswith(b"\x1f") else stored) == expected


def test_closed_generator_reports_the_discarded_file(fs, remote_path, open_output):
    open_file, data = open_output

    def write_rows():
        with open_file() as file:
            file.write(data)
            yield

    generator = write_rows()
    next(generator)
    with pytest.raises(HowdahError, match="a generator was closed"):
        generator.close()
    assert fs.cat_file(remote_path) == b"old"


def test_cached_file_is_uploaded_unless_its_own_block_fails(fs, remote_path):
    url = f"simplecache::howdah://{remote_path}"
    with pytest.raises(KeyError):
        pandas.DataFrame({"a": ["row", Unprintable()]}).to_csv(url, chunksize=1)
    assert fs.cat_file(remote_path) == b"old"

    class Reporter(contextlib.nullcontext):
        def __exit__(self, *_):
            with fsspec.open(url, "wb") as report:
                report.write(b"written by __exit__")

    with contextlib.suppress(KeyError), Reporter():
        raise KeyError
    assert fs.cat_file(remote_path) == b"written by __exit__"
