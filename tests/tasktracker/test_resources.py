"""A worker's capacity, and the usage and limits of its attempts."""

import contextlib
import os
import re
import sys
import uuid
from pathlib import Path

import psutil
import pytest

import howdah
from howdah.client.jobs import JobFailed
from howdah.common.conf.properties import Properties
from howdah.common.counter_names import CPU_MILLISECONDS, FRAMEWORK_GROUP, MAP_PEAK_MEMORY
from howdah.common.errors import HowdahError, UsageError
from howdah.protos.generated.jobtracker_pb2 import OverviewRequest
from howdah.tasktracker.system import resources
from support.clusters.local import LocalCluster, wait_until
from support.fixtures.jobs import build_local_path_options, read_output, write_files

MIB = 1 << 20
CGROUP_LIMITS = {
    "v2, on an ancestor": (
        "0::/a/b",
        {"a/memory.max": "1024\n", "a/b/memory.max": "max\n"},
        [1024],
    ),
    "v2, throttled": ("0::/", {"memory.max": "2048\n", "memory.high": "512\n"}, [2048, 512]),
    "v1": ("4:memory:/x\n3:cpu:/", {"memory/x/memory.limit_in_bytes": "4096\n"}, [4096]),
    "v1, in a container": ("4:memory:/docker/x", {"memory/memory.limit_in_bytes": "64\n"}, [64]),
    "none": ("0::/", {}, []),
}
# For 8 cores: the usable MiB, the properties, and the expected slots, vcores and MiB.
CAPACITIES = [
    (16384, {}, (8, 8, 16384)),
    (2048, {}, (3, 8, 2048)),
    (300, {}, (1, 8, 300)),
    (2048, {"howdah.tasktracker.slots": "20"}, (20, 20, 2048)),
    (16384, {"howdah.tasktracker.memory.mb": "1280"}, (2, 8, 1280)),
]
# `python3 tree.py MODE` has 3 children, which share 100 MiB or have 70 MiB each.
PROCESS_TREE = """
    import os, subprocess, sys, time
    shared = bytearray(b"x") * (100 << 20) if sys.argv[1] == "shared" else b""
    for _ in range(3):
        if not os.fork():
            os.close(1)
            if sys.argv[1] == "detached":
                os.setsid()
                if os.fork():
                    os._exit(0)
            private = b"" if shared else bytearray(b"x") * (70 << 20)
            time.sleep(600)
    deadline = time.monotonic() + (1.5 if shared else 600)
    while time.monotonic() < deadline:
        subprocess.run("true")  # Until its exec, each child has its parent's address space.
    print("done")
"""
# Prints its devices and how many attempts run beside it, once `$1` of them have started.
CONCURRENCY_PROBE = """
    touch "$DIRECTORY/running/$$" "$DIRECTORY/started/$$"
    devices=$(echo "$CUDA_VISIBLE_DEVICES" | tr , ' ')
    for device in $devices; do mkdir "$DIRECTORY/$device" || exit 1; done
    until [ "$(ls "$DIRECTORY/started" | wc -l)" -ge "$1" ]; do sleep 0.02; done
    sleep 0.2
    echo "${CUDA_VISIBLE_DEVICES-unset}:$(($(ls "$DIRECTORY/running" | wc -l)))"
    for device in $devices; do rmdir "$DIRECTORY/$device"; done
    rm "$DIRECTORY/running/$$"
"""


@pytest.mark.parametrize(
    ("memberships", "files", "limits"), CGROUP_LIMITS.values(), ids=CGROUP_LIMITS
)
def test_cgroup_memory_limits_are_read(tmp_path, memberships, files, limits):
    write_files(tmp_path, files)
    assert resources.read_memory_limits(memberships, tmp_path) == limits


@pytest.mark.parametrize(("memory_mb", "properties", "expected"), CAPACITIES)
def test_default_slots_fit_in_memory(monkeypatch, memory_mb, properties, expected):
    monkeypatch.setattr(resources, "count_usable_cores", lambda: 8)
    monkeypatch.setattr(resources, "measure_usable_memory", lambda: memory_mb * MIB)
    assert resources.measure_capacity(Properties(properties), {})[:3] == expected


def test_gpus_are_declared_by_property_or_variable():
    def get_gpus(variable, **properties):
        environment = {"CUDA_VISIBLE_DEVICES": variable}
        return resources.measure_capacity(Properties(properties), environment).gpus

    assert get_gpus("2, GPU-5f1c") == ("2", "GPU-5f1c")
    assert get_gpus("") == get_gpus("-1") == get_gpus("NoDevFiles") == ()
    assert get_gpus("0", **{"howdah.tasktracker.gpus": "3,4"}) == ("3", "4")
    with pytest.raises(UsageError, match="listed twice"):
        get_gpus("0,0")


@contextlib.contextmanager
def connect_to(cluster):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOWDAH_HOME", str(cluster.home))
        patch.delenv("HADOOP_CONF_DIR", raising=False)
        with howdah.connect() as connection:
            yield connection.jobs


@pytest.fixture
def run_job(cluster, tmp_path):
    """Run a job of one attempt per task on the shared cluster, with tree.py shipped."""
    write_files(tmp_path, {"in": "a\n", "tree.py": PROCESS_TREE})

    def run_job(properties=(), **options):
        single_attempt = {"mapreduce.map.maxattempts": 1, "mapreduce.reduce.maxattempts": 1}
        return jobs.run(
            input=f"file://{tmp_path}/in",
            output=f"file://{tmp_path}/{uuid.uuid4().hex}",
            files=[tmp_path / "tree.py"],
            properties=single_attempt | dict(properties),
            **options,
        )

    with connect_to(cluster) as jobs:
        yield run_job


def get_map_usage(job):
    return job.get_attempt(f"attempt{job.id.removeprefix('job')}_m_000000_0").usage


def test_shared_pages_count_once(run_job):
    mapper = "python3 tree.py shared"
    job = run_job(mapper=mapper, reducers=0, map_resources={"memory_mb": 160})
    assert list(job.records()) == [("done", "")]
    assert 100 * MIB < get_map_usage(job).peak_memory_bytes < 400 * MIB


@pytest.mark.parametrize("mode", ["private", "detached"])
def test_limit_applies_to_sum_of_processes(run_job, mode):
    if mode == "detached" and sys.platform != "linux":
        pytest.skip("only Linux lets a runner adopt a process that left its session")
    with pytest.raises(JobFailed, match=r"'PHYSICAL' memory limit.*reduce\.memory\.mb is 160"):
        run_job(
            mapper="cat", reducer=f"python3 tree.py {mode}", reduce_resources={"memory_mb": 160}
        )


def test_limit_fails_task_whose_exit_status_is_tolerated(run_job):
    properties = {"stream.non.zero.exit.is.failure": False, "mapred.job.map.memory.mb": 160}
    with pytest.raises(JobFailed, match=r"mapreduce\.map\.memory\.mb is 160"):
        run_job(properties, mapper="python3 tree.py private")


def test_limit_is_no_reason_to_skip_a_record(run_job):
    properties = {"mapreduce.map.skip.maxrecords": 1, "mapreduce.map.maxattempts": 3}
    mapper = "sh -c 'read line || exit 0; python3 tree.py private'"
    with pytest.raises(JobFailed, match=r"mapreduce\.map\.memory\.mb is 32"):
        run_job(properties, mapper=mapper, map_resources={"memory_mb": 32})


def test_limit_excludes_runner_and_unused_address_space(run_job):
    mapper = ["python3", "-c", "import mmap, time; m = mmap.mmap(-1, 1 << 30); time.sleep(0.5)"]
    run_job(mapper=mapper, map_resources={"memory_mb": 32})


def test_usage_belongs_to_its_own_attempt(run_job):
    script = "import time\nb = bytearray(b'x') * (400 << 20)\nwhile time.process_time() < 0.5: pass"
    large = run_job(mapper=["python3", "-c", script], reducers=0)
    small = run_job(mapper="cat", reducers=0)  # It reuses the runner.
    usage, counters = get_map_usage(large), large.counters()[FRAMEWORK_GROUP]
    assert usage.cpu_ms >= usage.program_cpu_ms >= 490
    assert usage.peak_memory_bytes > 400 * MIB
    assert counters[CPU_MILLISECONDS] == usage.cpu_ms
    assert counters[MAP_PEAK_MEMORY] == usage.peak_memory_bytes
    assert get_map_usage(small).program_cpu_ms < 250
    assert 0 < get_map_usage(small).peak_memory_bytes < 400 * MIB


@pytest.mark.skipif(sys.platform != "linux", reason="the OOM score is Linux's")
def test_oom_scores_rank_programs_then_runners_then_daemons(run_job, cluster):
    script = "until grep -qx 1000 /proc/$$/oom_score_adj; do sleep 0.05; done"
    job = run_job(mapper=["sh", "-c", f"{script}; cat /proc/$PPID/oom_score_adj"], reducers=0)
    ((runner_score, _),) = job.records()
    own_score = int(Path("/proc/self/oom_score_adj").read_text())
    assert own_score < int(runner_score) or own_score == 1000
    scores = {Path(f"/proc/{d['pid']}/oom_score_adj").read_text() for d in cluster.list_daemons()}
    assert scores == {f"{own_score}\n"}


INVALID_REQUESTS = {
    "no resource 'memory'": {"map_resources": {"memory": 1}},
    "whole number": {"map_resources": {"memory_mb": "lots"}},
    "no worker has": {"properties": {"mapreduce.map.resource.yarn.io/fpga": 1}},
    "Remove -cmdenv": {"map_resources": {"gpus": 1}, "env": {"CUDA_VISIBLE_DEVICES": "0"}},
    r"memory\.mb=1023998976\. The": {"properties": {"mapreduce.map.resource.memory": "999999Gi"}},
}


@pytest.mark.parametrize("message", INVALID_REQUESTS)
def test_invalid_request_is_rejected(run_job, message):
    with pytest.raises((TypeError, ValueError, OSError, HowdahError), match=message):
        run_job(mapper="cat", **INVALID_REQUESTS[message])


def test_unmet_request_is_rejected_at_submission(cluster, tmp_path):
    write_files(tmp_path, {"in": "a\n"})
    options = ("-D", "mapreduce.reduce.cpu.vcores=5000", "-mapper", "cat", "-reducer", "cat")
    result = cluster.run_streaming(*build_local_path_options(tmp_path), *options, check=False)
    assert result.returncode == 5
    assert b"No worker can meet the request mapreduce.reduce.cpu.vcores=5000" in result.stderr
    assert b"Running job" not in result.stderr
    assert sorted(os.listdir(tmp_path)) == ["in"]


@pytest.mark.slow
def test_job_that_starts_the_cluster_keeps_its_gpu_variable(tmp_path):
    write_files(tmp_path, {"in": "a\n"})
    options = ("-input", f"file://{tmp_path}/in", "-output", "-", "-reducer", "NONE")
    mapper, environment = "printenv CUDA_VISIBLE_DEVICES", {"CUDA_VISIBLE_DEVICES": "3,5"}
    with LocalCluster(tmp_path / "home") as cluster:
        for request, expected in ((0, b"3,5\t\n"), (1, b"3\t\n")):
            setting = f"-Dmapreduce.map.resource.yarn.io/gpu={request}"
            result = cluster.run_streaming(setting, *options, "-mapper", mapper, env=environment)
            assert result.stdout == expected


@pytest.fixture(scope="module")
def gpu_jobs(tmp_path_factory):
    """The jobs of a cluster with two workers of 4 slots, which share two GPUs and 4 GiB."""
    directory = tmp_path_factory.mktemp("gpus")
    site = "<property><name>howdah.tasktracker.memory.mb</name><value>4096</value></property>"
    site += "<property><name>howdah.tasktracker.gpus</name><value>3,5</value></property>"
    write_files(directory, {"conf/mapred-site.xml": f"<configuration>{site}</configuration>"})
    environment = {"HADOOP_CONF_DIR": str(directory / "conf")}
    with LocalCluster(directory / "home") as cluster:
        cluster.run("howdah", "start", "--workers", 2, "--slots", 4, env=environment)
        with connect_to(cluster) as jobs:
            wait_until(lambda: len(jobs.stub.GetOverview(OverviewRequest()).workers) == 2)
            yield jobs


CONCURRENCY_CASES = {
    "one GPU": ({"gpus": 1}, 2, {"3", "5"}),
    "two GPUs": ({"gpus": 2}, 1, {"3,5"}),
    "memory": ({"memory_mb": 2048}, 2, {""}),
    "vcores": ({"vcores": 3}, 2, {""}),
    "running limit": ({"running_limit": 3}, 3, {""}),
}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("request_", "limit", "devices"), CONCURRENCY_CASES.values(), ids=CONCURRENCY_CASES
)
def test_request_bounds_concurrent_commands(gpu_jobs, tmp_path, request_, limit, devices):
    write_files(tmp_path, {"in": "a\n" * 5, "probe.sh": CONCURRENCY_PROBE})
    for name in ("running", "started"):
        (tmp_path / name).mkdir()
    job = gpu_jobs.run(
        input=f"file://{tmp_path}/in",
        output=f"file://{tmp_path}/out",
        input_format="NLineInputFormat",
        mapper=f"sh probe.sh {limit}",
        reducer="cut -f1",
        files=[tmp_path / "probe.sh"],
        env={"DIRECTORY": str(tmp_path)},
        map_resources=request_,
        reduce_resources={"memory_mb": 4096},  # An early reducer would take all the memory.
        properties={"mapreduce.map.maxattempts": 1, "mapreduce.map.speculative": False},
    )
    reports = [line.strip().split(":") for line in job.lines()]
    assert {visible for visible, _ in reports} == devices
    assert max(int(count) for _, count in reports) == limit


@pytest.fixture
def memory_cgroup():
    """A new memory cgroup of 1 GiB without swap, below that of this process."""
    memberships = Path("/proc/self/cgroup").read_text() if sys.platform == "linux" else ""
    if v1 := re.search(r"(?m)^\d+:memory:/(.*)", memberships):
        parent, limit_file = resources.CGROUPS / "memory" / v1[1], "memory.limit_in_bytes"
    else:
        parent, limit_file = resources.CGROUPS / memberships.strip()[4:], "memory.max"
    group = parent / f"howdah-test-{uuid.uuid4().hex[:8]}"
    try:
        if psutil.swap_memory().total:
            raise OSError("the machine has swap")
        group.mkdir()
    except OSError as error:
        pytest.skip(f"needs a memory cgroup of its own: {error}")
    try:
        if not (group / limit_file).exists():
            pytest.skip("the memory controller is not delegated")
        (group / limit_file).write_text(str(1024 * MIB))
        yield group
    finally:
        wait_until(lambda: not (group / "cgroup.procs").read_text())
        group.rmdir()


@pytest.mark.slow
def test_kernel_kills_runaway_task_and_no_daemon(memory_cgroup, tmp_path):
    # Each process stays smaller than a daemon, and the total is bounded even without the cgroup.
    runaway = f"""
        import os, time
        assert "{memory_cgroup.name}" in open("/proc/self/cgroup").read()
        for _ in range(60):
            reader, writer = os.pipe()
            if not os.fork():
                data = bytearray(b"x") * (25 << 20)
                os.close(1)
                os.close(writer)
                time.sleep(600)
            os.close(writer)
            os.read(reader, 1)
            if os.waitpid(-1, os.WNOHANG)[0]:
                os.kill(os.getpid(), 9)
    """
    write_files(tmp_path, {"in": "a\n", "runaway.py": runaway})
    with LocalCluster(tmp_path / "home") as cluster:
        cluster.run("sh", "-c", f"echo $$ > {memory_cgroup}/cgroup.procs && exec howdah start")
        pids = {daemon["name"]: daemon["pid"] for daemon in cluster.list_daemons()}
        with connect_to(cluster) as jobs:
            (worker,) = wait_until(lambda: jobs.stub.GetOverview(OverviewRequest()).workers)
        assert (worker.memory_mb, worker.slots) == (1024, 1)
        paths = build_local_path_options(tmp_path)
        options = ("-mapper", "python3 runaway.py", "-D", "mapreduce.map.maxattempts=1")
        result = cluster.run_streaming(*paths, *options, cwd=tmp_path, check=False)
        assert result.returncode == 1
        assert b"more memory than the worker has" in result.stderr
        assert {daemon["name"]: daemon["pid"] for daemon in cluster.list_daemons()} == pids
        cluster.run_streaming(*paths, "-mapper", "cat", "-numReduceTasks", 0)
        assert read_output(tmp_path).strip() == "a"
