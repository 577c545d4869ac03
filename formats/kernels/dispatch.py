"""The `kernel` decorator, which chooses between the interpreter and compiled code.

Loading Numba takes about half a second, and compiling takes many seconds. A process interprets its
kernels until that would cost more than the alternative, and uses compiled code from then on.
"""

import sys
import time
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any, Generic, ParamSpec, TypeVar

import numpy as np

from . import cache

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")
Function = TypeVar("Function", bound=Callable[..., Any])

INTERPRETER_SECONDS_PER_BYTE = 5e-7  # An estimate, per byte of a call's largest array.
LOAD_SECONDS = 0.3
COMPILE_SECONDS = 5.0

KERNELS: list["Kernel[..., Any]"] = []


class Kernel(Generic[Parameters, Result]):
    """A function that is interpreted for small inputs and compiled for large ones."""

    interpreted_seconds = 0.0  # The total of all kernels in this process.

    def __init__(self, function: Callable[Parameters, Result]) -> None:
        self.function = function
        self._compiled: Callable[..., Result] | None = None

    @cached_property
    def cache_key(self) -> str:
        return cache.compute_key(self.function)

    @property
    def is_loaded(self) -> bool:
        return self._compiled is not None

    def find_cache_entry(self) -> Path | None:
        """Return the directory of this kernel's compiled code, if there is one."""
        return cache.find_entry(self.cache_key)

    def load_compiled(self) -> Callable[..., Result]:
        """Return the compiled function, after waiting for the compiler if it is not cached."""
        if self._compiled is None:
            if not self.find_cache_entry():
                # In another process, because the compiler's memory is never returned.
                cache.start_compiler([self.function.__module__]).wait()
            from .compiler import load_kernel

            self._compiled = load_kernel(self.function, self.cache_key)
        return self._compiled

    def run_interpreted(self, *args: Any) -> Result:
        """Run the plain function. A memoryview yields Python integers, which do not overflow."""
        function: Callable[..., Result] = self.function
        start = time.thread_time()
        try:
            return function(*[arg.data if isinstance(arg, np.ndarray) else arg for arg in args])
        finally:
            Kernel.interpreted_seconds += time.thread_time() - start

    def __call__(self, *args: Parameters.args, **_: Parameters.kwargs) -> Result:
        if self._compiled is not None:
            return self._compiled(*args)
        return (
            self.run_interpreted(*args)
            if self._should_interpret(args)
            else self.load_compiled()(*args)
        )

    def _should_interpret(self, args: tuple[Any, ...]) -> bool:
        size = max(arg.nbytes for arg in args if isinstance(arg, np.ndarray))
        seconds = Kernel.interpreted_seconds + size * INTERPRETER_SECONDS_PER_BYTE
        is_numba_loaded = f"{__package__}.compiler" in sys.modules
        if seconds < LOAD_SECONDS and not is_numba_loaded:
            return True
        return seconds < COMPILE_SECONDS and not self.find_cache_entry()


def kernel(function: Callable[Parameters, Result]) -> Kernel[Parameters, Result]:
    """Declare a loop that Python code calls. Its arguments are positional."""
    declared = Kernel(function)
    KERNELS.append(declared)
    return declared


def inline(function: Function) -> Function:
    """Declare a function that kernels call, and that is compiled into each of them."""
    return function
