"""Building a JobSpec's TaskResources: what each task of a phase reserves on its worker."""

import re
from collections.abc import Mapping

from ....common.conf import keys
from ....common.conf.keys import GPU_VARIABLE
from ....common.errors import UsageError
from ....protos.generated.job_pb2 import JobSpec, TaskResources
from .job_conf import JobConf
from .programs import Phase

RESOURCE_TYPES = ("memory", "memory-mb", "vcores", "yarn.io/gpu")
UNIT_BYTES = {"": 1 << 20, "Mi": 1 << 20, "Gi": 1 << 30, "M": 10**6, "G": 10**9}


def set_resources(spec: JobSpec, conf: JobConf, variables: Mapping[str, str]) -> None:
    """Set the resources of `spec` from `conf`. `variables` are those of -cmdenv."""
    spec.map_resources.CopyFrom(_plan_resources("map", conf))
    if spec.reduces:
        spec.reduce_resources.CopyFrom(_plan_resources("reduce", conf))
    if GPU_VARIABLE in variables and (spec.map_resources.gpus or spec.reduce_resources.gpus):
        raise UsageError(
            f"The job requests GPUs, so each worker sets {GPU_VARIABLE} to the devices of the "
            f"attempt. Remove -cmdenv {GPU_VARIABLE}."
        )


def _plan_resources(phase: Phase, conf: JobConf) -> TaskResources:
    """Return the request of `phase`. As in Hadoop, 0 or a negative value means the default."""
    prefix = f"mapreduce.{phase}."
    for name in conf:
        resource_type = name.removeprefix(prefix + "resource.")
        is_unknown = resource_type != name and resource_type not in RESOURCE_TYPES
        if is_unknown and conf.get_first(name) not in ("", "0"):
            raise UsageError(
                f"{name} requests a resource that no worker has. "
                f"The resource types are {', '.join(RESOURCE_TYPES)}."
            )
    return TaskResources(
        memory_mb=_parse_memory_resource(prefix, conf) or _get_amount(prefix + "memory.mb", conf),
        vcores=_get_amount(prefix + "resource.vcores", conf)
        or _get_amount(prefix + "cpu.vcores", conf),
        gpus=_get_amount(prefix + "resource.yarn.io/gpu", conf),
        running_limit=_get_amount(f"mapreduce.job.running.{phase}.limit", conf),
    )


def _get_amount(name: str, conf: JobConf) -> int:
    return max(0, conf.get_int(name, 0, minimum=-keys.INT_MAX, maximum=keys.INT_MAX))


def _parse_memory_resource(prefix: str, conf: JobConf) -> int:
    """Return the MiB in the `resource.memory-mb` property under `prefix`, or 0 if it is unset."""
    for name in (prefix + "resource.memory-mb", prefix + "resource.memory"):
        if text := conf.get_first(name):
            if not (match := re.fullmatch(r"([0-9]{1,6}) ?([MG]i?|)", text)):
                raise UsageError(f"{name} must be a size such as 2048 or 2Gi, not {text!r}.")
            return -(-int(match[1]) * UNIT_BYTES[match[2]] >> 20)
    return 0
