"""The shell's output: sizes, modes and tables in Hadoop's format, and the progress bar."""

import functools
import stat
import sys
import threading
import time
from collections.abc import Collection, Iterator, Sequence
from typing import TYPE_CHECKING, NoReturn, Self

if TYPE_CHECKING:
    from tqdm import tqdm

PROGRESS_DELAY_SECONDS = 1


def format_size(size: int) -> str:
    """Return 1023, 1 K, 1.5 K or 1.0 M. Only an exact multiple has no decimal."""
    if size < 1024:
        return str(size)
    for power, prefix in enumerate("KMGTPE", start=1):
        unit = 1024**power
        tenths = (size * 20 + unit) // (unit * 2)  # Java rounds a half up.
        if tenths < 10240:
            number = size // unit if size % unit == 0 else f"{tenths // 10}.{tenths % 10}"
            return f"{number} {prefix}"
    return str(size)


@functools.cache
def format_mode(mode: int) -> str:
    return stat.filemode(mode)[1:]


def format_table(
    rows: Sequence[Sequence[str]], right_aligned: Collection[int] = ()
) -> Iterator[str]:
    """Yield `rows` as aligned lines. `right_aligned` contains column indexes."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    if widths and len(widths) - 1 not in right_aligned:
        widths[-1] = 0
    template = "  ".join(
        f"{{:{'>' if column in right_aligned else '<'}{width or ''}}}"
        for column, width in enumerate(widths)
    )
    return (template.format(*row) for row in rows)


class ProgressBar:
    """A progress callback that displays a bar if stderr is a terminal.

    The bar appears, and tqdm is imported, only after PROGRESS_DELAY_SECONDS.
    """

    def __init__(self, total_bytes: int | None) -> None:
        self._total_bytes = total_bytes or None
        self._copied_bytes = 0
        self._display_time = (
            time.monotonic() + PROGRESS_DELAY_SECONDS if sys.stderr.isatty() else float("inf")
        )
        self._bar: tqdm[NoReturn] | None = None
        self._lock = threading.Lock()

    def __call__(self, byte_count: int) -> None:
        with self._lock:
            self._copied_bytes += byte_count
            if self._bar is not None:
                self._bar.update(byte_count)
            elif time.monotonic() >= self._display_time:
                from tqdm import tqdm

                self._bar = tqdm(
                    total=self._total_bytes,
                    initial=self._copied_bytes,
                    unit="B",
                    unit_scale=True,
                    leave=False,
                )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.close()
