"""Defers the import of modules that our libraries import at start-up but a command does not use.

gRPC imports its asyncio API, and protobuf its pure Python implementation. Together they are a
third of a command's CPU time. `importlib.util.LazyLoader` cannot defer them, because an `import`
statement reads the module's `__spec__`, which makes that loader execute it.
"""

import importlib
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any

RARELY_USED_MODULES = (
    "asyncio",
    "calendar",
    "google.protobuf.internal.python_message",
    "grpc.aio",
    "inspect",
    "pkgutil",
    "shutil",
    "socket",
    "textwrap",
    "tokenize",
)


class _ModuleProxy(ModuleType):
    """Imports the module of the same name when one of its attributes is first read."""

    def __getattr__(self, attribute: str) -> Any:
        self.unregister_proxy()
        return getattr(importlib.import_module(self.__name__), attribute)

    def unregister_proxy(self) -> None:
        if sys.modules.get(self.__name__) is self:
            del sys.modules[self.__name__]


@contextmanager
def defer_imports(names: Iterable[str] = RARELY_USED_MODULES) -> Iterator[None]:
    """Within the block, importing one of `names` binds a proxy. No other thread may be running."""
    proxies = {name: _ModuleProxy(name) for name in names if name not in sys.modules}
    sys.modules.update(proxies)
    try:
        yield
    finally:
        for proxy in proxies.values():
            proxy.unregister_proxy()
