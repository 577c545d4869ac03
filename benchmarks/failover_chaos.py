"""Kills, suspends, partitions and erases the masters of a cluster with failover, under load.

It checks the history of namespace operations for linearizability, and every file and job against
a model. It reports the time from each kind of fault until a client was served again.
It needs Linux, root, iproute2, nftables and etcd, and runs in network namespaces of its own.
The seed fixes the faults and the data; the machine's timing decides what each fault interrupts.
"""

import argparse
import itertools
import random
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import howdah
from chaos import HANG_TIMEOUT_SECONDS, FileLoad, JobLoad, run_load
from failover_cluster import ETCD_MEMBERS, MASTERS, FailoverCluster, get_role
from howdah.protos.generated.failover_pb2 import MasterStateRequest
from howdah.protos.generated.failover_pb2_grpc import FailoverStub
from linearizability import UNKNOWN
from namespace_history import DirectClientLoad, FollowingClientLoad, History
from virtual_network import isolate_process

FOLLOWING_CLIENT_COUNT = 3
MAX_FAULT_INTERVAL_SECONDS = 1.5


@contextmanager
def stop_daemon(cluster, host, signal_number, *, erase=False):
    cluster.stop_daemon(host, signal_number)
    if erase:
        cluster.erase_directory(host)
    yield
    cluster.start_daemon(host)


@contextmanager
def erase_both_masters(cluster, host):
    """Leave etcd with the only copy of the state of the role of `host`."""
    masters = MASTERS[get_role(host)]
    for master in masters:
        cluster.stop_daemon(master, signal.SIGKILL)
    for master in masters:
        cluster.erase_directory(master)
        cluster.start_daemon(master)
    yield


@contextmanager
def suspend_daemon(cluster, host):
    cluster.signal_daemon(host, signal.SIGSTOP)
    yield
    cluster.signal_daemon(host, signal.SIGCONT)


@contextmanager
def partition_host(cluster, host, peers=None):
    cluster.network.partition_host(host, peers)
    yield
    cluster.network.reconnect_host(host)


@contextmanager
def yield_leadership(cluster, host):
    """Make the call that `hdfs haadmin -failover` makes."""
    with cluster.open_master_channel(host) as channel:
        FailoverStub(channel).YieldLeadership(MasterStateRequest(), HANG_TIMEOUT_SECONDS)
    yield


# Each fault is a context manager, which repairs the fault on exit.
MASTER_FAULTS = {
    "kill": partial(stop_daemon, signal_number=signal.SIGKILL),
    "kill and erase": partial(stop_daemon, signal_number=signal.SIGKILL, erase=True),
    "kill and erase both": erase_both_masters,
    "suspend": suspend_daemon,
    "partition": partition_host,
    "partition from etcd": partial(partition_host, peers=ETCD_MEMBERS),
    "SIGTERM": partial(stop_daemon, signal_number=signal.SIGTERM),
    "manual failover": yield_leadership,
}
ETCD_FAULTS = {name: MASTER_FAULTS[name] for name in ("kill", "partition")}


def generate_faults(rng):
    """Yield (role, fault name) without end, each once per round.

    The masters' roles alternate, so that one role recovers during the other's fault.
    """
    while True:
        by_role = [
            [(role, name) for name in rng.sample(list(MASTER_FAULTS), len(MASTER_FAULTS))]
            for role in MASTERS
        ]
        faults = [fault for pair in zip(*by_role, strict=True) for fault in pair]
        for name in ETCD_FAULTS:
            faults.insert(rng.randrange(len(faults)), ("etcd", name))
        yield from faults


def run_fault(cluster, connection, role, name, rng):
    """Inject and repair one fault, and return the seconds until service resumed."""

    def probe_service():
        if role == "jobtracker":
            connection.jobs.list(limit=1)
        else:
            connection.files.mkdir(f"/chaos/probes/{time.monotonic_ns()}", parents=True)

    host, standby = (
        (rng.choice(ETCD_MEMBERS), None) if role == "etcd" else cluster.wait_for_pair(role)
    )
    probe_service()  # The client is now connected to the master that will fail.
    start_time = time.monotonic()
    with MASTER_FAULTS[name](cluster, host):
        probe_service()
        if standby and MASTER_FAULTS[name] is not erase_both_masters:
            cluster.wait_until_active(standby)
            probe_service()  # The old master may have answered the first, while it had its lease.
        return time.monotonic() - start_time


def create_loads(cluster, connection, history, rng):
    def create_rng():
        return random.Random(rng.random())

    loads = [FileLoad(connection, create_rng()), JobLoad(connection, create_rng())]
    loads += [
        FollowingClientLoad(history, f"client-{index}", howdah.connect().files, create_rng())
        for index in range(FOLLOWING_CLIENT_COUNT)
    ]
    return loads + [
        DirectClientLoad(history, host, cluster.open_master_channel(host), create_rng())
        for host in MASTERS["namenode"]
    ]


def run_with_faults(cluster, connection, seed, fault_count):
    rng, step_counts, stop = random.Random(seed), Counter(), threading.Event()
    history, resume_seconds = History(connection.files), defaultdict(list)
    file_load, job_load, *_ = loads = create_loads(cluster, connection, history, rng)
    last_step_times = dict.fromkeys(loads, time.monotonic())
    pool = ThreadPoolExecutor(len(loads))
    futures = [pool.submit(run_load, load, step_counts, stop, last_step_times) for load in loads]
    try:
        for number, (role, name) in enumerate(itertools.islice(generate_faults(rng), fault_count)):
            time.sleep(rng.uniform(0, MAX_FAULT_INTERVAL_SECONDS))
            print(f"{time.strftime('%X')} {number + 1}. {role}: {name}", end="", file=sys.stderr)
            sys.stderr.flush()
            resume_seconds[role, name].append(run_fault(cluster, connection, role, name, rng))
            print(f", {resume_seconds[role, name][-1]:.1f} s", file=sys.stderr)
            idle_seconds = time.monotonic() - min(last_step_times.values())
            assert idle_seconds < HANG_TIMEOUT_SECONDS, "A client hangs"
            if any(future.done() for future in futures):
                break
    finally:
        stop.set()
    for future in futures:
        future.result(HANG_TIMEOUT_SECONDS)
    for role in MASTERS:
        cluster.wait_for_pair(role)
    for checked in (history, file_load, job_load):
        checked.verify_all()
    verify_job_history(connection, job_load)
    subprocess.run(["hdfs", "fsck", "/"], check=True, stdout=subprocess.DEVNULL)
    print_report(history, step_counts, resume_seconds)


def verify_job_history(connection, job_load):
    """Check that the JobTracker has neither lost a job nor accepted a retried one twice."""
    listed_ids = sorted(status.job_id for status in connection.jobs.list())
    expected_ids = sorted(job.id for _kind, job in job_load.completed_jobs)
    assert listed_ids == expected_ids, f"The JobTracker lists {listed_ids}, not {expected_ids}"


def print_report(history, step_counts, resume_seconds):
    print(
        "| Daemon | Fault | Count | Median time to resume, s | Maximum, s |\n|---|---|---|---|---|"
    )
    for (role, name), seconds in sorted(resume_seconds.items()):
        median = statistics.median(seconds)
        print(f"| {role} | {name} | {len(seconds)} | {median:.1f} | {max(seconds):.1f} |")
    print(", ".join(f"{name}: {count}" for name, count in sorted(step_counts.items())))
    results = [operation.result for group in history.groups.values() for operation in group]
    print(
        f"{sum(map(len, resume_seconds.values()))} faults: {len(results)} operations are "
        f"linearizable ({results.count(UNKNOWN)} with an unknown outcome), and every file and job "
        "matches the model"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--faults", type=int, default=200)
    options = parser.parse_args()
    isolate_process()
    directory = Path(tempfile.mkdtemp(prefix="failover-chaos-"))
    print(f"The daemons' logs and data are in {directory}, and stay on failure.", file=sys.stderr)
    with FailoverCluster(directory) as cluster:
        for role in MASTERS:
            cluster.wait_for_pair(role)
        with howdah.connect() as connection:
            run_with_faults(cluster, connection, options.seed, options.faults)
    shutil.rmtree(directory)


if __name__ == "__main__":
    main()
