"""`howdah init`: write the configuration directory with which a machine joins or uses a cluster."""

import re
import shlex
from argparse import Namespace
from pathlib import Path
from xml.etree import ElementTree

from ....common.cluster import credentials, discovery
from ....common.cluster.discovery import Cluster, parse_masters, split_address, split_list
from ....common.conf import keys
from ....common.conf.properties import Properties
from ....common.errors import HowdahError, UsageError
from ....common.storage import atomic_files
from .certificates import generate_credentials
from .etcd_files import Member, plan_members, write_etcd_files

DEFAULT_NAMESERVICE = "howdah"
ADDRESS_KEYS = (
    keys.DEFAULT_FS,
    keys.JOBTRACKER_ADDRESS,
    keys.NAMESERVICES,
    keys.NAMENODE_ALIASES,
    keys.ETCD_ENDPOINTS,
)
ADDRESS_KEY_PREFIXES = (keys.NAMENODE_IDS_PREFIX, keys.NAMENODE_ADDRESS_PREFIX)
INTRODUCTION = """\
Wrote {directory}. Keep it secret: whoever has it can run code on the cluster.
Copy it to each machine and, with `export HADOOP_CONF_DIR={quoted}`, run:"""
TURNED_ON = """\
Failover is now on. Stop the running daemons first. Start the masters that have the data before
their standbys, which copy it."""
TURNED_OFF = """\
Failover is now off. Each master that stays must be the active one: before you stop the running
daemons, check that with `hdfs haadmin` and `mapred haadmin` and the former configuration."""


def write_configuration(options: Namespace) -> int:
    """Write core-site.xml, the credentials and etcd's files to `options.directory`.

    A rerun that involves failover replaces the addresses and keeps the other settings. Any other
    change to an existing core-site.xml needs `options.force`.
    """
    directory = Path(options.directory).absolute()
    site_file = directory / "core-site.xml"
    previous = _read_previous_cluster(site_file, options.force)
    settings = _build_settings(options, previous)
    properties = Properties(settings)  # Rejects a misspelt property name.
    cluster = _build_cluster(properties)
    etcd_urls = properties.get_trimmed(keys.ETCD_ENDPOINTS)
    # With --credentials this may be only for clients, which never call etcd. A master checks too.
    if cluster.has_failover and not (etcd_urls or options.credentials):
        raise UsageError(
            "Two masters need etcd to elect the active one. Add --etcd URL1,URL2,URL3, or name "
            "one host in --namenode and one in --jobtracker."
        )
    members = plan_members(etcd_urls) if etcd_urls or options.etcd is not None else []

    root = ElementTree.Element("configuration")
    involves_failover = previous and (previous.has_failover or cluster.has_failover)
    if previous and (involves_failover or previous.aliases):
        if aliases := _list_aliases(previous, cluster):
            settings.setdefault(keys.NAMENODE_ALIASES, ",".join(aliases))
        if not options.force:
            _check_masters_overlap(previous, cluster)
            root = _read_other_settings(site_file, settings)
    site_xml = _format_site_xml(root, settings)
    may_rewrite = options.force or involves_failover
    if site_file.exists() and site_file.read_bytes() != site_xml and not may_rewrite:
        raise HowdahError(
            f"{site_file} has other settings. Edit it, or pass --force to rewrite it."
        )
    _write_credentials(directory / credentials.FILE_NAME, options.credentials)
    has_own_authority = keys.ETCD_CA_FILE in (name.text for name in root.iter("name"))
    if members and (has_own_authority or not write_etcd_files(directory, members)):
        members = []  # That etcd is not one of ours.
    atomic_files.write_file_atomically(site_file, site_xml)
    _print_next_steps(directory, cluster, members)
    if previous and previous.has_failover != cluster.has_failover:
        print(TURNED_ON if cluster.has_failover else TURNED_OFF)
    return 0


def _build_settings(options: Namespace, previous: Cluster | None) -> dict[str, str]:
    """Return the properties that `options` set. The nameservice of `previous` is the default."""
    namenodes = parse_masters(options.namenode or discovery.get_hostname(), discovery.NAMENODE_PORT)
    jobtrackers = discovery.get_default_jobtrackers(namenodes)
    if options.jobtracker:
        jobtrackers = parse_masters(options.jobtracker, discovery.JOBTRACKER_PORT)
    if shared_addresses := set(namenodes) & set(jobtrackers):
        raise UsageError(
            f"A NameNode and a JobTracker cannot both listen on {min(shared_addresses)}. Choose "
            "another port in --namenode or --jobtracker."
        )
    settings = {
        keys.DEFAULT_FS: f"hdfs://{namenodes[0]}",
        keys.JOBTRACKER_ADDRESS: ",".join(jobtrackers),
        keys.CREDENTIALS: credentials.FILE_NAME,
    }
    if len(namenodes) > 1 or options.nameservice:
        former_name = _get_authority(previous) if previous else ""
        default_name = former_name if former_name and ":" not in former_name else None
        nameservice = options.nameservice or default_name or DEFAULT_NAMESERVICE
        settings |= _build_nameservice(nameservice, namenodes)
    if options.etcd:
        settings[keys.ETCD_ENDPOINTS] = ",".join(split_list(options.etcd))
    for definition in options.definitions:
        name, equals, value = definition.partition("=")
        if not (name and equals):
            raise UsageError(f"-D takes NAME=VALUE, not {definition!r}.")
        settings[name] = value
    return settings


def _build_nameservice(nameservice: str, namenodes: tuple[str, ...]) -> dict[str, str]:
    """Return Hadoop's properties that make hdfs://`nameservice` name `namenodes`."""
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]*", nameservice):
        raise UsageError(f"--nameservice takes letters, digits, - and _, not {nameservice!r}.")
    addresses = {f"nn{number}": address for number, address in enumerate(namenodes, 1)}
    return {
        keys.DEFAULT_FS: f"hdfs://{nameservice}",
        keys.NAMESERVICES: nameservice,
        keys.NAMENODE_IDS_PREFIX + nameservice: ",".join(addresses),
        **{
            f"{keys.NAMENODE_ADDRESS_PREFIX}{nameservice}.{service_id}": address
            for service_id, address in addresses.items()
        },
    }


def _build_cluster(properties: Properties) -> Cluster:
    authority = discovery.get_default_authority(properties) or "localhost"
    return discovery.build_cluster(properties, authority, Path(credentials.FILE_NAME))


def _get_authority(cluster: Cluster) -> str:
    return cluster.uri.removeprefix("hdfs://")


def _read_previous_cluster(site_file: Path, ignore_errors: bool) -> Cluster | None:
    """Return the cluster that `site_file` configures, or None if there is no such file."""
    if not site_file.exists():
        return None
    try:
        properties = Properties()
        properties.load_file(str(site_file))
        return _build_cluster(properties)
    except UsageError:
        if ignore_errors:
            return None
        raise


def _list_aliases(previous: Cluster, cluster: Cluster) -> list[str]:
    """Return the authorities that have named the cluster, but that `cluster` no longer has."""
    former = dict.fromkeys([*previous.aliases, _get_authority(previous), *previous.namenodes])
    return [name for name in former if name not in (_get_authority(cluster), *cluster.namenodes)]


def _check_masters_overlap(previous: Cluster, cluster: Cluster) -> None:
    """Raise unless each role keeps a master of `previous`, which is where its data is."""
    for role in discovery.MASTER_ROLES:
        old, new = (list(each.get_masters(role).values()) for each in (previous, cluster))
        if not set(old) & set(new):
            raise UsageError(
                f"The {role}'s data is at {' and '.join(old)}, but this would leave only "
                f"{' and '.join(new)}. Keep one of the former in --{role.lower()}, or pass --force "
                "to rewrite the configuration."
            )


def _read_other_settings(site_file: Path, settings: dict[str, str]) -> ElementTree.Element:
    """Return the XML in `site_file`, without the addresses and the properties in `settings`."""
    parser = ElementTree.XMLParser(target=ElementTree.TreeBuilder(insert_comments=True))
    root = ElementTree.parse(site_file, parser).getroot()
    for element in root.findall("property"):
        name = (element.findtext("name") or element.get("name", "")).strip()
        name = keys.DEPRECATED_KEYS.get(name, name)
        if name in settings or name in ADDRESS_KEYS or name.startswith(ADDRESS_KEY_PREFIXES):
            root.remove(element)
    return root


def _write_credentials(path: Path, source: str | None) -> None:
    """Copy the credentials in the file `source` to `path`, or generate new ones if it is None.

    Existing credentials are never replaced, since they may be the only access to a running cluster.
    """
    source_pem = credentials.read_credentials(Path(source)) if source else None
    if not path.exists():
        atomic_files.make_directory(path.parent)
        atomic_files.write_file_atomically(path, source_pem or generate_credentials())
    elif source_pem and source_pem != path.read_bytes():
        raise HowdahError(f"{path} holds another cluster's credentials. Choose another directory.")


def _format_site_xml(root: ElementTree.Element, settings: dict[str, str]) -> bytes:
    """Append `settings` to `root`, and return the document."""
    for name, value in settings.items():
        element = ElementTree.SubElement(root, "property")
        ElementTree.SubElement(element, "name").text = name
        ElementTree.SubElement(element, "value").text = value
    ElementTree.indent(root)
    return bytes(ElementTree.tostring(root, "utf-8", xml_declaration=True)) + b"\n"


def _print_next_steps(directory: Path, cluster: Cluster, members: list[Member]) -> None:
    """Print the command that starts each of `members` and each daemon, and its host."""
    steps = [
        (
            f'sh "$HADOOP_CONF_DIR/etcd/{member.name}.sh" DATA_DIRECTORY',
            f"{member.host} (etcd, ports {member.client_port} and {member.peer_port})",
        )
        for member in members
    ]
    commands = {"hdfs namenode": cluster.namenodes, "mapred jobtracker": cluster.jobtrackers}
    for command, addresses in commands.items():
        hosts = [split_address(address, 0)[0] for address in addresses]
        if len(set(hosts)) == len(hosts):
            steps.append((command, " and ".join(hosts)))
        else:
            steps += [
                (f"{command} --listen {each} --dir DIRECTORY", hosts[0]) for each in addresses
            ]
    steps.append(("howdah worker", "each worker"))
    print(INTRODUCTION.format(directory=directory, quoted=shlex.quote(str(directory))))
    width = max(len(command) for command, _ in steps)
    for command, host in steps:
        print(f"  {command:<{width}}   on {host}")
