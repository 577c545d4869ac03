"""A faulty source or target never yields a wrong file, and never costs the old one."""

import hashlib
import json
import struct
import threading
import zlib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

import fsspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from howdah.client.cli.mapred import distcp
from howdah.client.fs.fsspec_adapter import FsspecFileSystem, resolve_url
from howdah.client.fs.hdfs.checksums import Md5OfMd5s
from support.clusters.storage import random_bytes

CONTENT = random_bytes(5000)
BLOCK_SIZE = 2048


def compute_md5_of_md5s(data, chunk_bytes, block_size):
    digests = b""
    for block_start in range(0, len(data), block_size):
        block = data[block_start : block_start + block_size]
        starts = range(0, len(block), chunk_bytes)
        crcs = (zlib.crc32(block[start : start + chunk_bytes]).to_bytes(4) for start in starts)
        digests += hashlib.md5(b"".join(crcs)).digest()
    buffer_size = 32
    while buffer_size < len(digests):
        buffer_size *= 2
    return hashlib.md5(digests.ljust(buffer_size, b"\0")).digest()


@given(st.lists(st.binary(max_size=40)), st.integers(1, 9), st.integers(1, 30))
def test_checksum_is_independent_of_read_sizes(reads, chunk_bytes, block_size):
    hasher = Md5OfMd5s(zlib.crc32, chunk_bytes, block_size)
    for data in reads:
        hasher.update(data)
    assert hasher.digest() == compute_md5_of_md5s(b"".join(reads), chunk_bytes, block_size)


class WebHdfsHandler(BaseHTTPRequestHandler):
    """Serves CONTENT at every path. Its DataNode answers with `server.datanode_reply`."""

    def do_GET(self):
        url = urlsplit(self.path)
        operation = dict(parse_qsl(url.query)).get("op")
        if unquote(url.path) == "/datanode":
            if self.server.datanode_reply is None:
                self.server.stopping.wait()
            else:
                self.send_reply(*self.server.datanode_reply)
        elif operation == "OPEN":
            self.send_reply(307, b"", f"http://127.0.0.1:{self.server.server_port}/datanode")
        elif operation == "GETFILECHECKSUM":
            self.send_reply(200, json.dumps({"FileChecksum": self.server.checksum}).encode())
        else:
            status = {"type": "FILE", "length": len(CONTENT), "blockSize": BLOCK_SIZE}
            self.send_reply(200, json.dumps({"FileStatus": status}).encode())

    def send_reply(self, status, body, location=None):
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        if location:
            self.send_header("Location", location)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


MD5_CHECKSUM = {
    "algorithm": "MD5-of-4MD5-of-512CRC32",
    "bytes": (struct.pack(">IQ", 512, 4) + compute_md5_of_md5s(CONTENT, 512, BLOCK_SIZE)).hex(),
}
COMPOSITE_CHECKSUM = {"algorithm": "COMPOSITE-CRC32", "bytes": f"{zlib.crc32(CONTENT):08x}"}
ERROR_BODY = json.dumps({"RemoteException": {"message": "Could not obtain block"}}).encode()


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), WebHdfsHandler) as running:
        running.stopping, running.checksum = threading.Event(), MD5_CHECKSUM
        running.url = f"webhdfs://127.0.0.1:{running.server_port}/file"
        threading.Thread(target=running.serve_forever, args=[0.01]).start()
        yield running
        running.stopping.set()
        running.shutdown()
    # distcp registers its own class, which the other tests of this process must not get.
    fsspec.register_implementation("webhdfs", fsspec.implementations.webhdfs.WebHDFS, clobber=True)


@pytest.fixture
def target(tmp_path, monkeypatch):
    monkeypatch.setenv("HOWDAH_HOME", str(tmp_path / "home"))
    (tmp_path / "out").mkdir()
    (tmp_path / "out/file").write_bytes(b"old")
    return tmp_path / "out/file"


@pytest.mark.parametrize("checksum", [MD5_CHECKSUM, COMPOSITE_CHECKSUM, None])
def test_valid_file_is_copied(server, target, checksum):
    server.checksum, server.datanode_reply = checksum, (200, CONTENT)
    assert distcp.main(["-overwrite", server.url, f"file://{target}"]) == 0
    assert target.read_bytes() == CONTENT


@pytest.mark.parametrize(("scheme", "flags"), [("file", []), ("local", ["-direct"])])
@pytest.mark.parametrize(
    ("reply", "checksum", "message"),
    [
        ((403, ERROR_BODY), None, "HTTP 403: Could not obtain block"),
        ((503, bytes(len(CONTENT))), None, "HTTP 503"),
        ((200, b""), None, "but 0 were read"),
        ((200, CONTENT[::-1]), MD5_CHECKSUM, "Checksum mismatch"),
        ((200, CONTENT[::-1]), COMPOSITE_CHECKSUM, "Checksum mismatch"),
        (None, None, "timed out"),
    ],
    ids=["exception", "error page", "short", "corrupt md5", "corrupt crc", "silent"],
)
def test_faulty_read_keeps_old_file(
    server, target, capsys, monkeypatch, scheme, flags, reply, checksum, message
):
    server.checksum, server.datanode_reply = checksum, reply
    if reply is None:
        monkeypatch.setitem(fsspec.config.conf, "webhdfs", {"timeout": "2"})
    assert distcp.main(["-overwrite", *flags, server.url, f"{scheme}://{target}"]) == 1
    assert message in capsys.readouterr().err
    assert target.read_bytes() == b"old"
    assert list(target.parent.iterdir()) == [target]


def test_skipcrccheck_disables_verification(server, target):
    server.datanode_reply = (200, CONTENT[::-1])
    assert distcp.main(["-overwrite", "-skipcrccheck", server.url, f"file://{target}"]) == 0
    assert target.read_bytes() == CONTENT[::-1]


def test_directory_name_is_not_a_pattern(remote_path):
    files, path = resolve_url(f"memory://{remote_path}/run[1]/file")
    files.fs.pipe_file(path, b"old")
    files.fs.pipe_file(f"{remote_path}/run1/file", b"other")
    with files.create(path, overwrite=True) as writer:
        writer.write(b"new")
    contents = {name: files.fs.cat_file(name) for name in files.fs.find(remote_path)}
    assert contents == {path: b"new", f"{remote_path}/run1/file": b"other"}


@pytest.mark.parametrize("fault", [None, "raises", "ignored"])
def test_rename_that_cannot_overwrite_keeps_a_copy(target, fault):
    class NonOverwritingFileSystem(fsspec.get_filesystem_class("file")):
        def mv(self, source, destination):
            if self.exists(destination):
                return
            if fault and ".distcp.tmp." in source:
                if fault == "raises":
                    raise PermissionError
                return
            super().mv(source, destination)

    writer = FsspecFileSystem(NonOverwritingFileSystem(), "/", False).create(
        str(target), overwrite=True
    )
    writer.write(b"new")
    if fault:
        with pytest.raises(OSError, match=str(target)):
            writer.close()
    else:
        writer.close()
    assert target.read_bytes() == (b"old" if fault else b"new")
    assert list(target.parent.iterdir()) == [target]


@pytest.mark.parametrize("command", ["-put", "-get", "-cp"])
def test_forced_shell_copy_keeps_old_file_when_read_fails(cluster, remote_path, tmp_path, command):
    unreadable = tmp_path / "source/file"
    unreadable.parent.mkdir()
    unreadable.symlink_to("missing")
    (tmp_path / "out/source").mkdir(parents=True)
    (tmp_path / "out/source/file").write_bytes(b"old")
    cluster.run_dfs("-put", tmp_path / "out", remote_path)
    destination = f"file://{tmp_path}/out" if command == "-get" else remote_path
    arguments = (command, "-f", f"file://{unreadable.parent}", destination)
    assert b"source/file" in cluster.run_dfs(*arguments, check=False).stderr
    assert cluster.run_dfs("-cat", f"{destination}/source/file").stdout == b"old"
