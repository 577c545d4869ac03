"""The commands that change attributes: -chmod, -chown, -chgrp and -setrep."""

import re
import sys
from collections.abc import Callable, Iterable, Iterator
from functools import partial

from ....common.conf.keys import MAX_REPLICATION
from ....common.errors import HowdahError, UsageError
from ...fs.base import DEFAULT_ATTRIBUTES, Attributes, FileStatus
from .context import Shell, apply_in_batches, parse_integer
from .path_data import PathData

# The modes that -chmod takes: octal, or a list of changes such as `g+rw,o-r`.

STICKY = 0o1000
CLASS_BITS = {"u": 0o700, "g": 0o070, "o": 0o007 | STICKY, "a": 0o777 | STICKY}
LETTER_BITS = {"r": 0o444, "w": 0o222, "x": 0o111, "t": STICKY}

ModeChange = Callable[[int, bool], int]  # Takes the old mode and `is_dir`.


def parse_mode(text: str) -> ModeChange:
    """Parse the octal or symbolic mode `text` into a function that computes the new mode."""
    if re.fullmatch(r"\+?0?[01]?[0-7]{3}", text.strip()):
        return lambda _old, _is_dir: int(text, 8)
    clauses = re.split(r"[,\s]+", text.strip().rstrip(","))
    if not all(re.fullmatch(r"[ugoa]*([-+][rwxXt]+|=[rwxXt]*)+", clause) for clause in clauses):
        raise UsageError(f"chmod : mode '{text}' does not match the expected pattern.")
    return partial(_apply_clauses, clauses)


def _apply_clauses(clauses: list[str], mode: int, is_dir: bool) -> int:
    """Return `mode` after the symbolic `clauses`, such as g+rw."""
    letter_bits = LETTER_BITS | {"X": 0o111 if is_dir or mode & 0o111 else 0}
    for clause in clauses:
        scope = _combine_bits(CLASS_BITS, re.split("[-+=]", clause)[0] or "a")
        for operator, letters in re.findall(r"([-+=])(\w*)", clause):
            bits = _combine_bits(letter_bits, letters) & scope
            if operator == "=":
                mode &= ~scope
            mode = mode & ~bits if operator == "-" else mode | bits
    return mode


def _combine_bits(bits_by_letter: dict[str, int], letters: str) -> int:
    bits = 0
    for letter in letters:
        bits |= bits_by_letter[letter]
    return bits


NAME_CHARACTER = r"[-+_./@a-zA-Z0-9]"


def run_chmod(shell: Shell) -> None:
    change_mode = parse_mode(shell.operands[0])

    def get_changes(status: FileStatus) -> Attributes:
        mode = change_mode(status.mode, status.is_dir)
        return Attributes(mode=None if mode == status.mode else mode)

    _change_attributes(shell, "permissions", get_changes)


def run_chown(shell: Shell) -> None:
    text = shell.operands[0]
    if not (match := re.fullmatch(f"({NAME_CHARACTER}*)(?::({NAME_CHARACTER}*))?", text.strip())):
        raise UsageError(f"'{text}' does not match expected pattern for [owner][:group].")
    if not any(match.groups()):
        raise UsageError(f"'{text}' does not specify owner or group.")
    _set_ownership(shell, match[1] or None, match[2] or None)


def run_chgrp(shell: Shell) -> None:
    text = shell.operands[0]
    if not re.fullmatch(f"{NAME_CHARACTER}+", text.strip()):
        raise UsageError(f"'{text}' does not match expected pattern for group")
    _set_ownership(shell, None, text.strip())


def _set_ownership(shell: Shell, owner: str | None, group: str | None) -> None:
    def get_changes(status: FileStatus) -> Attributes:
        return Attributes(
            owner=None if owner == status.owner else owner,
            group=None if group == status.group else group,
        )

    _change_attributes(shell, "ownership", get_changes)


def _change_attributes(
    shell: Shell, subject: str, get_changes: Callable[[FileStatus], Attributes]
) -> None:
    """Apply `get_changes` to the paths after the first operand. Errors name `subject`."""

    def change_batch(batch: list[PathData]) -> dict[str, OSError]:
        attributes_by_path = {item.path: get_changes(item.status) for item in batch}
        return batch[0].fs.set_attributes_each(attributes_by_path)

    def apply_changes(items: Iterable[PathData]) -> None:
        for item, error in apply_in_batches(items, change_batch):
            if isinstance(error, PermissionError):
                shell.report_error(
                    HowdahError(f"changing {subject} of '{item.display_path}': {error.strerror}")
                )
            elif error:
                shell.report_error(error, item)

    def iterate_changed_files() -> Iterator[PathData]:
        for item in shell.iterate_existing(shell.operands[1:], recursive="R" in shell.flags):
            if get_changes(item.status) == DEFAULT_ATTRIBUTES:
                continue
            if item.is_dir:
                apply_changes([item])  # Now, since listing it may need the change.
            else:
                yield item

    apply_changes(iterate_changed_files())


def run_setrep(shell: Shell) -> None:
    """Set the replication of every file at or below the paths and, with -w, wait for it."""
    replication = _parse_replication(shell)

    def change_batch(batch: list[PathData]) -> dict[str, OSError]:
        maximum = batch[0].fs.max_replication
        if maximum and replication > maximum:
            reason = f"Requested replication factor of {replication} exceeds maximum of {maximum}"
            return {item.path: OSError(f"{reason} for {item.path}") for item in batch}
        attributes_by_path = {item.path: Attributes(replication=replication) for item in batch}
        return batch[0].fs.set_attributes_each(attributes_by_path)

    files = (
        item
        for item in shell.iterate_existing(shell.operands[1:], recursive=True)
        if not item.is_dir
    )
    waited_items = []
    for item, error in apply_in_batches(files, change_batch):
        if error:
            shell.report_error(error, item)
            continue
        shell.print(f"Replication {replication} set: {item.display_path}")
        if "w" in shell.flags and item.fs.max_replication:
            waited_items.append(item)
    for item in waited_items:
        _wait_for_replication(shell, item)


def _parse_replication(shell: Shell) -> int:
    text = shell.operands[0]
    # Hadoop parses a Java short, and prints this line before its usage error.
    if not re.fullmatch(r"[-+]?[0-9]{1,18}", text) or not -(1 << 15) <= int(text) < 1 << 15:
        print("setrep: Illegal replication, a positive integer expected", file=sys.stderr)
        raise UsageError(f"replication must be from 1 to {MAX_REPLICATION}, not {text!r}")
    return parse_integer(text, "replication", minimum=1)


def _wait_for_replication(shell: Shell, item: PathData) -> None:
    from ...admin import AdminClient

    shell.print(f"Waiting for {item.display_path} ...", end="")
    shell.flush()
    with shell.catch_path_errors(item):
        AdminClient(shell.connection).wait_for_replication(item.path)
        shell.print(" done")
