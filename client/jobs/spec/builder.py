"""Building the JobSpec that the cluster runs from a job's options."""

import os
import shutil
from collections.abc import Mapping
from functools import partial
from typing import NamedTuple
from urllib.parse import quote_plus

from ....common import globs, paths
from ....common.conf import keys
from ....common.errors import UsageError
from ....protos.generated.job_pb2 import JobSpec, RetryPolicy, TaskConfig
from ..context import JobContext
from ..options import JobOptions, apply_options, check_options, parse_priority
from ..property_warnings import list_property_warnings
from .bad_records import plan_bad_records
from .cache_files import CacheFileSource, CacheManifest
from .input import plan_incremental, plan_input
from .job_conf import JobConf
from .output import plan_output
from .programs import Phase, plan_programs
from .python.planner import plan_environments
from .resources import set_resources
from .s3_settings import add_s3_settings
from .shuffle import attach_partition_file, get_named_partitioner, plan_shuffle

# Linux refuses to start a program with a variable over 128 KiB, and macOS with 1 MiB in all.
MAX_VARIABLE_BYTES = 100_000
MAX_ENVIRONMENT_BYTES = 500_000
MAX_DERIVED_CHARACTERS = 20_000


class JobPlan(NamedTuple):
    """A validated job that is ready for submission."""

    spec: JobSpec  # Without its files, which are read at submission.
    cache_files: list[CacheFileSource]
    implicit_files: list[str]  # Added to the distributed cache because a command names them.
    warnings: list[str]


def plan_job(context: JobContext, options: JobOptions) -> JobPlan:
    """Plan the job in `options` for the cluster of `context`. Raise UsageError if invalid."""
    check_options(options)
    conf = JobConf(context.properties)
    apply_options(options, conf)
    for warning in list_property_warnings(conf):
        conf.add_warning(warning)
    context = context.apply_job_properties(conf)
    manifest = CacheManifest(context, options, conf)
    try:
        spec = _build_spec(options, conf, manifest)
        attach_partition_file(spec.shuffle, conf, manifest, context)
        _set_user_and_paths(spec, options, conf, context)
        plan_bad_records(spec, conf, partial(_resolve_uri, context=context))
        _set_environment(spec, options.get("env", {}), conf, context)
        cache_uris = [source.uri for source in manifest.sources.values()]
        add_s3_settings(spec, cache_uris, conf, is_local_cluster=context.cluster.is_local)
    except UnicodeEncodeError as error:
        raise UsageError(f"{error.object!r} is not valid UTF-8, as a name must be.") from None
    environments = plan_environments(context, spec, conf, manifest)
    if context.cluster.is_local and not environments:  # Those may have console scripts.
        _check_reducer_exists(spec, manifest, conf)
    cache_files = [*manifest.sources.values(), *environments]
    return JobPlan(spec, cache_files, manifest.implicit_files, conf.warnings)


def _build_spec(options: JobOptions, conf: JobConf, manifest: CacheManifest) -> JobSpec:
    """Build the parts of the spec that do not depend on the cluster or the user."""
    reduces = conf.get_int(keys.JOB_REDUCES)
    conf[keys.JOB_REDUCES] = str(reduces)
    get_named_partitioner(conf)  # Rejects an unknown class, even in a map-only job.
    programs = plan_programs(options, conf, manifest)
    spec = JobSpec(
        priority=parse_priority(conf.get_trimmed(keys.JOB_PRIORITY)),
        input=plan_input(options, conf),
        mapper=programs["mapper"],
        combiner=programs.get("combiner"),
        reducer=programs.get("reducer"),
        reduces=reduces,
        shuffle=plan_shuffle(conf) if reduces else None,
        output=plan_output(options, conf),
        tasks=_build_task_config(conf),
        map_retries=_build_retry_policy("map", conf),
        reduce_retries=_build_retry_policy("reduce", conf),
    )
    name = os.fsencode(conf.get_first(keys.JOB_NAME)).decode(errors="replace")
    spec.name = name or build_default_job_name(spec)
    set_resources(spec, conf, options.get("env", {}))
    plan_incremental(spec, conf)
    spec.output.replication = conf.get_int(keys.REPLICATION, 0)
    spec.output.block_size = conf.get_int(keys.BLOCK_SIZE, 0)
    return spec


def build_default_job_name(spec: JobSpec) -> str:
    """Return the first 100 bytes of the mapper's and the reducer's commands."""
    commands = (b" ".join(program.command.argv) for program in (spec.mapper, spec.reducer))
    return b" | ".join(filter(None, commands))[:100].decode(errors="replace") or "streamjob"


def _check_reducer_exists(spec: JobSpec, manifest: CacheManifest, conf: JobConf) -> None:
    """Warn if the reducer's program is not found, which would otherwise show only after the maps.

    This is not an error, because a reducer without input is never started.
    """
    command = spec.reducer.command
    if not command.argv or "PATH" in (*command.environment, *spec.command_environment):
        return
    program = os.fsdecode(command.argv[0])
    if program.partition("/")[0] in manifest.sources or program == "python":
        return
    if not (os.path.isfile(program) or shutil.which(program)):
        conf.add_warning(f"The reducer's program, {program}, is neither shipped nor on PATH.")


def _build_task_config(conf: JobConf) -> TaskConfig:
    limit = conf.get_int(keys.JOBCONF_TRUNCATE_LIMIT)
    return TaskConfig(
        timeout_ms=max(0, conf.get_int(keys.TASK_TIMEOUT)),
        tolerate_exit_status=not conf.get_bool(keys.NONZERO_EXIT_IS_FAILURE),
        reporter_prefix=os.fsencode(
            conf.get(keys.REPORTER_PREFIX) or keys.DEFAULTS[keys.REPORTER_PREFIX]
        ),
        property_value_limit=limit if limit >= 0 else None,
    )


def _build_retry_policy(phase: Phase, conf: JobConf) -> RetryPolicy:
    """Return the retry and speculation policy for the tasks of `phase`."""
    prefix = f"mapreduce.{phase}."
    if conf.get_first(prefix + "debug.script"):
        conf.add_warning(f"The {phase} debug script is not run. A failed task's stderr is shown.")
    return RetryPolicy(
        max_attempts=min(max(1, conf.get_int(prefix + "maxattempts")), keys.MAX_ATTEMPTS),
        tolerated_failures_percent=conf.get_int(prefix + "failures.maxpercent"),
        speculative=conf.get_bool(prefix + "speculative"),
    )


def _set_user_and_paths(
    spec: JobSpec, options: JobOptions, conf: JobConf, context: JobContext
) -> None:
    """Set the user of `spec`, and its input patterns and output as absolute URIs."""
    spec.user = context.user
    inputs = [options["input"]] if isinstance(options["input"], str) else options["input"]
    spec.input.patterns.extend(
        _resolve_input_pattern(conf.expand_variables(text), context) for text in inputs
    )
    spec.output.uri = _resolve_uri(conf.expand_variables(options["output"]), context)


def _resolve_input_pattern(text: str, context: JobContext) -> str:
    scheme, _, path = paths.split_uri(text)
    if not scheme and path and not path.startswith("/"):
        # The working directory is literal, even if its name contains glob characters.
        text = f"{globs.escape_glob(context.resolve_uri('.')[1])}/{text}"
    return context.make_absolute_uri(text)  # An object's key may contain `//`.


def _resolve_uri(text: str, context: JobContext) -> str:
    scheme, authority, path = paths.split_uri(context.make_absolute_uri(text))
    return f"{scheme}://{authority}{paths.normalize_path(path)}"


def _set_environment(
    spec: JobSpec, variables: Mapping[str, str], conf: JobConf, context: JobContext
) -> None:
    """Set the properties and the -cmdenv `variables` that the tasks of `spec` receive."""
    derived = _derive_properties(spec, context.cluster.uri)
    within_limit = {
        name: text for name, text in derived.items() if len(text) <= MAX_DERIVED_CHARACTERS
    }
    defaults = {
        keys.DEFAULT_FS: context.cluster.uri,
        keys.JOB_QUEUE: keys.DEFAULTS[keys.JOB_QUEUE],
    }
    for name, value in {**defaults, **conf, **within_limit}.items():
        spec.properties[name] = os.fsencode(value)
    for name, value in variables.items():
        if not name or "=" in name:
            raise UsageError(f"{name!r} cannot be the name of an environment variable.")
        spec.command_environment[name] = os.fsencode(conf.expand_variables(value))
    _check_environment(spec)


def _derive_properties(spec: JobSpec, cluster_uri: str) -> dict[str, str]:
    """Return the properties that Hadoop derives from a job, which scripts may read."""

    def qualify_uri(uri: str) -> str:
        return cluster_uri + uri.removeprefix("hdfs://") if uri.startswith("hdfs:") else uri

    derived = {
        keys.JOB_NAME: spec.name,
        keys.JOB_USER: spec.user,
        keys.JOB_WORKING_DIRECTORY: cluster_uri + paths.get_user_home(spec.user),
        keys.TASK_TIMEOUT: str(spec.tasks.timeout_ms),
        keys.INPUT_DIRECTORY: ",".join(map(qualify_uri, spec.input.patterns)),
        keys.OUTPUT_DIRECTORY: qualify_uri(spec.output.uri),
    }
    for phase, program in (
        ("map", spec.mapper),
        ("combine", spec.combiner),
        ("reduce", spec.reducer),
    ):
        if program.command.argv:
            derived[f"stream.{phase}.streamprocessor"] = quote_plus(b" ".join(program.command.argv))
    return derived


def _check_environment(spec: JobSpec) -> None:
    """Raise if the environment in `spec` would prevent every task's command from starting."""
    limit = spec.tasks.property_value_limit if spec.tasks.HasField("property_value_limit") else None
    properties = [(name, value[:limit]) for name, value in spec.properties.items()]
    total_bytes = 0
    for name, value in (*properties, *spec.command_environment.items()):
        if b"\0" in value or "\0" in name:
            raise UsageError(rf"{name!r} contains a NUL character. In a separator, write \000.")
        total_bytes += len(name) + len(value)
        if len(name) + len(value) > MAX_VARIABLE_BYTES or total_bytes > MAX_ENVIRONMENT_BYTES:
            raise UsageError(
                f"{name[:100]} does not fit in a task's environment, which is limited to "
                f"{MAX_VARIABLE_BYTES} bytes per variable and {MAX_ENVIRONMENT_BYTES} in total. "
                "Pass the data with -files, or truncate properties with "
                "-D stream.jobconf.truncate.limit=N."
            )
