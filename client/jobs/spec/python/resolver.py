"""Runs uv to resolve requirements and to install them, and reports its errors without secrets."""

import contextlib
import os
import re
import subprocess
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

from uv import find_uv_bin

from .....common.errors import UsageError
from .....common.python_interpreter import format_interpreter
from .....common.redaction import PLACEHOLDER, Redactor
from .....common.storage.trees import remove_tree
from .requirements import Requirements
from .targets import Target

MAX_ERROR_CHARACTERS = 6000
NETWORK_ERROR_PATTERN = r"error sending request|Request failed after|HTTP status server error"


class IndexUnreachableError(UsageError):
    """uv could not connect to a package index, or the index failed."""


class Package(NamedTuple):
    """One resolved package."""

    name: str
    version: str  # Empty for a source directory.
    is_direct: bool  # A path or a URL requires it, so no index offers its version.
    local_paths: list[str]  # Its wheels, archives or source directory on this machine.

    def format_requirement(self) -> str:
        return f"{self.name}=={self.version}" if self.version else self.name


class Resolution(NamedTuple):
    """The `packages` of the pylock.toml in `lock_text`, which may contain credentials."""

    lock_text: str
    packages: list[Package]

    def list_pins(self) -> list[str]:
        return [package.format_requirement() for package in self.packages if not package.is_direct]

    def list_refresh_options(self) -> list[str]:
        """Return options that bypass uv's cache for local packages. It misses edited sources."""
        return [f"--refresh-package={each.name}" for each in self.packages if each.local_paths]


class Resolver:
    """Resolves and installs `requirements` for `target`, with temporary files in `directory`."""

    def __init__(self, requirements: Requirements, target: Target, directory: Path) -> None:
        self._requirements, self._target, self._directory = requirements, target, directory
        # setuptools would reuse PROJECT/build, and with it modules that were since deleted.
        self._build_path = f"build/.howdah-{os.urandom(8).hex()}"

    def resolve_packages(self, pins: Sequence[str], options: Sequence[str] = ()) -> Resolution:
        """Resolve the requirements. A package that is in `pins` must have that version."""
        arguments = ["compile", *self._requirements.files, "--format=pylock.toml", "--no-header"]
        return parse_resolution(self._run_uv("resolve", [*arguments, *options], pins))

    def install_packages(self, resolution: Resolution, prefix: Path) -> None:
        """Install the versions in `resolution` into the new directory `prefix`."""
        arguments = ["install", f"--prefix={prefix}", "--no-editable"]
        arguments += [f"--requirements={path}" for path in self._requirements.files]
        arguments += resolution.list_refresh_options()
        with self._use_clean_build_directories(resolution) as variables:
            self._run_uv("install", arguments, resolution.list_pins(), variables)

    @contextlib.contextmanager
    def _use_clean_build_directories(self, resolution: Resolution) -> Iterator[dict[str, str]]:
        """Provide the variables that make setuptools build in `_build_path`, and remove that."""
        (configuration := self._directory / "setuptools.cfg").write_text(
            f"[build]\nbuild_base = {self._build_path}\n"
        )
        try:
            yield {"DIST_EXTRA_CONFIG": str(configuration)}
        finally:
            for path in (path for each in resolution.packages for path in each.local_paths):
                if (build_directory := Path(path, self._build_path)).is_dir():
                    remove_tree(build_directory)
                    with contextlib.suppress(OSError):
                        build_directory.parent.rmdir()  # Only if it is empty.

    def _run_uv(
        self,
        action: str,
        arguments: Sequence[str],
        pins: Sequence[str],
        variables: Mapping[str, str] | None = None,
    ) -> str:
        """Return the stdout of `uv pip ARGUMENTS`. An error says that `action` failed."""
        argv = [find_uv_bin(), "pip", *arguments, *self._target.options]
        argv += [
            *self._requirements.options,
            "--no-python-downloads",
            "--color=never",
            "--no-progress",
        ]
        if pins:
            (constraints := self._directory / "other-workers.txt").write_text("\n".join(pins))
            argv.append(f"--constraints={constraints}")
        environment = {**os.environ, **self._requirements.variables, **self._target.variables}
        environment.update(variables or {})
        process = subprocess.run(
            argv,
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
        )
        if process.returncode:
            is_unreachable = re.search(NETWORK_ERROR_PATTERN, process.stderr)
            raise (IndexUnreachableError if is_unreachable else UsageError)(
                f"Cannot {action} the requirements of {self._requirements.description} for "
                f"{format_interpreter(self._target.interpreter)}:\n"
                + self._format_stderr(process.stderr)
            )
        return process.stdout

    def _format_stderr(self, stderr: str) -> str:
        """Return uv's `stderr` without credentials and without its routine lines."""
        text = re.sub(r"(?<=://)[^\s/]+@", f"{PLACEHOLDER}@", stderr)
        for path, name in self._requirements.names_by_copy.items():
            # uv shortens a path that is under the working directory.
            text = text.replace(path, name).replace(os.path.relpath(path), name)
        text = Redactor(self._requirements.secrets).redact_text(text)
        text = re.sub(
            r"(?m)^(Using C?Python|Resolved|warning: The requested Python) .*\n", "", text
        )
        if (
            len(text) > MAX_ERROR_CHARACTERS
        ):  # The package is at the start, and the cause at the end.
            half = MAX_ERROR_CHARACTERS // 2
            text = f"{text[:half]}\n[...]\n{text[-half:]}"
        return text.strip()


def parse_resolution(lock_text: str) -> Resolution:
    entries = tomllib.loads(lock_text).get("packages", [])
    return Resolution(lock_text, [_parse_package(entry) for entry in entries])


def _parse_package(entry: dict[str, Any]) -> Package:
    """Convert one `entry` of the `packages` array in a pylock.toml."""
    direct_sources = [entry[kind] for kind in ("archive", "directory", "vcs") if kind in entry]
    local_paths = []
    for source in (*direct_sources, entry.get("sdist", {}), *entry.get("wheels", [])):
        if "commit-id" in source:
            continue  # The commit identifies the content.
        if "path" in source:
            local_paths.append(os.path.abspath(source["path"]))
        elif source.get("url", "").startswith("file:"):
            local_paths.append(unquote(urlsplit(source["url"]).path))
    return Package(entry["name"], entry.get("version", ""), bool(direct_sources), local_paths)
