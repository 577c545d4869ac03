"""WebHDFS through unmodified clients."""

import random
import re
import shutil

import fsspec
import hdfs
import pyhdfs
import pytest
import requests

from support.clusters.gateway import Gateway
from support.clusters.local import LocalCluster

CONTENT = random.Random(1).randbytes(3_000_000)


@pytest.fixture(params=["delegation", "basic"])
def hdfscli(request, gateway):
    if request.param == "delegation":
        return hdfs.TokenClient(gateway.storage_url, token=gateway.token)
    session = requests.Session()  # As Airflow's hook makes it.
    session.auth = ("", gateway.token)
    return hdfs.InsecureClient(gateway.storage_url, session=session)


def test_hdfscli_uploads_and_downloads_tree(hdfscli, remote_path, tmp_path):
    (tmp_path / "tree" / "sub directory").mkdir(parents=True)
    (tmp_path / "tree" / "sub directory" / "a+b é.bin").write_bytes(CONTENT)
    (tmp_path / "tree" / "empty").touch()
    hdfscli.upload(remote_path, str(tmp_path / "tree"), n_threads=2)
    hdfscli.upload(f"{remote_path}/empty", str(tmp_path / "tree" / "empty"), overwrite=True)

    assert list(hdfscli.walk(remote_path)) == [
        (remote_path, ["sub directory"], ["empty"]),
        (f"{remote_path}/sub directory", [], ["a+b é.bin"]),
    ]
    hdfscli.download(remote_path, str(tmp_path / "copy"))
    assert (tmp_path / "copy" / "sub directory" / "a+b é.bin").read_bytes() == CONTENT
    assert hdfscli.content(remote_path)["length"] == len(CONTENT)


def test_hdfscli_works_on_one_file(hdfscli, gateway, remote_path):
    assert hdfscli.status("/")["type"] == "DIRECTORY"
    assert hdfscli.status(remote_path, strict=False) is None
    with hdfscli.write(remote_path, encoding="utf-8") as writer:
        writer.write("one\n")
    hdfscli.write(remote_path, b"two\n", append=True)
    with hdfscli.read(remote_path, offset=2, length=4) as reader:
        assert reader.read() == b"e\ntw"
    with pytest.raises(hdfs.HdfsError, match="already exists"):
        hdfscli.write(remote_path, b"again")
    with pytest.raises(hdfs.HdfsError, match=r"^File does not exist: "):
        hdfscli.status(f"{remote_path}-not")

    _, algorithm, digest = gateway.cluster.run_dfs("-checksum", remote_path).stdout.decode().split()
    assert hdfscli.checksum(remote_path) == {"algorithm": algorithm, "bytes": digest, "length": 28}
    assert hdfscli.acl_status(remote_path)["entries"] == []
    assert hdfscli.resolve("file").startswith("/user/")
    assert hdfscli.delete(remote_path, skip_trash=False)
    assert hdfscli.status(remote_path, strict=False) is None


@pytest.mark.parametrize("secret", ["token", "password"])
def test_fsspec_reads_and_writes_files(gateway, remote_path, secret):
    options = {"token": gateway.token}
    if secret == "password":
        options = {"user": "ada", "password": gateway.token}
    files = fsspec.filesystem("webhdfs", host="127.0.0.1", port=gateway.port, **options)
    with files.open(f"{remote_path}/a", "wb", block_size=1 << 20) as file:
        for start in range(0, len(CONTENT), 500_000):
            file.write(CONTENT[start : start + 500_000])
    files.cp_file(f"{remote_path}/a", f"{remote_path}/b")

    assert files.glob(f"{remote_path}/*") == [f"{remote_path}/a", f"{remote_path}/b"]
    assert files.cat_file(f"{remote_path}/b") == CONTENT
    assert files.cat_file(f"{remote_path}/a", 1_000_000, 2_000_001) == CONTENT[1_000_000:2_000_001]
    assert files.ukey(f"{remote_path}/a") == files.ukey(f"{remote_path}/b")
    assert files.home_directory() == "/user/" + files.info(remote_path)["owner"]
    assert (files.info(remote_path)["owner"] == "ada") == (secret == "password")
    files.rm(remote_path, recursive=True)
    with pytest.raises(FileNotFoundError):
        files.ls(remote_path)


def test_fsspec_issues_renews_and_cancels_delegation_token(gateway):
    address = {"host": "127.0.0.1", "port": gateway.port}
    files = fsspec.filesystem("webhdfs", user="ada", password=gateway.token, **address)
    token = files.get_delegation_token()
    delegate = fsspec.filesystem("webhdfs", token=token, **address)
    assert delegate.home_directory() == "/user/ada"
    assert files.renew_delegation_token(token) > 0
    files.cancel_delegation_token(token)
    with pytest.raises(PermissionError):
        delegate.home_directory()
    with pytest.raises(ValueError, match="cancelled"):
        files.renew_delegation_token(token)


def test_pyhdfs_reads_and_writes_files(gateway, remote_path):
    options = {"auth": ("", gateway.token)}
    client = pyhdfs.HdfsClient(f"127.0.0.1:{gateway.port}", requests_kwargs=options)
    path = f"{remote_path}/a+b é"
    client.create(path, CONTENT)
    client.append(path, b"more")
    assert client.listdir(remote_path) == ["a+b é"]
    assert client.open(path).read() == CONTENT + b"more"
    assert client.open(path, offset=5, length=10).read() == CONTENT[5:15]
    digest = gateway.cluster.run_dfs("-checksum", path).stdout.decode().split()[-1]
    assert client.get_file_checksum(path).bytes == digest
    with pytest.raises(pyhdfs.HdfsFileNotFoundException):
        client.open(f"{remote_path}/missing")


@pytest.mark.skipif(not shutil.which("curl"), reason="curl is not installed")
def test_curl_reads_and_writes_files(gateway, remote_path, tmp_path):
    def run_curl(query, *args, **options):
        url = f"http://localhost:{gateway.port}/webhdfs/v1{remote_path}?{query}"
        args = ("curl", "-fsSL", "-u", f":{gateway.token}", *args, url)
        return gateway.cluster.run(*args, **options).stdout

    (tmp_path / "file").write_bytes(CONTENT)
    assert run_curl("op=CREATE", "-T", tmp_path / "file", "-w", "%{http_code}") == b"201"
    run_curl("op=APPEND&data=true", "-X", "POST", "-T", "-", input=b"more")
    assert run_curl("op=OPEN") == CONTENT + b"more"


@pytest.mark.slow
def test_wheel_serves_a_client_and_the_pages(install, tmp_path):
    with LocalCluster(tmp_path / "home", install()) as cluster:
        cluster.run("howdah", "start")
        gateway = Gateway(cluster)
        hdfs.TokenClient(gateway.storage_url, token=gateway.token).write("/note", b"from a wheel")
        page = gateway.get_page("/explorer.html", path="/note").text
        assert "from a wheel" in page
        assets = set(re.findall('"(/static/[^"]+)"', page))
        assert [gateway.get_page(asset).status_code for asset in assets] == [200] * 3
