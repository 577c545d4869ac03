"""The `etcd` directory that `howdah init` writes: certificates, and a start script per member."""

import ipaddress
import itertools
from pathlib import Path
from typing import NamedTuple

from ....common.cluster.discovery import split_address
from ....common.conf import keys
from ....common.errors import HowdahError, UsageError
from ....common.storage import atomic_files
from ....common.storage.replication.config import parse_endpoints
from . import certificates
from .certificates import KeyPair

AUTHORITY_KEY_FILE = "etcd/ca-key.pem"
QUOTA_BYTES = 8 << 30  # The most that etcd recommends.
START_SCRIPT = """\
#!/bin/sh
# Runs the etcd member on {host} in the foreground. `howdah init` rewrites this file.
set -eu
data_directory=${{1:?Usage: sh $0 DATA_DIRECTORY [ETCD_OPTION...]}}
shift
tls_directory=$(dirname "$0")
exec etcd --name {name} --data-dir "$data_directory" --quota-backend-bytes {quota_bytes} \\
  --listen-client-urls 'https://{bind_host}:{client_port}' \\
  --advertise-client-urls 'https://{host}:{client_port}' \\
  --listen-peer-urls 'https://{bind_host}:{peer_port}' \\
  --initial-advertise-peer-urls 'https://{host}:{peer_port}' \\
  --initial-cluster '{initial_cluster}' \\
  --client-cert-auth --trusted-ca-file "$tls_directory/ca.pem" \\
  --cert-file "$tls_directory/{name}.pem" --key-file "$tls_directory/{name}-key.pem" \\
  --peer-client-cert-auth --peer-trusted-ca-file "$tls_directory/ca.pem" \\
  --peer-cert-file "$tls_directory/{name}.pem" --peer-key-file "$tls_directory/{name}-key.pem" \\
  "$@"
"""


class Member(NamedTuple):
    """One member of etcd. Its files are `name` with .pem, -key.pem and .sh."""

    name: str
    host: str
    client_port: int
    peer_port: int


def plan_members(urls: str) -> list[Member]:
    """Validate the etcd `urls`, and return their members. Plain HTTP needs no files, so none."""
    endpoints = parse_endpoints(urls)
    if not endpoints or len({endpoint.uses_tls for endpoint in endpoints}) > 1:
        raise UsageError(f"--etcd takes URLs that are all https:// or all http://, not {urls!r}.")
    addresses = [split_address(endpoint.target, 0) for endpoint in endpoints]
    if len(used_addresses := set(addresses)) < len(addresses):
        raise UsageError(f"--etcd lists a member twice in {urls!r}. List each once.")
    members = []
    for number, (host, port) in enumerate(addresses, 1):
        peer_port = next(p for p in itertools.count(port + 1) if (host, p) not in used_addresses)
        used_addresses.add((host, peer_port))
        members.append(Member(f"member-{number}", host, port, peer_port))
    return members if endpoints[0].uses_tls else []


def write_etcd_files(directory: Path, members: list[Member]) -> bool:
    """Write the files of `members` and of the masters under the configuration `directory`.

    A running etcd may depend on the existing certificates, so only a member whose host changed
    gets a new one. Return False, and write nothing, if the authority is there without its key.
    """
    authority_paths = directory / keys.DEFAULTS[keys.ETCD_CA_FILE], directory / AUTHORITY_KEY_FILE
    if is_new := not authority_paths[0].exists():
        atomic_files.make_directory(authority_paths[0].parent)
        _write_pair(certificates.generate_authority(), *authority_paths)
    elif not authority_paths[1].exists():
        return False
    authority = KeyPair(*(path.read_bytes() for path in authority_paths))
    client_paths = [
        directory / keys.DEFAULTS[name] for name in (keys.ETCD_CERTIFICATE_FILE, keys.ETCD_KEY_FILE)
    ]
    try:
        if is_new or not all(path.exists() for path in client_paths):
            _write_pair(certificates.issue_client_certificate(authority), *client_paths)
        for member in members:
            paths = [directory / f"etcd/{member.name}{suffix}.pem" for suffix in ("", "-key")]
            is_reusable = not is_new and all(path.exists() for path in paths)
            if not (
                is_reusable and certificates.is_issued_for_host(paths[0].read_bytes(), member.host)
            ):
                _write_pair(certificates.issue_member_certificate(authority, member.host), *paths)
            script = _format_start_script(member, members).encode()
            atomic_files.write_file_atomically(directory / f"etcd/{member.name}.sh", script)
    except (ValueError, TypeError) as error:  # TypeError: the key is encrypted.
        raise HowdahError(
            f"Cannot use a certificate or key in {directory / 'etcd'}: {error}. Copy that "
            "directory again from a machine of the cluster."
        ) from None
    return True


def _write_pair(pair: KeyPair, certificate_path: Path, key_path: Path) -> None:
    """Write the key first, so that an interrupted run leaves no certificate without it."""
    certificate_path.unlink(missing_ok=True)
    atomic_files.write_file_atomically(key_path, pair.key)
    atomic_files.write_file_atomically(certificate_path, pair.certificate)


def _format_start_script(member: Member, members: list[Member]) -> str:
    try:
        ipaddress.ip_address((bind_host := member.host).strip("[]"))
    except ValueError:  # etcd binds no name but localhost.
        bind_host = member.host if member.host == "localhost" else "0.0.0.0"
    return START_SCRIPT.format(
        **member._asdict(),
        bind_host=bind_host,
        quota_bytes=QUOTA_BYTES,
        initial_cluster=",".join(f"{m.name}=https://{m.host}:{m.peer_port}" for m in members),
    )
