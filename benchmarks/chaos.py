"""Kills and suspends real daemons under uploads, appends and jobs, and checks every byte.

The seed fixes the faults and the data; the machine's timing decides what each fault hits.
"""

import argparse
import io
import os
import random
import signal
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import howdah
from harness import BenchmarkCluster, include_descendants, send_signal
from howdah.client.fs.base import Attributes
from howdah.common.errors import HowdahError

SMALL_BLOCKS = Attributes(block_size=1 << 20)
HANG_TIMEOUT_SECONDS = 180
RANDOM_KEY_MAPPER = [
    "python3",
    "-c",
    "import random, sys\nfor x in sys.stdin: print(random.random(), x, sep='\\t', end='')",
]


class FileLoad:
    """Modifies files and a model of them. Every call must succeed, whatever the fault."""

    def __init__(self, cluster, rng):
        self.files, self.rng, self.model = cluster.files, rng, {}

    def run_step(self):
        path = f"/chaos/files/{self.rng.randrange(12)}"
        data = self.rng.randbytes(self.rng.choice([0, 100, 70_000, 3_500_000]))
        action = (
            self.rng.choice(["upload", "append", "truncate", "read", "remove"])
            if path in self.model
            else "upload"
        )
        if action == "upload":
            with self.files.create(
                path, overwrite=True, parents=True, attributes=SMALL_BLOCKS
            ) as file:
                file.write(data)
            self.model[path] = data
        elif action == "append":
            with self.files.append(path) as file:
                file.write(data)
            self.model[path] += data
        elif action == "truncate":
            self.model[path] = self.model[path][: self.rng.randint(0, len(self.model[path]))]
            self.files.truncate(path, len(self.model[path]))
        elif action == "remove":
            self.files.remove(path)
            del self.model[path]
        else:
            self.verify_file(path)
        return action

    def verify_file(self, path):
        with io.BufferedReader(self.files.open(path)) as file:
            assert file.read() == self.model[path], f"{path} differs from the model"

    def verify_all(self):
        assert {status.path for status in self.files.listdir("/chaos/files")} == set(self.model)
        for path in self.model:
            self.verify_file(path)


class JobLoad:
    """Runs jobs whose output is known, and verifies it."""

    def __init__(self, cluster, rng):
        self.cluster, self.rng, self.completed_jobs = cluster, rng, []
        self.lines = [f"word{rng.randrange(3000)}" for _ in range(300_000)]
        with cluster.files.create("/chaos/words", parents=True, attributes=SMALL_BLOCKS) as file:
            file.write("".join(f"{line}\n" for line in self.lines).encode())

    def run_step(self):
        kind = self.rng.choice(["word count", "random mapper"])
        programs = {"mapper": "cat", "reducer": "uniq -c"}
        if kind == "random mapper":  # Mixing two of its attempts would lose or repeat lines.
            programs = {"mapper": RANDOM_KEY_MAPPER, "reducer": "cut -f2"}
        output = f"/chaos/out/{len(self.completed_jobs)}"
        job = self.cluster.jobs.run(
            input="/chaos/words",
            output=output,
            reducers=5,
            properties={"mapreduce.job.maps": 8},
            **programs,
        )
        self.verify_job(kind, job)
        self.completed_jobs.append((kind, job))
        return kind

    def verify_job(self, kind, job):
        rows = [line.split() for line in job.lines()]
        counts = (
            Counter(word for (word,) in rows)
            if kind == "random mapper"
            else {w: int(n) for n, w in rows}
        )
        assert counts == Counter(self.lines), f"{job.id} ({kind}) is wrong"
        assert len(rows) in (len(self.lines), len(counts)), f"{job.id} repeats a key"

    def verify_all(self):
        for kind, job in self.completed_jobs:
            self.verify_job(kind, job)


def inject_fault(local_cluster, rng):
    """Kill or suspend a random daemon, then restore it. Return the fault's name."""
    role = rng.choice(["namenode", "jobtracker", "datanode", "tasktracker", "worker"])
    worker_number = rng.randint(1, local_cluster.worker_count)
    names = (
        (f"datanode-{worker_number}", f"tasktracker-{worker_number}")
        if role == "worker"
        else (role, f"{role}-{worker_number}")
    )
    processes = local_cluster.list_daemon_processes(names)
    if rng.random() < 0.7:
        send_signal(processes, signal.SIGKILL)
        time.sleep(rng.choice([0, 0, 0.5, 2]))
        local_cluster.run_command("howdah start")
        return f"kill {role}"
    processes = include_descendants(processes)
    send_signal(processes, signal.SIGSTOP)
    try:
        time.sleep(rng.choice([0.5, 2, 2, 11]))  # The last is long enough to be declared dead.
    finally:
        send_signal(processes, signal.SIGCONT)
    return f"suspend {role}"


def run_load(load, step_counts, stop, last_step_times):
    while not stop.is_set():
        step_counts[load.run_step()] += 1
        last_step_times[load] = time.monotonic()


def run_with_faults(local_cluster, cluster, seed, fault_count):
    rng, step_counts, stop = random.Random(seed), Counter(), threading.Event()
    loads = [FileLoad(cluster, random.Random(seed + 1)), JobLoad(cluster, random.Random(seed + 2))]
    last_step_times = dict.fromkeys(loads, time.monotonic())
    pool = ThreadPoolExecutor()
    futures = [pool.submit(run_load, load, step_counts, stop, last_step_times) for load in loads]
    try:
        for _ in range(fault_count):
            time.sleep(rng.random())
            step_counts[inject_fault(local_cluster, rng)] += 1
            assert time.monotonic() - min(last_step_times.values()) < HANG_TIMEOUT_SECONDS, (
                "a client hangs"
            )
            if any(future.done() for future in futures):
                break
    finally:
        stop.set()
    for future in futures:
        future.result(HANG_TIMEOUT_SECONDS)
    for load in loads:
        load.verify_all()
    local_cluster.run_command("hdfs fsck /")
    print(", ".join(f"{name}: {count}" for name, count in sorted(step_counts.items())))
    print(f"{fault_count} faults: no failed call, no lost or wrong byte, no hang")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--faults", type=int, default=200)
    options = parser.parse_args()
    with BenchmarkCluster(worker_count=4) as local_cluster:
        os.environ.clear()
        os.environ.update(local_cluster.environment)
        try:
            with howdah.connect() as cluster:
                run_with_faults(local_cluster, cluster, options.seed, options.faults)
        except (AssertionError, HowdahError, OSError):
            sys.stderr.buffer.write(local_cluster.run_command("tail -n 30 $HOWDAH_HOME/logs/*"))
            raise


if __name__ == "__main__":
    main()
