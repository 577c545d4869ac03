"""The keyword arguments that describe a job, and the properties that they set."""

import os
from collections.abc import Mapping, Sequence
from typing import Required, TypedDict

from ...common.conf import keys
from ...common.conf.properties import Properties
from ...common.errors import UsageError
from ...protos.generated.job_pb2 import Priority

Program = str | Sequence[str]  # A command line, an argv list, or a Java class.
File = str | os.PathLike[str]


class Resources(TypedDict, total=False):
    """What each task of a phase reserves, and how many of the tasks may run concurrently."""

    memory_mb: int
    vcores: int
    gpus: int
    running_limit: int


class JobOptions(TypedDict, total=False):
    """The keyword form of the streaming options. Each overrides the property that it sets."""

    input: Required[str | Sequence[str]]  # Paths or globs. "-" is stdin.
    output: Required[str]  # "-" is stdout.
    mapper: Program | None
    combiner: Program | None
    reducer: Program | None
    reducers: int | str  # A number, or "auto" for one in each of the cluster's slots.
    sample: int | str | None  # The job reads only this many input records.
    name: str
    files: Sequence[File]  # Local unless a URI says otherwise. PATH#NAME renames.
    archives: Sequence[File]
    requirements: File | None  # A local requirements file for the commands' Python.
    env: Mapping[str, str]
    map_resources: Resources
    reduce_resources: Resources
    properties: Mapping[str, str | int | bool]
    input_format: str
    input_reader: str
    output_format: str
    partitioner: str
    io: str
    lazy_output: bool
    overwrite: bool
    overwrite_partitions: bool
    incremental: bool


READER_PREFIX = "stream.recordreader."
PROPERTIES = {
    "reducers": [keys.JOB_REDUCES],
    "name": [keys.JOB_NAME],
    "input_format": [keys.OLD_API_INPUT_FORMAT],
    "output_format": [keys.OLD_API_OUTPUT_FORMAT],
    "partitioner": [keys.OLD_API_PARTITIONER],
    "io": ["stream.map.input", "stream.map.output", "stream.reduce.input", "stream.reduce.output"],
}
RESOURCE_PROPERTIES = {  # For maps, and for reduces.
    "memory_mb": (keys.MAP_MEMORY_MB, keys.REDUCE_MEMORY_MB),
    "vcores": (keys.MAP_VCORES, keys.REDUCE_VCORES),
    "gpus": (keys.MAP_GPUS, keys.REDUCE_GPUS),
    "running_limit": (keys.RUNNING_MAP_LIMIT, keys.RUNNING_REDUCE_LIMIT),
}
PRIORITIES = ("VERY_LOW", "LOW", "NORMAL", "HIGH", "VERY_HIGH")


def check_options(options: JobOptions) -> None:
    """Raise if `options` has an unknown key, lacks a required one, or has a non-list of files."""
    known = JobOptions.__annotations__
    for name in options.keys() - known.keys():
        raise TypeError(f"A job has no option {name!r}. Choose from: {', '.join(known)}.")
    for name in JobOptions.__required_keys__ - options.keys():
        raise TypeError(f"A job needs the option {name!r}.")
    for name in ("files", "archives"):
        if isinstance(options.get(name), str | os.PathLike):
            raise TypeError(f"The option {name!r} takes a list of paths.")
    if not options["input"]:
        raise UsageError("A job needs at least one input path.")


def apply_options(options: JobOptions, properties: Properties) -> None:
    """Set the entries of `properties` that correspond to `options`."""
    for name, value in options.get("properties", {}).items():
        properties[name] = str(value).lower() if isinstance(value, bool) else str(value)
    for option in PROPERTIES.keys() & options.keys():
        properties.update(dict.fromkeys(PROPERTIES[option], str(options.get(option))))
    requests = (options.get("map_resources", {}), options.get("reduce_resources", {}))
    for phase_index, request in enumerate(requests):
        for name, amount in request.items():
            if name not in RESOURCE_PROPERTIES:
                choices = ", ".join(RESOURCE_PROPERTIES)
                raise TypeError(f"A task has no resource {name!r}. Choose from: {choices}.")
            properties[RESOURCE_PROPERTIES[name][phase_index]] = str(amount)
    if (requirements := options.get("requirements")) is not None:
        if not isinstance(requirements, str | os.PathLike) or not os.fspath(requirements):
            raise UsageError(f"The requirements must be a file's path, not {requirements!r}.")
        properties[keys.PYTHON_REQUIREMENTS] = os.fspath(requirements)
    if (sample := options.get("sample")) is not None:
        if not str(sample).strip():
            raise UsageError("The sample size is empty. Give a number of records.")
        properties[keys.SAMPLE_RECORDS] = str(sample)
    if "incremental" in options:
        properties[keys.INCREMENTAL] = "true" if options["incremental"] else "false"
    if reader := options.get("input_reader"):
        properties[READER_PREFIX + "class"], *assignments = reader.split(",")
        for name, _, value in (assignment.partition("=") for assignment in assignments):
            properties[READER_PREFIX + name] = value
    if options.get("reducer") == "NONE":
        properties[keys.JOB_REDUCES] = "0"


def parse_priority(text: str) -> Priority.ValueType:
    """Parse `text` as a priority's name, or as YARN's number for it, starting at 1."""
    name = "NORMAL" if text.upper() in ("0", "DEFAULT") else text.upper()
    if name.isdecimal():
        name = PRIORITIES[min(int(name), len(PRIORITIES)) - 1]
    if name not in PRIORITIES:
        raise UsageError(f"A priority is one of {', '.join(PRIORITIES)}, not {text!r}.")
    return Priority.Value(name)
