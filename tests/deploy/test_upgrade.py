"""Upgrading an installation of release 0.1.0 in place, while its local cluster runs a job."""

import re
import subprocess
import sys

import pytest

import howdah
from support.clusters.local import LocalCluster, wait_until
from support.fixtures.install import CHECKOUT, run_command

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]
RELEASE_COMMIT = "53d8f00"
# The map of the file that contains "blocked" waits until the file $GATE exists.
MAPPER = """\
cat > input
if grep -q blocked input; then
    until [ -e "$GATE" ]; do sleep 0.05; done
fi
cat input
"""


@pytest.fixture
def environment(tmp_path):
    """A virtual environment in which the release is installed."""
    archive, release, venv = tmp_path / "release.tar", tmp_path / "release", tmp_path / "venv"
    if subprocess.call(["git", "archive", "--output", archive, RELEASE_COMMIT], cwd=CHECKOUT):
        pytest.skip(f"The checkout has no commit {RELEASE_COMMIT}: run git fetch --unshallow")
    release.mkdir()
    run_command("tar", "-xf", archive, "-C", release)
    run_command("uv", "venv", "--python", sys.executable, venv)
    run_command("uv", "pip", "install", "--python", venv, release, cwd=tmp_path)
    return venv


@pytest.mark.parametrize("stop_first", [True, False], ids=["stopped", "running"])
def test_open_job_finishes_after_upgrade(environment, wheel, tmp_path, stop_first):
    gate = tmp_path / "gate"
    (tmp_path / "mapper.sh").write_text(MAPPER)
    with LocalCluster(tmp_path / "home", environment / "bin") as cluster:

        def get_job_status():
            return cluster.run("mapred", "job", "-status", job_id).stdout.decode()

        cluster.run_dfs("-mkdir", "/in")
        cluster.run_dfs("-put", "-", "/in/first", input=b"b\na\nb\n")
        cluster.run_dfs("-put", "-", "/in/second", input=b"blocked\na\n")
        args = ["-input", "/in", "-output", "/out", "-cmdenv", f"GATE={gate}", "-background"]
        args += ["-D", "mapreduce.job.maps=2", "-mapper", "sh mapper.sh", "-reducer", "uniq -c"]
        log = cluster.run_streaming(*args, cwd=tmp_path).stderr.decode()
        job_id = re.search(r"job_\d+_\d+", log)[0]
        wait_until(lambda: "Map output records=3" in get_job_status())

        if stop_first:
            cluster.run("howdah", "stop")
        run_command("uv", "pip", "install", "--python", environment, wheel, cwd=tmp_path)
        assert "Job state: RUNNING" in get_job_status()
        gate.touch()

        wait_until(lambda: "Job state: RUNNING" not in get_job_status())
        assert "Job state: SUCCEEDED" in get_job_status()
        output = cluster.run_dfs("-cat", "/out/part-*").stdout
        assert output.split() == b"2 a 2 b 1 blocked".split()
        report = cluster.run("howdah", "doctor", check=False).stdout.decode()
        assert f"JobTracker {howdah.__version__}" in report
