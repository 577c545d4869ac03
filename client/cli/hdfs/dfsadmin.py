"""`hdfs dfsadmin`: report on the storage, and administer it."""

import time
from collections.abc import Callable

from ....common.errors import HowdahError, UsageError
from ....protos.generated.admin_pb2 import NodeAdminRequest
from ....protos.generated.namenode_pb2 import DataNodeReport, DiskUsage, StorageReport
from ...admin import AdminClient
from ...connection import Connection
from .. import generic_options

HELP = f"""\
Usage: hdfs dfsadmin [generic options] COMMAND

  -report [-live] [-dead] [-decommissioning]
                       Capacity, blocks at risk, and each DataNode
  -safemode get|enter|leave|wait
                       In safe mode nothing is changed, replicated or deleted
  -safemode forceExit  Leave it and keep an old backup, discarding the DataNodes' newer checkpoint
  -drain NODE...       Move these DataNodes' blocks to others, and wait until they can be stopped
  -undrain NODE...     Let them take blocks again
  -forget NODE...      Drop stopped DataNodes from the cluster
  -saveNamespace       Put a snapshot of the namespace on DataNodes now
  -restore             Start again from the newest snapshot, if the NameNode lost its directory
  -deleteUnknownBlocks Free the blocks that were written after a restored snapshot

{generic_options.GENERIC_HELP}

Examples:
  hdfs dfsadmin -report
  hdfs dfsadmin -drain datanode-3"""

NODE_GROUPS: dict[str, Callable[[DataNodeReport], bool]] = {
    "-live": lambda node: node.state == DataNodeReport.LIVE,
    "-dead": lambda node: node.state != DataNodeReport.LIVE,
    "-decommissioning": lambda node: node.decommissioning and not node.decommissioned,
}
SAFE_MODE_ACTIONS = ("get", "enter", "leave", "forceExit", "wait")


def main(argv: list[str]) -> int:
    """Run the entry of COMMANDS that `argv` names."""
    properties, args = generic_options.parse_generic_options(argv)
    if not args or generic_options.is_help_requested(args):
        print(HELP)
        return 0 if args else 255
    name = generic_options.normalize_option(args[0])
    if name not in COMMANDS:
        raise generic_options.make_unknown_error("command", name, COMMANDS)
    with Connection(properties) as connection:
        COMMANDS[name](AdminClient(connection), args[1:])
    return 0


def format_java_date(seconds: float) -> str:
    """Format a Unix time in `seconds` as java.util.Date does."""
    return time.strftime("%a %b %d %H:%M:%S %Z %Y", time.localtime(seconds))


def _print_report(admin: AdminClient, args: list[str]) -> None:
    """Print the cluster's summary, and the DataNodes in the NODE_GROUPS that `args` select."""
    selected_groups = [generic_options.normalize_option(argument) for argument in args]
    if unknown_options := [argument for argument in selected_groups if argument not in NODE_GROUPS]:
        raise generic_options.make_unknown_error("option", unknown_options[0], NODE_GROUPS)
    report = admin.get_storage_report()
    _print_summary(report)
    for group, is_in_group in NODE_GROUPS.items():
        nodes = [node for node in report.nodes if is_in_group(node)]
        if group in selected_groups or (not selected_groups and (nodes or group == "-live")):
            print(f"{group[1:].capitalize()} datanodes ({len(nodes)}):\n")
            for node in nodes:
                _print_node(node)


def _print_summary(report: StorageReport) -> None:
    usage = report.usage
    if report.safe_mode:
        print("Safe mode is ON")
    checkpoint = format_java_date(report.checkpoint_ms / 1000) if report.checkpoint_ms else "none"
    print(f"""Configured Capacity: {_format_size(usage.capacity)}
Present Capacity: {_format_size(usage.used + usage.available)}
DFS Remaining: {_format_size(usage.available)}
DFS Used: {_format_size(usage.used)}
DFS Used%: {_format_percent(usage.used, usage.used + usage.available)}
Replicated Blocks:
\tUnder replicated blocks: {report.under_replicated_blocks}
\tBlocks with corrupt replicas: {report.blocks_with_corrupt_replicas}
\tMissing blocks: {report.missing_blocks}
\tBlocks being copied: {report.pending_replications}
Last namespace snapshot: {checkpoint}""")
    if report.newer_checkpoint_nodes:
        print(f"Newer checkpoint, for -restore, on: {', '.join(report.newer_checkpoint_nodes)}")
    if report.rejected_nodes:
        print(f"Refused, as they belong to another cluster: {', '.join(report.rejected_nodes)}")
    print(f"\n{'-' * 49}")


def _print_node(node: DataNodeReport) -> None:
    status = "Normal"
    if node.decommissioning:
        status = "Decommissioned" if node.decommissioned else "Decommission in progress"
    print(f"Name: {node.location.address} ({node.location.node})\nHostname: {node.location.host}")
    if node.rack:
        print(f"Rack: {node.rack}")
    print(f"Decommission Status : {status}")
    _print_capacity(node.usage)
    print(f"Last contact: {format_java_date(node.last_contact_ms / 1000)}")
    print(f"Num of Blocks: {node.blocks}")
    if node.unknown_blocks:
        print(f"Unknown blocks, set aside: {node.unknown_blocks}")
    print("\n")


def _print_capacity(usage: DiskUsage) -> None:
    print(f"""Configured Capacity: {_format_size(usage.capacity)}
DFS Used: {_format_size(usage.used)}
Non DFS Used: {_format_size(max(0, usage.capacity - usage.used - usage.available))}
DFS Remaining: {_format_size(usage.available)}
DFS Used%: {_format_percent(usage.used, usage.capacity)}
DFS Remaining%: {_format_percent(usage.available, usage.capacity)}""")


def _format_size(size: int) -> str:
    """Format `size` in bytes as Hadoop's report does, such as `1536 (1.50 KB)`."""
    power = max(size.bit_length() - 1, 0) // 10
    unit = ("B", "KB", "MB", "GB", "TB", "PB", "EB")[power]
    return f"{size} ({size / 1024**power:.{2 if size % 1024**power else 0}f} {unit})"


def _format_percent(part: int, total: int) -> str:
    return f"{part / max(total, 1):.2%}"


def _run_safe_mode(admin: AdminClient, args: list[str]) -> None:
    """Run the one of SAFE_MODE_ACTIONS in `args`, and print the resulting state."""
    if len(args) != 1:
        raise UsageError("-safemode takes one of get, enter, leave, forceExit and wait.")
    if (action := args[0]) not in SAFE_MODE_ACTIONS:
        raise generic_options.make_unknown_error("action", action, SAFE_MODE_ACTIONS)
    if action == "wait":
        admin.wait_until(lambda report: not (report.safe_mode or report.starting))
    elif action != "get":
        admin.set_safe_mode(action == "enter", force=action == "forceExit")
    print(f"Safe mode is {'ON' if admin.get_storage_report().safe_mode else 'OFF'}")


def _resolve_node_names(admin: AdminClient, args: list[str]) -> list[str]:
    """Return the names of the DataNodes whose name, address or host is in `args`."""
    if not args:
        raise UsageError("Name one DataNode or more. hdfs dfsadmin -report lists them.")
    locations = [node.location for node in admin.get_storage_report().nodes]
    names = []
    for argument in args:
        matches = [
            location.node for location in locations if argument in (location.node, location.address)
        ]
        matches = matches or [location.node for location in locations if argument == location.host]
        if not matches:
            raise generic_options.make_unknown_error(
                "DataNode", argument, [location.node for location in locations]
            )
        names += matches
    return list(dict.fromkeys(names))


def _decommission_nodes(admin: AdminClient, args: list[str]) -> None:
    """Decommission the DataNodes in `args`, and wait until their blocks are re-replicated."""
    names = _resolve_node_names(admin, args)
    for name in names:
        admin.set_node_admin_state(name, NodeAdminRequest.DECOMMISSION)
    print(f"Draining {', '.join(names)}. This goes on even if you stop waiting.", flush=True)
    for node in admin.get_storage_report().nodes:
        if node.state == DataNodeReport.DEAD and not node.decommissioning:
            hint = "A small cluster cannot finish draining until it is started or forgotten."
            print(f"{node.location.node} is dead. {hint}", flush=True)

    def are_decommissioned(report: StorageReport) -> bool:
        nodes = [node for node in report.nodes if node.location.node in names]
        if report.safe_mode:
            raise HowdahError("No block is copied in safe mode: hdfs dfsadmin -safemode leave")
        failed_nodes = [
            node for node in nodes if node.state == DataNodeReport.DEAD or not node.decommissioning
        ]
        if failed_nodes:
            raise HowdahError(
                f"{failed_nodes[0].location.node} is dead, or was put back in service, so it is "
                "not being drained. hdfs fsck / says whether any block still needs it."
            )
        return all(node.decommissioned for node in nodes)

    admin.wait_until(are_decommissioned)
    for name in names:
        print(f"{name} is drained. Stop it, then run: hdfs dfsadmin -forget {name}")


def _recommission_nodes(admin: AdminClient, args: list[str]) -> None:
    for name in _resolve_node_names(admin, args):
        admin.set_node_admin_state(name, NodeAdminRequest.RECOMMISSION)
        print(f"{name} takes blocks again")


def _remove_nodes(admin: AdminClient, args: list[str]) -> None:
    for name in _resolve_node_names(admin, args):
        admin.set_node_admin_state(name, NodeAdminRequest.REMOVE)
        print(f"Forgot {name}")


def _save_namespace(admin: AdminClient) -> None:
    print(
        f"Save namespace successful: the snapshot is on {', '.join(admin.save_checkpoint().nodes)}"
    )


def _restore_checkpoint(admin: AdminClient) -> None:
    checkpoint = admin.restore_checkpoint()
    date = format_java_date(checkpoint.taken_ms / 1000)
    print(f"""\
Restored the namespace of {date}, from {checkpoint.nodes[0]}.
Safe mode is ON. Check the files with `hdfs fsck /`, then run: hdfs dfsadmin -safemode leave""")


def _delete_unknown_blocks(admin: AdminClient) -> None:
    print(f"Deleted {admin.delete_unknown_blocks()} unknown blocks")


def _reject_arguments(
    command: Callable[[AdminClient], None],
) -> Callable[[AdminClient, list[str]], None]:
    """Adapt `command`, which takes no arguments, to the signature of COMMANDS."""

    def run(admin: AdminClient, args: list[str]) -> None:
        if args:
            raise UsageError(f"This command takes no argument, but was given {args[0]}.")
        command(admin)

    return run


COMMANDS: dict[str, Callable[[AdminClient, list[str]], None]] = {
    "-report": _print_report,
    "-safemode": _run_safe_mode,
    "-drain": _decommission_nodes,
    "-undrain": _recommission_nodes,
    "-forget": _remove_nodes,
    "-saveNamespace": _reject_arguments(_save_namespace),
    "-restore": _reject_arguments(_restore_checkpoint),
    "-deleteUnknownBlocks": _reject_arguments(_delete_unknown_blocks),
}
