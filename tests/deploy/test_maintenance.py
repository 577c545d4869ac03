"""The supervisor's calls reach a NameNode that has another protocol version."""

import pytest

import howdah
from howdah.common.errors import HowdahError
from howdah.common.rpc import channel as rpc
from howdah.deploy.maintenance import is_idle
from support.clusters.local import LocalCluster


def test_is_idle_ignores_protocol_version(tmp_path, monkeypatch):
    with LocalCluster(tmp_path / "home") as cluster:
        cluster.run("howdah", "start")
        monkeypatch.setenv("HOWDAH_HOME", str(cluster.home))
        monkeypatch.delenv("HADOOP_CONF_DIR", raising=False)
        options = dict(rpc.CHANNEL_OPTIONS) | {"grpc.primary_user_agent": "howdah/99"}
        monkeypatch.setattr(rpc, "CHANNEL_OPTIONS", list(options.items()))
        with howdah.connect() as connection, pytest.raises(HowdahError, match="protocol 99"):
            connection.files.stat("/")
        assert is_idle()
