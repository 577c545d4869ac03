import contextlib
import uuid

import pytest

from howdah.client.connection import Connection
from howdah.common.conf.properties import Properties
from support.clusters.local import wait_until
from support.fixtures.controlled_job import ControlledJob, list_live_workers


@pytest.fixture
def connect(monkeypatch):
    """Reach a test cluster from this process, without ever starting its daemons."""
    with contextlib.ExitStack() as stack:

        def open_connection(cluster):
            monkeypatch.setenv("HOWDAH_HOME", str(cluster.home))
            return stack.enter_context(Connection(Properties(), auto_start=False))

        yield open_connection


@pytest.fixture
def create_controlled_job(private_cluster, connect, tmp_path):
    """Start a cluster of the test's own, and return a job for it that has not started."""
    with contextlib.ExitStack() as stack:

        def create_controlled_job(workers=1, slots=2, **job_options):
            private_cluster.run("howdah", "start", "--workers", workers, "--slots", slots)
            connection = connect(private_cluster)
            wait_until(lambda: len(list_live_workers(connection)) == workers)
            job = ControlledJob(
                private_cluster, connection, tmp_path / uuid.uuid4().hex, **job_options
            )
            return stack.enter_context(contextlib.closing(job))

        yield create_controlled_job
