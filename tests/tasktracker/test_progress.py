"""Progress counts what a command has consumed."""

import gzip

import pytest

import howdah
from howdah.tasktracker.progress import InputProgress
from support.clusters.local import wait_until


@pytest.mark.parametrize(
    ("offset", "expected"), [(-1, 0.2), (5, 0.3), (10, 0.4), (25, 0.7), (40, 1)]
)
def test_fraction_is_interpolated_between_chunks(offset, expected):
    progress = InputProgress()
    progress.read_fraction = 0.2

    def read_chunks():
        for progress.read_fraction, size in [(0.4, 10), (1.0, 30)]:
            yield bytes(size)

    list(progress.track_chunks(read_chunks(), len))
    with progress.watch_command(lambda: offset):
        assert progress.get_fraction() == pytest.approx(expected)
    assert progress.get_fraction() == 1


@pytest.mark.parametrize(
    ("role", "name", "line_count"),
    [
        ("mapper", "in", 40),
        ("mapper", "in.gz", 400_000),
        ("mapper", "in.gz", 100_000),
        ("reducer", "in", 400_000),
    ],
)
def test_blocked_command_shows_consumed_half(
    cluster, monkeypatch, tmp_path, remote_path, role, name, line_count
):
    text = b"".join(b"%07d\t1\n" % number for number in range(line_count))
    (tmp_path / name).write_bytes(gzip.compress(text, 1) if name.endswith(".gz") else text)
    program = f"import os, time\nn = {len(text) // 2}\nwhile n: n -= len(os.read(0, n))\n"
    command = ["python3", "-c", f"{program}time.sleep(600)"]
    monkeypatch.setenv("HOWDAH_HOME", str(cluster.home))
    monkeypatch.delenv("HADOOP_CONF_DIR", raising=False)
    with howdah.connect() as connection:
        options = {"mapper": "cat", role: command, "reducers": int(role == "reducer")}
        job = connection.jobs.submit(input=f"file://{tmp_path}", output=remote_path, **options)

        def get_fraction():
            status = job.status()
            return (
                status.maps.fraction if role == "mapper" else (3 * status.reduces.fraction - 1) / 2
            )

        try:
            wait_until(lambda: get_fraction() > 0.35)
            assert get_fraction() < 0.65
        finally:
            job.kill()
