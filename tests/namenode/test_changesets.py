"""A standby that follows random namespace changes has the blocks that a restart would load."""

from contextlib import suppress
from random import Random

import apsw
import pytest

from howdah.common.conf.properties import Properties
from howdah.namenode.blockmanager.block_manager import BlockManager
from howdah.namenode.config import NameNodeConfig
from howdah.namenode.namespace import block_lifecycle, inodes
from howdah.namenode.namespace.changesets import translate_changesets
from howdah.namenode.namespace.database import read_schema
from howdah.namenode.namespace.editor import NamespaceEditor
from howdah.protos.generated import namenode_pb2 as pb

CONFIG = NameNodeConfig.from_properties(Properties())
PATHS = ("/a", "/b", "/c", "/a/d", "/a/d/e")


def apply_random_change(db, random):
    path, other = random.sample(PATHS, 2)
    ids = block_lifecycle.allocate_blocks(db, "upload", random.randrange(3))
    blocks = [{"id": block, "length": 1, "nodes": ["n"]} for block in ids]
    edits = [
        {"create_file": {"blocks": blocks, "parents": True, "overwrite": True}},
        {"set_attributes": {"replication": random.randint(1, 5)}},
        {"concat": {"sources": [other]}},
        {"rename": {"target": other, "overwrite": True}},
        {"remove": {"recursive": True}},
    ]
    with suppress(OSError), db:
        edit = pb.Edit(path=path, **random.choices(edits, (3, 2, 2, 2, 1))[0])
        NamespaceEditor(db, CONFIG, "hdfs", "upload").apply_edit(edit)
    if random.random() < 0.3:
        block_lifecycle.release_lease(db, "upload")
        block_lifecycle.collect_garbage(db, random.randint(1, 5))


@pytest.mark.parametrize("seed", range(5))
def test_standby_blocks_match_database(seed):
    random, active, standby = Random(seed), apsw.Connection(":memory:"), apsw.Connection(":memory:")
    active.execute(read_schema())
    inodes.create_roots(active, "hdfs", 0o755)
    standby.deserialize("main", active.serialize("main"))
    standby.config(apsw.SQLITE_DBCONFIG_ENABLE_TRIGGER, 0)
    manager = BlockManager(
        [], [], dead_node_timeout_seconds=1, safe_mode=False, random=random, is_standby=True
    )
    for _ in range(40):
        changesets = []
        for _ in range(random.randint(1, 2)):
            session = apsw.Session(active, "main")
            session.config(apsw.SQLITE_SESSION_OBJCONFIG_ROWID, 1)
            session.attach()
            for _ in range(random.randint(1, 6)):
                apply_random_change(active, random)
            changesets.append(session.changeset())
            session.close()
            apsw.Changeset.apply(changesets[-1], standby)
        for event in translate_changesets(standby, changesets):
            assert manager.handle_event(event) == []
        blocks = manager.blocks_map.select_blocks(lambda _: True)
        replications = {block: manager.blocks_map.get(block).replication for block in blocks}
        assert replications == dict(block_lifecycle.list_live_blocks(active))
