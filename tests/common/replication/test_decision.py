from contextlib import closing

import apsw
import pytest

from howdah.common.errors import UsageError
from howdah.common.storage.replication.config import Endpoint, parse_endpoints
from howdah.common.storage.replication.decision import Action, LogState, choose_action
from howdah.common.storage.replication.position import (
    detach_database,
    read_position,
    write_position,
)
from howdah.protos.generated.failover_pb2 import LogPosition, MasterState

DOWN = "down"


def at(serial, generation=1, forks=(), **fields):
    """Return a position whose history passed to a new writer at each (serial, id) of `forks`."""
    defaults = {"origin": b"ours", "entry_id": b"%d" % serial, "format_version": 2, "index": serial}
    segments = [{"first_serial": first, "writer_id": name} for first, name in ((1, b"a"), *forks)]
    ancestry = [segment for segment in segments if segment["first_serial"] <= serial]
    return LogPosition(serial=serial, generation=generation, ancestry=ancestry, **defaults | fields)


def written_after(serial, last_serial, **fields):
    return at(last_serial, forks=[(serial + 1, b"b")], **fields)


UNREPLICATED = at(0, generation=0, entry_id=b"")
DETACHED = at(21, generation=2, forks=[(21, b"alone")], entry_id=b"")
RESTORED = LogPosition(
    origin=b"ours", generation=2, serial=99, ancestry=[{"first_serial": 99, "writer_id": b"r"}]
)
FOREIGN_EMPTY = at(1, origin=b"other", is_empty=True)

CASES = {  # The database, the head of the log, the other master's database, and the action.
    "first start": (None, None, DOWN, Action.SEED),
    "turned on": (UNREPLICATED, None, DOWN, Action.SEED),
    "turned on, from the new machine": (None, None, UNREPLICATED, Action.WAIT),
    "turned on, after the new machine": (UNREPLICATED, FOREIGN_EMPTY, DOWN, Action.SEED),
    "new machine gives way": (FOREIGN_EMPTY, FOREIGN_EMPTY, UNREPLICATED, Action.WAIT),
    "new machine copies": (FOREIGN_EMPTY, at(0), at(0), Action.DOWNLOAD),
    "turned off and on": (DETACHED, at(20), DOWN, Action.SEED),
    "turned off and on, with an older log": (DETACHED, at(15), DOWN, Action.SEED),
    "turned off and on, after the standby wrote": (DETACHED, at(21), at(21), Action.WAIT),
    "turned off and on, after the standby seeded": (DETACHED, at(20, 3), at(20, 3), Action.SEED),
    "turned off and on, as the standby that wrote": (at(21), at(21), DETACHED, Action.WAIT),
    "recovered from a checkpoint": (RESTORED, at(20), DOWN, Action.SEED),
    "replaced machine": (None, at(20), DOWN, Action.DOWNLOAD),
    "current": (at(20), at(20), DOWN, Action.FOLLOW),
    "behind": (at(9), at(20), at(20), Action.FOLLOW),
    "behind the compaction": (at(8), at(20), at(20), Action.DOWNLOAD),
    "older generation": (at(30), at(30, 2), DOWN, Action.DOWNLOAD),
    "older generation, with more changes": (at(30), at(20, 2), at(20, 2), Action.SEED),
    "behind by a term": (at(15), written_after(15, 20), DOWN, Action.FOLLOW),
    "migrated before a crash": (
        at(20, format_version=2),
        at(20, format_version=1),
        DOWN,
        Action.DOWNLOAD,
    ),
    "newer release": (at(20), at(0, 2, format_version=3), DOWN, Action.WAIT),
    "wiped, alone": (at(20), None, DOWN, Action.WAIT),
    "wiped, ahead": (at(20), None, at(19), Action.SEED),
    "wiped, level": (at(20), None, at(20), Action.SEED),
    "wiped, behind": (at(19), None, at(20), Action.WAIT),
    "wiped, other replaced": (at(20), None, None, Action.SEED),
    "wiped, replaced": (None, None, at(20), Action.WAIT),
    "restored, alone": (at(30), at(20), DOWN, Action.WAIT),
    "restored, ahead": (at(30), at(20), at(20), Action.SEED),
    "restored, behind": (at(20), at(20), at(30), Action.WAIT),
    "restored, ahead by a term": (written_after(20, 30), at(20), at(20), Action.SEED),
    "restored, then written to": (at(30), written_after(20, 21), at(21), Action.WAIT),
    "restored, then compacted": (at(5), written_after(3, 21), at(21), Action.WAIT),
    "restored, written to and seeded again": (
        at(30),
        written_after(20, 50, generation=2),
        DOWN,
        Action.WAIT,
    ),
    "seeded twice": (at(20, entry_id=b"x"), at(20), DOWN, Action.DOWNLOAD),
    "another namespace": (at(20), at(20, origin=b"other"), DOWN, Action.WAIT),
    "another history": (written_after(19, 20), at(20), DOWN, Action.WAIT),
}


@pytest.mark.parametrize(("local", "head", "peer", "expected"), CASES.values(), ids=CASES)
def test_choose_action(local, head, peer, expected):
    peer_state = None if peer == DOWN else MasterState(position=peer)
    decision = choose_action(local, LogState(head, 10, peer_state), newest_format=2)
    assert decision.action is expected
    assert bool(decision.problem) == (expected is Action.WAIT)


def test_detached_database_diverges_from_a_log_that_continued():
    with closing(apsw.Connection(":memory:")) as db:
        write_position(db, at(20))
        detach_database(db)
        local = read_position(db)
    assert choose_action(local, LogState(at(20), 0, None), 2).action is Action.SEED
    assert "different histories" in choose_action(local, LogState(at(21), 0, None), 2).problem


def test_forced_seed_does_not_wait_for_the_other_master():
    assert choose_action(at(20), LogState(None, 0, None), 2, force_seed=True).action is Action.SEED


def test_endpoints_are_parsed():
    assert parse_endpoints(" https://a, http://[::1]:1/ ,http://localhost:2,") == [
        Endpoint("a:2379", True),
        Endpoint("[::1]:1", False),
        Endpoint("localhost:2", False),
    ]


@pytest.mark.parametrize(
    "url", ["a:2379", "http://a", "http://10.0.0.1", "https://a:x", "https://a/b", "https://u@a"]
)
def test_invalid_or_unprotected_endpoint_is_rejected(url):
    with pytest.raises(UsageError, match="https://"):
        parse_endpoints(url)
