"""`howdah init` with failover, and how commands and masters read what it writes."""

import pytest

from howdah.client.cli.hdfs import getconf, haadmin
from howdah.client.cli.howdah import main as howdah_command
from howdah.client.connection import Connection
from howdah.common.cluster.discovery import find_cluster, find_configured_cluster
from howdah.common.conf.properties import Properties
from howdah.common.errors import HowdahError, UsageError
from howdah.deploy import addressing

ETCD = "https://e1.test:2379,https://e2.test,https://[::1]:3000"
FAILOVER = ("--namenode", "a.test,b.test:9000", "--etcd", ETCD)
NAMENODES = ("a.test:8020", "b.test:9000")


@pytest.fixture(autouse=True)
def directory(tmp_path, monkeypatch):
    monkeypatch.setenv("HADOOP_CONF_DIR", str(tmp_path))
    return tmp_path


@pytest.fixture
def run_init(directory):
    return lambda *args: howdah_command._dispatch_command(["init", str(directory), *args])


def read_files(directory, pattern):
    return {path.name: path.read_bytes() for path in directory.rglob(pattern)}


def test_init_writes_nameservice_and_etcd_files(run_init, directory, capsys):
    run_init(*FAILOVER)
    assert 'etcd/member-2.sh" DATA_DIRECTORY   on e2.test' in capsys.readouterr().out
    cluster = find_configured_cluster()
    assert (cluster.uri, cluster.namenodes) == ("hdfs://howdah", NAMENODES)
    assert cluster.jobtrackers == ("a.test:8021", "b.test:8021")
    assert all(path.stat().st_mode & 0o077 == 0 for path in directory.rglob("*.pem"))
    for query, expected in {
        "-namenodes": "a.test b.test\n",
        "-nnRpcAddresses": "a.test:8020\nb.test:9000\n",
        "-confKey fs.defaultFS": "hdfs://howdah\n",
        "-confKey dfs.nameservices": "howdah\n",
        "-confKey dfs.ha.namenodes.howdah": "nn1,nn2\n",
        "-confKey dfs.namenode.rpc-address.howdah.nn2": "b.test:9000\n",
    }.items():
        assert (getconf.main(query.split()), capsys.readouterr().out) == (0, expected)


def test_reruns_keep_credentials_settings_and_uris(run_init, directory):
    run_init("--namenode", "a.test", "-D", "dfs.replication=2")
    credentials = (directory / "credentials.pem").read_bytes()
    uris = ["hdfs://a.test:8020/x", "hdfs://prod/x", "hdfs://b.test:9000/x"]
    run_init(*FAILOVER, "--nameservice", "prod")
    files = read_files(directory, "*.*")
    run_init(*FAILOVER)
    assert read_files(directory, "*.*") == files
    assert {Connection().resolve_uri(uri) for uri in uris} == {("hdfs", "/x")}

    run_init("--namenode", "b.test:9000")
    cluster = find_configured_cluster()
    assert (cluster.has_failover, cluster.uri) == (False, "hdfs://b.test:9000")
    assert {Connection().resolve_uri(uri) for uri in uris} == {("hdfs", "/x")}
    properties = Properties.from_site_files()
    for former_default in ("hdfs://prod", "hdfs://a.test"):
        properties["fs.defaultFS"] = former_default
        assert find_cluster(properties) == cluster
    assert properties["dfs.replication"] == "2"
    assert (directory / "credentials.pem").read_bytes() == credentials
    with pytest.raises(HowdahError, match="not on this cluster"):
        Connection().resolve_uri("hdfs://other.test/x")


def test_rerun_reissues_only_certificate_of_moved_member(run_init, directory):
    run_init(*FAILOVER)
    before = read_files(directory, "*.pem")
    run_init(*FAILOVER[:-1], ETCD.replace("e2", "e4"))
    changed = {name for name, pem in read_files(directory, "*.pem").items() if pem != before[name]}
    assert changed == {"member-2.pem", "member-2-key.pem"}


def test_init_generates_nothing_for_existing_etcd(run_init, directory):
    run_init(*FAILOVER, "-D", "howdah.etcd.ca.file=/etc/etcd/ca.pem")
    assert not (directory / "etcd").exists()


def test_rerun_must_keep_one_master_of_each_role(run_init):
    run_init(*FAILOVER, "--jobtracker", "c.test,d.test")
    with pytest.raises(UsageError, match=r"JobTracker's data is at c\.test:8021"):
        run_init("--namenode", "a.test")


def test_client_configuration_with_other_addresses_needs_no_etcd(run_init, directory):
    howdah_command._dispatch_command(["init", str(directory / "original"), *FAILOVER])
    credentials = directory / "original/credentials.pem"
    run_init("--namenode", "a.test:1,b.test:2", "--credentials", str(credentials))
    assert find_configured_cluster().namenodes == ("a.test:1", "b.test:2")
    assert not (directory / "etcd").exists()


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ("--namenode a,b", "need etcd"),
        ("--namenode a --jobtracker a,b", "need etcd"),
        ("--namenode a,b,c --etcd https://e", "lists 3 masters"),
        ("--namenode a,A:8020 --etcd https://e", "twice"),
        ("--namenode a:8021", "cannot both listen"),
        ("--namenode a,b --etcd e:2379", "not an etcd URL"),
        ("--namenode a,b --etcd http://e.test", "neither encrypted"),
        ("--namenode a,b --etcd https://e,https://e:2379", "twice"),
        ("--namenode a,b --etcd https://e,http://localhost", "all https"),
        ("--namenode a,b --etcd https://e --nameservice a/b", "--nameservice takes"),
    ],
)
def test_invalid_init_writes_nothing(run_init, directory, args, message):
    with pytest.raises(UsageError, match=message):
        run_init(*args.split())
    assert not any(directory.iterdir())


@pytest.mark.parametrize(
    "override",
    [{"fs.defaultFS": "hdfs://B.test:9000"}, {"mapreduce.jobtracker.address": "b.test"}],
)
def test_address_of_one_master_selects_both(run_init, override):
    run_init(*FAILOVER)
    properties = Properties.from_site_files()
    properties.update(override)
    assert find_cluster(properties) == find_configured_cluster()


def test_hadoop_spelling_configures_clients_but_masters_need_etcd():
    properties = Properties(
        {
            "howdah.credentials": "credentials.pem",
            "fs.defaultFS": "hdfs://prod/",
            "dfs.nameservices": "other, prod",
            "dfs.ha.namenodes.prod": " x ,\n y",
            "dfs.namenode.rpc-address.prod.x": "a.test",
        }
    )
    with pytest.raises(UsageError, match=r"dfs\.namenode\.rpc-address\.prod\.y"):
        find_cluster(properties)
    properties["dfs.namenode.rpc-address.prod.y"] = "b.test:9000"
    cluster = find_cluster(properties)
    assert cluster.get_masters("NameNode") == dict(zip("xy", NAMENODES, strict=True))
    for role in ("namenode", "jobtracker"):
        with pytest.raises(UsageError, match="need etcd"):
            addressing.check_failover_settings(role, cluster, properties)


IDENTITY_CASES = {
    "listen address": (("h:1", "h:2"), "h:2", "other", "h:2"),
    "listen host": (("a:1", "b:1"), "B", "a", "b:1"),
    "listen port": (("a:1", "b:2"), "0.0.0.0:2", "other", "b:2"),
    "resolved listen host": (("a:1", "resolved:1"), "127.0.0.1:1", "other", "resolved:1"),
    "host name": (("a:1", "b:1"), None, "B", "b:1"),
    "short host name": (("a.test:1", "b.test:1"), "[::]:1", "b", "b.test:1"),
    "qualified host name": (("a:1", "b:1"), None, "b.test", "b:1"),
    "interface": (("a:1", "resolved:1"), None, "other", "resolved:1"),
    "other domain": (("a.test:1", "b.test:1"), None, "b.example", None),
    "shared host": (("h:1", "h:2"), None, "h", None),
    "other's port": (("a:1", "b:2"), "a:2", "a", None),
}


@pytest.mark.parametrize(
    ("masters", "listen", "hostname", "expected"), IDENTITY_CASES.values(), ids=IDENTITY_CASES
)
def test_master_identifies_itself(monkeypatch, masters, listen, hostname, expected):
    loopback = addressing._resolve_host("127.0.0.1")
    records = {"resolved": loopback, "127.0.0.1": loopback}
    monkeypatch.setattr(addressing, "_resolve_host", lambda host: records.get(host, set()))
    monkeypatch.setattr(addressing, "get_hostname", lambda: hostname)
    if expected:
        assert addressing.identify_master(masters, listen) == expected
    else:
        with pytest.raises(UsageError, match="--listen"):
            addressing.identify_master(masters, listen)


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ("-getServiceState", "Incorrect number"),
        ("-ns howdah -getServiceState nn3", "Use nn1 or nn2"),
        ("-ns other -getAllServiceState", "-ns takes"),
        ("-failover nn1 nn1", "to itself"),
        ("-transitionToActive nn1", "automatic"),
        ("-getState", "Unknown command"),
    ],
)
def test_haadmin_rejects_invalid_arguments(run_init, capsys, args, message):
    run_init("--namenode", "127.0.0.1:1,127.0.0.1:2", "--etcd", "http://127.0.0.1:3")
    assert haadmin.administer_namenodes(args.split()) == 255
    assert message in capsys.readouterr().err


def test_haadmin_needs_failover(run_init, capsys):
    run_init("--namenode", "127.0.0.1")
    assert haadmin.administer_jobtrackers(["-getAllServiceState"]) == 255
    assert "HA is not enabled" in capsys.readouterr().err
