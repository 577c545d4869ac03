import pytest

from support.clusters.storage import StorageCluster


@pytest.fixture(scope="session")
def shared_storage(tmp_path_factory):
    with StorageCluster(tmp_path_factory.mktemp("storage") / "home") as shared:
        yield shared.start_all(2)


@pytest.fixture
def storage(shared_storage, monkeypatch):
    monkeypatch.setenv("HOWDAH_HOME", str(shared_storage.home))
    return shared_storage


@pytest.fixture(params=["local", "remote"])
def files(storage, request):
    """A client with 1 MiB blocks, which uses short-circuit I/O or the network."""
    return storage.create_client(local=request.param == "local")
