"""Private Linux namespaces for a test, which isolate its processes from every network."""

import subprocess
from contextlib import contextmanager

# When the namespaces' first process exits, every container, mount and interface is removed.
UNSHARE = [
    "unshare",
    "--net",
    "--mount",
    "--uts",
    "--pid",
    "--mount-proc",
    "--fork",
    "--kill-child",
]


@contextmanager
def create_namespaces(*command, **options):
    """Yield the process that holds the namespaces, with `command` as the first one inside."""
    holder = subprocess.Popen([*UNSHARE, *command], **options)
    try:
        yield holder
    finally:
        holder.kill()
        holder.wait()


def build_nsenter_prefix(holder):
    """Return the argv prefix that runs a command in the network namespace of `holder`."""
    return ["nsenter", f"--net=/proc/{holder.pid}/ns/net"]
