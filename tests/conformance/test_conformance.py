"""Recorded cases. NAME.sh runs in an empty directory, with $D naming an unused cluster path,
and must print NAME.out. fs/ and streaming/ were recorded from Hadoop 3.5; differences/ states where
Howdah departs from it; regressions/ has the correct results for defects that were fixed.

A case that sets HOWDAH_HOME starts its own cluster, so it runs once and is marked slow. Every
other case runs on each of the shared clusters.
"""

import os
import tempfile
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from support.clusters.local import LocalCluster
from support.fixtures.small_disk import skip_unless_tmpfs_mounts

CASES = sorted(Path(__file__).parent.glob("*/*.sh"))
OWN_CLUSTER_CASES = [case for case in CASES if b"HOWDAH_HOME=" in case.read_bytes()]
SHARED_CLUSTER_CASES = [case for case in CASES if case not in OWN_CLUSTER_CASES]
PREFETCH_COUNT = 3  # A case mostly waits, so this many later cases run concurrently.
CLUSTERS = ["cluster", pytest.param("three_worker_cluster", marks=pytest.mark.slow)]


def run_case(cluster, case):
    with tempfile.TemporaryDirectory() as directory:
        env = {"D": f"/tmp/case-{uuid.uuid4().hex[:12]}"}
        return cluster.run("bash", case, cwd=os.path.realpath(directory), env=env, check=False)


def get_case_id(case):
    return f"{case.parent.name}/{case.stem}"


def assert_expected_output(process, case):
    expected = case.with_suffix(".out").read_bytes()
    stderr = process.stderr.decode(errors="replace")
    assert process.stdout.split(b"\n") == expected.split(b"\n"), stderr


@pytest.fixture(scope="module", params=CLUSTERS)
def get_case_result(request):
    """A function that returns a case's completed process, and starts the next cases early."""
    cluster = request.getfixturevalue(request.param)
    selected = [
        item.callspec.params["case"]
        for item in request.session.items
        if item.path == request.path
        and item.callspec.params.get("get_case_result") == request.param
    ]
    # Under xdist the next cases may be another process's, and that already keeps the cores busy.
    prefetch_count = 0 if "PYTEST_XDIST_WORKER" in os.environ else PREFETCH_COUNT
    futures = {}

    def get_case_result(case):
        index = selected.index(case)
        for next_case in selected[index : index + 1 + prefetch_count]:
            if next_case not in futures:
                futures[next_case] = pool.submit(run_case, cluster, next_case)
        return futures[case].result()

    with ThreadPoolExecutor(1 + prefetch_count) as pool:
        yield get_case_result


@pytest.mark.parametrize("case", SHARED_CLUSTER_CASES, ids=get_case_id)
def test_case_prints_expected_output(get_case_result, case):
    assert_expected_output(get_case_result(case), case)


@pytest.mark.slow
@pytest.mark.parametrize("case", OWN_CLUSTER_CASES, ids=get_case_id)
def test_case_with_own_cluster_prints_expected_output(tmp_path, case):
    if b"mount -t tmpfs" in case.read_bytes():
        skip_unless_tmpfs_mounts()
    with LocalCluster(tmp_path / "home") as unstarted_cluster:
        assert_expected_output(run_case(unstarted_cluster, case), case)
