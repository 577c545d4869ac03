"""The WebHDFS protocol, request by request."""

import gzip
import random
from urllib.parse import urlsplit

import psutil
import pytest
import requests

from support.clusters.gateway import Gateway
from support.clusters.local import wait_until

MIB = 1 << 20
CONTENT = random.Random(7).randbytes(2 * MIB + 12345)


def get_file_status(gateway, path):
    return gateway.call_webhdfs("GET", path, "GETFILESTATUS").json().get("FileStatus")


def parse_failure(response):
    error = response.json()["RemoteException"]
    assert error["javaClassName"].endswith("." + error["exception"])
    assert error["message"]
    return response.status_code, error["exception"]


def test_create_redirects_and_applies_parameters(gateway, remote_path):
    path = f"{remote_path}/new/directories/file"
    first = requests.put(
        f"http://localhost:{gateway.port}/webhdfs/v1{path}"
        "?op=create&Permission=600&replication=2&blocksize=1048576&overwrite=False&tempdir=x",
        auth=("", gateway.token),
        allow_redirects=False,
    )
    assert first.status_code == 307
    assert urlsplit(first.headers["Location"]).netloc == f"localhost:{gateway.port}"
    assert get_file_status(gateway, remote_path) is None

    chunks = iter([CONTENT[:100], CONTENT[100:]])
    assert requests.put(first.headers["Location"], data=chunks).status_code == 201
    expected = {"type": "FILE", "permission": "600", "replication": 2, "blockSize": MIB}
    assert get_file_status(gateway, path).items() >= expected.items()
    assert gateway.cluster.run_dfs("-cat", path).stdout == CONTENT


def test_append_location_is_reusable(gateway, remote_path):
    gateway.put_file(remote_path, b"a")
    location = gateway.call_webhdfs("POST", remote_path, "APPEND", noredirect="true").json()[
        "Location"
    ]
    assert [requests.post(location, data=x).status_code for x in (b"b", b"", b"c")] == [200] * 3
    assert gateway.read_file(remote_path) == b"abc"


def test_error_after_the_redirect_cannot_be_read_as_content(gateway, remote_path):
    gateway.put_file(remote_path, b"a")
    location = gateway.call_webhdfs("GET", remote_path, "OPEN", allow_redirects=False).headers[
        "Location"
    ]
    gateway.call_webhdfs("DELETE", remote_path, "DELETE")
    with requests.get(location, stream=True) as response:
        assert response.status_code == 404
        with pytest.raises(requests.exceptions.ChunkedEncodingError):
            _ = response.content


def test_ranges_and_block_locations(gateway, remote_path):
    gateway.put_file(remote_path, CONTENT, blocksize=MIB)
    for offset, length in [(0, 0), (5, 10), (MIB - 1, MIB + 2), (MIB, 2**40), (len(CONTENT), 1)]:
        assert (
            gateway.read_file(remote_path, offset=offset, length=length)
            == CONTENT[offset:][:length]
        )
    beyond = gateway.call_webhdfs("GET", remote_path, "OPEN", offset=len(CONTENT) + 1)
    assert parse_failure(beyond) == (403, "IOException")

    reply = gateway.call_webhdfs(
        "GET", remote_path, "GETFILEBLOCKLOCATIONS", offset=MIB, length=MIB + 1
    ).json()
    blocks = reply["BlockLocations"]["BlockLocation"]
    assert [(b["offset"], b["length"], len(b["hosts"])) for b in blocks] == [
        (MIB, MIB, 1),
        (2 * MIB, 12345, 1),
    ]
    located = gateway.call_webhdfs("GET", remote_path, "GET_BLOCK_LOCATIONS", length=MIB + 1).json()
    blocks = [
        *located["LocatedBlocks"]["locatedBlocks"],
        located["LocatedBlocks"]["lastLocatedBlock"],
    ]
    ranges = [(block["startOffset"], block["block"]["numBytes"]) for block in blocks]
    assert ranges == [(0, MIB), (MIB, MIB), (2 * MIB, 12345)]


def test_open_returns_unmodified_bytes_as_attachment(gateway, remote_path):
    compressed = gzip.compress(b"<script>alert(1)</script>")
    gateway.put_file(f"{remote_path}/page.html", compressed, headers={"Content-Encoding": "gzip"})
    response = gateway.call_webhdfs("GET", f"{remote_path}/page.html", "OPEN")
    assert response.content == compressed
    assert response.headers["Content-Length"] == str(len(compressed))
    assert response.headers["Content-Type"] == "application/octet-stream"
    assert response.headers["Content-Disposition"] == "attachment"
    assert response.headers["X-Content-Type-Options"] == "nosniff"


def test_special_characters_in_paths_are_literal(gateway, remote_path):
    names = ["a b", "a+b", "a%20b", "a#?&=;", "żółć 🐘", "*", "line\nbreak", "{x}"]
    for name in names:
        gateway.put_file(f"{remote_path}/{name}", name.encode())
    listing = gateway.call_webhdfs("GET", remote_path, "LISTSTATUS").json()["FileStatuses"][
        "FileStatus"
    ]
    assert [entry["pathSuffix"] for entry in listing] == sorted(names)
    assert [gateway.read_file(f"{remote_path}/{name}").decode() for name in names] == names
    plus = requests.get(
        f"{gateway.url}/webhdfs/v1{remote_path}/a+b?op=OPEN", auth=("", gateway.token)
    )
    assert plus.content == b"a+b"


def test_large_directory_is_listed_fully_or_in_batches(gateway, remote_path, tmp_path):
    names = [f"{number:04}" for number in range(2000)]
    for name in names:
        (tmp_path / name).touch()
    gateway.cluster.run_dfs("-put", tmp_path, remote_path)
    all_entries = gateway.call_webhdfs("GET", remote_path, "LISTSTATUS").json()["FileStatuses"][
        "FileStatus"
    ]
    assert [entry["pathSuffix"] for entry in all_entries] == names

    def list_batch(after):
        reply = gateway.call_webhdfs(
            "GET", remote_path, "LISTSTATUS_BATCH", startafter=after
        ).json()
        entries = reply["DirectoryListing"]["partialListing"]["FileStatuses"]["FileStatus"]
        return entries, reply["DirectoryListing"]["remainingEntries"]

    assert list_batch("") == (all_entries[:1000], 1000)
    assert list_batch("0999") == (all_entries[1000:], 0)
    page = gateway.get_page("/explorer.html", path=remote_path, after="0100").text
    assert (">0101<" in page, ">0301<" in page, "after=0300" in page) == (True, False, True)


def test_list_status_handles_file_and_empty_directory(gateway, remote_path):
    gateway.call_webhdfs("PUT", remote_path, "MKDIRS")
    assert gateway.call_webhdfs("GET", remote_path, "LISTSTATUS").json() == {
        "FileStatuses": {"FileStatus": []}
    }
    gateway.put_file(f"{remote_path}/f")
    [entry] = gateway.call_webhdfs("GET", f"{remote_path}/f", "LISTSTATUS").json()["FileStatuses"][
        "FileStatus"
    ]
    assert entry["pathSuffix"] == ""


RENAMES = {
    "to a new name": ("a", "c", True, "c"),
    "into a directory": ("a", "directory", True, "directory/a"),
    "onto itself": ("a", "a", True, "a"),
    "onto a file": ("a", "b", False, "a"),
    "without a parent": ("a", "no/c", False, "a"),
    "of a missing path": ("no", "c", False, "a"),
    "below itself": ("directory", "directory/below", False, "a"),
}


@pytest.mark.parametrize(
    ("source", "target", "expected_result", "expected_path"), RENAMES.values(), ids=RENAMES
)
def test_rename_follows_legacy_semantics(
    gateway, remote_path, source, target, expected_result, expected_path
):
    gateway.put_file(f"{remote_path}/a", b"a")
    gateway.put_file(f"{remote_path}/b", b"b")
    gateway.call_webhdfs("PUT", f"{remote_path}/directory", "MKDIRS")
    reply = gateway.call_webhdfs(
        "PUT", f"{remote_path}/{source}", "RENAME", destination=f"{remote_path}/{target}"
    )
    assert reply.json() == {"boolean": expected_result}
    assert (
        gateway.read_file(f"{remote_path}/{expected_path}"),
        gateway.read_file(f"{remote_path}/b"),
    ) == (
        b"a",
        b"b",
    )


def test_write_operations_update_file_status(gateway, remote_path):
    path, call = f"{remote_path}/f", gateway.call_webhdfs
    gateway.put_file(f"{remote_path}/new", b"0123456789")
    gateway.put_file(path, b"old")
    call("PUT", f"{remote_path}/new", "RENAME", destination=path, renameoptions="OVERWRITE")
    assert call("POST", path, "TRUNCATE", newlength=4).json() == {"boolean": True}
    call("PUT", path, "SETTIMES", modificationtime=1000, accesstime=2000)
    call("PUT", path, "SETTIMES", modificationtime=-1, accesstime=3000)
    call("PUT", path, "SETOWNER", owner="ada", group="")
    call("PUT", path, "SETPERMISSION", permission="1640")
    assert call("PUT", path, "SETREPLICATION", replication=5).json() == {"boolean": True}
    expected = {"length": 4, "modificationTime": 1000, "accessTime": 3000, "replication": 5}
    expected |= {"owner": "ada", "permission": "1640"}
    assert get_file_status(gateway, path).items() >= expected.items()
    summary = call("GET", remote_path, "GETCONTENTSUMMARY").json()["ContentSummary"]
    assert summary.items() >= {"fileCount": 1, "directoryCount": 1, "spaceConsumed": 20}.items()

    assert call("DELETE", remote_path, "DELETE", recursive="True").json() == {"boolean": True}
    assert call("DELETE", remote_path, "DELETE").json() == {"boolean": False}
    assert call("DELETE", "/", "DELETE").json() == {"boolean": False}
    assert call("PUT", "/", "RENAME", destination=remote_path).json() == {"boolean": False}


MISSING, ILLEGAL_ARGUMENT = (404, "FileNotFoundException"), (400, "IllegalArgumentException")
DENIED, EXISTS = (403, "AccessControlException"), (403, "FileAlreadyExistsException")
ERRORS = {
    "status of a missing path": ("GET", "/no", "GETFILESTATUS", {}, MISSING),
    "status below a file": ("GET", "/file/no", "GETFILESTATUS", {}, MISSING),
    "list a missing path": ("GET", "/no", "LISTSTATUS", {}, MISSING),
    "open a missing path": ("GET", "/no", "OPEN", {}, MISSING),
    "locate a missing path": ("GET", "/no", "OPEN", {"noredirect": "true"}, MISSING),
    "open a directory": ("GET", "", "OPEN", {}, MISSING),
    "append to a missing path": ("POST", "/no", "APPEND", {}, MISSING),
    "create twice": ("PUT", "/file", "CREATE", {}, EXISTS),
    "create over a directory": ("PUT", "", "CREATE", {"overwrite": "true"}, EXISTS),
    "create without parents": ("PUT", "/no/f", "CREATE", {"createparent": "false"}, MISSING),
    "create below a file": ("PUT", "/file/f", "CREATE", {}, (403, "ParentNotDirectoryException")),
    "delete a non-empty directory": (
        "DELETE",
        "",
        "DELETE",
        {},
        (403, "PathIsNotEmptyDirectoryException"),
    ),
    "another user's file": ("GET", "/file", "OPEN", {"user.name": "bob"}, DENIED),
    "doas another user": ("PUT", "/sub", "MKDIRS", {"doas": "bob"}, DENIED),
    "no operation": ("GET", "", "", {}, ILLEGAL_ARGUMENT),
    "wrong method": ("GET", "", "DELETE", {}, ILLEGAL_ARGUMENT),
    "unsupported": ("PUT", "", "CREATESNAPSHOT", {}, (400, "UnsupportedOperationException")),
    "negative offset": ("GET", "/file", "OPEN", {"offset": -1}, ILLEGAL_ARGUMENT),
    "huge number": ("GET", "/file", "OPEN", {"length": "9" * 30}, ILLEGAL_ARGUMENT),
    "not octal": ("PUT", "/file", "SETPERMISSION", {"permission": "999"}, ILLEGAL_ARGUMENT),
    "not a boolean": ("DELETE", "", "DELETE", {"recursive": "yes"}, ILLEGAL_ARGUMENT),
    "tiny blocks": ("PUT", "/new", "CREATE", {"blocksize": 1}, ILLEGAL_ARGUMENT),
    "colon in a name": ("PUT", "/a:b", "MKDIRS", {}, ILLEGAL_ARGUMENT),
    "long name": ("PUT", "/" + "n" * 256, "MKDIRS", {}, ILLEGAL_ARGUMENT),
    "relative destination": ("PUT", "/file", "RENAME", {"destination": "x"}, ILLEGAL_ARGUMENT),
    "truncation to no length": (
        "POST",
        "/file",
        "TRUNCATE",
        {"newlength": "null"},
        ILLEGAL_ARGUMENT,
    ),
    "owner of two lines": ("PUT", "/file", "SETOWNER", {"owner": "a\nb"}, ILLEGAL_ARGUMENT),
    "user of two lines": ("PUT", "/sub", "MKDIRS", {"user.name": "a\nb"}, ILLEGAL_ARGUMENT),
    "file over a directory": (
        *("PUT", "/file", "RENAME", {"destination": "/tmp", "renameoptions": "OVERWRITE"}),
        (403, "IOException"),
    ),
    "growing by truncation": ("POST", "/file", "TRUNCATE", {"newlength": 9}, ILLEGAL_ARGUMENT),
}


@pytest.mark.parametrize(
    ("method", "path", "op", "parameters", "expected"), ERRORS.values(), ids=ERRORS
)
def test_errors_map_to_java_exceptions(
    gateway, remote_path, method, path, op, parameters, expected
):
    gateway.put_file(f"{remote_path}/file", b"kept", permission="600")
    assert (
        parse_failure(gateway.call_webhdfs(method, remote_path + path, op, **parameters))
        == expected
    )
    assert gateway.read_file(f"{remote_path}/file") == b"kept"


@pytest.mark.parametrize("address", ["/caf%E9?op=MKDIRS", "/cafe?op=RENAME&destination=/caf%E9"])
def test_non_utf8_path_is_rejected(gateway, address):
    response = requests.put(f"{gateway.url}/webhdfs/v1{address}", auth=("", gateway.token))
    assert parse_failure(response) == ILLEGAL_ARGUMENT


INCOMPLETE_UPLOADS = {
    "short of its length": (f"Content-Length: {9 * MIB}", CONTENT),
    "without its last chunk": ("Transfer-Encoding: chunked", b"4\r\nhalf\r\n"),
    "with a broken chunk": ("Transfer-Encoding: chunked", b"4\r\nhalf\r\nnonsense\r\n"),
}


@pytest.mark.parametrize(("framing", "body"), INCOMPLETE_UPLOADS.values(), ids=INCOMPLETE_UPLOADS)
def test_incomplete_upload_changes_nothing(gateway, remote_path, framing, body):
    gateway.put_file(f"{remote_path}/old", b"kept")
    for method, name, parameters in [
        ("PUT", "new/file", "op=CREATE&blocksize=1048576"),
        ("PUT", "old", "op=CREATE&overwrite=true"),
        ("POST", "old", "op=APPEND"),
    ]:
        with gateway.start_upload(
            method, f"{remote_path}/{name}", parameters, framing
        ) as connection:
            connection.sendall(body)
    # Well before a lease would expire.
    wait_until(
        lambda: gateway.get_metrics()["howdah_namenode_open_uploads"] == 0, timeout_seconds=30
    )
    assert get_file_status(gateway, f"{remote_path}/new") is None
    assert gateway.read_file(f"{remote_path}/old") == b"kept"


def test_malformed_chunk_is_rejected_immediately(gateway, remote_path):
    with gateway.start_upload(
        "PUT", remote_path, "op=CREATE", "Transfer-Encoding: chunked"
    ) as upload:
        upload.sendall(b"nonsense\r\n")
        assert b" 400 " in upload.recv(100)


def test_read_of_corrupt_file_fails(private_cluster):
    private_cluster.run("howdah", "start")
    gateway = Gateway(private_cluster)
    gateway.put_file("/file", CONTENT, blocksize=MIB)
    stored = (path for path in (private_cluster.home / "datanode-1").rglob("*") if path.is_file())
    [second_block] = (path for path in stored if path.read_bytes() == CONTENT[MIB : 2 * MIB])
    second_block.write_bytes(bytes(MIB))

    with pytest.raises(requests.exceptions.ChunkedEncodingError):
        gateway.read_file("/file")
    corrupt_range = gateway.call_webhdfs("GET", "/file", "OPEN", offset=MIB)
    assert parse_failure(corrupt_range) == (403, "IOException")
    assert "/file" in corrupt_range.text


@pytest.mark.slow
def test_large_transfers_take_little_memory(gateway, remote_path):
    gateway.put_file(f"{remote_path}/warm-up", CONTENT)
    process = psutil.Process(gateway.cluster.list_daemons("web")[0]["pid"])
    sizes = [process.memory_info().rss]

    def generate_chunks():
        for _ in range(300):
            sizes.append(process.memory_info().rss)
            yield CONTENT[:MIB]

    location = gateway.call_webhdfs(
        "PUT", f"{remote_path}/big", "CREATE", allow_redirects=False
    ).headers["Location"]
    assert requests.put(location, data=generate_chunks()).status_code == 201
    url = f"{gateway.url}/webhdfs/v1{remote_path}/big?op=OPEN"
    download = requests.get(url, auth=("", gateway.token), stream=True)
    assert all(download.raw.read(MIB) == chunk for chunk in generate_chunks())
    gateway.call_webhdfs("DELETE", remote_path, "DELETE", recursive="true")
    assert max(sizes) - sizes[0] < 80 * MIB
