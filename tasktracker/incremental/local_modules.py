"""Finds the worker's modules that a script imports from its own directory or from PYTHONPATH.

The search is textual, so that it serves any language. A module that it lists needlessly costs only
a miss when that module changes.
"""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice

from ...common.map_dependencies import SCRIPT_SUFFIXES

MAX_MODULES = 2000
MAX_SCRIPT_BYTES = 1 << 20
IMPORT_STATEMENT = re.compile(
    rb"(?m)^[^#\n]{0,200}?(?:\b(?:import|from|require(?:_relative)?|source|use)\b|^\s*\. )([^#\n]*)"
)


def list_local_modules(
    script_paths: Iterable[bytes], shipped_texts: Iterable[bytes], search_path: Sequence[bytes]
) -> list[bytes]:
    """Return the modules that the scripts at `script_paths`, and `shipped_texts`, may import.

    They are looked up in the directories of `search_path`, and beside each of `script_paths`.
    """
    scripts = [os.path.realpath(path) for path in script_paths]
    directories = {*search_path, *map(os.path.dirname, scripts)}
    if not directories:
        return []
    texts = [*shipped_texts, *map(_read_script, scripts)]
    modules: list[bytes] = []
    seen_names: set[bytes] = set()
    while texts:
        statements = b" ".join(IMPORT_STATEMENT.findall(texts.pop()))
        names = sorted({*re.findall(rb"[\w-]+", statements)} - seen_names)
        seen_names.update(names)
        stems = (os.path.join(root, name) for name in names for root in sorted(directories))
        paths = (path for stem in stems for path in _list_module_files(stem))
        for path in islice(paths, MAX_MODULES - len(modules)):
            modules.append(path)
            texts.append(_read_script(path))
    return modules


def _list_module_files(stem: bytes) -> Iterator[bytes]:
    """Yield the scripts that are `stem` with a suffix, or are in the package `stem`."""
    yield from filter(os.path.isfile, (stem + suffix for suffix in (*SCRIPT_SUFFIXES, b".R")))
    for directory, subdirectories, names in os.walk(stem):
        scripts = sorted(name for name in names if name.lower().endswith(SCRIPT_SUFFIXES))
        # A namespace package has no script at its top, but a tree of data has none further down.
        subdirectories[:] = sorted(subdirectories) if scripts or directory == stem else []
        yield from (os.path.join(directory, name) for name in scripts)


def _read_script(path: bytes) -> bytes:
    """Return the start of the file `path`, or nothing if it is unreadable or compiled."""
    with suppress(OSError):
        if os.path.isfile(path):
            with open(path, "rb") as file:
                text = file.read(MAX_SCRIPT_BYTES)
            return b"" if b"\0" in text else text
    return b""
