"""Two replicas of a small database in this process, on a real etcd."""

import asyncio
import os
import shutil
import uuid
from contextlib import AsyncExitStack, asynccontextmanager

import pytest

from howdah.common.errors import UnreachableError
from howdah.common.storage.replication.config import ReplicationConfig, parse_endpoints
from howdah.common.storage.replication.position import detach_database
from howdah.common.storage.replication.replica import Replica
from howdah.common.storage.replication.term import DatabaseSpec
from support.clusters.etcd import EtcdCluster

pytestmark = pytest.mark.slow

SCHEMA = """
CREATE TABLE t (id INTEGER PRIMARY KEY, value UNIQUE);
CREATE TABLE total (count);
INSERT INTO total VALUES (0);
CREATE TRIGGER count_row AFTER INSERT ON t BEGIN UPDATE total SET count = count + 1; END
"""


@pytest.fixture(scope="module")
def shared_etcd(tmp_path_factory):
    with EtcdCluster(tmp_path_factory.mktemp("etcd")) as etcd:
        yield etcd


class Master:
    """Runs one term after another, as a daemon does."""

    def __init__(self, config, spec):
        self._config, self.spec = config, spec
        self.replica = self.database = None

    @asynccontextmanager
    async def run(self):
        task = asyncio.create_task(self._run_terms())
        try:
            yield self
        finally:
            task.cancel()
            with pytest.raises(asyncio.CancelledError):
                await task

    async def _run_terms(self):
        while True:
            async with Replica(self._config, self.spec) as self.replica:
                try:
                    self.database = await self.replica.open_database()
                    await self.replica.wait_until_active()
                    await self.replica.wait_until_ended()
                except UnreachableError:
                    pass
                finally:
                    self.database = None

    def is_active(self):
        try:
            return self.database and not self.replica.check_active()
        except UnreachableError:
            return False

    def get_problem(self):
        return self.replica.get_state().problem if self.replica else ""

    def insert(self, value):
        query = "INSERT INTO t VALUES (NULL, ?)"
        return self.database.write(lambda db: db.execute(query, (value,)).fetchall())

    def read_values(self):
        if not self.database:
            return None
        with self.database.read_transaction() as db:
            values = [value for (value,) in db.execute("SELECT value FROM t ORDER BY id")]
            assert db.execute("SELECT count FROM total").get == len(values)
        return values


def make_factory(tmp_path, etcd):
    prefix = f"/{uuid.uuid4()}/".encode()

    def make_master(name, migrations=(), **settings):
        (tmp_path / name).mkdir(exist_ok=True)
        config = ReplicationConfig(
            name, prefix, parse_endpoints(etcd.endpoints), None, 5, **settings
        )
        spec = DatabaseSpec(
            tmp_path / name / "db",
            SCHEMA,
            migrations,
            lambda db: not db.execute("SELECT count(*) FROM t").get,
        )
        return Master(config, spec)

    return make_master


async def wait_until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.02)


async def store_values(master, *values):
    async with master.run():
        await wait_until(master.is_active)
        for value in values:
            await master.insert(value)


async def read_values(master):
    async with master.run():
        await wait_until(master.is_active)
        return master.read_values()


def test_standby_follows_and_takes_over(tmp_path, shared_etcd):
    make_master = make_factory(tmp_path, shared_etcd)
    first, second, large = make_master("a"), make_master("b"), os.urandom(3 << 20)

    def swap_values(db):
        for row_id, value in ((1, "temp"), (2, "x"), (1, "y")):
            db.execute("UPDATE t SET value = ? WHERE id = ?", (value, row_id))

    async def run():
        async with AsyncExitStack() as second_stack:
            async with first.run():
                await wait_until(first.is_active)
                await asyncio.gather(*map(first.insert, ("x", "y", "x")), return_exceptions=True)
                await second_stack.enter_async_context(second.run())
                await wait_until(lambda: second.read_values() == ["x", "y"])
                with pytest.raises(UnreachableError, match="standby"):
                    await second.insert("rejected")
                await first.database.write(swap_values)
                await first.insert(large)
                first_epoch = first.replica.epoch
            await wait_until(second.is_active)
            assert second.read_values() == ["y", "x", large]
            assert second.replica.epoch > first_epoch

    asyncio.run(run())


def test_master_that_has_lost_its_lease_cannot_commit(tmp_path, shared_etcd):
    master = make_factory(tmp_path, shared_etcd)("a")

    async def run():
        async with master.run():
            await wait_until(master.is_active)
            replica = master.replica
            with replica._lease._lock:  # Keeps it from noticing.
                replica.etcd.revoke_lease(replica._lease.lease_id)
                with pytest.raises(UnreachableError, match="lease"):
                    await master.insert(1)
            await wait_until(master.is_active)
            assert master.read_values() == []

    asyncio.run(run())


def test_log_is_compacted_behind_a_checkpoint(tmp_path, shared_etcd):
    make_master = make_factory(tmp_path, shared_etcd)
    active = make_master("a", checkpoint_bytes=1)

    async def run():
        await store_values(make_master("stale"), 0)
        async with active.run():
            await wait_until(active.is_active)
            values, store = [0], active.replica.store
            while store.read_snapshot().log.first_index < 5:
                values.append(len(values))
                await active.insert(values[-1])
                await asyncio.sleep(0.05)
        assert await read_values(make_master("stale")) == values
        assert await read_values(make_master("new")) == values

    asyncio.run(run())


def test_upgraded_master_migrates_and_an_old_one_waits(tmp_path, shared_etcd):
    make_master = make_factory(tmp_path, shared_etcd)
    migrations = ["UPDATE t SET value = value + 10"]

    async def run():
        await store_values(make_master("a"), 1)
        assert await read_values(make_master("b", migrations)) == [11]
        async with make_master("a").run() as old:
            await wait_until(lambda: "Upgrade" in old.get_problem())
        assert await read_values(make_master("a", migrations)) == [11]

    asyncio.run(run())


def test_changes_made_without_etcd_replace_the_old_log(tmp_path, shared_etcd):
    make_master = make_factory(tmp_path, shared_etcd)

    async def run():
        master = make_master("a")
        await store_values(master, 1)
        master.database = master.spec.open_database()
        await master.database.write(detach_database)
        await master.insert(2)
        await master.database.close()
        assert await read_values(make_master("a")) == [1, 2]
        assert await read_values(make_master("b")) == [1, 2]

    asyncio.run(run())


@pytest.mark.parametrize("is_restored", [False, True], ids=["wiped", "restored"])
def test_data_that_etcd_has_lost_comes_from_the_most_advanced_master(tmp_path, is_restored):
    async def run(etcd):
        make_master = make_factory(tmp_path, etcd)
        await store_values(make_master("a"), 1)
        shutil.copytree(etcd.get_data_directory(0), tmp_path / "backup")
        await store_values(make_master("a"), 2)
        await store_values(make_master("b"), 3)
        etcd.kill_members()
        shutil.rmtree(etcd.get_data_directory(0))
        if is_restored:
            shutil.copytree(tmp_path / "backup", etcd.get_data_directory(0))
        etcd.start_members()
        async with make_master("a").run() as behind:
            await wait_until(lambda: "wiped or restored" in behind.get_problem())
            async with make_master("b").run() as ahead:
                await wait_until(lambda: behind.read_values() == [1, 2, 3] and ahead.is_active())

    with EtcdCluster(tmp_path / "etcd") as etcd:
        asyncio.run(run(etcd))


def test_write_waits_for_a_quorum(tmp_path):
    async def run(etcd):
        async with make_factory(tmp_path, etcd)("a").run() as master:
            await wait_until(master.is_active)
            etcd.suspend_member(0)
            await master.insert(1)
            etcd.kill_members(1)
            write = master.insert(2)
            await wait_until(lambda: "most members of etcd" in master.get_problem())
            assert not master.is_active()
            assert not write.done()
            etcd.start_members(1)
            (result,) = await asyncio.gather(write, return_exceptions=True)
            await wait_until(master.is_active)
            is_failed = isinstance(result, UnreachableError)
            assert master.read_values() in ([[1], [1, 2]] if is_failed else [[1, 2]])

    with EtcdCluster(tmp_path / "etcd", 3) as etcd:
        asyncio.run(run(etcd))
