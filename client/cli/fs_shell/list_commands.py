"""The commands that print metadata: -ls, -stat, -test, -find, -du, -count and -df."""

import contextlib
import functools
import os
import re
import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain, islice, takewhile
from operator import attrgetter

from ....common import globs
from ....common.errors import HowdahError, UsageError
from ...fs.base import ContentSummary, FileStatus
from ..generic_options import format_suggestion, normalize_option
from .context import Shell
from .formatting import format_mode, format_size, format_table
from .path_data import PathData, expand_pattern

LOOKAHEAD_ENTRIES = 5000  # Entries that are read before any is printed, to align the columns.
RECURSIVE_LOOKAHEAD_ENTRIES = 100  # Hadoop's figure, so that columns widen at the same line.


def run_ls(shell: Shell) -> None:
    shell.for_each_path(shell.operands or ["."], ListingPrinter(shell).print_operand)


class ListingPrinter:
    """Prints the lines of -ls. As in Hadoop, a column's width never decreases."""

    def __init__(self, shell: Shell) -> None:
        self._shell = shell
        self._flags = shell.flags
        self._time_field = "atime_ms" if "u" in shell.flags else "mtime_ms"
        self._owner_width = self._group_width = 0
        self._size_width = 10

    def print_operand(self, item: PathData) -> None:
        """Print the file `item`, or the entries of the directory `item`."""
        if not item.status.is_dir or "d" in self._flags:
            self._print_entries(self._update_column_widths([item], 1))
        elif "R" in self._flags:
            self._print_entries(islice(self._shell.walk(item, self._list_for_recursion), 1, None))
        else:
            children = self._list_sorted(item)
            first_entries = list(islice(children, LOOKAHEAD_ENTRIES))
            if first_entries and "C" not in self._flags:
                count = (
                    len(first_entries)
                    if len(first_entries) < LOOKAHEAD_ENTRIES
                    else item.fs.count_entries(item.path)
                )
                self._shell.print(f"Found {count} items")
            self._print_entries(
                self._update_column_widths(chain(first_entries, children), LOOKAHEAD_ENTRIES)
            )

    def _list_for_recursion(self, directory: PathData) -> Iterator[PathData]:
        return self._update_column_widths(self._list_sorted(directory), RECURSIVE_LOOKAHEAD_ENTRIES)

    def _list_sorted(self, directory: PathData) -> Iterator[PathData]:
        """Yield the entries of `directory` in the order that -t, -S and -r select."""
        is_reversed = "r" in self._flags
        if "t" in self._flags or "S" in self._flags:
            key = attrgetter(f"status.{self._time_field if 't' in self._flags else 'length'}")
            yield from sorted(directory.list_children(), key=key, reverse=not is_reversed)
        else:
            yield from (
                reversed(list(directory.list_children()))
                if is_reversed
                else directory.list_children()
            )

    def _update_column_widths(
        self, items: Iterable[PathData], lookahead: int
    ) -> Iterator[PathData]:
        """Yield `items`, after widening the columns for each batch of `lookahead` entries."""
        items = iter(items)
        while batch := list(islice(items, lookahead)):
            statuses = [item.status for item in batch]
            self._owner_width = max(self._owner_width, *(len(status.owner) for status in statuses))
            self._group_width = max(self._group_width, *(len(status.group) for status in statuses))
            maximum_length = max(status.length for status in statuses)
            self._size_width = max(self._size_width, len(str(maximum_length)))
            yield from batch

    def _print_entries(self, items: Iterable[PathData]) -> None:
        for item in items:
            path = (
                _replace_nonprintable(item.display_path)
                if "q" in self._flags
                else item.display_path
            )
            self._shell.print(
                path if "C" in self._flags else f"{self._format_columns(item)} {path}"
            )

    def _format_columns(self, item: PathData) -> str:
        status = item.status
        size = format_size(status.length) if "h" in self._flags else status.length
        timestamp = _format_local_time(getattr(status, self._time_field) // 60_000)
        return (
            f"{'d' if status.is_dir else '-'}{format_mode(status.mode)} "
            f"{'-' if status.is_dir else status.replication:>3} "
            f"{status.owner:{self._owner_width}} {status.group:{self._group_width}} "
            f"{size:>{self._size_width}} {timestamp}"
        )


@functools.lru_cache(maxsize=4096)
def _format_local_time(minutes: int) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(minutes * 60))


def _replace_nonprintable(text: str) -> str:
    import unicodedata

    return "".join("?" if unicodedata.category(letter)[0] == "C" else letter for letter in text)


# -stat, -test and -find.

STAT_FIELDS: dict[str, Callable[[FileStatus], object]] = {
    "n": lambda status: status.name,
    "b": lambda status: status.length,
    "o": lambda status: status.block_size,
    "r": lambda status: status.replication,
    "F": lambda status: "directory" if status.is_dir else "regular file",
    "a": lambda status: f"{status.mode:o}",
    "A": lambda status: format_mode(status.mode),
    "u": lambda status: status.owner,
    "g": lambda status: status.group,
    "Y": lambda status: status.mtime_ms,
    "y": lambda status: _format_utc_time(status.mtime_ms),
    "X": lambda status: status.atime_ms,
    "x": lambda status: _format_utc_time(status.atime_ms),
}
FIND_OPERATORS = ("-name", "-iname", "-print", "-print0", "-a", "-and")

FindPredicate = Callable[[PathData], object]  # A false result ends the expression for that item.


def run_stat(shell: Shell) -> None:
    """Print each path's status, in the format of the first operand if that contains %."""
    operands = list(shell.operands)
    template = operands.pop(0) if "%" in operands[0] else "%y"
    if not operands:
        raise UsageError("Not enough arguments: expected 1 but got 0")

    for item in shell.iterate_existing(operands, recursive="R" in shell.flags):
        shell.print(re.sub("%(.?)", partial(_format_stat_field, item.status), template))


def _format_stat_field(status: FileStatus, match: re.Match[str]) -> str:
    letter = match[1]
    return str(STAT_FIELDS[letter](status)) if letter in STAT_FIELDS else letter


def _format_utc_time(milliseconds: int) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.gmtime(milliseconds // 1000))


def run_test(shell: Shell) -> None:
    """Set exit code 0 if the test is true for every match of the operand, and 1 otherwise."""
    if len(shell.flags) != 1:
        raise UsageError("Only one test flag is allowed" if shell.flags else "No test flag given")
    [flag] = shell.flags
    shell.exit_code = 1
    with contextlib.suppress(FileNotFoundError):
        if all(
            _evaluate_test(flag, item)
            for item in expand_pattern(shell.connection, shell.operands[0])
        ):
            shell.exit_code = 0


def _evaluate_test(flag: str, item: PathData) -> bool:
    """Return the result of the -test option `flag` for `item`."""
    status = item.status
    if flag in "rw":
        return item.fs.has_access(item.path, os.R_OK if flag == "r" else os.W_OK)
    is_dir, is_empty = status.is_dir, status.length == 0
    return {"e": True, "d": is_dir, "f": not is_dir, "s": not is_empty, "z": is_empty}[flag]


def run_find(shell: Shell) -> None:
    """Evaluate the expression for each path at or below the operands."""

    def is_path(arg: str) -> bool:
        return not arg.startswith("-") and normalize_option(arg) not in FIND_OPERATORS

    operands = list(takewhile(is_path, shell.operands))
    predicates = _parse_find_expression(shell, shell.operands[len(operands) :])
    for item in shell.iterate_existing(operands or ["."], recursive=True):
        for predicate in predicates:
            if not predicate(item):
                break


def _parse_find_expression(shell: Shell, args: list[str]) -> list[FindPredicate]:
    """Return the predicates in `args`, followed by -print unless `args` has an action."""
    predicates = []
    has_print_action = False
    while args:
        option = normalize_option(args.pop(0))
        if option not in FIND_OPERATORS:
            hint = format_suggestion(option, FIND_OPERATORS)
            raise HowdahError(f"Unexpected argument: {option}\n{hint}".rstrip())
        if option in ("-name", "-iname"):
            if not args:
                raise UsageError(f"{option} needs a pattern")
            predicates.append(_make_name_predicate(args.pop(0), ignore_case=option == "-iname"))
        elif option in ("-print", "-print0"):
            predicates.append(_make_print_action(shell, "\n" if option == "-print" else "\0"))
            has_print_action = True
    return predicates if has_print_action else [*predicates, _make_print_action(shell, "\n")]


def _make_name_predicate(pattern: str, *, ignore_case: bool) -> FindPredicate:
    matches = globs.compile_name_matcher([pattern], ignore_case=ignore_case)
    return lambda item: matches(item.status.name)


def _make_print_action(shell: Shell, end: str) -> FindPredicate:
    def print_path(item: PathData) -> bool:
        shell.print(item.display_path, end)
        return True

    return print_path


# -du, -count and -df.

QUOTA_COLUMNS = "{:>12} {:>15} {:>15} {:>15} "
COUNT_COLUMNS = "{:>12} {:>12} {:>18} "


def run_du(shell: Shell) -> None:
    """Print the size of each entry of the operands or, with -s, of each operand."""
    format_number = _get_size_formatter(shell)
    rows = []

    def add_rows(operand: PathData) -> None:
        is_total = "s" in shell.flags or not operand.status.is_dir
        for item in [operand] if is_total else operand.list_children():
            with shell.catch_path_errors(item):
                summary = _get_content_summary(item)
                rows.append(
                    (
                        format_number(summary.length),
                        format_number(summary.replicated_length),
                        item.display_path,
                    )
                )

    shell.for_each_path(shell.operands or ["."], add_rows)
    if rows and "v" in shell.flags:
        rows.insert(0, ("SIZE", "DISK_SPACE_CONSUMED_WITH_ALL_REPLICAS", "FULL_PATH_NAME"))
    for line in format_table(rows):
        shell.print(line)


def run_count(shell: Shell) -> None:
    """Print the directory, file and byte counts of each operand."""
    format_number = _get_size_formatter(shell)

    def print_row(quotas: tuple[str, ...], counts: tuple[str, ...], path: str) -> None:
        line = QUOTA_COLUMNS.format(*quotas) if shell.flags.keys() & {"q", "u"} else ""
        line += "" if "u" in shell.flags else COUNT_COLUMNS.format(*counts)
        shell.print(line + path)

    def print_counts(item: PathData) -> None:
        directories, files, length, _ = map(format_number, _get_content_summary(item))
        print_row(("none", "inf", "none", "inf"), (directories, files, length), item.display_path)

    if "v" in shell.flags:
        quota_titles = ("QUOTA", "REM_QUOTA", "SPACE_QUOTA", "REM_SPACE_QUOTA")
        print_row(quota_titles, ("DIR_COUNT", "FILE_COUNT", "CONTENT_SIZE"), "PATHNAME")
    shell.for_each_path(shell.operands, print_counts)


def run_df(shell: Shell) -> None:
    """Print the capacity and usage of each operand's file system."""
    format_number = _get_size_formatter(shell)
    rows = [("Filesystem", "Size", "Used", "Available", "Use%")]

    def add_rows(item: PathData) -> None:
        capacity, used, free = item.fs.usage(item.status.path)
        percent = int(100 * used / capacity + 0.5) if capacity else 0
        rows.append(
            (
                item.fs.display_uri,
                format_number(capacity),
                format_number(used),
                format_number(free),
                f"{percent}%",
            )
        )

    shell.for_each_path(shell.operands or ["/"], add_rows)
    for line in format_table(rows, right_aligned=range(1, 5)) if len(rows) > 1 else ():
        shell.print(line)


def _get_size_formatter(shell: Shell) -> Callable[[int], str]:
    return format_size if "h" in shell.flags else str


def _get_content_summary(item: PathData) -> ContentSummary:
    status = item.status
    if status.is_dir:
        return item.fs.summarize(item.path)
    return ContentSummary(0, 1, status.length, status.length * status.replication)
