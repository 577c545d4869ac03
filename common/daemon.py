"""The interface between a daemon and its launcher.

Each daemon's package has `main.serve_until_stopped(daemon)`, which calls `daemon.ready()`
once it is serving.
It shuts down cleanly and returns when `daemon.stopping` is set.
"""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from .cluster.discovery import Cluster
from .conf.properties import Properties


@dataclass(frozen=True)
class DaemonContext:
    """The identity, configuration and lifecycle signals passed to `serve_until_stopped`."""

    name: str  # Unique in the cluster, and the same after a restart.
    directory: Path  # Exists, and is locked for this process.
    listen: str  # The address to bind.
    address: str  # The address advertised to other processes.
    cluster: Cluster
    properties: Properties
    ready: Callable[[], None] = lambda: None
    stopping: threading.Event = field(default_factory=threading.Event)
