import posixpath

import pytest
from hypothesis import given
from hypothesis import strategies as st

from howdah.client.connection import Connection
from howdah.common import paths
from howdah.common.conf.properties import Properties
from howdah.common.errors import HowdahError, UsageError

PATHS = st.lists(st.sampled_from(["a", "b c", "é", ".", "..", "...", "", "%2F"])).map("/".join)


@given(PATHS)
def test_normalize_agrees_with_posix(path):
    assert paths.normalize_path(path) == posixpath.normpath(path).replace("//", "/")


@given(PATHS)
def test_absolute_path_splits_into_parent_and_basename(text):
    path = paths.make_absolute(text, "/user/me")
    paths.check_path(path)
    assert paths.join(paths.get_parent(path), paths.get_basename(path)) == path
    assert paths.is_within(path, paths.get_parent(path))
    assert not paths.is_within(path + "x", path) or path == "/"


@pytest.mark.parametrize("path", ["a", "/a/", "/a//b", "/a/../b", "/a:b", "/a\0", "/\udcff"])
def test_invalid_paths_are_rejected(path):
    with pytest.raises(UsageError):
        paths.check_path(path)


@pytest.mark.parametrize(
    ("longest", "extra"),
    [("/" + "é" * 127 + "a", "a"), ("/a" * 1000, "/a"), (("/" + "a" * 99) * 80, "a")],
    ids=["name", "depth", "length"],
)
def test_path_over_limit_is_rejected(longest, extra):
    paths.check_path(longest)
    with pytest.raises(OSError, match="may have"):
        paths.check_path(longest + extra)


@pytest.fixture
def connection(tmp_path, monkeypatch):
    monkeypatch.setenv("HOWDAH_HOME", str(tmp_path))
    monkeypatch.delenv("HADOOP_CONF_DIR", raising=False)
    with Connection(Properties(), user="me", auto_start=False) as unstarted:
        yield unstarted


@pytest.mark.parametrize(
    ("text", "scheme", "path"),
    [
        (".", "hdfs", "/user/me"),
        ("../you/a b", "hdfs", "/user/you/a b"),
        ("/a//b/./c/", "hdfs", "/a/b/c"),
        ("hdfs:///a%20b#c?d", "hdfs", "/a%20b#c?d"),
        ("hdfs:/a", "hdfs", "/a"),
        ("hdfs://localhost:9000", "hdfs", "/"),
        ("HDFS://127.0.0.1/a", "hdfs", "/a"),
        ("file:///a/12:30", "file", "/a/12:30"),
        ("file:/a", "file", "/a"),
    ],
)
def test_resolve_returns_file_system_and_absolute_path(connection, text, scheme, path):
    fs, resolved = connection.resolve(text)
    assert (fs.uri.partition(":")[0], resolved) == (scheme, path)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty string"),
        ("a:b", "not a valid DFS filename"),
        ("file://tmp/a", "three slashes"),
        ("hdfs://user/me/a", "not on this cluster"),
        ("gs://bucket/a", "hadoop distcp"),
        ("s3a:///a", "does not name a bucket"),
        ("s3n://key:secret@bucket/a", "cannot contain credentials"),
    ],
)
def test_resolve_rejects_invalid_uri(connection, text, message):
    with pytest.raises(HowdahError, match=message):
        connection.resolve(text)
