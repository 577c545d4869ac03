import contextlib
import os
import pty
import select
import signal
import subprocess
import termios
import zlib

import pytest

from howdah.client.fs.base import Attributes
from support.clusters.local import wait_until

STOP_SIGNALS = [signal.SIGINT, signal.SIGTERM, signal.SIGHUP]
PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}


def write_tree(root, contents):
    for name, content in contents.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(content)


def test_put_continues_after_failed_file(dfs, store, tmp_path):
    store("d/taken", b"old")
    write_tree(tmp_path, {"d/12:30": "x", "d/good": "new", "d/taken": "new", "d/x:y/f": "x"})
    (tmp_path / "d/broken").symlink_to("nowhere")
    status, _, err = dfs("-put", "d", "$D")
    assert status == 1
    assert "put: `d/broken': No such file or directory\n" in err
    assert "put: `$D/d/taken': File exists\n" in err
    assert "12:30" in err
    assert "x:y" in err
    assert dfs("-cat", "$D/d/*") == (0, "newold", "")


def test_sources_with_same_name_do_not_overwrite_each_other(dfs, store, tmp_path):
    write_tree(tmp_path, {"a/f": "first", "b/f": "second"})
    assert dfs("-moveFromLocal", "a/f", "b/f", "$D") == (
        1,
        "",
        "moveFromLocal: `$D/f': File exists\n",
    )
    assert dfs("-cat", "$D/f")[1] == "first"
    assert [path.read_text() for path in tmp_path.glob("?/f")] == ["second"]


def test_put_reads_streams_and_quoted_patterns(dfs, store, tmp_path):
    write_tree(tmp_path, {"1.txt": "1", "2.txt": "2"})
    assert dfs("-put", "*.txt", "$D") == (0, "", "")
    assert dfs("-put", "/dev/stdin", "$D/3.txt", input=b"3") == (0, "", "")
    assert dfs("-put", "-", "$D/not/yet/4.txt", input=b"4") == (0, "", "")
    assert dfs("-getmerge", "$D", "$D/not/yet", "/dev/stdout") == (0, "1234", "")


def test_move_from_local_keeps_symlink_target(dfs, store, tmp_path):
    write_tree(tmp_path, {"d/f": "f", "elsewhere/g": "g"})
    (tmp_path / "d/link").symlink_to("../elsewhere")
    assert dfs("-moveFromLocal", "d", "$D") == (0, "", "")
    assert dfs("-cat", "$D/d/link/g")[1] == "g"
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["elsewhere", "g"]


def test_move_from_local_onto_itself_keeps_file(dfs, tmp_path):
    write_tree(tmp_path, {"f": "data"})
    assert dfs("-moveFromLocal", "-f", "f", (tmp_path / "f").as_uri())[0] == 1
    assert (tmp_path / "f").read_text() == "data"


def test_get_keeps_attributes_and_writes_a_crc_file(dfs, store, files, remote_path, tmp_path):
    store("d/f", b"x" * 600, attributes=Attributes(0o600, "no-such-user", mtime_ms=10**12))
    files.set_attributes(f"{remote_path}/d", Attributes(0o750, mtime_ms=10**12))
    assert dfs("-get", "-p", "$D/d") == (0, "", "")
    stat_results = [(tmp_path / name).stat() for name in ("d", "d/f")]
    assert [(s.st_mode & 0o777, s.st_mtime) for s in stat_results] == [
        (0o750, 10**9),
        (0o600, 10**9),
    ]
    assert dfs("-get", "-crc", "$D/d/f", "g") == (0, "", "")
    crcs = b"".join(zlib.crc32(b"x" * length).to_bytes(4) for length in (512, 88))
    assert (tmp_path / ".g.crc").read_bytes() == b"crc\0\0\0\2\0" + crcs


def test_getmerge_and_append_keep_target_if_source_is_missing(dfs, store, tmp_path):
    store("f", b"remote")
    write_tree(tmp_path, {"f": "local"})
    assert dfs("-getmerge", "$D/f", "$D/nope", "f")[0] == 1
    assert dfs("-appendToFile", "f", "nope", "$D/f")[0] == 1
    assert ((tmp_path / "f").read_text(), dfs("-cat", "$D/f")[1]) == ("local", "remote")


def test_cat_exits_silently_on_broken_pipe(cluster, store, remote_path):
    store("f", b"line\n" * 1_000_000)
    with cluster.spawn("hdfs", "dfs", "-cat", f"{remote_path}/f", **PIPES) as cat:
        assert cat.stdout.readline() == b"line\n"
        cat.stdout.close()
        assert cat.stderr.read() == b""


def test_tail_follows_appends(cluster, store, files, remote_path):
    store("f", b"one\n")
    with cluster.spawn("hdfs", "dfs", "-tail", "-f", "-s", 20, f"{remote_path}/f", **PIPES) as tail:
        try:
            assert tail.stdout.readline() == b"one\n"
            with files.append(f"{remote_path}/f") as writer:
                writer.write(b"two\n")
            assert tail.stdout.readline() == b"two\n"
        finally:
            tail.terminate()
        assert tail.communicate() == (b"", b"")


@pytest.fixture
def catchable_signals():
    """Install handlers, because a background run inherits SIG_IGN and a command keeps it."""
    before = {number: signal.signal(number, signal.default_int_handler) for number in STOP_SIGNALS}
    yield
    for number, handler in before.items():
        signal.signal(number, handler)


@pytest.mark.usefixtures("catchable_signals")
@pytest.mark.parametrize("number", STOP_SIGNALS, ids=lambda number: number.name)
@pytest.mark.parametrize("is_local", [False, True], ids=["hdfs", "file"])
def test_interrupted_put_leaves_no_file(
    cluster, store, files, remote_path, tmp_path, number, is_local
):
    directory = tmp_path.as_uri() if is_local else remote_path
    with cluster.spawn("hdfs", "dfs", "-put", "/dev/stdin", f"{directory}/f", **PIPES) as put:
        put.stdin.write(bytes(5 << 20))  # More than a pipe holds, so the copy is under way.
        put.stdin.flush()
        put.send_signal(number)
        assert (put.wait(), put.stderr.read()) == (-number, b"")
    assert not [*tmp_path.iterdir(), *files.listdir(remote_path)]


def test_long_copy_shows_progress_on_terminal(cluster, store, remote_path):
    controller, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 80))
    command = ("hdfs", "dfs", "-put", "/dev/stdin", f"{remote_path}/f")
    with contextlib.ExitStack() as stack:
        stack.callback(os.close, controller)
        stack.callback(os.close, terminal)
        put = stack.enter_context(cluster.spawn(*command, stdin=subprocess.PIPE, stderr=terminal))

        def write_and_poll_terminal():
            put.stdin.write(bytes(1 << 16))
            return select.select([controller], [], [], 0)[0] and os.read(controller, 4096)

        assert b"B/s" in wait_until(write_and_poll_terminal)
    assert put.returncode == 0


@pytest.mark.parametrize(
    ("name", "allowed", "rejected", "field"),
    [("dfs.replication", 512, 513, "%r"), ("dfs.blocksize", 1 << 20, (1 << 20) - 1, "%o")],
)
def test_put_enforces_replication_and_block_size_limits(dfs, name, allowed, rejected, field):
    status, _, err = dfs(f"-D{name}={rejected}", "-put", "-", "$D", input=b"x")
    assert (status, name in err, str(allowed) in err) == (255, True, True)
    assert dfs(f"-D{name}={allowed}", "-put", "-", "$D", input=b"x")[0] == 0
    assert dfs("-stat", field, "$D") == (0, f"{allowed}\n", "")
