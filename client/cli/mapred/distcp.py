"""`hadoop distcp`: copies trees between the cluster, local files and any fsspec URL."""

import errno
import re
import sys
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

from ....common.conf import keys
from ....common.errors import UsageError, format_error, make_file_error
from ...connection import Connection
from ...fs.base import FileSystem
from ...fs.copy import ProgressCallback
from ...fs.glob import glob
from ...fs.tree_copy import CopyOptions, DelegatedResult, PendingFile, Source, TreeCopier, plan_copy
from .. import generic_options
from ..fs_shell.formatting import ProgressBar
from .distcp_operands import resolve_operand

HELP = f"""\
Usage: hadoop distcp [GENERIC OPTIONS] [OPTIONS] SOURCE... TARGET

Copies files and directories in parallel. Each is a path on the cluster, a file:// or s3a:// path,
or any URL that fsspec knows, such as webhdfs:// or sftp://. A source may be a glob.

  -update         Copy the files that are missing or differ
  -overwrite      Copy every file. Without this or -update, files already there are kept
                  With either, a source directory's entries are copied directly into TARGET
  -skipcrccheck   Do not verify WebHDFS checksums. With -update, compare only lengths
  -delete         With -update or -overwrite, remove from TARGET what no source has
  -p[rbugpt]      Keep replication, block size, user, group, permissions, times (-p: all)
  -m N            Copy N files at a time (default 8), as a job of N maps where workers can
                  Without -m, a copy of 1 GiB or of 10,000 files also runs as a job
  -f FILE         Take further sources from FILE, one a line
  -i              Exit with 0 even if some files could not be copied
  -direct         Write each new file at a URL under its own name, with no temporary one

{generic_options.GENERIC_HELP}

Examples:
  hadoop distcp webhdfs://old-namenode:9870/data /data
  hadoop distcp -update -delete /results s3://bucket/results"""

FLAGS = ("-update", "-overwrite", "-skipcrccheck", "-delete", "-i", "-direct")
# The last three tune Hadoop's own job, and do not change what is copied.
VALUE_OPTIONS = ("-m", "-f", "-strategy", "-numListstatusThreads", "-copybuffersize")
DEFAULT_THREAD_COUNT, MAX_THREAD_COUNT = 8, 64
# By the letters of -p.
PRESERVED_FIELDS = {
    "r": ("replication",),
    "b": ("block_size",),
    "u": ("owner",),
    "g": ("group",),
    "p": ("mode",),
    "t": ("mtime_ms", "atime_ms"),
}


@dataclass
class DistCpArguments:
    """The parsed command line. `values` has the options in VALUE_OPTIONS."""

    operands: list[str] = field(default_factory=list)
    flags: set[str] = field(default_factory=set)
    values: dict[str, str] = field(default_factory=dict)
    preserve_letters: str = ""

    @property
    def is_sync(self) -> bool:
        return bool(self.flags & {"-update", "-overwrite"})


def main(argv: list[str]) -> int:
    if generic_options.is_help_requested(argv):
        print(HELP)
        return 0
    try:
        properties, args = generic_options.parse_generic_options(argv)
        arguments = _parse_arguments(args)
        options = _build_copy_options(arguments)
    except UsageError as error:
        print(f"distcp: {error}\n`hadoop distcp -help` lists the options.", file=sys.stderr)
        return 255
    with Connection(properties) as connection:
        copier = _run_copy(connection, arguments, options)
    _print_report(copier, arguments)
    return 1 if copier.errors and "-i" not in arguments.flags else 0


def _parse_arguments(args: list[str]) -> DistCpArguments:
    """Parse `args`, which follow the generic options, and reject invalid combinations."""
    arguments = DistCpArguments()
    remaining = iter(args)
    for arg in remaining:
        option = generic_options.normalize_option(arg)
        if option in FLAGS:
            arguments.flags.add(option)
        elif option in VALUE_OPTIONS:
            arguments.values[option] = next(remaining, "")
        elif re.fullmatch("-p[rbugpct]*", option):
            arguments.preserve_letters = option[2:] or "rbugpt"
        elif option.startswith("-"):
            raise generic_options.make_unknown_error("option", arg, (*FLAGS, "-p", "-m", "-f"))
        else:
            arguments.operands.append(arg)
    if len(arguments.operands) < (1 if "-f" in arguments.values else 2):
        raise UsageError("Give at least one source and a target.")
    if {"-update", "-overwrite"} <= arguments.flags:
        raise UsageError("Choose one of -update and -overwrite.")
    if "-delete" in arguments.flags and not arguments.is_sync:
        raise UsageError("-delete needs -update or -overwrite.")
    return arguments


def _build_copy_options(arguments: DistCpArguments) -> CopyOptions:
    thread_count = arguments.values.get("-m", str(DEFAULT_THREAD_COUNT))
    if not re.fullmatch("[1-9][0-9]{0,8}", thread_count):
        raise UsageError(f"-m takes an integer of at least 1, not {thread_count!r}.")
    return CopyOptions(
        update="-update" in arguments.flags,
        overwrite="-overwrite" in arguments.flags,
        delete="-delete" in arguments.flags,
        compare_lengths_only="-skipcrccheck" in arguments.flags,
        thread_count=min(int(thread_count), MAX_THREAD_COUNT),
        preserved_fields=[
            name
            for letter in arguments.preserve_letters
            for name in PRESERVED_FIELDS.get(letter, ())
        ],
    )


def _run_copy(
    connection: Connection, arguments: DistCpArguments, options: CopyOptions
) -> TreeCopier:
    """Plan and execute the copy, and return the copier with its counters and errors."""
    operands: dict[FileSystem, str] = {}

    def resolve(text: str) -> tuple[FileSystem, str]:
        fs, path = resolve_operand(connection, text, arguments.flags)
        operands[fs] = text
        return fs, path

    *sources, target_text = arguments.operands
    if "-f" in arguments.values:
        sources += _read_lines(*resolve(arguments.values["-f"]))
    target_fs, target = resolve(target_text)
    if arguments.preserve_letters and not target_fs.supports_attributes:
        raise UsageError(f"-p cannot set attributes on {target_fs.uri} files. Leave it out.")

    roots = [root for text in sources for root in _expand_source(*resolve(text), text)]
    plan = plan_copy(roots, target_fs, target, merge=arguments.is_sync)
    delegate = partial(_delegate_to_job, connection, arguments, operands, target_fs)
    copier = TreeCopier(target_fs, options, delegate=delegate)
    with ProgressBar(None) as progress:
        copier.execute_plan(plan, target, progress)
    return copier


def _delegate_to_job(
    connection: Connection,
    arguments: DistCpArguments,
    operands: Mapping[FileSystem, str],
    target_fs: FileSystem,
    source_fs: FileSystem,
    files: Sequence[PendingFile],
    progress: ProgressCallback,
) -> DelegatedResult:
    """Run a job for `files` if -m asks for one, or if they reach a threshold."""
    properties, options = connection.properties, _build_copy_options(arguments)
    map_count = int(arguments.values["-m"]) if "-m" in arguments.values else None
    total_bytes = sum(file.transfer.source.length for file in files)
    if not files or not (
        map_count
        or len(files) >= properties.get_int(keys.DISTCP_JOB_MIN_FILES)
        or total_bytes >= properties.get_int(keys.DISTCP_JOB_MIN_BYTES)
    ):
        return DelegatedResult(set(), Counter())
    from .distcp_job import DistCpJobRunner  # The job client is slow to import.

    runner = DistCpJobRunner(connection, target_fs, operands, options, arguments.flags, map_count)
    return runner.copy_files(source_fs, files, progress)


def _expand_source(fs: FileSystem, pattern: str, text: str) -> list[Source]:
    if not (matches := glob(fs, pattern)):
        raise make_file_error(errno.ENOENT, text)
    return [(fs, match) for match in matches]


def _read_lines(fs: FileSystem, path: str) -> list[str]:
    with fs.open(path) as file:
        text = file.readall().decode("utf-8-sig", errors="surrogateescape")
    return [line.strip() for line in text.splitlines() if line.strip()]


def _print_report(copier: TreeCopier, arguments: DistCpArguments) -> None:
    """Print the errors and counters of `copier` to stderr."""
    lines = [f"distcp: {format_error(error)}" for error in copier.errors]
    if copier.counters["Files Skipped"] and not arguments.is_sync:
        lines.append("distcp: Files that were already there were kept. -update compares them.")
    if copier.errors and "-delete" in arguments.flags:
        lines.append("distcp: Nothing was deleted, because not everything was copied.")
    copier.counters["Files Failed"] = len(copier.errors)
    lines.append("DistCp Counters")
    lines += [f"\t{name}={count}" for name, count in sorted(copier.counters.items())]
    print("\n".join(lines), file=sys.stderr)
