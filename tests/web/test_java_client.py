"""Hadoop's own Java client and Spark, from the jars that the pyspark package carries."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pyarrow.parquet
import pytest
import requests

PYSPARK = "pyspark==4.3.0"  # Has Hadoop 3.5.0.
SPARK_3 = ("pyspark==3.5.3", "py4j==0.10.9.7")  # Has Hadoop 3.3.4.
JARS = ("hadoop-client-*.jar", "slf4j-api-*.jar", "jcl-over-slf4j-*.jar")
JAVA_OPTIONS = ("-XX:TieredStopAtLevel=1", "-Dfile.encoding=UTF-8")
COMPRESSION_TYPES = ("NONE", "RECORD", "BLOCK")

pytestmark = [
    pytest.mark.slow,
    pytest.mark.timeout(900),
    pytest.mark.skipif(not shutil.which("javac"), reason="needs a JDK, version 17 or later"),
]


def install_cached(name, requirements, patterns):
    """Return the cache directory `name`, with the paths in `requirements` that match `patterns`."""
    cache = Path(os.environ.get("HOWDAH_TEST_CACHE") or Path.home() / ".cache/howdah-tests")
    directory = cache / name
    if not directory.exists():
        cache.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=cache) as temp_directory:
            install = ["uv", "pip", "install", "--quiet", "--no-deps", "--target", temp_directory]
            subprocess.run([*install, *requirements], check=True)
            (selected := Path(temp_directory, "selected")).mkdir()
            for path in [
                path for pattern in patterns for path in Path(temp_directory).glob(pattern)
            ]:
                path.rename(selected / path.name)
            if not directory.exists():  # Another test process may have been quicker.
                selected.rename(directory)
    return directory


def get_hadoop_class_path():
    patterns = [f"pyspark/jars/{name}" for name in JARS]
    return f"{install_cached(PYSPARK.replace('==', '-jars-'), [PYSPARK], patterns)}/*"


def download_credentials(gateway, directory):
    """Return the environment in which Hadoop's client authenticates as the user ada."""
    url = f"http://localhost:{gateway.port}/webhdfs/credentials"
    (directory / "credentials").write_bytes(requests.get(url, auth=("ada", gateway.token)).content)
    return {"HADOOP_TOKEN_FILE_LOCATION": str(directory / "credentials")}


@pytest.fixture(scope="module")
def java(gateway, tmp_path_factory):
    directory = tmp_path_factory.mktemp("java")
    class_path = f"{get_hadoop_class_path()}:{directory}"
    source = Path(__file__).with_name("HadoopClient.java")
    subprocess.run(["javac", "-cp", class_path, "-d", directory, source], check=True)
    address = f"localhost:{gateway.port}"
    env = download_credentials(gateway, directory)

    def run(operation, path):
        args = ("java", *JAVA_OPTIONS, "-cp", class_path, "HadoopClient", operation)
        return gateway.cluster.run(*args, f"webhdfs://{address}{path}", env=env).stdout.decode()

    return run


def test_file_operations(java, remote_path):
    assert dict(line.split(": ") for line in java("use", remote_path).splitlines()) == {
        "read": "true",
        "seek": "true",
        "listed": "true",
        "blocks": "2",
        "checksum": "true",
        "space": "5000000",
        "names": "2",
        "capacity": "true",
        "block size": str(128 << 20),
        "xattrs": "0",
        "home": "/user/ada",
        "trash": "/user/ada/.Trash",
        "create again": "FileAlreadyExistsException",
        "open nothing": "FileNotFoundException",
        "truncate": "true",
        "concat": "15 false",
        "rename": "true",
        "status": "r-------- 1000",
        "may read": "done",
        "may write": "AccessControlException",
        "delete full": "PathIsNotEmptyDirectoryException",
        "delete": "true",
    }


def test_sequence_files_round_trip_between_java_and_job(java, cluster, remote_path):
    java("write", f"{remote_path}/in")
    for kind in COMPRESSION_TYPES:
        cluster.run_streaming(
            *("-D", "mapreduce.job.maps=6"),  # So that splits must find Java's sync markers.
            *("-D", f"mapreduce.output.fileoutputformat.compress={kind != 'NONE'}"),
            *("-D", f"mapreduce.output.fileoutputformat.compress.type={kind}"),
            *("-inputformat", "SequenceFileAsTextInputFormat"),
            *("-outputformat", "org.apache.hadoop.mapred.SequenceFileOutputFormat"),
            *("-mapper", "cat", "-reducer", "cat"),
            *("-input", f"{remote_path}/in", "-output", f"{remote_path}/out/{kind}"),
        )
    records = [f"{kind}-{n}\t{-n * n}" for kind in COMPRESSION_TYPES for n in range(20_000)]
    expected = sorted(f"{kind}\t{record}" for kind in COMPRESSION_TYPES for record in records)
    assert sorted(java("read", f"{remote_path}/out").splitlines()) == expected


def test_spark_3_reads_text_and_writes_parquet(gateway, remote_path, tmp_path):
    lines = [f"line {number}" for number in range(150_000)]
    ada = {"user.name": "ada"}
    gateway.put_file(f"{remote_path}/lines", "\n".join(lines).encode(), blocksize=1 << 20, **ada)
    env = download_credentials(gateway, tmp_path) | {
        "PYTHONPATH": str(install_cached("spark-3.5.3", SPARK_3, ["pyspark", "py4j"])),
        "SPARK_LOCAL_IP": "127.0.0.1",
        "JAVA_TOOL_OPTIONS": " ".join(JAVA_OPTIONS),
    }
    script, uri = Path(__file__).with_name("spark_job.py"), f"webhdfs://localhost:{gateway.port}"
    result = gateway.cluster.run(sys.executable, script, uri + remote_path, env=env, cwd=tmp_path)
    assert int(result.stdout) == len(lines)
    gateway.cluster.run_dfs("-get", f"{remote_path}/table", tmp_path / "table")
    assert (tmp_path / "table/_SUCCESS").exists()
    assert pyarrow.parquet.read_table(tmp_path / "table")["value"].to_pylist() == lines
