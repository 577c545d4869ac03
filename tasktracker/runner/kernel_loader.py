"""Gets the compiled kernels into the fork server, so that every runner starts with them.

`python -m howdah.tasktracker.runner.kernel_loader` fills the cache, as when an image is built.
"""

import gc
import importlib
import subprocess

from ...formats.kernels import cache
from ...formats.kernels.dispatch import KERNELS
from ...formats.tables.reading import formatters
from ...formats.tables.writing import digits, tokenizer
from ..task import map_task, reduce_task  # noqa: F401  They import every other kernel.

# What a text job needs is compiled first.
_COMPILE_ORDER = ("newlines", "key_value", "grouping", "partitioners", "sorter", "entries", "tree")
# Few jobs need these, so they are compiled in advance, but a runner loads them when it calls them.
_LAZY_MODULES = (digits.__name__, formatters.__name__, tokenizer.__name__)


def start_compiler() -> "subprocess.Popen[bytes] | None":
    """Start compiling the kernels that are not cached, if there are any."""
    modules = {kernel.function.__module__ for kernel in KERNELS if not kernel.find_cache_entry()}
    ordered = [name for suffix in _COMPILE_ORDER for name in modules if name.endswith(suffix)]
    return cache.start_compiler([*ordered, *modules.difference(ordered)]) if modules else None


def load_cached_kernels() -> None:
    """Load the kernels that are cached. This never waits for the compiler."""
    gc.disable()  # Numba's import makes many objects and little garbage.
    for kernel in KERNELS:
        is_lazy = kernel.function.__module__ in _LAZY_MODULES
        if not (is_lazy or kernel.is_loaded) and kernel.find_cache_entry():
            kernel.load_compiled()
    importlib.import_module("numpy.ma")  # Numba would import it in each runner's first call.
    gc.freeze()  # Or each runner's first collection would copy every page.
    gc.enable()


def load_arrow() -> None:
    """Import what only jobs with aggregates or binary formats need."""
    importlib.import_module("..lib.aggregate", __package__)
    gc.freeze()


if __name__ == "__main__":
    compiler = start_compiler()
    raise SystemExit(compiler.wait() if compiler else 0)
