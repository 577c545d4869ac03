"""`hadoop classpath` and `hadoop checknative`, which set-up scripts run."""

import os
import sys
from pathlib import Path

from ...common.errors import UsageError
from .generic_options import is_help_requested


def print_classpath(args: list[str]) -> int:
    """Print the streaming jar's directory, or with `--glob` in `args` the jar itself."""
    if is_help_requested(args):
        print("Print the path of the empty streaming jar.\n\nExample: hadoop classpath --glob")
        return 0
    if args not in ([], ["--glob"]):
        raise UsageError("classpath accepts only --glob. Howdah has no Java classes.")
    directory = Path(os.path.abspath(sys.argv[0])).parents[1] / "share/hadoop/tools/lib"
    print(":".join(map(str, sorted(directory.glob("*.jar")))) if args else directory / "*")
    return 0


def check_native_libraries(args: list[str]) -> int:
    """Import the compression libraries, and list them in Hadoop's format."""
    if is_help_requested(args):
        print("Load the compression libraries, and list them.\n\nExample: hadoop checknative -a")
        return 0
    if args not in ([], ["-a"]):
        raise UsageError("checknative accepts only -a.")
    from ...formats import codecs  # noqa: F401  # Imports every library below.

    print("Native library checking:")
    for name in ("hadoop:", "zlib:", "zstd  :", "bzip2:", "snappy:", "lz4:"):
        print(f"{name:<9}true built into Howdah")
    return 0
