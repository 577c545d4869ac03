"""A private Docker engine for a test, in namespaces that isolate it from every network."""

import os
import shlex
import shutil
import subprocess
import sys
import tarfile
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from ..fixtures.install import run_command
from .etcd import find_etcd
from .local import wait_until
from .namespaces import build_nsenter_prefix, create_namespaces
from .remote import TOOL_CACHE

BASE_IMAGE = "howdah-test-base"
BASE_PYTHON = "3.13"
# Commands in this group stand for a Docker Desktop host: they reach published ports only.
HOST_GROUP = 4242


class DockerEngine:
    """Runs docker commands with `environment`. `host_prefix` runs a command as the host."""

    def __init__(self, environment, host_prefix=(), base=f"python:{BASE_PYTHON}-slim"):
        self.environment = os.environ | environment
        self.host_prefix, self.base = host_prefix, base

    def run_docker(self, *args, **options):
        return run_command("docker", *args, env=self.environment, **options)

    def run_compose(self, *args, **options):
        plugin = TOOL_CACHE / "tools/bin/docker-compose"
        program = [plugin] if plugin.exists() else ["docker", "compose"]
        return run_command(*program, *args, env=self.environment, **options)

    def import_etcd_image(self, name):
        """Create the image `name`, which like etcd's own has only its programs and no shell."""
        with tempfile.NamedTemporaryFile() as file:
            with tarfile.open(file.name, "w", dereference=True) as archive:
                for program in ("etcd", "etcdctl"):
                    archive.add(Path(find_etcd()).with_name(program), f"usr/local/bin/{program}")
            self.run_docker("import", "--change", 'CMD ["/usr/local/bin/etcd"]', file.name, name)

    def is_responding(self):
        return not subprocess.run(
            ["docker", "info"], env=self.environment, capture_output=True
        ).returncode


def make_context(source, wheel, directory):
    """Fill `directory` with the image's build context and wheels, for an offline build."""
    shutil.copytree(source, directory)
    if sys.platform == "linux":
        run_command(
            *("uvx", "pip", "download", "--only-binary", ":all:"),
            *("--python-version", BASE_PYTHON, "--dest", directory / "deploy/wheels"),
            *(wheel, "dumb-init", "setuptools"),
        )
    return directory


@contextmanager
def find_engine():
    """Yield a private engine where one can be started, and else the user's own."""
    if os.geteuid() == 0 and shutil.which("dockerd") and (TOOL_CACHE / "base.tar").exists():
        with tempfile.TemporaryDirectory(
            prefix="docker-"
        ) as directory:  # Sockets need short paths.
            yield from _start_private_engine(Path(directory))
    elif shutil.which("docker") and DockerEngine({}).is_responding():
        yield DockerEngine({})
    else:
        pytest.skip("No Docker engine runs, and starting one takes root and .ci/install-tools")


def _start_private_engine(directory):
    (directory / "data").mkdir()
    (directory / "daemon.json").write_text("{}")
    socket = f"unix://{directory}/docker.sock"
    script = f"""
        cd {shlex.quote(str(directory))}
        mount -t tmpfs none /run
        mount -t tmpfs none data
        ip link set lo up
        nft add table ip host
        nft add chain ip host out '{{ type filter hook output priority 0; }}'
        nft add rule ip host out meta skgid {HOST_GROUP} ip daddr != 127.0.0.0/8 reject
        dockerd --config-file daemon.json --data-root "$PWD/data" --host {socket} &
        wait
    """
    with (
        open(directory / "log", "wb") as log,
        create_namespaces("sh", "-ec", script, stderr=log) as holder,
    ):
        prefix = [
            *build_nsenter_prefix(holder),
            "setpriv",
            f"--regid={HOST_GROUP}",
            "--clear-groups",
        ]
        # Debian's engine has no buildx, so use the classic builder.
        engine = DockerEngine({"DOCKER_HOST": socket, "DOCKER_BUILDKIT": "0"}, prefix, BASE_IMAGE)
        wait_until(lambda: holder.poll() is not None or engine.is_responding())
        assert holder.poll() is None, (directory / "log").read_text()
        engine.run_docker("import", TOOL_CACHE / "base.tar", BASE_IMAGE)
        yield engine
