"""Identifies a Python interpreter by the properties that decide which wheels it can load."""

import json
import subprocess

from ..protos.generated.job_pb2 import PythonInterpreter

PROBE_TIMEOUT_SECONDS = 60
# Any Python 3 can run this. It avoids the `platform` module on Linux, which is slow to import.
PROBE = """
import json, os, sys
if sys.platform == "darwin":
    import platform
    system = ["macos", ".".join(platform.mac_ver()[0].split(".")[:2])]
else:
    try:
        system = ["glibc", os.confstr("CS_GNU_LIBC_VERSION").split()[1]]
    except (AttributeError, OSError, ValueError):
        system = ["musl" if sys.platform == "linux" else sys.platform, ""]
print(json.dumps({
    "executable": os.path.realpath(getattr(sys, "_base_executable", sys.executable)),
    "version": "%d.%d.%d" % sys.version_info[:3],
    "abi": sys.implementation.cache_tag + getattr(sys, "abiflags", ""),
    "machine": os.uname().machine.replace("arm64", "aarch64"),
    "system": system[0],
    "system_version": system[1],
}))
"""


def probe_interpreter(executable: str | None) -> PythonInterpreter | None:
    """Describe the Python 3 at `executable`, or return None if there is none that runs."""
    if not executable:
        return None
    try:
        output = subprocess.check_output(
            [executable, "-I", "-S", "-c", PROBE],
            stdin=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            timeout=PROBE_TIMEOUT_SECONDS,
        )
        return PythonInterpreter(**json.loads(output))
    except (OSError, subprocess.SubprocessError, ValueError):
        return None


def parse_version(text: str) -> tuple[int, ...]:
    return tuple(int(part) for part in text.split(".") if part.isdecimal())


def get_wheel_family(interpreter: PythonInterpreter) -> tuple[str, str, str]:
    """Return a key that is equal for interpreters that can share their compiled packages."""
    return interpreter.abi, interpreter.machine, interpreter.system


def is_compatible(interpreter: PythonInterpreter, target: PythonInterpreter) -> bool:
    """Return whether `interpreter` can load the packages that were selected for `target`."""
    is_recent = parse_version(interpreter.system_version) >= parse_version(target.system_version)
    return is_recent and get_wheel_family(interpreter) == get_wheel_family(target)


def format_interpreter(interpreter: PythonInterpreter) -> str:
    system = f"{interpreter.system} {interpreter.system_version}".strip()
    return f"Python {interpreter.version} ({interpreter.abi}, {interpreter.machine}, {system})"
