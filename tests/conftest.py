import os
import signal
import uuid

import pytest
from hypothesis import settings

from howdah.tasktracker.runner import kernel_loader
from support.clusters.local import LocalCluster
from support.fixtures.install import install, source, wheel  # noqa: F401
from support.fixtures.s3 import bucket, minio, moto, moto_bucket  # noqa: F401

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# No test may find a real AWS account: through variables, files or the instance metadata service.
for variable in [name for name in os.environ if name.startswith("AWS_")]:
    del os.environ[variable]
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
os.environ["AWS_CONFIG_FILE"] = os.environ["AWS_SHARED_CREDENTIALS_FILE"] = os.devnull

# Under nohup or `&` these are ignored, and the commands under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.SIG_DFL)
signal.signal(signal.SIGQUIT, signal.SIG_DFL)


@pytest.fixture(scope="session", autouse=True)
def compiled_kernels():
    """Fill the cache once for all clusters, and test compiled code even on small inputs."""
    if compiler := kernel_loader.start_compiler():
        assert compiler.wait() == 0
    kernel_loader.load_cached_kernels()


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    """A cluster with one worker, shared by the tests that inject no faults."""
    with LocalCluster(tmp_path_factory.mktemp("one")) as shared:
        shared.run("howdah", "start")
        yield shared


@pytest.fixture(scope="session")
def three_worker_cluster(tmp_path_factory):
    with LocalCluster(tmp_path_factory.mktemp("three")) as shared:
        shared.run("howdah", "start", "--workers", 3)
        yield shared


@pytest.fixture
def private_cluster(tmp_path):
    """A cluster for one test, not started yet, into which the test may inject faults."""
    with LocalCluster(tmp_path / "home") as private:
        yield private


@pytest.fixture
def remote_path():
    """An unused path on any cluster."""
    return f"/tmp/test-{uuid.uuid4().hex[:12]}"
