"""fsspec's own abstract suite, and the libraries that reach the cluster through it."""

import pickle

import fsspec
import pytest
from fsspec.tests import abstract

from howdah.client.fsspec import HowdahFileSystem
from howdah.common.errors import HowdahError


@pytest.fixture(autouse=True)
def use_shared_cluster(cluster, monkeypatch):
    monkeypatch.setenv("HOWDAH_HOME", str(cluster.home))
    monkeypatch.delenv("HADOOP_CONF_DIR", raising=False)


@pytest.fixture
def fs():
    return fsspec.filesystem("howdah")


class Fixtures(abstract.AbstractFixtures):
    @pytest.fixture
    def fs(self):
        return fsspec.filesystem("howdah")

    @pytest.fixture
    def fs_path(self, fs, remote_path):
        fs.mkdir(remote_path)
        return remote_path


class TestCopy(abstract.AbstractCopyTests, Fixtures):
    pass


class TestGet(abstract.AbstractGetTests, Fixtures):
    pass


class TestPut(abstract.AbstractPutTests, Fixtures):
    pass


class TestPipe(abstract.AbstractPipeTests, Fixtures):
    pass


class TestOpen(abstract.AbstractOpenTests, Fixtures):
    pass


@pytest.mark.parametrize(
    ("url", "path"),
    [
        ("howdah:///a/b/", "/a/b"),
        ("howdah://a/b", "/a/b"),
        ("howdah://localhost:8020/a", "/a"),
        ("howdah://", "/"),
        ("a/../b", "/user/ann/b"),
    ],
)
def test_strip_protocol_returns_absolute_path(url, path, monkeypatch):
    monkeypatch.setenv("HADOOP_USER_NAME", "ann")
    assert HowdahFileSystem._strip_protocol(url) == path


def test_url_of_other_cluster_is_rejected():
    with pytest.raises(HowdahError, match="not on this cluster"):
        fsspec.url_to_fs("howdah://elsewhere.invalid:8020/a")


def test_append_ranges_move_and_pickle(fs, remote_path):
    for line in ("één\n", "two\n"):
        with fs.open(f"{remote_path}/log", "a", encoding="utf-8") as file:
            file.write(line)
    fs.mv(f"{remote_path}/log", f"{remote_path}/new/log")
    assert fs.find(remote_path) == [f"{remote_path}/new/log"]
    assert pickle.loads(pickle.dumps(fs)).cat_file(f"{remote_path}/new/log", -4, -1) == b"two"


def test_failed_with_block_and_open_transaction_publish_nothing(fs, remote_path):
    with pytest.raises(ZeroDivisionError), fs.open(remote_path, "wb") as file:
        file.write(b"half" * (1 // 0))
    assert not fs.exists(remote_path)
    with fs.transaction:
        fs.pipe(remote_path, b"whole")
        assert not fs.exists(remote_path)
    assert fs.cat(remote_path) == b"whole"


def test_pandas_pyarrow_and_duckdb_read_a_jobs_output(cluster, fs, remote_path):
    import duckdb
    import pandas
    from pyarrow import csv, dataset

    fs.pipe(f"{remote_path}/in", b"pear\t3\napple\t1\nfig\t2\n")
    arguments = ("-input", f"{remote_path}/in", "-output", f"{remote_path}/out")
    cluster.run_streaming(*arguments, "-mapper", "cat", "-reducer", "cat")
    rows = [("apple", 1), ("fig", 2), ("pear", 3)]

    frame = pandas.read_csv(
        f"howdah://{remote_path}/out/part-00000", sep="\t", names=["fruit", "n"]
    )
    assert list(frame.itertuples(index=False, name=None)) == rows

    tabs = dataset.CsvFileFormat(
        csv.ParseOptions(delimiter="\t"), read_options=csv.ReadOptions(column_names=["fruit", "n"])
    )
    table = dataset.dataset(f"{remote_path}/out", format=tabs, filesystem=fs).to_table()
    assert [tuple(row.values()) for row in table.to_pylist()] == rows

    with duckdb.connect() as database:
        database.register_filesystem(fs)
        query = "FROM read_csv(?, delim='\t', header=false)"
        assert database.execute(query, [f"howdah://{remote_path}/out/part-*"]).fetchall() == rows

    frame.to_parquet(f"howdah://{remote_path}/table.parquet")
    assert pandas.read_parquet(f"howdah://{remote_path}/table.parquet").equals(frame)
