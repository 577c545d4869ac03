"""A temporary local cluster, and the timing and resource accounting of commands on it."""

import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil

PROGRAMS_DIRECTORY = Path(__file__).resolve().parent / "programs"
MB = 1_000_000
IMPORT_GRPC = "python3 -c 'import grpc'"  # The baseline of start-up times.
MEMORY_SAMPLE_INTERVAL_SECONDS = 1
CPU_CATEGORIES = ("programs", "runners", "runner system calls", "daemons", "client", "idle")


def build_environment(home):
    """Return the environment in which this checkout's commands use the cluster in `home`."""
    # The last two variables slow down every Python program, in jobs and in pipelines.
    excluded = ("HADOOP_", "HOWDAH_", "PYTHONUNBUFFERED", "PYTHONDONTWRITEBYTECODE")
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(excluded)}
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    return inherited | {"HOWDAH_HOME": str(home), "PATH": path, "LC_ALL": "C"}


class BenchmarkCluster:
    """A local cluster in a temporary directory, which is deleted when the `with` block ends.

    With `is_fresh_install`, XDG_CACHE_HOME is empty and the first command starts the daemons.
    """

    def __init__(self, worker_count=1, is_fresh_install=False):
        self.worker_count, self._is_fresh_install = worker_count, is_fresh_install
        self._temporary_directory = tempfile.TemporaryDirectory()
        self.directory = Path(self._temporary_directory.name)
        self.environment = build_environment(self.directory / "home")
        if is_fresh_install:
            self.environment["XDG_CACHE_HOME"] = str(self.directory / "cache")

    def __enter__(self):
        if not self._is_fresh_install:
            slots = "--slots 1" if self.worker_count > 1 else ""
            self.run_command(f"howdah start --workers {self.worker_count} {slots}")
        return self

    def __exit__(self, *_):
        self.run_command("howdah stop")
        self._temporary_directory.cleanup()

    def start_command(self, command, **streams):
        """Start the bash `command` in PROGRAMS_DIRECTORY, passing `streams` to Popen."""
        argv = ["bash", "-o", "pipefail", "-c", command]
        return subprocess.Popen(argv, cwd=PROGRAMS_DIRECTORY, env=self.environment, **streams)

    def run_command(self, command):
        """Return the stdout of the bash `command`. End the benchmark if it fails."""
        process = self.start_command(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
        stdout, stderr = process.communicate()
        if process.returncode:
            stderr_tail = stderr.decode(errors="replace")[-3000:]
            sys.exit(f"{stderr_tail}\nExit status {process.returncode} from: {command[:1000]}")
        return stdout

    def time_command(self, command):
        """Return the elapsed seconds of the bash `command`."""
        start = time.perf_counter()
        self.run_command(command)
        return time.perf_counter() - start

    def list_daemons(self):
        return json.loads(self.run_command("howdah status --json"))["daemons"]

    def list_daemon_processes(self, names=None):
        """Return the processes of the daemons in `names`, or of all daemons."""
        return [
            psutil.Process(daemon["pid"])
            for daemon in self.list_daemons()
            if names is None or daemon["name"] in names
        ]


def include_descendants(processes):
    """Return `processes`, followed by all of their descendants."""
    descendants = [child for process in processes for child in process.children(recursive=True)]
    return [*processes, *descendants]


def send_signal(processes, signal_number):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(signal_number)


class ResourceMonitor:
    """Measures a `with` block on a running cluster.

    `cpu_seconds` maps CPU_CATEGORIES to the time used in the block. `peak_bytes` is the highest
    resident size of any one process of the cluster or of the client, other than `excluded`.
    """

    def __init__(self, cluster, excluded=()):
        self._excluded = set(excluded)
        self._daemons = cluster.list_daemon_processes()
        self._stopped = threading.Event()
        self._sampler = threading.Thread(target=self._sample_memory_until_stopped)
        self.cpu_seconds, self.peak_bytes = Counter(), 0

    def __enter__(self):
        self._initial_seconds = self._read_cpu_seconds()
        self._sampler.start()
        return self

    def __exit__(self, *_):
        self._stopped.set()
        self._sampler.join()
        self._sample_memory()
        for (_pid, category), seconds in (self._read_cpu_seconds() - self._initial_seconds).items():
            self.cpu_seconds[category] += seconds

    def _read_cpu_seconds(self):
        """Return the cumulative CPU seconds by (pid, category)."""
        system_times, seconds = psutil.cpu_times(), Counter()
        seconds[None, "idle"] = system_times.idle + getattr(system_times, "iowait", 0)
        seconds[None, "client"] = os.times().children_user + os.times().children_system
        # Runners outlive a job by a few seconds, and hold the times of their exited children.
        for process in include_descendants(self._daemons):
            with suppress(psutil.NoSuchProcess):
                times = process.cpu_times()
                if process in self._daemons:
                    seconds[process.pid, "daemons"] = times.user + times.system
                else:
                    seconds[process.pid, "runners"] = times.user
                    seconds[process.pid, "runner system calls"] = times.system
                    seconds[process.pid, "programs"] = times.children_user + times.children_system
        return seconds

    def _sample_memory_until_stopped(self):
        while not self._stopped.wait(MEMORY_SAMPLE_INTERVAL_SECONDS):
            self._sample_memory()

    def _sample_memory(self):
        clients = set(psutil.Process().children(recursive=True)) - self._excluded
        for process in (*include_descendants(self._daemons), *clients):
            with suppress(psutil.Error, OSError, IndexError):  # The process has exited.
                self.peak_bytes = max(self.peak_bytes, _read_peak_bytes(process))


def _read_peak_bytes(process):
    if sys.platform != "linux":
        return process.memory_info().rss
    return 1024 * int(Path(f"/proc/{process.pid}/status").read_text().split("VmHWM:")[1].split()[0])
