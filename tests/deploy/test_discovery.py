"""Which cluster a configuration means."""

import pytest

from howdah.common.cluster.discovery import find_cluster
from howdah.common.conf.properties import Properties
from howdah.common.errors import UsageError

CREDENTIALS = {"howdah.credentials": "/etc/key.pem"}
MASTERS = {
    "default ports": ({"fs.defaultFS": "hdfs://nn"}, ("nn:8020", "nn:8021")),
    "trailing slash": ({"fs.default.name": " hdfs://nn:9000/ "}, ("nn:9000", "nn:8021")),
    "old name": ({"fs.defaultFS": "hdfs://nn", "mapred.job.tracker": "jt:1"}, ("nn:8020", "jt:1")),
    "-jt local": (
        {"fs.defaultFS": "hdfs://nn", "mapred.job.tracker": "local"},
        ("nn:8020", "nn:8021"),
    ),
    "IPv6": ({"fs.defaultFS": "hdfs://[::1]:1"}, ("[::1]:1", "[::1]:8021")),
    "published here": ({"fs.defaultFS": "hdfs://localhost:1"}, ("localhost:1", "localhost:8021")),
}


@pytest.fixture(autouse=True)
def no_configuration(monkeypatch, tmp_path):
    monkeypatch.delenv("HADOOP_CONF_DIR", raising=False)
    monkeypatch.setenv("HOWDAH_HOME", str(tmp_path / "home"))


@pytest.mark.parametrize(("properties", "masters"), MASTERS.values(), ids=MASTERS)
def test_credentials_select_configured_cluster(properties, masters):
    cluster = find_cluster(Properties(properties | CREDENTIALS))
    assert (*cluster.namenodes, *cluster.jobtrackers) == masters


@pytest.mark.parametrize(
    "uri", ["", "file:///", "hdfs:///", "hdfs://localhost:9000", "hdfs://127.0.0.1"]
)
def test_localhost_without_credentials_selects_local_cluster(uri):
    assert find_cluster(Properties({"fs.defaultFS": uri})).is_local


@pytest.mark.parametrize(
    ("properties", "message"),
    [
        ({"fs.defaultFS": "hdfs://nn"}, "No credentials"),
        ({"fs.defaultFS": "hdfs://nn:99999"} | CREDENTIALS, "not an address"),
    ],
)
def test_invalid_configuration_does_not_select_local_cluster(properties, message):
    with pytest.raises(UsageError, match=message):
        find_cluster(Properties(properties))


def test_keys_differ_by_purpose_and_by_cluster(monkeypatch, tmp_path):
    cluster = find_cluster(Properties())
    keys = [
        cluster.token,
        cluster.pages_key,
        cluster.get_job_key("job_1"),
        cluster.get_job_key("job_2"),
    ]
    assert cluster.token == keys[0]
    assert cluster.get_job_url("job_1").endswith(f"/jobdetails.jsp?jobid=job_1&key={keys[2]}")
    monkeypatch.setenv("HOWDAH_HOME", str(tmp_path / "other"))
    assert len({*keys, cluster.token}) == 5
