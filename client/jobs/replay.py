"""Starts the process that replays a failed task. tasktracker/debugging/replay.py implements it."""

import pickle
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from ...common.cluster.discovery import Cluster
from ...common.conf.properties import Properties


class ReplayRequest(NamedTuple):
    """What to replay, how, and the connection through which its files and input are read."""

    cluster: Cluster
    properties: Properties
    user: str
    replay: bytes  # A serialized `Replay`.
    prints_input: bool = False
    command: Sequence[str] = ()  # Runs instead of the task's command.
    wrapper: Sequence[str] = ()  # Precedes the command.
    uses_pdb: bool = False
    keeps_stdin: bool = False


@contextmanager
def prepare_replay(request: ReplayRequest) -> Iterator[tuple[list[str], int]]:
    """Provide the argv that executes `request`, and the descriptor that it must inherit."""
    with tempfile.TemporaryFile() as file:
        pickle.dump(request, file)
        file.seek(0)
        module = "howdah.tasktracker.debugging.replay"
        yield [sys.executable, "-P", "-m", module, str(file.fileno())], file.fileno()
