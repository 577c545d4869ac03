import subprocess
import urllib.request
from http.cookiejar import CookieJar

import pytest

COMMANDS = ["start", "status", "stop", "logs", "ui", "token", "doctor"]
COMMANDS += ["init", "worker", "web", "health", "completion"]


def test_every_command_has_help_with_an_example(private_cluster):
    overview = private_cluster.run("howdah", "--help").stdout.decode()
    for command in COMMANDS:
        assert f"    {command}" in overview
        assert b"example" in private_cluster.run("howdah", command, "--help").stdout.lower()
    assert not private_cluster.home.exists()


@pytest.mark.parametrize(
    ("args", "usage"),
    [
        ("start-dfs.sh --help", b"howdah start"),
        ("stop-all.sh -h", b"howdah stop"),
        ("howdah help start", b"howdah start"),
        ("hdfs help fsck", b"hdfs fsck"),
    ],
)
def test_help_aliases_start_nothing(private_cluster, args, usage):
    assert usage in private_cluster.run(*args.split()).stdout.splitlines()[0]
    assert not private_cluster.home.exists()


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["statsu"], b"Did you mean status?"),
        (["start", "--workers", 65], b"from 1 to 64"),
        (["start", "--slots", 1025], b"from 0 to 1024"),
    ],
)
def test_usage_error_prints_hint(private_cluster, args, message):
    result = private_cluster.run("howdah", *args, check=False)
    assert result.returncode != 0
    assert message in result.stderr


def test_bash_completes_commands(private_cluster):
    script = private_cluster.run("howdah", "completion", "bash").stdout.decode()
    script += 'COMP_WORDS=(howdah sta); COMP_CWORD=1; _shtab_howdah; echo "${COMPREPLY[@]}"'
    assert subprocess.check_output(["bash", "-c", script]).split() == [b"start", b"status"]


def test_ui_link_authenticates_browser(cluster):
    link = cluster.run("howdah", "ui").stdout.decode().strip()
    assert cluster.run("howdah", "token").stdout.decode().strip() not in link
    cookies = urllib.request.HTTPCookieProcessor(CookieJar())
    with urllib.request.build_opener(cookies, urllib.request.ProxyHandler({})).open(link) as page:
        assert page.status == 200


def test_doctor_starts_nothing(private_cluster):
    report = private_cluster.run("howdah", "doctor").stdout.decode()
    assert str(private_cluster.home) in report
    assert "not running" in report
    assert not private_cluster.home.exists()


def test_doctor_reports_conflicting_hadoop(private_cluster, tmp_path):
    (tmp_path / "bin").mkdir()
    (hadoop := tmp_path / "bin/hadoop").write_text("#!/bin/sh\nexec java\n")
    hadoop.chmod(0o755)
    environment = {
        "PATH": f"{hadoop.parent}:{private_cluster.env['PATH']}",
        "HADOOP_HOME": str(tmp_path),
        "HADOOP_PREFIX": str(tmp_path / "gone"),
    }
    result = private_cluster.run("howdah", "doctor", env=environment, check=False)
    assert result.returncode == 1
    for message in (f"`hadoop` is {hadoop}", "HADOOP_HOME leads", "HADOOP_PREFIX is stale"):
        assert message in result.stdout.decode()


@pytest.mark.parametrize("shell", ["bash", "zsh", "fish", "tcsh"])
def test_completion_supports_each_shell(cluster, shell):
    assert b"doctor" in cluster.run("howdah", "completion", shell).stdout
