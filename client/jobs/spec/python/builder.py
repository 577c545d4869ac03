"""Builds the archives of the environments that the planner requests."""

import os
import shutil
import sys
import tempfile
from collections.abc import Mapping, Sequence
from functools import cache, partial
from pathlib import Path

from .....common.errors import HowdahError
from .....common.python_interpreter import probe_interpreter
from .....protos.generated.job_pb2 import JobSpec, PythonEnvironment
from ...context import JobContext
from ..cache_files import CacheFileSource
from ..job_conf import JobConf
from . import targets
from .archive import write_archive
from .archive_cache import ArchiveCache, compute_archive_key, compute_input_key
from .request import EnvironmentRequest
from .requirements import Requirements, RequirementsLoader
from .resolver import IndexUnreachableError, Resolution, Resolver, parse_resolution


def build_environments(
    context: JobContext,
    spec: JobSpec,
    conf: JobConf,
    roles_by_request: Mapping[EnvironmentRequest, Sequence[str]],
) -> list[CacheFileSource]:
    """Return an archive for each request and each kind of worker. Raise UsageError if uv fails."""
    list_workers = cache(partial(targets.list_worker_interpreters, context))
    search_path = os.fsdecode(spec.command_environment.get("PATH") or os.environb.get(b"PATH", b""))

    def is_like_this_machine() -> bool:
        # A cluster without workers will probably get ones like this machine. They verify that.
        return context.cluster.is_local or not list_workers()

    def is_default_python(target: targets.Target) -> bool:
        default = shutil.which("python3", path=search_path)
        return not is_like_this_machine() or probe_interpreter(default) == target.interpreter

    def choose_targets(requirements: Requirements) -> list[targets.Target]:
        if is_like_this_machine():
            return [targets.choose_local_target(requirements, search_path)]
        if not (own := probe_interpreter(sys.executable)):
            raise HowdahError(f"{sys.executable} does not start. Reinstall Python.")
        return targets.choose_remote_targets(requirements, list_workers(), own)

    sources = []
    with tempfile.TemporaryDirectory(prefix="howdah-") as directory:
        loader = RequirementsLoader(Path(directory))
        for request, roles in roles_by_request.items():
            if not (requirements := loader.load_requirements(request)):
                continue
            pins: list[str] = []  # Each target keeps the versions of the earlier ones.
            for target in choose_targets(requirements):
                if requirements.requires_only_python and is_default_python(target):
                    break  # An empty environment would hide the packages that are installed.
                scratch_directory = Path(tempfile.mkdtemp(dir=directory))
                resolution, path = _get_archive(requirements, target, pins, scratch_directory, conf)
                pins = sorted({*pins, *resolution.list_pins()})
                environment = PythonEnvironment(
                    roles=roles,
                    interpreter=target.interpreter,
                    packages=[package.format_requirement() for package in resolution.packages],
                )
                name = f"Python environment ({', '.join(roles)}; {target.interpreter.abi})"
                fs = context.local_files
                sources.append(CacheFileSource(name, fs, fs.stat(str(path)), True, environment))
    return sources


def _get_archive(
    requirements: Requirements,
    target: targets.Target,
    pins: list[str],
    directory: Path,
    conf: JobConf,
) -> tuple[Resolution, Path]:
    """Return the resolution and its archive, which is built in `directory` on a cache miss."""
    archives, resolver = ArchiveCache(), Resolver(requirements, target, directory)
    lock_name = f"{compute_input_key(requirements, target, pins)}.toml"

    def get_archive_name(resolution: Resolution) -> str:
        return f"{compute_archive_key(resolution, target)}.tar"

    last_text = lock.read_text("utf-8") if (lock := archives.find_file(lock_name)) else ""
    try:
        resolution = resolver.resolve_packages(pins)
    except IndexUnreachableError:
        resolution = parse_resolution(last_text)
        if not (path := archives.find_file(get_archive_name(resolution))):
            raise
        conf.add_warning(
            f"The package index is unreachable, so {requirements.description} gets the same "
            "packages as in its last job."
        )
        return resolution, path
    if not (path := archives.find_file(name := get_archive_name(resolution))):
        if options := resolution.list_refresh_options():  # An edit may change the dependencies.
            name = get_archive_name(resolution := resolver.resolve_packages(pins, options))
        resolver.install_packages(resolution, prefix := directory / "prefix")
        if get_archive_name(resolution) != name:  # The archive may have either version of a source.
            name = f"{os.urandom(16).hex()}.tar"
        path = archives.add_file(name, partial(write_archive, prefix))
    if resolution.lock_text != last_text:
        archives.add_file(lock_name, lambda file: file.write(resolution.lock_text.encode()))
    return resolution, path
