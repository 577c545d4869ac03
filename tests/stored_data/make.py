"""Stores this version's data directory as VERSION.tar.xz, which every later version must open.

    PYTHONPATH=tests uv run python tests/stored_data/make.py

Run it, on Linux, for a release that changes a format. An archive is never regenerated or edited.
"""

import os
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import howdah
from support.clusters.local import LocalCluster
from support.models.stored_data import DIRECTORIES, FAILING_MAPPER, FILES, MTIME_MS, USER

# The daemons record their directory, user and host, so all three are placeholders.
HOME = Path("/tmp/howdah-example")
HOST = "example"
UNSHARE_COMMAND = [
    "unshare",
    "--map-root-user",
    "--uts",
    "sh",
    "-c",
    f'hostname {HOST}; exec "$@"',
    "sh",
]
ARCHIVED_NAMES = ("cluster.json", "namenode", "datanode-1", "datanode-2", "jobtracker")


def populate_cluster(cluster):
    """Write the model's files, run a successful and a failing job, and save a checkpoint."""
    os.environ.update(HOWDAH_HOME=str(HOME), HADOOP_USER_NAME="hdfs")
    with howdah.connect() as connection:
        files = connection.files
        for path, file in FILES.items():
            first, *appended = file.segments
            with files.create(path, parents=True, attributes=file.attributes) as writer:
                writer.write(first)
            for segment in appended:
                with files.append(path) as writer:
                    writer.write(segment)
            files.set_attributes(path, file.attributes._replace(mtime_ms=MTIME_MS))
        for path, attributes in DIRECTORIES.items():
            files.mkdir(path, parents=True)
            files.set_attributes(path, attributes)

    def run_job(name, *args):
        return cluster.run_streaming(
            *("-D", f"mapreduce.job.name={name}", "-D", "mapreduce.map.maxattempts=2"),
            *("-input", "/data/words", "-output", name, *args),
            env={"HADOOP_USER_NAME": USER},
            cwd="/",
            check=False,
        )

    assert run_job("distinct", "-mapper", "cat", "-reducer", "uniq").returncode == 0
    assert run_job("broken", "-mapper", FAILING_MAPPER).returncode == 1
    cluster.run("hdfs", "dfsadmin", "-saveNamespace")


def anonymize_member(member):
    """Return the tar `member` without its owner and time, or None to omit it."""
    if member.name.endswith("daemon.lock"):
        return None
    return member.replace(uid=0, gid=0, uname="", gname="", mtime=MTIME_MS // 1000, deep=False)


def main():
    if os.uname().nodename != HOST:
        return subprocess.call([*UNSHARE_COMMAND, sys.executable, __file__])
    HOME.mkdir()
    with LocalCluster(HOME) as cluster:
        cluster.run("howdah", "start", "--workers", 2)
        populate_cluster(cluster)
    with tarfile.open(Path(__file__).with_name(f"{howdah.__version__}.tar.xz"), "x:xz") as archive:
        for name in ARCHIVED_NAMES:
            archive.add(HOME / name, name, filter=anonymize_member)
    shutil.rmtree(HOME)
    return 0


if __name__ == "__main__":
    sys.exit(main())
