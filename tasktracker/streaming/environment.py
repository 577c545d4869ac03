"""The variables that a task's command sees."""

import os
import re
import shutil
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from string import Template

from ... import GRPC_DEFAULTS
from ...client.cli.entry_point import LAUNCHERS
from ...common.conf.keys import GPU_VARIABLE
from ...common.ids import AttemptId
from ...protos.generated.job_pb2 import Command
from ...protos.generated.task_pb2 import FileRange, LaunchAttempt
from ...protos.generated.worker_pb2 import JobDetails

Environment = dict[bytes, bytes]

# With these, `hadoop fs` inside a task reaches the cluster that runs it.
CLUSTER_VARIABLES = (b"HOWDAH_HOME", b"HADOOP_CONF_DIR")
PYTHON_VARIABLE = b"HOWDAH_PYTHON"  # The interpreter that has the job's requirements.
SCRIPTS_DIRECTORY = Path(sys.executable).parent
DEPRECATED_NAMES = {
    b"mapreduce_job_id": b"mapred_job_id",
    b"mapreduce_task_id": b"mapred_tip_id",
    b"mapreduce_task_attempt_id": b"mapred_task_id",
    b"mapreduce_task_partition": b"mapred_task_partition",
    b"mapreduce_task_ismap": b"mapred_task_is_map",
    b"mapreduce_task_output_dir": b"mapred_work_output_dir",
    b"mapreduce_map_input_file": b"map_input_file",
    b"mapreduce_map_input_start": b"map_input_start",
    b"mapreduce_map_input_length": b"map_input_length",
}


class JobEnvironment:
    """The variables that are the same for all tasks of `job`, computed once for each role."""

    def __init__(
        self, job: JobDetails, worker_environment: Environment, commands_directory: Path
    ) -> None:
        self.commands_directory = commands_directory
        self._overrides = _encode_names(job.spec.command_environment)
        self._by_role = {
            role: _build_job_environment(
                job, program.command, worker_environment, commands_directory
            )
            for role in ("mapper", "combiner", "reducer")
            if (program := getattr(job.spec, role)).HasField("command")
        }

    def merge_variables(self, role: str, task_environment: Environment) -> Environment:
        """Return the variables of `role`, overridden by `task_environment` and then by -cmdenv."""
        return self._by_role[role] | task_environment | self._overrides


def activate_python(variables: Environment, directory: Path) -> None:
    """Make the virtual environment in `directory` the Python of a command with `variables`."""
    variables[b"PATH"] = b"%s/bin:%s" % (bytes(directory), variables[b"PATH"])
    variables[b"VIRTUAL_ENV"] = bytes(directory)
    variables[PYTHON_VARIABLE] = bytes(directory / "bin" / "python3")
    variables.pop(b"PYTHONHOME", None)  # It would override the environment's location.


def create_commands_directory(directory: Path) -> None:
    """Create `directory`, unless it exists.

    It has our commands but not our interpreter, which lacks the user's modules. Its `python` runs
    the user's `python3`, on a machine that has no `python`.
    """
    if directory.is_dir():
        return
    temp_directory = Path(tempfile.mkdtemp(prefix="bin-", dir=directory.parent))
    try:
        for name in LAUNCHERS:
            (temp_directory / name).symlink_to(SCRIPTS_DIRECTORY / name)
        (temp_directory / "python").write_text('#!/bin/sh\nexec python3 "$@"\n')
        (temp_directory / "python").chmod(0o755)
        temp_directory.rename(directory)
    except OSError:
        shutil.rmtree(temp_directory)
        if not directory.is_dir():  # Otherwise another runner created it first.
            raise


def _build_job_environment(
    job: JobDetails, command: Command, worker_environment: Environment, commands_directory: Path
) -> Environment:
    """Return the variables of `command` that all tasks of `job` share, except for -cmdenv."""
    variables = _encode_names(job.environment) or dict(worker_environment)
    variables |= {
        name: worker_environment[name] for name in CLUSTER_VARIABLES if name in worker_environment
    }
    for name, value in GRPC_DEFAULTS.items():
        if variables.get(name.encode()) == value.encode():
            del variables[name.encode()]
    variables.pop(PYTHON_VARIABLE, None)  # From a task that submitted this job.
    variables.pop(b"PYTHONUNBUFFERED", None)  # It makes a Python mapper write once per line.
    for variable in (b"PYTHONPATH", b"PYTHONHOME"):  # deploy/bin/howdah renamed them.
        if (original := variables.pop(b"HOWDAH_TASK_" + variable, None)) is not None:
            variables[variable] = original
    variables[b"HADOOP_USER_NAME"] = job.spec.user.encode()  # For file commands in the task.
    commands_path = os.fsencode(commands_directory)
    variables[b"PATH"] = b"%s:%s" % (variables.get(b"PATH", os.defpath.encode()), commands_path)

    substitutions = {os.fsdecode(name): os.fsdecode(value) for name, value in variables.items()}
    for name, setting in command.environment.items():
        variables[name.encode()] = os.fsencode(
            Template(os.fsdecode(setting)).safe_substitute(substitutions)
        )
    config = job.spec.tasks
    limit = config.property_value_limit if config.HasField("property_value_limit") else None
    for name, setting in job.spec.properties.items():
        variables[re.sub("[^A-Za-z0-9]", "_", name).encode()] = setting.partition(b"\0")[0][:limit]
    return variables


def build_task_environment(
    attempt: AttemptId, staging_uri: str, source: FileRange | None
) -> Environment:
    """Return the variables that describe `attempt` and its input `source`, under both names."""
    variables = {
        b"mapreduce_job_id": attempt.job_id.encode(),
        b"mapreduce_task_id": attempt.task_id.encode(),
        b"mapreduce_task_attempt_id": str(attempt).encode(),
        b"mapreduce_task_partition": b"%d" % attempt.task,
        b"mapreduce_task_ismap": b"true" if attempt.is_map else b"false",
        b"mapreduce_task_output_dir": os.fsencode(staging_uri),
    }
    if source:
        variables[b"mapreduce_map_input_file"] = os.fsencode(source.file.uri)
        variables[b"mapreduce_map_input_start"] = b"%d" % source.start
        variables[b"mapreduce_map_input_length"] = b"%d" % source.length
    return variables | {DEPRECATED_NAMES[name]: value for name, value in variables.items()}


def build_gpu_environment(launch: LaunchAttempt) -> Environment:
    """Return the variable that confines the attempt in `launch` to its GPUs, if there are any."""
    if not launch.HasField("visible_gpus"):
        return {}
    return {GPU_VARIABLE.encode(): launch.visible_gpus.encode()}


def _encode_names(variables: Mapping[str, bytes]) -> Environment:
    return {name.encode(): value for name, value in variables.items()}
