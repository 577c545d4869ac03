"""Parsing Hadoop Streaming's command line into properties and JobOptions."""

import os
import re
from typing import NamedTuple

from ....common.conf import keys
from ....common.conf.keys import DEPRECATED_KEYS
from ....common.conf.properties import Properties
from ....common.errors import UsageError
from ...jobs.options import JobOptions
from ...jobs.pipes import STANDARD_STREAM
from ...jobs.spec.tokenizer import split_paths
from ..generic_options import (
    GENERIC_OPTIONS,
    build_generic_properties,
    format_suggestion,
    normalize_option,
)

FLAGS = (
    "-background",
    "-debug",
    "-h",
    "-help",
    "-incremental",
    "-info",
    "-lazyOutput",
    "-overwrite",
    "-overwritePartitions",
    "-quiet",
    "-verbose",
)
# Each takes every argument up to the next option.
MULTI_VALUE_OPTIONS = ("-input", "-file", "-files", "-archives", "-cacheFile", "-cacheArchive")
REPEATABLE_OPTIONS = ("-D", "-conf", "-cmdenv", "-jobconf", "-libjars", "-tokenCacheFile")
# The JobOptions key of each option whose value is passed on unchanged.
KEYWORDS = {
    "-output": "output",
    "-mapper": "mapper",
    "-combiner": "combiner",
    "-reducer": "reducer",
    "-numReduceTasks": "reducers",
    "-sample": "sample",
    "-inputformat": "input_format",
    "-inputreader": "input_reader",
    "-outputformat": "output_format",
    "-partitioner": "partitioner",
    "-io": "io",
    "-requirements": "requirements",
}
PROPERTIES = {
    "-cacheFile": keys.CACHE_FILES,
    "-cacheArchive": keys.CACHE_ARCHIVES,
    "-mapdebug": keys.MAP_DEBUG_SCRIPT,
    "-reducedebug": keys.REDUCE_DEBUG_SCRIPT,
}
DEPRECATED_OPTIONS = {"-dfs": "-fs", "-additionalconfspec": "-conf"}
KNOWN_OPTIONS = {
    *FLAGS,
    *MULTI_VALUE_OPTIONS,
    *REPEATABLE_OPTIONS,
    *KEYWORDS,
    *PROPERTIES,
    *DEPRECATED_OPTIONS,
    *GENERIC_OPTIONS,
}
ASSIGNMENT_PATTERN = "[A-Za-z_][A-Za-z0-9_.]*=.*"

ParsedOptions = dict[str, list[str]]  # The values of each option present, in order.


class Invocation(NamedTuple):
    """A parsed streaming command line, with the warnings that parsing it produced."""

    properties: Properties
    options: JobOptions
    warnings: list[str]


def parse_arguments(args: list[str]) -> ParsedOptions:
    """Group `args` by option. Unlike in Hadoop, the options may come in any order."""
    parsed: ParsedOptions = {}
    remaining_args = args[::-1]
    option = ""
    while remaining_args:
        argument, previous = remaining_args.pop(), option
        option = DEPRECATED_OPTIONS.get(normalize_option(argument), normalize_option(argument))
        if option in FLAGS:
            parsed[option] = []
        elif option in KNOWN_OPTIONS:
            _add_values(parsed, option, _take_values(option, remaining_args))
        elif _is_joined_property(option):
            _add_values(parsed, "-D", [option[2:]])
        else:
            raise _make_unexpected_argument_error(argument, previous)
    return parsed


def is_option(argument: str) -> bool:
    """Return whether `argument` starts with a hyphen, and is not the path of stdin or stdout."""
    return argument != STANDARD_STREAM and normalize_option(argument).startswith("-")


def _is_joined_property(option: str) -> bool:
    return option.startswith("-D") and ("=" in option or "." in option)


def _take_values(option: str, remaining_args: list[str]) -> list[str]:
    """Pop the values of `option` from `remaining_args`, which is in reverse order."""
    if not remaining_args or normalize_option(remaining_args[-1]) in KNOWN_OPTIONS:
        raise UsageError(f"Missing argument for option: {option[1:]}")
    values = [remaining_args.pop()]
    while option in MULTI_VALUE_OPTIONS and remaining_args and not is_option(remaining_args[-1]):
        values.append(remaining_args.pop())
    return values


def _add_values(parsed: ParsedOptions, option: str, values: list[str]) -> None:
    """Record `values` in `parsed`. Raise if a single-valued `option` has another value."""
    if option in MULTI_VALUE_OPTIONS or option in REPEATABLE_OPTIONS:
        parsed.setdefault(option, []).extend(values)
    elif parsed.setdefault(option, values) != values:
        raise UsageError(
            f"{option} is given twice, as {parsed[option][0]!r} and as {values[0]!r}. Keep one."
        )


def _make_unexpected_argument_error(argument: str, previous_option: str) -> UsageError:
    """Return the error for `argument`, with a hint that depends on `previous_option`."""
    if (option := normalize_option(argument)).startswith("-"):
        suggestion = format_suggestion(option.partition("=")[0], KNOWN_OPTIONS)
        return UsageError(f"Unrecognized option: {argument}\n{suggestion}".strip())
    if not argument.strip():
        hint = "Look for a space after a backslash at the end of a line, or an empty variable."
    elif previous_option.startswith(("-D", "-jobconf", "-cmdenv")):
        hint = "Give each setting its own option, and quote any spaces: -D 'NAME=A VALUE'."
    else:
        hint = "Put straight quotes around a command that has spaces: -mapper 'python3 map.py'."
    return UsageError(f"Found unexpected arguments on the command line: [{argument}]\n{hint}")


def build_invocation(parsed: ParsedOptions) -> Invocation:
    """Convert `parsed` to properties and JobOptions. Raise if -input or -output is missing."""
    inputs = [path for text in parsed.get("-input", []) for path in split_paths(text)]
    if not inputs:
        raise UsageError("Required argument: -input <name>")
    if "-output" not in parsed:
        raise UsageError("Required argument: -output <name>")
    if "-background" in parsed and parsed["-output"] == [STANDARD_STREAM]:
        raise UsageError("-output - waits for the job's output, so it excludes -background.")
    warnings: list[str] = []
    scripts = _get_file_list(parsed, "-file")
    options = JobOptions(
        input=inputs,
        output=parsed["-output"][0],
        files=[*_get_file_list(parsed, "-files"), *scripts],
        archives=_get_file_list(parsed, "-archives"),
        env=_parse_environment(parsed.get("-cmdenv", []), warnings),
        lazy_output="-lazyOutput" in parsed,
        overwrite="-overwrite" in parsed,
        overwrite_partitions="-overwritePartitions" in parsed,
    )
    if "-incremental" in parsed:
        options["incremental"] = True
    for option in KEYWORDS.keys() & parsed.keys():
        value = parsed[option][0]
        if option in ("-mapper", "-combiner", "-reducer"):
            value = _use_cache_file_name(value, scripts)
        options[KEYWORDS[option]] = value  # type: ignore[literal-required]
    return Invocation(_build_properties(parsed, warnings), options, warnings)


def _get_file_list(parsed: ParsedOptions, option: str) -> list[str]:
    return [file for text in parsed.get(option, []) for file in _split_file_list(text)]


def _split_file_list(text: str) -> list[str]:
    """Split `text` at its commas, unless it is the name of a local file."""
    if "," not in text or os.path.exists(text):
        return [text]
    return [item.strip() for item in text.split(",") if item]


def _use_cache_file_name(command: str, files: list[str]) -> str:
    """Replace the program in `command` with its base name if it is one of `files`.

    A program named by -file runs from the task's working directory, even if its path is absolute.
    """
    for program in (command.partition(" ")[0], command):  # Its name may hold spaces.
        for file in files:
            if "/" in program and os.path.realpath(program) == os.path.realpath(file):
                return os.path.basename(file) + command.removeprefix(program)
    return command


def _parse_environment(assignments: list[str], warnings: list[str]) -> dict[str, str]:
    """Return the variables in the -cmdenv `assignments`, and append to `warnings`."""
    variables = {}
    for assignment in assignments:
        tokens = [token for token in assignment.split(" ") if token]
        is_several = len(tokens) > 1 and all(
            re.fullmatch(ASSIGNMENT_PATTERN, token) for token in tokens
        )
        for name, equals, value in (
            item.partition("=") for item in (tokens if is_several else [assignment])
        ):
            if not (name and equals):
                warnings.append(f"-cmdenv {name} is ignored: its form is NAME=VALUE.")
                continue
            variables[name] = value
            if " " in value:
                warnings.append(f"-cmdenv {name} keeps its spaces. Hadoop would cut it short.")
    return variables


def _build_properties(parsed: ParsedOptions, warnings: list[str]) -> Properties:
    """Return the job's properties, and append to `warnings`.

    In increasing precedence: site files, -conf, -D, -jobconf, and the options that set a property.
    """
    generic = [
        (option, value) for option in ("-fs", "-jt", "-conf") for value in parsed.get(option, [])
    ]
    properties = build_generic_properties(generic)
    set_by_new_name = set()
    for option in ("-D", "-jobconf"):
        for name, equals, value in (
            assignment.partition("=") for assignment in parsed.get(option, [])
        ):
            if not (name and equals):
                warnings.append(f"{option} {name} is ignored: its form is NAME=VALUE.")
                continue
            if (new_name := DEPRECATED_KEYS.get(name)) in set_by_new_name and properties[
                name
            ] != value:
                warnings.append(f"{name} overrides {new_name}. Hadoop would ignore the old name.")
            properties[name] = value
            set_by_new_name.add(name)
    for option in PROPERTIES.keys() & parsed.keys():
        properties[PROPERTIES[option]] = ",".join(parsed[option])
    return properties
