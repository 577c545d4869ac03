"""Shell behaviour that the conformance cases do not cover."""

import gzip
import re

from howdah.client.cli.fs_shell.list_commands import LOOKAHEAD_ENTRIES
from howdah.client.fs.base import Attributes

BOB = {"HADOOP_USER_NAME": "bob"}


def test_ls_does_not_import_slow_libraries(dfs):
    status, _, log = dfs("-ls", "/", env={"PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert status == 0
    assert "grpc" in imported
    assert not imported & {"numpy", "pyarrow", "aiohttp", "tqdm", "psutil", "cryptography"}


def test_ls_aligns_owners_and_hides_control_characters(dfs, store):
    store("a\nb", b"x", attributes=Attributes(owner="al", group="operators", mtime_ms=0))
    store("c", attributes=Attributes(0o1644, "roberta", "ops", mtime_ms=0))
    assert dfs("-ls", "-q", "$D", env={"TZ": "XYZ-2"})[1].splitlines() == [
        "Found 2 items",
        "-rw-r--r--   3 al      operators          1 1970-01-01 02:00 $D/a?b",
        "-rw-r--r-T   3 roberta ops                0 1970-01-01 02:00 $D/c",
    ]


def test_ls_counts_and_lists_multiple_pages(dfs, store, tmp_path):
    names = [f"{number:05}" for number in range(LOOKAHEAD_ENTRIES + 7)]
    (tmp_path / "many").mkdir()
    for name in names:
        (tmp_path / "many" / name).touch()
    assert dfs("-put", "many", "$D") == (0, "", "")
    header, *lines = dfs("-ls", "$D/many")[1].splitlines()
    assert header == f"Found {len(names)} items"
    assert [line.rpartition("/")[2] for line in lines] == names


def test_escaped_glob_characters_are_literal(dfs, store):
    assert dfs("-touchz", r"$D/a\[1\]", "$D/a1") == (0, "", "")
    assert dfs("-ls", "-C", r"$D/a\[*", "$D/a[1]") == (0, "$D/a[1]\n$D/a1\n", "")


def test_du_and_df_print_aligned_tables(dfs, store):
    store("f", b"x" * 2048)
    assert dfs("-du", "-v", "-h", "$D")[1] == (
        "SIZE  DISK_SPACE_CONSUMED_WITH_ALL_REPLICAS  FULL_PATH_NAME\n"
        "2 K   6 K                                    $D/f\n"
    )
    header, row = dfs("-df")[1].splitlines()
    assert header.split() == ["Filesystem", "Size", "Used", "Available", "Use%"]
    assert re.fullmatch(r"hdfs://localhost:8020( +\d+){4}%", row)


def test_find_short_circuits_on_false_predicate(dfs, store):
    store("sub/a.log")
    store("b.txt")
    assert dfs("-find", "$D", "-name", "{a,s}*", "-a", "-print0")[1] == "$D/sub\0$D/sub/a.log\0"
    assert dfs("-find", "$D", "-type", "f") == (1, "", "find: Unexpected argument: -type\n")


def test_touch_sets_one_time_or_both(dfs, store):
    dfs("-touch", "-t", "20200102:030405", "$D/f", env={"TZ": "UTC"})
    dfs("-touch", "-a", "-t", "20210102:030405", "$D/f", env={"TZ": "UTC"})
    assert dfs("-stat", "%y|%x|%%|%", "$D/f")[1] == "2020-01-02 03:04:05|2021-01-02 03:04:05|%|\n"
    assert dfs("-touch", "-t", "noon", "$D/f")[0] == 255


def test_permissions_are_enforced_for_other_users(dfs, store, files, remote_path):
    store("closed/secret")
    store("open/f")
    files.set_attributes(f"{remote_path}/closed", Attributes(mode=0o700))
    status, _, err = dfs("-mkdir", "$D/new", env=BOB)
    assert status == 1
    assert err.startswith('mkdir: Permission denied: user=bob, access=WRITE, inode="$D":')
    status, out, err = dfs("-ls", "-R", "-C", "$D", env=BOB)
    assert (status, out) == (1, "$D/closed\n$D/open\n$D/open/f\n")
    assert err.startswith("ls: Permission denied: user=bob")
    assert dfs("-chmod", "777", "$D", env=BOB)[2].startswith("chmod: changing permissions of '$D'")
    assert dfs("-test", "-r", "$D/open/f", env=BOB) == (0, "", "")
    assert dfs("-test", "-w", "$D/open/f", env=BOB) == (1, "", "")


def test_missing_path_error_has_hadoop_format(dfs):
    assert dfs("-ls", "hdfs://$D") == (1, "", "ls: `hdfs://$D': No such file or directory\n")
    assert dfs("-test", "-e", "$D/*") == (1, "", "")
    assert dfs("-rm", "-R", "-f", "-skipTrash", "$D", "$D/*") == (0, "", "")


def test_setrep_wait_is_capped_at_datanode_count(dfs, store):
    store("f", b"data")
    expected = "Replication 5 set: $D/f\nWaiting for $D/f ... done\n"
    assert dfs("-setrep", "-w", "5", "$D") == (0, expected, "")


def test_text_reports_truncated_file_and_continues(dfs, store):
    store("cut.gz", gzip.compress(b"x" * 1000)[:15])
    store("whole", gzip.compress(b"one\n") + gzip.compress(b"two\n"))
    status, out, err = dfs("-text", "$D/*")
    assert (status, out[-8:]) == (1, "one\ntwo\n")
    assert err.startswith("text: `$D/cut.gz': ")


def test_root_deletion_and_cross_file_system_move_are_rejected(dfs, store, tmp_path):
    store("f")
    assert dfs("-rm", "-r", "/", env=BOB) == (1, "", "rm: `/': The root cannot be deleted\n")
    assert (
        dfs("-mv", "$D/f", tmp_path.as_uri())[2] == "mv: `$D/f': Does not match target filesystem\n"
    )
