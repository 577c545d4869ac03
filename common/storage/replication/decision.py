"""The rule by which a master that is not active compares its database with the log. It is pure."""

from enum import Enum, auto
from typing import NamedTuple

from ....protos.generated.failover_pb2 import LogPosition, MasterState

REVISION_BITS = 40  # An epoch is a generation, followed by the revision of the leader key.
MAX_ANCESTRY_SEGMENTS = 32


class Action(Enum):
    FOLLOW = auto()  # Apply the entries that follow the database's position.
    DOWNLOAD = auto()  # Replace the database with the checkpoint.
    SEED = auto()  # Become active, and start a new generation of the log from the database.
    WAIT = auto()


class Decision(NamedTuple):
    action: Action
    problem: str = ""  # For WAIT: the cause and the fix.


class LogState(NamedTuple):
    """What etcd holds. `peer` was published no later than `head`."""

    head: LogPosition | None
    first_index: int  # The oldest entry that is certain to exist.
    peer: MasterState | None


def compute_epoch(generation: int, revision: int = 0) -> int:
    return generation << REVISION_BITS | revision


def get_peer_position(state: LogState) -> LogPosition | None:
    return state.peer.position if state.peer and state.peer.HasField("position") else None


def record_change(position: LogPosition, writer_id: bytes) -> None:
    """Advance the serial and the ancestry of `position` for a change by `writer_id`."""
    position.serial += 1
    if not position.ancestry or position.ancestry[-1].writer_id != writer_id:
        position.ancestry.add(writer_id=writer_id, first_serial=position.serial)
        del position.ancestry[:-MAX_ANCESTRY_SEGMENTS]


def is_ahead(position: LogPosition | None, other: LogPosition | None) -> bool:
    """Return whether replacing `position` with `other` could lose a write."""
    if position is None:
        return False
    if other is None or position.origin != other.origin:
        return not position.is_empty and (other is None or other.is_empty)
    return (position.serial, position.generation) > (other.serial, other.generation)


def choose_action(
    local: LogPosition | None, state: LogState, newest_format: int, force_seed: bool = False
) -> Decision:
    """Return the next step for a database at `local`, which is None if the directory is empty."""
    head, peer = state.head, get_peer_position(state)
    if head and head.format_version > newest_format:
        return _wait(f"The log has format {head.format_version}, from a newer release. Upgrade.")
    if local and head and _has_diverged(local, head):
        return _wait(
            "This master's database and the log in etcd have different histories, and both hold "
            "data. To keep the log's, stop this master and rename its directory. To keep this "
            "one's, stop both masters, rename the other's directory and delete the keys in etcd."
        )
    if is_ahead(peer, head) and is_ahead(peer, local):
        if peer and head and _has_diverged(peer, head):
            return _wait(
                "The other master's database and the log in etcd have different histories, and "
                "both hold data. The other master's state says how to keep one of them."
            )
        return _wait("The other master has changes that etcd lacks, and will store them there.")
    if head is None or is_ahead(local, head):
        is_replica = local and local.entry_id and not local.is_empty
        if is_replica and state.peer is None and not force_seed:
            return _wait(
                "etcd has lost changes that this master has, so it was wiped or restored. Start "
                "the other master, which may have more. If its data is lost, start it with an "
                "empty directory, or restart this one with -D howdah.failover.force.seed=true."
            )
        return Decision(Action.SEED)
    if local and _is_same_log(local, head) and local.index + 1 >= state.first_index:
        return Decision(Action.FOLLOW)
    return Decision(Action.DOWNLOAD)


def _is_same_log(position: LogPosition, head: LogPosition) -> bool:
    fields = ("origin", "generation", "format_version")
    if not position.entry_id or (position.index >= head.index and position != head):
        return False
    return all(getattr(position, field) == getattr(head, field) for field in fields)


def _has_diverged(local: LogPosition, head: LogPosition) -> bool:
    if local.is_empty or head.is_empty:
        return False
    if local.origin != head.origin:
        return True
    earlier, later = sorted((local, head), key=lambda position: position.serial)
    # Both must have had the same writer at the earlier serial, unless that is no longer recorded.
    writer_ids = [each.writer_id for each in later.ancestry if each.first_serial <= earlier.serial]
    return (
        bool(writer_ids and earlier.ancestry) and writer_ids[-1] != earlier.ancestry[-1].writer_id
    )


def _wait(problem: str) -> Decision:
    return Decision(Action.WAIT, problem)
