"""Choosing a daemon's data directory, name and network addresses."""

import argparse
import ipaddress
import itertools
import logging
import os
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from ..common.cluster import home, lock_file
from ..common.cluster.discovery import Cluster, get_hostname, split_address
from ..common.conf import keys
from ..common.conf.properties import Properties
from ..common.errors import HowdahError, UsageError
from ..common.storage import atomic_files

WORKER_PORTS = {"datanode": 9866, "tasktracker": 13562}
WILDCARD_HOSTS = ("[::]", "0.0.0.0")
RESOLVE_RETRY_SECONDS = 0.5

log = logging.getLogger(__name__)


def lock_daemon_directory(options: argparse.Namespace, cluster: Cluster) -> tuple[str, Path, int]:
    """Lock the data directory that `options` select, or the first unlocked one in `--pool`.

    Return the daemon's name, the directory, and the descriptor that holds the lock.
    """
    role, name = options.role, options.name
    directory = options.dir or home.get_home_directory() / "daemons" / role
    if cluster.is_local:
        name = name or (f"{role}-1" if role in WORKER_PORTS else role)
        directory = options.dir or home.get_home_directory() / name
        _join_local_cluster(options, name)
    pool_directories = (options.pool / f"{role}-{number}" for number in itertools.count(1))
    for candidate in pool_directories if options.pool else [directory]:
        atomic_files.make_directory(candidate := candidate.absolute())
        if (lock := lock_file.acquire_lock(candidate)) is not None:
            return name or _load_or_create_name(role, candidate), candidate, lock
    raise HowdahError(
        f"Another daemon is running in {directory}. Stop it, or give this one its own --dir."
    )


def _join_local_cluster(options: argparse.Namespace, name: str) -> None:
    """Check that daemon `name` can run in the local cluster, and clear the stop marker."""
    if options.listen or options.advertise or options.pool:
        raise UsageError(
            "--listen, --advertise and --pool are for a cluster of machines. Set HADOOP_CONF_DIR "
            "to the directory that `howdah init` made."
        )
    # With another --dir, this process would take over the running daemon's socket.
    if lock_file.read_daemon_info(home.get_home_directory() / name):
        raise HowdahError(f"The local cluster's {name} is already running. See `howdah status`.")
    home.create_directories()
    home.get_stop_marker_path().unlink(missing_ok=True)


def _load_or_create_name(role: str, directory: Path) -> str:
    """Return the daemon's name. A worker's is generated once and stored in `directory`."""
    if role not in WORKER_PORTS:
        return role
    path = directory / "daemon.name"
    if not path.exists():  # A container's host name changes, and the daemon's name must not.
        host = get_hostname().partition(".")[0]
        atomic_files.write_file_atomically(path, f"{role}-{host}-{os.urandom(3).hex()}\n".encode())
    return path.read_text().strip()


def choose_addresses(
    options: argparse.Namespace, name: str, cluster: Cluster, stopping: threading.Event
) -> tuple[str, str]:
    """Return the address that daemon `name` binds, and the address that it advertises.

    A worker may have to wait for a route to the NameNode. Setting `stopping` ends that wait.
    """
    if options.role == "web":
        return "", ""  # The gateway has several ports, which properties configure.
    if cluster.is_local:
        return home.get_socket_address(name), home.get_socket_address(name)
    if options.role not in WORKER_PORTS:
        masters = cluster.namenodes if options.role == "namenode" else cluster.jobtrackers
        address = identify_master(masters, options.advertise or options.listen)
        host, port = split_address(options.listen or "[::]", split_address(address, 0)[1])
        return f"{host}:{port}", address
    host, port = split_address(options.listen or "[::]", WORKER_PORTS[options.role])
    advertised = options.advertise or host
    if advertised in WILDCARD_HOSTS:
        advertised = _find_own_address(cluster, stopping)
    return f"{host}:{port}", "{}:{}".format(*split_address(advertised, port))


def check_failover_settings(role: str, cluster: Cluster, properties: Properties) -> None:
    """Raise if `role` has two masters but no etcd. Both would be active, with different data."""
    masters = {"namenode": cluster.namenodes, "jobtracker": cluster.jobtrackers}.get(role, ())
    if len(masters) > 1 and not properties.get_trimmed(keys.ETCD_ENDPOINTS):
        raise UsageError(
            f"Two masters ({', '.join(masters)}) need etcd to elect the active one, but "
            f"{keys.ETCD_ENDPOINTS} is not set. Run `howdah init` with --etcd URL1,URL2,URL3."
        )


def identify_master(masters: tuple[str, ...], own_address: str | None) -> str:
    """Return the address in `masters` that is this process's.

    `own_address` is the HOST[:PORT] of --advertise or --listen. If it does not decide, this
    machine's name does, and then the addresses of its interfaces.
    """
    if len(masters) == 1:
        return masters[0]
    own_host, own_port = split_address(own_address or WILDCARD_HOSTS[0], 0)
    hosts = {address: split_address(address, 0)[0].lower() for address in masters}
    candidates = [address for address in masters if split_address(address, 0)[1] == own_port]
    predicates: list[Callable[[str], bool]] = [_is_own_hostname, _is_own_interface]
    if own_host not in WILDCARD_HOSTS:
        predicates[:0] = [
            lambda host: host == own_host.lower(),
            lambda host: bool(_resolve_host(host) & _resolve_host(own_host)),
        ]
    elif len(candidates) == 1:
        return candidates[0]
    for predicate in predicates:
        matches = [address for address in candidates or masters if predicate(hosts[address])]
        if len(matches) == 1:
            return matches[0]
    raise UsageError(
        f"Cannot tell whether this master ({own_address or get_hostname()}) is {masters[0]} or "
        f"{masters[1]}. Pass one of them to --listen, or to --advertise if it cannot be bound here."
    )


def _is_own_hostname(host: str) -> bool:
    """Return whether `host` is this machine's name. One of the two may lack its domain."""
    own_name = get_hostname().lower()
    return own_name in (host, host.partition(".")[0]) or host == own_name.partition(".")[0]


def _is_own_interface(host: str) -> bool:
    """Return whether `host` resolves to an address that this machine can bind."""
    for family, address in _resolve_host(host):
        with suppress(OSError), socket.socket(family, socket.SOCK_DGRAM) as probe:
            probe.bind((address, 0))
            return True
    return False


def _resolve_host(host: str) -> set[tuple[int, str]]:
    """Return the family and IP address of each record of `host`. An unknown host has none."""
    try:
        records = socket.getaddrinfo(host.strip("[]"), None, type=socket.SOCK_DGRAM)
    except (OSError, UnicodeError):
        return set()
    return {(family, str(target[0])) for family, _, _, _, target in records}


def _find_own_address(cluster: Cluster, stopping: threading.Event) -> str:
    """Return this machine's address on the route to a NameNode, once there is a route."""
    masters = [split_address(address, 0) for address in cluster.namenodes]
    for attempt, (master, port) in enumerate(itertools.cycle(masters)):
        try:
            address_family, socket_type, _, _, target = socket.getaddrinfo(
                master.strip("[]"), port, type=socket.SOCK_DGRAM
            )[0]
            with socket.socket(address_family, socket_type) as probe:
                probe.connect(target)  # Picks a route, and sends nothing.
                own_address = ipaddress.ip_address(probe.getsockname()[0])
        except OSError as error:
            if attempt < len(masters):
                log.warning("Waiting for a route to %s: %s", master, error.strerror)
            if stopping.wait(RESOLVE_RETRY_SECONDS):
                break
        else:
            if own_address.is_loopback:
                break  # This is the master's machine, so others know it by the master's name.
            return f"[{own_address}]" if own_address.version == 6 else str(own_address)
    return master
