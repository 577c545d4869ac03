"""The settings with which a master reaches etcd, and the place of its keys there."""

import hashlib
import ipaddress
import os
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from ...cluster import credentials
from ...conf import keys
from ...conf.properties import Properties
from ...errors import HowdahError, UsageError, format_error

DEFAULT_ETCD_PORT = 2379


class Endpoint(NamedTuple):
    target: str  # HOST:PORT
    uses_tls: bool


class TlsFiles(NamedTuple):
    """The PEM content of etcd's certificate authority, and of the client's key and certificate."""

    authority: bytes
    key: bytes
    certificate: bytes


class ReplicationConfig(NamedTuple):
    master_id: str  # Tells the two masters of a role apart.
    key_prefix: bytes
    endpoints: list[Endpoint]
    tls: TlsFiles | None = None
    lease_seconds: int = 2
    checkpoint_bytes: int = 32 << 20  # The least that the log grows between two checkpoints.
    force_seed: bool = False  # Start a new log without comparing with the other master.


def load_config(properties: Properties, role: str, master_id: str) -> ReplicationConfig | None:
    """Return the settings of the master `master_id` of `role`, or None if failover is off."""
    endpoints = parse_endpoints(properties.get_trimmed(keys.ETCD_ENDPOINTS))
    if not endpoints:
        return None
    credentials_file = credentials.find_credentials_file(properties)
    if credentials_file is None:
        raise UsageError(f"{keys.ETCD_ENDPOINTS} needs a cluster that `howdah init` has set up.")
    # Several clusters may share one etcd.
    secret = b"".join(credentials.read_credentials(credentials_file).split())
    cluster_key = hashlib.sha256(b"etcd prefix" + secret).hexdigest()[:16]
    uses_tls = any(endpoint.uses_tls for endpoint in endpoints)
    return ReplicationConfig(
        master_id,
        f"/howdah/{cluster_key}/{role}/".encode(),
        endpoints,
        _read_tls_files(properties) if uses_tls else None,
        properties.get_int(keys.FAILOVER_LEASE_SECONDS),
        properties.get_int(keys.FAILOVER_CHECKPOINT_BYTES),
        properties.get_bool(keys.FAILOVER_FORCE_SEED),
    )


def parse_endpoints(text: str) -> list[Endpoint]:
    """Parse a comma-separated list of etcd URLs."""
    return [_parse_endpoint(url.strip()) for url in text.split(",") if url.strip()]


def _parse_endpoint(url: str) -> Endpoint:
    try:
        parts = urlsplit(url)
        host, port = parts.hostname, parts.port or DEFAULT_ETCD_PORT
    except ValueError:
        host = None
    if not host or parts.scheme not in ("http", "https") or parts.path.strip("/") or parts.username:
        raise UsageError(f"{url!r} is not an etcd URL. Write https://HOST:PORT.")
    if parts.scheme == "http" and not _is_loopback(host):
        raise UsageError(
            f"{url} is neither encrypted nor on loopback, and whoever can write to etcd can run "
            "jobs on this cluster. Use https:// with a client certificate."
        )
    return Endpoint(
        f"[{host}]:{port}" if ":" in host else f"{host}:{port}", parts.scheme == "https"
    )


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _read_tls_files(properties: Properties) -> TlsFiles:
    contents = []
    for name in (keys.ETCD_CA_FILE, keys.ETCD_KEY_FILE, keys.ETCD_CERTIFICATE_FILE):
        path = Path(os.environ.get("HADOOP_CONF_DIR", ""), properties.get_trimmed(name))
        try:
            contents.append(path.read_bytes())
        except OSError as error:
            raise HowdahError(
                f"Cannot read {format_error(error)}. An https:// etcd needs that file, or another "
                f"one named by {name}."
            ) from None
    return TlsFiles(*contents)
