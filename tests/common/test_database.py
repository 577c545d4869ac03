import asyncio
import errno
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing

import apsw
import pytest

from howdah.common.errors import HowdahError
from howdah.common.storage.database import Database
from support.fixtures.small_disk import fill_disk, mount_small_disk

SCHEMA = "CREATE TABLE t (value)"
ADD_COLUMN = "ALTER TABLE t ADD COLUMN label DEFAULT 'a;b'"


def make_insert(value):
    return lambda db: db.execute("INSERT INTO t VALUES (?) RETURNING rowid", (value,)).get


def read_values(database):
    with database.read_transaction() as db:
        return [value for (value,) in db.execute("SELECT value FROM t")]


def run_with_database(tmp_path, check_database):
    async def run():
        database = Database(tmp_path / "odd name?.db", SCHEMA)
        try:
            await check_database(database)
        finally:
            await database.close()

    asyncio.run(run())


def test_queued_writes_share_commit_and_fail_independently(tmp_path):
    def insert_and_fail(db):
        make_insert("undone")(db)
        raise KeyError

    async def check_database(database):
        statements, committed_ids = [], []
        database._writer.exec_trace = lambda _, sql, __: statements.append(sql) or True
        writes = [
            database.write(work, committed=committed_ids.append)
            for work in (make_insert(1), insert_and_fail, make_insert(2))
        ]
        writes[0].cancel()
        assert read_values(database) == []
        assert await writes[2] == 2
        assert isinstance(writes[1].exception(), KeyError)
        assert read_values(database) == committed_ids == [1, 2]
        assert statements.count("COMMIT") == 1

    run_with_database(tmp_path, check_database)


def test_full_disk_does_not_affect_later_writes(tmp_path):
    async def check_database(database):
        await database.write(lambda db: db.execute("PRAGMA max_page_count = 5").fetchall())
        with pytest.raises(OSError, match="Free some space") as failure:
            await database.write(make_insert(bytes(100_000)))
        assert failure.value.errno == errno.ENOSPC
        await database.write(make_insert("small"))
        assert read_values(database) == ["small"]

    run_with_database(tmp_path, check_database)


def test_deletions_succeed_while_another_process_takes_all_free_space(tmp_path):
    def delete_row(db):
        fill_disk(tmp_path)
        db.execute("DELETE FROM t WHERE rowid = (SELECT min(rowid) FROM t)")

    async def delete_all_rows():
        database = Database(tmp_path / "db", SCHEMA, reserve_space=True)
        await asyncio.gather(*(database.write(make_insert(bytes(999))) for _ in range(300)))
        for _ in range(300):
            await database.write(delete_row, frees_space=True)
        assert read_values(database) == []
        await database.close()

    with mount_small_disk(tmp_path, "16m"):
        asyncio.run(delete_all_rows())


def test_newer_format_is_rejected_unmodified(tmp_path):
    path = tmp_path / "db"
    asyncio.run(Database(path, SCHEMA, [ADD_COLUMN]).close())
    before = path.read_bytes()
    with pytest.raises(HowdahError, match="Upgrade Howdah"):
        Database(path, SCHEMA)
    assert path.read_bytes() == before


@pytest.mark.parametrize("content", [b"", b"not a database" * 100])
def test_corrupt_file_is_not_reinitialized(tmp_path, content):
    (tmp_path / "db").write_bytes(content)
    with pytest.raises(HowdahError, match=r"(?i)rename its directory"):
        Database(tmp_path / "db", SCHEMA)
    assert (tmp_path / "db").read_bytes() == content


@pytest.fixture
def version_1_path(tmp_path):
    path = tmp_path / "db"
    open_and_close(path, f"{SCHEMA}; INSERT INTO t VALUES (1)")
    return path


def open_and_close(path, schema, migrations=()):
    asyncio.run(Database(path, schema, migrations).close())


def read_version_and_rows(path):
    with closing(sqlite3.connect(path)) as db:
        (version,) = db.execute("PRAGMA user_version").fetchone()
        return version, db.execute("SELECT * FROM t").fetchall()


def test_migrations_run_once_in_order(version_1_path):
    script = f"""{ADD_COLUMN};  -- A comment; with a semicolon.
        CREATE TRIGGER scale AFTER INSERT ON t BEGIN UPDATE t SET value = value * 10; END;
        -- A final comment."""
    migrations = [script, lambda db: db.execute("INSERT INTO t VALUES (2, 'c')")]
    for _ in range(2):
        open_and_close(version_1_path, "unused", migrations)
        assert read_version_and_rows(version_1_path) == (3, [(10, "a;b"), (20, "c")])


def test_new_file_has_newest_version_without_migrating(tmp_path):
    open_and_close(tmp_path / "db", SCHEMA, ["invalid", "invalid"])
    assert read_version_and_rows(tmp_path / "db") == (3, [])


FAILING_MIGRATIONS = {
    "invalid statement": "DELETE FROM t; DROP TABLE missing",
    "unterminated string": "DELETE FROM t; SELECT 'a",
    "commit in script": "DELETE FROM t; COMMIT",
    "commit in function": lambda db: (db.execute("DELETE FROM t"), db.execute("COMMIT")),
}


@pytest.mark.parametrize("migration", FAILING_MIGRATIONS.values(), ids=FAILING_MIGRATIONS)
def test_failed_migration_leaves_previous_format(version_1_path, migration):
    with pytest.raises(HowdahError, match=r"to format 3: .* intact, in format 2"):
        open_and_close(version_1_path, "unused", [ADD_COLUMN, migration])
    assert read_version_and_rows(version_1_path) == (2, [(1, "a;b")])


def test_migration_resumes_after_process_is_killed(version_1_path):
    program = f"""
import os, pathlib, sys
from howdah.common.storage.database import Database
def write_and_crash(db):
    db.execute("UPDATE t SET value = zeroblob(8000000)")  # Exceeds the page cache.
    os.kill(os.getpid(), 9)
Database(pathlib.Path(sys.argv[1]), "unused", [{ADD_COLUMN!r}, write_and_crash])
"""
    process = subprocess.run([sys.executable, "-c", program, version_1_path])
    assert process.returncode == -signal.SIGKILL
    open_and_close(version_1_path, "unused", [ADD_COLUMN, "UPDATE t SET value = value + 1"])
    assert read_version_and_rows(version_1_path) == (3, [(2, "a;b")])


def test_readers_reject_writes(tmp_path):
    async def check_database(database):
        with database.read_transaction() as db, pytest.raises(apsw.ReadOnlyError):
            make_insert(1)(db)
        with pytest.raises(apsw.ReadOnlyError):
            await database.read_in_thread(make_insert(1))

    run_with_database(tmp_path, check_database)
