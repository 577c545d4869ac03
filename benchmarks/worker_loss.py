"""Measures what losing one of four workers costs a job, and when re-replication starts."""

import signal
import subprocess
import time
from pathlib import Path

from harness import BenchmarkCluster, include_descendants, send_signal

MAP_COUNT, SECONDS_PER_MAP = 116, 2
FAULT_AT_SECONDS = 30
SUSPEND_SECONDS = 20  # Well past the time after which the worker counts as lost.


def list_worker_processes(cluster, number):
    names = (f"datanode-{number}", f"tasktracker-{number}")
    return cluster.list_daemon_processes(names)


def kill_and_restart(cluster):
    send_signal(list_worker_processes(cluster, 2), signal.SIGKILL)
    cluster.run_command("howdah start")


def suspend_worker(cluster):
    daemons = list_worker_processes(cluster, 2)
    suspended = include_descendants(daemons)
    send_signal(suspended, signal.SIGSTOP)
    return suspended


def suspend_and_resume(cluster):
    suspended = suspend_worker(cluster)
    time.sleep(SUSPEND_SECONDS)
    send_signal(suspended, signal.SIGCONT)


FAULTS = {
    "killed and restarted": kill_and_restart,
    f"suspended for {SUSPEND_SECONDS} s": suspend_and_resume,
    "suspended indefinitely": suspend_worker,
}


def time_job(cluster, inject_fault):
    """Return the seconds of a job during which `inject_fault` is called.

    The mapper sleeps instead of computing, as though each worker had a core of its own.
    """
    cluster.run_command("hdfs dfs -rm -r -f /out")
    command = (
        f"mapred streaming -D mapreduce.job.maps={MAP_COUNT} -input /in -output /out"
        f" -mapper \"sh -c 'cat; sleep {SECONDS_PER_MAP}'\" -reducer 'cut -f1' -numReduceTasks 4"
    )
    start = time.perf_counter()
    with cluster.start_command(
        command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ) as job:
        time.sleep(FAULT_AT_SECONDS)
        suspended = inject_fault(cluster) or []
    seconds = time.perf_counter() - start
    send_signal(suspended, signal.SIGCONT)
    assert job.returncode == 0
    cluster.run_command(
        "hdfs dfs -cat '/out/part-*' | tr -d '\\t' | sort -n | cmp - <(seq 10000000)"
    )
    return seconds


def time_replication_start(cluster):
    """Return the seconds from a DataNode's death until the others' disk usage grows."""

    def measure_stored_kilobytes():
        directories = [Path(daemon["dir"]) for daemon in survivors]
        return int(
            cluster.run_command(f"du -sck {' '.join(map(str, directories))} | tail -1").split()[0]
        )

    cluster.run_command("seq 10000000 | hdfs dfs -D dfs.blocksize=1m -put - /more && sleep 5")
    send_signal(list_worker_processes(cluster, 3), signal.SIGKILL)
    start = time.perf_counter()
    survivors = [daemon for daemon in cluster.list_daemons() if daemon["role"] == "datanode"]
    minimum = measure_stored_kilobytes()
    while (current := measure_stored_kilobytes()) < minimum + 1024:
        minimum = min(minimum, current)
        time.sleep(0.2)
    return time.perf_counter() - start


def main():
    with BenchmarkCluster(worker_count=4) as cluster:
        cluster.run_command("seq 10000000 | hdfs dfs -put - /in")
        baseline_seconds = time_job(cluster, lambda _: None)
        print(f"no fault: {baseline_seconds:.1f} s", flush=True)
        for name, inject_fault in FAULTS.items():
            added_seconds = time_job(cluster, inject_fault) - baseline_seconds
            increase = added_seconds / baseline_seconds
            print(f"one worker {name}: {added_seconds:+.1f} s, {increase:+.0%}", flush=True)
        seconds = time_replication_start(cluster)
        print(f"re-replication of a dead DataNode's blocks starts after {seconds:.1f} s")


if __name__ == "__main__":
    main()
