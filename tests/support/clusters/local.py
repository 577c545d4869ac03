"""A private local cluster, driven through the real commands."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path


def wait_until(condition, timeout_seconds=60):
    """Poll `condition` for up to `timeout_seconds`, and return its first true value."""
    deadline = time.monotonic() + timeout_seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still false after {timeout_seconds} s: {condition}"
        time.sleep(0.02)
    return value


class LocalCluster:
    """Runs commands with HOWDAH_HOME set to `home`, and stops the cluster on exit."""

    def __init__(self, home, bin_directory=Path(sys.executable).parent):
        self.home = home
        excluded_prefixes = ("HADOOP_", "HOWDAH_", "PYTHONDONTWRITEBYTECODE")
        self.env = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(excluded_prefixes)
        }
        self.env |= {"HOWDAH_HOME": str(home), "PATH": f"{bin_directory}:{os.environ['PATH']}"}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.run("howdah", "stop")

    def run(self, *argv, check=True, env=None, input=b"", timeout=150, **options):
        """Run `argv`, and return the completed process. With `check`, assert that it succeeded."""
        process = subprocess.run(
            [*map(str, argv)],
            env=self.env | (env or {}),
            input=input,
            capture_output=True,
            timeout=timeout,
            **options,
        )
        assert not check or process.returncode == 0, process.stderr.decode(errors="replace")
        return process

    def spawn(self, *argv, **options):
        return subprocess.Popen([*map(str, argv)], env=self.env, **options)

    def run_dfs(self, *argv, **options):
        return self.run("hdfs", "dfs", *argv, **options)

    def run_streaming(self, *argv, **options):
        return self.run("mapred", "streaming", *argv, **options)

    def list_daemons(self, role=None):
        daemons = json.loads(self.run("howdah", "status", "--json").stdout)["daemons"]
        return [daemon for daemon in daemons if role in (None, daemon["role"])]
