"""The files of a job's distributed cache, and the names by which its commands refer to them."""

import os
from pathlib import Path

import pytest

from howdah.client.jobs.spec.cache_files import MAX_IMPLICIT_BYTES
from howdah.common.errors import UsageError

FILES = ("m.py", "cat", "src/m.py", "src/r.py", "lib.zip", "a b#1", "a b", "data.gz")
FILES += ("src/src", "9\u202fAM")

# Options, then the mapper's argv and the files shipped, by name.
CASES = [
    ("-mapper m.py", "m.py", {"m.py": "m.py"}),
    ("-mapper ./m.py", "./m.py", {"m.py": "m.py"}),
    (
        "-mapper 'python3 src/r.py m.py'",
        "python3 src/r.py m.py",
        {"src/r.py": "src/r.py", "m.py": "m.py"},
    ),
    ("-mapper 'src/r.py src/../m.py'", "r.py m.py", {"r.py": "src/r.py", "m.py": "m.py"}),
    ("-mapper 'a b'", "a b", {"a b": "a b"}),
    ("-mapper 'HERE/a b' -file 'a b'", "a b", {"a b": "a b"}),
    ("-mapper 'cat src'", "cat src", {}),
    ("-mapper HERE/m.py", "HERE/m.py", {}),
    ("-mapper HERE/m.py -file m.py", "m.py", {"m.py": "m.py"}),
    ("-mapper HERE/m.py -files m.py", "HERE/m.py", {"m.py": "m.py"}),
    ("-mapper m.py -files src/m.py", "m.py", {"m.py": "src/m.py"}),
    ("-mapper src/m.py -files src/m.py#job", "job", {"job": "src/m.py"}),
    ("-mapper src/m.py -files src", "src/m.py", {"src": "src"}),
    ("-mapper 'x m.py src/m.py'", "x m.py src/m.py", {"m.py": "m.py", "src/m.py": "src/m.py"}),
    ("-mapper 'src/m.py m.py'", "m.py _m.py", {"m.py": "src/m.py", "_m.py": "m.py"}),
    ("-mapper 'src/src src/m.py'", "src _src/m.py", {"src": "src/src", "_src/m.py": "src/m.py"}),
    ("-mapper x -files ~/m.py,~/src/r.py", "x", {"m.py": "m.py", "r.py": "src/r.py"}),
    ("-mapper x -file 9\u202fAM", "x", {"9\u202fAM": "9\u202fAM"}),
    ("-mapper x -files m.py, src/r.py -file m.py", "x", {"m.py": "m.py", "r.py": "src/r.py"}),
    ("-mapper x -file 'a b#1' a%20b", "x", {"a b#1": "a b#1", "a b": "a b"}),
    ("-mapper x -cacheFile file://HERE/m.py#n", "x", {"n": "m.py"}),
    ("-mapper x -jobconf tmpfiles=file://HERE/m.py", "x", {"m.py": "m.py"}),
]


@pytest.fixture(autouse=True)
def _create_files(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "src").mkdir()
    for name in FILES:
        (tmp_path / name).write_text(name)


@pytest.mark.parametrize(("line", "command", "shipped"), CASES, ids=[case[0] for case in CASES])
def test_cache_file_names_and_mapper_argv(plan, tmp_path, line, command, shipped):
    spec, cache_files, _, warnings = plan(line.replace("HERE", str(tmp_path)))
    assert b" ".join(spec.mapper.command.argv).decode() == command.replace("HERE", str(tmp_path))
    assert {file.name: os.path.relpath(file.status.path) for file in cache_files} == shipped
    assert warnings == []


def test_file_name_with_space_is_one_argument_unless_program_is_first(plan):
    Path("cat -n").touch()
    assert plan("-mapper 'a b'").spec.mapper.command.argv == [b"a b"]
    assert plan("-mapper 'cat -n'").spec.mapper.command.argv == [b"cat", b"-n"]


def test_only_archives_are_extracted(plan):
    planned = plan("-archives lib.zip#lib,data.gz -file lib.zip")
    is_extracted = {file.name: file.extract for file in planned.cache_files}
    assert is_extracted == {"lib": True, "data.gz": False, "lib.zip": False}
    assert "data.gz is none of" in planned.warnings[0]


def test_cache_file_count_is_limited(plan, monkeypatch):
    monkeypatch.setattr("howdah.client.jobs.spec.cache_files.MAX_FILES", 2)
    assert len(plan("-files m.py,src").cache_files) == 2
    with pytest.raises(UsageError, match="may ship 2 files"):
        plan("-files m.py,src,cat")


def test_large_file_is_not_added_implicitly(plan):
    os.truncate("m.py", MAX_IMPLICIT_BYTES + 1)
    planned = plan("-mapper m.py")
    assert planned.cache_files == []
    assert "-files" in planned.warnings[0]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("-file absent.py", "absent.py does not exist"),
        ("-file ''", "does not exist"),
        ("-files m.py,src/m.py", "would both be m.py"),
        ("-files m.py#../up", "plain name"),
        ("-files pipe", "not a regular file"),
    ],
)
def test_invalid_cache_file_is_rejected(plan, line, message):
    os.mkfifo(Path("pipe"))
    with pytest.raises(UsageError, match=message):
        plan(line)
