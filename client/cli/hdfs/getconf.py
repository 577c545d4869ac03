"""`hdfs getconf`: print a property's value as the other commands resolve it."""

import sys

from ....common import paths
from ....common.cluster.discovery import find_cluster
from ....common.conf import keys
from ....common.conf.properties import Properties
from ....common.errors import UsageError
from ..generic_options import (
    GENERIC_HELP,
    is_help_requested,
    make_unknown_error,
    normalize_option,
    parse_generic_options,
)

HELP = f"""\
Usage: hdfs getconf [generic options] QUERY

  -confKey NAME     Print a property's value, or its default
  -namenodes        Print the host of each NameNode
  -nnRpcAddresses   Print the host and port of each, one to a line

{GENERIC_HELP}

Example:
  hdfs getconf -confKey fs.defaultFS"""
QUERIES = ("-confKey", "-namenodes", "-nnRpcAddresses")
KEYS_WITH_DEFAULTS = (
    keys.BLOCK_SIZE,
    keys.BYTES_PER_CHECKSUM,
    keys.CHECKSUM_COMBINE_MODE,
    keys.CHECKSUM_TYPE,
    keys.PERMISSIONS_ENABLED,
    keys.SUPERUSER_GROUP,
    keys.REPLICATION,
    keys.UMASK,
    keys.TRASH_INTERVAL,
    keys.JOB_REDUCES,
    keys.MAP_MAX_ATTEMPTS,
    keys.REDUCE_MAX_ATTEMPTS,
    keys.TASK_TIMEOUT,
)


def main(args: list[str]) -> int:
    properties, args = parse_generic_options(args)
    if not args or is_help_requested(args):
        print(HELP)
        return 0 if args else 255
    query = normalize_option(args[0]).lower()
    if query == "-confkey":
        if len(args) != 2:
            raise UsageError("Name one property: hdfs getconf -confKey dfs.replication")
        return _print_property(properties, args[1].strip())
    cluster = find_cluster(properties)
    addresses = (paths.split_uri(cluster.uri).authority,) if cluster.is_local else cluster.namenodes
    if query == "-namenodes":
        print(*(address.rpartition(":")[0] for address in addresses))
    elif query == "-nnrpcaddresses":
        print(*addresses, sep="\n")
    else:
        raise make_unknown_error("option", args[0], QUERIES)
    return 0


def _print_property(properties: Properties, name: str) -> int:
    settings = Properties({key: keys.DEFAULTS[key] for key in KEYS_WITH_DEFAULTS})
    settings.update(properties)
    settings[keys.DEFAULT_FS] = properties.get(keys.DEFAULT_FS) or find_cluster(properties).uri
    if name not in settings:
        print(f"Configuration {name} is missing.", file=sys.stderr)
        return 255
    print(settings[name].strip())
    return 0
