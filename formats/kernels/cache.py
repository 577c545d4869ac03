"""Where compiled kernels are stored. This module does not import Numba.

Each kernel has a directory named by a hash of everything that its machine code depends on. So
versions, interpreters and processors share one cache, as on a network home, and none is ever stale.
"""

import hashlib
import importlib.util
import os
import platform
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cache
from itertools import takewhile
from pathlib import Path
from types import FunctionType
from typing import Any

import numpy as np

COMPLETE_MARKER = "complete"
_CPU_FIELDS = (b"model name", b"flags", b"CPU part", b"Features")


def list_directories() -> list[Path]:
    """Return the cache directories, preferred first.

    The first belongs to the installation. It is used only if it exists, as in the container image.
    """
    installed = Path(sys.prefix, "var/cache/howdah/kernels")
    user_cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return [*([installed] if installed.is_dir() else []), Path(user_cache, "howdah/kernels")]


def find_entry(key: str) -> Path | None:
    """Return the directory that holds the compiled kernel `key`, if any."""
    for directory in (*list_directories(), *_list_private_temporary_directory()):
        if os.path.exists(directory / key / COMPLETE_MARKER):
            return directory / key
    return None


def create_entry(key: str) -> Path:
    """Return a directory for the kernel `key`, in the first cache that is writable."""
    for directory in list_directories():
        with suppress(OSError):
            (directory / key).mkdir(mode=0o755, parents=True, exist_ok=True)
            if os.access(directory / key, os.W_OK):
                return directory / key
    _get_temporary_directory().mkdir(mode=0o700, exist_ok=True)
    for directory in _list_private_temporary_directory():
        (directory / key).mkdir(exist_ok=True)
        return directory / key
    raise PermissionError(
        f"No directory can hold compiled kernels: {list_directories()[-1]} is not writable, and "
        f"{_get_temporary_directory()} is not private. Set XDG_CACHE_HOME to a writable directory."
    )


def _get_temporary_directory() -> Path:
    return Path(tempfile.gettempdir(), f"howdah-kernels-{os.getuid()}")


def _list_private_temporary_directory() -> Iterator[Path]:
    """Yield the last resort, unless another user could have put code into it."""
    with suppress(OSError):
        status = _get_temporary_directory().lstat()
        if status.st_uid == os.getuid() and not status.st_mode & 0o077:
            yield _get_temporary_directory()


def start_compiler(module_names: Iterable[str]) -> "subprocess.Popen[bytes]":
    """Start a process that caches the kernels of `module_names`, in that order.

    It exits early if this process does, which it detects by the end of its stdin.
    """
    command = [sys.executable, "-E", "-P", "-m", f"{__package__}.precompile", *module_names]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL)


def compute_key(function: Callable[..., Any]) -> str:
    """Hash the code of `function`, of what it calls, and the constants that they use."""
    digest = hashlib.sha256(_describe_toolchain())
    for callee in walk_call_graph(function):
        code = callee.__code__
        digest.update(repr((code.co_code, code.co_names, code.co_consts)).encode())
        digest.update(repr((callee.__module__, callee.__annotations__)).encode())
        for value in map(callee.__globals__.get, code.co_names):
            if isinstance(value, int | np.ndarray):
                digest.update(repr(np.asarray(value).tolist()).encode())
    return f"{function.__name__.strip('_')}-{digest.hexdigest()[:24]}"


def walk_call_graph(function: Callable[..., Any]) -> list[Any]:
    """Return `function` and each Python function that it calls, directly or not."""
    functions: list[Any] = [function]
    for caller in functions:
        for value in map(caller.__globals__.get, caller.__code__.co_names):
            if isinstance(value, FunctionType) and value not in functions:
                functions.append(value)
    return functions


@cache
def _describe_toolchain() -> bytes:
    numba = importlib.util.find_spec("numba")
    assert numba is not None
    sources = [Path(__file__).with_name(name) for name in ("intrinsics.py", "compiler.py")]
    sources.append(Path(str(numba.origin)).with_name("_version.py"))
    settings = sorted(item for item in os.environ.items() if item[0].startswith("NUMBA_"))
    versions = sys.implementation.cache_tag, np.__version__, settings, _describe_processor()
    return b"".join([repr(versions).encode(), *(path.read_bytes() for path in sources)])


def _describe_processor() -> object:
    if sys.platform != "linux":
        return platform.machine(), platform.node()
    with open("/proc/cpuinfo", "rb") as file:
        lines = takewhile(bytes.strip, file)  # Those of the first processor.
        return platform.machine(), [line for line in lines if line.startswith(_CPU_FIELDS)]
