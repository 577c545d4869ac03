"""`hdfs fsck`: the health of files, from the NameNode's metadata. No block is read."""

import sys
import time
from dataclasses import dataclass

from ....common.errors import UsageError
from ....protos.generated.admin_pb2 import FsckEntry
from ....protos.generated.namenode_pb2 import DataNodeReport, FsckBlock, StorageReport
from ...admin import AdminClient
from ...connection import Connection
from .. import generic_options
from .dfsadmin import format_java_date

HELP = f"""\
Usage: hdfs fsck [generic options] [PATH] [options]

Report files with missing, corrupt or too few replicas. The status is 1 if any cannot be read.

  -files                   List every file and directory
  -blocks                  Also each file's blocks
  -locations               Also the DataNodes that hold each block
  -racks                   The same, with their racks
  -list-corruptfileblocks  List only the blocks that have no valid replica
  -delete                  Remove the files that have such a block

{generic_options.GENERIC_HELP}

Examples:
  hdfs fsck /
  hdfs fsck myinput -files -blocks -locations"""

# Each of these implies the ones before it.
DETAIL_FLAGS = ("-files", "-blocks", "-locations", "-racks")
# A file is invisible until it is closed, and there are no directory snapshots or progress dots.
IGNORED_FLAGS = ("-openforwrite", "-includeSnapshots", "-showprogress")
FLAGS = (*DETAIL_FLAGS, "-list-corruptfileblocks", "-delete", *IGNORED_FLAGS)


@dataclass
class FsckTotals:
    """The sums over all checked files, which the final summary prints."""

    directories: int = 0
    files: int = 0
    size: int = 0
    blocks: int = 0
    replica_count: int = 0
    target_replicas: int = 0
    missing_replicas: int = 0
    over_replicated: int = 0
    under_replicated: int = 0
    missing: int = 0
    corrupt: int = 0

    def add(self, file: FsckEntry) -> None:
        self.directories += file.entry.is_dir
        self.files += not file.entry.is_dir
        self.size += file.entry.length
        for fsck_block in file.blocks:
            replica_count = len(fsck_block.block.replicas)
            self.blocks += 1
            self.replica_count += replica_count
            self.target_replicas += fsck_block.target_replicas
            self.missing_replicas += max(0, fsck_block.target_replicas - replica_count)
            self.over_replicated += replica_count > file.entry.replication
            self.under_replicated += 0 < replica_count < fsck_block.target_replicas
            self.missing += _classify_block(fsck_block) == "MISSING"
            self.corrupt += _classify_block(fsck_block) == "CORRUPT"


def main(argv: list[str]) -> int:
    """Check the path in `argv`. Return 1 if a block has no valid replica."""
    if generic_options.is_help_requested(argv):
        print(HELP)
        return 0
    properties, args = generic_options.parse_generic_options(argv)
    path_text, flags = _parse_arguments(args)
    with Connection(properties) as connection:
        files, path = connection.resolve(path_text)
        if files is not connection.files:
            raise UsageError(f"{path_text} is a local path. fsck checks the cluster's files.")
        if not files.find(path):
            print(f"Path '{path}' does not exist", file=sys.stderr)
            return 0  # As Hadoop does.
        if "-list-corruptfileblocks" in flags:
            return _list_corrupt_blocks(AdminClient(connection), path)
        return _check_path(connection, path, flags)


def _parse_arguments(args: list[str]) -> tuple[str, set[str]]:
    """Return the path and the flags in `args`."""
    paths, flags = [], set()
    for argument in map(generic_options.normalize_option, args):
        if not argument.startswith("-"):
            paths.append(argument)
        elif argument in FLAGS:
            flags.add(argument)
        else:
            raise generic_options.make_unknown_error("option", argument, FLAGS)
    if len(paths) > 1:
        raise UsageError(f"fsck checks one path at a time, but was given {len(paths)}.")
    return paths[0] if paths else "/", flags


def _check_path(connection: Connection, path: str, flags: set[str]) -> int:
    """Print the report on `path` with the detail that `flags` select. Return the exit status."""
    admin, totals, start_time = AdminClient(connection), FsckTotals(), time.monotonic()
    print(f"FSCK started by {connection.user} for path {path} at {format_java_date(time.time())}\n")
    report = admin.get_storage_report()
    details = DETAIL_FLAGS[
        : max((DETAIL_FLAGS.index(f) + 1 for f in flags if f in DETAIL_FLAGS), default=0)
    ]
    prefixes = (
        _build_rack_prefixes(report, "-racks" in details) if "-locations" in details else None
    )
    for file in admin.check_files(path, require_all_nodes="-delete" in flags):
        totals.add(file)
        _print_file(file, is_listed=bool(details))
        if "-blocks" in details:
            _print_blocks(file, prefixes)
        if (
            "-delete" in flags
            and any(map(_classify_block, file.blocks))
            and admin.delete_damaged_file(file.path)
        ):
            print(f"Deleted {file.path}")
    status = "CORRUPT" if totals.missing or totals.corrupt else "HEALTHY"
    print(f"\nStatus: {status}")
    _print_totals(totals, admin.get_storage_report())
    elapsed_ms = round((time.monotonic() - start_time) * 1000)
    print(f"FSCK ended at {format_java_date(time.time())} in {elapsed_ms} milliseconds\n\n")
    print(f"The filesystem under path '{path}' is {status}")
    return int(status == "CORRUPT")


def _list_corrupt_blocks(admin: AdminClient, path: str) -> int:
    """Print each block under `path` that has no valid replica. Return the exit status."""
    count = 0
    for file in admin.check_files(path):
        for fsck_block in filter(_classify_block, file.blocks):
            if not count:
                print(f"The list of corrupt blocks under path '{path}' are:")
            print(f"{_format_block_name(fsck_block)}\t{file.path}")
            count += 1
    print(f"The filesystem under path '{path}' has {count} CORRUPT blocks")
    return int(count > 0)


def _classify_block(fsck_block: FsckBlock) -> str:
    """Return "CORRUPT" or "MISSING" if `fsck_block` has no valid replica, and otherwise ""."""
    if fsck_block.block.replicas:
        return ""
    return "CORRUPT" if fsck_block.corrupt_replicas else "MISSING"


def _format_block_name(fsck_block: FsckBlock) -> str:
    return f"blk_{fsck_block.block.id.hex()}"


def _build_rack_prefixes(report: StorageReport, with_racks: bool) -> dict[str, str]:
    """Map each DataNode's name to `/RACK/`, or to "" unless `with_racks`."""
    return {
        node.location.node: f"/{node.rack.strip('/') or 'default-rack'}/" * with_racks
        for node in report.nodes
    }


def _describe_problems(file: FsckEntry) -> list[str]:
    """Return Hadoop's messages for the corrupt, missing and under-replicated blocks of `file`."""
    problems = []
    for kind in ("CORRUPT", "MISSING"):
        if sizes := [
            fsck_block.block.length
            for fsck_block in file.blocks
            if _classify_block(fsck_block) == kind
        ]:
            problems.append(f"{kind} {len(sizes)} blocks of total size {sum(sizes)} B.")
    for fsck_block in file.blocks:
        if 0 < (replica_count := len(fsck_block.block.replicas)) < fsck_block.target_replicas:
            problems.append(
                f" Under replicated {_format_block_name(fsck_block)}. Target Replicas is "
                f"{fsck_block.target_replicas} but found {replica_count} live replica(s)."
            )
    return problems


def _print_file(file: FsckEntry, is_listed: bool) -> None:
    entry, problems = file.entry, _describe_problems(file)
    if is_listed and entry.is_dir:
        print(f"{file.path} <dir>")
    elif is_listed:
        print(
            f"{file.path} {entry.length} bytes, replicated: replication={entry.replication}, "
            f"{len(file.blocks)} block(s): {'' if problems else ' OK'}"
        )
    for problem in problems:
        print(f"{file.path}: {problem}")


def _print_blocks(file: FsckEntry, prefixes: dict[str, str] | None) -> None:
    """Print the blocks of `file`, with their locations unless `prefixes` is None."""
    for index, fsck_block in enumerate(file.blocks):
        replicas = fsck_block.block.replicas
        state = f"Live_repl={len(replicas)}" if replicas else f"{_classify_block(fsck_block)}!"
        name = _format_block_name(fsck_block)
        line = f"{index}. howdah:{name} len={fsck_block.block.length} {state}"
        if prefixes is not None:
            locations = (prefixes.get(replica.node, "") + replica.node for replica in replicas)
            line += f"  [{', '.join(locations)}]"
        print(line)
    if file.blocks:
        print()


def _print_totals(totals: FsckTotals, report: StorageReport) -> None:
    def format_share(count: int, total: int = totals.blocks) -> str:
        return f"{count} ({100 * count / max(total, 1):.1f} %)"

    live = [node for node in report.nodes if node.state == DataNodeReport.LIVE]
    average_size = totals.size // max(totals.blocks, 1)
    readable = totals.blocks - totals.missing - totals.corrupt
    print(f""" Number of data-nodes:\t{len(live)}
 Number of racks:\t\t{len({node.rack for node in live})}
 Total dirs:\t\t\t{totals.directories}

Replicated Blocks:
 Total size:\t{totals.size} B
 Total files:\t{totals.files}
 Total blocks (validated):\t{totals.blocks} (avg. block size {average_size} B)
 Minimally replicated blocks:\t{format_share(readable)}
 Over-replicated blocks:\t{format_share(totals.over_replicated)}
 Under-replicated blocks:\t{format_share(totals.under_replicated)}
 Default replication factor:\t{report.default_replication}
 Average block replication:\t{round(totals.replica_count / max(totals.blocks, 1), 4)}
 Missing blocks:\t\t{totals.missing}
 Corrupt blocks:\t\t{totals.corrupt}
 Missing replicas:\t\t{format_share(totals.missing_replicas, totals.target_replicas)}""")
