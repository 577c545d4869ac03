"""The few lines that describe a finished job."""

from ....common import counter_names as names
from ....protos.generated.jobtracker_pb2 import JobStatus, PhaseStatus
from ..counters import Counters
from ..job import format_bottleneck, format_final_status
from .units import format_bytes, format_count, format_duration


def format_summary(status: JobStatus, counters: Counters) -> list[str]:
    """Return the result in `status`, each phase's records, and the user's own `counters`."""
    lines = [format_final_status(status)]
    if status.state == JobStatus.SUCCEEDED:
        seconds = max(0, status.finished_ms - status.submitted_ms) / 1000
        lines[0] += f" in {seconds:.1f} s" if seconds < 10 else f" in {format_duration(seconds)}"
        lines += _format_phases(status, counters)
        for group, values in counters.items():
            if group not in names.STANDARD_COUNTERS:
                lines += [f"  {group}: {name}={value}" for name, value in values.items()]
    return [*lines, *filter(None, [format_bottleneck(status)])]


def _format_phases(status: JobStatus, counters: Counters) -> list[str]:
    values = counters[names.FRAMEWORK_GROUP]
    read = f"{format_count(values[names.MAP_INPUT_RECORDS], 'record')} in"
    if status.maps.input_bytes:
        read += f" ({format_bytes(status.maps.input_bytes)})"
    if skipped_count := values[names.MAP_SKIPPED_RECORDS]:
        read += f", {skipped_count:,} skipped"
    rows = [("map", f"{read}, {values[names.MAP_OUTPUT_RECORDS]:,} out", status.maps)]
    if status.reduces.tasks:
        read = f"{format_count(values[names.REDUCE_INPUT_RECORDS], 'record')} in"
        keys = format_count(values[names.REDUCE_INPUT_GROUPS], "key")
        written = f"{values[names.REDUCE_OUTPUT_RECORDS]:,} out"
        rows.append(("reduce", f"{read} ({keys}), {written}", status.reduces))
    return [f"  {label:<6}  {records}, {_format_tasks(phase)}" for label, records, phase in rows]


def _format_tasks(phase: PhaseStatus) -> str:
    text = format_count(phase.tasks, "task")
    if phase.failed_attempts:
        text += f", {format_count(phase.failed_attempts, 'failed attempt')}"
    return text
