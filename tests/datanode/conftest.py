import pytest

from support.clusters.storage import StorageCluster


@pytest.fixture
def storage(tmp_path, monkeypatch):
    """A private storage cluster, not started yet, into which a test may inject faults."""
    monkeypatch.setenv("HOWDAH_HOME", str(tmp_path / "home"))
    with StorageCluster(tmp_path / "home") as private:
        yield private
