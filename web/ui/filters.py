"""Template filters that format numbers, times and bytes."""

import re
import stat
from collections.abc import Callable
from datetime import UTC, datetime

from google.protobuf.message import Message

from ...client.jobs.bad_record import list_bad_record_details
from ...client.jobs.job import excerpt_stderr
from ...common.ids import AttemptId
from ...protos.generated.jobtracker_pb2 import AttemptReport, Timeline

ANSI_ESCAPE = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")


def format_size(count: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB", "TiB", "PiB"):
        if count < 1024 or unit == "PiB":
            break
        count /= 1024
    return f"{count:.0f} B" if unit == "B" else f"{count:.1f} {unit}"


def format_duration(ms: float) -> str:
    """Return `ms` in at most its two largest units."""
    if ms < 1000:
        return f"{max(ms, 0):.0f} ms"
    if ms < 59_950:
        return f"{ms / 1000:.1f}".removesuffix(".0") + " s"
    minutes, seconds = divmod(round(ms / 1000), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    parts = [(days, "d"), (hours, "h"), (minutes, "min"), (seconds, "s")]
    largest = next(index for index, (amount, _) in enumerate(parts) if amount)
    return " ".join(f"{amount} {unit}" for amount, unit in parts[largest : largest + 2] if amount)


def format_timestamp(ms: int) -> str:
    """Return the epoch time `ms` in the gateway's time zone."""
    try:
        return f"{datetime.fromtimestamp(ms / 1000, UTC).astimezone():%Y-%m-%d %H:%M:%S}"
    except (ValueError, OverflowError):  # A file's times can be set to anything.
        return str(ms)


def format_percent(fraction: float) -> str:
    """Return `fraction` rounded down, so that incomplete work never shows 100%."""
    return f"{int(fraction * 100 + 1e-4)}%"


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def decode_text(data: bytes) -> str:
    """Decode `data` as UTF-8, escaping invalid bytes and removing ANSI escape sequences."""
    return ANSI_ESCAPE.sub("", data.decode(errors="backslashreplace"))


def format_enum(message: Message, field: str = "state") -> str:
    enum = message.DESCRIPTOR.fields_by_name[field].enum_type
    assert enum is not None
    return str(enum.values_by_number[getattr(message, field)].name).lower().replace("_", " ")


def format_attempt_name(report: AttemptReport | Timeline.Bar) -> str:
    attempt = AttemptId.parse(report.attempt_id)
    task = f"{'map' if attempt.is_map else 'reduce'} {attempt.task}"
    return f"{task}, attempt {report.ordinal}" if report.ordinal > 1 else task


def strip_java_method(message: str) -> str:
    """Remove from `message` the Java method name that exists only for log parsers."""
    return message.replace("PipeMapRed.waitOutputThreads(): subprocess", "The command")


def format_permissions(mode: int, is_dir: bool) -> str:
    return stat.filemode(mode | (stat.S_IFDIR if is_dir else stat.S_IFREG))


FILTERS: dict[str, Callable[..., object]] = {
    "list_bad_record_details": list_bad_record_details,
    "format_attempt_name": format_attempt_name,
    "format_integer": "{:,}".format,
    "format_duration": format_duration,
    "format_enum": format_enum,
    "excerpt_stderr": excerpt_stderr,
    "format_timestamp": format_timestamp,
    "format_percent": format_percent,
    "format_permissions": format_permissions,
    "format_count": format_count,
    "format_size": format_size,
    "decode_text": decode_text,
    "strip_java_method": strip_java_method,
}
