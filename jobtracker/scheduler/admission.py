"""Admission: a job is rejected if no worker could run one of its tasks, even when idle.

A job is checked until it is first admitted. If its only suitable workers are lost afterwards, it
waits for them, as any job does when all workers are lost.
"""

from ...protos.generated.job_pb2 import JobSpec
from .requests import DEFAULT_REQUEST, Request, build_request, format_request
from .workers import WorkerPool

WORKER_PROPERTIES = (
    "howdah.tasktracker.memory.mb",
    "howdah.tasktracker.slots",
    "howdah.tasktracker.gpus",
)
UNITS = ("MiB of memory", "vcores", "GPUs")


def list_requests(spec: JobSpec) -> tuple[Request, Request]:
    """Return the request of each map of `spec`, and that of each reduce."""
    reduce_request = build_request(spec.reduce_resources) if spec.reduces else DEFAULT_REQUEST
    return build_request(spec.map_resources), reduce_request


def explain_unmet_request(pool: WorkerPool, requests: tuple[Request, Request]) -> str:
    """Return why no live worker of `pool` can meet one of `requests`, or "" if both can be met."""
    for is_map, request in zip((True, False), requests, strict=True):
        if request is not DEFAULT_REQUEST and not pool.can_meet(request):
            settings = format_request(request, is_map=is_map)
            return f"No worker can meet the request {settings}. {_explain_shortage(pool, request)}"
    return ""


def _explain_shortage(pool: WorkerPool, request: Request) -> str:
    capacities = [worker.capacity for worker in pool.live.values()]
    for index, amount in enumerate(request):
        if amount > (maximum := max((capacity[index] for capacity in capacities), default=0)):
            return (
                f"The maximum on one worker is {maximum} {UNITS[index]}. Lower or remove the "
                f"request, or start a worker with more ({WORKER_PROPERTIES[index]})."
            )
    return "Each amount is available, but not all on the same worker. Lower one of them."
