"""Decides which commands of a job need a Python environment, and which of them share one."""

import os
from collections import defaultdict

from .....common.conf import keys
from .....common.python_commands import get_requested_version
from .....protos.generated.job_pb2 import JobSpec
from ...context import JobContext
from ..cache_files import CacheFileSource, CacheManifest
from ..job_conf import JobConf
from .request import EnvironmentRequest
from .scripts import ScriptFinder


def plan_environments(
    context: JobContext, spec: JobSpec, conf: JobConf, manifest: CacheManifest
) -> list[CacheFileSource]:
    """Build the environments for the commands of `spec`, and return their archives."""
    requirements_file = conf.get(keys.PYTHON_REQUIREMENTS, "")
    reads_scripts = conf.get_bool(keys.PYTHON_INLINE_METADATA)
    finder = ScriptFinder(manifest.sources, context.local_files, conf.add_warning)
    roles_by_request = defaultdict(list)
    for role in ("mapper", "combiner", "reducer"):
        argv = [os.fsdecode(argument) for argument in getattr(spec, role).command.argv]
        scripts = tuple(dict.fromkeys(finder.list_metadata(argv))) if reads_scripts else ()
        if argv and (requirements_file or scripts):
            is_mrjob = any("--step-num=" in argument for argument in argv)
            version = get_requested_version(argv)
            request = EnvironmentRequest(requirements_file, scripts, version, is_mrjob)
            roles_by_request[request].append(role)
    if not roles_by_request:
        if requirements_file:
            conf.add_warning(f"{requirements_file} is not used, because the job has no command.")
        return []
    from .builder import build_environments

    return build_environments(context, spec, conf, roles_by_request)
