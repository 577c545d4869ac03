import pytest

from support.clusters.administered import AdministeredCluster


@pytest.fixture
def storage(tmp_path, monkeypatch):
    """Yield a private cluster that is not started, and that the test may break."""
    monkeypatch.setenv("HOWDAH_HOME", str(tmp_path / "home"))
    with AdministeredCluster(tmp_path / "home") as cluster:
        yield cluster


@pytest.fixture(scope="module")
def shared_storage(tmp_path_factory):
    """Yield a running cluster of three DataNodes, which tests must leave healthy."""
    with AdministeredCluster(tmp_path_factory.mktemp("storage") / "home") as cluster:
        yield cluster.start_with(3, settings=())
