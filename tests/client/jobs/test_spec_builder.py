"""From a command line to a JobSpec."""
# ruff: noqa: E501  (a case is a line)

import operator
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from howdah.client.jobs.spec.job_conf import JobConf
from howdah.client.jobs.spec.shuffle import parse_key_ranges
from howdah.common.conf.properties import Properties
from howdah.common.errors import UsageError
from howdah.protos.generated.job_pb2 import (
    HIGH,
    FieldSelection,
    Input,
    KeyRange,
    Output,
    Shuffle,
    StreamFormat,
    TaskProgram,
)

LIB = "org.apache.hadoop.mapred.lib."
COMPARE = "-D mapred.output.key.comparator.class=KeyFieldBasedComparator"
COMPARE_BY = f"{COMPARE} -D mapred.text.key.comparator.options"
SELECT = "-mapper FieldSelectionMapReduce -D map.output.key.value.fields.spec"
XML = "-inputreader StreamXmlRecord,begin=<a>,end=</a>"


def make_key_range(start, end=0, start_byte=1, **rest):
    return KeyRange(start_field=start, start_byte=start_byte, end_field=end, **rest)


# A command line, a field of the spec, and its value.
CASES_WITHOUT_WARNING = [
    ("", "mapper", TaskProgram(builtin=TaskProgram.IDENTITY)),
    ("", "input.patterns", ["hdfs:///user/ann/in"]),
    ("", "input.ignore_key", True),
    ("", "output.uri", "hdfs:///user/ann/out"),
    ("", "tasks.timeout_ms", 600_000),
    ("-input /a,/b/{c,d} file:///e", "input.patterns", ["hdfs:///user/ann/in", "hdfs:///a", "hdfs:///b/{c,d}", "file:///e"]),
    ("-reducer NONE -numReduceTasks 3", "reduces", 0),
    ("-numReduceTasks 4 -jobconf mapred.reduce.tasks=3", "reduces", 4),
    ("-jobconf mapred.reduce.tasks=3 -Dmapred.reduce.tasks=2", "reduces", 3),
    ("-numReduceTasks 0 -reducer false", "reducer", TaskProgram()),
    ("-mapper cat -mapper cat", "mapper.command.argv", [b"cat"]),
    ("\u2013mapper cat --reducer wc", "name", "cat | wc"),
    ("-mapper word.count.R", "mapper.command.argv", [b"word.count.R"]),
    ("-reducer Aggregate", "reducer.builtin", TaskProgram.AGGREGATE),
    (f"-D mapred.reducer.class={LIB}aggregate.ValueAggregatorReducer", "reducer.builtin", TaskProgram.AGGREGATE),
    (f"-combiner {LIB}IdentityReducer", "combiner", TaskProgram()),
    ("-mapper cat -io TypedBytes", "mapper.command.input.protocol", StreamFormat.TYPED_BYTES),
    ("-io typedbytes", "input.ignore_key", False),
    ("-mapper cat -D stream.map.output.field.separator=", "mapper.command.output.separator", b"\t"),
    ("-mapper cat -D stream.num.map.output.key.fields=0", "mapper.command.output.key_fields", 1),
    ("-mapper cat -D mapred.child.env=A=1,B=2 -D mapreduce.map.env.B=x,y", "mapper.command.environment", {"A": b"1", "B": b"x,y"}),
    ("-reducer cat -D mapreduce.map.env=A=1", "reducer.command.environment", {}),
    ("-cmdenv 'A=1 B=2' -cmdenv C=x=y", "command_environment", {"A": b"1", "B": b"2", "C": b"x=y"}),
    ("-cmdenv A=${day}/${unset} -D day=3", "command_environment", {"A": b"3/${unset}"}),
    ("-input /${day} -D day=3", "input.patterns", ["hdfs:///user/ann/in", "hdfs:///3"]),
    ("-inputformat org.apache.hadoop.streaming.AutoInputFormat", "input.format", Input.AUTO),
    ("-inputformat NLineInputFormat", "input.ignore_key", False),
    (XML, "input.xml_end", b"</a>"),
    ("-D mapred.input.dir.recursive=TRUE", "input.subdirectory_policy", Input.READ),
    ("-D mapred.min.split.size=2m", "input.min_split_bytes", 2 << 20),
    ("-D mapred.linerecordreader.maxlength=80", "input.skip_lines_of_bytes", 80),
    ("-outputformat NullOutputFormat", "output.format", Output.NULL),
    ("-D mapred.output.compress=true", "output.codec", "deflate"),
    ("-D mapred.output.compression.codec=no.Such", "output.codec", ""),
    ("-D mapred.output.compress=true -D mapred.output.compression.type=NONE -outputformat SequenceFileOutputFormat", "output.codec", ""),
    ("-D mapred.task.timeout=-1", "tasks.timeout_ms", 0),
    ("-D mapred.map.max.attempts=2", "map_retries.max_attempts", 2),
    ("-D mapred.reduce.tasks.speculative.execution=false", "reduce_retries.speculative", False),
    ("-D mapred.job.priority=high", "priority", HIGH),
    ("-D mapred.job.priority=4", "priority", HIGH),
    ("-D io.sort.mb=3", "shuffle.buffer_bytes", 3 << 20),
    ("-partitioner BinaryPartitioner -D mapred.binary.partitioner.right.offset=-6", "shuffle.binary_right_offset", -6),
    ("-partitioner HashPartitioner -D num.key.fields.for.partition=1", "shuffle.partitioner", Shuffle.HASH),
    ("-partitioner KeyFieldBasedPartitioner", "shuffle.partition_ranges", []),
    (f"{COMPARE_BY}=-nr", "shuffle.sort_ranges", [make_key_range(1, numeric=True, reverse=True)]),
    (f"{COMPARE_BY}='-r -k 1,1 -k2.3n,4.5'", "shuffle.sort_ranges", [make_key_range(1, 1, reverse=True), make_key_range(2, 4, 3, end_byte=5, numeric=True)]),
    ("-D mapred.text.key.comparator.options=-n -numReduceTasks 0", "reduces", 0),
    (f"{SELECT}=2,-1,7-:3-4,5-", "mapper.field_selection", FieldSelection(separator=b"\t", key_fields=[2, 0, 1], value_fields=[3, 4], all_values_from=5)),
    ("-libjars a.jar -jt local -tokenCacheFile t -debug", "reduces", 1),
]  # fmt: skip

# Options that Howdah and Hadoop interpret differently. Each gives exactly one warning.
CASES_WITH_WARNING = [
    ("-cmdenv 'A=two words'", "command_environment", {"A": b"two words"}),
    ("-cmdenv A", "command_environment", {}),
    (f"{XML} -D howdah.input.skip.header.lines=1", "input.format", Input.XML),
    ("-mapper 'a | b'", "mapper.command.argv", [b"a", b"|", b"b"]),
    ("-reducer no-such-tool", "reducer.command.argv", [b"no-such-tool"]),
    ("-D mapred.reduce.tasks", "reduces", 1),
    ("-D mapreduce.job.reduces=2 -D mapred.reduce.tasks=3", "reduces", 3),
    ("-mapper \"a --b=' '\"", "mapper.command.argv", [b"a", b"--b= "]),
    (r"-mapper cat -D 'stream.map.output.field.separator=\001'", "mapper.command.output.separator", b"\1"),
    ("-D mapred.textoutputformat.separator=", "output.separator", b""),
    ("-mapper cat -reducer cat -io binary", "reducer.command.output.protocol", StreamFormat.TEXT),
    ("-D stream.num.map.output.key.fields=2 -combiner cat", "combiner.command.output.key_fields", 2),
    ("-combiner cat -reducer aggregate", "combiner", TaskProgram(builtin=TaskProgram.AGGREGATE)),
    ("-combiner cat -D stream.reduce.output=keyonlytext", "combiner", TaskProgram()),
    ("-D num.key.fields.for.partition=2", "shuffle.partition_ranges", [make_key_range(1, 2)]),
    (f"{COMPARE_BY}=-rn", "shuffle.sort_ranges", [make_key_range(1, numeric=True, reverse=True)]),
    (f"{COMPARE_BY}='-u -k2'", "shuffle.sort_ranges", [make_key_range(2)]),
    ("-inputformat KeyValueTextInputFormat -D key.value.separator.in.input.line=::", "input.key_value_separator", b"::"),
    ("-inputformat NLineInputFormat -D textinputformat.record.delimiter=x", "input.record_delimiter", b""),
    ("-D mapred.input.format.class=NLineInputFormat", "input.format", Input.N_LINE),
    (f"{XML} -inputformat TextInputFormat", "input.format", Input.XML),
    ("-mapper FieldSelectionMapper -D mapred.data.field.separator=.", "mapper.field_selection.separator", b"."),
    ("-D mapred.output.compress=yes", "output.codec", "deflate"),
    ("-D stream.non.zero.exit.is.failure=maybe", "tasks.tolerate_exit_status", False),
    (f"{SELECT}=0-:", "mapper.field_selection.key_fields", []),
    ("-mapdebug show.sh", "reduces", 1),
]  # fmt: skip

REJECTED_CASES = {
    "-maper cat": "Unrecognized option: -maper\nDid you mean -mapper?",
    "-numreducetasks 2": "Did you mean -numReduceTasks?",
    "-mapper python3 m.py": "-mapper 'python3 map.py'",
    "-D a = b": "Give each setting its own option",
    "-mapper cat ' '": "space after a backslash",
    "-mapper -reducer cat": "Missing argument for option: mapper",
    "-reducer cat -reducer wc": "-reducer is given twice",
    "-mapper ''": "The mapper is empty",
    "-mapper com.example.WordMapper": "-mapper : class not found : com.example.WordMapper",
    "-inputformat com.example.TextInputFormat": "-inputformat : class not found",
    "-outputformat com.example.MultipleValueOutputFormat": "-outputformat : class not found",
    "-overwrite -overwritePartitions": "Keep one",
    "-D howdah.output.partition.columns=day,day": "names 'day' twice",
    "-D howdah.output.partition.columns=day,Day": "names 'Day' twice",
    "-D howdah.output.partition.columns=a -D howdah.output.schema=a:array<int>,b:int "
    "-outputformat ParquetOutputFormat": "whose type is not nested",
    "-D howdah.output.partition.columns=_day": "has the name '_day'",
    "-D howdah.output.partition.columns=day -outputformat SequenceFileOutputFormat": "not work",
    "-partitioner no.Such -numReduceTasks 0": "-partitioner : class not found : no.Such",
    "-D mapred.output.compress=true -D mapred.output.compression.codec=LzoCodec": "LzoCodec",
    "-D mapred.input.pathFilter.class=Mine": "class not found : Mine",
    "-D mapred.job.priority=urgent": "A priority is one of",
    "-D mapred.text.key.comparator.options=-n": "KeyFieldBasedComparator",
    f"{COMPARE_BY}=-k2,2g": "Invalid -k argument -k2,2g",
    f"{COMPARE_BY}='{'-k1 ' * 101}'": "at most 100",
    f"{SELECT}=a:b": "Its form is KEYS:VALUES",
    f"{SELECT}=0-999999999:": "may list 10000 fields",
    "-inputreader StreamXmlRecord,begin=a": "no end mark",
    "-inputreader StreamXmlRecord,begin=a.*,end=b,slowmatch=true": "regular expression",
    "-numReduceTasks many": "whole number",
    "-numReduceTasks 100001": "from 0 to 100000",
    "-D caf\udce9=1": "not valid UTF-8",
    f"-cmdenv BIG={'x' * 100_000}": "BIG does not fit",
    " ".join(f"-D p{n}={'x' * 90_000}" for n in range(6)): "does not fit",
}


def format_case_id(value):
    return ascii(value)[:60] if isinstance(value, str) else ""


@pytest.mark.parametrize(("line", "field", "value"), CASES_WITHOUT_WARNING, ids=format_case_id)
def test_option_sets_spec_field(plan, line, field, value):
    spec, _, _, warnings = plan(line)
    assert operator.attrgetter(field)(spec) == value
    assert warnings == []


@pytest.mark.parametrize(("line", "field", "value"), CASES_WITH_WARNING, ids=format_case_id)
def test_option_sets_spec_field_with_warning(plan, line, field, value):
    spec, _, _, warnings = plan(line)
    assert operator.attrgetter(field)(spec) == value
    assert len(warnings) == 1


@pytest.mark.parametrize(("line", "message"), REJECTED_CASES.items(), ids=format_case_id)
def test_invalid_option_is_rejected(plan, line, message):
    with pytest.raises(UsageError, match=re.escape(message)):
        plan(line)


def test_combiner_uses_explicit_reduce_key_field_count(plan):
    counts = "-D stream.num.map.output.key.fields=2 -D stream.num.reduce.output.key.fields=3"
    assert plan(f"-combiner cat {counts}").spec.combiner.command.output.key_fields == 3


def test_d_overrides_conf_which_overrides_site_files(plan, tmp_path, monkeypatch):
    def write_site_file(file, names):
        items = "".join(
            f"<property><name>{n}</name><value>{file}</value></property>" for n in names
        )
        (tmp_path / file).write_text(f"<configuration>{items}</configuration>")

    write_site_file("hadoop-site.xml", "abc")
    write_site_file("job.xml", "bc")
    monkeypatch.setenv("HADOOP_CONF_DIR", str(tmp_path))
    properties = plan("-D c=given -additionalconfspec job.xml").spec.properties
    assert [properties[name] for name in "abc"] == [b"hadoop-site.xml", b"job.xml", b"given"]


def test_spec_has_hadoop_derived_properties(plan):
    properties = plan("-D mapred.job.name=demo -mapper 'cat -n'").spec.properties
    assert properties["mapreduce.job.name"] == b"demo"
    assert properties["mapreduce.job.reduces"] == b"1"
    assert properties["stream.map.streamprocessor"] == b"cat+-n"
    output = properties["mapreduce.output.fileoutputformat.outputdir"]
    assert output == b"hdfs://localhost:8020/user/ann/out"
    assert "mapred.job.name" not in properties


def test_long_input_list_is_omitted_from_properties(plan):
    spec = plan("-input", *(f"logs/day-{number}" for number in range(10_000))).spec
    assert len(spec.input.patterns) == 10_001
    assert "mapreduce.input.fileinputformat.inputdir" not in spec.properties


def test_long_property_is_accepted_with_truncate_limit(plan):
    spec = plan(f"-D big={'x' * 120_000} -D stream.jobconf.truncate.limit=20000").spec
    assert spec.tasks.property_value_limit == 20_000


def test_working_directory_is_not_expanded_as_glob(plan, tmp_path, monkeypatch):
    (directory := tmp_path / "a[1]").mkdir()
    monkeypatch.chdir(directory)
    spec = plan("-fs local", paths="-input *.txt -output out").spec
    assert spec.input.patterns == [rf"file://{tmp_path}/a\[1\]/*.txt"]
    assert spec.output.uri == f"file://{directory}/out"


POSITIVE = st.integers(1, 999)
RANGES = st.builds(
    KeyRange,
    start_field=POSITIVE,
    start_byte=POSITIVE,
    end_field=POSITIVE,
    end_byte=st.integers(0, 999),
    numeric=st.booleans(),
    reverse=st.booleans(),
)


@given(st.lists(RANGES, min_size=1, max_size=5), st.sampled_from(["-k", "-k "]))
def test_key_ranges_round_trip(ranges, k):
    text = " ".join(
        f"{k}{r.start_field}.{r.start_byte}{'r' * r.reverse},{r.end_field}.{r.end_byte}{'n' * r.numeric}"
        for r in ranges
    )
    assert parse_key_ranges("options", JobConf(Properties({"options": text}))) == ranges
