"""The commands that create, rename, truncate and delete paths, and -expunge."""

import errno
import sys
import time

from ....common import paths
from ....common.conf import keys
from ....common.errors import HowdahError, UsageError, make_file_error
from ...connection import Connection
from ...fs.base import Attributes, FileSystem
from .context import Shell, apply_in_batches, parse_integer
from .path_data import PathData, check_destination, expand_pattern, expand_single_path, get_target
from .trash import Trash, get_retention_seconds


def run_mkdir(shell: Shell) -> None:
    def create_path(item: PathData) -> None:
        if item.exists and not item.is_dir:
            raise item.make_error(errno.ENOTDIR)
        try:
            # Even if it exists: /tmp and the home directory may be implicit directories.
            item.fs.mkdir(item.path, parents="p" in shell.flags)
        except FileNotFoundError:
            shell.report_error(
                make_file_error(errno.ENOENT, item.fs.uri + paths.get_parent(item.path))
            )
            if "p" not in shell.flags:
                shell.log_info(
                    "fs.FsShell", "Use `-mkdir -p` to create missing parent directories."
                )

    shell.for_each_path(shell.operands, create_path)


def run_mv(shell: Shell) -> None:
    destination = expand_single_path(shell.connection, shell.operands[-1])
    sources = shell.expand_operands(shell.operands[:-1])
    with shell.catch_path_errors(destination):
        check_destination(destination, len(sources), overwrite=False)
        for source in sources:
            with shell.catch_path_errors(source):
                _move_path(shell, source, get_target(source, destination))


def _move_path(shell: Shell, source: PathData, target: PathData) -> None:
    if source.fs is not target.fs:
        raise source.make_error(errno.EXDEV, "Does not match target filesystem")
    with shell.catch_path_errors(source, target):
        if source.path == target.path:
            raise target.make_error(errno.EEXIST)
        source.fs.rename(source.path, target.path)


def run_touchz(shell: Shell) -> None:
    def create_path(item: PathData) -> None:
        if not item.exists:
            item.require_parent()
        elif item.require_file().length:
            raise item.make_error(errno.EEXIST, "Not a zero-length file")
        item.fs.create(item.path, overwrite=item.exists).close()

    shell.for_each_path(dict.fromkeys(shell.operands), create_path)


def run_touch(shell: Shell) -> None:
    """Set each operand's times, and create a missing file unless -c is given."""
    time_ms = _parse_time(shell.flags["t"]) if "t" in shell.flags else time.time_ns() // 10**6
    selected_times = shell.flags.keys() & {"a", "m"} or {"a", "m"}
    times = Attributes(
        atime_ms=time_ms if "a" in selected_times else None,
        mtime_ms=time_ms if "m" in selected_times else None,
    )

    def update_times(item: PathData) -> None:
        if item.exists:
            item.fs.set_attributes(item.path, times)
        elif "c" not in shell.flags:
            item.require_parent()
            item.fs.create(item.path, attributes=times).close()

    shell.for_each_path(dict.fromkeys(shell.operands), update_times)


def _parse_time(text: str) -> int:
    try:
        return int(time.mktime(time.strptime(text, "%Y%m%d:%H%M%S"))) * 1000
    except (ValueError, OverflowError):
        raise UsageError(
            f"Unable to parse the specified timestamp {text}. "
            "The expected format is yyyyMMdd:HHmmss"
        ) from None


def run_truncate(shell: Shell) -> None:
    """Truncate each file to the length in the first operand."""
    length = parse_integer(shell.operands[0], "length", minimum=0)
    waited_items = []

    def truncate_file(item: PathData) -> None:
        status = item.require_file()
        if length > status.length:
            raise UsageError(
                "Cannot truncate to a larger file size. "
                f"Current size: {status.length}, truncate size: {length}."
            )
        item.fs.truncate(item.path, length)
        # Hadoop has to wait for a truncation inside a block, and prints a message.
        if "w" in shell.flags and length < status.length and length % status.block_size:
            waited_items.append(item)
        else:
            shell.print(f"Truncated {item.display_path} to length: {length}")

    shell.for_each_path(shell.operands[1:], truncate_file)
    for item in waited_items:
        shell.print(
            f"Waiting for {item.display_path} ...\nTruncated {item.display_path} to length: "
            f"{length}"
        )


# -rm, -rmdir and -expunge.


def run_rm(shell: Shell) -> None:
    """Move each operand to the trash if that is enabled, and delete the others in batches."""
    is_recursive = bool(shell.flags.keys() & {"r", "R"})
    uses_trash = "skipTrash" not in shell.flags and get_retention_seconds(
        shell.connection.properties
    )
    to_delete = {}
    for item in shell.expand_operands(
        shell.operands, _expand_existing if "f" in shell.flags else expand_pattern
    ):
        with shell.catch_path_errors(item):
            _check_removable(item, recursive=is_recursive)
            if not (uses_trash and _move_to_trash(shell, item)):
                if "safely" in shell.flags:
                    _confirm_large_deletion(shell, item)
                to_delete[item.fs, item.path] = item

    def remove_batch(batch: list[PathData]) -> dict[str, OSError]:
        return batch[0].fs.remove_each([item.path for item in batch], recursive=is_recursive)

    for item, error in apply_in_batches(to_delete.values(), remove_batch):
        if not error:
            shell.print(f"Deleted {item.display_path}")
        elif not ("f" in shell.flags and isinstance(error, FileNotFoundError)):
            shell.report_error(error, item)


def _confirm_large_deletion(shell: Shell, item: PathData) -> None:
    """Prompt if `item` has more files than the configured limit, and raise unless confirmed."""
    limit = shell.connection.properties.get_int(keys.SAFE_DELETE_LIMIT)
    if not (limit and item.status.is_dir):
        return
    _, file_count, *_ = item.fs.summarize(item.path)
    if file_count > limit:
        print(
            f"Proceed deleting {file_count} files? (Y or N) ", end="", file=sys.stderr, flush=True
        )
        if sys.stdin.readline().strip().lower() not in ("y", "yes"):
            raise HowdahError(f"Delete aborted at user request: {item.display_path}")


def _expand_existing(connection: Connection, text: str) -> list[PathData]:
    try:
        return [item for item in expand_pattern(connection, text) if item.exists]
    except FileNotFoundError:
        return []


def _check_removable(item: PathData, *, recursive: bool) -> None:
    if item.status.is_dir and not recursive:
        raise item.make_error(errno.EISDIR)
    if item.path == "/":
        raise item.make_error(errno.EPERM, "The root cannot be deleted")


def _move_to_trash(shell: Shell, item: PathData) -> bool:
    """Move `item` to the trash. Return False if it must be deleted instead."""
    trash = _get_trash(shell, item.fs)
    if trash.contains_path(item.path):
        return False
    try:
        trash_uri = item.fs.uri + trash.move_to_trash(item.path)
    except FileNotFoundError:  # Moved with an earlier operand. The removal reports that.
        return False
    except OSError as error:
        raise HowdahError(
            f"Failed to move to trash: {item.display_path}: {error.strerror or error}. "
            "Consider using -skipTrash option"
        ) from None
    shell.log_info(
        "fs.TrashPolicyDefault", f"Moved: '{item.fs.uri}{item.path}' to trash at: {trash_uri}"
    )
    return True


def _get_trash(shell: Shell, fs: FileSystem) -> Trash:
    return Trash(fs, fs.home, get_retention_seconds(shell.connection.properties))


def run_expunge(shell: Shell) -> None:
    trash = _get_trash(shell, shell.connection.resolve(shell.flags.get("fs", "/"))[0])
    if "immediate" in shell.flags:
        trash.delete_all()
    else:
        trash.expunge()


def run_rmdir(shell: Shell) -> None:
    def remove_directory(item: PathData) -> None:
        if not item.status.is_dir:
            raise item.make_error(errno.ENOTDIR)
        try:
            item.fs.remove(item.path)
        except OSError as error:
            if error.errno != errno.ENOTEMPTY or "ignore-fail-on-non-empty" not in shell.flags:
                raise

    shell.for_each_path(shell.operands, remove_directory)
