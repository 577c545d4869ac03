"""Building a JobSpec's Input: how the input is split and read."""

import os
import re

from ....common.conf import keys
from ....common.errors import UsageError
from ....formats.errors import MAX_RECORD_BYTES
from ....protos.generated.job_pb2 import Input, JobSpec
from ..options import READER_PREFIX, JobOptions
from .job_conf import JobConf, find_class, get_simple_name
from .tables import set_table_input_options

LINE_FORMATS = (Input.TEXT, Input.KEY_VALUE, Input.N_LINE, Input.COMBINED_TEXT, Input.AUTO)
# These are not in Hadoop itself, so users have them in other packages.
THIRD_PARTY_CLASSES = (
    "WholeFileInputFormat",
    "ParquetInputFormat",
    "OrcInputFormat",
    "AvroAsTextInputFormat",
)
FORMATS = {
    "TextInputFormat": Input.TEXT,
    "KeyValueTextInputFormat": Input.KEY_VALUE,
    "NLineInputFormat": Input.N_LINE,
    "CombineTextInputFormat": Input.COMBINED_TEXT,
    "SequenceFileInputFormat": Input.SEQUENCE_FILE,
    "SequenceFileAsTextInputFormat": Input.SEQUENCE_FILE_AS_TEXT,
    "SequenceFileAsBinaryInputFormat": Input.SEQUENCE_FILE_AS_BINARY,
    "FixedLengthInputFormat": Input.FIXED_LENGTH,
    "WholeFileInputFormat": Input.WHOLE_FILE,
    "ParquetInputFormat": Input.PARQUET,
    "OrcInputFormat": Input.ORC,
    "AvroAsTextInputFormat": Input.AVRO_AS_TEXT,
    "AutoInputFormat": Input.AUTO,
    "StreamInputFormat": Input.KEY_VALUE,  # Unless a record reader is set.
}
READERS = {"StreamXmlRecordReader": Input.XML, "StreamXmlRecord": Input.XML}


def plan_input(options: JobOptions, conf: JobConf) -> Input:
    """Build the Input from `options` and `conf`, except its patterns, which need the cluster."""
    if path_filter := conf.get_first(keys.INPUT_PATH_FILTER):
        raise UsageError(
            f"mapreduce.input.pathFilter.class : class not found : {path_filter}\n"
            "Howdah runs no Java. Choose the files with a glob in -input."
        )
    plan = Input(
        format=_select_format(options, conf),
        subdirectory_policy=_get_subdirectory_policy(conf),
        rejects_binary=not conf.get_first(keys.OLD_API_INPUT_FORMAT, keys.INPUT_FORMAT),
    )
    _set_split_options(plan, conf)
    _set_reader_options(plan, conf)
    _set_header_options(plan, conf)
    set_table_input_options(plan, conf)
    return plan


def _select_format(options: JobOptions, conf: JobConf) -> Input.Format.ValueType:
    """Return the format that the input format class, or the record reader class, selects."""
    name = conf.get_first(keys.OLD_API_INPUT_FORMAT, keys.INPUT_FORMAT)
    if (simple_name := name.rpartition(".")[2]) in THIRD_PARTY_CLASSES:
        name = simple_name
    input_format = find_class(name, FORMATS, "-inputformat") if name else Input.TEXT
    if input_format != Input.TEXT and "input_format" not in options:
        conf.add_warning(
            f"The input format is {name}, as a property says. Hadoop would ignore that."
        )
    reader = conf.get_first(READER_PREFIX + "class")
    is_reader_format = get_simple_name(name) == "StreamInputFormat"
    if not reader or not (is_reader_format or "input_reader" in options):
        return input_format
    if name and not is_reader_format:
        conf.add_warning(f"-inputreader reads the input, in place of the input format {name}.")
    return find_class(reader, READERS, "-inputreader")


def _get_subdirectory_policy(conf: JobConf) -> Input.SubdirectoryPolicy.ValueType:
    if conf.get_bool(keys.INPUT_RECURSIVE):
        return Input.READ
    skip = conf.get_bool(keys.INPUT_IGNORE_SUBDIRECTORIES)
    return Input.SKIP if skip else Input.REJECT


def _set_split_options(plan: Input, conf: JobConf) -> None:
    if conf.get_first(keys.JOB_MAPS):
        plan.maps = max(1, conf.get_int(keys.JOB_MAPS, 1))
    if min_split_bytes := conf.get_int(keys.MIN_SPLIT_SIZE):
        plan.min_split_bytes = min_split_bytes
    if max_split_bytes := conf.get_int(keys.MAX_SPLIT_SIZE):
        plan.max_split_bytes = max_split_bytes
    plan.split_compressed = conf.get_bool(keys.SPLIT_COMPRESSED)
    plan.sample_records = conf.get_int(keys.SAMPLE_RECORDS, 0)
    plan.lines_per_map = conf.get_int(keys.LINES_PER_MAP)


def _set_reader_options(plan: Input, conf: JobConf) -> None:
    """Set the delimiters and limits that apply to `plan.format`, and warn of the others."""
    if plan.format in (Input.TEXT, Input.COMBINED_TEXT, Input.AUTO):
        plan.record_delimiter = conf.get_separator(keys.RECORD_DELIMITER, b"")
    elif conf.get(keys.RECORD_DELIMITER):
        conf.add_warning(f"{keys.RECORD_DELIMITER} has no effect on this input format.")
    if plan.format == Input.FIXED_LENGTH:
        plan.record_bytes = _get_record_length(conf)
    if plan.format == Input.KEY_VALUE:
        plan.key_value_separator = conf.get_separator(keys.KEY_VALUE_SEPARATOR)
        if len(plan.key_value_separator) > 1:
            conf.add_warning(
                f"All of {keys.KEY_VALUE_SEPARATOR} is used. Hadoop would use its first byte."
            )
    if plan.format == Input.XML:
        plan.xml_begin, plan.xml_end = (
            _get_xml_delimiter("begin", conf),
            _get_xml_delimiter("end", conf),
        )
    if (length := conf.get_int(keys.MAX_LINE_LENGTH)) < keys.INT_MAX:
        plan.skip_lines_of_bytes = length
    if conf.get_first("stream.map.input").lower() not in ("keyonlytext", "rawbytes", "typedbytes"):
        plan.ignore_key = conf.get_bool(keys.IGNORE_INPUT_KEY, plan.format == Input.TEXT)


def _set_header_options(plan: Input, conf: JobConf) -> None:
    """Set the header's line counts and the CSV dialect, which apply to the formats of lines."""
    if conf.get_first(keys.SKIP_HEADER_LINES):
        plan.skip_header_lines = conf.get_int(keys.SKIP_HEADER_LINES, 0)
    if conf.get_first(keys.REPEAT_HEADER_LINES):
        plan.repeat_header_lines = conf.get_int(keys.REPEAT_HEADER_LINES, 0)
    plan.csv_is_quoted = conf.get_bool(keys.CSV_QUOTED)
    plan.csv_delimiter = conf.get_separator(keys.CSV_DELIMITER, b"")
    if len(plan.csv_delimiter) > 1 or plan.csv_delimiter in (b'"', b"\r", b"\n"):
        raise UsageError(
            f"{keys.CSV_DELIMITER} must be one byte other than a quote or a line ending, "
            f"not {conf[keys.CSV_DELIMITER]!r}."
        )
    values = {
        keys.SKIP_HEADER_LINES: plan.skip_header_lines,
        keys.REPEAT_HEADER_LINES: plan.repeat_header_lines,
        keys.CSV_DELIMITER: plan.csv_delimiter,
    }
    for name, value in values.items():
        if value and plan.format not in LINE_FORMATS:
            conf.add_warning(f"{name} has no effect on this input format.")


def _get_record_length(conf: JobConf) -> int:
    if not 0 < (length := conf.get_int(keys.FIXED_RECORD_LENGTH)) <= MAX_RECORD_BYTES:
        raise UsageError(
            f"Fixed record length {length} is invalid. FixedLengthInputFormat needs "
            f"-D {keys.FIXED_RECORD_LENGTH}=BYTES, from 1 to {MAX_RECORD_BYTES}."
        )
    return length


def _get_xml_delimiter(name: str, conf: JobConf) -> bytes:
    """Return the XML reader's delimiter `name`, which is "begin" or "end"."""
    if not (delimiter := conf.get(READER_PREFIX + name)):
        raise UsageError(
            f"The XML reader has no {name} mark. Give both, as in "
            "-inputreader 'StreamXmlRecordReader,begin=<page>,end=</page>'"
        )
    if conf.get_bool(READER_PREFIX + "slowmatch"):
        if re.search(r"[\\.*+?^$|(\[{]", delimiter):
            raise UsageError(
                f"The XML reader's marks are plain text, and slowmatch=true makes {delimiter} a "
                "regular expression. Remove slowmatch, and give the text that every mark has."
            )
        conf.add_warning("slowmatch has no effect: a mark inside a CDATA section counts too.")
    return os.fsencode(delimiter)


def plan_incremental(spec: JobSpec, conf: JobConf) -> None:
    """Make `spec` incremental if `conf` asks for that."""
    if not conf.get_bool(keys.INCREMENTAL):
        return
    spec.incremental.SetInParent()
    if spec.input.HasField("maps") and not spec.input.max_split_bytes:
        conf.add_warning(
            f"With -incremental, {keys.JOB_MAPS} does not size the splits, as a new file would "
            "move all of them. Set mapreduce.input.fileinputformat.split.maxsize instead."
        )
