"""The program that `cache.start_compiler` starts. It caches the kernels of the named modules."""

import importlib
import os
import sys
import threading

from .compiler import load_kernel
from .dispatch import KERNELS


def _exit_with_parent() -> None:
    os.read(0, 1)
    os._exit(1)


def main() -> None:
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    for module_name in sys.argv[1:]:
        importlib.import_module(module_name)
        for declared in KERNELS:
            if declared.function.__module__ == module_name and not declared.find_cache_entry():
                load_kernel(declared.function, declared.cache_key)


if __name__ == "__main__":
    main()
