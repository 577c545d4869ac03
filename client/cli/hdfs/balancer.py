"""`hdfs balancer`: distribute the blocks evenly over the DataNodes."""

import re

from tqdm import tqdm

from ....common.errors import HowdahError, UsageError
from ....protos.generated.admin_pb2 import RebalanceProgress
from ...admin import AdminClient
from ...connection import Connection
from .. import generic_options

HELP = f"""\
Usage: hdfs balancer [generic options] [-threshold PERCENT]

Move blocks until each DataNode is within PERCENT (default 10) of its share of the stored bytes.
Files stay readable, and it is safe to stop at any moment.

{generic_options.GENERIC_HELP}

Example:
  hdfs balancer -threshold 5"""

DEFAULT_THRESHOLD = 0.1


def main(argv: list[str]) -> int:
    """Run balancer iterations until one moves no block."""
    if generic_options.is_help_requested(argv):
        print(HELP)
        return 0
    properties, args = generic_options.parse_generic_options(argv)
    threshold = _parse_threshold(args) if args else DEFAULT_THRESHOLD
    block_count = byte_count = 0
    with Connection(properties) as connection:
        admin = AdminClient(connection)
        while (result := _run_iteration(admin, threshold)).moved_blocks:
            block_count, byte_count = (
                block_count + result.moved_blocks,
                byte_count + result.moved_bytes,
            )
            print(f"Moved {block_count} blocks, {byte_count} bytes", flush=True)
    if result.failed_blocks:
        raise HowdahError(
            f"{result.failed_blocks} blocks could not be moved. Look for full or dead DataNodes "
            "in hdfs dfsadmin -report, and run this again."
        )
    print("The cluster is balanced. Exiting...")
    return 0


def _run_iteration(admin: AdminClient, threshold: float) -> RebalanceProgress:
    """Run one iteration with a progress bar, and return its final progress."""
    progress = RebalanceProgress()
    with tqdm(desc="Moving", unit="B", unit_scale=True, leave=False, disable=None) as bar:
        for progress in admin.rebalance_blocks(threshold):
            bar.update(progress.moved_bytes - bar.n)
    return progress


def _parse_threshold(args: list[str]) -> float:
    """Return the value of `-threshold PERCENT` in `args` as a fraction."""
    if (option := generic_options.normalize_option(args[0])) != "-threshold":
        raise generic_options.make_unknown_error("option", option, ["-threshold"])
    text = " ".join(args[1:])
    if not (re.fullmatch(r"[0-9]+(\.[0-9]*)?", text) and 1 <= float(text) <= 100):
        raise UsageError(f"-threshold takes a percentage from 1 to 100, not {text!r}.")
    return float(text) / 100
