"""How a worker starts a job's scripts, and keeps its large files."""

import os
import shutil
import subprocess

import pytest

from howdah.common.storage import content_cache
from howdah.protos.generated.job_pb2 import CacheFile
from howdah.tasktracker.errors import TaskFailure
from howdah.tasktracker.local_storage import archives, distributed_cache
from howdah.tasktracker.streaming import executable
from howdah.tasktracker.streaming.working_directory import WorkingDirectory
from howdah.tasktracker.system import process_tree
from support.fixtures.jobs import write_files

AWK = b'\xef\xbb\xbfBEGIN {\r\nprint "ran"\r\n}\r\n'
SCRIPTS = {
    "m.awk": AWK,
    "awk -v x=1 -F , -f m": AWK,
    "bash -eo pipefail m": b"x=ran\r\necho $x\r\n",
}


@pytest.mark.parametrize(("command", "text"), SCRIPTS.items(), ids=SCRIPTS)
def test_crlf_script_argument_is_normalized(tmp_path, command, text):
    (tmp_path / command.split()[-1]).write_bytes(text)
    argv = executable.resolve_command(command.split(), tmp_path, os.environ["PATH"])
    assert subprocess.check_output(argv, cwd=tmp_path) == b"ran\n"


@pytest.mark.parametrize(
    ("program", "hint"),
    [
        ("none", "NONE in capitals"),
        ("LANG=C", "-cmdenv"),
        ("~/m.py", "not expanded"),
        ("hdfs:///m.py", "-files"),
        ("\u201ccat\u201d", "curly"),
        ("python3\xa0m.py", "no-break space"),
    ],
)
def test_unknown_program_error_has_hint(tmp_path, program, hint):
    with pytest.raises(TaskFailure, match=hint):
        executable.resolve_command([program], tmp_path, "")


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("cat data", True),
        ("touch new", False),
        ("mkdir new", False),
        ("rm data", False),
        ("printf 5678 > data", False),
        ("chmod 600 data", False),
        ("cp -p data copy && mv copy data", False),
        ("chmod 777 .", False),
        ('rm -r "$PWD"', False),
    ],
)
def test_only_unmodified_working_directory_is_reusable(tmp_path, monkeypatch, script, expected):
    monkeypatch.setattr(process_tree, "may_have_descendants", lambda: False)
    directory = WorkingDirectory(tmp_path / "m", lambda path: (path / "data").write_text("1234"))
    directory.create_directory()
    subprocess.run(["sh", "-c", script], cwd=directory.path, check=True)
    assert directory.is_reusable() == expected


def test_working_directory_is_not_reusable_while_a_process_runs(tmp_path):
    directory = WorkingDirectory(tmp_path / "m", lambda _: None)
    directory.create_directory()
    with subprocess.Popen(["cat"], cwd=directory.path, stdin=subprocess.PIPE):
        assert not directory.is_reusable()


def get_cached_copy(directory, content=b""):
    def create_content(target):
        target.mkdir()
        (target / "m.py").write_text("1234")

    return distributed_cache.get_or_create(directory, CacheFile(content=content), create_content)


def test_modified_copy_is_replaced_and_kept_while_in_use(tmp_path):
    first = get_cached_copy(tmp_path)
    (first / "__pycache__").mkdir()
    (first / "__pycache__" / "m.pyc").touch()
    assert get_cached_copy(tmp_path) == first
    (first / "added").mkdir()
    second = get_cached_copy(tmp_path)
    assert os.listdir(second) == ["m.py"]
    distributed_cache.evict_entries(
        tmp_path, lambda: {distributed_cache.get_entry_key(CacheFile())}
    )
    assert (first / "m.py").exists()
    distributed_cache.evict_entries(tmp_path, set)
    assert not first.exists()
    assert get_cached_copy(tmp_path) == second


@pytest.mark.parametrize(("limit", "value"), [("MAX_BYTES", 7), ("MAX_AGE_SECONDS", 3600)])
def test_lru_entry_is_evicted_at_limit(tmp_path, monkeypatch, limit, value):
    monkeypatch.setattr(content_cache, limit, value)
    old, new = get_cached_copy(tmp_path, b"old"), get_cached_copy(tmp_path, b"new")
    os.utime(tmp_path / distributed_cache.get_entry_key(CacheFile(content=b"old")) / "lock", (0, 0))
    distributed_cache.evict_entries(tmp_path, set)
    assert (old.exists(), new.exists()) == (False, True)


@pytest.mark.parametrize("limit", ["MAX_BYTES", "MAX_MEMBERS"])
@pytest.mark.parametrize("kind", ["zip", "tar"])
def test_archive_over_limit_is_rejected(tmp_path, monkeypatch, limit, kind):
    write_files(tmp_path, {"lib/a": "a", "lib/b": "b"})
    archive = shutil.make_archive(tmp_path / "archive", kind, tmp_path / "lib")
    monkeypatch.setattr(archives, limit, 1)
    with open(archive, "rb") as source, pytest.raises(TaskFailure, match="it holds over"):
        archives.extract_archive(source, archive, tmp_path / "out")
    assert os.listdir(tmp_path / "out") == []
