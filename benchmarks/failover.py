"""Measures what failover adds to the `tiny` job, and how soon each master resumes after a fault.

It runs three etcd members with TLS, both pairs of masters and three workers in network namespaces,
so it needs Linux and root. It exits with 1 if a figure misses its target.
"""

import argparse
import json
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from itertools import count
from pathlib import Path

from failover_cluster import MASTERS, WORKERS, FailoverCluster
from harness import PROGRAMS_DIRECTORY
from howdah.client.connection import Connection
from virtual_network import isolate_process
from workloads import TINY

MAX_OVERHEAD = 0.2
TARGET_SECONDS = {"SIGKILL": 5, "SIGSTOP": 5, "partition": 5, "SIGTERM": 1}
TINY_INPUT = b"the quick brown fox jumps over the lazy dog again\n" * 100
# One map for each slot waits for the gate, and the last one can start only after those.
MAP_COUNT = len(WORKERS) + 1
GATED_MAPPER = (
    "sh -c 'touch $GATE/$mapreduce_task_attempt_id;"
    " until [ -e $GATE/open ]; do sleep 0.02; done; cat'"
)
path_numbers = count()


def write_inputs():
    with Connection() as connection:
        contents = {f"/maps/{number}": b"line\n" for number in range(MAP_COUNT)}
        for path, content in (contents | {"/tiny/input": TINY_INPUT}).items():
            connection.files.mkdir(os.path.dirname(path), parents=True)
            with connection.files.create(path) as writer:
                writer.write(content)


def time_tiny_job(run_count):
    """Return the median seconds of the `tiny` job, after one run that warms up each worker."""
    seconds = []
    for _ in range(len(WORKERS) + run_count):
        command = TINY.build_job_command("/tiny", f"/out-{next(path_numbers)}")
        start = time.perf_counter()
        subprocess.run(
            ["bash", "-c", command], cwd=PROGRAMS_DIRECTORY, check=True, capture_output=True
        )
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds[-run_count:])


def inject_fault(cluster, host, fault):
    if fault == "partition":
        cluster.network.partition_host(host)
    else:
        cluster.signal_daemon(host, getattr(signal, fault))


def repair_fault(cluster, host, fault):
    if fault == "partition":
        cluster.network.reconnect_host(host)
    elif fault == "SIGSTOP":
        cluster.signal_daemon(host, signal.SIGCONT)
    else:
        cluster.stop_daemon(host, signal.SIGKILL)
        cluster.start_daemon(host)


def time_namenode_failover(cluster, fault):
    """Return the seconds from `fault` until the successor acknowledges a connected client."""
    active, standby = cluster.wait_for_pair("namenode")
    with Connection() as connection:
        connection.files.mkdir(f"/directory-{next(path_numbers)}")
        start = time.perf_counter()
        inject_fault(cluster, active, fault)
        while not cluster.get_master_state(standby).epoch:
            connection.files.mkdir(f"/directory-{next(path_numbers)}")
        connection.files.mkdir(f"/directory-{next(path_numbers)}")
        seconds = time.perf_counter() - start
    repair_fault(cluster, active, fault)
    return seconds


def time_jobtracker_failover(cluster, fault):
    """Return the seconds from `fault` until a running job starts its next task."""
    active, standby = cluster.wait_for_pair("jobtracker")
    gate = cluster.directory / f"gate-{next(path_numbers)}"
    gate.mkdir()
    argv = ["mapred", "streaming", f"-Dmapreduce.job.maps={MAP_COUNT}"]
    argv += ["-Dmapreduce.map.speculative=false", "-numReduceTasks", "0", "-input", "/maps"]
    argv += ["-output", f"/{gate.name}", "-mapper", GATED_MAPPER, "-cmdenv", f"GATE={gate}"]

    def wait_until(condition):
        """Unlike the cluster's method, this lets the failed master exit."""
        while not condition():
            assert job.poll() is None or condition(), "The job has ended too soon."
            time.sleep(0.01)

    def count_attempts():
        return len(list(gate.glob("attempt_*")))

    with subprocess.Popen(argv, stderr=subprocess.DEVNULL) as job:
        wait_until(lambda: count_attempts() == MAP_COUNT - 1)
        start = time.perf_counter()
        inject_fault(cluster, active, fault)
        wait_until(lambda: cluster.get_master_state(standby).epoch)
        (gate / "open").touch()
        wait_until(lambda: count_attempts() >= MAP_COUNT)
        seconds = time.perf_counter() - start
    assert job.returncode == 0, "The job has failed."
    assert count_attempts() == MAP_COUNT, "A map was rerun."
    repair_fault(cluster, active, fault)
    return seconds


def turn_failover_off(cluster):
    """Restart `cluster` with only its active masters, and without etcd."""
    pairs = {role: cluster.wait_for_pair(role) for role in MASTERS}
    argv = ["howdah", "init", os.environ["HADOOP_CONF_DIR"]]
    for role, (active, standby) in pairs.items():
        cluster.stop_daemon(standby, signal.SIGTERM)
        argv += [f"--{role}", cluster.get_address(active)]
    hosts = [*(active for active, _ in pairs.values()), *WORKERS]
    for host in reversed(hosts):
        cluster.stop_daemon(host, signal.SIGTERM)
    subprocess.run(argv, check=True, stdout=subprocess.DEVNULL)
    for host in hosts:
        cluster.start_daemon(host)
    wait_for_workers(cluster)


def wait_for_workers(cluster):
    def has_all_workers():
        status = subprocess.run(["howdah", "status", "--json"], capture_output=True).stdout
        roles = [daemon["role"] for daemon in json.loads(status)["daemons"]] if status else []
        return roles.count("datanode") == roles.count("tasktracker") == len(WORKERS)

    cluster.wait_until(has_all_workers, "the workers")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=3, help="of each fault; the worst is reported")
    parser.add_argument("--tiny-runs", type=int, default=15, help="the median is reported")
    options = parser.parse_args()
    isolate_process()
    timers = {"NameNode": time_namenode_failover, "JobTracker": time_jobtracker_failover}
    has_missed_target = False
    with tempfile.TemporaryDirectory() as directory, FailoverCluster(Path(directory)) as cluster:
        wait_for_workers(cluster)
        write_inputs()
        for master, time_failover in timers.items():
            for fault, target in TARGET_SECONDS.items() if options.runs else ():
                seconds = max(time_failover(cluster, fault) for _ in range(options.runs))
                print(f"{master} after {fault}: {seconds:.2f} s (target {target} s)", flush=True)
                has_missed_target |= seconds > target
        for role in MASTERS:
            cluster.wait_for_pair(role)
        failover_seconds = time_tiny_job(options.tiny_runs)
        turn_failover_off(cluster)
        sole_seconds = time_tiny_job(options.tiny_runs)
    overhead = failover_seconds / sole_seconds - 1
    print(
        f"tiny: {sole_seconds:.3f} s without failover and {failover_seconds:.3f} s with it, "
        f"{overhead:+.0%} (target {MAX_OVERHEAD:+.0%})"
    )
    sys.exit(has_missed_target or overhead > MAX_OVERHEAD)


if __name__ == "__main__":
    main()
