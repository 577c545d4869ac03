"""Planning a job's Python environments: real uv, wheels that the tests build, and no cluster."""

import base64
import functools
import http.server
import os
import sys
import tarfile
import threading
from pathlib import Path

import pytest

from howdah.client.jobs.spec.python import builder, scripts, targets
from howdah.client.jobs.spec.python.requirements import Requirements
from howdah.common.errors import UsageError
from howdah.common.python_commands import count_interpreter_arguments
from howdah.common.storage import content_cache
from howdah.protos.generated.job_pb2 import PythonInterpreter
from support.fixtures.wheels import (
    build_offline_environment,
    build_script,
    write_project,
    write_wheel,
)

PASSWORD = "hunter2-of-the-index"


@pytest.fixture(autouse=True)
def _use_private_wheels(tmp_path, monkeypatch):
    for name, value in build_offline_environment(tmp_path).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("UV_FIND_LINKS", str(tmp_path / "wheels"))
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.defpath}")
    write_wheel(tmp_path / "wheels", "alpha", "1.0")
    write_wheel(tmp_path / "wheels", "alpha", "2.0")
    write_wheel(tmp_path / "wheels", "beta", requires=["alpha<2"])


@pytest.fixture
def plan_environments(plan):
    """Return the environments' archives for a command line, and `requirements` in r.txt."""

    def plan_command_line(requirements=None, line="-mapper cat -requirements r.txt"):
        if requirements is not None:
            Path("r.txt").write_bytes(
                requirements.encode() if isinstance(requirements, str) else requirements
            )
        return [file for file in plan(line).cache_files if file.python]

    return plan_command_line


def read_member(file, name):
    with tarfile.open(file.status.path) as archive:
        return archive.extractfile(name).read().decode()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_requirements_file_with_crlf_comments_and_includes(plan_environments, tmp_path, encoding):
    write_wheel(tmp_path / "local", "gamma", "1.0")
    write_wheel(tmp_path / "local", "gamma", "2.0rc1")
    write_wheel(tmp_path / "with space", "delta")
    Path("local/base.txt").write_bytes("--pre\r\n-f local\r\ngamma\r\n".encode(encoding))
    text = "beta  # caf\xe9\r\n\r\n-r local/base.txt\r\n./with space/delta-1.0-py3-none-any.whl"
    [file] = plan_environments(text.encode(encoding))
    assert file.python.packages == ["alpha==1.0", "beta==1.0", "delta==1.0", "gamma==2.0rc1"]


def test_requirements_from_pipe(plan_environments):
    reader, writer = os.pipe()
    os.write(writer, b"alpha\n")
    os.close(writer)
    with open(reader):
        [file] = plan_environments(line=f"-mapper cat -requirements /dev/fd/{reader}")
    assert file.python.packages == ["alpha==2.0"]


@pytest.mark.parametrize(
    ("requirements", "message"),
    [
        ("alpha\nabsent-package\n", "absent-package"),
        ("alpha==3", "alpha==3"),
        ("beta\nalpha==2", "(?s)beta.*alpha"),
        ("alpha = 1", r"in\s+`r.txt`"),
        ("-r absent.txt", "absent.txt"),
        (None, "requirements file r.txt: No such file"),
    ],
)
def test_invalid_requirements_error_names_cause(plan_environments, requirements, message):
    with pytest.raises(UsageError, match=message):
        plan_environments(requirements)


def test_archive_is_reused_and_reproducible(plan_environments, monkeypatch):
    [first] = plan_environments("beta")
    content, inode = Path(first.status.path).read_bytes(), os.stat(first.status.path).st_ino
    [second] = plan_environments("# The same packages.\nalpha==1.0\nbeta")
    assert os.stat(second.status.path).st_ino == inode
    os.unlink(first.status.path)
    [rebuilt] = plan_environments("beta")
    assert Path(rebuilt.status.path).read_bytes() == content
    assert sys.prefix.encode() not in content

    os.utime(rebuilt.status.path, (0, 0))
    plan_environments("alpha")
    assert not os.path.exists(rebuilt.status.path)


@pytest.mark.parametrize("requirement", ["alpha", "wheels/alpha-2.0-py3-none-any.whl"])
def test_rebuilt_wheel_with_same_version_is_not_stale(plan_environments, requirement):
    for value in ("old", "new"):
        os.utime(write_wheel("wheels", "alpha", "2.0", source=f"VALUE = {value!r}"), (1e9, 1e9))
        [file] = plan_environments(requirement)
        assert f"VALUE = {value!r}" in read_member(file, "site-packages/alpha.py")


@pytest.mark.parametrize("requirement", ["./project", "-e project"])
def test_edited_source_directory_is_not_stale(plan_environments, tmp_path, requirement):
    write_project(tmp_path / "project", "VALUE = 'old'")
    [first] = plan_environments(requirement)
    assert "'old'" in read_member(first, "site-packages/library.py")
    assert plan_environments()[0].status.path == first.status.path
    Path("project/library.py").write_text("VALUE = 'new'")
    Path("project/requires.txt").write_text("alpha")
    [second] = plan_environments()
    assert "'new'" in read_member(second, "site-packages/library.py")
    assert second.python.packages == ["alpha==2.0", "library"]


class PrivateHandler(http.server.SimpleHTTPRequestHandler):
    def send_head(self):
        expected = base64.b64encode(f"ann:{PASSWORD}".encode()).decode()
        if self.headers["Authorization"] == f"Basic {expected}":
            return super().send_head()
        return self.send_error(401)

    def log_message(self, *_):
        pass


@pytest.fixture
def private_index(tmp_path, monkeypatch):
    """A server on the loopback interface that has `gamma`, and requires a password."""
    write_wheel(tmp_path / "index/gamma", "gamma")
    Path(os.environ["UV_CONFIG_FILE"]).write_text("")
    monkeypatch.setenv("UV_HTTP_RETRIES", "0")
    handler = functools.partial(PrivateHandler, directory=tmp_path / "index")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        server.url = f"http://ann:{PASSWORD}@127.0.0.1:{server.server_port}"
        yield server
        server.shutdown()


@pytest.mark.parametrize("line", ["gamma", "gamma @ URL/gamma/gamma-1.0-py3-none-any.whl"])
def test_index_password_is_in_no_plan_or_archive(plan, private_index, line):
    Path("r.txt").write_text(f"--index-url URL\n{line}".replace("URL", private_index.url))
    planned = plan("-mapper cat -requirements r.txt")
    [file] = planned.cache_files
    assert file.python.packages == ["gamma==1.0"]
    assert PASSWORD not in repr(planned)
    assert b"127.0.0.1" not in Path(file.status.path).read_bytes()


@pytest.mark.parametrize(
    "line", ["absent", "absent @ URL[x", "absent @ URL/absent-1-py3-none-any.whl?t=${TOKEN}"]
)
def test_index_password_is_in_no_error(plan_environments, private_index, monkeypatch, line):
    monkeypatch.setenv("TOKEN", PASSWORD[::-1])
    with pytest.raises(UsageError, match="absent") as error:
        plan_environments(f"--index-url URL\n{line}".replace("URL", private_index.url))
    assert PASSWORD not in str(error.value)
    assert PASSWORD[::-1] not in str(error.value)


def test_unreachable_index_falls_back_to_cache(plan, plan_environments, private_index):
    plan_environments(f"--index-url {private_index.url}\ngamma\nalpha")
    private_index.shutdown()
    private_index.server_close()
    planned = plan("-mapper cat -requirements r.txt")
    assert planned.cache_files[0].python.packages == ["alpha==2.0", "gamma==1.0"]
    assert "index is unreachable" in planned.warnings[0]
    write_wheel("wheels", "alpha", "2.0", source="VALUE = 'new'")
    with pytest.raises(UsageError, match=r"Failed to fetch.*gamma"):
        plan_environments()


def test_script_names_its_own_index(plan_environments, private_index, monkeypatch):
    monkeypatch.delenv("UV_CONFIG_FILE")
    Path("m.py").write_text(
        '# /// script\n# dependencies = ["gamma", "alpha"]\n# [[tool.uv.index]]\n'
        f'# url = "{private_index.url}"\n# default = true\n# ///\n'
    )
    Path("r.txt").write_text("./wheels/alpha-1.0-py3-none-any.whl")
    for value in ("old", "new"):
        write_wheel("wheels", "alpha", source=f"VALUE = {value!r}")
        [file] = plan_environments(line="-mapper m.py -requirements r.txt")
        assert file.python.packages == ["alpha==1.0", "gamma==1.0"]
        assert f"VALUE = {value!r}" in read_member(file, "site-packages/alpha.py")


def test_paths_may_be_relative_to_requirements_file(plan_environments, tmp_path):
    write_wheel(tmp_path / "my job", "gamma")
    write_wheel(tmp_path / "my job/vendor", "delta")
    write_project(tmp_path / "my job/project")
    Path("my job/r.txt").write_text(
        "-r r.txt\n--find-links=vendor\ndelta\n-e ./project[extra]\n"
        "gamma-1.0-py3-none-any.whl; python_version > '3'\n"
    )
    [file] = plan_environments(line="-mapper cat -requirements 'my job/r.txt'")
    assert file.python.packages == ["delta==1.0", "gamma==1.0", "library"]


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("m.py", ["m.py"]),
        ("tool", ["tool"]),
        ("python3 -u -W ignore src/m.py r.py", ["src/m.py"]),
        ("/usr/bin/python3 m.py", ["m.py"]),
        ("uv run --script m.py", ["m.py"]),
        ("sh -c 'A=1 ./m.py|sort; timeout 5 python r.py'", ["./m.py", "r.py"]),
        ("/bin/sh -ex wrapper.sh python3 m.py --step-num=0", ["m.py"]),
        ("grep -f m.py", []),
        ("python3 -m pyflakes m.py", []),
        ("packed/bin/python m.py", []),
        ("sh -c 'cat m.py'", []),
    ],
)
def test_only_scripts_that_run_provide_metadata(plan, monkeypatch, tmp_path, command, expected):
    (tmp_path / "src").mkdir()
    for name in ("m.py", "r.py", "src/m.py", "tool"):
        Path(name).write_text(build_script("alpha", "alpha", first_line="#!/usr/bin/python3"))
    Path("wrapper.sh").write_text('"$@"')
    requests = []
    monkeypatch.setattr(
        builder, "build_environments", lambda *args: requests.extend(args[-1]) or []
    )
    plan("-files m.py,r.py,src,tool,wrapper.sh -mapper", command)
    assert [script.name for request in requests for script in request.scripts] == expected


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("# /// script\r\n# a = 1\r\n#\r\n# /// \r\n# A comment.\r\n", "a = 1\n\n"),
        ("# /// script\n# a = '''\n# ///\n# '''\n# ///", "a = '''\n///\n'''\n"),
        ("# /// other\n# a = 1\n# ///\n", ""),
        ("x = '# /// script'\n", ""),
    ],
)
def test_metadata_block_is_extracted(source, expected):
    assert scripts.extract_metadata(source, "m.py", pytest.fail) == expected


def test_unclosed_metadata_block_is_ignored_with_warning(plan):
    Path("m.py").write_text("# /// script\n# dependencies = ['alpha']\nimport os\n")
    planned = plan("-mapper m.py")
    assert [file.name for file in planned.cache_files] == ["m.py"]
    assert "m.py is not closed" in planned.warnings[0]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (build_script("x", "alpha=1"), "m.py is invalid: 'alpha=1' is not a requirement"),
        ("# /// script\n# ///\n\n# /// script\n# ///\n", "m.py has 2"),
        ("# /// script\n# dependencies = [alpha]\n# ///\n", "m.py is invalid"),
        ("# /// script\n# dependencies = 'alpha'\n# ///\n", "m.py"),
        ("# /// script\n# requires-python = '>=4'\n# ///\n", "m.py requires Python >=4"),
        (build_script("x", "absent"), "m.py depends on absent"),
    ],
)
def test_invalid_metadata_is_rejected_unless_disabled(plan_environments, source, message):
    Path("m.py").write_text(source)
    with pytest.raises(UsageError, match=message):
        plan_environments(line="-mapper m.py")
    assert plan_environments(line="-mapper m.py -D howdah.python.inline.metadata=false") == []


def test_metadata_adds_to_requirements_file_and_has_relative_sources(plan_environments, tmp_path):
    write_wheel(tmp_path / "src/vendor", "gamma")
    Path("src/m.py").write_text(
        '\ufeff# /// script\n# dependencies = ["beta", "gamma"]\n# [tool.uv.sources]\n'
        '# gamma = { path = "vendor/gamma-1.0-py3-none-any.whl" }\n# ///\n',
        newline="\r\n",
    )
    files = plan_environments(
        "alpha", "-mapper src/m.py -combiner cat -reducer cat -requirements r.txt"
    )
    assert [(file.python.roles, file.python.packages) for file in files] == [
        (["mapper"], ["alpha==1.0", "beta==1.0", "gamma==1.0"]),
        (["combiner", "reducer"], ["alpha==2.0"]),
    ]


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("/opt/bin/python3.12 -u m.py", 1),
        ("/usr/bin/env -S python -u", 3),
        ("env -S uv run --quiet --script ./m", 6),
        ("uv run m.py -q", 2),
        ("uv run --with numpy m.py", 0),
        ("uv pip list", 0),
        ("python2 m.py", 0),
        ("packed/bin/python m.py", 0),
        ("env", 0),
    ],
)
def test_interpreter_arguments_are_counted(command, expected):
    assert count_interpreter_arguments(command.split()) == expected


def make_interpreter(version, machine="x86_64", system="glibc", system_version="2.36"):
    abi = "cpython-" + "".join(version.split(".")[:2])
    return PythonInterpreter(
        version=version, abi=abi, machine=machine, system=system, system_version=system_version
    )


@pytest.fixture
def set_workers(monkeypatch):
    """Make the planner see a cluster whose workers have the given interpreters."""
    monkeypatch.setattr("howdah.common.cluster.discovery.Cluster.is_local", False)

    def set_interpreters(*interpreters):
        by_worker = {f"worker-{index}": each for index, each in enumerate(interpreters)}
        monkeypatch.setattr(targets, "list_worker_interpreters", lambda _: by_worker)

    return set_interpreters


def test_each_kind_of_worker_gets_its_wheel_of_one_version(plan_environments, set_workers):
    tags = ["cp310-cp310-manylinux_2_28_aarch64", "cp313-cp313-macosx_14_0_arm64"]
    for tag in (*tags, "cp310-cp310-manylinux_2_34_aarch64"):
        write_wheel("wheels", "native", "1.0", source=f"# {tag}", tag=tag)
    write_wheel("wheels", "native", "2.0", tag=tags[1])
    workers = [
        make_interpreter("3.13.1", "aarch64", "macos", "15.2"),
        make_interpreter("3.10.9", "aarch64", system_version="2.30"),
        make_interpreter("3.10.4", "aarch64"),
    ]
    set_workers(*workers)
    files = plan_environments("native")
    assert [file.python.packages for file in files] == [["native==1.0"]] * 2
    for file, tag in zip(files, tags, strict=True):
        assert tag in read_member(file, "site-packages/native.py")

    set_workers(*workers, make_interpreter("3.14.0", system="musl", system_version=""))
    with pytest.raises(UsageError, match=r"(?s)Python 3.14.0 \(cpython-314, x86_64, musl.*native"):
        plan_environments()


@pytest.mark.parametrize(
    ("worker", "message"),
    [
        (PythonInterpreter(), "the worker w has no python3"),
        (make_interpreter("3.9.2"), "requires Python >=3.10, but python3 on the worker w is 3.9.2"),
        (make_interpreter("3.12.0", "s390x"), "s390x.*Submit the job from such a worker"),
    ],
)
def test_unusable_worker_is_rejected(worker, message):
    requirements = Requirements("m.py")
    requirements.python &= ">=3.10"
    with pytest.raises(UsageError, match=message):
        targets.choose_remote_targets(requirements, {"w": worker}, make_interpreter("3.12.0"))


@pytest.mark.parametrize(
    ("entries", "expected"),
    [
        ([("old", 6, 200), ("new", 6, 100), ("small", 4, 300)], ["old"]),
        ([("expired", 1, 90_000), ("recent", 1, 80_000)], ["expired"]),
        ([("in use", 50, 5), ("idle", 1, 100)], ["idle"]),
    ],
)
def test_evictions_follow_size_age_and_grace_period(entries, expected):
    selected = content_cache.select_evictions(map(content_cache.Entry._make, entries), 100, 60)
    assert [*selected] == expected


@pytest.fixture
def pip_configuration(tmp_path, monkeypatch):
    """The path of the user's pip.conf, with no other configuration of pip or uv."""
    for name in [name for name in os.environ if name.startswith("PIP_") or "INDEX" in name]:
        monkeypatch.delenv(name)
    monkeypatch.delenv("UV_CONFIG_FILE")
    for name in ("HOME", "XDG_CONFIG_HOME", "XDG_CONFIG_DIRS"):
        monkeypatch.setenv(name, str(tmp_path))
    (tmp_path / "pip").mkdir()
    return tmp_path / "pip/pip.conf"


def test_pip_configuration_names_the_index(plan_environments, private_index, pip_configuration):
    pip_configuration.write_text(f"[global]\nindex_url = {private_index.url}\nfind-links = /absent")
    assert plan_environments("gamma")[0].python.packages == ["gamma==1.0"]
    with pytest.raises(UsageError, match="absent") as error:
        plan_environments("absent")
    assert PASSWORD not in str(error.value)


@pytest.mark.parametrize("source", ["file", "uv.toml", "UV_DEFAULT_INDEX", "PIP_INDEX_URL"])
def test_other_settings_override_pip_configuration(
    plan_environments, private_index, pip_configuration, monkeypatch, source
):
    pip_configuration.write_text(f"[install]\nindex-url = {pip_configuration.parent}\n")
    url = private_index.url
    if source == "uv.toml":
        Path(source).write_text(f'[[index]]\nurl = "{url}"\ndefault = true\n')
    elif source != "file":
        monkeypatch.setenv(source, url)
    [file] = plan_environments(f"-i {url}\ngamma" if source == "file" else "gamma")
    assert file.python.packages == ["gamma==1.0"]


@pytest.mark.parametrize(("first_line", "count"), [("", 0), ("#!/usr/bin/env -S uv run", 1)])
def test_metadata_without_packages_keeps_installed_ones(plan_environments, first_line, count):
    metadata = '# /// script\n# requires-python = ">=3.8"\n# dependencies = []\n# ///\n'
    Path("m.py").write_text(f"{first_line}\n{metadata}")
    assert len(plan_environments(line="-mapper m.py")) == count
