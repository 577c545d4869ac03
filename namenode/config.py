"""The NameNode's configuration."""

from typing import NamedTuple, Self

from ..common.conf import keys
from ..common.conf.properties import Properties, get_current_user


class NameNodeConfig(NamedTuple):
    """The validated properties. `owner` is the daemon's account, which owns a new root."""

    owner: str
    superusers: frozenset[str]
    checks_permissions: bool
    replication: int
    block_size: int
    dead_node_timeout_seconds: int
    lease_seconds: int
    checkpoint_interval_seconds: int
    has_failover: bool = False

    @classmethod
    def from_properties(cls, properties: Properties) -> Self:
        administrators = properties.get(keys.ADMINISTRATORS, keys.DEFAULTS[keys.ADMINISTRATORS])
        return cls(
            owner=get_current_user(),
            superusers=frozenset({get_current_user(), *administrators.replace(",", " ").split()}),
            checks_permissions=properties.get_bool(keys.PERMISSIONS_ENABLED),
            replication=properties.get_int(keys.REPLICATION),
            block_size=properties.get_int(keys.BLOCK_SIZE),
            dead_node_timeout_seconds=properties.get_int(keys.DEAD_NODE_SECONDS),
            lease_seconds=properties.get_int(keys.LEASE_SECONDS),
            checkpoint_interval_seconds=properties.get_int(keys.CHECKPOINT_SECONDS),
            has_failover=bool(properties.get_trimmed(keys.ETCD_ENDPOINTS)),
        )
