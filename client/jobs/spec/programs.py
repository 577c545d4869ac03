"""Building a JobSpec's mapper, combiner and reducer."""

import os
import re
import shlex
import shutil
from typing import Literal

from ....common.conf.keys import CHILD_ENVIRONMENT, FIELD_SELECTION_SEPARATOR, INT_MAX, JOB_REDUCES
from ....common.errors import UsageError
from ....protos.generated.job_pb2 import Command, FieldSelection, StreamFormat, TaskProgram
from ..options import JobOptions, Program
from .cache_files import CacheManifest
from .job_conf import HADOOP_PACKAGE, JobConf, find_class, get_simple_name
from .tokenizer import find_shell_operator, split_command, split_command_as_hadoop

Role = Literal["mapper", "combiner", "reducer"]
Phase = Literal["map", "reduce"]
BuiltinKind = Literal["identity", "aggregate", "fields"]

MAPPERS: dict[str, BuiltinKind] = {
    "IdentityMapper": "identity",
    "FieldSelectionMapReduce": "fields",
    "FieldSelectionMapper": "fields",
}
REDUCERS: dict[str, BuiltinKind] = {
    "IdentityReducer": "identity",
    "FieldSelectionMapReduce": "fields",
    "FieldSelectionReducer": "fields",
    "ValueAggregatorReducer": "aggregate",
}
CLASSES: dict[Role, dict[str, BuiltinKind]] = {
    "mapper": MAPPERS,
    "combiner": REDUCERS | {"ValueAggregatorCombiner": "aggregate"},
    "reducer": REDUCERS,
}
PROTOCOLS = {
    "text": StreamFormat.TEXT,
    "keyonlytext": StreamFormat.KEY_ONLY_TEXT,
    "rawbytes": StreamFormat.RAW_BYTES,
    "typedbytes": StreamFormat.TYPED_BYTES,
}
# Two packages and a capitalised word, so that scripts such as word.count.R are not taken for one.
JAVA_CLASS = r"([a-z]\w*\.){2,}[A-Z][a-zA-Z0-9]*[a-z][\w$]{2,}"
MAX_SELECTED_FIELDS = 10_000


def plan_programs(
    options: JobOptions, conf: JobConf, manifest: CacheManifest
) -> dict[Role, TaskProgram]:
    """Return the job's programs by role, and add the files that they name to `manifest`."""
    programs: dict[Role, TaskProgram] = {"mapper": _plan_program("mapper", options, conf, manifest)}
    if conf.get_first(JOB_REDUCES) != "0":
        programs["reducer"] = _plan_program("reducer", options, conf, manifest)
        if combiner := _plan_combiner(options, programs["reducer"], conf, manifest):
            programs["combiner"] = combiner
    return programs


def _plan_program(
    role: Role, options: JobOptions, conf: JobConf, manifest: CacheManifest
) -> TaskProgram:
    """Build the program for `role`: a built-in class, or a command. The default is identity."""
    phase: Phase = "map" if role == "mapper" else "reduce"
    program = options.get(role)
    if program is None:
        program = conf.get_first(f"mapred.{role}.class") or next(iter(CLASSES[role]))
    match _find_builtin(program, role):
        case "identity":
            return TaskProgram(builtin=TaskProgram.IDENTITY)
        case "aggregate":
            return TaskProgram(builtin=TaskProgram.AGGREGATE)
        case "fields":
            return TaskProgram(field_selection=_build_field_selection(phase, conf))
    command = Command(
        argv=map(
            os.fsencode, manifest.add_command_files(_build_argv(program, role, conf, manifest))
        ),
        input=_build_stream_format(phase, "input", conf),
        output=_build_stream_format(phase, "output", conf),
        environment=_build_environment("reduce" if role == "reducer" else "map", conf),
    )
    return TaskProgram(command=command)


def _find_builtin(program: Program, role: Role) -> BuiltinKind | None:
    """Return the built-in that `program` names, or None for a command. Raise for other classes."""
    if not isinstance(program, str):
        return None
    if role == "reducer" and program.lower() == "aggregate":
        return "aggregate"
    if program in (f"{HADOOP_PACKAGE}mapreduce.Mapper", f"{HADOOP_PACKAGE}mapreduce.Reducer"):
        return "identity"
    if get_simple_name(program) in CLASSES[role] or _looks_like_class(program):
        return find_class(program, CLASSES[role], f"-{role}")
    return None


def _looks_like_class(program: str) -> bool:
    return program.count(".") > 1 and bool(re.fullmatch(JAVA_CLASS, program))


def _build_argv(program: Program, role: Role, conf: JobConf, manifest: CacheManifest) -> list[str]:
    """Split `program` into arguments, and warn where Hadoop or a shell would differ."""
    if isinstance(program, str) and _is_single_file_name(program, manifest):
        return [program]
    argv = split_command(program) if isinstance(program, str) else [*map(os.fspath, program)]
    if not argv or not argv[0]:
        raise UsageError(f"The {role} is empty. Name a command, or leave -{role} out.")
    if any("\0" in argument for argument in argv):
        raise UsageError(f"The {role} contains a NUL character, which is invalid in a command.")
    if isinstance(program, str) and argv != split_command_as_hadoop(program):
        conf.add_warning(
            f"Quotes group the {role}'s words as in a shell: {argv}. Hadoop would end a word "
            "at each quote, and drop empty ones."
        )
    if isinstance(program, str) and (operator := find_shell_operator(program)):
        conf.add_warning(
            f"No shell runs the {role}, so {operator} is an argument of {argv[0]}. "
            f"For a shell, write: sh -c {shlex.quote(program)}"
        )
    return argv


def _is_single_file_name(program: str, manifest: CacheManifest) -> bool:
    """Return whether `program` is one file name with a space, such as `my mapper.py`."""
    first = program.partition(" ")[0]
    return manifest.is_file(program) and not (manifest.is_file(first) or shutil.which(first))


def _build_stream_format(phase: Phase, direction: str, conf: JobConf) -> StreamFormat:
    """Return the format of the `direction` stream, "input" or "output", of a `phase` command."""
    name = f"stream.{phase}.{direction}"
    protocol = conf.get_first(name).lower() or "text"
    if protocol not in PROTOCOLS:
        conf.add_warning(f"{protocol} is none of {', '.join(PROTOCOLS)}, so text is used.")
    key_fields = conf.get_int(f"stream.num.{phase}.output.key.fields", 1, maximum=INT_MAX)
    return StreamFormat(
        protocol=PROTOCOLS.get(protocol, StreamFormat.TEXT),
        separator=conf.get_separator(f"{name}.field.separator"),
        key_fields=max(1, key_fields) if direction == "output" else 0,
    )


def _build_environment(phase: Phase, conf: JobConf) -> dict[str, bytes]:
    """Return the variables in `mapreduce.PHASE.env` and `mapreduce.PHASE.env.NAME`."""
    name = f"mapreduce.{phase}.env"
    items = (item.partition("=") for item in conf.get_first(name, CHILD_ENVIRONMENT).split(","))
    variables = {variable.strip(): value for variable, equals, value in items if equals}
    for property_name in conf:
        if property_name.startswith(f"{name}."):
            variables[property_name.removeprefix(f"{name}.")] = conf[property_name]
    return {variable: os.fsencode(value) for variable, value in variables.items() if variable}


def _plan_combiner(
    options: JobOptions, reducer: TaskProgram, conf: JobConf, manifest: CacheManifest
) -> TaskProgram | None:
    """Build the combiner, or return None if none can run with `reducer`.

    A combiner may run any number of times, so omitting it never changes a correct job's result.
    """
    combiner = _plan_program("combiner", options, conf, manifest)
    if reducer.builtin == TaskProgram.AGGREGATE:
        if not combiner.HasField("builtin"):
            conf.add_warning("The combiner is not run: aggregate brings its own, as in Hadoop.")
        return reducer
    if not combiner.HasField("command"):
        return None if combiner == TaskProgram(builtin=TaskProgram.IDENTITY) else combiner
    map_output = _build_stream_format("map", "output", conf)
    if combiner.command.output.protocol != map_output.protocol:
        conf.add_warning(
            "The combiner is not run: it would write stream.reduce.output, "
            "and the sort holds stream.map.output."
        )
        return None
    _match_map_key_fields(combiner.command.output, map_output, conf)
    return combiner


def _match_map_key_fields(output: StreamFormat, map_output: StreamFormat, conf: JobConf) -> None:
    """Give the combiner's `output` the key field count of `map_output`, unless it has its own.

    A combiner uses the reducer's properties, but must emit keys of the same form as the mapper's.
    """
    if (
        output.separator == map_output.separator
        and output.key_fields != map_output.key_fields
        and not conf.get_first("stream.num.reduce.output.key.fields")
    ):
        output.key_fields = map_output.key_fields
        conf.add_warning(
            f"The combiner's keys have {output.key_fields} fields, like the mapper's. "
            "Hadoop would use one field."
        )


def _build_field_selection(phase: Phase, conf: JobConf) -> FieldSelection:
    separator = conf.get_separator(FIELD_SELECTION_SEPARATOR)
    if re.search(rb"[\\.*+?^$|(\[{]", separator):
        conf.add_warning(
            "mapreduce.fieldsel.data.field.separator is plain text. "
            "Hadoop would read it as a regular expression."
        )
    name = f"mapreduce.fieldsel.{phase}.output.key.value.fields.spec"
    keys, values, *_ = f"{conf.get_first(name) or '0-:'}:".split(":")
    key_fields, _ignored = _parse_field_list(
        keys, name
    )  # As in Hadoop, n- selects nothing in a key.
    value_fields, open_range_start = _parse_field_list(values, name)
    if conf.get_first(name) and not (key_fields or value_fields) and open_range_start is None:
        conf.add_warning(f"{name} lists no field, so records stay whole. Hadoop would empty them.")
    return FieldSelection(
        separator=separator,
        key_fields=key_fields,
        value_fields=value_fields,
        all_values_from=open_range_start,
    )


def _parse_field_list(text: str, name: str) -> tuple[list[int], int | None]:
    """Return the fields in `text`, such as `2,4-6,9-`, and the start of its open range."""
    fields: list[int] = []
    open_range_start = None
    for item in filter(None, text.replace(" ", "").split(",")):
        if not (match := re.fullmatch("([0-9]{0,9})(?:(-)([0-9]{0,9}))?", item)):
            raise UsageError(f"{name} contains {item!r}. Its form is KEYS:VALUES, such as 0,2-3:4-")
        first = int(match[1] or 0)
        if match[2] and not match[3]:
            open_range_start = first
            continue
        selected = range(first, int(match[3] or first) + 1)
        if len(fields) + len(selected) > MAX_SELECTED_FIELDS:
            raise UsageError(f"{name} may list {MAX_SELECTED_FIELDS} fields. For all, write N-")
        fields += selected
    return fields, open_range_start
