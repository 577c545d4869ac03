"""Program resolution, failure hints and cgroup CPU limits."""

import os
import shutil
import subprocess
import sys

import pytest

from howdah.tasktracker.errors import TaskFailure
from howdah.tasktracker.streaming import diagnostics, executable
from howdah.tasktracker.system.resources import read_cgroup_limits


@pytest.fixture
def search_path(tmp_path):
    """A machine with `python3` but no `python`."""
    (directory := tmp_path / "bin").mkdir()
    (directory / "python3").symlink_to(os.path.realpath(sys.executable))
    for name in ("sh", "awk"):
        (directory / name).symlink_to(shutil.which(name))
    return str(directory)


SCRIPTS = {
    "env python": (["m"], b"#!/usr/bin/env python\nprint('ran')"),
    "env python with a flag": (["m"], b"#! /usr/bin/env python -u\nprint('ran')"),
    "python from another machine": (["./m"], b"#!/opt/old/bin/python\nprint('ran')"),
    "python as the command": (["python", "m"], b"print('ran')"),
    "no #! line": (["m.py"], b"print('ran')"),
    "an empty line before #!": (["m"], b"\n#!/usr/bin/env python3\nprint('ran')"),
    "a shell script with no #! line": (["m"], b"echo ran"),
    "a shell script from Windows": (["m"], b"\xef\xbb\xbf#!/bin/sh\r\n\r\necho ran\r\n"),
    "the same, named to its shell": (["sh", "-e", "m"], b"x=ran\r\necho $x\r\n"),
    "awk from Windows": (["awk", "-f", "m"], b'\xef\xbb\xbfBEGIN {\r\nprint "ran"\r\n}\r\n'),
}


@pytest.mark.parametrize(("argv", "text"), SCRIPTS.values(), ids=SCRIPTS)
def test_script_runs_with_resolved_interpreter(tmp_path, search_path, argv, text):
    (tmp_path / argv[-1]).write_bytes(text)
    command = executable.resolve_command(argv, tmp_path, search_path)
    assert subprocess.check_output(command, cwd=tmp_path, env={"PATH": search_path}) == b"ran\n"


REJECTED_INPUTS = {
    "command": ("nope", b"", 'Cannot run program "nope".*-file'),
    "absolute path": ("/no/such", b"", 'Cannot run program "/no/such"'),
    "interpreter": ("m", b"#!/usr/bin/env ruby\n", "its interpreter, ruby, is not installed"),
    "interpreter's path": ("m", b"#!/opt/R\n", "its interpreter, /opt/R, is not installed"),
    "utf-16": ("m", "#!/bin/sh\n".encode("utf-16"), "Save it as UTF-8"),
}


@pytest.mark.parametrize(
    ("program", "text", "expected_message"), REJECTED_INPUTS.values(), ids=REJECTED_INPUTS
)
def test_missing_program_is_reported(tmp_path, search_path, program, text, expected_message):
    (tmp_path / "m").write_bytes(text)
    with pytest.raises(TaskFailure, match=expected_message):
        executable.resolve_command([program], tmp_path, search_path)


HINTS = [
    (1, "m.py", "ModuleNotFoundError: No module named 'nltk'", "Python module nltk is not"),
    (1, "m.rb", "cannot load such file -- nokogiri (LoadError)", "Ruby library nokogiri"),
    (
        2,
        "python3 m.py",
        "python3: can't open file '/d/work/7/mapper/m.py': [Errno 2]",
        "\nm.py is not",
    ),
    (127, "m.sh", "m.sh: 1: jq: not found", "command jq is not found"),
    (1, "m.py", "SyntaxError: Missing parentheses in call to 'print'.", "Python 2"),
    (1, "m.py", "UnicodeDecodeError: 'utf-8' codec can't decode", "PYTHONIOENCODING"),
    (1, "m.py", "ValueError: not enough values to unpack (expected 2, got 1)", "KeyValueTextInput"),
    (1, "m.py", "ValueError: need more than 1 value to unpack", "KeyValueTextInputFormat"),
    (1, "grep x", "", "stream.non.zero.exit.is.failure=false"),
    (1, "cat | sort", "cat: '|': No such file", "without a shell"),
    (-9, "m.py", "", "code 137\nIt was killed"),
]


@pytest.mark.parametrize(("status", "command", "stderr", "expected_message"), HINTS)
def test_failure_message_has_hint(status, command, stderr, expected_message):
    assert expected_message in diagnostics.explain_exit(status, command.split(), stderr.encode())


QUOTAS = {
    "none": ("0::/a", {"a/cpu.max": "max 100000"}, []),
    "a container": ("0::/", {"cpu.max": "150000 100000"}, [2]),
    "a parent's": ("0::/a/b", {"a/b/cpu.max": "max 100000", "a/cpu.max": "50000 100000"}, [1]),
    "version 1": (
        "4:cpu,cpuacct:/docker/x\n3:memory:/",
        {"cpu,cpuacct/cpu.cfs_quota_us": "300000\n", "cpu,cpuacct/cpu.cfs_period_us": "100000\n"},
        [3],
    ),
}


@pytest.mark.parametrize(("memberships", "files", "limits"), QUOTAS.values(), ids=QUOTAS)
def test_cgroup_quota_limits_cores(tmp_path, memberships, files, limits):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert read_cgroup_limits(memberships, tmp_path) == limits
