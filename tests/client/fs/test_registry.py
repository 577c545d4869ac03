import pytest

from howdah.client.connection import Connection
from howdah.client.fs import registry
from howdah.client.fs.local import LocalFileSystem
from howdah.common import paths
from howdah.common.conf.properties import Properties
from howdah.common.errors import HowdahError


@pytest.fixture
def connection(tmp_path, monkeypatch):
    monkeypatch.setenv("HOWDAH_HOME", str(tmp_path))
    with Connection(Properties(), user="ann", auto_start=False) as connection:
        yield connection


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a/../b", ("hdfs", "/user/ann/b")),
        ("hdfs://localhost:9000/a", ("hdfs", "/a")),
        ("FILE://localhost/a:b", ("file", "/a:b")),
    ],
)
def test_resolve_returns_file_system_of_scheme(connection, text, expected):
    fs, path = connection.resolve(text)
    assert (fs.scheme, path) == connection.resolve_uri(text) == expected


def test_one_entry_adds_scheme_with_one_instance_per_authority(connection, monkeypatch):
    with pytest.raises(HowdahError, match='No FileSystem for scheme "mock"'):
        connection.resolve("mock://one/a")
    scheme = registry.Scheme(
        parse_uri=lambda _context, text: paths.split_uri(text)[1:],
        create_file_system=lambda _context, _authority: LocalFileSystem(),
    )
    monkeypatch.setitem(registry.SCHEMES, "mock", scheme)
    fs, path = connection.resolve("mock://one/a")
    assert path == "/a"
    assert connection.resolve("mock://one/b")[0] is fs
    assert connection.resolve("mock://two/a")[0] is not fs
