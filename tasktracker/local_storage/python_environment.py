"""Creates a virtual environment from the archive of installed packages that the client built.

The archive has no interpreter. The environment links to a Python on this worker, which must be of
the kind for which the client selected the wheels.
"""

import os
import shutil
import subprocess
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path

from xxhash import xxh3_64_hexdigest

from ...common.errors import HowdahError, UsageError
from ...common.python_interpreter import format_interpreter, is_compatible, probe_interpreter
from ...protos.generated.job_pb2 import CacheFile, PythonInterpreter


def select_archive(archives: Sequence[CacheFile]) -> tuple[CacheFile, PythonInterpreter]:
    """Return the one of a role's `archives` that this worker can run, with its interpreter.

    The UsageError for a worker that can run none makes the JobTracker try another worker.
    """
    probe = cache(probe_interpreter)
    default = shutil.which("python3")
    # On a local cluster, the client's choice of interpreter depends on the submitter's PATH.
    named = [file.python.interpreter.executable for file in archives]
    for executable in (*named, default) if len(archives) == 1 else (default, *named):
        for file in archives:
            if (found := probe(executable)) and is_compatible(found, file.python.interpreter):
                return file, found
    expected = " and ".join(format_interpreter(file.python.interpreter) for file in archives)
    actual = format_interpreter(found) if (found := probe(default)) else "no python3"
    raise UsageError(
        f"The job's packages were selected for {expected}, but this worker has {actual}. "
        "Submit the job again while this worker is connected. If its Python has changed since it "
        "started, restart its TaskTracker first."
    )


def hash_interpreter(interpreter: PythonInterpreter) -> str:
    """Return a name for `interpreter`, which changes when it is upgraded or moved."""
    return xxh3_64_hexdigest(interpreter.SerializeToString(deterministic=True))


def create_environment(
    interpreter: PythonInterpreter, extract_archive: Callable[[Path], None], target: Path
) -> None:
    """Create the environment `target` for `interpreter`, with what `extract_archive` provides."""
    extract_archive(target)
    # `venv` keeps the files that are there, such as the console scripts in `bin`.
    process = _run_module(interpreter, "venv", "--without-pip", target)
    if process.returncode:
        raise HowdahError(
            f"`{interpreter.executable} -m venv` failed on this worker. Repair that Python.\n"
            + os.fsdecode(process.stdout[-2000:])
        )
    site_packages = next(target.glob("lib/*/site-packages"))
    if (packages := target / "site-packages").exists():
        packages.replace(site_packages)
        # Otherwise tasks would write the bytecode, and the cache could not verify it. A module
        # that does not compile is not an error until it is imported.
        _run_module(interpreter, "compileall", "-qq", "-j0", site_packages)


def _run_module(
    interpreter: PythonInterpreter, *arguments: str | Path
) -> subprocess.CompletedProcess[bytes]:
    return subprocess.run(
        [interpreter.executable, "-I", "-m", *arguments],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    )
