"""A real etcd cluster on loopback."""

import os
import shutil
import signal
import socket
import subprocess
from pathlib import Path

import pytest

CACHE = Path(os.environ.get("HOWDAH_TEST_CACHE", Path.home() / ".cache/howdah-tests"))


def find_etcd():
    """Return the path of the etcd program, or skip the test."""
    path = shutil.which("etcd", path=f"{CACHE}/kubernetes/bin:{os.environ['PATH']}")
    return path or pytest.skip("etcd is not installed; .ci/install-tools installs it")


def find_free_ports(count):
    sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [each.getsockname()[1] for each in sockets]
    for each in sockets:
        each.close()
    return ports


class EtcdCluster:
    """`member_count` members with their data in `directory`. They run inside the `with` block."""

    def __init__(self, directory, member_count=1):
        self._program, self.directory = find_etcd(), directory
        urls = [f"http://127.0.0.1:{port}" for port in find_free_ports(2 * member_count)]
        self.client_urls, self._peer_urls = urls[:member_count], urls[member_count:]
        self._processes = {}

    @property
    def endpoints(self):
        return ",".join(self.client_urls)

    def __enter__(self):
        self.directory.mkdir(exist_ok=True)
        self.start_members()
        return self

    def __exit__(self, *_):
        self.kill_members()

    def get_data_directory(self, index):
        return self.directory / f"member-{index}"

    def start_members(self, *indexes):
        """Start the members `indexes`, or all. This does not wait for them to serve."""
        members = ",".join(f"m{index}={url}" for index, url in enumerate(self._peer_urls))
        for index in indexes or range(len(self.client_urls)):
            client_url, peer_url = self.client_urls[index], self._peer_urls[index]
            options = {
                "name": f"m{index}",
                "data-dir": self.get_data_directory(index),
                "listen-client-urls": client_url,
                "advertise-client-urls": client_url,
                "listen-peer-urls": peer_url,
                "initial-advertise-peer-urls": peer_url,
                "initial-cluster": members,
            }
            argv = [self._program, *(f"--{name}={value}" for name, value in options.items())]
            with open(self.directory / f"member-{index}.log", "ab") as log:
                self._processes[index] = subprocess.Popen(argv, stdout=log, stderr=log)

    def kill_members(self, *indexes):
        for index in indexes or list(self._processes):
            process = self._processes.pop(index)
            process.kill()
            process.wait()

    def suspend_member(self, index):
        self._processes[index].send_signal(signal.SIGSTOP)

    def resume_member(self, index):
        self._processes[index].send_signal(signal.SIGCONT)

    def wipe_data(self):
        """Restart every member with an empty directory."""
        self.kill_members()
        for index in range(len(self.client_urls)):
            shutil.rmtree(self.get_data_directory(index))
        self.start_members()
