"""Parsing a command's stderr into counters, status and log."""

from hypothesis import given
from hypothesis import strategies as st

from howdah.common.counter_names import FRAMEWORK_GROUP
from howdah.protos.generated.task_pb2 import AttemptResult
from howdah.tasktracker.reporter import Reporter, StderrReader

STDERR = (
    b"50%\rreporter:counter:g,a,1\r\nreporter:counter:g,a,-3\rreporter:status:busy\n"
    b"reporter:counter:g,a,1.5\nnot reporter:counter:g,a,7\nreporter:counter:g,b,2"
)


def build_result(chunks):
    report = Reporter("attempt", lambda progress: None)
    reader = StderrReader(report, b"reporter:")
    for chunk in (*filter(None, chunks), b""):
        reader.feed(chunk)
    report.complete_result(result := AttemptResult())
    return result


@given(st.lists(st.integers(0, len(STDERR))).map(sorted))
def test_reporter_lines_do_not_depend_on_read_boundaries(split_points):
    result = build_result(
        STDERR[a:b] for a, b in zip([0, *split_points], [*split_points, None], strict=True)
    )
    user_counters = [counter for counter in result.counters if counter.group != FRAMEWORK_GROUP]
    assert {counter.name: counter.value for counter in user_counters} == {"a": -2, "b": 2}
    assert result.status == "busy"
    assert result.stderr == b"50%\rnot reporter:counter:g,a,7\n"
    assert ["1.5" in warning for warning in result.warnings] == [True]


def test_long_status_or_counter_name_is_truncated():
    long = b"x" * 1001
    result = build_result([b"reporter:status:%s\nreporter:counter:%s,%s,1\n" % (long, long, long)])
    assert result.status == result.counters[0].group == result.counters[0].name == "x" * 1000
