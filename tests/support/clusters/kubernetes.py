"""A private one-node Kubernetes for a test, in namespaces that isolate it from every network."""

import json
import os
import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest

from ..fixtures.install import run_command
from .docker import find_engine, make_context
from .local import wait_until
from .namespaces import build_nsenter_prefix, create_namespaces
from .remote import TOOL_CACHE

PROGRAMS = TOOL_CACHE / "kubernetes/bin"
PAUSE_IMAGE = 'FROM howdah\nENTRYPOINT ["dumb-init", "sleep", "infinity"]\nCMD []\n'
ETCD_IMAGE = "howdah-test-etcd"
TIMEOUT_SECONDS = 240


class KubernetesNode:
    """Runs kubectl against the node in `directory`, in the namespaces of process `holder`."""

    def __init__(self, directory, holder):
        self.directory = directory
        self.command = [*build_nsenter_prefix(holder), PROGRAMS / "kubectl"]
        self.command += ["--kubeconfig", directory / "kubeconfig.yaml", "--namespace", "howdah"]
        self.command += ["--cache-dir", directory / "cache"]

    def run_kubectl(self, *args, **options):
        return run_command(*self.command, *args, **options)

    def add_volumes(self, count):
        for name in (f"volume-{number}" for number in range(count)):
            run_command("install", "--directory", "--owner", 1000, self.directory / name)
            spec = {"capacity": {"storage": "100Gi"}, "accessModes": ["ReadWriteOnce"]}
            spec["hostPath"] = {"path": str(self.directory / name)}
            volume = {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": name}}
            self.run_kubectl("create", "--filename", "-", input=json.dumps(volume | {"spec": spec}))

    def wait_for_pods(self, count):
        """Wait until `count` pods pass their readiness probes."""
        column = "--output=jsonpath={.items[*].status.containerStatuses[*].ready}"
        wait_until(
            lambda: self.run_kubectl("get", "pods", column).count("true") == count, TIMEOUT_SECONDS
        )


@contextmanager
def start_node(source, wheel, directory):
    """Yield a node that has our image."""
    tools = (shutil.which(name, path=f"{PROGRAMS}:/usr/lib/cni") for name in ("kubelet", "bridge"))
    if os.geteuid() or not all(tools) or not shutil.which("containerd"):
        pytest.skip("Starting Kubernetes takes root and .ci/install-tools")
    shutil.copytree(Path(__file__).with_name("kubernetes_node"), directory)
    _build_images(make_context(source, wheel, directory / "context"), directory / "images.tar")
    environment = {"PATH": f"{PROGRAMS}:{os.environ['PATH']}", "KUBECONFIG": "kubeconfig.yaml"}
    environment["HOME"] = str(directory)
    with create_namespaces("sh", "-e", "start.sh", cwd=directory, env=environment) as holder:
        started = directory / "kubelet.log"
        wait_until(lambda: holder.poll() is not None or started.exists(), TIMEOUT_SECONDS)
        (directory / "images.tar").unlink()  # It is large, and pytest keeps old directories.
        assert holder.poll() is None
        node = KubernetesNode(directory, holder)
        try:
            yield node
        finally:
            print(node.run_kubectl("get", "pods,events"))  # Shown if the test failed.
            node.run_kubectl("delete", "statefulsets,pods", "--all")  # Or their cgroups would stay.


def _build_images(context, archive):
    with find_engine() as engine:
        build_options = [
            "--file",
            context / "deploy/Dockerfile",
            "--build-arg",
            f"BASE={engine.base}",
        ]
        engine.run_docker("build", *build_options, "--tag", "howdah", context)
        engine.run_docker("build", "--tag", "pause", "-", input=PAUSE_IMAGE)
        engine.import_etcd_image(ETCD_IMAGE)
        engine.run_docker("save", "--output", archive, "howdah", "pause", ETCD_IMAGE)
