"""Progress bars and the summary: their text, and a job on a pseudo-terminal."""

import contextlib
import os
import pty
import re
import termios

import pytest

from howdah.client.jobs.terminal.bars import (
    Bar,
    RateEstimator,
    compute_reduced_fraction,
    format_bars,
)
from howdah.protos.generated.jobtracker_pb2 import PhaseStatus
from support.fixtures.jobs import build_local_path_options, write_files

BAR = Bar("map", PhaseStatus(tasks=12, finished_tasks=3), 0.25, rate=0.01, total_bytes=10**9)


@pytest.mark.parametrize(
    ("width", "expected"),
    [
        (63, "map    [###.........]  25%   10 MB/s   1m 15s left   3/12 tasks"),
        (46, "map    [##......]  25%   10 MB/s   1m 15s left"),
        (40, "map     25%   10 MB/s   1m 15s left"),
        (25, "map     25% 1m 15s left"),
    ],
)
def test_bar_omits_columns_to_fit(width, expected):
    assert format_bars([BAR], width) == [expected]


def test_bar_never_exceeds_width():
    assert all(len(format_bars([BAR], width)[0]) <= width for width in range(1, 200))


@pytest.mark.parametrize(
    ("fractions", "expected"),
    [([0.0], 0), ([0, 0.1, 0.2], 0.1), ([0.5, 0.6, 0.0], 0), ([0.0] + [0.5] * 50, 0.01)],
    ids=["unknown", "steady", "restarted", "stalled"],
)
def test_rate_is_estimated_from_one_sample_per_second(fractions, expected):
    estimator = RateEstimator()
    rates = [estimator.estimate_rate(fraction, now) for now, fraction in enumerate(fractions)]
    assert rates[-1] == pytest.approx(expected)


def test_fetching_is_not_reducer_progress():
    phase = PhaseStatus(tasks=2, finished_tasks=1, running_attempts=1, fraction=2 / 3)
    assert compute_reduced_fraction(phase) == pytest.approx(0.5)


def run_on_terminal(cluster, directory, size, *args):
    """Return what a job writes to a pseudo-terminal of `size`."""
    primary, secondary = pty.openpty()
    termios.tcsetwinsize(secondary, size)
    argv = ("env", "TERM=xterm", "mapred", "streaming", *build_local_path_options(directory))
    command = cluster.spawn(*argv, *args, cwd=directory, stdout=secondary, stderr=secondary)
    os.close(secondary)
    output = b""
    with open(primary, "rb", buffering=0) as terminal, contextlib.suppress(OSError):
        while chunk := terminal.read(4096):
            output += chunk
    command.wait(60)
    return output.decode().replace("\r\n", "\n")


def test_terminal_shows_bars_then_summary(cluster, tmp_path):
    script = r"cat; printf 'reporter:counter:Mine,a\033[2Jb,7\n' >&2"
    write_files(tmp_path, {"in": "a\nb\na\n", "m.sh": script})
    args = ("-mapper", "sh m.sh", "-reducer", "uniq", "-D", "mapreduce.task.profile=true")
    output = run_on_terminal(cluster, tmp_path, (24, 80), *args)
    before, _, summary = output.rpartition("\r\x1b[J")
    assert "WARN mapreduce.task.profile" in before
    assert re.search(r"reduce \[\.+\]   0%", before)
    first, *rest = [line for line in summary.splitlines() if not line.startswith("Bottleneck")]
    assert re.fullmatch(r"Job job_\S+ completed successfully in [\d.]+ s", first)
    assert rest == [
        "  map     3 records in (6 B), 3 out, 1 task",
        "  reduce  3 records in (2 keys), 2 out, 1 task",
        r"  Mine: a\x1b[2Jb=7",
        f"Output directory: file://{tmp_path}/out",
    ]


@pytest.mark.parametrize("options", [[], ["-quiet"]])
def test_failure_shows_bad_record_once(cluster, tmp_path, options):
    write_files(tmp_path, {"in": "a\nbad\nc\n"})
    args = ("-mapper", "awk '/bad/ { exit 3 }'", "-D", "mapreduce.map.maxattempts=2", *options)
    output = run_on_terminal(cluster, tmp_path, (24, 80), *args, "-D", "mapred.job.nam=x")
    assert output.count("Bad record: line 2") == output.count("WARN") == 1
    assert "failed with state FAILED" in output


def test_terminal_without_size_gets_hadoop_log(cluster, tmp_path):
    write_files(tmp_path, {"in": "a\n"})
    output = run_on_terminal(cluster, tmp_path, (0, 0), "-mapper", "cat")
    assert "INFO mapreduce.Job: Counters: " in output
    assert "\x1b" not in output
