"""Cluster discovery: which cluster a process uses, and the addresses of its masters."""

import os
import re
import socket
from pathlib import Path
from typing import Literal, NamedTuple

from ..conf import keys
from ..conf.properties import Properties
from ..errors import UsageError
from . import credentials, home

NAMENODE_PORT, JOBTRACKER_PORT = 8020, 8021
DEFAULT_WEB_URL = "http://127.0.0.1:50030"
LOCAL_HOST_NAMES = ("localhost", "127.0.0.1", "0.0.0.0", "[::1]")
MAX_MASTERS = 2  # Of each role.

MasterRole = Literal["NameNode", "JobTracker"]
MASTER_ROLES: tuple[MasterRole, ...] = ("NameNode", "JobTracker")


class Cluster(NamedTuple):
    """The addresses and credentials of a cluster, and the web keys derived from them."""

    namenodes: tuple[str, ...]  # One gRPC target, or two with failover.
    jobtrackers: tuple[str, ...]
    uri: str  # hdfs://HOST:PORT or hdfs://NAMESERVICE, as messages and tasks see it.
    credentials: Path | None = None  # None on the local cluster, whose sockets are private.
    published_web_url: str | None = None
    has_failover: bool = False
    namenode_ids: tuple[str, ...] = ("nn1",)
    aliases: tuple[str, ...] = ()  # Former authorities of `uri`, which stored URIs may have.

    def get_masters(self, role: MasterRole) -> dict[str, str]:
        """Return the address of each master of `role`, by its service id."""
        if role == "NameNode":
            return dict(zip(self.namenode_ids, self.namenodes, strict=True))
        return {f"jt{number}": address for number, address in enumerate(self.jobtrackers, 1)}

    @property
    def is_local(self) -> bool:
        return self.credentials is None

    @property
    def web_url(self) -> str:
        bound_url = home.read_web_urls().get("jobs") if self.is_local else None
        return (self.published_web_url or bound_url or DEFAULT_WEB_URL).rstrip("/")

    @property
    def token(self) -> str:
        """The secret that authorizes WebHDFS and every page."""
        secret = (
            credentials.read_credentials(self.credentials)
            if self.credentials
            else home.read_secret()
        )
        return _derive_key(b"".join(secret.split()), "token")  # Line endings may differ.

    @property
    def pages_key(self) -> str:
        """The key that authorizes every page but not WebHDFS. Browsers never hold the token."""
        return _derive_key(self.token.encode(), "browser")

    @property
    def metrics_key(self) -> str:
        """The key that authorizes /metrics and nothing else."""
        # Prometheus servers configured for 0.1.0 hold the key with this label.
        return _derive_key(self.token.encode(), "pages")

    def get_job_key(self, job_id: str) -> str:
        """Return the key that authorizes only the pages of `job_id`."""
        return _derive_key(self.token.encode(), f"job {job_id}")

    def get_job_url(self, job_id: str) -> str:
        return f"{self.web_url}/jobdetails.jsp?jobid={job_id}&key={self.get_job_key(job_id)}"


def find_cluster(properties: Properties) -> Cluster:
    """Return the cluster that `properties` configure, or else this user's local cluster."""
    directory = os.environ.get("HADOOP_CONF_DIR")
    if directory and not (os.path.isdir(directory) and os.access(directory, os.X_OK)):
        raise UsageError(  # Otherwise a typo would silently select the local cluster.
            f"HADOOP_CONF_DIR names {directory}, which is not a readable directory. Correct "
            "it, or unset it to use a local cluster."
        )
    web_url = properties.get_trimmed(keys.WEB_URL) or None
    # `-fs file:///` changes what a bare path means, not the cluster.
    authority = get_default_authority(properties) or get_default_authority(
        Properties.from_site_files()
    )
    host, _ = split_address(authority or "localhost", NAMENODE_PORT)
    credentials_file = credentials.find_credentials_file(properties)
    if credentials_file is None:
        if host in LOCAL_HOST_NAMES:
            return get_local_cluster(web_url)
        raise UsageError(
            f"No credentials for the cluster at {authority}, which fs.defaultFS names. Set "
            "HADOOP_CONF_DIR to a copy of the directory that `howdah init` made for that cluster, "
            "or unset it to use a local cluster."
        )
    cluster = build_cluster(properties, authority or "localhost", credentials_file)
    if cluster.has_failover and len(cluster.jobtrackers) == 1:  # `-jt` may name one of a pair.
        site_value = Properties.from_site_files().get_trimmed(keys.JOBTRACKER_ADDRESS)
        site_pair = parse_masters(site_value, JOBTRACKER_PORT) if "," in site_value else ()
        if cluster.jobtrackers[0] in site_pair:
            return cluster._replace(jobtrackers=site_pair)
    return cluster


def build_cluster(properties: Properties, authority: str, credentials_file: Path) -> Cluster:
    """Return the cluster at `authority`: a nameservice in `properties`, or a NameNode's address."""
    aliases = split_list(properties.get_trimmed(keys.NAMENODE_ALIASES))
    nameservice, namenodes = _find_namenodes(properties, authority, aliases)
    jobtrackers = properties.get_trimmed(keys.JOBTRACKER_ADDRESS)
    if jobtrackers in ("", "local"):
        jobtracker_addresses = get_default_jobtrackers(tuple(namenodes.values()))
    else:
        jobtracker_addresses = parse_masters(jobtrackers, JOBTRACKER_PORT)
    has_etcd = bool(properties.get_trimmed(keys.ETCD_ENDPOINTS))
    has_standby = len(namenodes) > 1 or len(jobtracker_addresses) > 1
    return Cluster(
        tuple(namenodes.values()),
        jobtracker_addresses,
        f"hdfs://{nameservice or namenodes['nn1']}",
        credentials_file,
        properties.get_trimmed(keys.WEB_URL) or None,
        has_standby or has_etcd,
        tuple(namenodes),
        tuple(aliases),
    )


def find_configured_cluster() -> Cluster:
    """Return the cluster that the site files in $HADOOP_CONF_DIR configure."""
    return find_cluster(Properties.from_site_files())


def get_local_cluster(web_url: str | None = None) -> Cluster:
    masters = (home.get_socket_address("namenode"),), (home.get_socket_address("jobtracker"),)
    return Cluster(*masters, f"hdfs://localhost:{NAMENODE_PORT}", published_web_url=web_url)


def split_address(text: str, default_port: int) -> tuple[str, int]:
    """Parse `text` as HOST or HOST:PORT, and return the host and the port or `default_port`."""
    match = re.fullmatch(r"([A-Za-z0-9_.-]+|\[[0-9A-Fa-f:.]+\])(?::([0-9]{1,5}))?", text)
    if not match or int(match[2] or 0) > 65535:
        raise UsageError(f"{text!r} is not an address. Write HOST or HOST:PORT.")
    return match[1], int(match[2] or default_port)


def split_list(text: str) -> list[str]:
    """Return the non-empty items of the comma-separated `text`, without surrounding whitespace."""
    return [item.strip() for item in text.split(",") if item.strip()]


def parse_masters(text: str, default_port: int) -> tuple[str, ...]:
    """Parse one or two comma-separated HOST[:PORT] in `text`, and return each as HOST:PORT."""
    addresses = [_add_port(item, default_port) for item in split_list(text) or [text]]
    if len(addresses) > MAX_MASTERS:
        raise UsageError(
            f"{text!r} lists {len(addresses)} masters. List one, or two for an active master and "
            "its standby."
        )
    if len({address.lower() for address in addresses}) < len(addresses):
        raise UsageError(f"{text!r} lists {addresses[0]} twice. Use two hosts, or two ports.")
    return tuple(addresses)


def get_default_jobtrackers(namenodes: tuple[str, ...]) -> tuple[str, ...]:
    """Return the JobTracker's default address on each distinct host of `namenodes`."""
    hosts = dict.fromkeys(split_address(address, 0)[0] for address in namenodes)
    return tuple(f"{host}:{JOBTRACKER_PORT}" for host in hosts)


def get_hostname() -> str:
    """Return the name under which daemons and clients recognise a shared machine."""
    return socket.gethostname()


def is_inside_task() -> bool:
    return "mapreduce_task_attempt_id" in os.environ


def get_default_authority(properties: Properties) -> str:
    """Return the authority of fs.defaultFS, or "" if it is not an hdfs:// URI."""
    default = properties.get_trimmed(keys.DEFAULT_FS)
    return default.split("/")[2] if default.startswith("hdfs://") else ""


def _add_port(address: str, default_port: int) -> str:
    return "{}:{}".format(*split_address(address, default_port))


def _find_namenodes(
    properties: Properties, authority: str, aliases: list[str]
) -> tuple[str, dict[str, str]]:
    """Return the nameservice of `authority`, or "" if it has none, and its NameNodes by id.

    The address of either NameNode selects both, and one of `aliases` selects the site's cluster.
    """
    nameservices = split_list(properties.get_trimmed(keys.NAMESERVICES))
    if authority in nameservices:
        return authority, _read_nameservice(properties, authority)
    address = _add_port(authority, NAMENODE_PORT)
    for nameservice in nameservices:
        namenodes = _read_nameservice(properties, nameservice)
        if address.lower() in map(str.lower, namenodes.values()):
            return nameservice, namenodes
    if address.lower() in (_add_port(alias, NAMENODE_PORT).lower() for alias in aliases):
        site_authority = get_default_authority(Properties.from_site_files())
        return _find_namenodes(properties, site_authority or authority, [])
    return "", {"nn1": address}


def _read_nameservice(properties: Properties, nameservice: str) -> dict[str, str]:
    """Return the address of each NameNode of `nameservice`, by its id."""
    address_key = keys.NAMENODE_ADDRESS_PREFIX + nameservice
    ids_key = keys.NAMENODE_IDS_PREFIX + nameservice
    ids = split_list(properties.get_trimmed(ids_key))
    address_keys = {name: f"{address_key}.{name}" for name in ids} or {"nn1": address_key}
    for key in address_keys.values():
        if not properties.get_trimmed(key) or "," in properties[key]:
            raise UsageError(
                f"{keys.NAMESERVICES} lists {nameservice}, but {key if ids else ids_key} does not "
                f"name a NameNode. Set {ids_key}=nn1,nn2, and {address_key}.ID=HOST:PORT for each."
            )
    addresses = ",".join(map(properties.get_trimmed, address_keys.values()))
    return dict(zip(address_keys, parse_masters(addresses, NAMENODE_PORT), strict=True))


def _derive_key(secret: bytes, purpose: str) -> str:
    import hmac  # File commands need no key.

    return hmac.digest(secret, purpose.encode(errors="replace"), "sha256")[:16].hex()
