"""Measures jobs on S3, against MinIO on loopback, which .ci/install-tools installs."""

import os
import socket
import statistics
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import psutil
from botocore.exceptions import BotoCoreError, ClientError
from botocore.session import Session

import inputs
from harness import MB, BenchmarkCluster, ResourceMonitor

TOOL_CACHE = Path(os.environ.get("HOWDAH_TEST_CACHE", Path.home() / ".cache/howdah-tests"))
ACCESS_KEY, SECRET_KEY = "DUMMYACCESSKEY", "dummy-secret-key"
FILTER_BYTES, LARGE_OBJECT_BYTES = 1000 * MB, 5000 * MB
TARGET_RATIO, PROCESS_LIMIT_MB = 1.5, 400
FILTER_JOB = (
    "mapred streaming -D stream.non.zero.exit.is.failure=false -input s3a://bench/in "
    "-output s3a://bench/out -mapper 'grep -F abc' -numReduceTasks 0"
)


@contextmanager
def _run_minio(cluster):
    """Start MinIO with the bucket `bench`, point `cluster` at it, and yield its process."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = f"127.0.0.1:{listener.getsockname()[1]}"
    variables = {
        "AWS_ACCESS_KEY_ID": ACCESS_KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
        "AWS_ENDPOINT_URL": f"http://{address}",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
    }
    cluster.environment = {
        name: value for name, value in cluster.environment.items() if not name.startswith("AWS_")
    } | variables
    server_variables = {"MINIO_ROOT_USER": ACCESS_KEY, "MINIO_ROOT_PASSWORD": SECRET_KEY}
    server_variables |= {"MINIO_UPDATE": "off", "MINIO_BROWSER": "off"}
    process = subprocess.Popen(
        [TOOL_CACHE / "minio/bin/minio", "server", cluster.directory / "s3", "--address", address],
        env=os.environ | server_variables | {"HOME": str(cluster.directory)},
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )
    try:
        client = Session().create_client(
            "s3",
            region_name="us-east-1",
            endpoint_url=f"http://{address}",
            aws_access_key_id=ACCESS_KEY,
            aws_secret_access_key=SECRET_KEY,
        )
        while not _create_bucket(client):
            if process.poll() is not None:
                sys.exit(f"MinIO exited with status {process.returncode}.")
            time.sleep(0.1)
        yield psutil.Process(process.pid)
    finally:
        process.kill()
        process.wait()


def _create_bucket(client):
    try:
        return client.create_bucket(Bucket="bench")
    except (BotoCoreError, ClientError):
        return None


def _time_command(cluster, server, command):
    """Return the elapsed seconds of `command`, and its CPU seconds including the server's."""
    initial_seconds = sum(server.cpu_times()[:2])
    with ResourceMonitor(cluster) as monitor:
        seconds = cluster.time_command(command)
    own_seconds = monitor.cpu_seconds.total() - monitor.cpu_seconds["idle"]
    return seconds, own_seconds + sum(server.cpu_times()[:2]) - initial_seconds


def _build_measurement(description, value, unit, target=None):
    return {"description": description, "value": value, "unit": unit, "target": target}


def measure_filter(options):
    """Yield the time of `grep` over one object, relative to a parallel download of it."""
    size = int(FILTER_BYTES * options.scale)
    with BenchmarkCluster() as cluster, _run_minio(cluster) as server:
        source, copy = cluster.directory / "in", cluster.directory / "copy"
        inputs.write_input(inputs.generate_records, options.seed, size, source)
        cluster.run_command(f"hdfs dfs -put {source} s3a://bench/in")
        expected = cluster.run_command(f"grep -F abc {source}")
        download = f"{sys.executable} s3_download.py bench in {copy}"
        downloads, jobs = [], []
        for _ in range(options.runs):
            downloads.append(_time_command(cluster, server, download))
            cluster.run_command(f"cmp {source} {copy} && rm {copy}")
            jobs.append(_time_command(cluster, server, FILTER_JOB))
            if cluster.run_command("hdfs dfs -cat 's3a://bench/out/part-*'") != expected:
                sys.exit("The filter over S3 wrote the wrong output.")
            cluster.run_command("hdfs dfs -rm -r s3a://bench/out")
    for index, kind in enumerate(("elapsed", "CPU")):
        job_seconds, download_seconds = (
            statistics.median(run[index] for run in runs) for runs in (jobs, downloads)
        )
        description = f"`grep` over {size / MB:g} MB in S3, {kind} time"
        yield _build_measurement(description, job_seconds, "s")
        ratio = job_seconds / download_seconds
        yield _build_measurement(f"{description} over a download's", ratio, "times", TARGET_RATIO)


def measure_large_object(options):
    """Yield the largest process while one task reads and writes a single large object."""
    size = int(LARGE_OBJECT_BYTES * options.scale) // 100 * 100
    records = f"{{ yes $'key\\t{'v' * 95}' || true; }} | head -c {size}"
    with BenchmarkCluster() as cluster, _run_minio(cluster) as server:
        cluster.run_command(f"{records} | hdfs dfs -put - s3a://bench/in")
        with ResourceMonitor(cluster, excluded=[server]) as monitor:
            cluster.run_command(
                f"mapred streaming -D mapred.min.split.size={size} -input s3a://bench/in "
                "-output s3a://bench/out -mapper cat -numReduceTasks 0"
            )
            cluster.run_command(f"cmp <({records}) <(hdfs dfs -cat s3a://bench/out/part-00000)")
    description = f"One task copies a {size / MB:g} MB object in S3: largest process"
    yield _build_measurement(description, monitor.peak_bytes / MB, "MB", PROCESS_LIMIT_MB)


CHECKS = {"s3-filter": measure_filter, "s3-large-object": measure_large_object}
