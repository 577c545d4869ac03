"""Hadoop Streaming and HDFS in Python, with no Java."""

import os

TYPE_CHECKING = False  # Every command imports this module, and `typing` takes time to load.
if TYPE_CHECKING:
    from collections.abc import Mapping

    from .client.connection import Connection

__version__ = "0.2.0"

# gRPC reads these when it is first imported. Its fork handlers can hang a process that
# starts children, and its C core logs to stderr even on an ordinary stop.
GRPC_DEFAULTS = {
    "GRPC_ENABLE_FORK_SUPPORT": "0",
    "GRPC_VERBOSITY": "NONE",
    "GRPC_DNS_RESOLVER": "native",
}
for _name, _value in GRPC_DEFAULTS.items():
    os.environ.setdefault(_name, _value)


def connect(
    properties: "Mapping[str, str] | None" = None, *, user: str | None = None
) -> "Connection":
    """Return a connection to the cluster that the commands would use, acting as `user`.

    `properties` override those in $HADOOP_CONF_DIR, as `-D` does. If no cluster is configured, the
    first operation starts the local one.
    """
    from .client.connection import Connection
    from .common.conf.properties import Properties

    merged_properties = Properties.from_site_files()
    merged_properties.update(properties or {})
    return Connection(merged_properties, user=user)
