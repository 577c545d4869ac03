"""The cores, memory and GPUs that this process may use, given its affinity and its cgroups."""

import math
import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from ...common.conf import keys
from ...common.conf.keys import GPU_VARIABLE
from ...common.conf.properties import Properties
from ...common.errors import UsageError

CGROUPS = Path("/sys/fs/cgroup")
# The default slot count leaves the first to the daemons, and the second to each attempt.
DAEMON_MEMORY_MB, SLOT_MEMORY_MB = 256, 512


class WorkerCapacity(NamedTuple):
    """What a TaskTracker offers to the scheduler."""

    slots: int
    vcores: int
    memory_mb: int
    gpus: tuple[str, ...]  # Device ids, as in CUDA_VISIBLE_DEVICES.
    requires_gpu_request: bool = False  # A task that requests no GPU sees none.


def measure_capacity(properties: Properties, environment: Mapping[str, str]) -> WorkerCapacity:
    """Return the capacity that `properties` declare, with the machine's as the default."""
    memory_mb = properties.get_int(keys.TASKTRACKER_MEMORY_MB, measure_usable_memory() >> 20)
    vcores = properties.get_int(keys.TASKTRACKER_SLOTS, count_usable_cores())
    default_slots = min(vcores, max(1, (memory_mb - DAEMON_MEMORY_MB) // SLOT_MEMORY_MB))
    slots = properties.get_int(keys.TASKTRACKER_SLOTS, default_slots)
    devices = properties.get(keys.TASKTRACKER_GPUS, environment.get(GPU_VARIABLE, ""))
    # The variable may be set only for the job that starts a local cluster, and that job uses it.
    is_declared = bool(properties.get(keys.TASKTRACKER_GPUS, ""))
    return WorkerCapacity(slots, vcores, memory_mb, parse_gpu_devices(devices), is_declared)


def parse_gpu_devices(text: str) -> tuple[str, ...]:
    """Return the ids in the comma list `text`. As in CUDA, it ends at the first invalid id."""
    devices: list[str] = []
    for device in map(str.strip, text.split(",")):
        if not (device.isdecimal() or device.startswith(("GPU-", "MIG-"))):
            break
        if device in devices:
            raise UsageError(
                f"The GPU {device} is listed twice in {text!r}. "
                f"Correct {keys.TASKTRACKER_GPUS} or {GPU_VARIABLE}."
            )
        devices.append(device)
    return tuple(devices)


def count_usable_cores() -> int:
    limits = [os.cpu_count() or 1]
    if hasattr(os, "sched_getaffinity"):
        limits.append(len(os.sched_getaffinity(0)))
    return min(limits + read_cgroup_limits(_read_memberships(), CGROUPS))


def measure_usable_memory() -> int:
    """Return the bytes of physical memory, or the lowest limit of an enclosing cgroup."""
    return min([psutil.virtual_memory().total, *read_memory_limits(_read_memberships(), CGROUPS)])


def read_cgroup_limits(memberships: str, root: Path) -> list[int]:
    """Return the CPU quota, in cores, of each enclosing control group that has one."""
    limits = []
    for directory, is_v1 in _iter_cgroups(memberships, root):
        names = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if is_v1 else ("cpu.max",)
        with suppress(OSError):
            quota, period = " ".join((directory / name).read_text() for name in names).split()
            if quota.isdigit():
                limits.append(math.ceil(int(quota) / int(period)))
    return limits


def read_memory_limits(memberships: str, root: Path) -> list[int]:
    """Return the memory limits, in bytes, of the enclosing control groups."""
    limits = []
    for directory, is_v1 in _iter_cgroups(memberships, root):
        for name in ("memory.limit_in_bytes",) if is_v1 else ("memory.max", "memory.high"):
            with suppress(OSError):
                if (limit := (directory / name).read_text().strip()).isdigit():
                    limits.append(int(limit))
    return limits


def _read_memberships() -> str:
    with suppress(OSError):
        return Path("/proc/self/cgroup").read_text()
    return ""


def _iter_cgroups(memberships: str, root: Path) -> Iterator[tuple[Path, bool]]:
    """Yield each group in `memberships` and its ancestors: the directory, and whether it is v1."""
    for line in memberships.splitlines():
        _, controllers, path = line.split(":", 2)
        group = Path(path.lstrip("/"))
        for directory in (group, *group.parents):
            yield root / controllers / directory, bool(controllers)
