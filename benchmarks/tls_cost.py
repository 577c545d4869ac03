"""What mutual TLS costs `-put` and a sort: python benchmarks/tls_cost.py [--megabytes N]

The same daemons run twice: over plain unix sockets, and over TLS on the loopback interface. Each
worker has a host name of its own, or blocks and map outputs would go through the disk and never
touch a socket. That takes Linux, with root or user namespaces.
"""

import argparse
import json
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import psutil

import inputs
from harness import MB, build_environment

WORKER_COUNT = 2
SORT = "mapred streaming -input /in -output /out -mapper cat -reducer cat -numReduceTasks 2"


def run_command(command, environment):
    argv = command.split() if isinstance(command, str) else command
    return subprocess.run(argv, env=environment, capture_output=True, check=True).stdout


def find_free_address():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return f"127.0.0.1:{server.getsockname()[1]}"


@contextmanager
def start_cluster(home, tls):
    """Yield the environment in which commands reach a new cluster."""
    environment = build_environment(home)
    daemons = [(role, role, find_free_address()) for role in ("namenode", "jobtracker")]
    if tls:
        masters = [f"--{role}={address}" for role, _, address in daemons]
        run_command(["howdah", "init", home / "configuration", *masters], environment)
        environment["HADOOP_CONF_DIR"] = str(home / "configuration")
    for role in ("datanode", "tasktracker"):
        daemons += [(role, f"{role}-{n}", find_free_address()) for n in range(1, WORKER_COUNT + 1)]
    with ExitStack() as stack:
        stack.callback(run_command, "howdah stop", environment)  # The local cluster adds a gateway.
        for role, name, address in daemons:
            host = f"hostname host{name.partition('-')[2]}"
            command = [
                "unshare",
                "--map-root-user",
                "--uts",
                "sh",
                "-c",
                f'{host}; exec "$@"',
                "sh",
            ]
            command += [sys.executable, "-P", "-m", "howdah.deploy.daemon", role, "--name", name]
            command += ["--dir", home / name, "-Dhowdah.tasktracker.slots=1"]
            command += ["--listen", address] if tls else []
            daemon = subprocess.Popen(command, env=environment, stderr=subprocess.DEVNULL)
            stack.callback(daemon.wait)
            stack.callback(daemon.terminate)
        wait_for_daemons(len(daemons), environment)
        yield environment


def wait_for_daemons(count, environment):
    for _ in range(100):
        status = subprocess.run(
            ["howdah", "status", "--json"], env=environment, capture_output=True
        )
        daemons = json.loads(status.stdout)["daemons"] if status.stdout else []
        if sum(bool(daemon["address"]) for daemon in daemons) >= count:
            return
        time.sleep(0.1)
    sys.exit("The daemons did not start. Does `unshare --map-root-user --uts true` work here?")


def read_cpu_seconds():
    """Return the CPU seconds of this process and its descendants, running or exited."""
    current_process = psutil.Process()
    return sum(
        sum(process.cpu_times()[:4])
        for process in (current_process, *current_process.children(recursive=True))
    )


def measure_command(command, environment):
    start, initial_cpu_seconds = time.perf_counter(), read_cpu_seconds()
    run_command(command, environment)
    return time.perf_counter() - start, read_cpu_seconds() - initial_cpu_seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--megabytes", type=int, default=1000)
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()
    samples = {(name, tls): [] for name in ("-put", "sort") for tls in (False, True)}
    checksums = set()
    with tempfile.TemporaryDirectory() as directory:
        source = Path(directory, "records")
        inputs.write_input(inputs.generate_records, 1, options.megabytes * MB, source)
        for tls in (False, True) * options.runs:
            with (
                tempfile.TemporaryDirectory() as home,
                start_cluster(Path(home), tls) as environment,
            ):
                put = ["hdfs", "dfs", "-put", source, "/in"]
                samples["-put", tls].append(measure_command(put, environment))
                samples["sort", tls].append(measure_command(SORT, environment))
                checksums.add(
                    run_command(["sh", "-c", "hdfs dfs -cat '/out/part-*' | cksum"], environment)
                )
    if len(checksums) != 1 or int(checksums.pop().split()[1]) != options.megabytes * 10**6:
        sys.exit("The results differ.")

    print(f"{options.megabytes} MB, {WORKER_COUNT} workers, median of {options.runs} runs")
    print(f"{'':12}{'plain':>8}{'TLS':>8}{'ratio':>8}")
    for name in ("-put", "sort"):
        for column, unit in enumerate(("s", "CPU s")):
            plain, secure = (
                statistics.median(sample[column] for sample in samples[name, tls])
                for tls in (False, True)
            )
            print(f"{f'{name}, {unit}':12}{plain:8.2f}{secure:8.2f}{secure / plain:8.2f}")


if __name__ == "__main__":
    main()
