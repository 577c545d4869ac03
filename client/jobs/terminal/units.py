"""Short forms of sizes, durations and counts."""


def format_bytes(size: float) -> str:
    """Return `size` with at most three digits and a decimal unit, such as 1.5 MB."""
    for unit in ("B", "kB", "MB", "GB", "TB", "PB"):
        if size < 999.5:
            return f"{size:.{int(size < 9.95 and unit != 'B')}f} {unit}"
        size /= 1000
    return f"{size:.0f} EB"


def format_duration(seconds: float) -> str:
    """Return `seconds` in its two largest units, such as 42 s, 3m 05s or 2h 10m."""
    minutes, remainder = divmod(round(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60}h {minutes % 60:02}m"
    return f"{minutes}m {remainder:02}s" if minutes else f"{remainder} s"


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
