"""Counters and quoted stderr, as tools and people read them."""

import pytest

from howdah.client.cli.mapred.streaming_log import escape_message
from howdah.client.jobs.counters import find_counter, format_counters, sort_counters
from howdah.protos.generated.task_pb2 import Counter

COUNTERS = [
    Counter(group="Zoo", name="b", value=-2),
    Counter(group="Zoo", name="a", value=1),
    Counter(group="App", name="n", value=3),
    Counter(group="Job Counters ", name="Launched map tasks", value=4),
    Counter(group="Map-Reduce Framework", name="Map output records", value=5),
]


def test_counter_groups_are_in_hadoop_order():
    assert list(sort_counters(COUNTERS, has_reduces=True)) == [
        "File System Counters",
        "Job Counters ",
        "Map-Reduce Framework",
        "App",
        "Shuffle Errors",
        "Zoo",
        "File Input Format Counters ",
        "File Output Format Counters ",
    ]


def test_format_counters_matches_hadoop():
    first, *lines = format_counters(sort_counters(COUNTERS, has_reduces=True)).split("\n")
    assert first == f"Counters: {sum('=' in line for line in lines)}"
    assert "\tZoo\n\t\ta=1\n\t\tb=-2" in "\n".join(lines)
    assert "\t\tMap input records=0\n\t\tMap output records=5" in "\n".join(lines)


def test_map_only_job_has_no_reduce_counters():
    text = format_counters(sort_counters(COUNTERS, has_reduces=False))
    assert not any(name in text for name in ("\tReduce", "Combine", "Map output bytes"))


@pytest.mark.parametrize(
    ("group", "name", "value"),
    [
        ("Zoo", "b", -2),
        ("Job Counters", "Launched map tasks", 4),
        ("org.apache.hadoop.mapreduce.JobCounter", "TOTAL_LAUNCHED_MAPS", 4),
        ("org.apache.hadoop.mapred.Task$Counter", "MAP_OUTPUT_RECORDS", 5),
        ("No", "such", 0),
    ],
)
def test_find_counter_accepts_display_and_java_names(group, name, value):
    assert find_counter(sort_counters(COUNTERS, has_reduces=True), group, name) == value


@pytest.mark.parametrize(
    ("text", "quoted"),
    [
        ("KeyError: 'a - b'", "KeyError: 'a - b'"),
        ("ValueError: bad CSV row: x", "ValueError: bad CSV row:\tx"),
        ("12:00 INFO app - started\nnext: line", "12:00 INFO app -\tstarted\nnext: line"),
        ("Error: A call to it failed: x", "Error: A call to it failed: x"),
        ("1 WARN [main] app: x", "1 WARN [main] app:\tx"),
        ("\x1b[2Jgone", r"\x1b[2Jgone"),
    ],
)
def test_escape_message_hides_record_separators(text, quoted):
    assert escape_message(f"state FAILED due to: x\n{text}") == f"state FAILED due to: x\n{quoted}"
