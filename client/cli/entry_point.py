"""`howdah-main LAUNCHER [ARGUMENTS]`, which the scripts in deploy/bin execute."""

import importlib
import os
import sys

# The module and function of each launcher.
LAUNCHERS = {
    **{name: ("launchers", f"run_{name}") for name in ("hadoop", "hdfs", "mapred", "hs")},
    "howdah": ("howdah.main", "main"),
    **{
        f"{action}-{daemons}.sh": ("howdah.main", f"run_{action}_script")
        for action in ("start", "stop")
        for daemons in ("all", "dfs", "mapred", "yarn")
    },
}


def main() -> None:
    """Run the launcher named by the first argument, which is the path of the calling script."""
    del sys.argv[0]
    if not sys.argv or (name := os.path.basename(sys.argv[0])) not in LAUNCHERS:
        sys.exit(f"howdah-main is internal. Run one of: {', '.join(LAUNCHERS)}")
    module, function = LAUNCHERS[name]
    getattr(importlib.import_module(f".{module}", __package__), function)()
