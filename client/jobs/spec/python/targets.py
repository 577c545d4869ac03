"""Chooses the interpreters for which an environment is built: one for each kind of worker."""

import contextlib
import os
import shutil
import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from .....common.errors import UsageError
from .....common.python_interpreter import (
    format_interpreter,
    get_wheel_family,
    parse_version,
    probe_interpreter,
)
from .....protos.generated.job_pb2 import PythonInterpreter
from .....protos.generated.jobtracker_pb2 import OverviewRequest
from .....protos.generated.jobtracker_pb2_grpc import JobTrackerStub
from ....master_client import MasterClient
from ...context import JobContext
from ...job import RPC_TIMEOUT_SECONDS
from .requirements import Requirements

# The minor versions of glibc 2 for which uv has a --python-platform.
MANYLINUX_VERSIONS = (17, 28, *range(31, 41))


class Target(NamedTuple):
    """The workers' `interpreter`, and the uv `options` and `variables` that select its wheels."""

    interpreter: PythonInterpreter
    options: list[str]
    variables: dict[str, str]


def choose_local_target(requirements: Requirements, search_path: str) -> Target:
    """Return the `python3` on `search_path`, or another if `requirements` exclude that one."""
    rejected_versions = set()
    for executable in _list_executables(search_path):
        if interpreter := probe_interpreter(executable):
            if requirements.python.contains(interpreter.version):
                return Target(interpreter, ["--python", interpreter.executable], {})
            rejected_versions.add(interpreter.version)
    raise UsageError(
        f"{requirements.description} requires Python {requirements.python}, but PATH has only "
        f"{', '.join(sorted(rejected_versions, key=parse_version))}. Install that version "
        "(`uv python install` does), or change the requirement."
    )


def _list_executables(search_path: str) -> Iterator[str | None]:
    """Yield `python3`, then each `python3.N` from the newest, and then Howdah's interpreter."""
    import glob

    yield shutil.which("python3", path=search_path)
    versioned = [
        path
        for directory in search_path.split(os.pathsep)
        for path in glob.glob(os.path.join(glob.escape(directory), "python3.*"))
        if path.rpartition(".")[2].isdecimal()
    ]
    yield from sorted(versioned, key=lambda path: -int(path.rpartition(".")[2]))
    yield sys.executable


def list_worker_interpreters(context: JobContext) -> dict[str, PythonInterpreter]:
    """Return the `python3` of each connected worker. It is empty for a worker without one."""
    master = MasterClient(context.cluster, "JobTracker", auto_start=False)
    with contextlib.closing(master.channel):
        call = JobTrackerStub(master.channel).ListInterpreters
        reply = master.call_rpc(lambda: call(OverviewRequest(), timeout=RPC_TIMEOUT_SECONDS))
    return dict(reply.by_worker)


def choose_remote_targets(
    requirements: Requirements, by_worker: Mapping[str, PythonInterpreter], own: PythonInterpreter
) -> list[Target]:
    """Return the fewest targets that cover `by_worker`, the oldest Python first.

    `own` is this process's interpreter, which builds source distributions.
    """
    families = defaultdict(list)
    for worker, interpreter in sorted(by_worker.items()):
        if not interpreter.version:
            raise UsageError(
                f"{requirements.description} requires Python, but the worker {worker} has no "
                "python3 on its PATH. Install it there, and restart that TaskTracker."
            )
        if not requirements.python.contains(interpreter.version):
            raise UsageError(
                f"{requirements.description} requires Python {requirements.python}, but python3 "
                f"on the worker {worker} is {interpreter.version}. Change the requirement, or "
                "restart that TaskTracker with another python3 first on its PATH."
            )
        families[get_wheel_family(interpreter)].append(interpreter)
    oldest = [_merge_oldest(interpreters) for interpreters in families.values()]
    oldest.sort(key=lambda interpreter: parse_version(interpreter.version))
    return [_make_target(interpreter, own) for interpreter in oldest]


def _merge_oldest(interpreters: list[PythonInterpreter]) -> PythonInterpreter:
    """Return an interpreter with the oldest Python and the oldest system of `interpreters`."""
    merged = PythonInterpreter()
    merged.CopyFrom(min(interpreters, key=lambda each: parse_version(each.version)))
    merged.system_version = min((each.system_version for each in interpreters), key=parse_version)
    return merged


def _make_target(interpreter: PythonInterpreter, own: PythonInterpreter) -> Target:
    """Return the target that selects wheels for `interpreter` while uv runs with `own`."""
    options = ["--python", own.executable, "--python-version", interpreter.version]
    is_standard_abi = interpreter.abi.removeprefix("cpython-").isdecimal()
    is_own_platform = all(
        getattr(interpreter, name) == getattr(own, name)
        for name in ("machine", "system", "system_version")
    )
    if is_own_platform and (is_standard_abi or interpreter.abi == own.abi):
        return Target(interpreter, options, {})
    if not (is_standard_abi and (platform := _get_uv_platform(interpreter))):
        raise UsageError(
            f"Packages for a worker's {format_interpreter(interpreter)} cannot be selected on this "
            f"machine, which has {format_interpreter(own)}. Submit the job from such a worker."
        )
    is_macos = interpreter.system == "macos"
    variables = {"MACOSX_DEPLOYMENT_TARGET": interpreter.system_version} if is_macos else {}
    return Target(interpreter, [*options, "--python-platform", platform], variables)


def _get_uv_platform(interpreter: PythonInterpreter) -> str | None:
    if interpreter.machine not in ("x86_64", "aarch64"):
        return None
    suffixes = {"macos": "apple-darwin", "musl": "unknown-linux-musl"}
    for minor in MANYLINUX_VERSIONS:
        if (2, minor) <= parse_version(interpreter.system_version):
            suffixes["glibc"] = f"manylinux_2_{minor}"
    suffix = suffixes.get(interpreter.system)
    return suffix and f"{interpreter.machine}-{suffix}"
