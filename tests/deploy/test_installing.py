"""Each way to install, as an ordinary user, followed by the tutorial's commands."""

import os
import shutil
import tempfile
from pathlib import Path

import pytest

from support.clusters.local import LocalCluster
from support.fixtures.install import find_python, run_command

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]
USER_ID = 54321
AS_USER = f"setpriv --reuid={USER_ID} --regid={USER_ID} --clear-groups".split()

# An install is slow, so each installer gets one. Both pip and uv build from git.
INSTALL_CASES = [("uv", "3.11", "git"), ("pipx", "3.11", "wheel"), ("pip", "3.13", "git")]
INSTALL_COMMANDS = {
    "uv": '$UV tool install --python "$PYTHON" "$HOWDAH"',
    "pipx": '$UV tool run --python "$PYTHON" pipx install "$HOWDAH"',
    "pip": '"$PYTHON" -m venv ~/env && ~/env/bin/pip install "$HOWDAH"',
}
TUTORIAL = """
    hdfs dfs -put book.txt myinput
    hadoop jar hadoop-streaming.jar -mapper mapper.py -reducer reducer.py \
        -file mapper.py -file reducer.py -input myinput -output joboutput
    hdfs dfs -ls joboutput > listing.txt
    hdfs dfs -cat joboutput/part-00000 > cat.txt
    hdfs dfs -get joboutput/part-00000 output.txt
    hdfs dfs -rm -r -f joboutput
    hs mapper.py reducer.py myinput joboutput
    hdfs dfs -cat joboutput/part-00000 > again.txt
    howdah doctor
"""
FILES = {
    "book.txt": "to be or\nnot to be\n",
    "mapper.py": """#!/usr/bin/env python3
for word in open(0).read().split():
    print(word, 1, sep="\\t")
""",
    "reducer.py": """#!/usr/bin/env python3
from collections import Counter
for word, count in Counter(line.split()[0] for line in open(0)).items():
    print(word, count, sep="\\t")
""",
}


@pytest.fixture(scope="module")
def shared_directory(source, wheel):
    """A world-readable directory, unlike pytest's own, with the wheel, a repository and uv."""
    with tempfile.TemporaryDirectory(prefix="howdah-", dir="/tmp") as name:
        directory = Path(name)
        directory.chmod(0o755)
        shutil.copy(wheel, directory)
        shutil.copy(
            run_command("uv", "run", "--no-project", "sh", "-c", "echo $UV").strip(),
            directory / "uv",
        )
        repository = shutil.copytree(source, directory / "repository")
        git = ["git", "-C", repository, "-c", "user.name=Test", "-c", "user.email=test@localhost"]
        for step in ("init", "add --all", "commit --no-gpg-sign --message Howdah"):
            run_command(*git, *step.split())
        (directory / "cache").mkdir()
        chown_to_user(repository, directory / "cache")
        yield directory


def chown_to_user(*directories):
    if os.geteuid() == 0:
        run_command("chown", "-R", f"{USER_ID}:{USER_ID}", *directories)


def find_readable_python(version, shared_directory):
    """Return Python `version`, copied to `shared_directory` if only root can read it."""
    python = find_python(version)
    if os.geteuid() or all(directory.stat().st_mode & 0o001 for directory in python.parents):
        return python
    copy = shared_directory / version
    if not copy.exists():
        unneeded = shutil.ignore_patterns("site-packages", "test", "*.a", "*.opt-?.pyc", "share")
        shutil.copytree(python.parents[1], copy, symlinks=True, ignore=unneeded)
    return copy / "bin" / python.name


@pytest.mark.parametrize(("installer", "version", "kind"), INSTALL_CASES)
def test_unprivileged_user_installs_and_runs_tutorial(
    shared_directory, wheel, installer, version, kind
):
    python = find_readable_python(version, shared_directory)
    home = shared_directory / f"{installer} {version}"
    home.mkdir()
    for name, text in FILES.items():
        (home / name).write_text(text)
    chown_to_user(home)
    sources = {
        "wheel": shared_directory / wheel.name,
        "git": f"git+file://{shared_directory}/repository",
    }
    user = LocalCluster(home)
    user.env = {
        name: value
        for name, value in user.env.items()
        if not name.startswith(("XDG_", "VIRTUAL_ENV", "HOWDAH_"))
    }
    user.env |= {
        "HOME": str(home),
        "PATH": f"{home}/.local/bin:{home}/env/bin:{python.parent}:{os.defpath}",
        "LD_LIBRARY_PATH": f"{python.parents[1]}/lib",
        "UV_CACHE_DIR": f"{shared_directory}/cache/uv",
        "PIP_CACHE_DIR": f"{shared_directory}/cache/pip",
        "PIP_COMPILE": "false",  # Most of an install's time, and of no concern here.
        "PIPX_DEFAULT_BACKEND": "pip",
        "UV": f"{shared_directory}/uv",
        "PYTHON": str(python),
        "HOWDAH": str(sources[kind]),
    }

    def run_shell(script, **options):
        return user.run(
            *(AS_USER if os.geteuid() == 0 else []), "sh", "-ec", script, cwd=home, **options
        )

    run_shell(INSTALL_COMMANDS[installer], timeout=450)  # It downloads every dependency.
    try:
        run_shell(TUTORIAL)
    finally:
        run_shell("howdah stop")
    for name in ("cat.txt", "output.txt", "again.txt"):
        assert (home / name).read_text() == "be\t2\nnot\t1\nor\t1\nto\t2\n"
    assert "joboutput/_SUCCESS" in (home / "listing.txt").read_text()
    data = ".local/share"
    assert (home / data / "howdah").stat().st_mode & 0o777 == 0o700
    shutil.rmtree(home)
