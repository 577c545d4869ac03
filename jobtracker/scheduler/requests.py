"""Resource requests: what one attempt needs besides a slot."""

from typing import NamedTuple

from ...protos.generated.job_pb2 import TaskResources


class Request(NamedTuple):
    """An amount of each resource. An attempt reserves it from its launch until its result."""

    memory_mb: int = 0
    vcores: int = 1
    gpus: int = 0


# Only a slot. It is compared by identity, so that a job without requests skips their accounting.
DEFAULT_REQUEST = Request()

# The name of each field's property, after "mapreduce.map." or "mapreduce.reduce.".
PROPERTY_SUFFIXES = ("memory.mb", "cpu.vcores", "resource.yarn.io/gpu")


def build_request(resources: TaskResources) -> Request:
    """Return the request in `resources`, which is DEFAULT_REQUEST itself if they are equal."""
    request = Request(resources.memory_mb, resources.vcores or 1, resources.gpus)
    return DEFAULT_REQUEST if request == DEFAULT_REQUEST else request


def format_request(request: Request, *, is_map: bool) -> str:
    """Return the property assignments that differ from the default in `request`."""
    return " and ".join(
        f"mapreduce.{'map' if is_map else 'reduce'}.{suffix}={amount}"
        for suffix, amount, default in zip(PROPERTY_SUFFIXES, request, DEFAULT_REQUEST, strict=True)
        if amount != default
    )
