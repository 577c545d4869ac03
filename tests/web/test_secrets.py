"""A job's secrets reach its tasks, across a restart, and no page, reply or stored file."""

import subprocess

import pytest

from support.clusters.gateway import SECRET, Gateway, crawl_pages, parse_job_id, parse_tracking_url
from support.clusters.local import wait_until
from support.fixtures.controlled_job import kill_daemons

MAPPER = """\
cat >/dev/null
echo "$PLAIN|$db_password|$MY_API_KEY|$(cat settings)|$*" | tee -a "$1/seen" >&2
echo "reporter:status:$PLAIN" >&2
echo "reporter:counter:Mine,$db_password,1" >&2
echo "reporter:malformed $PLAIN" >&2
until [ -e "$1/release" ]; do sleep 0.05; done
exit 3
"""


def find_files_with_secret(directory):
    files = (path for path in directory.rglob("*") if path.is_file())
    return [path for path in files if SECRET.encode() in path.read_bytes()]


@pytest.fixture
def running_job(private_cluster, tmp_path):
    """Yield the client process and the tracking URL of a job whose first attempt is blocked."""
    private_cluster.run("howdah", "start")
    private_cluster.run_dfs("-put", "-", "/in", input=b"a\n")
    (tmp_path / "mapper.sh").write_text(MAPPER)
    (tmp_path / "settings").write_text(f"--token {SECRET}-file")
    private_cluster.env["MY_API_KEY"] = f"{SECRET}-shell"
    arguments = (
        f"-u ada:{SECRET}-user -H 'Authorization: Bearer {SECRET}-header' --secret '1 {SECRET}'"
    )
    with private_cluster.spawn(
        *("mapred", "streaming", "-D", "mapreduce.map.maxattempts=2"),
        *("-D", f"db.password={SECRET}-property", "-files", "mapper.sh,settings"),
        *("-cmdenv", f"PLAIN={SECRET}-variable", "-input", "/in", "-output", "/out"),
        *("-mapper", f"sh mapper.sh {tmp_path} {arguments}"),
        cwd=tmp_path,
        stderr=subprocess.PIPE,
    ) as client:
        try:
            url = parse_tracking_url(
                next(line for line in client.stderr if b"url to track" in line)
            )
            wait_until((tmp_path / "seen").exists)
            yield client, url
        finally:
            client.kill()


def test_secrets_reach_only_the_tasks(private_cluster, running_job, tmp_path):
    client, url = running_job
    gateway, jobtracker = Gateway(private_cluster), private_cluster.home / "jobtracker"

    def read_pages():
        pages = [*crawl_pages(gateway, url), gateway.get_page("/jobtracker.jsp")]
        return "".join(page.text for page in pages)

    wait_until(lambda: "-H Authorization" in read_pages().partition("<pre")[2])
    assert SECRET not in read_pages()
    assert find_files_with_secret(jobtracker) == [jobtracker / "environments" / parse_job_id(url)]

    kill_daemons(private_cluster, "jobtracker", "tasktracker-1")
    private_cluster.run("howdah", "start")
    wait_until(lambda: len((tmp_path / "seen").read_text().splitlines()) >= 2)
    (tmp_path / "release").touch()
    assert SECRET.encode() not in client.stderr.read()
    assert client.wait() == 1
    [seen] = set((tmp_path / "seen").read_text().splitlines())
    assert seen.count(SECRET) == 7

    logs = private_cluster.run("howdah", "logs", parse_job_id(url)).stdout.decode()
    assert "-H Authorization" in logs
    assert SECRET not in logs + read_pages()
    assert find_files_with_secret(jobtracker) == []
    private_cluster.run("howdah", "stop")
    assert find_files_with_secret(private_cluster.home) == []


def test_job_without_its_private_file_is_not_resumed(private_cluster, running_job):
    client, url = running_job
    (private_cluster.home / "jobtracker/environments" / parse_job_id(url)).unlink()
    kill_daemons(private_cluster, "jobtracker")
    assert b"cannot resume" in client.stderr.read()
    assert client.wait() == 1
